//! The rules that only some models and servers have. A request's model name selects them.
//!
//! | Name contains | Rejects |
//! |---|---|
//! | `claude-`, from 4.7 | `temperature` and `top_p`. From 5.5, except Haiku: disabled thinking |
//! | `gpt-`, from 5.6 | Tools over Chat, unless reasoning is off |
//! | `gemini-`, from 3 | A zero thinking budget, and over Chat a tool call without its signature |
//! | `deepseek-` | With tools, an assistant message without `reasoning_content`; any JSON Schema |
//! | `no-stream-options`, `no-system`, `no-images`, `no-schema` | That feature, as some compatible servers do |
//! | `truncating` | A request of 4,096 tokens or more, which Ollama's OpenAI route would truncate silently |
//!
//! An Anthropic key that contains `multi-workspace` needs the header `anthropic-workspace-id`.

use serde_json::Value;

use crate::{
    request::{Protocol, ReceivedRequest, Role, as_array_or_empty},
    validate::{ValidationResult, check_condition},
};

const OLLAMA_DEFAULT_WINDOW: u64 = 4096;

/// Returns the first two numbers after `family` in `model`, without a date.
fn parse_version(model: &str, family: &str) -> Option<[u32; 2]> {
    let words = model.split_once(family)?.1.split(|character: char| !character.is_ascii_digit());
    let mut numbers = words.filter(|word| word.len() == 1).filter_map(|word| word.parse().ok());
    Some([numbers.next()?, numbers.next().unwrap_or(0)])
}

pub(crate) fn validate_for_model(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    validate_settings(request, json)?;
    validate_features(request, json)?;
    let has_multi_workspace_key = request.headers.get("x-api-key").is_some_and(|key| key.contains("multi-workspace"));
    check_condition(
        !has_multi_workspace_key || request.headers.contains_key("anthropic-workspace-id"),
        "anthropic-workspace-id is required for a key that reaches several workspaces",
    )?;
    if request.model.contains("truncating") {
        validate_ollama_window(request, json)?;
    }
    match request.protocol {
        Protocol::OpenAiChat => validate_chat_history(request, json),
        Protocol::Anthropic => validate_schema(&json["output_config"]["format"]["schema"]),
        Protocol::Ollama => validate_ollama_window(request, json),
        Protocol::OpenAiResponses | Protocol::Gemini => Ok(()),
    }
}

fn validate_settings(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    let claude = parse_version(&request.model, "claude-");
    let has_sampling = json.get("temperature").or(json.get("top_p")).is_some();
    check_condition(claude < Some([4, 7]) || !has_sampling, "`temperature` is deprecated for this model")?;
    let can_disable_thinking = claude < Some([5, 5]) || request.model.contains("haiku");
    check_condition(
        can_disable_thinking || json["thinking"]["type"] != "disabled",
        "\"thinking.type.disabled\" is not supported for this model",
    )?;
    let has_zero_budget =
        json["generationConfig"]["thinkingConfig"]["thinkingBudget"] == 0 || json["reasoning_effort"] == "none";
    check_condition(
        parse_version(&request.model, "gemini-") < Some([3, 0]) || !has_zero_budget,
        "Budget 0 is invalid. This model only works in thinking mode",
    )
}

fn validate_features(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    let lacks = |feature: &str| request.model.contains(feature);
    let has_images = request.messages.iter().any(|message| !message.images.is_empty());
    check_condition(
        !lacks("no-stream-options") || json.get("stream_options").is_none(),
        "Unrecognized request argument supplied: stream_options",
    )?;
    check_condition(!lacks("no-system") || request.system.is_empty(), "System role not supported")?;
    check_condition(!lacks("no-images") || !has_images, "image input is not supported")?;
    check_condition(
        !(lacks("no-schema") || lacks("deepseek-")) || request.get_reply_schema().is_none(),
        "This response_format type is unavailable now",
    )
}

fn validate_chat_history(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    let has_tools = !request.tools.is_empty();
    check_condition(
        !has_tools || parse_version(&request.model, "gpt-") < Some([5, 6]) || json["reasoning_effort"] == "none",
        "Function tools are not supported for this model in /v1/chat/completions. Use /v1/responses",
    )?;
    // A gateway, whose model names have a vendor prefix, supplies the signatures itself.
    let needs_signatures =
        request.model.starts_with("gemini-") && parse_version(&request.model, "gemini-") >= Some([3, 0]);
    for message in as_array_or_empty(&json["messages"]) {
        let first_call = &message["tool_calls"][0];
        check_condition(
            !needs_signatures
                || first_call.is_null()
                || first_call["extra_content"]["google"]["thought_signature"].is_string(),
            "Function call is missing a thought_signature",
        )?;
    }
    let mut replies = request.messages.iter().filter(|message| message.role == Role::Assistant);
    check_condition(
        !has_tools
            || !request.model.starts_with("deepseek-")
            || replies.all(|reply| !reply.reasoning.concat().is_empty()),
        "The reasoning_content in the thinking mode must be passed back to the API",
    )
}

/// Checks the subset of JSON Schema that Anthropic enforces.
fn validate_schema(schema: &Value) -> ValidationResult {
    let is_closed = schema["type"] != "object" || schema["additionalProperties"] == false;
    check_condition(is_closed, "For 'object' type, 'additionalProperties' must be explicitly set to false")?;
    check_condition(schema.get("minimum").is_none(), "For numeric types, property 'minimum' is not supported")?;
    let properties = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    properties.chain(schema.get("items")).try_for_each(validate_schema)
}

fn validate_ollama_window(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    if request.input_tokens < json["options"]["num_ctx"].as_u64().unwrap_or(OLLAMA_DEFAULT_WINDOW) {
        Ok(())
    } else if json["truncate"] == false {
        Err("the prompt is longer than the context length currently available to the model")
    } else {
        Err("the real server would drop the oldest messages without an error")
    }
}
