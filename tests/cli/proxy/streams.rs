//! A twin receives a reply's text while its model is still writing it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    thread,
};

use super::*;

const PROTOCOLS: [&str; 4] = ["chat", "responses", "anthropic", "gemini"];

/// One request to a Chat server whose events the test writes one at a time.
struct UpstreamCall {
    connection: TcpStream,
    prompt: String,
    /// The file to which `client.py` appends the text that it receives for `prompt`.
    marker_path: PathBuf,
}

impl UpstreamCall {
    fn accept_call(mut connection: TcpStream, marker_directory: &Path) -> Self {
        let mut reader = BufReader::new(&connection);
        let headers: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let body: Value = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
        let prompt = body["messages"][0]["content"].as_str().unwrap().to_owned();
        connection.write_all(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").unwrap();
        Self { connection, marker_path: marker_directory.join(&prompt), prompt }
    }

    fn send_event(&mut self, event: Value) {
        self.connection.write_all(format!("data: {event}\n\n").as_bytes()).unwrap();
    }

    fn send_text(&mut self, text: &str) {
        self.send_event(json!({"choices": [{"index": 0, "delta": {"content": text}}]}));
    }

    fn read_received_text(&self) -> String {
        std::fs::read_to_string(&self.marker_path).unwrap_or_default()
    }

    /// Sends `text`, and returns once the program has received it.
    fn deliver_text(&mut self, text: &str) {
        self.send_text(text);
        wait_until("the program has the text", || self.read_received_text().ends_with(text));
    }

    fn finish_reply(mut self) {
        self.send_event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}));
        self.send_event(json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}));
    }
}

/// Runs `client.py` as a twin once for each of `protocols`, with the protocol as its prompt. `script` gets each request
/// and the project's directory. Returns the job's result.
fn run_twins(protocols: &[&str], script: fn(UpstreamCall, &str)) -> Value {
    let project = TestProject::new(echo_request);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    configure_project(&project, "upstream", &format!("http://{}/v1", listener.local_addr().unwrap()));
    let marker_directory = project.get_external_path("markers");
    project.write_file("../markers/empty", "").append_file("forkcast.toml", "[sandbox]\nwritable = [\"../markers\"]\n");
    let twin = format!("[twins.a]\nmodel = \"upstream/twin\"\nenv = {{ MARKERS = {marker_directory:?} }}\n");
    project.write_file("twins.toml", &format!("repeats = 1\n{twin}"));
    let cases = protocols.iter().map(|protocol| format!("{}\n", json!({"id": protocol, "protocol": protocol})));
    project.write_file("cases.jsonl", &String::from_iter(cases));

    let directory = project.get_path("").canonicalize().unwrap().display().to_string();
    thread::spawn(move || {
        for connection in listener.incoming() {
            let call = UpstreamCall::accept_call(connection.unwrap(), &marker_directory);
            script(call, &directory);
        }
    });
    let command = "python3 -S client.py $protocol small $protocol";
    run_client(&project, &format!("experiment --cases cases.jsonl --twins twins.toml -- {command}"))
}

fn assert_outputs(result: &Value, protocols: &[&str], expected_text: &str) {
    let runs = result["runs"].as_array().unwrap();
    assert_eq!(runs.len(), protocols.len());
    for run in runs {
        assert_eq!(run["output"], format!("{}: {expected_text}", run["case"].as_str().unwrap()), "{run:#}");
        assert_eq!(run["usage"]["total_tokens"], 14, "{run:#}");
    }
}

#[test]
fn text_reaches_a_twin_before_its_reply_ends_with_the_path_of_its_copy() {
    let result = run_twins(&PROTOCOLS, |mut call, directory| {
        call.deliver_text(&format!("{}: ", call.prompt));
        call.send_text(&directory[..3]);
        call.send_text(&directory[3..]);
        call.deliver_text("/a, and x");
        // After a name, the directory is part of another path, which the program must receive unchanged.
        call.deliver_text(&format!("{directory} "));
        call.send_text(directory);
        call.finish_reply();
    });
    let output = result["runs"][0]["output"].as_str().unwrap();
    let other_path = output.split(' ').nth(3).unwrap();
    assert_outputs(&result, &PROTOCOLS, &format!("CWD/a, and {other_path} CWD"));
    assert_eq!(result["usage"]["turns"], 4);
}

#[test]
fn a_twin_whose_stream_the_provider_breaks_is_executed_again_with_the_retrys_reply() {
    let protocols = &PROTOCOLS[..2];
    let result = run_twins(protocols, |mut call, _| {
        if call.read_received_text().is_empty() {
            return call.deliver_text("first attempt");
        }
        call.send_text(&format!("{}: second attempt", call.prompt));
        call.finish_reply();
    });
    assert_outputs(&result, protocols, "second attempt");
    assert_eq!(result["usage"]["turns"], 4);
}

#[test]
fn reasoning_that_was_streamed_as_text_is_not_part_of_a_twins_output() {
    let result = run_twins(&["anthropic"], |mut call, _| {
        call.deliver_text("Let me think.\n");
        call.send_text("</think>\n\nanthropic: answer");
        call.finish_reply();
    });
    assert_outputs(&result, &["anthropic"], "answer");
    assert_eq!(result["usage"]["turns"], 1);
}
