use serde_json::json;

use crate::{CliExitCode, error::Result, project::find_job};

#[derive(clap::Args)]
pub struct CancelArgs {
    job: String,
}

impl CancelArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let dir = find_job(&self.job)?;
        forkcast_actors::cancel_job(&dir)?;
        let job = dir.read_summary()?;
        super::print_response(
            json,
            &json!({"job": job.id, "status": job.status}),
            &format!("{}: {}", job.id, job.status),
        )
    }
}
