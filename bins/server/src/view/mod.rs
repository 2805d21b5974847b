//! Renders jobs as HTML. Maud escapes every value, so text from a model or a customer cannot inject markup.
//!
//! - `report`: the self-contained file. `job`: a job's heading.
//! - `comparison`, `chart`, `rounds`, `flows`: verdicts and charts.
//! - `bisect`: the searches of a bisect job, which replace the comparison.
//! - `cases`, `dialogue`, `changes`: a fork's shared history, and its twins side by side.
//! - `run`, `graph`, `trace`: one run's graph and steps. `program`: a recorded program's timeline.
//! - `site`, `jobs`, `tabs`, `forms`, `labels`, `workers`: pages that only the server shows.
//! - `components`: shared HTML components. `advice`: forkcast's messages, without their command-line advice.

mod advice;
mod bisect;
mod cases;
mod changes;
mod chart;
mod comparison;
mod components;
mod dialogue;
mod flows;
pub mod forms;
mod graph;
pub mod job;
pub mod jobs;
pub mod labels;
pub mod program;
mod report;
mod rounds;
mod run;
pub mod site;
pub mod tabs;
mod trace;
pub mod workers;

use forkcast_journal::{JournalError, RunId, StoredJob};
use forkcast_report::JobResult;
pub use graph::compile_run_pipeline;
use maud::Html;
pub use report::render_report;

pub const STYLE: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/job.css"),
    include_str!("../assets/timeline.css")
);

type RenderResult = Result<Html, JournalError>;

/// A snapshot of the job to render, and its URL if it is served.
#[derive(Clone, Copy)]
pub struct ViewContext<'a> {
    pub job: &'a StoredJob,
    pub result: &'a JobResult,
    /// The job's URL path on the server. `None` in the standalone report, which has no links or controls.
    pub job_url: Option<&'a str>,
}

impl<'a> ViewContext<'a> {
    fn build_run_url(&self, run: RunId) -> Option<String> {
        self.job_url.map(|job| format!("{job}/runs/{}", run.0))
    }

    fn get_primary_score(&self) -> Option<&'a forkcast_config::Score> {
        self.job.spec.twins.scores.first()
    }
}
