//! Requests to OpenAI Responses, after their references have been expanded.

use forkcast_core::Request;
use serde_json::Value;

use super::{
    message_builder::{Content, MessageBuilder},
    settings::{decode_common_setting, decode_openai_tools, decode_output_format, decode_tool_choice, get_string},
};
use crate::error::TranslationError;

pub(super) fn decode_setting(name: &str, value: &Value, request: &mut Request) -> Result<(), TranslationError> {
    match name {
        "previous_response_id" => {
            return Err(TranslationError::UnknownReference { id: value.as_str().unwrap_or_default().into() });
        }
        "conversation" => return Err(TranslationError::StoredConversation),
        "tools" => decode_openai_tools(value, request)?,
        "tool_choice" => request.tool_choice = decode_tool_choice(value)?,
        "text" => decode_output_format(&value["format"], request)?,
        _ => decode_common_setting(name, value, request)?,
    }
    Ok(())
}

pub(super) fn decode_item(item: &Value, builder: &mut MessageBuilder) {
    let default_kind = if item.get("role").is_some() { "message" } else { "item_reference" };
    match item["type"].as_str().unwrap_or(default_kind) {
        _ if item.is_string() => {
            let content = builder.read_content(item);
            builder.add_user_content(content);
        }
        "message" => {
            let content = builder.read_content(&item["content"]);
            match get_string(item, "role") {
                "assistant" => builder.add_assistant_content(content, "\n\n"),
                _ => builder.add_user_content(content),
            }
        }
        "function_call" => {
            builder.add_tool_call(get_string(item, "call_id"), get_string(item, "name"), &item["arguments"]);
        }
        "function_call_output" => {
            let content = builder.read_content(&item["output"]);
            builder.add_tool_result(get_string(item, "call_id"), "", content, false);
        }
        "reasoning" => {}
        "item_reference" => {
            builder.error.get_or_insert(TranslationError::UnknownReference { id: get_string(item, "id").into() });
        }
        kind => {
            let placeholder = Content::from_text(builder.reject_feature(&format!("a `{kind}` item")));
            match kind.ends_with("_call") {
                true => builder.add_assistant_content(placeholder, "\n\n"),
                false => builder.add_user_content(placeholder),
            }
        }
    }
}
