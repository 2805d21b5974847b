//! Validates the settings of a forked run's twins, and inherits unset ones from the source run.

use std::collections::HashSet;

use forkcast_config::TwinConfig;
use forkcast_core::CallSettings;
use forkcast_graph::{Graph, NodeKind};

use crate::LaunchError;

/// Returns the IDs of the nodes reachable from `from`, up to and including `until`.
pub(super) fn find_reachable_nodes<'a>(graph: &'a Graph, from: &str, until: Option<&str>) -> HashSet<&'a str> {
    let (mut pending, mut seen) = (Vec::from_iter(graph.find_node(from)), HashSet::new());
    while let Some(id) = pending.pop() {
        let node = &graph[id];
        if seen.insert(&*node.id) && until != Some(&node.id) {
            let retry_targets =
                [node.retry_target, node.fallback_retry_target, graph.retry_target, graph.fallback_retry_target];
            pending.extend(
                graph
                    .get_outgoing_edges(id)
                    .iter()
                    .map(|&edge| graph[edge].to)
                    .chain(retry_targets.into_iter().flatten()),
            );
        }
    }
    seen
}

/// Returns an error if `twin` overrides a node outside `reachable_nodes`, which would leave the twin identical to its
/// control.
pub(super) fn check_node_overrides(
    twin: &TwinConfig,
    graph: &Graph,
    reachable_nodes: &HashSet<&str>,
) -> Result<(), LaunchError> {
    // A critic is on no path, and a child pipeline's node is not in this graph.
    let has_incoming_edge =
        |node: &str| graph.find_node(node).is_some_and(|id| !graph.get_incoming_edges(id).is_empty());
    match twin.nodes.keys().find(|node| has_incoming_edge(node) && !reachable_nodes.contains(&***node)) {
        Some(node) => Err(LaunchError::InvalidTwins(format!(
            "twin `{}` changes `{node}`, which it would never run. Move --at or --until",
            twin.name
        ))),
        None => Ok(()),
    }
}

/// Fills the unset settings of `twin` from `source`. A value set on `twin` takes precedence, even over a more specific
/// node or role setting of `source`.
pub(super) fn inherit_settings(twin: &mut TwinConfig, source: &TwinConfig, graph: &Graph) {
    for (name, inherited) in &source.nodes {
        let role = graph.find_node(name).and_then(|id| twin.roles.get(graph[id].role.as_deref()?));
        let broader_settings =
            role.map_or_else(CallSettings::default, |role| role.settings.clone()).with_fallback(&twin.settings);
        let node = twin.nodes.entry(name.clone()).or_default();
        node.settings = node.settings.with_fallback(&broader_settings).with_fallback(&inherited.settings);
        node.prompt = node.prompt.take().or(inherited.prompt.clone());
    }
    for (name, inherited) in &source.roles {
        let mut role_nodes = graph.nodes.iter().filter(|node| node.role.as_deref() == Some(name));
        let keeps_system = twin.system.is_none() || role_nodes.any(|node| matches!(node.kind, NodeKind::Critic { .. }));
        let role = twin.roles.entry(name.clone()).or_default();
        role.settings = role.settings.with_fallback(&twin.settings).with_fallback(&inherited.settings);
        role.system = role.system.take().or(inherited.system.clone().filter(|_| keeps_system));
    }
    twin.settings = twin.settings.with_fallback(&source.settings);
    twin.system = twin.system.take().or(source.system.clone());
    twin.run_budget = twin.run_budget.with_fallback(source.run_budget);
}
