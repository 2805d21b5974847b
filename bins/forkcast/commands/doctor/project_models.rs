//! Finds the models that a project's files name, with the settings that they are called with.

use std::{
    fs,
    path::{Path, PathBuf},
};

use forkcast_config::{MAX_TEXT_BYTES, ScoreKind, TwinConfig, TwinsFile, read_text};
use forkcast_core::{CallSettings, Text};
use forkcast_pipeline::{JobConfig, Pipeline, SourceFileMap};

use crate::error::{CommandError, Result};

/// The distinct call settings that were found so far.
pub(super) struct ProjectModels<'a> {
    config: &'a JobConfig,
    calls: Vec<CallSettings>,
}

impl<'a> ProjectModels<'a> {
    pub fn new(config: &'a JobConfig) -> Self {
        Self { config, calls: Vec::new() }
    }

    /// Adds the default model and the roles of `forkcast.toml`.
    pub fn add_project_defaults(&mut self) {
        let config = self.config;
        self.add_call(&CallSettings::default());
        for role in config.spec.settings.roles.values() {
            self.add_call(&role.settings);
        }
    }

    pub fn add_named_model(&mut self, model: Text) {
        self.add_call(&CallSettings { model: Some(model), ..CallSettings::default() });
    }

    /// Adds the models of the twins file or pipeline at `path`.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        if !has_extension(path, &["toml"]) {
            return self.add_pipeline(path, &TwinConfig::default());
        }
        if path.ends_with("forkcast.toml") {
            return Ok(());
        }
        let file = TwinsFile::load_file(path)?;
        for twin in file.twins.iter().filter(|twin| twin.http.is_none()) {
            self.add_call(&twin.settings);
            let nodes = twin.nodes.values().map(|node| &node.settings);
            for settings in nodes.chain(twin.roles.values().map(|role| &role.settings)) {
                self.add_call(&settings.clone().with_fallback(&twin.settings));
            }
            if let Some(pipeline) = &twin.pipeline {
                self.add_pipeline(pipeline, twin)?;
            }
        }
        for score in &file.scores {
            if let ScoreKind::Judge { settings, .. } = &score.kind {
                self.add_call(settings);
            }
        }
        let classifiers = file.classifier.iter().flat_map(|classifier| &classifier.models);
        for settings in classifiers.chain([&file.user.settings, &file.tool_simulator]) {
            self.add_call(settings);
        }
        Ok(())
    }

    /// Returns the resolved settings, each of which names a model.
    pub fn into_call_settings(self) -> Vec<CallSettings> {
        self.calls
    }

    fn add_pipeline(&mut self, path: &Path, twin: &TwinConfig) -> Result<()> {
        let graph = Pipeline::load_with_children(path, &mut SourceFileMap::new(), &Default::default())?.graph;
        for node in graph.nodes.iter().filter(|node| node.calls_model()) {
            self.add_call(&self.config.resolve_node_settings(twin, &graph, node));
        }
        Ok(())
    }

    /// Adds `settings` unless an earlier call has the same model and sends the same optional parameters.
    fn add_call(&mut self, settings: &CallSettings) {
        let settings = self.config.resolve_settings(settings);
        let is_equivalent = |known: &CallSettings| {
            known.model == settings.model
                && known.temperature.is_some() == settings.temperature.is_some()
                && known.reasoning_effort == settings.reasoning_effort
                && known.extra_body == settings.extra_body
        };
        if settings.model.is_some() && !self.calls.iter().any(is_equivalent) {
            self.calls.push(settings);
        }
    }
}

/// Returns the pipelines and twins files in `directory`, sorted.
pub(super) fn list_project_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).map_err(CommandError::CurrentDirectory)?;
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.file_name().into()).collect();
    paths.retain(|path| is_pipeline_or_twins_file(path));
    paths.sort();
    Ok(paths)
}

/// Other tools use these extensions too, so the file must also have a start node or a `twins` table.
fn is_pipeline_or_twins_file(path: &Path) -> bool {
    let read_file = || read_text(path, MAX_TEXT_BYTES).unwrap_or_default();
    if has_extension(path, &["toml"]) {
        return read_file().lines().any(|line| line.trim_start_matches([' ', '\t', '[']).starts_with("twins"));
    }
    has_extension(path, &["dot", "gv", "fabro"]) && {
        let text = read_file().to_lowercase();
        text.contains("mdiamond") || (text.contains("start") && text.contains("prompt"))
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|extension| actual.eq_ignore_ascii_case(extension)))
}
