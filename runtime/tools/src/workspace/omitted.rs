//! Saves and restores what a snapshot omits from a twin's copy: ignored, hidden and large files, empty directories
//! and `.git`.
//!
//! Only the difference from a [`Baseline`] is saved, because each copy runs `[workspace] setup` itself. It is a tree with
//! a manifest and one entry for each blob, so it moves between stores as a snapshot does.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::{
    derive,
    error::{Result, WorkspaceError, wrap_io_error},
    git::{self, SnapshotRepository, TreeEntry, TreeListing},
    regular_file::read_regular_file,
    scan::WorkspaceScan,
    snapshot::{compute_cache_name, open_view},
};

/// If the changed files are larger in total, only their metadata is saved.
const MAX_CHANGED_BYTES: u64 = 256 << 20;
/// If a new copy's omitted files are larger in total, only the content of those in `.git` is saved.
const MAX_BASELINE_BYTES: u64 = 8 << 20;
const MANIFEST_NAME: &str = "manifest";

/// A twin's copy, and how its omitted files are listed.
#[derive(Clone)]
pub struct TwinCopy {
    /// The copy's directory.
    pub root: PathBuf,
    /// As for [`super::SnapshotStore::take_snapshot`].
    pub hidden: Vec<PathBuf>,
    /// Whether to list the contents of directories with a `CACHEDIR.TAG`, which only a copy that can move needs.
    pub includes_caches: bool,
}

/// The omitted files of a copy before its run changed any.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    /// When the files were listed.
    pub created_at: SystemTime,
    items: Vec<(OsString, OmittedEntry)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum OmittedEntry {
    Directory,
    /// A directory whose contents are not listed.
    CacheDirectory,
    Link {
        target: OsString,
        is_relative_to_root: bool,
    },
    File {
        version: FileVersion,
        blob_id: Option<String>,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct FileVersion {
    size_bytes: u64,
    modified_at: SystemTime,
    mode: u32,
}

/// By relative path.
type OmittedEntryMap = BTreeMap<OsString, OmittedEntry>;

/// The difference from a baseline.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    changed: Vec<(OsString, OmittedEntry)>,
    removed: Vec<OsString>,
}

/// The last manifest of a copy, which spares the next save from reading unchanged files.
#[derive(Serialize, Deserialize)]
struct CachedManifest {
    tree: String,
    manifest: Manifest,
}

impl OmittedEntry {
    fn is_same_version(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { version, .. }, Self::File { version: other, .. }) => version == other,
            _ => self == other,
        }
    }

    fn get_size_bytes(&self) -> u64 {
        if let Self::File { version, .. } = self { version.size_bytes } else { 0 }
    }

    fn get_blob_id(&self) -> Option<&str> {
        if let Self::File { blob_id, .. } = self { blob_id.as_deref() } else { None }
    }
}

pub fn create_baseline(repository: &SnapshotRepository, copy: &TwinCopy) -> Result<Baseline> {
    let (root, items) = scan_items(repository, copy)?;
    let mut items = Vec::from_iter(items);
    let is_in = |path: &OsString, directory: &str| Path::new(path).starts_with(directory);
    let total_bytes: u64 =
        items.iter().filter(|(path, _)| !is_in(path, ".git")).map(|(_, item)| item.get_size_bytes()).sum();
    let to_store = items
        .iter_mut()
        .filter(|(path, _)| !is_in(path, ".git/objects") && (is_in(path, ".git") || total_bytes <= MAX_BASELINE_BYTES));
    store_blobs(repository, &root, to_store.filter(|(_, item)| item.get_size_bytes() <= MAX_BASELINE_BYTES))?;
    Ok(Baseline { created_at: SystemTime::now(), items })
}

/// Saves how the entries that `scan` omits differ from `baseline`. Returns the tree, or `None` if none differs.
pub fn save_changes(
    repository: &SnapshotRepository,
    copy: &TwinCopy,
    scan: &WorkspaceScan,
    baseline: &Baseline,
) -> Result<Option<String>> {
    let root = &scan.view.root;
    let mut items = list_items(copy, scan);
    let mut removed = Vec::new();
    for (path, original) in &baseline.items {
        match items.get(path) {
            Some(item) if original.is_same_version(item) => drop(items.remove(path)),
            Some(_) => {}
            None => removed.push(path.clone()),
        }
    }
    let mut manifest = Manifest { changed: items.into_iter().collect(), removed };
    if manifest.changed.is_empty() && manifest.removed.is_empty() {
        return Ok(None);
    }

    let cached = fs::read(get_cache_path(repository, root)).ok();
    if let Some(cached) = cached.and_then(|bytes| serde_json::from_slice::<CachedManifest>(&bytes).ok()) {
        let previous: BTreeMap<_, _> = cached.manifest.changed.iter().map(|(path, item)| (path, item)).collect();
        for (path, item) in &mut manifest.changed {
            if let Some(&old) = previous.get(path).filter(|old| old.is_same_version(item)) {
                item.clone_from(old);
            }
        }
        if manifest.changed == cached.manifest.changed && manifest.removed == cached.manifest.removed {
            return Ok(Some(cached.tree));
        }
    }
    if manifest.changed.iter().map(|(_, item)| item.get_size_bytes()).sum::<u64>() <= MAX_CHANGED_BYTES {
        store_blobs(repository, root, manifest.changed.iter_mut())?;
    }
    let mut listing = list_blobs(manifest.changed.iter().map(|(_, item)| item))?;
    let id =
        repository.build_git_command().run_for_object_id(&["hash-object", "-w", "--stdin"], &encode_json(&manifest))?;
    listing.insert(MANIFEST_NAME.into(), create_entry(&id));
    let tree = derive::write_tree(repository, &listing)?;
    cache_manifest(repository, root, &tree, manifest)?;
    Ok(Some(tree))
}

/// Makes the omitted files equal to `baseline` with the changes in `tree`. Fails with [`WorkspaceError::NotSaved`], before it
/// changes any, if it needs content that was not saved.
pub fn restore_changes(
    repository: &SnapshotRepository,
    copy: &TwinCopy,
    baseline: &Baseline,
    tree: Option<&str>,
) -> Result<()> {
    let mut manifest = tree.map(|tree| read_manifest(repository, tree)).transpose()?.unwrap_or_default();
    let (root, current) = scan_items(repository, copy)?;
    // `protect` takes any file that is no newer than the baseline for the output of `[workspace] setup`.
    for (_, item) in &mut manifest.changed {
        if let OmittedEntry::File { version, blob_id: Some(_) } = item {
            version.modified_at = version.modified_at.max(baseline.created_at + Duration::from_millis(1));
        }
    }
    let mut expected = OmittedEntryMap::from_iter(baseline.items.iter().cloned());
    for path in &manifest.removed {
        expected.remove(path);
    }
    expected.extend(manifest.changed.iter().cloned());

    let mut missing = expected.clone();
    missing.retain(|path, item| !current.get(path).is_some_and(|found| found.is_same_version(item)));
    let is_unsaved =
        |item: &OmittedEntry| matches!(item, OmittedEntry::CacheDirectory | OmittedEntry::File { blob_id: None, .. });
    if let Some((path, _)) = missing.iter().find(|(_, item)| is_unsaved(item)) {
        return Err(WorkspaceError::NotSaved(path.into()));
    }
    let scratch = repository.create_temp_directory()?;
    let blob_directory = scratch.path().join("blobs");
    let blobs = list_blobs(missing.values())?;
    if !blobs.is_empty() {
        repository.write_files(blobs.iter(), &blob_directory)?;
    }
    for (path, item) in current.iter().rev() {
        if missing.contains_key(path) || !expected.contains_key(path) {
            let path = root.join(path);
            let removed = match item {
                // It may have held a file of a snapshot when the manifest was saved.
                OmittedEntry::Directory if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) => Ok(()),
                OmittedEntry::Directory | OmittedEntry::CacheDirectory => fs::remove_dir_all(&path),
                _ => fs::remove_file(&path),
            };
            removed.map_err(wrap_io_error(&path))?;
        }
    }
    for (path, item) in &missing {
        write_item(&root, Path::new(path), item, &blob_directory).map_err(wrap_io_error(&root.join(path)))?;
    }
    tree.map_or(Ok(()), |tree| cache_manifest(repository, &root, tree, manifest))
}

/// Returns the real path of `copy`, and the result of [`list_items`] for a new scan.
fn scan_items(repository: &SnapshotRepository, copy: &TwinCopy) -> Result<(PathBuf, OmittedEntryMap)> {
    let view = open_view(repository, &copy.root, &copy.hidden)?;
    let items = list_items(copy, &WorkspaceScan::from_view(&view)?);
    Ok((view.root, items))
}

/// Returns each entry of `copy` that a snapshot of the files in `scan` does not restore.
fn list_items(copy: &TwinCopy, scan: &WorkspaceScan) -> OmittedEntryMap {
    let view = scan.view;
    let mut snapshot_paths = HashSet::new();
    for file in &scan.files {
        for path in Path::new(file).ancestors() {
            if !snapshot_paths.insert(path.as_os_str()) {
                break;
            }
        }
    }
    let mut items = OmittedEntryMap::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        // A parallel branch may remove an entry after it was listed.
        for entry in view.root.join(&directory).read_dir().into_iter().flatten().flatten() {
            let path = directory.join(entry.file_name());
            let is_in_snapshot = snapshot_paths.contains(path.as_os_str());
            let Ok(file_type) = entry.file_type() else { continue };
            let item = if file_type.is_dir() {
                if is_in_snapshot || copy.includes_caches || !entry.path().join("CACHEDIR.TAG").is_file() {
                    pending.push(path.clone());
                    OmittedEntry::Directory
                } else {
                    OmittedEntry::CacheDirectory
                }
            } else if is_in_snapshot {
                continue;
            } else if let Some(item) = read_item(&view.root, &entry) {
                item
            } else {
                continue;
            };
            if !is_in_snapshot {
                items.insert(path.into(), item);
            }
        }
    }
    items
}

/// `None` for a pipe, a socket, or an entry that no longer exists.
fn read_item(root: &Path, entry: &fs::DirEntry) -> Option<OmittedEntry> {
    let metadata = entry.metadata().ok()?;
    if metadata.is_symlink() {
        let target = fs::read_link(entry.path()).ok()?;
        let relative = target.strip_prefix(root).ok();
        return Some(OmittedEntry::Link {
            target: relative.unwrap_or(&target).into(),
            is_relative_to_root: relative.is_some(),
        });
    }
    let modified_at = metadata.modified().ok()?.max(SystemTime::UNIX_EPOCH);
    let version = FileVersion { size_bytes: metadata.len(), modified_at, mode: metadata.permissions().mode() & 0o777 };
    metadata.is_file().then_some(OmittedEntry::File { version, blob_id: None })
}

fn write_item(root: &Path, relative: &Path, item: &OmittedEntry, blob_directory: &Path) -> io::Result<()> {
    let path = root.join(relative);
    // A manifest can come from another machine.
    let is_inside = relative.components().all(|component| matches!(component, Component::Normal(_)))
        && !path.ancestors().take_while(|ancestor| *ancestor != root).any(Path::is_symlink);
    if !is_inside {
        return Err(io::Error::other("the path leaves the workspace"));
    }
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    match item {
        OmittedEntry::Directory | OmittedEntry::CacheDirectory => fs::create_dir_all(&path),
        OmittedEntry::Link { target, is_relative_to_root: true } => symlink(root.join(target), &path),
        OmittedEntry::Link { target, .. } => symlink(target, &path),
        OmittedEntry::File { version, blob_id } => {
            let mut file = File::create(&path)?;
            io::copy(&mut File::open(blob_directory.join(blob_id.as_deref().unwrap_or_default()))?, &mut file)?;
            file.set_permissions(Permissions::from_mode(version.mode & 0o777))?;
            file.set_modified(version.modified_at)
        }
    }
}

/// Stores each readable file of `items` that has no `blob_id`, and sets it.
fn store_blobs<'a>(
    repository: &SnapshotRepository,
    root: &Path,
    items: impl Iterator<Item = &'a mut (OsString, OmittedEntry)>,
) -> Result<()> {
    let mut stream = Vec::new();
    let mut blob_ids = Vec::new();
    for (path, item) in items {
        if let OmittedEntry::File { blob_id: blob_id @ None, .. } = item
            && let Ok(content) = read_regular_file(&root.join(path))
        {
            blob_ids.push(blob_id);
            let mark = blob_ids.len();
            stream.extend(format!("blob\nmark :{mark}\ndata {}\n", content.len()).bytes());
            stream.extend(content);
            stream.extend(format!("\nget-mark :{mark}\n").bytes());
        }
    }
    if !blob_ids.is_empty() {
        let output = git::decode_lossy(
            &repository.build_git_command().run_process(&["fast-import", "--quiet", "--depth=0"], &stream)?,
        );
        for (blob_id, line) in blob_ids.into_iter().zip(output.lines()) {
            *blob_id = Some(line.into());
        }
    }
    Ok(())
}

/// The blobs of `items`, each named by its id.
fn list_blobs<'a>(items: impl Iterator<Item = &'a OmittedEntry>) -> Result<TreeListing> {
    items
        .filter_map(OmittedEntry::get_blob_id)
        .map(|id| Ok((git::validate_object_id(id)?.into(), create_entry(id))))
        .collect()
}

fn create_entry(blob_id: &str) -> TreeEntry {
    TreeEntry { mode: "100644".into(), id: blob_id.into() }
}

fn read_manifest(repository: &SnapshotRepository, tree: &str) -> Result<Manifest> {
    let bytes = repository
        .build_git_command()
        .run_process(&["cat-file", "blob", &format!("{}:{MANIFEST_NAME}", git::validate_object_id(tree)?)], &[])?;
    serde_json::from_slice(&bytes)
        .map_err(|error| WorkspaceError::Git(format!("invalid manifest in tree {tree}: {error}")))
}

fn cache_manifest(repository: &SnapshotRepository, root: &Path, tree: &str, manifest: Manifest) -> Result<()> {
    let path = get_cache_path(repository, root);
    fs::write(&path, encode_json(&CachedManifest { tree: tree.into(), manifest })).map_err(wrap_io_error(&path))
}

fn get_cache_path(repository: &SnapshotRepository, root: &Path) -> PathBuf {
    repository.get_cache_path(&format!("{}.omitted", compute_cache_name(root)))
}

fn encode_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a manifest is plain data")
}
