//! Decides what `adopt` changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::{Path, PathBuf},
};

use forkcast_core::{ExcludedPath, ExclusionReason};

use super::{
    apply::{self, FileChanges},
    derive,
    error::{Result, WorkspaceError, wrap_io_error},
    git::{self, SnapshotRepository, TreeListing},
    merge::iter_differing_paths,
    scan::WorkspaceScan,
    transaction::{DirectoryLock, DirectoryOwner, recover_locked_directory},
};
use crate::hidden::WorkspaceView;

/// Which twin's files to apply, and where.
#[derive(Default)]
pub struct AdoptionRequest {
    /// The user's files at the fork point.
    pub base_tree: String,
    /// Set if the twin started from another twin's files, and not from `base_tree`.
    pub forked_twin: Option<ParentTwinSnapshot>,
    /// The twin's last snapshot.
    pub twin_tree: String,
    /// That snapshot's [`left_out`](super::WorkspaceSnapshot::left_out).
    pub left_out: Vec<ExcludedPath>,
    /// The twin's copy, which supplies what the snapshot left out. It need not exist.
    pub twin_directory: PathBuf,
    /// What `[workspace] copy` put into the twin's copy. It need not exist.
    pub supplied_directory: PathBuf,
    /// Trees written by the source run or an earlier adoption. A file that still matches one of them is not the user's
    /// edit.
    pub replaceable_trees: Vec<String>,
    /// The user's files.
    pub user_directory: PathBuf,
    /// Paths among them that are never changed.
    pub hidden: Vec<PathBuf>,
    /// Tests a relative path. The twin's change to a protected file is not applied.
    pub is_protected: Option<Box<PathPredicate>>,
}

/// The snapshot of one twin from which another was forked.
pub struct ParentTwinSnapshot {
    /// The files at that fork point.
    pub tree: String,
    /// What the snapshot left out.
    pub left_out: Vec<ExcludedPath>,
}

type PathPredicate = dyn Fn(&Path) -> bool + Send;

/// The changes of an adoption, checked and not yet applied. It locks the user's directory until it is dropped.
pub struct AdoptionPlan {
    /// The twin's files as they are adopted.
    pub tree: String,
    /// The twin's changes that are not applied, each with the reason.
    pub skipped: BTreeMap<PathBuf, &'static str>,
    changes: FileChanges,
    lock: DirectoryLock,
}

impl AdoptionPlan {
    /// The paths that are created or replaced.
    pub fn iter_changed_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.iter().filter(|(_, entry)| entry.is_some()).map(|(path, _)| path)
    }

    /// The paths that are removed.
    pub fn iter_removed_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.iter().filter(|(_, entry)| entry.is_none()).map(|(path, _)| path)
    }

    pub(super) fn apply_changes(&self, repository: &SnapshotRepository) -> Result<Option<PathBuf>> {
        apply::apply_atomically(repository, &self.lock, &self.changes, DirectoryOwner::User)
    }
}

pub fn plan_adoption(repository: &SnapshotRepository, request: &AdoptionRequest) -> Result<AdoptionPlan> {
    let lock = DirectoryLock::acquire_lock(&request.user_directory)?;
    recover_locked_directory(&lock)?;
    let root = &lock.root;
    let view = WorkspaceView::new(root, &request.hidden).map_err(wrap_io_error(root))?;
    let get_exclusion = |path: &Path| {
        let is_protected = request.is_protected.as_ref().is_some_and(|is_protected| is_protected(path));
        is_protected.then_some("protected").or_else(|| view.is_hidden(&root.join(path)).then_some("hidden"))
    };
    let base = repository.list_files(&request.base_tree)?;
    let mut twin = repository.list_files(&request.twin_tree)?;
    let mut skipped = BTreeMap::new();
    if let Some(forked_twin) = &request.forked_twin {
        for (path, entry) in list_unsaved_files(repository, forked_twin, &base)? {
            if !twin.contains_key(&path) {
                twin.insert(path.clone(), entry);
                skipped.insert(path, "not saved by the forked twin");
            }
        }
    }
    add_unsaved_files(repository, request, &base, &mut twin, &mut skipped, &|path| get_exclusion(path).is_some())?;
    for path in iter_differing_paths(&base, &twin).cloned().collect::<Vec<_>>() {
        if let Some(reason) = get_exclusion(&path) {
            match base.get(&path) {
                Some(entry) => twin.insert(path.clone(), entry.clone()),
                None => twin.remove(&path),
            };
            skipped.insert(path, reason);
        }
    }

    let mut replaceable = Vec::new();
    for tree in &request.replaceable_trees {
        let mut files = repository.list_files(tree)?;
        // A file that the base ignored may predate the fork, so it is not reverted as a change of the source run.
        let ignored = filter_ignored_files(repository, &base, &files)?;
        files.retain(|path, _| base.contains_key(path) || twin.contains_key(path) || !ignored.contains_key(path));
        replaceable.push(files);
    }
    let mut touched: BTreeSet<_> =
        replaceable.iter().chain([&twin]).flat_map(|files| iter_differing_paths(&base, files)).collect();
    touched.retain(|path| !view.is_hidden(&root.join(path)));
    let user = hash_files(repository, root, touched.iter().copied(), &["--info-only"])?;

    let mut changes = FileChanges::new();
    let mut conflicts = Vec::new();
    for path in touched {
        let current = user.get(path);
        let adopted = twin.get(path);
        if current == adopted {
            continue;
        }
        if replaceable.iter().chain([&base]).any(|files| files.get(path) == current) {
            changes.insert(path.clone(), adopted.cloned());
        } else if adopted != base.get(path) {
            conflicts.push(path.clone());
        }
    }
    conflicts.extend(apply::find_obstructed_paths(root, &changes));
    if !conflicts.is_empty() {
        return Err(apply::build_conflict_error(conflicts));
    }
    Ok(AdoptionPlan { tree: derive::write_tree(repository, &twin)?, skipped, changes, lock })
}

/// The files of `base` that `forked_twin` lacks because its snapshot left them out, and not because it removed them.
fn list_unsaved_files(
    repository: &SnapshotRepository,
    forked_twin: &ParentTwinSnapshot,
    base: &TreeListing,
) -> Result<TreeListing> {
    let forked_files = repository.list_files(&forked_twin.tree)?;
    let left_out = index_excluded_paths(&forked_twin.left_out);
    let mut missing = base.clone();
    missing.retain(|path, _| !forked_files.contains_key(path));
    let ignored = list_newly_ignored_files(repository, base, &forked_files, &missing)?;
    missing.retain(|path, _| ignored.contains_key(path) || path.ancestors().any(|part| left_out.contains_key(part)));
    Ok(missing)
}

fn index_excluded_paths(entries: &[ExcludedPath]) -> BTreeMap<PathBuf, ExclusionReason> {
    entries.iter().map(|entry| (entry.path.clone(), entry.reason.clone())).collect()
}

/// Those of `files` that `tree` ignores and `base` does not. A snapshot names only the ignored paths at the top level.
fn list_newly_ignored_files(
    repository: &SnapshotRepository,
    base: &TreeListing,
    tree: &TreeListing,
    files: &TreeListing,
) -> Result<TreeListing> {
    if files.is_empty() {
        return Ok(TreeListing::new());
    }
    let ignored_before = filter_ignored_files(repository, base, files)?;
    let mut ignored = filter_ignored_files(repository, tree, files)?;
    ignored.retain(|path, _| !ignored_before.contains_key(path));
    Ok(ignored)
}

/// Completes `twin` from the twin's copy. A file that its snapshot left out would otherwise count as removed.
fn add_unsaved_files(
    repository: &SnapshotRepository,
    request: &AdoptionRequest,
    base: &TreeListing,
    twin: &mut TreeListing,
    skipped: &mut BTreeMap<PathBuf, &'static str>,
    is_excluded: &dyn Fn(&Path) -> bool,
) -> Result<()> {
    let copy = &request.twin_directory;
    let left_out = index_excluded_paths(&request.left_out);
    let mut missing = base.clone();
    missing.retain(|path, _| !twin.contains_key(path) && !is_excluded(path));
    let mut newly_ignored = TreeListing::new();
    if !copy.is_dir() {
        newly_ignored = list_newly_ignored_files(repository, base, twin, &missing)?;
    } else if missing.keys().any(|path| apply::is_file(copy, path)) {
        // A file that a snapshot would include was removed by the twin, and created again later, as by a score's command.
        let view = WorkspaceView::new(copy, &request.hidden).map_err(wrap_io_error(copy))?;
        let included = WorkspaceScan::from_view(&view)?.files;
        let is_left_out = |path: &Path| path.ancestors().any(|part| left_out.contains_key(part));
        missing.retain(|path, _| is_left_out(path) || !included.contains(path.as_os_str()));
    }

    let mut available = Vec::new();
    let mut unavailable = Vec::new();
    for path in missing.keys() {
        let is_in_unreadable_directory =
            path.ancestors().any(|parent| left_out.get(parent) == Some(&ExclusionReason::Unreadable));
        if is_readable(copy, path) {
            available.push(path.clone());
        } else if let Some(reason) = left_out.get(path) {
            unavailable.push(ExcludedPath { path: path.clone(), reason: reason.clone() });
        } else if is_in_unreadable_directory || apply::is_file(copy, path) {
            unavailable.push(ExcludedPath { path: path.clone(), reason: ExclusionReason::Unreadable });
        } else if newly_ignored.contains_key(path) {
            unavailable.push(ExcludedPath { path: path.clone(), reason: ExclusionReason::Ignored });
        }
    }
    if !unavailable.is_empty() {
        return Err(WorkspaceError::Unsaved { paths: unavailable, twin_directory: copy.clone() });
    }

    let get_stamp = |path: PathBuf| path.symlink_metadata().and_then(|found| Ok((found.len(), found.modified()?))).ok();
    for (path, reason) in &left_out {
        let is_large = matches!(reason, ExclusionReason::TooLarge { .. });
        if !(is_large || *reason == ExclusionReason::Unreadable) || base.contains_key(path) || !git::is_safe_path(path)
        {
            continue;
        }
        if !is_readable(copy, path) {
            skipped.insert(path.into(), if is_large { "too large to be saved" } else { "unreadable" });
        } else if get_stamp(copy.join(path)) != get_stamp(request.supplied_directory.join(path)) {
            // Equal stamps are those of a file that `[workspace] copy` supplied.
            available.push(path.into());
        }
    }
    if !available.is_empty() {
        twin.extend(hash_files(repository, copy, available.iter(), &[])?);
    }
    Ok(())
}

fn is_readable(root: &Path, path: &Path) -> bool {
    let file = root.join(path);
    apply::is_file(root, path) && (file.is_symlink() || (file.is_file() && File::open(file).is_ok()))
}

/// Those of `files` that the ignore files in `tree` exclude.
fn filter_ignored_files(
    repository: &SnapshotRepository,
    tree: &TreeListing,
    files: &TreeListing,
) -> Result<TreeListing> {
    let scratch = repository.create_temp_directory()?;
    let rules = scratch.path().join("rules");
    repository.write_files(tree.iter().filter(|(path, _)| path.ends_with(".gitignore")), &rules)?;
    let git = || repository.build_work_tree_command(&rules, &scratch.path().join("index"));
    git().add_to_index(files.iter())?;
    git().run_for_listing(&["ls-files", "--stage", "--cached", "--ignored", "--exclude-per-directory=.gitignore", "-z"])
}

/// The present state of `paths`, ignored or not. Their contents enter the store unless `flags` has `--info-only`.
fn hash_files<'a>(
    repository: &SnapshotRepository,
    root: &Path,
    paths: impl Iterator<Item = &'a PathBuf>,
    flags: &[&str],
) -> Result<TreeListing> {
    let scratch = repository.create_temp_directory()?;
    let git = || repository.build_work_tree_command(root, &scratch.path().join("index"));
    let files = paths.filter(|path| apply::is_file(root, path));
    git().run_process(&[&["update-index", "--add"], flags, &["-z", "--stdin"]].concat(), &git::join_records(files))?;
    git().run_for_listing(&["ls-files", "--stage", "-z"])
}
