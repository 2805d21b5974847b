//! Paths of a run's directory and workspace.

use std::path::PathBuf;

use crate::{JobKind, JobSpec, RunId, job_dir::JobDir, stored_job::StoredJob};

/// Returns the directory for a run's stage directories and artifacts.
pub fn get_run_directory(dir: &JobDir, spec: &JobSpec, run: RunId) -> PathBuf {
    if spec.kind == JobKind::Run { dir.path().into() } else { dir.get_twin_directory(&spec.format_run_name(run)) }
}

/// Returns the path of a run's workspace. A twin's exists only once it has used files.
pub fn get_workspace_path(dir: &JobDir, spec: &JobSpec, run: RunId) -> PathBuf {
    if spec.kind == JobKind::Run { spec.cwd.clone() } else { get_run_directory(dir, spec, run).join("workspace") }
}

/// The present path of a twin's copy, and the path that it had when the job began, if that differs.
pub fn list_workspace_paths(job: &StoredJob, run: RunId) -> Vec<PathBuf> {
    let mut paths =
        Vec::from([&job.dir, &job.recorded_location.dir].map(|dir| get_workspace_path(dir, &job.spec, run)));
    paths.dedup();
    paths
}
