//! The response that a test's script tells the server to send.

use std::time::Duration;

use crate::{BYTES_PER_TOKEN, delivery::DeliveryMode, estimate_tokens};

/// A scripted response: its content, delivery mode, delay and extra headers.
#[derive(Clone, Debug)]
pub struct MockResponse {
    pub(crate) action: ResponseAction,
    pub(crate) content: ReplyContent,
    pub(crate) delivery: DeliveryMode,
    pub(crate) reports_usage: bool,
    pub(crate) delay: Duration,
    pub(crate) headers: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) enum ResponseAction {
    Reply,
    Hang,
    Raw { status: u16, content_type: &'static str, body: String },
}

/// The content of one model reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReplyContent {
    /// Hidden reasoning, sent as the protocol's signed block.
    pub reasoning: Option<String>,
    pub text: String,
    /// The signature of a second thinking block, after the text. Only the Anthropic protocol sends it.
    pub interleaved_reasoning: Option<String>,
    /// The name and arguments of each tool call.
    pub tool_calls: Vec<(String, String)>,
    pub stop_reason: MockStopReason,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum MockStopReason {
    #[default]
    Complete,
    Truncated,
    Refused,
}

impl MockResponse {
    fn new(action: ResponseAction, text: String, stop_reason: MockStopReason) -> Self {
        let content = ReplyContent { text, stop_reason, ..ReplyContent::default() };
        Self {
            action,
            content,
            delivery: DeliveryMode::Stream,
            reports_usage: true,
            delay: Duration::ZERO,
            headers: vec![],
        }
    }

    pub fn from_text(text: impl Into<String>) -> Self {
        Self::new(ResponseAction::Reply, text.into(), MockStopReason::Complete)
    }

    /// A complete reply with no text.
    pub fn new_empty() -> Self {
        Self::from_text("")
    }

    /// A reply with one call to the tool `name`. `arguments` is a `serde_json::Value`, or text that need not be JSON.
    pub fn from_tool_call(name: &str, arguments: impl ToString) -> Self {
        Self::new_empty().with_tool_call(name, arguments)
    }

    /// A reply of `text`, reported as truncated by the output limit. Any reply over the request's limit is truncated
    /// automatically.
    pub fn new_truncated(text: impl Into<String>) -> Self {
        Self::new(ResponseAction::Reply, text.into(), MockStopReason::Truncated)
    }

    pub fn new_refusal() -> Self {
        Self::new(ResponseAction::Reply, String::new(), MockStopReason::Refused)
    }

    /// A stream that delivers `text` and then closes without its terminal events. It is billed.
    pub fn new_interrupted(text: impl Into<String>) -> Self {
        Self { delivery: DeliveryMode::InterruptedStream, ..Self::from_text(text) }
    }

    /// Never responds. The input tokens are billed.
    pub fn new_hanging() -> Self {
        Self::new(ResponseAction::Hang, String::new(), MockStopReason::Complete)
    }

    /// An HTTP response with `status` and the JSON `body`, in any protocol. Nothing is billed.
    pub fn from_error(status: u16, body: impl ToString) -> Self {
        Self::from_raw(status, "application/json", body.to_string())
    }

    /// An HTTP response with exactly this `status`, `content_type` and `body`. Nothing is billed.
    pub fn from_raw(status: u16, content_type: &'static str, body: impl Into<String>) -> Self {
        Self::new(
            ResponseAction::Raw { status, content_type, body: body.into() },
            String::new(),
            MockStopReason::Complete,
        )
    }

    pub fn with_tool_call(mut self, name: &str, arguments: impl ToString) -> Self {
        self.content.tool_calls.push((name.into(), arguments.to_string()));
        self
    }

    /// Adds a reasoning block before the text. When the client sends it back, it appears in
    /// [`crate::request::ReceivedMessage::reasoning`].
    pub fn with_reasoning(mut self, reasoning: &str) -> Self {
        self.content.reasoning = Some(reasoning.into());
        self
    }

    /// Adds a thinking block between the text and the tool calls, in the Anthropic protocol.
    pub fn with_interleaved_reasoning(mut self, reasoning: &str) -> Self {
        self.content.interleaved_reasoning = Some(reasoning.into());
        self
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends one JSON object, even if the request asks for a stream.
    pub fn without_streaming(self) -> Self {
        Self { delivery: DeliveryMode::Json, ..self }
    }

    /// Omits usage from the response. The tokens are still billed.
    pub fn without_usage(self) -> Self {
        Self { reports_usage: false, ..self }
    }

    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

impl ReplyContent {
    pub fn count_tokens(&self) -> u64 {
        let call_bytes: usize = self.tool_calls.iter().map(|(name, arguments)| name.len() + arguments.len()).sum();
        // A model that ends its turn with no text still generates a stop token.
        let min_tokens = u64::from(matches!(self.stop_reason, MockStopReason::Complete));
        estimate_tokens(self.reasoning.as_ref().map_or(0, String::len) + self.text.len() + call_bytes).max(min_tokens)
    }

    /// Truncates the text if the reply exceeds `limit_tokens`. A truncated reply has no tool calls and no reasoning.
    pub fn truncate_to_limit(mut self, limit_tokens: Option<u64>) -> Self {
        let Some(limit) = limit_tokens.filter(|&limit| self.count_tokens() > limit) else { return self };
        self.text.truncate(self.text.floor_char_boundary(limit as usize * BYTES_PER_TOKEN));
        Self { text: self.text, stop_reason: MockStopReason::Truncated, ..Self::default() }
    }
}
