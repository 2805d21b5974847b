//! Timestamps as logs write them, and the time that a simulated user takes.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{TranscriptError, hash_to_unit_interval};

/// As seconds this is the year 5138, so a larger number counts milliseconds.
const MIN_MILLISECOND_TIMESTAMP: f64 = 1e11;
/// A spreadsheet's day numbers for 1982 to 2064, which would pass for seconds on the first day of 1970.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 30_000.0..60_000.0;
const MAX_DELAY_SECONDS: f64 = 365.0 * 24.0 * 3600.0;

/// A conversation's `timesim`, under dt-chat's names. Ranges are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeSimulation {
    pub typing_speed_wpm: f64,
    pub thinking_time_range: [f64; 2],
    pub pause_probability: f64,
    pub pause_time_range: [f64; 2],
    /// Unknown fields, preserved unchanged.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// The seconds before a user's message arrives, under dt-chat's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserDelay {
    pub pause_time: f64,
    pub thinking_time: f64,
    pub typing_time: f64,
}

impl Default for TimeSimulation {
    fn default() -> Self {
        Self {
            typing_speed_wpm: 40.0,
            thinking_time_range: [2.0, 10.0],
            pause_probability: 0.05,
            pause_time_range: [60.0, 3600.0],
            other: Map::new(),
        }
    }
}

impl TimeSimulation {
    /// Samples the delay before the user sends `text`. Omit the twin's name from `key`, so that the twins of one fork
    /// get the same pauses.
    pub fn sample_delay(&self, seed: u64, key: &str, text: &str) -> UserDelay {
        let sample_range =
            |purpose, [low, high]: [f64; 2]| low + (high - low) * hash_to_unit_interval(seed, purpose, key);
        let clamp_seconds =
            |seconds: f64| if seconds.is_finite() { seconds.clamp(0.0, MAX_DELAY_SECONDS) } else { 0.0 };
        let has_pause = hash_to_unit_interval(seed, "pauses", key) < self.pause_probability;
        let words_per_minute = self.typing_speed_wpm * sample_range("typing", [0.8, 1.2]);
        UserDelay {
            pause_time: if has_pause { clamp_seconds(sample_range("pause", self.pause_time_range)) } else { 0.0 },
            thinking_time: clamp_seconds(sample_range("thinking", self.thinking_time_range)),
            typing_time: clamp_seconds(60.0 * text.split_whitespace().count() as f64 / words_per_minute),
        }
    }
}

impl UserDelay {
    /// When the message arrives, if the one before it came at `previous`.
    pub fn add_to_timestamp(&self, previous: Timestamp) -> Timestamp {
        let microseconds = (self.pause_time + self.thinking_time + self.typing_time) * 1e6;
        previous.checked_add(SignedDuration::from_micros(microseconds as i64)).unwrap_or(previous)
    }
}

/// ISO 8601, taken as UTC where it has no offset, or seconds or milliseconds since 1970.
pub(crate) fn parse_timestamp(value: &Value) -> Result<Timestamp, TranscriptError> {
    let text = value.as_str().unwrap_or_default().trim();
    let timestamp = match value.as_f64().or_else(|| text.parse().ok()).filter(|number: &f64| number.is_finite()) {
        Some(number) if SPREADSHEET_DAYS.contains(&number) => None,
        Some(number) => {
            let scale = if number < MIN_MILLISECOND_TIMESTAMP { 1e6 } else { 1e3 };
            Timestamp::from_microsecond((number * scale).round() as i64).ok()
        }
        None => {
            let without_offset = || {
                Offset::UTC.to_timestamp(text.trim_end_matches(" UTC").replace('/', "-").parse::<DateTime>().ok()?).ok()
            };
            text.parse().ok().or_else(without_offset)
        }
    };
    timestamp.ok_or_else(|| TranscriptError::InvalidTimestamp { json: value.to_string() })
}

/// UTC with microseconds and no offset, as dt-chat writes it.
pub(crate) fn format_timestamp(timestamp: Timestamp) -> String {
    format!("{:.6}", Offset::UTC.to_datetime(timestamp))
}
