//! Any history is normalized into a request that the API accepts.

use forkcast_core::{Image, ReasoningBlock};
use forkcast_model_server::Role;
use proptest::{prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};

use super::*;

fn generate_request() -> impl Strategy<Value = Request> {
    let text = || select(vec!["", " \n", "plain", "é \"quoted\""]);
    let id =
        || select(vec!["", "a", "b", "c00000001", "functions.weather:0", "a123456789b123456789c123456789d123456789e"]);
    let name = || select(vec!["weather", "maps.find", ""]);
    let arguments = select(vec!["", "{}", r#" {"city": "Oslo"} "#, "{city", "[1]", "null", r#"{"a":"\ud800"}"#]);
    let call = (id(), name(), arguments).prop_map(|(id, name, arguments)| ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.into(),
    });
    let foreign =
        ReasoningBlock { origin: "other/model".into(), block: r#"{"type":"reasoning"}"#.into(), prefix_hash: None };
    let message = prop_oneof![
        text().prop_map(Message::new_user),
        Just(Message::Image(Image::from_url("data:image/png;base64,AAAA"))),
        (text(), prop::collection::vec(call, 0..3)).prop_map(move |(text, tool_calls)| {
            Message::Assistant(AssistantMessage {
                text: text.into(),
                tool_calls,
                reasoning: vec![foreign.clone()],
                block_order: Vec::new(),
            })
        }),
        (id(), text()).prop_map(|(id, text)| build_tool_result_message(id, text)),
    ];
    let bare = ToolSpec { parameters: json!(null), ..build_tool_spec("maps.find") };
    let tools = select(vec![vec![], vec![build_tool_spec("weather"), bare]]);
    (text(), prop::collection::vec(message, 0..8), tools, 0..9usize, 1..40u32).prop_map(
        |(system, messages, tools, shared_messages, max_output_tokens)| Request {
            model: "openai/gpt-5.5".into(),
            system: system.into(),
            messages: messages.into(),
            tools: tools.into(),
            shared_messages,
            max_output_tokens,
            ..Request::default()
        },
    )
}

#[tokio::test]
async fn any_history_is_accepted_and_stays_under_its_bound() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let endpoints =
        Protocol::ALL.map(|protocol| create_endpoint("openai", &build_provider_settings(&server, protocol)));
    let (strategy, mut runner) = (generate_request(), TestRunner::deterministic());
    for _ in 0..300 {
        let request = strategy.new_tree(&mut runner).unwrap().current();
        for endpoint in &endpoints {
            let reply = endpoint
                .send_request(&request, &mut |_| {})
                .await
                .unwrap_or_else(|error| panic!("{error}: {request:?}"));
            assert!(reply.usage.unwrap().input <= request.compute_input_token_bound());
        }
    }
}

#[tokio::test]
async fn normalization_preserves_content_and_prefix() {
    let messages = vec![
        Message::new_assistant("Welcome."),
        Message::new_user("One"),
        Message::new_user("two"),
        build_tool_call_message("same", "{}"),
        Message::new_user("Hurry"),
        build_tool_result_message("same", "first"),
        build_tool_call_message("same", "{oops"),
        build_tool_result_message("stray", "late"),
        Message::new_assistant("Done."),
    ];
    for protocol in Protocol::ALL {
        let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
        for length in [8, 9] {
            send_request(
                &server,
                protocol,
                &Request { messages: messages[..length].to_vec().into(), ..build_request() },
            )
            .await
            .unwrap();
        }
        let [shorter, longer] = &server.get_requests()[..] else { panic!("two requests were sent") };
        assert!(longer.messages.starts_with(&shorter.messages));
        let received: Vec<_> = longer.messages.iter().map(|message| (message.role, &*message.text)).collect();
        let expected = [
            (Role::User, "Begin."),
            (Role::Assistant, "Welcome."),
            (Role::User, "One\n\ntwo"),
            (Role::Assistant, ""),
            (Role::Tool, "first"),
            (Role::User, "Hurry"),
            (Role::Assistant, ""),
            (Role::Tool, "The call was not run."),
            (Role::User, "[Result of weather]\nlate"),
            (Role::Assistant, "Done."),
            (Role::User, "Continue."),
        ];
        assert_eq!(received, expected, "{protocol:?}");
    }
}

#[tokio::test]
async fn tool_messages_become_text_when_request_has_no_tools() {
    let server = ModelServer::start_server(|_| MockResponse::from_text("ok"));
    let messages =
        vec![Message::new_user("Go"), build_tool_call_message("a", "{}"), build_tool_result_message("a", "rain")];
    send_request(
        &server,
        Protocol::Anthropic,
        &Request { messages: messages.into(), tools: [].into(), ..build_request() },
    )
    .await
    .unwrap();
    assert_eq!(
        server.get_requests()[0].get_all_text(),
        "Be brief.\nGo\n[Called weather with {}]\n[Result of weather]\nrain"
    );
}
