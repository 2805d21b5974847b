//! Read-only handlers.

use std::sync::Arc;

use axum::{
    extract::{Path, Query, State},
    http::header::CONTENT_TYPE,
    response::{Html, IntoResponse, Response},
};
use forkcast_graph::Context;
use forkcast_report::{Checkpoint, JobResult, OpenQuestion, load_run_state};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    responses::{JobList, JsonResult, ListedJob, respond_with_json},
    route::{EmptyRequest, PathParams},
};
use crate::{
    ServerState, StateExtractor,
    api_error::ApiError,
    auth::STANDALONE_POLICY,
    clusters::{ClusterStatus, query_clusters},
    job_cache::JobSnapshot,
    job_index::StatusFilter,
    run_blocking, view,
};

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobListQuery {
    /// Words that must all occur in a job's id, name, kind, parameters, command or verdict.
    search: String,
    status: StatusFilter,
    /// How many of the newest jobs to skip.
    offset: usize,
    limit: usize,
}

impl Default for JobListQuery {
    fn default() -> Self {
        Self { search: String::new(), status: StatusFilter::All, offset: 0, limit: 100 }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RunQuery {
    /// A run's or a twin's name. The default is the first run.
    run: Option<String>,
}

pub async fn list_jobs(app: Arc<ServerState>, _: PathParams, query: JobListQuery) -> JsonResult<JobList> {
    run_blocking(move || {
        let matching_jobs = app.job_index.search_jobs(&app.project, &query.search, query.status);
        let page_jobs = matching_jobs.iter().skip(query.offset).take(query.limit);
        let jobs = page_jobs.map(|job| ListedJob { id: job.id.clone(), listing: job.listing.clone() }).collect();
        respond_with_json(&JobList { jobs, total: matching_jobs.len() })
    })
    .await
}

pub async fn list_workers(app: Arc<ServerState>, _: PathParams, _: EmptyRequest) -> JsonResult<Vec<ClusterStatus>> {
    respond_with_json(&query_clusters(app).await?)
}

/// Calls `render` on the blocking thread pool with the current snapshot of job `id`.
async fn respond_with_snapshot<T: Send + 'static>(
    app: Arc<ServerState>,
    id: String,
    render: impl FnOnce(&JobSnapshot) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    run_blocking(move || render(&*app.job_cache.get_current_snapshot(&app.find_job(&id)?)?)).await
}

pub async fn get_result(app: Arc<ServerState>, path_params: PathParams, _: EmptyRequest) -> JsonResult<JobResult> {
    respond_with_snapshot(app, path_params.id, |snapshot| respond_with_json(&snapshot.result)).await
}

pub async fn list_questions(
    app: Arc<ServerState>,
    path_params: PathParams,
    _: EmptyRequest,
) -> JsonResult<Vec<OpenQuestion>> {
    respond_with_snapshot(app, path_params.id, |snapshot| respond_with_json(&snapshot.result.questions)).await
}

pub async fn get_checkpoint(app: Arc<ServerState>, path_params: PathParams, query: RunQuery) -> JsonResult<Checkpoint> {
    respond_with_snapshot(app, path_params.id, move |snapshot| {
        let run_state = load_run_state(&snapshot.job, snapshot.resolve_run(query.run.as_deref())?)?;
        respond_with_json(&Checkpoint::new(&run_state, snapshot.job.state.last_at))
    })
    .await
}

pub async fn get_context(app: Arc<ServerState>, path_params: PathParams, query: RunQuery) -> JsonResult<Context> {
    respond_with_snapshot(app, path_params.id, move |snapshot| {
        respond_with_json(&load_run_state(&snapshot.job, snapshot.resolve_run(query.run.as_deref())?)?.context)
    })
    .await
}

pub async fn get_graph(
    State(app): StateExtractor,
    Path(id): Path<String>,
    Query(query): Query<RunQuery>,
) -> Result<Response, ApiError> {
    respond_with_snapshot(app, id, move |snapshot| {
        let pipeline = view::compile_run_pipeline(&snapshot.job.spec, snapshot.resolve_run(query.run.as_deref())?);
        let graph = pipeline.ok_or_else(|| ApiError::new_not_found("the job has no pipeline to draw"))?.graph;
        Ok(([(CONTENT_TYPE, "image/svg+xml"), STANDALONE_POLICY], forkcast_graph::render_svg(&graph)).into_response())
    })
    .await
}

pub async fn get_report(State(app): StateExtractor, Path(id): Path<String>) -> Result<Response, ApiError> {
    respond_with_snapshot(app, id, |snapshot| {
        Ok(([STANDALONE_POLICY], Html(view::render_report(&snapshot.job, &snapshot.result)?)).into_response())
    })
    .await
}
