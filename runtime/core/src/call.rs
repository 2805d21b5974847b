//! The request, reply and error types of one model call.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    message::{AssistantMessage, Message, Text},
    shared_prefix_vec::SharedPrefixVec,
};

/// A provider-independent chat request.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `provider/model`.
    pub model: Text,
    /// The system prompt. Empty if there is none.
    pub system: Text,
    pub messages: SharedPrefixVec<Message>,
    pub tools: Arc<[ToolSpec]>,
    pub max_output_tokens: u32,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<Text>,
    /// Number of leading messages that other twins also send. A cache breakpoint is placed after them.
    pub shared_messages: usize,
    /// A JSON Schema for the reply's text.
    pub schema: Option<Arc<Value>>,
    /// A JSON Schema for a format that the prompt already describes. It is sent only to providers that enforce one.
    pub schema_hint: Option<Arc<Value>>,
    /// Whether the reply's text must be a JSON object of any shape. `schema` takes precedence.
    pub is_json_mode: bool,
    /// Fields that are merged into the request body, in the provider's own format.
    pub extra_body: Option<Arc<Map<String, Value>>>,
    pub tool_choice: ToolChoice,
    /// Whether one reply may have several tool calls. `None` leaves it to the provider.
    pub parallel_tool_calls: Option<bool>,
    pub stop_sequences: Arc<[Text]>,
    pub top_p: Option<f64>,
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must not call any.
    None,
    /// It must call at least one.
    Required,
    /// It must call the tool with this name.
    Named(Text),
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: Text,
    pub description: Text,
    /// A JSON Schema.
    pub parameters: Value,
}

/// A provider-independent chat reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub message: AssistantMessage,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish: FinishReason,
    /// `None` if the server reported no usage.
    pub usage: Option<Usage>,
    /// The model id reported by the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_model: Option<Text>,
    /// The parts of the request that the model does not accept, and was not sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omissions: Vec<Omission>,
    /// Set if the provider paused the reply. A request with this token returns the rest.
    #[serde(skip)]
    pub continuation_token: Option<Text>,
}

/// A part of a request that did not reach the model as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// At least one image was replaced by a placeholder.
    Images,
    Temperature,
    TopP,
    /// The model ran at another effort than the requested one.
    ReasoningEffort,
}

impl Omission {
    /// Returns the name of the call setting, or `None` for images.
    pub fn get_setting_name(self) -> Option<&'static str> {
        match self {
            Self::Images => None,
            Self::Temperature => Some("temperature"),
            Self::TopP => Some("top_p"),
            Self::ReasoningEffort => Some("reasoning_effort"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    /// The model ended its turn, with text or with tool calls.
    #[default]
    Complete,
    Truncated,
    Refused,
}

/// Token counts of one call. For every provider, `input` includes cached tokens and `output` includes reasoning tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<u64>")]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    #[serde(default)]
    pub cache_read: u64,
    #[serde(default)]
    pub cache_write: u64,
    /// The part of `output` that was reasoning, or 0 if the provider does not report it.
    #[serde(default)]
    pub reasoning: u64,
    /// What the provider says that it billed, in billionths of a US dollar.
    #[serde(default)]
    pub cost_nano_usd: Option<u64>,
}

/// The stored form: the fields in order, without trailing defaults after the fourth.
impl From<Usage> for Vec<u64> {
    fn from(Usage { input, output, cache_read, cache_write, reasoning, cost_nano_usd }: Usage) -> Self {
        let mut fields = vec![input, output, cache_read, cache_write];
        if reasoning > 0 || cost_nano_usd.is_some() {
            fields.push(reasoning);
        }
        fields.extend(cost_nano_usd);
        fields
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A failed call, classified by how the caller should react. Each message states the cause and, if there is one, the
/// fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// A 429 or an overloaded server: nothing was billed, and every caller of the endpoint waits.
    #[error("{cause}")]
    RateLimited { cause: String, retry_after: Option<Duration> },
    /// A 5xx or a connection failure. Nothing was billed; retryable.
    #[error("{cause}")]
    Unavailable { cause: String, retry_after: Option<Duration> },
    /// A truncated stream, a timeout, or a gateway's 502 or 504. The call may have been billed; retryable.
    #[error("{0}")]
    Interrupted(String),
    /// A rejected API key, exhausted quota or an unknown model. Requires user action.
    #[error("{0}")]
    Blocked(String),
    /// The request exceeds the model's context window.
    #[error("{0}")]
    TooLong(String),
    /// The provider's content policy rejects this request.
    #[error("{0}")]
    ContentPolicy(String),
    /// The model does not accept an output limit this high.
    #[error("{0}")]
    OutputLimit(String),
    /// The error names a setting or a tool's schema, which the model may reject in every request.
    #[error("{0}")]
    BadSetting(String),
    /// Any other client error. It is not evidence of the model's quality.
    #[error("{0}")]
    BadRequest(String),
}
