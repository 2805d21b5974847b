//! Decides which files a snapshot holds.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ffi::OsString,
    fs::Metadata,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::mpsc,
    time::{Duration, SystemTime},
};

use forkcast_core::{ExcludedPath, ExclusionReason};
use rustix::fs::Access;

use super::{
    MAX_FILE_BYTES, MAX_TOTAL_BYTES,
    error::{Result, WorkspaceError, wrap_io_error},
    git::{self, GitCommand},
    index::GitIndex,
};
use crate::{
    hidden::{MAX_WORKSPACE_ENTRIES, WorkspaceView},
    repository::Repository,
};

pub struct WorkspaceScan<'a> {
    pub view: &'a WorkspaceView,
    user_id: u32,
    /// Relative to the workspace, in git's order.
    pub files: BTreeSet<OsString>,
    excluded_paths: BTreeMap<PathBuf, ExclusionReason>,
    total_bytes: u64,
    fingerprint: u64,
    started_at: Duration,
    has_recently_modified_file: bool,
}

impl<'a> WorkspaceScan<'a> {
    pub fn from_view(view: &'a WorkspaceView) -> Result<Self> {
        let mut scan = Self {
            view,
            user_id: rustix::process::geteuid().as_raw(),
            files: BTreeSet::new(),
            excluded_paths: BTreeMap::new(),
            total_bytes: 0,
            fingerprint: 0,
            started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            has_recently_modified_file: false,
        };
        let mut repositories: Vec<_> = view.find_repository_root().map(|_| view.root.clone()).into_iter().collect();
        let mut top_level = HashSet::new();
        let (sender, hidden) = mpsc::channel();
        for (count, entry) in
            view.walk_visible_paths(&view.root, move |path| drop(sender.send(path.to_owned()))).enumerate()
        {
            if count > MAX_WORKSPACE_ENTRIES {
                return Err(scan.build_too_large_error(format!("{MAX_WORKSPACE_ENTRIES} files and directories")));
            }
            // An unreadable directory is reported below. An invalid line in an ignore file is skipped, as git does.
            let Ok(entry) = entry else { continue };
            let path = entry.path();
            if entry.depth() == 1 {
                top_level.insert(path.to_owned());
            }
            if !entry.file_type().is_some_and(|kind| kind.is_dir()) {
                scan.add_file(path)?;
            } else if rustix::fs::access(path, Access::READ_OK | Access::EXEC_OK).is_err() {
                scan.exclude_path(path, ExclusionReason::Unreadable);
            } else if entry.depth() > 0 && path.join(".git").exists() {
                repositories.push(path.to_owned());
            }
        }
        for directory in repositories {
            scan.add_tracked_files(&directory)?;
        }
        for path in hidden.try_iter() {
            scan.exclude_path(&path, ExclusionReason::Hidden);
        }
        for entry in view.root.read_dir().map_err(wrap_io_error(&view.root))?.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if name != ".git" && !top_level.contains(&path) && !scan.files.contains(&name) {
                scan.exclude_path(
                    &path,
                    if view.is_hidden(&path) { ExclusionReason::Hidden } else { ExclusionReason::Ignored },
                );
            }
        }
        Ok(scan)
    }

    /// Returns a hash of the files' metadata; equal hashes mean equal files. `None` if a file changed so recently that
    /// its timestamps could miss another write.
    pub fn get_fingerprint(&self) -> Option<u64> {
        (!self.has_recently_modified_file).then_some(self.fingerprint)
    }

    pub fn list_excluded_paths(&self) -> Vec<ExcludedPath> {
        self.excluded_paths
            .iter()
            .map(|(path, reason)| ExcludedPath { path: path.clone(), reason: reason.clone() })
            .collect()
    }

    /// Adds the files that the repository at or above `directory` tracks although they are ignored.
    fn add_tracked_files(&mut self, directory: &Path) -> Result<()> {
        let listed = match list_tracked_paths(directory) {
            Err(WorkspaceError::Git(_)) => {
                self.exclude_path(&directory.join(".git"), ExclusionReason::UnreadableRepository);
                return Ok(());
            }
            listed => listed?,
        };
        for record in git::split_records(&listed) {
            let path = directory.join(git::decode_path(record));
            if !self.files.contains(self.to_relative_path(&path).as_os_str()) && !path.is_dir() {
                let is_real = |parent: &Path| parent.canonicalize().is_ok_and(|real| real == parent);
                if self.view.is_hidden(&path) {
                    continue;
                }
                if path.parent().is_some_and(is_real) {
                    self.add_file(&path)?;
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        // The file may have gone since it was listed.
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        let is_plainly_readable =
            metadata.is_symlink() || (metadata.uid() == self.user_id && metadata.mode() & 0o400 != 0);
        if !metadata.is_file() && !metadata.is_symlink() {
            self.exclude_path(path, ExclusionReason::NotRegularFile);
        } else if metadata.len() > MAX_FILE_BYTES {
            self.exclude_path(path, ExclusionReason::TooLarge { limit_mib: MAX_FILE_BYTES >> 20 });
        } else if !is_plainly_readable && rustix::fs::access(path, Access::READ_OK).is_err() {
            self.exclude_path(path, ExclusionReason::Unreadable);
        } else {
            self.files.insert(self.to_relative_path(path).into());
            self.update_fingerprint(path, &metadata);
            self.total_bytes += metadata.len();
            if self.total_bytes > MAX_TOTAL_BYTES {
                return Err(self.build_too_large_error(format!("{} GiB", MAX_TOTAL_BYTES >> 30)));
            }
        }
        Ok(())
    }

    fn update_fingerprint(&mut self, path: &Path, metadata: &Metadata) {
        let changed_at = Duration::new(metadata.ctime().max(0).cast_unsigned(), metadata.ctime_nsec() as u32);
        let timestamp_resolution = Duration::from_millis(if changed_at.subsec_nanos() == 0 { 2000 } else { 20 });
        self.has_recently_modified_file |= changed_at + timestamp_resolution > self.started_at;
        let mut hasher = DefaultHasher::new();
        (path.as_os_str(), changed_at, metadata.modified().ok(), metadata.len(), metadata.ino()).hash(&mut hasher);
        // A sum does not depend on the order of the walk.
        self.fingerprint = self.fingerprint.wrapping_add(hasher.finish());
    }

    fn exclude_path(&mut self, path: &Path, reason: ExclusionReason) {
        self.excluded_paths.entry(self.to_relative_path(path).to_owned()).or_insert(reason);
    }

    /// Slices bytes, since comparing components would be most of the work of a scan.
    fn to_relative_path<'p>(&self, path: &'p Path) -> &'p Path {
        let rest = &path.as_os_str().as_bytes()[self.view.root.as_os_str().len()..];
        git::decode_path(rest.strip_prefix(b"/").unwrap_or(rest))
    }

    fn build_too_large_error(&self, limit: String) -> WorkspaceError {
        WorkspaceError::TooLarge { workspace: self.view.root.clone(), limit }
    }
}

/// Returns the output of `git ls-files -z` in `directory`.
fn list_tracked_paths(directory: &Path) -> Result<Vec<u8>> {
    match Repository::open_directory(directory)
        .and_then(|repository| GitIndex::read_file(&repository.git_directory.join("index")))
    {
        Some(index) => Ok(index.paths),
        None => GitCommand::new(directory).run_process(&["-c", "safe.directory=*", "ls-files", "-z"], &[]),
    }
}
