use forkcast_actors::WatchJob;
use forkcast_journal::Reader;

use crate::{
    CliExitCode,
    error::Result,
    flags::{ComparisonFlags, JobFlags},
    foreground,
    terminal::{format_relative_path, print_stderr},
};

#[derive(clap::Args)]
#[command(after_help = "The same command continues the same job, and so does `forkcast resume`.\n\n\
    MSG_CHANNEL and TOUCHPOINT_CHANNEL name the Redis streams, and REDIS_PASSWORD may hold the password.\n\
    FORKCAST_OTLP_TOKEN holds the token that OTLP exporters must send; an address other than loopback needs one.\n\
    FORKCAST_KEEP_FOR (24h) and FORKCAST_KEEP_MIB (1024) limit how much of the source is kept.")]
pub struct WatchArgs {
    /// redis://HOST:PORT, otlp://HOST:PORT to receive OpenTelemetry spans, a JSONL file that grows, or - for stdin
    #[arg(long, value_name = "URL | FILE | -")]
    source: String,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    job: JobFlags,
}

impl WatchArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let (mut brief, mut options) = (self.job.build_brief()?, self.job.session.build_options());
        let twins = self.comparison.load_twins()?;
        brief.caps = brief.caps.with_fallback(twins.budget);
        match WatchJob::find_or_create(&self.source, twins, &brief, &mut options).await? {
            WatchJob::New(mut job) => {
                self.comparison.apply_to_spec(&mut job.spec);
                foreground::run_and_print(*job, options, json).await
            }
            WatchJob::Existing(dir) => {
                print_stderr(&format!("continuing the job in {}", format_relative_path(dir.path())));
                let spec = Reader::open(&dir.get_journal_path())?.read_spec()?;
                for flag in self.comparison.list_ignored_flags(&spec) {
                    print_stderr(&format!(
                        "warning: the job resumes with its original settings, so {flag} has no effect. A new --logs-root starts another"
                    ));
                }
                options.broker = spec.broker.and(self.comparison.broker);
                foreground::print_result(&foreground::resume_job(dir, &brief, options).await?, json)
            }
        }
    }
}
