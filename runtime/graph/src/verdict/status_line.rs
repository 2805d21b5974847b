//! Parses `STATUS: word` lines, ignoring Markdown and other decoration.

use super::{
    error::{AnswerError, take_excerpt},
    outcome::{Verdict, is_word, parse_outcome_word, parse_status_word},
};

/// Returns the byte offset and the verdict of each status line in `reply`, in order.
pub fn find_status_lines(reply: &str) -> Vec<(usize, Verdict)> {
    let (mut offset, mut lines) = (0, Vec::new());
    for line in reply.split_inclusive('\n') {
        lines.extend((!line.trim().is_empty()).then_some((offset, line.trim())));
        offset += line.len();
    }
    let is_fence = |index: usize| {
        lines.get(index).is_some_and(|(_, line)| line.starts_with("```") && line.matches("```").count() == 1)
    };
    let Some(last_text_index) = (0..lines.len()).rfind(|&index| !is_fence(index)) else { return Vec::new() };
    let (mut in_fence, mut verdicts) = (false, Vec::new());
    for (index, &(offset, line)) in lines.iter().enumerate() {
        in_fence ^= is_fence(index);
        let Some((key, value)) = split_status_line(line) else { continue };
        let is_uppercase = !key.contains(char::is_lowercase);
        let is_code = in_fence && !(is_fence(index.wrapping_sub(1)) && is_fence(index + 1));
        let is_last = index == last_text_index;
        if is_code && !(is_uppercase && is_last) {
            continue;
        }
        let has_value = value.contains(char::is_alphanumeric);
        let value = if has_value { value } else { lines.get(index + 1).map_or("", |(_, next)| next) };
        let value = value.trim_start_matches(|c: char| !c.is_alphanumeric());
        verdicts.extend(
            parse_status_value(value, is_uppercase && (has_value || is_last), is_last).map(|verdict| (offset, verdict)),
        );
    }
    verdicts
}

/// Splits `line` into its status key and the text after its `:` or `=`.
fn split_status_line(line: &str) -> Option<(&str, &str)> {
    let is_key = |key: &str| ["status", "outcome"].iter().any(|known| key.eq_ignore_ascii_case(known));
    // An uppercase `STATUS:` may also follow a sentence on the same line.
    let line = line
        .rfind("STATUS:")
        .filter(|&index| line[..index].trim_end_matches(['*', '`']).ends_with(". "))
        .map_or(line, |index| &line[index..]);
    let line = line.trim_start_matches(|c: char| !c.is_alphabetic() && c != '{');
    let (before, value) = line.split_once([':', '=', '：', '|']).unwrap_or((line, ""));
    let mut words = before.split(|c: char| !c.is_alphanumeric() && c != '{').filter(|word| !word.is_empty());
    let key = words.find(|word| !["final", "overall"].iter().any(|modifier| word.eq_ignore_ascii_case(modifier)))?;
    let is_assignment = line[before.len()..].starts_with('=') && key == "status";
    (is_key(key) && words.next().is_none() && !is_assignment && !before.ends_with('"')).then_some((key, value))
}

/// Parses the `value` of a status line. `is_certain` means that the line cannot be ordinary prose; `is_last` that it
/// ends the reply.
fn parse_status_value(value: &str, is_certain: bool, is_last: bool) -> Option<Verdict> {
    let pieces = value.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    let words: Vec<_> =
        pieces.map(|word| word.trim_matches(['_', '-'])).filter(|word| !word.is_empty()).take(3).collect();
    let malformed =
        || is_certain.then(|| Verdict::Malformed(AnswerError::InvalidStatusLine { excerpt: take_excerpt(value) }));
    let pair = words.get(..2).map(|pair| pair.join("_")).filter(|pair| parse_status_word(pair).is_some());
    let Some(word) = pair.as_deref().or(words.first().copied()) else { return malformed() };
    let trailing_text = value.get(word.len()..).unwrap_or_default().trim_start_matches(['*', '_', '`']);
    let continues_as_sentence =
        trailing_text.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    let trailing_text = trailing_text.trim_matches(|c: char| !c.is_alphanumeric());
    let mut outcome = parse_outcome_word(word);
    match parse_status_word(word) {
        Some(status) if status.is_failure() => {
            outcome.failure_reason = (!trailing_text.is_empty()).then(|| trailing_text.into())
        }
        // "success | fail" echoes an instruction, and "success is not certain" is a sentence.
        Some(_)
            if continues_as_sentence
                || (pair.is_none() && words.get(1).and_then(|next| parse_status_word(next)).is_some()) =>
        {
            return malformed();
        }
        Some(_) => {}
        None if is_word(word) && !continues_as_sentence && (is_certain || (is_last && trailing_text.is_empty())) => {}
        None => return malformed(),
    }
    Some(Verdict::Given(outcome))
}
