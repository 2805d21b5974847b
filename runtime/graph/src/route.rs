//! Selects a run's next node, and the fidelity and thread to enter it with.

use std::{cmp::Reverse, collections::HashSet};

use forkcast_core::Text;
use petgraph::visit::{Dfs, EdgeFiltered, EdgeRef, Walker};

use crate::{
    Context, EdgeId, Graph, NodeId, NodeKind, Outcome, Status,
    keywords::{Fidelity, OnFailure},
    label::normalize_label,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Edge(EdgeId),
    /// To a retry target, or from a finished fan-out to its join.
    Jump(NodeId),
    /// The run, or the branch, ends for this reason.
    Fail(String),
}

impl Graph {
    /// Returns where a run goes after `node`. `outcome` is final: the status `retry` means that the retries are
    /// exhausted.
    pub fn select_route(&self, node: NodeId, outcome: &Outcome, context: &Context) -> Route {
        if outcome.status.is_failure() {
            return self.select_failure_route(node, outcome, context);
        }
        if let NodeKind::Parallel { join, .. } = self[node].kind {
            return join
                .map_or_else(|| Route::Fail(format!("the branches of `{}` never join", self[node].id)), Route::Jump);
        }
        let match_as_success = || {
            let full_success = (outcome.status == Status::PartialSuccess)
                .then(|| Outcome { status: Status::Success, ..outcome.clone() });
            self.find_matching_edge(node, &full_success?, context)
        };
        (self.find_answered_edge(node, outcome))
            .or_else(|| self.find_matching_edge(node, outcome, context))
            .or_else(|| self.find_preferred_edge(node, outcome))
            .or_else(|| self.find_highest_weight_edge(self.iter_unconditional_edges(node)))
            .or_else(match_as_success)
            .map_or_else(|| Route::Fail(self.format_no_matching_edge_error(node, outcome, context)), Route::Edge)
    }

    fn select_failure_route(&self, node: NodeId, outcome: &Outcome, context: &Context) -> Route {
        let failed = &self[node];
        let caught_at_exit = self.is_goal_gate_or_its_conditional(node);
        let should_continue = caught_at_exit || failed.on_failure == OnFailure::Continue;
        let jump_to_retry_target = || failed.retry_target.or(failed.fallback_retry_target).map(Route::Jump);
        let route = match failed.kind {
            // A fan-in passes the failure on to its own edges.
            NodeKind::Parallel { join, .. } => jump_to_retry_target()
                .or(join.filter(|join| should_continue || self[*join].kind == NodeKind::FanIn).map(Route::Jump)),
            // A human gate's unconditional edges are choices, and none was selected.
            NodeKind::Human { .. } => {
                self.find_matching_edge(node, outcome, context).map(Route::Edge).or_else(jump_to_retry_target)
            }
            _ => (self.find_matching_edge(node, outcome, context))
                // With a single unconditional edge there is no choice to make, so naming it must not bypass the
                // failure.
                .or_else(|| {
                    self.find_preferred_edge(node, outcome).filter(|_| self.iter_unconditional_edges(node).count() > 1)
                })
                .or_else(|| self.find_else_edge(node))
                .map(Route::Edge)
                .or_else(jump_to_retry_target)
                .or_else(|| {
                    self.find_highest_weight_edge(self.iter_unconditional_edges(node))
                        .filter(|_| should_continue)
                        .map(Route::Edge)
                }),
        };
        let route = route.or_else(|| self.find_gate_retry_target(node).filter(|_| failed.goal_gate).map(Route::Jump));
        let may_enter = |target: NodeId| caught_at_exit || self[target].kind != NodeKind::Exit;
        match route {
            Some(Route::Edge(edge)) if may_enter(self[edge].to) => Route::Edge(edge),
            Some(Route::Jump(target)) if may_enter(target) => Route::Jump(target),
            _ => {
                let default_reason =
                    if outcome.status == Status::Retry { "its retries are spent" } else { "it gave no reason" };
                let reason = outcome.failure_reason.as_deref().or(outcome.notes.as_deref()).unwrap_or(default_reason);
                let verb = if failed.kind == NodeKind::Conditional { "passed on a failure" } else { "failed" };
                Route::Fail(format!("`{}` {verb}: {reason}", failed.id))
            }
        }
    }

    /// Whether `node` is a goal gate, or a diamond that only goal gates lead to.
    fn is_goal_gate_or_its_conditional(&self, node: NodeId) -> bool {
        let passes_outcome_on = |node: NodeId| self[node].kind == NodeKind::Conditional && !self[node].goal_gate;
        let predecessors =
            EdgeFiltered::from_fn(&self.topology.predecessors, |edge| passes_outcome_on(NodeId(edge.source())));
        let ancestors = Dfs::new(&predecessors, node.0).iter(&predecessors).map(NodeId);
        let mut origins = ancestors.filter(|&node| !passes_outcome_on(node)).peekable();
        origins.peek().is_some() && origins.all(|origin| self[origin].goal_gate)
    }

    /// Returns the edge selected at a human gate. A free-text answer that matches no label is routed by conditions
    /// instead.
    fn find_answered_edge(&self, node: NodeId, outcome: &Outcome) -> Option<EdgeId> {
        let NodeKind::Human { free_text, .. } = self[node].kind else { return None };
        let (label, target) = (outcome.preferred_label.as_ref()?, outcome.suggested_next_ids.first()?);
        self.get_outgoing_edges(node).iter().copied().find(|&edge| {
            let is_named =
                self[edge].label.as_ref().map_or(!free_text && label == target, |edge_label| edge_label == label);
            is_named && self[self[edge].to].id == *target
        })
    }

    fn find_matching_edge(&self, node: NodeId, outcome: &Outcome, context: &Context) -> Option<EdgeId> {
        let conditions =
            self.get_outgoing_edges(node).iter().filter_map(|&edge| Some((edge, self[edge].condition.as_ref()?)));
        let matching = conditions.filter(|(_, condition)| condition.evaluate_expression(outcome, context));
        let best = matching
            .min_by_key(|&(edge, condition)| (!condition.is_exact_match(outcome), self.get_edge_sort_key(edge)));
        best.map(|(edge, _)| edge)
    }

    /// Returns the unconditional edge that matches the preferred label of `outcome`, else its suggested ids.
    fn find_preferred_edge(&self, node: NodeId, outcome: &Outcome) -> Option<EdgeId> {
        let by_label = outcome.preferred_label.as_deref().map(normalize_label).and_then(|preferred_label| {
            self.iter_unconditional_edges(node).find(|&edge| {
                self[edge].label.as_deref().is_some_and(|edge_label| normalize_label(edge_label) == preferred_label)
            })
        });
        by_label.or_else(|| {
            let mut targets = outcome.suggested_next_ids.iter().filter_map(|id| self.find_node(id));
            targets.find_map(|target| self.iter_unconditional_edges(node).find(|&edge| self[edge].to == target))
        })
    }

    /// Returns an unconditional edge that a failure may follow: one with conditional siblings, or one into a diamond or
    /// a join.
    fn find_else_edge(&self, node: NodeId) -> Option<EdgeId> {
        let has_conditions = self.get_outgoing_edges(node).iter().any(|&edge| self[edge].condition.is_some());
        let handles_failure = |to: NodeId| self[to].is_diamond() || self.topology.is_join[to.to_index()];
        self.find_highest_weight_edge(
            self.iter_unconditional_edges(node).filter(|&edge| has_conditions || handles_failure(self[edge].to)),
        )
    }

    pub(crate) fn iter_unconditional_edges(&self, node: NodeId) -> impl Iterator<Item = EdgeId> {
        self.get_outgoing_edges(node).iter().copied().filter(|&edge| self[edge].condition.is_none())
    }

    pub(crate) fn find_highest_weight_edge(&self, edges: impl Iterator<Item = EdgeId>) -> Option<EdgeId> {
        edges.min_by_key(|&edge| self.get_edge_sort_key(edge))
    }

    fn get_edge_sort_key(&self, edge: EdgeId) -> (Reverse<i64>, &str) {
        (Reverse(self[edge].weight), &self[self[edge].to].id)
    }

    fn format_no_matching_edge_error(&self, node: NodeId, outcome: &Outcome, context: &Context) -> String {
        let conditions: Vec<_> =
            self.get_outgoing_edges(node).iter().filter_map(|&edge| self[edge].condition.as_ref()).collect();
        if conditions.is_empty() {
            return format!("no edge leaves `{}`, which is not an exit", self[node].id);
        }
        let mut seen = HashSet::new();
        let clauses = conditions
            .iter()
            .flat_map(|condition| condition.collect_clauses())
            .filter(|clause| seen.insert(clause.get_key_name()));
        let mut values: Vec<_> = clauses
            .map(|clause| format!("{} is {:?}", clause.key, truncate_start(clause.resolve_value(outcome, context))))
            .collect();
        if let Some(label) = outcome.preferred_label.as_ref().filter(|_| !seen.contains("preferred_label")) {
            values.push(format!("preferred_label is {:?}", truncate_start(label)));
        }
        let conditions: Vec<_> = conditions.iter().map(|condition| format!("`{condition}`")).collect();
        format!(
            "no edge from `{}` matches: the conditions are {}, but {}",
            self[node].id,
            conditions.join(", "),
            values.join(" and ")
        )
    }

    /// Returns the node to jump to when a run reaches an exit while `gate` has not succeeded. Never an exit node.
    pub fn find_gate_retry_target(&self, gate: NodeId) -> Option<NodeId> {
        let targets =
            [self[gate].retry_target, self[gate].fallback_retry_target, self.retry_target, self.fallback_retry_target];
        targets.into_iter().flatten().find(|&target| self[target].kind != NodeKind::Exit)
    }

    /// Returns the fidelity for entering `node` through the edge `via`: the edge's, else the node's, else the graph's
    /// default.
    pub fn resolve_fidelity(&self, node: NodeId, via: Option<EdgeId>) -> Fidelity {
        via.and_then(|edge| self[edge].fidelity).or(self[node].fidelity).unwrap_or(self.default_fidelity)
    }

    /// Returns the thread key for entering `node` through the edge `via`. Falls back to `previous_thread`, then to the
    /// node's id.
    pub fn resolve_thread_key(&self, node: NodeId, via: Option<EdgeId>, previous_thread: Option<&Text>) -> Text {
        (self[node].thread_id.as_ref())
            .or(via.and_then(|edge| self[edge].thread_id.as_ref()))
            .or(self.default_thread.as_ref())
            .or(self[node].subgraph_class.as_ref())
            .or(previous_thread)
            .unwrap_or(&self[node].id)
            .clone()
    }

    /// Returns a dry run's next edge: towards the join inside a branch, else towards an exit, avoiding failure edges if
    /// possible. `None` at an exit, or if no exit is reachable.
    pub fn select_dry_run_edge(&self, node: NodeId, visits: &dyn Fn(NodeId) -> u32) -> Option<EdgeId> {
        // The path from a join may lead back into a branch; paths to an exit never form a cycle.
        let to_join = self.topology.join_edges[node.to_index()].filter(|_| visits(node) <= 1);
        to_join.or(self.topology.exit_paths[node.to_index()]?.first_edge)
    }
}

/// Keeps the end of a long `value`, where a routing marker would be.
fn truncate_start(value: &str) -> String {
    match value.char_indices().nth_back(120) {
        Some((offset, _)) => format!("…{}", &value[offset..]),
        None => value.into(),
    }
}
