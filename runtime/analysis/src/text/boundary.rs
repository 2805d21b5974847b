//! Word and number boundaries in normalized text.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

const CJK_NUMERALS: &str = "〇零一二三四五六七八九十百千万萬亿億兆";
pub const CURRENCY_SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

/// Whether `text[span]` is not part of a longer word or number.
pub fn is_delimited(text: &str, span: Range<usize>) -> bool {
    let (before, found, after) = (&text[..span.start], &text[span.clone()], &text[span.end..]);
    let (Some(first), Some(last)) = (found.chars().next(), found.chars().next_back()) else { return false };
    let is_word_joined = |inner: char, outer: Option<char>| outer.is_some_and(|outer| is_same_word(inner, outer));
    let extends_left = if first.is_ascii_digit() {
        continues_number_left(before, &text[span.start..])
    } else {
        let is_signed_number = first == '-' && starts_with_digit(&found[1..]);
        is_word_joined(if is_signed_number { '0' } else { first }, before.chars().next_back())
    };
    let extends_right = if last.is_ascii_digit() {
        continues_number_right(&text[..span.end], after)
    } else {
        is_word_joined(last, after.chars().next()) || (last == 'n' && after.starts_with("'t"))
    };
    !extends_left && !extends_right && !is_in_compound(before, found, after)
}

/// Whether `found` is part of a name with another meaning: `not_spam`, `non-toxic`, `C++`.
fn is_in_compound(before: &str, found: &str, after: &str) -> bool {
    let has_prefix = before.strip_suffix('_').is_some_and(|rest| rest.ends_with(is_word_char))
        || before.strip_suffix("non-").is_some_and(|rest| !rest.ends_with(is_word_char));
    let has_suffix = after.strip_prefix('_').is_some_and(|rest| rest.starts_with(is_word_char))
        || (found.len() == 1 && (after.starts_with("++") || after.starts_with('#')));
    (has_prefix && found.starts_with(char::is_alphabetic)) || (has_suffix && found.ends_with(char::is_alphabetic))
}

/// The delimited numbers in `text`, each with its sign and its separators.
pub fn find_numbers(text: &str) -> impl Iterator<Item = &str> {
    let mut position = 0;
    let spans = std::iter::from_fn(move || {
        let start = position + text[position..].find(|c: char| c.is_ascii_digit())?;
        let rest = &text[start..];
        let length = rest.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',').unwrap_or(rest.len());
        position = start + rest[..length].trim_end_matches(['.', ',']).len();
        let has_prefix =
            ends_with_standalone_mark(&text[..start], '-') || ends_with_standalone_mark(&text[..start], '.');
        Some(start - usize::from(has_prefix)..position)
    });
    spans.filter(|span| is_delimited(text, span.clone())).map(|span| &text[span])
}

pub(super) fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

pub(super) fn ends_with_digit(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit())
}

/// Whether `text` ends with `mark` as a sign or a decimal point, and not as a hyphen, a dash or a full stop.
fn ends_with_standalone_mark(text: &str, mark: char) -> bool {
    text.strip_suffix(mark).is_some_and(|rest| !rest.ends_with(|c: char| c == mark || is_word_char(c)))
}

pub(super) fn count_leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// Whether the comma between `left` and `right` is inside a number (`1,400`, `4,5`) and not in a list (`2,4,6`).
fn is_numeric_comma(left: &str, right: &str) -> bool {
    let digit_count = count_leading_digits(right);
    let precedes_item = right[digit_count..].strip_prefix(',').is_some_and(starts_with_digit);
    let follows_item =
        left.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(',').is_some_and(ends_with_digit);
    digit_count == 3 || (digit_count > 0 && !precedes_item && !follows_item)
}

/// Whether `before` ends at the start of the numerator or the denominator of `\frac{4}{5}`.
fn is_in_latex_fraction(before: &str) -> bool {
    let before_denominator = before.strip_suffix("}{").map(|rest| rest.trim_end_matches(|c: char| c.is_ascii_digit()));
    before_denominator.unwrap_or(before).ends_with("frac{")
}

fn continues_number_left(before: &str, right: &str) -> bool {
    if let Some(left) = before.strip_suffix(',') {
        return ends_with_digit(left) && is_numeric_comma(left, right);
    }
    before.strip_suffix(['.', '/', ':', '-', '^']).is_some_and(ends_with_digit)
        || is_in_latex_fraction(before)
        || ends_with_standalone_mark(before.trim_end_matches(CURRENCY_SIGNS), '-')
        || ends_with_standalone_mark(before, '.')
        || before.ends_with(|c| is_same_word('0', c))
}

fn continues_number_right(left: &str, after: &str) -> bool {
    if let Some(right) = after.strip_prefix(',') {
        return is_numeric_comma(left, right);
    }
    let suffix = &after[..after.find(|c| !is_same_word('0', c)).unwrap_or(after.len())];
    let is_unit = suffix.bytes().all(|byte| byte.is_ascii_alphabetic())
        && (suffix.len() > 1 || "gmslh".contains(suffix))
        && !["st", "nd", "rd", "th", "bn"].contains(&suffix);
    after.strip_prefix(['.', '/', ':', '-', '^']).is_some_and(starts_with_digit) || !is_unit
}

/// Whether two adjacent characters belong to one word or number.
fn is_same_word(inner: char, outer: char) -> bool {
    let is_numeral = |c: char| c.is_ascii_digit() || CJK_NUMERALS.contains(c);
    (is_word_char(inner) && is_word_char(outer)) || (is_numeral(inner) && is_numeral(outer))
}

/// Letters, digits and marks, except in scripts that attach words or particles without spaces: Thai, Lao, Tibetan,
/// Myanmar, Khmer, Chinese, Japanese and Korean.
fn is_word_char(c: char) -> bool {
    let is_unspaced = matches!(c,
        '\u{0e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{9fff}' | '\u{ac00}'..='\u{d7ff}'
        | '\u{f900}'..='\u{faff}' | '\u{ff66}'..='\u{ff9f}' | '\u{20000}'..='\u{3ffff}');
    (c.is_alphanumeric() || is_combining_mark(c)) && !is_unspaced
}
