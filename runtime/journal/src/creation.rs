//! Chooses and creates the directory of a new job.

use std::{fs, path::Path};

use crate::{
    JournalError,
    inventory::list_reserved_names,
    job_dir::{JOB_GITIGNORE, JOBS_DIRECTORY, JobDir},
    relocation::canonicalize_existing_prefix,
};

impl JobDir {
    /// Returns the directory for a new job: `logs_root`, or else `.forkcast/jobs/<id>` in `project`.
    pub fn resolve_new_directory(project: &Path, id: &str, logs_root: Option<&Path>) -> Result<Self, JournalError> {
        let path = logs_root.map_or_else(|| project.join(JOBS_DIRECTORY).join(id), |root| project.join(root));
        let dir = Self::from_path(canonicalize_existing_prefix(
            &std::path::absolute(&path).map_err(JournalError::map_io_error(&path))?,
        ));
        if dir.contains_job() {
            return Err(JournalError::JobExists(dir.path().into()));
        }
        // The server writes a watch's first file before the job begins.
        if !dir.is_created_for_job() {
            dir.require_absent(list_reserved_names())?;
        }
        for outer in
            dir.path().ancestors().skip(1).map(|directory| Self::from_path(directory.into())).filter(Self::contains_job)
        {
            // A command in a twin's copy may start jobs of its own.
            if outer.owns_path(dir.path())? && !canonicalize_existing_prefix(project).starts_with(outer.path()) {
                return Err(JournalError::JobExists(outer.path().into()));
            }
        }
        Ok(dir)
    }

    /// Creates the directory, private and ignored by git, and returns whether it is new. A directory that holds the
    /// user's files is left unchanged, and only the job's own files in it are private.
    pub fn create_job(&self) -> Result<bool, JournalError> {
        let is_new = fs::read_dir(self.path()).map_or(true, |mut entries| entries.next().is_none());
        if is_new {
            let created =
                fs::create_dir_all(self.path()).and_then(|()| fs::write(self.path().join(".gitignore"), JOB_GITIGNORE));
            created
                .inspect_err(|_| self.remove_unstarted_job(true))
                .map_err(JournalError::map_io_error(self.path()))?;
        }
        self.set_private_permissions();
        Ok(is_new)
    }

    /// Deletes what a job that failed to start has written. `is_new` is the result of [`Self::create`].
    pub fn remove_unstarted_job(&self, is_new: bool) {
        if self.is_created_for_job() && !is_new {
            return;
        }
        for path in list_reserved_names().chain(is_new.then_some(".gitignore")).map(|name| self.path().join(name)) {
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).ok();
        }
        if is_new {
            fs::remove_dir(self.path()).ok();
        }
    }
}
