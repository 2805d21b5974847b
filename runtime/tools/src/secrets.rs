//! Keeps secrets out of stored text, shared text and an agent's environment.
//!
//! `json` redacts inside JSON strings, and `write_guard` keeps the mask out of the user's files.
//! [`forkcast_core::secret_variables`] decides which values are secrets.

mod json;
mod write_guard;

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::BTreeSet,
    ffi::OsString,
    fmt,
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use forkcast_core::{
    is_key_like, secret_variables,
    secret_variables::{embedded, formats},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{NoExpand, Regex, RegexBuilder};
use serde::{Serialize, de::DeserializeOwned};
pub(crate) use write_guard::MaskWriteError;

use crate::repository::Repository;

/// Shorter lines of a multi-line secret, such as a PEM key's last, are not matched on their own.
const MIN_LINE_BYTES: usize = 32;
/// The bytes that a URL's component escapes.
const URL_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

static ENVIRONMENT: LazyLock<Secrets> = LazyLock::new(|| {
    let mut patterns = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        for secret in secret_variables::infer_secrets(&name, &value) {
            patterns.extend(SecretPattern::expand_encodings(Some(&name), secret));
        }
    }
    Secrets::default().with_patterns(patterns)
});

/// A set of secret values, matched in one pass.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Variables that the settings declare to be keys. `pass_env` cannot give them to an agent.
    declared_names: Arc<[String]>,
    declared_values: Arc<[String]>,
    /// Longest first, so that a key that contains another is masked whole.
    patterns: Arc<[SecretPattern]>,
    /// The alternation of `patterns`; `None` if there are none.
    matcher: Option<Arc<Regex>>,
    has_masked_inputs: bool,
    /// Whether the agent that owns this copy has been shown the mask. `None` outside an agent's tools.
    has_shown_mask: Option<Arc<AtomicBool>>,
}

/// One encoding of a secret.
#[derive(Clone)]
struct SecretPattern {
    text: String,
    variable: Option<String>,
}

impl SecretPattern {
    /// Returns patterns for `value`, its JSON and URL encodings, and its long lines, which diffs and `read_file` print
    /// separately.
    fn expand_encodings(variable: Option<&str>, value: &str) -> Vec<Self> {
        if secret_variables::is_placeholder(value) {
            return Vec::new();
        }
        let escaped = json::escape_string(value);
        let mut texts =
            BTreeSet::from([value.to_owned(), escaped.replace('/', "\\/"), json::escape_string(&escaped), escaped]);
        texts.insert(utf8_percent_encode(value, URL_ESCAPES).to_string());
        let decoded = percent_decode_str(value).decode_utf8().ok();
        texts.extend(decoded.filter(|decoded| !secret_variables::is_placeholder(decoded)).map(Cow::into_owned));
        // A private key inside a JSON value has escaped line breaks.
        for line in value.lines().flat_map(|line| line.split("\\n")).map(str::trim) {
            if line.len() >= MIN_LINE_BYTES && !line.contains(' ') {
                texts.insert(line.to_owned());
            }
        }
        texts.into_iter().map(|text| Self { text, variable: variable.map(Into::into) }).collect()
    }
}

impl Secrets {
    /// What replaces a secret.
    pub const MASK: &str = formats::SECRET_MASK;

    /// The values of this process's key-like variables, as they were at the first call.
    pub fn from_environment() -> &'static Self {
        &ENVIRONMENT
    }

    /// The values of the variables in `variable_names`, and of every key-like variable.
    pub fn new(variable_names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let declared_names: Arc<[String]> = variable_names.into_iter().map(Into::into).collect();
        let mut secrets = Self { declared_names: declared_names.clone(), ..ENVIRONMENT.clone() };
        for name in declared_names.iter() {
            secrets = secrets.declare_values(Some(name), std::env::var(name).ok());
        }
        secrets
    }

    /// Adds secrets that do not come from the environment.
    pub fn with_values(self, values: impl IntoIterator<Item = String>) -> Self {
        self.declare_values(None, values)
    }

    /// Adds the credentials in the `.git/config` of each repository that contains `directory`. An agent must be able
    /// to read that file, and `git remote -v` prints the tokens in its URLs.
    pub fn with_repository_credentials(self, directory: &Path) -> Self {
        let mut patterns = Vec::new();
        for config in directory.ancestors().filter_map(|ancestor| Repository::open_directory(ancestor)?.read_config()) {
            for secret in embedded::find_secrets(&config) {
                patterns.extend(SecretPattern::expand_encodings(None, secret));
            }
        }
        self.with_patterns(patterns)
    }

    fn declare_values(mut self, variable: Option<&str>, values: impl IntoIterator<Item = String>) -> Self {
        let mut declared_values = self.declared_values.to_vec();
        let mut patterns = Vec::new();
        for value in values {
            let value = value.trim();
            if !secret_variables::is_placeholder(value) {
                patterns.extend(SecretPattern::expand_encodings(variable, value));
                declared_values.push(value.to_owned());
            }
        }
        self.declared_values = declared_values.into();
        self.with_patterns(patterns)
    }

    fn with_patterns(self, mut patterns: Vec<SecretPattern>) -> Self {
        patterns.retain(|added| self.patterns.iter().all(|known| known.text != added.text));
        if patterns.is_empty() {
            return self;
        }
        patterns.extend_from_slice(&self.patterns);
        patterns.sort_by_key(|pattern| Reverse(pattern.text.len()));
        let literals: Vec<String> = patterns.iter().map(|pattern| regex::escape(&pattern.text)).collect();
        let matcher = RegexBuilder::new(&literals.join("|")).size_limit(usize::MAX).build();
        Self { matcher: Some(matcher.expect("escaped literals compile").into()), patterns: patterns.into(), ..self }
    }

    /// Whether there is nothing to redact.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether `text` contains a secret.
    pub fn is_match(&self, text: &str) -> bool {
        self.matcher.as_ref().is_some_and(|matcher| matcher.is_match(text))
    }

    /// The names of the variables whose values `text` contains.
    pub fn find_variables(&self, text: &str) -> BTreeSet<String> {
        if !self.is_match(text) {
            return BTreeSet::new();
        }
        let found = self.patterns.iter().filter(|pattern| text.contains(&pattern.text));
        found.filter_map(|pattern| pattern.variable.clone()).collect()
    }

    /// The names of the variables whose values are in a string of `value`. Field names and numbers do not count.
    pub fn find_variables_in_value(&self, value: &serde_json::Value) -> BTreeSet<String> {
        use serde_json::Value;
        match value {
            Value::String(text) => self.find_variables(text),
            Value::Array(items) => items.iter().flat_map(|item| self.find_variables_in_value(item)).collect(),
            Value::Object(fields) => fields.values().flat_map(|field| self.find_variables_in_value(field)).collect(),
            _ => BTreeSet::new(),
        }
    }

    /// `text` with each secret replaced by [`Self::MASK`].
    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(matcher) = self.matcher.as_ref().filter(|matcher| matcher.is_match(text)) else { return text.into() };
        if let Some(has_shown_mask) = &self.has_shown_mask {
            has_shown_mask.store(true, Ordering::Relaxed);
        }
        matcher.replace_all(text, NoExpand(Self::MASK))
    }

    /// Like [`Self::redact`], inside each string of a JSON text, which stays valid.
    pub fn redact_json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        // A `\u` escape can spell any character of a secret.
        if self.is_match(json) || (!self.is_empty() && json.contains("\\u")) {
            json::map_strings(json, |text| self.redact_text(text))
        } else {
            json.into()
        }
    }

    /// Redacts every string in `value`. It fails if a secret is also the name of a field or variant of `T`.
    pub fn redact_value<T: Serialize + DeserializeOwned>(&self, value: T) -> serde_json::Result<T> {
        if self.is_empty() {
            return Ok(value);
        }
        match self.redact_json(&serde_json::to_string(&value)?) {
            Cow::Borrowed(_) => Ok(value),
            Cow::Owned(redacted) => serde_json::from_str(&redacted),
        }
    }

    /// Redacts one entry of a live source, which may be malformed JSON or invalid UTF-8.
    pub fn redact_entry(&self, entry: Vec<u8>) -> Vec<u8> {
        let text = String::from_utf8_lossy(&entry);
        if !self.is_match(&text) && !text.contains("\\u") {
            return entry;
        }
        if let Cow::Borrowed(json) = text
            && serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok()
        {
            return self.redact_json(json).into_owned().into_bytes();
        }
        let mut redacted = Vec::with_capacity(entry.len());
        for chunk in entry.utf8_chunks() {
            redacted.extend_from_slice(self.redact_text(chunk.valid()).as_bytes());
            redacted.extend_from_slice(chunk.invalid());
        }
        redacted
    }

    /// For text that leaves the job: masks the secrets and every well-known credential format.
    pub fn redact_shared_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.redact_text(text) {
            Cow::Borrowed(text) => formats::redact_credentials(text),
            Cow::Owned(text) => formats::redact_credentials(&text).into_owned().into(),
        }
    }

    /// Like [`Self::redact_shared`], inside each string of a JSON text, which stays valid.
    pub fn redact_shared_json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        if self.is_match(json) || formats::may_contain_credential(json) {
            json::map_strings(json, |text| self.redact_shared_text(text))
        } else {
            json.into()
        }
    }

    /// Like [`Self::redact_shared`], for a text that is still growing. It leaves out an end that may yet become a
    /// secret or a credential, so that a longer `text` only adds to the result.
    pub fn redact_shared_prefix(&self, text: &str) -> String {
        let text = self.redact_text(text);
        let complete = &text[..text.len() - self.count_partial_secret_bytes(&text)];
        formats::redact_credentials(formats::trim_partial_credential(complete)).into_owned()
    }

    /// The bytes at the end of `text` that a stream must hold back, since they may begin a secret.
    pub(crate) fn count_partial_secret_bytes(&self, text: &str) -> usize {
        let prefix_bytes = |SecretPattern { text: secret, .. }: &SecretPattern| {
            (1..secret.len()).rfind(|&end| text.as_bytes().ends_with(&secret.as_bytes()[..end]))
        };
        self.patterns.iter().filter_map(prefix_bytes).max().unwrap_or(0)
    }

    /// Returns the environment variables that model-controlled processes must not inherit. `pass_env` exempts
    /// undeclared ones.
    pub fn list_withheld_variables(&self, pass_env: &[String]) -> Vec<OsString> {
        let is_withheld = |name: &str, value: &str| {
            self.is_declared_variable(name, value)
                || ((is_key_like(name, value) || self.is_match(value)) && !pass_env.iter().any(|passed| passed == name))
        };
        list_variables_where(is_withheld)
    }

    /// Returns the environment variables that hold a declared secret, such as a provider's key.
    pub(crate) fn list_declared_variables(&self) -> Vec<OsString> {
        list_variables_where(|name, value| self.is_declared_variable(name, value))
    }

    /// Whether the variable `name` with `value` holds a declared secret, such as a provider's key.
    pub fn is_declared_variable(&self, name: &str, value: &str) -> bool {
        self.declared_names.iter().any(|declared| declared == name)
            || self.declared_values.iter().any(|secret| value.contains(secret))
    }
}

fn list_variables_where(predicate: impl Fn(&str, &str) -> bool) -> Vec<OsString> {
    std::env::vars_os()
        .filter(|(name, value)| predicate(&name.to_string_lossy(), &value.to_string_lossy()))
        .map(|(name, _)| name)
        .collect()
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Secrets").field(&self.declared_names).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_the_longer_of_two_keys_whole_and_leaves_placeholders() {
        let secrets =
            Secrets::default().with_values(["12345678", "12345678-long\n", "none", "postgres"].map(String::from));
        assert_eq!(secrets.redact_text("none postgres 12345678-long 12345678"), "none postgres [redacted] [redacted]");
        let secrets = secrets.with_values(["1234/5678".into()]);
        assert_eq!(secrets.redact_text(r#"{"key": "1234\/5678"}"#), r#"{"key": "[redacted]"}"#);
        assert!(!format!("{secrets:?}").contains("1234"));
    }

    #[test]
    fn json_stays_valid_whatever_escapes_surround_or_spell_a_secret() {
        let secrets = Secrets::default().with_values(["n0t\"a-kéy".into(), "123456789".into()]);
        let json = r#"{"a": "x n0t\"a-k\u00e9y", "b": "\n0t\"a-kéy", "count": 123456789}"#;
        assert_eq!(secrets.redact_json(json), r#"{"a": "x [redacted]", "b": "\n0t\"a-kéy", "count": 123456789}"#);
    }

    #[test]
    fn a_malformed_entry_is_redacted_and_stays_malformed() {
        let secrets = Secrets::default().with_values(["decoy-2481".into()]);
        assert_eq!(secrets.redact_entry(b"\xff{key: decoy-2481".to_vec()), b"\xff{key: [redacted]");
    }
}
