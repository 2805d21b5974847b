//! Finds, among the paths that a program's twin accessed outside its copy, those that lack their initial state.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::ignored_baseline::{IgnoredBaseline, PathChange};
use crate::AccessLog;

/// Compares the accesses of one execution with a baseline.
pub struct StalePathDetector {
    /// The sandbox must report to it.
    pub access_log: AccessLog,
    workspace: PathBuf,
    /// `None` on another machine, where every root is missing.
    baseline: Option<IgnoredBaseline>,
    roots: Vec<WatchedRoot>,
    /// The directories of the copy that have links in place of data.
    link_directories: Vec<WatchedRoot>,
}

struct WatchedRoot {
    /// Free of symbolic links.
    real_path: PathBuf,
    /// Relative to the workspace.
    path: PathBuf,
}

impl StalePathDetector {
    /// Watches the user's `workspace`, the targets of its ignored links, and the relative `link_directories` of `copy`.
    pub fn from_baseline(
        workspace: &Path,
        baseline: IgnoredBaseline,
        copy: &Path,
        link_directories: &BTreeSet<PathBuf>,
    ) -> Self {
        let copy = copy.canonicalize().unwrap_or_else(|_| copy.into());
        let link_directories =
            link_directories.iter().map(|path| WatchedRoot { real_path: copy.join(path), path: path.clone() });
        let mut roots = vec![WatchedRoot { real_path: workspace.into(), path: PathBuf::new() }];
        for path in baseline.roots.iter().filter(|path| workspace.join(path).is_symlink()) {
            if let Ok(real_path) = workspace.join(path).canonicalize() {
                roots.push(WatchedRoot { real_path, path: path.clone() });
            }
        }
        Self::new(workspace, Some(baseline), roots, link_directories.collect())
    }

    /// Watches those of the relative `ignored_paths` that `copy` lacks.
    pub fn from_missing_paths(copy: &Path, ignored_paths: &[PathBuf]) -> Self {
        let copy = copy.canonicalize().unwrap_or_else(|_| copy.into());
        let missing_paths = ignored_paths.iter().filter(|path| copy.join(path).symlink_metadata().is_err());
        let roots = missing_paths.map(|path| WatchedRoot { real_path: copy.join(path), path: path.clone() }).collect();
        Self::new(&copy, None, roots, Vec::new())
    }

    fn new(
        workspace: &Path,
        baseline: Option<IgnoredBaseline>,
        roots: Vec<WatchedRoot>,
        link_directories: Vec<WatchedRoot>,
    ) -> Self {
        // The first match decides, and a copy can be below the user's workspace.
        let watched_paths = link_directories.iter().chain(&roots).map(|root| root.real_path.clone());
        let access_log = AccessLog::new(watched_paths.collect());
        Self { access_log, workspace: workspace.into(), baseline, roots, link_directories }
    }

    /// Returns the relative directories that the program opened and that have links in place of data.
    pub fn list_opened_link_directories(&self) -> Vec<&Path> {
        let accesses = self.access_log.list_watched_accesses().unwrap_or_default();
        let is_opened = |directory: &&WatchedRoot| accesses.get(&directory.real_path) == Some(&true);
        self.link_directories.iter().filter(is_opened).map(|directory| directory.path.as_path()).collect()
    }

    /// Whether the relative `path` changed while the recorded program ran.
    pub fn is_changed_by_program(&self, path: &Path) -> bool {
        self.baseline.as_ref().is_some_and(|baseline| baseline.is_changed_by_program(&self.workspace, path))
    }

    /// Returns the accessed paths that have changed, relative to the workspace. Where the system cannot report
    /// accesses, every ignored path counts as accessed.
    pub fn list_stale_paths(&self) -> Vec<(PathBuf, PathChange)> {
        let accesses = self.access_log.list_watched_accesses().map(|accesses| {
            Vec::from_iter(accesses.into_iter().filter_map(|(path, has_opened)| {
                if self.link_directories.iter().any(|directory| path.starts_with(&directory.real_path)) {
                    return None;
                }
                let root = self.roots.iter().find(|root| path.starts_with(&root.real_path))?;
                let components = root.path.iter().chain(path.strip_prefix(&root.real_path).ok()?);
                Some((PathBuf::from_iter(components), has_opened))
            }))
        });
        match (&self.baseline, accesses) {
            (Some(baseline), Some(accesses)) => {
                Vec::from_iter(accesses.into_iter().filter_map(|(path, has_opened)| {
                    baseline.find_change(&self.workspace, &path, has_opened).map(|change| (path, change))
                }))
            }
            (Some(baseline), None) => {
                let changed_paths = baseline.list_changed_paths(&self.workspace).into_iter();
                changed_paths.map(|path| (path, PathChange::Modified)).collect()
            }
            (None, Some(accesses)) => accesses.into_iter().map(|(path, _)| (path, PathChange::Missing)).collect(),
            (None, None) => self.roots.iter().map(|root| (root.path.clone(), PathChange::Missing)).collect(),
        }
    }
}
