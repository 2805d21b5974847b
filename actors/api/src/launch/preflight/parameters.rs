//! Refuses a job that would send a parameter to a model as a literal `$name`.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use forkcast_config::{TwinConfig, suggest_name};
use forkcast_core::Text;
use forkcast_engine::conversation;
use forkcast_graph::{Mode, Node, NodeId, NodeKind};
use forkcast_journal::{Fork, JobKind, Params};
use forkcast_pipeline::{JobConfig, Pipeline, is_internal_key};
use regex::Regex;

use super::placeholders::{Placeholder, ProvidedParameters, find_unset_placeholders};
use crate::{LaunchError, launch::fork_twins::find_reachable_nodes};

/// Prefixes of the context keys that stages set, besides those of `is_bookkeeping`.
const CONTEXT_PREFIXES: [&str; 4] = ["context.", "human.", "parallel.", "stack."];

/// A prompt that names a key and has one of these words tells its model to set that key.
static SETS_CONTEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\b(context|report_outcome|status\.json|set|store|save|record|report|key|later stages?)\b")
        .expect("the pattern is constant")
});

/// Returns an error that names the first parameter without a value, for any twin at any of `forks`.
pub fn check_parameters(config: &JobConfig, forks: &[Fork]) -> Result<(), LaunchError> {
    let twins = &config.spec.twins.twins;
    if !config.spec.kind.runs_pipelines() {
        return twins.iter().try_for_each(|twin| check_bot(config, twin));
    }
    let mut checked_names = HashSet::new();
    for fork in forks {
        if checked_names.insert(Vec::from_iter(fork.params.keys())) {
            for twin in twins {
                check_twin(config, twin, fork.params.keys().cloned().collect(), fork)?;
            }
        }
    }
    Ok(())
}

fn check_bot(config: &JobConfig, twin: &TwinConfig) -> Result<(), LaunchError> {
    if twin.pipeline.is_some() {
        return check_twin(config, twin, conversation::list_bot_parameters(config, twin), &Fork::default());
    }
    let system = twin.system.as_deref().unwrap_or_default();
    let used_names = RefCell::new(HashSet::new());
    let placeholders = find_unset_placeholders(system, &|name| {
        used_names.borrow_mut().insert(name.to_owned());
        twin.params.contains_key(name)
    });
    let names = twin.params.keys().cloned().collect();
    let given = ProvidedParameters::new(&names, &used_names.into_inner(), true);
    match placeholders.iter().find(|placeholder| given.is_parameter(placeholder)) {
        Some(placeholder) => Err(LaunchError::MissingParameter(describe_unset_parameter(
            config,
            twin,
            &Fork::default(),
            "the system prompt",
            placeholder.get_root(),
            &names,
        ))),
        None => Ok(()),
    }
}

fn check_twin(
    config: &JobConfig,
    twin: &TwinConfig,
    mut parameters: BTreeSet<Text>,
    fork: &Fork,
) -> Result<(), LaunchError> {
    let Some(path) = config.spec.get_pipeline_path(twin) else { return Ok(()) };
    let pipeline = config.get_pipeline(path)?;
    parameters.extend(twin.params.keys().cloned());
    let mut checker = ParameterChecker {
        config,
        twin,
        mode: config.resolve_mode(twin, &pipeline.graph),
        used_names: RefCell::default(),
        checked_children: HashSet::new(),
        unset: Vec::new(),
    };
    let context_keys = fork.steps.iter().flat_map(|step| step.outcome.context_updates.keys().cloned()).collect();
    let inputs = PipelineInputs { parameters: parameters.clone(), context_keys, ..PipelineInputs::default() };
    checker.check_pipeline(&pipeline, inputs, fork.steps.last().map(|step| &*step.node))?;

    let given =
        ProvidedParameters::new(&parameters, &checker.used_names.into_inner(), config.spec.kind.runs_pipelines());
    match checker.unset.iter().find(|unset| given.is_parameter(&unset.placeholder)) {
        Some(UnsetPlaceholder { location, placeholder, reads_context }) => {
            let name = placeholder.get_root();
            let mut message = describe_unset_parameter(config, twin, fork, location, name, &parameters);
            if *reads_context {
                message += &format!("; for a value that an earlier stage sets, `${{context.{name}}}`");
            }
            Err(LaunchError::MissingParameter(message))
        }
        None => Ok(()),
    }
}

fn describe_unset_parameter(
    config: &JobConfig,
    twin: &TwinConfig,
    fork: &Fork,
    location: &str,
    name: &str,
    known: &BTreeSet<Text>,
) -> String {
    let twin_name = &twin.name;
    let fix = match config.spec.kind {
        JobKind::Run => format!("Pass --param {name}=…"),
        JobKind::Experiment if *fork.case != *"main" => {
            format!(
                "Case `{}` has no `{name}` for twin `{twin_name}`: add that field, or pass --param {name}=…",
                fork.case
            )
        }
        kind if kind.runs_pipelines() => {
            format!("Pass --param {name}=…, or set it in the `params` of twin `{twin_name}`")
        }
        _ => format!("Set it in the `params` of twin `{twin_name}`"),
    };
    let known: Vec<&str> = known.iter().map(|name| &**name).collect();
    let hint =
        if known.is_empty() { String::new() } else { format!(" (if it is misspelt, {})", suggest_name(name, &known)) };
    format!("{location} uses `${name}`, which has no value{hint}. {fix}. For the literal text, write `$${name}`")
}

/// The values available at the start of a pipeline.
#[derive(Clone, Default)]
struct PipelineInputs {
    parameters: BTreeSet<Text>,
    context_keys: BTreeSet<Text>,
    has_goal: bool,
    /// For a child pipeline: the nodes that run it, outermost first.
    parents: Vec<NodeLocation>,
}

#[derive(Clone)]
struct NodeLocation {
    pipeline: Arc<Pipeline>,
    node: NodeId,
}

struct UnsetPlaceholder {
    location: String,
    placeholder: Placeholder,
    /// False for the goal, which is expanded before any stage runs.
    reads_context: bool,
}

struct ParameterChecker<'a> {
    config: &'a JobConfig,
    twin: &'a TwinConfig,
    mode: Mode,
    used_names: RefCell<HashSet<String>>,
    checked_children: HashSet<(PathBuf, BTreeSet<Text>)>,
    unset: Vec<UnsetPlaceholder>,
}

impl<'a> ParameterChecker<'a> {
    /// Checks the nodes that can run after `last_node`, or from the start if that is `None`.
    fn check_pipeline(
        &mut self,
        pipeline: &Arc<Pipeline>,
        mut inputs: PipelineInputs,
        last_node: Option<&str>,
    ) -> Result<(), LaunchError> {
        let graph = &pipeline.graph;
        let file = pipeline.path.file_name().unwrap_or_default().to_string_lossy();
        if inputs.parameters.contains("goal") {
            self.used_names.get_mut().insert("goal".into());
        } else {
            let has_value = |name: &str| inputs.parameters.contains(name) || graph.parameters.contains_key(name);
            for placeholder in self.find_unset_placeholders(&graph.goal, &has_value) {
                self.unset.push(UnsetPlaceholder {
                    location: format!("the goal of {file}"),
                    placeholder,
                    reads_context: false,
                });
            }
        }
        inputs.has_goal |= !graph.goal.is_empty();
        inputs.context_keys.extend(graph.parameters.keys().cloned());
        let has_value = |name: &str| {
            inputs.parameters.contains(name)
                || inputs.context_keys.contains(name)
                || (name == "goal" && inputs.has_goal)
                || is_internal_key(name)
                || CONTEXT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        let first_nodes: Vec<NodeId> = match last_node.and_then(|node| graph.find_node(node)) {
            Some(node) if !graph.get_outgoing_edges(node).is_empty() => {
                graph.get_outgoing_edges(node).iter().map(|&edge| graph[edge].to).collect()
            }
            _ => vec![graph.start],
        };
        let reachable: HashSet<&str> =
            first_nodes.iter().flat_map(|&node| find_reachable_nodes(graph, &graph[node].id, None)).collect();
        for id in graph.iter_node_ids() {
            let node = &graph[id];
            let is_active = match node.kind {
                NodeKind::Critic { .. } => self.mode == Mode::FreeFlow,
                _ => reachable.contains(&*node.id),
            };
            if !is_active {
                continue;
            }
            let stage = NodeLocation { pipeline: pipeline.clone(), node: id };
            if let NodeKind::Tool { command } | NodeKind::Critic { command: Some(command) } = &node.kind {
                // Only to record the parameters that it uses: any other name is the shell's.
                self.find_unset_placeholders(command, &has_value);
            }
            for text in self.list_templates(node) {
                for placeholder in self.find_unset_placeholders(text, &has_value) {
                    let mut stages = inputs.parents.iter().chain([&stage]);
                    if !stages.any(|stage| self.may_be_set_before(stage, placeholder.get_root())) {
                        self.unset.push(UnsetPlaceholder {
                            location: format!("the node `{}` of {file}", node.id),
                            placeholder,
                            reads_context: true,
                        });
                    }
                }
            }
            self.check_child(stage, &inputs)?;
        }
        Ok(())
    }

    fn check_child(&mut self, stage: NodeLocation, parent_inputs: &PipelineInputs) -> Result<(), LaunchError> {
        let Some(child) = ChildReference::from_node(&stage.pipeline.graph[stage.node]) else { return Ok(()) };
        let path = stage.pipeline.resolve_path(child.file);
        let mut inputs = parent_inputs.clone();
        inputs.has_goal |= inputs.parameters.remove("goal");
        inputs.parameters.extend(child.parameters.keys().cloned());
        inputs.parents.push(stage);
        if self.config.spec.files.contains_key(&path)
            && self.checked_children.insert((path.clone(), inputs.parameters.clone()))
        {
            self.check_pipeline(&self.config.get_pipeline(&path)?, inputs, None)?;
        }
        Ok(())
    }

    fn find_unset_placeholders(&self, text: &str, has_value: &dyn Fn(&str) -> bool) -> Vec<Placeholder> {
        find_unset_placeholders(text, &|name| {
            let mut used_names = self.used_names.borrow_mut();
            used_names.insert(name.strip_prefix("context.").unwrap_or(name).to_owned());
            has_value(name)
        })
    }

    /// The texts of `node` that are expanded and reach a model: its prompt, its system prompt, or a child's parameters.
    fn list_templates<'n>(&self, node: &'n Node) -> Vec<&'n Text>
    where
        'a: 'n,
    {
        if let Some(child) = ChildReference::from_node(node) {
            return child.parameters.values().collect();
        }
        if !node.calls_model() {
            return Vec::new();
        }
        let twin = self.twin;
        let prompt = twin.nodes.get(&*node.id).and_then(|node| node.prompt.as_ref()).unwrap_or(&node.prompt);
        let [twin_role_system, project_role_system] = [&twin.roles, &self.config.spec.settings.roles]
            .map(|roles| roles.get(node.role.as_deref()?)?.system.as_ref());
        let twin_system = twin.system.as_ref().filter(|_| !matches!(node.kind, NodeKind::Critic { .. }));
        [prompt].into_iter().chain(twin_role_system.or(twin_system).or(project_role_system)).collect()
    }

    /// Whether a node that can run before `stage` may set the context key `key`.
    fn may_be_set_before(&self, stage: &NodeLocation, key: &str) -> bool {
        let graph = &stage.pipeline.graph;
        let target = &graph[stage.node];
        let precedes_target = |node: NodeId| {
            matches!(target.kind, NodeKind::Critic { .. })
                || graph
                    .get_outgoing_edges(node)
                    .iter()
                    .any(|&edge| find_reachable_nodes(graph, &graph[graph[edge].to].id, None).contains(&*target.id))
        };
        graph.iter_node_ids().any(|node| self.may_set_key(&stage.pipeline, node, key) && precedes_target(node))
    }

    /// A model can set any key, but does so only if it is asked to. A child pipeline or a custom handler may set any.
    fn may_set_key(&self, pipeline: &Pipeline, id: NodeId, key: &str) -> bool {
        let node = &pipeline.graph[id];
        if !node.calls_model() {
            return matches!(node.kind, NodeKind::Custom { .. }) || ChildReference::from_node(node).is_some();
        }
        let instructions = pipeline.graph.build_verdict_instructions(id, false).unwrap_or_default();
        let mut conditions = pipeline.graph.edges.iter().filter_map(|edge| edge.condition.as_ref());
        instructions.contains("context_updates")
            || conditions.any(|condition| contains_word(condition.as_str(), key))
            || self.list_templates(node).into_iter().any(|text| {
                text.contains("context_updates") || (contains_word(text, key) && SETS_CONTEXT.is_match(text))
            })
    }
}

/// Whether `text` has `word` other than as a `$word`.
fn contains_word(text: &str, word: &str) -> bool {
    let is_separator = |character: char| !character.is_alphanumeric() && !matches!(character, '_' | '$');
    text.replace("${", "$").split(is_separator).any(|candidate| candidate == word)
}

struct ChildReference<'a> {
    file: &'a Text,
    parameters: &'a Params,
}

impl<'a> ChildReference<'a> {
    fn from_node(node: &'a Node) -> Option<Self> {
        match &node.kind {
            NodeKind::Child { dot_file, parameters, .. } => Some(Self { file: dot_file, parameters }),
            NodeKind::Manager(manager) => {
                Some(Self { file: manager.dot_file.as_ref()?, parameters: &manager.parameters })
            }
            _ => None,
        }
    }
}
