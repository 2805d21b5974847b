//! Stores JSON text so that the journal can deduplicate the strings in it.
//!
//! As one JSON string, a body would be escaped twice and match no other text. Each long string is therefore stored
//! decoded, which makes it equal to the same text in the parsed reply, the call's intent and the next request.

use std::{fmt::Write, ops::Range};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

/// The journal does not deduplicate shorter strings.
const MIN_STRING_BYTES: usize = 48;
/// Encoders escape a few characters by choice, such as those that are special in HTML.
const MAX_ESCAPED_CHARACTERS: usize = 16;

/// A JSON document, or a part of one that starts outside a string. Any other text is also restored exactly.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredText", into = "StoredText")]
pub(crate) struct JsonText(pub Text);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredText {
    Whole(Text),
    Parts(Vec<JsonTextSegment>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum JsonTextSegment {
    Raw(String),
    String(DecodedString),
}

/// A string's value, and how its encoder differed from serde_json.
#[derive(Serialize, Deserialize)]
struct DecodedString {
    string: String,
    /// Every character outside ASCII was written as `\uXXXX`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_ascii: bool,
    /// The other characters that were written so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    escaped: Vec<char>,
}

impl From<JsonText> for StoredText {
    fn from(JsonText(text): JsonText) -> Self {
        let mut parts = Vec::new();
        let mut copied_length = 0;
        let mut position = 0;
        while let Some(range) = find_string(text.as_bytes(), position) {
            position = range.end;
            if range.len() >= MIN_STRING_BYTES
                && let Some(decoded) = DecodedString::decode_literal(&text[range.clone()])
            {
                parts.push(JsonTextSegment::Raw(text[copied_length..range.start].into()));
                parts.push(JsonTextSegment::String(decoded));
                copied_length = range.end;
            }
        }
        if parts.is_empty() {
            return Self::Whole(text);
        }
        parts.push(JsonTextSegment::Raw(text[copied_length..].into()));
        Self::Parts(parts)
    }
}

impl From<StoredText> for JsonText {
    fn from(stored: StoredText) -> Self {
        let parts = match stored {
            StoredText::Whole(text) => return Self(text),
            StoredText::Parts(parts) => parts,
        };
        let texts = parts.into_iter().map(|part| match part {
            JsonTextSegment::Raw(text) => text,
            JsonTextSegment::String(decoded) => decoded.encode_literal(),
        });
        Self(texts.collect::<String>().into())
    }
}

impl DecodedString {
    /// Returns `None` unless [`Self::encode_literal`] reproduces `literal`, which includes its quotes.
    fn decode_literal(literal: &str) -> Option<Self> {
        let mut decoded = Self { string: serde_json::from_str(literal).ok()?, is_ascii: false, escaped: Vec::new() };
        if decoded.encode_literal() == literal {
            return Some(decoded);
        }
        decoded.is_ascii = literal.is_ascii();
        let parse_escape = |rest: &str| char::from_u32(u32::from_str_radix(rest.get(..4)?, 16).ok()?);
        for character in literal.split("\\u").skip(1).filter_map(parse_escape) {
            if character >= ' ' && !decoded.is_escaped(character) && decoded.escaped.len() < MAX_ESCAPED_CHARACTERS {
                decoded.escaped.push(character);
            }
        }
        (decoded.encode_literal() == literal).then_some(decoded)
    }

    fn is_escaped(&self, character: char) -> bool {
        (self.is_ascii && !character.is_ascii()) || self.escaped.contains(&character)
    }

    fn encode_literal(&self) -> String {
        let minimal = serde_json::to_string(&self.string).expect("a string is valid JSON");
        if !self.is_ascii && self.escaped.is_empty() {
            return minimal;
        }
        let mut literal = String::with_capacity(minimal.len());
        for character in minimal.chars() {
            if self.is_escaped(character) {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    _ = write!(literal, "\\u{unit:04x}");
                }
            } else {
                literal.push(character);
            }
        }
        literal
    }
}

/// Returns the range, with its quotes, of the first string that starts at or after `position`.
fn find_string(json: &[u8], position: usize) -> Option<Range<usize>> {
    let start = position + memchr::memchr(b'"', &json[position..])?;
    let mut end = start + 1;
    loop {
        end += memchr::memchr2(b'"', b'\\', json.get(end..)?)?;
        if json[end] == b'"' {
            return Some(start..end + 1);
        }
        end += 2;
    }
}
