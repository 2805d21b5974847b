//! Builds call errors whose messages state the cause and the fix.

use std::{error::Error, io};

use forkcast_core::CallError;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::{
    classify,
    classify::{ProviderErrorKind, classify_error},
    provider::ProviderConfig,
    retry::{parse_delay_in_error, parse_retry_after},
};

const MAX_QUOTED_CHARS: usize = 600;
/// A shorter key is a placeholder such as `x`, and redacting it would corrupt the surrounding text.
const MIN_SECRET_BYTES: usize = 4;
/// A gateway forwarded the request and got no usable response, so the model may have run. The last two are Cloudflare's.
const GATEWAY_STATUSES: [u16; 4] = [502, 504, 520, 524];
/// `ENFILE` and `EMFILE`.
const FILE_LIMIT_ERRNOS: [i32; 2] = [23, 24];

/// Builds the errors of one call.
pub(crate) struct CallErrorBuilder<'a> {
    pub provider: &'a ProviderConfig,
    /// `provider/model`.
    pub model: &'a str,
}

impl CallErrorBuilder<'_> {
    /// Builds the error for a response with a non-success `status`.
    pub fn build_status_error(&self, status: u16, headers: &HeaderMap, body: &[u8]) -> CallError {
        let body = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body)));
        let body = body.get(0).unwrap_or(&body);
        self.build_server_error(Some(status), headers, body.get("error").unwrap_or(body))
    }

    /// Builds the error for an `error` object inside a successful response. If `has_started`, the call may have been
    /// billed.
    pub fn build_in_band_error(&self, error: &Value, has_started: bool) -> CallError {
        match self.build_server_error(None, &HeaderMap::new(), error) {
            CallError::RateLimited { cause, .. } | CallError::Unavailable { cause, .. } if has_started => {
                CallError::Interrupted(cause)
            }
            other => other,
        }
    }

    fn build_server_error(&self, status: Option<u16>, headers: &HeaderMap, error: &Value) -> CallError {
        let description = status.map_or("reported an error".into(), |status| format!("answered HTTP {status}"));
        let cause =
            format!("{} {description}: {}", self.model, self.sanitize_message(&classify::extract_error_message(error)));
        let cause = cause.trim_end_matches([':', ' ', '.']).to_owned();
        let name = &self.provider.name;
        let retry_after = parse_retry_after(headers).or_else(|| parse_delay_in_error(error));
        match classify_error(status, headers, error) {
            ProviderErrorKind::RateLimited => CallError::RateLimited { cause, retry_after },
            ProviderErrorKind::Unavailable if status.is_some_and(|status| GATEWAY_STATUSES.contains(&status)) => {
                CallError::Interrupted(cause)
            }
            ProviderErrorKind::Unavailable => CallError::Unavailable { cause, retry_after },
            ProviderErrorKind::Unauthorized => {
                CallError::Blocked(format!("{cause}. {}", self.provider.format_credential_advice()))
            }
            ProviderErrorKind::QuotaExhausted => {
                CallError::Blocked(format!("{cause}. Add credit or raise the limit with the provider"))
            }
            ProviderErrorKind::ExceedsRateLimit => CallError::Blocked(format!(
                "{cause}. No wait would help: raise the limit with the provider, or lower `max_output_tokens`"
            )),
            ProviderErrorKind::AccountProblem => {
                CallError::Blocked(format!("{cause}. Check your account and the provider's status"))
            }
            ProviderErrorKind::NotFound => CallError::Blocked(format!(
                "{cause}. Check the model's name, and that {} is the API's base URL",
                self.provider.format_address()
            )),
            ProviderErrorKind::Redirect => CallError::Blocked(format!(
                "{cause}. Redirects are not followed, to keep keys safe: if you trust {}, set base_url of \
                 [providers.{name}] to match",
                self.sanitize_message(
                    headers.get("location").and_then(|to| to.to_str().ok()).unwrap_or("the new address")
                )
            )),
            ProviderErrorKind::TooLong => CallError::TooLong(format!(
                "{cause}. Send less, lower `max_output_tokens`, or use a model with a larger window"
            )),
            ProviderErrorKind::BadSetting => CallError::BadSetting(format!(
                "{cause}. This model does not take one of its settings (`temperature`, `reasoning_effort`, \
                 `max_output_tokens`) or tools (`tools=\"none\"`): change that, and start the job again"
            )),
            ProviderErrorKind::OutputLimit => CallError::OutputLimit(format!(
                "{cause}. Lower `max_output_tokens`, or set max_tokens_field of [providers.{name}], and start the job again"
            )),
            ProviderErrorKind::Rejected => CallError::ContentPolicy(cause),
            ProviderErrorKind::BadRequest => CallError::BadRequest(cause),
        }
    }

    /// Builds the error for a connection failure, before or after the request was sent.
    pub fn build_transport_error(&self, error: reqwest::Error) -> CallError {
        let error = error.without_url();
        let chain = || std::iter::successors(Some(&error as &(dyn Error + 'static)), |&error| error.source());
        let root_cause = self.sanitize_message(&format_root_cause(&error));
        let is_file_limit_reached = chain()
            .filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
            .any(|code| FILE_LIMIT_ERRNOS.contains(&code));
        let ProviderConfig { name, idle_timeout, .. } = self.provider;
        if root_cause.starts_with("invalid peer certificate") {
            CallError::Blocked(format!(
                "cannot trust {} at {}: {root_cause}. If a private authority signed it, name that one's certificate \
                 in SSL_CERT_FILE",
                self.model,
                self.provider.format_address()
            ))
        } else if error.is_connect() {
            let fix = match is_file_limit_reached {
                true => format!(
                    "Each call in flight needs an open file: raise the limit with `ulimit -n`, or lower \
                     max_concurrency of [providers.{name}]"
                ),
                false => "Check that the server is running and that this is its address".into(),
            };
            let cause =
                format!("cannot reach {} at {}: {root_cause}. {fix}", self.model, self.provider.format_address());
            CallError::Unavailable { cause, retry_after: None }
        } else if error.is_timeout() {
            let seconds = idle_timeout.as_secs_f64();
            self.build_interrupted_error(&format!(
                "was silent for {seconds} s. If it needs longer, raise timeout of [providers.{name}]"
            ))
        } else {
            self.build_interrupted_error(&format!("broke off its reply: {root_cause}"))
        }
    }

    /// Formats the message for a successful response that is not in this API's format.
    pub fn format_unreadable_reply(&self, cause: &str) -> String {
        let (cause, name) = (self.sanitize_message(cause), &self.provider.name);
        format!("{} sent an unreadable reply ({cause}). Check api and base_url of [providers.{name}]", self.model)
    }

    pub fn build_interrupted_error(&self, description: &str) -> CallError {
        CallError::Interrupted(format!("{} {description}", self.model))
    }

    /// Reduces a server's `message` to one short line and redacts the API key, which servers often echo.
    fn sanitize_message(&self, message: &str) -> String {
        let message = match &self.provider.key {
            Some(key) if key.secret.len() >= MIN_SECRET_BYTES => message.replace(&key.secret, "[key]"),
            _ => message.to_owned(),
        };
        let message = self.provider.redact_credentials(&message, "[key]");
        let characters = message.trim().chars().map(|character| if character.is_control() { ' ' } else { character });
        characters.take(MAX_QUOTED_CHARS).collect()
    }
}

/// Returns the message of the innermost source of `error`, which is the only informative one.
pub fn format_root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), format_root_cause)
}
