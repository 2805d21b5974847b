//! The HTTP server: authentication, routing, refusals and pass-through.

use std::{borrow::Cow, io::Write, net::TcpListener};

use bytes::Bytes;
use forkcast_core::Api;
use forkcast_proxy::{
    DeliveryOutcome, ProgramConnection, ProgramRequest, ProxyEvent, ProxyServer, RequestEdits, Responder,
    ResponseHistory, Route, read_response,
};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use crate::{CHAT, GEMINI, MESSAGES, RESPONSES, build_json_response, build_request, format_event_stream, parse_body};

const BODY: &str = r#"{"model": "m", "messages": []}"#;

struct TestProxy {
    server: ProxyServer,
    events: Receiver<ProxyEvent>,
    client: Client,
}

impl TestProxy {
    fn new() -> Self {
        let (server, events) = ProxyServer::start_server(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        Self { server, events, client: Client::builder().no_proxy().tls_certs_only([]).build().unwrap() }
    }

    fn build_keyless_request(&self, method: Method, uri: &str) -> RequestBuilder {
        self.client.request(method, self.server.format_base_url(&uri[1..]))
    }

    fn build_post(&self, uri: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.build_keyless_request(Method::POST, uri).bearer_auth(self.server.get_key()).body(body)
    }

    async fn receive_call(&mut self) -> (ProgramRequest, Responder) {
        match self.events.recv().await.unwrap() {
            ProxyEvent::Call(request, responder) => (request, responder),
            ProxyEvent::Refused(error) => panic!("the request was refused: {error}"),
        }
    }

    /// Sends `request`, answers it, and returns it as the server parsed it.
    async fn exchange_request(&mut self, request: RequestBuilder) -> ProgramRequest {
        let response = tokio::spawn(request.send());
        let (received, responder) = self.receive_call().await;
        responder.send_response(&build_json_response(json!({"ok": true})));
        assert_eq!(response.await.unwrap().unwrap().text().await.unwrap(), r#"{"ok":true}"#);
        received
    }
}

/// Returns an upstream's response whose body is what the test sends.
fn create_upstream(content_type: &str) -> (UnboundedSender<std::io::Result<String>>, reqwest::Response) {
    let (sender, receiver) = unbounded();
    let response = axum::http::Response::builder().header("content-type", content_type);
    (sender, response.body(reqwest::Body::wrap_stream(receiver)).unwrap().into())
}

fn keep_text(text: &str) -> Cow<'_, str> {
    text.into()
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_endpoint_is_routed_with_or_without_a_version_and_loses_the_key() {
    let mut proxy = TestProxy::new();
    let key = proxy.server.get_key().to_owned();
    let gemini_uri = format!("/gemini/models/m:streamGenerateContent?key={key}&alt=sse");
    for (uri, key_header, route, path) in [
        (CHAT, "api-key", Route::Generate(Api::OpenAiChat), "chat/completions"),
        ("/lab/responses", "api-key", Route::Generate(Api::OpenAiResponses), "responses"),
        ("/anthropic/messages?beta=true", "x-api-key", Route::Generate(Api::Anthropic), "v1/messages?beta=true"),
        (&gemini_uri, "connection", Route::Generate(Api::Gemini), "v1beta/models/m:streamGenerateContent?alt=sse"),
        ("/openai/v1/embeddings", "authorization", Route::Embed, "embeddings"),
        ("/gemini/v1/models/m:embedContent", "x-goog-api-key", Route::Embed, "v1/models/m:embedContent"),
        ("/anthropic/v1/messages/count_tokens", "x-api-key", Route::Metadata, "v1/messages/count_tokens"),
    ] {
        let request = proxy.build_keyless_request(Method::POST, uri).header(key_header, &key).header("x-beta", "on");
        let received = proxy.exchange_request(request.body(BODY)).await;
        assert_eq!((received.get_route(), received.get_path(), received.get_model()), (route, path, Some("m")));
        assert_eq!(received.get_body(), BODY);
        assert_eq!(received.get_headers()["x-beta"], "on");
        assert!(received.get_headers().values().all(|value| *value != key), "{uri}");
    }
}

#[tokio::test]
async fn compressed_bodies_are_decompressed() {
    let mut proxy = TestProxy::new();
    let bodies = [("gzip", compress_gzip(BODY.as_bytes())), ("zstd", zstd::encode_all(BODY.as_bytes(), 1).unwrap())];
    for (encoding, body) in bodies {
        let received = proxy.exchange_request(proxy.build_post(CHAT, body).header("content-encoding", encoding)).await;
        assert_eq!(received.get_body(), BODY);
        assert!(!received.get_headers().contains_key("content-encoding"));
    }
}

#[tokio::test]
async fn a_refusal_states_its_cause_in_the_clients_protocol() {
    let mut proxy = TestProxy::new();
    let oversized = Bytes::from(vec![b' '; (64 << 20) + 1]);
    let compressed = zstd::encode_all(&*oversized, 1).unwrap();
    let truncated = compress_gzip(BODY.as_bytes())[..20].to_vec();
    let other_key = TestProxy::new().server.get_key().to_owned();
    let openai_field = "/error/code";
    for (request, status, protocol_field, cause) in [
        (proxy.build_keyless_request(Method::POST, CHAT).bearer_auth(other_key), 401, openai_field, "OPENAI_API_KEY"),
        (proxy.build_keyless_request(Method::POST, MESSAGES), 401, "/type", "API key"),
        (proxy.build_post(RESPONSES, "").header("upgrade", "websocket"), 400, openai_field, "WebSocket"),
        (proxy.build_post("/openai/v1/images/generations", BODY), 404, openai_field, "images/generations"),
        (proxy.build_post(RESPONSES, r#"{"model": "m", "background": true}"#), 400, openai_field, "`background`"),
        (proxy.build_post(GEMINI, r#"{"contents": [1,"#), 400, "/error/status", "column 16"),
        (proxy.build_post(CHAT, "[]"), 400, openai_field, "not a JSON object"),
        (proxy.build_post(CHAT, &b"{\"model\": \"\xff\"}"[..]), 400, openai_field, "UTF-8"),
        (proxy.build_post(MESSAGES, "{}"), 400, "/type", "no `model`"),
        (proxy.build_post(CHAT, oversized), 413, openai_field, "64 MiB"),
        (proxy.build_post(CHAT, compressed).header("content-encoding", "zstd"), 413, openai_field, "64 MiB"),
        (proxy.build_post(CHAT, truncated).header("content-encoding", "gzip"), 400, openai_field, "cannot be read"),
        (proxy.build_post(CHAT, BODY).header("content-encoding", "br"), 415, openai_field, "`br`"),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{cause}");
        assert_eq!(response.headers()["x-should-retry"], "false");
        let body: Value = response.json().await.unwrap();
        assert!(body.pointer(protocol_field).is_some(), "{body}");
        assert!(body["error"]["message"].as_str().unwrap().contains(cause), "{body}");
        assert!(matches!(proxy.events.try_recv(), Ok(ProxyEvent::Refused(error)) if error.to_string().contains(cause)));
    }
    assert!(ProgramRequest::parse_post("/gemini/models/%2E./files:generateContent", "{}").is_err());
}

#[tokio::test]
async fn a_stream_is_relayed_at_once_except_its_end_and_the_usage_that_forkcast_asked_for() {
    let mut proxy = TestProxy::new();
    let program = tokio::spawn(proxy.build_post(CHAT, r#"{"model": "m", "stream": true}"#).send());
    let (request, responder) = proxy.receive_call().await;
    let edits = RequestEdits { requests_usage: true, ..RequestEdits::default() };
    let request = request.apply_edits(&edits, &ResponseHistory::default()).unwrap();
    assert_eq!(parse_body(&request)["stream_options"], json!({"include_usage": true}));
    let (upstream_sender, upstream) = create_upstream("text/event-stream");
    let connection = ProgramConnection::new(responder, None);
    let relaying_connection = connection.clone();
    let relay = tokio::spawn(async move { relaying_connection.relay_response(&request, upstream, &keep_text).await });

    let start = format_event_stream([json!({"choices": [{"delta": {"content": "Hi"}}]})]);
    upstream_sender.unbounded_send(Ok(start.clone())).unwrap();
    let mut response = program.await.unwrap().unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), start);

    let finish = format_event_stream([json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})]);
    let usage = format_event_stream([json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}})]);
    upstream_sender.unbounded_send(Ok(format!("{finish}{usage}data: [DONE]\n\n"))).unwrap();
    drop(upstream_sender);
    let (recorded, metering) = relay.await.unwrap();
    assert_eq!(metering.usage.map(|usage| (usage.input, usage.output)), Some((9, 2)));
    assert_eq!(&*metering.reply.unwrap().message.text, "Hi");
    assert!(tokio::time::timeout(std::time::Duration::from_millis(50), response.chunk()).await.is_err());

    assert_eq!(connection.complete_response(&recorded), DeliveryOutcome::Delivered);
    let end = format!("{finish}data: [DONE]\n\n");
    assert_eq!(response.text().await.unwrap(), end);
    assert_eq!(recorded.get_body().unwrap(), start + &end);
}

#[tokio::test]
async fn a_broken_stream_is_interrupted_and_breaks_again_in_a_replay() {
    let mut proxy = TestProxy::new();
    let start = format_event_stream([json!({"choices": [{"delta": {"content": "Hi"}}]})]);
    let (upstream_sender, upstream) = create_upstream("text/event-stream");
    upstream_sender.unbounded_send(Ok(start.clone())).unwrap();
    upstream_sender.unbounded_send(Err(std::io::ErrorKind::ConnectionReset.into())).unwrap();
    let (recorded, metering) = read_response(&build_request(CHAT, json!({"stream": true})), upstream, &keep_text).await;
    assert!(metering.is_interrupted && metering.reply.is_none());

    let program = tokio::spawn(proxy.build_post(CHAT, BODY).send());
    proxy.receive_call().await.1.send_response(&recorded);
    let mut response = program.await.unwrap().unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), start);
    assert!(response.chunk().await.is_err());
}

#[tokio::test]
async fn a_call_is_metered_after_the_program_disconnects() {
    let mut proxy = TestProxy::new();
    let program = tokio::spawn(proxy.build_post("/openai/v1/embeddings", r#"{"model": "m", "input": "a"}"#).send());
    let (request, mut responder) = proxy.receive_call().await;
    program.abort();
    responder.wait_until_closed().await;
    let (upstream_sender, upstream) = create_upstream("application/json");
    upstream_sender.unbounded_send(Ok(json!({"data": [], "usage": {"prompt_tokens": 5}}).to_string())).unwrap();
    drop(upstream_sender);
    let (_, metering) = ProgramConnection::new(responder, None).relay_response(&request, upstream, &keep_text).await;
    assert_eq!(metering.usage.unwrap().input, 5);
}
