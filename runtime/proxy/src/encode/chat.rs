//! Responses of OpenAI Chat Completions.

use forkcast_core::FinishReason;
use serde_json::{Value, json};

use super::{CREATED_AT, ReplyContext, merge_fields};
use crate::json_body::list_items;

pub(super) fn encode_document(reply: &ReplyContext) -> Value {
    let has_calls = !reply.tool_calls.is_empty();
    let content = Some(reply.text).filter(|text| !text.is_empty() || !has_calls);
    let mut message = json!({"role": "assistant", "content": content, "refusal": null});
    if has_calls {
        let calls = reply.tool_calls.iter().map(|call| {
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
        });
        message["tool_calls"] = calls.collect();
    }
    let finish_reason = match reply.finish {
        FinishReason::Complete if has_calls => "tool_calls",
        FinishReason::Complete => "stop",
        FinishReason::Truncated => "length",
        FinishReason::Refused => "content_filter",
    };
    let usage = reply.usage;
    json!({
        "id": format!("chatcmpl-{}", reply.id_suffix),
        "object": "chat.completion",
        "created": CREATED_AT,
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        },
    })
}

pub(super) fn encode_events(reply: &ReplyContext, completion: &Value) -> Vec<Value> {
    let envelope = merge_fields(completion, json!({"object": "chat.completion.chunk", "choices": [], "usage": null}));
    let build_chunk = |delta: Value, finish_reason: &Value| {
        merge_fields(&envelope, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}))
    };
    let choice = &completion["choices"][0];
    let mut chunks = vec![
        build_chunk(json!({"role": "assistant", "content": null}), &Value::Null),
        build_chunk(json!({"content": choice["message"]["content"]}), &Value::Null),
    ];
    for (index, call) in list_items(&choice["message"]["tool_calls"]).iter().enumerate() {
        chunks.push(build_chunk(json!({"tool_calls": [merge_fields(call, json!({"index": index}))]}), &Value::Null));
    }
    chunks.push(build_chunk(json!({}), &choice["finish_reason"]));
    if reply.request.has_usage_option() {
        chunks.push(merge_fields(&envelope, json!({"usage": completion["usage"]})));
    }
    chunks
}
