//! Decoding requests into forkcast's types, and encoding replies.

use forkcast_core::{FinishReason, Image, Message, ReasoningBlock, Reply, ToolChoice, ToolResult};
use forkcast_proxy::{RecordedResponse, ResponseHistory, TranslationError};
use serde_json::{Value, json};

use crate::{CHAT, GEMINI, GEMINI_STREAM, MESSAGES, RESPONSES, build_reply, build_request};

const IMAGE_URL: &str = "data:image/png;base64,ab+/";

fn build_schema() -> Value {
    json!({"type": "object", "properties": {"path": {"type": "string"}}})
}

/// Returns the same request in each protocol.
fn build_equivalent_bodies() -> [(&'static str, Value); 4] {
    let schema = build_schema();
    let call = json!({"name": "read", "arguments": "{\"path\":\"a\"}"});
    let chat = json!({
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": IMAGE_URL}}]},
            {"role": "assistant", "content": "A", "tool_calls": [{"id": "call_0", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "call_0", "content": "R"},
        ],
        "tools": [{"type": "function", "function": {"name": "read", "description": "Reads", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
        "max_completion_tokens": 50, "temperature": 0.5, "reasoning_effort": "low", "n": 1, "user": "u",
    });
    let responses = json!({
        "instructions": "Be brief",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Q"}, {"type": "input_image", "image_url": IMAGE_URL}]},
            {"type": "reasoning", "id": "rs_1"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]},
            {"type": "function_call", "call_id": "call_0", "name": "read", "arguments": call["arguments"]},
            {"type": "function_call_output", "call_id": "call_0", "output": "R"},
        ],
        "tools": [{"type": "function", "name": "read", "description": "Reads", "parameters": schema}],
        "tool_choice": {"type": "function", "name": "read"},
        "text": {"format": {"type": "json_schema", "name": "s", "schema": schema}},
        "max_output_tokens": 50, "temperature": 0.5, "reasoning": {"effort": "low"}, "include": [],
    });
    let messages = json!({
        "system": [{"type": "text", "text": "Be brief"}],
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "ab+/"}}]},
            {"role": "user", "content": "Q"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "T", "signature": "s"},
                {"type": "text", "text": "A"},
                {"type": "tool_use", "id": "call_0", "name": "read", "input": {"path": "a"}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_0", "content": "R"}]},
        ],
        "tools": [{"name": "read", "description": "Reads", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "read"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": schema}},
        "max_tokens": 50, "temperature": 0.5, "thinking": {"type": "adaptive"},
    });
    let gemini_schema =
        json!({"type": "OBJECT", "properties": {"path": {"type": "STRING"}}, "property_ordering": ["path"]});
    let gemini = json!({
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {"role": "user", "parts": [{"inline_data": {"mime_type": "image/png", "data": "ab-_"}}, {"text": "Q"}]},
            {"role": "model", "parts": [{"text": "T", "thought": true}, {"text": "A"}]},
            {"role": "model", "parts": [{"functionCall": {"id": "call_0", "name": "read", "args": {"path": "a"}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"result": "R"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "read", "description": "Reads", "parameters": gemini_schema}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}},
        "generationConfig": {
            "maxOutputTokens": 50, "temperature": 0.5, "thinkingConfig": {"thinking_level": "LOW"}, "responseSchema": gemini_schema,
        },
    });
    [(CHAT, chat), (RESPONSES, responses), (MESSAGES, messages), (GEMINI, gemini)]
}

#[test]
fn every_protocol_decodes_to_the_same_request_and_regains_the_twins_reasoning() {
    let mut reply = build_reply("A", &[r#"{"path": "a"}"#]);
    reply.message.reasoning.push(ReasoningBlock { origin: "lab/twin".into(), block: "{}".into(), prefix_hash: None });
    let mut history = ResponseHistory::default();
    history.add_translated_reply(&reply);
    let result = ToolResult { call_id: "call_0".into(), name: "read".into(), text: "R".into(), is_error: false };
    let expected = [
        Message::Image(Image::from_url(IMAGE_URL)),
        Message::new_user("Q"),
        Message::Assistant(reply.message),
        Message::Tool(result),
    ];
    for (uri, body) in build_equivalent_bodies() {
        let request = build_request(uri, body);
        let decoded = request.decode_request(&history).unwrap();
        assert_eq!(decoded.messages.iter().cloned().collect::<Vec<_>>(), expected, "{uri}");
        assert_eq!((&*decoded.system, decoded.max_output_tokens, decoded.temperature), ("Be brief", 50, Some(0.5)));
        assert_eq!(decoded.reasoning_effort.as_deref(), Some("low"), "{uri}");
        assert_eq!(decoded.tool_choice, ToolChoice::Named("read".into()), "{uri}");
        assert_eq!((&decoded.tools[0].parameters, decoded.schema.as_deref()), (&build_schema(), Some(&build_schema())));
        let latest = request.decode_latest_messages();
        assert_eq!((&*latest.system, &*latest.messages), ("Be brief", &expected[3..]), "{uri}");
        assert!(request.compute_token_bound() > 16_384 && !request.has_unbounded_input(), "{uri}");
    }
}

#[test]
fn geminis_allowed_functions_narrow_the_tools() {
    let declarations = ["a", "b", "c"].map(|name| json!({"name": name}));
    let config = json!({"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["a", "c"]}});
    let request =
        build_request(GEMINI, json!({"toolConfig": config, "tools": {"function_declarations": declarations}}));
    let decoded = request.decode_request(&ResponseHistory::default()).unwrap();
    assert_eq!(decoded.tool_choice, ToolChoice::Required);
    assert_eq!(decoded.tools.iter().map(|tool| &*tool.name).collect::<String>(), "ac");
}

#[test]
fn what_cannot_be_translated_is_named_in_an_error() {
    let build_parts = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
    for (uri, body, feature) in [
        (CHAT, build_parts(json!({"type": "input_audio"})), "`input_audio` content"),
        (CHAT, json!({"n": 2}), "`n`"),
        (CHAT, json!({"logit_bias": {"1": 1}}), "`logit_bias`"),
        (CHAT, json!({"web_search_options": {}}), "`web_search_options`"),
        (RESPONSES, json!({"tools": [{"type": "web_search"}]}), "the `web_search` tool"),
        (RESPONSES, json!({"previous_response_id": "resp_9"}), "`resp_9`"),
        (RESPONSES, json!({"input": [{"type": "item_reference", "id": "msg_9"}]}), "`msg_9`"),
        (MESSAGES, build_parts(json!({"type": "document"})), "`document` content"),
        (MESSAGES, json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}), "the `bash_20250124` tool"),
        (MESSAGES, json!({"messages": [{"role": "assistant", "content": "{"}]}), "a prefilled reply"),
        (GEMINI, json!({"tools": [{"googleSearch": {}}]}), "the `googleSearch` tool"),
        (GEMINI, json!({"contents": [{"parts": [{"inlineData": {"mimeType": "audio/wav"}}]}]}), "`inlineData`"),
        (GEMINI, json!({"cachedContent": "c"}), "`cached_content`"),
    ] {
        let error = build_request(uri, body).decode_request(&ResponseHistory::default()).unwrap_err();
        assert!(error.to_string().contains(feature), "{error}");
    }
    let encoded = RecordedResponse::from_reply(&build_request(MESSAGES, json!({})), &build_reply("", &["{"]));
    assert!(matches!(encoded, Err(TranslationError::InvalidToolArguments { .. })));
}

#[test]
fn an_encoded_reply_decodes_to_itself_in_every_protocol() {
    let replies = [
        build_reply("é\n\ndata: \"x\"", &[r#"{"path":"a"}"#, "{}"]),
        build_reply("", &["{}"]),
        Reply { finish: FinishReason::Truncated, ..build_reply("Cut", &[]) },
        Reply { finish: FinishReason::Refused, ..build_reply("", &[]) },
    ];
    let stream = json!({"stream": true, "stream_options": {"include_usage": true}});
    for uri in [CHAT, RESPONSES, MESSAGES, GEMINI, GEMINI_STREAM, "/gemini/models/m:streamGenerateContent"] {
        for request in [build_request(uri, json!({})), build_request(uri, stream.clone())] {
            for reply in &replies {
                let metering = RecordedResponse::from_reply(&request, reply).unwrap().compute_metering(&request);
                let decoded = metering.reply.unwrap();
                assert_eq!((&decoded.message, decoded.finish), (&reply.message, reply.finish), "{uri}");
                assert_eq!(metering.usage, reply.usage, "{uri}");
            }
        }
    }
}

#[test]
fn a_large_image_is_not_bounded_by_its_bytes_and_a_document_is_unbounded() {
    let build_message = |part: Value| build_request(CHAT, json!({"messages": [{"role": "user", "content": [part]}]}));
    let url = format!("data:image/png;base64,{}", "a".repeat(100_000));
    assert!(build_message(json!({"type": "image_url", "image_url": {"url": url}})).compute_token_bound() < 20_000);
    assert!(build_message(json!({"type": "text", "text": url})).compute_token_bound() > 100_000);
    assert!(build_message(json!({"type": "file", "file": {"file_id": "f"}})).has_unbounded_input());
    assert!(build_request(GEMINI, json!({"tools": [{"urlContext": {}}]})).has_unbounded_input());
}
