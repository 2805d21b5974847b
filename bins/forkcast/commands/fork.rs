use std::path::PathBuf;

use forkcast_actors::ForkPoint;

use super::job_builder::ForkSelection;
use crate::{
    CliExitCode,
    error::Result,
    flags::{ComparisonFlags, JobFlags},
    foreground,
};

#[derive(clap::Args)]
pub struct ForkArgs {
    /// A job, with --at; or files and directories of conversations
    #[arg(required = true, value_name = "JOB | TRANSCRIPTS")]
    sources: Vec<PathBuf>,
    /// Fork just before a program's Nth call, a conversation's Nth model turn, or a node; @VISIT is required if the node
    /// ran more than once
    #[arg(long, value_name = "N | NODE[@VISIT]")]
    at: Option<ForkPoint>,
    /// Stop the twins after this node
    #[arg(long, value_name = "NODE", requires = "at")]
    until: Option<String>,
    /// Which of the job's runs to fork, if it has several
    #[arg(long, requires = "at")]
    run: Option<String>,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    job: JobFlags,
}

impl ForkArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let (brief, options) = (self.job.build_brief()?, self.job.session.build_options());
        let (at, until, run) = (self.at.as_ref(), self.until.as_deref(), self.run.as_deref());
        let selection = ForkSelection { sources: &self.sources, at, until, run };
        let mut job = selection.create_job(self.comparison.load_twins()?, &brief, &options)?;
        self.comparison.apply_to_spec(&mut job.spec);
        foreground::run_and_print(job, options, json).await
    }
}
