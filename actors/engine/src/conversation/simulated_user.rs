//! The SimulatedUser actor: a model that continues as the customer, and sees the conversation with the roles swapped.

use forkcast_core::{Message, Text};
use forkcast_services::{ChildActor, EffectContext, EffectError, HandlerResult, Interruption};
use forkcast_transcript::UserReply;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::{
    ConversationError, cache::ForkContext, create_simulator_chat, parse_user_reply, prompts, request_simulator_reply,
};
use crate::chat::Chat;

pub(super) enum SimulatedUserMessage {
    /// Requests the user's response to `bot_reply`.
    RequestReply { exchange: u32, bot_reply: Text, reply: RpcReplyPort<Result<UserReply, ConversationError>> },
}

pub(super) struct SimulatedUserActor(EffectContext);

pub(super) struct SimulatedUserHandle(ChildActor<SimulatedUserMessage>);

impl SimulatedUserHandle {
    pub async fn spawn_actor(
        scope: EffectContext,
        fork_context: &ForkContext,
        persona: &str,
        parent: &ActorCell,
    ) -> Result<Self, Interruption> {
        let settings = &scope.get_config().spec.twins.user.settings;
        let mut chat = create_simulator_chat(&scope, settings, prompts::build_user_system_prompt(persona).into())?;
        chat.load_history(fork_context.user_history.clone(), None);
        chat.request.shared_messages = fork_context.user_history.len();
        Ok(Self(ChildActor::spawn_child(SimulatedUserActor(scope), chat, parent).await?))
    }

    pub async fn request_reply(&self, exchange: u32, bot_reply: Text) -> Result<UserReply, ConversationError> {
        self.0.send_request(|reply| SimulatedUserMessage::RequestReply { exchange, bot_reply, reply }).await?
    }
}

impl SimulatedUserActor {
    async fn generate_reply(&self, chat: &mut Chat, exchange: u32, bot_reply: Text) -> Result<UserReply, EffectError> {
        chat.push_message(Message::User(bot_reply));
        let reply = request_simulator_reply(chat, &self.0, &format!("reply{exchange}"), "the simulated user").await?;
        let reply = parse_user_reply(self.0.get_config(), &reply);
        if let Some(text) = &reply.text {
            chat.push_message(Message::new_assistant(text.clone()));
        }
        Ok(reply)
    }
}

impl Actor for SimulatedUserActor {
    type Msg = SimulatedUserMessage;
    type State = Chat;
    type Arguments = Chat;

    async fn pre_start(&self, _: ActorRef<SimulatedUserMessage>, chat: Chat) -> Result<Chat, ActorProcessingErr> {
        Ok(chat)
    }

    async fn handle(
        &self,
        _: ActorRef<SimulatedUserMessage>,
        message: SimulatedUserMessage,
        chat: &mut Chat,
    ) -> HandlerResult {
        let SimulatedUserMessage::RequestReply { exchange, bot_reply, reply } = message;
        self.0.get_resources().chaos.inject_panic("simulator");
        reply
            .send(
                Box::pin(self.generate_reply(chat, exchange, bot_reply))
                    .await
                    .map_err(ConversationError::from_simulator_error),
            )
            .ok();
        Ok(())
    }
}
