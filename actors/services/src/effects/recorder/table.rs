//! Finds the recorded call that answers a request.

use std::collections::HashMap;

use forkcast_journal::{ProgramCall, ProgramCallState};
use forkcast_proxy::{ProgramRequest, RecordedResponse, RequestArchive, RequestKey, RequestMatcher, StoredRequest};
use serde::Deserialize;

use crate::interruption::Interruption;

/// The calls of one recording, by request. Each answered call is replayed once.
#[derive(Default)]
pub(super) struct ReplayTable {
    pub calls: Vec<TableEntry>,
    archive: RequestArchive,
    indexes_by_key: HashMap<RequestKey, Vec<usize>>,
}

pub(super) struct TableEntry {
    /// Without its `request` and `messages`.
    pub call: ProgramCall,
    request: StoredRequest,
    /// It is an answered call that the program has yet to make again.
    pub is_pending: bool,
    /// Whether its response may be replayed.
    pub is_shared: bool,
}

impl ReplayTable {
    /// Only the first `shared_count` of `calls` are replayed. The others are only recognized.
    pub fn new(calls: &[ProgramCall], shared_count: usize, matcher: &mut RequestMatcher) -> Result<Self, Interruption> {
        let mut table = Self::default();
        for (index, call) in calls.iter().enumerate() {
            let request = StoredRequest::deserialize(&call.request).map_err(build_damage_error)?;
            table.archive.add_request(request.clone());
            let restored = table.archive.restore_request(&request).map_err(build_damage_error)?;
            table.indexes_by_key.entry(matcher.compute_key(&restored)).or_default().push(index);
            let is_shared = index < shared_count;
            let is_pending = is_shared && call.is_numbered();
            let call = ProgramCall { request: Default::default(), messages: Vec::new(), ..call.clone() };
            table.calls.push(TableEntry { call, request, is_pending, is_shared });
        }
        Ok(table)
    }

    /// The indexes of the calls whose request has `key`.
    pub fn get_indexes(&self, key: RequestKey) -> &[usize] {
        self.indexes_by_key.get(&key).map_or(&[], Vec::as_slice)
    }

    /// Returns the index of the first pending call with `key`, which is then no longer pending, or else that of a
    /// metadata response.
    pub fn take_answer(&mut self, key: RequestKey) -> Option<usize> {
        let is_answer = |entry: &TableEntry| {
            entry.is_pending || (entry.is_shared && entry.call.state == ProgramCallState::Metadata)
        };
        let index = *self.get_indexes(key).iter().find(|&&index| is_answer(&self.calls[index]))?;
        self.calls[index].is_pending = false;
        Some(index)
    }

    /// Returns the index of a shared call with `key` that ended with an error. Every retry gets that error again.
    pub fn find_failure(&self, key: RequestKey) -> Option<usize> {
        let is_failure = |entry: &TableEntry| entry.is_shared && entry.call.state == ProgramCallState::Failed;
        self.get_indexes(key).iter().copied().find(|&index| is_failure(&self.calls[index]))
    }

    /// Yields the indexes of the pending calls.
    pub fn iter_pending(&self) -> impl Iterator<Item = usize> {
        (0..self.calls.len()).filter(|&index| self.calls[index].is_pending)
    }

    /// The number that `show` gives the call at `index`.
    pub fn get_call_number(&self, index: usize) -> usize {
        self.calls[..index].iter().filter(|entry| entry.call.is_numbered()).count() + 1
    }

    pub fn decode_response(&self, index: usize) -> Result<RecordedResponse, Interruption> {
        let stored = self.calls[index].call.response.as_ref().map(|response| &response.http);
        RecordedResponse::deserialize(stored.unwrap_or_default()).map_err(build_damage_error)
    }

    /// Says how `request` differs from the closest call that the program was expected to make.
    pub fn describe_difference(&self, request: &ProgramRequest, matcher: &mut RequestMatcher) -> String {
        let is_expected = |entry: &TableEntry| entry.is_pending || (!entry.is_shared && entry.call.is_numbered());
        let indexes: Vec<usize> = (0..self.calls.len()).filter(|&index| is_expected(&self.calls[index])).collect();
        // `new` has restored each of them.
        let candidates = indexes.iter().flat_map(|&index| self.archive.restore_request(&self.calls[index].request));
        match matcher.find_difference(request, candidates) {
            Some(difference) => format!("at call {}, {difference}", self.get_call_number(indexes[difference.index])),
            None => format!(
                "the program sent `{} {}`, and the recording has no call left that it could match",
                request.get_method(),
                request.get_path()
            ),
        }
    }
}

fn build_damage_error(cause: impl std::fmt::Display) -> Interruption {
    Interruption::Diverged(format!("a recorded call cannot be read: {cause}. Check the job with `forkcast verify`"))
}
