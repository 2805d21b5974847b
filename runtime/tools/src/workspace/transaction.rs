//! Moves staged files into a directory so that all of them arrive or none does, even if the process is killed.
//!
//! New files are written to `.forkcast-stage/new`, and each file that they replace goes to `.forkcast-stage/old`.
//! Before the first change, a plan is saved. Which of its operations are done can be read from those two directories,
//! so any later process can complete it or roll it back.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use forkcast_core::{Durability, write_atomically};
use serde::{Deserialize, Serialize};

use super::{
    apply::{FileChanges, build_conflict_error, find_first_non_directory, is_file, list_files},
    error::{Result, wrap_io_error},
    git::is_safe_path,
};

/// In the directory itself, because a rename cannot cross file systems.
const STAGING_DIRECTORY: &str = ".forkcast-stage";
/// Hidden from agents and snapshots. It holds the plan and the backups.
const STATE_DIRECTORY: &str = ".forkcast";
const PLAN_FILE: &str = "transaction.json";
const NEW_FILES: &str = "new";
const OLD_FILES: &str = "old";
/// Empty directories that a file replaces, by the index of the operation.
const OLD_DIRECTORIES: &str = "directories";
/// The `git` of a killed process may go on writing staged files for a moment.
const REMOVAL_ATTEMPTS: usize = 50;
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Whose files a directory holds.
#[derive(Clone, Copy, PartialEq)]
pub enum DirectoryOwner {
    /// A twin's copy, which can be rebuilt. It needs no plan and no backup.
    Twin,
    /// The user's own.
    User,
}

/// What became of a transaction that a killed process left unfinished.
#[derive(Debug)]
pub struct TransactionRecovery {
    /// Why it was rolled back, if it could not be completed.
    pub rollback_cause: Option<String>,
    /// Paths that the user has changed since, and that were left as they are.
    pub skipped_paths: Vec<PathBuf>,
    /// The directory with the files that were replaced or removed.
    pub backup: Option<PathBuf>,
}

impl std::fmt::Display for TransactionRecovery {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let outcome = self.rollback_cause.as_ref().map_or("completed".into(), |cause| format!("rolled back ({cause})"));
        write!(formatter, "an interrupted adoption or undo was {outcome}")?;
        for path in &self.skipped_paths {
            write!(formatter, "; {} was changed since, and is left as it is", path.display())?;
        }
        self.backup.iter().try_for_each(|backup| write!(formatter, "; the replaced files are in {}", backup.display()))
    }
}

/// Excludes other threads and processes from changing `root` until it is dropped.
pub struct DirectoryLock {
    pub root: PathBuf,
    _directory: File,
}

impl DirectoryLock {
    pub fn acquire_lock(directory: &Path) -> Result<Self> {
        let root = directory.canonicalize().map_err(wrap_io_error(directory))?;
        let file = File::open(&root).map_err(wrap_io_error(&root))?;
        // Some network file systems cannot lock a directory. Creating the staging directory still fails for a second writer.
        file.lock().ok();
        Ok(Self { root, _directory: file })
    }
}

/// Detects a change to a file without reading it.
#[derive(PartialEq, Serialize, Deserialize)]
struct FileStamp {
    modified_seconds: i64,
    modified_nanoseconds: i64,
    size_bytes: u64,
}

impl FileStamp {
    fn from_path(root: &Path, path: &Path) -> Option<Self> {
        let metadata = root.join(path).symlink_metadata().ok().filter(|_| is_file(root, path))?;
        Some(Self {
            modified_seconds: metadata.mtime(),
            modified_nanoseconds: metadata.mtime_nsec(),
            size_bytes: metadata.len(),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct TransactionOperation {
    /// Not a `PathBuf`, which serde can write only if it is UTF-8.
    path: OsString,
    is_removal: bool,
    original: Option<FileStamp>,
}

#[derive(Serialize, Deserialize)]
struct TransactionPlan {
    /// Removals come first, because they may make room for a new file or directory.
    operations: Vec<TransactionOperation>,
    /// Outermost first.
    new_directories: Vec<OsString>,
}

pub struct FileTransaction<'a> {
    root: &'a Path,
    staging: PathBuf,
    plan: TransactionPlan,
}

impl<'a> FileTransaction<'a> {
    /// Changes nothing yet. `write_files` creates the directory that it is given, with the new files in it.
    pub fn prepare_changes(
        lock: &'a DirectoryLock,
        changes: &FileChanges,
        write_files: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let root = &*lock.root;
        let mut operations = Vec::new();
        let mut new_directories = BTreeSet::new();
        for (path, entry) in changes {
            let original = FileStamp::from_path(root, path);
            operations.push(TransactionOperation { path: path.into(), is_removal: entry.is_none(), original });
            let parents = path.ancestors().skip(1).filter(|_| entry.is_some());
            new_directories.extend(parents.take_while(|parent| !is_directory(&root.join(parent))));
        }
        operations.sort_by_key(|operation| !operation.is_removal);
        let plan =
            TransactionPlan { operations, new_directories: new_directories.into_iter().map(Into::into).collect() };

        let staging = root.join(STAGING_DIRECTORY);
        fs::remove_file(get_plan_path(root)).ok();
        DirBuilder::new().mode(0o700).create(&staging).map_err(wrap_io_error(&staging))?;
        let written = fs::write(staging.join(".gitignore"), "*\n").map_err(wrap_io_error(&staging));
        let written = written.and_then(|()| write_files(&staging.join(NEW_FILES)));
        written.inspect_err(|_| drop(remove_staging(root)))?;
        Ok(Self { root, staging, plan })
    }

    /// Applies every operation, or none. Returns the directory with the user's files that were replaced or removed.
    pub fn commit_changes(self, owner: DirectoryOwner) -> Result<Option<PathBuf>> {
        let saved = if owner == DirectoryOwner::User { self.save_plan() } else { Ok(()) };
        let error = match saved.and_then(|()| self.roll_forward()) {
            Ok(skipped_paths) if skipped_paths.is_empty() => {
                self.remove_empty_directories();
                return finish_transaction(self.root, owner);
            }
            Ok(skipped_paths) => build_conflict_error(skipped_paths),
            Err(error) => error,
        };
        if let Err(cause) = self.roll_back() {
            let message = format!("{error}; the old files stay here, because of: {cause}");
            return Err(wrap_io_error(&self.staging.join(OLD_FILES))(io::Error::other(message)));
        }
        finish_transaction(self.root, owner).and(Err(error))
    }

    fn save_plan(&self) -> Result<()> {
        let path = get_plan_path(self.root);
        let save = || {
            create_state_directory(self.root)?;
            write_atomically(&path, &serde_json::to_vec(&self.plan)?, Durability::PowerLoss)
        };
        save().map_err(wrap_io_error(&path))
    }

    /// Applies the operations that are not done yet. Returns the paths that it skipped because the user changed them.
    fn roll_forward(&self) -> Result<Vec<PathBuf>> {
        let mut skipped_paths = Vec::new();
        for (index, operation) in self.plan.operations.iter().enumerate() {
            let path = Path::new(&operation.path);
            if !self.apply_operation(index, operation).map_err(wrap_io_error(&self.root.join(path)))? {
                skipped_paths.push(path.into());
            }
        }
        Ok(skipped_paths)
    }

    /// Returns false, having changed nothing, if the user's file is not as the plan expects.
    fn apply_operation(&self, index: usize, operation: &TransactionOperation) -> io::Result<bool> {
        let path = Path::new(&operation.path);
        let target = self.root.join(path);
        let current = FileStamp::from_path(self.root, path);
        let is_done = if operation.is_removal { current.is_none() } else { !self.is_staged(NEW_FILES, path) };
        if is_done {
            return Ok(true);
        }
        let is_blocked = find_first_non_directory(self.root, path).is_some_and(|blocker| blocker != path);
        let replaces_directory = is_directory(&target);
        if is_blocked
            || (current.is_some() && current != operation.original)
            || (replaces_directory && list_files(&target).next().is_some())
        {
            return Ok(false);
        }
        if replaces_directory {
            move_path(&target, &self.get_old_directory(index))?;
        } else if current.is_some() && !self.is_staged(OLD_FILES, path) {
            if find_first_non_directory(&self.staging, &Path::new(OLD_FILES).join(path)).is_some() {
                return Err(io::ErrorKind::NotADirectory.into());
            }
            let old = self.staging.join(OLD_FILES).join(path);
            create_parent(&old)?;
            // A hard link keeps a file at the path until the rename replaces it atomically.
            if operation.is_removal || fs::hard_link(&target, &old).is_err() {
                fs::rename(&target, &old)?;
            }
        }
        if !operation.is_removal {
            move_path(&self.staging.join(NEW_FILES).join(path), &target)?;
        }
        Ok(true)
    }

    fn roll_back(&self) -> io::Result<()> {
        let paths = || self.plan.operations.iter().map(|operation| Path::new(&operation.path));
        for (operation, path) in self.plan.operations.iter().zip(paths()) {
            if !operation.is_removal && !self.is_staged(NEW_FILES, path) && is_file(self.root, path) {
                move_path(&self.root.join(path), &self.staging.join(NEW_FILES).join(path))?;
            }
        }
        for directory in self.plan.new_directories.iter().rev() {
            fs::remove_dir(self.root.join(directory)).ok();
        }
        for (index, path) in paths().enumerate().rev() {
            let target = self.root.join(path);
            let old = self.staging.join(OLD_FILES).join(path);
            if is_directory(&self.get_old_directory(index)) {
                move_path(&self.get_old_directory(index), &target)?;
            } else if self.is_staged(OLD_FILES, path) && find_first_non_directory(self.root, path).is_none() {
                move_path(&old, &target)?;
            }
        }
        Ok(())
    }

    fn remove_empty_directories(&self) {
        for operation in self.plan.operations.iter().filter(|operation| operation.is_removal) {
            let parents = Path::new(&operation.path).ancestors().skip(1).filter(|parent| *parent != Path::new(""));
            for parent in parents {
                if fs::remove_dir(self.root.join(parent)).is_err() {
                    break;
                }
            }
        }
    }

    fn is_staged(&self, directory: &str, path: &Path) -> bool {
        is_file(&self.staging, &Path::new(directory).join(path))
    }

    fn get_old_directory(&self, index: usize) -> PathBuf {
        self.staging.join(format!("{OLD_DIRECTORIES}-{index}"))
    }
}

/// Completes a transaction that a killed process left in `directory`, or rolls it back if it cannot be completed.
/// Returns `None` if there was none, or if it had changed nothing.
pub fn recover_transaction(directory: &Path) -> Result<Option<TransactionRecovery>> {
    if !is_directory(&directory.join(STAGING_DIRECTORY)) {
        return Ok(None);
    }
    recover_locked_directory(&DirectoryLock::acquire_lock(directory)?)
}

pub fn recover_locked_directory(lock: &DirectoryLock) -> Result<Option<TransactionRecovery>> {
    let root = &*lock.root;
    let staging = root.join(STAGING_DIRECTORY);
    if !is_directory(&staging) {
        return Ok(None);
    }
    let plan =
        fs::read(get_plan_path(root)).ok().and_then(|json| serde_json::from_slice::<TransactionPlan>(&json).ok());
    let is_safe = |plan: &TransactionPlan| {
        let paths = plan.operations.iter().map(|operation| &operation.path);
        paths.chain(&plan.new_directories).all(|path| is_safe_path(Path::new(path)))
    };
    let Some(plan) = plan.filter(is_safe) else {
        let rollback_cause = Some("its plan is missing, so compare your files with the replaced ones".to_owned());
        let backup = finish_transaction(root, DirectoryOwner::User)?;
        return Ok(backup.is_some().then(|| TransactionRecovery { rollback_cause, skipped_paths: Vec::new(), backup }));
    };
    let transaction = FileTransaction { root, staging, plan };
    let mut recovery = TransactionRecovery { rollback_cause: None, skipped_paths: Vec::new(), backup: None };
    match transaction.roll_forward() {
        Ok(skipped_paths) => {
            transaction.remove_empty_directories();
            recovery.skipped_paths = skipped_paths;
        }
        Err(error) => {
            transaction.roll_back().map_err(wrap_io_error(&transaction.staging))?;
            recovery.rollback_cause = Some(error.to_string());
            // Back up the new files, since the user may have edited one before the rollback.
            move_to_backup(root, NEW_FILES).map_err(wrap_io_error(root))?;
        }
    }
    recovery.backup = finish_transaction(root, DirectoryOwner::User)?;
    Ok(Some(recovery))
}

fn finish_transaction(root: &Path, owner: DirectoryOwner) -> Result<Option<PathBuf>> {
    let mut backup = None;
    if owner == DirectoryOwner::User {
        backup = move_to_backup(root, OLD_FILES).map_err(wrap_io_error(root))?;
        fs::remove_file(get_plan_path(root)).ok();
    }
    remove_staging(root).map(|()| backup)
}

/// Moves the staged directory `name` to where nothing deletes it, unless it has no files.
fn move_to_backup(root: &Path, name: &str) -> io::Result<Option<PathBuf>> {
    let staged = root.join(STAGING_DIRECTORY).join(name);
    if !is_directory(&staged) || list_files(&staged).next().is_none() {
        return Ok(None);
    }
    fs::set_permissions(&staged, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    let backup_name = format!("replaced-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
    let mut backup = create_state_directory(root)?.join(&backup_name);
    if fs::rename(&staged, &backup).is_err() {
        // The state directory is on another file system.
        let parent = root.join(format!("{STATE_DIRECTORY}-backups"));
        create_ignored_directory(&parent)?;
        backup = parent.join(backup_name);
        fs::rename(&staged, &backup)?;
    }
    Ok(Some(backup))
}

/// Deletes the staging directory with all that it holds.
pub fn remove_staging(root: &Path) -> Result<()> {
    let staging = root.join(STAGING_DIRECTORY);
    let mut attempt = 1;
    loop {
        match fs::remove_dir_all(&staging) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && attempt < REMOVAL_ATTEMPTS => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(wrap_io_error(&staging)(error)),
            _ => return Ok(()),
        }
        attempt += 1;
        std::thread::sleep(REMOVAL_RETRY_DELAY);
    }
}

fn get_plan_path(root: &Path) -> PathBuf {
    root.join(STATE_DIRECTORY).join(PLAN_FILE)
}

fn create_state_directory(root: &Path) -> io::Result<PathBuf> {
    let directory = root.join(STATE_DIRECTORY);
    create_ignored_directory(&directory).map(|()| directory)
}

fn create_ignored_directory(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let ignore_file = directory.join(".gitignore");
    if ignore_file.symlink_metadata().is_ok() { Ok(()) } else { fs::write(ignore_file, "*\n") }
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn move_path(from: &Path, to: &Path) -> io::Result<()> {
    create_parent(to)?;
    fs::rename(from, to)
}

#[cfg(test)]
mod tests {
    use super::{super::git::TreeEntry, *};

    const OLD_PATHS: [&str; 4] = ["a", "b", "d/e", "f"];
    /// `d` turns from a directory into a file, and `f` from a file into a directory.
    const NEW_PATHS: [&str; 4] = ["b", "c/new", "d", "f/g"];
    const OPERATION_COUNT: usize = 7;

    fn write_files(root: &Path, paths: [&str; 4], text: &str) {
        for path in paths.map(|path| root.join(path)) {
            create_parent(&path).unwrap();
            fs::write(path, text).unwrap();
        }
    }

    fn read_files(root: &Path) -> Vec<String> {
        let paths = list_files(root).filter(|path| !path.starts_with(root.join(STATE_DIRECTORY)));
        let format = |path: PathBuf| {
            format!("{}:{}", path.strip_prefix(root).unwrap().display(), fs::read_to_string(&path).unwrap())
        };
        paths.map(format).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A transaction that was interrupted after `done_count` operations.
    fn create_interrupted_transaction(lock: &DirectoryLock, done_count: usize) -> FileTransaction<'_> {
        write_files(&lock.root, OLD_PATHS, "old");
        let file = TreeEntry { mode: String::new(), id: String::new() };
        let mut changes: FileChanges = OLD_PATHS.map(|path| (path.into(), None)).into();
        changes.extend(NEW_PATHS.map(|path| (path.into(), Some(file.clone()))));
        let stage = |directory: &Path| {
            write_files(directory, NEW_PATHS, "new");
            Ok(())
        };
        let transaction = FileTransaction::prepare_changes(lock, &changes, stage).unwrap();
        assert_eq!(transaction.plan.operations.len(), OPERATION_COUNT);
        transaction.save_plan().unwrap();
        for (index, operation) in transaction.plan.operations.iter().enumerate().take(done_count) {
            assert!(transaction.apply_operation(index, operation).unwrap());
        }
        transaction
    }

    #[test]
    fn recovery_completes_a_transaction_from_every_point() {
        for done_count in 0..=OPERATION_COUNT {
            let root = tempfile::tempdir().unwrap();
            drop(create_interrupted_transaction(&DirectoryLock::acquire_lock(root.path()).unwrap(), done_count));
            let recovery = recover_transaction(root.path()).unwrap().unwrap();
            assert_eq!(read_files(root.path()), NEW_PATHS.map(|path| format!("{path}:new")), "{recovery}");
            assert_eq!(read_files(&recovery.backup.unwrap()), OLD_PATHS.map(|path| format!("{path}:old")));
            assert!(recover_transaction(root.path()).unwrap().is_none());
        }
    }

    #[test]
    fn rollback_restores_the_files_from_every_point() {
        for done_count in 0..=OPERATION_COUNT {
            let root = tempfile::tempdir().unwrap();
            let lock = DirectoryLock::acquire_lock(root.path()).unwrap();
            create_interrupted_transaction(&lock, done_count).roll_back().unwrap();
            assert_eq!(finish_transaction(&lock.root, DirectoryOwner::User).unwrap(), None);
            assert_eq!(read_files(root.path()), OLD_PATHS.map(|path| format!("{path}:old")));
            assert!(!root.path().join("c").exists());
        }
    }

    #[test]
    fn an_edit_is_kept_by_recovery_and_makes_a_commit_roll_back() {
        let root = tempfile::tempdir().unwrap();
        drop(create_interrupted_transaction(&DirectoryLock::acquire_lock(root.path()).unwrap(), 1));
        fs::write(root.path().join("b"), "edited").unwrap();
        assert_eq!(recover_transaction(root.path()).unwrap().unwrap().skipped_paths, [Path::new("b")]);
        assert_eq!(read_files(root.path()), ["b:edited", "c/new:new", "d:new", "f/g:new"]);

        let root = tempfile::tempdir().unwrap();
        let lock = DirectoryLock::acquire_lock(root.path()).unwrap();
        let transaction = create_interrupted_transaction(&lock, 0);
        fs::write(root.path().join("b"), "edited").unwrap();
        assert!(
            matches!(transaction.commit_changes(DirectoryOwner::User), Err(super::super::WorkspaceError::Conflict(paths)) if paths == ["b"])
        );
        assert_eq!(read_files(root.path()), ["a:old", "b:edited", "d/e:old", "f:old"]);
    }
}
