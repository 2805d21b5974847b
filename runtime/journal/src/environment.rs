//! Detects that a process has other environment variables than the one that last ran a job.

use std::{collections::BTreeMap, fmt, fs, os::unix::ffi::OsStrExt};

use xxhash_rust::xxh3::xxh3_64;

use crate::{JobDir, JournalError, replace_json};

/// In a job's directory: the name and checksum of each variable of the process that last ran the job.
pub(crate) const VARIABLES_FILE: &str = ".variables";

/// Variables that describe a shell, a terminal or a login, or that only forkcast itself reads. `*` matches any suffix.
#[rustfmt::skip]
const IGNORED_NAMES: [&str; 48] = [
    "_", "OLDPWD", "PWD", "SHLVL", "PS1", "COLUMNS", "LINES", "LS_COLORS", "NO_COLOR", "COLORTERM", "COLORFGBG", "TERM",
    "TERM_*", "LC_TERMINAL*", "TMUX*", "STY", "WINDOW", "WINDOWID", "GPG_TTY", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY",
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "XDG_SESSION_*", "SECURITYSESSIONID", "INVOCATION_ID", "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID", "ALACRITTY_*", "GHOSTTY_*", "GNOME_TERMINAL_*", "ITERM_*", "KITTY_*", "KONSOLE_*", "VSCODE_*",
    "WEZTERM_*", "WSL_INTEROP", "WT_*", "ZELLIJ*", "ATUIN_*", "STARSHIP_*", "XPC_*", "RUST_BACKTRACE",
    "FORKCAST_TOKEN", "FORKCAST_BROKER_PASSWORD", "FORKCAST_FAIL_POINT", "FORKCAST_LOG",
];

/// By variable name. A checksum has only 16 bits, so that a secret value cannot be recovered from it.
type VariableChecksums = BTreeMap<String, u16>;

/// How this process's environment differs from a job's.
#[derive(Clone, Debug, PartialEq)]
pub enum EnvironmentDifference {
    /// The job has no record of its variables.
    Unknown,
    /// Names of variables. At least one list is not empty.
    Variables {
        /// The job had them, and this process does not.
        missing: Vec<String>,
        /// Both have them, with different values.
        changed: Vec<String>,
        /// Only this process has them.
        added: Vec<String>,
    },
}

impl fmt::Display for EnvironmentDifference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self::Variables { missing, changed, added } = self else {
            return formatter.write_str("the job has no record of its variables");
        };
        let groups = [("missing", missing), ("changed", changed), ("added", added)];
        let nonempty_groups = groups.iter().filter(|(_, names)| !names.is_empty());
        let descriptions =
            Vec::from_iter(nonempty_groups.map(|(label, names)| format!("{label}: {}", names.join(", "))));
        formatter.write_str(&descriptions.join("; "))
    }
}

impl JobDir {
    /// Records that the job now runs with this process's variables. No value is stored.
    pub fn save_environment(&self) -> Result<(), JournalError> {
        replace_json(&self.path().join(VARIABLES_FILE), &compute_checksums())
    }

    /// Returns `None` if this process has the variables with which the job last ran.
    pub fn compare_environment(&self) -> Option<EnvironmentDifference> {
        let json = fs::read(self.path().join(VARIABLES_FILE)).unwrap_or_default();
        let Ok(recorded) = serde_json::from_slice::<VariableChecksums>(&json) else {
            return Some(EnvironmentDifference::Unknown);
        };
        let mut current = compute_checksums();
        if recorded == current {
            return None;
        }
        let mut missing = Vec::new();
        let mut changed = Vec::new();
        for (name, checksum) in recorded {
            match current.remove(&name) {
                None => missing.push(name),
                Some(current_checksum) if current_checksum != checksum => changed.push(name),
                Some(_) => {}
            }
        }
        Some(EnvironmentDifference::Variables { missing, changed, added: current.into_keys().collect() })
    }
}

/// The checksums are not salted: with a salt, each job would reveal 16 more bits of the same secret.
fn compute_checksums() -> VariableChecksums {
    let mut checksums = VariableChecksums::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if !is_ignored_name(&name) {
            checksums.insert(name.into_owned(), xxh3_64(value.as_bytes()) as u16);
        }
    }
    checksums
}

fn is_ignored_name(name: &str) -> bool {
    IGNORED_NAMES
        .iter()
        .any(|pattern| pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start)))
}
