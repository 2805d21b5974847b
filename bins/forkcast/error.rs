//! The errors of the command line. `exit` prints them and selects the exit status.

use std::{
    error::Error,
    fmt, io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use forkcast_core::ErrorCode;
use forkcast_report::ErrorReport;

pub type Result<T, E = CliError> = std::result::Result<T, E>;

/// Any error that ends a command. Only errors with an [`ErrorCode`] convert to it, so `--json` always has a code.
#[derive(Debug)]
pub struct CliError {
    code: &'static str,
    cause: Box<dyn Error + Send + Sync>,
}

impl<E: Error + ErrorCode + Send + Sync + 'static> From<E> for CliError {
    fn from(error: E) -> Self {
        Self { code: error.error_code(), cause: Box::new(error) }
    }
}

impl fmt::Display for CliError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.cause, formatter)
    }
}

impl CliError {
    /// Returns the wrapped error if it has type `E`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }

    pub fn to_report(&self) -> ErrorReport {
        ErrorReport { error: self.to_string(), error_code: self.code }
    }
}

/// An error that occurred after a job may have called a model. It keeps the code of its cause.
#[derive(Debug, thiserror::Error)]
#[error("the job failed after it started (see `forkcast show` for its state): {0}")]
pub struct StartedJobError(CliError);

impl StartedJobError {
    pub fn new(cause: impl Into<CliError>) -> Self {
        Self(cause.into())
    }
}

impl ErrorCode for StartedJobError {
    fn error_code(&self) -> &'static str {
        self.0.code
    }
}

/// Arguments that are invalid, alone or in combination.
#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    /// The argument parser rejected the command line.
    #[error("{message}")]
    Parse { message: String },
    #[error("expected HOST:PORT or PORT, such as 127.0.0.1:7878")]
    InvalidAddress,
    #[error("{flag} needs a verdict, and there is one twin. Add another to the twins file")]
    SingleTwin { flag: &'static str },
    #[error("{flag} needs a verdict, and there is no score. Add `[scores.NAME]` to the twins file")]
    MissingScore { flag: &'static str },
    #[error("--at forks one job, and {source_count} were given")]
    SeveralForkSources { source_count: usize },
    #[error("`{job}` is a job, so say where to fork it with --at NODE. `forkcast show {job}` lists the nodes that ran")]
    MissingForkPoint { job: PathBuf },
    #[error("plan one pipeline at a time; twins can name others with `pipeline`")]
    SeveralPipelines,
    #[error("a comparison needs its twins file: pass --twins FILE")]
    MissingTwins,
    #[error("--model is given {count} times, which only --prompt allows. Give each twin its `model` in the twins file")]
    SeveralModels { count: usize },
    #[error("--control names no twin `{name}`: {hint}")]
    UnknownControl { name: String, hint: String },
    #[error("{path} is named by two output flags. Give each its own file")]
    RepeatedOutput { path: PathBuf },
    #[error("--cases requires a pipeline file, whose name ends in .dot, .gv or .fabro")]
    CasesWithoutPipeline,
    #[error("--json would share stdout with the export. Add -o FILE, or leave --json out")]
    JsonWithStdoutExport,
}

impl ErrorCode for UsageError {
    fn error_code(&self) -> &'static str {
        "invalid_usage"
    }
}

/// A command with valid arguments that cannot be carried out.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("job {job} has no run or twin `{name}`. Its twins are {}", .twins.join(", "))]
    UnknownRun { job: String, name: String, twins: Vec<String> },
    #[error("job {job} ran no pipeline")]
    NoPipeline { job: String },
    #[error("job {job} has no matching pending question. Run `forkcast show {job}` for its state")]
    NoQuestion { job: String },
    #[error("several runs of twin `{twin}` wait: {}. Name one with --run", .runs.join(", "))]
    SeveralAskingRuns { twin: String, runs: Vec<String> },
    #[error("all questions are already answered. To change an answer, select its question with --run or --at")]
    SeveralAnsweredQuestions,
    /// `question` is the question with its choices, as the terminal shows it.
    #[error("`{answer}` is none of the choices.\n{question}")]
    InvalidAnswer { answer: String, question: String },
    #[error("{path} exists already, so nothing was written. Pass `init` an empty directory")]
    ProjectFileExists { path: PathBuf },
    #[error("interrupted before the job began")]
    Interrupted,
    #[error("cannot listen on {address}; choose another address with --listen: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot find the current directory: {0}")]
    CurrentDirectory(io::Error),
    #[error("cannot use {path} for --scratch: {cause}")]
    ScratchDirectory { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
}

impl CommandError {
    /// Returns a function for `map_err` that reports a failure to write `path`.
    pub fn map_write_error(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}

impl ErrorCode for CommandError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::UnknownRun { .. } | Self::NoPipeline { .. } | Self::NoQuestion { .. } => "not_found",
            Self::SeveralAskingRuns { .. } | Self::SeveralAnsweredQuestions => "ambiguous_name",
            Self::InvalidAnswer { .. } => "invalid_answer",
            Self::ProjectFileExists { .. } => "path_conflict",
            Self::Interrupted => "interrupted",
            Self::Listen { .. } => "address_unavailable",
            Self::CurrentDirectory(cause) | Self::ScratchDirectory { cause, .. } | Self::Write { cause, .. } => {
                cause.error_code()
            }
        }
    }
}
