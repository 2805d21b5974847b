//! The APIs' wire formats. Each module has an `encode_request_body`, and readers that fill in a `ReplyBuilder`.

mod anthropic;
mod chat;
mod chat_reply;
mod gemini;
mod ollama;
mod responses;

use std::{borrow::Cow, collections::BTreeMap};

use forkcast_core::{Api, FinishReason, Request, ToolChoice, ToolSpec, split_model_id};
use reqwest::Url;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    history::{HistoryPart, NormalizedHistory, PartContent, is_blank},
    provider::ProviderConfig,
    reply_builder::ReplyBuilder,
    schema_dialect::convert_for_strict_mode,
};

/// The Responses API rejects a lower output limit, so lower limits are raised to this value for it.
pub const MIN_OUTPUT_TOKENS: u32 = 16;

/// Why a reply could not be read.
pub(crate) enum WireError {
    Malformed(serde_json::Error),
    /// An error object from the server, inside a successful response.
    Reported(Value),
}

impl From<serde_json::Error> for WireError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error)
    }
}

/// The inputs for encoding a request body.
struct RequestContext<'a> {
    provider: &'a ProviderConfig,
    request: &'a Request,
    /// The model name without the provider prefix.
    model: &'a str,
    system: Option<&'a str>,
    history: NormalizedHistory<'a>,
}

impl RequestContext<'_> {
    /// Returns the schema that the provider is to enforce.
    fn get_schema(&self) -> Option<&Value> {
        self.request.schema.as_deref().or(self.request.schema_hint.as_deref())
    }

    /// Returns the fields of OpenAI's `json_schema` format.
    fn build_openai_schema_format(&self) -> Option<Value> {
        let schema = self.get_schema()?;
        let strict_schema = convert_for_strict_mode(schema);
        Some(
            json!({"name": "reply", "strict": strict_schema.is_some(), "schema": strict_schema.as_ref().unwrap_or(schema)}),
        )
    }

    /// Returns the request's tool choice, unless it is the default or there are no tools.
    fn get_tool_choice(&self) -> Option<&ToolChoice> {
        Some(&self.request.tool_choice).filter(|choice| **choice != ToolChoice::Auto && !self.request.tools.is_empty())
    }

    /// Returns `parallel_tool_calls`, which APIs reject without tools.
    fn get_parallel_tool_calls(&self) -> Option<bool> {
        self.request.parallel_tool_calls.filter(|_| !self.request.tools.is_empty())
    }

    /// Serializes `body`, with the request's `extra_body` merged into it.
    fn encode_json(&self, body: &impl Serialize) -> Vec<u8> {
        let text_bytes: usize = self.request.messages.iter().map(|message| message.get_text().len() + 64).sum();
        let mut bytes = Vec::with_capacity((text_bytes + self.request.system.len()) * 9 / 8 + 512);
        serde_json::to_writer(&mut bytes, body).expect("a body has only string keys");
        match &self.request.extra_body {
            Some(extra_body) => merge_extra_body(&bytes, extra_body).expect("the body is a JSON object"),
            None => bytes,
        }
    }
}

/// Parses only the fields of `body` that `extra_body` names, so that the history is passed on as it is.
fn merge_extra_body(body: &[u8], extra_body: &Map<String, Value>) -> serde_json::Result<Vec<u8>> {
    let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(body)?;
    for (name, patch) in extra_body {
        let previous = fields.remove(name);
        if !patch.is_null() {
            let mut value = previous.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or(Value::Null);
            merge_patch(&mut value, patch);
            fields.insert(name.clone(), serde_json::value::to_raw_value(&value)?);
        }
    }
    serde_json::to_vec(&fields)
}

/// Applies a JSON Merge Patch (RFC 7396): objects are merged, a null removes a field, and other values replace.
pub(crate) fn merge_patch(target: &mut Value, patch: &Value) {
    let (Value::Object(fields), Value::Object(patched_fields)) = (&mut *target, patch) else {
        return target.clone_from(patch);
    };
    for (name, value) in patched_fields {
        match value {
            Value::Null => drop(fields.shift_remove(name)),
            _ => merge_patch(fields.entry(name).or_insert(Value::Null), value),
        }
    }
}

/// Whether `request` goes to DeepSeek's own API, directly or through a gateway that keeps its model names.
pub(crate) fn is_deepseek_api(provider: &ProviderConfig, request: &Request) -> bool {
    let model = get_model_name(request);
    let is_official_name = model.starts_with("deepseek-") && !model.contains(['/', ':']) && !model.contains("distill");
    provider.name == "deepseek" || provider.base_url.host_str() == Some("api.deepseek.com") || is_official_name
}

fn get_model_name(request: &Request) -> &str {
    split_model_id(&request.model).map_or(&request.model, |(_, name)| name)
}

pub(crate) fn encode_request_body(provider: &ProviderConfig, request: &Request) -> Vec<u8> {
    let system = Some(&*request.system).filter(|text| !is_blank(text));
    let call = RequestContext {
        provider,
        request,
        model: get_model_name(request),
        system,
        history: NormalizedHistory::from_request(request),
    };
    match provider.api {
        Api::OpenAiChat => chat::encode_request_body(&call),
        Api::OpenAiResponses => responses::encode_request_body(&call),
        Api::Anthropic => anthropic::encode_request_body(&call),
        Api::Gemini => gemini::encode_request_body(&call),
        Api::Ollama => ollama::encode_request_body(&call),
    }
}

/// Builds the request URL. The base URL may omit the API version, as Anthropic's and Google's SDKs expect, or include
/// it, as many users do.
pub(crate) fn build_request_url(provider: &ProviderConfig, request: &Request) -> Url {
    let mut url = provider.base_url.clone();
    let last_segment = provider.base_url.path().trim_end_matches('/').rsplit('/').next();
    let has_version = matches!(last_segment, Some("v1" | "v1beta" | "v1alpha"));
    let version_if_missing = |version| (!has_version).then_some(version);
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty();
        match provider.api {
            Api::OpenAiChat => path.extend(["chat", "completions"]),
            Api::OpenAiResponses => path.push("responses"),
            Api::Anthropic => path.extend(version_if_missing("v1")).push("messages"),
            Api::Ollama if has_version => path.pop().extend(["api", "chat"]),
            Api::Ollama => path.extend(["api", "chat"]),
            Api::Gemini => {
                let method = format!("{}:streamGenerateContent", get_model_name(request).trim_start_matches("models/"));
                path.extend(version_if_missing("v1beta")).extend(["models", &method])
            }
        };
    }
    if provider.api == Api::Gemini {
        url.query_pairs_mut().append_pair("alt", "sse");
    }
    url
}

pub(crate) fn read_event(api: Api, data: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    if data == b"[DONE]" {
        builder.is_stream_closed = true;
        if api == Api::OpenAiChat {
            chat_reply::infer_missing_finish_reason(builder);
        }
        return Ok(());
    }
    match api {
        Api::OpenAiChat => chat_reply::read_chunk(data, builder),
        // This API sends its first events before the request is admitted, so it sets `has_started` itself.
        Api::OpenAiResponses => return responses::read_event(data, builder),
        Api::Anthropic => anthropic::read_event(data, builder),
        Api::Gemini => gemini::read_event(data, builder),
        Api::Ollama => ollama::read_event(data, builder),
    }?;
    builder.has_started = true;
    Ok(())
}

/// Reads a non-streaming response.
pub(crate) fn read_complete_response(api: Api, body: &[u8], builder: &mut ReplyBuilder) -> Result<(), WireError> {
    match api {
        Api::OpenAiChat => {
            chat_reply::read_chunk(body, builder).map(|()| chat_reply::infer_missing_finish_reason(builder))
        }
        Api::OpenAiResponses => responses::read_complete_response(body, builder),
        Api::Anthropic => anthropic::read_complete_response(body, builder),
        Api::Gemini => gemini::read_complete_response(body, builder),
        Api::Ollama => ollama::read_complete_response(body, builder),
    }
}

/// Infers truncation from the output token count where a server does not report it: llama.cpp marks every Responses
/// API reply as `completed`, and Snowflake gives no finish reason.
pub(crate) fn detect_unreported_truncation(api: Api, request: &Request, builder: &mut ReplyBuilder) {
    let is_responses = api == Api::OpenAiResponses;
    let limit = u64::from(request.max_output_tokens.max(if is_responses { MIN_OUTPUT_TOKENS } else { 1 }));
    let is_limit_reached = builder.usage.is_some_and(|usage| usage.output >= limit);
    if (is_responses || builder.is_finish_inferred)
        && builder.finish == Some(FinishReason::Complete)
        && is_limit_reached
    {
        builder.finish = Some(FinishReason::Truncated);
    }
}

fn check_reported_error(error: Option<Value>) -> Result<(), WireError> {
    error.map_or(Ok(()), |error| Err(WireError::Reported(error)))
}

/// Builds the error for a stop `reason` that is a server failure rather than the end of the model's turn.
fn build_stop_reason_error(reason: &str) -> WireError {
    WireError::Reported(json!({"code": reason, "message": format!("the reply ended with `{reason}`")}))
}

/// Joins the texts of `turn`, because many chat templates reject consecutive messages with the same role.
fn join_turn_text<'a>(turn: &'a [HistoryPart]) -> Option<Cow<'a, str>> {
    let mut texts = turn.iter().filter_map(|part| match &part.content {
        PartContent::Text(text) => Some(&**text),
        _ => None,
    });
    let first = Cow::Borrowed(texts.next()?);
    Some(texts.fold(first, |joined, text| joined + "\n\n" + text))
}

/// Returns the schema of `tool` with `type` and `properties`, which APIs require even for a tool without parameters.
fn normalize_tool_schema(tool: &ToolSpec) -> Cow<'_, Value> {
    if tool.parameters["type"] == "object" && tool.parameters["properties"].is_object() {
        return Cow::Borrowed(&tool.parameters);
    }
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    schema.entry("properties").or_insert_with(|| json!({}));
    Cow::Owned(schema.into())
}

/// Appends `fragment` to the string in `field` of `block`.
fn append_to_field(block: &mut Value, field: &str, fragment: &str) {
    if let Some(fields) = block.as_object_mut() {
        match fields.get_mut(field) {
            Some(Value::String(text)) => text.push_str(fragment),
            _ => drop(fields.insert(field.into(), fragment.into())),
        }
    }
}

/// Anthropic's cache breakpoint, which OpenRouter passes on.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum CacheControl {
    Ephemeral,
}
