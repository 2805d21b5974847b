//! Estimates token counts without a tokenizer, by the kinds of characters in a text.

use forkcast_core::Request;

/// Role markers and separators.
const MESSAGE_FRAMING_TOKENS: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
enum CharacterClass {
    AsciiLetter,
    Digit,
    Space,
    LineBreak,
    Punctuation,
    /// Outside ASCII, with its length in UTF-8.
    Other(usize),
}

fn classify_character(character: char) -> CharacterClass {
    match character {
        'a'..='z' | 'A'..='Z' => CharacterClass::AsciiLetter,
        '0'..='9' => CharacterClass::Digit,
        ' ' | '\t' => CharacterClass::Space,
        '\n' | '\r' => CharacterClass::LineBreak,
        _ if character.is_ascii() => CharacterClass::Punctuation,
        _ => CharacterClass::Other(character.len_utf8()),
    }
}

/// Returns the mean token count of `length` consecutive characters of `class`. Tokenizers differ most on digits and
/// outside ASCII, where the values lie between those of small and large vocabularies.
fn estimate_sequence_tokens(class: CharacterClass, length: usize) -> f64 {
    let length = length as f64;
    match class {
        // Common words are one token. A longer sequence than any word is usually an identifier or encoded data.
        CharacterClass::AsciiLetter => 1.0 + (length - 5.0).max(0.0) * 0.15 + (length - 16.0).max(0.0) * 0.4,
        CharacterClass::Digit => 0.6 + length * 0.7,
        CharacterClass::Space => 0.0,
        CharacterClass::LineBreak => 1.0,
        CharacterClass::Punctuation => 0.6 + length * 0.4,
        CharacterClass::Other(2) => 0.3 + length * 0.6,
        CharacterClass::Other(3) => length * 1.4,
        CharacterClass::Other(_) => length * 2.5,
    }
}

/// Returns the likely number of tokens in `text`.
pub(super) fn estimate_tokens(text: &str) -> u64 {
    let mut classes = text.chars().map(classify_character).peekable();
    let mut token_count = 0.0;
    while let Some(class) = classes.next() {
        let mut length = 1;
        while classes.next_if_eq(&class).is_some() {
            length += 1;
        }
        token_count += estimate_sequence_tokens(class, length);
    }
    token_count.round() as u64
}

/// Returns the likely number of tokens in the system prompt, the messages and the tools of `request`.
pub(super) fn estimate_request_tokens(request: &Request) -> u64 {
    let mut token_count = estimate_tokens(&request.system);
    for message in request.messages.iter() {
        token_count += MESSAGE_FRAMING_TOKENS + estimate_tokens(message.get_text());
    }
    for tool in request.tools.iter() {
        token_count += estimate_tokens(&format!("{} {} {}", tool.name, tool.description, tool.parameters));
    }
    token_count
}
