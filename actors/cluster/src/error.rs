//! The errors of placing a job's runs, and of starting a worker or a local cluster.

use std::{error::Error, io, path::PathBuf};

use forkcast_broker::{BrokerError, LocalClusterError, PASSWORD_VARIABLE};
use forkcast_core::{ErrorCode, Text};
use forkcast_journal::JournalError;

/// Why a job cannot use workers, or why a worker or a local cluster cannot start.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(
        "Redis authentication failed at {}: the password is missing or incorrect. Set {PASSWORD_VARIABLE}, or include \
         the password in --broker URL",
        .0.get_address()
    )]
    BrokerAuthentication(BrokerError),
    #[error("a plain run modifies your own files, so it cannot use --workers or --broker")]
    PlainRunOnWorkers,
    #[error("--workers is {requested}, and the maximum is {maximum}. One worker can execute thousands of runs at once")]
    TooManyWorkers { requested: usize, maximum: usize },
    #[error("--broker replaces a job's broker URL, but this job was started without a broker. Omit --broker")]
    UnexpectedBroker,
    #[error(
        "twin `{0}` names a URL, and a broker's workers call only their own endpoints. Use --workers, or one process"
    )]
    TwinEndpoint(Text),
    #[error(
        "the live tool `{0}` names a URL, and a broker's workers call only their own endpoints. Use --workers, or one \
         process"
    )]
    ToolEndpoint(String),
    #[error(
        "workers are separate processes and cannot run the extensions in `Options`: {}. Leave `workers` and `broker` \
         unset to run the job in this process",
        .0.join(", ")
    )]
    ExtensionsOnWorkers(Vec<String>),
    #[error(
        "job {job} was started through the Rust API with {extension}. Resume it from that program, with the same \
         handlers and transforms in `Options`"
    )]
    MissingExtension { job: String, extension: String },
    #[error("the job uses the MCP server `{0}`. Add [mcp.{0}] to the worker's forkcast.toml")]
    MissingMcpServer(String),
    #[error("cannot create a scratch directory in {}: {cause}", parent.display())]
    ScratchDirectory { parent: PathBuf, cause: io::Error },
    #[error(transparent)]
    WorkerSettings(JournalError),
    #[error(transparent)]
    LocalCluster(#[from] LocalClusterError),
    #[error("cannot start the local cluster: {0}")]
    LocalBroker(BrokerError),
    #[error("cannot start the local cluster: only {registered} of {expected} workers registered with its broker")]
    MissingWorkers { registered: usize, expected: usize },
    #[error(transparent)]
    InvalidFailPoint(Box<dyn Error + Send + Sync>),
}

impl ErrorCode for ClusterError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::Broker(error) | Self::BrokerAuthentication(error) => error.error_code(),
            Self::LocalCluster(error) => error.error_code(),
            Self::PlainRunOnWorkers
            | Self::TooManyWorkers { .. }
            | Self::UnexpectedBroker
            | Self::TwinEndpoint(_)
            | Self::ToolEndpoint(_)
            | Self::ExtensionsOnWorkers(_) => "invalid_placement",
            Self::MissingExtension { .. } => "missing_extension",
            Self::MissingMcpServer(_) => "missing_mcp_server",
            Self::ScratchDirectory { .. }
            | Self::WorkerSettings(_)
            | Self::LocalBroker(_)
            | Self::MissingWorkers { .. } => "cluster_start_failed",
            Self::InvalidFailPoint(_) => "invalid_fail_point",
        }
    }
}
