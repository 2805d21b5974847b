//! Parses numbers as exact decimals, of any length and in any common notation.

use std::{borrow::Cow, ops::Range};

use super::boundary::{count_leading_digits, ends_with_digit, starts_with_digit};

/// The no-break, figure, thin and narrow no-break spaces, which never separate the items of a list.
const TYPOGRAPHIC_SPACES: [char; 4] = ['\u{a0}', '\u{2007}', '\u{2009}', '\u{202f}'];
/// An `f64` holds every decimal of this many digits.
const MAX_F64_DIGITS: usize = 15;

/// Returns a canonical form of the number `text`: its sign, its significant digits, `e` and an exponent.
pub fn parse_number(text: &str) -> Option<String> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let is_grouped = |integer: &str| {
        let mut groups = integer.split(',');
        let has_valid_start = groups.next().is_some_and(|first| first.len() <= 3 && !first.starts_with('0'));
        has_valid_start && groups.all(|group| group.len() == 3)
    };
    // In `1.400,50` the two separators have swapped roles.
    if let Some((integer, fraction)) = unsigned.split_once(',')
        && integer.contains('.')
        && is_grouped(&integer.replace('.', ","))
    {
        return parse_number(&format!("{sign}{}.{fraction}e{exponent}", integer.replace('.', "")));
    }
    let (integer, fraction) = match unsigned.split_once('.') {
        Some(parts) => parts,
        None if is_grouped(unsigned) => (unsigned, ""),
        None => unsigned.split_once(',').unwrap_or((unsigned, "")),
    };
    let integer = if is_grouped(integer) { integer.replace(',', "") } else { integer.into() };
    let digits = [&integer, fraction].concat();
    let is_zero_padded = integer.len() > 1 && integer.starts_with('0');
    if digits.is_empty() || is_zero_padded || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let leading_digits = digits.trim_end_matches('0');
    if leading_digits.is_empty() {
        return Some("0".into());
    }
    let exponent = i64::from(exponent) + integer.len() as i64 - leading_digits.len() as i64;
    Some(format!("{sign}{}e{exponent}", leading_digits.trim_start_matches('0')))
}

/// Parses an `expected` that is a JSON number. `007`, `1.10` and `1e5` are identifiers, and are compared as text.
pub fn parse_json_number(text: &str) -> Option<String> {
    let number = parse_number(text).filter(|_| !text.starts_with(['+', '.']))?;
    // A comma may only group digits.
    let ungrouped = text.replace(',', "");
    let text = ungrouped.as_str();
    if parse_number(text)? != number {
        return None;
    }
    let is_stored_form = text.parse::<serde_json::Number>().is_ok_and(|stored| stored.to_string() == text);
    let is_plain_decimal = !text.contains('e') && !(text.contains('.') && text.ends_with(['0', '.']));
    (is_stored_form || is_plain_decimal || is_rounded(text)).then_some(number)
}

/// Whether serde_json would change the value of the JSON number `text`.
fn is_rounded(text: &str) -> bool {
    let parse_stored = || parse_number(&text.parse::<serde_json::Number>().ok()?.to_string());
    text.len() > MAX_F64_DIGITS && parse_stored() != parse_number(text)
}

/// The spans of the numbers in `json` that have more digits than a `serde_json::Value` holds.
pub fn find_long_numbers(json: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut number_start = None;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (index, byte) in json.bytes().chain(*b" ").enumerate() {
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        if !is_in_string && (byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
            number_start.get_or_insert(index);
        } else if let Some(start) = number_start.take()
            && is_rounded(&json[start..index])
        {
            spans.push(start..index);
        }
    }
    spans
}

/// Removes the spaces that group the digits of a number, as in `1 000 000`.
pub fn join_digit_groups(text: &str) -> Cow<'_, str> {
    join_groups(text, |_| true)
}

/// Like [`join_digit_groups`], but leaves a plain space that may also separate two numbers, as in `5 100`.
pub fn join_unambiguous_digit_groups(text: &str) -> Cow<'_, str> {
    join_groups(text, |number| !number.is_ascii() || number.contains(" 0"))
}

/// Joins the digit groups of each number that `should_join` accepts.
fn join_groups(text: &str, should_join: fn(&str) -> bool) -> Cow<'_, str> {
    let mut joined = Cow::Borrowed("");
    let mut copied_to = 0;
    let mut position = 0;
    while let Some(offset) = text[position..].find(|c: char| c.is_ascii_digit()) {
        let start = position + offset;
        let first_group_end = start + count_leading_digits(&text[start..]);
        position = first_group_end;
        let is_continuation = text[..start].strip_suffix(['.', ',', ':', '/']).is_some_and(ends_with_digit)
            || text[..start].ends_with(|c: char| c.is_ascii_alphabetic())
            || text[..start].ends_with("HTTP/");
        if first_group_end - start > 3 || text[start..].starts_with('0') || is_continuation {
            continue;
        }
        while let Some(rest) = text[position..].strip_prefix(|c| c == ' ' || TYPOGRAPHIC_SPACES.contains(&c))
            && count_leading_digits(rest) == 3
        {
            position = text.len() - rest.len() + 3;
        }
        if position > first_group_end
            && !is_in_number_list(text, start..position)
            && should_join(&text[start..position])
        {
            joined.to_mut().push_str(&text[copied_to..start]);
            joined.to_mut().extend(text[start..position].chars().filter(char::is_ascii_digit));
            copied_to = position;
        }
    }
    if copied_to == 0 { text.into() } else { (joined.into_owned() + &text[copied_to..]).into() }
}

/// Whether plain spaces separate `text[span]` from other numbers, as in `1 10 100` or `555 123 4567`.
fn is_in_number_list(text: &str, span: Range<usize>) -> bool {
    let previous_digit_count = text[..span.start]
        .strip_suffix(' ')
        .map_or(0, |before| before.bytes().rev().take_while(u8::is_ascii_digit).count());
    let precedes_number = text[span.end..].strip_prefix(' ').is_some_and(starts_with_digit);
    let number = &text[span];
    number.is_ascii() && !number.contains(" 0") && ((1..=3).contains(&previous_digit_count) || precedes_number)
}
