//! Discards a run's changes, for a run whose files are rebuilt from its tool calls.

use std::{fs, io::ErrorKind};

use forkcast_journal::{JournalError, SavedWorkspace};

use super::Workspace;
use crate::interruption::Interruption;

impl Workspace {
    /// Replaces a twin's copy with a new one, as at the fork point. Panics for the user's own files.
    pub async fn reset_copy(&self) -> Result<(), Interruption> {
        assert!(self.is_copy, "only a twin's copy can be reset");
        let marker = self.get_ready_marker_path();
        if let Err(error) = fs::remove_file(&marker)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(JournalError::map_io_error(&marker)(error).into());
        }
        let initial =
            self.fork_tree.clone().map(|tree| SavedWorkspace { tree: Some(tree), ..SavedWorkspace::default() });
        *self.latest_snapshot.lock() = initial;
        if self.initialization.initialized() {
            Box::pin(self.create_copy()).await?;
        }
        self.prepare_for_write().await
    }
}
