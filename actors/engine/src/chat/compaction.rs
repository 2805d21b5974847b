//! Shortens a conversation without a model call, so that compaction is free and deterministic.

use forkcast_core::{Message, ToolResult, truncate_middle};
use forkcast_pipeline::prompts;

/// Tool results are not truncated below this size.
const MIN_TRUNCATED_BYTES: usize = 512;
const SUMMARY_LINE_BYTES: usize = 160;

/// Roughly halves `messages` and returns how many were dropped, or `None` if they cannot be shortened.
///
/// Keeps the first message (the goal), the latest user message (the task) and the newest messages. The others are
/// replaced by a summary; if that is not enough, long tool results are truncated.
pub fn compact_messages(messages: &mut Vec<Message>) -> Option<usize> {
    let size = |messages: &[Message]| messages.iter().map(Message::compute_token_bound).sum::<u64>() as usize;
    let original_size = size(messages);
    let starts_a_turn = |index: &usize| !matches!(messages[*index], Message::Tool(_));
    let mut kept_size = 0;
    let fitting = (1..messages.len()).rev().take_while(|&index| {
        kept_size += size(&messages[index..=index]);
        kept_size <= original_size / 3
    });
    let tail = fitting.filter(starts_a_turn).last().or_else(|| (1..messages.len()).rev().find(starts_a_turn))?;
    let task = messages
        .iter()
        .rposition(|message| matches!(message, Message::User(_)))
        .filter(|task| (1..tail).contains(task));

    let dropped: Vec<String> =
        (1..tail).filter(|index| Some(*index) != task).map(|index| summarize_message(&messages[index])).collect();
    let mut compacted = vec![messages[0].clone()];
    if !dropped.is_empty() {
        compacted.push(Message::new_user(format!(
            "{}\n{}",
            prompts::COMPACTION_NOTICE,
            truncate_middle(&dropped.join("\n"), original_size / 10)
        )));
    }
    compacted.extend(task.map(|task| messages[task].clone()));
    compacted.extend_from_slice(&messages[tail..]);
    if size(&compacted) > original_size * 2 / 3 {
        for message in &mut compacted {
            if let Message::Tool(ToolResult { text, .. }) = message {
                *text = truncate_middle(text, (text.len() / 2).max(MIN_TRUNCATED_BYTES)).into();
            }
        }
    }
    (size(&compacted) < original_size - original_size / 20).then(|| {
        *messages = compacted;
        dropped.len()
    })
}

fn summarize_message(message: &Message) -> String {
    let line = |text: &str| truncate_middle(text.trim(), SUMMARY_LINE_BYTES).replace('\n', " ");
    match message {
        Message::User(text) => format!("- you were told: {}", line(text)),
        Message::Image(_) => "- you were shown an image".into(),
        Message::Tool(result) => format!("- {} gave: {}", result.name, line(&result.text)),
        Message::Assistant(reply) => {
            let calls: String =
                reply.tool_calls.iter().map(|call| format!(" [{} {}]", call.name, line(&call.arguments))).collect();
            format!("- you said: {}{calls}", line(&reply.text))
        }
    }
}
