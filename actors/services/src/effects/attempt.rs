//! One request: wait for the provider, reserve, record the intent, send, record the result.

use std::{sync::atomic::Ordering, time::Duration};

use forkcast_core::{CallError, FinishReason, Message, Reply, Request, Text, Usage};
use forkcast_journal::{CallEnd, CallIntent, CallResult, CapExhaustion, Event, JobKind, Spend};
use forkcast_llm::{build_continuation_request, compute_rate_limit_delay, discard_continuation, get_retry_after};
use tokio_util::sync::DropGuard;
use tracing::Span;

use super::{
    EffectContext, call::CallOptions, continuation::PausedCall, program_call::ProgramCallSender, to_milliseconds,
};
use crate::{
    budget::{Reservation, ReservationGuard, ReservationRequest, ResourceUsage, Timer},
    chaos::exit_at_fail_point,
    interruption::{Interruption, Rejection},
    models::{Model, trace_cap_exhaustion, trace_error, trace_reply},
    rate_limiter::{Permit, RequestOutcome},
};

pub(super) struct ModelCall<'a> {
    pub scope: &'a EffectContext,
    pub key: &'a Text,
    pub intent: &'a CallIntent,
    pub model: &'a Model,
    pub request: &'a Request,
    pub options: &'a CallOptions,
    /// Set for a recorded program's call.
    pub program: Option<&'a ProgramCallSender>,
    /// At most the request's `max_output_tokens`. See the `output_limit` module.
    pub output_limit: u32,
    /// Set while the provider has paused the reply.
    pub paused: Option<Box<PausedCall>>,
}

pub(super) enum AttemptResult {
    Final(CallEnd),
    Retry {
        error: CallError,
        success_count: u64,
    },
    /// The provider rejected the default output limit. The next attempt uses this value.
    LowerOutputLimit(u32),
    /// The provider paused the reply. The next attempt requests the rest.
    Continue(Box<PausedCall>),
}

/// The resources held by an in-flight request. Dropping it settles the reservations and then releases the permit.
struct AdmittedRequest<'a> {
    reservation: Reservation,
    run_reservation: ReservationGuard<'a>,
    permit: Permit,
    warm_up_guard: Option<DropGuard>,
    /// The request, if a cap lowered its output limit or it continues a paused reply.
    lowered_request: Option<Box<Request>>,
}

type SendResult = Result<Result<Reply, CallError>, CapExhaustion>;

impl<'a> ModelCall<'a> {
    /// Makes one attempt. Thousands of these futures wait for replies at once, so the other awaited futures are boxed
    /// to keep it small.
    pub async fn run_attempt(&self) -> Result<AttemptResult, Interruption> {
        let scope = self.scope;
        let mut admitted = match Box::pin(self.acquire_admission()).await? {
            Ok(admitted) => admitted,
            Err(exhaustion) => {
                let end = CallEnd::Exhausted(exhaustion);
                self.record_unsent_attempt(&end);
                return Ok(AttemptResult::Final(end));
            }
        };
        let mut timer = scope.meter.start_timer();
        let outcome = self.send_request(&mut admitted, &mut timer).await;
        if self.model.info.is_program() && self.options.process_context.is_some() {
            scope.sync_mirror().await?;
        }
        exit_at_fail_point("after-call");
        scope.inject_panic(self.key, "before the result");
        let (result, next) = self.settle_attempt(outcome, &mut timer, &mut admitted);
        // Before the reservation settles, so that the journal never shows more reserved than the cap allows.
        if self.program.is_some() {
            // A program acts on its reply without recording an intent, which would sync the result.
            Box::pin(scope.commit_event(self.key, Event::CallFinished(result))).await?;
        } else {
            scope.append_event(self.key, Event::CallFinished(result));
        }
        scope.inject_panic(self.key, "after the result");
        next
    }

    /// Records a final `end` that took no request. The run is charged for the parts of a paused reply.
    fn record_unsent_attempt(&self, end: &CallEnd) {
        let mut result = self.build_result(end, Spend::default(), Duration::ZERO);
        if let Some(paused) = &self.paused {
            result.run_spend = Some(Box::new(paused.run_spend));
            result.latency_ms = to_milliseconds(paused.latency);
            self.scope.meter.add_usage(ResourceUsage { spend: result.get_run_charge(), time: Duration::ZERO });
        }
        self.scope.append_event(self.key, Event::CallStarted(self.intent.clone()));
        self.scope.append_event(self.key, Event::CallFinished(result));
    }

    async fn acquire_admission(&self) -> Result<Result<Box<AdmittedRequest<'a>>, CapExhaustion>, Interruption> {
        let Self { scope, key, intent, model, request, options, program, output_limit, .. } = *self;
        let paused = self.paused.as_deref();
        let services = scope.get_services();
        let mut warm_up_guard = None;
        if model.info.is_remote() && program.is_none() && !scope.shared.has_called.swap(true, Ordering::Relaxed) {
            warm_up_guard = services.run_until_paused(model.warm_ups.wait_for_warm_up(request)).await?;
        }
        let permit = services.run_until_paused(services.acquire_permit(model)).await??;
        permit.inject_limiter_panic(&scope.get_resources().chaos);
        // A continuation may bill the output so far as input.
        let earlier_output = paused.map_or(0, PausedCall::count_output_tokens);
        let job_request = model.build_reservation_request(
            options.input_bound.unwrap_or_else(|| request.compute_input_token_bound()) + earlier_output,
            u64::from(output_limit).saturating_sub(earlier_output) as u32,
        );
        let run_request = paused.map_or(job_request, |paused| paused.extend_run_reservation(job_request));
        let reserve_run_budget = async {
            scope.meter.check_time().and(scope.meter.reserve_spend(run_request, options.reserved_turns).await)
        };
        let run_reservation = match services.run_until_paused(reserve_run_budget).await? {
            Ok(run_reservation) => run_reservation,
            Err(exhaustion) => return Ok(Err(exhaustion)),
        };
        let job_request = ReservationRequest { output_tokens: run_reservation.granted.output_tokens, ..job_request };
        let mut reservation = services.run_until_paused(services.budget.reserve_spend(job_request)).await??;
        let (reserved, max_output_tokens) = (reservation.granted.to_spend(), reservation.granted.output_tokens);
        scope.inject_panic(key, "before the intent");
        // From here until a result is recorded, the call is in doubt. Its reservation is charged to the job, not to the
        // run.
        reservation.spend = reserved;
        scope.commit_event(key, Event::CallStarted(CallIntent { reserved, ..intent.clone() })).await?;
        scope.inject_panic(key, "after the intent");
        exit_at_fail_point("before-call");
        let lowered_request = match paused {
            Some(paused) => Some(Box::new(build_continuation_request(request, &paused.reply, max_output_tokens))),
            None => (max_output_tokens < request.max_output_tokens)
                .then(|| Box::new(Request { max_output_tokens, ..request.clone() })),
        };
        Ok(Ok(Box::new(AdmittedRequest { reservation, run_reservation, permit, warm_up_guard, lowered_request })))
    }

    async fn send_request(&self, admitted: &mut AdmittedRequest<'_>, timer: &mut Timer<'_>) -> SendResult {
        let run = self.scope.get_run_id();
        if let Some(failure) = self.scope.get_resources().chaos.inject_provider_failure(run, self.key) {
            return Ok(Err(failure));
        }
        let mut on_text = |text: &str| {
            admitted.warm_up_guard.take();
            self.scope.get_resources().options.on_text.iter().for_each(|observe| observe(run, self.key, text));
        };
        let request = admitted.lowered_request.as_deref().unwrap_or(self.request);
        if let Some(program) = self.program {
            let paused_reply = self.paused.as_ref().map(|paused| &paused.reply);
            return timer.run_within_caps(Box::pin(program.send_request(self.model, request, paused_reply))).await;
        }
        let sending = Box::pin(self.model.complete_request(
            request,
            self.options.process_context.as_ref(),
            &self.scope.get_resources().secrets,
            &mut on_text,
        ));
        timer.run_within_caps(sending).await
    }

    /// Sets what the reservations are charged. Returns the result to record, and the next action.
    fn settle_attempt(
        &self,
        outcome: SendResult,
        timer: &mut Timer,
        admitted: &mut AdmittedRequest,
    ) -> (CallResult, Result<AttemptResult, Interruption>) {
        let AdmittedRequest { reservation, run_reservation, permit, .. } = admitted;
        let reserved = reservation.granted.to_spend();
        let (mut next, cut_off) = (None, outcome.is_err());
        let run_spend = self.measure_run_spend(&outcome, reserved);
        let paused = self.paused.as_deref();
        let total_run_spend = |spend: Spend| {
            let latest = run_spend.unwrap_or(spend);
            paused.map_or(latest, |paused| paused.add_run_spend(latest))
        };
        let total_latency = timer.get_latency() + paused.map_or(Duration::ZERO, |paused| paused.latency);
        let (end, spend) = match outcome {
            Err(exhaustion) => {
                trace_cap_exhaustion();
                (CallEnd::Exhausted(exhaustion), reserved)
            }
            Ok(Ok(mut reply)) => {
                self.detect_default_limit_truncation(&mut reply);
                permit.outcome = RequestOutcome::Succeeded;
                self.model.has_answered.store(true, Ordering::Relaxed);
                trace_reply(&reply);
                let spend = reply.usage.map_or(reserved, |usage| self.model.measure_spend(&usage));
                let mut reply = self.join_reply(reply);
                let end = match (reply.finish, reservation.lowered_by, run_reservation.truncation_error.take()) {
                    _ if self.can_continue_reply(&reply) => {
                        timer.charge_time();
                        next = Some(Ok(AttemptResult::Continue(Box::new(PausedCall {
                            reply,
                            request_count: self.count_reply_parts(),
                            run_spend: total_run_spend(spend),
                            latency: total_latency,
                        }))));
                        CallEnd::Postponed("the provider paused the reply, and the next request continues it".into())
                    }
                    (FinishReason::Truncated, Some(cap), _) => {
                        next = Some(Err(cap.into_interruption()));
                        CallEnd::Postponed(format!("cut short by the job's {cap}").into())
                    }
                    (FinishReason::Truncated, None, Some(exhaustion)) => CallEnd::Exhausted(exhaustion),
                    _ => {
                        discard_continuation(&mut reply);
                        CallEnd::Answered(reply)
                    }
                };
                (end, spend)
            }
            Ok(Err(error)) => {
                trace_error(&error);
                if matches!(error, CallError::RateLimited { .. }) {
                    permit.outcome = RequestOutcome::RateLimited(compute_rate_limit_delay(get_retry_after(&error)));
                }
                let spend = if matches!(error, CallError::Interrupted(_)) { reserved } else { Spend::EMPTY_TURN };
                let end;
                (end, next) = self.handle_error(error, permit.success_count);
                // The program gets the error, and does its own retrying.
                next.take_if(|_| self.program.is_some_and(ProgramCallSender::has_error_for_program));
                (end, spend)
            }
        };
        let (run_spend, latency) = if paused.is_some() && end.is_final() {
            (Some(total_run_spend(spend)), total_latency)
        } else {
            (run_spend, timer.get_latency())
        };
        let run_spend = run_spend.filter(|run_spend| *run_spend != spend || spend.cached_tokens > 0).map(Box::new);
        let has_response = next.is_none() && !matches!(end, CallEnd::Exhausted(_));
        let response = self.program.filter(|_| has_response).and_then(ProgramCallSender::encode_response);
        let result = CallResult { cut_off, run_spend, response, ..self.build_result(&end, spend, latency) };
        (run_reservation.spend, reservation.spend) = (result.get_run_charge(), spend);
        if end.is_final() {
            timer.charge_time();
        }
        (result, next.unwrap_or(Ok(AttemptResult::Final(end))))
    }

    /// Returns the `CallEnd` to record for `error`, and the next action, or `None` if that end is final.
    fn handle_error(
        &self,
        error: CallError,
        success_count: u64,
    ) -> (CallEnd, Option<Result<AttemptResult, Interruption>>) {
        let cause = Text::from(error.to_string());
        if let Some(limit) = self.lower_output_limit(&error) {
            return (CallEnd::Postponed(cause), Some(Ok(AttemptResult::LowerOutputLimit(limit))));
        }
        match error {
            CallError::TooLong(_) => (CallEnd::TooLong(cause), None),
            CallError::ContentPolicy(_) => (CallEnd::Rejected(cause), None),
            CallError::BadRequest(message) => match self.classify_bad_request(message) {
                Some(interruption) => (CallEnd::BadRequest(cause), Some(Err(interruption))),
                None => (CallEnd::Rejected(cause), None),
            },
            // Such an error may only quote one case's text, so it must not prevent the other runs from finishing.
            CallError::BadSetting(message) => {
                let interruption = self.classify_bad_request(message.clone()).unwrap_or(Interruption::Paused(message));
                (CallEnd::BadRequest(cause), Some(Err(interruption)))
            }
            CallError::Blocked(message) | CallError::OutputLimit(message) => {
                (CallEnd::Postponed(cause), Some(Err(Interruption::Paused(message))))
            }
            CallError::Interrupted(_) => {
                (CallEnd::Lost(cause), Some(Ok(AttemptResult::Retry { error, success_count })))
            }
            CallError::RateLimited { .. } | CallError::Unavailable { .. } => {
                (CallEnd::Postponed(cause), Some(Ok(AttemptResult::Retry { error, success_count })))
            }
        }
    }

    /// Returns the interruption for a bad request, or `None` if the failure cannot affect a twin's scores: a plain run
    /// has none, and a failed judge, simulator or classifier leaves its run unscored or its message unlabelled.
    fn classify_bad_request(&self, cause: String) -> Option<Interruption> {
        let is_repeated = self.scope.get_effect_log().effects.get(self.key).is_some_and(|effect| effect.was_rejected);
        if self.scope.get_config().spec.kind == JobKind::Run {
            None
        } else if self.intent.role.is_under_test() {
            Some(Interruption::Rejected(Rejection { cause, is_repeated, is_server_error: false }))
        } else if is_repeated || self.model.has_answered.load(Ordering::Relaxed) {
            None
        } else {
            Some(Interruption::Paused(format!(
                "{cause}. It has answered no request yet: repair the provider, and resume"
            )))
        }
    }

    /// What a twin is charged for a call, whatever the provider's cache held. Where the provider reported no usage, its
    /// tokens are bounded by the bytes that were sent and received, and its cost is unknown.
    fn measure_run_spend(&self, outcome: &SendResult, reserved: Spend) -> Option<Spend> {
        if self.scope.get_config().spec.kind == JobKind::Run || self.model.info.is_program() {
            return None;
        }
        let build_bounded_spend =
            |output| Spend::from_usage(&Usage { input: reserved.input_tokens, output, ..Usage::default() }, None);
        match outcome {
            Ok(Ok(Reply { usage: Some(usage), .. })) => Some(self.model.measure_run_spend(usage)),
            Ok(Ok(reply)) => {
                let reply_bound = Message::Assistant(reply.message.clone()).compute_token_bound();
                Some(build_bounded_spend(reply_bound.min(reserved.output_tokens)))
            }
            Ok(Err(_)) => None,
            Err(_) => Some(build_bounded_spend(0)),
        }
    }

    fn build_result(&self, end: &CallEnd, spend: Spend, latency: Duration) -> CallResult {
        let (role, latency_ms) = (self.intent.role, to_milliseconds(latency));
        CallResult { role, latency_ms, ..CallResult::new(end.clone(), spend) }
    }

    /// Creates a span that follows OpenTelemetry's GenAI conventions. It holds no message text.
    pub fn create_span(&self) -> Span {
        self.model.create_call_span(&self.scope.span, self.intent.role, self.request, self.output_limit)
    }
}
