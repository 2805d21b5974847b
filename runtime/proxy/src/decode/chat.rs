//! Requests to OpenAI Chat Completions.

use forkcast_core::Request;
use serde_json::Value;

use super::{
    message_builder::{Content, MessageBuilder},
    settings::{decode_common_setting, decode_openai_tools, decode_output_format, decode_tool_choice, get_string},
};
use crate::{error::TranslationError, json_body::list_items};

pub(super) fn decode_setting(name: &str, value: &Value, request: &mut Request) -> Result<(), TranslationError> {
    match name {
        "tools" => decode_openai_tools(value, request)?,
        "tool_choice" => request.tool_choice = decode_tool_choice(value)?,
        "response_format" => decode_output_format(value, request)?,
        _ => decode_common_setting(name, value, request)?,
    }
    Ok(())
}

pub(super) fn decode_item(message: &Value, builder: &mut MessageBuilder) {
    let mut content = builder.read_content(&message["content"]);
    for name in ["audio", "function_call"] {
        if !message[name].is_null() {
            content.texts.push(builder.reject_feature(&format!("a message with `{name}`")));
        }
    }
    match get_string(message, "role") {
        "user" => {
            // Frameworks with several agents tell the speakers apart by name.
            if let (Some(name), Some(text)) = (message["name"].as_str(), content.texts.first_mut()) {
                *text = format!("{name}: {text}");
            }
            builder.add_user_content(content);
        }
        "assistant" => {
            content.texts.extend(message["refusal"].as_str().map(String::from));
            builder.add_assistant_content(content, "\n\n");
            for call in list_items(&message["tool_calls"]) {
                let function = &call["function"];
                if !function.is_object() {
                    builder.reject_feature("a custom tool call");
                }
                builder.add_tool_call(get_string(call, "id"), get_string(function, "name"), &function["arguments"]);
            }
        }
        "tool" => {
            builder.add_tool_result(get_string(message, "tool_call_id"), get_string(message, "name"), content, false);
        }
        role => {
            let placeholder = builder.reject_feature(&format!("a message with the role `{role}`"));
            builder.add_user_content(Content::from_text(placeholder));
        }
    }
}
