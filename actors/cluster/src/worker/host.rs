//! A worker as the host of a job's runs.

use std::{sync::Arc, time::Duration};

use forkcast_core::Text;
use forkcast_journal::{Answer, Question, RunId, SavedWorkspace};
use forkcast_services::{ExecutionHost, Interruption, MirrorTarget, ServiceHandles, WorkspaceMirror};
use futures::future::BoxFuture;

use super::{client::CoordinatorClient, mirror::BrokerWorkspaceMirror};

/// Reaches the job's files and its interviewer through the coordinator.
pub struct WorkerHost(pub Arc<CoordinatorClient>);

impl ExecutionHost for WorkerHost {
    fn require_consent(&self) -> Result<(), Interruption> {
        self.0.require_commands_allowed()
    }

    fn check_wait_time(&self, waited: Duration) -> Result<(), Interruption> {
        self.0.yield_if_blocked(waited)
    }

    fn shares_job_file_system(&self) -> bool {
        self.0.is_on_job_host()
    }

    fn create_mirror(&self, services: &Arc<ServiceHandles>, target: MirrorTarget) -> Option<Arc<dyn WorkspaceMirror>> {
        let MirrorTarget { run, root, fork_tree, recorded } = target;
        Some(Arc::new(BrokerWorkspaceMirror::new(self.0.clone(), services.clone(), run, root, fork_tree, recorded)))
    }

    fn forward_question<'a>(
        &'a self,
        run: Option<RunId>,
        key: &'a Text,
        question: &'a Question,
        time_left: Option<Duration>,
        is_automatic: bool,
    ) -> Option<BoxFuture<'a, Result<Answer, Interruption>>> {
        Some(Box::pin(self.0.obtain_answer((run, key), question, time_left, is_automatic)))
    }
}

impl WorkspaceMirror for BrokerWorkspaceMirror {
    fn download_workspace<'a>(&'a self, latest: Option<&'a Text>) -> BoxFuture<'a, Result<(), Interruption>> {
        Box::pin(self.fetch_workspace(latest))
    }

    fn download_tree<'a>(&'a self, tree: &'a str) -> BoxFuture<'a, Result<(), Interruption>> {
        Box::pin(self.fetch_tree(tree))
    }

    fn upload_workspace(&self) -> BoxFuture<'_, Result<SavedWorkspace, Interruption>> {
        Box::pin(self.save_workspace())
    }
}
