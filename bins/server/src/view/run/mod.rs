//! Renders one run: its output, its graph and its steps.
//!
//! - `window`: the journal lines of a page. `step`: one step. `whole_text`: a text that a page truncates.

mod step;
mod whole_text;
mod window;

use std::{collections::HashMap, ops::Range};

use forkcast_core::Text;
use forkcast_pipeline::{Pipeline, RunState};
use forkcast_report::{RunResult, get_unapproved_warning};
use maud::html;
use step::StepRenderer;
pub use whole_text::find_whole_text;
pub use window::{LINES_PER_PAGE, RecordWindow};

use super::{RenderResult, ViewContext, components::*, graph, rounds, trace};

/// The partial text of in-flight replies, by call key.
pub type RunPartialReplies = HashMap<Text, String>;

/// Returns the range of the journal lines of `run` for `page`, counting pages from the end.
pub fn get_page_range(context: ViewContext, run: &RunResult, page: usize) -> Range<usize> {
    let end = context.job.state.runs[&run.id].lines.len().saturating_sub(page.saturating_mul(LINES_PER_PAGE));
    end.saturating_sub(LINES_PER_PAGE)..end
}

pub fn render_run(
    context: ViewContext,
    run: &RunResult,
    lines: Range<usize>,
    partial_replies: &RunPartialReplies,
) -> RenderResult {
    let job = context.job;
    let visits = trace::group_by_visit(RecordWindow::read_page(job, run.id, lines.end)?);
    let inherited = RunState::from_source_steps(&job.read_fork(run.id)?.steps);
    let source = TextSource::new(context, run.id).with_line_end(lines.end);
    let renderer = StepRenderer { context, run, inherited, partial_replies, source };
    let pipeline = graph::compile_run_pipeline(&job.spec, run.id);
    let mut states: HashMap<&str, String> = run.path.iter().map(|node| (&**node, String::new())).collect();
    let top_level_visits = visits.iter().filter(|visit| !visit.key.contains("/child/"));
    states.extend(top_level_visits.map(|visit| (&*visit.node, renderer.get_visit_class(visit))));
    // A critic never appears in the path. Mark it as visited if a node that it reviews had rounds.
    if let Some(Pipeline { graph, .. }) = &pipeline {
        let reviewed =
            run.rounds.iter().filter(|round| round.round == 0).filter_map(|round| graph.find_node(&round.node));
        for reviewer in reviewed.flat_map(|writer| graph.list_reviewers(writer)) {
            states.entry(&graph[reviewer].id).or_default();
        }
    }
    let steps = html! {
        (render_omitted_count(lines.start, "earlier event"))
        .card { @for visit in &visits { (renderer.render_step(visit)) } }
    };
    Ok(html! {
        @if run.stop.is_some() && !run.output.is_empty() && job.spec.kind == forkcast_journal::JobKind::Run {
            @let lead = run.stop.filter(|_| !run.rounds.is_empty()).and_then(get_unapproved_warning).unwrap_or_default();
            (render_section("output", "Output", lead, html! { .card.padded.output { (renderer.source.render_text(&run.output)) (rounds::render_drafts(context, run)?) } }))
        }
        .run #run {
            @if let Some(pipeline) = &pipeline { (graph::render_graph(pipeline, &states)) }
            @if job.spec.program.is_some() {
                (super::program::render_program_run(context, run, steps)?)
            } @else {
                (render_section("steps", "Steps", "", steps))
            }
        }
    })
}
