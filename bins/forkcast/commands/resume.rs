use crate::{CliExitCode, error::Result, flags::SessionFlags, foreground, project::find_job};

#[derive(clap::Args)]
#[command(after_help = "Budget flags set new totals, which include what the job has spent.")]
pub struct ResumeArgs {
    #[arg(default_value = "last")]
    job: String,
    /// The job's broker, if it has moved; its password may be here or in FORKCAST_BROKER_PASSWORD
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    #[command(flatten)]
    session: SessionFlags,
}

impl ResumeArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let mut options = self.session.build_options();
        options.broker = self.broker;
        let job = foreground::resume_job(find_job(&self.job)?, &self.session.build_brief()?, options).await?;
        foreground::print_result(&job, json)
    }
}
