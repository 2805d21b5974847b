//! Decodes the body of a provider's successful response as it arrives.

use forkcast_core::{Api, Reply, Request, Usage};
use serde_json::Value;

use crate::{
    reply_builder::{MAX_TOOL_CALLS, ReplyBuilder},
    sse::SseParser,
    wire::{self, WireError},
};

/// Enough for 128,000 tokens, each in an event of its own.
pub(crate) const MAX_REPLY_BYTES: usize = 64 << 20;

/// Why a response body is not a complete reply.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the response is not in the API's format: {0}")]
    Malformed(serde_json::Error),
    /// The provider's error object, which arrived after a successful status.
    #[error("the provider reported an error: {0}")]
    Reported(Value),
    #[error("the response ended without a finish reason")]
    Incomplete,
    #[error("the response has more than {} MiB or {MAX_TOOL_CALLS} tool calls", MAX_REPLY_BYTES >> 20)]
    TooLarge,
}

impl From<WireError> for DecodeError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Malformed(error) => Self::Malformed(error),
            WireError::Reported(error) => Self::Reported(error),
        }
    }
}

/// Accumulates a response body, in chunks of any size, into a [`Reply`].
pub type ReplyDecoder = ResponseDecoder<'static>;

/// A [`ReplyDecoder`] that may borrow a listener for the reply's text.
pub struct ResponseDecoder<'a> {
    api: Api,
    framing: Framing,
    pub(crate) builder: ReplyBuilder<'a>,
    bytes_read: usize,
}

enum Framing {
    Events(SseParser),
    Document(Vec<u8>),
}

impl<'a> ResponseDecoder<'a> {
    /// `content_type` is the response's header. It selects between a stream of events and one JSON document.
    pub fn new(api: Api, content_type: &str) -> Self {
        Self::with_builder(api, content_type, ReplyBuilder::without_listener())
    }

    pub(crate) fn with_builder(api: Api, content_type: &str, builder: ReplyBuilder<'a>) -> Self {
        let framing = SseParser::from_content_type(content_type).map_or(Framing::Document(Vec::new()), Framing::Events);
        Self { api, framing, builder, bytes_read: 0 }
    }

    /// Reads the next bytes of the decompressed body.
    pub fn push_chunk(&mut self, chunk: &[u8]) -> Result<(), DecodeError> {
        self.bytes_read += chunk.len();
        if self.bytes_read > MAX_REPLY_BYTES {
            return Err(DecodeError::TooLarge);
        }
        match &mut self.framing {
            Framing::Events(events) => {
                events.push_chunk(chunk, |data| read_event(self.api, data, &mut self.builder))?
            }
            Framing::Document(body) => body.extend_from_slice(chunk),
        }
        Ok(())
    }

    /// Returns the usage that has been read so far, even if the reply is incomplete or reported an error.
    pub fn get_usage(&self) -> Option<Usage> {
        self.builder.usage
    }

    /// Whether a finish reason or the stream's closing event has been read.
    pub fn is_finished(&self) -> bool {
        self.builder.finish.is_some() || self.builder.is_stream_closed
    }

    /// Reads what is still buffered, after the last chunk. Calling it again has no effect.
    pub fn end_body(&mut self) -> Result<(), DecodeError> {
        match std::mem::replace(&mut self.framing, Framing::Events(SseParser::default())) {
            // The last event may lack its blank line. A partial event is detected by the missing finish reason.
            Framing::Events(mut events) => {
                match events.push_chunk(b"\n\n", |data| read_event(self.api, data, &mut self.builder)) {
                    Err(DecodeError::Malformed(_)) => Ok(()),
                    result => result,
                }
            }
            Framing::Document(body) => {
                wire::read_complete_response(self.api, &body, &mut self.builder)?;
                check_tool_call_count(&self.builder)
            }
        }
    }

    /// Ends the body and builds the reply to `request`.
    pub fn into_reply(mut self, request: &Request) -> Result<Reply, DecodeError> {
        self.end_body()?;
        self.builder.into_reply(request).ok_or(DecodeError::Incomplete)
    }
}

fn read_event(api: Api, data: &[u8], builder: &mut ReplyBuilder) -> Result<(), DecodeError> {
    wire::read_event(api, data, builder)?;
    check_tool_call_count(builder)
}

fn check_tool_call_count(builder: &ReplyBuilder) -> Result<(), DecodeError> {
    if builder.tool_calls.len() <= MAX_TOOL_CALLS { Ok(()) } else { Err(DecodeError::TooLarge) }
}
