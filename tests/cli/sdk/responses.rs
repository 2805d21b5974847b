//! Responses with every field and event that the official SDKs need, from the templates in `tests/sdk/responses.json`.
//! The model server's own responses have only what forkcast reads.

use forkcast_model_server::Protocol;

use crate::support::*;

pub const SOURCE_REASONING: &str = "c291cmNlJ3MgcmVhc29uaW5n";
pub const TWIN_REASONING: &str = "dHdpbidzIHJlYXNvbmluZy4u";
const OUTPUT_TOKENS: u64 = 9;

pub fn build_text_response(request: &ReceivedRequest, text: &str) -> MockResponse {
    render_template(request, "text", &[("$TEXT", json!(text))])
}

pub fn build_call_response(request: &ReceivedRequest, name: &str, arguments: Value) -> MockResponse {
    let argument_text = json!(arguments.to_string());
    let values = [("$NAME", json!(name)), ("$ARGUMENT_TEXT", argument_text), ("$ARGUMENTS", arguments)];
    render_template(request, "call", &values)
}

/// Each of `values` replaces the JSON string that consists of its placeholder.
fn render_template(request: &ReceivedRequest, kind: &str, values: &[(&str, Value)]) -> MockResponse {
    let templates: Value = serde_json::from_str(include_str!("../../sdk/responses.json")).unwrap();
    let is_streaming = request.parse_body()["stream"] == true || request.path.contains(":stream");
    let name = format!("{} {kind} {}", request.protocol.as_str(), if is_streaming { "stream" } else { "document" });
    let mut body = String::new();
    for event in templates[name.as_str()].as_array().unwrap() {
        let part = match (is_streaming, event["type"].as_str()) {
            (false, _) => event.to_string(),
            (true, None) => format!("data: {event}\n\n"),
            (true, Some(event_type)) => format!("event: {event_type}\ndata: {event}\n\n"),
        };
        body.push_str(&part);
    }
    if is_streaming && request.protocol == Protocol::OpenAiChat {
        body.push_str("data: [DONE]\n\n");
    }
    let common_values = [
        ("$REASONING", json!(if request.model == "twin" { TWIN_REASONING } else { SOURCE_REASONING })),
        ("$INPUT_TOKENS", json!(request.input_tokens)),
        ("$TOTAL_TOKENS", json!(request.input_tokens + OUTPUT_TOKENS)),
    ];
    for (placeholder, value) in values.iter().chain(&common_values) {
        body = body.replace(&format!("\"{placeholder}\""), &value.to_string());
    }
    let content_type = if is_streaming { "text/event-stream" } else { "application/json" };
    MockResponse::from_raw(200, content_type, body.replace("$ID", &request.index.to_string()))
}
