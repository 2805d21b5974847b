//! Selects a run's next node, as a pure function of the graph and the run state.

use forkcast_graph::{Condition, EdgeId, Graph, NodeId, NodeKind, Route, Status};
use forkcast_journal::RunStatus;

use crate::run_state::{LastStep, RunState};

/// The part of a graph that one Run actor executes.
#[derive(Clone)]
pub struct RunBounds {
    pub first_node: NodeId,
    /// The fan-out's edge, for a branch.
    pub fan_out_edge: Option<EdgeId>,
    /// A branch ends when it reaches this node or an exit.
    pub join: Option<NodeId>,
    /// The run ends once this node has been executed this many times.
    pub until: Option<(NodeId, u32)>,
    /// A manager's condition, which ends its child after any step.
    pub stop_condition: Option<Condition>,
    pub dry_run: bool,
}

impl RunBounds {
    pub fn from_graph(graph: &Graph, dry_run: bool) -> Self {
        Self { first_node: graph.start, fan_out_edge: None, join: None, until: None, stop_condition: None, dry_run }
    }
}

pub enum Transition {
    Execute(NodeId, Option<EdgeId>),
    End(RunTermination),
}

#[derive(Clone, Debug)]
pub struct RunTermination {
    pub status: RunStatus,
    pub notes: String,
}

impl RunTermination {
    pub fn from_failure(notes: String) -> Self {
        Self { status: RunStatus::Fail, notes }
    }

    fn from_last_step(last: &LastStep) -> Self {
        match last.outcome.status {
            Status::Fail | Status::Retry => Self::from_failure(describe_failure(last)),
            Status::PartialSuccess => Self { status: RunStatus::PartialSuccess, notes: String::new() },
            Status::Success | Status::Skipped => Self::new_success(),
        }
    }

    fn new_success() -> Self {
        Self { status: RunStatus::Success, notes: String::new() }
    }
}

pub fn select_transition(graph: &Graph, run_state: &RunState, bounds: &RunBounds) -> Transition {
    let (target, edge_id) = match route_from_last_step(graph, run_state, bounds) {
        Transition::Execute(target, edge_id) => (target, edge_id),
        end => return end,
    };
    let is_exit = graph[target].kind == NodeKind::Exit;
    if bounds.fan_out_edge.is_some() && (is_exit || Some(target) == bounds.join) {
        return Transition::End(
            run_state.last_step.as_ref().map_or_else(RunTermination::new_success, RunTermination::from_last_step),
        );
    }
    let (target, edge_id) = match is_exit.then(|| check_exit_blocked(graph, run_state, bounds, Some(target))).flatten()
    {
        Some(Transition::Execute(target, edge_id)) => (target, edge_id),
        Some(end) => return end,
        None => (target, edge_id),
    };
    let node = &graph[target];
    if run_state.count_visits(&node.id) >= node.max_visits {
        let (id, limit) = (&node.id, node.max_visits);
        return Transition::End(RunTermination::from_failure(format!(
            "`{id}` already ran {limit} times, which is its `max_visits`"
        )));
    }
    Transition::Execute(target, edge_id)
}

fn route_from_last_step(graph: &Graph, run_state: &RunState, bounds: &RunBounds) -> Transition {
    let Some(last) = &run_state.last_step else { return Transition::Execute(bounds.first_node, bounds.fan_out_edge) };
    let Some(node) = graph.find_node(&last.node) else {
        return Transition::End(RunTermination::from_failure(format!(
            "the pipeline has no node `{}` to go on from",
            last.node
        )));
    };
    if last.ends_run || bounds.until.is_some_and(|(node, visits)| run_state.count_visits(&graph[node].id) >= visits) {
        return Transition::End(if last.outcome.status.is_failure() {
            RunTermination::from_last_step(last)
        } else {
            build_exit_termination(graph, run_state)
        });
    }
    // `outcome` refers to the child's own outcome, which does not exist while it runs.
    let is_met = |condition: &Condition| {
        node != graph.start && condition.evaluate_expression(&Status::Skipped.into(), &run_state.context)
    };
    if bounds.stop_condition.as_ref().is_some_and(is_met) {
        return Transition::End(RunTermination {
            notes: "the stop condition holds".into(),
            ..RunTermination::new_success()
        });
    }
    let route = match graph[node].kind {
        NodeKind::Exit => return Transition::End(build_exit_termination(graph, run_state)),
        NodeKind::Parallel { join: None, .. } if !last.outcome.status.is_failure() => {
            return check_exit_blocked(graph, run_state, bounds, None)
                .unwrap_or_else(|| Transition::End(build_exit_termination(graph, run_state)));
        }
        NodeKind::Parallel { .. } => graph.select_route(node, &last.outcome, &run_state.context),
        _ if bounds.dry_run => match graph.select_dry_run_edge(node, &|node| run_state.count_visits(&graph[node].id)) {
            Some(edge) => Route::Edge(edge),
            None => Route::Fail(format!("no way leads from `{}` to an exit", last.node)),
        },
        _ => graph.select_route(node, &last.outcome, &run_state.context),
    };
    match route {
        Route::Edge(edge) => Transition::Execute(graph[edge].to, Some(edge)),
        Route::Jump(target) => Transition::Execute(target, None),
        Route::Fail(reason) => Transition::End(RunTermination::from_failure(reason)),
    }
}

/// Returns the transition that replaces `exit` if a goal gate or the last node has failed.
fn check_exit_blocked(
    graph: &Graph,
    run_state: &RunState,
    bounds: &RunBounds,
    exit: Option<NodeId>,
) -> Option<Transition> {
    if bounds.fan_out_edge.is_some() {
        return None;
    }
    let mut unmet = run_state.iter_latest_stages().filter(|stage| !stage.status.is_success());
    let gate =
        unmet.find_map(|stage| Some((graph.find_node(&stage.node).filter(|node| graph[*node].goal_gate)?, stage)));
    let gate = gate.map(|(gate, stage)| (gate, stage.note.as_deref().unwrap_or(stage.status.as_str()).to_owned()));
    // A dry run sets no context, so it could never meet a condition.
    let gate = gate.or_else(|| find_unmet_condition(graph, run_state, exit).filter(|_| !bounds.dry_run));
    let Some((gate, reason)) = gate else {
        let last = run_state.last_step.as_ref().filter(|last| last.outcome.status.is_failure())?;
        return Some(Transition::End(RunTermination::from_failure(describe_failure(last))));
    };
    let retry = graph.find_gate_retry_target(gate);
    Some(retry.map_or_else(
        || {
            Transition::End(RunTermination::from_failure(format!(
                "the goal gate `{}` is not met: {reason}",
                graph[gate].id
            )))
        },
        |target| Transition::Execute(target, None),
    ))
}

/// Returns a goal gate that ran, or `exit` itself, whose condition does not hold in the final context, with the reason.
fn find_unmet_condition(graph: &Graph, run_state: &RunState, exit: Option<NodeId>) -> Option<(NodeId, String)> {
    let visited =
        run_state.iter_latest_stages().filter_map(|stage| Some((graph.find_node(&stage.node)?, stage.status)));
    let last_status = run_state.last_step.as_ref().map_or(Status::Success, |last| last.outcome.status);
    visited.chain(exit.map(|exit| (exit, last_status))).find_map(|(node, status)| {
        let condition = graph[node].gate_condition.as_ref()?;
        let is_met = condition.evaluate_expression(&status.into(), &run_state.context);
        (!is_met).then(|| (node, format!("`{condition}` does not hold")))
    })
}

fn build_exit_termination(graph: &Graph, run_state: &RunState) -> RunTermination {
    let has_branches = |id: &str| {
        graph.find_node(id).is_some_and(|node| {
            matches!(graph[node].kind, NodeKind::Parallel { .. } | NodeKind::Child { .. } | NodeKind::Manager(_))
        })
    };
    match run_state
        .iter_latest_stages()
        .find(|stage| stage.status == Status::PartialSuccess && has_branches(&stage.node))
    {
        Some(stage) => RunTermination {
            status: RunStatus::PartialSuccess,
            notes: format!("at `{}`, {}", stage.node, stage.note.as_deref().unwrap_or("some branches failed")),
        },
        None => RunTermination::new_success(),
    }
}

fn describe_failure(last: &LastStep) -> String {
    let reason = last.outcome.failure_reason.as_ref().or(last.outcome.notes.as_ref());
    format!("`{}` failed: {}", last.node, reason.map_or("it gave no reason", |reason| reason))
}
