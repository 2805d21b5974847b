//! The actions of a run that may change files and have no result, and whether their changes can be undone.

use std::collections::BTreeSet;

use forkcast_core::Text;
use forkcast_journal::SavedWorkspace;

#[derive(Default)]
pub struct InFlightActions {
    pub keys: BTreeSet<Text>,
    /// The run's latest snapshot when `keys` was last empty, if it had saved one.
    pub checkpoint: Option<SavedWorkspace>,
    /// An action has finished since `checkpoint`, so a restore would undo its changes too.
    pub has_finished_sibling: bool,
}

impl InFlightActions {
    pub(super) fn start_action(&mut self, key: &Text, latest: Option<&SavedWorkspace>) {
        if self.keys.is_empty() {
            self.checkpoint = latest.cloned();
            self.has_finished_sibling = false;
        }
        self.keys.insert(key.clone());
    }

    pub(super) fn finish_action(&mut self, key: &str) {
        self.has_finished_sibling |= self.keys.remove(key);
    }

    /// A cancelled branch leaves its action without a result.
    pub(super) fn finish_step(&mut self, step_key: &str) {
        let prefix = format!("{step_key}/");
        let open_count = self.keys.len();
        self.keys.retain(|key| !key.starts_with(&prefix));
        self.has_finished_sibling |= self.keys.len() < open_count;
    }
}
