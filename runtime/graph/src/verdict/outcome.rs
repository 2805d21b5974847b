//! Reads the outcome that a model reports for its step.
//!
//! A word that is not a status, such as `needs_plan`, becomes the preferred label of a [`Status::Skipped`] outcome.
//! That is neither a success nor a failure, so it affects routing but never satisfies a goal gate.

use std::ops::Range;

use forkcast_core::{Text, strip_bom};
use serde_json::Value;

use super::{
    answer::{AnswerStatement, ParsedAnswer, resolve_statements},
    attribution::{is_asserted_line, is_asserted_object, is_standalone},
    error::{AnswerError, take_excerpt},
    json::{JsonObject, find_objects, find_reply_objects, mask_objects},
    status_line,
};
use crate::{Outcome, Status, label::normalize_label};

pub(super) const STATUS_KEYS: &[&str] = &["outcome", "status"];
const LABEL_KEYS: &[&str] = &["preferred_label", "preferred_next_label"];
const NEXT_IDS_KEYS: &[&str] = &["suggested_next_ids"];
const CONTEXT_UPDATE_KEYS: &[&str] = &["context_updates"];
const FAILURE_REASON_KEYS: &[&str] = &["failure_reason", "reason", "error", "errors", "issues"];
const NOTES_KEYS: &[&str] = &["notes", "summary", "details", "feedback", "explanation"];
/// Fields that some dialects put next to the status. They are copied into the context for conditions to read.
const CONTEXT_FIELDS: &[&str] = &["failure_class", "failure_signature", "score"];

/// A node's outcome as reported by a model.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Given(Outcome),
    Missing,
    /// The reply contains an invalid verdict.
    Malformed(AnswerError),
}

/// Reads the one outcome that a reply states, as JSON or as a `STATUS:` line. Conflicting outcomes are malformed.
pub fn read_outcome(reply: &str) -> Verdict {
    let objects = find_reply_objects(reply);
    let mut statements = Vec::new();
    let mut routing_statements = Vec::new();
    let mut quoted_statements = Vec::new();
    // Only a standalone statement takes precedence over a mention of another outcome.
    let mut has_standalone_statement = false;
    for object_match in &objects {
        let Range { start, end } = object_match.span;
        let Some(members) = object_match.members.as_ref().filter(|_| object_match.is_json_syntax) else {
            let syntax_end = if object_match.members.is_some() { start + 1 } else { end };
            if is_malformed_verdict(reply, start..syntax_end) {
                statements.push(AnswerStatement::new_invalid(AnswerError::InvalidVerdictJson));
            }
            continue;
        };
        let object: JsonObject = members.iter().cloned().collect();
        if !is_verdict(&object, &reply[end..]) {
            continue;
        }
        let value = check_unique_keys(members).and_then(|()| parse_outcome_object(&object));
        let statement = AnswerStatement { value, is_asserted: is_asserted_object(reply, object_match) };
        if !statement.is_asserted
            && find_field(&object, &["status"]).is_some()
            && find_field(&object, &["outcome"]).is_none()
        {
            quoted_statements.push(statement);
        } else if find_field(&object, STATUS_KEYS).is_some() {
            has_standalone_statement |= statement.is_asserted && is_standalone(reply, start);
            statements.push(statement);
        } else {
            routing_statements.push(statement);
        }
    }
    let text = mask_objects(reply, &objects);
    for (offset, verdict) in status_line::find_status_lines(&text) {
        let value = match verdict {
            Verdict::Given(outcome) => Ok(outcome),
            Verdict::Malformed(problem) => Err(problem),
            Verdict::Missing => continue,
        };
        let is_asserted = is_asserted_line(&text, offset);
        has_standalone_statement |= is_asserted && is_standalone(&text, offset);
        statements.push(AnswerStatement { value, is_asserted });
    }
    // If the reply asserts a verdict, a quoted `status` is data, such as an API response.
    if !has_standalone_statement {
        statements.append(&mut quoted_statements);
    }
    if statements.is_empty() {
        statements = std::mem::take(&mut routing_statements);
    }

    // A standalone failure stands, whatever success it mentions besides.
    let is_failure = |statement: &AnswerStatement<Outcome>| {
        statement.value.as_ref().is_ok_and(|outcome| outcome.status.is_failure())
    };
    if statements.iter().filter(|statement| statement.is_asserted || !has_standalone_statement).all(is_failure) {
        statements.retain(is_failure);
        for statement in &mut statements {
            statement.is_asserted = true;
        }
    }
    let mut outcome = match resolve_statements(&statements, is_same_outcome) {
        ParsedAnswer::Answer(outcome) => outcome,
        ParsedAnswer::Missing => return Verdict::Missing,
        ParsedAnswer::Invalid(problem) => return Verdict::Malformed(problem),
    };
    for statement in statements.into_iter().chain(routing_statements).rev().filter(|statement| statement.is_asserted) {
        match statement.value {
            Ok(other) => fill_missing_fields(&mut outcome, other),
            Err(problem) => return Verdict::Malformed(problem),
        }
    }
    Verdict::Given(outcome)
}

/// Like [`parse_verdict_json`], but a key that is repeated with a different value makes the verdict malformed.
pub fn read_outcome_json(text: &str) -> Verdict {
    let members =
        find_objects(text).into_iter().next().and_then(|object_match| object_match.members).unwrap_or_default();
    check_unique_keys(&members).map_or_else(Verdict::Malformed, |()| parse_verdict_json(text))
}

fn check_unique_keys(members: &[(String, Value)]) -> Result<(), AnswerError> {
    for name in STATUS_KEYS.iter().chain(LABEL_KEYS) {
        let mut values = members.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        if values.next().is_some_and(|first| values.any(|value| value != first)) {
            return Err(AnswerError::ConflictingValues { key: name });
        }
    }
    Ok(())
}

fn is_same_outcome(left: &Outcome, right: &Outcome) -> bool {
    let labels = left.preferred_label.as_deref().zip(right.preferred_label.as_deref());
    left.status == right.status && labels.is_none_or(|(left, right)| normalize_label(left) == normalize_label(right))
}

fn fill_missing_fields(outcome: &mut Outcome, other: Outcome) {
    outcome.preferred_label = outcome.preferred_label.take().or(other.preferred_label);
    outcome.failure_reason = outcome.failure_reason.take().or(other.failure_reason);
    outcome.notes = outcome.notes.take().or(other.notes);
    if outcome.suggested_next_ids.is_empty() {
        outcome.suggested_next_ids = other.suggested_next_ids;
    }
    for (key, value) in other.context_updates {
        outcome.context_updates.entry(key).or_insert(value);
    }
}

/// Parses the contents of `status.json`, or the arguments of `report_outcome`. Never returns [`Verdict::Missing`].
pub fn parse_verdict_json(text: &str) -> Verdict {
    match serde_json::from_str(strip_bom(text)) {
        Ok(object) => parse_verdict_object(&object),
        Err(error) => Verdict::Malformed(AnswerError::VerdictNotObject { cause: error.to_string() }),
    }
}

pub(super) fn parse_status_word(word: &str) -> Option<Status> {
    Status::from_word(word).or_else(|| word.trim().eq_ignore_ascii_case("error").then_some(Status::Fail))
}

pub(super) fn is_word(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(char::is_alphabetic)
        && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

pub(super) fn parse_outcome_word(word: &str) -> Outcome {
    parse_status_word(word)
        .map_or_else(|| Outcome { preferred_label: Some(word.into()), ..Status::Skipped.into() }, Outcome::from)
}

pub(super) fn find_field<'a>(object: &'a JsonObject, names: &[&str]) -> Option<&'a Value> {
    let find_by_name =
        |name: &&str| object.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
    names.iter().find_map(find_by_name).map(|(_, value)| value)
}

fn has_routing_fields(object: &JsonObject) -> bool {
    [LABEL_KEYS, NEXT_IDS_KEYS, CONTEXT_UPDATE_KEYS].iter().any(|names| find_field(object, names).is_some())
}

/// Whether `object`, followed by the text `after`, is a verdict. `status` is also a common key in data, so the rest of
/// the object must look like a verdict too.
pub(super) fn is_verdict(object: &JsonObject, after: &str) -> bool {
    let is_known = |key: &String| {
        let mut names = [STATUS_KEYS, FAILURE_REASON_KEYS, NOTES_KEYS, CONTEXT_FIELDS].into_iter().flatten();
        names.any(|name| key.eq_ignore_ascii_case(name))
    };
    let has_outcome = find_field(object, &["outcome"]).is_some();
    let is_status =
        find_field(object, STATUS_KEYS).and_then(Value::as_str).map(|word| parse_status_word(word).is_some());
    let ends_reply = || !after.contains(char::is_alphanumeric);
    let is_failure = find_field(object, STATUS_KEYS)
        .and_then(Value::as_str)
        .and_then(Status::from_word)
        .is_some_and(Status::is_failure);
    has_routing_fields(object)
        || (is_failure && ends_reply())
        || (is_status == Some(true) && (has_outcome || object.contains_key("failure_reason")))
        || (object.keys().all(is_known) && (has_outcome || is_status.is_some_and(|known| known || ends_reply())))
}

pub(super) fn is_malformed_verdict(reply: &str, candidate: Range<usize>) -> bool {
    let is_truncated = candidate.end == reply.len();
    let line_before = reply[..candidate.start].trim_end_matches([' ', '\t', '`', '*']);
    let is_standalone = line_before.is_empty() || line_before.ends_with(['\n', ':']);
    if !is_truncated && !is_standalone {
        return false;
    }
    let excerpt = &reply[candidate.start..reply.ceil_char_boundary(candidate.end + 24)];
    let words: Vec<_> =
        excerpt.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let is_verdict_key = |word: &&str| {
        [&["outcome"], LABEL_KEYS, NEXT_IDS_KEYS, CONTEXT_UPDATE_KEYS].iter().any(|names| names.contains(word))
    };
    match words[..] {
        [first, ..] if is_verdict_key(&first) => true,
        ["status"] | ["status", _] if is_truncated => true,
        _ => words.windows(2).any(|pair| STATUS_KEYS.contains(&pair[0]) && Status::from_word(pair[1]).is_some()),
    }
}

pub(super) fn parse_verdict_object(object: &JsonObject) -> Verdict {
    parse_outcome_object(object).map_or_else(Verdict::Malformed, Verdict::Given)
}

fn parse_outcome_object(object: &JsonObject) -> Result<Outcome, AnswerError> {
    let text =
        |names| find_field(object, names).map(convert_value_to_text).filter(|text| !matches!(text.trim(), "" | "[]"));
    let label = text(LABEL_KEYS);
    let mut stated_outcomes = Vec::new();
    for value in STATUS_KEYS.iter().filter_map(|name| find_field(object, &[name])) {
        let word = value.as_str().map(str::trim).filter(|word| is_word(word) || parse_status_word(word).is_some());
        stated_outcomes.push(parse_outcome_word(
            word.ok_or_else(|| AnswerError::InvalidStatusValue { excerpt: take_excerpt(&value.to_string()) })?,
        ));
    }
    let word = stated_outcomes.iter().find_map(|outcome| outcome.preferred_label.clone());
    // If `outcome` and `status` disagree, the worse one is used.
    let status = match stated_outcomes
        .iter()
        .map(|outcome| outcome.status)
        .min_by_key(|status| (!status.is_failure(), status.is_success()))
    {
        Some(status) => status,
        None if !has_routing_fields(object) => return Err(AnswerError::MissingStatus),
        None if text(&["failure_reason"]).is_some() => Status::Fail,
        None => label.as_deref().and_then(Status::from_word).unwrap_or(Status::Success),
    };
    let mut outcome = Outcome {
        status,
        preferred_label: word.or(label),
        notes: text(NOTES_KEYS).or_else(|| text(&["reason"]).filter(|_| !status.is_failure())),
        failure_reason: text(FAILURE_REASON_KEYS).filter(|_| status.is_failure()),
        ..Outcome::default()
    };
    match find_field(object, NEXT_IDS_KEYS) {
        Some(Value::Array(ids)) => outcome.suggested_next_ids = ids.iter().map(convert_value_to_text).collect(),
        single_id => outcome.suggested_next_ids.extend(single_id.map(convert_value_to_text)),
    }
    outcome.context_updates.extend(
        CONTEXT_FIELDS.iter().filter_map(|&key| Some((key.into(), convert_value_to_text(find_field(object, &[key])?)))),
    );
    match find_field(object, CONTEXT_UPDATE_KEYS) {
        Some(Value::Object(updates)) => outcome
            .context_updates
            .extend(updates.iter().map(|(key, value)| (key.as_str().into(), convert_value_to_text(value)))),
        Some(_) => return Err(AnswerError::ContextUpdatesNotObject),
        None => {}
    }
    Ok(outcome)
}

fn convert_value_to_text(value: &Value) -> Text {
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Null => Text::default(),
        other => other.to_string().into(),
    }
}
