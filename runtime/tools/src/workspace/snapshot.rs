//! Records a workspace as a git tree.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

use super::{
    WorkspaceSnapshot,
    error::{Result, WorkspaceError, wrap_io_error},
    git::{self, SnapshotRepository},
    index::GitIndex,
    scan::WorkspaceScan,
};
use crate::hidden::WorkspaceView;

/// A parallel branch may change a file while git reads it.
const MAX_ATTEMPTS: usize = 4;

pub fn take_snapshot(
    repository: &SnapshotRepository,
    workspace: &Path,
    hidden: &[PathBuf],
) -> Result<WorkspaceSnapshot> {
    let view = open_view(repository, workspace, hidden)?;
    Ok(scan_and_record(repository, &view)?.0)
}

/// Returns a view of `workspace` that hides `hidden` and the store itself.
pub fn open_view(repository: &SnapshotRepository, workspace: &Path, hidden: &[PathBuf]) -> Result<WorkspaceView> {
    let hidden = [hidden, std::slice::from_ref(&repository.directory)].concat();
    WorkspaceView::new(workspace, &hidden).map_err(wrap_io_error(workspace))
}

/// Returns a snapshot of `view`, and the scan that selected its files.
pub fn scan_and_record<'a>(
    repository: &SnapshotRepository,
    view: &'a WorkspaceView,
) -> Result<(WorkspaceSnapshot, WorkspaceScan<'a>)> {
    let name = compute_cache_name(&view.root);
    let _lock = repository.acquire_lock(&name)?;
    let mut attempt = 1;
    loop {
        let scan = WorkspaceScan::from_view(view)?;
        match write_scanned_tree(repository, &view.root, &name, &scan) {
            Err(WorkspaceError::Git(_)) if attempt < MAX_ATTEMPTS => attempt += 1,
            tree => return Ok((WorkspaceSnapshot { tree: tree?, left_out: scan.list_excluded_paths() }, scan)),
        }
        // The index is only a cache, and may be the cause.
        let _ = fs::remove_file(repository.get_cache_path(&name));
    }
}

/// The name of the workspace's index file.
pub fn compute_cache_name(real_workspace: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    real_workspace.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn write_scanned_tree(
    repository: &SnapshotRepository,
    root: &Path,
    name: &str,
    scan: &WorkspaceScan,
) -> Result<String> {
    let index = repository.get_cache_path(name);
    let last_file = index.with_extension("last");
    let cache_key = scan.get_fingerprint().map(|fingerprint| format!("{fingerprint:016x} "));
    let last = fs::read_to_string(&last_file).unwrap_or_default();
    if let Some(Ok(tree)) =
        cache_key.as_ref().and_then(|cache_key| last.strip_prefix(cache_key)).map(git::validate_object_id)
    {
        return Ok(tree.to_owned());
    }

    // This process holds the workspace's lock, so a git lock file can only be stale, from a crash.
    let _ = fs::remove_file(index.with_extension("lock"));
    let git = || repository.build_work_tree_command(root, &index);
    let indexed = match GitIndex::read_file(&index) {
        Some(index) => index.paths,
        None => git().run_process(&["ls-files", "-z"], &[])?,
    };
    let removed_paths = git::join_records(
        git::split_records(&indexed).map(git::decode_path).filter(|path| !scan.files.contains(path.as_os_str())),
    );
    if !removed_paths.is_empty() {
        git().run_process(&["update-index", "--force-remove", "-z", "--stdin"], &removed_paths)?;
    }
    git().run_process(&["update-index", "--add", "--remove", "-z", "--stdin"], &git::join_records(&scan.files))?;
    let tree = match GitIndex::read_file(&index).and_then(|index| index.tree) {
        Some(unchanged_tree) => unchanged_tree,
        None => git().run_for_object_id(&["write-tree"], &[])?,
    };
    if let Some(cache_key) = cache_key {
        fs::write(&last_file, cache_key + &tree).map_err(wrap_io_error(&last_file))?;
    }
    Ok(tree)
}
