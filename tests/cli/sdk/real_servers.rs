//! Programs against llama.cpp, and against traffic that was recorded from hosted APIs.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{Router, http::StatusCode};

use super::{PROVIDERS, configure_providers, create_project, list_outputs, run_program_json, write_twins};
use crate::{public_data::LlamaServer, support::*};

#[test]
#[ignore = "needs FORKCAST_SDK and FORKCAST_LLAMA_SERVER"]
fn every_official_sdk_reads_llama_cpp_through_each_of_its_protocols() {
    let server = LlamaServer::start_server();
    let project = create_project(echo_request);
    configure_providers(&project, &format!("http://127.0.0.1:{}/v1", server.port));
    // llama.cpp has no Gemini endpoint, so that SDK reaches it only as a twin.
    let recording =
        run_program_json(&project, "record -- venv/bin/python read_notes.py document chat responses anthropic");
    let recorded_replies: Vec<Value> = list_outputs(&recording)[0].lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(recorded_replies.len(), 3);
    assert!(
        recording["runs"][0]["calls"].as_array().unwrap().iter().all(|call| call["input_tokens"].as_u64() > Some(0))
    );

    write_twins(&project, &["openai", "responses", "anthropic"], "temperature = 0");
    project.write_file("cases.jsonl", "{\"id\": \"notes\"}\n");
    // A translated call is streamed from the server in either case, and `agents` covers the encoding of documents.
    let command = "venv/bin/python read_notes.py stream chat responses anthropic gemini";
    // Concurrent calls would use separate slots of llama.cpp, each of which reads the template's long prefix again.
    let flags = "--cases cases.jsonl --twins twins.toml --concurrency 1";
    let result = run_program_json(&project, &format!("experiment {flags} -- {command}"));
    assert_eq!(list_outputs(&result).len(), 3);
    for run in result["runs"].as_array().unwrap() {
        let replies: Vec<Value> = run["output"].as_str().unwrap().lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(replies.len(), 4, "{run:#}");
        for reply in replies {
            // Over Anthropic's protocol this chat template garbles the prompt, and the small model then calls nothing.
            match run["twin"] == "anthropic" {
                true => assert!(reply["text"] != "" || reply["calls"] != json!([]), "{run:#}"),
                false => {
                    assert_eq!(reply["calls"][0][0], "read_file", "{run:#}");
                    assert!(reply["calls"][0][1]["path"].as_str().unwrap().ends_with("notes.txt"), "{run:#}");
                }
            }
        }
    }
}

fn load_exchanges() -> Vec<Value> {
    let directory = PathBuf::from(std::env::var_os("FORKCAST_DATA").expect("FORKCAST_DATA is set"));
    let text = std::fs::read_to_string(directory.join("api-traffic/exchanges.jsonl")).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn format_request_line(exchange: &Value) -> String {
    let (provider, _) = PROVIDERS.into_iter().find(|(_, protocol)| exchange["api"] == protocol.as_str()).unwrap();
    let endpoint = match provider {
        "openai" => "chat/completions",
        "responses" => "responses",
        "anthropic" => "messages",
        _ if exchange["content_type"].as_str().unwrap().contains("stream") => "models/m:streamGenerateContent?alt=sse",
        _ => "models/m:generateContent",
    };
    let body = serde_json::to_string_pretty(&exchange["request"]).unwrap();
    format!("{}\n", json!({"path": format!("/{provider}/v1/{endpoint}"), "body": body}))
}

#[test]
#[ignore = "needs FORKCAST_SDK and FORKCAST_DATA"]
fn hosted_traffic_passes_through_and_replays_unchanged() {
    let exchanges = Arc::new(load_exchanges());
    let received_bodies = Arc::new(Mutex::new(Vec::<String>::new()));
    let (responses, bodies) = (exchanges.clone(), received_bodies.clone());
    let upstream = Router::new().fallback(move |body: String| {
        let mut bodies = bodies.lock().unwrap();
        let exchange = &responses[bodies.len()];
        bodies.push(body);
        let get_string = |name: &str| exchange[name].as_str().unwrap().to_owned();
        let status = StatusCode::from_u16(exchange["status"].as_u64().unwrap() as u16).unwrap();
        std::future::ready((status, [("content-type", get_string("content_type"))], get_string("response")))
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let project = create_project(echo_request);
    configure_providers(&project, &format!("http://{}/v1", listener.local_addr().unwrap()));
    runtime.spawn(axum::serve(listener, upstream).into_future());
    project.write_file("requests.jsonl", &exchanges.iter().map(format_request_line).collect::<String>());

    // A low cap would add an output limit to requests that have none.
    let flags = "--budget-tokens 100000M --logs-root ../recording";
    let recording = run_program_json(&project, &format!("record {flags} -- venv/bin/python send_exchanges.py"));
    let received_bodies = received_bodies.lock().unwrap().clone();
    let responses: Vec<&str> = list_outputs(&recording)[0].lines().collect();
    assert_eq!((received_bodies.len(), responses.len()), (exchanges.len(), exchanges.len()));
    for ((exchange, body), response) in exchanges.iter().zip(received_bodies).zip(responses) {
        let source = &exchange["source"];
        assert!(body == serde_json::to_string_pretty(&exchange["request"]).unwrap(), "{source}: {body}");
        assert!(response.parse::<Value>().unwrap() == json!([exchange["status"], exchange["response"]]), "{source}");
    }
    drop(runtime);
    let replay = run_program_json(&project, "record --replay ../recording -- venv/bin/python send_exchanges.py");
    assert!(list_outputs(&replay) == list_outputs(&recording));
}
