//! Round 0 of a free-flow twin equals the constrained run, so it reuses the replies of its constrained counterpart.

use forkcast_config::TwinConfig;
use forkcast_graph::{Graph, Mode, Node, NodeKind};
use forkcast_pipeline::JobConfig;

/// Returns, for each twin, the index of a constrained twin that differs from it only in mode, preferring its control.
pub(super) fn find_leaders(config: &JobConfig) -> Vec<Option<usize>> {
    let spec = &config.spec;
    let normalized_twins: Vec<Option<(Mode, TwinConfig)>> =
        spec.twins.twins.iter().map(|twin| normalize_twin(config, twin)).collect();
    let leader = |(own, twin): (&Option<(Mode, TwinConfig)>, &TwinConfig)| {
        let Some((Mode::FreeFlow, own)) = own else { return None };
        let is_equivalent =
            |index: &usize| matches!(&normalized_twins[*index], Some((Mode::Constrained, other)) if other == own);
        let is_control = |index: &usize| twin.control.as_ref() == Some(&spec.twins.twins[*index].name);
        (0..normalized_twins.len()).filter(is_equivalent).min_by_key(|index| !is_control(index))
    };
    normalized_twins.iter().zip(&spec.twins.twins).map(leader).collect()
}

/// Returns the twin's mode, and its settings without those that a constrained run never uses. `None` if it cannot share
/// calls.
fn normalize_twin(config: &JobConfig, twin: &TwinConfig) -> Option<(Mode, TwinConfig)> {
    let spec = &config.spec;
    let path = spec.get_pipeline_path(twin).filter(|_| spec.kind.runs_pipelines() && spec.replay.is_none())?;
    let pipeline = config.get_pipeline(path).ok()?;
    let graph: &Graph = &pipeline.graph;
    // A follower runs its own tools and commands, but a program model changes files during the call itself.
    let has_programs = spec.settings.providers.values().any(|provider| provider.command.is_some());
    let is_program = |node| {
        config.resolve_node_settings(twin, graph, node).model.is_some_and(|name| config.get_model(&name).is_program())
    };
    let writers = || graph.nodes.iter().filter(|node| !matches!(node.kind, NodeKind::Critic { .. }));
    if has_programs
        && (pipeline.list_child_paths().next().is_some() || writers().filter(|node| node.calls_model()).any(is_program))
    {
        return None;
    }
    let mut normalized = TwinConfig {
        name: Default::default(),
        control: None,
        mode: None,
        pipeline: Some(path.clone()),
        ..twin.clone()
    };
    let is_only_critics = |has: &dyn Fn(&Node) -> bool| graph.nodes.iter().any(has) && !writers().any(has);
    normalized.roles.retain(|role, _| !is_only_critics(&|node| node.role.as_deref() == Some(role)));
    normalized.nodes.retain(|id, _| !is_only_critics(&|node| *node.id == **id));
    Some((config.resolve_mode(twin, graph), normalized))
}
