//! Gives every error response one of two formats: a page if the request accepts HTML, and otherwise JSON.

use axum::{
    extract::Request,
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE},
    },
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use forkcast_report::ErrorReport;

use crate::{
    MAX_BODY_BYTES,
    api_error::{ApiError, ApiErrorKind},
    view::site::render_error_page,
};

/// Whether a request with `headers` comes from a browser's navigation or from the pages' script.
pub fn accepts_html(headers: &HeaderMap) -> bool {
    headers.get(ACCEPT).and_then(|value| value.to_str().ok()).is_some_and(|types| types.contains("text/html"))
}

/// Middleware that converts axum's plain-text rejections, and for a browser also the JSON of an `ApiError`.
pub async fn format_error_response(request: Request, next: Next) -> Response {
    let is_for_browser = accepts_html(request.headers());
    let response = next.run(request).await;
    let is_plain = response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    let is_rejection = is_plain && response.status().is_client_error();
    let (mut parts, body) = response.into_parts();
    let error = match parts.extensions.remove::<ErrorReport>() {
        Some(report) if is_for_browser => ApiError { status: parts.status, report },
        None if is_rejection => {
            let cause = axum::body::to_bytes(body, MAX_BODY_BYTES).await.unwrap_or_default();
            describe_rejection(parts.status, &String::from_utf8_lossy(&cause), is_for_browser)
        }
        _ => return Response::from_parts(parts, body),
    };
    parts.headers.remove(CONTENT_TYPE);
    parts.headers.remove(CONTENT_LENGTH);
    if is_for_browser {
        (error.status, parts.headers, Html(render_error_page(&error.report.error))).into_response()
    } else {
        (parts.headers, error).into_response()
    }
}

/// Converts a rejection by axum's router or one of its extractors. `cause` is its body, which may be empty.
fn describe_rejection(status: StatusCode, cause: &str, is_for_browser: bool) -> ApiError {
    let kind = match status {
        StatusCode::NOT_FOUND => ApiErrorKind::NotFound,
        StatusCode::METHOD_NOT_ALLOWED => ApiErrorKind::MethodNotAllowed,
        StatusCode::PAYLOAD_TOO_LARGE => ApiErrorKind::BodyTooLarge,
        _ => ApiErrorKind::InvalidRequest,
    };
    let message = match kind {
        ApiErrorKind::BodyTooLarge => {
            format!("the request body exceeds {} MiB. Reference a project file instead", MAX_BODY_BYTES >> 20)
        }
        ApiErrorKind::InvalidRequest if is_for_browser => "This address has an invalid part or parameter.".into(),
        _ if is_for_browser => "There is no page at this address.".into(),
        _ if cause.is_empty() => format!("{status}. /openapi.json lists the routes"),
        _ => cause.into(),
    };
    ApiError::new(kind, message)
}
