//! Copies a reused run's snapshots and artifacts, and compares the files that `[workspace] copy` stored.

use std::{
    collections::HashSet,
    fs,
    io::{self, BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use forkcast_core::Text;
use forkcast_journal::{
    Event, JournalError, Record, SavedWorkspace, StoredJob, create_private_directory, get_run_directory,
};
use forkcast_pipeline::JobConfig;
use forkcast_tools::SnapshotStore;
use xxhash_rust::xxh3::Xxh3Default;

use super::{fingerprint::Fingerprint, matching::RunMatch};
use crate::LaunchError;

const ARTIFACTS_DIRECTORY: &str = "artifacts";

pub(super) struct RunFileCopier<'a> {
    source: &'a StoredJob,
    source_store: SnapshotStore,
    config: &'a JobConfig,
    store: &'a SnapshotStore,
    copied_trees: HashSet<Text>,
}

impl<'a> RunFileCopier<'a> {
    pub fn new(source: &'a StoredJob, config: &'a JobConfig, store: &'a SnapshotStore) -> Self {
        let source_store = SnapshotStore::new(source.dir.get_store_path());
        Self { source, source_store, config, store, copied_trees: HashSet::new() }
    }

    /// Copies the run's artifacts, and the trees that its `records` name. Both jobs' stores have `fork_tree`.
    pub async fn copy_files(
        &mut self,
        run_match: RunMatch,
        records: &[Record],
        fork_tree: Option<&str>,
    ) -> Result<(), LaunchError> {
        for tree in records.iter().flat_map(list_trees).collect::<Vec<_>>() {
            if fork_tree != Some(&*tree) && self.copied_trees.insert(tree.clone()) {
                let pack = self.source_store.export_pack(&tree, fork_tree).await?;
                self.store.import_pack(&pack).await?;
            }
        }
        let from =
            get_run_directory(&self.source.dir, &self.source.spec, run_match.source_run).join(ARTIFACTS_DIRECTORY);
        let to = get_run_directory(&self.config.dir, &self.config.spec, run_match.run).join(ARTIFACTS_DIRECTORY);
        for relative_path in list_regular_files(&from).map_err(JournalError::map_io_error(&from))? {
            let destination = to.join(&relative_path);
            create_private_directory(destination.parent().unwrap_or(&to))
                .and_then(|()| fs::copy(from.join(&relative_path), &destination))
                .map_err(JournalError::map_io_error(&destination))?;
        }
        Ok(())
    }
}

fn list_trees(record: &Record) -> Vec<Text> {
    let list_saved_trees =
        |saved: &SavedWorkspace| Vec::from_iter(saved.tree.iter().chain(&saved.omitted_files).cloned());
    match &record.event {
        Event::WorkspaceSaved(saved) => list_saved_trees(saved),
        Event::RunFinished(end) => {
            let mut trees = end.last_snapshot.as_deref().map(list_saved_trees).unwrap_or_default();
            trees.extend(end.workspace.clone());
            trees.extend(end.rounds.iter().filter_map(|round| round.workspace.clone()));
            trees
        }
        _ => Vec::new(),
    }
}

/// Returns the sorted relative paths of the regular files below `root`, which may be absent. Links are not followed,
/// because a twin may have created them.
fn list_regular_files(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let is_directory = root.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let mut pending = Vec::from_iter(is_directory.then(PathBuf::new));
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let file_type = entry.file_type()?;
            if file_type.is_dir() {
                pending.push(directory.join(entry.file_name()));
            } else if file_type.is_file() {
                files.push(directory.join(entry.file_name()));
            }
        }
    }
    files.sort();
    Ok(files)
}

/// Hashes the paths, contents and executable bits of the files below `root`.
pub(super) fn hash_directory(root: &Path) -> Result<Fingerprint, JournalError> {
    let hash_files = || -> io::Result<Fingerprint> {
        let mut hasher = Xxh3Default::new();
        for relative_path in list_regular_files(root)? {
            let file = fs::File::open(root.join(&relative_path))?;
            let metadata = file.metadata()?;
            hasher.update(relative_path.as_os_str().as_bytes());
            hasher.update(&[0, u8::from(metadata.permissions().mode() & 0o100 != 0)]);
            hasher.update(&metadata.len().to_le_bytes());
            let mut reader = BufReader::new(file);
            while let bytes @ [_, ..] = reader.fill_buf()? {
                hasher.update(bytes);
                let length = bytes.len();
                reader.consume(length);
            }
        }
        Ok(hasher.digest128())
    };
    hash_files().map_err(JournalError::map_io_error(root))
}
