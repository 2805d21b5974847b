//! Tests of the model server behaviour that other tests depend on.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Barrier,
    time::Duration,
};

use forkcast_model_server::{BenchmarkServer, MockResponse, ModelServer};
use serde_json::{Value, json};

/// Sends one HTTP request, and returns the response's status and JSON body.
fn send_request(base_url: &str, method: &str, path: &str, body: &Value) -> (u16, Value) {
    let mut socket = TcpStream::connect(base_url.trim_start_matches("http://").trim_end_matches("/v1")).unwrap();
    let body = body.to_string();
    let headers = format!("anthropic-version: 2023-06-01\r\nconnection: close\r\ncontent-length: {}", body.len());
    socket.write_all(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap())
}

fn build_chat_body(messages: Value) -> Value {
    json!({"model": "m", "messages": messages, "tools": [{"function": {"name": "f", "parameters": {"type": "object"}}}]})
}

#[test]
fn invalid_requests_never_reach_the_script() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let user = json!({"role": "user", "content": "Hi"});
    let call = json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]});
    let result = json!({"role": "tool", "tool_call_id": "a", "content": "x"});
    let cases = [
        ("/v1/chat/completions", build_chat_body(json!([user, call, user])), "followed by its result"),
        ("/v1/chat/completions", build_chat_body(json!([user, result])), "must follow its call"),
        ("/v1/chat/completions", build_chat_body(json!([user, call, result, call, result])), "must be unique"),
        ("/v1/chat/completions", build_chat_body(json!([{"role": "user", "content": ""}])), "must have content"),
        ("/v1/chat/completions", build_chat_body(json!([user, user])), "must alternate"),
        ("/v1/messages", json!({"model": "m", "messages": [user]}), "max_tokens is required"),
        ("/v1/responses", json!({"model": "m", "input": [user], "max_output_tokens": 8}), "at least 16"),
        ("/v1beta/models/m:generateContent", json!({"contents": []}), "first message"),
    ];
    for (path, body, reason) in &cases {
        let (status, response) = send_request(&server.get_base_url(), "POST", path, body);
        assert!(status == 400 && response["error"]["message"].as_str().unwrap().contains(reason), "{response}");
    }
    assert_eq!((server.get_stats().rejected, server.get_stats().count_total_tokens()), (cases.len() as u64, 0));
}

#[test]
fn rules_of_a_model_reject_only_that_model() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let user = json!({"role": "user", "content": "Hi"});
    let call = json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]});
    let tool_loop = json!([user, call, {"role": "tool", "tool_call_id": "a", "content": "x"}]);
    for (model, field, value, expected_reason) in [
        ("claude-haiku-5-5", "temperature", json!(0.7), "`temperature`"),
        ("claude-sonnet-5-5", "thinking", json!({"type": "disabled"}), "thinking.type.disabled"),
        ("gpt-6.1-terra", "reasoning_effort", json!("low"), "Function tools are not supported"),
        ("gemini-3.8-flash", "reasoning_effort", json!("none"), "Budget 0"),
        ("gemini-3.8-flash", "messages", tool_loop.clone(), "thought_signature"),
        ("deepseek-chat", "messages", tool_loop, "reasoning_content"),
        ("no-stream-options", "stream_options", json!({"include_usage": true}), "stream_options"),
        ("truncating", "messages", json!([{"role": "user", "content": "word ".repeat(9000)}]), "drop the oldest"),
        ("no-system", "messages", json!([{"role": "system", "content": "Be brief."}, user]), "System role"),
    ] {
        let mut body = build_chat_body(json!([user]));
        body[field] = value;
        let (status, response) = send_request(&server.get_base_url(), "POST", "/v1/chat/completions", &body);
        assert_eq!(status, 200, "{field}: {response}");
        body["model"] = json!(model);
        let (status, response) = send_request(&server.get_base_url(), "POST", "/v1/chat/completions", &body);
        let message = response["error"]["message"].as_str().unwrap_or_default();
        assert!(status == 400 && message.contains(expected_reason), "{model}: {response}");
    }
}

#[test]
fn blocking_scripts_run_concurrently_and_are_counted() {
    let barrier = Barrier::new(3);
    let server = ModelServer::start_server(move |_| {
        barrier.wait();
        MockResponse::from_text("12345678")
    });
    let body = json!({"model": "m", "messages": [{"role": "user", "content": "1234"}]});
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| send_request(&server.get_base_url(), "POST", "/v1/chat/completions", &body));
        }
        server.wait_for_requests(3);
    });
    let stats = server.get_stats();
    assert_eq!((stats.peak_concurrency, stats.input_tokens, stats.output_tokens), (3, 12, 6));
}

#[test]
fn the_benchmark_server_returns_distinct_replies_and_reports_stats() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let base_url = BenchmarkServer { delay: Duration::ZERO, reply_bytes: 40 }.serve_requests(&runtime, 0).unwrap();
    let replies = [(); 2].map(|()| {
        let (_, response) = send_request(&base_url, "POST", "/v1/chat/completions", &build_chat_body(json!([])));
        response["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
    });
    assert!(replies[0] != replies[1] && replies[0].len() == 40, "{replies:?}");
    let (_, stats) = send_request(&base_url, "GET", "/stats", &Value::Null);
    assert_eq!((&stats["requests"], &stats["output_tokens"]), (&json!(2), &json!(20)));
}
