//! Formats scores, costs, durations and excerpts for the terminal and the pages.

use std::borrow::Cow;

use forkcast_analysis::{Comparison, TwinSummary};
use forkcast_tools::Secrets;

/// Values closer than this are equal but for floating-point error.
const SCORE_EPSILON: f64 = 1e-9;
const MAX_SCORE_DECIMALS: usize = 9;

/// The number of decimals for scores that are shown together.
#[derive(Clone, Copy)]
pub struct ScoreFormat {
    decimals: usize,
}

impl ScoreFormat {
    /// Uses two decimals, none from 100 up, and two significant digits below 0.01. Adds decimals until no two different
    /// `values` print alike.
    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        values.dedup_by(|next, previous| *next - *previous < SCORE_EPSILON);
        let magnitudes = values.iter().map(|value| value.abs()).filter(|magnitude| *magnitude >= SCORE_EPSILON);
        let min_decimals = match magnitudes.reduce(f64::min) {
            Some(100.0..) => 0,
            Some(smallest @ ..0.01) => (1.0 - smallest.log10().floor()) as usize,
            _ => 2,
        };
        let is_distinguishing = |format: &Self| {
            values.array_windows().all(|[lower, higher]| format.format_value(*lower) != format.format_value(*higher))
        };
        let mut formats = (min_decimals..MAX_SCORE_DECIMALS).map(|decimals| Self { decimals });
        formats.find(is_distinguishing).unwrap_or(Self { decimals: MAX_SCORE_DECIMALS })
    }

    /// The format for the means of the score `name` in `twins`.
    pub fn from_means<'a>(twins: impl IntoIterator<Item = &'a TwinSummary>, name: &str) -> Self {
        let summaries = twins.into_iter().flat_map(|twin| &twin.scores);
        Self::from_values(summaries.filter(|summary| summary.score == name).map(|summary| summary.mean))
    }

    /// The format for the difference in `row` and its interval.
    pub fn from_comparison(row: &Comparison) -> Self {
        let [low, high] = row.get_clamped_interval();
        Self::from_values([row.difference.abs().max(high - low)])
    }

    /// Formats `value`, with a sign only if it is negative.
    pub fn format_value(self, value: f64) -> String {
        format!("{value:.*}", self.decimals)
    }

    /// Formats `value` with its sign.
    pub fn format_signed(self, value: f64) -> String {
        format!("{value:+.*}", self.decimals)
    }
}

/// Formats a cost in US dollars. `None` is an unknown cost.
pub fn format_cost(usd: Option<f64>) -> String {
    match usd {
        None => "unknown".into(),
        Some(usd) if usd == 0.0 || usd >= 1.0 => format!("${usd:.2}"),
        // Three significant digits, since one run may cost a hundredth of a cent.
        Some(usd) => format!("${usd:.*}", (2.0 - usd.log10().floor()) as usize),
    }
}

/// Formats a duration in the unit that suits its magnitude.
pub fn format_duration(milliseconds: u64) -> String {
    match milliseconds {
        0..1000 => format!("{milliseconds} ms"),
        1000..120_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        _ => humantime::format_duration(std::time::Duration::from_secs(milliseconds / 1000)).to_string(),
    }
}

/// Returns the first line of `text`, redacted and truncated to `max_chars` characters.
pub fn truncate_line(text: &str, max_chars: usize) -> String {
    // Redact first: a truncated credential might no longer match.
    let text = redact_output(text.trim());
    let start: String = text.chars().take_while(|character| *character != '\n').take(max_chars).collect();
    if start.len() < text.len() { start + "…" } else { start }
}

/// `text` without secrets and well-known credential formats, since terminal output ends up in CI logs.
pub fn redact_output(text: &str) -> Cow<'_, str> {
    Secrets::from_environment().redact_shared_text(text)
}
