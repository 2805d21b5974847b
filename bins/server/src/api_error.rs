//! HTTP error responses: a status, a stable code, and a message that names the cause and the fix.

use std::fmt::Display;

use axum::{
    Extension, Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use forkcast_actors::LaunchError;
use forkcast_config::InputError;
use forkcast_core::ErrorCode;
use forkcast_ingest::PostError;
use forkcast_journal::JournalError;
use forkcast_report::{ErrorReport, LabelError};

/// The failures that the server itself detects. Errors from other crates have their own codes.
#[derive(Clone, Copy, Debug)]
pub enum ApiErrorKind {
    InvalidRequest,
    InvalidAnswer,
    Unauthorized,
    ForbiddenHost,
    ForbiddenOrigin,
    ForbiddenPath,
    NotFound,
    MethodNotAllowed,
    JobRunning,
    EnvironmentDiffers,
    MessagesUnsupported,
    BacklogFull,
    BodyTooLarge,
    Internal,
}

impl ApiErrorKind {
    fn get_status(self) -> StatusCode {
        match self {
            Self::InvalidRequest | Self::InvalidAnswer => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::ForbiddenHost | Self::ForbiddenOrigin | Self::ForbiddenPath => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::JobRunning | Self::EnvironmentDiffers | Self::MessagesUnsupported | Self::BacklogFull => {
                StatusCode::CONFLICT
            }
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl ErrorCode for ApiErrorKind {
    fn error_code(&self) -> &'static str {
        match self {
            Self::InvalidRequest => "invalid_request",
            Self::InvalidAnswer => "invalid_answer",
            Self::Unauthorized => "unauthorized",
            Self::ForbiddenHost => "forbidden_host",
            Self::ForbiddenOrigin => "forbidden_origin",
            Self::ForbiddenPath => "forbidden_path",
            Self::NotFound => "not_found",
            Self::MethodNotAllowed => "method_not_allowed",
            Self::JobRunning => "job_busy",
            Self::EnvironmentDiffers => "environment_differs",
            Self::MessagesUnsupported => "messages_unsupported",
            Self::BacklogFull => "backlog_full",
            Self::BodyTooLarge => "body_too_large",
            Self::Internal => "internal_error",
        }
    }
}

/// An error response.
pub struct ApiError {
    pub status: StatusCode,
    pub report: ErrorReport,
}

impl ApiError {
    pub fn new(kind: ApiErrorKind, message: impl ToString) -> Self {
        let report = ErrorReport { error: message.to_string(), error_code: kind.error_code() };
        Self { status: kind.get_status(), report }
    }

    /// Takes the message and the code of `error`.
    pub fn from_error(status: StatusCode, error: &(impl Display + ErrorCode)) -> Self {
        Self { status, report: ErrorReport::new(error) }
    }

    pub fn new_invalid_request(message: impl ToString) -> Self {
        Self::new(ApiErrorKind::InvalidRequest, message)
    }

    pub fn new_not_found(message: impl ToString) -> Self {
        Self::new(ApiErrorKind::NotFound, message)
    }

    pub fn new_internal(message: impl ToString) -> Self {
        Self::new(ApiErrorKind::Internal, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        // `format_error_response` reads the extension.
        (self.status, Extension(self.report.clone()), Json(self.report)).into_response()
    }
}

impl From<JournalError> for ApiError {
    fn from(error: JournalError) -> Self {
        let status = match error {
            JournalError::NotFound(_) => StatusCode::NOT_FOUND,
            JournalError::DiskFull { .. } => StatusCode::INSUFFICIENT_STORAGE,
            JournalError::Io { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        Self::from_error(status, &error)
    }
}

impl From<LaunchError> for ApiError {
    fn from(error: LaunchError) -> Self {
        match error {
            LaunchError::Journal(error) => error.into(),
            error => Self::from_error(StatusCode::BAD_REQUEST, &error),
        }
    }
}

impl From<LabelError> for ApiError {
    fn from(error: LabelError) -> Self {
        match error {
            LabelError::Journal(error) => error.into(),
            LabelError::NoScoredRuns { .. } => Self::from_error(StatusCode::CONFLICT, &error),
            error => Self::from_error(StatusCode::BAD_REQUEST, &error),
        }
    }
}

impl From<InputError> for ApiError {
    fn from(error: InputError) -> Self {
        Self::from_error(StatusCode::BAD_REQUEST, &error)
    }
}

impl From<PostError> for ApiError {
    fn from(error: PostError) -> Self {
        match &error {
            PostError::Unsupported => Self::new(ApiErrorKind::MessagesUnsupported, error),
            PostError::BacklogFull(_) => Self::new(ApiErrorKind::BacklogFull, error),
            PostError::Storage(cause) => Self {
                status: StatusCode::INTERNAL_SERVER_ERROR,
                report: ErrorReport { error: error.to_string(), error_code: cause.error_code() },
            },
        }
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::from_error(StatusCode::INTERNAL_SERVER_ERROR, &error)
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new_internal(error)
    }
}
