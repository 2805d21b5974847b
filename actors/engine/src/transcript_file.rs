//! The file that `$FORKCAST_TRANSCRIPT` names: a run's messages, as a JSON array of OpenAI chat messages.

use std::{collections::HashMap, fs};

use forkcast_core::Message;
use forkcast_journal::{CallEnd, CallRole, Event, Fork, Record, RunEnd};
use forkcast_services::{EffectContext, Interruption, ReadExtent};
use forkcast_transcript::to_openai_messages;
use serde_json::Value;
use tempfile::NamedTempFile;

/// Writes the messages of the run that began at `fork` to a temporary file, which is deleted on drop.
pub async fn write_transcript_file(
    scope: &EffectContext,
    fork: &Fork,
    end: &RunEnd,
) -> Result<NamedTempFile, Interruption> {
    let (shared, own): (Vec<Message>, Vec<Message>) = match &fork.conversation {
        Some(prefix) => {
            let own = end.conversation.iter().flat_map(|continuation| &continuation.messages);
            let shared = prefix.get_shared_messages().iter().map(|entry| entry.message.clone());
            (shared.collect(), own.map(|entry| entry.message.clone()).collect())
        }
        None => {
            let calls = fork.program.iter().flat_map(|prefix| prefix.get_shared_calls());
            let replayed_count = end.first_live_call.map_or(usize::MAX, |number| number - 1);
            let replayed_calls =
                calls.filter(|call| call.is_numbered() && !call.messages.is_empty()).take(replayed_count);
            let log = scope.get_services().journal.read_run_log(scope.get_run_id(), ReadExtent::Whole).await?;
            let earlier_messages = fork.probe.iter().flat_map(|probe| &probe.earlier_messages);
            let shared = earlier_messages.chain(replayed_calls.flat_map(|call| &call.messages));
            (shared.cloned().collect(), collect_messages(log.records))
        }
    };
    let mut messages = to_openai_messages(shared.iter().chain(&own));
    for message in messages.as_array_mut().into_iter().flatten().take(shared.len()) {
        message["shared"] = Value::Bool(true);
    }
    let file =
        NamedTempFile::with_suffix(".json").and_then(|file| fs::write(&file, messages.to_string()).map(|()| file));
    file.map_err(|cause| Interruption::Paused(format!("cannot write the file for $FORKCAST_TRANSCRIPT: {cause}")))
}

/// Returns the new messages and the reply of each answered call under test, except for those of critics.
pub fn collect_messages(records: Vec<Record>) -> Vec<Message> {
    let mut requests = HashMap::new();
    let mut messages = Vec::new();
    for Record { key, event, .. } in records {
        match event {
            Event::CallStarted(intent) if intent.role.is_under_test() && intent.role != CallRole::Critic => {
                requests.insert(key, intent.latest);
            }
            Event::CallFinished(result) => {
                if let CallEnd::Answered(reply) = result.end
                    && let Some(request) = requests.remove(&key)
                {
                    messages.extend(request);
                    messages.push(Message::Assistant(reply.message));
                }
            }
            _ => {}
        }
    }
    messages
}
