//! Summarises the run so far for a node's prompt. It makes no model call, and equal histories produce equal text.

use std::fmt::Write;

use forkcast_core::truncate_middle;
use forkcast_graph::{Fidelity, NodeKind};
use forkcast_journal::Stage;

use crate::{
    resolved_pipeline::ResolvedPipeline,
    run_state::{RunState, is_internal_key},
};

const BYTES_PER_TOKEN: usize = 4;
/// The minimum size allowed for each branch's output, however many branches there are.
const MIN_OUTPUT_BYTES: usize = 200;
const MAX_VALUE_BYTES: usize = 200;
const HEADING_BYTES: usize = 40;

struct PreambleLimits {
    max_bytes: usize,
    max_stages: usize,
    /// Whether outputs from before the previous stage are quoted too.
    includes_earlier_outputs: bool,
}

impl PreambleLimits {
    fn from_fidelity(fidelity: Fidelity) -> Option<Self> {
        let (tokens, max_stages, includes_earlier_outputs) = match fidelity {
            Fidelity::Truncate => return None,
            Fidelity::Compact => (2500, 12, false),
            Fidelity::SummaryLow => (600, 6, true),
            Fidelity::SummaryMedium => (1500, 15, true),
            Fidelity::SummaryHigh | Fidelity::Full => (3000, 30, true),
        };
        Some(Self { max_bytes: tokens * BYTES_PER_TOKEN, max_stages, includes_earlier_outputs })
    }
}

/// Builds the text that precedes a node's prompt in a new session. A new `full` thread starts like `summary:high`.
pub fn build_preamble(pipeline: &ResolvedPipeline, run_state: &RunState, fidelity: Fidelity) -> String {
    let goal = run_state.context.get("graph.goal").filter(|goal| !goal.is_empty());
    let mut text = goal.map(|goal| format!("Goal: {goal}\n")).unwrap_or_default();
    let Some(limits) = PreambleLimits::from_fidelity(fidelity) else {
        return text + &format!("Run ID: {}\n\n", pipeline.compute_run_id());
    };
    // The goal is never truncated, and at least half of the size limit remains for the rest.
    let limit = limits.max_bytes.max(text.len() + limits.max_bytes / 2);
    let is_not_start = |stage: &&Stage| stage.node != pipeline.get_graph()[pipeline.get_graph().start].id;

    let recent = run_state.history.iter().rev().filter(is_not_start).take(limits.max_stages);
    append_section(
        &mut text,
        "Completed stages",
        limits.max_bytes / 4,
        recent.map(|stage| describe_stage(stage, limits.max_bytes / 20)),
        true,
    );
    let shared = run_state.context.iter().filter(|(key, _)| !is_internal_key(key) && !pipeline.is_parameter(key));
    let values = shared.map(|(key, value)| format!("{key}: {}", format_single_line(value, MAX_VALUE_BYTES)));
    append_section(&mut text, "Context", limits.max_bytes / 6, values, false);

    let mut quoted = run_state.handoff_indexes.clone();
    let remaining_bytes = limit.saturating_sub(text.len());
    if limits.includes_earlier_outputs {
        let recent = (0..run_state.history.len()).rev().take(limits.max_stages * 2);
        let mut earlier: Vec<usize> = recent
            .filter(|index| !run_state.handoff_indexes.contains(index) && run_state.history[*index].output.is_some())
            .collect();
        earlier.sort_by_key(|index| !run_state.history[*index].status.is_failure());
        let max_extra_outputs = (remaining_bytes / (2 * MIN_OUTPUT_BYTES)).saturating_sub(quoted.len());
        quoted.extend(earlier.into_iter().take(max_extra_outputs));
    }
    append_outputs(&mut text, run_state, &quoted, remaining_bytes, run_state.handoff_indexes.len());
    if text.is_empty() { text } else { text + "\n" }
}

/// Returns the maximum length of the text from `build_preamble`. The branches of a wide fan-out may exceed
/// `PreambleLimits::max_bytes`.
pub fn compute_max_preamble_bytes(pipeline: &ResolvedPipeline, fidelity: Fidelity) -> usize {
    let graph = pipeline.get_graph();
    let fan_outs = graph.iter_node_ids().filter(|&node| matches!(graph[node].kind, NodeKind::Parallel { .. }));
    let overflow = || {
        fan_outs.map(|node| graph.get_outgoing_edges(node).len()).sum::<usize>()
            * 2
            * (MIN_OUTPUT_BYTES + HEADING_BYTES)
    };
    pipeline.render_goal().len()
        + HEADING_BYTES
        + PreambleLimits::from_fidelity(fidelity).map_or(0, |limits| limits.max_bytes + overflow())
}

/// Builds the text for a continued thread: the stages after the first `seen_count`, which ran since its last turn.
pub fn build_unseen_stage_summary(run_state: &RunState, seen_count: usize) -> String {
    let limits = PreambleLimits::from_fidelity(Fidelity::Full).expect("full fidelity has preamble limits");
    let is_relevant =
        |index: &usize| run_state.history[*index].output.is_some() || run_state.history[*index].status.is_failure();
    let recent = (seen_count..run_state.history.len()).rev().filter(is_relevant).take(limits.max_stages);
    let mut unseen_indexes: Vec<usize> =
        recent.chain(run_state.handoff_indexes.iter().copied().filter(|index| *index >= seen_count)).collect();
    unseen_indexes.sort_unstable_by(|a, b| b.cmp(a));
    unseen_indexes.dedup();
    let mut text = String::new();
    let stages = unseen_indexes.iter().map(|&index| describe_stage(&run_state.history[index], limits.max_bytes / 20));
    append_section(&mut text, "Stages since your last turn", limits.max_bytes / 4, stages, true);
    let remaining_bytes = limits.max_bytes - text.len();
    append_outputs(&mut text, run_state, &unseen_indexes, remaining_bytes, unseen_indexes.len());
    if text.is_empty() { text } else { text.trim_start().to_owned() + "\n" }
}

fn describe_stage(stage: &Stage, max_note_bytes: usize) -> String {
    let note = stage.note.as_ref().map(|note| format!(" ({})", format_single_line(note, max_note_bytes)));
    format!("{}: {}{}", stage.node, stage.status, note.unwrap_or_default())
}

fn format_single_line(text: &str, max_bytes: usize) -> String {
    truncate_middle(text.trim(), max_bytes).replace('\n', " ")
}

/// Appends a bullet list of as many `items` as fit in `bytes`. With `reversed`, `items` is newest first and is printed
/// oldest first.
fn append_section(
    text: &mut String,
    title: &str,
    mut bytes: usize,
    items: impl Iterator<Item = String>,
    reversed: bool,
) {
    let mut fitting: Vec<String> = items
        .take_while(|item| bytes.checked_sub(item.len() + 3).map(|remaining_bytes| bytes = remaining_bytes).is_some())
        .collect();
    if reversed {
        fitting.reverse();
    }
    if !fitting.is_empty() {
        writeln!(text, "\n{title}:\n- {}", fitting.join("\n- ")).ok();
    }
}

/// Appends the outputs at `indexes` in chronological order. Short outputs are complete; long ones divide the remaining
/// `bytes`, with triple weight for the first `priority_count`.
fn append_outputs(text: &mut String, run_state: &RunState, indexes: &[usize], mut bytes: usize, priority_count: usize) {
    let output = |(rank, &index): (usize, &usize)| {
        Some((
            index,
            run_state.history[index].output.as_ref()?.get_text().trim(),
            if rank < priority_count { 3 } else { 1 },
        ))
    };
    let mut outputs: Vec<(usize, &str, usize)> = indexes.iter().enumerate().filter_map(output).collect();
    outputs.retain(|(_, output, _)| !output.is_empty());
    outputs.sort_by_key(|(_, output, weight)| output.len() / weight);
    let mut weights: usize = outputs.iter().map(|(.., weight)| weight).sum();
    let mut quotes = Vec::with_capacity(outputs.len());
    for (index, output, weight) in outputs {
        let heading = HEADING_BYTES + run_state.history[index].node.len();
        let truncated =
            truncate_middle(output, (bytes * weight / weights).saturating_sub(heading).max(MIN_OUTPUT_BYTES));
        (bytes, weights) = (bytes.saturating_sub(truncated.len() + heading), weights - weight);
        quotes.push((index, truncated));
    }
    quotes.sort_unstable();
    for (index, output) in quotes {
        writeln!(text, "\n<output stage=\"{}\">\n{output}\n</output>", run_state.history[index].node).ok();
    }
}
