//! The job that a replay takes its results from.

use std::collections::HashMap;

use forkcast_core::{Request, Text};
use forkcast_journal::{CallIntent, JobDir, JournalError, ModelChoice, RunCoordinates, RunId, StoredJob};

/// The job given to `--replay`.
pub struct ReplayedJob {
    pub job: StoredJob,
    fork_indexes: HashMap<Text, usize>,
}

impl ReplayedJob {
    pub fn open_job(dir: JobDir) -> Result<Self, JournalError> {
        let job = StoredJob::open_job(dir)?;
        let forks = job.state.forks.iter().enumerate().map(|(index, fork)| (fork.id.clone(), index)).collect();
        Ok(Self { job, fork_indexes: forks })
    }

    /// Whether `request` equals `recorded_intent` apart from the model, where a resume changed the replayed job's
    /// models to `models`.
    pub fn differs_only_in_model(&self, asked: &CallIntent, request: &Request, models: &ModelChoice) -> bool {
        self.job.state.models_changed
            && self.job.spec.models == *models
            && Request { model: asked.model.clone(), ..request.clone() }.compute_digest() == asked.digest
    }

    pub fn find_matching_run(&self, fork: &str, twin: &str, repeat: usize) -> Option<RunId> {
        let spec = &self.job.spec;
        let twin = spec.twins.twins.iter().position(|candidate| *candidate.name == *twin)?;
        let place = RunCoordinates { fork: *self.fork_indexes.get(fork)?, repeat, twin };
        (repeat < spec.twins.repeats as usize).then(|| spec.get_run_id(place))
    }
}
