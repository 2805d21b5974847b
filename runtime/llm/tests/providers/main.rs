//! Tests of the provider clients against the mock model server, over real sockets.

mod dialects;
mod errors;
mod histories;
mod https;
mod models;
mod replies;
mod requests;
mod signatures;
mod structured;
mod traffic;
mod windows;

use forkcast_core::{
    AssistantMessage, CallError, Message, ProviderSettings, Reply, Request, ToolCall, ToolResult, ToolSpec,
};
use forkcast_llm::Endpoint;
use forkcast_model_server::{MockResponse, ModelServer, Protocol};
use serde_json::json;

const KEY: &str = "sk-test-0123456789";

fn build_provider_settings(server: &ModelServer, protocol: Protocol) -> ProviderSettings {
    let table = json!({"api": protocol.as_str(), "base_url": server.get_base_url(), "api_key_env": "LAB_KEY"});
    serde_json::from_value(table).unwrap()
}

fn create_endpoint(name: &str, settings: &ProviderSettings) -> Endpoint {
    Endpoint::with_variables(name, Some(settings), &|name| (name == "LAB_KEY").then(|| KEY.into())).unwrap()
}

async fn send_request(server: &ModelServer, protocol: Protocol, request: &Request) -> Result<Reply, CallError> {
    let (provider, _) = forkcast_core::split_model_id(&request.model).unwrap();
    create_endpoint(provider, &build_provider_settings(server, protocol)).send_request(request, &mut |_| {}).await
}

/// Sends one request to a mock server that returns `answer`, and returns the client's result.
async fn call_with_mock_answer(protocol: Protocol, answer: MockResponse) -> Result<Reply, CallError> {
    let server = ModelServer::start_server(move |_| answer.clone());
    let result = send_request(&server, protocol, &build_request()).await;
    assert_eq!((server.get_stats().requests, server.get_stats().rejected), (1, 0));
    result
}

fn build_request() -> Request {
    Request {
        model: "lab/small".into(),
        system: "Be brief.".into(),
        messages: vec![Message::new_user("Weather in Oslo?")].into(),
        tools: [build_tool_spec("weather")].into(),
        max_output_tokens: 100,
        ..Request::default()
    }
}

fn build_tool_spec(name: &str) -> ToolSpec {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    ToolSpec { name: name.into(), description: "Looks it up.".into(), parameters }
}

fn build_tool_call_message(id: &str, arguments: &str) -> Message {
    let call = ToolCall { id: id.into(), name: "weather".into(), arguments: arguments.into() };
    Message::Assistant(AssistantMessage { tool_calls: vec![call], ..AssistantMessage::default() })
}

fn build_tool_result_message(call_id: &str, text: &str) -> Message {
    Message::Tool(ToolResult { call_id: call_id.into(), name: "weather".into(), text: text.into(), is_error: false })
}

fn build_sse_answer(events: &[serde_json::Value]) -> MockResponse {
    MockResponse::from_raw(
        200,
        "text/event-stream",
        String::from_iter(events.iter().map(|event| format!("data: {event}\n\n"))),
    )
}
