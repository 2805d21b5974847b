//! The state of a workspace's ignored paths before a program first ran, which tells whether one has changed since.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::hidden::{MAX_WORKSPACE_ENTRIES, WorkspaceView, is_python_environment};

const BASELINE_FILE: &str = "baseline.json";
const BYTECODE_DIRECTORY: &str = "__pycache__";
/// Package managers and bundlers rewrite these entries of a dependency directory whenever they run.
const DEPENDENCY_CACHE_NAMES: [&str; 5] = [".cache", ".lock", ".package-lock.json", ".vite", ".vite-temp"];
/// The kernel's clock for file times lags the system's by less than this.
const FILE_CLOCK_RESOLUTION: Duration = Duration::from_millis(11);

/// By path relative to the workspace: the names in that directory.
pub(super) type DirectoryListings = BTreeMap<PathBuf, BTreeSet<String>>;

/// The names below the ignored paths at one time. A file is unchanged if its status change time is not later.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct IgnoredBaseline {
    pub(super) taken_at: SystemTime,
    /// The outermost ignored paths.
    pub(super) roots: BTreeSet<PathBuf>,
    /// Without dependency directories, so that the stored form stays small.
    pub(super) listings: DirectoryListings,
    /// By relative path: the target of each symbolic link in `listings`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) link_targets: BTreeMap<PathBuf, PathBuf>,
    #[serde(skip)]
    pub(super) dependency_listings: DirectoryListings,
    /// The paths that were created, modified or removed while the recorded program ran. `None` until it has stopped.
    pub(super) program_changes: Option<BTreeSet<PathBuf>>,
}

/// How a path differs from the state that a twin should see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathChange {
    /// It was created, modified or removed since the baseline.
    Modified,
    /// It is an installed dependency that the user has updated since the recording.
    Upgraded,
    /// It exists only on the job's machine.
    Missing,
}

impl IgnoredBaseline {
    /// Lists the relative `ignored_paths` of `workspace`, without entering `hidden` directories.
    pub fn scan_workspace(workspace: &Path, ignored_paths: &[PathBuf], hidden: &[PathBuf]) -> io::Result<Self> {
        let view = WorkspaceView::new(workspace, hidden)?;
        let mut baseline = Self {
            taken_at: SystemTime::now(),
            roots: ignored_paths.iter().cloned().collect(),
            listings: DirectoryListings::new(),
            link_targets: BTreeMap::new(),
            dependency_listings: DirectoryListings::new(),
            program_changes: Some(BTreeSet::new()),
        };
        // Every later change then has a later time.
        std::thread::sleep(FILE_CLOCK_RESOLUTION);
        let mut pending = VecDeque::from_iter(ignored_paths.iter().map(|path| (path.clone(), false)));
        // Index 0 counts the entries of data directories, and index 1 those of dependency directories.
        let mut entry_counts = [0; 2];
        while let Some((directory, is_in_dependencies)) = pending.pop_front() {
            let path = view.root.join(&directory);
            let is_dependency = is_in_dependencies || is_dependency_root(&path);
            let entry_count = &mut entry_counts[usize::from(is_dependency)];
            if *entry_count > MAX_WORKSPACE_ENTRIES || path.ends_with(".git") || view.is_hidden_entry(&path) {
                continue;
            }
            let Some(entries) = read_entries(&path) else { continue };
            *entry_count += entries.len();
            for (name, _) in entries.iter().filter(|(_, is_directory)| **is_directory) {
                pending.push_back((directory.join(name), is_dependency));
            }
            for name in entries.keys().filter(|_| !is_dependency) {
                if let Some(target) = path.join(name).read_link().ok().filter(|target| target.to_str().is_some()) {
                    baseline.link_targets.insert(directory.join(name), target);
                }
            }
            let listings = if is_dependency { &mut baseline.dependency_listings } else { &mut baseline.listings };
            listings.insert(directory, entries.into_keys().collect());
        }
        Ok(baseline)
    }

    /// Reads the baseline that [`Self::write_file`] stored in `directory`.
    pub fn read_file(directory: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(directory.join(BASELINE_FILE))?)?)
    }

    /// Atomically stores the baseline in `directory`, which is created if it is missing.
    pub fn write_file(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir_all(directory)?;
        let partial = tempfile::NamedTempFile::new_in(directory)?;
        fs::write(&partial, serde_json::to_vec(self)?)?;
        partial.persist(directory.join(BASELINE_FILE))?;
        Ok(())
    }

    /// Returns the listed paths of `workspace` that were created, modified or removed since the baseline.
    pub fn list_changed_paths(&self, workspace: &Path) -> BTreeSet<PathBuf> {
        let mut changed_paths = BTreeSet::new();
        for root in &self.roots {
            if !workspace.join(root).exists() || self.is_file_modified(&workspace.join(root)) {
                changed_paths.insert(root.clone());
            }
        }
        for (directory, names) in self.listings.iter().chain(&self.dependency_listings) {
            let path = workspace.join(directory);
            let entries = read_entries(&path).unwrap_or_default();
            let removed_names = names.iter().filter(|name| !entries.contains_key(*name));
            let changed_names =
                entries.keys().filter(|name| !names.contains(*name) || self.is_file_modified(&path.join(name)));
            changed_paths.extend(removed_names.chain(changed_names).map(|name| directory.join(name)));
        }
        changed_paths.retain(|path| !is_cache(workspace, path));
        changed_paths
    }

    /// Compares the relative `path` of `workspace` with the baseline. Only a program that `has_opened` a directory saw
    /// its names.
    pub(super) fn find_change(&self, workspace: &Path, path: &Path, has_opened: bool) -> Option<PathChange> {
        let absolute_path = workspace.join(path);
        let metadata = absolute_path.metadata().or_else(|_| absolute_path.symlink_metadata()).ok();
        let is_ignored = path.ancestors().any(|ancestor| self.roots.contains(ancestor));
        let is_modified = match &metadata {
            _ if !is_ignored && !has_opened => false,
            None => self.had_path(path) == Some(true),
            Some(_) if self.had_path(path) == Some(false) => true,
            Some(metadata) if metadata.is_dir() => {
                let is_different = |names: &BTreeSet<String>| {
                    read_entries(&absolute_path).is_none_or(|entries| !entries.keys().eq(names))
                };
                has_opened && self.listings.get(path).is_some_and(is_different)
            }
            Some(metadata) => is_changed_after(metadata, self.taken_at),
        };
        let is_changed_by_program = self.is_changed_by_program(workspace, path);
        if !(is_modified || is_changed_by_program) || is_cache(workspace, path) {
            None
        } else if !is_dependency(workspace, path) {
            is_modified.then_some(PathChange::Modified)
        } else if is_changed_by_program {
            Some(PathChange::Modified)
        } else {
            // uv and pnpm add hard links to installed files, which updates only their status change time.
            let modified_at = metadata.and_then(|metadata| metadata.modified().ok());
            modified_at.is_none_or(|modified_at| modified_at > self.taken_at).then_some(PathChange::Upgraded)
        }
    }

    /// Whether the relative `path` existed at the baseline. `None` if its directory was not listed.
    pub(super) fn had_path(&self, path: &Path) -> Option<bool> {
        if self.roots.contains(path) {
            return Some(true);
        }
        let name = path.file_name()?.to_str()?;
        self.listings.get(path.parent()?).map(|names| names.contains(name))
    }

    /// Whether the relative `path` changed while the recorded program ran. After `kill -9`, any later change counts.
    pub(super) fn is_changed_by_program(&self, workspace: &Path, path: &Path) -> bool {
        match &self.program_changes {
            Some(changed_paths) => path.ancestors().any(|ancestor| changed_paths.contains(ancestor)),
            None => self.had_path(path) == Some(false) || self.is_file_modified(&workspace.join(path)),
        }
    }

    /// Whether the absolute `path` is a file that was modified or replaced since the baseline.
    pub(super) fn is_file_modified(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| !metadata.is_dir() && is_changed_after(&metadata, self.taken_at))
    }
}

/// Whether a file's status changed after `time`. Unlike its modification time, no program can set that.
pub fn is_changed_after(metadata: &Metadata, time: SystemTime) -> bool {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32) > time
}

/// Whether the absolute `path` is a Python environment or a `node_modules`.
pub(super) fn is_dependency_root(path: &Path) -> bool {
    path.ends_with("node_modules") || is_python_environment(path)
}

/// Whether the relative `path` of `workspace` is in a dependency directory.
pub(super) fn is_dependency(workspace: &Path, path: &Path) -> bool {
    let mut ancestors = path.ancestors().filter(|ancestor| ancestor.file_name().is_some());
    ancestors.any(|ancestor| is_dependency_root(&workspace.join(ancestor)))
}

/// Whether the relative `path` of `workspace` holds only data that its tool validates or rebuilds.
fn is_cache(workspace: &Path, path: &Path) -> bool {
    let has_name = |names: &[&str]| path.iter().any(|name| names.iter().any(|known| name == *known));
    has_name(&[BYTECODE_DIRECTORY]) || (has_name(&DEPENDENCY_CACHE_NAMES) && is_dependency(workspace, path))
}

/// By name: whether that entry of `directory` is a directory. `None` if it cannot be listed or a name is not UTF-8.
fn read_entries(directory: &Path) -> Option<BTreeMap<String, bool>> {
    let mut entries = BTreeMap::new();
    for entry in directory.read_dir().ok()?.flatten() {
        let name = entry.file_name().into_string().ok()?;
        if name != BYTECODE_DIRECTORY {
            entries.insert(name, entry.file_type().is_ok_and(|kind| kind.is_dir()));
        }
    }
    Some(entries)
}
