//! Format detection for record files, and field lookup within a record.

use std::{fs::File, path::Path};

use forkcast_core::Text;
use serde_json::Value;

use super::{csv_rows, json::is_same_key, json_records, text::open_file};
use crate::InputError;

/// The limit for a JSONL line, and for a whole JSON or CSV file. A JSONL file may be of any length.
pub const MAX_RECORD_BYTES: u64 = 256 << 20;

/// A JSON value, or a CSV row as an object of strings, with its line number.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub line: usize,
    pub value: Value,
}

/// An iterator over records. An error applies to one record; iteration continues after it.
pub type Records = Box<dyn Iterator<Item = Result<Record, InputError>> + Send>;

/// Reads JSONL, a JSON array, JSON objects or CSV. `known_columns` distinguishes a CSV header from a title above it.
pub fn read_records(path: &Path, known_columns: &[&str]) -> Result<Records, InputError> {
    read_records_with_exact_fields(path, known_columns, Vec::new())
}

/// Like [`read_records`], with `exact_paths` as in [`parse_json_with_exact_fields`](super::parse_json_with_exact_fields).
pub fn read_records_with_exact_fields(
    path: &Path,
    known_columns: &[&str],
    exact_paths: Vec<String>,
) -> Result<Records, InputError> {
    read_records_from_file(path, open_file(path)?, known_columns, exact_paths)
}

/// Like [`read_records_with_exact_fields`], for a `file` that is already open. `path` names it in errors.
pub fn read_records_from_file(
    path: &Path,
    file: File,
    known_columns: &[&str],
    exact_paths: Vec<String>,
) -> Result<Records, InputError> {
    let has_csv_extension = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
    let mut lines = json_records::LineReader::new(path, file);
    match lines.peek_first_byte()? {
        Some(b'`') => Err(InputError::from_file(path, "begins with a Markdown fence; remove the lines with ```")),
        Some(b'[') if has_csv_extension => csv_rows::read_csv_records(path, lines.into_text()?, known_columns),
        Some(b'{' | b'[') | None => lines.into_records(exact_paths),
        Some(_) if !has_csv_extension && (lines.is_jsonl()? || lines.is_second_line_json_start()) => {
            lines.into_records(exact_paths)
        }
        Some(_) => csv_rows::read_csv_records(path, lines.into_text()?, known_columns),
    }
}

/// Returns the value of `record` at a `path` such as `choices.0.message` or `choices[0].message`. Keys match
/// case-insensitively, and `null` counts as absent.
pub fn get_field<'v>(record: &'v Value, path: &str) -> Option<&'v Value> {
    let lookup_whole_key = || get_child(record, path);
    let lookup_segments =
        || path.split(['.', '[', ']']).filter(|segment| !segment.is_empty()).try_fold(record, get_child);
    lookup_whole_key().or_else(|| path.contains(['.', '[']).then(lookup_segments)?).filter(|value| !value.is_null())
}

fn get_child<'v>(parent: &'v Value, key: &str) -> Option<&'v Value> {
    match parent {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        Value::Object(fields) => {
            fields.get(key).or_else(|| Some(fields.iter().find(|(name, _)| is_same_key(key, name))?.1))
        }
        _ => None,
    }
}

/// Returns the value at the first of `paths` that is neither absent nor blank.
pub fn find_first_field<'v>(record: &'v Value, paths: &[&str]) -> Option<&'v Value> {
    let is_non_blank = |value: &&Value| value.as_str().is_none_or(|text| !text.trim().is_empty());
    paths.iter().filter_map(|path| get_field(record, path)).find(is_non_blank)
}

/// Converts `value` to text: a string unchanged, `null` to the empty string, and anything else to JSON.
pub fn to_plain_text(value: &Value) -> Text {
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Null => Text::default(),
        other => other.to_string().into(),
    }
}
