//! Exports conversations in formats for other tools.

mod atif;
mod chat;
mod event_log;
mod xes;

use std::borrow::Cow;

pub use atif::to_atif_trajectory;
pub use chat::{to_native_record, to_openai_messages};
pub use event_log::{CatalystMessage, EventCase, LogEvent, write_event_log};
pub use xes::write_xes;

/// Returns a hash that identifies `text` in an export. The digits are those that `xxhsum -H2` prints.
pub fn compute_fingerprint(text: &str) -> String {
    format!("xxh128:{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
}

/// Text for a CSV cell, with a `'` in front if a spreadsheet would take it for a formula. Numbers stay numbers.
pub fn escape_csv_cell(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number() { format!("'{text}").into() } else { text.into() }
}
