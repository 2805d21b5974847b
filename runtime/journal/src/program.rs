//! The stored types of a recorded program.
//!
//! Requests and responses are JSON values here. Their formats belong to `forkcast-proxy`, which links an HTTP stack.

use std::{collections::BTreeMap, path::PathBuf};

use forkcast_core::{Message, Text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Spend, is_default};

/// The effect key of a run's program. The keys of its calls are `program/request1`, `program/request2` and so on.
pub const PROGRAM_EFFECT_KEY: &str = "program";

/// In a recording's directory: a file whose modification time is the last time at which the program ran.
pub const PROGRAM_HEARTBEAT_FILE: &str = "program.heartbeat";

/// In the directory of a program's job: the initial state of the ignored files.
pub const PROGRAM_ORIGINALS_DIRECTORY: &str = "program.originals";

/// The program that a job records, or that its twins execute unless they have their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramSpec {
    /// The program and its arguments, before `$name` is expanded.
    pub command: Vec<String>,
    /// The variables that the forked run's twin set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The workspace path in stored requests and responses. Each twin's own path is mapped to it.
    pub directory: PathBuf,
    /// The workspace's paths that snapshots leave out, such as `.venv`, as they were before the program first ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_paths: Vec<PathBuf>,
    /// The workspace's empty directories at that time, which snapshots do not hold either.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub empty_directories: Vec<PathBuf>,
    /// The [`PROGRAM_ORIGINALS_DIRECTORY`] of a comparison, for its workers. Until the job starts, that of its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub originals_directory: Option<PathBuf>,
}

/// What a program sent or read, other than the result of a model call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramEvent {
    /// The request of the call with the record's key.
    Requested(Value),
    /// An unbilled request, such as a list of models, with its response.
    Metadata { request: Value, response: Value },
    /// Text that was written to the program's standard input.
    Input(Text),
    /// The program's standard input is a terminal.
    TerminalAttached,
}

/// The HTTP response that a program received for a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramResponse {
    pub http: Value,
    /// forkcast encoded it from the reply of a model on another protocol.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_translated: bool,
}

/// Whether and how a [`ProgramCall`] is replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramCallState {
    /// It has its final response, and a number.
    Answered,
    /// Its last response was an error that a retry might not get.
    Failed,
    /// It is not a model call.
    Metadata,
    /// It has no response. Later requests may still refer to its text.
    #[default]
    Unanswered,
}

/// One request of a program, over all the attempts at it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramCall {
    /// The key of its records.
    #[serde(skip)]
    pub key: Text,
    pub state: ProgramCallState,
    pub request: Value,
    pub response: Option<ProgramResponse>,
    /// The position of its response among the run's responses.
    pub completion_index: usize,
    /// Another call finished between its request and its response.
    #[serde(skip_serializing_if = "is_default")]
    pub is_concurrent: bool,
    pub model: Text,
    /// The names of the tools that its reply calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Text>,
    pub spend: Spend,
    /// The provider reported no usage, so `spend` is only an upper bound.
    #[serde(skip_serializing_if = "is_default")]
    pub is_usage_unknown: bool,
    /// The request's messages since the last reply, and then its own reply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
}

impl ProgramCall {
    /// Whether `show` lists it, and `fork --at` counts it.
    pub fn is_numbered(&self) -> bool {
        self.state == ProgramCallState::Answered
    }
}

/// The calls and the standard input of one program, in the order of their arrival.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramRecording {
    pub calls: Vec<ProgramCall>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub input: String,
    /// Whether `input` was typed on a terminal.
    #[serde(skip_serializing_if = "is_default")]
    pub has_terminal: bool,
}

impl ProgramRecording {
    /// The number of calls that `fork --at` counts.
    pub fn count_steps(&self) -> usize {
        self.calls.iter().filter(|call| call.is_numbered()).count()
    }

    /// The length of the shortest prefix of `calls` that has `step_count` numbered calls, or of all of them.
    pub fn find_prefix_length(&self, step_count: usize) -> usize {
        let ends = self.calls.iter().enumerate().filter(|(_, call)| call.is_numbered()).map(|(index, _)| index + 1);
        std::iter::once(0).chain(ends).nth(step_count).unwrap_or(self.calls.len())
    }
}

/// A recording, and the point in it from which twins are live.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramPrefix {
    /// The whole source. The calls from `step` on only show whether a twin has reached the source's state.
    pub source: ProgramRecording,
    /// The number of the first live call, from 1.
    pub step: usize,
}

impl ProgramPrefix {
    /// The number of calls in the source.
    pub fn count_steps(&self) -> usize {
        self.source.count_steps()
    }

    /// Returns the calls that twins replay.
    pub fn get_shared_calls(&self) -> &[ProgramCall] {
        &self.source.calls[..self.source.find_prefix_length(self.step.saturating_sub(1))]
    }
}
