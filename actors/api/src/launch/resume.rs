//! Continues a stopped job.

use forkcast_config::Settings;
use forkcast_engine::JobHandle;
use forkcast_journal::{
    Event, InboxMessage, JobDir, JobKind, JobSummary, JournalWriter, ModelChoice, Record, StoredJob,
};
use forkcast_services::{Options, chaos};
use futures::future::BoxFuture;

use super::{Brief, LaunchError, apply_current_endpoints, preflight, recover_files};
use crate::launch::prepared::PreparedJob;

/// Resumes the job in `dir`. Uses only these parts of `brief`: `project`, `caps` (as new totals) and, for a plain run,
/// `models`.
pub fn resume(dir: JobDir, brief: &Brief, options: Options) -> BoxFuture<'_, Result<JobHandle, LaunchError>> {
    Box::pin(reopen_and_spawn(dir, brief, options))
}

async fn reopen_and_spawn(dir: JobDir, brief: &Brief, options: Options) -> Result<JobHandle, LaunchError> {
    chaos::check_fail_point()?;
    let dir = dir.copy_if_shared()?;
    let lock = dir.acquire_lock()?;
    recover_files(&dir.read_spec()?.cwd)?;
    dir.set_private_permissions();
    let mut writer = JournalWriter::open_for_resume(&dir)?;
    let StoredJob { mut spec, state, .. } = StoredJob::from_state(dir.clone(), writer.state().clone())?;
    if spec.kind != JobKind::Run
        && brief.models != ModelChoice::default()
        && brief.models.clone().with_fallback(spec.models.clone()) != spec.models
    {
        return Err(LaunchError::InvalidOption(
            "changing the model of a comparison half-way would mix up its twins. Start a new one".into(),
        ));
    }
    apply_current_endpoints(&mut spec.settings, Settings::load_project(&brief.project)?);
    (spec.budget, spec.models) = (state.budget.with_caps(brief.caps), brief.models.clone().with_fallback(spec.models));
    let mut job = PreparedJob::new(spec, dir.clone(), options, Vec::new())?;
    if state.has_runs_left()
        || job.config.spec.kind == JobKind::Watch
        || state.stop.is_none_or(|stop| stop.status.is_resumable())
    {
        preflight::check_job(&job, &[]).await?;
        job.connect_workers().await?;
    }
    dir.discard_messages(|message| matches!(message, InboxMessage::Cancel));
    let resumed = Event::JobResumed {
        budget: job.config.spec.budget,
        models: job.config.spec.models.clone(),
        resumed_from: writer.resumed_from,
    };
    writer.append_record(&Record::from_job_event(resumed))?;
    writer.flush_records()?;
    dir.save_summary(&JobSummary::from_state(&job.config.spec, writer.state()))?;
    Ok(job.spawn_actors(writer, lock).await)
}
