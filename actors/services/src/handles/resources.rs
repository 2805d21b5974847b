//! The connections and process state that a job keeps across restarts of its actors.

use std::sync::{Arc, OnceLock};

use forkcast_journal::{JobDir, JournalError};
use forkcast_pipeline::JobConfig;
use forkcast_tools::{Secrets, SnapshotStore};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::host::{ExecutionHost, LocalHost};
use crate::{
    chaos::FaultInjector, models::ModelRegistry, options::Options, replay::ReplayedJob, secrets::collect_secrets,
};

/// What the services need from this process in order to perform a job's effects.
pub struct JobResources {
    pub options: Options,
    pub host: Arc<dyn ExecutionHost>,
    pub chaos: FaultInjector,
    pub secrets: Secrets,
    /// Holds workspace snapshots.
    pub store: SnapshotStore,
    pub models: ModelRegistry,
    /// The job that `--replay` names.
    pub replayed: Option<ReplayedJob>,
    /// Held while the interviewer asks a question.
    pub interviewer_lock: Mutex<()>,
    /// Holds the start-up hooks for the interpreters of score commands. Written on first use.
    pub exit_hook_directory: OnceLock<TempDir>,
}

impl JobResources {
    /// The resources of a job whose runs execute in the job's own process. Fails if the replayed job cannot be opened.
    pub fn new(config: &JobConfig, options: Options) -> Result<Self, JournalError> {
        let replayed = config
            .spec
            .replay
            .as_ref()
            .map(|source| ReplayedJob::open_job(JobDir::from_path(source.clone())))
            .transpose()?;
        Ok(Self {
            host: Arc::new(LocalHost),
            chaos: FaultInjector::new(options.chaos),
            secrets: collect_secrets(&config.spec),
            store: SnapshotStore::new(config.dir.get_store_path()),
            models: ModelRegistry::default(),
            replayed,
            interviewer_lock: Mutex::default(),
            exit_hook_directory: OnceLock::new(),
            options,
        })
    }
}
