use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use forkcast_actors::{BisectRequest, Brief, DEFAULT_MAX_RUNS, LaunchError, NewJob};
use forkcast_config::TwinsFile;
use forkcast_journal::{BisectSettings, JobDir};

use crate::{
    CliExitCode,
    error::Result,
    flags::{JobFlags, add_twins_input},
    foreground,
    import_flags::ImportFlags,
    project::open_fork_source,
    terminal::print_stderr,
};

#[derive(clap::Args)]
pub struct BisectArgs {
    /// A job; or files and directories of conversations
    #[arg(required = true, value_name = "JOB | TRANSCRIPTS")]
    sources: Vec<PathBuf>,
    /// The twins file. A rerun passes if the first score has its best value
    #[arg(long, value_name = "FILE")]
    twins: PathBuf,
    /// Find the last step from which this twin rescues the run [default: the run's own twin, or the control]
    #[arg(long, value_name = "NAME")]
    twin: Option<String>,
    /// The most probes for each source run
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_RUNS as u32, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    max_runs: u32,
    /// The job's run to bisect, or the twin whose failed runs to bisect [default: the job's control]
    #[arg(long, value_name = "NAME")]
    run: Option<String>,
    /// Run the probes in this many local worker processes
    #[arg(long, value_name = "N", conflicts_with = "broker")]
    workers: Option<NonZeroUsize>,
    /// Run the probes on the workers of this Redis; its password may be in FORKCAST_BROKER_PASSWORD
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    #[command(flatten)]
    import: ImportFlags,
    #[command(flatten)]
    job: JobFlags,
}

/// Returns the flags that `fork` needs to run its twins as the probes ran.
fn list_brief_arguments(brief: &Brief) -> Vec<String> {
    let mut arguments = Vec::new();
    arguments.extend(brief.models.default.iter().map(|model| format!("--model={model}")));
    arguments.extend(brief.models.forced.iter().map(|model| format!("--force-model={model}")));
    arguments.extend(brief.cwd.iter().map(|directory| format!("--cwd={}", directory.display())));
    arguments.extend(brief.mode.iter().map(|mode| format!("--mode={mode}")));
    for (name, value) in &brief.params {
        // A single `@` would name a file.
        let escape = if value.starts_with('@') { "@" } else { "" };
        arguments.push(format!("--param={name}={escape}{value}"));
    }
    arguments
}

/// Returns `path` in a form that a command line does not read as a flag.
fn to_path_argument(path: &Path) -> PathBuf {
    if path.to_string_lossy().starts_with('-') { Path::new(".").join(path) } else { path.into() }
}

impl BisectArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let (brief, options) = (self.job.build_brief()?, self.job.session.build_options());
        let twins = self.import.apply_to_twins(TwinsFile::load_file(&self.twins)?);
        let mut fork_arguments = vec!["--twins".into(), to_path_argument(&self.twins).to_string_lossy().into_owned()];
        fork_arguments.extend(twins.import.format.iter().map(|format| format!("--input-format={format}")));
        fork_arguments.extend(self.import.list_filter_arguments());
        fork_arguments.extend(list_brief_arguments(&brief));
        let request = BisectRequest {
            twins,
            twin: self.twin,
            settings: BisectSettings { max_runs: self.max_runs as usize, fork_arguments },
        };
        let sources = Vec::from_iter(self.sources.iter().map(|source| to_path_argument(source)));
        let mut job = match &sources[..] {
            // A source that does not exist is more likely a misspelt job, and gets that error.
            [source] if !source.exists() || JobDir::from_path(source.clone()).contains_job() => NewJob::bisect_job(
                &open_fork_source(&source.to_string_lossy(), self.run.as_deref())?,
                self.run.as_deref(),
                request,
                &brief,
                &options,
            )?,
            _ if self.run.is_some() => {
                let message = "--run names a run of a job. To select conversations, use --where or --conversation";
                return Err(LaunchError::InvalidOption(message.into()).into());
            }
            paths => NewJob::bisect_transcripts(paths, request, &brief, &options, |error| {
                print_stderr(&format!("warning: {error}"))
            })?,
        };
        add_twins_input(&mut job.spec, Some(&self.twins));
        job.spec.workers = self.workers.map(Into::into);
        job.spec.broker = self.broker;
        foreground::run_and_print(job, options, json).await
    }
}
