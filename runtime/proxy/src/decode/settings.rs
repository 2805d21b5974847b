//! The request fields that several protocols share.

use forkcast_core::{Request, Text, ToolChoice, ToolSpec};
use serde_json::{Value, json};

use crate::{error::TranslationError, json_body::list_items};

/// Fields that the caller has read, or that concern only the original provider's transport, storage, caching, billing,
/// moderation or random seed.
const IGNORED_FIELDS: [&str; 25] = [
    "model",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "stream",
    "stream_options",
    "store",
    "include",
    "truncation",
    "user",
    "metadata",
    "labels",
    "safety_identifier",
    "safety_settings",
    "service_tier",
    "inference_geo",
    "provider",
    "usage",
    "cache_control",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "prediction",
    "seed",
    "verbosity",
];

pub(super) fn build_unsupported_error(feature: impl Into<String>) -> TranslationError {
    TranslationError::Unsupported { feature: feature.into() }
}

/// Returns the string in the field `name`, or an empty one.
pub(super) fn get_string<'a>(object: &'a Value, name: &str) -> &'a str {
    object[name].as_str().unwrap_or_default()
}

/// Decodes a field that no protocol's own module has handled. `name` is in snake case.
pub(super) fn decode_common_setting(name: &str, value: &Value, request: &mut Request) -> Result<(), TranslationError> {
    match name {
        _ if value.is_null() || IGNORED_FIELDS.contains(&name) => {}
        "temperature" => request.temperature = value.as_f64(),
        "top_p" => request.top_p = value.as_f64(),
        "stop" | "stop_sequences" => {
            request.stop_sequences = list_items(value).iter().filter_map(Value::as_str).map(Text::from).collect();
        }
        "parallel_tool_calls" => request.parallel_tool_calls = value.as_bool(),
        "reasoning_effort" => request.reasoning_effort = value.as_str().map(Text::from),
        "reasoning" => request.reasoning_effort = value["effort"].as_str().map(Text::from),
        // Libraries send these at their defaults.
        "n" | "candidate_count" if value == 1 => {}
        "frequency_penalty" | "presence_penalty" | "top_logprobs" if value.as_f64() == Some(0.0) => {}
        "logprobs" | "response_logprobs" | "background" if value == false => {}
        "modalities" | "response_modalities" if *value == json!(["text"]) || *value == json!(["TEXT"]) => {}
        _ if *value == json!([]) || *value == json!({}) && name != "web_search_options" => {}
        _ => return Err(build_unsupported_error(format!("`{name}`"))),
    }
    Ok(())
}

pub(super) fn build_tool_spec(tool: &Value, parameters: Value) -> ToolSpec {
    ToolSpec { name: get_string(tool, "name").into(), description: get_string(tool, "description").into(), parameters }
}

/// Decodes Chat's and Responses' tools. Chat nests each definition in `function`.
pub(super) fn decode_openai_tools(tools: &Value, request: &mut Request) -> Result<(), TranslationError> {
    let decode_tool = |tool: &Value| match tool["type"].as_str().unwrap_or("function") {
        "function" => {
            let function = tool.get("function").unwrap_or(tool);
            Ok(build_tool_spec(function, function["parameters"].clone()))
        }
        kind => Err(build_unsupported_error(format!("the `{kind}` tool"))),
    };
    request.tools = list_items(tools).iter().map(decode_tool).collect::<Result<_, _>>()?;
    Ok(())
}

/// Decodes the `tool_choice` of Chat, Responses or Messages.
pub(super) fn decode_tool_choice(choice: &Value) -> Result<ToolChoice, TranslationError> {
    match choice.as_str().unwrap_or_else(|| get_string(choice, "type")) {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" | "any" => Ok(ToolChoice::Required),
        "function" | "tool" => {
            Ok(ToolChoice::Named(get_string(choice.get("function").unwrap_or(choice), "name").into()))
        }
        kind => Err(build_unsupported_error(format!("the tool choice `{kind}`"))),
    }
}

/// Decodes the output format of Chat, Responses or Messages.
pub(super) fn decode_output_format(format: &Value, request: &mut Request) -> Result<(), TranslationError> {
    match get_string(format, "type") {
        "" | "text" => {}
        "json_object" | "json_schema" => {
            let schema = &format.get("json_schema").unwrap_or(format)["schema"];
            request.schema = schema.is_object().then(|| schema.clone().into());
            request.is_json_mode = request.schema.is_none();
        }
        kind => return Err(build_unsupported_error(format!("the output format `{kind}`"))),
    }
    Ok(())
}

/// Returns the reasoning effort that is nearest to a budget of `token_count`.
pub(super) fn convert_budget_to_effort(token_count: u64) -> Text {
    let effort = match token_count {
        0 => "none",
        1..=2048 => "low",
        2049..=10_000 => "medium",
        _ => "high",
    };
    effort.into()
}
