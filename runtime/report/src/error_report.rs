//! The JSON form of an error, which `--json` and the HTTP API share.

use std::fmt::Display;

use forkcast_core::ErrorCode;
use schemars::JsonSchema;
use serde::Serialize;

/// An error's message and code.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ErrorReport {
    /// The cause and the fix. The wording can change between releases.
    pub error: String,
    /// A stable identifier that programs can match on.
    pub error_code: &'static str,
}

impl ErrorReport {
    /// Takes the message and the code of `error`.
    pub fn new(error: &(impl Display + ErrorCode)) -> Self {
        Self { error: error.to_string(), error_code: error.error_code() }
    }
}
