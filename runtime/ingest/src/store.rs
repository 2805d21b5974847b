//! A watch's `stream` directory: the log of its entries, its scan checkpoint, and its malformed entries.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Write},
    path::PathBuf,
};

use forkcast_config::ImportSettings;
use forkcast_core::{Durability, Text, write_atomically};
use serde::{Deserialize, Serialize};

use crate::{
    item::{EntryError, SourceItem},
    lines::FilePosition,
    read_model::ReadModel,
    retention::Retention,
};

const CHECKPOINT_FILE: &str = "checkpoint.json";
const MALFORMED_FILE: &str = "malformed.jsonl";
const MAX_MALFORMED_FILE_BYTES: u64 = 4 << 20;
const MAX_MALFORMED_ENTRY_BYTES: usize = 16 << 10;
const MAX_WARNINGS: u64 = 10;

/// The last frame of each batch in the log, so its counters always match the log's contents.
#[derive(Default, Serialize, Deserialize)]
struct CommitMarker {
    #[serde(rename = "place")]
    source_position: FilePosition,
    #[serde(rename = "entries")]
    entry_count: u64,
    #[serde(rename = "malformed")]
    malformed_count: u64,
}

/// The progress of the scan for triggers. The field names are stored data.
#[derive(Default, Serialize, Deserialize)]
pub struct ScanCheckpoint {
    /// Every fork from before this position is in the journal.
    pub examined: u64,
    /// Triggering touchpoints, keyed by the ID of the message that they wait for. Each value is the label and its log
    /// position.
    pub waiting: HashMap<Text, (Text, u64)>,
    /// The number of touchpoints that were removed from `waiting` without their message.
    expired: u64,
    /// Sampled conversations, with the time of each one's last message in milliseconds.
    pub sampling: BTreeMap<Text, u64>,
}

impl ScanCheckpoint {
    /// Removes the waiting touchpoints that arrived before the log position `position`.
    pub fn expire_before(&mut self, position: u64) {
        self.expired += self.waiting.extract_if(|_, (_, arrived)| *arrived < position).count() as u64;
    }
}

/// The stored state of a watch's input.
pub struct LiveStore {
    pub model: ReadModel,
    /// Changes are stored by [`Self::save_checkpoint`].
    pub checkpoint: ScanCheckpoint,
    directory: PathBuf,
    commit_marker: CommitMarker,
}

impl LiveStore {
    /// Opens or creates the store in `directory`.
    pub fn open_directory(directory: PathBuf, import: ImportSettings, retention: Retention) -> io::Result<Self> {
        let model = ReadModel::open_directory(&directory, import, retention)?;
        let commit_marker = serde_json::from_slice(&model.log.commit_marker).unwrap_or_default();
        let checkpoint_json = fs::read(directory.join(CHECKPOINT_FILE)).unwrap_or_default();
        let checkpoint = serde_json::from_slice(&checkpoint_json).unwrap_or_default();
        Ok(Self { model, checkpoint, directory, commit_marker })
    }

    /// Returns the position in the source after the latest stored entry.
    pub fn get_source_position(&self) -> FilePosition {
        self.commit_marker.source_position
    }

    /// Whether the source had entries, and all of them were malformed.
    pub fn has_only_malformed_entries(&self) -> bool {
        self.commit_marker.entry_count > 0 && self.commit_marker.malformed_count == self.commit_marker.entry_count
    }

    /// Writes `entries`, which end at `source_position`, as one batch. Returns the valid ones with their log positions.
    pub fn append_entries(
        &mut self,
        entries: impl IntoIterator<Item = Option<Vec<u8>>>,
        source_position: FilePosition,
    ) -> io::Result<Vec<(u64, SourceItem)>> {
        let mut items = Vec::new();
        for entry in entries {
            self.commit_marker.entry_count += 1;
            match entry.as_deref().ok_or(EntryError::MissingPayload).and_then(|entry| self.model.push_entry(entry)) {
                Ok(item) => items.push(item),
                Err(error) => self.quarantine_entry(&entry.unwrap_or_default(), &error)?,
            }
        }
        self.commit_marker.source_position = source_position;
        self.write_batch()?;
        Ok(items)
    }

    /// Writes the frames that were pushed to `model` since the last batch.
    pub fn write_batch(&mut self) -> io::Result<()> {
        self.model.log.write_batch(serde_json::to_vec(&self.commit_marker)?)
    }

    /// Deletes expired segments and durably saves `checkpoint`. Call it only after the whole log has been scanned.
    pub fn save_checkpoint(&mut self) -> io::Result<()> {
        self.model.delete_expired_segments()?;
        self.checkpoint.expire_before(self.model.log.get_start_position());
        let json = serde_json::to_vec(&self.checkpoint)?;
        write_atomically(&self.directory.join(CHECKPOINT_FILE), &json, Durability::PowerLoss)
    }

    /// Summarizes the input read so far.
    pub fn format_notes(&self) -> String {
        let CommitMarker { entry_count, malformed_count, .. } = self.commit_marker;
        let mut notes = format!("{entry_count} {} read", if entry_count == 1 { "entry" } else { "entries" });
        if malformed_count > 0 {
            notes += &format!("; {malformed_count} malformed, set aside in stream/{MALFORMED_FILE}");
        }
        let waiting = self.checkpoint.waiting.len();
        let expired = self.checkpoint.expired;
        if waiting > 0 || expired > 0 {
            notes += &format!("; {waiting} trigger(s) wait for their message, and {expired} expired without it");
        }
        notes
    }

    fn quarantine_entry(&mut self, entry: &[u8], error: &EntryError) -> io::Result<()> {
        let truncate =
            |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_MALFORMED_ENTRY_BYTES)]).into_owned();
        let path = self.directory.join(MALFORMED_FILE);
        let number = self.commit_marker.entry_count;
        let cause = truncate(error.to_string().as_bytes());
        self.commit_marker.malformed_count += 1;
        self.model.push_malformed(entry);
        if self.commit_marker.malformed_count <= MAX_WARNINGS {
            tracing::warn!("entry {number} is set aside: {}", cause.replace(char::is_control, " "));
        }
        if fs::metadata(&path).is_ok_and(|file| file.len() > MAX_MALFORMED_FILE_BYTES) {
            fs::rename(&path, path.with_extension("old.jsonl"))?;
        }
        let line = serde_json::json!({"number": number, "cause": cause, "entry": truncate(entry)});
        fs::File::options().append(true).create(true).open(path)?.write_all(format!("{line}\n").as_bytes())
    }
}
