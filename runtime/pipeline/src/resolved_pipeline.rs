//! A pipeline with one twin's overrides and parameters applied.

use std::{path::PathBuf, sync::Arc};

use forkcast_config::{MAX_TEXT_BYTES, Role, TwinConfig};
use forkcast_core::{CallSettings, Caps, Text};
use forkcast_graph::{Context, Graph, Mode, Node, NodeId};
use forkcast_journal::Params;

use crate::{config::JobConfig, error::PipelineError, library::Pipeline};

#[derive(Clone)]
pub struct ResolvedPipeline {
    pub config: Arc<JobConfig>,
    pub pipeline: Arc<Pipeline>,
    /// An index into the job's twins.
    pub twin_index: usize,
    /// The root pipeline's mode, which its children inherit.
    pub mode: Mode,
    /// The case's parameters, overridden by the twin's.
    pub params: Params,
    /// The nodes whose child pipelines enclose this one, outermost first.
    pub parent_nodes: Vec<Text>,
    /// A child's working directory, relative to the workspace.
    pub workdir: PathBuf,
    /// Whether a stage wrote this pipeline, so that its commands come from a model and are untrusted.
    pub is_generated: bool,
    /// The number of model nodes that the enclosing pipelines must still run after this child.
    pub remaining_parent_turns: u32,
}

impl ResolvedPipeline {
    /// Resolves the twin's own pipeline, or the job's if it has none.
    pub fn from_twin(config: &Arc<JobConfig>, twin: usize, params: &Params) -> Result<Self, PipelineError> {
        let twin_config = &config.spec.twins.twins[twin];
        let path = config.spec.get_pipeline_path(twin_config).ok_or(PipelineError::NoPipeline)?;
        let pipeline = config.get_pipeline(path)?;
        let params =
            params.iter().chain(&twin_config.params).map(|(name, value)| (name.clone(), value.clone())).collect();
        let mode = config.resolve_mode(twin_config, &pipeline.graph);
        let (parent_nodes, workdir) = Default::default();
        Ok(Self {
            config: config.clone(),
            pipeline,
            twin_index: twin,
            mode,
            params,
            parent_nodes,
            workdir,
            remaining_parent_turns: 0,
            is_generated: false,
        })
    }

    /// Resolves `pipeline` as a child of `node`, expanding `parameters` from `context`.
    pub fn resolve_child(
        &self,
        node: &Node,
        pipeline: Arc<Pipeline>,
        parameters: &Params,
        context: &Context,
    ) -> Result<Self, PipelineError> {
        let mut child = Self { pipeline, ..self.clone() };
        child.parent_nodes.push(node.id.clone());
        child.params.remove("goal");
        for (name, template) in parameters {
            let value = self.expand_template(template, context);
            if value.len() as u64 > MAX_TEXT_BYTES {
                return Err(PipelineError::ParameterTooLarge { name: name.clone() });
            }
            child.params.insert(name.clone(), value.into());
        }
        Ok(child)
    }

    pub fn get_graph(&self) -> &Graph {
        &self.pipeline.graph
    }

    pub fn get_twin(&self) -> &TwinConfig {
        &self.config.spec.twins.twins[self.twin_index]
    }

    pub fn get_run_caps(&self) -> Caps {
        self.config.resolve_run_caps(self.get_twin(), self.get_graph())
    }

    /// Returns the number of turns that a loop at `node` must leave for the rest of the run.
    pub fn count_turns_to_exit(&self, node: NodeId) -> u32 {
        self.get_graph().count_model_nodes_to_exit(node) + self.remaining_parent_turns
    }

    pub fn resolve_call_settings(&self, node: &Node) -> CallSettings {
        self.config.resolve_node_settings(self.get_twin(), self.get_graph(), node)
    }

    /// Returns the call settings of `critic`. If neither it nor its role sets a model, it uses the model of `writer`.
    pub fn resolve_critic_settings(&self, critic: &Node, writer: &Node) -> CallSettings {
        let twin_node_settings = self.get_twin().nodes.get(&*critic.id).map(|node| &node.settings);
        let mut levels = twin_node_settings
            .into_iter()
            .chain([&critic.settings])
            .chain(self.find_roles(critic).map(|role| &role.settings));
        let model_node = if levels.any(|settings| settings.model.is_some()) { critic } else { writer };
        CallSettings { model: self.resolve_call_settings(model_node).model, ..self.resolve_call_settings(critic) }
    }

    pub fn get_system_prompt(&self, node: &Node) -> Option<&Text> {
        let twin_role_system = node.role.as_deref().and_then(|role| self.get_twin().roles.get(role)?.system.as_ref());
        twin_role_system.or(self.get_twin().system.as_ref()).or_else(|| self.get_role_system_prompt(node))
    }

    pub fn get_role_system_prompt(&self, node: &Node) -> Option<&Text> {
        self.find_roles(node).find_map(|role| role.system.as_ref())
    }

    /// Returns the twin's definition of the node's role, then the project's.
    fn find_roles(&self, node: &Node) -> impl Iterator<Item = &Role> + use<'_> {
        let tables = [&self.get_twin().roles, &self.config.spec.settings.roles];
        tables.map(|roles| roles.get(node.role.as_deref()?)).into_iter().flatten()
    }

    pub fn render_prompt(&self, node: &Node, context: &Context) -> String {
        self.expand_template(self.get_prompt_template(node), context)
    }

    /// Returns the unexpanded prompt: the twin's override, or else the node's own.
    pub fn get_prompt_template<'a>(&'a self, node: &'a Node) -> &'a Text {
        self.get_twin().nodes.get(&*node.id).and_then(|node| node.prompt.as_ref()).unwrap_or(&node.prompt)
    }

    pub fn render_goal(&self) -> Text {
        match self.params.get("goal") {
            Some(goal) => goal.clone(),
            None => forkcast_graph::expand_template(&self.get_graph().goal, &|name| self.get_parameter(name)).into(),
        }
    }

    pub fn expand_template(&self, text: &str, context: &Context) -> String {
        forkcast_graph::expand_template(text, &|name| self.lookup_variable(name, context))
    }

    /// Returns the expanded script, and the environment variables that hold the substituted values.
    pub fn expand_command(&self, script: &str, context: &Context) -> (String, Vec<(String, String)>) {
        // A model can set any context key, and must not replace the `$PYTHON` that a trusted command runs.
        let is_shell_variable = |name: &str| !self.is_parameter(name) && std::env::var_os(name).is_some();
        forkcast_graph::expand_command(script, &|name| {
            self.lookup_variable(name, context).filter(|_| !is_shell_variable(name))
        })
    }

    /// Returns the context before the first node runs.
    pub fn build_initial_context(&self) -> Context {
        let graph = self.get_graph();
        let attributes = graph.attributes.iter().map(|(name, value)| (format!("graph.{name}").into(), value.clone()));
        let parameters = graph.parameters.iter().chain(&self.params).map(|(name, value)| (name.clone(), value.clone()));
        attributes.chain([("graph.goal".into(), self.render_goal())]).chain(parameters).collect()
    }

    /// Returns an ID that is equal for equal pipelines and inputs, so that equal histories produce equal requests.
    pub fn compute_run_id(&self) -> String {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for text in self.params.iter().flat_map(|(name, value)| [name, value]).chain([&self.pipeline.source]) {
            hasher.update(text.as_bytes());
            hasher.update(&[0]);
        }
        format!("{:012x}", hasher.digest() >> 16)
    }

    pub fn is_parameter(&self, name: &str) -> bool {
        self.get_parameter(name).is_some()
    }

    fn get_parameter(&self, name: &str) -> Option<Text> {
        self.params.get(name).or_else(|| self.get_graph().parameters.get(name)).cloned()
    }

    fn lookup_variable(&self, name: &str, context: &Context) -> Option<Text> {
        // User-supplied parameters take precedence, so that a stage cannot override them.
        let user_value = self.params.get(name).or_else(|| context.get("graph.goal").filter(|_| name == "goal"));
        user_value.or_else(|| context.get(name)).or_else(|| context.get(name.strip_prefix("context.")?)).cloned()
    }
}
