//! Compares JSON objects and lists by value.

use serde_json::{Value, value::RawValue};

use super::{
    normalize_text,
    number::{find_long_numbers, parse_number},
};

/// Marks a string that stands for a number.
const NUMBER_PREFIX: char = '\0';
/// Keeps a search linear in the length of a text of many opening brackets.
const MAX_CONTAINER_START_COUNT: usize = 10_000;

/// Parses an object or a list into a form in which equal values are identical: each key and string is normalized, and
/// each number is a string of its exact value.
pub fn parse_container(text: &str) -> Option<Value> {
    let text = text.trim();
    if !text.starts_with(['[', '{']) {
        return None;
    }
    let mut json = String::new();
    let mut copied_to = 0;
    for span in find_long_numbers(text) {
        json += &text[copied_to..span.start];
        copied_to = span.end;
        json += &format!(r#""\u0000{}""#, parse_number(&text[span])?);
    }
    serde_json::from_str(&(json + &text[copied_to..])).ok().map(normalize_value)
}

fn normalize_value(value: Value) -> Value {
    match value {
        Value::Number(number) => {
            format!("{NUMBER_PREFIX}{}", parse_number(&number.to_string()).unwrap_or_default()).into()
        }
        Value::String(text) => normalize_text(&text).into(),
        Value::Array(items) => items.into_iter().map(normalize_value).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (normalize_text(&key), normalize_value(value))).collect()
        }
        other => other,
    }
}

/// Whether the parsed container `expected` occurs in `text`, with any spacing and order of keys.
pub fn contains_container(text: &str, expected: &Value, is_same: fn(&Value, &Value) -> bool) -> bool {
    let opener = if expected.is_array() { '[' } else { '{' };
    text.match_indices(opener).take(MAX_CONTAINER_START_COUNT).any(|(start, _)| {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<&RawValue>();
        let value = values.next().and_then(Result::ok).and_then(|value| parse_container(value.get()));
        value.is_some_and(|value| is_same(&value, expected))
    })
}

/// Whether two parsed values are equal if a number or a boolean may also be written as a string.
pub fn is_same_if_untyped(left: &Value, right: &Value) -> bool {
    let to_scalar = |value: &Value| match value.as_str() {
        Some(text) => parse_number(text).map_or_else(|| text.to_owned(), |number| format!("{NUMBER_PREFIX}{number}")),
        None => value.to_string(),
    };
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_same_if_untyped(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            let has_member =
                |(key, value): (&String, &Value)| right.get(key).is_some_and(|other| is_same_if_untyped(value, other));
            left.len() == right.len() && left.iter().all(has_member)
        }
        _ => to_scalar(left) == to_scalar(right),
    }
}

/// Rewrites normalized `text` in the notation of Python or JavaScript, with single quotes and trailing commas, as JSON.
pub fn convert_to_json(text: &str) -> String {
    let replacements = [("'", "\""), (": none", ": null"), (", }", "}"), (",}", "}"), (", ]", "]"), (",]", "]")];
    replacements.into_iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
}
