//! Data derived from a graph's edges: adjacency lists, the best path to an exit, and the join of each fan-out.

use std::{
    collections::{BinaryHeap, HashMap, HashSet},
    sync::Arc,
};

use forkcast_core::Text;
use petgraph::{
    adj::{List, NodeIndex},
    algo::dijkstra,
    visit::{Bfs, Dfs, DfsPostOrder, EdgeRef, IntoEdges, IntoNeighbors, Walker},
};

use crate::{
    condition::Condition,
    diagnostic::Diagnostic,
    graph::{Edge, ExitPath, Graph, PathCost, Topology, build_adjacency_list},
    ids::{EdgeId, NodeId},
    node::NodeKind,
};

/// Number of nodes tried as a fan-out's join before falling back to where its branches' exit paths converge.
const MAX_JOIN_CANDIDATES: usize = 16;
/// Work limit for finding joins. Each fan-out searches every node that its branches reach, which is quadratic if many
/// fan-outs reach the same nodes.
const MAX_JOIN_STEPS: usize = 10_000_000;

/// Computes `graph.topology` and sets the join of each fan-out.
pub fn build_topology(graph: &mut Graph, by_id: HashMap<Text, NodeId>) -> Result<(), Box<Diagnostic>> {
    let node_count = graph.nodes.len();
    let mut topology = Topology {
        by_id,
        outgoing: vec![Vec::new(); node_count],
        incoming: vec![Vec::new(); node_count],
        predecessors: build_adjacency_list(node_count, graph.edges.iter().map(|edge| (edge.to, edge.from, ()))),
        exit_paths: compute_exit_paths(graph),
        join_edges: vec![None; node_count],
        is_join: graph.nodes.iter().map(|node| node.kind == NodeKind::FanIn).collect(),
    };
    for (id, edge) in (0..).map(EdgeId).zip(&graph.edges) {
        topology.outgoing[edge.from.to_index()].push(id);
        topology.incoming[edge.to.to_index()].push(id);
    }
    let step_count = &mut 0;
    for fan_out in list_fan_outs_innermost_first(graph) {
        if *step_count > MAX_JOIN_STEPS {
            let error = Diagnostic::error("limit", "too many fan-outs lead into the same nodes to find their joins");
            return Err(Box::new(
                error.with_fix("lead each one's branches to a `shape=tripleoctagon` node of its own"),
            ));
        }
        let Some(join_node) = topology.find_join(graph, fan_out, step_count) else { continue };
        if let NodeKind::Parallel { join, .. } = &mut graph[fan_out].kind {
            *join = Some(join_node);
        }
        topology.is_join[join_node.to_index()] = true;
        if graph[join_node].kind != NodeKind::Exit {
            topology.mark_paths_to_join(graph, fan_out, join_node, step_count);
        }
    }
    graph.topology = Arc::new(topology);
    Ok(())
}

/// Returns each node's best path to an exit. Of equally good paths, the one whose first edge comes first is chosen.
fn compute_exit_paths(graph: &Graph) -> Vec<Option<ExitPath>> {
    // One backward search from a virtual node that follows every exit.
    let sink = NodeId(graph.nodes.len() as u32);
    let exits = || graph.iter_node_ids().filter(|&node| graph[node].kind == NodeKind::Exit);
    let sink_edges = exits().map(|exit| (sink, exit, PathCost::default()));
    let reversed_edges = graph.edges.iter().map(|edge| (edge.to, edge.from, compute_edge_cost(graph, edge)));
    let reversed = build_adjacency_list(graph.nodes.len() + 1, sink_edges.chain(reversed_edges));
    let costs = dijkstra(&reversed, sink.0, None, |edge| *edge.weight());

    let mut paths = vec![None; graph.nodes.len()];
    for exit in exits() {
        paths[exit.to_index()] = Some(ExitPath::default());
    }
    for (id, edge) in (0..).map(EdgeId).zip(&graph.edges) {
        let Some(&remaining_cost) = costs.get(&edge.to.0) else { continue };
        let path = ExitPath { cost: compute_edge_cost(graph, edge) + remaining_cost, first_edge: Some(id) };
        let best = paths[edge.from.to_index()].get_or_insert(path);
        *best = path.min(*best);
    }
    paths
}

fn compute_edge_cost(graph: &Graph, edge: &Edge) -> PathCost {
    PathCost {
        failure_edge_count: edge.condition.as_ref().is_some_and(Condition::is_for_failure).into(),
        model_node_count: graph[edge.to].calls_model().into(),
        length: 1,
    }
}

/// Returns the fan-out nodes in depth-first post-order.
fn list_fan_outs_innermost_first(graph: &Graph) -> Vec<NodeId> {
    let successors = build_adjacency_list(graph.nodes.len(), graph.edges.iter().map(|edge| (edge.from, edge.to, ())));
    let mut search = DfsPostOrder::empty(&successors);
    let mut fan_outs = Vec::new();
    for root in [graph.start].into_iter().chain(graph.iter_node_ids().rev()) {
        search.move_to(root.0);
        let nodes = (&mut search).iter(&successors).map(NodeId);
        fan_outs.extend(nodes.filter(|&node| matches!(graph[node].kind, NodeKind::Parallel { .. })));
    }
    fan_outs
}

impl Topology {
    /// Sets `join_edges` along each branch's shortest path to `join` only, because the branch's other nodes may also
    /// come after the join.
    fn mark_paths_to_join(&mut self, graph: &Graph, fan_out: NodeId, join: NodeId, step_count: &mut usize) {
        let region = BranchRegion::collect_reachable_nodes(graph, self, fan_out, Some(join), false);
        *step_count += 2 * region.edge_count;
        let mut paths = region.find_shortest_paths_to(join);
        for &branch in &self.outgoing[fan_out.to_index()] {
            let mut node = graph[branch].to;
            while let Some(PathStep { next, edge }) = paths.remove(&node) {
                self.join_edges[node.to_index()] = self.join_edges[node.to_index()].or(edge);
                node = next;
            }
        }
    }

    /// Returns the join of `fan_out`. The branches' best exit paths usually converge there. A shortcut to an exit makes
    /// them converge too late, so an earlier fan-in that every branch can reach is preferred, or failing that any such
    /// node.
    fn find_join(&self, graph: &Graph, fan_out: NodeId, step_count: &mut usize) -> Option<NodeId> {
        let heads = self.outgoing[fan_out.to_index()].iter().map(|&edge| graph[edge].to);
        let heads: HashSet<_> = heads.filter(|head| self.exit_paths[head.to_index()].is_some()).collect();
        let convergence = if heads.len() > 1 { self.find_convergence_node(graph, &heads, step_count) } else { None };
        if heads.is_empty() || convergence.is_some_and(|node| graph[node].kind == NodeKind::FanIn) {
            return convergence;
        }
        let region = BranchRegion::collect_reachable_nodes(graph, self, fan_out, convergence, true);
        *step_count += region.edge_count;
        let converges_late = heads.len() > 1 && convergence.is_none_or(|node| graph[node].kind == NodeKind::Exit);
        let fan_ins = region.order.iter().filter(|&&node| graph[node].kind == NodeKind::FanIn);
        let merges = (region.order.iter()).filter(|&node| {
            converges_late && region.count_predecessors(*node) > 1 && graph[*node].kind != NodeKind::Exit
        });
        let mut candidates = fan_ins.chain(merges).copied().take(MAX_JOIN_CANDIDATES);
        let is_common = |&candidate: &NodeId| {
            *step_count += region.edge_count;
            heads.is_subset(&region.find_nodes_reaching(candidate))
        };
        candidates.find(is_common).or(convergence)
    }

    /// Returns the first node that the best exit paths from all of `nodes` have in common.
    fn find_convergence_node(&self, graph: &Graph, nodes: &HashSet<NodeId>, step_count: &mut usize) -> Option<NodeId> {
        let with_distance = |node: NodeId| Some((self.exit_paths[node.to_index()]?.cost.length, node));
        let mut farthest_first: BinaryHeap<_> = nodes.iter().filter_map(|&node| with_distance(node)).collect();
        loop {
            *step_count += 1;
            let (length, node) = farthest_first.pop()?;
            match farthest_first.peek() {
                None => return Some(node),
                Some(&next) if next == (length, node) => {}
                Some(_) => farthest_first.push(with_distance(graph[self.exit_paths[node.to_index()]?.first_edge?].to)?),
            }
        }
    }
}

/// The nodes that a fan-out's branches can reach. A nested fan-out is skipped to its join.
#[derive(Default)]
struct BranchRegion {
    /// The candidates for the join, in breadth-first order.
    order: Vec<NodeId>,
    /// The region with its edges reversed. An edge's weight is `None` where it skips a nested fan-out.
    predecessors: List<Option<EdgeId>>,
    /// The pipeline's node for each node of `predecessors`.
    nodes: Vec<NodeId>,
    index_by_node: HashMap<NodeId, NodeIndex>,
    edge_count: usize,
}

/// One step of a path: the next node, and the edge to it unless the step skips a nested fan-out.
struct PathStep {
    next: NodeId,
    edge: Option<EdgeId>,
}

impl BranchRegion {
    fn collect_reachable_nodes(
        graph: &Graph,
        topology: &Topology,
        fan_out: NodeId,
        end: Option<NodeId>,
        stop_at_fan_ins: bool,
    ) -> Self {
        let mut region = Self::default();
        let mut inner_joins = HashSet::new();
        for &edge in &topology.outgoing[fan_out.to_index()] {
            region.get_or_insert_node(graph[edge].to);
            region.edge_count += 1;
        }
        // Which edges belong to the region depends on the nested fan-outs found so far, so this is not a plain search.
        let mut next = 0;
        while let Some(&node) = region.nodes.get(next) {
            next += 1;
            match graph[node].kind {
                _ if node == fan_out || Some(node) == end => {}
                NodeKind::Parallel { join: Some(join), .. } => {
                    inner_joins.insert(join);
                    region.add_edge(node, join, None);
                }
                NodeKind::Parallel { join: None, .. } => {}
                NodeKind::FanIn if stop_at_fan_ins && !inner_joins.contains(&node) => {}
                _ => {
                    for &edge in &topology.outgoing[node.to_index()] {
                        region.add_edge(node, graph[edge].to, Some(edge));
                    }
                }
            }
        }
        region.order =
            region.nodes.iter().copied().filter(|node| *node != fan_out && !inner_joins.contains(node)).collect();
        region
    }

    fn get_or_insert_node(&mut self, node: NodeId) -> NodeIndex {
        *self.index_by_node.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.predecessors.add_node()
        })
    }

    fn add_edge(&mut self, from: NodeId, to: NodeId, edge: Option<EdgeId>) {
        let from = self.get_or_insert_node(from);
        let to = self.get_or_insert_node(to);
        self.predecessors.add_edge(to, from, edge);
        self.edge_count += 1;
    }

    fn get_node(&self, index: NodeIndex) -> NodeId {
        self.nodes[index as usize]
    }

    fn count_predecessors(&self, node: NodeId) -> usize {
        self.predecessors.neighbors(self.index_by_node[&node]).len()
    }

    /// Returns `target`, which must be in the region, and the nodes that can reach it.
    fn find_nodes_reaching(&self, target: NodeId) -> HashSet<NodeId> {
        let search = Dfs::new(&self.predecessors, self.index_by_node[&target]);
        search.iter(&self.predecessors).map(|index| self.get_node(index)).collect()
    }

    /// Maps each other node that can reach `target` to its first step on a shortest path there.
    fn find_shortest_paths_to(&self, target: NodeId) -> HashMap<NodeId, PathStep> {
        let mut paths = HashMap::new();
        let Some(&target_index) = self.index_by_node.get(&target) else { return paths };
        for index in Bfs::new(&self.predecessors, target_index).iter(&self.predecessors) {
            for reversed_edge in self.predecessors.edges(index) {
                let step = PathStep { next: self.get_node(index), edge: *reversed_edge.weight() };
                paths.entry(self.get_node(reversed_edge.target())).or_insert(step);
            }
        }
        paths.remove(&target);
        paths
    }
}
