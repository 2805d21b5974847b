//! Parsers for the durations, token counts and costs in pipelines, TOML files and flags.

use std::time::Duration;

use forkcast_core::ErrorCode;

/// Ten years, so that computing a deadline cannot overflow the clock.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A `text` that is not a valid quantity of the expected kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("`{text:.60}` is not a duration of up to ten years; write it like 90s, 10m or 1h 30m")]
    Duration { text: String },
    #[error("`{text:.60}` is not a count of tokens; write it like 50000, 50k or 1.5M")]
    TokenCount { text: String },
    #[error("`{text:.60}` is not a cost; write US dollars like 5 or 0.25")]
    Cost { text: String },
}

impl ErrorCode for QuantityError {
    fn error_code(&self) -> &'static str {
        "invalid_input"
    }
}

/// Parses a duration such as `90s`, `10m` or `1h 30m`. A bare number is in seconds.
pub fn parse_duration(text: &str) -> Result<Duration, QuantityError> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // Lowercase first, because `humantime` parses `15M` as months.
        Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };
    duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| QuantityError::Duration { text: text.into() })
}

/// Parses a token count such as `50000`, `50_000`, `50k` or `1.5M`.
pub fn parse_tokens(text: &str) -> Result<u64, QuantityError> {
    let digits = text.trim().replace('_', "").to_lowercase();
    let parse_scaled = |suffix: char, scale: f64| {
        let count = digits.strip_suffix(suffix)?.trim_end().parse::<f64>().ok()? * scale;
        (0.0..u64::MAX as f64).contains(&count).then_some(count.round() as u64)
    };
    (digits.parse().ok())
        .or_else(|| parse_scaled('k', 1e3))
        .or_else(|| parse_scaled('m', 1e6))
        .ok_or_else(|| QuantityError::TokenCount { text: text.into() })
}

/// Parses a cost in US dollars, such as `5`, `0.25` or `$5`.
pub fn parse_cost(text: &str) -> Result<f64, QuantityError> {
    let usd = text.trim().trim_start_matches('$').parse::<f64>().ok();
    usd.filter(|usd| usd.is_finite() && *usd >= 0.0).ok_or_else(|| QuantityError::Cost { text: text.into() })
}
