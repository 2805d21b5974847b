//! Twins of saved conversations: the requests that the bot and the simulated user receive, and the results.

mod bots;
mod environment;
mod examples;
mod export;
mod faults;
mod public_data;
mod tools;
mod turns;
mod users;

pub use bots::create_http_bot_project;
use forkcast_model_server::Role;

use crate::support::*;

const PROTOCOLS: [&str; 2] = ["openai-chat", "anthropic"];
pub const FORK_COMMAND: &str = "fork chats.jsonl --twins twins.toml";

/// Builds a conversation with an order lookup, an escalation, and later messages that no twin may receive.
pub fn build_conversation(id: &str) -> Value {
    let build_tool_call = |name, arguments: Value| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"role": "assistant", "content": null, "tool_calls": [{"id": "same", "type": "function", "function": function}]})
    };
    json!({"id": id, "expected": "45 days", "messages": [
        {"role": "system", "content": "The logged prompt."},
        {"role": "user", "content": format!("How long do I have to return order {id}?"), "timestamp": "2026-03-02T09:00:00Z"},
        build_tool_call("find_order", json!({"order": id})),
        {"role": "tool", "tool_call_id": "same", "content": "delivered on Monday"},
        {"role": "assistant", "content": "It was delivered."},
        {"role": "user", "content": "Get me a person.", "touchpoint": "escalation", "timestamp": "2026-03-02T09:01:00Z"},
        build_tool_call("transfer", json!({"team": "returns", "urgent": true})),
        {"role": "tool", "tool_call_id": "same", "content": "you are third in line"},
        {"role": "assistant", "content": "AFTERWARDS: please hold."},
    ]})
}

/// Creates a project with one conversation and a twins file that forks it. The simulated user is `lab/user`.
pub fn create_conversation_project(
    twins: &str,
    max_exchanges: u32,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let settings = format!(
        "[[triggers]]\ntouchpoint = \"escalation\"\n[user]\nmodel = \"lab/user\"\nmax_exchanges = {max_exchanges}\n"
    );
    project
        .write_file("chats.jsonl", &build_conversation("c1").to_string())
        .write_file("twins.toml", &format!("{twins}\n{settings}"));
    project
}

pub fn add_persona(project: TestProject) -> TestProject {
    project.append_file("twins.toml", "persona = \"You are in a hurry.\"\n");
    project
}

pub fn set_protocol(protocol: &str, project: TestProject) -> TestProject {
    project.write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("openai-chat", protocol));
    project
}

/// Returns the requests for `model`. Asserts that the server rejected no request, for any model.
#[track_caller]
pub fn get_model_requests(project: &TestProject, model: &str) -> Vec<ReceivedRequest> {
    let all_requests = project.server.get_requests();
    assert_eq!(all_requests.iter().find_map(|request| request.rejection.as_ref()), None);
    all_requests.into_iter().filter(|request| request.model == model).collect()
}

/// Formats each message of `request` as `role: text`.
fn format_message_lines(request: &ReceivedRequest) -> Vec<String> {
    let format_line = |message: &forkcast_model_server::ReceivedMessage| match message.tool_calls.first() {
        Some(build_tool_call) => format!("calls: {}", build_tool_call.name),
        None => format!("{:?}: {}", message.role, message.text),
    };
    request.messages.iter().map(format_line).collect()
}

pub fn ends_with_tool_result(request: &ReceivedRequest) -> bool {
    request.messages.last().is_some_and(|message| message.role == Role::Tool)
}

fn is_persona_request(request: &ReceivedRequest) -> bool {
    request.system.contains("describe its customer")
}

/// Returns an array of the value at the JSON `pointer` in each run of `result`.
pub fn collect_run_field(result: &Value, pointer: &str) -> Value {
    result["runs"].as_array().unwrap().iter().map(|run| run.pointer(pointer).cloned().unwrap_or_default()).collect()
}
