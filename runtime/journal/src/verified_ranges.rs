//! The byte ranges of a journal whose checksums a reader has verified.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Bounds memory. A range that was evicted is verified again.
const MAX_RANGE_COUNT: usize = 1 << 16;

/// Maps each range's start to its end.
#[derive(Default)]
pub(crate) struct VerifiedRanges(Mutex<BTreeMap<u64, u64>>);

impl VerifiedRanges {
    pub fn contains_range(&self, range: &Range<u64>) -> bool {
        self.lock_ranges().range(..=range.start).next_back().is_some_and(|(_, end)| *end >= range.end)
    }

    pub fn insert_range(&self, range: Range<u64>) {
        let mut ranges = self.lock_ranges();
        if ranges.len() >= MAX_RANGE_COUNT {
            ranges.clear();
        }
        match ranges.range_mut(..=range.start).next_back() {
            Some((_, end)) if *end >= range.start => *end = range.end.max(*end),
            _ => drop(ranges.insert(range.start, range.end)),
        }
    }

    fn lock_ranges(&self) -> MutexGuard<'_, BTreeMap<u64, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
