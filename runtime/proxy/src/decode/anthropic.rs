//! Requests to Anthropic Messages.

use forkcast_core::{Request, ToolSpec};
use serde_json::Value;

use super::{
    message_builder::MessageBuilder,
    settings::{
        build_tool_spec, build_unsupported_error, convert_budget_to_effort, decode_common_setting,
        decode_output_format, decode_tool_choice, get_string,
    },
};
use crate::{error::TranslationError, json_body::list_items};

pub(super) fn decode_setting(name: &str, value: &Value, request: &mut Request) -> Result<(), TranslationError> {
    match name {
        "tools" => request.tools = list_items(value).iter().map(decode_tool).collect::<Result<_, _>>()?,
        "tool_choice" => {
            request.tool_choice = decode_tool_choice(value)?;
            request.parallel_tool_calls = value["disable_parallel_tool_use"].as_bool().map(|is_disabled| !is_disabled);
        }
        "thinking" => {
            let effort = match get_string(value, "type") {
                "disabled" => "none".into(),
                _ => value["budget_tokens"].as_u64().map_or_else(|| "high".into(), convert_budget_to_effort),
            };
            request.reasoning_effort.get_or_insert(effort);
        }
        "output_format" | "format" => decode_output_format(value, request)?,
        "effort" => decode_common_setting("reasoning_effort", value, request)?,
        "output_config" => {
            for (name, value) in value.as_object().into_iter().flatten() {
                decode_setting(name, value, request)?;
            }
        }
        _ => decode_common_setting(name, value, request)?,
    }
    Ok(())
}

fn decode_tool(tool: &Value) -> Result<ToolSpec, TranslationError> {
    match tool["type"].as_str() {
        None | Some("custom") => Ok(build_tool_spec(tool, tool["input_schema"].clone())),
        Some(kind) => Err(build_unsupported_error(format!("the `{kind}` tool"))),
    }
}

pub(super) fn decode_item(message: &Value, builder: &mut MessageBuilder) {
    for block in list_items(&message["content"]) {
        match get_string(block, "type") {
            "tool_use" => builder.add_tool_call(get_string(block, "id"), get_string(block, "name"), &block["input"]),
            "tool_result" => {
                let content = builder.read_content(&block["content"]);
                builder.add_tool_result(get_string(block, "tool_use_id"), "", content, block["is_error"] == true);
            }
            _ => {
                let content = builder.read_content(block);
                match get_string(message, "role") {
                    "assistant" => builder.add_assistant_content(content, ""),
                    _ => builder.add_user_content(content),
                }
            }
        }
    }
}
