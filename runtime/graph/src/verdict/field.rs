//! Reads one field of the JSON in a reply that may have other text.

use serde_json::Value;

use super::{
    answer::{AnswerStatement, ParsedAnswer, resolve_statements},
    attribution::is_asserted_object,
    error::AnswerError,
    json::{find_reply_objects, mask_objects},
};

/// Reads the value that `select_field` takes from the JSON text of the reply's own object. Every other object with that
/// field must agree. `key` is the last name in the field's path.
pub fn read_json_field<T: Clone + PartialEq>(
    reply: &str,
    key: &str,
    select_field: impl Fn(&str) -> Option<T>,
) -> ParsedAnswer<T> {
    let objects = find_reply_objects(reply);
    let mut statements = Vec::new();
    for object in &objects {
        let Some(members) = &object.members else { continue };
        // The source text has every digit of a long number, but may be another dialect of JSON.
        let value = select_field(&reply[object.span.clone()])
            .or_else(|| select_field(&Value::from_iter(members.iter().cloned()).to_string()));
        statements.extend(
            value.map(|value| AnswerStatement { value: Ok(value), is_asserted: is_asserted_object(reply, object) }),
        );
    }
    let key = key.to_lowercase();
    // Incomplete JSON, YAML or a line such as `label: billing` may hold the answer, or revise it.
    if has_labelled_value(&mask_objects(reply, &objects).to_lowercase(), &key) {
        return ParsedAnswer::Invalid(AnswerError::IncompleteJson);
    }
    match resolve_statements(&statements, PartialEq::eq) {
        // The objects may be the items of a list, which the field's path goes through.
        ParsedAnswer::Missing if reply.to_lowercase().contains(&format!("\"{key}\"")) => {
            ParsedAnswer::Invalid(AnswerError::IncompleteJson)
        }
        answer => answer,
    }
}

/// Whether `text` has the word `key`, a separator and a value on one line.
fn has_labelled_value(text: &str, key: &str) -> bool {
    const DECORATION: [char; 5] = ['"', '\'', '*', '[', ' '];
    text.match_indices(key).any(|(start, _)| {
        let value = text[start + key.len()..].trim_start_matches(DECORATION).strip_prefix([':', '=', '>']);
        let has_value =
            value.is_some_and(|value| value.trim_start_matches(DECORATION).starts_with(char::is_alphanumeric));
        has_value && !text[..start].ends_with(char::is_alphanumeric)
    })
}

/// Returns the `reason` of the last JSON object in a judge's `reply` that has one.
pub fn read_reason(reply: &str) -> Option<String> {
    let members = find_reply_objects(reply).into_iter().filter_map(|object| object.members).flatten();
    members.rev().find_map(|(key, value)| value.as_str().filter(|_| key == "reason").map(String::from))
}
