//! The paths that a workspace snapshot excludes.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, Serializer};

/// One entry of a snapshot's `left_out`. `Display` writes `path (reason)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredExcludedPath")]
pub struct ExcludedPath {
    /// Relative to the workspace.
    #[serde(serialize_with = "serialize_lossy_path")]
    pub path: PathBuf,
    /// Why the snapshot excludes it.
    pub reason: ExclusionReason,
}

/// Why a snapshot excludes a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExclusionReason {
    /// It is hidden from agents.
    Hidden,
    /// Git ignores it.
    Ignored,
    /// It is a pipe, a socket or a device.
    NotRegularFile,
    /// It exists in a worker's copy but not in that copy's snapshot.
    NotSaved,
    /// It is larger than `limit_mib`.
    TooLarge { limit_mib: u64 },
    /// The user lacks permission to read it.
    Unreadable,
    /// It is a `.git` whose tracked files cannot be listed.
    UnreadableRepository,
    /// The path is empty, and stands for the whole workspace, whose snapshot failed with `cause`.
    SnapshotFailed { cause: String },
}

impl ExcludedPath {
    /// The only entry of a snapshot that failed with `cause`.
    pub fn from_failure(cause: String) -> Self {
        Self { path: PathBuf::new(), reason: ExclusionReason::SnapshotFailed { cause } }
    }

    /// Returns `paths` as text, with `separator` between them.
    pub fn format_list(paths: &[Self], separator: &str) -> String {
        Vec::from_iter(paths.iter().map(Self::to_string)).join(separator)
    }
}

impl fmt::Display for ExcludedPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let reason = match &self.reason {
            ExclusionReason::Hidden => "hidden",
            ExclusionReason::Ignored => "ignored",
            ExclusionReason::NotRegularFile => "not a regular file",
            ExclusionReason::NotSaved => "not saved",
            ExclusionReason::TooLarge { limit_mib } => &format!("over {limit_mib} MiB"),
            ExclusionReason::Unreadable => "unreadable",
            ExclusionReason::UnreadableRepository => "unreadable, so ignored files that it tracks are left out too",
            ExclusionReason::SnapshotFailed { cause } => return formatter.write_str(cause),
        };
        write!(formatter, "{} ({reason})", self.path.display())
    }
}

/// JSON cannot hold a name that is not UTF-8.
fn serialize_lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredExcludedPath {
    Fields {
        path: PathBuf,
        reason: ExclusionReason,
    },
    /// Earlier jobs stored `path (reason)`, or the error of a failed snapshot.
    LegacyText(String),
}

impl From<StoredExcludedPath> for ExcludedPath {
    fn from(stored: StoredExcludedPath) -> Self {
        match stored {
            StoredExcludedPath::Fields { path, reason } => Self { path, reason },
            StoredExcludedPath::LegacyText(text) => migrate_legacy_text(&text).unwrap_or(Self::from_failure(text)),
        }
    }
}

/// The texts here are stored data, and do not follow changes to `Display`.
fn migrate_legacy_text(text: &str) -> Option<ExcludedPath> {
    let (path, reason) = text.strip_suffix(')')?.rsplit_once(" (")?;
    let reason = match reason {
        "hidden" => ExclusionReason::Hidden,
        "ignored" => ExclusionReason::Ignored,
        "not a regular file" => ExclusionReason::NotRegularFile,
        "not saved" => ExclusionReason::NotSaved,
        "unreadable" => ExclusionReason::Unreadable,
        "unreadable, so ignored files that it tracks are left out too" => ExclusionReason::UnreadableRepository,
        _ => ExclusionReason::TooLarge { limit_mib: reason.strip_prefix("over ")?.strip_suffix(" MiB")?.parse().ok()? },
    };
    Some(ExcludedPath { path: path.into(), reason })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{ExclusionReason::*, *};

    #[test]
    fn legacy_text_and_stored_fields_decode_to_the_same_entry() {
        let error = "cannot use /a: Permission denied (os error 13)";
        for (text, path, reason) in [
            (".env (hidden)", ".env", Hidden),
            ("a (hidden) (ignored)", "a (hidden)", Ignored),
            ("pipe (not a regular file)", "pipe", NotRegularFile),
            ("a/b (not saved)", "a/b", NotSaved),
            ("data (1).bin (over 50 MiB)", "data (1).bin", TooLarge { limit_mib: 50 }),
            ("key (unreadable)", "key", Unreadable),
            (".git (unreadable, so ignored files that it tracks are left out too)", ".git", UnreadableRepository),
            (error, "", SnapshotFailed { cause: error.into() }),
        ] {
            let expected = ExcludedPath { path: path.into(), reason };
            assert_eq!(expected.to_string(), text);
            assert_eq!(from_value::<ExcludedPath>(json!(text)).unwrap(), expected);
            assert_eq!(from_value::<ExcludedPath>(json!(expected)).unwrap(), expected);
        }
    }
}
