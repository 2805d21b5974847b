//! `[record]` in `forkcast.toml`: how programs are recorded and replayed.

use std::time::Duration;

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use crate::toml_item::{Result, TomlItem};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);

/// The `[record]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordSettings {
    /// Regular expressions for request text that may differ between two executions of a program.
    pub ignore: Vec<Text>,
    /// Regular expressions for the differences in a twin's setup, such as a denied connection, with which it is scored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub harmless: Vec<Text>,
    /// See [`RecordSettings::get_timeout`].
    pub timeout: Option<Duration>,
}

impl RecordSettings {
    /// Whether no file has set anything.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The longest time for which a program may neither call a model nor exit.
    pub fn get_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Adds the patterns of `newer`, and takes its timeout if it has one.
    pub fn merge_settings(&mut self, newer: Self) {
        for (patterns, newer_patterns) in [(&mut self.ignore, newer.ignore), (&mut self.harmless, newer.harmless)] {
            for pattern in newer_patterns {
                if !patterns.contains(&pattern) {
                    patterns.push(pattern);
                }
            }
        }
        self.timeout = newer.timeout.or(self.timeout);
    }

    pub(crate) fn from_toml(table: TomlItem) -> Result<Self> {
        let [ignore, harmless, timeout] = table.read_fields(["ignore", "harmless", "timeout"])?;
        Ok(Self {
            ignore: ignore.read_list(TomlItem::read_regex)?,
            harmless: harmless.read_list(TomlItem::read_regex)?,
            timeout: timeout.read_timeout()?,
        })
    }
}
