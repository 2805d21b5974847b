//! The log of a live source: append-only segment files that are synced, and deleted whole when they expire.
//!
//! A position is a byte offset across all segments, and a segment is named after its first position. A frame consists
//! of its length, CRC-32, body and kind. Each batch ends with a commit marker; a batch without one is discarded on
//! open.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use forkcast_core::{Durability, write_atomically};

/// The maximum size of a frame's body, and so of a source's entry.
pub const MAX_ENTRY_BYTES: usize = 16 << 20;
const HEADER_BYTES: usize = 8;

pub const ENTRY_FRAME: u8 = b'e';
pub const CLASSIFICATION_FRAME: u8 = b'v';
pub const MALFORMED_FRAME: u8 = b'x';
const COMMIT_FRAME: u8 = b'm';

pub struct LogFrame {
    pub kind: u8,
    pub body: Vec<u8>,
    /// The position of the next frame.
    pub end: u64,
}

/// A segment's first position, and its length.
#[derive(Clone, Copy)]
pub struct SegmentSpan {
    pub start: u64,
    pub bytes: u64,
}

pub struct SegmentLog {
    directory: PathBuf,
    sealed: BTreeMap<u64, (SegmentSpan, File)>,
    pub active: SegmentSpan,
    file: Arc<File>,
    active_created_at: SystemTime,
    batch: Vec<u8>,
    /// The body of the latest commit marker.
    pub commit_marker: Vec<u8>,
}

impl SegmentLog {
    pub fn open_directory(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let mut sealed = BTreeMap::new();
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name();
            if let Some(start) = name.to_str().and_then(|name| name.strip_suffix(".log")?.parse().ok()) {
                let file = open_segment(directory, start)?;
                sealed.insert(start, (SegmentSpan { start, bytes: file.metadata()?.len() }, file));
            }
        }
        let (active, file) = match sealed.pop_last() {
            Some((_, last)) => last,
            None => (SegmentSpan { start: 0, bytes: 0 }, open_segment(directory, 0)?),
        };
        let created_at = file.metadata()?.created().unwrap_or_else(|_| SystemTime::now());
        let mut log = Self {
            directory: directory.into(),
            sealed,
            active,
            file: file.into(),
            active_created_at: created_at,
            batch: Vec::new(),
            commit_marker: Vec::new(),
        };
        log.truncate_torn_batch()?;
        for directory in directory.ancestors().take(2) {
            File::open(directory)?.sync_all()?;
        }
        Ok(log)
    }

    fn truncate_torn_batch(&mut self) -> io::Result<()> {
        let (mut position, mut committed_bytes) = (self.active.start, 0);
        while let Some(frame) = self.read_frame(position)? {
            position = frame.end;
            if frame.kind == COMMIT_FRAME {
                (committed_bytes, self.commit_marker) = (position - self.active.start, frame.body);
            }
        }
        self.active.bytes = committed_bytes;
        self.file.set_len(committed_bytes)?;
        self.file.sync_data()
    }

    pub fn get_start_position(&self) -> u64 {
        self.sealed.keys().next().copied().unwrap_or(self.active.start)
    }

    pub fn get_end_position(&self) -> u64 {
        self.active.start + self.active.bytes
    }

    /// Oldest first.
    pub fn iter_sealed_spans(&self) -> impl DoubleEndedIterator<Item = SegmentSpan> {
        self.sealed.values().map(|(span, _)| *span)
    }

    pub fn get_active_age(&self) -> Duration {
        self.active_created_at.elapsed().unwrap_or_default()
    }

    /// Adds a frame to the batch, and returns its position.
    pub fn push_frame(&mut self, kind: u8, body: &[u8]) -> u64 {
        let position = self.get_end_position() + self.batch.len() as u64;
        encode_frame(&mut self.batch, kind, body);
        position
    }

    /// Writes the batch, ending with `commit_marker`. It survives a process crash immediately, and a power loss after
    /// `sync`.
    pub fn write_batch(&mut self, commit_marker: Vec<u8>) -> io::Result<()> {
        self.push_frame(COMMIT_FRAME, &commit_marker);
        self.file.write_all_at(&self.batch, self.active.bytes)?;
        self.active.bytes += self.batch.len() as u64;
        self.batch.clear();
        self.commit_marker = commit_marker;
        Ok(())
    }

    pub async fn sync_segment(&self) -> io::Result<()> {
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || file.sync_data()).await?
    }

    /// Starts a new segment, which is created atomically with the latest commit marker in it.
    pub fn seal_active_segment(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        let (start, mut first) = (self.get_end_position(), Vec::new());
        encode_frame(&mut first, COMMIT_FRAME, &self.commit_marker);
        write_atomically(&get_segment_path(&self.directory, start), &first, Durability::PowerLoss)?;
        self.sealed.insert(self.active.start, (self.active, self.file.try_clone()?));
        self.file = open_segment(&self.directory, start)?.into();
        (self.active, self.active_created_at) = (SegmentSpan { start, bytes: first.len() as u64 }, SystemTime::now());
        Ok(())
    }

    /// The oldest sealed segment, if it is older than `max_age` or the log is over `max_bytes`.
    pub fn find_expired_segment(&self, max_age: Duration, max_bytes: u64) -> io::Result<Option<SegmentSpan>> {
        let Some((span, file)) = self.sealed.values().next() else { return Ok(None) };
        let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
        Ok((age > max_age || self.get_end_position() - span.start > max_bytes).then_some(*span))
    }

    /// Deletes the sealed segment `span`.
    pub fn delete_segment(&mut self, span: SegmentSpan) -> io::Result<()> {
        self.sealed.remove(&span.start);
        fs::remove_file(get_segment_path(&self.directory, span.start))
    }

    /// The first position of the next segment after `position`, or the log's end.
    pub fn find_next_segment_start(&self, position: u64) -> u64 {
        let starts = self.sealed.keys().copied().chain([self.active.start]);
        starts.into_iter().find(|start| *start > position).unwrap_or(self.get_end_position())
    }

    /// Returns the frame at `position`, or `None` if no complete frame with a valid CRC starts there.
    pub fn read_frame(&self, position: u64) -> io::Result<Option<LogFrame>> {
        let (span, file) = match self.sealed.range(..=position).next_back() {
            _ if position >= self.active.start => (self.active, &*self.file),
            Some((_, (span, file))) => (*span, file),
            None => return Ok(None),
        };
        let body_offset = position - span.start + HEADER_BYTES as u64;
        if body_offset > span.bytes {
            return Ok(None);
        }
        let mut header = [[0; 4]; 2];
        file.read_exact_at(header.as_flattened_mut(), position - span.start)?;
        let [length, crc] = header.map(u32::from_le_bytes);
        if length as usize > MAX_ENTRY_BYTES + 1 || body_offset + u64::from(length) > span.bytes {
            return Ok(None);
        }
        let mut body = vec![0; length as usize];
        file.read_exact_at(&mut body, body_offset)?;
        let is_crc_valid = crc32fast::hash(&body) == crc;
        let end = span.start + body_offset + u64::from(length);
        Ok(body.pop().filter(|_| is_crc_valid).map(|kind| LogFrame { kind, body, end }))
    }
}

/// Appends a frame to `buffer`. `kind` is stored last, so that it can be popped without moving the body.
fn encode_frame(buffer: &mut Vec<u8>, kind: u8, body: &[u8]) {
    let mut crc = crc32fast::Hasher::new();
    crc.update(body);
    crc.update(&[kind]);
    buffer.extend((body.len() as u32 + 1).to_le_bytes());
    buffer.extend(crc.finalize().to_le_bytes());
    buffer.extend_from_slice(body);
    buffer.push(kind);
}

fn get_segment_path(directory: &Path, start: u64) -> PathBuf {
    directory.join(format!("{start:020}.log"))
}

fn open_segment(directory: &Path, start: u64) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(get_segment_path(directory, start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_truncated_at_any_offset_keeps_only_complete_batches() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = SegmentLog::open_directory(directory.path()).unwrap();
        let mut ends = vec![(0, Vec::new())];
        for batch in 1..4 {
            log.push_frame(ENTRY_FRAME, b"one");
            log.push_frame(ENTRY_FRAME, b"two\n");
            log.write_batch(vec![batch]).unwrap();
            ends.push((log.get_end_position(), vec![batch]));
        }
        let path = get_segment_path(directory.path(), 0);
        let bytes = fs::read(&path).unwrap();
        for length in (0..=bytes.len()).step_by(3) {
            fs::write(&path, &bytes[..length]).unwrap();
            let log = SegmentLog::open_directory(directory.path()).unwrap();
            let whole = ends.iter().rfind(|(end, _)| *end <= length as u64).unwrap();
            assert_eq!(&(log.get_end_position(), log.commit_marker), whole);
        }
    }
}
