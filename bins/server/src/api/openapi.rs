//! The table of routes as an OpenAPI document.

use std::sync::Arc;

use forkcast_report::ErrorReport;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    list_routes,
    responses::{JSON_MEDIA_TYPE, JsonResult, respond_with_json},
    route::{EmptyRequest, PathParams, Route},
};
use crate::ServerState;

/// An OpenAPI 3.1 document.
#[derive(Serialize, JsonSchema)]
pub struct OpenApiDocument {
    openapi: &'static str,
    info: Value,
    security: Value,
    components: Value,
    paths: Value,
}

pub async fn get_document(_: Arc<ServerState>, _: PathParams, _: EmptyRequest) -> JsonResult<OpenApiDocument> {
    // The serialize contract makes a field required unless it has `skip_serializing_if`.
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in list_routes() {
        paths[route.path][route.method] = build_operation(&route, &mut generator);
    }
    respond_with_json(&OpenApiDocument {
        openapi: "3.1.0",
        info: json!({"title": "forkcast", "version": env!("CARGO_PKG_VERSION")}),
        security: json!([{"token": []}]),
        components: json!({
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        }),
        paths,
    })
}

fn build_operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let path_parameters = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(|name| {
        let description = match name {
            "id" => "A job's id, a unique prefix of one, or `last`",
            _ => "A question's id",
        };
        json!({"name": name, "in": "path", "required": true, "description": description, "schema": {"type": "string"}})
    });
    let query_parameters = route.query_schema.iter().filter_map(|query| query["properties"].as_object()).flatten();
    let query_parameters =
        query_parameters.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
    let response_schema = (route.generate_response_schema)(generator);
    let error_schema = generator.subschema_for::<ErrorReport>();
    let mut operation = json!({
        "summary": route.summary,
        "parameters": path_parameters.chain(query_parameters).collect::<Vec<_>>(),
        "responses": {
            "2XX": {"description": "Success", "content": {route.media_type: {"schema": response_schema}}},
            "default": {"description": "Error", "content": {JSON_MEDIA_TYPE: {"schema": error_schema}}},
        },
    });
    if let Some(body) = &route.body_schema {
        operation["requestBody"] = json!({"content": {JSON_MEDIA_TYPE: {"schema": body}}});
    }
    operation
}
