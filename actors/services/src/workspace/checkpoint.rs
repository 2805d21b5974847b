//! Makes an interrupted command start again from the files that it first found, and not from its own partial writes.
//! Where that is impossible, the run is not scored.

use std::collections::BTreeSet;

use forkcast_core::Text;
use forkcast_journal::{RunFault, SavedWorkspace};

use super::{Workspace, has_same_files};
use crate::{effects::EffectContext, interruption::Interruption};

/// What this execution of the run has done.
#[derive(Default)]
pub(super) struct CheckpointState {
    /// The key of the latest action.
    last_key: Option<Text>,
    /// Interrupted actions whose changes were undone together with a sibling's, and which have not started again.
    undone_keys: BTreeSet<Text>,
}

impl Workspace {
    /// Call it before the action or program call `name`, which may change files. In a twin's copy, the first attempt
    /// saves the files and a repeated attempt restores them.
    pub async fn checkpoint_action(&self, scope: &EffectContext, name: &str) -> Result<(), Interruption> {
        if !self.is_copy || scope.has_result(name) {
            return Ok(());
        }
        self.ensure_initialized().await?;
        // Held to the end, so that no parallel branch starts an action during a restore.
        let mut state = self.checkpoint_state.lock().await;
        let key = Text::from(format!("{}{name}", scope.prefix()));
        let last_key = state.last_key.replace(key.clone());
        let recorded = scope.get_effect_log();
        let open = &recorded.open_actions;
        if state.undone_keys.remove(&key) || !open.keys.contains(&key) {
            return Box::pin(self.save_checkpoint(scope)).await;
        }

        let checkpoint = open
            .checkpoint
            .clone()
            .unwrap_or_else(|| SavedWorkspace { tree: self.fork_tree.clone(), ..SavedWorkspace::default() });
        // After a resume no sibling is running. Otherwise only an action that ran alone can be undone.
        let is_exclusive = last_key.is_none_or(|last_key| last_key == key && open.keys.len() == 1);
        if is_exclusive && !open.has_finished_sibling {
            Box::pin(self.restore_checkpoint(&checkpoint)).await?;
            state.undone_keys = open.keys.iter().filter(|other| **other != key).cloned().collect();
            return Ok(());
        }
        Box::pin(self.take_snapshot(false)).await?;
        if self.get_latest_snapshot().is_some_and(|current| has_same_files(&current, &checkpoint)) {
            return Ok(());
        }
        Err(Interruption::Void(
            RunFault::FilesLost,
            format!(
                "`{key}` was interrupted while a parallel branch used the same files, so its partial changes cannot be \
                 undone"
            ),
        ))
    }

    async fn save_checkpoint(&self, scope: &EffectContext) -> Result<(), Interruption> {
        let workspace_settings = &scope.get_config().spec.twins.workspace;
        let has_extras = workspace_settings.setup.is_some() || !workspace_settings.copy.is_empty();
        if self.get_latest_tree() == self.fork_tree && (has_extras || self.fork_tree.is_none()) {
            self.mark_dirty();
        }
        // A sibling that finishes during the snapshot may have written after it.
        loop {
            let finished_count = scope.count_finished_changes();
            self.snapshot_if_dirty().await?;
            if scope.count_finished_changes() == finished_count {
                return Ok(());
            }
            self.mark_dirty();
        }
    }

    async fn restore_checkpoint(&self, checkpoint: &SavedWorkspace) -> Result<(), Interruption> {
        let Some(tree) = &checkpoint.tree else { return Ok(()) };
        self.restore_tree(tree).await?;
        self.restore_omitted_files(self.get_baseline()?, checkpoint.omitted_files.as_deref()).await
    }
}
