//! Parses one JSON value, optionally keeping the exact digits of chosen fields.

use std::collections::HashMap;

use forkcast_analysis::{find_long_numbers, fold_text};
use forkcast_core::strip_bom;
use serde_json::{Value, value::RawValue};

/// Limit on values per record: a parsed value occupies about 70 bytes but can be encoded in two.
const MAX_VALUES: usize = 5_000_000;

/// Why a text is not one usable JSON value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("more than the limit of {MAX_VALUES} values in one record; split it")]
    TooManyValues,
    #[error("not valid JSON: {cause}")]
    Syntax { cause: String },
}

impl From<serde_json::Error> for JsonError {
    fn from(error: serde_json::Error) -> Self {
        // Callers report the line in the file, which the parser's "line 1" would contradict.
        Self::Syntax { cause: error.to_string().replace("at line 1 column", "at column") }
    }
}

/// Parses one JSON value. Strips leading byte order marks, which concatenated files have on later lines too.
pub fn parse_json(text: &str) -> Result<Value, JsonError> {
    parse_json_with_exact_fields(text, &[])
}

/// Like [`parse_json`], but a field at one of `exact_paths` becomes a string of its source text if it has a number that
/// `Value` would round. Paths are written as for [`get_field`](super::get_field), and `*` matches every key or index.
pub fn parse_json_with_exact_fields(text: &str, exact_paths: &[String]) -> Result<Value, JsonError> {
    if text.len() > MAX_VALUES && count_values(text) > MAX_VALUES {
        return Err(JsonError::TooManyValues);
    }
    let source = strip_bom(text).trim_end();
    let mut record = serde_json::from_str(source)?;
    for path in exact_paths {
        let segments: Vec<_> = path.split(['.', '[', ']']).filter(|segment| !segment.is_empty()).collect();
        if !segments.is_empty() {
            restore_exact_fields(&mut record, source, &segments)?;
        }
    }
    Ok(record)
}

/// Replaces the fields of `value` at the path `segments` that were rounded. `source` is the JSON text of `value`.
fn restore_exact_fields(value: &mut Value, source: &str, segments: &[&str]) -> serde_json::Result<()> {
    if !may_hold_number(value, segments) || find_long_numbers(source).is_empty() {
        return Ok(());
    }
    match value {
        _ if segments.is_empty() => *value = source.into(),
        Value::Array(items) => {
            let sources: Vec<&RawValue> = serde_json::from_str(source)?;
            for (index, (item, source)) in items.iter_mut().zip(sources).enumerate() {
                if let Some(rest) = strip_key(segments, &index.to_string()) {
                    restore_exact_fields(item, source.get(), rest)?;
                }
            }
        }
        Value::Object(members) => {
            let sources: HashMap<String, &RawValue> = serde_json::from_str(source)?;
            for (key, member) in members {
                if let Some((rest, source)) = strip_key(segments, key).zip(sources.get(key)) {
                    restore_exact_fields(member, source.get(), rest)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Whether `value` has a number, a list or an object at the path `segments`. Spares most records a scan of their text.
fn may_hold_number(value: &Value, segments: &[&str]) -> bool {
    match value {
        Value::Null | Value::Bool(_) | Value::String(_) => false,
        _ if segments.is_empty() => true,
        Value::Number(_) => false,
        Value::Array(items) => match segments[0].parse::<usize>() {
            Ok(index) => items.get(index).is_some_and(|item| may_hold_number(item, &segments[1..])),
            Err(_) => segments[0] == "*" && items.iter().any(|item| may_hold_number(item, &segments[1..])),
        },
        Value::Object(members) => members
            .iter()
            .any(|(key, member)| strip_key(segments, key).is_some_and(|rest| may_hold_number(member, rest))),
    }
}

/// Returns the segments after `key`, if `key` matches the first segment or, as a key with dots, all of them.
fn strip_key<'s>(segments: &'s [&'s str], key: &str) -> Option<&'s [&'s str]> {
    let (first, rest) = segments.split_first()?;
    if *first == "*" || is_same_key(first, key) {
        return Some(rest);
    }
    (key.contains('.') && is_same_key(&segments.join("."), key)).then_some(&[])
}

/// Whether the `key` of an object matches the `expected` one, ignoring letter case and Unicode form.
pub(super) fn is_same_key(expected: &str, key: &str) -> bool {
    if expected.is_ascii() { key.eq_ignore_ascii_case(expected) } else { fold_text(key) == fold_text(expected) }
}

/// Estimates the number of values in `json` by counting the commas outside strings.
fn count_values(json: &str) -> usize {
    let (mut count, mut in_string, mut is_escaped) = (1, false, false);
    for byte in json.bytes() {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        count += usize::from(byte == b',' && !in_string);
        if count > MAX_VALUES {
            break;
        }
    }
    count
}
