//! The twins file: the configurations to compare, and how to compare them.

mod classifier;
mod conversations;
mod environment;
mod http;
mod import;
mod knowledge;
mod overlay;
mod program;
mod score;
mod tools;
mod twin;

use std::{
    collections::BTreeMap,
    path::{Component, Path},
};

pub use classifier::{ClassifierMethod, ClassifierSettings, Label};
pub use conversations::{Rewind, SimulatedUser, Trigger, TriggerKind};
pub use environment::EnvironmentSettings;
use forkcast_core::{CallSettings, Caps, Text};
pub use http::{HttpBot, HttpTurn};
pub use import::{FieldFilter, FieldFilterError, ImportRole, ImportSettings};
pub use knowledge::{Document, Ranking, RetrievalSettings, RetrievalStyle};
pub use program::{ProgramOverrides, PromptReplacement};
pub use score::{DiagramMeasure, PairwiseError, ProtectedPaths, Score, ScoreDirection, ScoreFieldError, ScoreKind};
use serde::{Deserialize, Serialize};
pub use tools::{LiveTool, ToolSettings, ToolSpecError, parse_tool_specs};
pub use twin::{NodeOverride, TwinConfig};

use crate::{
    InputError, MAX_TEXT_BYTES,
    calls::{read_auxiliary_settings_and_fields, read_budgets},
    read_text,
    toml_item::{Result, TomlFile, TomlItem},
};

const MAX_SCORES: usize = 100;
const MAX_TRIGGERS: usize = 100;

/// A parsed twins file with all referenced files inlined, except pipelines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TwinsFile {
    /// In file order. Never empty.
    pub twins: Vec<TwinConfig>,
    /// The name of the twin that others are compared with, unless they set their own control.
    pub control: Text,
    pub repeats: u32,
    pub seed: u64,
    pub budget: Caps,
    pub run_budget: Caps,
    /// In file order: the first is the primary one.
    pub scores: Vec<Score>,
    pub workspace: WorkspaceSettings,
    /// Empty if the file defines none.
    pub triggers: Vec<Trigger>,
    /// 0 means unlimited.
    pub max_forks_per_conversation: usize,
    /// The fraction of conversations that fork even though no trigger matched.
    pub sample: f64,
    pub import: ImportSettings,
    pub user: SimulatedUser,
    pub classifier: Option<ClassifierSettings>,
    /// How each tool's calls are answered in a conversation, keyed by tool name.
    pub tools: BTreeMap<String, ToolSettings>,
    /// The model that simulates a tool's result if there is no recorded result and no fixture.
    pub tool_simulator: CallSettings,
    /// The server that answers a conversation's tool calls, with private state for each run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentSettings>,
    /// The documents of each collection that a twin's `knowledge` names, sorted by name.
    pub collections: BTreeMap<Text, Vec<Document>>,
    /// Warnings about skipped input, to be shown to the user.
    pub notes: Vec<String>,
}

/// `[workspace]`: what a twin's workspace needs in addition to the files that git tracks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkspaceSettings {
    /// Paths to copy, relative to the workspace and inside it.
    pub copy: Vec<String>,
    pub setup: Option<Text>,
}

impl Default for TwinsFile {
    fn default() -> Self {
        Self {
            twins: Vec::new(),
            control: Text::default(),
            repeats: 1,
            seed: 0,
            budget: Caps::default(),
            run_budget: Caps::default(),
            scores: Vec::new(),
            workspace: WorkspaceSettings::default(),
            triggers: Vec::new(),
            max_forks_per_conversation: 1,
            sample: 0.0,
            import: ImportSettings::default(),
            user: SimulatedUser::default(),
            classifier: None,
            tools: BTreeMap::new(),
            tool_simulator: CallSettings::default(),
            environment: None,
            collections: BTreeMap::new(),
            notes: Vec::new(),
        }
    }
}

impl TwinsFile {
    pub fn load_file(path: &Path) -> std::result::Result<Self, InputError> {
        let base_dir = path.parent().unwrap_or(Path::new(""));
        Self::from_toml(TomlFile::parse_text(path, &read_text(path, MAX_TEXT_BYTES)?, base_dir)?.get_root_item(), false)
    }

    /// Parses the twins file `text`. Paths in it are relative to `base_dir`.
    pub fn parse_text(text: &str, base_dir: &Path) -> std::result::Result<Self, InputError> {
        Self::from_toml(TomlFile::parse_text(Path::new("twins.toml"), text, base_dir)?.get_root_item(), false)
    }

    fn from_toml(root: TomlItem, are_twins_optional: bool) -> Result<Self> {
        #[rustfmt::skip]
        let [
            twins, control, repeats, seed, budget, scores, workspace, triggers, max_forks, sample, import, user,
            classifier, tools, tool_simulator, environment,
        ] = root.read_fields([
            "twins", "control", "repeats", "seed", "budget", "scores", "workspace", "triggers",
            "max_forks_per_conversation", "sample", "import", "user", "classifier", "tools", "tool_simulator",
            "environment",
        ])?;
        let defaults = Self::default();
        let (budget, run_budget) = read_budgets(budget)?;
        let mut collection_loader = knowledge::CollectionLoader::default();
        let (twins, control) = if are_twins_optional && !twins.is_set() {
            (Vec::new(), control.read_name()?.unwrap_or_default())
        } else {
            twin::read_twins(twins, control, run_budget, &mut collection_loader)?
        };
        let tools = tools.read_map(tools::read_tool_settings)?;
        Ok(Self {
            environment: environment::read_environment(environment, &twins, &tools)?,
            twins,
            control,
            repeats: repeats.read_integer(1..=100_000)?.unwrap_or(defaults.repeats),
            seed: seed
                .deserialize_value()
                .map_err(|_| seed.build_type_error("a whole number, 0 or more"))?
                .unwrap_or(defaults.seed),
            budget,
            run_budget,
            scores: scores
                .check_max_len(MAX_SCORES)?
                .read_entries()?
                .into_iter()
                .map(score::read_score)
                .collect::<Result<_>>()?,
            workspace: read_workspace(workspace)?,
            triggers: triggers.check_max_len(MAX_TRIGGERS)?.read_list(conversations::read_trigger)?,
            max_forks_per_conversation: (max_forks.read_integer(0..=100_000)?)
                .map_or(defaults.max_forks_per_conversation, |limit| limit as usize),
            sample: sample.read_float(0.0..=1.0)?.unwrap_or(defaults.sample),
            import: import::read_import(import)?,
            user: conversations::read_simulated_user(user)?,
            classifier: classifier.is_set().then(|| classifier::read_classifier(classifier)).transpose()?,
            tools,
            tool_simulator: read_auxiliary_settings_and_fields(tool_simulator, [])?.0,
            collections: collection_loader.collections,
            notes: collection_loader.notes,
        })
    }

    pub fn find_twin(&self, name: &str) -> Option<&TwinConfig> {
        self.twins.iter().find(|twin| &*twin.name == name)
    }
}

fn read_workspace(table: TomlItem) -> Result<WorkspaceSettings> {
    let [copy, setup] = table.read_fields(["copy", "setup"])?;
    let is_inside_workspace =
        |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let copy = copy.read_list(|item| match item.read_name::<String>()? {
        Some(path) if !is_inside_workspace(&path) => Err(item.build_type_error("a relative path inside the workspace")),
        path => Ok(path),
    })?;
    Ok(WorkspaceSettings { copy, setup: setup.read_non_blank_text()? })
}
