//! The retry policy for HTTP requests: the delay that the server requests, or else exponential backoff with jitter.
//! Callers decide how many attempts to make.

use std::time::Duration;

use forkcast_core::CallError;
use reqwest::header::HeaderMap;
use serde_json::Value;

const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
/// A server that requests a longer delay is treated as unavailable.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
/// Bounds a parsed delay, so that adding it to an instant cannot overflow.
const MAX_PARSED_DELAY: Duration = Duration::from_secs(3600);

/// Returns the delay before the next attempt, after `failure_count` consecutive failures (1 after the first attempt).
/// Returns `None` if `retry_after`, the delay that the server requested, is too long to wait for.
pub fn compute_retry_delay(failure_count: u32, retry_after: Option<Duration>) -> Option<Duration> {
    if let Some(delay) = retry_after {
        return (delay <= MAX_RETRY_DELAY).then_some(delay);
    }
    let multiplier = 2u32.saturating_pow(failure_count.saturating_sub(1));
    let jitter = rand::random_range(0.75..1.25);
    Some((INITIAL_BACKOFF * multiplier).mul_f64(jitter).min(MAX_RETRY_DELAY))
}

/// Returns how long every caller of an endpoint waits after a rate limit that requested the delay `retry_after`.
pub fn compute_rate_limit_delay(retry_after: Option<Duration>) -> Duration {
    retry_after.unwrap_or(INITIAL_BACKOFF).min(MAX_RETRY_DELAY)
}

/// Returns the delay that the provider requested with `error`.
pub fn get_retry_after(error: &CallError) -> Option<Duration> {
    match error {
        CallError::RateLimited { retry_after, .. } | CallError::Unavailable { retry_after, .. } => *retry_after,
        _ => None,
    }
}

/// Parses the header `retry-after-ms`, or else `Retry-After`, which holds seconds or a date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let get_header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    if let Some(milliseconds) = get_header("retry-after-ms").and_then(|text| text.parse::<f64>().ok()) {
        return convert_to_delay(milliseconds / 1000.0);
    }
    let text = get_header("retry-after")?;
    if let Ok(seconds) = text.parse() {
        return convert_to_delay(seconds);
    }
    let retry_time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    convert_to_delay(retry_time.duration_since(jiff::Timestamp::now()).as_secs_f64())
}

/// Parses the delay in a provider's `error` object: Gemini's `retryDelay`, or the message that OpenAI sends inside a
/// stream.
pub(crate) fn parse_delay_in_error(error: &Value) -> Option<Duration> {
    let parse_duration = |text: &str| text.parse::<jiff::SignedDuration>().ok();
    let mut details = error["details"].as_array().into_iter().flatten();
    let duration = details.find_map(|detail| parse_duration(detail["retryDelay"].as_str()?)).or_else(|| {
        let (_, rest) = error["message"].as_str()?.split_once("try again in ")?;
        parse_duration(rest.split(' ').next()?.trim_end_matches('.'))
    })?;
    convert_to_delay(duration.as_secs_f64())
}

/// Returns `None` if `seconds` is negative or not finite.
fn convert_to_delay(seconds: f64) -> Option<Duration> {
    Some(Duration::try_from_secs_f64(seconds).ok()?.min(MAX_PARSED_DELAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_with_jitter_up_to_the_maximum() {
        for (failure_count, expected_ms) in [(1, 250), (2, 500), (6, 8000)] {
            let delays: Vec<u128> =
                (0..100).map(|_| compute_retry_delay(failure_count, None).unwrap().as_millis()).collect();
            assert!(delays.iter().all(|delay| (expected_ms * 3 / 4..=expected_ms * 5 / 4).contains(delay)));
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
        assert_eq!(compute_retry_delay(u32::MAX, None), Some(MAX_RETRY_DELAY));
    }

    #[test]
    fn requested_delay_is_used_exactly_unless_it_exceeds_the_maximum() {
        for delay in [Duration::ZERO, MAX_RETRY_DELAY] {
            assert_eq!(compute_retry_delay(5, Some(delay)), Some(delay));
        }
        let excessive_delay = Some(MAX_RETRY_DELAY + Duration::from_secs(1));
        assert_eq!(compute_retry_delay(1, excessive_delay), None);
        assert_eq!(compute_rate_limit_delay(excessive_delay), MAX_RETRY_DELAY);
    }
}
