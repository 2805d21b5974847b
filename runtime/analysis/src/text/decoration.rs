//! Escapes, labels and spacing that models add to an answer, and the one-letter words that resemble an option's letter.

/// Markdown and LaTeX spellings, each with its plain form.
#[rustfmt::skip]
const ESCAPES: [(&str, &str); 7] = [
    ("\\_", "_"), ("\\%", "%"), ("{,}", ","), (",\\!", ","), ("\\,", " "), ("\\dfrac", "\\frac"), ("\\tfrac", "\\frac"),
];
/// Words that follow an option's letter, and never an article or a pronoun.
const OPTION_FOLLOWERS: [&str; 9] = ["is", "because", "since", "and", "or", "seems", "appears", "fits", "matches"];

/// Replaces the escapes in `output`, except those that `expected` has, which may be what the case tests.
pub fn remove_escapes(output: &str, expected: &str) -> String {
    let mut text = output.to_owned();
    for (escape, plain) in ESCAPES {
        if !expected.contains(escape) {
            text = text.replace(escape, plain);
        }
    }
    text
}

/// Returns the parts of the normalized `output` that may be its whole answer: the letter and the text of `b) paris`,
/// the content of `<city>paris</city>`, and the text without a bullet or emoji.
pub fn list_undecorated_parts(output: &str) -> Vec<&str> {
    let is_emoji = |c: char| matches!(c, '\u{2600}'..='\u{27bf}' | '\u{fe0f}' | '\u{1f000}'..='\u{1faff}');
    let mut parts = vec![output.trim_matches(is_emoji)];
    for prefix in ["- ", "* ", "• ", "# ", "option ", "choice "] {
        parts.extend(output.strip_prefix(prefix));
    }
    if let Some((label, text)) = output.split_once(' ')
        && let Some(letter) = label.trim_start_matches('(').strip_suffix([')', '.', ':'])
        && matches!(letter.as_bytes(), [b'a'..=b'j'])
    {
        parts.extend([letter, text]);
    }
    if let Some((tag, rest)) = output.strip_prefix('<').and_then(|element| element.split_once('>')) {
        parts.extend(rest.strip_suffix(format!("</{tag}>").as_str()));
    }
    parts
}

/// Whether two normalized texts differ only in spaces and in full stops after a letter, as `st. louis` and `st louis` do.
pub fn is_same_if_compacted(output: &str, answer: &str) -> bool {
    compact_text(output) == compact_text(answer)
}

/// Keeps a space between two digits, which may separate numbers.
fn compact_text(text: &str) -> String {
    let mut compacted = String::new();
    for (index, character) in text.char_indices() {
        let is_dropped = match character {
            '.' => compacted.ends_with(char::is_alphabetic),
            ' ' => !(compacted.ends_with(char::is_numeric) && text[index + 1..].starts_with(char::is_numeric)),
            _ => false,
        };
        if !is_dropped {
            compacted.push(character);
        }
    }
    compacted
}

/// Removes from `text` each occurrence of `word`, which is `a`, `A` or `I`, that may be an article or a pronoun.
pub fn remove_one_letter_word(text: &str, word: &str) -> String {
    let tokens = Vec::from_iter(text.split_inclusive(char::is_whitespace));
    let mut kept = String::new();
    for (index, token) in tokens.iter().enumerate() {
        let next_word = tokens.get(index + 1).map_or("", |next| next.trim_end());
        let starts_sentence = || {
            let before = kept.trim_end_matches(' ');
            before.is_empty() || before.ends_with(['.', '!', '?', '\n'])
        };
        let is_word = match token.strip_prefix(word) {
            Some(" ") => {
                next_word.starts_with(char::is_alphanumeric)
                    && !OPTION_FOLLOWERS.contains(&next_word)
                    && (word != "A" || starts_sentence())
            }
            Some(rest) => word == "I" && rest.starts_with(['\'', '’']),
            None => false,
        };
        if !is_word {
            kept.push_str(token);
        }
    }
    kept
}
