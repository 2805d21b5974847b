//! Reads lines from a growing file or from stdin.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
    sync::LazyLock,
};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use tokio::{
    runtime::Handle,
    sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit, mpsc},
};

use crate::segments::MAX_ENTRY_BYTES;

const BUFFER_BYTES: usize = 64 << 10;
const MAX_BATCH_BYTES: u64 = 4 << 20;
const FINGERPRINT_BYTES: u64 = 4096;
const STDIN_READ_AHEAD_LINES: usize = 1024;

/// One permit per byte that is read ahead.
static STDIN_BUFFER_PERMITS: Semaphore = Semaphore::const_new(MAX_BATCH_BYTES as usize);
type BufferedLine = (Vec<u8>, SemaphorePermit<'static>);

/// Static because the process has one stdin, and buffered lines must survive a restart of the actors.
static STDIN: LazyLock<Mutex<StdinBuffer>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel(STDIN_READ_AHEAD_LINES);
    let runtime = Handle::current();
    std::thread::spawn(move || {
        let mut stdin = BufReader::with_capacity(BUFFER_BYTES, io::stdin());
        while let Ok(Some(line)) =
            read_next_line(&mut stdin).inspect_err(|error| tracing::warn!("cannot read stdin: {error}"))
            && let Ok(permit) =
                runtime.block_on(STDIN_BUFFER_PERMITS.acquire_many(line.byte_count.min(MAX_BATCH_BYTES) as u32))
            && sender.blocking_send((line.text, permit)).is_ok()
        {}
    });
    Mutex::new(StdinBuffer { receiver, unconsumed: Vec::new() })
});

struct StdinBuffer {
    receiver: mpsc::Receiver<BufferedLine>,
    /// The lines of the latest read, until they are consumed.
    unconsumed: Vec<BufferedLine>,
}

/// Lines of stdin. If this is dropped before `consume`, the next read returns them again.
pub struct StdinLines(MutexGuard<'static, StdinBuffer>);

impl StdinLines {
    pub fn consume_lines(mut self) -> Vec<Vec<u8>> {
        self.0.unconsumed.drain(..).map(|(text, _)| text).collect()
    }
}

/// Waits for at least one line, and returns up to `count`. Returns `None` once stdin has ended.
pub async fn read_stdin_lines(count: usize) -> Option<StdinLines> {
    let mut buffer = STDIN.lock().await;
    let StdinBuffer { receiver, unconsumed } = &mut *buffer;
    if unconsumed.is_empty() && receiver.recv_many(unconsumed, count).await == 0 {
        return None;
    }
    Some(StdinLines(buffer))
}

struct RawLine {
    /// An overlong line is truncated to `MAX_ENTRY_BYTES + 1` bytes.
    text: Vec<u8>,
    byte_count: u64,
    has_newline: bool,
}

fn read_next_line(reader: &mut impl BufRead) -> io::Result<Option<RawLine>> {
    let (mut text, mut skipped) = (Vec::new(), Vec::new());
    let mut bytes = reader.by_ref().take(MAX_ENTRY_BYTES as u64 + 1).read_until(b'\n', &mut text)?;
    let mut has_newline = text.ends_with(b"\n");
    while !has_newline
        && text.len() > MAX_ENTRY_BYTES
        && reader.by_ref().take(BUFFER_BYTES as u64).read_until(b'\n', &mut skipped)? > 0
    {
        (bytes, has_newline) = (bytes + skipped.len(), skipped.ends_with(b"\n"));
        skipped.clear();
    }
    Ok((bytes > 0).then_some(RawLine { text, byte_count: bytes as u64, has_newline }))
}

/// How far a file has been read.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    pub offset: u64,
    /// Hash of the bytes just before `offset`. A mismatch means that the file was replaced.
    fingerprint: u64,
}

pub struct FileTailer {
    path: PathBuf,
    file: Option<File>,
    pub position: FilePosition,
    /// The file's length and modification time when it last had no complete line to read.
    exhausted_version: Option<(u64, i64, i64)>,
}

impl FileTailer {
    pub fn new(path: PathBuf, position: FilePosition) -> Self {
        Self { path, file: None, position, exhausted_version: None }
    }

    /// Returns up to `count` new complete lines, without waiting.
    pub fn read_lines(&mut self, count: usize) -> io::Result<Vec<Vec<u8>>> {
        let file = match self.file.take().map_or_else(|| self.open_file(), Ok) {
            // The file is briefly missing during a rotation.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?,
        };
        let open = file.metadata()?;
        // A writer may keep appending to the old file until it has written to the new one.
        let is_different_file =
            |named: Metadata| (named.dev(), named.ino()) != (open.dev(), open.ino()) && named.len() > 0;
        let is_rotated = fs::metadata(&self.path).is_ok_and(is_different_file);
        let version = Some((open.len(), open.mtime(), open.mtime_nsec()));
        let mut lines = Vec::new();
        if is_rotated || self.exhausted_version != version {
            lines = self.read_from_position(&file, count, is_rotated)?;
            self.exhausted_version = version.filter(|_| lines.is_empty());
        }
        if is_rotated && lines.is_empty() {
            (self.position, self.exhausted_version) = (FilePosition::default(), None);
        } else {
            self.file = Some(file);
        }
        Ok(lines)
    }

    /// Opens the file that `position` refers to. If it was rotated while no process was reading it, it is the sibling
    /// of `path` that has the same stem and matches the fingerprint.
    fn open_file(&self) -> io::Result<File> {
        let named = File::open(&self.path)?;
        let is_continuation = |file: &File| {
            compute_fingerprint(file, self.position.offset).is_ok_and(|found| found == Some(self.position.fingerprint))
        };
        if self.position.offset == 0 || is_continuation(&named) {
            return Ok(named);
        }
        let stem = self.path.file_stem().unwrap_or_default().as_encoded_bytes();
        let siblings = fs::read_dir(self.path.with_file_name(".")).into_iter().flatten().flatten();
        let candidates = siblings.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem));
        let files = candidates.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        Ok(files.filter_map(|entry| File::open(entry.path()).ok()).find(is_continuation).unwrap_or(named))
    }

    fn read_from_position(&mut self, mut file: &File, count: usize, is_final: bool) -> io::Result<Vec<Vec<u8>>> {
        if compute_fingerprint(file, self.position.offset)? != Some(self.position.fingerprint) {
            self.position = FilePosition::default();
        }
        let mut offset = file.seek(SeekFrom::Start(self.position.offset))?;
        let (mut reader, mut lines) = (BufReader::with_capacity(BUFFER_BYTES, file), Vec::new());
        let is_complete_json = |text: &[u8]| text.ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(text).is_ok();
        while lines.len() < count
            && offset - self.position.offset < MAX_BATCH_BYTES
            && let Some(line) = read_next_line(&mut reader)?
            && (line.has_newline || is_final || is_complete_json(&line.text))
        {
            offset += line.byte_count;
            lines.push(line.text);
        }
        self.position = compute_fingerprint(file, offset)?
            .map(|fingerprint| FilePosition { offset, fingerprint })
            .unwrap_or_default();
        Ok(lines)
    }
}

/// `None` for a file that is shorter than `offset`.
fn compute_fingerprint(file: &File, offset: u64) -> io::Result<Option<u64>> {
    let mut bytes = vec![0; offset.min(FINGERPRINT_BYTES) as usize];
    match file.read_exact_at(&mut bytes, offset.saturating_sub(FINGERPRINT_BYTES)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(xxhash_rust::xxh3::xxh3_64(&bytes))),
    }
}
