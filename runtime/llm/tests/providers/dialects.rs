//! Provider-specific responses that the mock model server does not generate.

use forkcast_core::{FinishReason, Usage};

use super::*;

fn build_chat_delta(delta: serde_json::Value) -> serde_json::Value {
    json!({"choices": [{"delta": delta}]})
}

fn build_chat_stop_chunk() -> serde_json::Value {
    json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})
}

#[tokio::test]
async fn usage_always_includes_the_cache_and_reasoning() {
    let cache = json!({"cached_tokens": 60, "cache_write_tokens": 30});
    let chat =
        json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 120, "prompt_tokens_details": cache});
    let responses = json!({"input_tokens": 100, "output_tokens": 20, "input_tokens_details": cache});
    let anthropic = json!({"input_tokens": 99, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30});
    let usage_update = json!({"input_tokens": 10, "output_tokens": 20});
    let gemini = json!({
        "promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 5, "thoughtsTokenCount": 15,
    });
    let anthropic = vec![
        json!({"type": "message_start", "message": {"usage": anthropic}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage_update}),
    ];
    for (protocol, events, cache_write) in [
        (Protocol::OpenAiChat, vec![build_chat_stop_chunk(), json!({"usage": chat})], 30),
        (Protocol::OpenAiResponses, vec![json!({"type": "response.completed", "response": {"usage": responses}})], 30),
        (Protocol::Anthropic, anthropic, 30),
        (Protocol::Gemini, vec![json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": gemini})], 0),
    ] {
        let usage = call_with_mock_answer(protocol, build_sse_answer(&events)).await.unwrap().usage;
        let reasoning = if protocol == Protocol::Gemini { 15 } else { 0 };
        assert_eq!(
            usage,
            Some(Usage { input: 100, output: 20, cache_read: 60, cache_write, reasoning, ..Usage::default() }),
            "{protocol:?}"
        );
    }
}

#[tokio::test]
async fn chat_tool_calls_are_separated_without_distinct_indexes() {
    for index in [json!(0), json!(null)] {
        let call = |id: &str, arguments| {
            build_chat_delta(
                json!({"tool_calls": [{"index": index, "id": id, "function": {"name": "weather", "arguments": arguments}}]}),
            )
        };
        let events = [call("a", json!("{\"n\":1}")), call("b", json!({"n": 2})), build_chat_stop_chunk()];
        let calls =
            call_with_mock_answer(Protocol::OpenAiChat, build_sse_answer(&events)).await.unwrap().message.tool_calls;
        let calls: Vec<_> = calls.iter().map(|call| (&*call.id, &*call.arguments)).collect();
        assert_eq!(calls, [("a", "{\"n\":1}"), ("b", "{\"n\":2}")]);
    }
}

/// Returns the message parsed from `answer`, and the body of the next request, which includes that message.
async fn round_trip_reply(protocol: Protocol, answer: MockResponse) -> (AssistantMessage, serde_json::Value) {
    let server = ModelServer::start_server(move |_| answer.clone());
    let mut request = build_request();
    let reply = send_request(&server, protocol, &request).await.unwrap().message;
    request.messages.push(Message::Assistant(reply.clone()));
    send_request(&server, protocol, &request).await.unwrap();
    (reply, server.get_requests()[1].parse_body())
}

#[tokio::test]
async fn chat_reasoning_is_sent_back_merged_and_once() {
    let detail = |field: &str, text: &str| {
        let details = json!([{"type": "reasoning.text", "index": 0, field: text}]);
        build_chat_delta(json!({"reasoning": text, "reasoning_details": details}))
    };
    let openrouter = vec![detail("text", "Let "), detail("text", "me"), detail("signature", "sig")];
    let details = json!([{"type": "reasoning.text", "index": 0, "text": "Let me", "signature": "sig"}]);
    let ollama = vec![build_chat_delta(json!({"reasoning": "Let "})), build_chat_delta(json!({"reasoning": "me"}))];
    for (mut events, expected) in [(openrouter, json!([null, details])), (ollama, json!(["Let me", null]))] {
        let call = build_chat_delta(json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "weather"}}]}));
        events.extend([call, build_chat_stop_chunk()]);
        let message = &round_trip_reply(Protocol::OpenAiChat, build_sse_answer(&events)).await.1["messages"][2];
        assert_eq!(json!([message["reasoning"], message["reasoning_details"]]), expected);
    }
}

#[tokio::test]
async fn final_answer_excludes_commentary_and_phase_is_sent_back() {
    let message = |phase: &str, text: &str| json!({"type": "message", "phase": phase, "content": [{"text": text}]});
    let (commentary, answer) = (message("commentary", "Let me see."), message("final_answer", "Rain."));
    for (output, text, phase) in
        [(json!([commentary, answer]), "Rain.", "final_answer"), (json!([commentary]), "Let me see.", "commentary")]
    {
        let answer = build_sse_answer(&[json!({"type": "response.completed", "response": {"output": output}})]);
        let (reply, next) = round_trip_reply(Protocol::OpenAiResponses, answer).await;
        assert_eq!(&*reply.text, text);
        assert_eq!(next["input"][2], json!({"type": "message", "role": "assistant", "content": text, "phase": phase}));
    }
}

#[tokio::test]
async fn provider_specific_length_reasons_map_to_truncated() {
    let answer = build_sse_answer(&[json!({"choices": [{"finish_reason": "model_context_window_exceeded"}]})]);
    assert_eq!(call_with_mock_answer(Protocol::OpenAiChat, answer).await.unwrap().finish, FinishReason::Truncated);
}

#[tokio::test]
async fn paused_gemini_reply_is_continued_and_each_part_is_billed() {
    let server = ModelServer::start_server(|request| match request.parse_body()["continuationToken"].as_str() {
        Some("dG9rZW4=") => MockResponse::from_text(" and snow."),
        _ => build_sse_answer(&[json!({
            "candidates": [{"content": {"parts": [{"text": "Rain"}]}, "finishReason": "CONTINUATION", "continuationToken": "dG9rZW4="}],
            "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 30},
        })]),
    });
    let start = send_request(&server, Protocol::Gemini, &build_request()).await.unwrap();
    let continuation = forkcast_llm::build_continuation_request(&build_request(), &start, 70);
    let rest = send_request(&server, Protocol::Gemini, &continuation).await.unwrap();
    let reply = forkcast_llm::join_replies(start, rest);
    assert_eq!((&*reply.message.text, reply.finish), ("Rain and snow.", FinishReason::Complete));
    let [_, second] = &server.get_requests()[..] else { panic!("two requests were sent") };
    assert_eq!(second.max_output_tokens, Some(70));
    assert_eq!(reply.usage.map(|usage| (usage.input, usage.output)), Some((1000 + second.input_tokens, 33)));
}

#[tokio::test]
async fn missing_finish_reason_is_inferred_only_from_usage_and_an_orderly_end() {
    let text = r#"data: {"choices":[{"delta":{"content":"Rain."},"finish_reason":""}]}"#;
    let format_usage =
        |output: u32| format!("data: {}", json!({"usage": {"prompt_tokens": 9, "completion_tokens": output}}));
    for (events, expected) in [
        ([text, &format_usage(2), "data: [DONE]"], Some(FinishReason::Complete)),
        ([text, &format_usage(100), "data: [DONE]"], Some(FinishReason::Truncated)),
        ([text, &format_usage(2), ""], None),
        ([text, "", "data: [DONE]"], None),
    ] {
        let answer = MockResponse::from_raw(200, "text/event-stream", events.join("\n\n"));
        let result = call_with_mock_answer(Protocol::OpenAiChat, answer).await;
        assert_eq!(result.ok().map(|reply| reply.finish), expected, "{events:?}");
    }
}

#[tokio::test]
async fn gateway_usage_fields_are_read_and_survive_storage() {
    let base = Usage { input: 100, output: 20, ..Usage::default() };
    for (mut usage, expected) in [
        (json!({"prompt_cache_hit_tokens": 64}), Usage { cache_read: 64, ..base }),
        (json!({"completion_tokens_details": {"reasoning_tokens": 7}}), Usage { reasoning: 7, ..base }),
        (json!({"cost": 0.029}), Usage { cost_nano_usd: Some(29_000_000), ..base }),
        (json!({"cost_in_usd_ticks": 290_000_000}), Usage { cost_nano_usd: Some(29_000_000), ..base }),
        (
            json!({"cost": 0.001, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.02}}),
            Usage { cost_nano_usd: Some(21_000_000), ..base },
        ),
    ] {
        usage["prompt_tokens"] = 100.into();
        usage["completion_tokens"] = 20.into();
        let answer = build_sse_answer(&[build_chat_stop_chunk(), json!({"usage": usage})]);
        assert_eq!(call_with_mock_answer(Protocol::OpenAiChat, answer).await.unwrap().usage, Some(expected));
        assert_eq!(serde_json::from_value::<Usage>(json!(expected)).unwrap(), expected);
    }
    assert_eq!(json!(base), json!([100, 20, 0, 0]));
}

#[tokio::test]
async fn refusals_are_detected_in_every_format() {
    let output = json!([{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]);
    for (protocol, events) in [
        (Protocol::OpenAiChat, vec![build_chat_delta(json!({"refusal": "No."})), build_chat_stop_chunk()]),
        (Protocol::OpenAiResponses, vec![json!({"type": "response.completed", "response": {"output": output}})]),
        (Protocol::Gemini, vec![json!({"promptFeedback": {"blockReason": "SAFETY"}})]),
    ] {
        assert_eq!(
            call_with_mock_answer(protocol, build_sse_answer(&events)).await.unwrap().finish,
            FinishReason::Refused,
            "{protocol:?}"
        );
    }
}

#[tokio::test]
async fn connections_are_reused_except_with_llama_cpp() {
    for (name, reused) in [("uvicorn", true), ("llama.cpp", false)] {
        let server = ModelServer::start_server(move |_| MockResponse::from_text("ok").with_header("server", name));
        let endpoint = create_endpoint("lab", &build_provider_settings(&server, Protocol::OpenAiChat));
        for _ in 0..5 {
            endpoint.send_request(&build_request(), &mut |_| {}).await.unwrap();
        }
        let requests = server.get_requests();
        assert_eq!(requests.windows(2).any(|pair| pair[0].client_port == pair[1].client_port), reused, "{name}");
    }
}

#[tokio::test]
async fn completed_response_at_output_limit_is_truncated() {
    let reply =
        call_with_mock_answer(Protocol::OpenAiResponses, MockResponse::from_text("word".repeat(100))).await.unwrap();
    assert_eq!(reply.finish, FinishReason::Truncated);
}
