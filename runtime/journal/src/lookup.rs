//! A project's list of jobs, `.forkcast/jobs`, and the names that users give for jobs.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{
    JournalError,
    job_dir::{JOBS_DIRECTORY, JobDir},
};

/// The first line of every journal begins with its checksum and its format.
const SIGNATURE_BYTES: u64 = 64;

/// Whether `project` has an entry for the job `id`.
pub(crate) fn is_listed_in(project: &Path, id: &str) -> bool {
    project.join(JOBS_DIRECTORY).join(id).symlink_metadata().is_ok()
}

impl JobDir {
    /// Links a job stored elsewhere into the job list of `project`, so that `ls`, `last` and `id` find it. The job does
    /// not depend on the link.
    pub fn register_in_project(&self, project: &Path, id: &str) -> io::Result<()> {
        if is_listed_in(project, id) {
            return Ok(());
        }
        let jobs = project.join(JOBS_DIRECTORY);
        fs::create_dir_all(&jobs)?;
        let ignore_file = jobs.with_file_name(".gitignore");
        if ignore_file.symlink_metadata().is_err() {
            fs::write(ignore_file, "*\n")?;
        }
        // A relative link stays inside a copy of the project.
        let relative = self
            .path()
            .strip_prefix(project.canonicalize()?)
            .map(|relative_path| Path::new("../..").join(relative_path));
        let relative =
            relative.ok().filter(|target| jobs.join(target).canonicalize().is_ok_and(|real| real == self.path()));
        symlink(relative.as_deref().unwrap_or(self.path()), jobs.join(id))
    }

    /// The names in the project's job list, in no particular order. [`Self::find_by_id`] tells which are jobs.
    pub fn list_ids(project: &Path) -> Vec<String> {
        let entries = fs::read_dir(project.join(JOBS_DIRECTORY)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    /// The project's jobs with their ids, oldest first.
    pub fn list_jobs(project: &Path) -> Vec<(String, Self)> {
        let mut jobs = Vec::new();
        for id in Self::list_ids(project) {
            jobs.extend(Self::find_by_id(project, &id).map(|dir| (id, dir)));
        }
        jobs.sort();
        jobs
    }

    /// Finds the job that `job` names: an ID, a unique prefix of one, `last`, or a job's directory.
    pub fn find_job(project: &Path, job: &str) -> Result<Self, JournalError> {
        if job.trim().is_empty() {
            return Err(JournalError::NotFound("the job's name is empty. Give an id, `last` or a directory".into()));
        }
        let path = project.join(job);
        let by_path = Self::from_path(path.clone());
        let by_path = if by_path.contains_job() { Some(by_path.into_canonical()?.with_project(project)) } else { None };
        match (by_path, Self::find_listed_job(project, job)) {
            (Some(path_match), Ok(Some(listed))) if path_match != listed => Err(JournalError::Ambiguous(format!(
                "`{job}` is ambiguous: it is a job's directory, and also names the job in {}. Write `./{job}` for the \
                 directory, or the whole id",
                listed.path().display()
            ))),
            (Some(path_match), _) => Ok(path_match),
            (None, Ok(Some(_))) if path.exists() && job != "last" && !is_listed_in(project, job) => {
                Err(JournalError::Ambiguous(format!(
                    "`{job}` is ambiguous: it is a path that holds no job, and also the start of a job's id. Give more \
                     of the id"
                )))
            }
            (None, listed) => listed?.ok_or_else(|| {
                JournalError::NotFound(format!("there is no job `{job}` here. `forkcast ls` lists this project's jobs"))
            }),
        }
    }

    fn find_listed_job(project: &Path, job: &str) -> Result<Option<Self>, JournalError> {
        if job.contains('/') || job.starts_with('.') {
            return Ok(None);
        }
        let mut found = Self::find_by_id(project, job);
        if found.is_none() {
            let mut jobs = Self::list_jobs(project);
            jobs.retain(|(id, _)| job == "last" || id.starts_with(job));
            if jobs.len() > 1 && job != "last" {
                let message = format!("{} jobs begin with `{job}`. Give more of the id", jobs.len());
                return Err(JournalError::NotFound(message));
            }
            found = jobs.pop().map(|(_, dir)| dir);
        }
        found.map(Self::into_canonical).transpose()
    }

    /// Returns the job that the entry `id` of the job list of `project` leads to.
    pub fn find_by_id(project: &Path, id: &str) -> Option<Self> {
        let entry = project.join(JOBS_DIRECTORY).join(id);
        let Ok(target) = fs::read_link(&entry) else {
            return Some(Self::from_path(entry).with_list_entry(project, id))
                .filter(|dir| dir.get_journal_path().exists());
        };
        // Earlier releases wrote absolute links, which lead out of a copy of the project. Its own copy of the job is
        // at some suffix of the target.
        let suffixes = target.ancestors().filter_map(|ancestor| target.strip_prefix(ancestor).ok());
        let mut copies = suffixes.filter(|suffix| target.is_absolute() && suffix.is_relative());
        let copy =
            copies.find(|suffix| Self::from_path(project.join(suffix)).read_id().is_some_and(|found| found == id));
        let dir = Self::from_path(copy.map_or(entry, |suffix| project.join(suffix))).into_canonical().ok()?;
        // The directory may have been deleted by hand, and used again for another job.
        let is_same_job = dir.contains_job() && dir.read_id().is_none_or(|found| found == id);
        is_same_job.then(|| dir.with_list_entry(project, id))
    }

    /// Whether the directory has a journal that forkcast wrote, damaged or not, and not another file of that name.
    pub fn contains_job(&self) -> bool {
        let mut start = Vec::new();
        if File::open(self.get_journal_path())
            .and_then(|file| file.take(SIGNATURE_BYTES).read_to_end(&mut start))
            .is_err()
        {
            return self.is_created_for_job() && self.get_journal_path().exists();
        }
        let start = String::from_utf8_lossy(&start);
        (start.starts_with(r#"{"crc":""#) && start.contains(r#"","format":"#)) || self.is_created_for_job()
    }

    /// The job's id, from its summary or else its journal.
    pub(crate) fn read_id(&self) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct JobIdentity {
            id: String,
        }
        if !self.contains_job() {
            return None;
        }
        let summary = fs::read(self.path().join("summary.json")).ok();
        let identity = summary.and_then(|json| serde_json::from_slice::<JobIdentity>(&json).ok());
        identity.map(|identity| identity.id).or_else(|| Some(self.read_recorded_spec().ok()?.id))
    }

    /// The links in `project`'s list that lead to this job.
    pub(crate) fn find_links(&self, project: &Path) -> Vec<PathBuf> {
        let entries = Self::list_jobs(project).into_iter().filter(|(_, dir)| dir == self);
        entries.map(|(id, _)| project.join(JOBS_DIRECTORY).join(id)).filter(|entry| entry.is_symlink()).collect()
    }
}
