//! Well-known credential formats. Each has a fixed prefix: a rule by entropy would also match tool-call ids.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Match, Regex};

use super::is_placeholder;

/// The text that replaces a secret value.
pub const SECRET_MASK: &str = "[redacted]";

/// Where a pattern has a group, only that group is masked. None matches `<`, `>` or a bare `"` in the masked part,
/// so that HTML stays well-formed.
const PATTERNS: [&str; 20] = [
    // OpenAI, Anthropic, OpenRouter, DeepSeek
    r"sk-(?:ant|proj|or|svcacct|admin)-[\w-]{20,}|sk-[A-Za-z0-9]{20,}",
    // Groq, xAI, Perplexity, Replicate, Hugging Face
    r"(?:gsk_|xai-|pplx-|r8_|hf_)[A-Za-z0-9]{30,}",
    // GitHub
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{22,}",
    // GitLab
    r"glpat-[\w-]{20,}",
    // AWS
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r#"(?:aws_secret_access_key|AWS_SECRET_ACCESS_KEY|SecretAccessKey)(?:[ =:'"\\]|&quot;){1,20}([A-Za-z0-9/+]{40})"#,
    // Google
    r"AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",
    // Azure Storage
    r"AccountKey=([A-Za-z0-9/+]{40,}=*)",
    // Slack
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{10,}",
    r"hooks\.slack\.com/services/([A-Za-z0-9/]{20,})",
    // Stripe
    r"(?:[sr]k_live|[sr]k_test|whsec)_[A-Za-z0-9]{16,}",
    // npm
    r"npm_[A-Za-z0-9]{30,}",
    // PyPI
    r"pypi-AgE[\w-]{30,}",
    // SendGrid
    r"SG\.[\w-]{16,}\.[\w-]{30,}",
    // DigitalOcean, Shopify
    r"(?:dop_v1|shpat)_[a-f0-9]{32,}",
    // JSON Web Tokens
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
    // HTTP authorization headers
    r#"(?i:authorization(?:[ :='"\\]|&quot;){1,20}(?:bearer|basic|token)) ([\w.~+/-]{16,}=*)"#,
    // Passwords in URLs
    r"://[\w.%+-]*:([\w.%+~!*=^-]{6,})@",
    // Private keys, whole or cut short. Their lines may be numbered, or have a diff's prefix.
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\w\s+/=\\:,|.-]*?-----END [A-Z ]*-----",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?:[\s-]|\\[nr]|[0-9]+ \|)*[A-Za-z0-9+/=]{16,})+",
];

static FORMATS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?-u:{})", PATTERNS.join("|"))).expect("fixed patterns compile"));

/// A quick test that has no false negative.
pub fn may_contain_credential(text: &str) -> bool {
    FORMATS.is_match(text)
}

/// `text` with each credential replaced by the mask.
pub fn redact_credentials(text: &str) -> Cow<'_, str> {
    let mut output = String::new();
    let mut copied = 0;
    for credential in find_credentials(text) {
        output.extend([&text[copied..credential.start()], SECRET_MASK]);
        copied = credential.end();
    }
    if output.is_empty() { text.into() } else { (output + &text[copied..]).into() }
}

/// The credentials in `text`, in order and without overlap.
pub fn find_credentials(text: &str) -> Vec<Match<'_>> {
    let mut credentials = Vec::new();
    let mut position = 0;
    while let Some(found) = FORMATS.find_at(text, position) {
        let captures = FORMATS.captures_at(text, found.start()).expect("it matched there");
        let group = captures.iter().skip(1).flatten().next();
        let is_credential = match group {
            Some(group) => {
                !group.as_str().bytes().all(|byte| byte.is_ascii_lowercase()) || !is_placeholder(group.as_str())
            }
            None => found.as_str().starts_with('-') || is_word_start(text, found.start()),
        };
        if is_credential {
            credentials.push(group.unwrap_or(found));
        }
        position = if is_credential { found.end() } else { found.start() + 1 };
    }
    credentials
}

/// `text` without what more text could turn into a credential: an open private key, and the last ASCII word.
pub fn trim_partial_credential(text: &str) -> &str {
    let open_key = text.rfind("-----BEGIN").filter(|&start| !text[start..].contains("-----END"));
    let is_in_word = |character: char| character.is_ascii_alphanumeric() || "_-.+/=~%:".contains(character);
    text[..open_key.unwrap_or(text.len())].trim_end_matches(is_in_word)
}

/// An escape such as `\n` or `%3D` ends a word too, since tool arguments and URLs hold encoded text.
fn is_word_start(text: &str, offset: usize) -> bool {
    match text.as_bytes()[..offset] {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] => true,
        [.., previous] => !previous.is_ascii_alphanumeric(),
        [] => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_each_prefix_at_the_start_of_a_word() {
        let tail = "Ab3".repeat(12);
        for prefix in ["sk-", "sk-ant-", "ghp_", "github_pat_", "glpat-", "AIza", "xoxb-1", "sk_live_", "hf_", "npm_"] {
            assert_eq!(
                redact_credentials(&format!("a {prefix}{tail}, b\\n{prefix}{tail}")),
                "a [redacted], b\\n[redacted]"
            );
        }
        assert_eq!(redact_credentials(&format!("postgres://app:{tail}@db")), "postgres://app:[redacted]@db");
    }

    #[test]
    fn masks_complete_and_truncated_private_keys() {
        let start = format!("-----BEGIN {0}-----\n+{1}\n+{1}", "RSA PRIVATE KEY", "Ab3/".repeat(16));
        assert_eq!(
            redact_credentials(&format!("{start}\n+Ab==\n+-----END RSA PRIVATE KEY-----\nrest")),
            "[redacted]\nrest"
        );
        assert_eq!(redact_credentials(&format!("{start}</div>")), "[redacted]</div>");
    }

    #[test]
    fn does_not_mask_ids_hashes_or_examples() {
        let text = "call_9fQ2xLk81ZpR7vT3mN5bW0aY toolu_01A09q90qw90lq917835lq9 task-0123456789abcdef0123456789 \
                    3f786850e387550fdab836ed7e6dc881de23001b sk-learn-pipeline-tutorial-notes db://user:password@host";
        assert_eq!(redact_credentials(text), text);
    }
}
