//! Reads the usage and the reply from a response that passes through.

use forkcast_core::{Reply, Request, Usage};
use forkcast_llm::ReplyDecoder;
use serde::Deserialize;

use crate::{request::ProgramRequest, response::RecordedResponse, route::Route};

/// What a response says about its call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResponseMetrics {
    /// `None` if the provider reported none. After an interruption, it can be less than what was billed.
    pub usage: Option<Usage>,
    /// The first choice of a complete model call.
    pub reply: Option<Reply>,
    /// The status was 2xx, but the body was cut short, unreadable or reported an error. The call may be billed.
    pub is_interrupted: bool,
}

/// Meters one response, chunk by chunk.
pub(crate) struct Meter {
    route: Route,
    is_success: bool,
    /// `None` unless the response is to a successful model call.
    decoder: Option<ReplyDecoder>,
    has_failed: bool,
}

#[derive(Deserialize)]
struct EmbeddingResponse {
    #[serde(alias = "usageMetadata")]
    usage: Option<EmbeddingUsage>,
}

#[derive(Deserialize)]
struct EmbeddingUsage {
    #[serde(alias = "promptTokenCount")]
    prompt_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

impl Meter {
    pub fn new(route: Route, is_success: bool, content_type: &str) -> Self {
        let decoder = match route {
            Route::Generate(api) if is_success => Some(ReplyDecoder::new(api, content_type)),
            _ => None,
        };
        Self { route, is_success, decoder, has_failed: false }
    }

    pub fn push_chunk(&mut self, chunk: &[u8]) {
        if !self.has_failed
            && let Some(decoder) = &mut self.decoder
        {
            self.has_failed = decoder.push_chunk(chunk).is_err();
        }
    }

    /// Whether the model has finished, so that a program could act on what it has received.
    pub fn is_finished(&self) -> bool {
        self.decoder.as_ref().is_some_and(ReplyDecoder::is_finished)
    }

    /// Whether the body so far is unreadable or reports an error.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// `body` is the concatenation of all chunks.
    pub fn into_metering(self, request: &ProgramRequest, body: &[u8]) -> ResponseMetrics {
        if self.is_success && self.route == Route::Embed {
            let response = serde_json::from_slice::<EmbeddingResponse>(body);
            let is_interrupted = response.is_err();
            let tokens = response.ok().and_then(|response| response.usage);
            let input = tokens.and_then(|tokens| tokens.prompt_tokens.or(tokens.total_tokens));
            let usage = input.map(|input| Usage { input, ..Usage::default() });
            return ResponseMetrics { usage, reply: None, is_interrupted };
        }
        let Some(mut decoder) = self.decoder else { return ResponseMetrics::default() };
        let is_readable = !self.has_failed && decoder.end_body().is_ok();
        let usage = decoder.get_usage().filter(|usage| usage.input > 0);
        let context = Request { model: request.format_model_id().into(), ..Request::default() };
        let reply = decoder.into_reply(&context).ok().filter(|_| is_readable);
        ResponseMetrics { usage, is_interrupted: reply.is_none(), reply }
    }
}

impl RecordedResponse {
    /// Meters a stored response. A usage chunk that was hidden from the program is not part of it.
    pub fn compute_metering(&self, request: &ProgramRequest) -> ResponseMetrics {
        let body = self.get_body().unwrap_or_default();
        let mut meter = Meter::new(request.get_route(), self.is_success(), self.get_content_type());
        meter.push_chunk(&body);
        meter.into_metering(request, &body)
    }
}
