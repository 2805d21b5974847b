//! What the source run and a probe did at one step.

use forkcast_core::{Message, Text, ToolCall, truncate_middle};
use forkcast_journal::{BisectSource, Event, Fork, JournalError, ProgramCall, RunEnd, RunId, Step, StoredJob};
use forkcast_transcript::list_model_turns;

use crate::format::redact_output;

const MAX_ARGUMENT_BYTES: usize = 300;
const MAX_ACTION_BYTES: usize = 1200;

/// Describes the step with the index `step` of `source`, whose exact replay is `replay`.
pub(super) fn describe_source_action(replay: &Fork, source: &BisectSource, step: usize) -> Option<String> {
    if let Some(prefix) = &replay.conversation {
        let entries = &prefix.source.messages;
        return Some(describe_turn(
            entries[*list_model_turns(entries).get(step)?..].iter().map(|entry| &entry.message),
        ));
    }
    if let Some(prefix) = &replay.program {
        return describe_call(&prefix.source.calls, step);
    }
    let calls = &replay.probe.as_ref()?.earlier_calls;
    let end_index = source.steps.get(step + 1).map_or(calls.len(), |next| next.call_count);
    let visit = replay.steps.get(source.steps[step].node_start.as_ref()?.step_count)?;
    Some(describe_visit(visit, &calls[source.steps[step].call_count..end_index]))
}

/// Describes the first step that the probe `run` executed itself, which has the index `step`.
pub(super) fn describe_probe_action(
    job: &StoredJob,
    run: RunId,
    step: usize,
    end: &RunEnd,
) -> Result<Option<String>, JournalError> {
    if let Some(conversation) = &end.conversation {
        return Ok(Some(describe_turn(conversation.messages.iter().map(|entry| &entry.message))));
    }
    if job.spec.program.is_some() {
        return Ok(describe_call(&job.read_program_calls(run)?, step));
    }
    let mut calls = Vec::new();
    for record in job.read_records(Some(run))? {
        calls.extend_from_slice(record.get_tool_calls());
        if let Event::StepFinished(step) = &record.event
            && !record.key.contains('/')
        {
            return Ok(Some(describe_visit(step, &calls)));
        }
    }
    Ok(None)
}

/// Describes the reply to the numbered call with the index `step`.
fn describe_call(calls: &[ProgramCall], step: usize) -> Option<String> {
    Some(describe_turn(calls.iter().filter(|call| call.is_numbered()).nth(step)?.messages.iter()))
}

/// Describes the first assistant messages in a row among `messages`.
fn describe_turn<'a>(messages: impl Iterator<Item = &'a Message>) -> String {
    let mut calls = Vec::new();
    let mut texts = Vec::new();
    for message in messages.skip_while(|message| !matches!(message, Message::Assistant(_))) {
        let Message::Assistant(reply) = message else { break };
        calls.extend_from_slice(&reply.tool_calls);
        texts.push(&*reply.text);
    }
    format_action(&calls, &texts.join("\n"))
}

fn describe_visit(step: &Step, calls: &[ToolCall]) -> String {
    let status = Text::from(format!("({})", step.outcome.status));
    let output = step.output.as_ref().map(|output| output.get_text()).filter(|text| !text.trim().is_empty());
    format_action(calls, output.unwrap_or(&status))
}

/// One line for each of `calls`, and then `text`.
fn format_action(calls: &[ToolCall], text: &str) -> String {
    let format_call = |call: &ToolCall| {
        format!("{}({})\n", call.name, truncate_middle(&redact_output(&call.arguments), MAX_ARGUMENT_BYTES))
    };
    let action = calls.iter().map(format_call).collect::<String>() + &redact_output(text);
    truncate_middle(action.trim(), MAX_ACTION_BYTES).into()
}
