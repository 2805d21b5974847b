use std::path::PathBuf;

use forkcast_actors::NewJob;

use crate::{CliExitCode, error::Result, flags::JobFlags, foreground};

#[derive(clap::Args)]
pub struct RunArgs {
    /// The pipeline
    #[arg(value_name = "FILE.dot")]
    file: PathBuf,
    #[command(flatten)]
    job: JobFlags,
}

impl RunArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let options = self.job.session.build_options();
        foreground::run_and_print(NewJob::run(&self.file, &self.job.build_brief()?, &options)?, options, json).await
    }
}
