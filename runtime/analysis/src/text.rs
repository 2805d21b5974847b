//! Text normalization and comparison.

mod boundary;
mod conversion;
mod decoration;
mod expected;
mod json;
mod notation;
mod number;

use std::borrow::Cow;

pub use expected::{AnswerMatch, match_contained_answer, match_whole_answer};
use forkcast_core::strip_bom;
pub use number::find_long_numbers;
use unicode_normalization::{UnicodeNormalization, is_nfc};

/// Normalizes `text` so that letter case, Unicode form and the amount of whitespace do not affect comparisons.
pub fn fold_text(text: &str) -> String {
    let lower = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        // Uppercasing first makes ß equal ss, and lowercasing per character maps Greek sigma to one form.
        let characters = strip_bom(text).nfd().map(convert_to_half_width).flat_map(char::to_uppercase);
        characters.flat_map(char::to_lowercase).nfc().collect()
    };
    lower.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Like [`fold_text`], and also maps typographic punctuation to ASCII.
fn normalize_text(text: &str) -> String {
    fold_text(&convert_punctuation(text))
}

/// Maps typographic quotes, dashes and spaces to ASCII, and removes invisible characters.
pub fn convert_punctuation(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '‘' | '’' | '‚' | '‛' | 'ʼ' | '′' => plain.push('\''),
            '“' | '”' | '„' | '‟' | '«' | '»' | '″' => plain.push('"'),
            '‐'..='―' | '−' => plain.push('-'),
            '\u{a0}' | '\u{2009}' | '\u{202f}' => plain.push(' '),
            '…' => plain.push_str("..."),
            '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}' => {}
            // A full-width comma separates clauses, never the digits of one number.
            '，' => plain.push_str(", "),
            other => plain.push(other),
        }
    }
    plain.into()
}

/// Maps a full-width ASCII variant, as East Asian keyboards produce, to ASCII. NFKC is not used because it would also
/// make x² equal x2.
fn convert_to_half_width(character: char) -> char {
    match character {
        '！'..='～' => char::from((u32::from(character) - u32::from('！')) as u8 + b'!'),
        _ => character,
    }
}

/// Returns `text` in Unicode normalization form C.
pub fn normalize_nfc(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect::<String>().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_equal_normalized(output: &str, expected: &str) -> bool {
        match_whole_answer(output, expected) == AnswerMatch::Same
    }

    fn contains_normalized(output: &str, expected: &str) -> bool {
        match_contained_answer(output, expected) == AnswerMatch::Same
    }

    #[test]
    fn comparison_ignores_case_unicode_form_and_whitespace() {
        assert!(is_equal_normalized("  Café\r\nau  lait\n", "\u{feff}CAFE\u{301} AU LAIT"));
        assert!(is_equal_normalized("Straße", "STRASSE"));
        assert!(is_equal_normalized("Ｕｓｅｒ　１", "user 1") && !is_equal_normalized("x²", "x2"));
        assert!(!is_equal_normalized("cafe", "café"));
        assert!(is_equal_normalized("30 days.", "30 days"));
        assert!(contains_normalized("You have 30\u{a0}Days to return it.", " 30 days\n"));
        assert!(!contains_normalized("cafe\u{301}", "cafe"));
        assert!(!contains_normalized("anything", " "));
    }

    #[test]
    fn equals_accepts_lists_numbers_and_typographic_variants() {
        let matching = [
            ("lutetia", r#"["Paris", "Lutetia"]"#),
            (r#"["Paris", "Lutetia"]"#, r#"["Paris","Lutetia"]"#),
            ("[1, 2]", "[[1,2]]"),
            (r#"{"b": 2, "a": 1}"#, r#"{"a":1,"b":2}"#),
            ("19.90", "19.9"),
            ("19,90", "19.9"),
            ("20", "20.0"),
            ("1,400", "1400"),
            ("4.0", r#"["four", 4]"#),
            ("−4", "-4"),
            ("0.0000001", "1e-7"),
            ("can’t", "can't"),
            ("\"well-known\"...", "“well‑known”…"),
        ];
        for (output, expected) in matching {
            assert!(is_equal_normalized(output, expected), "{output} = {expected}");
        }
        let different = [
            ("Lyon", r#"["Paris", "Lutetia"]"#),
            ("", r#"["", null]"#),
            ("1", "[[1,2]]"),
            ("7", "007"),
            ("007", "7"),
            ("1.1", "1.10"),
            ("1,400", "1.4"),
            ("-4", "4"),
            ("9007199254740993", "9007199254740992"),
        ];
        for (output, expected) in different {
            assert!(!is_equal_normalized(output, expected), "{output} != {expected}");
        }
    }

    #[test]
    fn spaces_group_digits() {
        for space in [' ', '\u{a0}', '\u{2009}', '\u{202f}'] {
            let output = format!("1{space}500");
            assert!(is_equal_normalized(&output, "1500") && is_equal_normalized("1,500", &output), "{output}");
            assert!(contains_normalized(&format!("In 2024 {output},25 €"), "1500.25"), "{output}");
            for expected in ["1", "500", "1 500 000"] {
                assert!(!contains_normalized(&output, expected), "{expected} not in {output}");
            }
            assert!(!contains_normalized(&format!("{output}{space}000"), &output), "{output}");
        }
        assert!(is_equal_normalized("100\n200", "100 200"));
        for output in ["1\n100", "1 10 100", "0.5 100", "555 100 4567", "A4 100"] {
            assert!(contains_normalized(output, "100"), "{output}");
        }
    }

    #[test]
    fn long_numbers_keep_every_digit() {
        for [number, other] in [
            ["123456789012345678901234", "123456789012345678901235"],
            ["0.12345678901234567890123", "0.12345678901234567890124"],
        ] {
            for (output, expected) in [("N", "N"), ("N", "[N, 1]"), (r#"{"a": N}"#, r#"{"a":N}"#), ("[N]", "[[N]]")] {
                let expected = expected.replace('N', number);
                for matches in [is_equal_normalized, contains_normalized] {
                    assert!(matches(&output.replace('N', number), &expected), "{output} = {expected}");
                    assert!(!matches(&output.replace('N', other), &expected), "{output} != {expected}");
                }
            }
        }
        assert!(is_equal_normalized("123,456,789,012,345,678,901,234", "123456789012345678901234"));
        assert!(!is_equal_normalized("1.00000000000000000001e3", "1000"));
    }

    #[test]
    fn contains_respects_word_and_number_boundaries() {
        for output in ["4", "It is 4.", "**4**", "$4.00", "4kg", "2+2=4", "14, then 4", "- 4", "2,4,6", "答案是4个"]
        {
            assert!(contains_normalized(output, "4"), "{output}");
        }
        let other_numbers = [
            "14", "40", "4.5", "0.4", ".4", "-4", "−4", "-$4", "1,400", "4,000", "3/4", "4:30", "A4", "4th", "4万",
            "1.4.2",
        ];
        for output in other_numbers {
            assert!(!contains_normalized(output, "4"), "{output}");
        }
        let matching = [
            ("It costs 19.90 euros", "19.9"),
            ("about 1,400 km", "1400"),
            ("x = -4.", "-4"),
            ("Paris's centre", "paris"),
            ("It is Lutetia.", r#"["Paris", "Lutetia"]"#),
            ("首都は東京です", "東京"),
            ("答案是Paris。", "Paris"),
            ("서울입니다", "서울"),
            ("เมืองหลวงคือกรุงเทพ", "กรุงเทพ"),
            ("Use C++17", "C++"),
        ];
        for (output, expected) in matching {
            assert!(contains_normalized(output, expected), "{expected} in {output}");
        }
        let different = [
            ("incorrect", "correct"),
            ("I know", "no"),
            ("I can’t", "can"),
            ("130 days", "30 days"),
            ("1.30 days", "30 days"),
            ("10-4", "-4"),
            ("1,400", "400"),
            ("十四", "四"),
        ];
        for (output, expected) in different {
            assert!(!contains_normalized(output, expected), "{expected} not in {output}");
        }
    }
}
