//! Recursive directory listing.

use std::path::{Path, PathBuf};

use super::text::build_read_error;
use crate::error::InputError;

const MAX_FILES: usize = 1_000_000;

/// Every file at or below `path` that is not hidden, sorted.
pub fn list_files_recursively(path: &Path) -> Result<Vec<PathBuf>, InputError> {
    path.metadata().map_err(|error| build_read_error(path, &error))?;
    let mut files = Vec::new();
    for entry in ignore::WalkBuilder::new(path).standard_filters(false).hidden(true).follow_links(true).build() {
        let entry = entry.map_err(|error| build_read_error(path, &error))?;
        if entry.file_type().is_some_and(|kind| kind.is_file()) {
            files.push(entry.into_path());
        }
        if files.len() > MAX_FILES {
            return Err(InputError::from_file(
                path,
                format!("holds more than {MAX_FILES} files; use a smaller directory"),
            ));
        }
    }
    files.sort();
    Ok(files)
}
