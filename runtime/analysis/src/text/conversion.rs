//! Rewrites number words, fraction characters, non-Latin digits and 12-hour times with ASCII digits.

use unicode_normalization::UnicodeNormalization;

use super::{
    boundary::ends_with_digit,
    notation::{NUMBER_WORDS, convert_fraction},
};

/// The digit zero of the Arabic, Persian, N'Ko, Indic, Thai, Lao, Tibetan, Myanmar, Khmer and Mongolian scripts.
#[rustfmt::skip]
const ZERO_CODE_POINTS: [u32; 19] = [
    0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0, 0xf20,
    0x1040, 0x17e0, 0x1810,
];
const TENS_WORDS: [&str; 7] = ["thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
const SCALE_WORDS: [(&str, u64); 3] = [("thousand", 1_000), ("million", 1_000_000), ("billion", 1_000_000_000)];
/// Each suffix of a 12-hour time, with the hours that it adds.
const MERIDIEMS: [(&str, u32); 4] = [("a.m.", 0), ("p.m.", 12), ("am", 0), ("pm", 12)];

/// Returns `text` with `forty-two` as `42`, `½` as `1/2`, `٤٢` as `42` and `2:30 PM` as `14:30`.
pub fn convert_to_ascii_digits(text: &str) -> String {
    convert_times(&convert_number_words(&convert_numerals(text)))
}

fn convert_numerals(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }
    let mut converted = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '¼'..='¾' | '⅐'..='⅞' => {
                let fraction = std::iter::once(character).nfkd().collect::<String>().replace('\u{2044}', "/");
                // `1½` is 1.5, not 11/2.
                match convert_fraction(&fraction).filter(|_| ends_with_digit(&converted)) {
                    Some(decimal) => converted.push_str(decimal.trim_start_matches('0')),
                    None => converted.push_str(&fraction),
                }
            }
            '\u{2044}' => converted.push('/'),
            // The Arabic decimal and thousands separators.
            '\u{66b}' => converted.push('.'),
            '\u{66c}' => converted.push(','),
            _ => {
                let to_digit = |zero: &u32| char::from_digit(u32::from(character).checked_sub(*zero)?, 10);
                converted.push(ZERO_CODE_POINTS.iter().find_map(to_digit).unwrap_or(character));
            }
        }
    }
    converted
}

fn convert_number_words(text: &str) -> String {
    let mut converted = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(char::is_alphabetic) {
        converted.push_str(&rest[..start]);
        rest = &rest[start..];
        if let Some((number, remainder)) = parse_number_words(rest) {
            converted.push_str(&number.to_string());
            rest = remainder;
        } else {
            let (word, remainder) = split_word(rest);
            converted.push_str(word);
            rest = remainder;
        }
    }
    converted + rest
}

/// Splits `text` after its leading letters.
fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len()))
}

/// Parses the English number at the start of `text`, and returns it with the remaining text.
fn parse_number_words(text: &str) -> Option<(u64, &str)> {
    let mut parsed = None;
    let mut total = 0_u64;
    // The value of the words since the last of `SCALE_WORDS`.
    let mut group = 0_u64;
    let mut rest = text;
    loop {
        let (word, remainder) = split_word(rest);
        let is_word = |name: &str| name.eq_ignore_ascii_case(word);
        let index = NUMBER_WORDS.into_iter().position(is_word);
        let value = index.or_else(|| TENS_WORDS.into_iter().position(is_word).map(|index| 30 + 10 * index));
        let scale = SCALE_WORDS.into_iter().find(|(name, _)| is_word(name)).map(|(_, scale)| scale);
        let accepts_tens = group.is_multiple_of(100);
        let accepts_units = group % 100 >= 20 && group.is_multiple_of(10);
        match (value, scale) {
            (Some(0), _) => return parsed.or(Some((0, remainder))),
            (Some(value), _) if accepts_tens || (accepts_units && value < 10) => group += value as u64,
            (_, Some(scale)) if group > 0 => {
                total = total.saturating_add(group * scale);
                group = 0;
            }
            _ if is_word("hundred") && (1..100).contains(&group) => group *= 100,
            _ if is_word("and") && accepts_tens && parsed.is_some() => {}
            _ => return parsed,
        }
        if !is_word("and") {
            parsed = Some((total.saturating_add(group), remainder));
        }
        let Some(next) = remainder.strip_prefix([' ', '-', '\u{2010}', '\u{2011}']) else { return parsed };
        rest = next;
    }
}

/// Rewrites each time of day with a two-digit hour of the 24-hour clock.
fn convert_times(text: &str) -> String {
    let mut converted = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        converted.push_str(&rest[..start]);
        rest = &rest[start..];
        let length = rest.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(rest.len());
        let (number, remainder) = rest.split_at(rest[..length].trim_end_matches([':', '.']).len());
        let (hour_text, minutes) = number.split_once(':').unwrap_or((number, "00"));
        rest = remainder;
        match (hour_text.parse::<u32>(), parse_meridiem(remainder)) {
            (Ok(hour @ 1..=12), Some((offset, after_meridiem))) => {
                converted.push_str(&format!("{:02}:{minutes}", hour % 12 + offset));
                rest = after_meridiem;
            }
            (Ok(hour), _) if number.contains(':') && minutes.len() >= 2 => {
                converted.push_str(&format!("{hour:02}:{minutes}"));
            }
            _ => converted.push_str(number),
        }
    }
    converted + rest
}

/// Parses a leading `AM` or `PM`, and returns the hours that it adds with the remaining text.
fn parse_meridiem(text: &str) -> Option<(u32, &str)> {
    let text = text.strip_prefix([' ', '\u{a0}', '\u{202f}']).unwrap_or(text);
    MERIDIEMS.into_iter().find_map(|(name, offset)| {
        let (prefix, rest) = text.split_at_checked(name.len())?;
        (prefix.eq_ignore_ascii_case(name) && !rest.starts_with(char::is_alphabetic)).then_some((offset, rest))
    })
}
