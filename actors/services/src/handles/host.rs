//! What differs between running in the job's own process and running on a worker.

use std::{path::PathBuf, sync::Arc, time::Duration};

use forkcast_core::Text;
use forkcast_journal::{Answer, Question, RunId, SavedWorkspace};
use futures::future::BoxFuture;

use super::ServiceHandles;
use crate::interruption::Interruption;

/// The process in which runs execute.
pub trait ExecutionHost: Send + Sync {
    /// Fails unless runs may use this machine's files and programs.
    fn require_consent(&self) -> Result<(), Interruption>;

    /// Fails once a run that has waited for another run for `waited` must give up its slot.
    fn check_wait_time(&self, waited: Duration) -> Result<(), Interruption>;

    /// Whether the paths in the job's specification name the job's own files here.
    fn shares_job_file_system(&self) -> bool;

    /// The mirror that sends a run's files to the job's store. `None` if this host writes to that store directly.
    fn create_mirror(&self, services: &Arc<ServiceHandles>, target: MirrorTarget) -> Option<Arc<dyn WorkspaceMirror>>;

    /// Asks `question` in the job's own process. `None` if this is that process.
    fn forward_question<'a>(
        &'a self,
        run: Option<RunId>,
        key: &'a Text,
        question: &'a Question,
        time_left: Option<Duration>,
        is_automatic: bool,
    ) -> Option<BoxFuture<'a, Result<Answer, Interruption>>>;
}

/// The workspace that a [`WorkspaceMirror`] transfers.
pub struct MirrorTarget {
    pub run: RunId,
    pub root: PathBuf,
    /// The snapshot at the fork point.
    pub fork_tree: Option<Text>,
    /// The latest snapshot in the journal.
    pub recorded: SavedWorkspace,
}

/// Transfers one run's files between a worker and the job's store.
pub trait WorkspaceMirror: Send + Sync {
    /// Downloads everything that the run's copy is made of. `latest` is the run's latest snapshot.
    fn download_workspace<'a>(&'a self, latest: Option<&'a Text>) -> BoxFuture<'a, Result<(), Interruption>>;

    /// Downloads the snapshot `tree`, unless this host has it.
    fn download_tree<'a>(&'a self, tree: &'a str) -> BoxFuture<'a, Result<(), Interruption>>;

    /// Takes a snapshot, uploads it, and then records it in the journal.
    fn upload_workspace(&self) -> BoxFuture<'_, Result<SavedWorkspace, Interruption>>;
}

/// The job's own process.
pub struct LocalHost;

impl ExecutionHost for LocalHost {
    fn require_consent(&self) -> Result<(), Interruption> {
        Ok(())
    }

    fn check_wait_time(&self, _: Duration) -> Result<(), Interruption> {
        Ok(())
    }

    fn shares_job_file_system(&self) -> bool {
        true
    }

    fn create_mirror(&self, _: &Arc<ServiceHandles>, _: MirrorTarget) -> Option<Arc<dyn WorkspaceMirror>> {
        None
    }

    fn forward_question<'a>(
        &'a self,
        _: Option<RunId>,
        _: &'a Text,
        _: &'a Question,
        _: Option<Duration>,
        _: bool,
    ) -> Option<BoxFuture<'a, Result<Answer, Interruption>>> {
        None
    }
}
