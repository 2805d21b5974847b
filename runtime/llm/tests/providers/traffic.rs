//! Responses recorded from hosted APIs give forkcast what they give the providers' official SDKs.

use std::{path::PathBuf, process::Command};

use forkcast_core::FinishReason;
use forkcast_llm::{ReplyDecoder, strip_reasoning};
use serde::Deserialize;
use serde_json::Value;

use super::*;

#[derive(Clone, Deserialize)]
struct Exchange {
    source: String,
    api: String,
    status: u16,
    content_type: String,
    response: String,
}

/// What an SDK or forkcast read from one response.
#[derive(Debug, PartialEq, Deserialize)]
struct ParsedResponse {
    text: String,
    /// The name and arguments of each call.
    tool_calls: Vec<(String, Value)>,
    /// Input, output, cache read and reasoning tokens.
    usage: Option<[u64; 4]>,
}

fn get_directory(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

fn convert_reply(reply: &Reply) -> ParsedResponse {
    let calls = reply.message.tool_calls.iter();
    ParsedResponse {
        text: reply.message.text.to_string(),
        tool_calls: calls.map(|call| (call.name.to_string(), serde_json::from_str(&call.arguments).unwrap())).collect(),
        usage: reply.usage.map(|usage| [usage.input, usage.output, usage.cache_read, usage.reasoning]),
    }
}

/// Returns `None` for each response on which the SDK raised an API error.
fn read_with_sdks(server: &ModelServer, exchanges_path: PathBuf) -> Vec<Option<ParsedResponse>> {
    let output = Command::new(get_directory("FORKCAST_SDK").join("venv/bin/python"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/providers/read_with_sdks.py"))
        .arg(exchanges_path)
        .arg(server.get_base_url())
        .env_clear()
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs FORKCAST_DATA and FORKCAST_SDK"]
async fn recorded_responses_give_the_text_tool_calls_and_usage_that_the_official_sdks_read() {
    let path = get_directory("FORKCAST_DATA").join("api-traffic/exchanges.jsonl");
    let lines = std::fs::read_to_string(&path).unwrap();
    let exchanges: Vec<Exchange> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let recorded = exchanges.clone();
    // The model's name is the index of the response to serve.
    let server = ModelServer::start_server(move |request| {
        let exchange = &recorded[request.model.parse::<usize>().unwrap()];
        let is_stream = exchange.content_type.starts_with("text/event-stream");
        let content_type = if is_stream { "text/event-stream" } else { "application/json" };
        MockResponse::from_raw(exchange.status, content_type, &exchange.response)
    });
    let readings = read_with_sdks(&server, path);
    assert_eq!((readings.len(), server.get_stats().rejected), (exchanges.len(), 0));
    let endpoints = Protocol::ALL.map(|protocol| create_endpoint("lab", &build_provider_settings(&server, protocol)));

    let mut mismatches = Vec::new();
    let mut reply_count = 0;
    for (index, (exchange, mut expected)) in exchanges.iter().zip(readings).enumerate() {
        let protocol_index = Protocol::ALL.iter().position(|protocol| protocol.as_str() == exchange.api).unwrap();
        let request = Request { model: format!("lab/{index}").into(), max_output_tokens: 1 << 20, ..build_request() };
        let result = endpoints[protocol_index].send_request(&request, &mut |_| {}).await;
        if let (Ok(reply), Some(expected)) = (&result, &mut expected) {
            reply_count += 1;
            // The SDKs leave a model's inline reasoning in the text, and keep the calls of a truncated reply.
            strip_reasoning(&mut expected.text);
            expected.tool_calls.retain(|_| reply.finish == FinishReason::Complete);
            let mut decoder =
                ReplyDecoder::new(serde_json::from_value(json!(exchange.api)).unwrap(), &exchange.content_type);
            for chunk in exchange.response.as_bytes().chunks(61) {
                decoder.push_chunk(chunk).unwrap();
            }
            assert_eq!(decoder.into_reply(&request).unwrap().message, reply.message, "{}", exchange.source);
        }
        let actual = result.as_ref().map(convert_reply);
        if actual.as_ref().ok() != expected.as_ref() {
            mismatches.push(format!("{}\n  SDK: {expected:?}\n  forkcast: {actual:?}", exchange.source));
        }
    }
    assert!(mismatches.is_empty(), "{} mismatches:\n{}", mismatches.len(), mismatches.join("\n"));
    assert!(reply_count >= 600, "only {reply_count} responses were replies");
}
