//! Continues a reply that the provider paused, as Gemini does with the stop reason `CONTINUATION`. Each request bills
//! the input again, so the caller sends it, after reserving its cost.

use forkcast_core::{AssistantMessage, BlockKind, ContentBlock, FinishReason, Reply, Request, Usage};
use serde_json::json;

use crate::workaround::patch_extra_body;

/// Returns the request for the rest of `paused_reply`, which answers `request`.
pub fn build_continuation_request(request: &Request, paused_reply: &Reply, max_output_tokens: u32) -> Request {
    let mut continuation = Request { max_output_tokens, ..request.clone() };
    patch_extra_body(&mut continuation, json!({"continuationToken": paused_reply.continuation_token}));
    continuation
}

/// Turns a paused `reply` into a truncated one, which keeps only its text. Leaves any other reply unchanged.
pub fn discard_continuation(reply: &mut Reply) {
    if reply.continuation_token.take().is_some() {
        reply.message = AssistantMessage { text: reply.message.text.clone(), ..AssistantMessage::default() };
    }
}

/// Appends `rest` to the paused reply `start`. Each part is billed as a request of its own.
pub fn join_replies(start: Reply, rest: Reply) -> Reply {
    let usage = start.usage.zip(rest.usage).map(|(first, second)| Usage {
        input: first.input.saturating_add(second.input),
        output: first.output.saturating_add(second.output),
        cache_read: first.cache_read.saturating_add(second.cache_read),
        reasoning: first.reasoning.saturating_add(second.reasoning),
        ..second
    });
    let text = format!("{}{}", start.message.text, rest.message.text).into();
    let mut message = AssistantMessage { text, ..AssistantMessage::default() };
    if rest.finish == FinishReason::Complete || rest.continuation_token.is_some() {
        for block in start.message.list_blocks().into_iter().chain(rest.message.list_blocks()) {
            let kind = match block {
                ContentBlock::Text(text) => BlockKind::Text(text.len()),
                ContentBlock::ToolCall(call) => {
                    message.tool_calls.push(call.clone());
                    BlockKind::ToolCall
                }
                ContentBlock::Reasoning(reasoning) => {
                    message.reasoning.push(reasoning.clone());
                    BlockKind::Reasoning
                }
            };
            message.block_order.push(kind);
        }
    }
    Reply { message, usage, ..rest }
}
