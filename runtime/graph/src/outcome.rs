//! The result of executing a node, and the context values that nodes pass on.

use std::{collections::BTreeMap, fmt};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

/// The key-value state that a run's nodes read and update.
pub type Context = BTreeMap<Text, Text>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Success,
    PartialSuccess,
    Retry,
    Fail,
    Skipped,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::PartialSuccess => "partial_success",
            Self::Retry => "retry",
            Self::Fail => "fail",
            Self::Skipped => "skipped",
        }
    }

    /// Parses a status name or one of its aliases, case-insensitively.
    pub fn from_word(word: &str) -> Option<Self> {
        Some(match word.trim().to_ascii_lowercase().replace([' ', '-'], "_").as_str() {
            "success" | "succeeded" => Self::Success,
            "partial_success" | "partially_succeeded" => Self::PartialSuccess,
            "retry" => Self::Retry,
            "fail" | "failed" | "failure" => Self::Fail,
            "skipped" => Self::Skipped,
            _ => return None,
        })
    }

    /// Whether the status is full or partial success, which satisfies a goal gate.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Success | Self::PartialSuccess)
    }

    /// Whether the status is `Fail`, or `Retry` with the retries exhausted.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail | Self::Retry)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred_label: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suggested_next_ids: Vec<Text>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub context_updates: BTreeMap<Text, Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<Text>,
}

impl Outcome {
    pub fn success() -> Self {
        Self::default()
    }

    pub fn fail(reason: impl Into<Text>) -> Self {
        Self { status: Status::Fail, failure_reason: Some(reason.into()), ..Self::default() }
    }
}

impl From<Status> for Outcome {
    fn from(status: Status) -> Self {
        Self { status, ..Self::default() }
    }
}
