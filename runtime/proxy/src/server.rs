//! The HTTP server that a recorded program calls in place of its providers.

use std::{
    io::{self, Read},
    net::SocketAddr,
    sync::Arc,
};

use axum::{
    body::{Body, BodyDataStream},
    extract::{Request, State},
    handler::Handler,
    http::{HeaderMap, header, request::Parts},
    response::Response,
    serve::ListenerExt,
};
use bytes::Bytes;
use forkcast_core::{Api, ErrorCode};
use futures::StreamExt;
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, oneshot};

use crate::{
    error::RequestError,
    request::ProgramRequest,
    responder::{Responder, build_http_response},
    response::RecordedResponse,
    route::Target,
};

/// Applies before and after decompression.
const MAX_BODY_BYTES: usize = 64 << 20;
const TOO_LARGE: RequestError = RequestError::TooLarge { limit_mib: MAX_BODY_BYTES >> 20 };
/// A client that cannot finish sending reports a broken connection, not the error, so this much of a refused body is
/// read.
const MAX_DISCARDED_BYTES: usize = 256 << 20;
const EVENT_QUEUE_LENGTH: usize = 64;
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
/// These describe the connection to the proxy, or the body before it was decompressed.
const CONNECTION_HEADERS: [&str; 11] = [
    "host",
    "connection",
    "keep-alive",
    "te",
    "upgrade",
    "http2-settings",
    "expect",
    "transfer-encoding",
    "content-length",
    "content-encoding",
    "accept-encoding",
];

/// Something that a program did.
#[derive(Debug)]
pub enum ProxyEvent {
    /// The program waits for the response to this request.
    Call(ProgramRequest, Responder),
    /// The server answered a request with this error.
    Refused(RequestError),
}

/// A running server for one run of a program. Dropping it closes the listener and every idle connection.
#[derive(Debug)]
pub struct ProxyServer {
    address: SocketAddr,
    state: Arc<ServerState>,
    /// One for each listener, which stops when its sender is dropped.
    shutdown_senders: Vec<oneshot::Sender<()>>,
}

#[derive(Debug)]
struct ServerState {
    key: String,
    events: mpsc::Sender<ProxyEvent>,
}

impl ProxyServer {
    /// Serves on `listener` with a new random key. Must be called inside a tokio runtime.
    pub fn start_server(listener: std::net::TcpListener) -> io::Result<(Self, mpsc::Receiver<ProxyEvent>)> {
        let (events, receiver) = mpsc::channel(EVENT_QUEUE_LENGTH);
        let state = Arc::new(ServerState { key: format!("sk-forkcast-{:032x}", rand::random::<u128>()), events });
        let mut server = Self { address: listener.local_addr()?, state, shutdown_senders: Vec::new() };
        server.add_listener(listener)?;
        Ok((server, receiver))
    }

    /// Also serves on `listener`, with the same key and events. It can belong to a sandbox's network namespace.
    pub fn add_listener(&mut self, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
        let (sender, receiver) = oneshot::channel::<()>();
        let server = axum::serve(listener, handle_request.with_state(self.state.clone()).into_make_service());
        tokio::spawn(server.with_graceful_shutdown(async move { _ = receiver.await }).into_future());
        self.shutdown_senders.push(sender);
        Ok(())
    }

    /// Returns the port in the base URLs.
    pub fn get_port(&self) -> u16 {
        self.address.port()
    }

    /// Returns the only key that the server accepts.
    pub fn get_key(&self) -> &str {
        &self.state.key
    }

    /// Returns the base URL that stands for `provider`. An API version such as `/v1` may follow it.
    pub fn format_base_url(&self, provider: &str) -> String {
        format!("http://{}/{provider}", self.address)
    }

    /// Returns the environment variables that point the SDKs at this server.
    pub fn list_variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = Vec::new();
        for (names, base_path) in [
            (["OPENAI_BASE_URL", "OPENAI_API_BASE"], "openai/v1"),
            (["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"], "anthropic"),
            (["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"], "gemini"),
            (["OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"], "openrouter/v1"),
        ] {
            variables.extend(names.map(|name| (name, self.format_base_url(base_path))));
        }
        let key_names =
            ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"];
        variables.extend(key_names.map(|name| (name, self.state.key.clone())));
        // The Agents SDK uploads traces to api.openai.com whatever the base URL, which would reject this run's key.
        variables.push(("OPENAI_AGENTS_DISABLE_TRACING", "1".into()));
        variables
    }
}

async fn handle_request(State(state): State<Arc<ServerState>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let uri = parts.uri.path_and_query().map_or("", |uri| uri.as_str());
    let client_api = detect_client_api(&parts);
    let target = Target::parse_target(&parts.method, uri, client_api);
    let api = target.as_ref().map_or(client_api, |target| target.api);
    let mut chunks = Body::into_data_stream(body);
    let error = match read_request(&state.key, parts, target, &mut chunks).await {
        Ok(request) => {
            let (sender, receiver) = oneshot::channel();
            _ = state.events.send(ProxyEvent::Call(request, Responder { api, sender })).await;
            return receiver.await.unwrap_or_else(|_| {
                let message = "the run stopped before this call was answered";
                build_http_response(api, &RecordedResponse::from_error(api, 502, "run_stopped", message))
            });
        }
        Err(error) => error,
    };
    let response = RecordedResponse::from_error(api, error.get_status(), error.error_code(), &error.to_string());
    _ = state.events.send(ProxyEvent::Refused(error)).await;
    let mut discarded_bytes = 0;
    while discarded_bytes < MAX_DISCARDED_BYTES
        && let Some(Ok(chunk)) = chunks.next().await
    {
        discarded_bytes += chunk.len();
    }
    build_http_response(api, &response)
}

/// Infers the client's protocol from how it authenticates.
fn detect_client_api(parts: &Parts) -> Api {
    if parts.headers.contains_key("anthropic-version") {
        Api::Anthropic
    } else if parts.headers.contains_key("x-goog-api-key") || find_query_key(parts).is_some() {
        Api::Gemini
    } else {
        Api::OpenAiChat
    }
}

fn find_query_key(parts: &Parts) -> Option<&str> {
    parts.uri.query()?.split('&').find_map(|parameter| parameter.strip_prefix("key="))
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

async fn read_request(
    key: &str,
    parts: Parts,
    target: Result<Target, RequestError>,
    chunks: &mut BodyDataStream,
) -> Result<ProgramRequest, RequestError> {
    let header_keys = KEY_HEADERS.iter().filter_map(|name| get_header(&parts.headers, name).rsplit(' ').next());
    if !header_keys.chain(find_query_key(&parts)).any(|sent| sent.as_bytes().ct_eq(key.as_bytes()).into()) {
        return Err(RequestError::WrongKey);
    }
    let mut headers = parts.headers;
    if get_header(&headers, header::UPGRADE.as_str()).eq_ignore_ascii_case("websocket") {
        return Err(RequestError::WebSocket);
    }
    let target = target?;
    let declared_length = get_header(&headers, header::CONTENT_LENGTH.as_str()).parse().unwrap_or(0);
    if declared_length > MAX_BODY_BYTES {
        return Err(TOO_LARGE);
    }
    let mut body = Vec::with_capacity(declared_length);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| RequestError::UnreadableBody { cause: error.to_string() })?;
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(TOO_LARGE);
        }
        body.extend_from_slice(&chunk);
    }
    let body = decompress_body(get_header(&headers, header::CONTENT_ENCODING.as_str()), body)?;
    for name in KEY_HEADERS.iter().chain(&CONNECTION_HEADERS) {
        headers.remove(*name);
    }
    ProgramRequest::parse_body(target, headers, body)
}

fn decompress_body(encoding: &str, body: Vec<u8>) -> Result<Bytes, RequestError> {
    let build_error = |error: io::Error| RequestError::UnreadableBody { cause: error.to_string() };
    let decoder: Box<dyn Read> = match &*encoding.to_ascii_lowercase() {
        "" | "identity" => return Ok(body.into()),
        "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(&*body)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(&*body)),
        "zstd" => Box::new(zstd::Decoder::new(&*body).map_err(build_error)?),
        _ => return Err(RequestError::UnsupportedEncoding { encoding: encoding.into() }),
    };
    let mut decompressed = Vec::new();
    decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut decompressed).map_err(build_error)?;
    if decompressed.len() > MAX_BODY_BYTES {
        return Err(TOO_LARGE);
    }
    Ok(decompressed.into())
}
