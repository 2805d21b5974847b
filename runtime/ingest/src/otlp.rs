//! An OTLP/HTTP receiver as a live source. A request is answered only after its conversations are in the log.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use forkcast_config::ImportSettings;
use forkcast_core::{Durability, write_atomically};
use forkcast_journal::get_unix_time_ms;
use forkcast_transcript::{SpanBatch, ThreadTracker, TranscriptError};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use prost::Message;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, oneshot},
    task::JoinSet,
};

/// The environment variable with the token that exporters must send.
pub const OTLP_TOKEN_VARIABLE: &str = "FORKCAST_OTLP_TOKEN";
const DEFAULT_PORT: u16 = 4318;
/// The limit for a request's body, before and after decompression.
const MAX_BODY_BYTES: usize = 16 << 20;
/// Further requests wait before their bodies are read, which bounds memory.
const MAX_CONCURRENT_REQUESTS: usize = 8;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const LINKS_FILE: &str = "otlp-links.jsonl";
const MAX_LINKS_FILE_BYTES: u64 = 16 << 20;
/// The agents' roles, and the calls that wait for the rest of their trace.
const STATE_FILE: &str = "otlp-state.json";
const MAX_WARNINGS: usize = 10;

/// Removes the job's secrets from JSON text before it is stored.
pub type EntryRedactor = Arc<dyn Fn(Vec<u8>) -> Vec<u8> + Send + Sync>;

/// Why an OTLP source cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum OtlpError {
    #[error("`{0}` is not an address to listen on; write an IP address and a port, such as otlp://127.0.0.1:4318")]
    InvalidAddress(String),
    #[error(
        "{0} is not a loopback address, so it needs a token. Set {OTLP_TOKEN_VARIABLE}, and have exporters send \
         `Authorization: Bearer TOKEN`"
    )]
    MissingToken(SocketAddr),
    #[error("cannot listen on {address}: {cause}. Stop what uses that port, or choose another")]
    Bind { address: SocketAddr, cause: io::Error },
    #[error("cannot use {LINKS_FILE} or {STATE_FILE} in the job's stream directory: {0}")]
    Storage(#[from] io::Error),
}

/// Where a receiver listens, and the token that it requires.
pub struct OtlpEndpoint {
    pub address: SocketAddr,
    token: Option<String>,
}

impl OtlpEndpoint {
    /// Parses `otlp://HOST:PORT`, whose host defaults to loopback. The token comes from the environment.
    pub fn parse_url(url: &str) -> Result<Self, OtlpError> {
        let authority = url.trim_start_matches("otlp://").trim_end_matches("/v1/traces").trim_end_matches('/');
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse::<u16>().ok().filter(|port| *port > 0)),
            None => (authority, Some(DEFAULT_PORT)),
        };
        let ip = match host {
            "" | "localhost" => Some(IpAddr::from([127, 0, 0, 1])),
            host => host.trim_matches(['[', ']']).parse().ok(),
        };
        let address = SocketAddr::from(ip.zip(port).ok_or_else(|| OtlpError::InvalidAddress(url.into()))?);
        let token = std::env::var(OTLP_TOKEN_VARIABLE)
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        if token.is_none() && !address.ip().is_loopback() {
            return Err(OtlpError::MissingToken(address));
        }
        Ok(Self { address, token })
    }
}

/// One export request that waits for its acknowledgement.
struct PendingRequest {
    batch: SpanBatch,
    acknowledgement: oneshot::Sender<()>,
}

struct HandlerState {
    token: Option<String>,
    import: ImportSettings,
    permits: Semaphore,
    requests: mpsc::Sender<PendingRequest>,
}

/// A listening receiver. Dropping it closes the port, and fails the requests that were not acknowledged.
pub(crate) struct OtlpReceiver {
    _server: JoinSet<io::Result<()>>,
    requests: mpsc::Receiver<PendingRequest>,
    unacknowledged: Vec<oneshot::Sender<()>>,
    redact_entry: EntryRedactor,
    tracker: ThreadTracker,
    links_path: PathBuf,
    warning_count: usize,
}

impl OtlpReceiver {
    /// Listens at `url`. `directory` stores the links by which conversations keep their ids across a restart.
    pub async fn start_server(
        url: &str,
        directory: &Path,
        import: &ImportSettings,
        redact_entry: EntryRedactor,
    ) -> Result<Self, OtlpError> {
        let OtlpEndpoint { address, token } = OtlpEndpoint::parse_url(url)?;
        let links_path = directory.join(LINKS_FILE);
        let tracker = load_tracker(&links_path)?;
        let listener = TcpListener::bind(address).await.map_err(|cause| OtlpError::Bind { address, cause })?;
        let (sender, requests) = mpsc::channel(MAX_CONCURRENT_REQUESTS);
        let permits = Semaphore::new(MAX_CONCURRENT_REQUESTS);
        let state = HandlerState { token, import: import.clone(), permits, requests: sender };
        let router = Router::new().route("/v1/traces", post(handle_export)).with_state(Arc::new(state));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            _server: server,
            requests,
            unacknowledged: Vec::new(),
            redact_entry,
            tracker,
            links_path,
            warning_count: 0,
        })
    }

    /// Waits for requests that have model calls, and returns a record for each conversation in them.
    pub async fn read_records(&mut self) -> Result<Vec<Vec<u8>>, OtlpError> {
        loop {
            let mut batches = Vec::new();
            for PendingRequest { batch, acknowledgement } in self.receive_requests().await? {
                self.warn_of_calls(batch.rejections.iter());
                batches.push(batch);
                self.unacknowledged.push(acknowledgement);
            }
            let output = self.tracker.convert_batches(batches, get_unix_time_ms());
            self.warn_of_calls(std::iter::repeat_n(&TranscriptError::AmbiguousMainAgent, output.ambiguous_count));
            self.store_links()?;
            if !output.records.is_empty() {
                return Ok(output.records.iter().map(|record| record.to_string().into_bytes()).collect());
            }
            self.acknowledge_requests()?;
        }
    }

    /// Waits for requests, or for the deadline of a deferred call.
    async fn receive_requests(&mut self) -> io::Result<Vec<PendingRequest>> {
        let deadline_ms = self.tracker.find_next_deadline_ms().unwrap_or(u64::MAX);
        let timeout = Duration::from_millis(deadline_ms.saturating_sub(get_unix_time_ms()));
        let mut requests = Vec::new();
        let received = tokio::time::timeout(timeout, self.requests.recv_many(&mut requests, MAX_CONCURRENT_REQUESTS));
        if received.await == Ok(0) {
            return Err(io::Error::other("the receiver has stopped"));
        }
        Ok(requests)
    }

    fn warn_of_calls<'c>(&mut self, causes: impl Iterator<Item = &'c TranscriptError>) {
        for cause in causes.take(MAX_WARNINGS - self.warning_count) {
            tracing::warn!("a model call is left out: {}", cause.to_string().replace(char::is_control, " "));
            self.warning_count += 1;
        }
    }

    /// Stores the deferred calls, and answers the requests of the latest batch. Call it once their records are durable.
    pub fn acknowledge_requests(&mut self) -> Result<(), OtlpError> {
        if let Some(state) = self.tracker.take_changed_state() {
            let path = self.links_path.with_file_name(STATE_FILE);
            write_atomically(&path, &(self.redact_entry)(state), Durability::PowerLoss)?;
        }
        for acknowledgement in self.unacknowledged.drain(..) {
            // The exporter may have timed out. It then sends the spans again.
            acknowledgement.send(()).ok();
        }
        Ok(())
    }

    fn store_links(&mut self) -> io::Result<()> {
        let mut lines = Vec::new();
        for link in self.tracker.take_new_links() {
            // The leading newline terminates any partial line that a crash left.
            lines.push(b'\n');
            serde_json::to_writer(&mut lines, &link)?;
        }
        if fs::metadata(&self.links_path).is_ok_and(|file| file.len() > MAX_LINKS_FILE_BYTES) {
            fs::rename(&self.links_path, self.links_path.with_extension("old.jsonl"))?;
        }
        File::options().append(true).create(true).open(&self.links_path)?.write_all(&lines)
    }
}

fn load_tracker(links_path: &Path) -> io::Result<ThreadTracker> {
    let mut tracker = ThreadTracker::default();
    for path in [links_path.with_extension("old.jsonl"), links_path.to_owned()].into_iter().filter(|path| path.exists())
    {
        for link in fs::read(path)?.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            tracker.restore_link(link);
        }
    }
    let state_path = links_path.with_file_name(STATE_FILE);
    if state_path.exists() {
        tracker.restore_state(&fs::read(state_path)?)?;
    }
    Ok(tracker)
}

/// Why a request is refused.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("send the value of {OTLP_TOKEN_VARIABLE} as `Authorization: Bearer TOKEN`")]
    Unauthorized,
    #[error("a web page may send spans only if {OTLP_TOKEN_VARIABLE} is set")]
    BrowserOrigin,
    #[error("send `application/x-protobuf` or `application/json`, uncompressed or with gzip")]
    UnsupportedType,
    #[error("the request is larger than the limit of {} MiB; export smaller batches", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("the body is not valid gzip: {0}")]
    InvalidGzip(io::Error),
    #[error(transparent)]
    InvalidBody(#[from] TranscriptError),
    #[error("the spans were not stored; send them again")]
    NotStored,
}

impl IntoResponse for RequestError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::BrowserOrigin => StatusCode::FORBIDDEN,
            Self::UnsupportedType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::InvalidGzip(_) | Self::InvalidBody(_) => StatusCode::BAD_REQUEST,
            Self::NotStored => StatusCode::SERVICE_UNAVAILABLE,
        };
        // A kept connection would go on reaching a receiver that has stopped, and not its successor.
        (status, [(header::CONNECTION, "close")], self.to_string()).into_response()
    }
}

async fn handle_export(
    State(state): State<Arc<HandlerState>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, RequestError> {
    let get_header =
        |name: header::HeaderName| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let sent_token = get_header(header::AUTHORIZATION).split_once(' ').map_or("", |(_scheme, token)| token.trim());
    match &state.token {
        Some(token) if !bool::from(token.as_bytes().ct_eq(sent_token.as_bytes())) => {
            return Err(RequestError::Unauthorized);
        }
        None if headers.contains_key(header::ORIGIN) => return Err(RequestError::BrowserOrigin),
        _ => {}
    }
    let is_json = match get_header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim() {
        "application/json" => true,
        "application/x-protobuf" => false,
        _ => return Err(RequestError::UnsupportedType),
    };
    let is_gzip = match get_header(header::CONTENT_ENCODING) {
        "gzip" => true,
        "" | "identity" => false,
        _ => return Err(RequestError::UnsupportedType),
    };
    let _permit = state.permits.acquire().await.map_err(|_| RequestError::NotStored)?;
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let body = body.map_err(|_| RequestError::NotStored)?.map_err(|_| RequestError::TooLarge)?;
    let import = state.import.clone();
    let decoded = tokio::task::spawn_blocking(move || decode_request(&body, is_json, is_gzip, &import)).await;
    let batch = decoded.map_err(|_| RequestError::NotStored)??;
    let partial_success = batch.rejections.first().map(|cause| ExportTracePartialSuccess {
        rejected_spans: batch.rejections.len() as i64,
        error_message: cause.to_string(),
    });
    let (acknowledgement, stored) = oneshot::channel();
    state.requests.send(PendingRequest { batch, acknowledgement }).await.map_err(|_| RequestError::NotStored)?;
    stored.await.map_err(|_| RequestError::NotStored)?;
    if is_json {
        let response = partial_success.map_or_else(|| json!({}), |partial| json!({"partialSuccess": partial}));
        return Ok(axum::Json(response).into_response());
    }
    let response = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    Ok(([(header::CONTENT_TYPE, "application/x-protobuf")], response).into_response())
}

fn decode_request(
    body: &[u8],
    is_json: bool,
    is_gzip: bool,
    import: &ImportSettings,
) -> Result<SpanBatch, RequestError> {
    let mut decompressed = Vec::new();
    if is_gzip {
        let mut decoder = flate2::read::MultiGzDecoder::new(body).take(MAX_BODY_BYTES as u64 + 1);
        if decoder.read_to_end(&mut decompressed).map_err(RequestError::InvalidGzip)? > MAX_BODY_BYTES {
            return Err(RequestError::TooLarge);
        }
    }
    let body = if is_gzip { &decompressed[..] } else { body };
    Ok(if is_json { SpanBatch::from_json(body, import)? } else { SpanBatch::from_protobuf(body, import)? })
}
