//! A twin of a conversation.
//!
//! ```text
//! Twin                 relays messages between its children, and advances the simulated clock
//! ├── Bot              the configuration under test: a model, a pipeline or an endpoint
//! │   └── Run          one pipeline execution per reply
//! └── SimulatedUser
//! ```
//!
//! | Module | Purpose |
//! |---|---|
//! | `conversation_loop` | The exchanges, from the fork to a stop |
//! | `bot`, `simulated_user` | The two actors |
//! | `cache` | State shared by a job's or a fork's twins |
//! | `persona` | The simulated user's persona |
//! | `knowledge` | Searching a twin's documents |
//! | `tool_results` | Results for a bot's tool calls, without side effects |
//! | `live_tool` | Execution of live tools |
//! | `environment`, `environment_session` | The run's stateful MCP server, and one process of it |
//! | `environment_errors` | Whether the twin or that server caused an internal error |
//! | `project_files` | A tool's program, copied from the project |
//! | `run_cap` | Whether the bot or the simulators used up a run's cap |
//! | `endpoint` | Requests to the user's own endpoints |
//! | `prompts` | Built-in prompt text |

mod bot;
mod cache;
mod conversation_loop;
mod endpoint;
mod environment;
mod environment_errors;
mod environment_session;
pub(crate) mod knowledge;
mod live_tool;
mod persona;
mod project_files;
mod prompts;
mod run_cap;
mod simulated_user;
#[cfg(test)]
mod tests;
mod tool_results;

pub use bot::list_bot_parameters;
pub use cache::ConversationCache;
pub use conversation_loop::{build_scoring_input, run_conversation};
pub use endpoint::{HeaderError, build_header_map};
use forkcast_core::{CallSettings, Text};
use forkcast_journal::{CallRole, StopReason};
use forkcast_pipeline::{JobConfig, SIMULATOR_ATTEMPTS};
use forkcast_services::{EffectContext, EffectError, Interruption};
use forkcast_transcript::UserReply;
pub use knowledge::check_ranking;

use crate::chat::Chat;

/// Why a conversation cannot continue.
enum ConversationError {
    Interrupted(Interruption),
    Stopped(StopReason, Text),
    /// An `http` bot or a live tool failed for a reason that the twin did not cause, so the run is excluded from the
    /// comparison.
    Unscored(StopReason, Text),
    /// A simulator's call did not fit in the run's cap.
    SimulatorExhausted(Text),
}

impl From<Interruption> for ConversationError {
    fn from(interruption: Interruption) -> Self {
        Self::Interrupted(interruption)
    }
}

impl ConversationError {
    fn from_bot_error(error: EffectError) -> Self {
        Self::from_effect_error(error, StopReason::BotError)
    }

    fn from_simulator_error(error: EffectError) -> Self {
        match error {
            EffectError::Exhausted(exhaustion) => Self::SimulatorExhausted(exhaustion.cause),
            error => Self::from_effect_error(error, StopReason::SimulatorError),
        }
    }

    fn from_effect_error(error: EffectError, stop: StopReason) -> Self {
        match error {
            EffectError::Interrupted(interruption) => Self::Interrupted(interruption),
            EffectError::Exhausted(exhaustion) => Self::Stopped(StopReason::BudgetExhausted, exhaustion.cause),
            EffectError::ContextTooLong(cause) | EffectError::Failed(cause) => Self::Stopped(stop, cause),
        }
    }
}

fn parse_user_reply(config: &JobConfig, reply: &str) -> UserReply {
    if forkcast_pipeline::is_version_1(&config.spec) {
        UserReply::parse_v1(reply)
    } else {
        UserReply::parse_text(reply)
    }
}

/// Returns a simulator model's reply without appending it to `chat`. An unusable reply is not the bot's error, and is
/// retried up to `SIMULATOR_ATTEMPTS` times.
async fn request_simulator_reply(
    chat: &mut Chat,
    scope: &EffectContext,
    name: &str,
    simulator_name: &str,
) -> Result<Text, EffectError> {
    let mut problem = Text::default();
    for attempt in 0..SIMULATOR_ATTEMPTS {
        match chat.run_turn(scope, &format!("{name}.try{attempt}")).await {
            Ok(reply) => {
                chat.request.messages.remove_last();
                let parsed_reply = parse_user_reply(scope.get_config(), &reply.text);
                if parsed_reply.text.is_some() || parsed_reply.ends_chat {
                    return Ok(reply.text);
                }
                problem = "the model's reply held nothing but reasoning or a tool call".into();
            }
            Err(EffectError::Failed(cause)) => problem = cause,
            Err(EffectError::ContextTooLong(cause)) => {
                return Err(EffectError::Failed(format!("{simulator_name} failed: {cause}").into()));
            }
            Err(error) => return Err(error),
        }
    }
    Err(EffectError::Failed(format!("{simulator_name} failed {SIMULATOR_ATTEMPTS} times: {problem}").into()))
}

fn create_simulator_chat(scope: &EffectContext, settings: &CallSettings, system: Text) -> Result<Chat, Interruption> {
    Chat::new(scope.get_config(), &scope.get_config().resolve_settings(settings), CallRole::Simulator, system)
}
