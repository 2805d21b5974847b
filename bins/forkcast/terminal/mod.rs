//! Everything that people read in a terminal. Results go to stdout, and all else to stderr.

mod comparison;
mod console;
mod progress;
mod result;

use std::{
    borrow::Cow,
    io,
    io::{IsTerminal, Write},
    path::Path,
    sync::LazyLock,
};

use comfy_table::{Table, presets};
pub use console::{ConsoleInterviewer, format_question};
pub use forkcast_analysis::{format_count, format_thousands};
use forkcast_graph::Diagnostic;
use forkcast_report::redact_output;
use forkcast_tools::Secrets;
use indicatif::MultiProgress;
pub use progress::ProgressDisplay;
pub use result::{render_job_summary, render_result, render_run_details, render_run_example};

/// The progress bars at the bottom of the terminal. They must be suspended while other output is written.
static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Stops drawing the progress bars, which would overwrite what the user types.
pub fn hide_progress() {
    PROGRESS_BARS.set_draw_target(indicatif::ProgressDrawTarget::hidden());
}

/// Prints `text`, redacted and escaped, to stdout. Ignores `BrokenPipe`.
pub fn print_stdout(text: &str) -> io::Result<()> {
    ignore_broken_pipe(try_print_stdout(text))
}

/// Like `print_stdout`, but returns `BrokenPipe`, so that unbounded output stops when the reader exits.
pub fn try_print_stdout(text: &str) -> io::Result<()> {
    let text = text.trim_end();
    if text.is_empty() {
        Ok(())
    } else {
        writeln!(io::stdout().lock(), "{}", escape_control_chars(&redact_output(text)))
    }
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)? + "\n";
    ignore_broken_pipe(io::stdout().lock().write_all(Secrets::from_environment().redact_shared_json(&json).as_bytes()))
}

/// Maps `BrokenPipe` to `Ok`: a reader that exits early, such as `head`, must not change the exit status.
fn ignore_broken_pipe(write_result: io::Result<()>) -> io::Result<()> {
    write_result.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Prints `value` if `json` is set, otherwise `text`, without redaction: the user needs the URL's credential to connect.
pub fn print_access_url(json: bool, value: &serde_json::Value, text: &str) -> io::Result<()> {
    let line = if json { value.to_string() } else { text.into() };
    ignore_broken_pipe(writeln!(io::stdout().lock(), "{line}"))
}

/// Prints `text`, redacted and escaped, to stderr. Write errors are ignored, so that a closed stderr cannot fail a job.
pub fn print_stderr(text: &str) {
    let line = format!("{}\n", escape_control_chars(&redact_output(text.trim_end())));
    PROGRESS_BARS.suspend(|| io::stderr().write_all(line.as_bytes()).ok());
}

pub fn print_diagnostics(diagnostics: &[Diagnostic], path: &Path, source: &str) {
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let rendered = forkcast_graph::render_diagnostics(diagnostics, &format_relative_path(path), source, colour);
    writeln!(io::stderr(), "{}", redact_output(&rendered)).ok();
}

/// Replaces control characters other than newline and tab, so that model output cannot inject terminal escape
/// sequences.
fn escape_control_chars(text: &str) -> Cow<'_, str> {
    let is_unsafe_control = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    if text.contains(is_unsafe_control) {
        text.replace("\r\n", "\n").replace(is_unsafe_control, "\u{FFFD}").into()
    } else {
        text.into()
    }
}

pub fn create_table(header: impl IntoIterator<Item = impl ToString>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(|title| title.to_string()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
}

/// Formats `path` relative to the current directory if it is inside it.
pub fn format_relative_path(path: &Path) -> String {
    let current_directory = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(current_directory).unwrap_or(path).display().to_string()
}
