//! Builds the job of a `fork` from the arguments that `fork` and `plan` share.

use std::path::{Path, PathBuf};

use forkcast_actors::{Brief, ForkPoint, NewJob};
use forkcast_config::TwinsFile;
use forkcast_journal::JobDir;
use forkcast_services::Options;

use crate::{
    error::{Result, UsageError},
    project::{find_job, open_fork_source},
    terminal::print_stderr,
};

/// What to fork, and where.
pub(super) struct ForkSelection<'a> {
    pub sources: &'a [PathBuf],
    pub at: Option<&'a ForkPoint>,
    pub until: Option<&'a str>,
    pub run: Option<&'a str>,
}

impl ForkSelection<'_> {
    /// Creates a job that forks a run of the one job in `sources`, or else the conversations in them.
    pub fn create_job(self, mut twins: TwinsFile, brief: &Brief, options: &Options) -> Result<NewJob> {
        let Self { sources, mut at, until, run } = self;
        // A source that does not exist is more likely a misspelt job, and gets that error.
        let has_transcripts = sources.iter().all(|source| source.exists() && !is_job_reference(source));
        if let Some(at) = at.take_if(|_| has_transcripts && until.is_none() && run.is_none()) {
            at.apply_to_twins(&mut twins)?;
        }
        Ok(match (at, sources) {
            (Some(at), [source]) => {
                let source = open_fork_source(&source.to_string_lossy(), run)?;
                NewJob::fork(&source, source.find_single_run(run)?, (at, until), twins, brief, options)?
            }
            (Some(_), sources) => return Err(UsageError::SeveralForkSources { source_count: sources.len() }.into()),
            (None, [source]) if is_job_reference(source) => {
                return Err(UsageError::MissingForkPoint { job: source.clone() }.into());
            }
            (None, paths) => NewJob::from_transcripts(paths, twins, brief, options, |error| {
                print_stderr(&format!("warning: {error}"))
            })?,
        })
    }
}

pub(super) fn is_job_reference(source: &Path) -> bool {
    JobDir::from_path(source.into()).contains_job() || (!source.exists() && find_job(&source.to_string_lossy()).is_ok())
}
