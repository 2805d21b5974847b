//! A bot that the user hosts behind an HTTP endpoint.

use std::time::Duration;

use forkcast_config::{HttpBot, HttpTurn, get_field};
use forkcast_core::{Caps, Message, truncate_middle};
use forkcast_journal::{CapLevel, StopReason};
use forkcast_llm::strip_reasoning;
use forkcast_pipeline::is_version_1;
use forkcast_services::{EffectContext, EffectError, EffectKind};
use forkcast_transcript::to_openai_messages;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{BotContext, BotTurn};
use crate::conversation::{
    ConversationError,
    endpoint::{Endpoint, EndpointKind, EndpointOutcome},
};

const MAX_QUOTED_BYTES: usize = 300;

/// Requests one reply. Only the final attempt counts as the bot's time, in `turn.endpoint_time`.
pub(super) async fn generate_reply(
    context: &BotContext,
    bot: &HttpBot,
    name: &str,
    messages_since_fork: &[Message],
    used_time: Duration,
    turn: &mut BotTurn,
) -> Result<(), ConversationError> {
    let config = context.scope.get_config();
    let (message, messages, system) = (
        context.get_last_message(messages_since_fork),
        to_openai_messages(context.iter_messages(messages_since_fork)),
        context.build_system_prompt(),
    );
    let body = |conversation| {
        bot.build_request_body(&HttpTurn { message: &message, messages: &messages, system: &system, conversation })
            .to_string()
    };
    // The description omits the conversation ID, which differs in a replay.
    let description = format!("POST {} (body {:016x})\n{message}", bot.url, xxh3_64(body("").as_bytes()));
    let id = format!("{}-{}", config.spec.id, config.spec.format_run_name(context.run));
    let endpoint = Endpoint::new(context, EndpointKind::Bot, &bot.url, &bot.headers, bot.timeout);
    let mut attempt_index = 0;
    let mut delay = Duration::ZERO;
    loop {
        let name = if attempt_index == 0 { name.to_owned() } else { format!("{name}.try{attempt_index}") };
        let scope = create_attempt_scope(context, &name, used_time);
        if !delay.is_zero() && !scope.has_result(&name) {
            scope.get_services().run_until_paused(tokio::time::sleep(delay)).await?;
        }
        let send = async {
            Ok(match endpoint.send_request(&scope, &name, attempt_index, body(&id)).await? {
                EndpointOutcome::Answer(response) => parse_response(bot, &response),
                outcome => outcome,
            })
        };
        let outcome = scope.run_effect(&name, &description, EffectKind::Mutating, send).await;
        turn.endpoint_time = if is_version_1(&config.spec) { Duration::ZERO } else { scope.get_usage().time };
        match outcome.map_err(|error| convert_effect_error(context, error))? {
            EndpointOutcome::Answer(text) => {
                turn.add_message(Message::new_assistant(text), None);
                return Ok(());
            }
            EndpointOutcome::Failure(cause) => return Err(ConversationError::Stopped(StopReason::BotError, cause)),
            EndpointOutcome::Unreadable(cause) => return Err(ConversationError::Unscored(StopReason::BotError, cause)),
            EndpointOutcome::Unavailable(cause) => return Err(ConversationError::Unscored(StopReason::Error, cause)),
            EndpointOutcome::Retry { delay_ms } => delay = Duration::from_millis(delay_ms),
        }
        attempt_index += 1;
    }
}

/// Returns an effect context with its own time meter, capped at the run's time cap minus `used_time`.
fn create_attempt_scope(context: &BotContext, name: &str, used_time: Duration) -> EffectContext {
    if is_version_1(&context.scope.get_config().spec) {
        return context.scope.clone();
    }
    let time = context.caps.time.map(|cap| cap.saturating_sub(used_time));
    context.endpoint.create_child(name).without_caps().with_meter(CapLevel::Run, Caps { time, ..Caps::default() })
}

/// An attempt's scope reports the remaining time as its cap, so the message is rebuilt with the run's.
fn convert_effect_error(context: &BotContext, error: EffectError) -> ConversationError {
    match (error, context.caps.time) {
        (EffectError::Exhausted(_), Some(cap)) => {
            let cause = format!("the run's cap of {} was reached", humantime::format_duration(cap));
            ConversationError::Stopped(StopReason::BudgetExhausted, cause.into())
        }
        (error, _) => ConversationError::from_bot_error(error),
    }
}

fn parse_response(bot: &HttpBot, response: &str) -> EndpointOutcome {
    let json: Value = serde_json::from_str(response).unwrap_or_default();
    let Some(text) = get_field(&json, &bot.reply).and_then(Value::as_str) else {
        let response = truncate_middle(response, MAX_QUOTED_BYTES);
        let path = &bot.reply;
        let cause =
            format!("the bot's response has no text at `{path}`. Check the twin's `http.reply`. It was: {response}");
        return EndpointOutcome::Unreadable(cause.into());
    };
    let mut text = text.to_owned();
    strip_reasoning(&mut text);
    if text.trim().is_empty() {
        return EndpointOutcome::Failure("the bot's reply was empty, or held only reasoning".into());
    }
    EndpointOutcome::Answer(text.into())
}
