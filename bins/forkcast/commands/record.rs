use forkcast_actors::NewJob;
use forkcast_llm::PriceCatalogue;

use crate::{CliExitCode, error::Result, flags::JobFlags, foreground};

#[derive(clap::Args)]
pub struct RecordArgs {
    /// The program and its arguments, which no shell reads
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    job: JobFlags,
}

impl RecordArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let brief = self.job.build_brief()?;
        if brief.replay.is_none() {
            // Otherwise the program's first call would wait for the list, and its decoding would add to the job's memory.
            PriceCatalogue::preload_prices();
        }
        let mut options = self.job.session.build_options();
        options.shares_standard_streams = true;
        foreground::run_and_print(NewJob::record_program(self.command, &brief)?, options, json).await
    }
}
