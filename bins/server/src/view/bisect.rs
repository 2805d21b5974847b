//! Renders a bisect job: each search's outcome, and its pass rate against the step.

use forkcast_analysis::{BisectOutcome, ProbeCounts, format_count};
use forkcast_journal::StepName;
use forkcast_report::{BisectGroup, BisectResult, truncate_line};
use maud::{Html, html};

use super::{ViewContext, chart, chart::Axis, components::*};

const MAX_SEARCHES: usize = 100;
const MAX_SOURCE_CHARS: usize = 80;
const MAX_GROUP_NAMES_CHARS: usize = 120;
/// The radius of a mark for one probe, in pixels. Its area grows with the probes, up to `MAX_RADIUS`.
const MIN_RADIUS: f64 = 4.0;
const MAX_RADIUS: f64 = 12.0;

pub fn render_searches(context: ViewContext) -> Html {
    let (results, groups) = (&context.result.bisect, &context.result.bisect_groups);
    html! {
        @if results.len() > 1 && !groups.is_empty() { (render_groups(groups)) }
        @for (index, result) in results.iter().take(MAX_SEARCHES).enumerate() {
            @let title = if results.len() > 1 { truncate_line(&result.source, MAX_SOURCE_CHARS) } else { "The decisive step".into() };
            (render_section(&format!("bisect-{index}"), &title, &result.summary, render_search(result)))
        }
        (render_omitted_count(results.len().saturating_sub(MAX_SEARCHES), "more run"))
    }
}

fn render_groups(groups: &[BisectGroup]) -> Html {
    let body = html! { .card.scroll { table {
        thead { tr { th { "Node or tool" } th.number { "Runs" } th { "Which" } } }
        tbody { @for group in groups { tr {
            td { (group.get_label()) }
            td.number { (group.sources.len()) }
            td { (truncate_line(&group.sources.join(", "), MAX_GROUP_NAMES_CHARS)) }
        } } }
    } } };
    render_section("bisect-groups", "Where the runs were lost", "", body)
}

fn render_search(result: &BisectResult) -> Html {
    html! {
        .card.padded.search {
            (render_caveats(&result.caveats))
            (render_pass_rate_plot(result))
            (render_pass_rate_table(result))
            @if let Some(action) = &result.source_action { .columns {
                article.column.(get_twin_class(1)) { header { b { "The run did" } } (render_text(action)) }
                @if let Some((run, action)) = result.passing_run.as_ref().zip(result.passing_action.as_ref()) {
                    article.column.(get_twin_class(0)) { header { b { "A passing probe, " (run) ", did" } } (render_text(action)) }
                }
            } }
            @if let Some(command) = &result.fork_command { p.command { "To compare twins from there: " code { (command) } } }
        }
    }
}

/// Lists the probed steps by name, since the plot's axis has only their positions.
fn render_pass_rate_table(result: &BisectResult) -> Html {
    let render_row = |label: Html, counts: ProbeCounts, colour: &str| {
        let scored_count = counts.count_scored_probes();
        html! { @if scored_count > 0 { .row.(colour) {
            span { (label) }
            (render_bar(counts.passed as f64 / scored_count as f64))
            b { (counts.passed) " of " (scored_count) }
        } } }
    };
    html! {
        .tally.pass-rates {
            h4 { "Probes that passed, by the step that they reran from" }
            @for step in &result.steps {
                @let is_decisive = result.outcome == BisectOutcome::Found && result.step.as_ref() == Some(&step.step);
                @let label = html! { "step " (step.step) @if is_decisive { " " span.badge.mark { "decisive" } } };
                (render_row(label, step.counts, &get_twin_class(0)))
            }
            (render_row(html! { "exact replay" }, result.replay, &get_twin_class(1)))
        }
    }
}

/// Draws one mark for each step that was probed. The exact replay follows the last step.
fn render_pass_rate_plot(result: &BisectResult) -> Html {
    let x_axis = Axis::from_max_integer(result.steps.len() + 1);
    let y_axis = Axis::from_values([1.0]);
    let find_position =
        |name: &StepName| result.steps.iter().position(|step| step.step == *name).map(|index| index + 1);
    let render_mark = |position: usize, label: &str, counts: ProbeCounts| {
        let scored_count = counts.count_scored_probes();
        let radius = (MIN_RADIUS * (scored_count as f64).sqrt()).min(MAX_RADIUS);
        html! { @if scored_count > 0 {
            @let rate = counts.passed as f64 / scored_count as f64;
            circle cx=(x_axis.to_x_percent(position as f64)) cy=(y_axis.to_y_percent(rate)) r=(format!("{radius:.1}")) {
                title { (label) ": " (counts.passed) " of " (format_count(scored_count as u64, "probe")) " passed" }
            }
        } }
    };
    let marked_steps = match &result.step {
        Some(step) => vec![step],
        None => result.low.iter().chain(&result.high).collect(),
    };
    let marks = html! {
        g.(get_twin_class(1)) {
            @for step in marked_steps { @if let Some(position) = find_position(step) {
                @let x = x_axis.to_x_percent(position as f64);
                line.whisker x1=(x) x2=(x) y1="0" y2="100%" {}
                text.tick x=(x) y="50%" dx="6" { (step) }
            } }
            (render_mark(result.steps.len() + 1, "exact replay", result.replay))
        }
        g.(get_twin_class(0)) {
            @for (index, step) in result.steps.iter().enumerate() {
                (render_mark(index + 1, &format!("step {}", step.step), step.counts))
            }
        }
    };
    html! {
        (chart::render_plot((&x_axis, "step"), (&y_axis, "pass rate"), marks))
        .legend {
            (render_twin_name("reruns from that step", &get_twin_class(0)))
            (render_twin_name("exact replay", &get_twin_class(1)))
        }
    }
}
