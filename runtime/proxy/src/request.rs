//! One HTTP request of a recorded program.

use std::sync::Arc;

use axum::http::{HeaderMap, Method};
use bytes::Bytes;
use forkcast_core::Api;
use serde_json::Value;

use crate::{
    error::RequestError,
    json_body::{JsonBody, get_field},
    route::{Route, Target},
};

/// A program's request, decompressed and without its key. Clones share the body.
#[derive(Clone, Debug)]
pub struct ProgramRequest {
    pub(crate) target: Target,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Arc<JsonBody>,
    model: Option<String>,
    previous_response_id: Option<String>,
    /// forkcast asked a Chat stream for usage and the program did not, so the program must not get that chunk.
    pub(crate) hides_usage_chunk: bool,
}

/// Returns the field that holds the history in `api`.
pub(crate) fn get_history_field(api: Api) -> &'static str {
    match api {
        Api::OpenAiResponses => "input",
        Api::Gemini => "contents",
        _ => "messages",
    }
}

impl ProgramRequest {
    /// Parses a POST request to `uri`, such as `/openai/v1/chat/completions`, as the server does.
    pub fn parse_post(uri: &str, body: impl Into<Bytes>) -> Result<Self, RequestError> {
        Self::parse_body(Target::parse_target(&Method::POST, uri, Api::OpenAiChat)?, HeaderMap::new(), body.into())
    }

    pub(crate) fn parse_body(target: Target, headers: HeaderMap, bytes: Bytes) -> Result<Self, RequestError> {
        if target.method == Method::GET {
            return Ok(Self::new(target, headers, Arc::default()));
        }
        let history_field = (target.route != Route::Embed).then(|| get_history_field(target.api));
        let body = JsonBody::scan_bytes(bytes, history_field)
            .map_err(|error| RequestError::MalformedBody { cause: error.to_string() })?;
        if body.parse_field("background") == true {
            return Err(RequestError::BackgroundResponse);
        }
        let request = Self::new(target, headers, body.into());
        if request.model.is_none() && request.target.route != Route::Metadata {
            return Err(RequestError::MissingModel);
        }
        Ok(request)
    }

    pub(crate) fn new(target: Target, headers: HeaderMap, body: Arc<JsonBody>) -> Self {
        let parse_string = |name| body.parse_field(name).as_str().filter(|text| !text.is_empty()).map(String::from);
        let model = target.split_model_path().map(|[_, model, _]| model.into()).or_else(|| parse_string("model"));
        let previous_response_id = parse_string("previous_response_id");
        Self { target, headers, body, model, previous_response_id, hides_usage_chunk: false }
    }

    /// Returns the same request with another body.
    pub fn replace_body(&self, body: Bytes) -> Result<Self, RequestError> {
        let request = Self::parse_body(self.target.clone(), self.headers.clone(), body)?;
        Ok(Self { hides_usage_chunk: self.hides_usage_chunk, ..request })
    }

    /// Returns the provider whose base URL the program used.
    pub fn get_provider(&self) -> &str {
        &self.target.provider
    }

    /// Returns the kind of endpoint.
    pub fn get_route(&self) -> Route {
        self.target.route
    }

    /// Returns the protocol. OpenAI's embeddings count as Chat.
    pub fn get_api(&self) -> Api {
        self.target.api
    }

    /// Returns GET or POST.
    pub fn get_method(&self) -> &Method {
        &self.target.method
    }

    /// Returns the path and query relative to the provider's base URL: `chat/completions` or `v1/messages?beta=true`.
    pub fn get_path(&self) -> &str {
        &self.target.path
    }

    /// Returns the headers to send upstream. They are not stored, so a restored request has none.
    pub fn get_headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Returns the decompressed body.
    pub fn get_body(&self) -> &Bytes {
        &self.body.bytes
    }

    /// Returns the model's name without a provider. Only [`Route::Metadata`] can lack one.
    pub fn get_model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Returns `provider/model`.
    pub fn format_model_id(&self) -> String {
        format!("{}/{}", self.target.provider, self.get_model().unwrap_or_default())
    }

    /// Returns the stored response that this request continues.
    pub fn get_previous_response_id(&self) -> Option<&str> {
        self.previous_response_id.as_deref()
    }

    /// Whether the program asked for a stream.
    pub fn is_streaming(&self) -> bool {
        match self.target.split_model_path() {
            Some([_, _, action]) => action.starts_with(":stream"),
            None => self.body.parse_field("stream") == true,
        }
    }

    /// Returns the most tokens that each choice may have, if the request says.
    pub fn get_output_limit(&self) -> Option<u32> {
        let limit = match self.target.api {
            Api::OpenAiResponses => self.body.parse_field("max_output_tokens").as_u64(),
            Api::Anthropic => self.body.parse_field("max_tokens").as_u64(),
            Api::Gemini => get_field(&self.parse_generation_config(), "maxOutputTokens").as_u64(),
            // A server that knows only one of the fields ignores the other.
            _ => {
                let [old, new] = ["max_tokens", "max_completion_tokens"].map(|name| self.body.parse_field(name));
                old.as_u64().max(new.as_u64())
            }
        };
        limit.filter(|&limit| limit > 0).map(|limit| limit.try_into().unwrap_or(u32::MAX))
    }

    /// Returns the number of alternative replies that the request asks for.
    pub fn get_choice_count(&self) -> u32 {
        let count = match self.target.api {
            Api::Gemini => get_field(&self.parse_generation_config(), "candidateCount").as_u64(),
            _ => self.body.parse_field("n").as_u64(),
        };
        count.unwrap_or(1).max(1).try_into().unwrap_or(u32::MAX)
    }

    /// Whether a Chat stream is to end with a usage chunk.
    pub(crate) fn has_usage_option(&self) -> bool {
        self.body.parse_field("stream_options")["include_usage"] == true
    }

    /// Whether it is a Chat stream that does not ask for usage. Some servers then report none.
    pub fn lacks_usage_option(&self) -> bool {
        self.get_route() == Route::Generate(Api::OpenAiChat) && self.is_streaming() && !self.has_usage_option()
    }

    fn parse_generation_config(&self) -> Value {
        match self.body.parse_field("generationConfig") {
            Value::Null => self.body.parse_field("generation_config"),
            config => config,
        }
    }
}

/// Whether the history item `message` holds instructions.
pub(crate) fn is_system_message(message: &Value) -> bool {
    matches!(message["role"].as_str(), Some("system" | "developer")) && message.get("content").is_some()
}
