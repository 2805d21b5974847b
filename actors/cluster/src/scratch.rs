//! Temporary directories for twins' files. A directory left by a killed process is removed by the next process that
//! starts.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::TempDir;

use crate::error::ClusterError;

const DIRECTORY_PREFIX: &str = "forkcast-scratch-";
/// Locked for as long as the process that owns the directory is alive.
const LOCK_FILE_NAME: &str = "owner";

/// A private temporary directory, which is removed on drop.
pub struct ScratchDirectory {
    directory: TempDir,
    _lock_file: File,
}

impl ScratchDirectory {
    /// Creates a directory in `parent` with mode 0700.
    pub fn new(parent: &Path) -> Result<Self, ClusterError> {
        Self::create_locked(parent).map_err(|cause| ClusterError::ScratchDirectory { parent: parent.into(), cause })
    }

    fn create_locked(parent: &Path) -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix(DIRECTORY_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        // Locked before it is renamed, so that the directory never appears abandoned.
        let lock_file = tempfile::NamedTempFile::new_in(&directory)?;
        lock_file.as_file().lock()?;
        Ok(Self { _lock_file: lock_file.persist(directory.path().join(LOCK_FILE_NAME))?, directory })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// Removes the scratch directories in `parent` whose process has exited.
pub fn remove_abandoned_directories(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_scratch = entry.file_name().to_string_lossy().starts_with(DIRECTORY_PREFIX);
        let lock_file = entry.path().join(LOCK_FILE_NAME);
        if is_scratch
            && lock_file.is_file()
            && File::open(lock_file).is_ok_and(|lock_file| lock_file.try_lock().is_ok())
        {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}
