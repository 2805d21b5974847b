//! Makes the paths that snapshots leave out, such as `.venv` and `node_modules`, appear in a twin's copy.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use super::{
    MAX_FILE_BYTES,
    apply::list_files,
    ignored_baseline::{IgnoredBaseline, is_dependency, is_dependency_root},
    ignored_originals::FILES_DIRECTORY,
};
use crate::{
    Secrets,
    hidden::{MAX_WORKSPACE_ENTRIES, WorkspaceView, is_private},
};

/// An ignored file up to this size is copied, so that the twin can write to it. A larger one is linked.
const MAX_COPIED_FILE_BYTES: u64 = 1 << 20;
/// The same limit for a database, which is opened for writing even by a program that only reads it.
const MAX_COPIED_DATABASE_BYTES: u64 = 64 << 20;
/// How the extensions of a database and of its `-wal` and `-journal` files start.
const DATABASE_EXTENSIONS: [&str; 3] = ["db", "sqlite", "duckdb"];
/// The limits on the data that is copied for a program, and again in [`IgnoredPathLinks::replace_with_copies`].
const MAX_DATA_ENTRIES: usize = 1000;
const MAX_DATA_BYTES: u64 = 16 << 20;

/// Lists the outermost ignored paths and the oversized files in `workspace`, relative to it, except hidden ones.
pub fn list_ignored_paths(workspace: &Path, hidden: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let view = WorkspaceView::new(workspace, hidden)?;
    let entries: Vec<_> = view.walk_visible_paths(&view.root, |_| {}).flatten().take(MAX_WORKSPACE_ENTRIES).collect();
    let visible_paths: HashSet<&Path> = entries.iter().map(ignore::DirEntry::path).collect();
    let mut ignored_paths = Vec::new();
    for directory in entries.iter().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_dir())) {
        for entry in directory.path().read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let is_saved = visible_paths.contains(&*path)
                && entry.metadata().is_ok_and(|metadata| metadata.len() <= MAX_FILE_BYTES);
            // Python would rebuild its caches, whose links would be read-only.
            let is_unneeded = [".git", "__pycache__"].iter().any(|name| entry.file_name() == *name);
            if !is_saved && !is_unneeded && !view.is_hidden_entry(&path) {
                ignored_paths.extend(path.strip_prefix(&view.root).map(Path::to_owned));
            }
        }
    }
    ignored_paths.sort();
    Ok(ignored_paths)
}

/// Lists the empty directories of `workspace` that git does not ignore, relative to it. No snapshot holds them.
pub fn list_empty_directories(workspace: &Path, hidden: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let view = WorkspaceView::new(workspace, hidden)?;
    let mut directories = Vec::new();
    for entry in view.walk_visible_paths(&view.root, |_| {}).flatten().take(MAX_WORKSPACE_ENTRIES) {
        let is_directory = entry.depth() > 0 && entry.file_type().is_some_and(|kind| kind.is_dir());
        if is_directory && entry.path().read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            directories.extend(entry.path().strip_prefix(&view.root).map(Path::to_owned));
        }
    }
    directories.sort();
    Ok(directories)
}

/// Where the ignored paths of a copy come from.
pub struct IgnoredPathSource<'a> {
    /// The user's directory.
    pub workspace: &'a Path,
    pub baseline: &'a IgnoredBaseline,
    /// The directory of `baseline`, with the initial content of the files that the recorded program changed.
    pub originals_directory: &'a Path,
    /// The directory from which `[workspace] copy` has supplied its paths.
    pub extras_directory: &'a Path,
    /// Whether the user's changes since the recording apply, as in a replay of the current code.
    pub keeps_user_changes: bool,
    /// A data file that is one of these paths, or that contains one of `secrets`, is never copied.
    pub hidden: &'a [PathBuf],
    pub secrets: &'a Secrets,
}

impl IgnoredPathSource<'_> {
    /// Returns the names to supply in the relative `directory`.
    fn list_names(&self, directory: &Path) -> BTreeSet<OsString> {
        let mut directories =
            vec![self.originals_directory.join(FILES_DIRECTORY).join(directory), self.extras_directory.join(directory)];
        let mut names = BTreeSet::new();
        match self.baseline.listings.get(directory).filter(|_| !self.keeps_user_changes) {
            Some(initial_names) => names.extend(initial_names.iter().map(OsString::from)),
            None => directories.push(self.workspace.join(directory)),
        }
        let entries = directories.iter().flat_map(|directory| directory.read_dir().into_iter().flatten().flatten());
        names.extend(entries.map(|entry| entry.file_name()));
        names.retain(|name| !is_private(&self.workspace.join(directory).join(name)));
        names
    }

    /// Returns the number of entries that the baseline lists below the relative `root`.
    fn count_data_entries(&self, root: &Path) -> usize {
        let listings = self.baseline.listings.range(root.to_path_buf()..);
        listings.take_while(|(directory, _)| directory.starts_with(root)).map(|(_, names)| names.len()).sum()
    }

    /// Whether the relative `path` is a file that is copied and not linked.
    fn is_copyable(&self, path: &Path, is_root: bool) -> bool {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let max_bytes = match DATABASE_EXTENSIONS.iter().any(|known| extension.starts_with(known)) {
            true => MAX_COPIED_DATABASE_BYTES,
            false if is_root => MAX_COPIED_FILE_BYTES,
            false => return false,
        };
        self.is_unchanged_file(path, max_bytes)
    }

    /// Whether the relative `path` is a regular file of at most `max_bytes` that is in the state that a copy needs.
    fn is_unchanged_file(&self, path: &Path, max_bytes: u64) -> bool {
        let target = self.workspace.join(path);
        // The sandbox sees an access to a changed file only through a link.
        (self.keeps_user_changes || !self.baseline.is_file_modified(&target))
            && target.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= max_bytes)
    }
}

/// Copies the files of small ignored directories, since `grep -r`, `find -type f` and `os.walk` skip links.
struct DataCopier {
    view: WorkspaceView,
    /// Whether the entries of the ignored directory that is being supplied fit the limit.
    is_enabled: bool,
    remaining_bytes: u64,
}

impl DataCopier {
    /// Copies the relative `path` to `destination`, with its modification time. Returns false if it must be linked.
    fn copy_file(&mut self, source: &IgnoredPathSource, path: &Path, destination: &Path) -> io::Result<bool> {
        let target = self.view.root.join(path);
        let is_hidden = |path: PathBuf| self.view.hidden.iter().any(|hidden| path.starts_with(hidden));
        if !self.is_enabled
            || !source.is_unchanged_file(path, self.remaining_bytes)
            || is_dependency(source.workspace, path)
            || target.canonicalize().ok().is_none_or(is_hidden)
        {
            return Ok(false);
        }
        let Ok(content) = fs::read(&target) else { return Ok(false) };
        if source.secrets.is_match(&String::from_utf8_lossy(&content)) {
            return Ok(false);
        }
        fs::copy(&target, destination)?;
        File::open(destination)?.set_modified(target.metadata()?.modified()?)?;
        self.remaining_bytes = self.remaining_bytes.saturating_sub(content.len() as u64);
        Ok(true)
    }
}

/// Differs once a file is modified or replaced.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    changed_at_seconds: i64,
    changed_at_nanoseconds: i64,
}

impl FileVersion {
    fn from_path(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        Ok(Self {
            inode: metadata.ino(),
            changed_at_seconds: metadata.ctime(),
            changed_at_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

/// The links from a copy to the user's ignored paths. They are removed on drop, so that no snapshot holds them and no
/// unsandboxed command writes through them.
#[derive(Default)]
pub struct IgnoredPathLinks {
    workspace: PathBuf,
    copy: PathBuf,
    /// Relative to both `workspace` and `copy`.
    linked_paths: Vec<PathBuf>,
    /// By absolute path: the copies that stand in for links. Those that are unmodified are removed on drop too.
    data_copies: BTreeMap<PathBuf, FileVersion>,
    /// The ignored directories, relative to `copy`, that have a link to data.
    pub link_directories: BTreeSet<PathBuf>,
    /// The user's paths that the links lead to or into.
    pub targets: Vec<PathBuf>,
}

impl IgnoredPathLinks {
    /// Supplies the relative `paths` to `copy`, in their initial state as far as `source` has it.
    pub fn create_links(source: &IgnoredPathSource, copy: &Path, paths: &[PathBuf]) -> io::Result<Self> {
        let mut created = Self {
            workspace: source.workspace.into(),
            copy: copy.into(),
            linked_paths: Vec::new(),
            data_copies: BTreeMap::new(),
            link_directories: BTreeSet::new(),
            targets: Vec::new(),
        };
        let view = WorkspaceView::new(source.workspace, source.hidden)?;
        let mut copier = DataCopier { view, is_enabled: false, remaining_bytes: MAX_DATA_BYTES };
        let mut remaining_entries = MAX_DATA_ENTRIES;
        for path in paths {
            let entry_count = source.count_data_entries(path);
            copier.is_enabled = (1..=remaining_entries).contains(&entry_count);
            if copier.is_enabled {
                remaining_entries -= entry_count;
            }
            let link_count = created.linked_paths.len();
            fs::create_dir_all(copy.join(path).parent().unwrap_or(copy))?;
            created.supply_path(source, &mut copier, path, true)?;
            if created.linked_paths.len() > link_count {
                created.targets.push(source.workspace.join(path));
            }
        }
        Ok(created)
    }

    fn supply_path(
        &mut self,
        source: &IgnoredPathSource,
        copier: &mut DataCopier,
        path: &Path,
        is_root: bool,
    ) -> io::Result<()> {
        let IgnoredPathSource { workspace, baseline, .. } = *source;
        let target = workspace.join(path);
        let destination = self.copy.join(path);
        let original = source.originals_directory.join(FILES_DIRECTORY).join(path);
        let is_changed_by_program = baseline.is_changed_by_program(workspace, path);
        let is_created_by_program = is_changed_by_program && baseline.had_path(path) == Some(false);

        // What the snapshot, `[workspace] setup` or `[workspace] copy` supplied stays, unless the program changed it.
        let is_outdated = is_changed_by_program && source.extras_directory.join(path).symlink_metadata().is_ok();
        let mut is_existing_directory = false;
        match destination.symlink_metadata() {
            Err(_) => {}
            Ok(metadata) if !metadata.is_dir() && (is_outdated || original.is_file()) => fs::remove_file(&destination)?,
            Ok(metadata) if !metadata.is_dir() || is_dependency_root(&destination) => return Ok(()),
            Ok(_) if is_outdated && is_created_by_program => fs::remove_dir_all(&destination)?,
            Ok(_) => is_existing_directory = true,
        }
        if is_created_by_program || (source.keeps_user_changes && !target.exists() && !original.exists()) {
            return Ok(());
        }

        let is_directory = target.is_dir() || baseline.listings.contains_key(path);
        let is_copied_directory = copier.is_enabled && baseline.listings.contains_key(path);
        if is_existing_directory || original.is_dir() || (is_root && is_directory) || is_copied_directory {
            // In a real directory the twin can create files, and a pattern such as `logs/` still matches it.
            fs::create_dir_all(&destination)?;
            for name in source.list_names(path) {
                self.supply_path(source, copier, &path.join(name), false)?;
            }
        } else if original.is_file() {
            fs::copy(&original, &destination)?;
        } else if source.is_copyable(path, is_root) {
            fs::copy(&target, &destination)?;
        } else if copier.copy_file(source, path, &destination)? {
            let version = FileVersion::from_path(&destination)?;
            self.data_copies.insert(destination, version);
        } else {
            // The user's own link may have another target by now.
            let initial_target = baseline.link_targets.get(path).filter(|_| !source.keeps_user_changes);
            match initial_target
                .filter(|initial| target.read_link().ok().as_ref() != Some(*initial))
                .zip(target.parent())
            {
                Some((initial, directory)) => symlink(directory.join(initial), &destination)?,
                None => symlink(&target, &destination)?,
            }
            self.linked_paths.push(path.to_owned());
            if !is_root && !is_dependency(workspace, path) {
                self.link_directories.extend(path.parent().map(Path::to_owned));
            }
        }
        Ok(())
    }

    /// Replaces the links to small data by copies, which unsandboxed commands can use after the links are removed.
    /// Dependencies, `hidden` paths and the relative paths that `is_outdated` accepts are left out.
    pub fn replace_with_copies(&mut self, hidden: &[PathBuf], is_outdated: impl Fn(&Path) -> bool) -> io::Result<()> {
        // Those commands need the existing copies too.
        self.data_copies.clear();
        let view = WorkspaceView::new(&self.workspace, hidden)?;
        let mut remaining_entries = MAX_DATA_ENTRIES;
        let mut remaining_bytes = MAX_DATA_BYTES;
        for path in self.linked_paths.iter().filter(|path| !is_dependency(&self.workspace, path)) {
            let link = self.copy.join(path);
            // The program may have replaced the link, or a directory above it.
            let has_real_parents = path.ancestors().skip(1).all(|parent| !self.copy.join(parent).is_symlink());
            if !has_real_parents || link.read_link().ok() != Some(self.workspace.join(path)) {
                continue;
            }
            let target = view.root.join(path);
            let mut entries = list_files(&target).filter(|file| !view.is_hidden(file));
            let files = Vec::from_iter(entries.by_ref().take(remaining_entries));
            let byte_count: u64 = files.iter().flat_map(|file| file.metadata()).map(|metadata| metadata.len()).sum();
            if entries.next().is_some() || byte_count > remaining_bytes {
                continue;
            }
            remaining_entries -= files.len();
            remaining_bytes -= byte_count;
            fs::remove_file(&link)?;
            for file in files.iter().filter(|file| file.is_file()) {
                let relative_path = file.strip_prefix(&view.root).unwrap_or(path);
                if !is_outdated(relative_path) {
                    let destination = self.copy.join(relative_path);
                    fs::create_dir_all(destination.parent().unwrap_or(&self.copy))?;
                    fs::copy(file, destination)?;
                }
            }
        }
        Ok(())
    }
}

impl Drop for IgnoredPathLinks {
    fn drop(&mut self) {
        for (path, version) in &self.data_copies {
            if FileVersion::from_path(path).is_ok_and(|current| current == *version) {
                fs::remove_file(path).ok();
            }
        }
        // The program may have replaced or removed a link.
        for link in self.linked_paths.iter().map(|path| self.copy.join(path)).filter(|link| link.is_symlink()) {
            fs::remove_file(link).ok();
        }
    }
}
