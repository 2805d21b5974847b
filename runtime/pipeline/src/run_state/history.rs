//! The stages that a run has visited.

use std::{collections::BTreeMap, ops::Index};

use forkcast_core::SharedPrefixVec;
use forkcast_journal::Stage;
use serde::{Deserialize, Serialize};

/// A run's stages, in order. If it was restored from a snapshot, it omits the old stages that no later prompt or routing
/// decision reads. `len` and indexes still count them, iterators skip them, and indexing one panics.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StageHistory {
    /// By index, the stages before `recent_start` that are not omitted.
    retained: BTreeMap<usize, Stage>,
    /// The index of the first stage in `recent`.
    recent_start: usize,
    #[serde(with = "super::snapshot::as_sequence")]
    recent: SharedPrefixVec<Stage>,
}

impl StageHistory {
    pub fn len(&self) -> usize {
        self.recent_start + self.recent.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Stage> + Clone {
        self.iter_from(0)
    }

    /// Iterates over the stages from `index` onwards.
    pub fn iter_from(&self, index: usize) -> impl DoubleEndedIterator<Item = &Stage> + Clone {
        let retained = self.retained.range(index..).map(|(_, stage)| stage);
        retained.chain(self.recent.iter_from(index.saturating_sub(self.recent_start)))
    }

    /// Iterates over the stages with their indexes, newest first.
    pub(super) fn iter_newest_first(&self) -> impl Iterator<Item = (usize, &Stage)> {
        let recent = (self.recent_start..self.len()).rev().zip(self.recent.iter().rev());
        recent.chain(self.retained.iter().rev().map(|(index, stage)| (*index, stage)))
    }

    pub(super) fn push_stage(&mut self, stage: Stage) {
        self.recent.push(stage);
    }

    pub(super) fn share_prefix(&mut self) {
        self.recent.share_prefix();
    }

    /// Returns a copy with only the stages from `recent_start` on, and those at `retained_indexes`.
    pub(super) fn clone_trimmed(&self, recent_start: usize, retained_indexes: impl Iterator<Item = usize>) -> Self {
        let recent_start = recent_start.max(self.recent_start);
        let old_indexes = retained_indexes.filter(|index| *index < recent_start);
        Self {
            retained: old_indexes.map(|index| (index, self[index].clone())).collect(),
            recent_start,
            recent: self.iter_from(recent_start).cloned().collect(),
        }
    }
}

impl Index<usize> for StageHistory {
    type Output = Stage;

    fn index(&self, index: usize) -> &Stage {
        match index.checked_sub(self.recent_start) {
            Some(recent_index) => &self.recent[recent_index],
            None => &self.retained[&index],
        }
    }
}
