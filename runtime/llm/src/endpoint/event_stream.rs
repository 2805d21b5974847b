//! Converts the binary event stream of Bedrock's `invoke-with-response-stream` to server-sent events.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

pub(crate) const EVENT_STREAM_CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";
/// A frame starts with its length, the length of its headers and a checksum, each in 4 bytes.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// An exception's type is a string header: this name, the value type 7, a 2-byte length and the value.
const EXCEPTION_HEADER: &[u8] = b":exception-type\x07";

/// Buffers a partial frame between chunks.
#[derive(Default)]
pub(crate) struct EventStreamConverter {
    buffer: Vec<u8>,
}

impl EventStreamConverter {
    /// Returns an event of the Messages API for each frame that `chunk` completes. An exception or an invalid frame
    /// becomes an `error` event.
    pub fn convert_chunk(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.buffer.extend_from_slice(chunk);
        let mut events = Vec::new();
        let mut remaining = &self.buffer[..];
        while let Some(length) = remaining.first_chunk()
            && let Some((frame, rest)) =
                remaining.split_at_checked(PRELUDE_BYTES.max(u32::from_be_bytes(*length) as usize))
        {
            let event =
                decode_frame(frame).unwrap_or_else(|| build_error_event("api_error", "invalid event stream frame"));
            events.extend_from_slice(format!("data: {event}\n\n").as_bytes());
            remaining = rest;
        }
        let consumed_bytes = self.buffer.len() - remaining.len();
        self.buffer.drain(..consumed_bytes);
        events
    }
}

fn decode_frame(frame: &[u8]) -> Option<Value> {
    let (content, checksum) = frame.split_last_chunk::<CHECKSUM_BYTES>()?;
    if crc32fast::hash(content) != u32::from_be_bytes(*checksum) {
        return None;
    }
    let header_bytes = u32::from_be_bytes(*content.get(4..)?.first_chunk()?) as usize;
    let (headers, payload) = content.get(PRELUDE_BYTES..)?.split_at_checked(header_bytes)?;
    let payload: Value = serde_json::from_slice(payload).ok()?;
    let Some(index) = memchr::memmem::find(headers, EXCEPTION_HEADER) else {
        return serde_json::from_slice(&BASE64_STANDARD.decode(payload["bytes"].as_str()?).ok()?).ok();
    };
    let (length, value) = headers[index + EXCEPTION_HEADER.len()..].split_first_chunk()?;
    let error_type = match value.get(..u16::from_be_bytes(*length).into())? {
        b"throttlingException" => "rate_limit_error",
        b"serviceUnavailableException" => "overloaded_error",
        b"validationException" => "invalid_request_error",
        _ => "api_error",
    };
    Some(build_error_event(error_type, payload["message"].as_str().unwrap_or_default()))
}

fn build_error_event(error_type: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": error_type, "message": message}})
}
