use std::path::PathBuf;

use forkcast_actors::NewJob;
use forkcast_config::TwinsFile;

use crate::{
    CliExitCode,
    error::{Result, UsageError},
    flags::{ComparisonFlags, JobFlags},
    foreground,
    terminal::print_stderr,
};

#[derive(clap::Args)]
pub struct ScoreArgs {
    /// Files and directories of conversations
    #[arg(required = true, value_name = "TRANSCRIPTS")]
    sources: Vec<PathBuf>,
    /// Compare the first score with the known label in this field of each record, which no score sees
    #[arg(long, value_name = "FIELD")]
    truth: Option<String>,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    job: JobFlags,
}

impl ScoreArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let (brief, options) = (self.job.build_brief()?, self.job.session.build_options());
        let twins = TwinsFile::load_overlay(self.comparison.twins.as_deref().ok_or(UsageError::MissingTwins)?)?;
        let mut twins = self.comparison.import.apply_to_twins(twins);
        twins.import.truth = self.truth;
        let mut job = NewJob::score_transcripts(&self.sources, twins, &brief, &options, |error| {
            print_stderr(&format!("warning: {error}"))
        })?;
        self.comparison.check_twins(&job.spec.twins)?;
        self.comparison.apply_to_spec(&mut job.spec);
        foreground::run_and_print(job, options, json).await
    }
}
