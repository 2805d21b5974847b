//! Server-sent events and streamed replies.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use super::*;

/// Iterates over the id and data of each server-sent event in `stream`.
fn parse_events(stream: impl Read) -> impl Iterator<Item = (Option<String>, Value)> {
    let mut id = None;
    BufReader::new(stream).lines().map(Result::unwrap).filter_map(move |line| {
        id = line.strip_prefix("id: ").map(String::from).or(id.take());
        let data = serde_json::from_str(line.strip_prefix("data: ")?).unwrap();
        Some((id.take(), data))
    })
}

#[test]
fn a_stream_follows_a_live_job_to_its_end_and_resumes_from_any_event() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let job = server.submit_job("/pipelines", json!({"dot": GATED_PIPELINE}));
    let stream = || server.build_request(Method::GET, &format!("{job}/events"));
    let mut received_events = Vec::new();
    for (id, event) in parse_events(stream().send().unwrap()) {
        if event["type"] == "question_asked" {
            server.post_json(&server.wait_for_question(&job), json!({"answer": "Y"}), 200);
        }
        received_events.extend(id.map(|id| (id, event)));
    }
    assert_eq!(received_events.len(), project.run_json("logs", 0)["events"].as_array().unwrap().len());
    let (last_id, last) = received_events.last().unwrap();
    assert_eq!((&last["type"], &last["data"]["status"]), (&json!("job_stopped"), &json!("success")));

    for (index, (id, _)) in received_events[..received_events.len() - 1].iter().enumerate() {
        let rest =
            parse_events(stream().header("Last-Event-ID", id).send().unwrap()).map(|(id, event)| (id.unwrap(), event));
        assert_eq!(rest.collect::<Vec<_>>(), received_events[index + 1..]);
    }
    assert_response_status(stream().header("Last-Event-ID", last_id), 204);
    for id in ["3", "99999999", "18446744073709551615", "soon"] {
        assert_response_status(stream().header("Last-Event-ID", id), 400);
    }
}

#[test]
fn a_stalled_event_client_does_not_block_the_run() {
    let project = TestProject::new(|request| MockResponse::from_text(format!("{:<60000}.", request.index)));
    let server = TestServer::start_server(&project);
    let chain = build_node_chain(50).replace("start ->", "start -> gate ->");
    project.write_pipeline(&format!("node [tools=none, fidelity=truncate]; gate [shape=hexagon]\n{chain}"));
    let job = server.submit_job("/pipelines", json!({"file": "p.dot"}));
    let mut stalled = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(stalled, "GET {job}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n").unwrap();
    let mut status = [0; 12];
    stalled.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");

    // The job's 6 MB of events exceed the socket buffers between the server and the stalled client.
    server.post_json(&server.wait_for_question(&job), json!({"answer": "n1"}), 200);
    wait_until("the job to end", || server.get_json("/pipelines")["jobs"][0]["status"] != "running");
    assert_eq!(server.wait_for_status(&job, "success")["usage"]["turns"], 50);
}

#[test]
fn a_partial_reply_appears_in_the_event_stream_and_the_page() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = TestProject::new(echo_request);
    let url = format!("http://{}/v1", provider.local_addr().unwrap());
    project.append_file("forkcast.toml", &format!("[providers.slow]\napi = \"openai-chat\"\nbase_url = \"{url}\"\n"));
    let (sender, chunks) = mpsc::channel::<&str>();
    std::thread::spawn(move || {
        let mut socket = provider.accept().unwrap().0;
        socket.read_exact(&mut [0; 4]).unwrap();
        write!(socket, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n").unwrap();
        for chunk in chunks {
            write!(socket, "data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": chunk}}]})).unwrap();
        }
    });

    let server = TestServer::start_server(&project);
    let job = server.submit_job("/pipelines", json!({"dot": ONE_NODE_PIPELINE, "model": "slow/model"}));
    let stream = server.build_request(Method::GET, &format!("{job}/events")).send().unwrap();
    let mut texts = parse_events(stream).map(|(_, event)| event).filter(|event| event["type"] == "text");
    for (chunk, from) in [("Olá, ", 0), ("<b>mundo!", 6)] {
        sender.send(chunk).unwrap();
        let event = texts.next().unwrap();
        assert_eq!((&event["text"], &event["from"]), (&json!(chunk), &json!(from)));
    }
    assert_contains(
        &server.get_text(&to_page_path(&job)),
        &["Olá, &lt;b&gt;mundo!", "class=\"node reached running\" data-node=\"only\""],
    );
}
