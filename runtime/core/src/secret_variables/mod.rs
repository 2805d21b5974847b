//! Which environment variables hold a secret, and `$NAME` expansion.

pub mod embedded;
pub mod formats;

use std::{path::Path, sync::LazyLock};

use regex::Regex;

/// Local servers take placeholder keys such as `none`, and masking those would corrupt ordinary output.
const MIN_SECRET_BYTES: usize = 8;
/// The same goes for a plain word, such as the password `postgres`.
const MAX_WORD_BYTES: usize = 15;
const MAX_IDENTIFIER_BYTES: usize = 24;
const PLACEHOLDER_KEYS: [&str; 4] = ["lm-studio", "not-needed", "not-used", "sk-no-key-required"];
/// A value that consists of one of these words and of `EXAMPLE_WORDS` is an example, as `your-api-key` is.
const EXAMPLE_MARKERS: [&str; 9] =
    ["changeme", "dev", "dummy", "example", "fake", "password", "placeholder", "test", "your"];
const EXAMPLE_WORDS: [&str; 9] = ["access", "api", "here", "key", "my", "pass", "secret", "sk", "token"];
/// A name that ends in one of these describes a credential, as `TOKEN_FILE` does.
#[rustfmt::skip]
const METADATA_SUFFIXES: [&str; 46] = [
    "ADDR", "ALG", "ALGORITHM", "AUDIENCE", "BACKEND", "BRANCH", "CMD", "COLUMN", "COMMAND", "DIR", "DOMAIN", "EMAIL",
    "ENABLED", "ENCODING", "ENDPOINT", "ENV", "EXPIRY", "FIELD", "FILE", "FORMAT", "HELPER", "HOST", "ISSUER", "LIMIT",
    "MANAGER", "METHOD", "MODE", "MODEL", "NAME", "PATH", "POLICY", "PORT", "PREFIX", "PROVIDER", "REGION", "SCOPE",
    "SOCK", "SOURCE", "STRATEGY", "THRESHOLD", "TIMEOUT", "TTL", "TYPE", "USER", "USERNAME", "VERSION",
];
/// Before `_KEY`, `_TOKEN` or their plurals, these name something other than a credential.
#[rustfmt::skip]
const ORDINARY_QUALIFIERS: [&str; 15] = [
    "BOS", "CACHE", "EOS", "FOREIGN", "HOT", "ISSUE", "MAX", "OBJECT", "PAD", "PARTITION", "PROJECT", "ROUTING", "SORT",
    "STEP", "STOP",
];
/// A word of a name that ends in one of these, or in its plural, names a credential.
const KEY_ENDINGS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL"];
const KEY_WORDS: [&str; 9] = ["AUTH", "AUTHORIZATION", "COOKIE", "CREDS", "DSN", "PASS", "PAT", "JWT", "PW"];

/// One or two words, as in `order_id` and `customerId`, or the relative name of a data file.
static PLAIN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let word = "[A-Za-z]?[a-z]{1,14}";
    let pattern =
        format!(r"^(?:{word}(?:[ ./_-]{word}|[A-Z][a-z]{{1,14}})?|[a-z0-9/_-]+\.(?:csv|jsonl?|log|parquet|txt))$");
    Regex::new(&pattern).expect("a fixed pattern compiles")
});

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))").expect("a fixed pattern compiles"));

/// A `$NAME` reference to an environment variable that is not set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the variable {name} is not set; export it")]
pub struct UnsetVariableError {
    /// The variable's name, without `$`.
    pub name: String,
}

/// Returns `value` with each `$NAME` or `${NAME}` replaced by that environment variable. Never store the result.
pub fn expand_variables(value: &str) -> Result<String, UnsetVariableError> {
    expand_variables_with(value, &|name| std::env::var(name).ok())
}

/// Like [`expand_variables`], but reads each variable from `get_variable`.
pub fn expand_variables_with(
    value: &str,
    get_variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, UnsetVariableError> {
    match find_variable_references(value).find(|name| get_variable(name).is_none()) {
        Some(name) => Err(UnsetVariableError { name: name.into() }),
        None => {
            let lookup = |found: &regex::Captures| get_variable(found.extract::<1>().1[0]).unwrap_or_default();
            Ok(VARIABLE.replace_all(value, lookup).into())
        }
    }
}

/// Yields the name of each `$NAME` or `${NAME}` in `value`.
pub fn find_variable_references(value: &str) -> impl Iterator<Item = &str> {
    VARIABLE.captures_iter(value).map(|found| found.extract::<1>().1[0])
}

/// Whether the variable `name` may hold a credential, judging by that name or by its `value`.
pub fn is_key_like(name: &str, value: &str) -> bool {
    let url_login = value.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.split_once('@'));
    has_key_like_name(name)
        || url_login.is_some_and(|(login, _)| login.contains(':'))
        || is_secret_webhook(name, value)
        || !embedded::find_secrets(value).is_empty()
}

pub fn has_key_like_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // Git refuses to start if it finds GIT_CONFIG_COUNT without these.
    (name.split(['_', '-']).any(is_key_word) && !name.starts_with("GIT_CONFIG_KEY_")) || name.ends_with("_PWD")
}

fn is_key_word(word: &str) -> bool {
    KEY_WORDS.contains(&word) || KEY_ENDINGS.iter().any(|ending| word.trim_end_matches('S').ends_with(ending))
}

/// Whether `value` is the URL of a webhook whose path holds its credential.
fn is_secret_webhook(name: &str, value: &str) -> bool {
    let is_token = |segment: &str| segment.len() >= MIN_SECRET_BYTES && !PLAIN_TEXT.is_match(segment);
    name.to_ascii_uppercase().contains("WEBHOOK")
        && parse_url_address(value).is_some_and(|address| address.split('/').skip(1).any(is_token))
}

/// Whether `value` is too short or too common to redact, even if the settings declare it a key.
pub fn is_placeholder(value: &str) -> bool {
    let is_word = value.len() <= MAX_WORD_BYTES && value.bytes().all(|byte| byte.is_ascii_lowercase());
    value.len() < MIN_SECRET_BYTES || is_word || PLACEHOLDER_KEYS.contains(&value)
}

/// The secrets in a variable that no setting declares. Empty if its name or value is ordinary.
pub fn infer_secrets<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let value = value.trim();
    let mut secrets = match parse_url_address(value) {
        Some(address) => infer_url_secrets(name, value, address),
        None if !has_key_like_name(name) || is_non_secret_value(name, value) => Vec::new(),
        None => match value.split_once(' ') {
            Some(("Bearer" | "Basic" | "Token", credential)) => vec![credential],
            _ => vec![value],
        },
    };
    // A list, as in `API_KEYS=first,second`.
    if secrets == [value] && value.contains(',') && !value.contains(['"', ':']) {
        secrets.extend(value.split(',').map(str::trim).filter(|item| !is_non_secret_value(name, item)));
    }
    for secret in embedded::find_secrets(value) {
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
    }
    secrets
}

/// The secrets in `url`, whose part after the scheme is `address`.
fn infer_url_secrets<'a>(name: &str, url: &'a str, address: &'a str) -> Vec<&'a str> {
    let authority = address.split('/').next().unwrap_or_default();
    let user_info = authority.rsplit_once('@').map(|(user_info, _)| user_info);
    let user_info = user_info.filter(|user_info| user_info.contains(':') || has_key_like_name(name));
    match user_info.map(|user_info| user_info.rsplit(':').next().unwrap_or_default()) {
        Some(password) if password.bytes().all(|byte| byte.is_ascii_lowercase()) && is_placeholder(password) => {
            Vec::new()
        }
        Some(password) if is_example(password) => Vec::new(),
        Some(password) => vec![url, password],
        None if (has_key_like_name(name) && address.contains('?')) || is_secret_webhook(name, url) => vec![url],
        None => Vec::new(),
    }
}

/// Whether `value` is no secret, although `name` is key-like.
pub fn is_non_secret_value(name: &str, value: &str) -> bool {
    is_placeholder(value) || is_example(value) || is_path(value) || is_non_secret_setting(name, value)
}

fn is_example(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let mut words = value.split(['-', '_']);
    words.clone().any(|word| EXAMPLE_MARKERS.contains(&word))
        && words.all(|word| EXAMPLE_MARKERS.contains(&word) || EXAMPLE_WORDS.contains(&word))
}

/// What follows the scheme, if all of `value` is a URL.
fn parse_url_address(value: &str) -> Option<&str> {
    let (scheme, address) = value.split_once("://")?;
    let is_scheme = scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte));
    is_scheme.then_some(address)
}

/// A Base64 key may begin with `/` too, but it has capitals and no dot.
fn is_path(value: &str) -> bool {
    let has_prefix = ["/", "~/", "./", "../"].iter().any(|prefix| value.starts_with(prefix));
    let may_be_base64 = !value.contains('.') && value.bytes().any(|byte| byte.is_ascii_uppercase());
    (has_prefix && !may_be_base64) || Path::new(value).exists()
}

fn is_non_secret_setting(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.rsplit(['_', '-']);
    let suffix = words.next().unwrap_or_default();
    let qualifier = words.next().unwrap_or_default();
    if METADATA_SUFFIXES.contains(&suffix)
        || (matches!(suffix, "KEY" | "KEYS" | "TOKEN" | "TOKENS") && ORDINARY_QUALIFIERS.contains(&qualifier))
    {
        return true;
    }
    if suffix == "HEADER" && value.starts_with("X-") && !value.contains([':', ' ', '=']) {
        return true;
    }
    if name.contains("PASSW") || name.contains("SECRET") || name.contains("API") {
        return false;
    }
    let is_number = value.len() <= MAX_WORD_BYTES && value.parse::<f64>().is_ok();
    let is_word = value.len() <= MAX_WORD_BYTES && value.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    let is_identifier = suffix == "KEY"
        && value.len() <= MAX_IDENTIFIER_BYTES
        && value.contains('_')
        && value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    // People choose words for a password, but not for a key, nor for a setting such as `AUTH_SERVICE`.
    let is_plain_text = (suffix == "KEY" || !(is_key_word(suffix) || suffix == "PWD")) && PLAIN_TEXT.is_match(value);
    is_number || is_word || is_identifier || is_plain_text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinguishes_keys_from_ordinary_variables() {
        for name in ["AWS_SECRET_ACCESS_KEY", "gh_token", "PGPASSWORD", "MYSQL_PWD", "SSH_AUTH_SOCK", "MY_APIKEYS"] {
            assert!(is_key_like(name, "x"), "{name}");
        }
        for name in ["PATH", "PWD", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "GIT_CONFIG_KEY_0"] {
            assert!(!is_key_like(name, "https://example.com:80/@x"), "{name}");
        }
        assert!(is_key_like("DATABASE_URL", "postgres://app:hunter2@db/app"));
    }

    #[test]
    fn expands_variables_and_reports_unset_ones() {
        assert_eq!(expand_variables("a ${CARGO_PKG_NAME} $CARGO_PKG_NAME").unwrap(), "a forkcast-core forkcast-core");
        assert_eq!(expand_variables("$FORKCAST_UNSET").unwrap_err().name, "FORKCAST_UNSET");
    }

    #[test]
    fn ordinary_values_of_key_like_variables_are_not_secrets() {
        for (name, value) in [
            ("SSH_AUTH_SOCK", "/tmp/ssh-XXXXabcd/agent.1234"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/Users/Ann/service.json"),
            ("MAX_TOKENS", "10000000"),
            ("AUTH_MODE", "client_credentials"),
            ("AUTH_URL", "https://login.example.com/oauth2"),
            ("SORT_KEY", "createdAt2"),
            ("INDEX_KEY", "customer_id"),
            ("EOS_TOKEN", "<|endoftext|>"),
            ("DATABASE_URL", "postgres://postgres:postgres@localhost/app"),
        ] {
            assert_eq!(infer_secrets(name, value), [""; 0], "{name}");
        }
    }

    #[test]
    fn secrets_are_found_inside_urls_and_headers() {
        let url = "postgres://app:decoy-2481@db/app";
        assert_eq!(infer_secrets("DATABASE_URL", url), [url, "decoy-2481"]);
        assert_eq!(infer_secrets("AUTH_HEADER", "Bearer decoy-2481"), ["decoy-2481"]);
        assert_eq!(infer_secrets("STORE_SECRET", "/Decoy+2481/value"), ["/Decoy+2481/value"]);
        assert_eq!(infer_secrets("DB_PASSWORD", "84927163"), ["84927163"]);
    }
}
