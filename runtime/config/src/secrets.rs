//! Keeps secrets out of settings, which a job stores.

use std::sync::LazyLock;

use forkcast_core::{find_variable_references, is_key_like};
use regex::Regex;

use crate::toml_item::{Result, TomlItem};

const MIN_KEY_BYTES: usize = 16;

static SECRET_NAME_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)(key|token|secret|password|authorization|cookie)$").expect("the pattern is valid")
});

/// Reads the value of a header or environment variable. Rejects a literal secret.
pub(crate) fn read_non_secret_value(item: TomlItem) -> Result<String> {
    let value = item.as_str().ok_or_else(|| item.build_type_error("text in quotes"))?;
    // Without the length check, `is_key_like` would treat `MAX_TOKENS = "100"` as a secret.
    let is_secret =
        SECRET_NAME_PATTERN.is_match(item.key) || (value.len() >= MIN_KEY_BYTES && is_key_like(item.key, value));
    if is_secret && find_variable_references(value).next().is_none() {
        let fix = "put it in an environment variable and write `$NAME` here";
        return Err(item.build_error(format!("`{}` looks like a key, and jobs store their settings; {fix}", item.key)));
    }
    Ok(value.to_owned())
}

/// Reads an environment variable's name. Rejects a value that looks like a secret pasted in its place.
pub(crate) fn read_variable_name(item: TomlItem) -> Result<Option<String>> {
    match item.read_name::<&str>()?.map(|name| name.trim_start_matches('$')) {
        Some(name) if !name.split('_').all(is_variable_name_segment) => {
            Err(item.build_type_error("the name of an environment variable, not its value").without_snippet())
        }
        name => Ok(name.map(String::from)),
    }
}

/// Whether `part` is alphanumeric and short enough for a word. Some API keys are valid identifiers, but their random
/// part is longer than any word.
fn is_variable_name_segment(part: &str) -> bool {
    let max_len = if part.contains(|c: char| c.is_ascii_digit()) { 19 } else { 29 };
    part.len() <= max_len && part.chars().all(|c| c.is_ascii_alphanumeric())
}

/// Reads an HTTP or HTTPS URL. Rejects one that contains credentials.
pub(crate) fn read_url(item: TomlItem) -> Result<Option<String>> {
    let Some(raw_url) = item.read_name::<&str>()? else { return Ok(None) };
    let url = url::Url::parse(raw_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| item.build_type_error("a URL that starts with http:// or https://"))?;
    if url.password().is_some()
        || !url.username().is_empty()
        || url.query_pairs().any(|(name, _)| SECRET_NAME_PATTERN.is_match(&name))
    {
        let fix = "pass it through an environment variable";
        return Err(item.build_error(format!("`{}` holds a key, and jobs store their settings; {fix}", item.key)));
    }
    Ok(Some(raw_url.to_owned()))
}
