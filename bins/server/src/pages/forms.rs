//! The pages with a form that starts a job. Loading one starts nothing.

use axum::{
    extract::{Path, Query},
    response::Response,
};
use forkcast_journal::RunId;
use forkcast_tools::Secrets;
use serde::Deserialize;

use super::{respond_with_job_page, respond_with_page};
use crate::{
    ServerState, StateExtractor,
    api_error::ApiError,
    path_validator::PathValidator,
    view::forms::{self, ForkSource},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ForkQuery {
    /// The fork point: `NODE[@VISIT]`, or the number of a program's call.
    at: String,
}

#[derive(Deserialize)]
pub(super) struct ReplyQuery {
    /// The number of a program's call.
    at: usize,
}

pub(super) async fn show_run_form(app: StateExtractor) -> Response {
    respond_with_page(app, |app| Ok(forms::render_run_form(&find_pipeline_files(&app.project)))).await
}

pub(super) async fn show_fork_form(
    app: StateExtractor,
    Path(path): Path<(String, u32)>,
    Query(query): Query<ForkQuery>,
) -> Response {
    respond_with_form(app, path, move |source| Ok(forms::render_fork_form(source, &query.at))).await
}

pub(super) async fn show_reply_form(
    app: StateExtractor,
    Path(path): Path<(String, u32)>,
    Query(query): Query<ReplyQuery>,
) -> Response {
    respond_with_form(app, path, move |source| {
        let calls = source.context.job.read_program_calls(source.run.id)?;
        let mut numbered_calls = calls.iter().filter(|call| call.is_numbered());
        let call = query.at.checked_sub(1).and_then(|index| numbered_calls.nth(index));
        let call = call.ok_or_else(|| ApiError::new_not_found("the run has no such call"))?;
        Ok(forms::render_reply_form(source, query.at, call))
    })
    .await
}

pub(super) async fn show_bisect_form(app: StateExtractor, Path(path): Path<(String, u32)>) -> Response {
    respond_with_form(app, path, |source| Ok(forms::render_bisect_form(source))).await
}

/// Calls `render` with the run that the job id and run id in the path name.
async fn respond_with_form(
    app: StateExtractor,
    (id, run): (String, u32),
    render: impl FnOnce(ForkSource) -> Result<String, ApiError> + Send + 'static,
) -> Response {
    respond_with_job_page(app, id, move |app, snapshot, context| {
        let project_twins = read_project_twins(app);
        render(ForkSource { context, run: snapshot.get_run(RunId(run))?, project_twins: project_twins.as_deref() })
    })
    .await
}

/// Returns the project's twins.toml, unless it contains a secret: pages are redacted, so a form would submit other text.
fn read_project_twins(app: &ServerState) -> Option<forkcast_core::Text> {
    let text = PathValidator::new(&app.project).read_file("twins.toml").ok();
    text.filter(|text| *Secrets::from_environment().redact_shared_text(text) == **text)
}

/// Lists the `.dot` files in `project` and its direct subdirectories, as form suggestions.
fn find_pipeline_files(project: &std::path::Path) -> Vec<String> {
    const MAX_ENTRIES: usize = 200;
    let list_entries = |directory: &std::path::Path| {
        let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
        entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')).take(MAX_ENTRIES)
    };
    let subdirectories = list_entries(project).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let paths = list_entries(project)
        .chain(subdirectories.flat_map(|directory| list_entries(&directory.path())))
        .map(|entry| entry.path());
    let mut names: Vec<String> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "dot"))
        .filter_map(|path| Some(path.strip_prefix(project).ok()?.to_str()?.into()))
        .collect();
    names.sort();
    names
}
