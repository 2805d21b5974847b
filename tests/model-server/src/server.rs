//! The scripted server, which records every request.

use std::{
    net::SocketAddr,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{ConnectInfo, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    delivery::DeliveryMode,
    listen,
    mock_response::{MockResponse, ResponseAction},
    render::ResponseRenderer,
    request::{Protocol, ReceivedRequest},
    signatures::SignatureRegistry,
    stats::{ServerCounters, ServerStats},
    validate::validate_request,
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A mock model server. It runs on its own thread until dropped, so both synchronous and async tests can use it.
pub struct ModelServer {
    state: Arc<ModelServerState>,
    base_url: String,
    runtime: Option<Runtime>,
}

struct ModelServerState {
    script: Box<dyn Fn(&ReceivedRequest) -> MockResponse + Send + Sync>,
    counters: ServerCounters,
    signatures: SignatureRegistry,
    requests: Mutex<Vec<Arc<ReceivedRequest>>>,
    request_arrived: Condvar,
}

impl ModelServer {
    /// Starts a server that calls `script` for each valid request. `script` may block, which delays only that request.
    pub fn start_server(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> Self {
        let state = Arc::new(ModelServerState {
            script: Box::new(script),
            counters: ServerCounters::default(),
            signatures: SignatureRegistry::default(),
            requests: Mutex::default(),
            request_arrived: Condvar::new(),
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("cannot start the model server's thread");
        let routes = Router::new().fallback(handle_request).with_state(state.clone());
        let base_url = listen::serve_routes(&runtime, 0, routes).expect("cannot listen on the loopback address");
        Self { state, base_url, runtime: Some(runtime) }
    }

    /// Returns `http://127.0.0.1:PORT/v1`, the base URL for every protocol.
    pub fn get_base_url(&self) -> String {
        self.base_url.clone()
    }

    /// Returns every request received so far, in arrival order.
    pub fn get_requests(&self) -> Vec<ReceivedRequest> {
        self.state.requests.lock().unwrap().iter().map(|request| ReceivedRequest::clone(request)).collect()
    }

    pub fn get_stats(&self) -> ServerStats {
        self.state.counters.get_stats()
    }

    /// Blocks until `count` requests have arrived, whether or not they have a response. Panics after `WAIT_TIMEOUT`.
    pub fn wait_for_requests(&self, count: usize) {
        let requests = self.state.requests.lock().unwrap();
        let wait_result =
            self.state.request_arrived.wait_timeout_while(requests, WAIT_TIMEOUT, |requests| requests.len() < count);
        let arrived_count = wait_result.unwrap().0.len();
        assert!(arrived_count >= count, "only {arrived_count} of {count} requests reached the model server");
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl ModelServerState {
    fn record_request(&self, mut request: ReceivedRequest) -> Arc<ReceivedRequest> {
        let mut requests = self.requests.lock().unwrap();
        request.index = requests.len();
        let request = Arc::new(request);
        requests.push(request.clone());
        self.request_arrived.notify_all();
        request
    }
}

async fn handle_request(
    State(state): State<Arc<ModelServerState>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let Some(protocol) = Protocol::from_path(uri.path()) else {
        return build_error_response(StatusCode::NOT_FOUND, &format!("no API is at {}", uri.path()));
    };
    let _in_flight = state.counters.begin_request();
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let mut request = ReceivedRequest::from_http(protocol, &uri, &headers, body, &json);
    request.client_port = client.port();
    request.rejection = validate_request(&request, &json)
        .and_then(|()| state.signatures.validate_request(&request, &json))
        .err()
        .map(str::to_owned);
    let request = state.record_request(request);
    if let Some(reason) = &request.rejection {
        state.counters.record_rejection();
        return build_error_response(StatusCode::BAD_REQUEST, reason);
    }

    // Billing runs in the script's blocking task, which completes even if the client disconnects.
    let script_task = tokio::task::spawn_blocking({
        let (state, request) = (state.clone(), request.clone());
        move || run_script(&state, &request)
    });
    let Ok(mut answer) = script_task.await else {
        return build_error_response(StatusCode::BAD_REQUEST, "the test's script panicked");
    };
    if json["stream"] != true && !uri.path().ends_with(":streamGenerateContent") {
        answer.delivery = DeliveryMode::Json;
    }
    answer.reports_usage &=
        protocol != Protocol::OpenAiChat || json["stream"] != true || json["stream_options"]["include_usage"] == true;
    if !answer.delay.is_zero() {
        tokio::time::sleep(answer.delay).await;
    }
    build_response(&request, answer).await
}

fn run_script(state: &ModelServerState, request: &ReceivedRequest) -> MockResponse {
    let mut answer = (state.script)(request);
    answer.content = answer.content.truncate_to_limit(request.max_output_tokens);
    if !matches!(answer.action, ResponseAction::Raw { .. }) {
        state.signatures.record_reply(request, &answer.content);
        state.counters.record_tokens(request.input_tokens, answer.content.count_tokens());
    }
    answer
}

async fn build_response(request: &ReceivedRequest, answer: MockResponse) -> Response {
    let mut response = match answer.action {
        ResponseAction::Hang => std::future::pending().await,
        ResponseAction::Raw { status, content_type, body } => {
            let status = StatusCode::from_u16(status).expect("a script's status has three digits");
            (status, [(CONTENT_TYPE, content_type)], body).into_response()
        }
        ResponseAction::Reply => ResponseRenderer {
            protocol: request.protocol,
            index: request.index as u64,
            model: &request.model,
            content: &answer.content,
            usage: answer.reports_usage.then(|| (request.input_tokens, answer.content.count_tokens())),
        }
        .render_response(answer.delivery),
    };
    for (name, value) in answer.headers {
        let name = HeaderName::try_from(name).expect("a script's header has a valid name");
        response.headers_mut().insert(name, value.try_into().expect("a script's header has a valid value"));
    }
    response
}

fn build_error_response(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": {"type": "invalid_request_error", "message": message}}))).into_response()
}
