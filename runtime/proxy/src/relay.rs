//! Passes an upstream's response to the program as it arrives, and records and meters it.

use std::{borrow::Cow, time::Duration};

use axum::http::HeaderMap;
use bytes::Bytes;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    metering::{Meter, ResponseMetrics},
    request::ProgramRequest,
    responder::{BodySender, Responder, assemble_response, build_body},
    response::{RecordedResponse, get_content_type, is_event_stream},
};

const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// Chunks that have already arrived are sent in one write, up to this size.
const MAX_BATCH_BYTES: usize = 64 << 10;
/// After several chunks have arrived at once, the next read waits this long, so that a fast stream needs fewer writes.
const BATCH_INTERVAL: Duration = Duration::from_millis(1);
/// How long a stream may stay open after the model has finished.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// These describe the upstream connection, or would direct the program away from the proxy.
const REMOVED_HEADERS: [&str; 8] =
    ["connection", "keep-alive", "transfer-encoding", "content-length", "upgrade", "set-cookie", "alt-svc", "location"];

/// Masks the secrets in the strings of a JSON text. A gateway may quote the real key.
pub type Redactor<'a> = &'a (dyn Fn(&str) -> Cow<'_, str> + Sync);

/// A response that passes through unchanged. Its end is withheld: a stream from its finish reason on, or all of any other
/// response. The program cannot act on the reply without that end, so releasing it after the call is stored means that a
/// crash never loses a reply that was used.
#[derive(Debug)]
pub(crate) struct Relay {
    destination: ResponseSink,
    withheld_bytes: Bytes,
    is_broken: bool,
}

#[derive(Debug)]
enum ResponseSink {
    Stream(BodySender),
    Unstarted { responder: Responder, status: u16, headers: HeaderMap },
}

impl Relay {
    /// Starts to relay `upstream`, the response to `request`.
    pub fn new(responder: Responder, request: &ProgramRequest, upstream: &reqwest::Response) -> Self {
        let status = upstream.status().as_u16();
        let mut headers = upstream.headers().clone();
        for name in REMOVED_HEADERS {
            headers.remove(name);
        }
        let destination = match (is_event_stream(&headers) || request.is_streaming()) && upstream.status().is_success()
        {
            true => ResponseSink::Stream(responder.start_stream(status, headers)),
            false => ResponseSink::Unstarted { responder, status, headers },
        };
        Self { destination, withheld_bytes: Bytes::new(), is_broken: false }
    }

    /// Sends `bytes` if the response is a stream, and returns how many it sent.
    pub fn send_bytes(&self, bytes: &[u8]) -> usize {
        let ResponseSink::Stream(sender) = &self.destination else { return 0 };
        sender.send_chunk(Bytes::copy_from_slice(bytes));
        bytes.len()
    }

    /// Keeps the unsent part of `read` for [`Self::release_end`]. If it reports an error, `redact` applies to it.
    pub fn withhold_end(&mut self, read: &ReadResponse, redact: Redactor) {
        let unsent_bytes = read.body.slice(read.sent_length..);
        let error_text = str::from_utf8(&unsent_bytes).ok().filter(|_| read.metering.is_interrupted);
        let redacted_bytes = error_text.map(|text| Bytes::from(redact(text).into_owned()));
        self.withheld_bytes = redacted_bytes.unwrap_or(unsent_bytes);
        self.is_broken = read.is_broken;
    }

    /// Sends the rest of the response. Dropping `self` instead fails the program's call.
    pub fn release_end(self) {
        match self.destination {
            ResponseSink::Stream(sender) => {
                sender.send_chunk(self.withheld_bytes);
                if !self.is_broken {
                    sender.end_body();
                }
            }
            ResponseSink::Unstarted { responder, status, headers } => {
                let body = build_body(self.withheld_bytes, self.is_broken);
                _ = responder.sender.send(assemble_response(status, headers, body));
            }
        }
    }
}

/// Reads and meters `upstream`, the response to `request`, without sending any of it to the program.
pub async fn read_response(
    request: &ProgramRequest,
    upstream: reqwest::Response,
    redact: Redactor<'_>,
) -> (RecordedResponse, ResponseMetrics) {
    read_upstream(request, upstream, |_| 0).await.into_recorded_response(redact)
}

/// An upstream's whole response.
pub(crate) struct ReadResponse {
    status: u16,
    headers: HeaderMap,
    body: Bytes,
    is_broken: bool,
    metering: ResponseMetrics,
    /// The number of leading bytes of `body` that have been sent to the program.
    sent_length: usize,
}

impl ReadResponse {
    pub fn into_recorded_response(self, redact: Redactor) -> (RecordedResponse, ResponseMetrics) {
        let redacted = str::from_utf8(&self.body).map(redact);
        let body = redacted.as_ref().map_or(&*self.body, |text| text.as_bytes());
        let mut response = RecordedResponse::from_upstream(self.status, &self.headers, body);
        response.is_broken = self.is_broken;
        (response, self.metering)
    }
}

/// The state of a body whose finish reason has not arrived.
pub(crate) struct ReadProgress<'a> {
    pub unsent_bytes: &'a [u8],
    /// The number of bytes at the end of `unsent_bytes` that have just arrived.
    new_length: usize,
    /// The body is unreadable or reports an error.
    pub has_failed: bool,
}

impl ReadProgress<'_> {
    /// Returns the length of the events in `unsent_bytes` that end with their blank line.
    pub fn count_complete_event_bytes(&self) -> usize {
        let bytes = self.unsent_bytes;
        let is_event_end = |&end: &usize| bytes[..end].ends_with(b"\n\n") || bytes[..end].ends_with(b"\n\r\n");
        (bytes.len() - self.new_length + 1..=bytes.len()).rfind(is_event_end).unwrap_or(0)
    }
}

/// Reads the whole body. Until the finish reason, `send_bytes` is called for each batch, and returns how many of the
/// unsent bytes it has sent.
pub(crate) async fn read_upstream(
    request: &ProgramRequest,
    mut upstream: reqwest::Response,
    mut send_bytes: impl FnMut(ReadProgress) -> usize,
) -> ReadResponse {
    let status = upstream.status();
    let headers = std::mem::take(upstream.headers_mut());
    let mut meter = Meter::new(request.get_route(), status.is_success(), get_content_type(&headers));
    let mut body = Vec::new();
    let mut sent_length = 0;
    let mut state = BodyState::Open;
    let (batch_sender, mut batches) = mpsc::channel(1);
    // Each chunk wakes its reader, and polling the caller's deep future would cost more than reading the chunk. Dropping
    // the set cancels the task.
    let mut reader = JoinSet::new();
    reader.spawn(read_batches(upstream, batch_sender));
    while state == BodyState::Open {
        let batch = match meter.is_finished() {
            true => tokio::time::timeout(CLOSE_TIMEOUT, batches.recv()).await.unwrap_or(Some(Batch::END)),
            false => batches.recv().await,
        };
        let Some(batch) = batch.filter(|batch| body.len() + batch.bytes.len() <= MAX_RESPONSE_BYTES) else {
            state = BodyState::Broken;
            break;
        };
        state = batch.state;
        body.extend_from_slice(&batch.bytes);
        meter.push_chunk(&batch.bytes);
        if !meter.is_finished() {
            let new_length = batch.bytes.len();
            sent_length += send_bytes(ReadProgress {
                unsent_bytes: &body[sent_length..],
                new_length,
                has_failed: meter.has_failed(),
            });
        }
    }
    let metering = meter.into_metering(request, &body);
    if request.hides_usage_chunk && is_event_stream(&headers) {
        remove_usage_chunk(&mut body, sent_length);
    }
    let is_broken = state == BodyState::Broken;
    ReadResponse { status: status.as_u16(), headers, body: body.into(), is_broken, metering, sent_length }
}

#[derive(Clone, Copy, PartialEq)]
enum BodyState {
    Open,
    Ended,
    Broken,
}

/// Consecutive chunks of a body.
struct Batch {
    bytes: Vec<u8>,
    chunk_count: usize,
    /// The state of the body after them.
    state: BodyState,
}

impl Batch {
    const END: Self = Self { bytes: Vec::new(), chunk_count: 0, state: BodyState::Ended };
}

async fn read_batches(mut upstream: reqwest::Response, sender: mpsc::Sender<Batch>) {
    loop {
        let batch = read_batch(&mut upstream).await;
        let is_last = batch.state != BodyState::Open;
        let is_burst = batch.chunk_count > 1 && batch.bytes.len() < MAX_BATCH_BYTES;
        if sender.send(batch).await.is_err() || is_last {
            return;
        }
        if is_burst {
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
    }
}

/// Waits for one chunk, and returns it with any others that are available without waiting.
async fn read_batch(upstream: &mut reqwest::Response) -> Batch {
    let mut batch = Batch { state: BodyState::Open, ..Batch::END };
    while batch.state == BodyState::Open && batch.bytes.len() < MAX_BATCH_BYTES {
        // Yielding lets the connection's task decode the next chunk from its buffer.
        let chunk = tokio::select! {
            biased;
            chunk = upstream.chunk() => chunk,
            () = tokio::task::yield_now(), if batch.chunk_count > 0 => break,
        };
        match chunk {
            Ok(Some(chunk)) => {
                batch.bytes.extend_from_slice(&chunk);
                batch.chunk_count += 1;
            }
            Ok(None) => batch.state = BodyState::Ended,
            Err(_) => batch.state = BodyState::Broken,
        }
    }
    batch
}

/// Removes the Chat event that has usage and no choices, if it starts at or after `start`. Programs that did not ask for
/// it read `choices[0]` of every event.
fn remove_usage_chunk(body: &mut Vec<u8>, start: usize) {
    let mut end = body.len();
    // It is the last event before `[DONE]`.
    for _ in 0..2 {
        let Some(offset) = memchr::memmem::rfind(&body[..end], b"\ndata:").map(|index| index + 1) else { return };
        if offset < start {
            return;
        }
        let event: Value = serde_json::from_slice(&body[offset + "data:".len()..end]).unwrap_or_default();
        if event["usage"].is_object() && event["choices"].get(0).is_none() {
            body.drain(offset..end);
            return;
        }
        end = offset;
    }
}
