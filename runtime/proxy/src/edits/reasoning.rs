//! Removes the reasoning that a provider would reject after a change of model or system prompt. Reasoning that the
//! twin's own model produced stays.

use std::sync::LazyLock;

use forkcast_core::Api;
use regex::bytes::Regex;
use serde_json::{Map, Value};

use crate::{
    history::{HistoryIndex, ResponseHistory},
    json_body::{BodyEditor, RawJson, get_field, list_items, to_raw_json},
    request::get_history_field,
};

/// Google's placeholder for a call that this model did not sign.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";
/// Fields in which servers compatible with Chat take reasoning back.
const SIGNED_CHAT_FIELDS: [&str; 3] = ["reasoning_details", "thinking_blocks", "extra_content"];
const UNSIGNED_CHAT_FIELDS: [&str; 2] = ["reasoning", "reasoning_content"];

/// Occurs in every history item that may need a change. Other items are not parsed.
static REASONING_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""reasoning|thinking|"thought|"extra_content"|"function_?[cC]all"|"id""#)
        .expect("the pattern is valid")
});

#[derive(Clone, Copy)]
pub(super) struct PrefixChange {
    pub is_model_changed: bool,
    pub is_system_changed: bool,
}

pub(super) fn remove_invalid_reasoning(
    api: Api,
    body: &mut BodyEditor,
    history: &ResponseHistory,
    change: PrefixChange,
) -> serde_json::Result<()> {
    let is_invalidated = change.is_model_changed || change.is_system_changed;
    if !is_invalidated && !history.has_synthetic_response {
        return Ok(());
    }
    let index = history.lock_index();
    let mut items = body.get_items(get_history_field(api));
    if items.is_empty() {
        return Ok(());
    }
    items.retain_mut(|json| {
        let parsed = REASONING_MARKER.is_match(json).then(|| serde_json::from_slice::<Map<String, Value>>(json));
        let Some(Ok(original)) = parsed else { return true };
        let mut item = original.clone();
        let is_kept = match api {
            Api::OpenAiResponses => clean_responses_item(&mut item, &index, is_invalidated),
            _ if !is_invalidated => true,
            Api::Anthropic => clean_anthropic_message(&mut item, &index),
            Api::Gemini => clean_gemini_content(&mut item, &index),
            _ => clean_chat_message(&mut item, &index, change),
        };
        if item != original {
            *json = to_raw_json(&item.into());
        }
        is_kept
    });
    if api == Api::Anthropic && body.parse_field("thinking")?["type"] == "enabled" && has_turn_without_reasoning(&items)
    {
        body.remove_field("thinking");
    }
    body.set_items(get_history_field(api), items);
    Ok(())
}

/// Each `clean_` function returns whether the item stays in the history.
fn clean_responses_item(item: &mut Map<String, Value>, index: &HistoryIndex, is_invalidated: bool) -> bool {
    let id = item.get("id").unwrap_or(&Value::Null);
    let is_synthetic = id.as_str().is_some_and(|id| id.contains("_forkcast"));
    let signature = item.get("encrypted_content").filter(|content| content.is_string());
    let is_foreign = is_synthetic || (is_invalidated && !index.is_live(signature.unwrap_or(id)));
    match item.get("type").and_then(Value::as_str) {
        Some("reasoning") => return !is_foreign,
        // With its id, the provider would look for the reasoning item that preceded it.
        None | Some("message" | "function_call" | "custom_tool_call") if is_foreign && item.len() > 1 => {
            item.shift_remove("id");
        }
        _ => {}
    }
    true
}

fn is_thinking_block(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
}

fn clean_anthropic_message(message: &mut Map<String, Value>, index: &HistoryIndex) -> bool {
    let Some(Value::Array(blocks)) = message.get_mut("content") else { return true };
    blocks.retain(|block| !is_thinking_block(block) || index.is_live(block.get("signature").unwrap_or(&block["data"])));
    !blocks.is_empty()
}

/// Whether the tool loop in progress started without thinking, in which case a thinking budget is not accepted.
fn has_turn_without_reasoning(messages: &[RawJson]) -> bool {
    let mut starts_with_thinking = true;
    for message in messages.iter().rev().map_while(|json| serde_json::from_slice::<Value>(json).ok()) {
        let blocks = list_items(&message["content"]);
        if message["role"] == "assistant" {
            starts_with_thinking = blocks.first().is_some_and(is_thinking_block);
        } else if !blocks.iter().any(|block| block["type"] == "tool_result") {
            break;
        }
    }
    !starts_with_thinking
}

fn clean_gemini_content(content: &mut Map<String, Value>, index: &HistoryIndex) -> bool {
    let Some(Value::Array(parts)) = content.get_mut("parts") else { return true };
    if parts.iter().any(|part| index.is_live(get_field(part, "thoughtSignature"))) {
        return true;
    }
    parts.retain(|part| part["thought"] != true);
    for part in parts.iter_mut().filter_map(Value::as_object_mut) {
        part.shift_remove("thoughtSignature");
        part.shift_remove("thought_signature");
    }
    // A stream's last part can be an empty text that only carried a signature.
    parts.retain(|part| part["text"] != "" && part.as_object().is_none_or(|fields| !fields.is_empty()));
    if let Some(first_call) = parts.iter_mut().find(|part| get_field(part, "functionCall").is_object()) {
        first_call["thoughtSignature"] = PLACEHOLDER_SIGNATURE.into();
    }
    !parts.is_empty()
}

fn clean_chat_message(message: &mut Map<String, Value>, index: &HistoryIndex, change: PrefixChange) -> bool {
    let calls = message.get("tool_calls").map_or(&[][..], list_items);
    if calls.iter().any(|call| index.is_live(&call["id"])) {
        return true;
    }
    let unsigned_fields = UNSIGNED_CHAT_FIELDS.iter().filter(|_| change.is_model_changed);
    for name in SIGNED_CHAT_FIELDS.iter().chain(unsigned_fields) {
        message.shift_remove(*name);
    }
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(signature) = call.pointer_mut("/extra_content/google/thought_signature") {
            *signature = PLACEHOLDER_SIGNATURE.into();
        }
    }
    true
}
