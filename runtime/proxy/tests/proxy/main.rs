//! Tests of the proxy's public interface. The tests in `tests/cli/sdk` drive it with the official SDKs.

mod edits;
mod matching;
mod public_traffic;
mod server;
mod storage;
mod translation;

use forkcast_core::{AssistantMessage, Reply, ToolCall, Usage};
use forkcast_proxy::{ProgramRequest, RecordedResponse};
use serde_json::Value;

const CHAT: &str = "/openai/v1/chat/completions";
const RESPONSES: &str = "/openai/v1/responses";
const MESSAGES: &str = "/anthropic/v1/messages";
const GEMINI: &str = "/gemini/v1beta/models/m:generateContent";
const GEMINI_STREAM: &str = "/gemini/v1beta/models/m:streamGenerateContent?alt=sse";

/// Builds a request from `body`, whose model is `m` unless it names another.
fn build_request(uri: &str, mut body: Value) -> ProgramRequest {
    if !uri.starts_with("/gemini") && body.get("model").is_none() {
        body["model"] = "m".into();
    }
    ProgramRequest::parse_post(uri, body.to_string()).unwrap()
}

fn parse_body(request: &ProgramRequest) -> Value {
    serde_json::from_slice(request.get_body()).unwrap()
}

fn build_json_response(body: Value) -> RecordedResponse {
    RecordedResponse::new(200, "application/json", body.to_string().as_bytes())
}

fn format_event_stream(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// Builds a reply with `text` and a call of the tool `read` for each of `arguments`.
fn build_reply(text: &str, arguments: &[&str]) -> Reply {
    let tool_calls = arguments.iter().enumerate().map(|(index, &arguments)| ToolCall {
        id: format!("call_{index}").into(),
        name: "read".into(),
        arguments: arguments.into(),
    });
    Reply {
        message: AssistantMessage { text: text.into(), tool_calls: tool_calls.collect(), ..Default::default() },
        usage: Some(Usage { input: 30, output: 7, cache_read: 10, ..Default::default() }),
        ..Default::default()
    }
}
