//! Checks on how nodes are connected. Single attributes are checked where they are parsed, in `build`.

use std::collections::{HashMap, HashSet};

use forkcast_core::find_closest_match;
use petgraph::visit::{Dfs, Walker};

use crate::{
    Choice, Diagnostic, Edge, FeedbackEdge, Graph, NodeId, NodeKind, Span, Status, condition::Predicate,
    diagnostic::DiagnosticCollector, graph::build_adjacency_list, keywords::Mode,
};

pub fn lint_graph(graph: &Graph, diagnostics: &mut DiagnosticCollector) {
    let reachable = find_reachable_nodes(graph);
    let reviewers: HashSet<_> = graph.feedback.iter().map(|edge| edge.from).collect();
    for id in graph.iter_node_ids() {
        let node = &graph[id];
        let findings = match node.kind {
            NodeKind::Critic { .. } => vec![check_unused_critic(graph, id, reviewers.contains(&id))],
            _ if !reachable.contains(&id) => vec![(!reviewers.contains(&id)).then(|| {
                let warning =
                    Diagnostic::warning("reachability", format!("nothing leads to `{}`, so it never runs", node.id));
                warning.with_fix("add an edge to it, or remove it")
            })],
            _ => vec![
                check_dead_end(graph, id),
                check_gate_retry_target(graph, id),
                check_parallel_join(graph, id),
                check_default_choice(graph, id),
                check_ambiguous_edges(graph, id),
            ],
        };
        diagnostics.push_diagnostics(
            findings.into_iter().flatten().map(|diagnostic| diagnostic.with_node(&node.id).with_span(node.span)),
        );
    }
    let mut exits = graph.iter_node_ids().filter(|&id| graph[id].kind == NodeKind::Exit).peekable();
    if exits.peek().is_some() && !exits.any(|exit| reachable.contains(&exit)) {
        let error = Diagnostic::error("exit_reachable", "no way leads from the start to an exit");
        diagnostics.push_diagnostic(error.with_fix("add an edge to the exit").with_span(graph[graph.start].span));
    }
    let attach_edge = |diagnostic: Diagnostic, from: NodeId, to: NodeId, span: Span| {
        diagnostic.with_edge(&graph[from].id, &graph[to].id).with_span(span)
    };
    for edge in &graph.edges {
        diagnostics.push_diagnostics(
            check_edge(graph, edge).map(|diagnostic| attach_edge(diagnostic, edge.from, edge.to, edge.span)),
        );
    }
    let branches = if graph.feedback.is_empty() { HashMap::new() } else { map_nodes_to_branches(graph) };
    for edge in &graph.feedback {
        let diagnostic = check_feedback_edge(graph, edge, &branches);
        diagnostics
            .push_diagnostics(diagnostic.map(|diagnostic| attach_edge(diagnostic, edge.from, edge.to, edge.span)));
    }
    if graph.mode == Mode::FreeFlow && graph.feedback.is_empty() {
        let warning = Diagnostic::warning("feedback_edge", "`free_flow` changes nothing without a feedback edge");
        diagnostics.push_diagnostic(warning.with_fix("add one, such as `review -> draft [feedback=true]`"));
    }
}

/// Returns the nodes that are reachable from the start. Retry targets count as edges.
fn find_reachable_nodes(graph: &Graph) -> HashSet<NodeId> {
    let mut edges: Vec<_> = graph.edges.iter().map(|edge| (edge.from, edge.to, ())).collect();
    for target in graph.retry_target.into_iter().chain(graph.fallback_retry_target) {
        edges.push((graph.start, target, ()));
    }
    for id in graph.iter_node_ids() {
        for target in graph[id].retry_target.into_iter().chain(graph[id].fallback_retry_target) {
            edges.push((id, target, ()));
        }
    }
    let successors = build_adjacency_list(graph.nodes.len(), edges);
    Dfs::new(&successors, graph.start.0).iter(&successors).map(NodeId).collect()
}

fn check_unused_critic(graph: &Graph, id: NodeId, is_reviewer: bool) -> Option<Diagnostic> {
    let name = &graph[id].id;
    let fix = || format!("add `{name} -> <node> [feedback=true]`");
    (!is_reviewer)
        .then(|| Diagnostic::warning("feedback_edge", format!("the critic `{name}` reviews nothing")).with_fix(fix()))
}

fn check_dead_end(graph: &Graph, id: NodeId) -> Option<Diagnostic> {
    (graph[id].kind != NodeKind::Exit && graph.get_outgoing_edges(id).is_empty()).then(|| {
        let message = format!("no edge leaves `{}`, so a run that gets there fails", graph[id].id);
        Diagnostic::warning("dead_end", message).with_fix("add an edge to the next node or to the exit")
    })
}

fn check_gate_retry_target(graph: &Graph, id: NodeId) -> Option<Diagnostic> {
    (graph[id].goal_gate && graph.find_gate_retry_target(id).is_none()).then(|| {
        let message = format!(
            "the goal gate `{}` has no retry target, so the run fails if it is unmet at the exit",
            graph[id].id
        );
        Diagnostic::warning("goal_gate_has_retry", message).with_fix("set `retry_target` on it or on the graph")
    })
}

fn check_parallel_join(graph: &Graph, id: NodeId) -> Option<Diagnostic> {
    matches!(graph[id].kind, NodeKind::Parallel { join: None, .. }).then(|| {
        let warning = Diagnostic::warning("parallel_join", format!("the branches of `{}` never join", graph[id].id));
        warning.with_fix("lead them to one node with `shape=tripleoctagon`")
    })
}

fn check_default_choice(graph: &Graph, id: NodeId) -> Option<Diagnostic> {
    let NodeKind::Human { default_choice: Some(answer), .. } = &graph[id].kind else { return None };
    Choice::find_by_answer(&graph.list_choices(id), answer).is_none().then(|| {
        let warning =
            Diagnostic::warning("default_choice", format!("the default `{answer:.60}` is none of the gate's choices"));
        warning.with_fix("give an outgoing edge's key, label or target")
    })
}

/// Warns about an unconditional edge that is never taken. Some other engines follow all of a node's unconditional edges
/// in parallel.
fn check_ambiguous_edges(graph: &Graph, id: NodeId) -> Option<Diagnostic> {
    if matches!(graph[id].kind, NodeKind::Parallel { .. } | NodeKind::Human { .. } | NodeKind::Custom { .. }) {
        return None;
    }
    let taken = &graph[graph.find_highest_weight_edge(graph.iter_unconditional_edges(id))?];
    let mut others = graph.iter_unconditional_edges(id).map(|edge| &graph[edge]).filter(|_| taken.label.is_none());
    let unused = others.find(|edge| edge.to != taken.to && edge.label.is_none() && edge.weight == taken.weight)?;
    let (from, taken, unused) = (&graph[id].id, &graph[taken.to].id, &graph[unused.to].id);
    let message = format!("a run leaves `{from}` by one edge only: to `{taken}`, not to `{unused}`");
    let fix = "give the edges conditions, or to run them all put a `shape=component` node before them";
    Some(Diagnostic::warning("ambiguous_edges", message).with_fix(fix))
}

fn check_edge(graph: &Graph, edge: &Edge) -> Option<Diagnostic> {
    let (from, to) = (&graph[edge.from], &graph[edge.to]);
    if to.kind == NodeKind::Start && !edge.loop_restart {
        let error = Diagnostic::error("start_no_incoming", format!("an edge leads into the start node `{}`", to.id));
        return Some(error.with_fix("point it at the node after the start, or mark it `loop_restart=true`"));
    }
    if from.kind == NodeKind::Exit {
        let error = Diagnostic::error("exit_no_outgoing", format!("an edge leaves the exit node `{}`", from.id));
        return Some(error.with_fix("remove the edge"));
    }
    if let Some(critic) = [from, to].into_iter().find(|node| matches!(node.kind, NodeKind::Critic { .. })) {
        let error =
            Diagnostic::error("feedback_edge", format!("`{}` is a critic, which a run never walks through", critic.id));
        return Some(error.with_fix(format!("connect it only by `{} -> <node> [feedback=true]`", critic.id)));
    }
    edge.condition.as_ref()?.collect_clauses().into_iter().find_map(|clause| {
        let (actual, suggestion) = match (clause.get_key_name(), &clause.predicate) {
            ("outcome", Predicate::Equals(word)) if Status::from_word(word).is_none() => (
                &**word,
                find_closest_match(word, ["success", "succeeded", "partial_success", "retry", "fail", "failed"])?,
            ),
            ("outcome" | "preferred_label", _) => return None,
            (key, _) => (key, find_closest_match(key, ["outcome", "preferred_label"])?),
        };
        let warning =
            Diagnostic::warning("condition_typo", format!("`{actual}` has no built-in meaning in a condition"));
        Some(warning.with_fix(format!("did you mean `{suggestion}`?")))
    })
}

/// Maps each node in a parallel branch to its innermost fan-out and the branch's first node.
fn map_nodes_to_branches(graph: &Graph) -> HashMap<NodeId, (NodeId, NodeId)> {
    let mut branches = HashMap::new();
    for fan_out in graph.iter_node_ids() {
        let NodeKind::Parallel { join, .. } = graph[fan_out].kind else { continue };
        let mut pending: Vec<_> =
            graph.get_outgoing_edges(fan_out).iter().map(|&edge| (graph[edge].to, graph[edge].to)).collect();
        let mut next = 0;
        while let Some(&(node, head)) = pending.get(next) {
            next += 1;
            if Some(node) == join || node == fan_out || branches.contains_key(&node) {
                continue;
            }
            branches.insert(node, (fan_out, head));
            match graph[node].kind {
                NodeKind::Parallel { join, .. } => pending.extend(join.map(|join| (join, head))),
                _ => pending.extend(graph.get_outgoing_edges(node).iter().map(|&edge| (graph[edge].to, head))),
            }
        }
    }
    branches
}

fn check_feedback_edge(
    graph: &Graph,
    edge: &FeedbackEdge,
    branches: &HashMap<NodeId, (NodeId, NodeId)>,
) -> Option<Diagnostic> {
    let (from, to) = (&graph[edge.from], &graph[edge.to]);
    let is_critic = matches!(from.kind, NodeKind::Critic { .. });
    let are_siblings = match (branches.get(&edge.from), branches.get(&edge.to)) {
        (Some(one), Some(other)) => one.0 == other.0 && one.1 != other.1,
        _ => false,
    };
    let (message, fix) = if matches!(to.kind, NodeKind::Critic { .. }) {
        (format!("feedback flows from a critic, but this edge leads to the critic `{}`", to.id), "turn the edge round")
    } else if to.kind != NodeKind::Agent {
        let message = format!("`{}` is a `{}` node, which writes no draft to revise", to.id, to.kind.get_type_name());
        (message, "point the edge at a model node")
    } else if is_critic && edge.is_bidirectional {
        (format!("the critic `{}` writes no draft, so it cannot receive feedback", from.id), "remove `dir=both`")
    } else if is_critic || (from.kind == NodeKind::Agent && are_siblings) {
        return None;
    } else if edge.from == edge.to {
        (format!("`{}` cannot review itself", to.id), "add a node with `type=\"critic\"`, and lead the edge from it")
    } else {
        let message = format!("`{}` is neither a critic nor a model node that runs beside `{}`", from.id, to.id);
        (message, "give it `type=\"critic\"` and no other edges, or put the two in sibling branches of one fan-out")
    };
    Some(Diagnostic::error("feedback_edge", message).with_fix(fix))
}
