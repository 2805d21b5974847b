//! Suggests a regular expression for text that changes between executions, such as a timestamp or a random id.

use std::sync::LazyLock;

use regex::Regex;

/// Texts that differ in more ways than this are different texts.
const MAX_ALTERNATIVES: usize = 6;
const MAX_CONTEXT_BYTES: usize = 24;

static DIGITS: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9]+").expect("the pattern is valid"));

pub(super) fn count_common_prefix_bytes(one: &str, other: &str) -> usize {
    one.floor_char_boundary(one.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count())
}

/// Returns a pattern whose removal makes `recorded` and `actual` equal, if they differ only in single words.
pub(super) fn suggest_ignore_pattern(recorded: &str, actual: &str) -> Option<String> {
    let mut alternatives: Vec<String> = Vec::new();
    let mut remainders = [recorded.to_owned(), actual.to_owned()];
    while remainders[0] != remainders[1] {
        let alternative = describe_first_difference(&remainders[0], &remainders[1])?;
        if alternatives.len() == MAX_ALTERNATIVES || alternatives.contains(&alternative) {
            return None;
        }
        alternatives.push(alternative);
        let pattern = Regex::new(&alternatives.join("|")).ok()?;
        remainders = [recorded, actual].map(|text| pattern.replace_all(text, "").into_owned());
    }
    Some(alternatives.join("|"))
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | ':' | '.' | '/' | '+')
}

/// Returns a pattern for the first word that differs. The preceding word is included unless the pattern has fixed text
/// of its own, so that it does not match every number in the request.
fn describe_first_difference(recorded: &str, actual: &str) -> Option<String> {
    let before = recorded[..count_common_prefix_bytes(recorded, actual)].trim_end_matches(is_word_character);
    let [one, other] = [recorded, actual].map(|text| {
        let rest = &text[before.len()..];
        rest[..rest.len() - rest.trim_start_matches(is_word_character).len()].trim_end_matches(['.', ':'])
    });
    if one == other || one.is_empty() || other.is_empty() {
        return None;
    }
    let word = describe_word(one, other)?;
    if word.has_fixed_name {
        return Some(word.pattern);
    }
    let earlier_text = before.trim_end_matches(|character: char| !character.is_alphanumeric());
    let context_start = earlier_text.trim_end_matches(|character: char| character.is_alphanumeric()).len();
    let context =
        &before[before.ceil_char_boundary(context_start.max(before.len().saturating_sub(MAX_CONTEXT_BYTES)))..];
    let context = if context.is_empty() { "^".into() } else { generalize_digits(context) };
    Some(context + &word.pattern)
}

struct WordPattern {
    pattern: String,
    /// Whether the pattern includes a literal name, such as `request` in `request-\d+`.
    has_fixed_name: bool,
}

/// Returns `None` for two ordinary words, which are a change of content.
fn describe_word(one: &str, other: &str) -> Option<WordPattern> {
    let is_generated = |word: &str| word.contains(|character: char| !character.is_ascii_alphabetic());
    if !is_generated(one) && !is_generated(other) {
        return None;
    }
    let [one_runs, other_runs] = [one, other].map(split_runs);
    let is_separator = |run: &str| !run.starts_with(|character: char| character.is_ascii_alphanumeric());
    let pairs: Vec<(&str, &str)> = one_runs.iter().copied().zip(other_runs.iter().copied()).collect();
    let has_same_structure = one_runs.len() == other_runs.len()
        && pairs.iter().all(|(one, other)| one == other || !(is_separator(one) || is_separator(other)));
    if !has_same_structure {
        let shared_count = pairs.iter().take_while(|(one, other)| one == other).count();
        let prefix = one_runs[..shared_count].concat();
        let has_fixed_name = one_runs[..shared_count].iter().any(|run| is_name(run));
        return Some(WordPattern { pattern: generalize_digits(&prefix) + r"[\w:./+-]*", has_fixed_name });
    }
    let is_hex_pair =
        |(one, other): &(&str, &str)| one.bytes().chain(other.bytes()).all(|byte| byte.is_ascii_hexdigit());
    // One group of a UUID can consist of digits by chance.
    let is_hex_word =
        pairs.iter().any(|pair| is_hex_pair(pair) && generalize_digits(pair.0) != generalize_digits(pair.1));
    let mut word = WordPattern { pattern: String::new(), has_fixed_name: false };
    for pair @ (one, other) in &pairs {
        let generalized = generalize_digits(one);
        if is_hex_word && is_hex_pair(pair) && (one != other || !is_name(one)) {
            word.pattern += "[0-9a-fA-F]+";
        } else if generalized == generalize_digits(other) {
            word.pattern += &generalized;
            word.has_fixed_name |= is_name(one);
        } else {
            word.pattern += r"\w+";
        }
    }
    Some(word)
}

fn is_name(run: &str) -> bool {
    run.len() >= 3 && run.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// Splits an ASCII word into alternating runs of alphanumeric characters and of separators.
fn split_runs(word: &str) -> Vec<&str> {
    let runs = word.as_bytes().chunk_by(|one, next| one.is_ascii_alphanumeric() == next.is_ascii_alphanumeric());
    runs.filter_map(|run| str::from_utf8(run).ok()).collect()
}

/// Returns a pattern for `text` with any digits in place of its own.
fn generalize_digits(text: &str) -> String {
    let escaped =
        regex::escape(text).replace(r"\-", "-").replace('\n', r"\n").replace('\r', r"\r").replace('\t', r"\t");
    DIGITS.replace_all(&escaped, r"\d+").into_owned()
}
