//! The rule that routes jobs whose `wording` is 1: the last verdict in a reply counts.
//!
//! A verdict decides which calls follow, so those jobs resume and replay only under the rule that they started with.

use serde_json::Deserializer;

use super::{
    error::AnswerError,
    json::JsonObject,
    outcome::{STATUS_KEYS, Verdict, find_field, is_malformed_verdict, is_verdict, parse_verdict_object},
    status_line,
};
use crate::Outcome;

/// Returns the last JSON verdict in `reply`, else its last `STATUS:` line.
pub fn read_last_verdict(reply: &str) -> Verdict {
    let as_verdict = |candidate: JsonCandidate| match &candidate.parsed {
        Ok(object) => is_verdict(object, &reply[candidate.end..])
            .then(|| (candidate.end, find_field(object, STATUS_KEYS).is_some(), parse_verdict_object(object))),
        Err(error) => is_malformed_verdict(reply, candidate.start..candidate.end).then(|| {
            (candidate.end, true, Verdict::Malformed(AnswerError::InvalidVerdictJsonV1 { cause: error.to_string() }))
        }),
    };
    match (find_json_candidates(reply).filter_map(as_verdict).last(), status_line::find_status_lines(reply).pop()) {
        // A status line supplies a missing status, and a later one can override a success with a failure.
        (Some((end, has_status, Verdict::Given(object))), Some((offset, Verdict::Given(line))))
            if !has_status || (offset >= end && line.status.is_failure()) =>
        {
            Verdict::Given(Outcome {
                status: line.status,
                preferred_label: object.preferred_label.or(line.preferred_label),
                failure_reason: object.failure_reason.or(line.failure_reason),
                ..object
            })
        }
        (Some((_, _, verdict)), _) | (None, Some((_, verdict))) => verdict,
        (None, None) => Verdict::Missing,
    }
}

/// Text that starts with `{`, up to its end or to where it stops being JSON.
struct JsonCandidate {
    start: usize,
    end: usize,
    parsed: Result<JsonObject, serde_json::Error>,
}

/// Returns the outermost objects in `text`, in order. Each byte is read once.
fn find_json_candidates(text: &str) -> impl Iterator<Item = JsonCandidate> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next + text[next..].find('{')?;
        let mut stream = Deserializer::from_str(&text[start..]).into_iter::<JsonObject>();
        let parsed = stream.next()?;
        next = match &parsed {
            Ok(_) => start + stream.byte_offset(),
            Err(error) if error.is_eof() => text.len(),
            Err(error) => {
                let lines = text[start..].split_inclusive('\n').take(error.line().saturating_sub(1));
                let stopped_at = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
                text.ceil_char_boundary(start + stopped_at.max(1))
            }
        };
        Some(JsonCandidate { start, end: next, parsed })
    })
}

/// Returns the last outermost JSON object in `text`. Returns `None` if there is none or if a later one is truncated or
/// invalid, so that an earlier example is not mistaken for the answer.
pub fn find_last_json_object(text: &str) -> Option<JsonObject> {
    let opens_with_key = |candidate: &JsonCandidate| text[candidate.start + 1..].trim_start().starts_with('"');
    find_json_candidates(text)
        .filter(|candidate| candidate.parsed.is_ok() || opens_with_key(candidate))
        .last()?
        .parsed
        .ok()
}
