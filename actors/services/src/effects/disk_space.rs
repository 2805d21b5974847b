//! Detects that a command or tool ran out of disk space, so that its result is not attributed to the twin.

use std::{
    io::Write,
    path::{Path, PathBuf},
    pin::Pin,
    time::Duration,
};

use forkcast_pipeline::JobConfig;
use serde_json::Value;

use crate::interruption::Interruption;

/// With less than this available, any write may have failed unreported.
const DISK_FULL_THRESHOLD_BYTES: u64 = 256 << 10;
/// With less than this available, a reported write error is attributed to a full disk, because space may have been
/// freed since.
const DISK_LOW_THRESHOLD_BYTES: u64 = 256 << 20;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// `strerror` of `ENOSPC`, `EDQUOT` and `EFBIG`, the shell's report of `SIGXFSZ`, and Node.js's error code.
const WRITE_ERRORS: [&str; 5] =
    ["No space left on device", "Disk quota exceeded", "File too large", "File size limit exceeded", "ENOSPC"];

/// Tracks the minimum available disk space during one effect.
pub(super) struct DiskMonitor {
    /// The workspace's file system first, then that of temporary files.
    directories: [PathBuf; 2],
    min_available_bytes: u64,
}

impl DiskMonitor {
    pub fn new(config: &JobConfig) -> Self {
        Self { directories: [config.dir.path().into(), std::env::temp_dir()], min_available_bytes: u64::MAX }
    }

    /// Samples the available space until `work` ends.
    pub async fn sample_disk_space<T>(&mut self, mut work: Pin<Box<impl Future<Output = T>>>) -> T {
        loop {
            let output = tokio::time::timeout(SAMPLE_INTERVAL, &mut work).await;
            for directory in &self.directories {
                self.min_available_bytes = self.min_available_bytes.min(get_available_bytes(directory));
            }
            if let Ok(output) = output {
                return output;
            }
        }
    }

    /// Pauses the job if a full disk may have caused `result`.
    pub fn check_result(&self, result: &Value) -> Result<(), Interruption> {
        let [workspace, temporary] = &self.directories;
        let is_limited =
            || self.min_available_bytes < DISK_LOW_THRESHOLD_BYTES || !can_write(workspace) || !can_write(temporary);
        if self.min_available_bytes >= DISK_FULL_THRESHOLD_BYTES && !(reports_write_error(result) && is_limited()) {
            return Ok(());
        }
        Err(Interruption::Paused(format!(
            "the disk of {} or {} filled up while a command ran, so its result was discarded. Free some space and \
             resume: the command will run again",
            workspace.display(),
            temporary.display()
        )))
    }
}

/// `u64::MAX` where the file system does not report it, and 0 where it has no free inode.
fn get_available_bytes(directory: &Path) -> u64 {
    match rustix::fs::statvfs(directory) {
        Ok(stats) if stats.f_files > 0 && stats.f_favail == 0 => 0,
        Ok(stats) if stats.f_blocks > 0 => stats.f_bavail.saturating_mul(stats.f_frsize),
        _ => u64::MAX,
    }
}

/// A quota or a file size limit does not show in the available space.
fn can_write(directory: &Path) -> bool {
    let has_size_limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current.is_some();
    let write_file = || tempfile::tempfile_in(directory)?.write_all(&vec![0; DISK_FULL_THRESHOLD_BYTES as usize]);
    !has_size_limit && write_file().is_ok()
}

fn reports_write_error(result: &Value) -> bool {
    match result {
        Value::String(text) => WRITE_ERRORS.iter().any(|error| text.contains(error)),
        Value::Array(items) => items.iter().any(reports_write_error),
        Value::Object(fields) => fields.values().any(reports_write_error),
        _ => false,
    }
}
