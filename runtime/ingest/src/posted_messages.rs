//! The file through which posted messages reach a watch. The job owns it, and truncates it once the log has its lines.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use forkcast_journal::JobDir;

use crate::retention::Retention;

/// Name of the file, in the job's directory, that is the source of a watch that accepts posted messages.
pub const POSTED_FILE: &str = "posted.jsonl";

/// Why `append_posted_lines` failed.
#[derive(Debug, thiserror::Error)]
pub enum PostError {
    #[error("only a watch that POST /watches started takes posted messages")]
    Unsupported,
    #[error("{0} MiB of posted messages wait for this watch to read them. Resume it if it has stopped, and post again")]
    BacklogFull(u64),
    #[error("cannot store the messages: {0}")]
    Storage(#[from] io::Error),
}

/// Appends `lines`, each newline-terminated, and syncs them to disk. A stopped watch reads them on `resume`.
pub fn append_posted_lines(dir: &JobDir, lines: &str) -> Result<(), PostError> {
    let mut file =
        File::options().append(true).open(dir.path().join(POSTED_FILE)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => PostError::Unsupported,
            _ => error.into(),
        })?;
    file.lock()?;
    let backlog_bytes = file.metadata()?.len();
    if backlog_bytes > Retention::from_environment().map_err(io::Error::other)?.bytes {
        return Err(PostError::BacklogFull(backlog_bytes >> 20));
    }
    // The leading newline terminates any partial line that a crash left.
    file.write_all(format!("\n{lines}").as_bytes())?;
    file.unlock()?;
    Ok(file.sync_data()?)
}

/// Returns the canonical path of `source` if it is the job's `POSTED_FILE`.
pub fn find_posted_file(dir: &JobDir, source: &Path) -> Option<PathBuf> {
    let posted_path = dir.path().canonicalize().ok()?.join(POSTED_FILE);
    (source.canonicalize().ok()? == posted_path).then_some(posted_path)
}

/// Truncates the file if its length equals `read_bytes` and no writer holds the lock. Returns whether it did.
pub fn truncate_if_consumed(path: &Path, read_bytes: u64) -> io::Result<bool> {
    let file = File::options().write(true).open(path)?;
    let is_read = file.try_lock().is_ok() && file.metadata()?.len() == read_bytes;
    if is_read {
        file.set_len(0)?;
        file.sync_data()?;
    }
    Ok(is_read)
}
