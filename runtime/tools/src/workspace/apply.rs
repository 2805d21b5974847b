//! Applies changes to a directory's files atomically.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    error::{Result, WorkspaceError, wrap_io_error},
    git::{SnapshotRepository, TreeEntry},
    transaction::{DirectoryLock, DirectoryOwner, FileTransaction},
};

/// What each path becomes; `None` removes it.
pub type FileChanges = BTreeMap<PathBuf, Option<TreeEntry>>;

/// Returns the directory with the user's files that were replaced or removed, if there are any.
pub fn apply_atomically(
    repository: &SnapshotRepository,
    lock: &DirectoryLock,
    changes: &FileChanges,
    owner: DirectoryOwner,
) -> Result<Option<PathBuf>> {
    if changes.is_empty() {
        return Ok(None);
    }
    let root = &lock.root;
    let blocked = find_obstructed_paths(root, changes);
    if !blocked.is_empty() {
        return Err(build_conflict_error(blocked));
    }
    // New files are staged first, so that a full disk stops us before any change.
    let new_files = || changes.iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?)));
    let write_files = |directory: &Path| {
        repository.write_files(new_files(), directory)?;
        for (path, _) in new_files().filter(|(path, _)| is_file(root, path)) {
            let target = root.join(path);
            let replaced = target.symlink_metadata().map_err(wrap_io_error(&target))?;
            update_modified_time(&directory.join(path), &replaced).map_err(wrap_io_error(&target))?;
            preserve_permissions(&target, &directory.join(path)).map_err(wrap_io_error(&target))?;
        }
        Ok(())
    };
    FileTransaction::prepare_changes(lock, changes, write_files)?.commit_changes(owner)
}

/// Sets the modification time of the regular file at `path`, which replaces a file with the metadata `replaced`, to now.
/// Python validates cached bytecode by size and whole second, so this waits for the next second if both would be equal.
pub fn update_modified_time(path: &Path, replaced: &fs::Metadata) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    if !metadata.is_file() {
        return Ok(());
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    if metadata.len() == replaced.len() && u64::try_from(replaced.mtime()) == Ok(now.as_secs()) {
        std::thread::sleep(Duration::from_secs(now.as_secs() + 1) - now);
    }
    fs::File::open(path)?.set_modified(SystemTime::now())
}

/// Git records only whether a file is executable; a private file stays private, and keeps its owner.
fn preserve_permissions(old: &Path, new: &Path) -> io::Result<()> {
    let (before, after) = (old.symlink_metadata()?, new.symlink_metadata()?);
    // Only root may change the user, and others only to a group of their own.
    lchown(new, Some(before.uid()), Some(before.gid())).or_else(|_| lchown(new, None, Some(before.gid()))).ok();
    if !before.is_file() || !after.is_file() {
        return Ok(());
    }
    let mode = before.permissions().mode() & 0o666;
    let execute = if after.permissions().mode() & 0o100 == 0 { 0 } else { (mode & 0o444) >> 2 };
    fs::set_permissions(new, Permissions::from_mode(mode | execute))
}

/// Returns the new files that cannot be created because a retained file or link is where they need a directory, or the
/// reverse.
pub fn find_obstructed_paths(root: &Path, changes: &FileChanges) -> Vec<PathBuf> {
    let is_retained = |path: &Path| changes.get(path) != Some(&None);
    let is_obstructed = |path: &Path| match find_first_non_directory(root, path) {
        Some(blocker) if blocker != path => is_retained(blocker),
        Some(_) => false,
        None => list_files(&root.join(path)).any(|file| file.strip_prefix(root).is_ok_and(is_retained)),
    };
    changes
        .iter()
        .filter(|(path, entry)| entry.is_some() && is_obstructed(path))
        .map(|(path, _)| path.clone())
        .collect()
}

/// Everything under `directory` that is not a directory.
pub fn list_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = ignore::WalkBuilder::new(directory).standard_filters(false).build().flatten();
    entries.filter(|entry| !entry.file_type().is_some_and(|kind| kind.is_dir())).map(ignore::DirEntry::into_path)
}

/// Whether `path` is a file or link whose ancestors under `root` are all real directories.
pub fn is_file(root: &Path, path: &Path) -> bool {
    find_first_non_directory(root, path) == Some(path)
}

/// Returns the outermost ancestor of `path`, including itself, that exists under `root` and is not a directory.
pub fn find_first_non_directory<'a>(root: &Path, path: &'a Path) -> Option<&'a Path> {
    path.ancestors().filter(|part| root.join(part).symlink_metadata().is_ok_and(|found| !found.is_dir())).last()
}

pub fn build_conflict_error(mut paths: Vec<PathBuf>) -> WorkspaceError {
    paths.sort();
    WorkspaceError::Conflict(paths.iter().map(|path| path.display().to_string()).collect())
}
