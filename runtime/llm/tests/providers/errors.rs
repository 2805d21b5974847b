//! Each failure maps to the `CallError` variant that tells the caller how to react.

use std::time::Duration;

use super::*;

async fn get_call_error(answer: MockResponse) -> CallError {
    call_with_mock_answer(Protocol::OpenAiChat, answer).await.unwrap_err()
}

#[tokio::test]
async fn statuses_and_codes_are_classified() {
    let bad_request = |message: &str| json!({"type": "invalid_request_error", "message": message});
    let daily = json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]);
    let error_with_code = |kind: &str, code: &str| json!({"type": kind, "details": {"error_code": code}});
    let upstream_error =
        |raw: &str| json!({"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}});
    for (status, error, expected) in [
        (429, error_with_code("rate_limit_error", "ramp_limit_exceeded"), "RateLimited"),
        (429, error_with_code("rate_limit_error", "enforced_spend_limit_reached"), "Blocked"),
        (400, error_with_code("invalid_request_error", "organization_on_hold"), "Blocked"),
        (429, json!({"code": "credit_balance_exhausted"}), "Blocked"),
        (429, json!({"code": "rate_limit_exceeded", "message": "Request too large for gpt-4o"}), "Blocked"),
        (429, json!({"message": "Your project has exceeded its monthly spending cap."}), "Blocked"),
        (400, upstream_error(r#"{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}"#), "TooLong"),
        (400, bad_request("the prompt is longer than the context length currently available"), "TooLong"),
        (400, bad_request("Thinking level MINIMAL is not supported for this model."), "BadSetting"),
        (400, bad_request("\"llama3\" does not support thinking"), "BadSetting"),
        (400, json!({"code": "invalid_value", "param": "reasoning.effort", "message": "Invalid value"}), "BadSetting"),
        (400, bad_request("tools.3.custom.input_schema: JSON schema is invalid"), "BadSetting"),
        (429, json!({"code": "rate_limit_exceeded"}), "RateLimited"),
        (429, json!({"status": "RESOURCE_EXHAUSTED"}), "RateLimited"),
        (529, json!({"type": "overloaded_error"}), "RateLimited"),
        (500, json!("out of memory"), "Unavailable"),
        (408, json!(null), "Unavailable"),
        (429, json!({"code": "insufficient_quota"}), "Blocked"),
        (429, json!({"code": "project_spend_limit_exceeded"}), "Blocked"),
        (429, json!({"status": "RESOURCE_EXHAUSTED", "details": daily}), "Blocked"),
        (402, json!({"type": "billing_error"}), "Blocked"),
        (400, bad_request("Your credit balance is too low to access the API."), "Blocked"),
        (400, json!({"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}), "Blocked"),
        (401, json!({}), "Blocked"),
        (404, json!("model not found"), "Blocked"),
        (400, json!({"code": "context_length_exceeded", "type": "invalid_request_error"}), "TooLong"),
        (400, json!({"code": 400, "type": "exceed_context_size_error"}), "TooLong"),
        (400, bad_request("prompt is too long: 200001 tokens > 200000 maximum"), "TooLong"),
        (400, bad_request("Your input exceeds the context window of this model."), "TooLong"),
        (
            400,
            bad_request("The input token count (9000) exceeds the maximum number of tokens allowed (8192)."),
            "TooLong",
        ),
        (400, bad_request("input length and `max_tokens` exceed context limit: 8000 + 500 > 8192"), "TooLong"),
        (400, bad_request("input length and `max_tokens` exceed context limit: 20 + 9000 > 8192"), "OutputLimit"),
        (400, bad_request("Invalid request: max_tokens exceeds the context window"), "OutputLimit"),
        (400, bad_request("The maximum number of tokens must be positive"), "BadRequest"),
        (413, json!({}), "BadRequest"),
        (400, bad_request("temperature is not supported"), "BadSetting"),
        (400, json!({"code": "unsupported_value"}), "BadSetting"),
        (400, bad_request("messages.3: this text is not allowed"), "BadRequest"),
    ] {
        let call_error = get_call_error(MockResponse::from_error(status, json!({"error": error}))).await;
        assert!(format!("{call_error:?}").starts_with(expected), "{status} {error} gave {call_error:?}");
    }
}

#[tokio::test]
async fn retry_delays_are_parsed_and_capped() {
    let rate_limited = || MockResponse::from_error(429, "");
    for (answer, millis) in [
        (rate_limited().with_header("retry-after", "2").with_header("retry-after-ms", "1500"), Some(1500)),
        (rate_limited().with_header("retry-after", "2"), Some(2000)),
        (rate_limited().with_header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"), Some(3_600_000)),
        (rate_limited().with_header("retry-after", "-1"), None),
        (rate_limited().with_header("retry-after", "NaN"), None),
        (MockResponse::from_error(429, json!([{"error": {"details": [{"retryDelay": "7.5s"}]}}])), Some(7500)),
        (
            MockResponse::from_error(429, json!({"error": {"message": "Please try again in 1m2.5s. Visit"}})),
            Some(62_500),
        ),
        (MockResponse::from_error(429, json!({"error": {"message": "Please try again in 28ms."}})), Some(28)),
    ] {
        let CallError::RateLimited { retry_after, .. } = get_call_error(answer).await else {
            panic!("a 429 is a rate limit")
        };
        assert_eq!(retry_after, millis.map(Duration::from_millis));
    }
}

#[tokio::test]
async fn mid_stream_error_is_treated_as_possibly_billed() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    for protocol in Protocol::ALL {
        let immediate = call_with_mock_answer(protocol, build_sse_answer(std::slice::from_ref(&overloaded))).await;
        assert!(matches!(immediate, Err(CallError::RateLimited { .. })), "{immediate:?}");
        let later =
            call_with_mock_answer(protocol, build_sse_answer(&[json!({"type": "ping"}), overloaded.clone()])).await;
        assert!(matches!(later, Err(CallError::Interrupted(_))), "{later:?}");
    }
    let response = json!({"status": "failed", "error": {"code": "context_length_exceeded", "message": "Too much"}});
    let failed = call_with_mock_answer(
        Protocol::OpenAiResponses,
        build_sse_answer(&[json!({"type": "response.failed", "response": response})]),
    )
    .await;
    assert!(matches!(failed, Err(CallError::TooLong(_))), "{failed:?}");
}

#[tokio::test]
async fn error_after_response_created_is_not_billed() {
    let failed = json!({"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}});
    let fail_after = async |kind: &str| {
        call_with_mock_answer(Protocol::OpenAiResponses, build_sse_answer(&[json!({"type": kind}), failed.clone()]))
            .await
    };
    assert!(matches!(fail_after("response.created").await, Err(CallError::RateLimited { .. })));
    assert!(matches!(fail_after("response.output_item.added").await, Err(CallError::Interrupted(_))));
}

#[tokio::test]
async fn should_retry_header_overrides_status() {
    let call_with_retry_header = async |status, header_value| {
        get_call_error(MockResponse::from_error(status, "").with_header("x-should-retry", header_value)).await
    };
    assert!(matches!(call_with_retry_header(429, "false").await, CallError::Blocked(_)));
    assert!(matches!(call_with_retry_header(400, "true").await, CallError::Unavailable { .. }));
}

#[tokio::test]
async fn gemini_specific_stream_errors_are_classified() {
    let error =
        json!({"error": {"code": 400, "message": "Budget 0 is invalid. This model only works in thinking mode."}});
    let plain_json = MockResponse::from_raw(200, "text/event-stream", format!("{error:#}"));
    let call_result = call_with_mock_answer(Protocol::Gemini, plain_json).await;
    assert!(matches!(call_result, Err(CallError::BadSetting(_))), "{call_result:?}");
    let disabled = build_sse_answer(&[json!({"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]})]);
    let call_result = call_with_mock_answer(Protocol::Gemini, disabled).await;
    assert!(matches!(call_result, Err(CallError::Blocked(_))), "{call_result:?}");
}

#[tokio::test]
async fn api_key_is_redacted_from_errors() {
    let echo = json!({"error": {"message": format!("Incorrect API key: {KEY}")}});
    let mistyped = MockResponse::from_error(200, json!({"choices": KEY}));
    for answer in
        [MockResponse::from_error(401, &echo), MockResponse::from_error(502, KEY), build_sse_answer(&[echo]), mistyped]
    {
        let text = get_call_error(answer).await.to_string();
        assert!(text.contains("[key]") && !text.contains(KEY), "{text}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let redirect_target = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let location = redirect_target.get_base_url() + "/chat/completions";
    let error = get_call_error(MockResponse::from_error(307, "").with_header("location", &location)).await;
    assert!(matches!(&error, CallError::Blocked(text) if text.contains(&location)), "{error:?}");
    assert_eq!(redirect_target.get_stats().requests, 0);
}

#[tokio::test]
async fn malformed_response_is_an_error() {
    assert!(matches!(
        get_call_error(MockResponse::from_raw(200, "text/html", "<p>Log in")).await,
        CallError::Blocked(_)
    ));
    for protocol in Protocol::ALL {
        for body in ["", "{}", "{\"choices\": [", &"[".repeat(10_000)] {
            assert!(
                matches!(
                    call_with_mock_answer(protocol, MockResponse::from_error(200, body)).await,
                    Err(CallError::Interrupted(_))
                ),
                "{body}"
            );
        }
    }
    let oversized = get_call_error(MockResponse::from_error(200, "x".repeat(65 << 20))).await;
    assert!(oversized.to_string().contains("more than 64 MiB"), "{oversized}");
}

#[tokio::test]
async fn timeout_is_interrupted_and_closed_port_is_unavailable() {
    let server = ModelServer::start_server(|_| MockResponse::new_hanging());
    let short_timeout =
        ProviderSettings { timeout: Some(0.3), ..build_provider_settings(&server, Protocol::OpenAiChat) };
    let error = create_endpoint("lab", &short_timeout).send_request(&build_request(), &mut |_| {}).await.unwrap_err();
    assert!(matches!(&error, CallError::Interrupted(text) if text.contains("raise timeout")), "{error:?}");

    // Bound but not listening, so that no other process can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed =
        ProviderSettings { base_url: Some(format!("http://{}", socket.local_addr().unwrap())), ..Default::default() };
    let error = create_endpoint("lab", &closed).send_request(&build_request(), &mut |_| {}).await.unwrap_err();
    assert!(matches!(&error, CallError::Unavailable { cause, .. } if cause.contains("is running")), "{error:?}");
}
