//! Decides whether the way in which a program ended is its own result, or a fault of its setup.

use std::sync::LazyLock;

use forkcast_core::truncate_middle;
use forkcast_journal::RunFault;
use forkcast_proxy::RequestError;
use regex::Regex;

use super::{process::ProcessExit, withheld::WithheldResources};
use crate::interruption::Interruption;

const MAX_QUOTED_BYTES: usize = 600;

/// What the C library, Node.js and curl say when the sandbox blocks a connection.
static CONNECTION_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "(?i-u)network is unreachable|failure in name resolution|name or service not known|\
        connection refused|could not resolve host|(failed to|couldn't) connect|fetch failed|connection ?error|\
        connection attempts failed|ENETUNREACH|ECONNREFUSED|EAI_AGAIN|ENOTFOUND";
    Regex::new(pattern).expect("the pattern is valid")
});
static READ_ONLY_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)read-only file system|EROFS|write a readonly database").expect("the pattern is valid")
});

/// The sandbox's errors that a program has shown to its model, as a tool's result.
#[derive(Default)]
pub(super) struct SandboxErrors {
    has_connection_error: bool,
    has_read_only_error: bool,
    withheld: WithheldResources,
    /// The cause and the fix for the first error about one of `withheld`.
    withheld_advice: Option<String>,
}

impl SandboxErrors {
    pub fn new(withheld: WithheldResources) -> Self {
        Self { withheld, ..Self::default() }
    }

    pub fn scan_text(&mut self, text: &str) {
        self.has_connection_error |= CONNECTION_ERROR.is_match(text);
        self.has_read_only_error |= READ_ONLY_ERROR.is_match(text);
        if self.withheld_advice.is_none() {
            self.withheld_advice = text.lines().find_map(|line| self.withheld.describe_error(line));
        }
    }

    /// Fails if the sandbox denied the program something, and that reached its model or made it fail.
    pub fn check_exit(&mut self, exit: &ProcessExit) -> Result<(), Interruption> {
        if !exit.output.is_success() {
            self.scan_text(&exit.output.stderr);
            self.scan_text(&exit.output.stdout);
        }
        let advice = if self.has_connection_error && exit.has_blocked_connection {
            "the sandbox blocked a connection that the program needed. If its effects may be repeated, set `network = \
             true` under [sandbox] in forkcast.toml"
        } else if self.has_read_only_error {
            "the sandbox refused a write outside the program's copy of the files. List an ignored path under `copy` in \
             the twins file's [workspace], or another path under `writable` in forkcast.toml's [sandbox]"
        } else if let Some(advice) = &self.withheld_advice {
            advice.as_str()
        } else {
            return Ok(());
        };
        Err(Interruption::Void(RunFault::Sandbox, advice.into()))
    }
}

/// Describes how the process ended, with the end of its standard error.
pub(super) fn describe_exit(exit: &ProcessExit) -> String {
    let summary = match (exit.output.exit_code, exit.output.signal) {
        (Some(code), _) => format!("exited with status {code}"),
        (None, Some(signal)) => format!("was ended by signal {signal}"),
        (None, None) => "timed out".into(),
    };
    match exit.output.stderr.trim() {
        "" => summary,
        stderr => format!("{summary} ({})", truncate_middle(stderr, MAX_QUOTED_BYTES)),
    }
}

/// Explains why a program that `ending` describes has no recorded call, and what to change.
pub(super) fn describe_missing_calls(ending: &str, refusal: Option<&RequestError>) -> String {
    match refusal {
        Some(refusal) => format!("the program {ending} with no model call recorded. The proxy refused one: {refusal}"),
        None => format!(
            "the program {ending} and made no model call through forkcast's proxy, so its cost is unknown. Its client \
             must take the base URL from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, or use \
             $FORKCAST_PROXY_URL/PROVIDER with the key $FORKCAST_PROXY_KEY"
        ),
    }
}
