//! forkcast's own errors, in the format that each protocol's SDKs parse.

use forkcast_core::{Api, CallError};
use serde_json::json;

use crate::{
    request::ProgramRequest,
    response::{JSON_TYPE, RecordedResponse},
};

impl RecordedResponse {
    /// Builds an error in the format of `api`. A client error other than 429 tells the SDK not to retry.
    pub fn from_error(api: Api, status: u16, code: &str, message: &str) -> Self {
        let (error_type, rpc_status) = match status {
            401 => ("authentication_error", "UNAUTHENTICATED"),
            402 | 403 => ("permission_error", "PERMISSION_DENIED"),
            404 => ("not_found_error", "NOT_FOUND"),
            429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
            500.. => ("api_error", "UNAVAILABLE"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        let message = format!("forkcast: {message}");
        let body = match api {
            Api::Anthropic => json!({"type": "error", "error": {"type": error_type, "message": message}}),
            Api::Gemini => json!({"error": {"code": status, "message": message, "status": rpc_status}}),
            _ => json!({"error": {"message": message, "type": error_type, "param": null, "code": code}}),
        };
        let mut response = Self::new(status, JSON_TYPE, body.to_string().as_bytes());
        if status < 500 && status != 429 {
            response.headers.insert("x-should-retry".into(), "false".into());
        }
        response
    }

    /// Reports a failed call with the status that makes the program's SDK react as it would to its own provider.
    /// `message` describes `error`.
    pub fn from_call_error(request: &ProgramRequest, error: &CallError, message: &str) -> Self {
        let (status, code, retry_after) = match error {
            CallError::RateLimited { retry_after, .. } => (429, "rate_limit_exceeded", *retry_after),
            CallError::Unavailable { retry_after, .. } => (503, "server_error", *retry_after),
            CallError::Interrupted(_) => (502, "server_error", None),
            CallError::Blocked(_) => (403, "permission_denied", None),
            CallError::TooLong(_) => (400, "context_length_exceeded", None),
            CallError::ContentPolicy(_) => (400, "content_policy_violation", None),
            _ => (400, "invalid_request", None),
        };
        let mut response = Self::from_error(request.get_api(), status, code, message);
        if let Some(delay) = retry_after {
            response.headers.insert("retry-after".into(), delay.as_secs_f64().ceil().to_string());
        }
        response
    }
}
