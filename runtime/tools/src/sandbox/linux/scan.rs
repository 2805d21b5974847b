//! Finds the hidden names and the repositories in a directory tree, ignored directories included.

use std::{
    collections::HashMap,
    ffi::OsString,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::SystemTime,
};

use crate::{
    hidden::{MAX_WORKSPACE_ENTRIES, WorkspaceView, is_private, is_private_name},
    repository::Repository,
};

/// A directory that changed this recently can change again without getting a new `ctime`.
const CTIME_RESOLUTION_SECONDS: i64 = 2;

/// Listings by directory. Every command needs a scan, and with these a scan costs one `stat` per directory.
static CACHE: LazyLock<Mutex<HashMap<OsString, Arc<DirectoryListing>>>> = LazyLock::new(Mutex::default);

/// The entries of one directory that matter to the sandbox.
#[derive(Default)]
struct DirectoryListing {
    /// The inode number and both parts of the `ctime`.
    version: (u64, i64, i64),
    subdirectories: Vec<OsString>,
    private_names: Vec<OsString>,
    has_git_entry: bool,
    /// It has a `CACHEDIR.TAG`, as Cargo's `target` does.
    is_cache: bool,
}

/// The paths in `directory` itself that are hidden by name.
pub fn find_private_entries(directory: &Path) -> Vec<PathBuf> {
    list_directory(directory).map(|listing| list_private_paths(directory, &listing)).unwrap_or_default()
}

/// The paths below `root` that are hidden by name, except those below one of `skipped_paths`.
///
/// A directory that cannot be listed is returned too, since it could hold such a path.
pub fn find_private_paths(root: &Path, skipped_paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    walk_directories(root, skipped_paths, |directory, listing| {
        match listing {
            Ok(listing) => found.extend(list_private_paths(directory, listing)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => found.push(directory.to_owned()),
            Err(_) => {}
        }
        true
    });
    found
}

/// The repository that contains the workspace, and those nested in it, except in build output.
pub fn find_repositories(view: &WorkspaceView) -> Vec<Repository> {
    let mut repositories: Vec<_> =
        view.find_repository_root().and_then(Repository::open_directory).into_iter().collect();
    walk_directories(&view.root, &view.hidden, |directory, listing| {
        let Ok(listing) = listing else { return false };
        let is_nested = directory != view.root;
        if is_nested && listing.has_git_entry {
            repositories.extend(Repository::open_directory(directory));
        }
        !(is_nested && listing.is_cache)
    });
    repositories
}

/// The directories below `git_directory` that belong to its submodules and linked worktrees.
pub fn find_nested_git_directories(git_directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for name in ["modules", "worktrees"] {
        walk_directories(&git_directory.join(name), &[], |directory, _| {
            let is_git_directory = directory.join("HEAD").is_file();
            if is_git_directory {
                found.push(directory.to_owned());
                found.extend(find_nested_git_directories(directory));
            }
            !is_git_directory
        });
    }
    found
}

fn list_private_paths(directory: &Path, listing: &DirectoryListing) -> Vec<PathBuf> {
    listing.private_names.iter().map(|name| directory.join(name)).filter(|path| is_private(path)).collect()
}

/// Calls `visit` for each directory that is not hidden, and descends into it if `visit` returns true.
fn walk_directories(
    root: &Path,
    skipped_paths: &[PathBuf],
    mut visit: impl FnMut(&Path, Result<&DirectoryListing, &io::Error>) -> bool,
) {
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        let listing = list_directory(&directory);
        if visit(&directory, listing.as_deref())
            && let Ok(listing) = listing
        {
            for name in &listing.subdirectories {
                let path = directory.join(name);
                if !is_private(&path) && !skipped_paths.iter().any(|skipped| skipped.as_os_str() == path.as_os_str()) {
                    pending.push(path);
                }
            }
        }
    }
}

fn list_directory(directory: &Path) -> io::Result<Arc<DirectoryListing>> {
    let lock_cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let metadata = directory.metadata()?;
    let version = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
    if let Some(listing) = lock_cache().get(directory.as_os_str()).filter(|listing| listing.version == version) {
        return Ok(listing.clone());
    }
    let now_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    let mut listing = DirectoryListing { version, ..DirectoryListing::default() };
    for entry in directory.read_dir()?.flatten() {
        let name = entry.file_name();
        listing.has_git_entry |= name == ".git";
        listing.is_cache |= name == "CACHEDIR.TAG";
        if is_private_name(&name) {
            listing.private_names.push(name.clone());
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            listing.subdirectories.push(name);
        }
    }
    let listing = Arc::new(listing);
    if metadata.ctime() + CTIME_RESOLUTION_SECONDS < now_seconds {
        let mut cache = lock_cache();
        if cache.len() >= MAX_WORKSPACE_ENTRIES {
            cache.clear();
        }
        cache.insert(directory.into(), listing.clone());
    }
    Ok(listing)
}
