//! The likely spending of a job. Its input is estimated from the prompts and cases. What models write and how often
//! they loop cannot be known before they run, so the constants here are assumptions, which a pilot replaces.

use std::ops::{AddAssign, Mul};

use forkcast_analysis::format_count;
use forkcast_core::Usage;
use forkcast_journal::Fork;
use serde::Serialize;

use super::{measure_input_bytes, spend_bound::ModelCaller};

/// A node's reply, unless it must equal the case's `expected`.
pub(super) const REPLY_TOKENS: u64 = 300;
/// A bot's reply in a conversation.
pub(super) const CHAT_REPLY_TOKENS: u64 = 100;
/// The reply of a judge, a critic or a simulated user.
pub(super) const SHORT_REPLY_TOKENS: u64 = 50;
/// The calls of a node with tools, and what each adds to the next one's input.
pub(super) const AGENT_TURN_COUNT: u64 = 5;
pub(super) const AGENT_TURN_TOKENS: u64 = 800;
/// The exchanges of a conversation, unless `max_exchanges` is lower.
pub(super) const EXCHANGE_COUNT: u64 = 4;
pub(super) const PASSAGE_TOKENS: u64 = 200;
/// The built-in text in a request of each role, and around a quoted reply.
pub(super) const JUDGE_PROMPT_TOKENS: u64 = 100;
pub(super) const CRITIC_PROMPT_TOKENS: u64 = 100;
pub(super) const SIMULATOR_PROMPT_TOKENS: u64 = 250;
pub(super) const STAGE_HEADING_TOKENS: u64 = 25;
/// The role markers of a request to a hosted API.
const FRAMING_TOKENS: u64 = 8;
/// The chat template of an open model may also add a system prompt of its own.
const TEMPLATE_FRAMING_TOKENS: u64 = 20;
/// The number of runs that are estimated one by one, unless that leaves fewer than `MIN_STRATUM_COUNT` forks.
const MAX_ESTIMATED_RUNS: usize = 400;
const MIN_STRATUM_COUNT: usize = 4;

/// A realistic estimate of spending, as opposed to a bound.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(into = "ExpectedSpendReport")]
pub struct ExpectedSpend {
    pub turns: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub total_tokens: u64,
    /// `None` if a price is unknown.
    pub cost_usd: Option<f64>,
    /// After a pilot: the bounds of the prediction interval of `cost_usd`.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// A program that has no recording makes calls that the counts do not include.
    pub has_unknown_calls: bool,
}

/// The serialized form of [`ExpectedSpend`], in which an unknown count is `None`.
#[derive(Serialize)]
struct ExpectedSpendReport {
    turns: Option<u64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    low: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    high: Option<f64>,
}

impl From<ExpectedSpend> for ExpectedSpendReport {
    fn from(spend: ExpectedSpend) -> Self {
        let keep_known = |count: u64| (!spend.has_unknown_calls).then_some(count);
        Self {
            turns: keep_known(spend.turns),
            input_tokens: keep_known(spend.input_tokens),
            output_tokens: keep_known(spend.output_tokens),
            total_tokens: keep_known(spend.total_tokens),
            cost_usd: spend.cost_usd,
            low: spend.low,
            high: spend.high,
        }
    }
}

impl Default for ExpectedSpend {
    fn default() -> Self {
        Self::from_tokens(0, 0, 0, Some(0.0))
    }
}

impl ExpectedSpend {
    pub(super) fn from_tokens(turns: u64, input_tokens: u64, output_tokens: u64, cost_usd: Option<f64>) -> Self {
        let total_tokens = input_tokens.saturating_add(output_tokens);
        Self {
            turns,
            input_tokens,
            output_tokens,
            total_tokens,
            cost_usd,
            low: None,
            high: None,
            has_unknown_calls: false,
        }
    }

    /// Describes the calls and tokens, as in `12 calls, 3,400 tokens`.
    pub fn describe_calls(&self) -> String {
        if self.has_unknown_calls {
            return "the program's calls are unknown until it runs".into();
        }
        format!("{}, {}", format_count(self.turns, "call"), format_count(self.total_tokens, "token"))
    }
}

impl AddAssign for ExpectedSpend {
    fn add_assign(&mut self, other: Self) {
        let sum = Self::from_tokens(
            self.turns.saturating_add(other.turns),
            self.input_tokens.saturating_add(other.input_tokens),
            self.output_tokens.saturating_add(other.output_tokens),
            self.cost_usd.zip(other.cost_usd).map(|(first, second)| first + second),
        );
        *self = Self { has_unknown_calls: self.has_unknown_calls || other.has_unknown_calls, ..sum };
    }
}

impl Mul<u64> for ExpectedSpend {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        let product = Self::from_tokens(
            self.turns.saturating_mul(count),
            self.input_tokens.saturating_mul(count),
            self.output_tokens.saturating_mul(count),
            if count == 0 { Some(0.0) } else { self.cost_usd.map(|usd| usd * count as f64) },
        );
        Self { has_unknown_calls: self.has_unknown_calls && count > 0, ..product }
    }
}

impl ModelCaller {
    /// Returns the spending of one call whose texts have `text_tokens`, and whose reply has `reply_tokens` unless the
    /// output limit is lower.
    pub fn estimate_expected_call(&self, text_tokens: u64, reply_tokens: u64) -> ExpectedSpend {
        if self.model.is_program() {
            return ExpectedSpend::from_tokens(1, 0, 0, None);
        }
        let is_hosted = matches!(&*self.model.provider, "openai" | "anthropic" | "gemini");
        let input = text_tokens + if is_hosted { FRAMING_TOKENS } else { TEMPLATE_FRAMING_TOKENS };
        let output = reply_tokens.min(self.output_tokens);
        let cost_usd = self.model.facts.compute_cost_usd(&Usage { input, output, ..Usage::default() });
        ExpectedSpend::from_tokens(1, input, output, cost_usd)
    }
}

/// Divides `forks` into strata by input size. Returns the fork that is closest to each stratum's mean size, with the
/// stratum's number of forks.
pub(super) fn select_representative_forks(forks: &[Fork], twin_count: usize) -> Vec<(&Fork, u64)> {
    let mut sized_forks = Vec::from_iter(forks.iter().map(|fork| (measure_input_bytes(fork), fork)));
    sized_forks.sort_by_key(|(size, _)| *size);
    let stratum_count = (MAX_ESTIMATED_RUNS / twin_count.max(1)).max(MIN_STRATUM_COUNT);
    let mut representatives = Vec::new();
    let max_stratum_length = forks.len().div_ceil(stratum_count).max(1);
    // A stratum's sizes lie within a factor of 2, so that short cases never represent a rare long one.
    let size_classes = sized_forks.chunk_by(|first, second| first.0.checked_ilog2() == second.0.checked_ilog2());
    for stratum in size_classes.flat_map(|size_class| size_class.chunks(max_stratum_length)) {
        let mean_size = stratum.iter().map(|(size, _)| size).sum::<usize>() / stratum.len();
        let closest = stratum.iter().min_by_key(|(size, _)| size.abs_diff(mean_size));
        representatives.extend(closest.map(|(_, fork)| (*fork, stratum.len() as u64)));
    }
    representatives
}
