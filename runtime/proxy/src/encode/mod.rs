//! Encodes a reply in the program's protocol: first as one document, and from that as a stream of events.

mod anthropic;
mod chat;
mod gemini;
mod responses;
mod stream;

use std::fmt::Write;

use forkcast_core::{Api, FinishReason, Reply, ToolCall, Usage};
use serde_json::{Map, Value, json};
pub use stream::TranslatedStream;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    error::TranslationError,
    request::ProgramRequest,
    response::{EVENT_STREAM_TYPE, JSON_TYPE, RecordedResponse},
};

/// The creation time of every encoded reply, so that encoding is repeatable. Some libraries treat 0 as missing.
const CREATED_AT: u64 = 1;

/// The inputs for encoding a response body.
struct ReplyContext<'a> {
    request: &'a ProgramRequest,
    /// The program's own model, because programs look up prices and features by the name in the response.
    model: &'a str,
    text: &'a str,
    tool_calls: &'a [ToolCall],
    finish: FinishReason,
    usage: Usage,
    /// Follows each id's prefix, such as `msg_`.
    id_suffix: &'a str,
}

impl<'a> ReplyContext<'a> {
    fn new(request: &'a ProgramRequest, reply: &'a Reply, id_suffix: &'a str) -> Self {
        Self {
            request,
            model: request.get_model().unwrap_or_default(),
            text: &reply.message.text,
            tool_calls: &reply.message.tool_calls,
            finish: reply.finish,
            usage: reply.usage.unwrap_or_default(),
            id_suffix,
        }
    }

    fn encode_document(&self) -> Result<Value, TranslationError> {
        match self.request.get_api() {
            Api::OpenAiResponses => Ok(responses::encode_document(self)),
            Api::Anthropic => anthropic::encode_document(self),
            Api::Gemini => gemini::encode_document(self),
            _ => Ok(chat::encode_document(self)),
        }
    }

    fn encode_events(&self) -> Result<Vec<Value>, TranslationError> {
        let document = self.encode_document()?;
        Ok(match self.request.get_api() {
            Api::OpenAiResponses => responses::encode_events(document),
            Api::Anthropic => anthropic::encode_events(document),
            Api::Gemini => vec![document],
            _ => chat::encode_events(self, &document),
        })
    }
}

impl RecordedResponse {
    /// Encodes `reply` as the response to `request`, as a stream if the program asked for one. The same arguments give
    /// the same bytes. Reasoning is left out: see [`crate::ResponseHistory::add_translated_reply`].
    pub fn from_reply(request: &ProgramRequest, reply: &Reply) -> Result<Self, TranslationError> {
        let message = &reply.message;
        let reply_hash = xxh3_64(json!([message.text, message.tool_calls]).to_string().as_bytes());
        let id_suffix = format!("forkcast{:016x}", xxh3_64_with_seed(request.get_body(), reply_hash));
        let context = ReplyContext::new(request, reply, &id_suffix);
        if expects_event_stream(request) {
            return Ok(Self::from_encoded_events(request, format_events(&context.encode_events()?)));
        }
        let document = context.encode_document()?;
        let body = if request.is_streaming() { json!([document]) } else { document };
        Ok(Self::from_encoded_body(JSON_TYPE, &body.to_string()))
    }

    fn from_encoded_events(request: &ProgramRequest, mut events: String) -> Self {
        if request.get_api() == Api::OpenAiChat {
            events += "data: [DONE]\n\n";
        }
        Self::from_encoded_body(EVENT_STREAM_TYPE, &events)
    }

    fn from_encoded_body(content_type: &str, body: &str) -> Self {
        let mut response = Self::new(200, content_type, body.as_bytes());
        response.is_synthetic = true;
        response
    }
}

/// Without `alt=sse`, Gemini streams a JSON array.
fn expects_event_stream(request: &ProgramRequest) -> bool {
    request.is_streaming() && (request.get_api() != Api::Gemini || request.get_path().contains("alt=sse"))
}

/// Formats server-sent events. An event with a `type` is named after it.
fn format_events(events: &[Value]) -> String {
    let mut stream = String::new();
    for event in events {
        if let Some(name) = event["type"].as_str() {
            _ = writeln!(stream, "event: {name}");
        }
        _ = writeln!(stream, "data: {event}\n");
    }
    stream
}

/// Returns a copy of `object` with the fields of `changes`.
fn merge_fields(object: &Value, changes: Value) -> Value {
    let mut merged = object.clone();
    if let (Value::Object(fields), Value::Object(changes)) = (&mut merged, changes) {
        fields.extend(changes);
    }
    merged
}

/// Parses the arguments for a protocol that carries them as an object.
fn parse_arguments(call: &ToolCall) -> Result<Map<String, Value>, TranslationError> {
    serde_json::from_str(&call.arguments)
        .map_err(|_| TranslationError::InvalidToolArguments { tool: call.name.to_string() })
}
