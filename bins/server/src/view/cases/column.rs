//! Renders one twin's run of a case: its scores with their reasons, its output and its changes.

use forkcast_analysis::{format_count, list_paths};
use forkcast_journal::{Fork, Step};
use forkcast_report::{RunResult, format_cost, format_duration, truncate_line};
use maud::{Html, html};

use super::RunGroup;
use crate::view::{
    RenderResult, ViewContext, changes::render_workspace_diff, comparison::TwinSelection, components::*, dialogue,
    rounds,
};

const MAX_LISTED_FILES: usize = 10;
const MAX_PATH_CHARS: usize = 300;

/// Without `has_diff`, the changed files are only named.
pub fn render_column(
    context: ViewContext,
    selection: &TwinSelection,
    group: &RunGroup,
    run: &RunResult,
    fork: &Fork,
    has_diff: bool,
) -> RenderResult {
    let shared_step_count = fork.steps.iter().flat_map(Step::iter_nodes).count();
    let twin_path = run.path.get(shared_step_count..).unwrap_or_default();
    let usage = &run.usage.under_test;
    let source = TextSource::new(context, run.id);
    Ok(html! {
        article.column.(selection.get_run_colour(context, run)) id={ "column-" (run.id.0) } {
            header {
                (render_twin_name(&run.twin, ""))
                (render_run_badge(run))
            }
            (render_scores(context, group, run))
            @if !run.notes.is_empty() { (render_notice(&run.notes)) }
            @match &run.conversation {
                Some(conversation) => (dialogue::render_continuation(conversation, &source)),
                None => (source.render_text(&run.output)),
            }
            @if has_diff {
                (render_workspace_diff(context, run, fork)?)
            } @else if !run.changed_files.is_empty() {
                p.omitted { "Changed " (list_paths(run.changed_files.iter(), MAX_LISTED_FILES)) }
            }
            (rounds::render_drafts(context, run)?)
            footer {
                @if !twin_path.is_empty() { p { (truncate_line(&twin_path.join(" → "), MAX_PATH_CHARS)) } }
                @if usage.cost_usd.is_some() { (format_cost(usage.cost_usd)) " · " }
                (format_count(usage.total_tokens, "token"))
                @if run.stop.is_some() { " · " (format_duration(run.latency_ms)) }
                @if let Some(url) = context.build_run_url(run.id) {
                    " · " a href={ (url) "#steps" } { "Every step" @if !has_diff && run.workspace.is_some() { " and change" } }
                }
            }
        }
    })
}

/// Renders the declared scores, followed by those of their measures on which the twins differ.
fn render_scores(context: ViewContext, group: &RunGroup, run: &RunResult) -> Html {
    let declared_names = Vec::from_iter(context.job.spec.twins.scores.iter().map(|score| &score.name));
    let differing_names = &group.disagreement.scores;
    let measure_names = differing_names.iter().filter(|name| !declared_names.contains(name));
    html! {
        .scores {
            @for &name in declared_names.iter().chain(measure_names) {
                @if let Some(value) = run.scores.get(name) {
                    .score.differs[differing_names.contains(name)] {
                        span { (name) " " b { (group.build_score_format(name).format_value(*value)) } }
                        @if let Some(reason) = run.reasons.get(name) { .reason { (render_text(reason)) } }
                    }
                }
            }
            @if let Some(label) = run.label { span { "label " b { (label) } } }
        }
    }
}
