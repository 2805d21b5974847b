//! The Critic actor: replies to each `Draft` from its Node with a `Review`.

mod review;
#[cfg(test)]
mod tests;

use forkcast_core::{Text, truncate_middle};
use forkcast_graph::{CommandKind, CriticInputScope, NodeId, NodeKind, read_command_approval};
use forkcast_journal::{CapLevel, JobKind, RunFault};
use forkcast_pipeline::{MAX_FINDINGS_BYTES, build_preamble, escape_key_segment, prompts};
use forkcast_services::{ChildActor, EffectContext, EffectError, HandlerResult, Interruption, ShellScript};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};
pub use review::Review;

use crate::{
    agent::Agent,
    execution::{NodeExecution, RepeatDecision},
    judge::{add_exit_trap, check_command_finished, to_command_output},
};

enum CriticMessage {
    /// A draft, and the effect context of its round.
    Draft(Text, EffectContext, RpcReplyPort<Result<Review, EffectError>>),
}

pub struct CriticHandle {
    pub id: Text,
    pub is_command: bool,
    /// The segment of its effect keys that follows the round's prefix.
    pub key_segment: String,
    actor: ChildActor<CriticMessage>,
}

impl CriticHandle {
    /// Spawns the critic `node`. `may_read` gives a model critic the read-only file tools, for a draft that includes
    /// file changes.
    pub async fn spawn_actor(
        writer: &NodeExecution,
        node: NodeId,
        may_read: bool,
        supervisor: &ActorCell,
    ) -> Result<Self, Interruption> {
        let critic = CriticActor { writer: writer.node, execution: NodeExecution { node, ..writer.clone() }, may_read };
        let id = critic.execution.get_node().id.clone();
        let is_command = !critic.execution.get_node().calls_model();
        Ok(Self {
            key_segment: format_key_segment(&id),
            id,
            is_command,
            actor: ChildActor::spawn_child(critic, (), supervisor).await?,
        })
    }

    /// Requests a review of `draft`, recorded under the effect context of its `round`.
    pub async fn request_review(&self, draft: &Text, round: &EffectContext) -> Result<Review, EffectError> {
        self.actor.send_request(|reply| CriticMessage::Draft(draft.clone(), round.clone(), reply)).await?
    }
}

struct CriticActor {
    /// The writer's execution, with `node` replaced by the critic's node.
    execution: NodeExecution,
    writer: NodeId,
    may_read: bool,
}

#[derive(Default)]
struct CriticState {
    /// Rendered for a model critic's first review, and reused for the later ones.
    prompt_parts: Option<ReviewPromptParts>,
}

/// The parts of a model critic's prompt that are the same for every draft.
struct ReviewPromptParts {
    /// The writer's request, if the critic sees it.
    source: Option<String>,
    shows_draft: bool,
    instructions: String,
}

fn format_key_segment(critic_id: &str) -> String {
    format!("review.{}", escape_key_segment(critic_id))
}

impl CriticActor {
    async fn review_draft(
        &self,
        draft: Text,
        round: EffectContext,
        state: &mut CriticState,
    ) -> Result<Review, EffectError> {
        let node = self.execution.get_node();
        let scope = round.create_child(&format_key_segment(&node.id)).with_meter(CapLevel::Node, node.caps);
        let review = match &node.kind {
            NodeKind::Critic { command: Some(command) } => self.run_command(command, draft, &scope).await?,
            _ => {
                let prompt_parts = state.prompt_parts.get_or_insert_with(|| self.render_prompt_parts());
                self.request_model_review(prompt_parts, &draft, &scope.with_timeout(node.timeout)).await?
            }
        };
        Ok(Review { findings: truncate_middle(&review.findings, MAX_FINDINGS_BYTES).into(), ..review })
    }

    async fn run_command(&self, command: &str, draft: Text, scope: &EffectContext) -> Result<Review, EffectError> {
        const EFFECT_KEY: &str = "command";
        let workspace = &self.execution.run_context.workspace;
        let RepeatDecision::Run = self.execution.confirm_repeat(scope, EFFECT_KEY, command).await? else {
            return Err(EffectError::Failed("it was interrupted, and its verdict is lost".into()));
        };
        let spec = &scope.get_config().spec;
        let script = ShellScript { stdin: Some(draft.clone()), ..self.execution.build_script(command) };
        let output = workspace.run_script_effect(scope, EFFECT_KEY, add_exit_trap(script, spec)).await?;
        // No revision can fix a command that could not start or was killed.
        if let Err(problem) = check_command_finished(&output, spec) {
            if spec.kind == JobKind::Run || spec.replay.is_some() {
                return Err(EffectError::Failed(problem.to_string().into()));
            }
            // Scoring the unreviewed draft would report that the critic does not help.
            let cause = format!("the critic `{}` gave no review: {problem}", self.execution.get_node().id);
            return Err(Interruption::Void(RunFault::CriticCommand, cause).into());
        }
        let satisfied = if prompts::is_version_1(spec) {
            output.is_success()
        } else {
            read_command_approval(to_command_output(&output, CommandKind::Other), &draft)
        };
        let findings = Some(output.combine_streams())
            .filter(|findings| !findings.is_empty())
            .unwrap_or_else(|| output.describe_failure());
        Ok(Review { satisfied, ..Review::from_objection(workspace.relativize_paths(&findings).to_string()) })
    }

    fn render_prompt_parts(&self) -> ReviewPromptParts {
        let NodeExecution { run_state, incoming_edge, .. } = &self.execution;
        let (pipeline, graph, node) =
            (self.execution.get_pipeline(), self.execution.get_graph(), self.execution.get_node());
        let writer = &graph[self.writer];
        let visibility = if node.critic_sees == CriticInputScope::Both { writer.critic_sees } else { node.critic_sees };
        let source = (visibility != CriticInputScope::Draft).then(|| {
            build_preamble(pipeline, run_state, graph.resolve_fidelity(self.writer, *incoming_edge))
                + &pipeline.render_prompt(writer, &run_state.context)
        });
        let instructions = pipeline.render_prompt(node, &run_state.context);
        ReviewPromptParts { source, shows_draft: visibility != CriticInputScope::Source, instructions }
    }

    async fn request_model_review(
        &self,
        prompt_parts: &ReviewPromptParts,
        draft: &str,
        scope: &EffectContext,
    ) -> Result<Review, EffectError> {
        let pipeline = self.execution.get_pipeline();
        let writer = &self.execution.get_graph()[self.writer];
        let draft = prompt_parts.shows_draft.then_some(draft);
        let message = prompts::build_review_prompt(prompt_parts.source.as_deref(), draft, &prompt_parts.instructions);

        let mut agent = Agent::new_critic(&self.execution, scope, writer, self.may_read && draft.is_some()).await?;
        agent.chat.options.reserved_turns = pipeline.count_turns_to_exit(self.writer).into();
        // On many servers, an enforced format prevents tool calls.
        if agent.chat.request.tools.is_empty() {
            agent.chat.request.schema_hint = Some(review::REVIEW_SCHEMA.clone());
        }
        let (reply, _) = agent.generate_response(scope, message.into()).await?;
        if prompts::is_version_1(&pipeline.config.spec) {
            return Ok(Review::parse_last_object(&reply, agent.chat.was_truncated));
        }
        Ok(Review::parse_reply(&reply, draft.unwrap_or_default(), agent.chat.was_truncated))
    }
}

impl Actor for CriticActor {
    type Msg = CriticMessage;
    type State = CriticState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<CriticMessage>, (): ()) -> Result<CriticState, ActorProcessingErr> {
        Ok(CriticState::default())
    }

    async fn handle(
        &self,
        _: ActorRef<CriticMessage>,
        message: CriticMessage,
        state: &mut CriticState,
    ) -> HandlerResult {
        let CriticMessage::Draft(draft, round, reply) = message;
        round.get_resources().chaos.inject_panic("critic");
        reply.send(Box::pin(self.review_draft(draft, round, state)).await).ok();
        Ok(())
    }
}
