//! The single entry point for model calls: reuses a result from the journal or a replay source, or else retries until
//! the call has a final result.

use std::{sync::atomic::Ordering, time::Duration};

use forkcast_core::{CallError, Message, Reply, Request, Text};
use forkcast_journal::{CallEnd, CallIntent, CallResult, CallRole, Event, JobKind, Spend};
use forkcast_llm::{compute_retry_delay, get_retry_after};
use tracing::Instrument;

use super::{
    EffectContext,
    attempt::{AttemptResult, ModelCall},
    program_call::ProgramCallSender,
    replay_source,
};
use crate::{
    budget::ResourceUsage,
    interruption::{EffectError, Interruption, Rejection},
    models::{Model, ProgramLocation},
};

/// The maximum number of consecutive attempts while the endpoint replies to no caller. Their backoffs total about 16 s.
const MAX_ATTEMPTS: u32 = 7;
/// How many times the server errors of one request may pause a comparison. After that they block only its run.
const MAX_PAUSES: u32 = 2;

#[derive(Default)]
pub struct CallOptions {
    /// An upper bound on the input tokens, if the caller knows a tighter one than the request's byte count.
    pub input_bound: Option<u64>,
    /// The number of turns of the run's cap to leave for the following nodes.
    pub reserved_turns: u64,
    /// The working directory and environment, for a model that is a local program.
    pub process_context: Option<ProgramLocation>,
    /// The user set no `max_output_tokens`, so the request's limit may be lowered to one that the provider accepts.
    pub has_default_output_limit: bool,
    /// A rendering of the conversation before a fork. The journal has those messages, so the call's record omits it.
    pub unrecorded_text: Option<forkcast_core::Text>,
}

impl EffectContext {
    /// Whether the call `name` has a recorded result, or the job is a replay, so that no request will be sent.
    pub fn has_call_result(&self, name: &str) -> bool {
        self.get_resources().replayed.is_some() || self.get_recorded_call(&self.build_key(name)).is_some()
    }

    /// Returns the reply to `request`, recorded under the effect `name`.
    pub async fn call_model(
        &self,
        name: &str,
        role: CallRole,
        request: &Request,
        options: &CallOptions,
    ) -> Result<Reply, EffectError> {
        let key = self.build_key(name);
        let end = match self.get_recorded_call(&key) {
            Some(end) => end,
            None => {
                let mut intent = build_call_intent(role, request);
                if let Some(text) = options.unrecorded_text.as_deref().filter(|text| !text.is_empty())
                    && let Some(Message::User(prompt)) = intent.latest.first_mut()
                {
                    *prompt = prompt.replacen(text, "[The messages before the fork.]\n", 1).into();
                }
                self.copy_replayed_calls(name);
                match self.reuse_source_call(&key, &intent, request, options.reserved_turns)? {
                    Some(end) => end,
                    None if self.get_config().get_model(&request.model).is_recorded() => {
                        let model = self.get_services().get_model_client(&request.model);
                        (Box::pin(self.call_recorded_provider(name, &model, &intent, request, options)).await)
                            .inspect_err(|interruption| self.get_services().pause_unless_local(interruption))?
                    }
                    None => (self.call_until_final(&key, &intent, request, options, None).await)
                        .inspect_err(|interruption| self.get_services().pause_unless_local(interruption))?,
                }
            }
        };
        match end {
            CallEnd::Answered(reply) => Ok(reply),
            CallEnd::TooLong(cause) => Err(EffectError::ContextTooLong(cause)),
            CallEnd::Exhausted(exhaustion) => Err(EffectError::Exhausted(exhaustion)),
            CallEnd::Rejected(cause)
            | CallEnd::BadRequest(cause)
            | CallEnd::Postponed(cause)
            | CallEnd::Lost(cause) => Err(EffectError::Failed(cause)),
        }
    }

    pub(super) fn get_recorded_call(&self, key: &str) -> Option<CallEnd> {
        Some(self.get_effect_log().effects.get(key)?.call.as_ref()?.end.clone())
    }

    fn reuse_source_call(
        &self,
        key: &Text,
        intent: &CallIntent,
        request: &Request,
        reserved_turns: u64,
    ) -> Result<Option<CallEnd>, Interruption> {
        let Some(source) = &self.shared.replay_source else { return Ok(None) };
        let source_call =
            source.get_effect(key).and_then(|effect| Some((effect.intent.as_ref()?, effect.call.as_ref()?)));
        let is_same_request = |source_intent: &CallIntent| {
            let spec = &self.get_config().spec;
            let replayed = &self.get_resources().replayed;
            source_intent.digest == intent.digest
                || replayed
                    .as_ref()
                    .is_some_and(|replayed| replayed.differs_only_in_model(source_intent, request, &spec.models))
        };
        let (source_intent, result) = match source_call {
            Some((source_intent, result)) if is_same_request(source_intent) => (source_intent, result),
            Some((source_intent, _)) if source.is_replay => {
                return Err(replay_source::build_request_divergence_error(key, source_intent, intent));
            }
            None if source.is_replay => return Err(replay_source::build_missing_result_error(key)),
            _ => return Ok(None),
        };
        let fits_caps = || {
            !matches!(result.end, CallEnd::Exhausted(_))
                && self.meter.has_capacity_for(result.get_run_charge(), reserved_turns)
        };
        if !source.is_replay && !fits_caps() {
            return Ok(None);
        }
        self.meter.add_usage(ResourceUsage {
            spend: result.get_run_charge(),
            time: Duration::from_millis(result.latency_ms),
        });
        self.append_event(key, Event::CallStarted(CallIntent { reserved: Spend::default(), ..source_intent.clone() }));
        self.append_event(key, Event::CallFinished(CallResult { borrowed: true, ..result.clone() }));
        Ok(Some(result.end.clone()))
    }

    /// `program` sends the request in place of the model's client, if the call is a recorded program's.
    pub(super) async fn call_until_final(
        &self,
        key: &Text,
        intent: &CallIntent,
        request: &Request,
        options: &CallOptions,
        program: Option<&ProgramCallSender>,
    ) -> Result<CallEnd, Interruption> {
        let (services, model) = (self.get_services(), self.get_services().get_model_client(&request.model));
        if !model.info.is_priced() && (self.meter.has_cost_cap() || self.get_config().spec.budget.requires_prices()) {
            return Err(Interruption::Paused(model.info.format_missing_price_error()));
        }
        if model.info.is_program() {
            self.require_consent()?;
        }
        let mut output_limit = request.max_output_tokens;
        if options.has_default_output_limit {
            output_limit = output_limit.min(model.accepted_output_limit.load(Ordering::Relaxed));
        }
        let mut call = ModelCall {
            scope: self,
            key,
            intent,
            model: &model,
            request,
            options,
            program,
            output_limit,
            paused: None,
        };
        let (mut failure_count, mut previous_success_count) = (0, 0);
        loop {
            let (error, success_count) = match call.run_attempt().instrument(call.create_span()).await? {
                AttemptResult::Final(end) => return Ok(end),
                AttemptResult::Retry { error, success_count } => (error, success_count),
                AttemptResult::Continue(paused) => {
                    call.paused = Some(paused);
                    failure_count = 0;
                    continue;
                }
                AttemptResult::LowerOutputLimit(limit) => {
                    call.output_limit = limit;
                    continue;
                }
            };
            let is_only_busy = matches!(error, CallError::RateLimited { .. }) && success_count > previous_success_count;
            (failure_count, previous_success_count) = (if is_only_busy { 1 } else { failure_count + 1 }, success_count);
            let backoff = compute_retry_delay(failure_count, get_retry_after(&error));
            let Some(backoff) = backoff.filter(|_| failure_count < MAX_ATTEMPTS) else {
                return Err(self.classify_outage(key, &model, &error));
            };
            Box::pin(services.run_until_paused(tokio::time::sleep(backoff))).await?;
        }
    }

    /// Returns the interruption for a call that keeps failing. A server can fail on a single request, in which case
    /// pausing the job again would never get past it.
    fn classify_outage(&self, key: &str, model: &Model, error: &CallError) -> Interruption {
        let failure_count = self.get_effect_log().effects.get(key).map_or(0, |effect| effect.failed_attempt_count);
        let is_compared = self.get_config().spec.kind != JobKind::Run && self.get_run_id().is_some();
        if is_compared && failure_count >= MAX_PAUSES * MAX_ATTEMPTS && !matches!(error, CallError::RateLimited { .. })
        {
            let is_repeated = model.has_answered.load(Ordering::Relaxed);
            return Interruption::Rejected(Rejection { cause: error.to_string(), is_repeated, is_server_error: true });
        }
        Interruption::Paused(format!("`{}` is not answering: {error}. Resume when it is back", model.info.name))
    }
}

fn build_call_intent(role: CallRole, request: &Request) -> CallIntent {
    let latest_messages = request.messages.iter().rev().take_while(|message| !matches!(message, Message::Assistant(_)));
    let earlier_count = request.messages.len() - latest_messages.count();
    CallIntent {
        role,
        model: request.model.clone(),
        reserved: Spend::default(),
        digest: request.compute_digest(),
        system: request.system.clone(),
        earlier: earlier_count,
        latest: request.messages.iter_from(earlier_count).cloned().collect(),
    }
}
