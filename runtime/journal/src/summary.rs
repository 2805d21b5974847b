//! The summary of a job that listings read.

use std::{fs, path::PathBuf};

use forkcast_core::Caps;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobDir, JobKind, JobSpec, JobState, JobStatus, JournalError, Params, Spend, StoredJob, replace_json};

/// The contents of `summary.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: String,
    pub kind: JobKind,
    pub name: String,
    pub status: JobStatus,
    pub started_at: u64,
    /// Includes `in_doubt`.
    pub paid: Spend,
    pub in_doubt: Spend,
    pub caps: Caps,
    pub finished_runs: usize,
    pub runs: usize,
    /// `None` in a summary that an earlier release saved.
    pub details: Option<JobDetails>,
}

/// What distinguishes a job from others of the same name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobDetails {
    pub dry_run: bool,
    pub is_bisect: bool,
    /// See [`JobState::shared_params`].
    pub params: Params,
    /// The program and its arguments. Empty unless the job runs a program.
    pub command: Vec<String>,
    /// The questions whose answers the job has not read.
    pub question_count: usize,
    /// Set when a comparison finishes.
    pub verdict: Option<VerdictSummary>,
}

/// The leading verdict of a finished comparison, on its primary score.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VerdictSummary {
    /// `better`, `no worse`, `worse` or `undecided`.
    pub label: String,
    /// The verdict as a sentence, without its figures.
    pub claim: String,
    /// The figures.
    pub evidence: String,
    /// The message of each caveat.
    pub caveats: Vec<String>,
    /// The number of other twins that have a verdict.
    pub other_count: usize,
}

impl JobSummary {
    pub fn from_state(spec: &JobSpec, state: &JobState) -> Self {
        Self {
            id: spec.id.clone(),
            kind: spec.kind,
            name: spec.name.clone(),
            status: state.stop.as_ref().map_or(JobStatus::Running, |stop| stop.status),
            started_at: state.started_at,
            paid: state.paid,
            in_doubt: state.in_doubt,
            caps: state.budget.caps,
            finished_runs: state.finished_runs,
            runs: state.run_set.count_runs(),
            details: Some(JobDetails {
                dry_run: spec.dry_run,
                is_bisect: spec.bisect.is_some(),
                params: state.shared_params.clone(),
                command: spec.program.as_ref().map(|program| program.command.clone()).unwrap_or_default(),
                question_count: state.questions.len(),
                verdict: None,
            }),
        }
    }
}

impl JobDir {
    /// Returns the path of the file that [`Self::save_summary`] replaces.
    pub fn get_summary_path(&self) -> PathBuf {
        self.path().join("summary.json")
    }

    /// Reads `summary.json` and never the journal. After a crash, it lacks up to a second of work.
    pub fn read_saved_summary(&self) -> Option<JobSummary> {
        serde_json::from_slice(&fs::read(self.get_summary_path()).ok()?).ok()
    }

    /// Reads `summary.json`, or rebuilds the summary from the journal if the file is missing or stale.
    pub fn read_summary(&self) -> Result<JobSummary, JournalError> {
        let saved = self.read_saved_summary();
        // A killed job's summary lacks its last calls.
        if let Some(summary) = saved.filter(|summary| summary.status != JobStatus::Running || self.is_live()) {
            return Ok(summary);
        }
        let job = StoredJob::open_job(self.clone())?;
        let mut summary = JobSummary { status: job.get_status(), ..JobSummary::from_state(&job.spec, &job.state) };
        if summary.status != JobStatus::Running {
            summary.paid += job.state.reserved;
            summary.in_doubt += job.state.reserved;
        }
        Ok(summary)
    }

    pub fn save_summary(&self, summary: &JobSummary) -> Result<(), JournalError> {
        replace_json(&self.get_summary_path(), summary)
    }
}
