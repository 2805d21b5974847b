//! A minimal server for benchmarks. It neither validates nor records requests.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use tokio::runtime::Runtime;

use crate::{
    delivery::DeliveryMode, estimate_tokens, listen, mock_response::ReplyContent, render::ResponseRenderer,
    request::Protocol, stats::ServerCounters,
};

const WORDS: [&str; 8] = ["fork ", "twin ", "run ", "model ", "answer ", "the ", "of ", "score "];

/// A server that responds to every request after `delay`, with `reply_bytes` bytes of text.
pub struct BenchmarkServer {
    pub delay: Duration,
    pub reply_bytes: usize,
}

/// The only fields of a request body that the server parses.
#[derive(Deserialize)]
struct RequestSummary {
    #[serde(default)]
    model: String,
    #[serde(default)]
    stream: bool,
    #[serde(alias = "max_completion_tokens", alias = "max_output_tokens", alias = "maxOutputTokens")]
    max_tokens: Option<u64>,
    #[serde(rename = "generationConfig")]
    generation: Option<Box<RequestSummary>>,
}

impl BenchmarkServer {
    /// Serves on `port` for as long as `runtime` runs, and returns the base URL.
    pub fn serve_requests(self, runtime: &Runtime, port: u16) -> io::Result<String> {
        let stats = get(async |State(state): State<Arc<(Self, ServerCounters)>>| Json(state.1.get_stats()));
        let routes = Router::new().route("/stats", stats.clone()).route("/v1/stats", stats).fallback(handle_request);
        listen::serve_routes(runtime, port, routes.with_state(Arc::new((self, ServerCounters::default()))))
    }
}

async fn handle_request(
    State(state): State<Arc<(BenchmarkServer, ServerCounters)>>,
    uri: Uri,
    body: Bytes,
) -> Response {
    let (benchmark, counters) = &*state;
    let Some(protocol) = Protocol::from_path(uri.path()) else { return StatusCode::NOT_FOUND.into_response() };
    let in_flight = counters.begin_request();
    let summary: RequestSummary = match serde_json::from_slice(&body) {
        Ok(summary) => summary,
        Err(error) => {
            counters.record_rejection();
            return (StatusCode::BAD_REQUEST, error.to_string()).into_response();
        }
    };
    let input_tokens = estimate_tokens(body.len());
    drop(body);

    let limit = summary.max_tokens.or(summary.generation.and_then(|generation| generation.max_tokens));
    let content =
        ReplyContent { text: generate_text(in_flight.index, benchmark.reply_bytes), ..ReplyContent::default() }
            .truncate_to_limit(limit);
    counters.record_tokens(input_tokens, content.count_tokens());
    if !benchmark.delay.is_zero() {
        tokio::time::sleep(benchmark.delay).await;
    }
    let is_streamed = summary.stream || uri.path().ends_with(":streamGenerateContent");
    let delivery = if is_streamed { DeliveryMode::Stream } else { DeliveryMode::Json };
    let usage = Some((input_tokens, content.count_tokens()));
    ResponseRenderer { protocol, index: in_flight.index, model: &summary.model, content: &content, usage }
        .render_response(delivery)
}

/// Generates `byte_count` bytes of text, deterministic for each `index` and distinct between indexes.
fn generate_text(index: u64, byte_count: usize) -> String {
    let mut text = format!("{index} ");
    let mut state = index;
    while text.len() < byte_count {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        text.push_str(WORDS[(state >> 61) as usize]);
    }
    text.truncate(byte_count);
    text
}
