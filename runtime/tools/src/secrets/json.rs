//! Rewrites the strings of a JSON text, and leaves its structure, numbers and spacing as they are.

use std::borrow::Cow;

/// `text` as it appears between the quotes of a JSON string.
pub(super) fn escape_string(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Applies `rewrite` to each decoded string of `json`. The result is borrowed if no string changed.
pub(super) fn map_strings(json: &str, rewrite: impl Fn(&str) -> Cow<'_, str>) -> Cow<'_, str> {
    let mut output = String::new();
    let mut copied = 0;
    let mut position = 0;
    while let Some(offset) = json[position..].find('"') {
        let start = position + offset;
        let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else {
            position = find_string_end(json, start);
            continue;
        };
        position = start + strings.byte_offset();
        let rewritten = rewrite(&text);
        if rewritten != text {
            output.extend([&json[copied..=start], &escape_string(&rewritten)]);
            copied = position - 1;
        }
    }
    if output.is_empty() { json.into() } else { (output + &json[copied..]).into() }
}

/// The offset after the string that opens at `start`, for one that does not decode, as with a lone surrogate.
fn find_string_end(json: &str, start: usize) -> usize {
    let mut is_escaped = false;
    for (offset, byte) in json.bytes().enumerate().skip(start + 1) {
        if byte == b'"' && !is_escaped {
            return offset + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    json.len()
}
