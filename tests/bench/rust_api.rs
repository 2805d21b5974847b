//! Runs `p.dot` through the Rust API as a sequence of jobs. The first argument is the job count.

use anyhow::{Context, Result, ensure};
use forkcast_actors::{Brief, JobResult, NewJob, Options};
use forkcast_journal::JobStatus;

#[tokio::main]
async fn main() -> Result<()> {
    let job_count: usize = std::env::args().nth(1).context("missing argument: the number of jobs to run")?.parse()?;
    let (brief, options) = (Brief { project: std::env::current_dir()?, ..Brief::default() }, Options::default());
    for _ in 0..job_count {
        let job = NewJob::run("p.dot".as_ref(), &brief, &options)?.start(options.clone()).await?;
        let result = JobResult::of(&job.wait().await?)?;
        ensure!(result.status == JobStatus::Success, result.notes);
    }
    Ok(())
}
