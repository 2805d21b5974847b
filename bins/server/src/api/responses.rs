//! The bodies of JSON responses. The comments on types and fields go into the OpenAPI document.

use std::{marker::PhantomData, sync::Arc};

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use forkcast_core::Text;
use forkcast_journal::JobStatus;
use forkcast_report::JobListing;
use schemars::JsonSchema;
use serde::Serialize;

use crate::api_error::ApiError;

pub const JSON_MEDIA_TYPE: &str = "application/json";

/// The result of a JSON route. The route's response schema is derived from `T`.
pub type JsonResult<T> = Result<JsonResponse<T>, ApiError>;

/// A serialized `T`. Unlike `axum::Json` it is built from a reference, so a cached result is not cloned and can be
/// serialized on the blocking thread pool.
pub struct JsonResponse<T> {
    body: Vec<u8>,
    body_type: PhantomData<fn() -> T>,
}

/// Serializes `value` as the body of a successful response.
pub fn respond_with_json<T: Serialize>(value: &T) -> JsonResult<T> {
    Ok(JsonResponse { body: serde_json::to_vec(value).map_err(ApiError::new_internal)?, body_type: PhantomData })
}

impl<T> IntoResponse for JsonResponse<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, JSON_MEDIA_TYPE)], self.body).into_response()
    }
}

/// One page of the project's jobs.
#[derive(Serialize, JsonSchema)]
pub struct JobList {
    /// Newest first.
    pub jobs: Vec<ListedJob>,
    /// The number of matching jobs on all pages.
    pub total: usize,
}

/// A job's overview, or the error that prevents reading it.
#[derive(Serialize, JsonSchema)]
pub struct ListedJob {
    pub id: String,
    #[serde(flatten)]
    pub listing: Arc<JobListing>,
}

/// A job that has started or resumed.
#[derive(Serialize, JsonSchema)]
pub struct StartedJob {
    pub id: String,
}

/// A job's state after a request to cancel it.
#[derive(Serialize, JsonSchema)]
pub struct CancelledJob {
    pub id: String,
    pub status: JobStatus,
}

/// An answer that was stored for the job to read.
#[derive(Serialize, JsonSchema)]
pub struct AcceptedAnswer {
    /// The job's id.
    pub id: String,
    /// The node that asked the question.
    pub stage: Text,
}

/// Messages that were stored for the watch to read.
#[derive(Serialize, JsonSchema)]
pub struct AcceptedMessages {
    /// The job's id.
    pub id: String,
    /// The number of messages.
    pub accepted: usize,
}
