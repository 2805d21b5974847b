//! Edits the system prompt, which is a field of the request, the leading system messages of its history, or both.

use forkcast_core::Api;
use serde_json::{Value, json};

use super::RequestEdits;
use crate::{
    json_body::{BodyEditor, list_items, to_raw_json},
    request::{get_history_field, is_system_message},
};

/// Returns whether the prompt's text changed.
pub(super) fn edit_system_prompt(api: Api, body: &mut BodyEditor, edits: &RequestEdits) -> serde_json::Result<bool> {
    let field_name = match api {
        Api::OpenAiResponses => Some("instructions"),
        Api::Anthropic => Some("system"),
        Api::Gemini => Some(body.select_name("systemInstruction", "system_instruction")),
        _ => None,
    };
    let mut field = field_name.map_or(Ok(Value::Null), |name| body.parse_field(name))?;
    let items = body.get_items(get_history_field(api));
    let parsed_items = items.iter().map_while(|item| serde_json::from_slice::<Value>(item).ok());
    let mut messages: Vec<Value> = parsed_items.take_while(is_system_message).collect();
    let (old_field, old_messages) = (field.clone(), messages.clone());

    if edits.system.is_some() {
        let text = edits.edit_system("");
        if field_name.is_some() && (!field.is_null() || messages.is_empty()) {
            messages.clear();
            match api {
                Api::Gemini => field = set_gemini_text(&field, text),
                _ => set_text(&mut field, text),
            }
        } else {
            messages.resize(1, json!({"role": "system"}));
            set_text(&mut messages[0]["content"], text);
        }
    } else {
        replace_text(&mut field, edits);
        for message in &mut messages {
            replace_text(message, edits);
        }
    }

    let is_changed = field != old_field || messages != old_messages;
    if let Some(name) = field_name.filter(|_| field != old_field) {
        body.set_field(name, field);
    }
    if messages != old_messages {
        let rest = items.into_iter().skip(old_messages.len());
        body.set_items(get_history_field(api), messages.iter().map(to_raw_json).chain(rest).collect());
    }
    Ok(is_changed)
}

/// Replaces a string, or a list of text blocks. The last cache breakpoint is kept, so that the twin's cost is
/// comparable.
fn set_text(content: &mut Value, text: String) {
    let blocks = content.as_array().map_or(&[][..], Vec::as_slice);
    let breakpoint = blocks.iter().rfind(|block| block.get("cache_control").is_some());
    match breakpoint.or(blocks.last()).filter(|block| block.is_object() && !text.is_empty()) {
        Some(block) => {
            let mut block = block.clone();
            block["text"] = text.into();
            *content = json!([block]);
        }
        None => *content = text.into(),
    }
}

fn set_gemini_text(instruction: &Value, text: String) -> Value {
    match list_items(&instruction["parts"]) {
        [part] if part["text"] == text => instruction.clone(),
        _ => json!({"parts": [{"text": text}]}),
    }
}

/// Applies the replacements to each text in a string, a block, a message or a list of them.
fn replace_text(content: &mut Value, edits: &RequestEdits) {
    match content {
        Value::String(text) => *text = edits.apply_replacements(text),
        Value::Array(items) => {
            for item in items {
                replace_text(item, edits);
            }
        }
        Value::Object(fields) => {
            for name in ["content", "parts", "text"] {
                if let Some(field) = fields.get_mut(name) {
                    replace_text(field, edits);
                }
            }
        }
        _ => {}
    }
}
