//! The same mock answer parses to the same reply in every protocol.

use forkcast_core::FinishReason;

use super::*;

#[tokio::test]
async fn text_is_streamed_and_usage_matches_the_server() {
    for protocol in Protocol::ALL {
        let server = ModelServer::start_server(|_| MockResponse::from_text("Rain, 4 °C \"all\"\nday"));
        let mut deltas = Vec::new();
        let endpoint = create_endpoint("lab", &build_provider_settings(&server, protocol));
        let reply = endpoint.send_request(&build_request(), &mut |delta| deltas.push(delta.to_owned())).await.unwrap();

        assert_eq!((&*reply.message.text, reply.finish), ("Rain, 4 °C \"all\"\nday", FinishReason::Complete));
        assert_eq!((deltas.len(), deltas.concat().as_str()), (2, &*reply.message.text));
        assert_eq!(reply.served_model.as_deref(), Some("small"));
        let (usage, served) = (reply.usage.unwrap(), server.get_stats());
        assert_eq!((usage.input, usage.output), (served.input_tokens, served.output_tokens));
        let received = &server.get_requests()[0];
        assert_eq!(
            (received.protocol, &*received.system, received.get_last_text()),
            (protocol, "Be brief.", "Weather in Oslo?")
        );
        assert_eq!((received.max_output_tokens, &*received.tools[0]), (Some(100), "weather"));
    }
}

#[tokio::test]
async fn plain_json_and_stream_parse_to_the_same_reply() {
    let answer =
        MockResponse::from_text("Let me look.").with_tool_call("weather", json!({"city": "Oslo"})).with_reasoning("hm");
    for protocol in Protocol::ALL {
        let streamed = call_with_mock_answer(protocol, answer.clone()).await.unwrap();
        assert_eq!(streamed.message.tool_calls.len(), 1);
        assert_eq!(call_with_mock_answer(protocol, answer.clone().without_streaming()).await.unwrap(), streamed);
    }
}

#[tokio::test]
async fn finish_reasons_are_distinguished() {
    for protocol in Protocol::ALL {
        let long = call_with_mock_answer(protocol, MockResponse::from_text("word".repeat(101))).await.unwrap();
        assert_eq!((long.finish, long.message.text.len()), (FinishReason::Truncated, 400));
        let partial_call =
            call_with_mock_answer(protocol, MockResponse::new_truncated("").with_tool_call("weather", "{\"ci"))
                .await
                .unwrap();
        assert_eq!((partial_call.finish, partial_call.message.tool_calls.len()), (FinishReason::Truncated, 0));
        assert_eq!(
            call_with_mock_answer(protocol, MockResponse::new_refusal()).await.unwrap().finish,
            FinishReason::Refused
        );
        assert_eq!(
            call_with_mock_answer(protocol, MockResponse::new_empty()).await.unwrap().message,
            AssistantMessage::default()
        );
        assert_eq!(
            call_with_mock_answer(protocol, MockResponse::from_text("Hi").without_usage()).await.unwrap().usage,
            None
        );
        assert_eq!(
            &*call_with_mock_answer(protocol, MockResponse::from_text("<think>hm</think>\nHi"))
                .await
                .unwrap()
                .message
                .text,
            "Hi"
        );
        assert!(
            matches!(
                call_with_mock_answer(protocol, MockResponse::new_interrupted("Half")).await,
                Err(CallError::Interrupted(_))
            ),
            "{protocol:?}"
        );
    }
}

#[tokio::test]
async fn reasoning_is_sent_back_only_to_the_originating_model() {
    for protocol in Protocol::ALL {
        let server = ModelServer::start_server(|request| {
            let first = MockResponse::from_tool_call(&request.tools[0], json!({"city": "Oslo"}));
            first.with_tool_call(&request.tools[1], "").with_reasoning("signed")
        });
        let mut request =
            Request { tools: [build_tool_spec("weather"), build_tool_spec("maps.find")].into(), ..build_request() };
        let reply = send_request(&server, protocol, &request).await.unwrap().message;
        let calls: Vec<_> = reply.tool_calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(calls, [("weather", r#"{"city":"Oslo"}"#), ("maps.find", "{}")]);

        let results = [
            build_tool_result_message(&reply.tool_calls[1].id, "north"),
            build_tool_result_message(&reply.tool_calls[0].id, "rain"),
        ];
        request.messages.push(Message::Assistant(reply));
        request.messages.extend(results);
        send_request(&server, protocol, &request).await.unwrap();
        send_request(&server, protocol, &Request { model: "lab/large".into(), ..request }).await.unwrap();

        let [_, same, other] = &server.get_requests()[..] else { panic!("three requests were sent") };
        assert_eq!(same.messages[1].reasoning, ["signed"], "{protocol:?}");
        assert_eq!((&*same.messages[2].text, same.get_last_text()), ("rain", "north"));
        assert!(!other.body.contains("signed"), "{protocol:?}");
    }
}

#[tokio::test]
async fn malformed_arguments_are_kept_as_written() {
    for protocol in [Protocol::OpenAiChat, Protocol::OpenAiResponses, Protocol::Anthropic] {
        let reply =
            call_with_mock_answer(protocol, MockResponse::from_tool_call("weather", "{city: Oslo")).await.unwrap();
        assert_eq!(&*reply.message.tool_calls[0].arguments, "{city: Oslo");
    }
}
