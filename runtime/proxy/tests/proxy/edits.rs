//! Edits of a request in its own protocol.

use forkcast_proxy::{
    ProgramRequest, RecordedResponse, RequestEdits, ResponseHistory, ResponseOrigin, TranslationError,
};
use regex::Regex;
use serde_json::{Value, json};

use crate::{CHAT, GEMINI, MESSAGES, RESPONSES, build_json_response, build_reply, build_request, parse_body};

fn apply_edits(uri: &str, body: Value, edits: &RequestEdits, history: &ResponseHistory) -> Value {
    let mut edited = parse_body(&build_request(uri, body).apply_edits(edits, history).unwrap());
    edited.as_object_mut().unwrap().remove("model");
    edited
}

fn build_model_edit(model: &str) -> RequestEdits {
    RequestEdits { model: Some(model.into()), ..Default::default() }
}

#[test]
fn values_that_are_not_edited_keep_their_bytes() {
    let body = r#"{ "model": "m", "messages": [ {"content": "\u00e9", "n": 1.50} ] }"#;
    let request = ProgramRequest::parse_post(CHAT, body).unwrap();
    let history = ResponseHistory::default();
    assert_eq!(request.apply_edits(&build_model_edit("m"), &history).unwrap().get_body(), body);
    let edited = request.apply_edits(&build_model_edit("twin"), &history).unwrap();
    assert_eq!(edited.get_body(), r#"{"model":"twin","messages":[{"content": "\u00e9", "n": 1.50}]}"#);
    let edited = build_request(GEMINI, json!({})).apply_edits(&build_model_edit("twin"), &history).unwrap();
    assert_eq!((edited.get_path(), edited.get_model()), ("v1beta/models/twin:generateContent", Some("twin")));
}

#[test]
fn the_system_prompt_is_set_and_replaced_wherever_a_protocol_has_it() {
    let history = ResponseHistory::default();
    let set = RequestEdits { system: Some("Be $brief".into()), ..Default::default() };
    let replacements = vec![(Regex::new("thorough").unwrap(), "$brief".into())];
    let replace = RequestEdits { replacements, ..Default::default() };
    let user = json!({"role": "user", "content": "Be thorough"});
    let build_bodies = |text: &str| {
        [
            (CHAT, json!({"messages": [{"role": "developer", "content": text}, user]})),
            (RESPONSES, json!({"instructions": text, "input": "Be thorough"})),
            (
                RESPONSES,
                json!({"input": [{"role": "system", "content": [{"type": "input_text", "text": text}]}, user]}),
            ),
            (MESSAGES, json!({"system": [{"type": "text", "text": text, "cache_control": {}}], "messages": [user]})),
            (GEMINI, json!({"system_instruction": {"parts": [{"text": text}]}})),
        ]
    };
    for ((uri, body), (_, expected)) in build_bodies("Be thorough").into_iter().zip(build_bodies("Be $brief")) {
        assert_eq!(apply_edits(uri, body.clone(), &set, &history), expected);
        assert_eq!(apply_edits(uri, body, &replace, &history), expected);
    }
    for uri in [CHAT, RESPONSES, MESSAGES, GEMINI] {
        let edited = build_request(uri, json!({})).apply_edits(&set, &history).unwrap();
        assert_eq!(&*edited.decode_latest_messages().system, "Be $brief", "{uri}");
    }
}

#[test]
fn the_output_limit_goes_in_the_field_that_the_model_reads() {
    let thinking = |budget: u32| json!({"type": "enabled", "budget_tokens": budget});
    for (uri, model, output_limit, body, expected) in [
        (CHAT, "m", Some(9), json!({}), json!({"max_tokens": 9})),
        (CHAT, "m", Some(9), json!({"max_completion_tokens": 50}), json!({"max_completion_tokens": 9})),
        (CHAT, "gpt-6.1-sol", None, json!({"max_tokens": 50}), json!({"max_completion_tokens": 50})),
        (CHAT, "llama", None, json!({"max_completion_tokens": 50}), json!({"max_tokens": 50})),
        (RESPONSES, "m", Some(9), json!({}), json!({"max_output_tokens": 16})),
        (
            MESSAGES,
            "m",
            Some(4000),
            json!({"thinking": thinking(5000)}),
            json!({"thinking": thinking(2000), "max_tokens": 4000}),
        ),
        (MESSAGES, "m", Some(9), json!({"thinking": thinking(5000)}), json!({"max_tokens": 9})),
        (
            GEMINI,
            "m",
            Some(9),
            json!({"generationConfig": {"max_output_tokens": 50}}),
            json!({"generationConfig": {"max_output_tokens": 9}}),
        ),
    ] {
        let edits = RequestEdits { output_limit, ..build_model_edit(model) };
        assert_eq!(apply_edits(uri, body, &edits, &ResponseHistory::default()), expected);
    }
}

#[test]
fn a_change_of_model_removes_the_sources_reasoning_and_keeps_the_twins() {
    let build_turn = |uri: &str, signature: &str| match uri {
        CHAT => json!({"role": "assistant", "reasoning_content": signature, "tool_calls": [{"id": &signature[..4]}]}),
        RESPONSES => json!({"type": "reasoning", "id": "rs_1", "encrypted_content": signature}),
        MESSAGES => json!({"role": "assistant", "content": [{"type": "thinking", "signature": signature}]}),
        _ => json!({"role": "model", "parts": [{"functionCall": {"name": "read"}, "thoughtSignature": signature}]}),
    };
    for (uri, field) in [(CHAT, "messages"), (RESPONSES, "input"), (MESSAGES, "messages"), (GEMINI, "contents")] {
        let mut history = ResponseHistory::default();
        for (signature, origin) in
            [("source_signature", ResponseOrigin::Replayed), ("twin/signature", ResponseOrigin::Live)]
        {
            let response = build_json_response(json!({"output": [build_turn(uri, signature)]}));
            history.add_response(&build_request(uri, json!({})), &response, origin);
        }
        let body = json!({field: [build_turn(uri, "source_signature"), build_turn(uri, "twin_signature")]});
        assert_eq!(apply_edits(uri, body.clone(), &build_model_edit("m"), &history), body);
        let edited = apply_edits(uri, body, &build_model_edit("twin"), &history).to_string();
        assert!(!edited.contains("source_signature") && edited.contains("twin_signature"), "{edited}");
        assert_eq!(edited.contains("skip_thought_signature_validator"), uri == GEMINI);
    }
}

#[test]
fn stored_responses_and_items_are_expanded_for_a_fork() {
    let user = |text: &str| json!({"role": "user", "content": text});
    let mut history = ResponseHistory::default();
    let output = json!([{"type": "reasoning", "id": "rs_1"}, {"type": "message", "id": "msg_1", "role": "assistant", "content": "B"}]);
    let first_response = build_json_response(json!({"id": "resp_1", "output": output}));
    history.add_response(&build_request(RESPONSES, json!({"input": "A"})), &first_response, ResponseOrigin::Replayed);
    let second =
        build_request(RESPONSES, json!({"previous_response_id": "resp_1", "input": [user("C")], "stream": true}));
    let second_response = RecordedResponse::from_reply(&second, &build_reply("D", &[])).unwrap();
    history.add_response(&second, &second_response, ResponseOrigin::Live);
    let stream = String::from_utf8(second_response.get_body().unwrap().into()).unwrap();
    let second_id = Regex::new(r"resp_forkcast\w+").unwrap().find(&stream).unwrap().as_str();

    let third = json!({"previous_response_id": second_id, "input": "E"});
    let decoded = build_request(RESPONSES, third.clone()).decode_request(&history).unwrap();
    assert_eq!(decoded.messages.iter().map(|message| &**message.get_text()).collect::<String>(), "ABCDE");
    let unchanged = apply_edits(RESPONSES, third, &RequestEdits::default(), &history);
    assert_eq!((&unchanged["input"][1], &unchanged["input"][5]), (&output[0], &user("E")));
    assert!(!unchanged.to_string().contains("forkcast"), "{unchanged}");

    let references = ["rs_1", "msg_1"].map(|id| json!({"type": "item_reference", "id": id}));
    let edited = apply_edits(RESPONSES, json!({"input": references}), &build_model_edit("twin"), &history);
    assert_eq!(edited, json!({"input": [{"type": "message", "role": "assistant", "content": "B"}]}));
    let conversation = build_request(RESPONSES, json!({"conversation": "conv_1"}));
    let edited = conversation.apply_edits(&RequestEdits::default(), &history);
    assert!(matches!(edited, Err(TranslationError::StoredConversation)));
}
