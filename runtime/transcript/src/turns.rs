//! A conversation's model turns, and the tool calls that they made.

use forkcast_core::{Message, ToolCall, ToolResult};

use crate::{ConversationEntry, history::pair_calls_with_results};

/// Returns the index in `entries` of each model turn's first message. Consecutive assistant messages are one turn, as
/// are those between a call and its result, so the messages before a turn are a complete history.
pub fn list_model_turns(entries: &[ConversationEntry]) -> Vec<usize> {
    let mut calls = pair_calls_with_results(entries).into_iter();
    let mut turn_indexes = Vec::new();
    let mut pending_count = 0_usize;
    let mut follows_assistant = false;
    for (index, entry) in entries.iter().enumerate() {
        let is_assistant = matches!(entry.message, Message::Assistant(_));
        if is_assistant && !follows_assistant && pending_count == 0 {
            turn_indexes.push(index);
        }
        let own_calls = calls.by_ref().take(entry.get_tool_calls().len());
        pending_count += own_calls.filter(|(_, result)| result.is_some()).count();
        if matches!(entry.message, Message::Tool(_)) {
            pending_count = pending_count.saturating_sub(1);
        }
        follows_assistant = is_assistant;
    }
    turn_indexes
}

/// A tool call, with its result if the conversation has one.
#[derive(Clone, Debug)]
pub struct LoggedCall {
    pub call: ToolCall,
    pub result: Option<ToolResult>,
}

/// Returns the tool calls in `entries`, in order.
pub fn list_logged_calls(entries: &[ConversationEntry]) -> Vec<LoggedCall> {
    let calls = pair_calls_with_results(entries).into_iter();
    calls.map(|(call, result)| LoggedCall { call: call.clone(), result: result.cloned() }).collect()
}
