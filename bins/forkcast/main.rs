//! The `forkcast` command. It parses arguments, calls `forkcast-actors`, and prints results.
//!
//! - `cli`, `flags`: argument definitions. `commands`: one module per subcommand.
//! - `import_flags`, `import_preview`: the flags for transcripts, and what `plan` shows of them.
//! - `project`: finds jobs. `output`: output path validation. `foreground`: runs a job in the foreground.
//! - `error`: error types and their codes. `exit`: exit statuses.
//! - `terminal`: progress, questions and results as text. `telemetry`: logs and OpenTelemetry traces.

mod cli;
mod commands;
mod error;
mod exit;
mod flags;
mod foreground;
mod gate_flags;
mod import_flags;
mod import_preview;
mod output;
mod project;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use cli::Cli;
use error::UsageError;
use exit::CliExitCode;
use forkcast_report::ErrorReport;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
            terminal::print_json(&ErrorReport::new(&UsageError::Parse { message: error.to_string() })).ok();
        }
        error.exit()
    });
    // Raise the open-file limit: each in-flight call holds a socket. macOS reports no hard limit but rejects values
    // above `OPEN_MAX`.
    let file_limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit { current: file_limit.maximum.or(file_limit.current.max(Some(10_240))), ..file_limit },
    )
    .ok();

    let json = cli.json;
    let _telemetry = telemetry::init_telemetry();
    if let Err(error) = forkcast_actors::recover_files(std::path::Path::new(".")) {
        terminal::print_stderr(&format!("warning: cannot recover an interrupted adoption: {error}"));
    }
    // One job's actors mostly wait for one another, and waking another thread costs more than their work.
    let mut runtime =
        if cli.is_single_job_command() { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.enable_all().build().expect("failed to build the Tokio runtime");
    let outcome = runtime.block_on(cli.run_command());
    // A console question may still be blocked on stdin.
    runtime.shutdown_background();

    outcome.unwrap_or_else(|error| CliExitCode::report_error(&error, json)).into()
}
