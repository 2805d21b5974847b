//! Checks the price list, the sandbox, git and Redis.

use std::process::Command;

use forkcast_broker::{PrivateRedis, open_connection, strip_password};
use forkcast_core::SandboxSettings;
use forkcast_llm::PriceCatalogue;
use forkcast_tools::SandboxMechanism;

use super::{CheckResult, CheckStatus};
use crate::commands::prices::describe_catalogue;

pub(super) fn check_price_list() -> CheckResult {
    let catalogue = PriceCatalogue::get_current_catalogue();
    match catalogue.build_warning() {
        Some(warning) => CheckResult::new("prices", CheckStatus::Warning, warning),
        None => CheckResult::new("prices", CheckStatus::Ok, describe_catalogue(catalogue)),
    }
}

pub(super) fn check_sandbox(settings: &SandboxSettings) -> CheckResult {
    if let Err(error) = forkcast_tools::check_sandbox(settings) {
        return CheckResult::new("sandbox", CheckStatus::Warning, format!("an agent's shell will not run: {error}"));
    }
    let (status, message) = match SandboxMechanism::detect_available_mechanism() {
        SandboxMechanism::Namespaces => (CheckStatus::Ok, "Landlock, with mount and network namespaces"),
        SandboxMechanism::Seccomp => (CheckStatus::Ok, "Landlock, with a seccomp filter"),
        SandboxMechanism::Landlock | SandboxMechanism::None => {
            (CheckStatus::Warning, "this system cannot enforce every rule, and `allow_unsandboxed` accepts that")
        }
    };
    CheckResult::new("sandbox", status, message)
}

pub(super) fn check_git() -> CheckResult {
    let cause = match Command::new("git").arg("--version").output() {
        Ok(output) if output.status.success() => {
            return CheckResult::new("git", CheckStatus::Ok, String::from_utf8_lossy(&output.stdout).trim());
        }
        Ok(output) => output.status.to_string(),
        Err(error) => error.to_string(),
    };
    CheckResult::new(
        "git",
        CheckStatus::Failed,
        format!("cannot run git ({cause}). Install it: snapshots and `adopt` need it"),
    )
}

/// Connects to `broker_url`. Without one, looks for the server that `--workers` would start.
pub(super) async fn check_redis(broker_url: Option<&str>) -> CheckResult {
    match broker_url {
        Some(url) => match open_connection(url).await {
            Ok(_) => CheckResult::new("redis", CheckStatus::Ok, format!("connected to {}", strip_password(url))),
            Err(error) => CheckResult::new("redis", CheckStatus::Failed, error),
        },
        None => match PrivateRedis::find_server(None) {
            Ok(_) => CheckResult::new("redis", CheckStatus::Ok, "a server is installed, for --workers"),
            Err(error) => CheckResult::new("redis", CheckStatus::Warning, format!("only --workers needs it: {error}")),
        },
    }
}
