//! The drafts that sibling branches have posted, and which branches wait for them.
//!
//! A wait ends only on a final condition: the draft exists, or it never will. The drafts that a node receives therefore
//! do not depend on branch timing.

use std::collections::{BTreeMap, HashMap};

use forkcast_core::Text;
use forkcast_graph::{Graph, NodeId, NodeKind};
use forkcast_services::Interruption;
use serde::{Deserialize, Serialize};

pub struct DraftStore {
    pub branches: Vec<BranchStatus>,
    /// The nodes whose drafts a sibling reads.
    pub authors: BTreeMap<NodeId, DraftAuthor>,
}

pub enum BranchStatus {
    Running,
    Waiting { authors: Vec<NodeId>, round: usize },
    Ended,
    Interrupted(Interruption),
}

pub struct DraftAuthor {
    pub branch: usize,
    /// Indexed by round. Holds only the node's first loop.
    pub drafts: Vec<Text>,
    pub end_reason: Option<DraftEndReason>,
}

/// Why an author will post no more drafts.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum DraftEndReason {
    Done,
    /// The cap that all branches share was reached.
    RunExhausted,
}

/// The sibling drafts that a node receives at the end of a round.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiblingDrafts {
    /// Each author's draft of that round, or its last if it stopped earlier.
    pub drafts: Vec<(NodeId, Text)>,
    /// Whether the run's cap prevented an author from writing that round's draft.
    pub is_cut_short: bool,
}

impl DraftStore {
    pub fn new(graph: &Graph, fan_out: NodeId) -> Self {
        let branch_by_node = map_nodes_to_branches(graph, fan_out);
        let reverse_edges = graph.feedback.iter().filter(|edge| edge.is_bidirectional).map(|edge| (edge.to, edge.from));
        let authors =
            graph.feedback.iter().map(|edge| (edge.from, edge.to)).chain(reverse_edges).filter_map(|(from, to)| {
                let (&branch, &other) = branch_by_node.get(&from).zip(branch_by_node.get(&to))?;
                (branch != other).then(|| (from, DraftAuthor { branch, drafts: Vec::new(), end_reason: None }))
            });
        Self {
            authors: authors.collect(),
            branches: graph.get_outgoing_edges(fan_out).iter().map(|_| BranchStatus::Running).collect(),
        }
    }

    /// Returns the author `node` if it belongs to `branch` and can still post drafts.
    pub fn get_active_author(&mut self, node: NodeId, branch: usize) -> Option<&mut DraftAuthor> {
        self.authors.get_mut(&node).filter(|author| author.branch == branch && author.end_reason.is_none())
    }

    /// Finds a waiting branch that can continue, marks it as running, and returns its index and its result.
    pub fn unblock_next_branch(&mut self) -> Option<(usize, Result<SiblingDrafts, Interruption>)> {
        let waiting = || {
            self.branches.iter().enumerate().filter_map(|(branch, status)| match status {
                BranchStatus::Waiting { authors, round } => Some((branch, authors, *round)),
                _ => None,
            })
        };
        let is_settled = |node: &NodeId, round: usize| {
            self.authors.get(node).is_none_or(|author| {
                let has_ended = matches!(self.branches[author.branch], BranchStatus::Ended);
                author.drafts.len() > round || author.end_reason.is_some() || has_ended
            })
        };
        let ready = waiting().find(|(_, authors, round)| authors.iter().all(|node| is_settled(node, *round)));
        let (branch, result) = match ready {
            Some((branch, authors, round)) => (branch, Ok(self.collect_drafts(authors, round))),
            None if self.branches.iter().any(|status| matches!(status, BranchStatus::Running)) => return None,
            // No branch can progress. If one was interrupted, the rest are too, and all continue after the resume.
            // Otherwise this is a deadlock, broken by giving the first waiting branch the drafts that exist.
            None => {
                let (branch, authors, round) = waiting().next()?;
                let interruption = self.branches.iter().find_map(|status| match status {
                    BranchStatus::Interrupted(interruption) => Some(interruption.clone()),
                    _ => None,
                });
                (branch, interruption.map_or_else(|| Ok(self.collect_drafts(authors, round)), Err))
            }
        };
        self.branches[branch] = BranchStatus::Running;
        Some((branch, result))
    }

    fn collect_drafts(&self, nodes: &[NodeId], round: usize) -> SiblingDrafts {
        let mut sibling_drafts = SiblingDrafts::default();
        for (node, author) in nodes.iter().filter_map(|node| Some((*node, self.authors.get(node)?))) {
            sibling_drafts
                .drafts
                .extend(author.drafts.get(round).or(author.drafts.last()).map(|draft| (node, draft.clone())));
            sibling_drafts.is_cut_short |=
                author.drafts.len() <= round && author.end_reason == Some(DraftEndReason::RunExhausted);
        }
        sibling_drafts
    }
}

/// Maps each node to its branch index, excluding nodes inside a nested fan-out. A node reachable from several branches
/// belongs to the nearest.
fn map_nodes_to_branches(graph: &Graph, fan_out: NodeId) -> HashMap<NodeId, usize> {
    let get_join = |node: NodeId| match graph[node].kind {
        NodeKind::Parallel { join, .. } => Some(join),
        _ => None,
    };
    let successors = |node: NodeId| graph.get_outgoing_edges(node).iter().map(|&edge| graph[edge].to);
    let mut pending: std::collections::VecDeque<(NodeId, usize)> = successors(fan_out).zip(0..).collect();
    let mut branches = HashMap::new();
    while let Some((node, branch)) = pending.pop_front() {
        if node == fan_out || get_join(fan_out) == Some(Some(node)) || branches.contains_key(&node) {
            continue;
        }
        branches.insert(node, branch);
        match get_join(node) {
            Some(join) => pending.extend(join.map(|join| (join, branch))),
            None => pending.extend(successors(node).map(|next| (next, branch))),
        }
    }
    branches
}
