//! An API route and its OpenAPI metadata. Schemas come from the types in the handler's signature.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, Path, Query, Request, State},
    handler::Handler,
    response::{IntoResponse, Response},
    routing::{self, MethodRouter},
};
use forkcast_core::strip_bom;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::responses::{JSON_MEDIA_TYPE, JsonResult};
use crate::{ServerState, api_error::ApiError};

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub summary: &'static str,
    pub handler: MethodRouter<Arc<ServerState>>,
    pub query_schema: Option<Value>,
    pub body_schema: Option<Value>,
    /// The media type of a successful response.
    pub media_type: &'static str,
    /// Returns the schema of a successful response, and adds the types that it references to the generator.
    pub generate_response_schema: fn(&mut SchemaGenerator) -> Schema,
}

/// The path parameters of a JSON route. A field is empty if the route has no such parameter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PathParams {
    pub id: String,
    pub qid: String,
}

/// The query or body of a route that takes no parameters.
#[derive(Deserialize, JsonSchema)]
pub struct EmptyRequest {}

/// Parses the body as JSON regardless of Content-Type, since `AuthGuard` rejects cross-origin requests. An empty body
/// is `{}`.
struct JsonBody<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let bytes = Bytes::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        parse_body(&bytes).map(Self).map_err(IntoResponse::into_response)
    }
}

fn parse_body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let text = str::from_utf8(bytes)
        .map_err(|error| ApiError::new_invalid_request(format!("the request body is not UTF-8: {error}")))?;
    let json = strip_bom(text);
    serde_json::from_str(if json.is_empty() { "{}" } else { json })
        .map_err(|error| ApiError::new_invalid_request(format!("invalid request body: {error}")))
}

impl Route {
    /// A GET route that takes `Parameters` as its query and responds with `Output` as JSON.
    pub fn new_get<Parameters, Output, Reply>(
        path: &'static str,
        handler: fn(Arc<ServerState>, PathParams, Parameters) -> Reply,
        summary: &'static str,
    ) -> Self
    where
        Parameters: DeserializeOwned + JsonSchema + Send + 'static,
        Output: JsonSchema + 'static,
        Reply: Future<Output = JsonResult<Output>> + Send + 'static,
    {
        let handle = move |State(app), Path(path_params), Query(query)| handler(app, path_params, query);
        Self::new::<Output>("get", path, routing::get(handle), summary).with_query::<Parameters>()
    }

    /// A POST route that takes `Payload` and responds with `Output`, both as JSON.
    pub fn new_post<Payload, Output, Reply>(
        path: &'static str,
        handler: fn(Arc<ServerState>, PathParams, Payload) -> Reply,
        summary: &'static str,
    ) -> Self
    where
        Payload: DeserializeOwned + JsonSchema + Send + 'static,
        Output: JsonSchema + 'static,
        Reply: Future<Output = JsonResult<Output>> + Send + 'static,
    {
        let handle = move |State(app), Path(path_params), JsonBody(body)| handler(app, path_params, body);
        let body_schema = Some(generate_request_schema::<Payload>());
        Self { body_schema, ..Self::new::<Output>("post", path, routing::post(handle), summary) }
    }

    /// A GET route that responds with text of `media_type`.
    pub fn get_text<T: 'static>(
        path: &'static str,
        handler: impl Handler<T, Arc<ServerState>>,
        media_type: &'static str,
        summary: &'static str,
    ) -> Self {
        Self { media_type, ..Self::new::<String>("get", path, routing::get(handler), summary) }
    }

    fn new<Output: JsonSchema>(
        method: &'static str,
        path: &'static str,
        handler: MethodRouter<Arc<ServerState>>,
        summary: &'static str,
    ) -> Self {
        Self {
            method,
            path,
            summary,
            handler,
            query_schema: None,
            body_schema: None,
            media_type: JSON_MEDIA_TYPE,
            generate_response_schema: SchemaGenerator::subschema_for::<Output>,
        }
    }

    pub fn with_query<Parameters: JsonSchema>(self) -> Self {
        Self { query_schema: Some(generate_request_schema::<Parameters>()), ..self }
    }
}

fn generate_request_schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().into()
}
