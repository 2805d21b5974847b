//! No server is given the chance to drop part of a request without an error.

use super::*;

/// About 10,500 tokens.
fn build_long_request() -> Request {
    Request { messages: vec![Message::new_user("the weather today is ".repeat(2000))].into(), ..build_request() }
}

#[tokio::test]
async fn request_that_exceeds_the_configured_window_is_not_sent() {
    for protocol in [Protocol::OpenAiChat, Protocol::Ollama] {
        let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
        for (window, fits) in [(4096, false), (12_000, true)] {
            let settings =
                ProviderSettings { context_window: Some(window), ..build_provider_settings(&server, protocol) };
            let result = create_endpoint("lab", &settings).send_request(&build_long_request(), &mut |_| {}).await;
            assert!(if fits { result.is_ok() } else { matches!(result, Err(CallError::TooLong(_))) }, "{result:?}");
        }
        assert_eq!(server.get_stats().requests, 1, "{protocol:?}");
    }
}

#[tokio::test]
async fn ollama_over_chat_is_assumed_to_have_its_default_window() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let request = Request { model: "ollama/small".into(), ..build_long_request() };
    let error = send_request(&server, Protocol::OpenAiChat, &request).await.unwrap_err();
    assert!(matches!(&error, CallError::Blocked(message) if message.contains("context_window")), "{error:?}");
    assert_eq!(server.get_stats().requests, 0);
}

#[tokio::test]
async fn ollama_window_grows_once_for_a_request_that_exceeds_it() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("Rain all day").with_tool_call("weather", "{}"));
    let endpoint = create_endpoint("lab", &build_provider_settings(&server, Protocol::Ollama));
    for request in [build_request(), build_long_request(), build_request()] {
        let mut deltas = Vec::new();
        let reply = endpoint.send_request(&request, &mut |delta| deltas.push(delta.to_owned())).await.unwrap();
        assert_eq!(deltas, ["Rain a", "ll day"]);
        assert_eq!(&*reply.message.tool_calls[0].name, "weather");
    }
    let windows = server.get_requests().into_iter().map(|request| request.parse_body()["options"]["num_ctx"].as_u64());
    assert_eq!(Vec::from_iter(windows), [None, None, Some(16_384), Some(16_384)]);
}
