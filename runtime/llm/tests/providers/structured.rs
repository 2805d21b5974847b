//! A schema goes in each protocol's own field where that can enforce it, and otherwise in the system prompt.

use std::sync::Arc;

use serde_json::Value;

use super::*;

fn build_label_schema() -> Value {
    let properties =
        json!({"label": {"type": "string", "enum": ["rain", "sun"]}, "days": {"type": "integer", "minimum": 1}});
    json!({"type": "object", "properties": properties, "required": ["label", "days"]})
}

#[tokio::test]
async fn schema_reaches_the_model_in_every_protocol() {
    let free_keys = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    for (protocol, model, schema, has_tools, is_enforced, is_in_prompt) in [
        (Protocol::OpenAiResponses, "lab/gpt-6.1-sol", build_label_schema(), true, true, false),
        (Protocol::Anthropic, "lab/claude-sonnet-5-5", build_label_schema(), true, true, false),
        (Protocol::Gemini, "lab/gemini-3.8-flash", build_label_schema(), true, true, false),
        (Protocol::OpenAiChat, "lab/small", build_label_schema(), false, true, true),
        (Protocol::Ollama, "lab/small", build_label_schema(), false, true, true),
        (Protocol::Ollama, "lab/small", build_label_schema(), true, false, true),
        (Protocol::Gemini, "lab/gemini-2.5-flash", build_label_schema(), true, false, true),
        (Protocol::OpenAiChat, "lab/deepseek-v4-pro", build_label_schema(), false, false, true),
        (Protocol::OpenAiChat, "lab/no-schema", build_label_schema(), false, false, true),
        (Protocol::Anthropic, "lab/claude-sonnet-5-5", free_keys, false, false, true),
        (Protocol::OpenAiResponses, "lab/gpt-6.1-sol", json!({"type": "array"}), false, false, true),
    ] {
        let server = ModelServer::start_server(|_| MockResponse::from_text("{}"));
        let tools = if has_tools { build_request().tools } else { Arc::default() };
        let request = Request { model: model.into(), schema: Some(schema.clone().into()), tools, ..build_request() };
        let usage = send_request(&server, protocol, &request).await.unwrap().usage.unwrap();
        assert!(usage.input <= request.compute_input_token_bound());
        assert_eq!(server.get_stats().rejected, u64::from(model == "lab/no-schema"), "{model}");
        let received = server.get_requests().pop().unwrap();
        let labels = received.get_reply_schema().map(|schema| schema["properties"]["label"]["enum"].clone());
        assert_eq!(labels, is_enforced.then(|| json!(["rain", "sun"])), "{protocol:?} {model}");
        assert_eq!(
            received.system.matches(&schema.to_string()).count(),
            usize::from(is_in_prompt),
            "{protocol:?} {model}"
        );
    }
}

#[tokio::test]
async fn strict_mode_is_requested_only_if_every_property_is_required() {
    for (required, is_strict) in [(json!(["label", "days"]), true), (json!(["label"]), false)] {
        let server = ModelServer::start_server(|_| MockResponse::from_text("{}"));
        let mut schema = build_label_schema();
        schema["required"] = required;
        let request = Request { schema: Some(schema.into()), ..build_request() };
        send_request(&server, Protocol::OpenAiResponses, &request).await.unwrap();
        let format = &server.get_requests()[0].parse_body()["text"]["format"];
        assert_eq!(
            (&format["strict"], format["schema"]["additionalProperties"] == false),
            (&json!(is_strict), is_strict)
        );
    }
}

#[tokio::test]
async fn schema_hint_is_dropped_after_any_bad_request_and_leaves_the_prompt_and_digest_unchanged() {
    let server = ModelServer::start_server(|request| match request.get_reply_schema() {
        Some(_) => MockResponse::from_error(400, json!({"error": {"message": "invalid request"}})),
        None => MockResponse::from_text("{}"),
    });
    let request = Request { schema_hint: Some(build_label_schema().into()), ..build_request() };
    send_request(&server, Protocol::OpenAiChat, &request).await.unwrap();
    assert_eq!(Vec::from_iter(server.get_requests().into_iter().map(|request| request.system)), ["Be brief."; 2]);
    assert_eq!(request.compute_digest(), build_request().compute_digest());
}
