//! Detects messages that a live conversation has lost: to a malformed entry, or to the expiry of a segment.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use forkcast_config::to_plain_text;
use forkcast_journal::GapCause;
use forkcast_transcript::CONVERSATION_ID_FIELDS;
use regex::bytes::Regex;

use crate::index::IndexKey;

/// A slot holds a conversation's key, its count of expired messages, and the segment that last added to the count.
const SLOT_BYTES: usize = 16;
const BUCKET_BYTES: usize = 32 * SLOT_BYTES;
const MIN_TABLE_BYTES: u64 = 256 << 10;
const MAX_TABLE_BYTES: u64 = 64 << 20;

/// A point at which a conversation lacks a message.
pub struct MessageGap {
    pub cause: GapCause,
    /// How many of the conversation's messages precede it.
    pub message_index: usize,
}

/// Returns the index key for a malformed `entry`: its conversation's key if the ID can be parsed, and otherwise
/// [`IndexKey::UNATTRIBUTED`]. `None` for a touchpoint, which is not a message.
pub fn find_entry_key(entry: &[u8]) -> Option<IndexKey> {
    static TOUCHPOINT: LazyLock<Regex> = LazyLock::new(|| compile_field_pattern("model_type", r#""touchpoint""#));
    static ID_FIELDS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let value = r#"("(?:[^"\\]|\\.)+")|(-?[0-9]+)\s*[,}]"#;
        CONVERSATION_ID_FIELDS.iter().map(|name| compile_field_pattern(name, value)).collect()
    });
    if TOUCHPOINT.is_match(entry) {
        return None;
    }
    let read_id = |pattern: &Regex| {
        let captures = pattern.captures(entry)?;
        serde_json::from_slice(captures.get(1).or(captures.get(2))?.as_bytes()).ok()
    };
    let id = ID_FIELDS.iter().find_map(read_id);
    Some(id.map_or(IndexKey::UNATTRIBUTED, |id| IndexKey::from_conversation_id(&to_plain_text(&id))))
}

fn compile_field_pattern(name: &str, value: &str) -> Regex {
    Regex::new(&format!(r#"(?i-u)"{name}"\s*:\s*(?:{value})"#)).expect("field patterns are valid")
}

/// How many messages of each conversation have expired. It is a hash table of fixed size on disk, which holds no text.
/// A full bucket evicts its least recently updated conversation.
pub struct ExpiredCounts {
    path: PathBuf,
    /// The size of the file, if it has to be created.
    initial_bytes: u64,
}

impl ExpiredCounts {
    /// The table in `directory`, for a log that retains `retention_bytes`. The first expiry creates its file.
    pub fn new(directory: &Path, retention_bytes: u64) -> Self {
        let initial_bytes = (retention_bytes / 16).clamp(MIN_TABLE_BYTES, MAX_TABLE_BYTES);
        Self { path: directory.join("expired.bin"), initial_bytes }
    }

    /// Durably adds the `counts` of the segment at `segment_start`. Repeating the call after a crash changes nothing.
    pub fn add_counts(&self, segment_start: u64, counts: &HashMap<IndexKey, u32>) -> io::Result<()> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&self.path)?;
        if file.metadata()?.len() < BUCKET_BYTES as u64 {
            file.set_len(self.initial_bytes)?;
        }
        let table_bytes = file.metadata()?.len();
        let segment = segment_start as u32;
        for (key, count) in counts {
            let mut bucket = CountBucket::from_file(&file, table_bytes, *key)?;
            let previous = bucket.find_slot(*key);
            if previous.is_some_and(|(_, slot)| slot.segment == segment) {
                continue;
            }
            let message_count = previous.map_or(0, |(_, slot)| slot.message_count).saturating_add(*count);
            bucket.push_front(CountSlot { key: key.0, message_count, segment }, previous.map(|(index, _)| index));
            file.write_all_at(&bucket.bytes, bucket.offset)?;
        }
        file.sync_data()
    }

    pub fn get_count(&self, key: IndexKey) -> io::Result<u32> {
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            file => file?,
        };
        let table_bytes = file.metadata()?.len();
        if table_bytes < BUCKET_BYTES as u64 {
            return Ok(0);
        }
        Ok(CountBucket::from_file(&file, table_bytes, key)?.find_slot(key).map_or(0, |(_, slot)| slot.message_count))
    }
}

#[derive(Clone, Copy)]
struct CountSlot {
    key: u64,
    message_count: u32,
    /// The low 32 bits of a segment's first position.
    segment: u32,
}

/// Slots from the most recently updated to the least.
struct CountBucket {
    offset: u64,
    bytes: [u8; BUCKET_BYTES],
}

impl CountBucket {
    fn from_file(file: &File, table_bytes: u64, key: IndexKey) -> io::Result<Self> {
        let offset = key.0 % (table_bytes / BUCKET_BYTES as u64) * BUCKET_BYTES as u64;
        let mut bytes = [0; BUCKET_BYTES];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(Self { offset, bytes })
    }

    /// The index and contents of the slot that has `key`.
    fn find_slot(&self, key: IndexKey) -> Option<(usize, CountSlot)> {
        let decode = |bytes: &[u8; SLOT_BYTES]| {
            let bits = u128::from_le_bytes(*bytes);
            CountSlot { key: bits as u64, message_count: (bits >> 64) as u32, segment: (bits >> 96) as u32 }
        };
        self.bytes.as_chunks().0.iter().map(decode).enumerate().find(|(_, slot)| slot.key == key.0)
    }

    /// Inserts `slot` first, and removes the slot at `replaced_index`, or else the last.
    fn push_front(&mut self, slot: CountSlot, replaced_index: Option<usize>) {
        let shifted_bytes = replaced_index.map_or(BUCKET_BYTES - SLOT_BYTES, |index| index * SLOT_BYTES);
        self.bytes.copy_within(..shifted_bytes, SLOT_BYTES);
        let bits = u128::from(slot.key) | u128::from(slot.message_count) << 64 | u128::from(slot.segment) << 96;
        self.bytes[..SLOT_BYTES].copy_from_slice(&bits.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expired_counts_accumulate_once_per_segment_and_evict_the_oldest() {
        let directory = tempfile::tempdir().unwrap();
        let table = ExpiredCounts::new(directory.path(), 0);
        let colliding_key = |index: u64| IndexKey(7 + index * MIN_TABLE_BYTES);
        assert_eq!(table.get_count(colliding_key(0)).unwrap(), 0);
        for segment_start in [0, 0, 100] {
            table.add_counts(segment_start, &HashMap::from([(colliding_key(0), 2)])).unwrap();
        }
        table.add_counts(200, &(1..32).map(|index| (colliding_key(index), 1)).collect()).unwrap();
        assert_eq!(table.get_count(colliding_key(0)).unwrap(), 4);
        table.add_counts(300, &HashMap::from([(colliding_key(32), 5)])).unwrap();
        assert_eq!([0, 1, 32].map(|index| table.get_count(colliding_key(index)).unwrap()), [0, 1, 5]);
    }

    #[test]
    fn a_malformed_entry_is_attributed_only_by_a_complete_id() {
        for (entry, expected) in [
            (&br#"{"conversation_id": "c\"7", "content": "cut"#[..], Some(IndexKey::from_conversation_id("c\"7"))),
            (b"{\"content\": \"\xff\", \"ConversationId\": 12}", Some(IndexKey::from_conversation_id("12"))),
            (br#"{"session_id": 12"#, Some(IndexKey::UNATTRIBUTED)),
            (br#"{"conversation_id": "c"#, Some(IndexKey::UNATTRIBUTED)),
            (br#"{"model_type": "touchpoint", "content": {"#, None),
        ] {
            assert_eq!(find_entry_key(entry), expected, "{}", entry.escape_ascii());
        }
    }
}
