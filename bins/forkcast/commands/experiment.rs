use std::path::{Path, PathBuf};

use forkcast_actors::{Brief, NewJob};
use forkcast_config::TwinsFile;
use forkcast_services::Options;

use crate::{
    CliExitCode,
    error::{Result, UsageError},
    flags::{ComparisonFlags, JobFlags},
    foreground,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true).args(["file", "prompts", "command"]))]
pub struct ExperimentArgs {
    /// The pipeline, for each twin that names none of its own
    #[arg(value_name = "FILE.dot")]
    file: Option<PathBuf>,
    /// In place of a pipeline: a program to run for each case and twin. '$NAME' in an argument is the case's field
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// JSONL, CSV or a JSON array: `id`, `expected`, and a value for each $NAME
    #[arg(long, value_name = "FILE", conflicts_with_all = ["filters", "input_format"])]
    cases: PathBuf,
    #[command(flatten)]
    prompt_flags: PromptFlags,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    job: JobFlags,
}

/// The flags that `experiment` and `plan` share.
#[derive(clap::Args)]
pub struct PromptFlags {
    /// In place of a pipeline: a prompt with $NAME for each field. Each prompt is sent to each --model; both repeat
    #[arg(long = "prompt", value_name = "FILE", num_args = 1.., requires = "cases")]
    pub prompts: Vec<PathBuf>,
    /// The column of the cases that the output must equal; adds the score `correct`
    #[arg(long, value_name = "COLUMN", requires = "cases")]
    expected: Option<String>,
}

impl PromptFlags {
    /// With `--prompt`, the values of `--model` define twins, and none of them is the default model.
    pub fn build_brief(&self, job_flags: &JobFlags) -> Result<Brief> {
        let mut job_flags = job_flags.clone();
        if !self.prompts.is_empty() {
            job_flags.session.model.clear();
        }
        Ok(Brief { expected_column: self.expected.clone(), ..job_flags.build_brief()? })
    }

    /// Creates the experiment on `cases` with the pipeline `file`, or else the program `command`, or else the prompts.
    pub fn create_experiment(
        &self,
        file: Option<&Path>,
        command: &[String],
        cases: &Path,
        twins: Option<&Path>,
        job_flags: &JobFlags,
        options: &Options,
    ) -> Result<NewJob> {
        if file.is_none() && command.is_empty() {
            return self.create_prompt_job(cases, twins, job_flags, options);
        }
        let brief = self.build_brief(job_flags)?;
        let twins = TwinsFile::load_file(twins.ok_or(UsageError::MissingTwins)?)?;
        Ok(match file {
            Some(file) => NewJob::new_experiment(file, Some(cases), twins, &brief, options)?,
            None => NewJob::new_program_experiment(command.into(), cases, twins, &brief)?,
        })
    }

    /// Creates the experiment that compares each prompt with each model.
    fn create_prompt_job(
        &self,
        cases: &Path,
        twins: Option<&Path>,
        job_flags: &JobFlags,
        options: &Options,
    ) -> Result<NewJob> {
        let overlay = twins.map(TwinsFile::load_overlay).transpose()?.unwrap_or_default();
        let brief = self.build_brief(job_flags)?;
        Ok(NewJob::from_prompts(&self.prompts, &job_flags.session.model, cases, overlay, &brief, options)?)
    }
}

impl ExperimentArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let options = self.job.session.build_options();
        let twins_path = self.comparison.twins.as_deref();
        let mut job = self.prompt_flags.create_experiment(
            self.file.as_deref(),
            &self.command,
            &self.cases,
            twins_path,
            &self.job,
            &options,
        )?;
        self.comparison.check_twins(&job.spec.twins)?;
        self.comparison.apply_to_spec(&mut job.spec);
        foreground::run_and_print(job, options, json).await
    }
}
