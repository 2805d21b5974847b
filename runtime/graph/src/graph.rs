//! A validated pipeline: its settings, nodes and edges.

use std::{
    collections::{BTreeMap, HashMap},
    ops::{Add, Index, IndexMut},
    sync::Arc,
};

use forkcast_analysis::normalize_nfc;
use forkcast_core::{CallSettings, Caps, Text};
use petgraph::adj::List;

use crate::{
    Condition, EdgeId, Node, NodeId, Span,
    keywords::{Fidelity, Mode},
};

/// A validated pipeline, indexable by [`NodeId`] and [`EdgeId`]. Prompts and settings may be modified; the topology may
/// not.
#[derive(Clone, Debug)]
pub struct Graph {
    pub name: Text,
    /// Unexpanded, so it may contain `$param` references.
    pub goal: Text,
    pub label: Text,
    pub mode: Mode,
    pub caps: Caps,
    /// Defaults for the call settings that a node leaves unset.
    pub settings: CallSettings,
    pub default_fidelity: Fidelity,
    /// The fidelity that replaces `full` for the first node after a resume.
    pub resume_fidelity: Option<Fidelity>,
    pub default_thread: Option<Text>,
    pub retry_target: Option<NodeId>,
    pub fallback_retry_target: Option<NodeId>,
    /// Every graph attribute, as written.
    pub attributes: BTreeMap<Text, Text>,
    /// Default values for the `$name` parameters that a run does not set.
    pub parameters: BTreeMap<Text, Text>,
    pub nodes: Vec<Node>,
    /// The edges that a run may traverse.
    pub edges: Vec<Edge>,
    pub feedback: Vec<FeedbackEdge>,
    pub start: NodeId,
    pub(crate) topology: Arc<Topology>,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
    pub label: Option<Text>,
    pub condition: Option<Condition>,
    pub weight: i64,
    pub fidelity: Option<Fidelity>,
    pub thread_id: Option<Text>,
    pub loop_restart: bool,
    /// Whether, at a human gate, this edge accepts a free-text answer.
    pub free_text: bool,
    pub span: Span,
}

/// In `free_flow` mode, `from` reviews the output of `to`. A run never traverses this edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedbackEdge {
    pub from: NodeId,
    pub to: NodeId,
    /// `dir=both`: `to` also reviews `from`.
    pub is_bidirectional: bool,
    pub span: Span,
}

/// Derived edge data, shared by every clone of a graph. Each list is indexed by node.
#[derive(Debug, Default)]
pub(crate) struct Topology {
    pub by_id: HashMap<Text, NodeId>,
    pub outgoing: Vec<Vec<EdgeId>>,
    pub incoming: Vec<Vec<EdgeId>>,
    /// The graph with its edges reversed, for backward searches.
    pub predecessors: List<()>,
    /// Each node's best path to an exit. `None` if no exit is reachable.
    pub exit_paths: Vec<Option<ExitPath>>,
    /// For a node in a parallel branch, the edge towards the innermost join.
    pub join_edges: Vec<Option<EdgeId>>,
    pub is_join: Vec<bool>,
}

/// A path to an exit. The fields are in comparison order, and the smallest path is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ExitPath {
    pub cost: PathCost,
    pub first_edge: Option<EdgeId>,
}

/// The cost of an edge or a path. The fields are in comparison order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PathCost {
    pub failure_edge_count: u32,
    pub model_node_count: u32,
    pub length: u32,
}

impl Add for PathCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            failure_edge_count: self.failure_edge_count + other.failure_edge_count,
            model_node_count: self.model_node_count + other.model_node_count,
            length: self.length + other.length,
        }
    }
}

impl Graph {
    pub fn find_node(&self, id: &str) -> Option<NodeId> {
        self.topology.by_id.get(&*normalize_nfc(id)).copied()
    }

    pub fn iter_node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// Returns the edges that leave `node`, in source order.
    pub fn get_outgoing_edges(&self, node: NodeId) -> &[EdgeId] {
        &self.topology.outgoing[node.to_index()]
    }

    pub fn get_incoming_edges(&self, node: NodeId) -> &[EdgeId] {
        &self.topology.incoming[node.to_index()]
    }

    /// Returns the nodes that give feedback to `node`, in source order.
    pub fn list_reviewers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.feedback.iter().filter_map(move |edge| {
            if edge.to == node {
                Some(edge.from)
            } else {
                (edge.is_bidirectional && edge.from == node).then_some(edge.to)
            }
        })
    }

    /// Returns the minimum number of model nodes between `node` and an exit, avoiding failure edges if possible.
    pub fn count_model_nodes_to_exit(&self, node: NodeId) -> u32 {
        self.topology.exit_paths[node.to_index()].map_or(0, |path| path.cost.model_node_count)
    }
}

/// Builds a petgraph graph of `node_count` nodes whose indices are [`NodeId`] values. Unlike petgraph's `Graph`, a
/// [`List`] yields neighbors in the order of `edges`, which searches use to break ties.
pub(crate) fn build_adjacency_list<W>(
    node_count: usize,
    edges: impl IntoIterator<Item = (NodeId, NodeId, W)>,
) -> List<W> {
    let mut list = List::with_capacity(node_count);
    for _ in 0..node_count {
        list.add_node();
    }
    for (from, to, weight) in edges {
        list.add_edge(from.0, to.0, weight);
    }
    list
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.to_index()]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.to_index()]
    }
}

impl Index<EdgeId> for Graph {
    type Output = Edge;

    fn index(&self, id: EdgeId) -> &Edge {
        &self.edges[id.to_index()]
    }
}
