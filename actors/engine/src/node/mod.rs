//! The Node actor: executes one visit to one node, retries included, and reports a step to its Run.

mod child;
mod command;
mod custom;
mod dry_run;
mod human;
mod model;
mod parallel;
#[cfg(test)]
mod tests;

use forkcast_graph::{NodeKind, Outcome, Status};
use forkcast_journal::{CapLevel, Event, Step};
use forkcast_services::{EffectContext, EffectError, HandlerResult, Interruption, escalate_failure, send_message};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};

use crate::{
    execution::{NodeExecution, RunContext},
    run::RunMessage,
};

pub enum NodeMessage {
    /// Makes the first attempt. The step is reported to the given Run actor.
    Execute(NodeExecution, ActorRef<RunMessage>),
    /// Makes the next attempt. The actor sends it to itself after the backoff.
    Retry,
}

/// One visit to a node, over all its attempts.
pub struct NodeVisit {
    execution: NodeExecution,
    /// The effect context with the node's meter, which all attempts share.
    scope: EffectContext,
    retry_count: u32,
    run: ActorRef<RunMessage>,
}

impl NodeVisit {
    fn new(execution: NodeExecution, run: ActorRef<RunMessage>) -> Self {
        let node = execution.get_node();
        let mut scope = execution.get_effect_context().clone().with_meter(CapLevel::Node, node.caps);
        scope.span = tracing::info_span!(parent: &scope.span, "node", otel.name = &*node.id, forkcast.kind = node.kind.get_type_name());
        Self { execution, scope, retry_count: 0, run }
    }

    /// Makes one attempt. Returns the visit's step, or `None` once the backoff before a retry has elapsed.
    async fn run_attempt(&mut self, myself: &ActorCell) -> Result<Option<Step>, Interruption> {
        let Self { execution, scope, retry_count, .. } = self;
        let node = execution.get_node();
        let attempt_scope =
            if *retry_count == 0 { scope.clone() } else { scope.create_child(&format!("retry{retry_count}")) };
        let mut step = execution
            .with_effect_context(attempt_scope)
            .execute_attempt(myself)
            .await
            .or_else(|error| execution.build_error_step(error))?;
        let is_own_retry = step.outcome.status == Status::Retry && !matches!(node.kind, NodeKind::Conditional);
        if is_own_retry && *retry_count < node.max_retries {
            *retry_count += 1;
            let backoff_key = format!("backoff{retry_count}");
            if !scope.has_result(&backoff_key) {
                let cause = step.outcome.failure_reason.unwrap_or_else(|| "the node asked for a retry".into());
                scope.record_event(&backoff_key, Event::StepRetried { attempt: *retry_count, cause });
            }
            match Box::pin(scope.sleep_durably(&backoff_key, node.backoff.compute_delay(*retry_count, rand::random())))
                .await
            {
                Ok(()) => return Ok(None),
                Err(error) => step = execution.build_error_step(error)?,
            }
        }
        if step.outcome.status == Status::Retry && node.allow_partial {
            step.outcome.status = Status::PartialSuccess;
            step.outcome.notes = Some("retries are spent, and `allow_partial` accepts the result".into());
        }
        step.retries = *retry_count;
        step.latency_ms = scope.get_usage().time.as_millis() as u64;
        Ok(Some(step))
    }
}

impl NodeExecution {
    fn with_effect_context(&self, scope: EffectContext) -> Self {
        Self { run_context: RunContext { scope, ..self.run_context.clone() }, ..self.clone() }
    }

    /// Executes the node once. Rare node kinds are boxed, so that the future stays small for the common ones.
    async fn execute_attempt(&self, myself: &ActorCell) -> Result<Step, EffectError> {
        if let Some(step) = dry_run::simulate_step(self) {
            return Ok(step);
        }
        match &self.get_node().kind {
            // Records the initial context in the step, so that the whole context can be rebuilt from the run's steps.
            NodeKind::Start if self.get_pipeline().parent_nodes.is_empty() => Ok(self.build_step(Outcome {
                context_updates: self.get_pipeline().build_initial_context(),
                ..Outcome::success()
            })),
            NodeKind::Start | NodeKind::Exit => Ok(self.build_step(Outcome::success())),
            NodeKind::Conditional => Ok(self.build_step(self.get_previous_outcome())),
            NodeKind::Agent | NodeKind::Critic { command: None } => {
                Box::pin(model::execute_model_node(self, "", myself)).await
            }
            NodeKind::Tool { command } | NodeKind::Critic { command: Some(command) } => {
                Box::pin(command::execute_command_node(self, command, myself)).await
            }
            NodeKind::Human { default_choice, .. } => {
                Box::pin(human::execute_human_gate(self, default_choice.as_deref())).await
            }
            NodeKind::Parallel { .. } => Box::pin(parallel::execute_fan_out(self, myself)).await,
            NodeKind::FanIn => Box::pin(parallel::execute_fan_in(self, myself)).await,
            NodeKind::Child { .. } | NodeKind::Manager(_) => {
                Box::pin(child::execute_child_pipeline(self, myself)).await
            }
            NodeKind::Custom { handler } => Box::pin(custom::execute_custom_node(self, handler)).await,
            NodeKind::Wait { duration } => {
                Box::pin(self.get_effect_context().sleep_durably("wait", *duration)).await?;
                Ok(self.build_step(Outcome::success()))
            }
        }
    }

    /// Returns the previous step's outcome without its notes or its context updates, which are already applied.
    fn get_previous_outcome(&self) -> Outcome {
        let previous = self.run_state.last_step.as_ref().map(|last| last.outcome.clone()).unwrap_or_default();
        Outcome { context_updates: Default::default(), notes: None, ..previous }
    }
}

/// Executes one visit to one node.
pub struct NodeActor;

impl Actor for NodeActor {
    type Msg = NodeMessage;
    /// The visit, from `Execute` until its step is reported.
    type State = Option<Box<NodeVisit>>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<NodeMessage>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<NodeMessage>,
        message: NodeMessage,
        state: &mut Self::State,
    ) -> HandlerResult {
        let visit = match message {
            NodeMessage::Execute(execution, run) => {
                execution.get_effect_context().get_resources().chaos.inject_panic("node");
                state.insert(NodeVisit::new(execution, run).into())
            }
            NodeMessage::Retry => state.as_mut().ok_or("`Retry` arrived while no node was executing")?,
        };
        let Some(result) = Box::pin(visit.run_attempt(&myself)).await.transpose() else {
            send_message(&myself, NodeMessage::Retry);
            return Ok(());
        };
        let run = visit.run.clone();
        // Releases the shared run state, so that the Run actor can modify it without cloning.
        *state = None;
        send_message(&run, RunMessage::NodeFinished(result.into()));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<NodeMessage>,
        event: SupervisionEvent,
        _: &mut Self::State,
    ) -> HandlerResult {
        escalate_failure(event)
    }
}
