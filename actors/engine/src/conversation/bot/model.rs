//! A bot made of a model with a system prompt, tools and documents.

use std::sync::Arc;

use forkcast_config::RetrievalStyle;
use forkcast_core::{AssistantMessage, Message, Text, ToolSpec};
use forkcast_journal::{CallRole, StopReason};
use forkcast_pipeline::MAX_TURNS_PER_REPLY;
use forkcast_services::Interruption;
use forkcast_tools::Passage;
use forkcast_transcript::RecordedCalls;

use super::{BotContext, BotTurn};
use crate::{
    chat::Chat,
    conversation::{ConversationError, knowledge, prompts, tool_results::ToolCallResolver},
};

pub(super) struct ModelBot {
    chat: Chat,
    /// Passages already in the prompt. The history is append-only, which preserves the provider's cache.
    injected_passages: Vec<Passage>,
    recorded_calls: RecordedCalls,
}

impl ModelBot {
    pub fn new(context: &BotContext) -> Result<Self, Interruption> {
        let config = context.scope.get_config();
        let mut chat = Chat::new(
            config,
            &config.resolve_settings(&context.get_twin().settings),
            CallRole::Bot,
            context.build_system_prompt(),
        )?;
        if config.get_model(&chat.request.model).supports_tools() {
            chat.request.tools = list_tools(context);
        }
        let mut history = context.fork_context.history.clone();
        chat.request.shared_messages = history.len();
        // `push_user_message` adds the user's message again, with any passages.
        if ends_with_user_message(context, &[]) {
            chat.request.shared_messages -= usize::from(should_inject_passages(context));
            history.remove_last();
        }
        chat.load_history(history, None);
        let prefix = context.fork_context.get_prefix();
        Ok(Self {
            chat,
            injected_passages: Vec::new(),
            recorded_calls: RecordedCalls::new(&prefix.source.messages, prefix.cut.end),
        })
    }

    pub async fn generate_reply(
        &mut self,
        context: &BotContext,
        name: &str,
        messages_since_fork: &[Message],
        turn: &mut BotTurn,
    ) -> Result<(), ConversationError> {
        let tool_source = self.push_user_message(context, name, messages_since_fork).await?;
        let (scope, tools) = (context.scope.create_child(name), self.chat.request.tools.clone());
        for number in 0..MAX_TURNS_PER_REPLY {
            let AssistantMessage { text, tool_calls, .. } = self
                .chat
                .run_turn(&scope, &format!("turn{number}"))
                .await
                .map_err(ConversationError::from_bot_error)?;
            let message = Message::Assistant(AssistantMessage {
                text,
                tool_calls: tool_calls.clone(),
                ..AssistantMessage::default()
            });
            if tool_calls.is_empty() {
                let used_tools = !turn.entries.is_empty();
                turn.add_message(message, tool_source.filter(|_| !used_tools));
                return Ok(());
            }
            turn.add_message(message, None);
            for (index, call) in tool_calls.iter().enumerate() {
                let mut calls = ToolCallResolver {
                    context,
                    messages_since_fork,
                    tools: &tools,
                    recorded_calls: &mut self.recorded_calls,
                };
                let result =
                    Box::pin(calls.resolve_call(&format!("{name}/turn{number}.tool{index}"), call, turn)).await?;
                self.chat.push_message(Message::Tool(result.clone()));
                turn.add_message(Message::Tool(result), None);
            }
        }
        let cause = format!("the bot was still calling tools after {MAX_TURNS_PER_REPLY} turns, and never replied");
        Err(ConversationError::Stopped(StopReason::BotError, cause.into()))
    }

    /// Appends the user's message with any newly retrieved passages. After a tool result, the message is repeated only
    /// to carry passages. Returns the names of the collections that matched.
    async fn push_user_message(
        &mut self,
        context: &BotContext,
        name: &str,
        messages_since_fork: &[Message],
    ) -> Result<Option<Text>, ConversationError> {
        let mut user_message = context.get_last_message(messages_since_fork);
        let mut is_needed = ends_with_user_message(context, messages_since_fork);
        let mut tool_source = None;
        if should_inject_passages(context) {
            let (name, query) =
                (format!("{name}/search"), knowledge::build_query(context.iter_messages(messages_since_fork)));
            let mut found =
                Box::pin(knowledge::search_collections(context, &name, &context.get_twin().knowledge, &query)).await?;
            tool_source = knowledge::join_collection_names(&found);
            found.retain(|passage| !self.injected_passages.contains(passage));
            if !found.is_empty() {
                user_message = prompts::prepend_passages(&prompts::format_passages(&found), &user_message).into();
                is_needed = true;
            }
            self.injected_passages.extend(found);
        }
        if is_needed {
            self.chat.push_message(Message::User(user_message));
        }
        Ok(tool_source)
    }
}

fn ends_with_user_message(context: &BotContext, messages_since_fork: &[Message]) -> bool {
    matches!(context.iter_messages(messages_since_fork).next_back(), Some(Message::User(_)))
}

fn should_inject_passages(context: &BotContext) -> bool {
    !context.get_twin().knowledge.is_empty() && context.get_twin().retrieval.style == RetrievalStyle::Inject
}

fn list_tools(context: &BotContext) -> Arc<[ToolSpec]> {
    let source_tools = &context.fork_context.get_prefix().source.tools;
    let given = match (&context.get_twin().tools, &context.environment) {
        (Some(own), _) => own.clone(),
        (None, Some(environment)) => {
            let served = &environment.tools;
            let others = source_tools.iter().filter(|tool| served.iter().all(|served| served.name != tool.name));
            served.iter().chain(others).cloned().collect()
        }
        (None, None) => source_tools.clone(),
    };
    let searches: Vec<ToolSpec> = knowledge::list_search_tools(context)
        .map(|(tool, name)| knowledge::build_search_tool_spec(context, tool, name))
        .collect();
    if searches.is_empty() {
        return given;
    }
    let others = given.iter().filter(|tool| searches.iter().all(|search| search.name != tool.name));
    others.chain(&searches).cloned().collect()
}
