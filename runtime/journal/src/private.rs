//! Creates a job's files and directories so that only their owner can read them, whatever the umask.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use forkcast_core::{Durability, write_atomically};
use serde::Serialize;

use crate::JournalError;

pub(crate) const PRIVATE_DIRECTORY_MODE: u32 = 0o700;
const PRIVATE_FILE_MODE: u32 = 0o600;

/// Creates `path` and its missing parents with mode 0700.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_DIRECTORY_MODE).create(path)
}

/// Options that create a missing file with mode 0600.
pub fn build_private_file_options() -> OpenOptions {
    let mut options = File::options();
    options.create(true).mode(PRIVATE_FILE_MODE);
    options
}

/// Atomically replaces the file at `path` with `bytes`.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), JournalError> {
    write_atomically(path, bytes, Durability::ProcessCrash).map_err(JournalError::map_io_error(path))
}

/// [`replace_file`] with `value` as JSON.
pub fn replace_json(path: &Path, value: &impl Serialize) -> Result<(), JournalError> {
    replace_file(
        path,
        &serde_json::to_vec_pretty(value).map_err(|cause| JournalError::map_io_error(path)(cause.into()))?,
    )
}
