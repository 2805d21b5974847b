//! The HTML routes. Each handler loads its page's data and passes it to `view`.

mod evidence;
mod forms;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Query, State},
    http::{Uri, header::CONTENT_TYPE},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use forkcast_journal::{JobKind, RunId};
use serde::Deserialize;

use crate::{
    ServerState, StateExtractor,
    api_error::ApiError,
    assets::ASSETS,
    clusters::query_clusters,
    job_cache::JobSnapshot,
    run_blocking,
    view::{ViewContext, job, jobs, jobs::JobListQuery, program, site, tabs, workers},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageQuery {
    page: usize,
    /// Whether to include cases on which the twins agree.
    all: bool,
}

pub fn build_router() -> Router<Arc<ServerState>> {
    let pages = Router::new()
        .route("/", get(show_job_list))
        .route("/session", get(get_session_key))
        .route("/cluster", get(show_cluster))
        .route("/new", get(forms::show_run_form))
        .route("/jobs/{id}", get(show_overview))
        .route("/jobs/{id}/cases", get(show_cases))
        .route("/jobs/{id}/runs", get(show_runs))
        .merge(evidence::build_router())
        .route("/jobs/{id}/runs/{run}", get(show_run))
        .route("/jobs/{id}/runs/{run}/calls", get(show_calls))
        .route("/jobs/{id}/runs/{run}/fork", get(forms::show_fork_form))
        .route("/jobs/{id}/runs/{run}/reply", get(forms::show_reply_form))
        .route("/jobs/{id}/runs/{run}/bisect", get(forms::show_bisect_form));
    ASSETS
        .iter()
        .fold(pages, |pages, asset| pages.route(asset.path, get(([(CONTENT_TYPE, asset.media_type)], asset.text))))
}

async fn get_session_key(State(app): StateExtractor) -> String {
    app.guard.get_session_key().to_owned()
}

async fn respond_with_page(
    State(app): StateExtractor,
    render: impl FnOnce(&ServerState) -> Result<String, ApiError> + Send + 'static,
) -> Response {
    match run_blocking(move || render(&app)).await {
        Ok(page) => Html(page).into_response(),
        Err(error) => (error.status, Html(site::render_error_page(&error.report.error))).into_response(),
    }
}

/// Calls `render` with a snapshot of job `id`. The first request for a large job gets its summary instead, in a page that
/// requests itself again.
pub(crate) async fn respond_with_job_page(
    app: StateExtractor,
    id: String,
    render: impl FnOnce(&ServerState, &JobSnapshot, ViewContext) -> Result<String, ApiError> + Send + 'static,
) -> Response {
    respond_with_page(app, move |app| {
        let dir = app.find_job(&id)?;
        if let Some(overview) = app.job_cache.take_preview(&dir)? {
            return Ok(job::render_preview_page(&overview));
        }
        let snapshot = app.job_cache.get_recent_snapshot(&dir)?;
        let job_url = format!("/jobs/{}", snapshot.result.job);
        render(app, &snapshot, ViewContext { job: &snapshot.job, result: &snapshot.result, job_url: Some(&job_url) })
    })
    .await
}

async fn show_job_list(app: StateExtractor, uri: Uri, Query(query): Query<JobListQuery>) -> Response {
    respond_with_page(app, move |app| {
        let jobs = app.job_index.search_jobs(&app.project, &query.search, query.status);
        app.job_cache.preload_jobs(jobs.iter().map(|job| &job.dir));
        Ok(jobs::render_job_list(&app.project, &jobs, &query, uri.query().unwrap_or_default()))
    })
    .await
}

async fn show_cluster(app: StateExtractor) -> Response {
    let clusters = query_clusters(app.0.clone()).await;
    respond_with_page(app, |_| Ok(workers::render_workers_page(&clusters?))).await
}

fn render_run_with_partial_replies(
    app: &ServerState,
    snapshot: &JobSnapshot,
    context: ViewContext,
    run: RunId,
    page: usize,
) -> Result<String, ApiError> {
    let partial_replies = app.managed_jobs.with_partial_replies(&snapshot.result.job, |partial_replies| {
        let run_replies = partial_replies.iter().filter(|((caller, _), _)| *caller == Some(run));
        run_replies.map(|((_, key), text)| (key.clone(), text.clone())).collect::<Vec<_>>()
    });
    let secrets = forkcast_services::collect_secrets(&snapshot.job.spec);
    let partial_replies =
        partial_replies.into_iter().map(|(key, text)| (key, secrets.redact_shared_prefix(&text))).collect();
    Ok(tabs::render_run_page(context, snapshot.get_run(run)?, page, &partial_replies)?)
}

async fn show_overview(app: StateExtractor, Path(id): Path<String>, Query(query): Query<PageQuery>) -> Response {
    respond_with_job_page(app, id, move |app, snapshot, context| {
        match (context.result.kind, context.result.runs.first()) {
            (JobKind::Run, Some(only_run)) => {
                render_run_with_partial_replies(app, snapshot, context, only_run.id, query.page)
            }
            _ => Ok(tabs::render_overview_tab(context)?),
        }
    })
    .await
}

async fn show_cases(app: StateExtractor, Path(id): Path<String>, Query(query): Query<PageQuery>) -> Response {
    respond_with_job_page(app, id, move |_, _, context| Ok(tabs::render_cases_tab(context, query.all, query.page)?))
        .await
}

async fn show_runs(app: StateExtractor, Path(id): Path<String>, Query(query): Query<PageQuery>) -> Response {
    respond_with_job_page(app, id, move |_, _, context| Ok(tabs::render_runs_tab(context, query.page)?)).await
}

async fn show_run(
    app: StateExtractor,
    Path((id, run)): Path<(String, u32)>,
    Query(query): Query<PageQuery>,
) -> Response {
    respond_with_job_page(app, id, move |app, snapshot, context| {
        render_run_with_partial_replies(app, snapshot, context, RunId(run), query.page)
    })
    .await
}

async fn show_calls(
    app: StateExtractor,
    Path((id, run)): Path<(String, u32)>,
    Query(query): Query<PageQuery>,
) -> Response {
    respond_with_job_page(app, id, move |_, snapshot, context| {
        Ok(program::render_calls_page(context, snapshot.get_run(RunId(run))?, query.page)?)
    })
    .await
}
