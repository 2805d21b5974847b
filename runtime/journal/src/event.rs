//! The events that a job's journal records.

use std::{collections::BTreeMap, fmt};

use forkcast_config::Score;
use forkcast_core::{Message, Reply, Text};
use forkcast_graph::Choice;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CallRole, Fork, JobBudget, JobSpec, ModelChoice, RunEnd, RunId, RunStatus, Spend, Step, get_unix_time_ms,
    is_default,
};

/// One line of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The journal's format version. Set on the first line only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<u32>,
    /// Milliseconds since 1970.
    pub at: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// The position in the run, such as `draft@1/turn0`. It is the same in every execution, so resume and replay look
    /// up records by it.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub key: Text,
    pub event: Event,
}

impl Record {
    pub fn new(run: Option<RunId>, key: Text, event: Event) -> Self {
        Self { format: None, at: get_unix_time_ms(), run, key, event }
    }

    /// Returns the tool calls in this record, if it holds a reply of a pipeline's node or of a bot.
    pub fn get_tool_calls(&self) -> &[forkcast_core::ToolCall] {
        match &self.event {
            Event::CallFinished(CallResult {
                role: CallRole::Pipeline | CallRole::Bot,
                end: CallEnd::Answered(reply),
                ..
            }) => &reply.message.tool_calls,
            _ => &[],
        }
    }

    pub fn from_job_event(event: Event) -> Self {
        Self::new(None, Text::default(), event)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    JobStarted(Box<JobSpec>),
    JobResumed {
        budget: JobBudget,
        models: ModelChoice,
        resumed_from: u64,
    },
    JobStopped(JobStop),
    /// Written periodically under a time cap, so that the time spent in a long call is still counted after a crash.
    ClockTicked,
    /// The job's scores were replaced by these, so every run must be scored again.
    ScoresChanged(Vec<Score>),
    Forked(Box<Fork>),
    /// Under `--stop-when-decided`, later forks have no runs of these twins.
    TwinsRetired(crate::Retirement),
    /// The input in the job's `stream` directory is labelled and forked up to this byte offset.
    Examined(u64),

    StepStarted {
        node: Text,
    },
    StepRetried {
        attempt: u32,
        cause: Text,
    },
    StepFinished(Box<Step>),
    CallStarted(CallIntent),
    CallFinished(CallResult),
    ActionStarted {
        action: Text,
        /// An earlier attempt started and left no result, so its effect may happen twice.
        #[serde(default, skip_serializing_if = "is_default")]
        repeated: bool,
        /// It changes no file.
        #[serde(default, skip_serializing_if = "is_default")]
        is_read_only: bool,
    },
    ActionFinished {
        result: serde_json::Value,
        latency_ms: u64,
    },
    Program(Box<crate::ProgramEvent>),
    QuestionAsked(Box<Question>),
    QuestionAnswered(Answer),
    ThreadCompacted {
        dropped_messages: usize,
    },
    WorkspaceSaved(SavedWorkspace),
    /// The first record of a run whose other records, up to its end, were copied from another job.
    RunReused(RunOrigin),
    RunFinished(Box<RunEnd>),
    RunScored(Box<RunScores>),
    /// The twin's messages were published to the watched Redis stream.
    Published,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStop {
    pub status: JobStatus,
    pub notes: String,
    pub chaos: Option<ChaosStats>,
    /// Whether the job paused only because a question has no answer.
    #[serde(default)]
    pub is_for_question: bool,
}

impl JobStop {
    pub fn new_cancelled() -> Self {
        Self {
            status: JobStatus::Cancelled,
            notes: "the job was cancelled".into(),
            chaos: None,
            is_for_question: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChaosStats {
    pub injected: u64,
    pub restarts: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Success,
    PartialSuccess,
    Fail,
    Running,
    Interrupted,
    Paused,
    BudgetExhausted,
    Cancelled,
}

impl JobStatus {
    pub fn is_resumable(self) -> bool {
        matches!(self, Self::Interrupted | Self::Paused | Self::BudgetExhausted | Self::Cancelled)
    }
}

impl From<RunStatus> for JobStatus {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Success => Self::Success,
            RunStatus::PartialSuccess => Self::PartialSuccess,
            RunStatus::Fail => Self::Fail,
        }
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A model request as recorded before it is sent. Earlier messages are only counted, because the journal already has
/// them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallIntent {
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: CallRole,
    pub model: Text,
    pub reserved: Spend,
    /// The digest of the whole request, before the budget lowered its output limit.
    pub digest: u64,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub system: Text,
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: usize,
    /// The messages since the last assistant message.
    pub latest: Vec<Message>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallResult {
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: CallRole,
    pub end: CallEnd,
    /// What the job is charged.
    pub spend: Spend,
    /// What the run is charged, where that is not `spend`: no cache rate, and no reservation in place of usage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_spend: Option<Box<Spend>>,
    /// Taken from a replayed job or a sibling twin, so this job paid nothing for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub borrowed: bool,
    /// A time cap cancelled it, so `spend` is its reservation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_off: bool,
    /// For a recorded program's call: what the program received.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response: Option<Box<crate::ProgramResponse>>,
    pub latency_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEnd {
    Answered(Reply),
    /// The provider permanently rejected the request.
    Rejected(Text),
    TooLong(Text),
    Exhausted(CapExhaustion),
    /// Temporarily refused by the provider, or truncated by the job's cap. The request is retried.
    Postponed(Text),
    /// The provider answered with an unrecognised client error. The run halts, and a resume retries the request.
    BadRequest(Text),
    /// The outcome is unknown, so the job was charged the reservation. The request is retried.
    Lost(Text),
}

impl CallEnd {
    /// Whether the run continues with this result instead of retrying the request.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Postponed(_) | Self::BadRequest(_) | Self::Lost(_))
    }
}

impl CallResult {
    /// The result of a call in the default role that took no time.
    pub fn new(end: CallEnd, spend: Spend) -> Self {
        let role = CallRole::default();
        Self { role, end, spend, run_spend: None, borrowed: false, cut_off: false, response: None, latency_ms: 0 }
    }

    /// What the run would have paid with no fault and no prompt cache. Comparisons use it.
    pub fn get_run_spend(&self) -> Spend {
        if self.end.is_final() { *self.run_spend.as_deref().unwrap_or(&self.spend) } else { Spend::default() }
    }

    /// What counts against run and node caps. Faults, rate limits and the job's cap must not decide a run's result.
    pub fn get_run_charge(&self) -> Spend {
        if matches!(self.role, CallRole::Judge | CallRole::Classifier) {
            Spend::default()
        } else {
            self.get_run_spend()
        }
    }

    /// What the request left out, if its model is under test.
    pub fn get_tested_omissions(&self) -> &[forkcast_core::Omission] {
        match &self.end {
            CallEnd::Answered(reply) if self.role.is_under_test() => &reply.omissions,
            _ => &[],
        }
    }

    /// Whether the model is under test and its reply has no usage.
    pub fn is_tested_usage_unreported(&self) -> bool {
        self.role.is_under_test() && matches!(&self.end, CallEnd::Answered(reply) if reply.usage.is_none())
    }

    /// Whether the job was charged the call's reservation, because its usage is unknown.
    pub fn is_in_doubt(&self) -> bool {
        let is_unknown = match &self.end {
            CallEnd::Lost(_) => true,
            // A program reserves no tokens.
            CallEnd::Answered(reply) => reply.usage.is_none() && self.spend.get_total_tokens() > 0,
            _ => self.cut_off,
        };
        is_unknown && !self.borrowed
    }
}

/// A run, node or attempt cap was reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapExhaustion {
    pub level: CapLevel,
    pub cause: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CapLevel {
    Run,
    Node,
    /// A node's `timeout`.
    Attempt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    /// The node that asks.
    pub stage: Text,
    pub text: Text,
    /// The content that the user is deciding on: the previous stage's output.
    pub subject: Option<Text>,
    pub options: Vec<Choice>,
    pub timeout_ms: Option<u64>,
}

impl Question {
    /// Returns false if `answer` has text that none of `options` takes.
    pub fn accepts_answer(&self, answer: &Answer) -> bool {
        match answer {
            Answer::Given(input) => Choice::find_by_answer(&self.options, input).is_some(),
            Answer::FreeText(_) => self.options.iter().any(|choice| choice.free_text),
            Answer::TimedOut | Answer::Skipped => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// As typed: a choice's key, label or target, or free text where a choice takes it.
    Given(Text),
    /// Text for the choice that takes free text, even if it equals the key, label or target of another choice.
    FreeText(Text),
    TimedOut,
    Skipped,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SavedWorkspace {
    /// `None` if the snapshot failed; `left_out` then has the cause.
    pub tree: Option<Text>,
    pub left_out: Vec<forkcast_core::ExcludedPath>,
    /// For a twin's copy: the tree of the run's changes to what `tree` omits, such as ignored files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_files: Option<Text>,
    /// The run had changed nothing since the snapshot before, so any difference is the user's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untouched_by_run: bool,
}

/// Where and when a reused run was executed. It stays the same if the run is reused again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunOrigin {
    /// The id of the job that paid for the run.
    pub job: String,
    /// Milliseconds since 1970.
    pub finished_at: u64,
}

pub type Scores = BTreeMap<Text, f64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunScores {
    pub scores: Scores,
    /// One entry for each of the run's rounds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Scores>,
    /// By score name: the reason that a model judge gave for the output's value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reasons: BTreeMap<Text, Text>,
    /// Why a score is missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Names of the scores that are missing because the judge or the command gave no readable answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable_scores: Vec<Text>,
    /// Names of the scores that have the worst value because their command reached its timeout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timed_out_scores: Vec<Text>,
    /// The run has no usable output, so every score has the worst value and no judge or command was asked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_skipped_scorers: bool,
    /// Workspace paths that differ between the fork point and the end of the run: the first 200, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_files: Vec<String>,
    /// By score name: the changed, unprotected files that the score's command runs, such as its tests.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub changed_score_files: BTreeMap<Text, Vec<String>>,
}
