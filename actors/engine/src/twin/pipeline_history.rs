//! A twin that continues a pipeline run.

use std::sync::Arc;

use forkcast_core::Caps;
use forkcast_graph::NodeKind;
use forkcast_journal::{Fork, RunEnd, RunFault, RunStatus, StopReason};
use forkcast_pipeline::{ResolvedPipeline, RunBounds, RunState};
use forkcast_services::Interruption;
use futures::future::BoxFuture;
use ractor::ActorCell;

use super::history::{History, TwinRun};
use crate::{
    caches::TwinCaches,
    execution::RunContext,
    judge::ScoringInput,
    run::{RunActor, RunCompletion},
};

pub(super) struct PipelineHistory(pub Arc<ResolvedPipeline>);

impl History for PipelineHistory {
    fn get_run_caps(&self) -> Caps {
        self.0.get_run_caps()
    }

    fn execute_run<'a>(
        &'a self,
        run: &'a TwinRun,
        caches: &'a TwinCaches,
        twin: &'a ActorCell,
    ) -> BoxFuture<'a, Result<RunEnd, Interruption>> {
        let run_context = RunContext {
            pipeline: self.0.clone(),
            workspace: run.workspace.clone(),
            scope: run.scope.clone(),
            branch_handle: None,
        };
        Box::pin(run_pipeline(run_context, &run.fork, caches.get_state_at_fork(&run.fork), twin))
    }

    /// A child pipeline counts, because its nodes may have a `timeout`.
    fn can_time_out(&self) -> bool {
        let mut nodes = self.0.get_graph().nodes.iter();
        nodes.any(|node| node.timeout.is_some() || matches!(node.kind, NodeKind::Child { .. } | NodeKind::Manager(_)))
    }

    fn keeps_workspace(&self) -> bool {
        true
    }

    fn build_scoring_input(&self, run: &TwinRun, end: RunEnd) -> ScoringInput {
        run.build_scoring_input(end, self.0.render_goal())
    }
}

async fn run_pipeline(
    run_context: RunContext,
    fork: &Fork,
    mut run_state: RunState,
    twin: &ActorCell,
) -> Result<RunEnd, Interruption> {
    let RunContext { pipeline, workspace, scope, .. } = run_context.clone();
    let (graph, spec) = (pipeline.get_graph(), &pipeline.config.spec);
    // The source's initial values may have changed during its run, so only the values that this twin sets differently
    // are applied.
    let get_source_initial_value = |key| fork.steps.first().and_then(|start| start.outcome.context_updates.get(key));
    let initial_context = pipeline.build_initial_context();
    run_state.context.extend(
        initial_context
            .iter()
            .filter(|(key, value)| get_source_initial_value(*key) != Some(value))
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    let fork_index = run_state.history.len();
    let until = spec.until.as_ref().and_then(|node| Some((graph.find_node(node)?, run_state.count_visits(node) + 1)));
    let bounds = RunBounds { until, ..RunBounds::from_graph(graph, spec.dry_run) };

    let RunCompletion { state: run_state, termination, has_crash_loop } =
        RunActor::run_to_completion(run_context, bounds, run_state, twin).await?;
    // A twin that failed, or that called a model itself, does not inherit its source's reply as its output.
    let has_called_model = run_state
        .history
        .iter_from(fork_index)
        .any(|stage| graph.find_node(&stage.node).is_some_and(|node| graph[node].calls_model()));
    // A probe stands for the whole run, so it always does.
    let has_own_output = fork.probe.is_none() && (has_called_model || termination.status == RunStatus::Fail);
    let output = run_state.find_last_reply_since(if has_own_output { fork_index } else { 0 });
    let path = run_state.list_visited_nodes().split_off(fork_index);
    // A replay's meter adds up the latencies of effects that overlapped, such as concurrent reviews and branches.
    let latency_ms = scope
        .get_replayed_end()
        .filter(|source| source.path == path && source.rounds.len() == run_state.rounds.len())
        .map_or_else(|| scope.get_usage().time.as_millis() as u64, |source| source.latency_ms);
    Ok(RunEnd {
        status: termination.status,
        stop: if has_crash_loop { StopReason::Error } else { run_state.get_final_stop(termination.status) },
        mode: pipeline.mode,
        notes: termination.notes,
        void: has_crash_loop,
        fault: has_crash_loop.then_some(RunFault::Crash),
        path,
        output: output.cloned().unwrap_or_default(),
        workspace: workspace.get_latest_tree(),
        latency_ms,
        rounds: run_state.rounds,
        ..RunEnd::default()
    })
}
