//! The stored forms of requests and responses.

use forkcast_proxy::{ProgramRequest, RecordedResponse, RequestArchive, RequestEncoder, StorageError, StoredRequest};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{CHAT, GEMINI_STREAM, MESSAGES, RESPONSES, build_reply, build_request, format_event_stream};

/// Stores `requests` as JSON, asserts that each is restored byte for byte, and returns the stored size.
pub fn assert_round_trip(requests: &[ProgramRequest]) -> usize {
    let mut encoder = RequestEncoder::default();
    let lines: Vec<String> =
        requests.iter().map(|request| serde_json::to_string(&encoder.encode_request(request)).unwrap()).collect();
    let stored: Vec<StoredRequest> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut archive = RequestArchive::default();
    for request in stored.iter().rev() {
        archive.add_request(request.clone());
    }
    for (stored, request) in stored.iter().zip(requests) {
        let restored = archive.restore_request(stored).unwrap();
        assert_eq!(restored.get_body(), request.get_body());
        assert_eq!((restored.get_route(), restored.get_path()), (request.get_route(), request.get_path()));
    }
    lines.iter().map(String::len).sum()
}

#[test]
fn interleaved_growing_histories_are_stored_once() {
    let mut histories = [Vec::new(), Vec::new()];
    let mut requests = Vec::new();
    for turn in 0..80 {
        let history = &mut histories[turn % 2];
        history.push(json!({"role": "assistant", "content": format!("{turn} ").repeat(1000)}));
        history.push(json!({"role": "user", "content": "Continue."}));
        requests.push(build_request(CHAT, json!({"messages": history, "tools": ["t".repeat(2000)]})));
    }
    let final_bytes = requests[78].get_body().len() + requests[79].get_body().len();
    let stored_bytes = assert_round_trip(&requests);
    assert!(stored_bytes < final_bytes + 80 * 500, "{stored_bytes} bytes for histories of {final_bytes}");
}

#[test]
fn arbitrary_sequences_of_bodies_are_restored() {
    let items = ["1", " {\"a\" : \"é\\ud800\"}\n", "[[]]", "\"]\"", "null"];
    let mut random = StdRng::seed_from_u64(1);
    let requests: Vec<_> = (0..300)
        .map(|_| {
            let history: Vec<_> = (0..random.random_range(0..8)).map(|_| items[random.random_range(0..5)]).collect();
            let body = format!(" {{\"messag\\u0065s\" :\n[{} ] , \"model\":\"m\" }}\n", history.join(","));
            ProgramRequest::parse_post(CHAT, body).unwrap()
        })
        .collect();
    assert_round_trip(&requests);
}

#[test]
fn a_long_string_is_stored_decoded_and_restored_with_its_own_escapes() {
    let prefix = "x".repeat(50);
    for (escapes, is_decoded) in [
        (r#"é😀<\"\n\\u0041\u0001"#, true),
        (r"\u00e9\ud83d\ude00<\u007f", true),
        (r"é\u003c\u2028", true),
        (r"\u00E9\/", false),
        (r"<\u003c", false),
        (r"\ud800", false),
    ] {
        let literal = format!("\"{prefix}{escapes}\"");
        let body = format!(r#"{{"model": "m", "messages": [{literal}, {{"a\"": {literal}}}]}}"#);
        assert_round_trip(&[ProgramRequest::parse_post(CHAT, body.clone()).unwrap()]);
        // The second body ends inside an escape.
        for body in [body.clone(), body + "\"\\"] {
            let response = RecordedResponse::new(200, "application/json", body.as_bytes());
            let stored = serde_json::to_string(&response).unwrap();
            assert_eq!(serde_json::from_str::<RecordedResponse>(&stored).unwrap().get_body().unwrap(), body);
            let minimal = serde_json::from_str::<Value>(&literal).unwrap_or_default().to_string();
            assert_eq!(stored.contains(&minimal), is_decoded, "{stored}");
        }
    }
}

#[test]
fn a_missing_earlier_request_is_an_error() {
    let mut encoder = RequestEncoder::default();
    let request = build_request(CHAT, json!({"messages": [1]}));
    encoder.encode_request(&request);
    let restored = RequestArchive::default().restore_request(&encoder.encode_request(&request));
    assert!(matches!(restored, Err(StorageError::MissingRequest)));
}

#[test]
fn a_stream_of_200_chunks_costs_a_small_multiple_of_its_text() {
    let mut random = StdRng::seed_from_u64(1);
    let words: Vec<String> = (0..200).map(|_| format!(" {:05x}", random.random_range(0..0xfffff))).collect();
    let stream = format_event_stream(words.iter().map(|word| {
        json!({"id": "chatcmpl-7f3a9c1e5b", "object": "chat.completion.chunk", "created": 1_800_000_000, "model": "m",
               "choices": [{"index": 0, "delta": {"content": word}, "logprobs": null, "finish_reason": null}]})
    }));
    let stored = serde_json::to_string(&RecordedResponse::new(200, "text/event-stream", stream.as_bytes())).unwrap();
    assert!(stored.len() < 2 * words.concat().len(), "{} bytes", stored.len());
    assert_eq!(serde_json::from_str::<RecordedResponse>(&stored).unwrap().get_body().unwrap(), stream);
}

#[test]
fn a_workspace_path_is_replaced_in_every_protocol_but_not_inside_another_name() {
    let reply = build_reply("See /w/app/a, /w/apple and /x/w/app.", &[r#"{"path":"ls\n/w/app"}"#, r#"{"path":"b"}"#]);
    for uri in [CHAT, RESPONSES, MESSAGES, GEMINI_STREAM] {
        for is_streaming in [false, true] {
            let request = build_request(uri, json!({"stream": is_streaming}));
            let response = RecordedResponse::from_reply(&request, &reply).unwrap();
            assert_eq!(response.replace_path("/absent", "/copy"), response);
            let message = response.replace_path("/w/app", "/copy").compute_metering(&request).reply.unwrap().message;
            assert_eq!(&*message.text, "See /copy/a, /w/apple and /x/w/app.", "{uri}");
            assert_eq!(&*message.tool_calls[0].arguments, r#"{"path":"ls\n/copy"}"#, "{uri}");
        }
    }
}

#[test]
fn a_workspace_path_is_replaced_across_the_chunks_of_interleaved_calls() {
    let build_chunk = |index: u32, function: Value| json!({"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, "function": function}]}}]});
    let fragments = [(0, "\"/"), (1, "\"/w/a"), (0, "w"), (1, "pp/b\""), (0, "/app\"")];
    let events = fragments.map(|(index, fragment)| build_chunk(index, json!({"arguments": fragment})));
    let stream = format_event_stream(events.into_iter().chain([json!({"choices": [{"finish_reason": "tool_calls"}]})]));
    let response = RecordedResponse::new(200, "text/event-stream", stream.as_bytes()).replace_path("/w/app", "/é");
    let calls = response.compute_metering(&build_request(CHAT, json!({}))).reply.unwrap().message.tool_calls;
    assert_eq!([&*calls[0].arguments, &*calls[1].arguments], ["\"/é\"", "\"/é/b\""]);
}
