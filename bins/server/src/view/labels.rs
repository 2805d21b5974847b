//! Renders the labelling of a job's blind sample: the choice of its size, one run at a time, and then the verdict.
//!
//! No figure appears before the last run has its label, because stopping at a favourable one inflates false verdicts.

use forkcast_analysis::{MIN_LABELLED_CASES, format_count, format_thousands};
use forkcast_report::{BlindRun, LabelSample, Labels, SampleItem};
use forkcast_services::collect_secrets;
use maud::{Html, html};

use super::{RenderResult, ViewContext, comparison::render_verdicts, components::*};

const DEFAULT_CASE_COUNT: usize = 30;
/// For a pairwise score, the most other outputs of a case that are shown for comparison.
const MAX_OTHER_OUTPUTS: usize = 8;

/// A job's sample with its stored labels.
pub struct LabellingView<'a> {
    pub context: ViewContext<'a>,
    pub sample: LabelSample,
    pub labels: Labels,
}

/// Whether the job has a verdict that labels can correct.
pub fn is_labelling_available(context: ViewContext) -> bool {
    !context.result.comparison.is_empty() && !context.result.dry_run && context.job.spec.bisect.is_none()
}

impl LabellingView<'_> {
    /// Renders the next stage of labelling `case_count` cases, or asks for that number if it is `None`.
    pub fn render_stage(&self, case_count: Option<usize>) -> RenderResult {
        let Some(case_count) = case_count else { return Ok(self.render_size_form()) };
        let items = self.sample.list_items(case_count.max(MIN_LABELLED_CASES));
        match items.iter().position(|item| !self.labels.contains_key(&item.sample_id)) {
            Some(index) => self.render_item(items, index),
            None => Ok(html! {
                section.close.labelling #labelled {
                    .progress {
                        b { "All " (format_count(items.len() as u64, "run")) " of the sample have a label." }
                        (self.render_undo_form(items.last()))
                    }
                }
                (render_verdicts(self.context))
            }),
        }
    }

    fn render_size_form(&self) -> Html {
        let total_count = self.sample.count_cases();
        let all_items = self.sample.list_items(total_count);
        let last_labelled = all_items.iter().rfind(|item| self.labels.contains_key(&item.sample_id));
        let started_count = last_labelled.map_or(0, |item| item.case_index + 1);
        html! {
            section.close #sample-size { form.card.padded.form action={ (self.context.job_url.unwrap_or_default()) "/labels" } {
                h2 { "Check the score " (self.sample.score().name) " against your own labels" }
                p.lead {
                    "You label the runs of randomly chosen cases, without seeing their twins or scores. The labels then \
                     correct the verdict for the score's bias. Choose the number now and finish it: a sample that ends \
                     when the verdict looks good gives more false verdicts."
                }
                label {
                    "Cases "
                    small {
                        "of " (format_thousands(total_count as u64))
                        @if started_count > 0 { ", including the " (started_count) " already begun" }
                    }
                    input type="number" name="cases" required min=(MIN_LABELLED_CASES.max(started_count).min(total_count))
                        max=(total_count) value=(DEFAULT_CASE_COUNT.max(started_count).min(total_count));
                }
                button.primary { "Start labelling" }
            } }
        }
    }

    fn render_item(&self, items: &[SampleItem], index: usize) -> RenderResult {
        let item = &items[index];
        let secrets = collect_secrets(&self.context.job.spec);
        let read_run = |item: &SampleItem| BlindRun::read_item(self.context.job, item, &secrets);
        let run = read_run(item)?;
        let is_compared = |other: &&SampleItem| {
            self.sample.score().is_pairwise && other.case_index == item.case_index && other.sample_id != item.sample_id
        };
        Ok(html! {
            // The id makes the next run replace this one, with its scroll positions and any typed label.
            section.close.labelling id={ "sample-" (item.sample_id) } {
                .progress {
                    span { "Run " (index + 1) " of " (items.len()) ", case " (render_id(&run.case)) }
                    (render_bar(index as f64 / items.len() as f64))
                }
                h2 { (render_code_spans(&self.sample.describe_task())) }
                .blind-run {
                    .card.padded {
                        h4 { "Input" }
                        (render_whole_text(&run.input))
                        @if !run.expected.is_empty() { h4 { "Expected" } (render_whole_text(&run.expected)) }
                    }
                    .card.padded #blind-output { h4 { "Output to label" } (render_whole_text(&run.output)) }
                    @for other in items.iter().filter(is_compared).take(MAX_OTHER_OUTPUTS) { .card.padded {
                        h4 { "Another output" @if let Some(label) = self.labels.get(&other.sample_id) { ", labelled " (label) } }
                        (render_whole_text(&read_run(other)?.output))
                    } }
                }
                .label-forms {
                    (self.render_label_form(item, self.render_shortcut_buttons()))
                    (self.render_label_form(item, html! {
                        input name="label" inputmode="decimal" autocomplete="off" required aria-label="Label" placeholder="Or a number";
                        button { "Save" }
                    }))
                    (self.render_undo_form(items[..index].last()))
                }
            }
        })
    }

    /// Renders a button for each value of a scale of single digits, or else for the two ends of the scale.
    fn render_shortcut_buttons(&self) -> Html {
        let [lowest, highest] = self.sample.score().range;
        let digits = Vec::from_iter((0..10).map(f64::from).filter(|digit| (lowest..=highest).contains(digit)));
        let is_digit_scale = digits.len() > 2 && digits.contains(&lowest) && digits.contains(&highest);
        html! { @if is_digit_scale {
            @for digit in digits { button name="label" value=(digit) aria-keyshortcuts=(digit) { kbd { (digit) } } }
        } @else {
            button name="label" value="yes" aria-keyshortcuts="y" { "Yes " kbd { "Y" } }
            button name="label" value="no" aria-keyshortcuts="n" { "No " kbd { "N" } }
        } }
    }

    /// Renders the form that removes the label of `previous`, which makes it the next run again.
    fn render_undo_form(&self, previous: Option<&SampleItem>) -> Html {
        let button = html! { button.undo aria-keyshortcuts="u" { "Undo " kbd { "U" } } };
        html! { @if let Some(item) = previous { (self.render_label_form(item, button)) } }
    }

    fn render_label_form(&self, item: &SampleItem, controls: Html) -> Html {
        html! {
            form data-post={ "/pipelines/" (self.context.result.job) "/labels" } data-immediate {
                input type="hidden" name="sample_id" value=(item.sample_id);
                (controls)
                .notice.fail.text.form-error role="alert" {}
            }
        }
    }
}
