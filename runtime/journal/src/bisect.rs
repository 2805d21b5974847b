//! The stored types of a bisect job. It has one twin and one repeat, so each probe is a fork with a single run.
//!
//! The job starts with one fork for each source run: its exact replay, which holds the whole history. Every later
//! probe is cut from that fork.

use std::{fmt, path::PathBuf};

use forkcast_core::{Message, Text, ToolCall};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The settings of a bisect job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BisectSettings {
    /// The most probes for one source run, exact replays included.
    pub max_runs: usize,
    /// The arguments that end each suggested `forkcast fork` command, such as `--twins FILE`.
    pub fork_arguments: Vec<String>,
}

/// What a probe reruns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbePosition {
    /// The index of the source run, which is also the index of the fork that holds it.
    pub source: usize,
    /// The index of the first step that is rerun. For an exact replay, the number of steps.
    pub step: usize,
}

/// What a fork of a bisect job has in addition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Probe {
    pub position: ProbePosition,
    /// The steps of the probes that follow in the same batch, so that a resume can complete a batch that a crash cut.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_steps: Vec<usize>,
    /// The tool calls of a pipeline or a program before the fork point. Scores read them, since they judge the whole run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_calls: Vec<ToolCall>,
    /// A pipeline's messages before the fork point, for `$FORKCAST_TRANSCRIPT`. Empty unless a score is a command.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_messages: Vec<Message>,
    /// The files before a pipeline's first step, which `protect` restores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_workspace: Option<Text>,
    /// Set on the first exact replay of each source run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<BisectSource>,
}

/// A run that is bisected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BisectSource {
    /// The run's name or the conversation's id. Unique in the job.
    pub name: Text,
    /// The arguments of `forkcast fork` that select this run.
    pub fork_arguments: Vec<String>,
    /// If the run is a twin's, the paths by which its links can name its copy of the files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub twin_directories: Vec<PathBuf>,
    /// The run ended at a cap.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_reached_cap: bool,
    /// Never empty.
    pub steps: Vec<SourceStep>,
}

impl BisectSource {
    /// Returns the id of the fork of this source's probe `number`, from 0, which reruns it from the index `step`.
    pub fn format_fork_id(&self, step: usize, number: usize) -> Text {
        let step_name = self.steps.get(step).map_or_else(|| "replay".into(), |step| step.name.to_string());
        format!("{step_name} #{number} of {}", self.name).into()
    }
}

/// One step of a source run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStep {
    pub name: StepName,
    /// The node, or the first tool that the model called. `None` for a model turn that called no tool.
    pub group: Option<Text>,
    /// How many of the exact replay's `earlier_calls` precede the step.
    #[serde(default)]
    pub call_count: usize,
    /// Set for a pipeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_start: Option<NodeStart>,
}

/// The value that `forkcast fork --at` takes for a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StepName {
    /// A program's call or a conversation's model turn, from 1.
    Number(usize),
    /// A pipeline's `NODE@VISIT`.
    Visit(String),
}

impl fmt::Display for StepName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Visit(visit) => visit.fmt(formatter),
        }
    }
}

/// The state of a pipeline run just before one visit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeStart {
    /// How many of the exact replay's `steps` precede the visit.
    pub step_count: usize,
    /// How many of the exact replay's `earlier_messages` precede the visit.
    #[serde(default)]
    pub message_count: usize,
    /// The tree of the files.
    pub workspace: Option<Text>,
    /// The paths that the visit created and that snapshots leave out, so that probes from later steps lack them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsaved_paths: Vec<String>,
    /// The paths that existed before the visit and that probes lack. The visit may have rewritten them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_unsaved_paths: Vec<String>,
}
