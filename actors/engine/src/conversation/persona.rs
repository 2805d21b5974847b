//! The simulated user's persona. If none is configured, a fork's first run infers one with a model, and the fork's
//! other runs read it from the journal, in any process.

use std::{sync::OnceLock, time::Duration};

use forkcast_core::{Message, Text};
use forkcast_journal::{Event, RunCoordinates, RunId};
use forkcast_services::{EffectContext, EffectError, Interruption, ReadExtent};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, timeout},
};

use super::{
    ConversationError,
    cache::{ForkContext, build_history_without_injected},
    create_simulator_chat, prompts, request_simulator_reply,
};

const EFFECT_KEY: &str = "persona";
const EFFECT_DESCRIPTION: &str = "keep the inferred persona";
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The persona, or the reason that inference failed.
type InferenceResult = Result<Text, Text>;

/// The inference result that this process has read from the journal.
#[derive(Default)]
pub(super) struct PersonaCache {
    result: OnceLock<InferenceResult>,
    /// Ends the polling delay early if the first run is in this process.
    recorded_signal: Notify,
    /// Held by the one twin that polls the journal on behalf of all.
    reader_lock: Mutex<()>,
}

impl PersonaCache {
    pub fn get_persona(&self) -> Option<&Text> {
        self.result.get()?.as_ref().ok()
    }
}

fn get_configured_persona<'a>(scope: &'a EffectContext, fork_context: &'a ForkContext) -> Option<&'a Text> {
    fork_context.get_prefix().source.persona.as_ref().or(scope.get_config().spec.twins.user.persona.as_ref())
}

fn get_first_run(scope: &EffectContext, run: RunId) -> RunId {
    let spec = &scope.get_config().spec;
    spec.get_run_id(RunCoordinates { repeat: 0, twin: 0, ..spec.get_coordinates(run) })
}

/// Infers the persona if `run` is its fork's first. Called before the run's conversation, which may end early. `scope`
/// covers the whole run and has no caps.
pub(super) async fn infer_persona_if_first_run(
    scope: &EffectContext,
    run: RunId,
    fork_context: &ForkContext,
) -> Result<(), Interruption> {
    let user = &scope.get_config().spec.twins.user;
    if fork_context.get_prefix().count_max_replies(user.max_exchanges) == 1
        || get_configured_persona(scope, fork_context).is_some()
        || run != get_first_run(scope, run)
    {
        return Ok(());
    }
    let mut chat = create_simulator_chat(scope, &user.settings, prompts::PERSONA_SYSTEM_PROMPT.into())?;
    let mut messages = build_history_without_injected(scope.get_config(), fork_context.get_prefix());
    if messages.is_empty() {
        messages.push(Message::new_user(prompts::OPENING_MESSAGE));
    }
    let spoken = messages.iter().filter_map(|message| match message {
        Message::User(_) | Message::Image(_) => Some(message.clone()),
        Message::Assistant(bot) => Some(Message::new_assistant(bot.text.clone())),
        Message::Tool(_) => None,
    });
    let transcript = prompts::render_transcript(&spoken.collect::<Vec<_>>());
    chat.push_message(Message::new_user(format!("<chat>\n{transcript}</chat>")));
    chat.options.unrecorded_text = Some(transcript.into());
    let inferred = match request_simulator_reply(&mut chat, scope, EFFECT_KEY, "inferring the persona").await {
        Ok(persona) => Ok(persona),
        Err(fault) => Err(fault.into_cause()?),
    };
    if scope.get_recorded_value::<InferenceResult>(EFFECT_KEY, EFFECT_DESCRIPTION)?.is_none() {
        scope.record_value(EFFECT_KEY, EFFECT_DESCRIPTION, &inferred);
    }
    // This process also reads the result back from the journal, which may reject writes from a worker that lost its
    // lease.
    fork_context.persona.recorded_signal.notify_one();
    Ok(())
}

pub(super) async fn wait_for_persona(
    scope: &EffectContext,
    run: RunId,
    fork_context: &ForkContext,
) -> Result<Text, ConversationError> {
    if let Some(persona) = get_configured_persona(scope, fork_context) {
        return Ok(persona.clone());
    }
    let (inference, first, started) = (&fork_context.persona, get_first_run(scope, run), Instant::now());
    let _reader_guard = inference.reader_lock.lock().await;
    loop {
        if let Some(inferred) = inference.result.get() {
            return inferred
                .clone()
                .map_err(|cause| ConversationError::from_simulator_error(EffectError::Failed(cause)));
        }
        match read_recorded_persona(scope, first).await? {
            Some(inferred) => drop(inference.result.set(inferred)),
            None => {
                scope.release_slot_after(started.elapsed())?;
                scope
                    .get_services()
                    .run_until_paused(timeout(POLL_INTERVAL, inference.recorded_signal.notified()))
                    .await?
                    .ok();
            }
        }
    }
}

async fn read_recorded_persona(scope: &EffectContext, first: RunId) -> Result<Option<InferenceResult>, Interruption> {
    let log = scope.get_services().journal.read_run_log(Some(first), ReadExtent::Whole).await?;
    Ok(log.records.into_iter().find_map(|record| match record.event {
        Event::ActionFinished { result, .. } if *record.key == *EFFECT_KEY => {
            serde_json::from_value::<Result<InferenceResult, ()>>(result).ok()?.ok()
        }
        Event::RunFinished(_) => Some(Err("the run that was to infer the persona broke down".into())),
        _ => None,
    }))
}
