//! Decides what `restore` changes.

use std::path::{Path, PathBuf};

use super::{
    apply::{self, FileChanges},
    error::{Result, wrap_io_error},
    git::{SnapshotRepository, TreeListing},
    snapshot,
    transaction::{self, DirectoryLock, DirectoryOwner},
};
use crate::hidden::WorkspaceView;

/// Returns the directories with the user's files that were replaced or removed.
pub fn restore_tree(
    repository: &SnapshotRepository,
    workspace: &Path,
    tree: &str,
    hidden: &[PathBuf],
    owner: DirectoryOwner,
) -> Result<Vec<PathBuf>> {
    let lock = DirectoryLock::acquire_lock(workspace)?;
    let root = &lock.root;
    let mut backups = Vec::new();
    match owner {
        DirectoryOwner::User => {
            backups.extend(transaction::recover_locked_directory(&lock)?.and_then(|recovery| recovery.backup))
        }
        DirectoryOwner::Twin => transaction::remove_staging(root)?,
    }
    let view = WorkspaceView::new(root, hidden).map_err(wrap_io_error(root))?;
    let target_files = repository.list_files(tree)?;
    let compute_changes = || -> Result<FileChanges> {
        let current = repository.list_files(&snapshot::take_snapshot(repository, root, hidden)?.tree)?;
        let paths = iter_differing_paths(&current, &target_files).filter(|path| !view.is_hidden(&root.join(path)));
        Ok(paths.map(|path| (path.clone(), target_files.get(path).cloned())).collect())
    };
    let mut pending_changes = compute_changes()?;
    // Restore ignore files first: a file that was ignored at snapshot time is not in the tree, yet must not be removed.
    let ignore_files: FileChanges = pending_changes.extract_if(.., |path, _| path.ends_with(".gitignore")).collect();
    if !ignore_files.is_empty() {
        backups.extend(apply::apply_atomically(repository, &lock, &ignore_files, owner)?);
        pending_changes = compute_changes()?;
    }
    backups.extend(apply::apply_atomically(repository, &lock, &pending_changes, owner)?);
    Ok(backups)
}

pub fn iter_differing_paths<'a>(before: &'a TreeListing, after: &'a TreeListing) -> impl Iterator<Item = &'a PathBuf> {
    let added = after.keys().filter(|path| !before.contains_key(*path));
    before.iter().filter(|(path, entry)| after.get(*path) != Some(entry)).map(|(path, _)| path).chain(added)
}
