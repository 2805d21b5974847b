//! Each model is sent only what it accepts, and the reply lists what was left out.

use forkcast_core::{Image, Omission, ToolChoice};
use serde_json::Value;

use super::*;

const IMAGE_URL: &str = "data:image/png;base64,iVBORw0KGgo=";

fn start_echo_server() -> ModelServer {
    ModelServer::start_server(|_| MockResponse::from_text("ok"))
}

#[tokio::test]
async fn temperature_is_omitted_for_models_that_refuse_it() {
    for (protocol, model, effort, is_sent) in [
        (Protocol::Anthropic, "lab/claude-sonnet-5-5", None, false),
        (Protocol::Anthropic, "lab/global.anthropic.claude-opus-4-7", None, false),
        (Protocol::OpenAiChat, "lab/anthropic/claude-haiku-5.5", None, false),
        (Protocol::Anthropic, "lab/claude-sonnet-4-6", Some("high"), false),
        (Protocol::Anthropic, "lab/claude-sonnet-4-20250514", None, true),
        (Protocol::Anthropic, "lab/claude-haiku-4-5@20251001", None, true),
        (Protocol::OpenAiResponses, "lab/gpt-6.1-terra", None, false),
        (Protocol::OpenAiResponses, "lab/gpt-6.1-terra", Some("none"), true),
        (Protocol::OpenAiChat, "lab/gpt-oss-20b", None, true),
        (Protocol::OpenAiChat, "lab/gpt-35-turbo", None, true),
        (Protocol::Gemini, "lab/gemini-3.8-flash", None, false),
    ] {
        let server = start_echo_server();
        let reasoning_effort = effort.map(Into::into);
        let request = Request { model: model.into(), temperature: Some(0.5), reasoning_effort, ..build_request() };
        let reply = send_request(&server, protocol, &request).await.unwrap();
        assert_eq!(server.get_requests()[0].body.contains("temperature"), is_sent, "{model}");
        assert_eq!(reply.omissions, Vec::from_iter((!is_sent).then_some(Omission::Temperature)), "{model}");
    }
}

#[tokio::test]
async fn effort_none_becomes_the_lowest_level_where_reasoning_cannot_be_disabled() {
    let level = "/generationConfig/thinkingConfig/thinkingLevel";
    for (protocol, model, pointer, expected, is_replaced) in [
        (Protocol::Anthropic, "lab/claude-sonnet-5-5", "/output_config/effort", json!("low"), true),
        (Protocol::Anthropic, "lab/claude-haiku-5-5", "/thinking/type", json!("disabled"), false),
        (Protocol::Gemini, "lab/gemini-3.5-flash", level, json!("MINIMAL"), true),
        (Protocol::Gemini, "lab/gemini-3.8-flash", level, json!("LOW"), true),
        (Protocol::OpenAiChat, "lab/gemini-3.8-flash", "/reasoning_effort", json!("low"), true),
        (Protocol::Gemini, "lab/gemini-2.5-flash", "/generationConfig/thinkingConfig/thinkingBudget", json!(0), false),
    ] {
        let server = start_echo_server();
        let request = Request { model: model.into(), reasoning_effort: Some("none".into()), ..build_request() };
        let reply = send_request(&server, protocol, &request).await.unwrap();
        assert_eq!(server.get_requests()[0].parse_body().pointer(pointer), Some(&expected), "{model}");
        assert_eq!(reply.omissions == [Omission::ReasoningEffort], is_replaced, "{model}");
    }
}

#[tokio::test]
async fn rejected_features_are_worked_around_and_remembered() {
    let server = start_echo_server();
    let endpoint = create_endpoint("lab", &build_provider_settings(&server, Protocol::OpenAiChat));
    let request = Request {
        model: "lab/no-stream-options-no-system-no-images".into(),
        messages: vec![Message::Image(Image::from_url(IMAGE_URL)), Message::new_user("What is it?")].into(),
        ..build_request()
    };
    for _ in 0..2 {
        let reply = endpoint.send_request(&request, &mut |_| {}).await.unwrap();
        assert_eq!((reply.omissions, reply.usage.is_some()), (vec![Omission::Images], true));
    }
    assert_eq!((server.get_stats().requests, server.get_stats().rejected), (5, 3));
    assert_eq!(server.get_requests()[4].get_last_text(), "Be brief.\n\n[An image was omitted.]\n\nWhat is it?");
}

#[tokio::test]
async fn workaround_that_does_not_help_is_not_remembered() {
    let server = ModelServer::start_server(|request| match request.index {
        0 | 1 => MockResponse::from_error(400, json!({"error": {"message": "bad text: System role not supported"}})),
        _ => MockResponse::from_text("ok"),
    });
    let endpoint = create_endpoint("lab", &build_provider_settings(&server, Protocol::OpenAiChat));
    assert!(matches!(endpoint.send_request(&build_request(), &mut |_| {}).await, Err(CallError::BadRequest(_))));
    endpoint.send_request(&build_request(), &mut |_| {}).await.unwrap();
    assert_eq!(server.get_requests()[2].system, "Be brief.");
}

#[tokio::test]
async fn images_join_their_user_turn_in_every_protocol() {
    let remote_url = "https://example.com/cat.png";
    let messages = vec![
        Message::Image(Image::from_url(IMAGE_URL)),
        Message::new_user("What is it?"),
        build_tool_call_message("a", "{}"),
        Message::Image(Image::from_url(remote_url)),
        build_tool_result_message("a", "see the image"),
    ];
    let request = Request { messages: messages.into(), ..build_request() };
    for protocol in Protocol::ALL.into_iter().chain([Protocol::Ollama]) {
        let server = start_echo_server();
        let reply = send_request(&server, protocol, &request).await.unwrap();
        let received = &server.get_requests()[0].messages;
        assert_eq!((received.len(), &*received[0].text), (4, "What is it?"), "{protocol:?}");
        if protocol == Protocol::Ollama {
            assert_eq!(received[0].images, [IMAGE_URL.replace("image/png", "")]);
            assert_eq!(reply.omissions, [Omission::Images]);
        } else {
            assert_eq!([&received[0].images[..], &received[3].images[..]], [[IMAGE_URL], [remote_url]], "{protocol:?}");
            assert_eq!(reply.omissions, []);
        }
    }
}

#[tokio::test]
async fn tool_choice_sampling_and_extra_body_use_each_protocols_fields() {
    let extra_body = json!({"top_k": 20, "generationConfig": {"seed": 7}, "store": null});
    let request = Request {
        tool_choice: ToolChoice::Named("weather".into()),
        parallel_tool_calls: Some(false),
        stop_sequences: ["END".into()].into(),
        top_p: Some(0.5),
        extra_body: serde_json::from_value(extra_body).unwrap(),
        ..build_request()
    };
    for (protocol, expected) in [
        (
            Protocol::OpenAiChat,
            json!({"/tool_choice/function/name": "weather", "/parallel_tool_calls": false, "/stop/0": "END"}),
        ),
        (Protocol::OpenAiResponses, json!({"/tool_choice/name": "weather", "/top_p": 0.5, "/store": null})),
        (
            Protocol::Anthropic,
            json!({"/tool_choice/disable_parallel_tool_use": true, "/stop_sequences/0": "END", "/top_k": 20}),
        ),
        (
            Protocol::Gemini,
            json!({"/toolConfig/functionCallingConfig/mode": "ANY", "/generationConfig/topP": 0.5, "/generationConfig/seed": 7}),
        ),
    ] {
        let server = start_echo_server();
        send_request(&server, protocol, &request).await.unwrap();
        let body = server.get_requests()[0].parse_body();
        for (pointer, value) in expected.as_object().unwrap() {
            assert_eq!(body.pointer(pointer).unwrap_or(&Value::Null), value, "{protocol:?} {pointer}");
        }
    }
}
