//! Stores a snapshot, which is a set of keys and values, in a sled database.
//!
//! sled's flush is not an `fsync`, so the database is not trusted: a checksum covers all entries, and a snapshot that
//! fails it is treated as missing.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// The seed of the checksum. Increment it whenever a type in a snapshot changes shape or meaning.
const SNAPSHOT_FORMAT: u64 = 8;
const CHECKSUM_KEY: &[u8] = b"checksum";
/// A snapshot is read once, so nothing is worth caching.
const CACHE_BYTES: u64 = 64 << 10;
/// sled's default makes every database half a megabyte.
const SEGMENT_BYTES: usize = 16 << 10;
/// Opening a database reads its superseded values too, so it is recreated once it exceeds the snapshot's size times
/// `MAX_SIZE_FACTOR`, plus `MAX_EXTRA_BYTES`.
const MAX_SIZE_FACTOR: u64 = 3;
const MAX_EXTRA_BYTES: u64 = 512 << 10;
/// sled's waits after an I/O error, such as `EMFILE`, are unbounded. A lost snapshot only slows a resume.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type SnapshotEntries = BTreeMap<Vec<u8>, Vec<u8>>;

/// One sled database. It is written from a separate thread.
pub(crate) struct SnapshotStore {
    path: PathBuf,
    /// Set by `load_entries`, until the writer thread takes it.
    database: Option<Database>,
    writer_thread: Option<WriterThread>,
}

struct Database {
    tree: sled::Db,
    /// The hash of each stored value, so that only changed values are written.
    value_hashes: BTreeMap<Vec<u8>, u64>,
}

struct WriterThread {
    sender: mpsc::Sender<SnapshotEntries>,
    /// Disconnects when the thread ends.
    finished: mpsc::Receiver<()>,
}

impl SnapshotStore {
    pub fn new(path: PathBuf) -> Self {
        Self { path, database: None, writer_thread: None }
    }

    /// Returns the stored snapshot, or `None` if it is missing or corrupt.
    pub fn load_entries(&mut self) -> Option<SnapshotEntries> {
        if !self.path.join("db").exists() {
            return None;
        }
        let read_database = || {
            let tree = open_database(&self.path).ok()?;
            let mut entries = SnapshotEntries::new();
            for entry in tree.iter() {
                let (key, value) = entry.ok()?;
                entries.insert(key.to_vec(), value.to_vec());
            }
            let checksum = entries.remove(CHECKSUM_KEY)?;
            let value_hashes = hash_values(&entries);
            (checksum == compute_checksum(&value_hashes)).then_some((Database { tree, value_hashes }, entries))
        };
        // The thread contains the panics that sled raises on some corrupt files.
        let (database, entries) = thread::scope(|threads| threads.spawn(read_database).join().ok())??;
        self.database = Some(database);
        Some(entries)
    }

    /// Replaces the stored snapshot with `entries`, without waiting.
    pub fn save_entries(&mut self, entries: SnapshotEntries) {
        let writer_thread = self.writer_thread.get_or_insert_with(|| {
            let (sender, snapshots) = mpsc::channel();
            let (finish_guard, finished) = mpsc::channel();
            let path = self.path.clone();
            let database = self.database.take();
            thread::spawn(move || {
                let _finish_guard = finish_guard;
                if let Err(cause) = write_snapshots(&path, database, &snapshots) {
                    tracing::debug!(%cause, "cannot save state snapshots; a resume will read more of the journal");
                }
            });
            WriterThread { sender, finished }
        });
        writer_thread.sender.send(entries).ok();
    }

    pub fn delete_database(self) {
        let path = self.path.clone();
        drop(self);
        remove_database_files(&path);
        fs::remove_dir(path).ok();
    }
}

impl Drop for SnapshotStore {
    fn drop(&mut self) {
        if let Some(WriterThread { sender, finished }) = self.writer_thread.take() {
            drop(sender);
            finished.recv_timeout(CLOSE_TIMEOUT).ok();
        }
    }
}

impl Database {
    fn create_database(path: &Path) -> sled::Result<Self> {
        remove_database_files(path);
        crate::create_private_directory(path)?;
        Ok(Self { tree: open_database(path)?, value_hashes: BTreeMap::new() })
    }

    fn is_oversized(&self, entries: &SnapshotEntries) -> bool {
        let max_bytes = count_snapshot_bytes(entries) * MAX_SIZE_FACTOR + MAX_EXTRA_BYTES;
        !self.tree.size_on_disk().is_ok_and(|bytes| bytes <= max_bytes)
    }

    fn replace_entries(&mut self, entries: SnapshotEntries) -> sled::Result<()> {
        let value_hashes = hash_values(&entries);
        let mut batch = sled::Batch::default();
        for key in self.value_hashes.keys().filter(|key| !entries.contains_key(*key)) {
            batch.remove(key.as_slice());
        }
        for (key, value) in entries {
            if self.value_hashes.get(&key) != value_hashes.get(&key) {
                batch.insert(key, value);
            }
        }
        batch.insert(CHECKSUM_KEY, &compute_checksum(&value_hashes));
        self.value_hashes = value_hashes;
        self.tree.apply_batch(batch)?;
        self.tree.flush().map(drop)
    }
}

/// Returns the total size of the keys and values in `entries`.
pub(crate) fn count_snapshot_bytes(entries: &SnapshotEntries) -> u64 {
    entries.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
}

/// Whether sled creates an entry with this name in its directory.
pub(crate) fn is_database_entry(name: &str) -> bool {
    let suffix = name.strip_prefix("snap.").map(|suffix| suffix.split('.').next().unwrap_or(suffix));
    matches!(name, "conf" | "db" | "blobs")
        || suffix.is_some_and(|offset| offset.len() == 16 && u64::from_str_radix(offset, 16).is_ok())
}

/// Deletes sled's files in `directory`. Any other file is kept.
fn remove_database_files(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if is_database_entry(&entry.file_name().to_string_lossy()) {
            fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path())).ok();
        }
    }
}

fn open_database(path: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(path).cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES).flush_every_ms(None).open()
}

fn write_snapshots(
    path: &Path,
    mut open: Option<Database>,
    snapshots: &mpsc::Receiver<SnapshotEntries>,
) -> sled::Result<()> {
    while let Ok(oldest) = snapshots.recv() {
        let entries = snapshots.try_iter().last().unwrap_or(oldest);
        let database = match open.filter(|database| !database.is_oversized(&entries)) {
            Some(database) => database,
            None => Database::create_database(path)?,
        };
        open = Some(write_entries_or_leak(database, entries)?);
    }
    Ok(())
}

/// Writes `entries` and returns `database`. After an error the database is leaked: if sled cannot create a blob's file,
/// it never releases its log reservation, and `drop` waits for that.
fn write_entries_or_leak(mut database: Database, entries: SnapshotEntries) -> sled::Result<Database> {
    if let Err(error) = database.replace_entries(entries) {
        std::mem::forget(database);
        return Err(error);
    }
    Ok(database)
}

fn hash_values(entries: &SnapshotEntries) -> BTreeMap<Vec<u8>, u64> {
    entries.iter().map(|(key, value)| (key.clone(), xxh3_64(value))).collect()
}

fn compute_checksum(value_hashes: &BTreeMap<Vec<u8>, u64>) -> [u8; 8] {
    let mut hasher = Xxh3::with_seed(SNAPSHOT_FORMAT);
    for (key, value_hash) in value_hashes {
        hasher.update(key);
        hasher.update(&value_hash.to_le_bytes());
    }
    hasher.digest().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writer_returns_after_sled_fails_to_create_a_file() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::create_database(directory.path()).unwrap();
        // sled writes each large value to a new file in this directory, which then fails as it does with `EMFILE`.
        fs::remove_dir_all(directory.path().join("blobs")).unwrap();
        let entries = SnapshotEntries::from([(b"job".to_vec(), vec![7; 4 * SEGMENT_BYTES])]);
        assert!(write_entries_or_leak(database, entries).is_err());
    }
}
