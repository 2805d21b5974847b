//! Requests and responses that were recorded from hosted APIs.

use std::{collections::BTreeMap, path::PathBuf};

use forkcast_core::Message;
use forkcast_proxy::{ProgramRequest, RecordedResponse, ResponseHistory, TranslationError};
use serde_json::Value;

use crate::{CHAT, GEMINI, MESSAGES, RESPONSES, storage::assert_round_trip};

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn hosted_traffic_is_stored_bounded_and_either_decoded_or_refused() {
    let directory = PathBuf::from(std::env::var_os("FORKCAST_DATA").expect("FORKCAST_DATA is set"));
    let mut requests = Vec::new();
    let mut refusals: BTreeMap<String, usize> = BTreeMap::new();
    let mut underestimates = Vec::new();
    for line in std::fs::read_to_string(directory.join("api-traffic/exchanges.jsonl")).unwrap().lines() {
        let exchange: Value = serde_json::from_str(line).unwrap();
        let get_string = |name: &str| exchange[name].as_str().unwrap();
        let uri = match get_string("api") {
            "openai-chat" => CHAT,
            "openai-responses" => RESPONSES,
            "anthropic" => MESSAGES,
            _ => GEMINI,
        };
        let request = ProgramRequest::parse_post(uri, exchange["request"].to_string()).unwrap();
        let status = exchange["status"].as_u64().unwrap() as u16;
        let response = RecordedResponse::new(status, get_string("content_type"), get_string("response").as_bytes());
        let billed_tokens = response.compute_metering(&request).usage.map_or(0, |usage| usage.input);
        let is_bounded = !request.has_unbounded_input() && request.get_previous_response_id().is_none();
        if is_bounded && billed_tokens > request.compute_token_bound() {
            underestimates.push(format!("{}: {billed_tokens} tokens", get_string("source")));
        }
        match request.decode_request(&ResponseHistory::default()) {
            Ok(decoded) => {
                let latest = request.decode_latest_messages();
                assert_eq!(latest.system, decoded.system);
                let texts: Vec<_> = decoded.messages.iter().map(Message::get_text).collect();
                assert!(texts.ends_with(&Vec::from_iter(latest.messages.iter().map(Message::get_text))), "{line}");
            }
            Err(TranslationError::Unsupported { feature }) => *refusals.entry(feature).or_default() += 1,
            Err(TranslationError::UnknownReference { .. } | TranslationError::StoredConversation) => {
                *refusals.entry("stored state".into()).or_default() += 1;
            }
            Err(error) => panic!("{}: {error}", get_string("source")),
        }
        requests.push(request);
    }
    assert_round_trip(&requests);
    let refusal_count: usize = refusals.values().sum();
    println!("{refusal_count} of {} requests cannot be translated: {refusals:?}", requests.len());
    // This model searches the web although its request has no tool.
    assert_eq!(underestimates, ["test_groq/test_groq_model_web_search_tool.yaml#0: 5296 tokens"]);
    assert!(refusal_count < requests.len() / 3);
}
