//! Anthropic Messages.

use std::borrow::Cow;

use forkcast_core::{FinishReason, ImageSource, Text, ToolChoice, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{CacheControl, RequestContext, WireError, append_to_field, check_reported_error, normalize_tool_schema};
use crate::{
    history::{HistoryPart, PartContent, sanitize_tool_name},
    model_family::{MIN_CLAUDE_THINKING_BUDGET, compute_thinking_budget, takes_claude_thinking_budget},
    reply_builder::{PartialToolCall, ReplyBuilder},
    schema_dialect::convert_for_claude,
};

/// Holds the fragments of an opaque block's `input` until the block ends.
const STREAMED_INPUT_FIELD: &str = "partial_json";

#[derive(Serialize)]
struct RequestBody<'a> {
    model: &'a str,
    max_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<[ContentBlock<'a>; 1]>,
    messages: Vec<RequestMessage<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ToolDefinition<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stop_sequences: &'a [Text],
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<ThinkingConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig<'a>>,
    stream: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ThinkingConfig {
    Disabled,
    Adaptive,
    Enabled { budget_tokens: u32 },
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Value>,
}

#[derive(Serialize)]
struct RequestMessage<'a> {
    role: &'static str,
    content: Vec<ContentBlock<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheControl>,
    },
    Image {
        source: ImageBlockSource<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheControl>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: &'a str,
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheControl>,
    },
    #[serde(untagged)]
    Reasoning(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ImageBlockSource<'a> {
    Base64 { media_type: &'a str, data: &'a str },
    Url { url: &'a str },
}

#[derive(Serialize)]
struct ToolDefinition<'a> {
    name: Cow<'a, str>,
    description: &'a str,
    input_schema: Cow<'a, Value>,
}

pub(super) fn encode_request_body(call: &RequestContext) -> Vec<u8> {
    let request = call.request;
    let messages = call.history.iter_turns().map(|turn| RequestMessage {
        role: if turn[0].is_from_user { "user" } else { "assistant" },
        content: turn.iter().map(convert_part_to_block).collect(),
    });
    let tools = request.tools.iter().map(|tool| ToolDefinition {
        name: sanitize_tool_name(&tool.name),
        description: &tool.description,
        input_schema: normalize_tool_schema(tool),
    });
    let (thinking, effort) = match request.reasoning_effort.as_deref() {
        None => (None, None),
        Some("none") => (Some(ThinkingConfig::Disabled), None),
        Some(effort) if takes_claude_thinking_budget(call.model) => {
            (build_budgeted_thinking_config(call, effort), None)
        }
        Some("minimal") => (Some(ThinkingConfig::Adaptive), Some("low")),
        Some(effort) => (Some(ThinkingConfig::Adaptive), Some(effort)),
    };
    let format =
        call.get_schema().and_then(convert_for_claude).map(|schema| json!({"type": "json_schema", "schema": schema}));
    call.encode_json(&RequestBody {
        model: call.model,
        max_tokens: request.max_output_tokens,
        system: call.system.map(|text| [ContentBlock::Text { text, cache_control: Some(CacheControl::Ephemeral) }]),
        messages: messages.collect(),
        tools: tools.collect(),
        tool_choice: build_tool_choice(call),
        temperature: request.temperature,
        top_p: request.top_p,
        stop_sequences: &request.stop_sequences,
        thinking,
        output_config: (effort.is_some() || format.is_some()).then_some(OutputConfig { effort, format }),
        stream: true,
    })
}

fn build_tool_choice(call: &RequestContext) -> Option<Value> {
    let is_serial = call.get_parallel_tool_calls() == Some(false);
    let mut choice = match call.get_tool_choice() {
        Some(ToolChoice::None) => return Some(json!({"type": "none"})),
        Some(ToolChoice::Required) => json!({"type": "any"}),
        Some(ToolChoice::Named(name)) => json!({"type": "tool", "name": sanitize_tool_name(name)}),
        Some(ToolChoice::Auto) | None => is_serial.then(|| json!({"type": "auto"}))?,
    };
    if is_serial {
        choice["disable_parallel_tool_use"] = true.into();
    }
    Some(choice)
}

fn convert_part_to_block<'a>(part: &'a HistoryPart) -> ContentBlock<'a> {
    let cache_control = part.is_prefix_end.then_some(CacheControl::Ephemeral);
    match &part.content {
        PartContent::Text(text) => ContentBlock::Text { text, cache_control },
        PartContent::Image(image) => {
            let source = match &image.source {
                ImageSource::Base64(data) => ImageBlockSource::Base64 { media_type: &image.media_type, data },
                ImageSource::Url(url) => ImageBlockSource::Url { url },
            };
            ContentBlock::Image { source, cache_control }
        }
        PartContent::Reasoning(block) => ContentBlock::Reasoning(block),
        PartContent::Call { id, name, arguments } => ContentBlock::ToolUse { id, name, input: arguments },
        PartContent::Result { id, text, is_error, .. } => {
            ContentBlock::ToolResult { tool_use_id: id, content: text, is_error: *is_error, cache_control }
        }
    }
}

/// Returns `None` if the output limit is too small for thinking, or inside a tool loop that started without a thinking
/// block from this model.
fn build_budgeted_thinking_config(call: &RequestContext, effort: &str) -> Option<ThinkingConfig> {
    let turns: Vec<_> = call.history.iter_turns().collect();
    let last_question =
        turns.iter().rposition(|turn| turn[0].is_from_user && !matches!(turn[0].content, PartContent::Result { .. }));
    let first_reply = last_question.and_then(|index| turns.get(index + 1));
    let may_think = first_reply.is_none_or(|turn| matches!(turn[0].content, PartContent::Reasoning(_)));
    let budget_tokens = compute_thinking_budget(effort, call.request.max_output_tokens);
    (may_think && budget_tokens >= MIN_CLAUDE_THINKING_BUDGET).then_some(ThinkingConfig::Enabled { budget_tokens })
}

#[derive(Deserialize)]
struct StreamEvent<'a> {
    #[serde(rename = "type", default)]
    kind: &'a str,
    index: Option<u64>,
    message: Option<ResponseMessage>,
    content_block: Option<Value>,
    delta: Option<StreamDelta>,
    usage: Option<TokenUsage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct ResponseMessage {
    model: Option<String>,
    content: Option<Vec<Value>>,
    stop_reason: Option<String>,
    usage: Option<TokenUsage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct StreamDelta {
    text: Option<String>,
    partial_json: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct TokenUsage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens_details: Option<Value>,
}

pub(super) fn read_event(data: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    let event: StreamEvent = serde_json::from_slice(data)?;
    check_reported_error(event.error)?;
    builder.is_stream_closed |= event.kind == "message_stop";
    if event.kind == "content_block_stop" {
        parse_streamed_input(builder);
    }
    if let Some(message) = event.message {
        read_message(message, builder)?;
    }
    if let Some(block) = event.content_block {
        read_block(block, event.index, builder);
    }
    if let Some(delta) = event.delta {
        read_delta(delta, event.index, builder);
    }
    if event.kind == "message_delta" {
        // The output count in `message_start` is only an initial value.
        builder.usage = event.usage.map(|token_usage| merge_usage(builder.usage, token_usage));
    }
    Ok(())
}

pub(super) fn read_complete_response(body: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    read_message(serde_json::from_slice(body)?, builder)
}

fn read_message(message: ResponseMessage, builder: &mut ReplyBuilder) -> Result<(), WireError> {
    check_reported_error(message.error)?;
    for block in message.content.into_iter().flatten() {
        read_block(block, None, builder);
    }
    builder.finish = message.stop_reason.as_deref().map(parse_stop_reason);
    builder.usage = message.usage.map(|token_usage| merge_usage(None, token_usage));
    builder.served_model = message.model;
    Ok(())
}

fn read_block(block: Value, index: Option<u64>, builder: &mut ReplyBuilder) {
    let field = |name: &str| block[name].as_str().unwrap_or("");
    match field("type") {
        "text" => builder.push_text(field("text")),
        "tool_use" => {
            // A streamed call opens with an empty object, which its deltas replace.
            let has_input = block["input"].as_object().is_some_and(|input| !input.is_empty());
            let arguments = if has_input { block["input"].to_string() } else { String::new() };
            builder.push_tool_call(PartialToolCall {
                index,
                id: field("id").into(),
                name: field("name").into(),
                arguments,
            });
        }
        // Thinking, and the calls and results of the provider's own tools.
        _ => builder.push_reasoning(block),
    }
}

/// Replaces the `input` of the last opaque block with the JSON that its deltas delivered.
fn parse_streamed_input(builder: &mut ReplyBuilder) {
    if let Some(Value::Object(block)) = builder.reasoning.last_mut()
        && let Some(Value::String(json)) = block.shift_remove(STREAMED_INPUT_FIELD)
        && let Ok(input) = serde_json::from_str(&json)
    {
        block.insert("input".into(), input);
    }
}

fn read_delta(delta: StreamDelta, index: Option<u64>, builder: &mut ReplyBuilder) {
    builder.push_text(delta.text.as_deref().unwrap_or(""));
    let mut opaque_input = delta.partial_json;
    if let Some(call) = builder.tool_calls.iter_mut().rfind(|call| call.index == index) {
        call.arguments.push_str(&opaque_input.take().unwrap_or_default());
    }
    for (field, fragment) in
        [("thinking", delta.thinking), ("signature", delta.signature), (STREAMED_INPUT_FIELD, opaque_input)]
    {
        if let (Some(fragment), Some(block)) = (fragment, builder.reasoning.last_mut()) {
            append_to_field(block, field, &fragment);
        }
    }
    builder.finish = delta.stop_reason.as_deref().map(parse_stop_reason).or(builder.finish);
}

fn parse_stop_reason(stop_reason: &str) -> FinishReason {
    match stop_reason {
        "end_turn" | "tool_use" | "stop_sequence" => FinishReason::Complete,
        "refusal" => FinishReason::Refused,
        _ => FinishReason::Truncated,
    }
}

/// Overrides `previous` with the counts that `token_usage` has. Anthropic's input count excludes cached tokens, and
/// [`Usage::input`] includes them.
fn merge_usage(previous: Option<Usage>, token_usage: TokenUsage) -> Usage {
    let previous = previous.unwrap_or_default();
    let uncached_before = previous.input.saturating_sub(previous.cache_read).saturating_sub(previous.cache_write);
    let cache_read = token_usage.cache_read_input_tokens.unwrap_or(previous.cache_read);
    let cache_write = token_usage.cache_creation_input_tokens.unwrap_or(previous.cache_write);
    let input =
        token_usage.input_tokens.unwrap_or(uncached_before).saturating_add(cache_read).saturating_add(cache_write);
    let output = token_usage.output_tokens.unwrap_or(previous.output);
    let reasoning = token_usage.output_tokens_details.and_then(|details| details["thinking_tokens"].as_u64());
    Usage {
        input,
        output,
        cache_read,
        cache_write,
        reasoning: reasoning.unwrap_or(previous.reasoning),
        cost_nano_usd: None,
    }
}
