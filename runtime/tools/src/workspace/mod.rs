//! Snapshots of workspaces in a private git store, which never writes to the user's repository.
//!
//! | Module | Purpose |
//! |---|---|
//! | `scan` | Selects the files of a snapshot, and lists the excluded paths |
//! | `snapshot` | Records them as a tree |
//! | `omitted` | Saves and restores the files of a twin's copy that snapshots exclude |
//! | `ignored` | Links the user's ignored paths into the copy of a program's twin |
//! | `ignored_baseline`, `ignored_originals` | Record the state of those paths before a program runs |
//! | `stale_paths` | Finds the paths that such a twin saw in another state |
//! | `checkout`, `derive` | Create a twin's copy, and trees from other trees |
//! | `merge`, `adoption` | Decide what a restore and an adoption change |
//! | `apply`, `transaction` | Apply those changes atomically |
//! | `git`, `index`, `listing_cache` | Run git, read its index file, and cache tree listings |
//! | `regular_file` | Reads a file that a running command can replace |
//! | `path_text` | Replaces a directory's path in text |

mod adoption;
mod apply;
mod checkout;
mod derive;
mod error;
mod git;
mod ignored;
mod ignored_baseline;
mod ignored_originals;
mod index;
mod listing_cache;
mod merge;
mod omitted;
mod path_text;
mod regular_file;
mod scan;
mod snapshot;
mod stale_paths;
mod transaction;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use adoption::{AdoptionPlan, AdoptionRequest, ParentTwinSnapshot};
pub use apply::update_modified_time;
pub use checkout::build_git_ceiling_env;
use error::Result;
pub use error::WorkspaceError;
use forkcast_core::ExcludedPath;
use git::SnapshotRepository;
pub use ignored::{IgnoredPathLinks, IgnoredPathSource, list_empty_directories, list_ignored_paths};
pub use ignored_baseline::{IgnoredBaseline, PathChange, is_changed_after};
pub use ignored_originals::IgnoredOriginals;
use listing_cache::ListingCache;
pub use omitted::{Baseline, TwinCopy};
pub use path_text::replace_path;
pub use stale_paths::StalePathDetector;
use tokio::sync::Semaphore;
use transaction::DirectoryOwner;
pub use transaction::{TransactionRecovery, recover_transaction};

pub use crate::hidden::MAX_WORKSPACE_ENTRIES;

/// A larger file is left out.
pub const MAX_FILE_BYTES: u64 = 50 << 20;
/// A larger workspace is refused.
pub const MAX_TOTAL_BYTES: u64 = 2 << 30;

/// Limits concurrent store operations, so that hundreds of twins do not start hundreds of git processes.
static PERMITS: Semaphore = Semaphore::const_new(16);

/// The recorded state of a workspace's files.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkspaceSnapshot {
    /// Equal files give an equal id, on any machine.
    pub tree: String,
    /// Sorted. Of the ignored paths, those at the top level are listed.
    pub left_out: Vec<ExcludedPath>,
}

/// The recorded state of a twin's copy.
pub struct CopySnapshot {
    /// The files that any snapshot includes.
    pub snapshot: WorkspaceSnapshot,
    /// The tree of the changes to the other files since the baseline, or `None` if there are none.
    pub omitted_files: Option<String>,
}

/// Any number of tasks and processes may use one store at once. An operation that has begun runs to its end even
/// if its future is dropped.
#[derive(Clone, Debug)]
pub struct SnapshotStore {
    directory: PathBuf,
    listings: ListingCache,
}

impl SnapshotStore {
    /// Touches no file until the first operation.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), listings: ListingCache::default() }
    }

    /// Records the files of `workspace`, except those below a path in `hidden`.
    pub async fn take_snapshot(&self, workspace: &Path, hidden: &[PathBuf]) -> Result<WorkspaceSnapshot> {
        let (workspace, hidden) = (workspace.to_owned(), hidden.to_vec());
        self.run_with_repository(move |repository| snapshot::take_snapshot(repository, &workspace, &hidden)).await
    }

    /// Makes `destination`, which must be missing or empty, a repository with the tree as its one commit.
    pub async fn checkout_tree(&self, tree: &str, destination: &Path) -> Result<()> {
        let (tree, destination) = (tree.to_owned(), destination.to_owned());
        self.run_with_repository(move |repository| checkout::checkout_tree(repository, &tree, &destination)).await
    }

    /// Restores a twin's copy to `tree`, removing newer files. Paths that a snapshot with `hidden` excludes are
    /// unchanged.
    pub async fn restore_tree(&self, workspace: &Path, tree: &str, hidden: &[PathBuf]) -> Result<()> {
        let (workspace, tree, hidden) = (workspace.to_owned(), tree.to_owned(), hidden.to_vec());
        self.run_with_repository(move |repository| {
            merge::restore_tree(repository, &workspace, &tree, &hidden, DirectoryOwner::Twin).map(drop)
        })
        .await
    }

    /// Like [`SnapshotStore::restore_tree`], for the user's own files. Returns the backup directories of what it
    /// replaced or removed.
    pub async fn restore_with_backup(&self, workspace: &Path, tree: &str, hidden: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let (workspace, tree, hidden) = (workspace.to_owned(), tree.to_owned(), hidden.to_vec());
        self.run_with_repository(move |repository| {
            merge::restore_tree(repository, &workspace, &tree, &hidden, DirectoryOwner::User)
        })
        .await
    }

    /// Lists the files of a new copy that a snapshot omits.
    pub async fn create_baseline(&self, copy: TwinCopy) -> Result<Baseline> {
        self.run_with_repository(move |repository| omitted::create_baseline(repository, &copy)).await
    }

    /// Takes a snapshot of `copy`, and saves how the files that it omits differ from `baseline`. One scan serves both.
    pub async fn snapshot_copy(&self, copy: TwinCopy, baseline: Option<Arc<Baseline>>) -> Result<CopySnapshot> {
        self.run_with_repository(move |repository| {
            let view = snapshot::open_view(repository, &copy.root, &copy.hidden)?;
            let (snapshot, scan) = snapshot::scan_and_record(repository, &view)?;
            let omitted_files = match baseline {
                Some(baseline) => omitted::save_changes(repository, &copy, &scan, &baseline)?,
                None => None,
            };
            Ok(CopySnapshot { snapshot, omitted_files })
        })
        .await
    }

    /// Restores `tree`, the `omitted_files` of a [`CopySnapshot`], in the same copy or a new one. Call it after
    /// [`SnapshotStore::restore_tree`].
    pub async fn restore_omitted_files(
        &self,
        copy: TwinCopy,
        baseline: Arc<Baseline>,
        tree: Option<&str>,
    ) -> Result<()> {
        let tree = tree.map(str::to_owned);
        self.run_with_repository(move |repository| {
            omitted::restore_changes(repository, &copy, &baseline, tree.as_deref())
        })
        .await
    }

    /// Copies a tree, so that it outlives the other store.
    pub async fn import_tree(&self, other: &SnapshotStore, tree: &str) -> Result<()> {
        let pack = other.export_pack(tree, None).await?;
        self.run_with_repository(move |repository| repository.build_git_command().import_pack(&pack)).await
    }

    /// Returns `tree` as a pack for [`SnapshotStore::import_pack`] on a store that already has `base`.
    pub async fn export_pack(&self, tree: &str, base: Option<&str>) -> Result<Vec<u8>> {
        let (tree, base) = (tree.to_owned(), base.map(str::to_owned));
        self.run_with_repository(move |repository| repository.create_pack(&tree, base.as_deref())).await
    }

    /// Adds the objects of a result of [`SnapshotStore::export_pack`].
    pub async fn import_pack(&self, pack: &[u8]) -> Result<()> {
        let pack = pack.to_vec();
        self.run_with_repository(move |repository| repository.build_git_command().import_pack(&pack)).await
    }

    /// A unified diff, empty if the trees are equal.
    pub async fn diff_trees(&self, base_tree: &str, tree: &str) -> Result<String> {
        self.run_diff_tree("--patch", base_tree, tree).await
    }

    /// One line for each changed file, and the totals.
    pub async fn compute_diff_stat(&self, base_tree: &str, tree: &str) -> Result<String> {
        self.run_diff_tree("--stat=100", base_tree, tree).await
    }

    /// Returns `tree` with every link that points into `workspace` by an absolute or external path made relative, so
    /// that in a copy it points into the copy.
    pub async fn relativize_workspace_links(&self, tree: &str, workspace: &Path) -> Result<String> {
        let (tree, workspace) = (tree.to_owned(), workspace.to_owned());
        self.run_with_repository(move |repository| derive::relativize_tree_links(repository, &tree, &workspace)).await
    }

    /// Applies [`SnapshotStore::relativize_workspace_links`] for each of `workspace_paths`, the workspace's past
    /// locations.
    pub async fn relativize_links(&self, tree: &str, workspace_paths: &[PathBuf]) -> Result<String> {
        let mut tree = tree.to_owned();
        for workspace in workspace_paths {
            tree = self.relativize_workspace_links(&tree, workspace).await?;
        }
        Ok(tree)
    }

    /// Returns `tree` with each file that differs between the two trees of one of `edits` reverted to its state in
    /// `base_tree`.
    pub async fn revert_edits(&self, tree: &str, base_tree: &str, edits: Vec<[String; 2]>) -> Result<String> {
        let (tree, base) = (tree.to_owned(), base_tree.to_owned());
        self.run_with_repository(move |repository| derive::revert_edits(repository, &tree, &base, &edits)).await
    }

    /// Writes those of `paths` that `tree` has into the new `directory`, and returns their number. If there are none,
    /// `directory` is not created.
    pub async fn extract_files(&self, tree: &str, paths: &[String], directory: &Path) -> Result<usize> {
        let paths: std::collections::HashSet<PathBuf> = paths.iter().map(PathBuf::from).collect();
        let (tree, directory) = (tree.to_owned(), directory.to_owned());
        self.run_with_repository(move |repository| {
            let mut files = repository.list_files(&tree)?;
            files.retain(|path, _| paths.contains(path));
            if !files.is_empty() {
                repository.write_files(files.iter(), &directory)?;
                std::fs::remove_file(directory.with_extension("index")).ok();
            }
            Ok(files.len())
        })
        .await
    }

    /// The paths that differ between two trees.
    pub async fn list_changed_paths(&self, base_tree: &str, tree: &str) -> Result<Vec<String>> {
        let (base, tree) = (base_tree.to_owned(), tree.to_owned());
        self.run_with_repository(move |repository| {
            let (before, after) = (repository.list_files(&base)?, repository.list_files(&tree)?);
            Ok(merge::iter_differing_paths(&before, &after).map(|path| path.display().to_string()).collect())
        })
        .await
    }

    /// The paths that `base_tree` has and `tree` has not.
    pub async fn list_removed_paths(&self, base_tree: &str, tree: &str) -> Result<Vec<PathBuf>> {
        let (base, tree) = (base_tree.to_owned(), tree.to_owned());
        self.run_with_repository(move |repository| {
            let kept = repository.list_files(&tree)?;
            Ok(repository.list_files(&base)?.into_keys().filter(|path| !kept.contains_key(path)).collect())
        })
        .await
    }

    /// Computes the changes that adopting a twin makes. A file that both the user and the twin changed is a
    /// [`WorkspaceError::Conflict`].
    pub async fn plan_adoption(&self, request: AdoptionRequest) -> Result<AdoptionPlan> {
        self.run_with_repository(move |repository| adoption::plan_adoption(repository, &request)).await
    }

    /// Applies all of `plan` or none of it. Returns the directory that keeps what it replaced or removed.
    pub async fn apply_adoption(&self, plan: AdoptionPlan) -> Result<Option<PathBuf>> {
        self.run_with_repository(move |repository| plan.apply_changes(repository)).await
    }

    async fn run_diff_tree(&self, format: &'static str, base: &str, tree: &str) -> Result<String> {
        let (base, tree) = (base.to_owned(), tree.to_owned());
        self.run_with_repository(move |repository| {
            let base = derive::remove_private_files(repository, &base)?;
            let tree = derive::remove_private_files(repository, &tree)?;
            Ok(git::decode_lossy(
                &repository.build_git_command().run_process(&["diff-tree", "-r", "-M", format, &base, &tree], &[])?,
            ))
        })
        .await
    }

    async fn run_with_repository<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SnapshotRepository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = PERMITS.acquire().await;
        let Self { directory, listings } = self.clone();
        crate::run_blocking(move || {
            let _permit = permit;
            work(&SnapshotRepository::open_directory(&directory, listings)?)
        })
        .await
    }
}
