//! Repairs logged histories. Real logs reuse call ids, lose results and contain empty messages, and providers reject
//! all three.

use std::collections::HashMap;

use forkcast_core::{AssistantMessage, Message, Text, ToolCall, ToolResult};
use serde_json::Value;

use crate::ConversationEntry;

const MISSING_RESULT_TEXT: &str = "No result was recorded.";

/// The messages to send for these entries: each call has a unique id and is followed at once by its result, and no
/// message is empty.
pub fn build_history(entries: &[ConversationEntry]) -> Vec<Message> {
    let mut results = pair_calls_with_results(entries).into_iter().enumerate();
    let mut messages = Vec::with_capacity(entries.len());
    for entry in entries {
        if entry.get_tool_calls().is_empty() {
            let has_content = entry.has_visible_text() || matches!(entry.message, Message::Image(_));
            messages.extend(has_content.then(|| entry.message.clone()));
            continue;
        }
        let (tool_calls, result_messages): (Vec<_>, Vec<_>) = (results.by_ref().take(entry.get_tool_calls().len()))
            .map(|(number, (call, result))| {
                // Nine alphanumeric characters is the only id format that every provider accepts.
                let id = Text::from(format!("fc{number:07}"));
                let tool_result = ToolResult {
                    call_id: id.clone(),
                    name: call.name.clone(),
                    text: result.map_or_else(|| MISSING_RESULT_TEXT.into(), |result| result.text.clone()),
                    is_error: result.is_some_and(|result| result.is_error),
                };
                (ToolCall { id, ..call.clone() }, Message::Tool(tool_result))
            })
            .unzip();
        let text = if entry.has_visible_text() { entry.message.get_text().clone() } else { Text::default() };
        messages.push(Message::Assistant(AssistantMessage { text, tool_calls, ..AssistantMessage::default() }));
        messages.extend(result_messages);
    }
    messages
}

/// The lookup that jobs of prompt version 1 need in order to replay: the source's first result for the same tool and
/// arguments after the cut at `end`, or else the last before it. New jobs use [`RecordedCalls`](crate::RecordedCalls).
pub fn find_recorded_result_v1<'e>(
    entries: &'e [ConversationEntry],
    end: usize,
    call: &ToolCall,
) -> Option<&'e ToolResult> {
    let parse = |call: &ToolCall| serde_json::from_str::<Value>(&call.arguments).map_err(|_| call.arguments.clone());
    let arguments = parse(call);
    let get_matching_result = |&(recorded, result): &(&ToolCall, Option<&'e ToolResult>)| {
        result.filter(|_| recorded.name == call.name && parse(recorded) == arguments)
    };
    let calls = pair_calls_with_results(entries);
    let (before, after) = calls.split_at(entries.iter().take(end).map(|entry| entry.get_tool_calls().len()).sum());
    after.iter().chain(before.iter().rev()).find_map(get_matching_result)
}

/// Returns every call in order, with its result. A result belongs to the latest message that has an unanswered call
/// with its id, or with any id if the result has none.
pub(crate) fn pair_calls_with_results(entries: &[ConversationEntry]) -> Vec<(&ToolCall, Option<&ToolResult>)> {
    let mut calls: Vec<(&ToolCall, Option<&ToolResult>)> = Vec::new();
    let mut open_calls = HashMap::<&str, Vec<usize>>::new();
    for entry in entries {
        let first = calls.len();
        calls.extend(entry.get_tool_calls().iter().map(|call| (call, None)));
        for index in (first..calls.len()).rev() {
            let call = calls[index].0;
            for id in [&*call.id, ""] {
                open_calls.entry(id).or_default().push(index);
            }
        }
        if let Message::Tool(result) = &entry.message
            && let Some(candidates) = open_calls.get_mut(&*result.call_id)
            && let Some(index) = std::iter::from_fn(|| candidates.pop()).find(|&index| calls[index].1.is_none())
        {
            calls[index].1 = Some(result);
        }
    }
    calls
}
