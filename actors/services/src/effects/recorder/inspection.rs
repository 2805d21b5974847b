//! Checks each request and reply as it passes: for denials of the sandbox, and against the twin's `schema`.

use forkcast_core::{AssistantMessage, Message, Text, validate_reply};
use forkcast_journal::{CallEnd, ProgramCall};
use forkcast_proxy::{ProxyEvent, Route};

use super::{
    ProgramSource,
    session::{RecorderSession, StopCause},
};
use crate::{effects::program_call::LiveCallResult, interruption::EffectError};

impl RecorderSession {
    /// Handles `event`, and attributes the denials that preceded it.
    pub fn receive_proxy_event(&mut self, event: ProxyEvent) {
        let is_model_call = matches!(&event, ProxyEvent::Call(request, _) if request.get_route() != Route::Metadata);
        let is_first_call = self.call_count == 0;
        let was_live = self.first_live_call.is_some();
        self.handle_proxy_event(event);
        if is_model_call {
            // A request that equals the source's shows that no denial has changed a tool's result.
            let is_as_recorded = self.first_live_call.is_none()
                || (!was_live && matches!(self.execution.source, ProgramSource::Fork(_)));
            self.setup_monitor.collect_denials(!is_first_call && !is_as_recorded);
        }
    }

    /// Finishes the live call `name`. The program does not get a reply that violates the twin's `schema`.
    pub fn receive_call_result(&mut self, name: &Text, result: Result<LiveCallResult, EffectError>) {
        if let Ok(LiveCallResult { end: CallEnd::Answered(reply), .. }) = &result {
            self.record_activity();
            let is_generated = !reply.message.text.is_empty() || reply.usage.is_some_and(|usage| usage.output > 0);
            if !self.inspect_reply(&reply.message, is_generated) {
                let call = self.open_calls.remove(name);
                // The connection stays open until the program has been killed.
                return self.spawn_task(async move {
                    let _call = call;
                    std::future::pending().await
                });
            }
        }
        self.finish_live_call(name, result);
    }

    /// Inspects the replies that earlier executions of this run recorded, which are replayed.
    pub fn inspect_recorded_calls(&mut self, calls: &[ProgramCall]) {
        for call in calls {
            if let Some(Message::Assistant(message)) = call.messages.last() {
                self.inspect_reply(message, call.spend.output_tokens > 0);
            }
        }
    }

    /// Returns false, and ends the program, if `message` violates the twin's `schema`. The reply to an embedding
    /// request is not `is_generated`.
    fn inspect_reply(&mut self, message: &AssistantMessage, is_generated: bool) -> bool {
        self.setup_monitor.has_tool_calls = !message.tool_calls.is_empty();
        let schema = self.execution.twin.settings.schema.as_ref();
        let schema = schema.filter(|_| is_generated && message.tool_calls.is_empty());
        let Some(Err(violation)) = schema.map(|schema| validate_reply(schema, &message.text)) else { return true };
        self.stop_program(StopCause::Failed(violation.to_string()));
        false
    }
}
