//! Gemini's `streamGenerateContent`. It caches shared prefixes automatically.

use std::borrow::Cow;

use forkcast_core::{FinishReason, ImageSource, Text, ToolChoice, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{RequestContext, WireError, build_stop_reason_error, check_reported_error, normalize_tool_schema};
use crate::{
    history,
    history::{PartContent, sanitize_tool_name},
    model_family::{compute_thinking_budget, parse_version},
    reply_builder::{PartialToolCall, ReplyBuilder},
};

/// Google's placeholder signature for a call that another model made.
pub(super) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";
/// The lowest budget that every model with one accepts.
const MIN_THINKING_BUDGET: u32 = 512;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RequestBody<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    system_instruction: Option<RequestContent<'a>>,
    contents: Vec<RequestContent<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[ToolDeclarations<'a>; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_config: Option<Value>,
    generation_config: GenerationConfig<'a>,
}

#[derive(Serialize)]
struct RequestContent<'a> {
    role: &'static str,
    parts: Vec<RequestPart<'a>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct RequestPart<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inline_data: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file_data: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function_call: Option<FunctionCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function_response: Option<FunctionResponse<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thought_signature: Option<Cow<'a, str>>,
}

#[derive(Serialize)]
struct FunctionCall<'a> {
    id: &'a str,
    name: &'a str,
    args: &'a RawValue,
}

#[derive(Serialize)]
struct FunctionResponse<'a> {
    id: &'a str,
    name: &'a str,
    response: FunctionResult<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum FunctionResult<'a> {
    Output(&'a str),
    Error(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolDeclarations<'a> {
    function_declarations: Vec<FunctionDeclaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FunctionDeclaration<'a> {
    name: Cow<'a, str>,
    description: &'a str,
    /// The `parameters` field would reject most of JSON Schema.
    parameters_json_schema: Cow<'a, Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GenerationConfig<'a> {
    max_output_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stop_sequences: &'a [Text],
    #[serde(skip_serializing_if = "Option::is_none")]
    response_mime_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_json_schema: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking_config: Option<ThinkingConfig>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum ThinkingConfig {
    ThinkingBudget(u32),
    ThinkingLevel(String),
}

/// This API's stored reasoning block.
#[derive(Deserialize)]
struct ThoughtSignature<'a> {
    #[serde(rename = "thoughtSignature", borrow)]
    signature: Cow<'a, str>,
    /// Index of the tool call that the signature belongs to; `None` if it belongs to the text.
    call: Option<usize>,
}

pub(super) fn encode_request_body(call: &RequestContext) -> Vec<u8> {
    let request = call.request;
    let is_result = |part: &history::HistoryPart| matches!(part.content, PartContent::Result { .. });
    // The turn after calls must hold their results and nothing else.
    let turns = call.history.iter_turns().flat_map(|turn| turn.chunk_by(|one, next| is_result(one) == is_result(next)));
    let function_declarations: Vec<_> = (request.tools.iter())
        .map(|tool| FunctionDeclaration {
            name: sanitize_tool_name(&tool.name),
            description: &tool.description,
            parameters_json_schema: normalize_tool_schema(tool),
        })
        .collect();
    let thinking_config = request.reasoning_effort.as_deref().map(|effort| match effort {
        "none" => ThinkingConfig::ThinkingBudget(0),
        _ if parse_version(call.model, "gemini-").is_some_and(|(major, _)| major == 2) => {
            ThinkingConfig::ThinkingBudget(
                compute_thinking_budget(effort, request.max_output_tokens).max(MIN_THINKING_BUDGET),
            )
        }
        "max" => ThinkingConfig::ThinkingLevel("XHIGH".into()),
        _ => ThinkingConfig::ThinkingLevel(effort.to_uppercase()),
    });
    call.encode_json(&RequestBody {
        system_instruction: (call.system).map(|text| RequestContent {
            role: "user",
            parts: vec![RequestPart { text: Some(text), ..RequestPart::default() }],
        }),
        contents: turns.map(convert_turn).collect(),
        tools: (!function_declarations.is_empty()).then_some([ToolDeclarations { function_declarations }]),
        tool_config: call.get_tool_choice().map(|choice| {
            let config = match choice {
                ToolChoice::Auto => json!({"mode": "AUTO"}),
                ToolChoice::None => json!({"mode": "NONE"}),
                ToolChoice::Required => json!({"mode": "ANY"}),
                ToolChoice::Named(name) => json!({"mode": "ANY", "allowedFunctionNames": [sanitize_tool_name(name)]}),
            };
            json!({"functionCallingConfig": config})
        }),
        generation_config: GenerationConfig {
            max_output_tokens: request.max_output_tokens,
            temperature: request.temperature,
            top_p: request.top_p,
            stop_sequences: &request.stop_sequences,
            response_mime_type: (request.is_json_mode || call.get_schema().is_some()).then_some("application/json"),
            response_json_schema: call.get_schema(),
            thinking_config,
        },
    })
}

/// Vertex AI requires the media type of a file at a URL, so an unknown one is taken from the extension.
fn select_media_type<'a>(media_type: &'a str, url: &str) -> &'a str {
    let path = url.split(['?', '#']).next().unwrap_or(url).to_lowercase();
    match path.rsplit('.').next() {
        _ if !media_type.is_empty() => media_type,
        Some("png") => "image/png",
        Some("webp") => "image/webp",
        Some("gif") => "image/gif",
        _ => "image/jpeg",
    }
}

fn convert_turn<'a>(source: &'a [history::HistoryPart]) -> RequestContent<'a> {
    let mut parts = Vec::with_capacity(source.len());
    let mut signatures: Vec<ThoughtSignature> = Vec::new();
    for part in source {
        match &part.content {
            PartContent::Reasoning(block) => signatures.extend(serde_json::from_str(block.get()).ok()),
            PartContent::Text(text) => parts.push(RequestPart { text: Some(text), ..RequestPart::default() }),
            PartContent::Image(image) => parts.push(match &image.source {
                ImageSource::Base64(data) => RequestPart {
                    inline_data: Some(json!({"mimeType": image.media_type, "data": data})),
                    ..RequestPart::default()
                },
                ImageSource::Url(url) => RequestPart {
                    file_data: Some(json!({"mimeType": select_media_type(&image.media_type, url), "fileUri": url})),
                    ..RequestPart::default()
                },
            }),
            PartContent::Call { id, name, arguments } => {
                parts.push(RequestPart {
                    function_call: Some(FunctionCall { id, name, args: arguments }),
                    ..RequestPart::default()
                });
            }
            PartContent::Result { id, name, text, is_error } => {
                let response = if *is_error { FunctionResult::Error(text) } else { FunctionResult::Output(text) };
                let function_response = Some(FunctionResponse { id, name, response });
                parts.push(RequestPart { function_response, ..RequestPart::default() });
            }
        }
    }
    let first_call = parts.iter().position(|part| part.function_call.is_some());
    if let Some(index) = first_call {
        parts[index].thought_signature = Some(PLACEHOLDER_SIGNATURE.into());
    }
    for ThoughtSignature { signature, call } in signatures {
        let signed = match call {
            Some(call) => parts.iter_mut().filter(|part| part.function_call.is_some()).nth(call),
            None => parts.first_mut(),
        };
        if let Some(part) = signed {
            part.thought_signature = Some(signature);
        }
    }
    RequestContent { role: if source[0].is_from_user { "user" } else { "model" }, parts }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResponseChunk {
    #[serde(default)]
    candidates: Vec<ResponseCandidate>,
    prompt_feedback: Option<Value>,
    usage_metadata: Option<UsageMetadata>,
    model_version: Option<String>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResponseCandidate {
    content: ResponseContent,
    finish_reason: Option<String>,
    continuation_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseContent {
    parts: Vec<ResponsePart>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResponsePart {
    text: String,
    thought: bool,
    function_call: Option<Value>,
    thought_signature: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageMetadata {
    prompt_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
    cached_content_token_count: u64,
    tool_use_prompt_token_count: u64,
}

pub(super) fn read_event(data: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    read_chunk(serde_json::from_slice(data)?, builder)
}

/// A gateway that drops `alt=sse` gets the chunks as one array.
pub(super) fn read_complete_response(body: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    if !body.trim_ascii_start().starts_with(b"[") {
        return read_event(body, builder);
    }
    serde_json::from_slice::<Vec<ResponseChunk>>(body)?.into_iter().try_for_each(|chunk| read_chunk(chunk, builder))
}

fn read_chunk(chunk: ResponseChunk, builder: &mut ReplyBuilder) -> Result<(), WireError> {
    check_reported_error(chunk.error)?;
    builder.served_model = chunk.model_version.or(builder.served_model.take());
    if let Some(counts) = chunk.usage_metadata.filter(|counts| counts.prompt_token_count > 0) {
        builder.usage = Some(Usage {
            input: counts.prompt_token_count.saturating_add(counts.tool_use_prompt_token_count),
            output: counts.candidates_token_count.saturating_add(counts.thoughts_token_count),
            cache_read: counts.cached_content_token_count,
            reasoning: counts.thoughts_token_count,
            ..Usage::default()
        });
    }
    if chunk.prompt_feedback.is_some_and(|feedback| feedback["blockReason"].is_string()) {
        builder.finish = Some(FinishReason::Refused);
    }
    let Some(candidate) = chunk.candidates.into_iter().next() else { return Ok(()) };
    for part in candidate.content.parts {
        if let Some(signature) = part.thought_signature {
            let call = part.function_call.is_some().then_some(builder.tool_calls.len());
            builder.reasoning.push(json!({"thoughtSignature": signature, "call": call}));
        }
        if let Some(call) = part.function_call {
            let field = |name: &str| call[name].as_str().unwrap_or("").to_owned();
            let arguments = if call["args"].is_null() { String::new() } else { call["args"].to_string() };
            builder.push_tool_call(PartialToolCall { index: None, id: field("id"), name: field("name"), arguments });
        } else if !part.thought {
            builder.push_text(&part.text);
        }
    }
    builder.finish = match candidate.finish_reason.as_deref() {
        None | Some("FINISH_REASON_UNSPECIFIED") => builder.finish,
        Some("STOP") => Some(FinishReason::Complete),
        Some("MAX_TOKENS") => Some(FinishReason::Truncated),
        // The server's limit for one request, not the caller's. The reply stays incomplete until it is continued.
        Some(reason @ "CONTINUATION") => {
            builder.continuation_token =
                Some(candidate.continuation_token.ok_or_else(|| build_stop_reason_error(reason))?);
            Some(FinishReason::Truncated)
        }
        // A transient generation failure; a retry may succeed.
        Some(reason @ ("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" | "OTHER")) => {
            return Err(build_stop_reason_error(reason));
        }
        // An account or request problem, not a refusal by the model.
        Some(reason @ ("PUP_LIMITED_DISABLED" | "MISSING_THOUGHT_SIGNATURE")) => {
            return Err(build_stop_reason_error(reason));
        }
        Some(_) => Some(FinishReason::Refused),
    };
    Ok(())
}
