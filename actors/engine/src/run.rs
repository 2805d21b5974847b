//! The Run actor: owns one run's state and current node, and supervises the Node actor that is executing.
//!
//! A parallel branch and a child pipeline are also Run actors, under the Node actor that started them.

mod snapshot;

use std::sync::Arc;

use forkcast_graph::{EdgeId, NodeId};
use forkcast_journal::{Event, Step};
use forkcast_pipeline::{RunBounds, RunState, RunTermination, Transition, escape_key_segment, select_transition};
use forkcast_services::{ChildActor, HandlerResult, Interruption, RestartCounter, send_message};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};

use self::snapshot::SnapshotTracker;
use crate::{
    execution::{NodeExecution, RunContext},
    node::{NodeActor, NodeMessage},
};

/// The final state and status of a run, branch or child pipeline.
pub struct RunCompletion {
    pub state: RunState,
    pub termination: RunTermination,
    /// Whether a node crashed repeatedly, which is an internal error and not a failure of the pipeline.
    pub has_crash_loop: bool,
}

pub enum RunMessage {
    Start(RpcReplyPort<Result<RunCompletion, Interruption>>),
    NodeFinished(Box<Result<Step, Interruption>>),
    Restart,
}

pub struct RunActor {
    context: RunContext,
    bounds: RunBounds,
}

pub struct RunActorState {
    /// Shared with the executing Node actor, which drops its reference before it reports.
    run_state: Arc<RunState>,
    reply: Option<RpcReplyPort<Result<RunCompletion, Interruption>>>,
    current_node: Option<(NodeId, Option<EdgeId>, ChildActor<NodeMessage>)>,
    restarts: RestartCounter,
    /// Whether the next node is the first since the job was resumed.
    is_first_after_resume: bool,
    /// `None` for a branch or a child pipeline, and on a worker.
    snapshots: Option<Box<SnapshotTracker>>,
}

impl RunActor {
    /// Spawns a Run actor and waits for its result. It continues from `run_state` plus any steps recorded under the key
    /// prefix of `context`.
    pub fn run_to_completion(
        context: RunContext,
        bounds: RunBounds,
        run_state: RunState,
        parent: &ActorCell,
    ) -> impl Future<Output = Result<RunCompletion, Interruption>> {
        // Created outside the future, which would otherwise reserve memory for its arguments for the whole run.
        let spawning = Box::pin(ChildActor::spawn_child(Self { context, bounds }, run_state, parent));
        async { spawning.await?.send_request(RunMessage::Start).await? }
    }

    async fn start_next_node(
        &self,
        myself: &ActorRef<RunMessage>,
        state: &mut RunActorState,
    ) -> Result<(), Interruption> {
        let graph = self.context.pipeline.get_graph();
        let (node, incoming_edge) = match select_transition(graph, &state.run_state, &self.bounds) {
            Transition::Execute(node, incoming_edge) => (node, incoming_edge),
            Transition::End(termination) => {
                return self.finish_run(state, termination, false).await;
            }
        };
        let run_state = Arc::make_mut(&mut state.run_state);
        run_state.enter_node(
            &graph[node].id,
            run_state.iteration + u32::from(incoming_edge.is_some_and(|edge| graph[edge].loop_restart)),
        );
        state.restarts = RestartCounter::default();
        self.spawn_node(myself, state, node, incoming_edge).await
    }

    async fn spawn_node(
        &self,
        myself: &ActorRef<RunMessage>,
        state: &mut RunActorState,
        node: NodeId,
        incoming_edge: Option<EdgeId>,
    ) -> Result<(), Interruption> {
        let id = &self.context.pipeline.get_graph()[node].id;
        let name = format_step_name(&state.run_state, id);
        self.context.scope.record_event(&name, Event::StepStarted { node: id.clone() });
        let context = RunContext { scope: self.context.scope.create_child(&name), ..self.context.clone() };
        let run_state = state.run_state.clone();
        let execution = NodeExecution {
            run_context: context,
            run_state,
            node,
            incoming_edge,
            is_first_after_resume: state.is_first_after_resume,
        };
        let actor = ChildActor::spawn_child(NodeActor, (), myself).await?;
        send_message(&actor.0, NodeMessage::Execute(execution, myself.clone()));
        state.current_node = Some((node, incoming_edge, actor));
        Ok(())
    }

    async fn finish_step(&self, state: &mut RunActorState, mut step: Step) -> Result<(), Interruption> {
        let RunContext { pipeline, workspace, scope, .. } = &self.context;
        (state.current_node, state.is_first_after_resume) = (None, false);
        // A fork inside a branch moves back to the fan-out, so only top-level steps need a snapshot.
        if scope.prefix().is_empty() {
            workspace.snapshot_if_dirty().await?;
        }
        (step.iteration, step.within) = (state.run_state.iteration, pipeline.parent_nodes.clone());
        scope.record_event(&format_step_name(&state.run_state, &step.node), Event::StepFinished(step.clone().into()));
        let latency_ms = step.latency_ms;
        Arc::make_mut(&mut state.run_state).apply_step(step);
        if let Some(snapshots) = &mut state.snapshots {
            snapshots.record_step(latency_ms, &state.run_state, scope);
        }
        Ok(())
    }

    /// Advances the initial state by the steps that an earlier execution recorded.
    async fn restore_run_state(&self, state: &mut RunActorState) -> Result<(), Interruption> {
        let scope = &self.context.scope;
        let recorded = scope.get_effect_log();
        let steps = recorded.steps.get(scope.prefix());
        let run_state = Arc::make_mut(&mut state.run_state);
        state.is_first_after_resume = steps.is_some() || (scope.prefix().is_empty() && recorded.run_snapshot.is_some());
        state.snapshots = SnapshotTracker::new(scope, run_state).map(Box::new);
        if let Some(snapshots) = &mut state.snapshots
            && let Some(snapshot) = &recorded.run_snapshot
        {
            return snapshots.restore_state(run_state, snapshot, steps.map_or(&[], Vec::as_slice), scope).await;
        }
        for step in steps.into_iter().flatten() {
            run_state.apply_step(step.clone());
        }
        Ok(())
    }

    async fn finish_run(
        &self,
        state: &mut RunActorState,
        termination: RunTermination,
        has_crash_loop: bool,
    ) -> Result<(), Interruption> {
        let mut run_state = Arc::unwrap_or_clone(std::mem::take(&mut state.run_state));
        if let Some(snapshots) = &mut state.snapshots {
            snapshots.complete_state(&mut run_state, &self.context.scope).await?;
        }
        let has_crash_loop = has_crash_loop || run_state.has_crash_loop;
        state.send_reply(Ok(RunCompletion { state: run_state, termination, has_crash_loop }));
        Ok(())
    }

    async fn handle_message(
        &self,
        myself: &ActorRef<RunMessage>,
        message: RunMessage,
        state: &mut RunActorState,
    ) -> Result<(), Interruption> {
        match message {
            RunMessage::Start(reply) => {
                state.reply = Some(reply);
                self.restore_run_state(state).await?;
            }
            RunMessage::NodeFinished(result) if !matches!(*result, Err(Interruption::Killed)) => {
                self.finish_step(state, (*result)?).await?
            }
            RunMessage::NodeFinished(_) | RunMessage::Restart => {
                let Some((node, incoming_edge, _)) = state.current_node.take() else { return Ok(()) };
                self.context.scope.reload_effect_log().await?;
                return self.spawn_node(myself, state, node, incoming_edge).await;
            }
        }
        self.start_next_node(myself, state).await
    }
}

impl RunActorState {
    fn report_interruption(&mut self, result: Result<(), Interruption>) {
        match result {
            Ok(()) | Err(Interruption::Crashed) => {}
            Err(interruption) => self.send_reply(Err(interruption)),
        }
    }

    fn send_reply(&mut self, result: Result<RunCompletion, Interruption>) {
        if let Some(reply) = self.reply.take() {
            reply.send(result).ok();
        }
    }
}

/// Returns `node@visit`, as one segment of an effect key.
fn format_step_name(run_state: &RunState, node: &str) -> String {
    format!("{}@{}", escape_key_segment(node), run_state.count_visits(node) + 1)
}

impl Actor for RunActor {
    type Msg = RunMessage;
    type State = RunActorState;
    type Arguments = RunState;

    async fn pre_start(
        &self,
        _: ActorRef<RunMessage>,
        run_state: RunState,
    ) -> Result<RunActorState, ActorProcessingErr> {
        Ok(RunActorState {
            run_state: run_state.into(),
            reply: None,
            current_node: None,
            restarts: RestartCounter::default(),
            is_first_after_resume: false,
            snapshots: None,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<RunMessage>,
        message: RunMessage,
        state: &mut RunActorState,
    ) -> HandlerResult {
        self.context.scope.get_resources().chaos.inject_panic("run");
        let result = Box::pin(self.handle_message(&myself, message, state)).await;
        state.report_interruption(result);
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<RunMessage>,
        event: SupervisionEvent,
        state: &mut RunActorState,
    ) -> HandlerResult {
        let SupervisionEvent::ActorFailed(actor, cause) = event else { return Ok(()) };
        let Some((node, ..)) = state.current_node.as_ref().filter(|(.., node)| node.0.get_id() == actor.get_id())
        else {
            return Ok(());
        };
        let id = &self.context.pipeline.get_graph()[*node].id;
        match state.restarts.record_failure(&cause, &self.context.scope.get_resources().chaos) {
            Ok(delay) => drop(myself.send_after(delay, || RunMessage::Restart)),
            Err(reason) => {
                let termination = RunTermination::from_failure(format!("`{id}` {reason}"));
                let result = Box::pin(self.finish_run(state, termination, true)).await;
                state.report_interruption(result);
            }
        }
        Ok(())
    }
}
