//! The files of a twin's copy that snapshots omit, such as ignored build output. A restore or a move needs them too.

use std::{
    fs,
    path::Path,
    sync::{Arc, OnceLock},
};

use forkcast_journal::{JournalError, RunFault};
use forkcast_tools::{Baseline, CopySnapshot, SnapshotStore, TwinCopy, WorkspaceError};

use super::{Workspace, copy::READY_MARKER};
use crate::interruption::Interruption;

/// The baseline of one copy. It is read once, since it lists every omitted file and each snapshot needs it.
#[derive(Default)]
pub struct BaselineCache(OnceLock<Option<Arc<Baseline>>>);

impl BaselineCache {
    /// `None` for a copy that an earlier release made, whose ready marker is empty.
    fn get_or_read(&self, copy_root: &Path) -> Result<Option<Arc<Baseline>>, Interruption> {
        if let Some(baseline) = self.0.get() {
            return Ok(baseline.clone());
        }
        let marker = copy_root.with_file_name(READY_MARKER);
        let bytes = fs::read(&marker).map_err(JournalError::map_io_error(&marker))?;
        Ok(self.0.get_or_init(|| serde_json::from_slice(&bytes).ok().map(Arc::new)).clone())
    }
}

/// Takes a snapshot of `copy`, with the run's changes to its omitted files.
pub async fn snapshot_copy(
    store: &SnapshotStore,
    copy: TwinCopy,
    baseline: &BaselineCache,
) -> Result<CopySnapshot, Interruption> {
    let baseline = baseline.get_or_read(&copy.root)?;
    store.snapshot_copy(copy, baseline).await.map_err(|error| Interruption::Paused(error.to_string()))
}

impl Workspace {
    pub(super) fn describe_copy(&self) -> TwinCopy {
        let hidden = self.scope.get_config().spec.hidden.clone();
        TwinCopy { root: self.root.clone(), hidden, includes_caches: self.mirror.is_some() }
    }

    /// `None` for the user's own files.
    pub(super) fn get_baseline(&self) -> Result<Option<Arc<Baseline>>, Interruption> {
        if self.is_copy { self.baseline.get_or_read(&self.root) } else { Ok(None) }
    }

    /// Applies the changes in `tree` to `baseline`. A file whose content was not saved leaves the run unscored.
    pub(super) async fn restore_omitted_files(
        &self,
        baseline: Option<Arc<Baseline>>,
        tree: Option<&str>,
    ) -> Result<(), Interruption> {
        let Some(baseline) = baseline else { return Ok(()) };
        if let Some(tree) = tree {
            self.fetch_tree(tree).await?;
        }
        match self.scope.get_resources().store.restore_omitted_files(self.describe_copy(), baseline, tree).await {
            Err(error @ WorkspaceError::NotSaved(_)) => {
                Err(Interruption::Void(RunFault::FilesLost, format!("the run was interrupted or moved, and {error}")))
            }
            result => result.map_err(|error| Interruption::Paused(error.to_string())),
        }
    }
}
