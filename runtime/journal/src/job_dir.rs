//! A job's directory: its paths and its lock.

use std::{
    cmp::Ordering,
    fs::{self, File, Permissions, TryLockError},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    error::JournalError,
    private::{PRIVATE_DIRECTORY_MODE, build_private_file_options},
    reader::Reader,
    spec::JobSpec,
};

/// Each entry is named by a job's id, and is its directory or a link to it.
pub(crate) const JOBS_DIRECTORY: &str = ".forkcast/jobs";
/// The content of a job's `.gitignore`. It also marks the directory as created for the job.
pub(crate) const JOB_GITIGNORE: &str = "# A forkcast job\n*\n";

/// A job's directory. Two values are equal if their paths are, however they were found.
#[derive(Clone, Debug)]
pub struct JobDir(PathBuf, JobDirOrigin);

/// How a job was found, which decides the project that it acts on.
#[derive(Clone, Debug, Default)]
struct JobDirOrigin {
    /// The project that the command runs in.
    project: Option<PathBuf>,
    /// Its entry in `.forkcast/jobs`, if the job was found there and not by its path.
    list_entry: Option<PathBuf>,
}

impl PartialEq for JobDir {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for JobDir {}

impl PartialOrd for JobDir {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for JobDir {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

/// Held by the one process that writes the job.
pub struct JobLock(#[expect(dead_code, reason = "closing it unlocks")] File);

impl JobDir {
    pub fn from_path(path: PathBuf) -> Self {
        Self(path, JobDirOrigin::default())
    }

    pub(crate) fn with_project(self, project: &Path) -> Self {
        Self(self.0, JobDirOrigin { project: Some(project.into()), list_entry: None })
    }

    pub(crate) fn with_list_entry(self, project: &Path, id: &str) -> Self {
        Self(
            self.0,
            JobDirOrigin { project: Some(project.into()), list_entry: Some(project.join(JOBS_DIRECTORY).join(id)) },
        )
    }

    pub(crate) fn into_canonical(self) -> Result<Self, JournalError> {
        Ok(Self(self.0.canonicalize().map_err(JournalError::map_io_error(&self.0))?, self.1))
    }

    pub(crate) fn get_project(&self) -> Option<&Path> {
        self.1.project.as_deref()
    }

    pub(crate) fn get_list_entry(&self) -> Option<&Path> {
        self.1.list_entry.as_deref()
    }

    /// Fails if the directory has an entry with one of `names`, which a new job would write over.
    pub fn require_absent(&self, names: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<(), JournalError> {
        let existing = names.into_iter().map(|name| self.0.join(name)).find(|path| path.symlink_metadata().is_ok());
        existing.map_or(Ok(()), |path| Err(JournalError::PathConflict(path)))
    }

    pub(crate) fn is_created_for_job(&self) -> bool {
        fs::read_to_string(self.0.join(".gitignore")).is_ok_and(|text| text == JOB_GITIGNORE)
    }

    /// Sets a directory that was made for the job to mode 0700. That fails on another user's, such as a mount point.
    pub fn set_private_permissions(&self) {
        if self.is_created_for_job() {
            fs::set_permissions(&self.0, Permissions::from_mode(PRIVATE_DIRECTORY_MODE)).ok();
        }
    }

    /// The job's spec as the journal has it. [`Self::read_spec`] maps its paths.
    pub(crate) fn read_recorded_spec(&self) -> Result<JobSpec, JournalError> {
        Reader::open(&self.get_journal_path())?.read_spec()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn get_journal_path(&self) -> PathBuf {
        self.0.join("journal.jsonl")
    }

    pub(crate) fn get_snapshots_path(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    /// Returns the path of the git store of workspace snapshots.
    pub fn get_store_path(&self) -> PathBuf {
        self.0.join("store")
    }

    /// Returns the directory with the `[workspace] copy` files, as they were when the job started.
    pub fn get_copied_files_directory(&self) -> PathBuf {
        self.0.join("workspace.extras")
    }

    /// Returns the directory for the stage directories and `workspace` of the run `run_name`.
    pub fn get_twin_directory(&self, run_name: &str) -> PathBuf {
        self.0.join("twins").join(run_name)
    }

    /// Takes the job's exclusive lock. Fails with `Busy` if another process holds it.
    pub fn acquire_lock(&self) -> Result<JobLock, JournalError> {
        let path = self.0.join("lock");
        let file = build_private_file_options().append(true).open(&path).map_err(JournalError::map_io_error(&path))?;
        // `is_live` in another process holds the lock for an instant.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => return Ok(JobLock(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(cause)) => return Err(JournalError::map_io_error(&path)(cause)),
            }
        }
        Err(JournalError::Busy(self.0.clone()))
    }

    /// Whether a process holds the job's lock.
    pub fn is_live(&self) -> bool {
        File::open(self.0.join("lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
