//! Requests for OpenAI Chat Completions, and servers compatible with it. `chat_reply` reads their replies.

use std::{borrow::Cow, collections::HashMap};

use forkcast_core::{MaxTokensField, Request, Text, ToolChoice};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    CacheControl, RequestContext, gemini::PLACEHOLDER_SIGNATURE, is_deepseek_api, join_turn_text, normalize_tool_schema,
};
use crate::{
    history::{HistoryPart, PartContent, sanitize_tool_name},
    model_family::parse_version,
};

#[derive(Serialize)]
struct RequestBody<'a> {
    model: &'a str,
    messages: Vec<RequestMessage<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ToolDefinition<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parallel_tool_calls: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stop: &'a [Text],
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    stream: bool,
    stream_options: StreamOptions,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Default, Serialize)]
struct RequestMessage<'a> {
    role: &'static str,
    content: Option<MessageContent<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<RequestToolCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(flatten)]
    reasoning_fields: ReasoningFields<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum MessageContent<'a> {
    Plain(Cow<'a, str>),
    Cached([CachedText<'a>; 1]),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct CachedText<'a> {
    text: Cow<'a, str>,
    cache_control: CacheControl,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct RequestToolCall<'a> {
    id: &'a str,
    function: FunctionCall<'a>,
    /// Holds Gemini's thought signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Value>,
}

#[derive(Serialize)]
struct FunctionCall<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct ToolDefinition<'a> {
    function: FunctionDefinition<'a>,
}

#[derive(Serialize)]
struct FunctionDefinition<'a> {
    name: Cow<'a, str>,
    description: &'a str,
    parameters: Cow<'a, Value>,
}

/// This API's stored reasoning block: the fields that Ollama, DeepSeek, OpenRouter and Gemini use, in that order.
#[derive(Default, Serialize, Deserialize)]
struct ReasoningFields<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a RawValue>,
    /// The `extra_content` of each tool call, by the call's index.
    #[serde(default, skip_serializing)]
    call_extra_content: HashMap<usize, Value>,
}

pub(super) fn encode_request_body(call: &RequestContext) -> Vec<u8> {
    let request = call.request;
    let uses_cache_breakpoints = call.provider.name == "openrouter" && call.model.starts_with("anthropic/");
    let build_content = |text, ends_prefix: bool| match uses_cache_breakpoints && ends_prefix {
        true => MessageContent::Cached([CachedText { text, cache_control: CacheControl::Ephemeral }]),
        false => MessageContent::Plain(text),
    };
    let needs_signatures = call.model.contains("gemini-") && call.provider.name != "openrouter";
    let needs_reasoning_content = !request.tools.is_empty() && is_deepseek_api(call.provider, request);
    let mut messages = Vec::with_capacity(request.messages.len() + 2);
    if let Some(system) = call.system {
        messages.push(RequestMessage {
            role: "system",
            content: Some(build_content(system.into(), true)),
            ..RequestMessage::default()
        });
    }
    for turn in call.history.iter_turns() {
        let ends_prefix = |part: &HistoryPart| part.is_prefix_end && matches!(part.content, PartContent::Text(_));
        let mut message = RequestMessage {
            role: if turn[0].is_from_user { "user" } else { "assistant" },
            content: join_turn_text(turn).map(|text| build_content(text, turn.iter().any(ends_prefix))),
            ..RequestMessage::default()
        };
        for part in turn {
            match &part.content {
                PartContent::Text(_) | PartContent::Image(_) => {}
                PartContent::Reasoning(block) => {
                    message.reasoning_fields = serde_json::from_str(block.get()).unwrap_or_default()
                }
                PartContent::Call { id, name, arguments } => {
                    let call_index = message.tool_calls.len();
                    let extra_content = message.reasoning_fields.call_extra_content.remove(&call_index).or_else(|| {
                        (needs_signatures && call_index == 0)
                            .then(|| json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}))
                    });
                    let function = FunctionCall { name, arguments: arguments.get() };
                    message.tool_calls.push(RequestToolCall { id, function, extra_content });
                }
                PartContent::Result { id, text, .. } => messages.push(RequestMessage {
                    role: "tool",
                    content: Some(build_content(Cow::Borrowed(*text), part.is_prefix_end)),
                    tool_call_id: Some(id),
                    ..RequestMessage::default()
                }),
            }
        }
        if turn.iter().any(|part| matches!(part.content, PartContent::Image(_))) {
            message.content = Some(MessageContent::Parts(turn.iter().filter_map(convert_content_part).collect()));
        }
        if needs_reasoning_content && !turn[0].is_from_user && message.reasoning_fields.reasoning_content.is_none() {
            // The shortest value that DeepSeek accepts for a turn that it did not write.
            message.reasoning_fields.reasoning_content = serde_json::from_str(r#"" ""#).ok();
        }
        if message.content.is_some() || !message.tool_calls.is_empty() {
            messages.push(message);
        }
    }
    let limit_for_field = |field| (select_max_tokens_field(call) == field).then_some(request.max_output_tokens);
    call.encode_json(&RequestBody {
        model: call.model,
        messages,
        tools: list_tool_definitions(request),
        tool_choice: call.get_tool_choice().map(|choice| match choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": sanitize_tool_name(name)}}),
        }),
        parallel_tool_calls: call.get_parallel_tool_calls(),
        response_format: match call.build_openai_schema_format() {
            Some(format) => Some(json!({"type": "json_schema", "json_schema": format})),
            None => request.is_json_mode.then(|| json!({"type": "json_object"})),
        },
        top_p: request.top_p,
        stop: &request.stop_sequences,
        max_tokens: limit_for_field(MaxTokensField::MaxTokens),
        max_completion_tokens: limit_for_field(MaxTokensField::MaxCompletionTokens),
        temperature: request.temperature,
        reasoning_effort: request.reasoning_effort.as_deref(),
        stream: true,
        stream_options: StreamOptions { include_usage: true },
    })
}

pub(super) fn list_tool_definitions(request: &Request) -> Vec<ToolDefinition<'_>> {
    let tools = request.tools.iter().map(|tool| FunctionDefinition {
        name: sanitize_tool_name(&tool.name),
        description: &tool.description,
        parameters: normalize_tool_schema(tool),
    });
    tools.map(|function| ToolDefinition { function }).collect()
}

fn convert_content_part(part: &HistoryPart) -> Option<Value> {
    match &part.content {
        PartContent::Text(text) => Some(json!({"type": "text", "text": text})),
        PartContent::Image(image) => Some(json!({"type": "image_url", "image_url": {"url": image.to_url()}})),
        _ => None,
    }
}

/// Selects the output-limit field. OpenAI's reasoning models reject `max_tokens`; other servers silently ignore
/// `max_completion_tokens` and so apply no limit.
fn select_max_tokens_field(call: &RequestContext) -> MaxTokensField {
    let is_openai_model =
        parse_version(call.model, "gpt-").is_some() || matches!(call.model.as_bytes(), [b'o', b'1'..=b'9', ..]);
    call.provider.max_tokens_field.unwrap_or(
        match matches!(&*call.provider.name, "openai" | "azure") && is_openai_model {
            true => MaxTokensField::MaxCompletionTokens,
            false => MaxTokensField::MaxTokens,
        },
    )
}
