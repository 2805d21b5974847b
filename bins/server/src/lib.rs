//! The HTTP API, the pages and the HTML report.
//!
//! - `auth`: authentication. `path_validator`: which files a request may reference. `api_error`: errors.
//! - `api`: the JSON routes and their OpenAPI document. `pages`: the HTML routes.
//! - `view`: the templates, which pages and the report share. `assets`: their style sheets and script.
//! - `redaction`: masks secrets in responses. `error_response`: formats an error as JSON or as a page.
//! - `job_index`: the searchable list of jobs.
//! - `job_cache`: cached job snapshots. `managed_jobs`: the jobs that this process runs. `clusters`: brokers' workers.

mod api;
mod api_error;
mod assets;
mod auth;
mod clusters;
mod error_response;
mod job_cache;
mod job_index;
mod managed_jobs;
mod pages;
mod path_validator;
mod redaction;
mod view;

use std::{path::PathBuf, sync::Arc};

use api_error::ApiError;
pub use auth::{AuthGuard, InvalidTokenError};
use axum::{extract::DefaultBodyLimit, middleware, serve::ListenerExt};
use forkcast_actors::Brief;
use forkcast_journal::JobDir;
use tokio::net::TcpListener;
pub use view::render_report;

const MAX_BODY_BYTES: usize = 16 << 20;

/// The shared state of one project's server.
pub struct ServerState {
    /// The canonical path of the project directory.
    project: PathBuf,
    guard: AuthGuard,
    /// The broker's URL, including its password.
    broker: Option<String>,
    /// Reports a status line to the person who runs the server.
    log: fn(&str),
    job_cache: job_cache::JobCache,
    job_index: job_index::JobIndex,
    managed_jobs: managed_jobs::ManagedJobs,
}

type StateExtractor = axum::extract::State<Arc<ServerState>>;

impl ServerState {
    /// Creates the state for the canonical path `project`. `log` receives status lines.
    pub fn new(project: PathBuf, guard: AuthGuard, broker: Option<String>, log: fn(&str)) -> Arc<Self> {
        Arc::new(Self {
            project,
            guard,
            broker,
            log,
            job_cache: Default::default(),
            job_index: Default::default(),
            managed_jobs: Default::default(),
        })
    }

    /// Handles requests from `listener` until the future is dropped.
    pub async fn serve_requests(self: &Arc<Self>, listener: TcpListener) -> std::io::Result<()> {
        let routes = (api::build_router().merge(pages::build_router()))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::from_fn(error_response::format_error_response))
            .layer(middleware::map_response(redaction::redact_response))
            .layer(middleware::from_fn_with_state(self.clone(), auth::authorize_request))
            .with_state(self.clone());
        axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).await
    }

    fn build_brief(&self) -> Brief {
        Brief { project: self.project.clone(), ..Brief::default() }
    }

    /// Resolves `id` as the command line does, except that paths are not accepted.
    fn find_job(&self, id: &str) -> Result<JobDir, ApiError> {
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(ApiError::new_not_found("invalid job id: only ASCII letters, digits and `-` are allowed"));
        }
        Ok(JobDir::find_job(&self.project, id)?)
    }
}

/// Runs `work` on the blocking thread pool, so that reading and rendering do not delay running jobs.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await?
}
