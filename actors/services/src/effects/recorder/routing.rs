//! Answers each request of a program: from the fork's source, from this run's journal, with the twin's `reply`, or live.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use forkcast_core::{AssistantMessage, Reply, Text, Usage};
use forkcast_journal::{CallEnd, CallResult, Event, ProgramCallState, ProgramEvent, ProgramResponse, RunFault, Spend};
use forkcast_proxy::{
    DeliveryOutcome, PathMapping, ProgramConnection, ProgramRequest, ProxyEvent, RecordedResponse, RequestKey,
    Responder, ResponseOrigin, Route,
};
use forkcast_tools::workspace::replace_path;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    ProgramSource, RecorderMessage,
    session::{InFlightCall, PendingRequest, RecorderSession, StopCause},
};
use crate::{
    effects::program_call::{LiveCall, LiveCallResult, convert_translation_error},
    interruption::{EffectError, Interruption},
};

/// How long an unknown request waits for the program to repeat the calls that this run has recorded.
const RESUME_TIMEOUT: Duration = Duration::from_secs(3);
/// The model that the journal names for a twin's `reply`.
const REPLY_MODEL: &str = "twin/reply";

impl RecorderSession {
    pub fn handle_proxy_event(&mut self, event: ProxyEvent) {
        self.record_activity();
        match event {
            ProxyEvent::Refused(error) => drop(self.first_refusal.get_or_insert(error)),
            ProxyEvent::Call(_, responder) if self.stop_cause.is_some() => self.ignored_requests.push(responder),
            ProxyEvent::Call(request, responder) => {
                let request = self.canonicalize_request(request);
                let secrets = &self.scope.get_resources().secrets;
                let redacted = self.redactor.redact_request(&request, &|json| secrets.redact_json(json));
                let key = self.matcher.compute_key(&redacted);
                let routed = self.route_request(PendingRequest { request, redacted, key, responder });
                self.stop_on_interruption(routed);
                self.release_deferred_requests();
            }
        }
    }

    fn stop_on_interruption(&mut self, result: Result<(), Interruption>) {
        if let Err(interruption) = result {
            self.stop_program(StopCause::Interrupted(interruption));
        }
    }

    fn route_request(&mut self, pending: PendingRequest) -> Result<(), Interruption> {
        let key = pending.key;
        let is_model_call = pending.request.get_route() != Route::Metadata;
        if let Some(index) = self.source_calls.take_answer(key).or_else(|| self.source_calls.find_failure(key)) {
            return self.replay_call(ResponseOrigin::Replayed, index, pending);
        }
        let is_replay = matches!(self.execution.source, ProgramSource::Replay(_));
        if !self.execution.source.allows_live_calls() && (is_model_call || is_replay) {
            let is_unanswered =
                |&index: &usize| self.source_calls.calls[index].call.state == ProgramCallState::Unanswered;
            if !self.source_calls.get_indexes(key).iter().any(is_unanswered) {
                return Err(self.build_source_divergence(pending));
            }
            self.ignored_requests.push(pending.responder);
            let next_pending = self.source_calls.iter_pending().next();
            return match next_pending {
                None if is_replay => Err(self.build_divergence("the recording stopped before this call had a reply")),
                None => {
                    self.stop_program(StopCause::Verified);
                    Ok(())
                }
                Some(_) => Ok(()),
            };
        }
        if is_model_call && self.first_live_call.is_none() {
            if self.source_calls.get_indexes(key).is_empty() {
                match &self.execution.source {
                    // A program may go on after the last recorded call, if an error ended the recording.
                    ProgramSource::Fork(prefix) if self.call_count < prefix.count_steps() => {
                        return Err(self.build_source_divergence(pending));
                    }
                    _ => self.skip_source_calls(),
                }
            }
            self.first_live_call = Some(self.call_count + 1);
        }
        let is_fork_point = self.is_fork_point(&pending);
        let reply = self.reply.take_if(|_| is_fork_point);

        // An error that the program survived is replayed, since the calls after it depend on it.
        let find_survived_failure = |session: &Self| {
            let index = session.own_calls.find_failure(key)?;
            session.own_calls.iter_pending().any(|pending_index| pending_index > index).then_some(index)
        };
        if let Some(index) = self.own_calls.take_answer(key).or_else(|| find_survived_failure(self)) {
            return self.replay_call(ResponseOrigin::Live, index, pending);
        }
        if !is_model_call {
            self.fetch_metadata(pending);
        } else if let Some(text) = reply {
            self.send_twin_reply(text, pending)?;
        } else if self.own_calls.get_indexes(key).is_empty() && self.own_calls.iter_pending().next().is_some() {
            self.deferred_requests.push(pending);
        } else {
            self.start_live_call(pending);
        }
        Ok(())
    }

    /// Whether `pending`, which no shared call answers, is the call that a twin's `reply` stands in for.
    fn is_fork_point(&self, pending: &PendingRequest) -> bool {
        let indexes = self.source_calls.get_indexes(pending.key);
        let is_at_step = match &self.execution.source {
            // Another branch of the program may be the first to go live.
            ProgramSource::Fork(prefix) if prefix.step <= prefix.count_steps() => {
                indexes.iter().any(|&index| self.source_calls.get_call_number(index) == prefix.step)
            }
            _ => true,
        };
        is_at_step && matches!(pending.request.get_route(), Route::Generate(_))
    }

    /// Stops replaying the source, for a changed program whose requests have begun to differ.
    fn skip_source_calls(&mut self) {
        self.skipped_calls = self.source_calls.iter_pending().collect();
        for entry in &mut self.source_calls.calls {
            entry.is_shared = false;
            if std::mem::take(&mut entry.is_pending) {
                self.delivery.skip_response(entry.call.completion_index);
            }
        }
    }

    fn build_source_divergence(&mut self, pending: PendingRequest) -> Interruption {
        let difference = self.source_calls.describe_difference(&pending.redacted, &mut self.matcher);
        self.ignored_requests.push(pending.responder);
        self.build_divergence(&difference)
    }

    /// The interruption for a program that does not repeat its source's calls.
    pub fn build_divergence(&self, cause: &str) -> Interruption {
        match self.execution.source {
            ProgramSource::Replay(_) => Interruption::Diverged(format!("the replay diverged: {cause}")),
            ProgramSource::Check(_) => {
                Interruption::Diverged(format!("the program does not repeat its recording, so no twin ran: {cause}"))
            }
            _ => Interruption::Void(RunFault::Diverged, format!("the program did not repeat its recording: {cause}")),
        }
    }

    /// Sends the deferred requests once no recorded call is pending. If the program does not make those calls, it has
    /// diverged, and going on would pay for them again.
    pub fn release_deferred_requests(&mut self) {
        let Some(first) = self.deferred_requests.first().filter(|_| self.stop_cause.is_none()) else { return };
        if self.own_calls.iter_pending().next().is_some() {
            if self.last_request_at.elapsed() < RESUME_TIMEOUT {
                return;
            }
            // Another branch of a concurrent program may still be in a slow tool.
            if !self.own_calls.calls.iter().any(|entry| entry.call.is_concurrent) && self.open_calls.is_empty() {
                let difference = self.own_calls.describe_difference(&first.redacted, &mut self.matcher);
                let cause = format!("the program was executed again and did not repeat its calls: {difference}");
                return self.stop_program(StopCause::Interrupted(match self.is_compared {
                    true => Interruption::Void(RunFault::Diverged, cause),
                    false => Interruption::Paused(cause),
                }));
            }
        }
        for pending in std::mem::take(&mut self.deferred_requests) {
            self.start_live_call(pending);
        }
    }

    fn replay_call(
        &mut self,
        origin: ResponseOrigin,
        index: usize,
        pending: PendingRequest,
    ) -> Result<(), Interruption> {
        let (table, index_offset) = match origin {
            ResponseOrigin::Replayed => (&self.source_calls, 0),
            ResponseOrigin::Live => (&self.own_calls, self.source_calls.calls.len()),
        };
        let call = &table.calls[index].call;
        let response = table.decode_response(index)?;
        if !call.is_numbered() {
            pending.responder.send_response(&response);
            return Ok(());
        }
        let mut history = self.call_context.history.lock();
        history.add_response(&pending.request, &response, origin);
        if call.response.as_ref().is_some_and(|response| response.is_translated)
            && let Some(CallEnd::Answered(reply)) = self.scope.get_recorded_call(&call.key)
        {
            history.add_translated_reply(&reply);
        }
        drop(history);
        self.call_count += 1;
        self.max_call_tokens = self.max_call_tokens.max(call.spend.get_total_tokens());
        let (completion_index, is_concurrent) = (index_offset + call.completion_index, call.is_concurrent);

        if origin == ResponseOrigin::Live {
            self.inspect_live_request(&pending.request, pending.key);
        }
        if let ProgramSource::Check(prefix) = &self.execution.source
            && self
                .source_calls
                .iter_pending()
                .next()
                .is_none_or(|next| next >= prefix.source.find_prefix_length(prefix.step))
        {
            self.ignored_requests.push(pending.responder);
            self.stop_program(StopCause::Verified);
            return Ok(());
        }
        let response = self.localize_response(response);
        self.delivery.submit_response(completion_index, is_concurrent, pending.responder, response);
        Ok(())
    }

    fn start_live_call(&mut self, pending: PendingRequest) {
        let PendingRequest { request, redacted, key, responder } = pending;
        // A twin's SDK that timed out while its call waited for a permit or a backoff sends the request again.
        let is_abandoned = |call: &&InFlightCall| self.is_compared && call.key == key && call.connection.is_closed();
        if let Some(call) = self.open_calls.values().find(is_abandoned) {
            return call.connection.replace_responder(responder);
        }
        let name = self.assign_call_name(key, &redacted);
        self.inspect_live_request(&request, key);
        let path_mapping = self
            .get_path_mapping()
            .map(|(copy_root, canonical_root)| PathMapping { from: canonical_root.into(), to: copy_root.into() });
        let connection = ProgramConnection::new(responder, path_mapping);
        self.update_clocks();
        self.open_calls.insert(name.clone(), InFlightCall { key, connection: connection.clone() });
        let call = LiveCall {
            name: name.clone(),
            request,
            digest: compute_digest(key),
            stored_tokens: self.max_call_tokens,
            connection,
            relays_errors: !self.is_compared,
        };
        let call_context = self.call_context.clone();
        self.spawn_task(
            async move { RecorderMessage::CallEnded(name, call_context.execute_live_call(call).await.into()) },
        );
    }

    /// Returns the name of an earlier call with `key` that has no final result, or else records `redacted` as a new one.
    fn assign_call_name(&mut self, key: RequestKey, redacted: &ProgramRequest) -> Text {
        let names = self.failed_calls.entry(key).or_insert_with(|| {
            let calls = self.own_calls.get_indexes(key).iter().rev().map(|&index| &self.own_calls.calls[index].call);
            let unfinished = calls.filter(|call| !call.is_numbered());
            unfinished.map(|call| call.key[self.scope.prefix().len()..].into()).collect()
        });
        if let Some(name) = names.pop() {
            return name;
        }
        self.call_count += 1;
        self.request_count += 1;
        let name = format!("request{}", self.request_count);
        let event = ProgramEvent::Requested(self.encode_request(redacted));
        self.scope.record_event(&name, Event::Program(event.into()));
        name.into()
    }

    /// Looks for sandbox errors among the new messages of `request`, and for the text that the twin replaces.
    fn inspect_live_request(&mut self, request: &ProgramRequest, key: RequestKey) {
        if self.execution.sandbox.is_none() || !matches!(request.get_route(), Route::Generate(_)) {
            return;
        }
        let latest = request.decode_latest_messages();
        let is_as_recorded = !self.source_calls.get_indexes(key).is_empty();
        // Before the first reply, the messages are the task, which may quote any error.
        if latest.earlier_count > 0 && !is_as_recorded {
            for message in &latest.messages {
                self.sandbox_errors.scan_text(message.get_text());
            }
        }
        let edits = &self.call_context.prompt_edits;
        if !edits.replacements.is_empty() {
            let system = edits.system.as_ref().unwrap_or(&latest.system);
            *self.has_replaced_text.get_or_insert(false) |= edits.edit_system(system) != **system;
        }
    }

    pub fn finish_live_call(&mut self, name: &Text, result: Result<LiveCallResult, EffectError>) {
        self.record_activity();
        let Some(InFlightCall { key, connection }) = self.open_calls.remove(name) else { return };
        let cause = match result {
            Ok(LiveCallResult { end, response }) => {
                if let CallEnd::Answered(Reply { usage: Some(usage), .. }) = &end {
                    self.max_call_tokens = self.max_call_tokens.max(usage.input.saturating_add(usage.output));
                }
                if !end.is_final() {
                    self.failed_calls.entry(key).or_default().push(name.clone());
                }
                let outcome = response.map(|response| connection.complete_response(&response));
                if outcome != Some(DeliveryOutcome::Superseded) {
                    self.has_undelivered_response |= self.is_compared && outcome == Some(DeliveryOutcome::Abandoned);
                    return;
                }
                // The next execution gets the stored response, and never sees the attempt that failed.
                StopCause::Interrupted(Interruption::Killed)
            }
            Err(EffectError::Exhausted(exhaustion)) => StopCause::Exhausted(exhaustion),
            Err(error) => StopCause::Interrupted(
                error.into_cause().map_or_else(|interruption| interruption, Interruption::new_paused),
            ),
        };
        // The connection stays open until the session ends, so that the program sees no error before it is killed.
        self.spawn_task(async move {
            let _connection = connection;
            std::future::pending().await
        });
        self.stop_program(cause);
    }

    fn send_twin_reply(&mut self, text: Text, pending: PendingRequest) -> Result<(), Interruption> {
        let PendingRequest { request, redacted, key, responder } = pending;
        let message = AssistantMessage { text, ..AssistantMessage::default() };
        let reply = Reply { message, usage: Some(Usage::default()), ..Reply::default() };
        let response = RecordedResponse::from_reply(&request, &reply).map_err(convert_translation_error)?;
        let name = self.assign_call_name(key, &redacted);
        let intent = self.call_context.build_intent(&request, REPLY_MODEL.into(), compute_digest(key));
        let stored_response = ProgramResponse { http: encode_json(&response), is_translated: false };
        let result = CallResult::new(CallEnd::Answered(reply), Spend::default());
        self.scope.record_event(&name, Event::CallStarted(intent));
        self.scope
            .record_event(&name, Event::CallFinished(CallResult { response: Some(stored_response.into()), ..result }));
        self.call_context.history.lock().add_response(&request, &response, ResponseOrigin::Replayed);
        responder.send_response(&self.localize_response(response));
        Ok(())
    }

    fn fetch_metadata(&mut self, pending: PendingRequest) {
        let call_context = self.call_context.clone();
        self.spawn_task(async move {
            let response = call_context.fetch_metadata(&pending.request).await;
            RecorderMessage::MetadataFetched((pending.redacted, pending.responder, response).into())
        });
    }

    pub fn finish_metadata_request(
        &mut self,
        redacted: &ProgramRequest,
        responder: Responder,
        response: Result<RecordedResponse, Interruption>,
    ) {
        let response = match response {
            Ok(response) => response,
            Err(interruption) => return self.stop_program(StopCause::Interrupted(interruption)),
        };
        if self.execution.source.allows_live_calls() {
            self.request_count += 1;
            let event =
                ProgramEvent::Metadata { request: self.encode_request(redacted), response: encode_json(&response) };
            self.scope.record_event(&format!("request{}", self.request_count), Event::Program(event.into()));
        }
        responder.send_response(&response);
    }

    fn encode_request(&mut self, redacted: &ProgramRequest) -> Value {
        encode_json(&self.encoder.encode_request(redacted))
    }

    /// Returns the path of the run's copy and the path that stands for it, if the run has a copy.
    pub fn get_path_mapping(&self) -> Option<(&str, &str)> {
        self.execution.copy_root.as_ref()?.to_str().zip(self.execution.canonical_root.to_str())
    }

    /// Replaces the path of the run's copy, which has the twin's name in it, so that equal twins send equal requests.
    fn canonicalize_request(&self, request: ProgramRequest) -> ProgramRequest {
        let Some(((copy_root, canonical_root), body)) =
            self.get_path_mapping().zip(str::from_utf8(request.get_body()).ok())
        else {
            return request;
        };
        if !body.contains(copy_root) {
            return request;
        }
        let quoted_root = Value::from(canonical_root).to_string();
        let body = replace_path(body, copy_root, &quoted_root[1..quoted_root.len() - 1]);
        request.replace_body(body.into()).unwrap_or(request)
    }

    fn localize_response(&self, response: RecordedResponse) -> RecordedResponse {
        match self.get_path_mapping() {
            Some((copy_root, canonical_root)) => response.replace_path(canonical_root, copy_root),
            None => response,
        }
    }
}

fn compute_digest(key: RequestKey) -> u64 {
    let mut hasher = Xxh3Default::new();
    key.hash(&mut hasher);
    hasher.finish()
}

fn encode_json(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).expect("requests and responses are plain data")
}
