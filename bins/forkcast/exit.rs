//! Selects the exit status from a result or an error.

use std::{io, process::ExitCode};

use forkcast_actors::AdoptError;
use forkcast_journal::{JobSpec, JobStatus};
use forkcast_report::{Gate, JobResult};

use crate::{
    error::{CliError, StartedJobError},
    terminal,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CliExitCode {
    Success = 0,
    Failed = 1,
    /// Nothing was spent.
    BadInput = 2,
    Resumable = 3,
}

impl CliExitCode {
    /// Maps `result` to an exit code. If only `gate` causes the failure, prints the reasons to stderr.
    pub fn from_result(result: &JobResult, spec: &JobSpec, gate: &Gate) -> Self {
        match result.status {
            JobStatus::Success | JobStatus::PartialSuccess => {
                let mut exit_code = Self::Success;
                for check in gate.check_result(spec, result) {
                    if let Some(failure) = check.failure {
                        terminal::print_stderr(&format!("{}: {failure}", check.flag));
                        exit_code = Self::Failed;
                    }
                }
                exit_code
            }
            JobStatus::Fail => Self::Failed,
            _ => Self::Resumable,
        }
    }

    /// Reports a failed `print_result` and turns `Success` into `Failed`. Other exit codes are unchanged.
    pub fn apply_print_result(self, print_result: io::Result<()>, job: &str) -> Self {
        let Err(error) = print_result else { return self };
        terminal::print_stderr(&format!("error: cannot print the result: {error}. `forkcast show {job}` has it"));
        if self == Self::Success { Self::Failed } else { self }
    }

    /// Prints `error` to stderr, and to stdout as JSON if `json` is set. Returns the matching exit code.
    pub fn report_error(error: &CliError, json: bool) -> Self {
        // A closed stdout pipe, as in `forkcast export | head`, is not a failure.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Self::Success;
        }
        terminal::print_stderr(&format!("error: {error}"));
        if json {
            terminal::print_json(&error.to_report()).ok();
        }
        let has_job_started = error.downcast_ref::<StartedJobError>().is_some();
        let is_adoption_conflict = matches!(error.downcast_ref(), Some(AdoptError::Conflict(_)));
        if has_job_started || is_adoption_conflict { Self::Failed } else { Self::BadInput }
    }
}

impl From<CliExitCode> for ExitCode {
    fn from(exit: CliExitCode) -> Self {
        Self::from(exit as u8)
    }
}
