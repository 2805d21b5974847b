//! Produces results for a bot's tool calls. A call has no side effects unless the tool is `live` or
//! the `[environment]` has it.

use forkcast_core::{Message, Text, ToolCall, ToolResult, ToolSpec};
use forkcast_pipeline::is_version_1;
use forkcast_services::EffectError;
use forkcast_transcript::{RecordedCalls, RecordedResult, find_recorded_result_v1};
use serde_json::Value;

use super::{
    ConversationError,
    bot::{BotContext, BotTurn},
    create_simulator_chat,
    environment_session::parse_arguments,
    knowledge,
    live_tool::call_live_tool,
    prompts, request_simulator_reply,
};

/// A tool's result, or the error message that the bot receives.
type ToolOutcome = Result<Text, Text>;

fn to_outcome(result: ToolResult) -> ToolOutcome {
    if result.is_error { Err(result.text) } else { Ok(result.text) }
}

pub(super) struct ToolCallResolver<'a> {
    pub context: &'a BotContext,
    /// The messages since the fork, before this turn.
    pub messages_since_fork: &'a [Message],
    /// The tools offered to the bot.
    pub tools: &'a [ToolSpec],
    pub recorded_calls: &'a mut RecordedCalls,
}

impl ToolCallResolver<'_> {
    pub async fn resolve_call(
        &mut self,
        name: &str,
        call: &ToolCall,
        turn: &mut BotTurn,
    ) -> Result<ToolResult, ConversationError> {
        let (text, is_error) = match self.compute_outcome(name, call, turn).await? {
            Ok(text) => (text, false),
            Err(text) => (text, true),
        };
        Ok(ToolResult { call_id: call.id.clone(), name: call.name.clone(), text, is_error })
    }

    async fn compute_outcome(
        &mut self,
        name: &str,
        call: &ToolCall,
        turn: &mut BotTurn,
    ) -> Result<ToolOutcome, ConversationError> {
        let context = self.context;
        let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name) else {
            return Ok(Err(prompts::format_unknown_tool_error(&call.name).into()));
        };
        let call = match call.arguments.trim() {
            "" => &ToolCall { arguments: "{}".into(), ..call.clone() },
            _ => call,
        };
        let Some(arguments) = parse_arguments(call) else {
            return Ok(Err(prompts::INVALID_ARGUMENTS_ERROR.into()));
        };
        if let Some((_, collection)) = knowledge::list_search_tools(context).find(|(search, _)| *search == *call.name) {
            let Some(query) = arguments.get("query").and_then(Value::as_str) else {
                return Ok(Err(prompts::MISSING_QUERY_ERROR.into()));
            };
            let found = knowledge::search_collections(context, name, std::slice::from_ref(collection), query).await?;
            return Ok(Ok(if found.is_empty() {
                prompts::NO_MATCHES_RESULT.into()
            } else {
                prompts::format_passages(&found).into()
            }));
        }
        let settings = context.scope.get_config().spec.twins.tools.get(&*call.name);
        // A live call is matched too, because later recorded results depend on its effects.
        let recorded = self.match_recorded_call(call);
        if let Some(live) = settings.and_then(|settings| settings.live.as_ref()) {
            return call_live_tool(context, name, live, call).await;
        }
        if let Some(environment) = &context.environment
            && let Some(result) = environment.call_tool(name, call, arguments).await?
        {
            return Ok(to_outcome(result));
        }
        if let Some(RecordedResult { result, is_exact }) = recorded {
            turn.simulated_results += u32::from(!is_exact);
            return Ok(to_outcome(result));
        }
        if let Some(fixture) = settings.and_then(|settings| settings.fixture.clone()) {
            return Ok(Ok(fixture));
        }
        let simulated =
            self.simulate_result(name, tool, call, turn).await.map_err(ConversationError::from_simulator_error)?;
        turn.simulated_results += 1;
        Ok(Ok(simulated))
    }

    fn match_recorded_call(&mut self, call: &ToolCall) -> Option<RecordedResult> {
        if !is_version_1(&self.context.scope.get_config().spec) {
            return self.recorded_calls.match_call(call);
        }
        let prefix = self.context.fork_context.get_prefix();
        let result = find_recorded_result_v1(&prefix.source.messages, prefix.cut.end, call)?;
        Some(RecordedResult { result: result.clone(), is_exact: true })
    }

    async fn simulate_result(
        &self,
        name: &str,
        tool: &ToolSpec,
        call: &ToolCall,
        turn: &BotTurn,
    ) -> Result<Text, EffectError> {
        let scope = &self.context.simulator;
        let mut chat = create_simulator_chat(
            scope,
            &scope.get_config().get_tool_simulator_settings(),
            prompts::TOOL_SYSTEM_PROMPT.into(),
        )?;
        let so_far =
            self.context.iter_messages(self.messages_since_fork).chain(turn.entries.iter().map(|entry| &entry.message));
        chat.push_message(Message::new_user(prompts::build_tool_prompt(
            &prompts::render_transcript(so_far),
            tool,
            call,
        )));
        chat.options.unrecorded_text = Some(prompts::render_transcript(self.context.iter_messages(&[])).into());
        request_simulator_reply(&mut chat, scope, name, "the tool simulator").await
    }
}
