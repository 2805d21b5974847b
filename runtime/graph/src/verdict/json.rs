//! Finds JSON objects among prose and code, as models and scripts write them.
//!
//! serde_json cannot do this: it drops duplicate keys, and rejects raw line breaks in strings and trailing commas.

use std::ops::Range;

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
/// Keeps the time of a scan linear in the length of the text.
const MAX_RESTARTS: usize = 16;
const ANSWER_KEYS: [&str; 8] = ["reason", "score", "outcome", "status", "satisfied", "issues", "label", "best_id"];

pub type JsonObject = Map<String, Value>;

/// Text that starts with `{`, up to its `}` or to the first syntax error.
pub struct JsonObjectMatch {
    pub span: Range<usize>,
    /// In order, duplicate keys included. `None` after a syntax error.
    pub members: Option<Vec<(String, Value)>>,
    /// False if it has single quotes or unquoted words, as source code does.
    pub is_json_syntax: bool,
}

/// Returns the outermost objects in `text`, in order. Each byte is parsed once.
pub fn find_objects(text: &str) -> Vec<JsonObjectMatch> {
    scan_objects(text, 0)
}

/// Like [`find_objects`], but an unbalanced `{"` in a model's prose does not hide the object that follows it.
pub fn find_reply_objects(reply: &str) -> Vec<JsonObjectMatch> {
    scan_objects(reply, MAX_RESTARTS)
}

/// Whether `fragment`, an incomplete object, has a key of a model's answer.
pub fn has_answer_key(fragment: &str) -> bool {
    fragment.split(['"', '\'']).any(|part| ANSWER_KEYS.contains(&part))
}

/// After a syntax error, up to `max_restarts` times, scanning restarts at a `{"` that was taken for part of a string.
fn scan_objects(text: &str, max_restarts: usize) -> Vec<JsonObjectMatch> {
    let mut objects = Vec::new();
    let mut position = 0;
    let mut restart_count = 0;
    while let Some(offset) = text[position..].find('{') {
        let start = position + offset;
        let mut parser = LenientJsonParser { rest: &text[start + 1..], is_json_syntax: true, restart_suffix: None };
        let members = parser.parse_members(0);
        position = text.len() - parser.rest.len();
        if let Some(suffix) = parser.restart_suffix
            && members.is_none()
            && restart_count < max_restarts
            && !has_answer_key(&text[start..text.len() - suffix.len()])
        {
            position = text.len() - suffix.len();
            restart_count += 1;
        }
        objects.push(JsonObjectMatch { span: start..position, members, is_json_syntax: parser.is_json_syntax });
    }
    objects
}

/// `text` with spaces and a full stop in place of each complete object. Offsets stay valid, and the sentence that
/// introduces an object does not introduce the text after it.
pub fn mask_objects(text: &str, objects: &[JsonObjectMatch]) -> String {
    let mut masked = text.to_owned();
    for object in objects.iter().filter(|object| object.members.is_some()) {
        masked.replace_range(object.span.clone(), &(" ".repeat(object.span.len() - 1) + "."));
    }
    masked
}

/// Whether `text`, which follows a double quote, is a phrase and its closing quote.
fn is_quotation_start(text: &str) -> bool {
    let delimiter = || text.chars().find(|c| "\"{}\n\\".contains(*c));
    text.starts_with(|c: char| c.is_alphanumeric() || c == '$') && delimiter() == Some('"')
}

struct LenientJsonParser<'a> {
    rest: &'a str,
    is_json_syntax: bool,
    /// The text from the first `{"` that starts inside a string.
    restart_suffix: Option<&'a str>,
}

impl LenientJsonParser<'_> {
    fn skip_char(&mut self, expected: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    /// Parses comma-separated items up to and including `closer`.
    fn parse_items<T>(&mut self, closer: char, parse_item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.skip_char(closer) {
            items.push(parse_item(self)?);
            if !self.skip_char(',') {
                return self.skip_char(closer).then_some(items);
            }
        }
        Some(items)
    }

    fn parse_members(&mut self, depth: usize) -> Option<Vec<(String, Value)>> {
        self.parse_items('}', |parser| {
            let key = parser.parse_key()?;
            parser.skip_char(':').then_some(())?;
            Some((key, parser.parse_value(depth + 1)?))
        })
    }

    fn parse_key(&mut self) -> Option<String> {
        if self.rest.starts_with(['"', '\'', '“']) {
            return self.parse_string(false);
        }
        let length = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let (key, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.is_json_syntax = false;
        (!key.is_empty()).then(|| key.into())
    }

    fn parse_value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.skip_char('{') {
            return Some(Value::Object(self.parse_members(depth)?.into_iter().collect()));
        }
        if self.skip_char('[') {
            return self.parse_items(']', |parser| parser.parse_value(depth + 1)).map(Value::Array);
        }
        if self.rest.starts_with(['"', '\'', '“']) {
            return self.parse_string(true).map(Value::String);
        }
        let length = self.rest.find([',', '{', '}', ']', '"', '\n']).unwrap_or(self.rest.len());
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest;
        if let Ok(value) = serde_json::from_str(token) {
            return Some(value);
        }
        self.is_json_syntax = false;
        match token.trim() {
            "" => None,
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            word => Some(word.into()),
        }
    }

    /// Rewrites the string as a valid JSON literal, which serde_json decodes. A value may have a phrase in unescaped
    /// double quotes.
    fn parse_string(&mut self, is_value: bool) -> Option<String> {
        let mut chars = self.rest.chars();
        let closer = chars.next().map(|opener| if opener == '“' { '”' } else { opener })?;
        self.is_json_syntax &= closer == '"';
        self.rest = "";
        let mut literal = String::from('"');
        let mut is_in_quotation = false;
        loop {
            let suffix = chars.as_str();
            if suffix.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
                self.restart_suffix.get_or_insert(suffix);
            }
            match chars.next()? {
                '"' if is_value && (is_in_quotation || is_quotation_start(chars.as_str())) => {
                    is_in_quotation ^= true;
                    literal += "\\\"";
                }
                c if c == closer => break,
                '\\' => match chars.next()? {
                    c @ ('"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't' | 'u') => literal.extend(['\\', c]),
                    c => literal.push(c),
                },
                c if c == '"' || c < ' ' => literal += &format!("\\u{:04x}", u32::from(c)),
                c => literal.push(c),
            }
        }
        self.rest = chars.as_str();
        literal.push('"');
        Some(serde_json::from_str(&literal).unwrap_or(literal))
    }
}
