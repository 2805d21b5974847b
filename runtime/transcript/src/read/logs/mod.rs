//! Importers for the logs that agents and evaluation harnesses write, one module for each producer.

mod atif;
mod chatgpt;
mod claude_code;
mod codex;
mod inspect;
mod swe_agent;

pub(super) use atif::AtifImporter;
pub(super) use chatgpt::ChatGptImporter;
pub(super) use claude_code::ClaudeCodeImporter;
pub(super) use codex::CodexImporter;
pub(super) use inspect::{InspectImporter, is_inspect_archive};
use serde_json::Value;
pub(super) use swe_agent::SweAgentImporter;

use crate::TranscriptError;

/// Returns the list `field` of `record`, without which it is not of `format`.
fn require_list<'v>(
    record: &'v Value,
    format: &'static str,
    field: &'static str,
) -> Result<&'v [Value], TranscriptError> {
    record[field].as_array().map(Vec::as_slice).ok_or(TranscriptError::WrongFormat { format, field })
}
