//! Renders each fork's shared history and its twins' continuations side by side.
//!
//! - `disagreement`: what differs between the runs of a case. `shared`: their shared history. `column`: one run.

mod column;
mod disagreement;
mod shared;

use disagreement::{Disagreement, has_same_outcome};
use forkcast_core::Text;
use forkcast_report::{RunResult, ScoreFormat, truncate_line};
use maud::{Html, html};

use super::{RenderResult, ViewContext, comparison::TwinSelection, components::*};

/// Each twin's diff needs a git process, so a list shows diffs only for its first cases.
const MAX_CASES_WITH_DIFF: usize = 3;
const MAX_COLUMNS: usize = 12;
const MAX_SUMMARY_SCORES: usize = 4;
const MAX_TOPIC_CHARS: usize = 140;

/// The twins' runs of one fork and one repeat.
pub struct RunGroup<'a> {
    runs: &'a [RunResult],
    disagreement: Disagreement<'a>,
}

impl<'a> RunGroup<'a> {
    fn new(context: ViewContext, runs: &'a [RunResult]) -> Self {
        Self { runs, disagreement: Disagreement::from_runs(context, runs) }
    }

    pub fn has_disagreement(&self) -> bool {
        !self.disagreement.is_empty()
    }

    /// Returns the runs that get a column: all if they fit, or else the charted twins' and those with another outcome.
    fn select_runs(&self, context: ViewContext, selection: &TwinSelection) -> Vec<&'a RunResult> {
        let is_included = |run: &&RunResult| self.runs.len() <= MAX_COLUMNS || selection.is_run_charted(context, run);
        let mut selected = Vec::from_iter(self.runs.iter().filter(is_included));
        for run in self.runs {
            if selected.len() < MAX_COLUMNS && !selected.iter().any(|other| has_same_outcome(context, run, other)) {
                selected.push(run);
            }
        }
        selected.sort_by_key(|run| run.id);
        selected
    }

    /// Returns the format that tells the group's values of the score `name` apart.
    fn build_score_format(&self, name: &Text) -> ScoreFormat {
        ScoreFormat::from_values(self.runs.iter().filter_map(|run| run.scores.get(name).copied()))
    }
}

/// Groups the job's runs by fork and repeat.
pub fn group_runs<'a>(context: ViewContext<'a>) -> Vec<RunGroup<'a>> {
    let twin_count = context.job.spec.twins.twins.len();
    let is_same_group =
        |left: &RunResult, right: &RunResult| left.id.0 as usize / twin_count == right.id.0 as usize / twin_count;
    context.result.runs.chunk_by(is_same_group).map(|runs| RunGroup::new(context, runs)).collect()
}

/// Renders the legend for the scores beside each case.
pub fn render_legend(context: ViewContext, selection: &TwinSelection) -> Html {
    html! { @if let Some(score) = context.get_primary_score() { .legend.key {
        small { (score.name) }
        @for twin in selection.list_charted_twins(context) { (twin.render_name()) }
    } } }
}

/// Renders `group` as a collapsible case. `position` is its index on the page.
pub fn render_case(context: ViewContext, selection: &TwinSelection, group: &RunGroup, position: usize) -> RenderResult {
    let first = &group.runs[0];
    let runs = group.select_runs(context, selection);
    let fork = context.job.read_fork(first.id)?;
    let topic = match &fork.conversation {
        Some(prefix) => prefix.get_shared_messages().last().map(|entry| entry.message.get_text()),
        None => fork.params.values().find(|value| **value != fork.id),
    };
    let render_marks = |name: &Text| {
        let format = group.build_score_format(name);
        html! { span.marks { @for run in &runs {
            @let value = run.scores.get(name).map_or("–".into(), |value| format.format_value(*value));
            span title=(run.twin) { (render_twin_name(&value, &selection.get_run_colour(context, run))) }
        } } }
    };
    let primary_name = context.get_primary_score().map(|score| &score.name);
    let secondary_names = group.disagreement.scores.iter().filter(|name| Some(**name) != primary_name);
    let other_differences = group.disagreement.list_other_differences();
    Ok(html! {
        details.case.agrees[!group.has_disagreement()] id={ "case-" (first.id.0) } open[position == 0] {
            summary {
                b { (render_id(&fork.id)) @if context.job.spec.twins.repeats > 1 { " #" (first.repeat + 1) } }
                span.topic { (truncate_line(topic.map_or("", |topic| topic), MAX_TOPIC_CHARS)) }
                @if let Some(name) = primary_name { (render_marks(name)) }
                @for name in secondary_names.take(MAX_SUMMARY_SCORES) {
                    span.difference { small { "Differs in " (name) } (render_marks(name)) }
                }
                @if !other_differences.is_empty() {
                    span.difference { small { "Differs in " (other_differences.join(", ")) } }
                }
            }
            (shared::render_shared_history(&fork, &TextSource::new(context, first.id)))
            .columns { @for run in &runs {
                (column::render_column(context, selection, group, run, &fork, position < MAX_CASES_WITH_DIFF)?)
            } }
            (render_omitted_count(group.runs.len() - runs.len(), "more twin"))
        }
    })
}

/// Renders the shared history and the column of `run` alone.
pub fn render_single_run(context: ViewContext, run: &RunResult) -> RenderResult {
    let fork = context.job.read_fork(run.id)?;
    let group = RunGroup::new(context, std::slice::from_ref(run));
    Ok(html! {
        section.close #twin { .card.alone {
            (shared::render_shared_history(&fork, &TextSource::new(context, run.id)))
            .columns { (column::render_column(context, &TwinSelection::new(context), &group, run, &fork, true)?) }
        } }
    })
}
