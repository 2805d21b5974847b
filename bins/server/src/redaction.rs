//! Redacts every page and JSON response. Event streams are redacted event by event, in `api::events`.

use std::borrow::Cow;

use axum::{
    body::{Body, to_bytes},
    http::header::{CONTENT_LENGTH, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use forkcast_tools::Secrets;

use crate::api_error::ApiError;

/// Masks secrets and well-known credential formats in an HTML, SVG or JSON body.
pub async fn redact_response(response: Response) -> Response {
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_json = media_type.starts_with("application/json");
    if !is_json && !media_type.starts_with("text/html") && !media_type.starts_with("image/svg") {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let bytes = match to_bytes(body, usize::MAX).await {
        Ok(bytes) => bytes,
        Err(error) => return ApiError::new_internal(error).into_response(),
    };
    let text = String::from_utf8_lossy(&bytes);
    let secrets = Secrets::from_environment();
    let redacted = if is_json { secrets.redact_shared_json(&text) } else { secrets.redact_shared_text(&text) };
    let body = match redacted {
        Cow::Borrowed(_) => Body::from(bytes.clone()),
        Cow::Owned(redacted) => {
            parts.headers.remove(CONTENT_LENGTH);
            Body::from(redacted)
        }
    };
    Response::from_parts(parts, body)
}
