use std::path::PathBuf;

use forkcast_journal::JobDir;
use forkcast_report::{JobListing, describe_in_doubt, format_cost};
use serde::Serialize;
use serde_json::json;

use crate::{CliExitCode, error::Result, project::get_project_directory, terminal};

#[derive(Serialize)]
struct ListedJob {
    job: String,
    logs_dir: PathBuf,
    #[serde(flatten)]
    listing: JobListing,
}

/// Prints the project's jobs as a table, or as JSON if `json` is set.
pub fn list_jobs(json: bool) -> Result<CliExitCode> {
    let mut jobs = Vec::new();
    for (job, dir) in JobDir::list_jobs(&get_project_directory()?) {
        jobs.push(ListedJob { job, logs_dir: dir.path().into(), listing: JobListing::from_directory(&dir) });
    }
    super::print_response(json, &json!({"jobs": jobs}), &render_job_table(&jobs))
}

fn render_job_table(jobs: &[ListedJob]) -> String {
    if jobs.is_empty() {
        return "No jobs here yet. Try `forkcast demo`, or `forkcast init`.".into();
    }
    let mut table = terminal::create_table(["job", "kind", "status", "runs", "tokens", "cost", "in doubt", "name"]);
    for ListedJob { job: id, listing, .. } in jobs {
        match listing {
            JobListing::Readable(job) => table.add_row([
                id,
                &job.kind.to_string(),
                &job.status.to_string(),
                &format!("{}/{}", job.finished_runs, job.planned_runs),
                &job.usage.known.total_tokens.to_string(),
                &format_cost(job.usage.known.cost_usd),
                &describe_in_doubt(&job.usage.in_doubt).unwrap_or_default(),
                &job.name,
            ]),
            JobListing::Damaged(report) => table.add_row([id.as_str(), "", "damaged", "", "", "", "", &report.error]),
        };
    }
    table.trim_fmt()
}
