//! A conversation with one model: builds each request and validates each reply.

mod compaction;

use compaction::compact_messages;
use forkcast_core::{
    AssistantMessage, CallSettings, FinishReason, Message, OnLength, Request, SharedPrefixVec, Text, validate_reply,
};
use forkcast_journal::{CallRole, Event, JobKind, RunFault, ThreadUpdate, TokenMeasurement};
use forkcast_pipeline::{JobConfig, NO_MODEL_MESSAGE};
use forkcast_services::{CallOptions, EffectContext, EffectError, Interruption};

/// Fraction of a known context window above which the conversation is compacted. Some servers silently drop the start
/// of a long prompt.
const MAX_WINDOW_FRACTION: f64 = 0.85;

pub struct Chat {
    pub request: Request,
    pub options: CallOptions,
    /// Whether the latest reply was truncated and `on_length` accepted it.
    pub was_truncated: bool,
    role: CallRole,
    on_length: OnLength,
    /// Whether a truncated reply voids the run. True if the output limit is forkcast's default and not the user's
    /// choice.
    truncation_voids_run: bool,
    context_window: Option<u64>,
    measured: Option<TokenMeasurement>,
    /// How many leading messages the journal's thread already has; `None` once compaction rewrote them.
    stored_message_count: Option<usize>,
}

/// A saved state of a conversation, for `Chat::restore_checkpoint`.
pub struct ChatCheckpoint {
    messages: SharedPrefixVec<Message>,
    measured: Option<TokenMeasurement>,
    stored_message_count: Option<usize>,
}

impl Chat {
    /// `settings` must already be resolved.
    pub fn new(
        config: &JobConfig,
        settings: &CallSettings,
        role: CallRole,
        system: Text,
    ) -> Result<Self, Interruption> {
        let name = settings.model.clone().ok_or_else(|| Interruption::Paused(NO_MODEL_MESSAGE.into()))?;
        let model = config.get_model(&name);
        let spec = &config.spec;
        let output_limit = config.get_output_limit(&model, settings, role);
        let has_default_output_limit = output_limit.is_default;
        let mut request = Request {
            model: name,
            system,
            max_output_tokens: output_limit.tokens,
            temperature: settings.temperature,
            reasoning_effort: settings.reasoning_effort.clone(),
            extra_body: settings.extra_body.clone(),
            // Other roles reply in a format of forkcast's own.
            schema: settings.schema.clone().filter(|_| matches!(role, CallRole::Pipeline | CallRole::Bot)),
            ..Request::default()
        };
        if !model.is_remote() {
            request.describe_format_in_prompt();
        }
        let (on_length, window) = (settings.on_length.unwrap_or_default(), model.get_context_window());
        // A replay copies the runs that truncation voided in its source job.
        let truncation_voids_run =
            has_default_output_limit && role.is_under_test() && spec.kind != JobKind::Run && spec.replay.is_none();
        Ok(Self {
            request,
            options: CallOptions { has_default_output_limit, ..CallOptions::default() },
            truncation_voids_run,
            was_truncated: false,
            role,
            on_length,
            context_window: window,
            measured: None,
            stored_message_count: Some(0),
        })
    }

    /// Replaces the conversation with `messages`, a history that the journal already stores.
    pub fn load_history(&mut self, messages: SharedPrefixVec<Message>, measured: Option<TokenMeasurement>) {
        (self.stored_message_count, self.measured) = (Some(messages.len()), measured);
        self.request.messages = messages;
    }

    pub fn push_message(&mut self, message: Message) {
        self.request.messages.push(message);
    }

    pub fn create_checkpoint(&self) -> ChatCheckpoint {
        ChatCheckpoint {
            messages: self.request.messages.clone(),
            measured: self.measured,
            stored_message_count: self.stored_message_count,
        }
    }

    pub fn restore_checkpoint(&mut self, checkpoint: &ChatCheckpoint) {
        self.request.messages.clone_from(&checkpoint.messages);
        (self.measured, self.stored_message_count) = (checkpoint.measured, checkpoint.stored_message_count);
    }

    /// Makes one model call and appends the reply to the conversation. An empty or refused reply is a failure, as are a
    /// truncated one unless `on_length` accepts it, and a final one that does not match the request's schema.
    pub async fn run_turn(&mut self, scope: &EffectContext, name: &str) -> Result<AssistantMessage, EffectError> {
        let basis = self.hash_request_prefix();
        self.was_truncated = false;
        self.options.input_bound = self.measured.filter(|measured| measured.basis == basis).map(|measured| {
            let added_tokens: u64 =
                self.request.messages.iter_from(measured.messages).map(Message::compute_token_bound).sum();
            measured.tokens + added_tokens
        });
        let reply = scope.call_model(name, self.role, &self.request, &self.options).await?;
        self.measured = reply.usage.map(|usage| TokenMeasurement {
            basis,
            messages: self.request.messages.len(),
            tokens: usage.input,
        });
        let mut message = reply.message;
        self.was_truncated = reply.finish == FinishReason::Truncated && self.on_length == OnLength::Accept;
        match reply.finish {
            FinishReason::Refused => return Err(EffectError::Failed("the model refused to answer".into())),
            FinishReason::Truncated if self.truncation_voids_run => {
                let cause = format!(
                    "a reply of `{}` was cut at the default output limit, so the run has no score. Set \
                     `max_output_tokens`: higher to give the model room, or to any value to have a cut reply scored",
                    self.request.model
                );
                return Err(Interruption::Void(RunFault::DefaultOutputLimit, cause).into());
            }
            FinishReason::Truncated if self.on_length == OnLength::Fail => {
                let limit = self.request.max_output_tokens;
                let cause = format!(
                    "the reply was cut at {limit} tokens. Raise `max_output_tokens`, or set `on_length` to \"accept\""
                );
                return Err(EffectError::Failed(cause.into()));
            }
            // A truncated tool call must not be executed.
            FinishReason::Truncated => message.tool_calls.clear(),
            FinishReason::Complete => {}
        }
        if message.tool_calls.is_empty() && message.text.trim().is_empty() {
            return Err(EffectError::Failed("the model's reply was empty".into()));
        }
        let mut reply = message.clone();
        if let Some(schema) = self.request.schema.as_ref().filter(|_| reply.tool_calls.is_empty()) {
            let json =
                validate_reply(schema, &message.text).map_err(|cause| EffectError::Failed(cause.to_string().into()))?;
            reply.text = json.into();
        }
        self.push_message(Message::Assistant(message));
        Ok(reply)
    }

    /// Like `run_turn`, but compacts the conversation and retries if it exceeds the model's context window.
    pub async fn run_turn_with_compaction(
        &mut self,
        scope: &EffectContext,
        name: &str,
    ) -> Result<AssistantMessage, EffectError> {
        let nearly_full = self
            .context_window
            .zip(self.measured)
            .is_some_and(|(window, measured)| measured.tokens as f64 > window as f64 * MAX_WINDOW_FRACTION);
        if nearly_full {
            self.compact_history(scope, name);
        }
        let mut name = name.to_owned();
        loop {
            match self.run_turn(scope, &name).await {
                Err(EffectError::ContextTooLong(cause)) => {
                    name.push('c');
                    if !self.compact_history(scope, &name) {
                        return Err(EffectError::ContextTooLong(cause));
                    }
                }
                result => return result,
            }
        }
    }

    pub fn into_update(self, key: Text) -> ThreadUpdate {
        let messages = Some(self.request.messages.iter_from(self.stored_message_count.unwrap_or(0)).cloned().collect());
        ThreadUpdate { key, replaces: self.stored_message_count.is_none(), messages, measured: self.measured }
    }

    /// Compacts the conversation. Returns whether it became shorter.
    fn compact_history(&mut self, scope: &EffectContext, next_call: &str) -> bool {
        let mut messages = self.request.messages.iter().cloned().collect();
        let Some(dropped_messages) = compact_messages(&mut messages) else { return false };
        (self.request.messages, self.stored_message_count, self.measured) = (messages.into(), None, None);
        if !scope.has_call_result(next_call) {
            scope.record_event(next_call, Event::ThreadCompacted { dropped_messages });
        }
        true
    }

    fn hash_request_prefix(&self) -> u64 {
        let Request { model, system, tools, schema, .. } = &self.request;
        let basis = Request {
            model: model.clone(),
            system: system.clone(),
            tools: tools.clone(),
            schema: schema.clone(),
            ..Request::default()
        };
        // 32 bits are enough: the hash is stored with every step and compared with only one other.
        basis.compute_digest() >> 32
    }
}
