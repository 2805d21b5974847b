//! The stored result of one node visit, and of a whole run.

use std::fmt;

use forkcast_core::{Message, Text};
use forkcast_graph::{Mode, Outcome, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Continuation, SavedWorkspace, Spend, is_default};

/// Holds all that later steps need, so a run is rebuilt from its steps alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub node: Text,
    pub outcome: Outcome,
    /// The number of `loop_restart` edges followed before this step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub iteration: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The nodes whose child pipelines this step is inside, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<Text>,
    /// The node's own message to the model, as sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<StepOutput>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<ThreadUpdate>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<Branch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    /// Why the node's loop ended, or that it ran out of budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<StopReason>,
    /// No step follows: the run's cap was reached, or an actor crashed repeatedly.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends_run: bool,
    /// An actor inside the step crashed repeatedly, which is an internal error and not a failure of the pipeline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub broke_down: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub latency_ms: u64,
}

impl Step {
    pub fn new(node: Text, outcome: Outcome) -> Self {
        Self {
            node,
            outcome,
            iteration: 0,
            retries: 0,
            within: Vec::new(),
            prompt: None,
            fidelity: None,
            output: None,
            thread: None,
            branches: Vec::new(),
            rounds: Vec::new(),
            stop: None,
            ends_run: false,
            broke_down: false,
            latency_ms: 0,
        }
    }

    /// Returns the step's node, then the nodes of its branches.
    pub fn iter_nodes(&self) -> impl Iterator<Item = &Text> {
        let stages = self.branches.iter().flat_map(|branch| &branch.stages);
        std::iter::once(&self.node).chain(stages.map(|stage| &stage.node))
    }

    /// The prompt and the output, as a thread holds them after a single call.
    pub fn build_single_exchange(&self) -> Option<Vec<Message>> {
        Some(vec![
            Message::User(self.prompt.clone()?),
            Message::new_assistant(self.output.as_ref()?.get_text().clone()),
        ])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepOutput {
    Model(Text),
    Command(Text),
    Person(Text),
}

impl StepOutput {
    pub fn get_text(&self) -> &Text {
        let (Self::Model(text) | Self::Command(text) | Self::Person(text)) = self;
        text
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadUpdate {
    pub key: Text,
    /// `messages` are the whole thread, not an addition to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: bool,
    /// `None` where they are just the step's prompt and its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages: Option<Vec<Message>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<TokenMeasurement>,
}

/// The provider's token count for the first `messages` messages of a thread, which tightens the next reservation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "(u64, usize, u64)")]
pub struct TokenMeasurement {
    /// A digest of the model, system prompt and tools that the count holds for.
    pub basis: u64,
    pub messages: usize,
    pub tokens: u64,
}

impl From<TokenMeasurement> for (u64, usize, u64) {
    fn from(TokenMeasurement { basis, messages, tokens }: TokenMeasurement) -> Self {
        (basis, messages, tokens)
    }
}

/// One finished branch of a fan-out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch {
    /// Its first node.
    pub id: Text,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    pub stages: Vec<Stage>,
}

/// The summary of a step that later prompts include.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub node: Text,
    pub status: Status,
    /// The failure's reason, or else the outcome's notes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<StepOutput>,
}

/// One pass of a feedback loop. `spend` and `latency_ms` include its critics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    pub node: Text,
    pub round: u32,
    pub draft: Text,
    /// The files as the round left them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Text>,
    pub spend: Spend,
    pub latency_ms: u64,
    /// The model that wrote the draft.
    pub model: Text,
    /// The models that reviewed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub critic_models: Vec<Text>,
    /// The lowest that a critic gave, if any gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub critic_score: Option<f64>,
    /// The critics that did not approve the draft, in the graph's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<Objection>,
    /// The budget ran out after it, under `on_exhaustion="invalid"`: the run gets the worst scores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub invalidates_run: bool,
}

/// What one critic found wrong with a draft.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Objection {
    /// The critic's node.
    pub critic: Text,
    /// As sent to the writer.
    pub findings: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    #[default]
    Completed,
    CriticSatisfied,
    NoChange,
    MaxRounds,
    BudgetExhausted,
    Error,
    UserDone,
    MaxExchanges,
    BotError,
    SimulatorError,
}

impl fmt::Display for StopReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Success,
    PartialSuccess,
    #[default]
    Fail,
}

/// An external cause of a run's end, not attributable to the twin. Such a run gets no score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunFault {
    /// One of its actors kept crashing.
    Crash,
    /// Its workers kept dying.
    WorkerLost,
    /// The provider answered one of its requests with an unrecognised client error, or always with a server error.
    RequestRejected,
    /// A reply was cut at an output limit that forkcast chose.
    DefaultOutputLimit,
    /// A simulated user or tool gave no usable reply.
    Simulator,
    /// A simulated user or tool used up the run's cap.
    SimulatorSpending,
    /// An `http` bot, a live tool or the environment had an outage, or its response could not be read.
    Endpoint,
    /// A command or tool kept running out of processes, file descriptors or memory.
    OutOfResources,
    /// A critic's command could not start, or was killed.
    CriticCommand,
    /// After an interruption or a move to another worker, its files could not be restored. Or its program used
    /// an ignored file whose initial state was not saved.
    FilesLost,
    /// Its program did not start, made no call through the proxy, or sent a request that cannot be served.
    Program,
    /// Its program did not repeat the recorded calls.
    Diverged,
    /// The sandbox denied its program a connection or a write.
    Sandbox,
    /// The state of its `[environment]` may not be the one that the conversation implies.
    EnvironmentMismatch,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunEnd {
    pub status: RunStatus,
    pub stop: StopReason,
    pub mode: Mode,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub notes: String,
    /// forkcast or a simulator failed, which is not attributable to the twin, so the run is excluded from comparisons.
    #[serde(skip_serializing_if = "is_default")]
    pub void: bool,
    /// Why the run is `void`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<RunFault>,
    /// A call or command reached a `timeout`, even if the run went on.
    #[serde(skip_serializing_if = "is_default")]
    pub has_timed_out: bool,
    /// The nodes visited since the fork.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Text>,
    /// The last model reply since the fork.
    pub output: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    /// The files as the run left them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Text>,
    /// The last snapshot, if `workspace` is not enough to rebuild the run's copy for scoring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_snapshot: Option<Box<SavedWorkspace>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Continuation>,
    /// For a twin of a recorded program: the number of its first call that was not replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_live_call: Option<usize>,
    /// For a program's twin: how its setup differed from the user's own in ways that were taken as harmless.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup_differences: Vec<String>,
    /// Time in calls and commands since the fork, excluding time spent queued, stopped or waiting for an answer.
    pub latency_ms: u64,
}
