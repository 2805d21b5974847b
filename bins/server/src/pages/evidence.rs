//! The routes of the pages that show a truncated text or diff in full, and of the labelling page.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Query},
    response::Response,
    routing::get,
};
use forkcast_journal::RunId;
use forkcast_report::{LabelSample, read_stored_labels};
use serde::Deserialize;

use super::respond_with_job_page;
use crate::{
    ServerState, StateExtractor,
    api_error::ApiError,
    view::{labels::LabellingView, tabs},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct TextQuery {
    /// The end of the page of the run's journal lines that holds the text.
    line_end: usize,
}

#[derive(Deserialize)]
struct LabelsQuery {
    /// The size of the sample.
    cases: Option<usize>,
}

pub fn build_router() -> Router<Arc<ServerState>> {
    Router::new()
        .route("/jobs/{id}/labels", get(show_labels))
        .route("/jobs/{id}/runs/{run}/texts/{fingerprint}", get(show_whole_text))
        .route("/jobs/{id}/runs/{run}/changes", get(show_whole_diff))
}

async fn show_labels(app: StateExtractor, Path(id): Path<String>, Query(query): Query<LabelsQuery>) -> Response {
    respond_with_job_page(app, id, move |_, _, context| {
        let sample = LabelSample::from_result(context.job, context.result)?;
        let view = LabellingView { context, sample, labels: read_stored_labels(&context.job.dir)? };
        Ok(tabs::render_labels_tab(&view, query.cases)?)
    })
    .await
}

async fn show_whole_text(
    app: StateExtractor,
    Path((id, run, fingerprint)): Path<(String, u32, String)>,
    Query(query): Query<TextQuery>,
) -> Response {
    respond_with_job_page(app, id, move |_, snapshot, context| {
        let page = tabs::render_whole_text_page(context, snapshot.get_run(RunId(run))?, &fingerprint, query.line_end)?;
        page.ok_or_else(|| ApiError::new_not_found("the run has no such text"))
    })
    .await
}

async fn show_whole_diff(app: StateExtractor, Path((id, run)): Path<(String, u32)>) -> Response {
    respond_with_job_page(app, id, move |_, snapshot, context| {
        Ok(tabs::render_whole_diff_page(context, snapshot.get_run(RunId(run))?)?)
    })
    .await
}
