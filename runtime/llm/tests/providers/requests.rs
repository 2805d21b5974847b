//! Request fields other than the history.

use serde_json::Value;

use super::*;

async fn capture_request_body(protocol: Protocol, model: &str, request: &Request) -> Value {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    send_request(&server, protocol, &Request { model: model.into(), ..request.clone() }).await.unwrap();
    server.get_requests()[0].parse_body()
}

/// Returns the texts of the blocks in `value` that have `field`.
fn collect_texts_with_field<'a>(value: &'a Value, field: &str) -> Vec<&'a str> {
    match value {
        Value::Object(block) if block.contains_key(field) => vec![block["text"].as_str().unwrap()],
        Value::Object(fields) => fields.values().flat_map(|inner| collect_texts_with_field(inner, field)).collect(),
        Value::Array(items) => items.iter().flat_map(|inner| collect_texts_with_field(inner, field)).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn breakpoints_end_the_system_prompt_the_shared_prefix_and_the_request() {
    let messages = ["u1", "a1", "u2", "a2", "u3"]
        .map(|text| if text.starts_with('u') { Message::new_user(text) } else { Message::new_assistant(text) });
    let request = Request { messages: messages.into_iter().collect(), shared_messages: 2, ..build_request() };
    for (protocol, model, field, expected) in [
        (Protocol::Anthropic, "lab/any", "cache_control", &["Be brief.", "a1", "u3"][..]),
        (Protocol::OpenAiChat, "openrouter/anthropic/claude", "cache_control", &["Be brief.", "a1", "u3"]),
        (Protocol::OpenAiChat, "openrouter/qwen/qwen3", "cache_control", &[]),
        (Protocol::OpenAiResponses, "openai/gpt-5.6-sol", "prompt_cache_breakpoint", &["Be brief.", "u1", "u3"]),
        (Protocol::OpenAiResponses, "openai/gpt-5.5", "prompt_cache_breakpoint", &[]),
    ] {
        assert_eq!(
            collect_texts_with_field(&capture_request_body(protocol, model, &request).await, field),
            expected,
            "{model}"
        );
    }
}

#[tokio::test]
async fn output_limit_uses_the_field_that_the_server_supports() {
    for (model, field) in [
        ("lab/gpt-4o", "max_tokens"),
        ("openai/llama3", "max_tokens"),
        ("openai/gpt-4o-mini", "max_completion_tokens"),
        ("openai/o3", "max_completion_tokens"),
    ] {
        assert_eq!(capture_request_body(Protocol::OpenAiChat, model, &build_request()).await[field], 100, "{model}");
    }
}

#[tokio::test]
async fn temperature_and_effort_are_sent_only_when_set() {
    let effort = Request { reasoning_effort: Some("medium".into()), max_output_tokens: 16_384, ..build_request() };
    for (protocol, model, pointer, expected) in [
        (Protocol::OpenAiChat, "lab/any", "/reasoning_effort", json!("medium")),
        (Protocol::OpenAiResponses, "lab/any", "/reasoning/effort", json!("medium")),
        (Protocol::Anthropic, "lab/claude-opus-4-6", "/output_config/effort", json!("medium")),
        (Protocol::Anthropic, "lab/claude-haiku-4-5", "/thinking/budget_tokens", json!(4096)),
        (Protocol::Gemini, "lab/gemini-3.5-flash", "/generationConfig/thinkingConfig/thinkingLevel", json!("MEDIUM")),
        (Protocol::Gemini, "lab/gemini-2.5-pro", "/generationConfig/thinkingConfig/thinkingBudget", json!(4096)),
    ] {
        assert_eq!(capture_request_body(protocol, model, &effort).await.pointer(pointer), Some(&expected), "{model}");
        let plain = capture_request_body(protocol, model, &build_request()).await.to_string();
        assert!(["temperature", "effort", "thinking"].iter().all(|word| !plain.contains(word)), "{plain}");
        let with_temperature =
            capture_request_body(protocol, model, &Request { temperature: Some(0.5), ..build_request() })
                .await
                .to_string();
        assert!(with_temperature.contains(r#""temperature":0.5"#), "{with_temperature}");
    }
    let max_effort = Request { reasoning_effort: Some("max".into()), ..build_request() };
    let config = &capture_request_body(Protocol::Gemini, "lab/gemini-3.5-flash", &max_effort).await["generationConfig"];
    assert_eq!(config["thinkingConfig"]["thinkingLevel"], "XHIGH");
}

#[tokio::test]
async fn presets_need_only_their_variables() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let (v1, bearer) = (server.get_base_url(), format!("Bearer {KEY}"));
    let root = v1.trim_end_matches("v1");
    let gemini_path = "/v1beta/models/m:streamGenerateContent?alt=sse";
    for (name, url_variable, url, key_variable, path, header, value) in [
        ("openai", "OPENAI_BASE_URL", &*v1, "OPENAI_API_KEY", "/v1/chat/completions", "authorization", &*bearer),
        ("anthropic", "ANTHROPIC_BASE_URL", root, "ANTHROPIC_API_KEY", "/v1/messages", "x-api-key", KEY),
        ("anthropic", "ANTHROPIC_BASE_URL", root, "ANTHROPIC_AUTH_TOKEN", "/v1/messages", "authorization", &bearer),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", root, "GOOGLE_API_KEY", gemini_path, "x-goog-api-key", KEY),
        ("ollama", "OLLAMA_HOST", root, "OLLAMA_API_KEY", "/api/chat", "authorization", &bearer),
    ] {
        let variables = |variable: &str| match variable {
            _ if variable == url_variable => Some(url.to_owned()),
            "OPENAI_PROJECT_ID" => Some("proj_1".to_owned()),
            _ => (variable == key_variable).then(|| KEY.to_owned()),
        };
        let endpoint = Endpoint::with_variables(name, None, &variables).unwrap();
        assert!(format!("{endpoint:?}").contains(root.trim_end_matches('/')), "{endpoint:?} is not the test's server");
        endpoint
            .send_request(&Request { model: format!("{name}/m").into(), ..build_request() }, &mut |_| {})
            .await
            .unwrap();
        let received = server.get_requests().pop().unwrap();
        assert_eq!((&*received.path, &*received.headers[header]), (path, value));
        assert_eq!(received.headers.get("openai-project").map(|id| &**id), (name == "openai").then_some("proj_1"));
    }
}

#[test]
fn digest_covers_every_field_that_affects_the_reply() {
    let base = Request {
        messages: vec![
            Message::new_user("ab"),
            build_tool_call_message("a", "{}"),
            build_tool_result_message("a", "x"),
        ]
        .into(),
        ..build_request()
    };
    assert_eq!(base.compute_digest(), 6_952_958_238_210_665_004, "stored journals depend on this value");
    assert_eq!(base.compute_digest(), Request { shared_messages: 2, ..base.clone() }.compute_digest());
    let digests = [
        base.clone(),
        Request { model: "lab/large".into(), ..base.clone() },
        Request { system: "".into(), ..base.clone() },
        Request { tools: [build_tool_spec("other")].into(), ..base.clone() },
        Request { max_output_tokens: 99, ..base.clone() },
        Request { temperature: Some(0.0), ..base.clone() },
        Request { reasoning_effort: Some("".into()), ..base.clone() },
        Request { messages: vec![Message::new_user("ab")].into(), ..base.clone() },
        Request { messages: vec![Message::new_assistant("ab")].into(), ..base.clone() },
        Request { messages: vec![Message::new_user("a"), Message::new_user("b")].into(), ..base.clone() },
    ]
    .map(|request| request.compute_digest());
    assert_eq!(std::collections::HashSet::from(digests).len(), digests.len());
}
