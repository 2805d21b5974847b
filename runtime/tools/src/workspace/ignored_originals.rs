//! Keeps the initial content of the ignored files that a recorded program changes, such as its SQLite database.
//! Snapshots leave them out, so a twin would otherwise start from the state in which the recording ended.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use super::ignored_baseline::{IgnoredBaseline, is_changed_after};
use crate::{Secrets, hidden::WorkspaceView};

/// Beside the baseline: the saved files, and each directory in which the program created or removed an entry.
pub(super) const FILES_DIRECTORY: &str = "files";
const MAX_SAVED_FILES: usize = 2000;
const MAX_SAVED_BYTES: u64 = 256 << 20;
/// A larger file is saved only if the smaller ones leave room for it.
const MAX_PREFERRED_FILE_BYTES: u64 = 16 << 20;
const CHUNK_BYTES: u64 = 1 << 20;
/// A secret up to this length is found even if it spans two chunks.
const CHUNK_OVERLAP_BYTES: usize = 8 << 10;

/// Copies of ignored files, taken before a program runs. On drop, those of unchanged files are removed, and the
/// baseline gets the program's changes.
pub struct IgnoredOriginals {
    workspace: PathBuf,
    directory: PathBuf,
    baseline: IgnoredBaseline,
    /// The ignored paths that an earlier execution changed.
    pub earlier_changes: BTreeSet<PathBuf>,
    /// Relative to the workspace.
    saved_paths: Vec<PathBuf>,
}

impl IgnoredOriginals {
    /// Stores a baseline of the `ignored_paths` of `workspace` in `directory`, with copies of their files. Those of an
    /// earlier execution are kept. Files that are `hidden` or contain one of `secrets` are left out.
    pub fn save_files(
        workspace: &Path,
        ignored_paths: &[PathBuf],
        hidden: &[PathBuf],
        secrets: &Secrets,
        directory: &Path,
    ) -> io::Result<Self> {
        let mut baseline = IgnoredBaseline::scan_workspace(workspace, ignored_paths, hidden)?;
        let mut earlier_changes = BTreeSet::new();
        if let Ok(earlier) = IgnoredBaseline::read_file(directory) {
            earlier_changes = earlier.program_changes.clone().unwrap_or_else(|| earlier.list_changed_paths(workspace));
            baseline = IgnoredBaseline { dependency_listings: baseline.dependency_listings, ..earlier };
        }
        baseline.program_changes = None;
        baseline.write_file(directory)?;

        let mut originals = Self {
            workspace: workspace.into(),
            directory: directory.into(),
            baseline,
            earlier_changes,
            saved_paths: Vec::new(),
        };
        for path in originals.select_files(&WorkspaceView::new(workspace, hidden)?) {
            originals.save_file(&path, secrets)?;
            originals.saved_paths.push(path);
        }
        Ok(originals)
    }

    /// Returns the unchanged files that fit the limits, the least deeply nested first.
    fn select_files(&self, view: &WorkspaceView) -> Vec<PathBuf> {
        let listings = &self.baseline.listings;
        let mut directories = Vec::from_iter(listings.iter());
        directories.sort_by_key(|(directory, _)| directory.iter().count());
        // A directory with this file is build output, as Cargo's `target` is.
        let is_build_output = |path: &Path| listings.get(path).is_some_and(|names| names.contains("CACHEDIR.TAG"));
        directories.retain(|(directory, _)| !directory.ancestors().any(is_build_output));
        let nested_paths =
            directories.into_iter().flat_map(|(directory, names)| names.iter().map(move |name| directory.join(name)));

        let mut files = Vec::new();
        for path in self.baseline.roots.iter().cloned().chain(nested_paths) {
            let source = view.root.join(&path);
            let Ok(metadata) = source.symlink_metadata() else { continue };
            if metadata.is_file() && !is_changed_after(&metadata, self.baseline.taken_at) && !view.is_hidden(&source) {
                files.push((path, metadata.len()));
            }
            if files.len() == MAX_SAVED_FILES {
                break;
            }
        }
        files.sort_by_key(|(_, byte_count)| *byte_count > MAX_PREFERRED_FILE_BYTES);
        let mut remaining_bytes = MAX_SAVED_BYTES;
        let mut selected = Vec::new();
        for (path, byte_count) in files {
            if byte_count <= remaining_bytes {
                remaining_bytes -= byte_count;
                selected.push(path);
            }
        }
        selected
    }

    /// Copies the relative `path`, unless it is unreadable or contains one of `secrets`.
    fn save_file(&self, path: &Path, secrets: &Secrets) -> io::Result<()> {
        let Ok(source) = File::open(self.workspace.join(path)) else { return Ok(()) };
        let mut partial = tempfile::NamedTempFile::new_in(&self.directory)?;
        let mut buffer = Vec::new();
        loop {
            let overlap_length = buffer.len();
            if (&source).take(CHUNK_BYTES).read_to_end(&mut buffer)? == 0 {
                break;
            }
            if secrets.is_match(&String::from_utf8_lossy(&buffer)) {
                return Ok(());
            }
            partial.write_all(&buffer[overlap_length..])?;
            buffer.drain(..buffer.len().saturating_sub(CHUNK_OVERLAP_BYTES));
        }
        partial.as_file().set_permissions(source.metadata()?.permissions())?;
        let destination = self.directory.join(FILES_DIRECTORY).join(path);
        fs::create_dir_all(destination.parent().unwrap_or(&self.directory))?;
        partial.persist(destination)?;
        Ok(())
    }

    fn record_changes(&mut self) -> io::Result<()> {
        let mut changed_paths = self.baseline.list_changed_paths(&self.workspace);
        changed_paths.append(&mut self.earlier_changes);
        let files_directory = self.directory.join(FILES_DIRECTORY);
        for path in self.saved_paths.iter().filter(|path| !changed_paths.contains(*path)) {
            let saved = files_directory.join(path);
            fs::remove_file(&saved).ok();
            // `remove_dir` removes only an empty directory.
            for parent in saved.ancestors().skip(1).take_while(|parent| parent.starts_with(&files_directory)) {
                fs::remove_dir(parent).ok();
            }
        }
        for directory in self.baseline.listings.keys() {
            let metadata = self.workspace.join(directory).metadata();
            if metadata.ok().is_none_or(|metadata| is_changed_after(&metadata, self.baseline.taken_at)) {
                fs::create_dir_all(files_directory.join(directory))?;
            }
        }
        self.baseline.program_changes = Some(changed_paths);
        self.baseline.write_file(&self.directory)
    }
}

impl Drop for IgnoredOriginals {
    fn drop(&mut self) {
        // After a failure the baseline has no `program_changes`, so every later change counts as the program's.
        self.record_changes().ok();
    }
}
