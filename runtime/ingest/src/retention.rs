//! The age and size limits of a live source's log.

use std::{error::Error, time::Duration};

use forkcast_core::ErrorCode;
use forkcast_graph::parse_duration;

const DEFAULT_AGE: Duration = Duration::from_hours(24);
const DEFAULT_MIB: u32 = 1024;
const MAX_SEGMENT_BYTES: u64 = 64 << 20;

/// Age and size limits of the log.
#[derive(Clone, Copy)]
pub struct Retention {
    pub(crate) age: Duration,
    pub(crate) bytes: u64,
}

/// An environment variable of [`Retention`] has an invalid value.
#[derive(Debug, thiserror::Error)]
pub enum RetentionError {
    #[error("FORKCAST_KEEP_FOR: {0}")]
    InvalidAge(Box<dyn Error + Send + Sync>),
    #[error("FORKCAST_KEEP_MIB must be a whole number above 0, not `{0}`")]
    InvalidSize(String),
}

impl ErrorCode for RetentionError {
    fn error_code(&self) -> &'static str {
        "invalid_retention"
    }
}

impl Retention {
    /// Reads `FORKCAST_KEEP_FOR` and `FORKCAST_KEEP_MIB`.
    pub fn from_environment() -> Result<Self, RetentionError> {
        let get_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let age = match get_variable("FORKCAST_KEEP_FOR") {
            Some(text) => parse_duration(&text).map_err(|cause| RetentionError::InvalidAge(cause.into()))?,
            None => DEFAULT_AGE,
        };
        let mib = match get_variable("FORKCAST_KEEP_MIB") {
            Some(text) => text.trim().parse().ok().filter(|mib| *mib > 0).ok_or(RetentionError::InvalidSize(text))?,
            None => DEFAULT_MIB,
        };
        Ok(Self { age, bytes: u64::from(mib) << 20 })
    }

    /// Returns the age at which the active segment is sealed.
    pub fn get_max_segment_age(self) -> Duration {
        self.age / 24
    }

    pub(crate) fn get_max_segment_bytes(self) -> u64 {
        (self.bytes / 64).min(MAX_SEGMENT_BYTES)
    }
}
