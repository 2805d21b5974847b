//! Turns one call into the requests that a model accepts. A call takes several requests only after a rejection, which
//! is not billed, or when a reply fills Ollama's context window.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::{Mutex, MutexGuard, PoisonError},
};

use forkcast_core::{Api, CallError, FinishReason, Image, ImageSource, Message, Omission, Reply, Request, Text};
use serde_json::{Value, json};

use crate::{
    classify::extract_error_message,
    context_window::{OLLAMA_DEFAULT_WINDOW, check_request_fits, estimate_input_tokens},
    history::IMAGE_PLACEHOLDER,
    model_family::{ModelSettings, parse_version},
    provider::ProviderConfig,
    schema_dialect::convert_for_claude,
    wire::is_deepseek_api,
    workaround::{Workaround, patch_extra_body, rewrite_messages},
};

/// A failed request.
pub(crate) struct SendError {
    pub error: CallError,
    /// The response's body, if its status was an error.
    pub body: Vec<u8>,
}

impl From<CallError> for SendError {
    fn from(error: CallError) -> Self {
        Self { error, body: Vec::new() }
    }
}

/// What earlier calls found that each model of one provider needs.
#[derive(Default)]
pub(crate) struct ModelQuirkCache(Mutex<HashMap<Text, ModelQuirks>>);

#[derive(Clone, Default, PartialEq)]
struct ModelQuirks {
    workarounds: BTreeSet<Workaround>,
    /// Ollama's `num_ctx`, once a request has exceeded the server's own. It only grows, since a change reloads the model.
    window_tokens: Option<u64>,
}

impl ModelQuirkCache {
    fn lock_entries(&self) -> MutexGuard<'_, HashMap<Text, ModelQuirks>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The state of one call. The caller sends each result of `build_request` until `accept_reply` returns the reply or
/// `handle_error` fails.
pub(crate) struct RequestNegotiator<'a> {
    cache: &'a ModelQuirkCache,
    provider: &'a ProviderConfig,
    original: &'a Request,
    quirks: ModelQuirks,
    omissions: Vec<Omission>,
}

impl<'a> RequestNegotiator<'a> {
    pub fn new(cache: &'a ModelQuirkCache, provider: &'a ProviderConfig, original: &'a Request) -> Self {
        let quirks = cache.lock_entries().get(&original.model).cloned().unwrap_or_default();
        Self { cache, provider, original, quirks, omissions: Vec::new() }
    }

    /// Returns the request to send next. Fails if it cannot fit the context window.
    pub fn build_request(&mut self) -> Result<Cow<'a, Request>, CallError> {
        let original = self.original;
        let is_plain = self.quirks == ModelQuirks::default()
            && self.provider.api != Api::Ollama
            && original.temperature.or(original.top_p).is_none()
            && original.reasoning_effort.is_none()
            && original.schema.is_none()
            && original.schema_hint.is_none()
            && !original.is_json_mode;
        // Thousands of twins wait for replies at once, so their histories are copied only if necessary.
        let mut request = Cow::Borrowed(original);
        if !is_plain {
            self.adapt_request(request.to_mut());
        }
        check_request_fits(self.provider, &request)?;
        Ok(request)
    }

    fn adapt_request(&mut self, request: &mut Request) {
        self.omissions.clear();
        let mut workarounds = self.quirks.workarounds.clone();
        if !self.can_enforce_format() {
            workarounds.insert(Workaround::FormatInPrompt);
        } else if !workarounds.contains(&Workaround::FormatInPrompt) && !self.shows_schema_to_model() {
            request.describe_format_in_prompt();
        }
        for workaround in workarounds {
            self.omissions.extend(workaround.rewrite_request(request));
        }
        let effort = request.reasoning_effort.take();
        let mut settings = ModelSettings {
            temperature: request.temperature,
            top_p: request.top_p,
            reasoning_effort: effort.as_deref(),
            max_output_tokens: request.max_output_tokens,
        };
        self.omissions.extend(settings.adapt_to_model(&request.model));
        request.temperature = settings.temperature;
        request.top_p = settings.top_p;
        request.reasoning_effort = settings.reasoning_effort.map(Text::from);
        if self.provider.api == Api::Ollama {
            self.adapt_to_ollama(request);
        }
    }

    fn adapt_to_ollama(&mut self, request: &mut Request) {
        if let Some(window_tokens) = self.quirks.window_tokens {
            patch_extra_body(request, json!({"options": {"num_ctx": window_tokens}}));
        }
        // Ollama takes only inline images.
        let is_url = |message: &Message| matches!(message, Message::Image(Image { source: ImageSource::Url(_), .. }));
        if request.messages.iter().any(is_url) {
            rewrite_messages(request, |message| match is_url(message) {
                true => Message::new_user(IMAGE_PLACEHOLDER),
                false => message.clone(),
            });
            self.omissions.push(Omission::Images);
        }
    }

    /// Whether the API has a field for the request's format that leaves the model able to call its tools.
    fn can_enforce_format(&self) -> bool {
        let request = self.original;
        let schema = request.schema.as_deref().or(request.schema_hint.as_deref());
        let has_tools = !request.tools.is_empty();
        match self.provider.api {
            Api::OpenAiChat if is_deepseek_api(self.provider, request) => schema.is_none(),
            Api::OpenAiChat | Api::OpenAiResponses => schema.is_none_or(|schema| schema["type"] == "object"),
            Api::Anthropic => schema.and_then(convert_for_claude).is_some(),
            Api::Gemini => !has_tools || parse_version(&request.model, "gemini-").is_none_or(|(major, _)| major >= 3),
            Api::Ollama => !has_tools,
        }
    }

    /// Servers of open models only restrict sampling to the schema, or ignore it.
    fn shows_schema_to_model(&self) -> bool {
        match self.provider.api {
            Api::OpenAiChat | Api::OpenAiResponses => parse_version(&self.original.model, "gpt-").is_some(),
            Api::Anthropic | Api::Gemini => true,
            Api::Ollama => false,
        }
    }

    /// Returns the call's reply, or `None` if it needs another request.
    pub fn accept_reply(&mut self, reply: Reply) -> Option<Reply> {
        let usage = reply.usage.unwrap_or_default();
        let is_below_limit = usage.output < self.original.max_output_tokens.into();
        let used_tokens = usage.input.saturating_add(usage.output);
        let has_filled_window = is_below_limit && used_tokens >= OLLAMA_DEFAULT_WINDOW / 2;
        if reply.finish == FinishReason::Truncated && has_filled_window && self.grow_ollama_window(used_tokens) {
            return None;
        }
        self.store_quirks();
        self.omissions.sort();
        self.omissions.dedup();
        Some(Reply { omissions: std::mem::take(&mut self.omissions), ..reply })
    }

    /// Returns `Ok` if another request may succeed where `sent` failed, and otherwise the call's error.
    pub fn handle_error(&mut self, sent: &Request, failure: SendError) -> Result<(), CallError> {
        let SendError { error, body } = failure;
        let workaround = match &error {
            CallError::TooLong(_) if self.grow_ollama_window(estimate_input_tokens(sent)) => return Ok(()),
            CallError::TooLong(_) | CallError::RateLimited { .. } | CallError::Interrupted(_) => None,
            CallError::ContentPolicy(_) | CallError::OutputLimit(_) => None,
            CallError::Blocked(_) | CallError::Unavailable { .. } => select_workaround(sent, &body),
            // A hint must never fail a call that would succeed without it, however the server words its error.
            CallError::BadSetting(_) | CallError::BadRequest(_) => {
                select_workaround(sent, &body)
                    .or((sent.schema_hint.is_some() && !body.is_empty()).then_some(Workaround::FormatInPrompt))
            }
        };
        if workaround.is_some_and(|workaround| self.quirks.workarounds.insert(workaround)) {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Raises `num_ctx` above `token_count`, unless the user chose the window or it already holds the whole call.
    fn grow_ollama_window(&mut self, token_count: u64) -> bool {
        let request = self.original;
        let has_num_ctx =
            request.extra_body.as_ref().and_then(|fields| fields.get("options")?.get("num_ctx")).is_some();
        let is_configured = has_num_ctx || self.provider.context_window.is_some();
        if self.provider.api != Api::Ollama || is_configured || request.model.ends_with("cloud") {
            return false;
        }
        let current_tokens = self.quirks.window_tokens.unwrap_or(0);
        if current_tokens >= request.compute_input_token_bound() + u64::from(request.max_output_tokens) {
            return false;
        }
        let needed_tokens = token_count.max(current_tokens).min(u32::MAX.into()) + OLLAMA_DEFAULT_WINDOW;
        self.quirks.window_tokens = Some(needed_tokens.next_power_of_two());
        true
    }

    /// Stores the quirks only after a reply has confirmed them, because an error may quote one case's text.
    fn store_quirks(&mut self) {
        // A rejected signature concerns one history, not the model.
        self.quirks.workarounds.remove(&Workaround::NoReasoning);
        if self.quirks != ModelQuirks::default() {
            let mut entries = self.cache.lock_entries();
            let stored = entries.entry(self.original.model.clone()).or_default();
            stored.workarounds.append(&mut self.quirks.workarounds);
            stored.window_tokens = stored.window_tokens.max(self.quirks.window_tokens);
        }
    }
}

fn select_workaround(sent: &Request, error_body: &[u8]) -> Option<Workaround> {
    let body = serde_json::from_slice(error_body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(error_body)));
    let body = body.get(0).unwrap_or(&body);
    let error = body.get("error").unwrap_or(body);
    let message = format!("{} {}", error["param"].as_str().unwrap_or(""), extract_error_message(error));
    Workaround::select_for_error(sent, &message)
}
