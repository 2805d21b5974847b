//! Reads the replies of OpenAI Chat Completions, and of servers compatible with it.

use std::borrow::Cow;

use forkcast_core::{FinishReason, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{WireError, append_to_field, build_stop_reason_error, check_reported_error};
use crate::reply_builder::{MAX_TOOL_CALLS, PartialToolCall, ReplyBuilder};

/// A streamed chunk or a whole completion.
#[derive(Deserialize)]
struct CompletionChunk {
    model: Option<String>,
    choices: Option<Vec<CompletionChoice>>,
    usage: Option<TokenUsage>,
    error: Option<Value>,
}

/// A chunk that has only text, as most do. It is read without allocating. A field of type `()` must be null or absent.
#[derive(Deserialize)]
struct TextChunk<'a> {
    model: Option<&'a str>,
    #[serde(borrow)]
    choices: [TextChoice<'a>; 1],
    #[serde(default, rename = "usage")]
    _usage: (),
    #[serde(default, rename = "error")]
    _error: (),
}

#[derive(Deserialize)]
struct TextChoice<'a> {
    #[serde(borrow)]
    delta: TextDelta<'a>,
    #[serde(default, rename = "finish_reason")]
    _finish_reason: (),
    #[serde(default, rename = "error")]
    _error: (),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TextDelta<'a> {
    #[serde(borrow)]
    content: Cow<'a, str>,
    #[serde(rename = "role")]
    _role: Option<&'a str>,
}

#[derive(Deserialize)]
struct CompletionChoice {
    delta: Option<MessageDelta>,
    message: Option<MessageDelta>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct MessageDelta {
    content: Option<Value>,
    refusal: Option<String>,
    tool_calls: Option<Vec<ToolCallDelta>>,
    reasoning: Option<Value>,
    reasoning_content: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    extra_content: Option<Value>,
}

#[derive(Deserialize)]
struct ToolCallDelta {
    index: Option<u64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<Value>,
}

/// The usage object of Chat Completions or of Responses, with the fields that compatible servers add.
#[derive(Deserialize)]
pub(super) struct TokenUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    #[serde(flatten)]
    details: Value,
}

impl TokenUsage {
    /// Returns `None` if the input or the output count is missing.
    pub fn to_usage(&self) -> Option<Usage> {
        let input = self.prompt_tokens.or(self.input_tokens)?;
        let output = self.completion_tokens.or(self.output_tokens)?;
        let find_count = |pointers: &[&str]| {
            pointers.iter().filter_map(|pointer| self.details.pointer(pointer)?.as_u64()).max().unwrap_or(0)
        };
        // With the user's own provider key, OpenRouter's `cost` is only its fee.
        let upstream_cost = match self.details["is_byok"] == true {
            true => self.details["cost_details"]["upstream_inference_cost"].as_f64(),
            false => Some(0.0),
        };
        let cost_usd = self.details["cost"].as_f64().zip(upstream_cost).map(|(cost, upstream)| cost + upstream);
        // xAI reports its cost in units of 1e-10 USD.
        let cost_usd = self.details["cost_in_usd_ticks"].as_f64().map(|ticks| ticks / 1e10).or(cost_usd);
        let cache_read = find_count(&[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/num_cached_tokens",
            "/cached_tokens",
            "/cache_read_input_tokens",
        ]);
        let cache_write = find_count(&[
            "/prompt_tokens_details/cache_write_tokens",
            "/input_tokens_details/cache_write_tokens",
            "/cache_creation_input_tokens",
        ]);
        // A gateway may pass on Anthropic's input count, which excludes the cache's tokens.
        let input_with_cache = input.saturating_add(cache_read).saturating_add(cache_write);
        let excludes_cache =
            cache_read.max(cache_write) > input || self.total_tokens == input_with_cache.checked_add(output);
        let input = if excludes_cache { input_with_cache } else { input };
        Some(Usage {
            input,
            // Some servers count reasoning only in the total.
            output: output.max(self.total_tokens.unwrap_or(0).saturating_sub(input)),
            cache_read,
            cache_write,
            reasoning: find_count(&[
                "/completion_tokens_details/reasoning_tokens",
                "/output_tokens_details/reasoning_tokens",
            ]),
            cost_nano_usd: cost_usd.filter(|usd| *usd >= 0.0).map(|usd| (usd * 1e9).round() as u64),
        })
    }
}

pub(super) fn read_chunk(data: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    if let Ok(Ok(chunk)) = str::from_utf8(data).map(serde_json::from_str::<TextChunk>) {
        if chunk.model.is_some() && chunk.model != builder.served_model.as_deref() {
            builder.served_model = chunk.model.map(String::from);
        }
        builder.push_text(&chunk.choices[0].delta.content);
        return Ok(());
    }
    let chunk: CompletionChunk = serde_json::from_slice(data)?;
    check_reported_error(chunk.error)?;
    builder.served_model = chunk.model.or(builder.served_model.take());
    builder.usage = chunk.usage.and_then(|counts| counts.to_usage()).or(builder.usage);
    let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
    check_reported_error(choice.error)?;
    if let Some(delta) = choice.delta.or(choice.message) {
        read_delta(delta, builder);
    }
    let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) else { return Ok(()) };
    let finish = parse_finish_reason(&reason)?;
    builder.is_tool_call_reported = reason == "tool_calls";
    builder.finish = Some(if builder.is_refusal { FinishReason::Refused } else { finish });
    Ok(())
}

/// Snowflake sends no finish reason. Token usage before the response's orderly end shows that the model finished.
pub(super) fn infer_missing_finish_reason(builder: &mut ReplyBuilder) {
    let has_output = builder.has_text() || !builder.tool_calls.is_empty();
    if builder.finish.is_none() && has_output && builder.usage.is_some_and(|usage| usage.output > 0) {
        builder.finish = Some(if builder.is_refusal { FinishReason::Refused } else { FinishReason::Complete });
        builder.is_finish_inferred = true;
    }
}

/// Compatible servers have their own names, such as `eos`, `MAX_TOKENS` and `network_error`.
fn parse_finish_reason(reason: &str) -> Result<FinishReason, WireError> {
    let name = reason.to_lowercase();
    let contains_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    if contains_any(&["error", "fail", "abort", "cancel", "interrupt", "timeout", "overload", "insufficient"]) {
        Err(build_stop_reason_error(reason))
    } else if contains_any(&["length", "max_", "limit", "context_window"]) {
        Ok(FinishReason::Truncated)
    } else if name == "content_filter" {
        Ok(FinishReason::Refused)
    } else {
        Ok(FinishReason::Complete)
    }
}

fn read_delta(delta: MessageDelta, builder: &mut ReplyBuilder) {
    match &delta.content {
        Some(Value::String(text)) => builder.push_text(text),
        Some(Value::Array(parts)) => {
            for part in parts.iter().filter(|part| part["type"] != "thinking" && part["type"] != "reasoning") {
                builder.push_text(part["text"].as_str().unwrap_or_default());
            }
        }
        _ => {}
    }
    if let Some(refusal) = delta.refusal.filter(|text| !text.is_empty()) {
        builder.is_refusal = true;
        builder.push_text(&refusal);
    }
    // Servers that have one of the other fields repeat its text in this one.
    if let (Some(Value::String(reasoning_text)), None, None | Some([])) =
        (&delta.reasoning, &delta.reasoning_content, delta.reasoning_details.as_deref())
    {
        append_reasoning_text(builder, "reasoning", reasoning_text);
    }
    if let Some(reasoning_text) = delta.reasoning_content {
        append_to_field(get_or_insert_reasoning_block(builder), "reasoning_content", &reasoning_text);
    }
    for detail in delta.reasoning_details.into_iter().flatten() {
        merge_reasoning_detail(&mut get_or_insert_reasoning_block(builder)["reasoning_details"], detail);
    }
    // One call over the limit is enough for the reply to be rejected.
    for mut call in delta.tool_calls.into_iter().flatten().take(MAX_TOOL_CALLS + 1) {
        let extra_content = call.extra_content.take();
        let call_index = merge_tool_call_delta(call, &mut builder.tool_calls);
        if let Some(extra_content) = extra_content {
            get_or_insert_reasoning_block(builder)["call_extra_content"][call_index.to_string()] = extra_content;
        }
    }
    if let Some(extra_content) = delta.extra_content {
        get_or_insert_reasoning_block(builder)["extra_content"] = extra_content;
    }
}

pub(super) fn append_reasoning_text(builder: &mut ReplyBuilder, field: &str, text: &str) {
    if !text.is_empty() {
        append_to_field(get_or_insert_reasoning_block(builder), field, text);
    }
}

fn get_or_insert_reasoning_block<'a>(builder: &'a mut ReplyBuilder) -> &'a mut Value {
    if builder.reasoning.is_empty() {
        builder.reasoning.push(json!({}));
        builder.is_reasoning_transient = true;
    }
    &mut builder.reasoning[0]
}

/// Merges `fragment` into `details`. OpenRouter streams a readable block in fragments but expects it back as one block.
fn merge_reasoning_detail(details: &mut Value, fragment: Value) {
    let Value::Array(blocks) = details else { return *details = json!([fragment]) };
    let continues = |last: &&mut Value| {
        last["type"] == fragment["type"]
            && last["index"] == fragment["index"]
            && fragment["type"] != "reasoning.encrypted"
    };
    let Some(last) = blocks.last_mut().filter(continues) else { return blocks.push(fragment) };
    for field in ["text", "summary", "signature"] {
        if let Some(text) = fragment[field].as_str() {
            append_to_field(last, field, text);
        }
    }
}

/// Merges `delta` into `calls`, and returns its call's index. Some servers give every call the same index or none, so a
/// new id also starts a new call.
fn merge_tool_call_delta(delta: ToolCallDelta, calls: &mut Vec<PartialToolCall>) -> usize {
    let (id, function) = (delta.id.unwrap_or_default(), delta.function.unwrap_or_default());
    let name = function.name.unwrap_or_default();
    let open_call_index =
        calls.iter().rposition(|call| call.index == delta.index).filter(|&call_index| match delta.index {
            Some(_) => id.is_empty() || name.is_empty() || id == calls[call_index].id,
            None => name.is_empty(),
        });
    let call_index = open_call_index.unwrap_or_else(|| {
        calls.push(PartialToolCall { index: delta.index, id, ..PartialToolCall::default() });
        calls.len() - 1
    });
    if !name.is_empty() {
        calls[call_index].name = name;
    }
    match function.arguments {
        Some(Value::String(fragment)) => calls[call_index].arguments.push_str(&fragment),
        Some(arguments) => calls[call_index].arguments = arguments.to_string(),
        None => {}
    }
    call_index
}
