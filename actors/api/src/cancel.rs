//! Operations on a job from another process: cancelling it, and adopting a twin's files.

use std::time::{Duration, Instant};

use forkcast_journal::{
    Event, InboxMessage, JobDir, JobStatus, JobStop, JobSummary, JournalError, JournalWriter, Record, StoredJob,
};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);

/// Stops a live job and waits for it, or marks a stopped one as cancelled. Either can still be resumed.
pub fn cancel_job(dir: &JobDir) -> Result<(), JournalError> {
    if dir.is_live() {
        dir.post_message(&InboxMessage::Cancel)?;
        let requested_at = Instant::now();
        while dir.is_live() && requested_at.elapsed() < CANCEL_TIMEOUT {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    let _lock = dir.acquire_lock()?;
    let job = StoredJob::open_job(dir.clone())?;
    if job.state.stop.is_none_or(|stop| stop.status.is_resumable() && stop.status != JobStatus::Cancelled) {
        let mut writer = JournalWriter::open_journal(dir)?;
        // Record a resume first, so that the time since a crash does not count as working time.
        let resumed = Event::JobResumed {
            budget: job.state.budget,
            models: job.spec.models.clone(),
            resumed_from: job.state.resumed_from,
        };
        [resumed, Event::JobStopped(JobStop::new_cancelled())]
            .into_iter()
            .try_for_each(|event| writer.append_record(&Record::from_job_event(event)))?;
        writer.flush_records()?;
        writer.create_sync_function()?()?;
        dir.save_summary(&JobSummary::from_state(&job.spec, writer.state()))?;
    }
    Ok(())
}
