//! Finds the credentials inside a longer text: a connection string, a list of headers, JSON, a URL or git's settings.

use std::sync::LazyLock;

use regex::Regex;

use super::{formats, has_key_like_name, is_non_secret_value};

/// A name and its value, as in `name=value`, `name: value` and `"name": "value"`. A colon alone also separates the
/// entries of `PATH`, so it does not count.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"([A-Za-z0-9_-]+)(?:=|: |" ?: ?)["']?(?:(?:Bearer|Basic|Token)(?: |%20))?([^\s;,&?"'$(){}<>]+)"#;
    Regex::new(pattern).expect("a fixed pattern compiles")
});
/// A URL whose user name is a token.
static URL_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"https?://([A-Za-z0-9_-]{20,}):?@").expect("a fixed pattern compiles"));

/// The well-known credential formats in `text`, and the values that it assigns to key-like names.
pub fn find_secrets(text: &str) -> Vec<&str> {
    let mut secrets: Vec<_> = formats::find_credentials(text).iter().map(|found| found.as_str()).collect();
    for captures in URL_TOKEN.captures_iter(text) {
        let (_, [token]) = captures.extract();
        if token.contains(|character: char| character.is_ascii_digit()) {
            secrets.push(token);
        }
    }
    secrets.retain(|secret| !is_non_secret_value("PASSWORD", secret));
    for captures in ASSIGNMENT.captures_iter(text) {
        let (_, [name, value]) = captures.extract();
        let is_key_like = has_key_like_name(name) || name == "Pwd" || name == "sig";
        // Prose has such pairs too, as in the commit message `auth: handle-expired-sessions`.
        let has_digit = value.contains(|character: char| character.is_ascii_digit());
        let is_password = name == "Pwd" || name.eq_ignore_ascii_case("password") && captures[0].contains('=');
        if is_key_like && (has_digit || is_password) && !value.contains("://") && !is_non_secret_value(name, value) {
            secrets.push(value);
        }
    }
    secrets
}
