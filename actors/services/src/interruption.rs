//! The reasons that work stops, grouped by which actor handles them.

use std::fmt::Display;

use forkcast_core::Text;
use forkcast_journal::{CapExhaustion, JobStatus, JobStop, JournalError, RunFault, RunId};
use serde::{Deserialize, Serialize};

/// A stop that is not a node's outcome: nothing is recorded, and the run later resumes from the same point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interruption {
    /// The job's cap was reached.
    Budget(String),
    /// The user must fix something, such as a key or a server.
    Paused(String),
    /// A question is waiting for an answer. Other runs and branches continue.
    Unanswered(String),
    /// The run needs files or commands, which this worker does not allow. The worker returns it to the coordinator.
    NeedsCommands,
    /// The run waits for another run, which may need its slot on this worker. The worker returns it to the coordinator.
    Yielded,
    /// The run has ended, and a pairwise score needs the end of this other run. The Job starts it again after that.
    AwaitsControl(RunId),
    /// A provider rejected one of the run's requests. Other runs continue, and the Job decides how to handle this one.
    Rejected(Rejection),
    /// The run cannot continue, for a reason that its twin did not cause. Its Twin actor ends it without scores.
    Void(RunFault, String),
    /// A command was killed by a signal that forkcast did not send. The Run actor executes its node again.
    Killed,
    /// A replay differs from its source, and resuming cannot fix that.
    Diverged(String),
    /// The journal cannot be written or read.
    Storage(String),
    /// The job is pausing because of another run's interruption.
    Draining,
    /// An actor crashed. Its supervisor has the cause and restarts the work, so the receiver only needs to return.
    Crashed,
}

/// An unrecognised client error from a provider, or a server error that one request got in every execution of the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub cause: String,
    /// An earlier execution of the job got a rejection for the same request. For a server error, the model has also
    /// answered another request in this execution.
    pub is_repeated: bool,
    pub is_server_error: bool,
}

impl Interruption {
    /// Pauses the job, with `cause` as its note.
    pub fn new_paused(cause: impl Display) -> Self {
        Self::Paused(cause.to_string())
    }

    /// Fails the job, with `cause` as its note.
    pub fn new_diverged(cause: impl Display) -> Self {
        Self::Diverged(cause.to_string())
    }

    /// Whether other runs may continue.
    pub fn is_local(&self) -> bool {
        matches!(
            self,
            Self::Unanswered(_)
                | Self::NeedsCommands
                | Self::Yielded
                | Self::AwaitsControl(_)
                | Self::Rejected(_)
                | Self::Void(..)
                | Self::Killed
                | Self::Crashed
        )
    }

    /// Returns the more severe of `self` and `earlier`, to report when several runs or branches are interrupted.
    /// `earlier` wins a tie.
    pub fn select_more_severe(self, earlier: Option<Self>) -> Self {
        let get_severity = |interruption: &Self| match interruption {
            Self::Crashed | Self::Killed | Self::Draining => 0,
            Self::Unanswered(_) | Self::NeedsCommands | Self::Yielded | Self::AwaitsControl(_) => 1,
            Self::Rejected(_) => 2,
            Self::Void(..) => 3,
            Self::Budget(_) => 4,
            Self::Paused(_) => 5,
            Self::Diverged(_) => 6,
            Self::Storage(_) => 7,
        };
        earlier.filter(|earlier| get_severity(earlier) >= get_severity(&self)).unwrap_or(self)
    }
}

impl From<JournalError> for Interruption {
    fn from(error: JournalError) -> Self {
        Self::Storage(error.to_string())
    }
}

/// Why a call or an action has no result.
#[derive(Clone, Debug)]
pub enum EffectError {
    Interrupted(Interruption),
    Exhausted(CapExhaustion),
    ContextTooLong(Text),
    /// The node or twin failed, for this reason.
    Failed(Text),
}

impl From<Interruption> for EffectError {
    fn from(interruption: Interruption) -> Self {
        Self::Interrupted(interruption)
    }
}

impl EffectError {
    /// Returns the failure's cause, or the interruption as an error, for callers that treat all failures alike.
    pub fn into_cause(self) -> Result<Text, Interruption> {
        match self {
            Self::Interrupted(interruption) => Err(interruption),
            Self::Exhausted(CapExhaustion { cause, .. }) | Self::ContextTooLong(cause) | Self::Failed(cause) => {
                Ok(cause)
            }
        }
    }
}

impl From<Interruption> for JobStop {
    fn from(interruption: Interruption) -> Self {
        let is_for_question = matches!(interruption, Interruption::Unanswered(_));
        let stop = |status, notes| Self { status, notes, chaos: None, is_for_question };
        match interruption {
            Interruption::Budget(notes) => stop(JobStatus::BudgetExhausted, notes),
            Interruption::Paused(notes) | Interruption::Unanswered(notes) | Interruption::Storage(notes) => {
                stop(JobStatus::Paused, notes)
            }
            Interruption::Rejected(rejection) => stop(
                JobStatus::Paused,
                format!(
                    "{}. That says nothing of the twin's quality, so it was not scored. Repair the provider, and \
                     resume. If the request is rejected again while the twin's other runs finish, its run is left out",
                    rejection.cause
                ),
            ),
            Interruption::Diverged(notes) | Interruption::Void(_, notes) => stop(JobStatus::Fail, notes),
            Interruption::NeedsCommands
            | Interruption::Yielded
            | Interruption::AwaitsControl(_)
            | Interruption::Draining
            | Interruption::Killed
            | Interruption::Crashed => stop(JobStatus::Interrupted, String::new()),
        }
    }
}
