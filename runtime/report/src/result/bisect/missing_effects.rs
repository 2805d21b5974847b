//! Detects the effects of a step that probes from later steps lack. They alone can make the pass rate fall there.

use forkcast_analysis::{Caveat, CaveatCode, list_paths};
use forkcast_config::LiveTool;
use forkcast_core::{Message, ToolCall};
use forkcast_journal::{Event, Fork, JournalError, NodeStart, RunId, SourceStep, StepName, StoredJob};
use forkcast_transcript::{ConversationEntry, list_model_turns};

const MAX_LISTED_PATHS: usize = 3;

/// Returns a caveat if probes from later steps lack something that the source run had after `step`, and that either the
/// source run or `passing_run`, a probe from `step`, produced there. `replay` is the exact replay of the source.
pub(super) fn find_missing_effects(
    job: &StoredJob,
    replay: &Fork,
    step: &SourceStep,
    passing_run: Option<RunId>,
) -> Result<Option<Caveat>, JournalError> {
    let (effects, remedy) = if let Some(start) = &step.node_start {
        let mut paths = start.unsaved_paths.clone();
        if let Some(run) = passing_run {
            paths.extend(list_recreated_paths(job, run, start)?);
        }
        if paths.is_empty() {
            return Ok(None);
        }
        (
            format!("created {}, which snapshots leave out", list_paths(paths.iter(), MAX_LISTED_PATHS)),
            "supply those paths with `copy` in `[workspace]`",
        )
    } else {
        let mut probe_calls = Vec::new();
        if let Some(run) = passing_run
            && let Some(conversation) = job.read_run_end(run)?.unwrap_or_default().conversation
        {
            probe_calls.extend(list_first_turn_calls(&conversation.messages).into_iter().cloned());
        }
        let Some(tool) = find_live_command(job, replay, step, &probe_calls) else { return Ok(None) };
        (
            format!("called the live tool `{tool}`, whose calls are not repeated"),
            "serve that tool from an `[environment]`",
        )
    };
    let message = format!(
        "Step {} {effects}. Reruns from later steps may fail only for that reason; {remedy}, and search again.",
        step.name
    );
    Ok(Some(Caveat { code: CaveatCode::MissingEffects, message }))
}

/// Returns those of the `earlier_unsaved_paths` of `start` that the probe `run` created in its first step.
fn list_recreated_paths(job: &StoredJob, run: RunId, start: &NodeStart) -> Result<Vec<String>, JournalError> {
    let mut created_paths: Vec<String> = Vec::new();
    for record in job.read_records(Some(run))? {
        match &record.event {
            Event::WorkspaceSaved(saved) => {
                created_paths = saved.left_out.iter().map(|entry| entry.path.to_string_lossy().into_owned()).collect();
            }
            Event::StepFinished(_) if !record.key.contains('/') => break,
            _ => {}
        }
    }
    created_paths.retain(|path| start.earlier_unsaved_paths.contains(path));
    Ok(created_paths)
}

/// Returns a live tool with a `command` that the conversation of `replay` called at `step`, or that it called earlier
/// and that `probe_calls` call again.
fn find_live_command<'a>(
    job: &StoredJob,
    replay: &'a Fork,
    step: &SourceStep,
    probe_calls: &[ToolCall],
) -> Option<&'a str> {
    let StepName::Number(turn) = step.name else { return None };
    let entries = &replay.conversation.as_ref()?.source.messages;
    let (earlier_entries, later_entries) = entries.split_at(*list_model_turns(entries).get(turn - 1)?);
    let earlier_calls = earlier_entries.iter().flat_map(|entry| entry.get_tool_calls());
    let repeated_calls = earlier_calls.filter(|call| probe_calls.iter().any(|probe_call| probe_call.name == call.name));
    let is_live_command = |name: &&str| {
        job.spec.twins.tools.get(*name).is_some_and(|tool| matches!(tool.live, Some(LiveTool::Command { .. })))
    };
    let calls = list_first_turn_calls(later_entries).into_iter().chain(repeated_calls);
    calls.map(|call| &*call.name).find(is_live_command)
}

/// Returns the calls of the first consecutive assistant messages in `entries`.
fn list_first_turn_calls(entries: &[ConversationEntry]) -> Vec<&ToolCall> {
    let is_assistant = |entry: &ConversationEntry| matches!(entry.message, Message::Assistant(_));
    let turn = entries.iter().skip_while(|entry| !is_assistant(entry)).take_while(|entry| is_assistant(entry));
    turn.flat_map(|entry| entry.get_tool_calls()).collect()
}
