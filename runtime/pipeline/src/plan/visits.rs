//! How often each node of a graph runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use forkcast_graph::{Graph, NodeId, NodeKind};
use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, Walker},
};

/// The part of a graph that a run executes.
#[derive(Clone, Copy)]
pub(super) struct RunExtent {
    pub first: NodeId,
    /// The node of `--until`.
    pub last: Option<NodeId>,
}

/// Returns the model nodes that a path from `first` reaches before any other model node.
pub(super) fn find_first_model_nodes(graph: &Graph, first: NodeId) -> BTreeSet<NodeId> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![first];
    while let Some(node) = pending.pop() {
        if reached.insert(node) && !graph[node].calls_model() {
            pending.extend(graph.get_outgoing_edges(node).iter().map(|&edge| graph[edge].to));
        }
    }
    reached.retain(|&node| graph[node].calls_model());
    reached
}

/// Returns each node's visit count: on a dry run's path, and in the worst case.
pub(super) fn count_visits(graph: &Graph, extent: RunExtent) -> Vec<[u64; 2]> {
    count_one_pass_visits(graph, extent)
        .into_iter()
        .zip(count_max_visits(graph, extent.first))
        .map(|(one_pass_count, max_count)| [one_pass_count, max_count.max(one_pass_count)])
        .collect()
}

fn count_one_pass_visits(graph: &Graph, extent: RunExtent) -> Vec<u64> {
    let mut visits = vec![0_u32; graph.nodes.len()];
    let mut pending = vec![(extent.first, None)];
    while let Some((node, join)) = pending.pop() {
        if Some(node) == join || visits[node.to_index()] >= graph[node].max_visits {
            continue;
        }
        visits[node.to_index()] += 1;
        match graph[node].kind {
            _ if Some(node) == extent.last => {}
            NodeKind::Parallel { join: inner_join, .. } => {
                pending.extend(inner_join.map(|inner_join| (inner_join, join)));
                pending.extend(graph.get_outgoing_edges(node).iter().map(|&edge| (graph[edge].to, inner_join)));
            }
            _ => pending.extend(
                graph.select_dry_run_edge(node, &|node| visits[node.to_index()]).map(|edge| (graph[edge].to, join)),
            ),
        }
    }
    visits.into_iter().map(u64::from).collect()
}

/// A node on a cycle runs `max_visits` times, in each branch that reaches it. Both sides of a choice are counted.
fn count_max_visits(graph: &Graph, first: NodeId) -> Vec<u64> {
    let transitions = build_transition_graph(graph);
    let mut visits = vec![0_u64; graph.nodes.len()];
    for node in Dfs::new(&transitions, to_node_index(first)).iter(&transitions) {
        visits[node.index()] = 1;
    }
    // Kosaraju's algorithm, unlike petgraph's implementation of Tarjan's, does not recurse.
    for component in kosaraju_scc(&transitions) {
        for &node in &component {
            if component.len() > 1 || transitions.contains_edge(node, node) {
                visits[node.index()] *= u64::from(graph.nodes[node.index()].max_visits);
            }
        }
    }
    for fan_out in graph.iter_node_ids() {
        let NodeKind::Parallel { join, .. } = graph[fan_out].kind else { continue };
        let mut branch_counts = HashMap::<NodeIndex, u64>::new();
        for &edge in graph.get_outgoing_edges(fan_out) {
            let mut search = Dfs::new(&transitions, to_node_index(graph[edge].to));
            search.discovered.extend(join.into_iter().chain([fan_out]).map(NodeId::to_index));
            for node in search.iter(&transitions) {
                *branch_counts.entry(node).or_default() += 1;
            }
        }
        for (node, branch_count) in branch_counts {
            visits[node.index()] = visits[node.index()].saturating_mul(branch_count);
        }
    }
    visits
}

/// Returns a graph with an edge for every way from one node to another: the pipeline's edges, retry targets and, from
/// an end node, the retry targets of goal gates. Its node indices equal those of `graph`.
fn build_transition_graph(graph: &Graph) -> DiGraph<(), ()> {
    let get_gate_target = |node: NodeId| graph.find_gate_retry_target(node).filter(|_| graph[node].goal_gate);
    let gate_targets: HashSet<NodeId> = graph.iter_node_ids().filter_map(get_gate_target).collect();
    let mut transitions = DiGraph::new();
    for _ in &graph.nodes {
        transitions.add_node(());
    }
    for id in graph.iter_node_ids() {
        let node = &graph[id];
        let is_end = matches!(node.kind, NodeKind::Exit | NodeKind::Parallel { join: None, .. });
        let jumps = [node.retry_target, node.fallback_retry_target, get_gate_target(id)].into_iter().flatten();
        let edges = graph.get_outgoing_edges(id).iter().map(|&edge| graph[edge].to);
        for target in edges.chain(jumps).chain(gate_targets.iter().copied().take_while(|_| is_end)) {
            transitions.add_edge(to_node_index(id), to_node_index(target), ());
        }
    }
    transitions
}

fn to_node_index(node: NodeId) -> NodeIndex {
    NodeIndex::new(node.to_index())
}
