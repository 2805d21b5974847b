//! Caches a job's state in two sled databases. Both hold only what the journal can rebuild.
//!
//! - The *resume snapshot* has the job's totals, and one key for each unscored run. It is small and recent.
//! - The *index snapshot* has the complete state. It is loaded only when something needs a scored run.
//!
//! They are separate because the time to open a sled database grows with its size.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    JobDir, JobState, RunEntry, RunId, RunSnapshot,
    snapshots::{SnapshotEntries, SnapshotStore, count_snapshot_bytes},
};

/// The index snapshot's directory, inside the resume snapshot's.
pub(crate) const INDEX_DIRECTORY: &str = "index.sled";
const JOB_KEY: &[u8] = b"job";
const FINGERPRINT_KEY: &[u8] = b"fingerprint";
/// Followed by the run id, big-endian.
const RUN_KEY_PREFIX: &[u8] = b"run/";
/// The fingerprint covers this many bytes at each end of the journal prefix that a snapshot was built from.
const FINGERPRINT_BYTES: u64 = 4096;

/// A snapshot is due once the journal has grown by its length divided by this, within the limits below.
const GROWTH_DIVISOR: u64 = 4;
const MIN_RESUME_GROWTH_BYTES: u64 = 16 << 10;
/// Bounds the tail that a resume reads after a crash.
const MAX_RESUME_GROWTH_BYTES: u64 = 256 << 10;
/// The journal also grows by this multiple of the resume snapshot's size, so that many runs in flight stay cheap.
const MIN_GROWTH_PER_SNAPSHOT_BYTE: u64 = 8;
/// Reading less than this is as fast as opening a database.
const MIN_INDEX_GROWTH_BYTES: u64 = 1 << 20;

/// The latest snapshot of each unfinished pipeline run.
pub(crate) type RunSnapshots = BTreeMap<RunId, PositionedRunSnapshot>;

/// A run's snapshot, and the part of the journal that it replaces.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PositionedRunSnapshot {
    pub snapshot: RunSnapshot,
    /// The snapshot includes the run's top-level steps before this offset.
    pub end_offset: u64,
}

pub(crate) struct StateCache {
    resume_store: SnapshotStore,
    resume_offset: u64,
    resume_snapshot_bytes: u64,
    index_store: SnapshotStore,
    index_offset: u64,
}

impl StateCache {
    pub fn new(dir: &JobDir) -> Self {
        Self {
            resume_store: SnapshotStore::new(dir.get_snapshots_path()),
            resume_offset: 0,
            resume_snapshot_bytes: 0,
            index_store: SnapshotStore::new(dir.get_snapshots_path().join(INDEX_DIRECTORY)),
            index_offset: 0,
        }
    }

    /// Returns the partial state in the resume snapshot, if that is intact and belongs to `journal`.
    pub fn load_partial_state(&mut self, journal: &File) -> Option<(JobState, RunSnapshots)> {
        let entries = self.resume_store.load_entries()?;
        let mut state = decode_job_state(&entries, journal)?;
        let mut run_snapshots = RunSnapshots::new();
        for (key, value) in &entries {
            let Some(id_bytes) = key.strip_prefix(RUN_KEY_PREFIX) else { continue };
            let run = RunId(u32::from_be_bytes(id_bytes.try_into().ok()?));
            let (entry, snapshot): (RunEntry, Option<PositionedRunSnapshot>) = decode_value(value)?;
            state.runs.insert(run, entry);
            run_snapshots.extend(snapshot.map(|snapshot| (run, snapshot)));
        }
        self.resume_offset = state.end_offset;
        self.resume_snapshot_bytes = count_snapshot_bytes(&entries);
        Some((state, run_snapshots))
    }

    /// Returns the state in the index snapshot, if that is intact and belongs to `journal`.
    pub fn load_complete_state(&mut self, journal: &File) -> Option<JobState> {
        let state = decode_job_state(&self.index_store.load_entries()?, journal).filter(JobState::is_complete)?;
        self.index_offset = state.end_offset;
        Some(state)
    }

    /// Saves each snapshot that is due. With `is_closing`, the resume snapshot is always due. `journal` must contain
    /// every record of `state`.
    pub fn save_due_snapshots(
        &mut self,
        state: &mut JobState,
        run_snapshots: &RunSnapshots,
        journal: &File,
        is_closing: bool,
    ) {
        let resume_growth = (self.resume_offset / GROWTH_DIVISOR)
            .clamp(MIN_RESUME_GROWTH_BYTES, MAX_RESUME_GROWTH_BYTES)
            .max(self.resume_snapshot_bytes * MIN_GROWTH_PER_SNAPSHOT_BYTE);
        if is_closing || state.end_offset >= self.resume_offset + resume_growth {
            self.save_resume_snapshot(state, run_snapshots, journal);
        }
        let proportional_growth = if is_closing { 0 } else { self.index_offset / GROWTH_DIVISOR };
        let index_growth = MIN_INDEX_GROWTH_BYTES.max(proportional_growth);
        if state.is_complete() && state.end_offset >= self.index_offset + index_growth {
            self.index_offset = state.end_offset;
            if let Some(entries) = encode_job_state(state, journal) {
                self.index_store.save_entries(entries);
            }
        }
    }

    fn save_resume_snapshot(&mut self, state: &mut JobState, run_snapshots: &RunSnapshots, journal: &File) {
        self.resume_offset = state.end_offset;
        let Some(mut entries) = encode_job_state(&state.clone_without_runs(), journal) else { return };
        for run in state.iter_unscored_runs() {
            let Some(entry) = state.runs.get(&run) else { continue };
            let snapshot = run_snapshots.get(&run);
            let trimmed = entry.clone_trimmed(snapshot.map_or(0, |snapshot| snapshot.end_offset));
            entries.insert([RUN_KEY_PREFIX, &run.0.to_be_bytes()].concat(), encode_value(&(trimmed, snapshot)));
        }
        self.resume_snapshot_bytes = count_snapshot_bytes(&entries);
        self.resume_store.save_entries(entries);
    }

    pub fn delete_databases(self) {
        self.index_store.delete_database();
        self.resume_store.delete_database();
    }
}

/// Identifies the first `length` bytes of `journal` by their two ends, which hold the job's id and recent timestamps.
/// Returns `None` if the journal is shorter.
fn compute_fingerprint(journal: &File, length: u64) -> Option<[u8; 8]> {
    let sample_length = length.min(FINGERPRINT_BYTES);
    let mut sample = vec![0; 2 * sample_length as usize];
    let (head, tail) = sample.split_at_mut(sample_length as usize);
    journal.read_exact_at(head, 0).ok()?;
    journal.read_exact_at(tail, length - sample_length).ok()?;
    Some(xxh3_64(&sample).to_le_bytes())
}

fn encode_job_state(state: &JobState, journal: &File) -> Option<SnapshotEntries> {
    let fingerprint = compute_fingerprint(journal, state.end_offset)?;
    Some([(JOB_KEY.to_vec(), encode_value(state)), (FINGERPRINT_KEY.to_vec(), fingerprint.to_vec())].into())
}

fn decode_job_state(entries: &SnapshotEntries, journal: &File) -> Option<JobState> {
    let state: JobState = decode_value(entries.get(JOB_KEY)?)?;
    (*entries.get(FINGERPRINT_KEY)? == compute_fingerprint(journal, state.end_offset)?).then_some(state)
}

fn encode_value(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect("the state is plain data")
}

fn decode_value<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    bincode::serde::decode_from_slice(bytes, bincode::config::standard()).ok().map(|(value, _)| value)
}
