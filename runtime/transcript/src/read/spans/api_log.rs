//! Logs of requests to a provider with their responses: JSON records of `request` and `response`, or VCR cassettes.

use std::{borrow::Cow, io::Read};

use base64::{Engine, engine::general_purpose::STANDARD};
use forkcast_config::{ImportSettings, InputError, JsonError, Record, parse_json};
use serde_json::Value;

use super::format::{RawObject, SpanFormat, SpanHead, SpanKind};
use crate::{
    TranscriptError,
    read::{
        SkipReason,
        dialect::ModelCall,
        fields::{decode_json_string, find_value, list_items},
        importer::FileSample,
        input::{InputFile, build_read_error},
    },
};

/// The ends of the paths at which providers take a conversation.
#[rustfmt::skip]
const CALL_ENDPOINTS: [&str; 8] = [
    "/chat/completions", "/responses", "/messages", ":generateContent", ":streamGenerateContent", "/converse", "/invoke",
    "/api/chat",
];
const MAX_CASSETTE_BYTES: u64 = 64 << 20;
const MAX_BODY_BYTES: u64 = 64 << 20;

pub(in crate::read) struct ApiLogFormat;

impl SpanFormat for ApiLogFormat {
    fn get_name(&self) -> &'static str {
        "api-log"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        sample.has_record(|record| {
            record["request"].is_object() && record.get("response").is_some() && record["messages"].is_null()
        }) || sample.text.lines().take(3).any(|line| line.trim_end() == "interactions:")
    }

    fn convert_to_jsonl(&self, input: &mut InputFile) -> Result<(), InputError> {
        let mut text = String::new();
        let read = (&input.file).take(MAX_CASSETTE_BYTES + 1).read_to_string(&mut text);
        if read.map_err(|error| build_read_error(&input.path, error))? as u64 > MAX_CASSETTE_BYTES {
            let cause = format!("larger than the limit of {} MiB for a cassette; split it", MAX_CASSETTE_BYTES >> 20);
            return Err(InputError::from_file(&input.path, cause));
        }
        // A snippet could show a recorded `Authorization` header.
        let options = serde_saphyr::options! {
            ignore_binary_tag_for_string: true,
            strict_booleans: true,
            with_snippet: false,
        };
        let cassette: Value = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| InputError::from_file(&input.path, format!("not valid YAML: {error}")))?;
        let interactions = list_items(&cassette["interactions"]).iter();
        input.replace_with_jsonl(interactions.map(|value| Ok(Record { line: 1, value: value.clone() })))
    }

    fn has_independent_calls(&self) -> bool {
        true
    }

    fn read_head<'j>(&self, json: &'j str) -> Result<Option<SpanHead<'j>>, TranscriptError> {
        let record: RawObject = serde_json::from_str(json).map_err(JsonError::from)?;
        let Some(request) = record.find_json(&["request"]) else { return Ok(None) };
        let uri = RawObject::parse_members(request).find_text(&["uri", "url"]);
        let has_messages = ["messages", "input", "contents"].iter().any(|name| request.contains(name));
        let path = uri.split('?').next().unwrap_or_default();
        let is_call =
            has_messages && (path.is_empty() || CALL_ENDPOINTS.iter().any(|endpoint| path.ends_with(endpoint)));
        Ok(Some(SpanHead {
            conversation_id: record.find_text(&[
                "conversation_id",
                "thread_id",
                "session_id",
                "conversationId",
                "sessionId",
            ]),
            kind: if is_call { SpanKind::Call } else { SpanKind::Other },
            end_ns: record.find_time_ns(&["timestamp", "created_at"]),
            ..SpanHead::default()
        }))
    }

    fn read_call(&self, record: Value, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
        let mut call = ModelCall::new();
        let request = decode_body(&record["request"]).ok_or(TranscriptError::ContentNotCaptured)?;
        call.read_request(&request, import)?;
        match decode_body(&record["response"]) {
            Some(body) => call.read_response(&body, import)?,
            None => call.builder.skipped.add_count(SkipReason::UnreadableReply, 1),
        }
        call.record = record;
        Ok(call)
    }
}

/// Returns the JSON body of a request or response. A cassette may hold it as text, as gzip in Base64, or as an event
/// stream, of which only the Responses API's repeats the whole reply.
fn decode_body(message: &Value) -> Option<Cow<'_, Value>> {
    let body = decode_json_string(find_value(message, &["parsed_body", "body.string", "body"]).unwrap_or(message));
    let Some(text) = body.as_str() else { return Some(body) };
    let mut decompressed = String::new();
    if let Ok(bytes) = STANDARD.decode(text.replace(char::is_whitespace, "")) {
        flate2::read::GzDecoder::new(&bytes[..]).take(MAX_BODY_BYTES).read_to_string(&mut decompressed).ok()?;
    }
    let text = if decompressed.is_empty() { text } else { &decompressed };
    let find_final_event = || {
        let mut events = text.lines().rev().filter_map(|line| parse_json(line.strip_prefix("data:")?).ok());
        events.find(|event| event["type"] == "response.completed").map(|mut event| event["response"].take())
    };
    parse_json(text).ok().or_else(find_final_event).map(Cow::Owned)
}
