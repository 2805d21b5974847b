//! `watch --source otlp://`.

use std::net::{SocketAddr, TcpListener, TcpStream};

use forkcast_journal::{JobDir, StoredJob};
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::Signal;

use super::create_project;
use crate::support::*;

const TOKEN: &str = "c2f1d09e7ab84c33a1e5";

pub(super) fn find_free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Starts a watch that listens at `address`. An empty `token` requires none.
pub(super) fn start_watch(project: &TestProject, address: SocketAddr, token: &str) -> RunningProcess {
    let mut command = project.build_command(&format!("watch --twins twins.toml --source otlp://{address} --json"));
    let watch = RunningProcess::start_command(command.env("FORKCAST_OTLP_TOKEN", token));
    wait_until("the receiver", || TcpStream::connect(address).is_ok());
    watch
}

/// Waits for `run_count` finished runs, interrupts `watch`, and returns its result.
pub(super) fn finish_watch(project: &TestProject, mut watch: RunningProcess, run_count: usize) -> Value {
    let open_job = || JobDir::find_job(&project.get_path(""), "last").and_then(StoredJob::open_job);
    wait_until("the runs", || open_job().is_ok_and(|job| job.state.finished_runs >= run_count));
    watch.send_signal(Signal::INT);
    watch.wait_for_exit().assert_exit_code(3).parse_json()
}

/// Builds the export of one call in a trace of its own. `texts` alternate between the user and the bot, which is last.
fn build_export(address: SocketAddr, texts: &[&str]) -> RequestBuilder {
    let build_message = |(text, role)| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    let messages: Vec<Value> = texts.iter().zip(["user", "assistant"].into_iter().cycle()).map(build_message).collect();
    let (input, output) = messages.split_at(texts.len() - 1);
    let attributes = [("gen_ai.input.messages", input), ("gen_ai.output.messages", output)]
        .map(|(key, messages)| json!({"key": key, "value": {"stringValue": json!(messages).to_string()}}));
    let id = texts.concat();
    let spans = json!([{"traceId": id.replace(' ', ""), "spanId": id, "attributes": attributes}]);
    let client = Client::builder().no_proxy().build().unwrap();
    client
        .post(format!("http://{address}/v1/traces"))
        .json(&json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))
}

#[test]
fn acknowledged_spans_survive_a_kill_and_fork_once() {
    let project = create_project(echo_request);
    let address = find_free_address();
    let send_request = |request: RequestBuilder| request.send().unwrap().status().as_u16();
    let watch = start_watch(&project, address, TOKEN);
    assert_eq!(send_request(build_export(address, &["Person X", "No"]).bearer_auth("wrong")), 401);
    assert_eq!(send_request(build_export(address, &["Person X", "No"]).bearer_auth(TOKEN).body("{")), 400);
    assert_eq!(send_request(build_export(address, &["Person A", "No"]).bearer_auth(TOKEN)), 200);
    watch.kill_process();

    let watch = start_watch(&project, address, "");
    assert_eq!(send_request(build_export(address, &["Person X", "No"]).header("origin", "http://localhost")), 403);
    for texts in [&["Person A", "No", "Why", "Busy"][..], &["Person A", "No"], &["Hi", "Hello", "Person B", "No"]] {
        assert_eq!(send_request(build_export(address, texts)), 200);
    }
    let result = finish_watch(&project, watch, 4);
    let forks: Vec<_> =
        result["runs"].as_array().unwrap().iter().filter(|run| run["twin"] == "a").map(|run| &run["fork"]).collect();
    assert_eq!(forks, ["PersonANo@1", "HiHelloPersonBNo@3"]);
}

#[test]
fn side_call_that_arrives_first_is_not_forked_after_a_kill() {
    let project = create_project(echo_request);
    let address = find_free_address();
    let send_call = |trace_id: &str, system: &str, tools: Value| {
        let input = json!([{"role": "system", "content": system}, {"role": "user", "content": "Person, please"}]);
        let attributes =
            json!({"gen_ai.input.messages": input, "gen_ai.completion": "No", "gen_ai.tool.definitions": tools});
        let span = json!({"traceId": trace_id, "spanId": system, "parentSpanId": "root", "attributes": attributes});
        let request = Client::builder().no_proxy().build().unwrap().post(format!("http://{address}/v1/traces"));
        let response = request.json(&json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})).send().unwrap();
        assert_eq!(response.status(), 200);
    };
    let watch = start_watch(&project, address, "");
    send_call("t1", "Write a title.", json!([]));
    watch.kill_process();

    let watch = start_watch(&project, address, "");
    send_call("t1", "You track orders.", json!([{"name": "find_order"}]));
    send_call("t2", "Write a title.", json!([]));
    send_call("t2", "You track orders.", json!([{"name": "find_order"}]));
    let result = finish_watch(&project, watch, 4);
    let forks: Vec<_> =
        result["runs"].as_array().unwrap().iter().filter(|run| run["twin"] == "a").map(|run| &run["fork"]).collect();
    assert_eq!(forks, ["t1@1", "t2@1"]);
    let requests = project.server.get_requests().into_iter().filter(|request| request.model == "a");
    assert_eq!(Vec::from_iter(requests.map(|request| request.system)), ["You track orders."; 2]);
}

#[test]
fn address_other_than_loopback_needs_a_token() {
    let output = create_project(echo_request).run_cli("watch --twins twins.toml --source otlp://0.0.0.0:4318");
    output.assert_exit_code(2).assert_output_contains(&["needs a token. Set FORKCAST_OTLP_TOKEN"]);
}
