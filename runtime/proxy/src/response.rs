//! An HTTP response as the program received it, in a compact form.

use std::{cell::RefCell, collections::BTreeMap, convert::Infallible};

use axum::http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use bytes::Bytes;
use forkcast_core::Text;
use forkcast_llm::SseParser;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zstd::bulk::Compressor;

use crate::{error::StorageError, json_body::list_items, json_text::JsonText};

pub(crate) const JSON_TYPE: &str = "application/json";
pub(crate) const EVENT_STREAM_TYPE: &str = "text/event-stream";
/// The headers that SDKs act on or expose. Others describe one connection or one moment, and are not stored.
const STORED_HEADERS: [&str; 7] = [
    "content-type",
    "content-encoding",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "x-request-id",
    "request-id",
];
/// A stream repeats its envelope in every event, which the fastest level removes.
const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    /// Creating a context takes about as long as compressing one stream.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(COMPRESSION_LEVEL).expect("the level is valid"));
}

/// A response that can be stored as JSON and sent again with the same body. Clones share the body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedResponse {
    status: u16,
    pub(crate) headers: BTreeMap<String, String>,
    body: StoredBody,
    /// The connection failed before the end of the body.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_broken: bool,
    /// forkcast encoded it, so no provider knows its ids.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_synthetic: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredBody {
    Text(JsonText),
    /// Compressed, then encoded as base64.
    Zstd(Text),
}

impl RecordedResponse {
    /// Builds a response with `content_type` as its only header.
    pub fn new(status: u16, content_type: &str, body: &[u8]) -> Self {
        let headers = BTreeMap::from([("content-type".into(), content_type.into())]);
        Self { status, headers, body: StoredBody::Text(JsonText::default()), is_broken: false, is_synthetic: false }
            .with_body(body)
    }

    pub(crate) fn from_upstream(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let get_header = |name: &&str| Some((name.to_string(), headers.get(*name)?.to_str().ok()?.to_owned()));
        let headers = STORED_HEADERS.iter().filter_map(get_header).collect();
        Self { headers, ..Self::new(status, "", b"") }.with_body(body)
    }

    pub(crate) fn with_body(self, body: &[u8]) -> Self {
        let body = match str::from_utf8(body) {
            Ok(text) if !self.is_event_stream() => StoredBody::Text(JsonText(text.into())),
            _ => {
                let compressed = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(body));
                let compressed = compressed.expect("the buffer has the maximum compressed size");
                StoredBody::Zstd(STANDARD_NO_PAD.encode(compressed).into())
            }
        };
        Self { body, ..self }
    }

    /// Returns the HTTP status.
    pub fn get_status(&self) -> u16 {
        self.status
    }

    /// Whether the status is 2xx. The body can still be incomplete.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Returns the stored headers, which include the content type and `retry-after`.
    pub fn get_headers(&self) -> HeaderMap {
        let parse_header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        self.headers.iter().filter_map(parse_header).collect()
    }

    /// Returns the body that the program received.
    pub fn get_body(&self) -> Result<Bytes, StorageError> {
        match &self.body {
            StoredBody::Text(JsonText(text)) => Ok(Bytes::copy_from_slice(text.as_bytes())),
            StoredBody::Zstd(encoded) => {
                let compressed = STANDARD_NO_PAD.decode(&**encoded).map_err(StorageError::from_cause)?;
                zstd::decode_all(&*compressed).map(Bytes::from).map_err(StorageError::from_cause)
            }
        }
    }

    pub(crate) fn get_content_type(&self) -> &str {
        self.headers.get("content-type").map_or("", String::as_str)
    }

    pub(crate) fn is_event_stream(&self) -> bool {
        self.get_content_type().starts_with(EVENT_STREAM_TYPE)
    }

    /// Returns the JSON of each event, or of the whole body. Anything else is skipped.
    pub(crate) fn parse_events(&self) -> Vec<Value> {
        let body = self.get_body().unwrap_or_default();
        if !self.is_event_stream() {
            return list_items(&serde_json::from_slice(&body).unwrap_or_default()).to_vec();
        }
        let mut events = Vec::new();
        let mut parser = SseParser::default();
        for chunk in [&*body, b"\n\n"] {
            let Ok(()) = parser.push_chunk(chunk, |data| {
                events.extend(serde_json::from_slice::<Value>(data).ok());
                Ok::<_, Infallible>(())
            });
        }
        events
    }
}

pub(crate) fn get_content_type(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    get_content_type(headers).starts_with(EVENT_STREAM_TYPE)
}

/// Returns those of `headers` that a replay sends too.
pub(crate) fn select_stored_headers(headers: &HeaderMap) -> HeaderMap {
    let get_header = |name| Some((HeaderName::from_static(name), headers.get(name)?.clone()));
    STORED_HEADERS.into_iter().filter_map(get_header).collect()
}
