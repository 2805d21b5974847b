//! Encodes the part of a run's state that its next steps need, so that a resume need not apply every step.

use forkcast_journal::StepOutput;
use xxhash_rust::xxh3::Xxh3;

use super::RunState;

/// Increment it whenever `RunState`, `apply_step` or the selection of stages below changes meaning.
const SNAPSHOT_VERSION: u64 = 1;
/// A snapshot keeps every stage since this many stages with an output. A preamble reads at most the last 60 stages, and
/// a thread's catch-up text at most the last 30 that have an output or failed.
const RECENT_OUTPUT_COUNT: usize = 64;

impl RunState {
    /// Identifies an initial state. A snapshot is valid only for a run that starts from an equal one.
    pub fn compute_initial_digest(&self) -> u64 {
        let mut hasher = Xxh3::with_seed(SNAPSHOT_VERSION);
        hasher.update(&self.history.len().to_le_bytes());
        for text in self.context.iter().flat_map(|(key, value)| [key, value]) {
            hasher.update(&text.len().to_le_bytes());
            hasher.update(text.as_bytes());
        }
        hasher.digest()
    }

    /// Returns the state as JSON, without `rounds` and the stages that no later prompt or routing decision reads.
    pub fn encode_snapshot(&self, initial_digest: u64) -> String {
        let mut outputs = self.history.iter_newest_first().filter(|(_, stage)| stage.output.is_some());
        let recent_start = outputs.nth(RECENT_OUTPUT_COUNT - 1).map_or(0, |(index, _)| index);
        let last_reply =
            self.history.iter_newest_first().find(|(_, stage)| matches!(stage.output, Some(StepOutput::Model(_))));
        let latest_visits = self.visits.values().map(|(_, index)| *index);
        let retained_indexes =
            latest_visits.chain(self.handoff_indexes.iter().copied()).chain(last_reply.map(|(index, _)| index));
        let trimmed = Self {
            context: self.context.clone(),
            history: self.history.clone_trimmed(recent_start, retained_indexes),
            retries: self.retries.clone(),
            handoff_indexes: self.handoff_indexes.clone(),
            threads: self.threads.clone(),
            latest_thread: self.latest_thread.clone(),
            visits: self.visits.clone(),
            last_step: self.last_step.clone(),
            rounds: Vec::new(),
            ..*self
        };
        serde_json::to_string(&(initial_digest, trimmed)).expect("a run's state is plain data")
    }

    /// Decodes the result of `encode_snapshot`. Returns `None` if `json` is invalid or has another `initial_digest`.
    pub fn decode_snapshot(json: &str, initial_digest: u64) -> Option<Self> {
        let (stored_digest, state): (u64, Self) = serde_json::from_str(json).ok()?;
        (stored_digest == initial_digest).then_some(state)
    }
}

/// Serializes a `SharedPrefixVec` as a plain sequence.
pub(super) mod as_sequence {
    use forkcast_core::SharedPrefixVec;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Clone + Serialize, S: Serializer>(
        items: &SharedPrefixVec<T>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(items.iter())
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<SharedPrefixVec<T>, D::Error> {
        Vec::deserialize(deserializer).map(SharedPrefixVec::from)
    }
}
