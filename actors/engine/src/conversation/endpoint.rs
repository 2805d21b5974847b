//! Requests to the user's own endpoints: an `http` bot or a live tool.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use forkcast_core::{Text, expand_variables, truncate_middle};
use forkcast_llm::{compute_retry_delay, format_root_cause, is_loopback_url, parse_retry_after};
use forkcast_services::{EffectContext, Interruption};
use reqwest::{
    Client, RequestBuilder, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use serde::{Deserialize, Serialize};

use super::{bot::BotContext, cache::ConversationCache};

const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_QUOTED_BYTES: usize = 300;
const MAX_BOT_ATTEMPTS: u32 = 4;
/// Maximum number of times that one request may pause the job.
pub(super) const MAX_PAUSES: u32 = 2;

struct EndpointResponse {
    status: StatusCode,
    retry_after: Option<Duration>,
    /// `None` if the body exceeds `MAX_RESPONSE_BYTES`.
    body: Option<String>,
}

/// A header of an `http` bot or a live tool that cannot be sent.
#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("for the header `{name}`, {cause}")]
    Variable { name: String, cause: String },
    #[error("the header `{name}` has a character that HTTP forbids")]
    ForbiddenCharacter { name: String },
}

/// Converts `headers` to a `HeaderMap`, expanding environment variables in the values.
pub fn build_header_map(headers: &BTreeMap<String, String>) -> Result<HeaderMap, HeaderError> {
    let mut map = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, value) in headers {
        let value = expand_variables(value)
            .map_err(|cause| HeaderError::Variable { name: name.clone(), cause: cause.to_string() })?;
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, value) = header.ok_or_else(|| HeaderError::ForbiddenCharacter { name: name.clone() })?;
        map.insert(name, value);
    }
    Ok(map)
}

/// How a request to an `http` bot or a call of a live tool ended. The serialized names are stored data.
#[derive(Serialize, Deserialize)]
pub(super) enum EndpointOutcome {
    #[serde(rename = "Ok")]
    Answer(Text),
    /// A failure caused by the twin, such as an empty reply or arguments that the tool rejects.
    #[serde(rename = "Err")]
    Failure(Text),
    /// The response is not in the format that the twins file describes. The run is not scored.
    Unreadable(Text),
    /// An infrastructure failure that affects only this run, which is not scored.
    Unavailable(Text),
    /// An infrastructure failure after which the request is sent again.
    Retry { delay_ms: u64 },
}

/// One request and its retries.
pub(super) struct Endpoint<'a> {
    url: &'a str,
    headers: &'a BTreeMap<String, String>,
    timeout: Duration,
    kind: EndpointKind,
    /// Successful responses from this endpoint to this twin, shared by all its requests. An increase shows that the
    /// endpoint is up.
    answer_count: Arc<AtomicU64>,
    initial_answer_count: u64,
    cache: Arc<ConversationCache>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EndpointKind {
    Bot,
    /// It is never retried, because a call that appears to fail may have had its effect.
    Tool,
}

impl<'a> Endpoint<'a> {
    pub fn new(
        context: &BotContext,
        kind: EndpointKind,
        url: &'a str,
        headers: &'a BTreeMap<String, String>,
        timeout: Duration,
    ) -> Self {
        let key = format!("{} {url}", context.get_twin().name);
        let answer_count = context.cache.answer_counts.lock().entry(key).or_default().clone();
        let initial_answer_count = answer_count.load(Ordering::Relaxed);
        Self { url, headers, timeout, kind, answer_count, initial_answer_count, cache: context.cache.clone() }
    }

    /// Sends attempt number `attempt_index` as the action `name` of `scope`. No outcome contains a header's secret.
    pub async fn send_request(
        &self,
        scope: &EffectContext,
        name: &str,
        attempt_index: u32,
        body: String,
    ) -> Result<EndpointOutcome, Interruption> {
        let url = self.url;
        let headers = build_header_map(self.headers).map_err(Interruption::new_paused)?;
        let request =
            get_http_client(&self.cache, url).await?.post(url).headers(headers).timeout(self.timeout).body(body);
        let can_retry = self.kind == EndpointKind::Bot && attempt_index + 1 < MAX_BOT_ATTEMPTS;
        let response = read_response(request).await;
        let retry_after = response.as_ref().ok().and_then(|response| response.retry_after);
        let retry = compute_retry_delay(attempt_index + 1, retry_after)
            .filter(|_| can_retry)
            .map(|delay| EndpointOutcome::Retry { delay_ms: delay.as_millis() as u64 });
        let EndpointResponse { status, body, .. } = match response {
            Ok(response) => response,
            Err(_) if let Some(retry) = retry => return Ok(retry),
            Err(error) if error.is_connect() => {
                return Err(Interruption::Paused(format!(
                    "cannot reach {url}: {}. Resume when it is up",
                    format_root_cause(&error)
                )));
            }
            Err(error) => {
                return self.handle_final_failure(
                    scope,
                    name,
                    format!("{url} did not answer: {}", format_root_cause(&error)),
                );
            }
        };
        let Some(body) = body else {
            return Ok(EndpointOutcome::Unreadable(format!("{url} answered more than 4 MiB").into()));
        };
        let body = scope.get_resources().secrets.redact_text(&body);
        if status.is_success() {
            self.answer_count.fetch_add(1, Ordering::Relaxed);
            return Ok(EndpointOutcome::Answer(body.into()));
        }
        let problem = format!("{url} answered {status}: {}", truncate_middle(body.trim(), MAX_QUOTED_BYTES));
        let pause = |fix: &str| Err(Interruption::Paused(format!("{problem}. {fix}")));
        match (status.as_u16(), self.kind) {
            // These depend on what the twin sent: a history that is too long, or a tool call's arguments.
            (413, _) | (400 | 404 | 409 | 410 | 422, EndpointKind::Tool) => {
                Ok(EndpointOutcome::Failure(problem.into()))
            }
            (401 | 403, _) => pause("Check its `headers`, and resume"),
            (300..=399 | 404 | 405, _) => pause("If its `url` is wrong, correct it and start a new job"),
            _ if let Some(retry) = retry => Ok(retry),
            (429, _) => pause("Resume with less --concurrency"),
            (503, _) => pause("Resume when it is back"),
            _ => self.handle_final_failure(scope, name, problem),
        }
    }

    /// Leaves the run unscored if the endpoint has answered other requests meanwhile: the failure is then specific to
    /// this request, and resuming would not fix it.
    fn handle_final_failure(
        &self,
        scope: &EffectContext,
        name: &str,
        problem: String,
    ) -> Result<EndpointOutcome, Interruption> {
        if self.answer_count.load(Ordering::Relaxed) > self.initial_answer_count {
            return Ok(EndpointOutcome::Unavailable(problem.into()));
        }
        pause_or_skip_run(scope, name, problem)
    }
}

/// Pauses the job for an infrastructure failure of the action `name`. After `MAX_PAUSES`, leaves its run unscored.
pub(super) fn pause_or_skip_run(
    scope: &EffectContext,
    name: &str,
    problem: String,
) -> Result<EndpointOutcome, Interruption> {
    if scope.count_unfinished_starts(name) >= MAX_PAUSES {
        return Ok(EndpointOutcome::Unavailable(problem.into()));
    }
    Err(Interruption::Paused(format!("{problem}. Resume when it is back")))
}

async fn get_http_client<'a>(cache: &'a ConversationCache, url: &str) -> Result<&'a Client, Interruption> {
    let is_loopback = is_loopback_url(url);
    let build = || async {
        // A redirect would forward the headers to another host.
        let builder = Client::builder().redirect(redirect::Policy::none());
        if is_loopback { builder.no_proxy() } else { builder }.build()
    };
    let client = cache.clients[usize::from(is_loopback)].get_or_try_init(build).await;
    client.map_err(|error| Interruption::Paused(format!("cannot set up HTTP: {}", format_root_cause(&error))))
}

async fn read_response(request: RequestBuilder) -> reqwest::Result<EndpointResponse> {
    let mut response = request.send().await?;
    let status = response.status();
    let retry_after = parse_retry_after(response.headers());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Ok(EndpointResponse { status, retry_after, body: None });
        }
    }
    Ok(EndpointResponse { status, retry_after, body: Some(String::from_utf8_lossy(&body).into()) })
}
