//! Ollama's `/api/chat`. Unlike its OpenAI route, it can be told to fail rather than drop messages that do not fit.

use std::borrow::Cow;

use forkcast_core::{FinishReason, Image, ImageSource, Text, ToolChoice, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    RequestContext, WireError, build_stop_reason_error,
    chat::{ToolDefinition, list_tool_definitions},
    chat_reply::append_reasoning_text,
    check_reported_error, join_turn_text,
};
use crate::{
    history::PartContent,
    reply_builder::{PartialToolCall, ReplyBuilder},
};

#[derive(Serialize)]
struct RequestBody<'a> {
    model: &'a str,
    messages: Vec<RequestMessage<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ToolDefinition<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    think: Option<Value>,
    options: Options<'a>,
    /// Whether to drop the oldest messages of a prompt that exceeds the context window.
    truncate: bool,
    /// Whether to drop the oldest tokens when the reply fills the context window.
    shift: bool,
    stream: bool,
}

#[derive(Serialize)]
struct Options<'a> {
    num_predict: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_ctx: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stop: &'a [Text],
}

#[derive(Default, Serialize)]
struct RequestMessage<'a> {
    role: &'static str,
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    images: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<RequestToolCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
}

#[derive(Serialize)]
struct RequestToolCall<'a> {
    id: &'a str,
    function: FunctionCall<'a>,
}

#[derive(Serialize)]
struct FunctionCall<'a> {
    name: &'a str,
    arguments: &'a RawValue,
}

/// This API's stored reasoning block, which is the same as that of Ollama's OpenAI route.
#[derive(Deserialize)]
struct StoredReasoning<'a> {
    #[serde(borrow)]
    reasoning: &'a RawValue,
}

pub(super) fn encode_request_body(call: &RequestContext) -> Vec<u8> {
    let request = call.request;
    let mut messages = Vec::with_capacity(request.messages.len() + 2);
    if let Some(system) = call.system {
        messages.push(RequestMessage { role: "system", content: system.into(), ..RequestMessage::default() });
    }
    for turn in call.history.iter_turns() {
        let mut message = RequestMessage {
            role: if turn[0].is_from_user { "user" } else { "assistant" },
            content: join_turn_text(turn).unwrap_or_default(),
            ..RequestMessage::default()
        };
        for part in turn {
            match &part.content {
                PartContent::Image(Image { source: ImageSource::Base64(data), .. }) => message.images.push(data),
                // Negotiation has replaced each URL with a placeholder.
                PartContent::Text(_) | PartContent::Image(_) => {}
                PartContent::Reasoning(block) => {
                    let stored = serde_json::from_str::<StoredReasoning>(block.get()).ok();
                    message.thinking = stored.map(|stored| stored.reasoning);
                }
                PartContent::Call { id, name, arguments } => {
                    message.tool_calls.push(RequestToolCall { id, function: FunctionCall { name, arguments } });
                }
                PartContent::Result { id, name, text, .. } => messages.push(RequestMessage {
                    role: "tool",
                    content: Cow::Borrowed(text),
                    tool_name: Some(name),
                    tool_call_id: Some(id),
                    ..RequestMessage::default()
                }),
            }
        }
        if !message.content.is_empty() || !message.tool_calls.is_empty() || !message.images.is_empty() {
            messages.push(message);
        }
    }
    let think = request.reasoning_effort.as_deref().map(|effort| match effort {
        "none" => json!(false),
        "minimal" => json!("low"),
        "xhigh" => json!("max"),
        level => json!(level),
    });
    call.encode_json(&RequestBody {
        model: call.model,
        messages,
        // This API has no `tool_choice`.
        tools: if request.tool_choice == ToolChoice::None { Vec::new() } else { list_tool_definitions(request) },
        format: call.get_schema().cloned().or(request.is_json_mode.then(|| json!("json"))),
        think,
        options: Options {
            num_predict: request.max_output_tokens,
            num_ctx: call.provider.context_window,
            temperature: request.temperature,
            top_p: request.top_p,
            stop: &request.stop_sequences,
        },
        truncate: false,
        shift: false,
        stream: true,
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseChunk {
    model: Option<String>,
    message: ResponseMessage,
    done: bool,
    done_reason: Option<String>,
    prompt_eval_count: u64,
    prompt_eval_cached_count: Option<u64>,
    eval_count: u64,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseMessage {
    content: String,
    thinking: String,
    tool_calls: Option<Vec<Value>>,
}

pub(super) fn read_event(data: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    read_chunk(serde_json::from_slice(data)?, builder)
}

/// A gateway that changes the content type still sends one object on each line.
pub(super) fn read_complete_response(body: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    serde_json::Deserializer::from_slice(body).into_iter().try_for_each(|chunk| read_chunk(chunk?, builder))
}

fn read_chunk(chunk: ResponseChunk, builder: &mut ReplyBuilder) -> Result<(), WireError> {
    check_reported_error(chunk.error)?;
    builder.served_model = chunk.model.or(builder.served_model.take());
    builder.push_text(&chunk.message.content);
    append_reasoning_text(builder, "reasoning", &chunk.message.thinking);
    for call in chunk.message.tool_calls.into_iter().flatten() {
        let function = &call["function"];
        builder.tool_calls.push(PartialToolCall {
            index: None,
            id: call["id"].as_str().unwrap_or("").into(),
            name: function["name"].as_str().unwrap_or("").into(),
            arguments: if function["arguments"].is_null() { String::new() } else { function["arguments"].to_string() },
        });
    }
    if chunk.done {
        builder.finish = Some(match chunk.done_reason.as_deref() {
            None | Some("stop") => FinishReason::Complete,
            Some("length") => FinishReason::Truncated,
            Some(reason) => return Err(build_stop_reason_error(reason)),
        });
        builder.usage = Some(Usage {
            input: chunk.prompt_eval_count,
            output: chunk.eval_count,
            cache_read: chunk.prompt_eval_cached_count.unwrap_or(0),
            ..Usage::default()
        });
        builder.is_stream_closed = true;
    }
    Ok(())
}
