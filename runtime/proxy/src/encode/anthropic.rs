//! Responses of Anthropic Messages.

use forkcast_core::FinishReason;
use serde_json::{Value, json};

use super::{ReplyContext, merge_fields, parse_arguments};
use crate::{error::TranslationError, json_body::list_items};

pub(super) fn encode_document(reply: &ReplyContext) -> Result<Value, TranslationError> {
    let mut content = Vec::new();
    // Programs read `content[0].text` of a reply without calls.
    if !reply.text.is_empty() || reply.tool_calls.is_empty() {
        content.push(json!({"type": "text", "text": reply.text}));
    }
    for call in reply.tool_calls {
        content.push(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": parse_arguments(call)?}));
    }
    let stop_reason = match reply.finish {
        FinishReason::Complete if reply.tool_calls.is_empty() => "end_turn",
        FinishReason::Complete => "tool_use",
        FinishReason::Truncated => "max_tokens",
        FinishReason::Refused => "refusal",
    };
    let usage = reply.usage;
    Ok(json!({
        "id": format!("msg_{}", reply.id_suffix),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": null,
        "usage": {
            "input_tokens": usage.input.saturating_sub(usage.cache_read + usage.cache_write),
            "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        },
    }))
}

pub(super) fn encode_events(message: Value) -> Vec<Value> {
    let initial_usage = merge_fields(&message["usage"], json!({"output_tokens": 0}));
    let started = merge_fields(&message, json!({"content": [], "stop_reason": null, "usage": initial_usage}));
    let mut events = vec![json!({"type": "message_start", "message": started})];
    for (index, block) in list_items(&message["content"]).iter().enumerate() {
        let (empty_fields, delta) = match block.get("input") {
            Some(input) => {
                (json!({"input": {}}), json!({"type": "input_json_delta", "partial_json": input.to_string()}))
            }
            None => (json!({"text": ""}), json!({"type": "text_delta", "text": block["text"]})),
        };
        let empty_block = merge_fields(block, empty_fields);
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty_block}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": message["stop_reason"], "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": message["usage"]}));
    events.push(json!({"type": "message_stop"}));
    events
}
