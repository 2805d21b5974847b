//! A job's specification: everything needed to resume it without reading the user's files.

use std::{collections::BTreeMap, path::PathBuf};

use forkcast_config::{Settings, TwinConfig, TwinsFile};
use forkcast_core::{Caps, Text};
use forkcast_graph::Mode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConversationPrefix, Step, directory_name::to_directory_name};

pub type Params = BTreeMap<Text, Text>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub id: String,
    pub kind: JobKind,
    /// The pipeline's or input's name, for lists.
    pub name: String,
    /// The version of the built-in prompt text that the job uses.
    pub wording: u32,
    /// The user's workspace directory.
    pub cwd: PathBuf,
    /// The project directory when the job began, which tells whether it has moved since. Format 1 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    /// The files and directories that the job was built from, which no output flag may overwrite.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<PathBuf>,
    /// Paths that agents and snapshots must not see.
    pub hidden: Vec<PathBuf>,
    pub settings: Settings,
    pub models: ModelChoice,
    /// The listed rates of each model when the job began. Twins are compared at these rates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub comparison_prices: BTreeMap<Text, Vec<forkcast_core::PriceTier>>,
    pub mode: Option<Mode>,
    pub budget: JobBudget,
    pub concurrency: usize,
    pub dry_run: bool,
    /// The job whose recorded results are replayed.
    pub replay: Option<PathBuf>,
    /// The pipeline's key in `files`.
    pub pipeline: Option<PathBuf>,
    /// Set if the job's runs execute a program, and not a pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<crate::ProgramSpec>,
    /// Pipelines and the files that they include, by the path that they were read from.
    pub files: BTreeMap<PathBuf, Text>,
    /// A plain run has one twin that changes nothing.
    pub twins: TwinsFile,
    /// The initial tree for forks that are created while the job runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Text>,
    /// Runs end after this node.
    pub until: Option<Text>,
    /// The job that was forked, or the stream that is watched.
    pub source: Option<String>,
    /// The Redis whose workers execute the runs, without its password.
    pub broker: Option<String>,
    /// The number of local worker processes.
    pub workers: Option<usize>,
    /// Set if the job searches for the step at which its source runs were lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bisect: Option<crate::BisectSettings>,
    /// Whether the job only scores saved conversations, and so has no model under test.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scores_transcripts: bool,
    pub stop_when_decided: bool,
    pub fail_if_worse: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requirements: Option<crate::requirements::Requirements>,
    /// The job whose unchanged runs are copied: any name of it until this job starts, and then its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<String>,
    /// By provider: a digest of the environment variables that set its address or headers. `--reuse` compares them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoint_digests: BTreeMap<Text, String>,
    /// What the user should know about how the job was set up.
    pub notes: Vec<String>,
    /// Names of the environment variables whose values were redacted from the job's inputs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redacted_variables: Vec<String>,
    /// The Rust API transforms and handlers that the job was started with. `resume` must be given the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    #[default]
    Run,
    Fork,
    Experiment,
    Conversations,
    Watch,
}

impl JobKind {
    pub fn runs_pipelines(self) -> bool {
        matches!(self, Self::Run | Self::Fork | Self::Experiment)
    }
}

impl std::fmt::Display for JobKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// The models named on the command line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    /// The model used where no setting names one.
    pub default: Option<Text>,
    /// The model that overrides every setting.
    pub forced: Option<Text>,
}

impl ModelChoice {
    /// Fills each unset field from `fallback`.
    pub fn with_fallback(self, fallback: Self) -> Self {
        Self { default: self.default.or(fallback.default), forced: self.forced.or(fallback.forced) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobBudget {
    pub caps: Caps,
    /// Whether the job began with the default cost cap, which allows models with no known price.
    pub cost_is_default: bool,
}

impl JobBudget {
    const DEFAULT_TOKENS: u64 = 10_000_000;
    const DEFAULT_COST_USD: f64 = 25.0;

    pub fn new(caps: Caps) -> Self {
        if caps.tokens.is_some() || caps.cost_usd.is_some() {
            return Self { caps, cost_is_default: false };
        }
        let caps = Caps { tokens: Some(Self::DEFAULT_TOKENS), cost_usd: Some(Self::DEFAULT_COST_USD), ..caps };
        Self { caps, cost_is_default: true }
    }

    /// With new totals for the caps that `totals` sets.
    pub fn with_caps(self, totals: Caps) -> Self {
        Self { caps: totals.with_fallback(self.caps), ..self }
    }

    /// Whether every model needs a known price, because the user set a cost cap.
    pub fn requires_prices(&self) -> bool {
        self.caps.cost_usd.is_some() && !self.cost_is_default
    }
}

/// A point that every twin starts from. A plain run and an experiment's case are forks at the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fork {
    /// Unique in the job.
    pub id: Text,
    /// Forks of one case count once in the statistics.
    pub case: Text,
    /// The expected answer. Only scores read it; it is never sent to a model under test.
    pub expected: Option<Text>,
    pub params: Params,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<ConversationPrefix>,
    /// The recording that a program's twins replay up to the fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<std::sync::Arc<crate::ProgramPrefix>>,
    /// The source run up to the fork.
    pub steps: Vec<Step>,
    /// The tree of the files at the fork point, in the job's store.
    pub workspace: Option<Text>,
    /// The tree of the user's files at the end of the source run, used to distinguish its edits from the user's.
    pub source_end: Option<Text>,
    /// Set if the source run is itself a twin's, so that `workspace` has changes that the user's files lack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<WorkspaceLineage>>,
    /// Set in a bisect job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Box<crate::Probe>>,
}

/// How the files of a fork of a twin's run derive from the user's. The trees are in the job's store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkspaceLineage {
    /// The user's files, as the first twin in the chain of forks got them.
    pub base_tree: Text,
    /// The last tree of each twin in the chain. The user may have adopted one.
    pub end_trees: Vec<Text>,
    /// What those twins' snapshots left out where they were forked.
    pub left_out: Vec<forkcast_core::ExcludedPath>,
}

/// Runs are numbered fork by fork, then repeat by repeat, so that starting them in order completes pairs first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u32);

/// A run's fork, repeat and twin indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunCoordinates {
    pub fork: usize,
    pub repeat: usize,
    pub twin: usize,
}

impl JobSpec {
    pub fn count_runs_per_fork(&self) -> usize {
        self.twins.twins.len() * self.twins.repeats as usize
    }

    pub fn get_coordinates(&self, run: RunId) -> RunCoordinates {
        let (index, twin_count) = (run.0 as usize, self.twins.twins.len());
        RunCoordinates {
            fork: index / self.count_runs_per_fork(),
            repeat: index % self.count_runs_per_fork() / twin_count,
            twin: index % twin_count,
        }
    }

    pub fn get_run_id(&self, coordinates: RunCoordinates) -> RunId {
        RunId(
            (coordinates.fork * self.count_runs_per_fork()
                + coordinates.repeat * self.twins.twins.len()
                + coordinates.twin) as u32,
        )
    }

    pub fn get_twin(&self, run: RunId) -> &TwinConfig {
        &self.twins.twins[self.get_coordinates(run).twin]
    }

    /// Returns the pipeline path of `twin`, or the job's if it has none.
    pub fn get_pipeline_path<'a>(&'a self, twin: &'a TwinConfig) -> Option<&'a PathBuf> {
        twin.pipeline.as_ref().or(self.pipeline.as_ref())
    }

    /// Returns the run's user-facing name, which is also its directory's name.
    pub fn format_run_name(&self, run: RunId) -> String {
        format!("{}-{}", to_directory_name(&self.get_twin(run).name), run.0 as usize / self.twins.twins.len())
    }
}
