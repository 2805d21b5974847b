//! Why a job cannot start or resume.

use forkcast_broker::BrokerError;
use forkcast_cluster::ClusterError;
use forkcast_config::InputError;
use forkcast_core::ErrorCode;
use forkcast_engine::{EmbeddingError, conversation::HeaderError};
use forkcast_ingest::RetentionError;
use forkcast_journal::JournalError;
use forkcast_pipeline::{NO_MODEL_MESSAGE, PipelineError};
use forkcast_services::{CopyError, ModelError, chaos::FailPointError};
use forkcast_tools::workspace::WorkspaceError;

/// An error that prevents a job from starting or resuming. No model was called. A variant that holds only a message
/// covers several checks, each of which names its own cause and fix.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// A flag, or the matching field of `Brief`, has an unusable value.
    #[error("{0}")]
    InvalidOption(String),
    /// A twin's settings or the triggers do not fit the job.
    #[error("{0}")]
    InvalidTwins(String),
    /// A case lacks a field, or its `expected` value is unusable.
    #[error("{0}")]
    InvalidCases(String),
    /// A prompt uses a parameter that has no value.
    #[error("{0}")]
    MissingParameter(String),
    /// `--at` or `--until` names no usable point of the source run.
    #[error("{0}")]
    InvalidForkPoint(String),
    /// No conversation matches a trigger.
    #[error("{0}")]
    NothingToFork(String),
    /// The stored job's kind or status does not allow the operation.
    #[error("{0}")]
    InvalidJobState(String),
    /// A cost cap is set, and a model has no price.
    #[error("{0}")]
    MissingPrice(String),
    /// `caller` is the node, twin or score that calls a model.
    #[error("for {caller}, {NO_MODEL_MESSAGE}")]
    MissingModel { caller: String },
    #[error("a job holds at most {limit} runs. Use fewer cases, twins or repeats")]
    TooManyRuns { limit: usize },
    /// `subject` is a setting or command that contains the value of the environment variable `variable`.
    #[error(
        "{subject} contains the value of {variable}, and a job stores no secret. Commands inherit the environment, \
         so write `${variable}` in place of the value. If it is no secret, unset {variable} for this command"
    )]
    SecretInInput { subject: String, variable: String },
    /// `cause` says why the program `name` cannot be executed, and what to change.
    #[error("cannot start `{name}`: {cause}")]
    CannotStartProgram { name: String, cause: &'static str },
    #[error(transparent)]
    Sandbox(#[from] forkcast_tools::SandboxUnavailableError),
    #[error("cannot store the job's inputs: {0}")]
    Serialization(#[from] serde_json::Error),
    #[error("in `[workspace] copy`, {0}")]
    WorkspaceCopy(CopyError),
    /// `cause` occurred in `location`, such as a twin or a tool.
    #[error("in {location}, {cause}")]
    Located { location: String, cause: Box<Self> },
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Embedding(#[from] EmbeddingError),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error(transparent)]
    FailPoint(#[from] FailPointError),
    #[error(transparent)]
    Retention(#[from] RetentionError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl LaunchError {
    /// Prefixes `cause` with the `location` in which it occurred.
    pub(super) fn with_location(location: String, cause: impl Into<Self>) -> Self {
        Self::Located { location, cause: Box::new(cause.into()) }
    }
}

impl ErrorCode for LaunchError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::InvalidOption(_) | Self::FailPoint(_) => "invalid_option",
            Self::InvalidTwins(_) | Self::Header(_) | Self::WorkspaceCopy(_) => "invalid_twins",
            Self::InvalidCases(_) => "invalid_cases",
            Self::MissingParameter(_) => "missing_parameter",
            Self::InvalidForkPoint(_) => "invalid_fork_point",
            Self::NothingToFork(_) => "nothing_to_fork",
            Self::InvalidJobState(_) => "invalid_job_state",
            Self::MissingPrice(_) => "missing_price",
            Self::MissingModel { .. } => "missing_model",
            Self::TooManyRuns { .. } => "limit_exceeded",
            Self::SecretInInput { .. } => "secret_in_input",
            Self::CannotStartProgram { .. } => "program_not_found",
            Self::Sandbox(error) => error.error_code(),
            Self::Serialization(_) => "invalid_input",
            Self::Located { cause, .. } => cause.error_code(),
            Self::Input(error) => error.error_code(),
            Self::Pipeline(error) => error.error_code(),
            Self::Model(error) => error.error_code(),
            Self::Embedding(error) => error.error_code(),
            Self::Retention(error) => error.error_code(),
            Self::Broker(error) => error.error_code(),
            Self::Cluster(error) => error.error_code(),
            Self::Workspace(error) => error.error_code(),
            Self::Journal(error) => error.error_code(),
        }
    }
}
