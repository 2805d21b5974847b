//! A job's immutable configuration, and the values that are derived from it.

use std::{collections::HashMap, path::Path, sync::Arc};

use forkcast_config::TwinConfig;
use forkcast_core::{CallSettings, Caps, Text};
use forkcast_graph::{Extensions, Graph, Mode, Node};
use forkcast_journal::{CallRole, JobDir, JobSpec};
use parking_lot::Mutex;

use crate::{
    error::PipelineError,
    library::{Pipeline, PipelineCache},
    limits::{DEFAULT_OUTPUT_TOKENS, SHORT_OUTPUT_TOKENS},
    model_info::ModelInfo,
    prompts,
};

/// What a job is. Every method is a pure function of the public fields; the private ones only memoize results.
pub struct JobConfig {
    pub spec: JobSpec,
    pub dir: JobDir,
    /// The Rust API's transforms, lints and node types.
    pub extensions: Extensions,
    pipelines: PipelineCache,
    models: Mutex<HashMap<Text, Arc<ModelInfo>>>,
}

/// The `max_output_tokens` of a request.
pub struct OutputLimit {
    pub tokens: u32,
    /// Neither the user nor the model's own maximum set `tokens`.
    pub is_default: bool,
}

impl JobConfig {
    /// `compiled` are those pipelines of `spec` that the caller has already compiled.
    pub fn new(spec: JobSpec, dir: JobDir, extensions: Extensions, compiled: Vec<Pipeline>) -> Self {
        let mut pipelines = PipelineCache::default();
        for pipeline in compiled {
            pipelines.add_pipeline(pipeline);
        }
        Self { spec, dir, extensions, pipelines, models: Mutex::default() }
    }

    /// `settings`, with the command line's models and the project's defaults applied.
    pub fn resolve_settings(&self, settings: &CallSettings) -> CallSettings {
        let models = &self.spec.models;
        let model = models.forced.as_ref().or(settings.model.as_ref()).or(models.default.as_ref()).cloned();
        let project = &self.spec.settings;
        let model_defaults =
            model.as_ref().or(project.defaults.model.as_ref()).and_then(|name| project.models.get(&**name));
        let settings = CallSettings { model, ..settings.clone() };
        match model_defaults {
            Some(model_defaults) => settings.with_fallback(model_defaults).with_fallback(&project.defaults),
            None => settings.with_fallback(&project.defaults),
        }
    }

    /// Merges the call settings for `node`. The twin's take precedence over the pipeline's, and within each, the more
    /// specific over the more general.
    pub fn resolve_node_settings(&self, twin: &TwinConfig, graph: &Graph, node: &Node) -> CallSettings {
        let role = node.role.as_deref();
        let levels = [
            twin.nodes.get(&*node.id).map(|node| &node.settings),
            role.and_then(|role| twin.roles.get(role)).map(|role| &role.settings),
            Some(&twin.settings),
            Some(&node.settings),
            role.and_then(|role| self.spec.settings.roles.get(role)).map(|role| &role.settings),
            Some(&graph.settings),
        ];
        self.resolve_settings(
            &levels
                .into_iter()
                .flatten()
                .fold(CallSettings::default(), |settings, level| settings.with_fallback(level)),
        )
    }

    pub fn resolve_mode(&self, twin: &TwinConfig, graph: &Graph) -> Mode {
        twin.mode.or(self.spec.mode).unwrap_or(graph.mode)
    }

    pub fn resolve_run_caps(&self, twin: &TwinConfig, graph: &Graph) -> Caps {
        twin.run_budget.with_fallback(graph.caps).with_fallback(self.spec.settings.run_budget)
    }

    /// The settings of the model that invents tool results.
    pub fn get_tool_simulator_settings(&self) -> CallSettings {
        let twins = &self.spec.twins;
        let model = twins.tool_simulator.model.clone().or(twins.user.settings.model.clone());
        let mut settings = self.resolve_settings(&CallSettings { model, ..twins.tool_simulator.clone() });
        settings.model = settings.model.or_else(|| twins.twins.iter().find_map(|twin| twin.settings.model.clone()));
        settings
    }

    /// The output limit of a call to `model` in `role`. `settings` must be resolved.
    pub fn get_output_limit(&self, model: &ModelInfo, settings: &CallSettings, role: CallRole) -> OutputLimit {
        let is_short = role != CallRole::Pipeline && (prompts::is_version_1(&self.spec) || model.is_embedded());
        let default_limit = if is_short { SHORT_OUTPUT_TOKENS } else { DEFAULT_OUTPUT_TOKENS };
        let model_limit = model.facts.max_output_tokens.unwrap_or(u32::MAX);
        OutputLimit {
            tokens: settings.max_output_tokens.unwrap_or(default_limit).min(model_limit),
            is_default: settings.max_output_tokens.is_none() && model_limit > default_limit,
        }
    }

    pub fn get_pipeline(&self, path: &Path) -> Result<Arc<Pipeline>, PipelineError> {
        self.pipelines.get_or_compile(path, &self.spec.files, &self.extensions)
    }

    pub fn get_model(&self, name: &Text) -> Arc<ModelInfo> {
        let mut models = self.models.lock();
        let stored_tiers = self.spec.comparison_prices.get(name).map(Vec::as_slice);
        models
            .entry(name.clone())
            .or_insert_with(|| ModelInfo::new(name, &self.spec.settings, stored_tiers).into())
            .clone()
    }
}
