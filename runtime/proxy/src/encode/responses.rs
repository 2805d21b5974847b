//! Responses of OpenAI Responses.

use forkcast_core::FinishReason;
use serde_json::{Value, json};

use super::{CREATED_AT, ReplyContext, merge_fields};
use crate::json_body::list_items;

pub(super) fn encode_document(reply: &ReplyContext) -> Value {
    let incomplete_details = match reply.finish {
        FinishReason::Complete => Value::Null,
        FinishReason::Truncated => json!({"reason": "max_output_tokens"}),
        FinishReason::Refused => json!({"reason": "content_filter"}),
    };
    let status = if incomplete_details.is_null() { "completed" } else { "incomplete" };
    let mut output = Vec::new();
    if !reply.text.is_empty() || reply.tool_calls.is_empty() {
        output.push(json!({
            "type": "message",
            "id": format!("msg_{}", reply.id_suffix),
            "status": status,
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        }));
    }
    for (index, call) in reply.tool_calls.iter().enumerate() {
        output.push(json!({
            "type": "function_call",
            "id": format!("fc_{}_{index}", reply.id_suffix),
            "status": "completed",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }));
    }
    let usage = reply.usage;
    json!({
        "id": format!("resp_{}", reply.id_suffix),
        "object": "response",
        "created_at": CREATED_AT,
        "model": reply.model,
        "status": status,
        "error": null,
        "incomplete_details": incomplete_details,
        "previous_response_id": reply.request.get_previous_response_id(),
        "output": output,
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.input + usage.output,
        },
    })
}

pub(super) fn encode_events(response: Value) -> Vec<Value> {
    let started = merge_fields(
        &response,
        json!({"status": "in_progress", "incomplete_details": null, "output": [], "usage": null}),
    );
    let mut events = vec![
        json!({"type": "response.created", "response": started}),
        json!({"type": "response.in_progress", "response": started}),
    ];
    for (index, item) in list_items(&response["output"]).iter().enumerate() {
        let (empty_fields, content_events) = match item.get("arguments") {
            Some(arguments) => (json!({"status": "in_progress", "arguments": ""}), encode_call_events(item, arguments)),
            None => (json!({"status": "in_progress", "content": []}), encode_text_events(&item["content"][0])),
        };
        let empty_item = merge_fields(item, empty_fields);
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": empty_item}));
        for event in &content_events {
            events.push(merge_fields(event, json!({"item_id": item["id"], "output_index": index})));
        }
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let last_type = if response["status"] == "completed" { "response.completed" } else { "response.incomplete" };
    events.push(json!({"type": last_type, "response": response}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

fn encode_call_events(call: &Value, arguments: &Value) -> Vec<Value> {
    vec![
        json!({"type": "response.function_call_arguments.delta", "delta": arguments}),
        json!({"type": "response.function_call_arguments.done", "name": call["name"], "arguments": arguments}),
    ]
}

fn encode_text_events(part: &Value) -> Vec<Value> {
    let empty_part = merge_fields(part, json!({"text": ""}));
    vec![
        json!({"type": "response.content_part.added", "content_index": 0, "part": empty_part}),
        json!({"type": "response.output_text.delta", "content_index": 0, "delta": part["text"], "logprobs": []}),
        json!({"type": "response.output_text.done", "content_index": 0, "text": part["text"], "logprobs": []}),
        json!({"type": "response.content_part.done", "content_index": 0, "part": part}),
    ]
}
