//! The canonical form of a request's JSON.

use std::borrow::Cow;

use regex::Regex;
use serde_json::{Number, Value};

use crate::{json_body::Field, request::ProgramRequest, workspace_path::replace_path};

const WORKSPACE_PLACEHOLDER: &str = "<workspace>";
/// These label a request for analytics or cache routing. The model does not see them, and SDKs put session ids there.
const LABEL_FIELDS: [&str; 5] = ["user", "metadata", "labels", "safety_identifier", "prompt_cache_key"];
/// Gemini often gives a call no id, and SDKs then generate a random one.
const GEMINI_CALL_FIELDS: [&str; 4] = ["functionCall", "functionResponse", "function_call", "function_response"];

/// Returns the fields that take part in matching, sorted by name.
pub(super) fn list_compared_fields(request: &ProgramRequest) -> Vec<&Field> {
    let mut fields: Vec<_> = request.body.fields.iter().filter(|field| !LABEL_FIELDS.contains(&&*field.name)).collect();
    fields.sort_by_key(|field| &field.name);
    fields
}

/// Returns the text that ignore patterns are matched against for a number in the field `name`.
pub(super) fn format_number(name: &str, number: &Number) -> String {
    format!("\"{name}\":{number}")
}

pub(super) struct Canonicalizer {
    ignore: Vec<Regex>,
    /// Longest first, because a twin's copy can be inside the source's workspace.
    workspace_paths: Vec<String>,
}

impl Canonicalizer {
    pub fn new(ignore: &[Regex], workspace_paths: &[&str]) -> Self {
        let mut workspace_paths: Vec<String> =
            workspace_paths.iter().map(|path| path.trim_end_matches('/').into()).collect();
        workspace_paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
        Self { ignore: ignore.to_vec(), workspace_paths }
    }

    /// Returns the canonical form of `json`, which is the value of the top-level field `name` or one of its items.
    pub fn canonicalize_json(&self, name: &str, json: &[u8]) -> Value {
        // JSON that `Value` cannot hold exactly, such as an unpaired surrogate, is compared as text.
        let mut value = serde_json::from_slice(json)
            .ok()
            .filter(|value| !has_rounded_integer(value))
            .unwrap_or_else(|| Value::from(String::from_utf8_lossy(json)));
        if name == "contents" {
            remove_call_ids(&mut value);
        }
        self.canonicalize_value(name, &mut value);
        value
    }

    fn canonicalize_value(&self, name: &str, value: &mut Value) {
        match value {
            Value::String(text) => {
                for path in &self.workspace_paths {
                    replace_path(&mut [&mut *text], path, WORKSPACE_PLACEHOLDER);
                }
                self.remove_ignored_text(text);
            }
            Value::Number(number) if !self.ignore.is_empty() => {
                let mut text = format_number(name, number);
                if self.remove_ignored_text(&mut text) {
                    *value = text.into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.canonicalize_value(name, item);
                }
            }
            Value::Object(fields) => {
                fields.sort_keys();
                for (name, field) in fields {
                    self.canonicalize_value(name, field);
                }
            }
            _ => {}
        }
    }

    /// Returns whether any text was removed.
    fn remove_ignored_text(&self, text: &mut String) -> bool {
        let length = text.len();
        for pattern in &self.ignore {
            if let Cow::Owned(rest) = pattern.replace_all(text, "") {
                *text = rest;
            }
        }
        text.len() < length
    }
}

/// Whether `value` has a number that is too large for 64 bits, so that parsing it lost digits.
fn has_rounded_integer(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= i64::MAX as f64),
        Value::Array(items) => items.iter().any(has_rounded_integer),
        Value::Object(fields) => fields.values().any(has_rounded_integer),
        _ => false,
    }
}

fn remove_call_ids(content: &mut Value) {
    for part in content.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten() {
        for name in GEMINI_CALL_FIELDS {
            if let Some(Value::Object(call)) = part.get_mut(name) {
                call.shift_remove("id");
            }
        }
    }
}
