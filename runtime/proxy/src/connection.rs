//! The connection on which a program waits for a live call, through all the attempts at that call.

use std::{mem, sync::Arc};

use axum::http::HeaderMap;
use parking_lot::Mutex;

use crate::{
    metering::ResponseMetrics,
    path_rewrite::{PathMapping, StreamRewriter},
    relay::{Redactor, Relay, read_response, read_upstream},
    request::ProgramRequest,
    responder::{BodySender, Responder},
    response::{RecordedResponse, is_event_stream, select_stored_headers},
};

/// Sends a response as it arrives, except its end, which [`Self::complete_response`] sends once the call is stored.
/// Clones share the connection, and dropping the last one fails the program's call.
#[derive(Clone)]
pub struct ProgramConnection(Arc<Mutex<ConnectionState>>);

/// What became of a call's final response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryOutcome {
    Delivered,
    /// The program closed the connection before the end of the response.
    Abandoned,
    /// The program has received the start of another attempt's response, so it cannot receive this one.
    Superseded,
}

struct ConnectionState {
    phase: Phase,
    path_mapping: Option<PathMapping>,
    /// The program closed a stream that had started, and sent the request again.
    has_abandoned_stream: bool,
}

#[derive(Default)]
enum Phase {
    /// The program has received nothing.
    Waiting(Responder),
    Streaming(OpenStream),
    Relayed(Relay),
    #[default]
    Completed,
}

struct OpenStream {
    sender: BodySender,
    /// The events so far, with the paths that the journal stores.
    events: String,
    rewriter: Option<StreamRewriter>,
    /// A later attempt has started, whose events do not continue `events`.
    is_superseded: bool,
}

impl ProgramConnection {
    /// `path_mapping` applies to every response that is not relayed.
    pub fn new(responder: Responder, path_mapping: Option<PathMapping>) -> Self {
        let state = ConnectionState { phase: Phase::Waiting(responder), path_mapping, has_abandoned_stream: false };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Whether the program has closed the connection. It is false for a relayed response.
    pub fn is_closed(&self) -> bool {
        match &self.0.lock().phase {
            Phase::Waiting(responder) => responder.is_closed(),
            Phase::Streaming(stream) => stream.sender.is_closed(),
            Phase::Relayed(_) | Phase::Completed => false,
        }
    }

    /// Answers on `responder` instead, which belongs to the program's retry of the same request.
    pub fn replace_responder(&self, responder: Responder) {
        let mut state = self.0.lock();
        let previous = mem::replace(&mut state.phase, Phase::Waiting(responder));
        state.has_abandoned_stream |= matches!(previous, Phase::Streaming(_));
    }

    /// Passes the bytes of `upstream`, the only attempt at `request`, through unchanged. They are read to their end even
    /// if the program disconnects, because the call is billed either way.
    pub async fn relay_response(
        &self,
        request: &ProgramRequest,
        upstream: reqwest::Response,
        redact: Redactor<'_>,
    ) -> (RecordedResponse, ResponseMetrics) {
        self.start_relay(request, &upstream);
        let read = read_upstream(request, upstream, |progress| match &self.0.lock().phase {
            Phase::Relayed(relay) if !progress.has_failed => relay.send_bytes(progress.unsent_bytes),
            _ => 0,
        });
        let read = read.await;
        if let Phase::Relayed(relay) = &mut self.0.lock().phase {
            relay.withhold_end(&read, redact);
        }
        read.into_recorded_response(redact)
    }

    fn start_relay(&self, request: &ProgramRequest, upstream: &reqwest::Response) {
        let mut state = self.0.lock();
        state.phase = match mem::take(&mut state.phase) {
            Phase::Waiting(responder) => Phase::Relayed(Relay::new(responder, request, upstream)),
            phase => phase,
        };
    }

    /// Sends the events of `upstream`, a successful attempt at `request`, up to its finish reason or its first fault.
    /// Another attempt may follow. A response that is not an event stream is only read.
    pub async fn stream_response(
        &self,
        request: &ProgramRequest,
        upstream: reqwest::Response,
        redact: Redactor<'_>,
    ) -> (RecordedResponse, ResponseMetrics) {
        if !is_event_stream(upstream.headers()) {
            return read_response(request, upstream, redact).await;
        }
        let headers = select_stored_headers(upstream.headers());
        self.send_events(&headers, 0, "");
        let mut offset = 0;
        let read = read_upstream(request, upstream, |progress| {
            let length = if progress.has_failed { 0 } else { progress.count_complete_event_bytes() };
            let events = String::from_utf8_lossy(&progress.unsent_bytes[..length]);
            let events = redact(&events);
            self.send_events(&headers, offset, &events);
            offset += events.len();
            length
        });
        read.await.into_recorded_response(redact)
    }

    /// Sends `events`, which start at `offset` in their attempt's body, if they continue what the program has received.
    /// The stream is opened with `headers`.
    pub(crate) fn send_events(&self, headers: &HeaderMap, offset: usize, events: &str) {
        let state = &mut *self.0.lock();
        state.phase = match mem::take(&mut state.phase) {
            Phase::Waiting(responder) if offset == 0 => Phase::Streaming(OpenStream {
                sender: responder.start_stream(200, headers.clone()),
                events: String::new(),
                rewriter: state.path_mapping.clone().map(StreamRewriter::new),
                is_superseded: false,
            }),
            phase => phase,
        };
        if let Phase::Streaming(stream) = &mut state.phase {
            stream.is_superseded |= offset != stream.events.len();
            if !stream.is_superseded {
                stream.append_events(events);
            }
        }
    }

    /// Sends what the program still lacks of `response`, the call's stored result.
    pub fn complete_response(&self, response: &RecordedResponse) -> DeliveryOutcome {
        let is_closed = self.is_closed();
        let state = &mut *self.0.lock();
        match mem::take(&mut state.phase) {
            Phase::Waiting(responder) => match &state.path_mapping {
                Some(mapping) => responder.send_response(&response.replace_path(&mapping.from, &mapping.to)),
                None => responder.send_response(response),
            },
            Phase::Streaming(stream) => {
                let body = response.get_body().unwrap_or_default();
                let body = String::from_utf8_lossy(&body);
                let is_stream = response.is_success() && response.is_event_stream();
                let Some(rest) = body.strip_prefix(&stream.events).filter(|_| is_stream) else {
                    // The stream stays open, so that the program sees no error before it is killed.
                    state.phase = Phase::Streaming(stream);
                    return DeliveryOutcome::Superseded;
                };
                stream.end_stream(rest, response.is_broken);
            }
            Phase::Relayed(relay) => relay.release_end(),
            Phase::Completed => {}
        }
        if is_closed || state.has_abandoned_stream { DeliveryOutcome::Abandoned } else { DeliveryOutcome::Delivered }
    }
}

impl OpenStream {
    fn append_events(&mut self, events: &str) {
        self.events += events;
        let rewritten =
            self.rewriter.as_mut().map_or_else(|| events.to_owned(), |rewriter| rewriter.push_events(events));
        self.sender.send_chunk(rewritten.into());
    }

    fn end_stream(mut self, rest: &str, is_broken: bool) {
        self.append_events(rest);
        if let Some(rewriter) = &mut self.rewriter {
            self.sender.send_chunk(rewriter.release_events().into());
        }
        if !is_broken {
            self.sender.end_body();
        }
    }
}
