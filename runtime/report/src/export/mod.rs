//! Writes a job in formats that other tools read.
//!
//! - `sample`: runs to label, without their twins and scores.
//! - `rows`: one JSON line or CSV row for each run. `event_cases`: the cases of an event log.
//! - `atif`: a trajectory for each thread. `call_threads`: the threads of a pipeline's or a program's run.

mod atif;
mod call_threads;
mod event_cases;
mod rows;
mod sample;

use std::io::{self, BufWriter, Write};

use forkcast_journal::{JournalError, StoredJob};
use forkcast_tools::Secrets;
use forkcast_transcript::{write_event_log, write_xes};
pub use sample::{BlindRun, export_sample};

/// The file formats of [`export_job`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    /// One JSON line for each run, with its whole conversation.
    Jsonl,
    /// One row for each run.
    Csv,
    /// The event log of the finished runs, as XES.
    Xes,
    /// The event log of the finished runs, as CSV.
    EventLog,
    /// One ATIF trajectory a line, for each thread of each finished run.
    Atif,
}

/// Why [`export_job`] failed.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// The job could not be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The output could not be written.
    #[error(transparent)]
    Write(#[from] io::Error),
}

impl From<csv::Error> for ExportError {
    /// Unwraps the I/O error inside `error`, so that callers can detect `BrokenPipe`.
    fn from(error: csv::Error) -> Self {
        Self::Write(match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }
}

/// Writes `job` to `out` with `secrets` redacted, keeping one run in memory at a time. Returns the number of runs
/// written.
pub fn export_job(
    job: &StoredJob,
    format: ExportFormat,
    secrets: &Secrets,
    out: impl Write,
) -> Result<usize, ExportError> {
    let mut out = BufWriter::new(out);
    let mut run_count = job.state.runs.len();
    match format {
        ExportFormat::Jsonl => rows::write_jsonl(job, secrets, &mut out)?,
        ExportFormat::Csv => rows::write_csv(job, secrets, &mut out)?,
        ExportFormat::Atif => run_count = atif::write_atif(job, secrets, &mut out)?,
        ExportFormat::Xes | ExportFormat::EventLog => {
            let mut read_error = None;
            let cases = event_cases::iter_event_cases(job, secrets)
                .map_while(|cases| cases.map_err(|error| read_error = Some(error)).ok())
                .flatten();
            let write_result = match format {
                ExportFormat::Xes => write_xes(&mut out, cases),
                _ => write_event_log(&mut out, cases),
            };
            write_result.map_err(|error| error.downcast::<csv::Error>().map_or_else(ExportError::Write, Into::into))?;
            read_error.map_or(Ok(()), Err)?;
            run_count = job.state.finished_runs;
        }
    }
    out.flush()?;
    Ok(run_count)
}
