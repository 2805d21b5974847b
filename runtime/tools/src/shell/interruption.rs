//! Detects a command that was interrupted by an external signal or resource exhaustion, as opposed to one that failed.

use std::io;

use rustix::{io::Errno, process::Signal};

use super::ShellOutput;

/// Unlike `SIGSEGV` or `SIGABRT`, another process sends these.
const EXTERNAL_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::KILL, Signal::TERM];
/// A shell reports a child's fatal signal as this exit code plus the signal's number.
const SIGNAL_EXIT_CODE_BASE: i32 = 128;
const RESOURCE_ERRORS: [Errno; 4] = [Errno::AGAIN, Errno::MFILE, Errno::NFILE, Errno::NOMEM];
/// How bash and dash end the line that reports a failed `fork`.
const FORK_ERRORS: [&str; 3] =
    [": fork: Resource temporarily unavailable", ": fork: Cannot allocate memory", ": Cannot fork"];

/// An external cause that invalidates the result of a command or tool call.
#[derive(Clone, Debug, PartialEq)]
pub enum CommandInterruption {
    /// It got `SIGHUP`, `SIGINT`, `SIGKILL` or `SIGTERM` before its timeout.
    Killed,
    /// The machine lacked processes, file descriptors or memory. Holds the error message.
    OutOfResources(String),
}

impl CommandInterruption {
    /// Detects an interruption from the `output` of a command that started.
    pub fn from_output(output: &ShellOutput) -> Option<Self> {
        if output.is_success() || output.timed_out {
            return None;
        }
        let mut lines = output.stderr.lines();
        if let Some(line) = lines.rfind(|line| FORK_ERRORS.iter().any(|error| line.ends_with(error))) {
            return Some(Self::OutOfResources(line.into()));
        }
        let signal = output.signal.or(output.exit_code.map(|code| code - SIGNAL_EXIT_CODE_BASE))?;
        EXTERNAL_SIGNALS.iter().any(|external| external.as_raw() == signal).then_some(Self::Killed)
    }

    /// Detects resource exhaustion in `cause`, the I/O error that `message` reports.
    pub fn from_io_error(cause: &io::Error, message: &str) -> Option<Self> {
        // An `io::Error` loses its code when a path is added to it, as `tempfile` does, but keeps the system's text.
        let cause = cause.to_string();
        let is_reported = |errno: &Errno| cause.contains(&io::Error::from(*errno).to_string());
        RESOURCE_ERRORS.iter().any(is_reported).then(|| Self::OutOfResources(message.into()))
    }
}
