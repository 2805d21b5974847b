//! Finds the whole of a text that a page truncates.

use forkcast_journal::{JournalError, StoredJob};
use forkcast_report::RunResult;
use forkcast_transcript::compute_fingerprint;
use serde_json::{Value, json};

use super::window::RecordWindow;
use crate::view::{components::MAX_TEXT_BYTES, trace::list_strings};

/// Returns the text with `fingerprint` from the result or the fork of `run`, or from its page of journal lines that ends
/// at index `line_end`.
pub fn find_whole_text(
    job: &StoredJob,
    run: &RunResult,
    fingerprint: &str,
    line_end: usize,
) -> Result<Option<String>, JournalError> {
    let find_in_value = |value: Value| {
        let is_match = |text: &&str| text.len() > MAX_TEXT_BYTES && compute_fingerprint(text) == fingerprint;
        list_strings(&value).into_iter().find(is_match).map(String::from)
    };
    let found = find_in_value(json!([run.output, job.read_run_end(run.id)?, job.read_fork(run.id)?]));
    if found.is_some() || line_end == 0 {
        return Ok(found);
    }
    let window = RecordWindow::read_page(job, run.id, line_end)?;
    Ok(window.records.iter().find_map(|record| find_in_value(json!(record.event))))
}
