//! Rejects the requests that the real API would reject. Where servers of one protocol differ, the strictest rule
//! applies.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    model_rules::validate_for_model,
    request::{Protocol, ReceivedRequest, Role, as_array_or_empty, get_tool_definitions},
};

pub(crate) type ValidationResult = Result<(), &'static str>;

pub(crate) fn check_condition(condition: bool, error_message: &'static str) -> ValidationResult {
    if condition { Ok(()) } else { Err(error_message) }
}

fn is_valid_identifier(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn is_blank_text(block: &Value) -> bool {
    block["text"].as_str().is_some_and(|text| text.trim().is_empty())
}

pub(crate) fn validate_request(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    check_condition(json.is_object(), "the body must be a JSON object")?;
    check_condition(!request.model.is_empty(), "model is required")?;
    check_condition(request.max_output_tokens != Some(0), "the output limit must be at least 1")?;
    validate_tools(request, json)?;
    validate_messages(request)?;
    validate_tool_call_pairs(request)?;
    validate_for_model(request, json)?;
    match request.protocol {
        Protocol::OpenAiChat | Protocol::Ollama => validate_chat_request(json),
        Protocol::OpenAiResponses => validate_responses_request(request, json),
        Protocol::Anthropic => validate_anthropic_request(request, json),
        Protocol::Gemini => validate_gemini_request(json),
    }
}

fn validate_tools(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    check_condition(json.get("tools").is_none() || !request.tools.is_empty(), "tools must not be an empty list")?;
    check_condition(
        request.tools.iter().all(|name| is_valid_identifier(name, 64)),
        "a tool's name must match [a-zA-Z0-9_-]{1,64}",
    )?;
    check_condition(
        request.tools.iter().collect::<HashSet<_>>().len() == request.tools.len(),
        "tools' names must be unique",
    )?;
    let field = match request.protocol {
        Protocol::OpenAiChat | Protocol::OpenAiResponses | Protocol::Ollama => "parameters",
        Protocol::Anthropic => "input_schema",
        Protocol::Gemini => "parametersJsonSchema",
    };
    let has_object_schema = |tool: &&Value| tool[field]["type"] == "object";
    check_condition(
        get_tool_definitions(request.protocol, json).iter().all(has_object_schema),
        "a tool's schema must be an object's",
    )
}

fn validate_messages(request: &ReceivedRequest) -> ValidationResult {
    let messages = &request.messages;
    check_condition(
        messages.first().is_some_and(|first| first.role == Role::User),
        "the first message must be the user's",
    )?;
    check_condition(
        messages.last().is_some_and(|last| last.role != Role::Assistant),
        "the assistant must not speak last",
    )?;
    let has_content = messages
        .iter()
        .all(|message| !message.text.trim().is_empty() || !message.tool_calls.is_empty() || !message.images.is_empty());
    check_condition(has_content, "a message must have content")
}

fn validate_tool_call_pairs(request: &ReceivedRequest) -> ValidationResult {
    let mut seen_ids = HashSet::new();
    let mut pending_ids = HashSet::new();
    for message in &request.messages {
        if let Some(result) = &message.tool_result {
            check_condition(pending_ids.remove(&result.call_id), "a tool's result must follow its call")?;
            continue;
        }
        check_condition(pending_ids.is_empty(), "a tool call must be followed by its result")?;
        for call in &message.tool_calls {
            check_condition(!request.tools.is_empty(), "tool calls need tools to be defined")?;
            check_condition(is_valid_identifier(&call.id, 40), "a call's id must match [a-zA-Z0-9_-]{1,40}")?;
            check_condition(is_valid_identifier(&call.name, 64), "a call's name must match [a-zA-Z0-9_-]{1,64}")?;
            check_condition(seen_ids.insert(&call.id), "calls' ids must be unique")?;
            let is_object = serde_json::from_str(&call.arguments).is_ok_and(|arguments: Value| arguments.is_object());
            check_condition(is_object, "a call's arguments must be a JSON object")?;
            pending_ids.insert(&call.id);
        }
    }
    check_condition(pending_ids.is_empty(), "a tool call must be followed by its result")
}

fn validate_chat_request(json: &Value) -> ValidationResult {
    let has_both_limits = json.get("max_tokens").and(json.get("max_completion_tokens")).is_some();
    check_condition(!has_both_limits, "max_tokens and max_completion_tokens must not both be set")?;
    let messages = as_array_or_empty(&json["messages"]);
    let alternates = messages.windows(2).all(|pair| pair[0]["role"] != pair[1]["role"] || pair[0]["role"] == "tool");
    check_condition(alternates, "roles must alternate")
}

fn validate_responses_request(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    check_condition(
        request.max_output_tokens.is_none_or(|limit| limit >= 16),
        "max_output_tokens must be at least 16",
    )?;
    let is_resolvable = |item: &Value| item["type"] != "reasoning" || item["encrypted_content"].is_string();
    check_condition(
        as_array_or_empty(&json["input"]).iter().all(is_resolvable),
        "a reasoning item needs its encrypted_content",
    )
}

fn validate_anthropic_request(request: &ReceivedRequest, json: &Value) -> ValidationResult {
    check_condition(request.headers.contains_key("anthropic-version"), "the anthropic-version header is required")?;
    let max_tokens = json["max_tokens"].as_u64().ok_or("max_tokens is required")?;
    let budget_fits =
        json["thinking"]["budget_tokens"].as_u64().is_none_or(|budget| (1024..max_tokens).contains(&budget));
    check_condition(budget_fits, "budget_tokens must be at least 1024 and under max_tokens")?;
    let contents = || {
        as_array_or_empty(&json["messages"])
            .iter()
            .map(|turn| as_array_or_empty(&turn["content"]))
            .chain([as_array_or_empty(&json["system"])])
    };
    check_condition(!contents().flatten().any(is_blank_text), "text blocks must not be blank")?;
    let breakpoints = contents().flatten().filter(|block| block.get("cache_control").is_some());
    check_condition(breakpoints.count() <= 4, "at most 4 blocks may have cache_control")?;
    let must_come_first = |block: &Value| block["type"] == "tool_result";
    check_condition(
        contents().all(|blocks| blocks.is_sorted_by_key(|block| !must_come_first(block))),
        "tool results come first",
    )
}

fn validate_gemini_request(json: &Value) -> ValidationResult {
    for turn in as_array_or_empty(&json["contents"]) {
        let parts = as_array_or_empty(&turn["parts"]);
        check_condition(turn["role"] == "user" || turn["role"] == "model", "a role is user or model")?;
        check_condition(!parts.iter().any(is_blank_text), "text parts must not be blank")?;
        let first_call = parts.iter().find(|part| part.get("functionCall").is_some());
        let is_signed = first_call.is_none_or(|part| part["thoughtSignature"].is_string());
        check_condition(is_signed, "a turn's first function call needs a thoughtSignature")?;
        let result_count = parts.iter().filter(|part| part.get("functionResponse").is_some()).count();
        check_condition(
            result_count == 0 || result_count == parts.len(),
            "function responses need a turn of their own",
        )?;
    }
    Ok(())
}
