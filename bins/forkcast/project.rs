//! Finds the project and its jobs. The project is the current directory.

use std::path::PathBuf;

use forkcast_journal::{JobDir, JobKind, StoredJob};

use crate::error::{CommandError, Result};

pub fn get_project_directory() -> Result<PathBuf> {
    Ok(std::env::current_dir().map_err(CommandError::CurrentDirectory)?)
}

/// Resolves `job`, which is an id, a unique prefix of one, `last`, or a job's directory.
pub fn find_job(job: &str) -> Result<JobDir> {
    Ok(JobDir::find_job(&get_project_directory()?, job)?)
}

/// Like `find_job`, and also reads the job's state.
pub fn open_job(job: &str) -> Result<StoredJob> {
    Ok(StoredJob::open_job(find_job(job)?)?)
}

/// Like `open_job`, for the source of a fork. If `job` is `last`, no `run` is named, and the last job is itself a fork
/// with several runs, opens that fork's source.
pub fn open_fork_source(job: &str, run: Option<&str>) -> Result<StoredJob> {
    let opened = open_job(job)?;
    let is_last_fork =
        job == "last" && run.is_none() && opened.spec.kind != JobKind::Watch && opened.state.runs.len() != 1;
    match opened.spec.source.as_ref().filter(|_| is_last_fork) {
        Some(source) => open_job(source),
        None => Ok(opened),
    }
}
