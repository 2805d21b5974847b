//! A mock of the clouds' front ends, which records each request and relays it to the model server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use crate::support::*;

/// A model request as it arrived.
#[derive(Clone, Debug, Serialize)]
pub struct GatewayRequest {
    /// Includes the query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

#[derive(Default)]
pub struct GatewayState {
    model_server_url: String,
    pub requests: Vec<GatewayRequest>,
    /// The number of tokens that `/token` has issued.
    pub token_count: usize,
    /// If set, a bearer token expires after this many requests.
    pub max_token_uses: Option<usize>,
    /// The body of `/prices`.
    pub price_list: String,
    /// If set, Bedrock's next event stream holds only this exception.
    pub bedrock_exception: Option<&'static str>,
}

pub struct MockGateway {
    /// The origin, with no path.
    pub url: String,
    pub state: Arc<Mutex<GatewayState>>,
    _runtime: tokio::runtime::Runtime,
}

impl MockGateway {
    pub fn start_server(model_server_url: String) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let state = Arc::new(Mutex::new(GatewayState { model_server_url, ..GatewayState::default() }));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(
            axum::serve(listener, Router::new().fallback(handle_request).with_state(state.clone())).into_future(),
        );
        Self { url, state, _runtime: runtime }
    }

    /// Removes and returns the model requests received so far.
    pub fn take_requests(&self) -> Vec<GatewayRequest> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

async fn handle_request(
    State(state): State<Arc<Mutex<GatewayState>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect();
    // Google's APIs accept both spellings of a field, and its SDK uses the first for this one.
    let body = body.replace("\"parameters_json_schema\"", "\"parametersJsonSchema\"");
    let request = GatewayRequest { path: uri.to_string(), headers, body };
    let model_server_url = {
        let mut state = state.lock().unwrap();
        if let Some(response) = state.answer_directly(&request) {
            return response;
        }
        state.model_server_url.clone()
    };
    relay_request(&model_server_url, &request).await
}

impl GatewayState {
    /// Returns `None` if `request` is for the model server.
    fn answer_directly(&mut self, request: &GatewayRequest) -> Option<Response> {
        if request.path == "/prices" {
            return Some(self.price_list.clone().into_response());
        }
        if request.path == "/token" {
            self.token_count += 1;
            let token = format!("issued-token-{}", self.token_count);
            return Some(
                Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600})).into_response(),
            );
        }
        let token = request.headers.get("authorization");
        let use_count = self.requests.iter().filter(|earlier| earlier.headers.get("authorization") == token).count();
        self.requests.push(request.clone());
        if self.max_token_uses.is_some_and(|max_uses| use_count >= max_uses) {
            let error = json!({"error": {"message": format!("expired: {:?}", request.headers)}});
            return Some((StatusCode::UNAUTHORIZED, Json(error)).into_response());
        }
        if let Some(message) = find_violated_rule(request) {
            return Some((StatusCode::BAD_REQUEST, Json(json!({"error": {"message": message}}))).into_response());
        }
        let headers = [(":message-type", "exception"), (":exception-type", self.bedrock_exception.take()?)];
        Some(build_event_stream_response(encode_frame(&headers, &json!({"message": "Slow down"}))))
    }
}

/// Returns the error for a request that Azure, Bedrock or Vertex would refuse.
fn find_violated_rule(request: &GatewayRequest) -> Option<&'static str> {
    let path = &request.path;
    let authorization = request.headers.get("authorization").map_or("", String::as_str);
    let is_bearer = authorization.starts_with("Bearer ");
    let is_bedrock = path.ends_with("/invoke-with-response-stream");
    let has_entra_token = is_bearer && !authorization.ends_with(crate::support::API_KEY);
    if path.contains("/openai/deployments/") && !request.headers.contains_key("api-key") && !has_entra_token {
        Some("a deployment takes its key as api-key")
    } else if is_bedrock && !is_bearer && !authorization.starts_with("AWS4-HMAC-SHA256 ") {
        Some("Bedrock takes a bearer token or a SigV4 signature")
    } else if path.contains("/publishers/") && (!is_bearer || path.contains("/v1beta/")) {
        Some("Vertex takes a bearer token, and has no /v1beta")
    } else if (is_bedrock || path.ends_with(":streamRawPredict")) && !request.body.contains("\"anthropic_version\"") {
        Some("the body needs anthropic_version")
    } else {
        None
    }
}

async fn relay_request(model_server_url: &str, request: &GatewayRequest) -> Response {
    let mut body: Value = serde_json::from_str(&request.body).unwrap();
    let path = request.path.split('?').next().unwrap();
    let is_bedrock_runtime = path.ends_with("/invoke-with-response-stream");
    let api_path = match path.rsplit('/').next().unwrap() {
        method if is_bedrock_runtime || method.ends_with(":streamRawPredict") => {
            body.as_object_mut().unwrap().remove("anthropic_version");
            body["model"] = "claude-sonnet-5-5".into();
            body["stream"] = true.into();
            "messages".into()
        }
        method if method.ends_with(":streamGenerateContent") => format!("models/{method}?alt=sse"),
        "completions" => "chat/completions".into(),
        method => method.to_owned(),
    };
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let post = client.post(format!("{model_server_url}/{api_path}")).header("anthropic-version", "2023-06-01");
    let response = post.json(&body).send().await.unwrap();
    let status = response.status();
    let content_type = response.headers()[CONTENT_TYPE].clone();
    let text = response.text().await.unwrap();
    if !is_bedrock_runtime || !status.is_success() {
        return (status, [(CONTENT_TYPE, content_type)], text).into_response();
    }
    let headers = [(":message-type", "event"), (":event-type", "chunk")];
    let events = text.lines().filter_map(|line| line.strip_prefix("data: "));
    let frames = events.flat_map(|event| encode_frame(&headers, &json!({"bytes": BASE64_STANDARD.encode(event)})));
    build_event_stream_response(frames.collect())
}

/// Sends `frames` in chunks that split every frame.
fn build_event_stream_response(frames: Vec<u8>) -> Response {
    let chunks: Vec<std::io::Result<Vec<u8>>> = frames.chunks(61).map(|chunk| Ok(chunk.to_vec())).collect();
    let body = axum::body::Body::from_stream(futures::stream::iter(chunks));
    ([(CONTENT_TYPE, "application/vnd.amazon.eventstream")], body).into_response()
}

fn encode_frame(headers: &[(&str, &str)], payload: &Value) -> Vec<u8> {
    let mut header_bytes = Vec::new();
    for (name, value) in headers {
        header_bytes.push(name.len() as u8);
        header_bytes.extend(name.bytes());
        header_bytes.extend([7, 0, value.len() as u8]);
        header_bytes.extend(value.bytes());
    }
    let payload = payload.to_string();
    let mut frame = Vec::from(((header_bytes.len() + payload.len() + 16) as u32).to_be_bytes());
    frame.extend((header_bytes.len() as u32).to_be_bytes());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(header_bytes);
    frame.extend(payload.bytes());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
