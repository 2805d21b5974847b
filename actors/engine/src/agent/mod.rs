//! The agent in a box node: a tool loop in which each turn and each tool result is journaled.

mod loop_detector;
mod status_file;
mod tool_executor;

use forkcast_core::{AssistantMessage, CallSettings, Message, OnLength, Text};
use forkcast_graph::{AnswerError, Node, NodeKind, Outcome, Verdict, verdict};
use forkcast_journal::CallRole;
use forkcast_pipeline::{ChatThread, DEFAULT_MAX_TURNS, REPORT_OUTCOME, prompts};
use forkcast_services::{EffectContext, EffectError};
use loop_detector::{LoopDetector, LoopStatus};
use tool_executor::{ToolAccess, ToolExecutor};

use crate::{chat::Chat, execution::NodeExecution};

pub struct Agent<'a> {
    execution: &'a NodeExecution,
    pub chat: Chat,
    tool_executor: ToolExecutor<'a>,
}

/// The result of one request to the agent.
#[derive(Clone)]
pub struct Draft {
    pub text: Text,
    pub outcome: Outcome,
}

impl<'a> Agent<'a> {
    pub async fn new(
        execution: &'a NodeExecution,
        scope: &EffectContext,
        thread: Option<&ChatThread>,
    ) -> Result<Self, EffectError> {
        let (pipeline, node) = (execution.get_pipeline(), execution.get_node());
        let node_system = pipeline
            .get_system_prompt(node)
            .map(|system| pipeline.expand_template(system, &execution.run_state.context))
            .unwrap_or_default();
        let mut settings = pipeline.resolve_call_settings(node);
        // A fan-in's reply selects a branch, in a format of forkcast's own.
        settings.schema.take_if(|_| node.kind == NodeKind::FanIn);
        let mut chat = Chat::new(&pipeline.config, &settings, CallRole::Pipeline, node_system.as_str().into())?;
        let tool_executor =
            ToolExecutor::new(execution, &pipeline.config.get_model(&chat.request.model), ToolAccess::Write);
        chat.request.tools = tool_executor.list_tool_specs(scope).await?;
        if chat.request.schema.is_some() {
            // Its call would end the node without a reply that matches the schema.
            chat.request.tools =
                chat.request.tools.iter().filter(|tool| *tool.name != *REPORT_OUTCOME).cloned().collect();
        }
        if !chat.request.tools.is_empty() {
            chat.request.system = [prompts::AGENT_SYSTEM_PROMPT, &node_system].join("\n\n").trim_end().into();
        }
        chat.options.process_context = tool_executor.get_program_location();
        if let Some(thread) = thread {
            chat.load_history(thread.messages.clone(), thread.measured);
            chat.request.shared_messages = thread.messages.len();
        }
        Ok(Self { execution, chat, tool_executor })
    }

    /// Creates the agent that reviews `writer`'s drafts, in a separate conversation. It cannot modify files.
    pub async fn new_critic(
        execution: &'a NodeExecution,
        scope: &EffectContext,
        writer: &Node,
        may_read: bool,
    ) -> Result<Self, EffectError> {
        let (pipeline, node) = (execution.get_pipeline(), execution.get_node());
        let node_system = pipeline
            .get_role_system_prompt(node)
            .map(|system| pipeline.expand_template(system, &execution.run_state.context));
        let system =
            node_system.into_iter().chain([prompts::CRITIC_SYSTEM_PROMPT.into()]).collect::<Vec<_>>().join("\n\n");
        // A truncated review can still report defects, although it cannot approve.
        let settings =
            CallSettings { on_length: Some(OnLength::Accept), ..pipeline.resolve_critic_settings(node, writer) };
        let mut chat = Chat::new(&pipeline.config, &settings, CallRole::Critic, system.into())?;
        let access = if may_read { ToolAccess::Read } else { ToolAccess::None };
        let tool_executor = ToolExecutor::new(execution, &pipeline.config.get_model(&chat.request.model), access);
        (chat.request.tools, chat.options.process_context) =
            (tool_executor.list_tool_specs(scope).await?, tool_executor.get_program_location());
        Ok(Self { execution, chat, tool_executor })
    }

    pub fn may_change_files(&self) -> bool {
        self.tool_executor.may_change_files()
    }

    /// Appends verdict instructions to `message` if the node's edges or goal gate depend on a verdict.
    pub fn with_verdict_instructions(&self, message: String) -> Text {
        let written = self.execution.get_pipeline().get_prompt_template(self.execution.get_node());
        match self
            .execution
            .get_graph()
            .build_verdict_instructions(self.execution.node, !self.chat.request.tools.is_empty())
            .filter(|_| self.chat.request.schema.is_none())
        {
            Some(instructions) => format!("{message}\n\n{instructions}").into(),
            // Shares one allocation among all twins.
            None if message == **written => written.clone(),
            None => message.into(),
        }
    }

    /// Sends `message`, runs the tools that the model asks for until it is done, and reads its verdict.
    pub async fn generate_draft(&mut self, scope: &EffectContext, message: Text) -> Result<Draft, EffectError> {
        let (text, verdict) = self.generate_response(scope, message).await?;
        let Some(schema) = self.chat.request.schema.take() else {
            return self.resolve_verdict(scope, text, verdict).await;
        };
        let draft = Box::pin(self.request_separate_verdict(scope, text)).await;
        self.chat.request.schema = Some(schema);
        draft
    }

    /// A reply that matches a schema is data, even if it has a `status` field, so its verdict takes another turn.
    async fn request_separate_verdict(&mut self, scope: &EffectContext, text: Text) -> Result<Draft, EffectError> {
        let Some(instructions) = self.execution.get_graph().build_verdict_instructions(self.execution.node, false)
        else {
            return Ok(Draft { text, outcome: Outcome::success() });
        };
        let (_, verdict) = self.generate_response(&scope.create_child("outcome"), instructions.into()).await?;
        self.resolve_verdict(scope, text, verdict).await
    }

    /// Converts `verdict` to the outcome of the draft `text`, after asking once more if it is unusable.
    async fn resolve_verdict(
        &mut self,
        scope: &EffectContext,
        text: Text,
        verdict: Verdict,
    ) -> Result<Draft, EffectError> {
        let verdict = self.execution.get_graph().validate_verdict(self.execution.node, verdict);
        let needs_verdict_request = match verdict {
            Verdict::Given(_) => false,
            Verdict::Missing => self.execution.get_node().goal_gate,
            Verdict::Malformed(_) => true,
        };
        let was_truncated = self.chat.was_truncated;
        let verdict = if needs_verdict_request {
            let request = match &verdict {
                Verdict::Malformed(problem) if !prompts::is_version_1(&scope.get_config().spec) => format!(
                    "{}\n\n{}",
                    prompts::VERDICT_RETRY_PROMPT,
                    prompts::describe_unreadable_reply(&problem.to_string())
                )
                .into(),
                _ => prompts::VERDICT_RETRY_PROMPT.into(),
            };
            let (_, verdict) = self.generate_response(&scope.create_child("verdict"), request).await?;
            self.execution.get_graph().validate_verdict(self.execution.node, verdict)
        } else {
            verdict
        };
        let mut outcome = match verdict {
            Verdict::Given(outcome) => outcome,
            Verdict::Missing if !needs_verdict_request => Outcome::success(),
            Verdict::Missing => Outcome::fail("the model gave no verdict, though it was asked twice"),
            Verdict::Malformed(problem) => Outcome::fail(format!("the model's verdict cannot be read: {problem}")),
        };
        if was_truncated {
            outcome.notes.get_or_insert_with(|| "the reply was cut at its output limit, and accepted".into());
        }
        Ok(Draft { text, outcome })
    }

    /// Repeats a turn with no tools. Used when the output limit truncated a tool call, which leaves no text for
    /// `on_length="accept"` to accept.
    async fn run_turn_without_tools(
        &mut self,
        scope: &EffectContext,
        name: &str,
    ) -> Result<AssistantMessage, EffectError> {
        let tools = std::mem::take(&mut self.chat.request.tools);
        let reply = self.chat.run_turn_with_compaction(scope, &format!("{name}.words")).await;
        (self.chat.request.tools, self.chat.was_truncated) = (tools, true);
        reply
    }

    /// Like `generate_draft`, but does not request a missing verdict.
    pub async fn generate_response(
        &mut self,
        scope: &EffectContext,
        message: Text,
    ) -> Result<(Text, Verdict), EffectError> {
        self.chat.push_message(Message::User(message));
        let max_turns = self.execution.get_node().max_agent_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let mut loop_detector = LoopDetector::default();
        let mut report_was_rejected = false;
        self.tool_executor.begin_response();
        for turn in 0..max_turns {
            let name = format!("turn{turn}");
            self.tool_executor.prepare_turn(scope, &name).await?;
            let reply = match self.chat.run_turn_with_compaction(scope, &name).await {
                Err(EffectError::Failed(_)) if self.chat.was_truncated && !self.chat.request.tools.is_empty() => {
                    Box::pin(self.run_turn_without_tools(scope, &name)).await?
                }
                reply => reply?,
            };
            if reply.tool_calls.is_empty() {
                let reply_verdict = read_verdict(scope, &reply.text);
                let is_failure = matches!(&reply_verdict, Verdict::Given(outcome) if outcome.status.is_failure());
                let verdict = match (self.tool_executor.status_file.read_verdict(scope).await?, reply_verdict) {
                    (Verdict::Missing, Verdict::Missing) if report_was_rejected => {
                        Verdict::Malformed(AnswerError::RejectedReport)
                    }
                    (Verdict::Missing, reply_verdict) => reply_verdict,
                    // In a parallel branch, a sibling branch may have written the file.
                    (_, reply_verdict) if is_failure && self.execution.run_context.branch_handle.is_some() => {
                        reply_verdict
                    }
                    (written, _) => written,
                };
                return Ok((reply.text, verdict));
            }
            let results = Box::pin(self.tool_executor.execute_calls(scope, &name, &reply.tool_calls)).await?;
            let loop_status = loop_detector.record_turn(&reply.tool_calls, &results);
            // A success reported in the same turn as a failed call is ignored: the model had not yet seen the failure.
            let all_calls_succeeded = results.iter().all(|result| !result.is_error);
            results.into_iter().for_each(|result| self.chat.push_message(Message::Tool(result)));
            let report = reply
                .tool_calls
                .iter()
                .rfind(|call| *call.name == *REPORT_OUTCOME)
                .filter(|_| self.chat.request.schema.is_none());
            report_was_rejected |= report.is_some();
            if let Some(Verdict::Given(outcome)) = report.map(|call| read_verdict_json(scope, &call.arguments))
                && (all_calls_succeeded || outcome.status.is_failure())
            {
                let summary = outcome
                    .notes
                    .clone()
                    .or_else(|| outcome.failure_reason.clone())
                    .filter(|_| reply.text.trim().is_empty());
                return Ok((summary.unwrap_or(reply.text), Verdict::Given(outcome)));
            }
            match loop_status {
                LoopStatus::NotLooping => {}
                LoopStatus::Detected => self.chat.push_message(Message::new_user(prompts::TOOL_LOOP_PROMPT)),
                LoopStatus::LimitExceeded => {
                    return Err(EffectError::Failed(
                        "the agent kept repeating the same tool calls with the same results".into(),
                    ));
                }
            }
        }
        Err(EffectError::Failed(
            format!("the agent was not done after {max_turns} turns. Raise the node's `max_agent_turns`").into(),
        ))
    }
}

fn read_verdict(scope: &EffectContext, reply: &str) -> Verdict {
    if prompts::is_version_1(&scope.get_config().spec) {
        verdict::wording1::read_last_verdict(reply)
    } else {
        verdict::read_outcome(reply)
    }
}

/// Reads the content of `status.json`, or the arguments of `report_outcome`.
fn read_verdict_json(scope: &EffectContext, text: &str) -> Verdict {
    if prompts::is_version_1(&scope.get_config().spec) {
        verdict::parse_verdict_json(text)
    } else {
        verdict::read_outcome_json(text)
    }
}
