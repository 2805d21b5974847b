//! Field lookup in logged JSON, whose producers disagree about `snake_case` and `camelCase`.

use std::borrow::Cow;

use forkcast_config::{get_field, parse_json, to_plain_text};
use forkcast_core::Text;
use jiff::Timestamp;
use serde_json::Value;

use crate::time::parse_timestamp;

/// Whether two field names are equal, ignoring ASCII case, `_`, `-` and spaces.
#[inline]
pub(super) fn is_same_name(a: &str, b: &str) -> bool {
    fn iter_letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    a.bytes().zip(b.bytes()).next().is_none_or(|(a, b)| may_start_same_name(a, b))
        && (a == b || iter_letters(a).eq(iter_letters(b)))
}

/// Whether names with the first bytes `a` and `b` can be the same.
fn may_start_same_name(a: u8, b: u8) -> bool {
    a.eq_ignore_ascii_case(&b) || !a.is_ascii_alphabetic() || !b.is_ascii_alphabetic()
}

/// Whether `name` is one of `names`, by [`is_same_name`].
pub(super) fn is_listed_name(name: &str, names: &[&str]) -> bool {
    names.iter().any(|listed| is_same_name(listed, name))
}

/// Returns the member `name` of `record`, even if it is null or blank.
pub(super) fn get_member<'v>(record: &'v Value, name: &str) -> Option<&'v Value> {
    record.as_object()?.iter().find(|(key, _)| is_same_name(key, name)).map(|(_, value)| value)
}

/// Whether the member `name` of `record` is true, as JSON or a CSV cell writes that.
pub(super) fn has_true_flag(record: &Value, name: &str) -> bool {
    find_text(record, &[name]).is_some_and(|flag| is_listed_name(&flag, &["true", "t", "yes", "1"]))
}

/// Whether `value` is null or a string of whitespace.
pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim_start().is_empty())
}

/// Returns the first of the members or dotted `paths` of `record` that is not blank.
pub(super) fn find_value<'v>(record: &'v Value, paths: &[&str]) -> Option<&'v Value> {
    let get_value = |path: &&str| {
        // Most paths are absent, which their first letter shows.
        let first = path.bytes().next()?;
        let is_candidate = |key: &String| key.bytes().next().is_some_and(|byte| may_start_same_name(byte, first));
        if record.as_object().is_some_and(|fields| !fields.keys().any(is_candidate)) {
            return None;
        }
        if path.contains('.') { get_field(record, path) } else { get_member(record, path) }
    };
    paths.iter().filter_map(get_value).find(|value| !is_blank(value))
}

/// Like [`find_value`], as trimmed text.
pub(super) fn find_text(record: &Value, paths: &[&str]) -> Option<Text> {
    find_value(record, paths).map(to_trimmed_text)
}

/// Like [`find_value`], as a time. It is for fields that a program writes, so an invalid one counts as absent.
pub(super) fn find_timestamp(record: &Value, paths: &[&str]) -> Option<Timestamp> {
    parse_timestamp(find_value(record, paths)?).ok()
}

pub(super) fn to_trimmed_text(value: &Value) -> Text {
    value.as_str().map_or_else(|| to_plain_text(value), |text| text.trim().into())
}

/// Returns the string member `name` of `record`, or the empty string.
pub(super) fn get_str<'v>(record: &'v Value, name: &str) -> &'v str {
    record[name].as_str().unwrap_or_default()
}

/// Returns the items of a list. Null has none, and any other value is its own only item.
pub(super) fn list_items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        item => std::slice::from_ref(item),
    }
}

/// Parses `value` if it is a string that holds a JSON object or list, which may itself be encoded as a string.
pub(super) fn decode_json_string(value: &Value) -> Cow<'_, Value> {
    let json = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[', '"']));
    match json.and_then(|json| parse_json(json).ok()) {
        Some(inner) if inner.is_string() => Cow::Owned(decode_json_string(&inner).into_owned()),
        Some(decoded) => Cow::Owned(decoded),
        None => Cow::Borrowed(value),
    }
}
