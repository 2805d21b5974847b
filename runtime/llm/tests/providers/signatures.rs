//! Reasoning returns in its original position, and signed reasoning only after its original prefix.

use super::*;

/// Returns a server, and `request` extended by that server's tool call and a result.
async fn start_tool_loop(protocol: Protocol, mut request: Request) -> (ModelServer, Request) {
    let server = ModelServer::start_server(|request| match request.index {
        0 => MockResponse::from_text("Let me look.")
            .with_tool_call("weather", "{}")
            .with_reasoning("first")
            .with_interleaved_reasoning("second"),
        _ => MockResponse::from_text("Rain."),
    });
    let reply = send_request(&server, protocol, &request).await.unwrap().message;
    let stored: AssistantMessage = serde_json::from_value(json!(reply)).unwrap();
    request.messages.extend([Message::Assistant(stored), build_tool_result_message(&reply.tool_calls[0].id, "rain")]);
    (server, request)
}

#[tokio::test]
async fn interleaved_blocks_return_in_their_order() {
    let (server, request) = start_tool_loop(Protocol::Anthropic, build_request()).await;
    send_request(&server, Protocol::Anthropic, &request).await.unwrap();
    let body = server.get_requests()[1].parse_body();
    let kinds: Vec<_> = body["messages"][1]["content"].as_array().unwrap().iter().map(|block| &block["type"]).collect();
    assert_eq!(kinds, ["thinking", "text", "thinking", "tool_use"]);
    assert_eq!(server.get_stats().rejected, 0);
}

#[tokio::test]
async fn signed_reasoning_is_dropped_exactly_when_its_model_or_prefix_changed() {
    for (protocol, model) in [
        (Protocol::Anthropic, "lab/claude-sonnet-5-5"),
        (Protocol::OpenAiResponses, "lab/gpt-6.1-sol"),
        (Protocol::Gemini, "lab/gemini-3.8-flash"),
        (Protocol::OpenAiChat, "lab/gemini-3.8-flash"),
    ] {
        let (server, base) = start_tool_loop(protocol, Request { model: model.into(), ..build_request() }).await;
        let replace_message = |index: usize, replacement: Message| {
            let mut messages = Vec::from_iter(base.messages.iter().cloned());
            messages[index] = replacement;
            Request { messages: messages.into(), ..base.clone() }
        };
        for (change, request, is_kept) in [
            ("limits", Request { max_output_tokens: 200, shared_messages: 1, ..base.clone() }, true),
            ("later message", replace_message(2, Message::new_user("Never mind.")), true),
            ("earlier message", replace_message(0, Message::new_user("Weather in Rome?")), false),
            ("system", Request { system: "Be thorough.".into(), ..base.clone() }, false),
            ("tools", Request { tools: ["weather", "maps"].map(build_tool_spec).into(), ..base.clone() }, false),
            ("model", Request { model: format!("{model}-preview").into(), ..base.clone() }, false),
        ] {
            send_request(&server, protocol, &request).await.unwrap();
            let reasoning = server.get_requests().pop().unwrap().messages.remove(1).reasoning;
            assert_eq!(reasoning.contains(&"first".into()), is_kept, "{protocol:?}: {change}");
        }
        assert_eq!(server.get_stats().rejected, 0, "{protocol:?}");
    }
}

#[tokio::test]
async fn reasoning_stored_without_a_prefix_hash_is_dropped_once_the_provider_rejects_it() {
    let (server, request) = start_tool_loop(Protocol::Anthropic, build_request()).await;
    let mut messages = Vec::from_iter(request.messages.iter().cloned());
    let Message::Assistant(reply) = &mut messages[1] else { panic!("the second message is the reply") };
    for block in &mut reply.reasoning {
        block.prefix_hash = None;
    }
    let request = Request { messages: messages.into(), system: "Be thorough.".into(), ..request };
    send_request(&server, Protocol::Anthropic, &request).await.unwrap();
    assert_eq!((server.get_stats().requests, server.get_stats().rejected), (3, 1));
}

#[tokio::test]
async fn every_deepseek_turn_has_reasoning_content() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("Rain.").with_reasoning("clouds"));
    let imported = vec![Message::new_user("Hi"), Message::new_assistant("Hello."), Message::new_user("Weather?")];
    let mut request = Request { model: "lab/deepseek-v4-pro".into(), messages: imported.into(), ..build_request() };
    let reply = send_request(&server, Protocol::OpenAiChat, &request).await.unwrap().message;
    request.messages.extend([Message::Assistant(reply), Message::new_user("Sure?")]);
    send_request(&server, Protocol::OpenAiChat, &request).await.unwrap();
    let messages = &server.get_requests()[1].messages;
    assert_eq!([&messages[1].reasoning[..], &messages[3].reasoning[..]], [[" "], ["clouds"]]);
}
