//! Harbor's Agent Trajectory Interchange Format (ATIF).

use forkcast_core::{Image, Message, ToolCall, ToolResult};
use serde_json::{Value, json};

use crate::{Conversation, history::pair_calls_with_results};

/// The earliest version that has `trajectory_id`, and `extra` on calls and results.
const SCHEMA_VERSION: &str = "ATIF-v1.7";
const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

/// Converts `conversation` to a trajectory of the agent `agent_name`. Its first `copied_count` messages are marked as
/// context that the agent did not write.
pub fn to_atif_trajectory(conversation: &Conversation, agent_name: &str, copied_count: usize) -> Value {
    let mut steps = Vec::from_iter(conversation.system.iter().map(|text| json!({"source": "system", "message": text})));
    let mut calls = pair_calls_with_results(&conversation.messages).into_iter().enumerate();
    for (index, entry) in conversation.messages.iter().enumerate() {
        let mut step = match &entry.message {
            Message::User(text) => json!({"source": "user", "message": text}),
            Message::Image(image) => json!({"source": "user", "message": convert_image(image)}),
            Message::Assistant(reply) => json!({"source": "agent", "model_name": entry.model, "message": reply.text}),
            // A result is written in the step of its call.
            Message::Tool(_) => continue,
        };
        let mut tool_calls = Vec::new();
        let mut results = Vec::new();
        for (number, (call, result)) in calls.by_ref().take(entry.get_tool_calls().len()) {
            // Logs reuse and omit call ids.
            let id = format!("call_{}", number + 1);
            tool_calls.push(convert_call(&id, call));
            results.extend(result.map(|result| convert_result(&id, result)));
        }
        if !tool_calls.is_empty() {
            step["tool_calls"] = tool_calls.into();
            step["observation"] = json!({"results": results});
        }
        step["timestamp"] = json!(entry.timestamp.map(|timestamp| format!("{timestamp:.6}")));
        step["extra"] = json!(entry.is_injected.then(|| json!({"is_injected": true})));
        step["is_copied_context"] = json!((index < copied_count).then_some(true));
        steps.push(step);
    }
    for (index, step) in steps.iter_mut().enumerate() {
        if let Value::Object(fields) = step {
            fields.retain(|_, value| !value.is_null());
            fields.shift_insert(0, "step_id".into(), (index + 1).into());
        }
    }
    let tools = Value::from_iter(conversation.tools.iter().map(|tool| json!({"type": "function", "function": tool})));
    json!({
        "schema_version": SCHEMA_VERSION,
        "session_id": conversation.id,
        "agent": {"name": agent_name, "version": env!("CARGO_PKG_VERSION"), "tool_definitions": tools},
        "steps": steps,
        "extra": {"case": conversation.case},
    })
}

/// ATIF takes only an object as arguments, so any other text goes into `extra`.
fn convert_call(id: &str, call: &ToolCall) -> Value {
    let mut converted = json!({"tool_call_id": id, "function_name": call.name, "arguments": {}});
    match serde_json::from_str(&call.arguments) {
        Ok(arguments @ Value::Object(_)) => converted["arguments"] = arguments,
        _ => converted["extra"] = json!({"raw_arguments": call.arguments}),
    }
    converted
}

fn convert_result(id: &str, result: &ToolResult) -> Value {
    let mut converted = json!({"source_call_id": id, "content": result.text});
    if result.is_error {
        converted["extra"] = json!({"is_error": true});
    }
    converted
}

/// ATIF requires one of `IMAGE_TYPES`, so an image of another or an unknown type becomes a mark.
fn convert_image(image: &Image) -> Value {
    if !IMAGE_TYPES.contains(&&*image.media_type) {
        return "[image]".into();
    }
    json!([{"type": "image", "source": {"media_type": image.media_type, "path": image.to_url()}}])
}
