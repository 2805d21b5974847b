//! The Bot actor: the configuration under test. Each kind of bot is a module.

mod http;
mod model;
mod pipeline;

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
    time::Duration,
};

use forkcast_config::TwinConfig;
use forkcast_core::{Caps, Message, Text};
use forkcast_journal::RunId;
use forkcast_pipeline::is_version_1;
use forkcast_services::{ChildActor, EffectContext, HandlerResult, Interruption, Workspace, escalate_failure};
use forkcast_transcript::ConversationEntry;
use model::ModelBot;
pub use pipeline::list_bot_parameters;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};
use regex::{Captures, Regex};

use super::{
    ConversationError,
    cache::{ConversationCache, ForkContext},
    environment::Environment,
};

/// The bot's state that is constant throughout its conversation.
pub(super) struct BotContext {
    pub run: RunId,
    pub scope: EffectContext,
    /// Effect context for simulating tool results, whose time is not charged to the bot.
    pub simulator: EffectContext,
    /// Effect context for the requests of an `http` bot, which are timed individually.
    pub endpoint: EffectContext,
    /// The run's caps.
    pub caps: Caps,
    pub cache: Arc<ConversationCache>,
    pub fork_context: Arc<ForkContext>,
    pub workspace: Arc<Workspace>,
    pub environment: Option<Arc<Environment>>,
}

impl BotContext {
    pub fn get_twin(&self) -> &TwinConfig {
        self.scope.get_config().spec.get_twin(self.run)
    }

    fn build_system_prompt(&self) -> Text {
        let twin = self.get_twin();
        match &twin.system {
            Some(system) if is_version_1(&self.scope.get_config().spec) => system.clone(),
            Some(system) => expand_system_prompt(system, twin),
            None => self.fork_context.get_prefix().source.system.clone().unwrap_or_default(),
        }
    }

    /// Yields the whole conversation so far, without retrieved passages.
    pub fn iter_messages<'a>(
        &'a self,
        messages_since_fork: &'a [Message],
    ) -> impl DoubleEndedIterator<Item = &'a Message> {
        self.fork_context.history.iter().chain(messages_since_fork)
    }

    /// Returns the user's latest message.
    fn get_last_message(&self, messages_since_fork: &[Message]) -> Text {
        let message = self.iter_messages(messages_since_fork).rfind(|message| matches!(message, Message::User(_)));
        message.map(Message::get_text).cloned().unwrap_or_default()
    }
}

/// Fills in the twin's `params`. A `$$` is an escape only in front of a name, so that a price range such as `$$$` stays.
fn expand_system_prompt(system: &Text, twin: &TwinConfig) -> Text {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$+\{?[\p{L}_][^$]*").expect("the pattern is constant"));
    let expand = |found: &Captures| forkcast_graph::expand_template(&found[0], &|name| twin.params.get(name).cloned());
    match VARIABLE.replace_all(system, expand) {
        Cow::Borrowed(_) => system.clone(),
        Cow::Owned(expanded) => expanded.into(),
    }
}

/// The bot's messages and tool calls for one user message, possibly incomplete. The Twin assigns the entries' IDs and
/// times.
#[derive(Default)]
pub(super) struct BotTurn {
    pub entries: Vec<ConversationEntry>,
    pub simulated_results: u32,
    /// How long an `http` bot took, without failed attempts and the delays between them.
    pub endpoint_time: Duration,
}

impl BotTurn {
    fn add_message(&mut self, message: Message, tool_source: Option<Text>) {
        self.entries.push(ConversationEntry { tool_source, ..ConversationEntry::new("", message) });
    }
}

type BotResponse = (BotTurn, Result<(), ConversationError>);

pub(super) enum BotMessage {
    /// `user_message` is `None` in the first exchange, which continues the prefix.
    RequestReply { exchange: u32, user_message: Option<Text>, reply: RpcReplyPort<BotResponse> },
}

pub(super) struct BotActor(BotContext);

pub(super) struct BotState {
    /// The messages since the fork.
    messages_since_fork: Vec<Message>,
    /// `None` for a pipeline or an endpoint.
    model: Option<ModelBot>,
    /// The sum of the turns' `endpoint_time`.
    endpoint_time: Duration,
}

pub(super) struct BotHandle(ChildActor<BotMessage>);

impl BotHandle {
    pub async fn spawn_actor(context: BotContext, parent: &ActorCell) -> Result<Self, Interruption> {
        let is_model = context.get_twin().http.is_none() && context.get_twin().pipeline.is_none();
        let state = BotState {
            messages_since_fork: Vec::new(),
            model: is_model.then(|| ModelBot::new(&context)).transpose()?,
            endpoint_time: Duration::ZERO,
        };
        Ok(Self(ChildActor::spawn_child(BotActor(context), state, parent).await?))
    }

    pub async fn request_reply(&self, exchange: u32, user_message: Option<Text>) -> Result<BotResponse, Interruption> {
        self.0.send_request(|reply| BotMessage::RequestReply { exchange, user_message, reply }).await
    }
}

impl Actor for BotActor {
    type Msg = BotMessage;
    type State = BotState;
    type Arguments = BotState;

    async fn pre_start(&self, _: ActorRef<BotMessage>, state: BotState) -> Result<BotState, ActorProcessingErr> {
        Ok(state)
    }

    async fn handle(&self, myself: ActorRef<BotMessage>, message: BotMessage, state: &mut BotState) -> HandlerResult {
        let BotMessage::RequestReply { exchange, user_message, reply } = message;
        let (context, BotState { messages_since_fork, model, endpoint_time }) = (&self.0, state);
        context.scope.get_resources().chaos.inject_panic("bot");
        messages_since_fork.extend(user_message.map(Message::User));
        let (name, mut turn) = (format!("reply{exchange}"), BotTurn::default());
        let result = match (model, &context.get_twin().http) {
            (Some(model), _) => Box::pin(model.generate_reply(context, &name, messages_since_fork, &mut turn)).await,
            (None, Some(endpoint)) => {
                Box::pin(http::generate_reply(context, endpoint, &name, messages_since_fork, *endpoint_time, &mut turn))
                    .await
            }
            (None, None) => {
                Box::pin(pipeline::generate_reply(context, &name, messages_since_fork, &mut turn, &myself)).await
            }
        };
        *endpoint_time += turn.endpoint_time;
        messages_since_fork.extend(turn.entries.iter().map(|entry| entry.message.clone()));
        reply.send((turn, result)).ok();
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<BotMessage>,
        event: SupervisionEvent,
        _: &mut BotState,
    ) -> HandlerResult {
        escalate_failure(event)
    }
}
