//! One module for each subcommand, with its arguments and its `run` method.

pub mod adopt;
pub mod answer;
pub mod bisect;
pub mod cancel;
pub mod cluster;
pub mod demo;
pub mod doctor;
pub mod experiment;
pub mod export;
pub mod fork;
pub mod graph;
pub mod init;
mod job_builder;
pub mod logs;
pub mod ls;
pub mod plan;
pub mod prices;
pub mod record;
pub mod report;
pub mod resume;
pub mod rm;
pub mod run;
pub mod score;
pub mod serve;
pub mod show;
pub mod validate;
pub mod verify;
pub mod watch;
pub mod worker;

use crate::{error::Result, exit::CliExitCode, terminal};

/// Ends a successful command: prints `value` if `json` is set, otherwise `text`.
fn print_response(json: bool, value: &serde_json::Value, text: &str) -> Result<CliExitCode> {
    if json {
        terminal::print_json(value)?;
    } else {
        terminal::print_stdout(text)?;
    }
    Ok(CliExitCode::Success)
}
