//! Cancels and resumes a job, whichever process runs it.

use std::sync::Arc;

use forkcast_journal::JobStatus;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    requests::Budget,
    responses::{CancelledJob, JsonResult, StartedJob, respond_with_json},
    route::{EmptyRequest, PathParams},
};
use crate::{
    ServerState,
    api_error::{ApiError, ApiErrorKind},
    managed_jobs::ResumeSettings,
    run_blocking,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    /// New totals, which include what the job has spent.
    #[serde(default)]
    budget: Budget,
    /// Continue the job even if the server has other environment variables than the job last ran with.
    #[serde(default)]
    accept_environment: bool,
}

pub async fn cancel_job(app: Arc<ServerState>, path_params: PathParams, _: EmptyRequest) -> JsonResult<CancelledJob> {
    run_blocking(move || {
        let dir = app.find_job(&path_params.id)?;
        forkcast_actors::cancel_job(&dir)?;
        let job = dir.read_summary()?;
        respond_with_json(&CancelledJob { id: job.id, status: job.status })
    })
    .await
}

pub async fn resume_job(
    app: Arc<ServerState>,
    path_params: PathParams,
    request: ResumeRequest,
) -> JsonResult<StartedJob> {
    let dir = app.find_job(&path_params.id)?;
    let settings =
        ResumeSettings { caps: request.budget.into_caps()?, accepts_environment: request.accept_environment };
    let (shared_app, job_dir) = (app.clone(), dir.clone());
    if run_blocking(move || Ok(shared_app.job_cache.get_current_snapshot(&job_dir)?.result.status)).await?
        == JobStatus::Running
    {
        return Err(ApiError::new(ApiErrorKind::JobRunning, "the job is running already"));
    }
    respond_with_json(&StartedJob { id: app.resume_job(dir, settings).await? })
}
