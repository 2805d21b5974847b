//! OpenAI Responses, used statelessly.

use std::borrow::Cow;

use forkcast_core::{BlockKind, FinishReason, ToolChoice};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    MIN_OUTPUT_TOKENS, RequestContext, WireError, chat_reply::TokenUsage, check_reported_error, join_turn_text,
    normalize_tool_schema,
};
use crate::{
    history::{HistoryPart, PartContent, sanitize_tool_name},
    model_family::parse_version,
    reply_builder::{PartialToolCall, ReplyBuilder},
};

/// Earlier models reject cache breakpoints and detect shared prefixes automatically.
const FIRST_GPT_WITH_BREAKPOINTS: (u32, u32) = (5, 6);

#[derive(Serialize)]
struct RequestBody<'a> {
    model: &'a str,
    input: Vec<InputItem<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ToolDefinition<'a>>,
    max_output_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parallel_tool_calls: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<ReasoningConfig<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'static str; 1]>,
    store: bool,
    stream: bool,
}

#[derive(Serialize)]
struct ReasoningConfig<'a> {
    effort: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputItem<'a> {
    Message {
        role: &'static str,
        content: MessageContent<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: MessageContent<'a>,
    },
    #[serde(untagged)]
    Reasoning(&'a RawValue),
}

#[derive(Serialize)]
#[serde(untagged)]
enum MessageContent<'a> {
    Plain(Cow<'a, str>),
    Cached([CachedText<'a>; 1]),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "input_text")]
struct CachedText<'a> {
    text: Cow<'a, str>,
    prompt_cache_breakpoint: CacheBreakpoint,
}

#[derive(Serialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
enum CacheBreakpoint {
    Explicit,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolDefinition<'a> {
    name: Cow<'a, str>,
    description: &'a str,
    parameters: Cow<'a, Value>,
    /// Sent as `false`. If omitted, the API makes every optional parameter required.
    strict: bool,
}

/// Whether a reply was commentary or the final answer, which must be sent back to the model. Stored as a reasoning
/// block.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PhaseMarker<'a> {
    phase: &'a str,
}

pub(super) fn encode_request_body(call: &RequestContext) -> Vec<u8> {
    let request = call.request;
    let version = parse_version(call.model, "gpt-");
    let uses_cache_breakpoints = call.provider.name == "openai" && version >= Some(FIRST_GPT_WITH_BREAKPOINTS);
    let mut input = Vec::with_capacity(request.messages.len() + 2);
    let mut prefix_lengths = Vec::new();
    if let Some(system) = call.system {
        input.push(InputItem::Message { role: "system", content: MessageContent::Plain(system.into()), phase: None });
        prefix_lengths.push(1);
    }
    for turn in call.history.iter_turns() {
        let role = if turn[0].is_from_user { "user" } else { "assistant" };
        let mut phase = None;
        let is_content = |part: &HistoryPart| matches!(part.content, PartContent::Text(_) | PartContent::Image(_));
        for parts in turn.chunk_by(|one, next| is_content(one) && is_content(next)) {
            input.extend(match &parts[0].content {
                PartContent::Text(_) | PartContent::Image(_) => {
                    Some(InputItem::Message { role, content: build_message_content(parts), phase })
                }
                PartContent::Reasoning(block) => match serde_json::from_str::<PhaseMarker>(block.get()) {
                    Ok(marker) => {
                        phase = Some(marker.phase);
                        None
                    }
                    Err(_) => Some(InputItem::Reasoning(block)),
                },
                PartContent::Call { id, name, arguments } => {
                    Some(InputItem::FunctionCall { call_id: id, name, arguments: arguments.get() })
                }
                PartContent::Result { id, text, .. } => Some(InputItem::FunctionCallOutput {
                    call_id: id,
                    output: MessageContent::Plain(Cow::Borrowed(text)),
                }),
            });
            prefix_lengths.extend(parts.iter().any(|part| part.is_prefix_end).then_some(input.len()));
        }
    }
    if uses_cache_breakpoints {
        for length in prefix_lengths {
            add_cache_breakpoint(&mut input[..length]);
        }
    }
    let tools = request.tools.iter().map(|tool| ToolDefinition {
        name: sanitize_tool_name(&tool.name),
        description: &tool.description,
        parameters: normalize_tool_schema(tool),
        strict: false,
    });
    let may_reason = version.is_none_or(|(major, _)| major >= 5) && !call.model.contains("chat");
    call.encode_json(&RequestBody {
        model: call.model,
        input,
        tools: tools.collect(),
        max_output_tokens: request.max_output_tokens.max(MIN_OUTPUT_TOKENS),
        tool_choice: call.get_tool_choice().map(|choice| match choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Named(name) => json!({"type": "function", "name": sanitize_tool_name(name)}),
        }),
        parallel_tool_calls: call.get_parallel_tool_calls(),
        text: build_text_format(call).map(|format| json!({"format": format})),
        temperature: request.temperature,
        top_p: request.top_p,
        reasoning: request.reasoning_effort.as_deref().map(|effort| ReasoningConfig { effort }),
        include: may_reason.then_some(["reasoning.encrypted_content"]),
        store: false,
        stream: true,
    })
}

fn build_text_format(call: &RequestContext) -> Option<Value> {
    let Some(mut format) = call.build_openai_schema_format() else {
        return call.request.is_json_mode.then(|| json!({"type": "json_object"}));
    };
    format["type"] = "json_schema".into();
    Some(format)
}

/// Converts adjacent texts and images to the content of one message.
fn build_message_content<'a>(parts: &'a [HistoryPart]) -> MessageContent<'a> {
    if parts.iter().all(|part| matches!(part.content, PartContent::Text(_))) {
        return MessageContent::Plain(join_turn_text(parts).unwrap_or_default());
    }
    let items = parts.iter().filter_map(|part| match &part.content {
        PartContent::Text(text) => Some(json!({"type": "input_text", "text": text})),
        PartContent::Image(image) => {
            Some(json!({"type": "input_image", "image_url": image.to_url(), "detail": "auto"}))
        }
        _ => None,
    });
    MessageContent::Parts(items.collect())
}

/// Only input can carry a breakpoint, so it goes on the last item that the model did not write.
fn add_cache_breakpoint(prefix: &mut [InputItem]) {
    let last_input = prefix.iter_mut().rev().find_map(|item| match item {
        InputItem::Message { role: "user" | "system", content, .. }
        | InputItem::FunctionCallOutput { output: content, .. } => Some(content),
        _ => None,
    });
    if let Some(content) = last_input
        && let MessageContent::Plain(text) = content
    {
        *content = MessageContent::Cached([CachedText {
            text: std::mem::take(text),
            prompt_cache_breakpoint: CacheBreakpoint::Explicit,
        }]);
    }
}

#[derive(Deserialize)]
struct StreamEvent<'a> {
    #[serde(rename = "type", default)]
    kind: &'a str,
    delta: Option<Value>,
    item: Option<Value>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct ResponseBody {
    model: Option<String>,
    status: Option<String>,
    incomplete_details: Option<Value>,
    output: Option<Vec<Value>>,
    usage: Option<TokenUsage>,
    error: Option<Value>,
}

pub(super) fn read_event(data: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    let event: StreamEvent = serde_json::from_slice(data)?;
    check_reported_error(event.error)?;
    match (event.kind, event.response) {
        ("error", _) => return Err(WireError::Reported(serde_json::from_slice(data)?)),
        ("response.output_text.delta" | "response.refusal.delta", _) => {
            builder.push_text(event.delta.as_ref().and_then(Value::as_str).unwrap_or(""));
        }
        ("response.output_item.done", _) => {
            if let Some(item) = &event.item {
                read_item(item, false, builder);
            }
        }
        ("response.completed" | "response.incomplete" | "response.failed", Some(response)) => {
            read_response(serde_json::from_str(response.get())?, event.kind.strip_prefix("response."), builder)?;
        }
        ("response.created" | "response.queued" | "response.in_progress", _) => return Ok(()),
        _ => {}
    }
    builder.has_started = true;
    Ok(())
}

pub(super) fn read_complete_response(body: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    read_response(serde_json::from_slice(body)?, None, builder)
}

fn read_response(
    response: ResponseBody,
    event_status: Option<&str>,
    builder: &mut ReplyBuilder,
) -> Result<(), WireError> {
    check_reported_error(response.error)?;
    // The final `output` list repeats the streamed items and takes precedence over them.
    if let Some(items) = response.output.filter(|items| !items.is_empty()) {
        read_output(&items, builder);
    }
    let filtered = response.incomplete_details.is_some_and(|details| details["reason"] == "content_filter");
    builder.finish = match response.status.as_deref().or(event_status) {
        Some("completed" | "incomplete") if filtered || builder.is_refusal => Some(FinishReason::Refused),
        Some("completed") => Some(FinishReason::Complete),
        Some("incomplete") => Some(FinishReason::Truncated),
        _ => None,
    };
    builder.usage = response.usage.and_then(|counts| counts.to_usage());
    builder.served_model = response.model;
    builder.is_stream_closed = true;
    Ok(())
}

fn read_output(items: &[Value], builder: &mut ReplyBuilder) {
    builder.tool_calls.clear();
    builder.reasoning.clear();
    let with_text = !builder.has_text();
    let messages: Vec<_> = items.iter().filter(|item| item["type"] == "message").collect();
    let mut text = String::new();
    let mut block_starts: Vec<(usize, BlockKind)> = Vec::new();
    for item in items {
        builder.block_starts.clear();
        read_item(item, with_text, builder);
        // Streamed text has already been appended, so the builder's own offsets are too high.
        block_starts.extend(builder.block_starts.iter().map(|(_, kind)| (text.len(), *kind)));
        // Commentary before the final answer is not part of it.
        if item["type"] == "message" && messages.last().is_some_and(|last| last["phase"] == item["phase"]) {
            text.push_str(if text.is_empty() { "" } else { "\n\n" });
            text.extend(iter_message_texts(item));
        }
    }
    builder.block_starts = block_starts;
    if messages.len() > 1 {
        builder.replace_text(text);
    }
}

fn iter_content_parts(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

fn iter_message_texts(message: &Value) -> impl Iterator<Item = &str> {
    iter_content_parts(message).filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
}

fn read_item(item: &Value, with_text: bool, builder: &mut ReplyBuilder) {
    let field = |name: &str| item[name].as_str().unwrap_or("").to_owned();
    match item["type"].as_str() {
        Some("message") => {
            builder.is_refusal |= iter_content_parts(item).any(|part| part["type"] == "refusal");
            if with_text {
                for text in iter_message_texts(item) {
                    builder.push_text(text);
                }
            }
            builder.reasoning.retain(|block| block.get("phase").is_none());
            if let Some(phase) = item["phase"].as_str() {
                builder.reasoning.insert(0, json!({"phase": phase}));
            }
        }
        Some("function_call") => {
            let (id, name, arguments) = (field("call_id"), field("name"), field("arguments"));
            builder.push_tool_call(PartialToolCall { index: None, id, name, arguments });
        }
        // Without its encrypted content, an item refers to state that the server did not keep.
        Some("reasoning") if item["encrypted_content"].as_str().is_some_and(|content| !content.is_empty()) => {
            let summary = item["summary"].as_array().cloned().unwrap_or_default();
            builder.push_reasoning(json!({
                "type": "reasoning", "id": item["id"], "summary": summary, "encrypted_content": item["encrypted_content"],
            }));
        }
        Some("reasoning") | None => {}
        // A call of the provider's own tool. The reasoning item before it is invalid without it.
        Some(_) => builder.push_reasoning(item.clone()),
    }
}
