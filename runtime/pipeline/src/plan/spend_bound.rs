//! Upper bounds on spending. Input is counted as the budget reserves it: a token for each byte.

use std::{iter::Sum, ops::Add, sync::Arc};

use forkcast_core::{CallSettings, Caps};
use forkcast_journal::CallRole;
use schemars::JsonSchema;
use serde::Serialize;

use super::RunEstimate;
use crate::{config::JobConfig, model_info::ModelInfo};

/// An upper bound on the built-in prompt text added to one call's input.
const MAX_BUILT_IN_PROMPT_BYTES: u64 = 1024;
/// For a reply that another model is shown, whose tokenizer may differ.
const BYTES_PER_TOKEN: u64 = 4;

/// An upper bound on spending. A field is `None` if only a cap bounds it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SpendBound {
    pub turns: Option<u64>,
    pub total_tokens: Option<u64>,
    /// Also `None` unless `is_priced`.
    pub cost_usd: Option<f64>,
    pub is_priced: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SpendEstimate {
    /// The shortest path through the pipeline, with one call per model node and each reply at its output limit.
    pub one_pass: SpendBound,
    /// The bound with every loop, round, retry and tool turn at its limit.
    pub worst_case: SpendBound,
}

impl SpendBound {
    pub(super) const UNBOUNDED: Self = Self { turns: None, total_tokens: None, cost_usd: None, is_priced: true };
    pub(super) const UNPRICED: Self = Self { turns: Some(0), total_tokens: Some(0), cost_usd: None, is_priced: false };

    pub(super) fn multiply_by_count(self, count: u64) -> Self {
        if count == 0 {
            return Self::default();
        }
        Self {
            turns: self.turns.and_then(|turns| turns.checked_mul(count)),
            total_tokens: self.total_tokens.and_then(|tokens| tokens.checked_mul(count)),
            cost_usd: self.cost_usd.map(|usd| usd * count as f64),
            ..self
        }
    }

    pub(super) fn clamp_to_caps(self, caps: Caps) -> Self {
        let min_bound = |bound: Option<u64>, cap| bound.into_iter().chain(cap).min();
        Self {
            turns: min_bound(self.turns, caps.turns),
            total_tokens: min_bound(self.total_tokens, caps.tokens),
            cost_usd: self.cost_usd.into_iter().chain(caps.cost_usd).reduce(f64::min).filter(|_| self.is_priced),
            ..self
        }
    }
}

impl Default for SpendBound {
    fn default() -> Self {
        Self { turns: Some(0), total_tokens: Some(0), cost_usd: Some(0.0), is_priced: true }
    }
}

impl Add for SpendBound {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let add_bounds = |a: Option<u64>, b: Option<u64>| a?.checked_add(b?);
        Self {
            turns: add_bounds(self.turns, other.turns),
            total_tokens: add_bounds(self.total_tokens, other.total_tokens),
            cost_usd: self.cost_usd.zip(other.cost_usd).map(|(a, b)| a + b),
            is_priced: self.is_priced && other.is_priced,
        }
    }
}

impl SpendEstimate {
    /// Multiplies `one_pass` and `worst_case` by their respective counts.
    pub(super) fn multiply_by_count(self, [one_pass_count, worst_case_count]: [u64; 2]) -> Self {
        Self {
            one_pass: self.one_pass.multiply_by_count(one_pass_count),
            worst_case: self.worst_case.multiply_by_count(worst_case_count),
        }
    }

    pub(super) fn clamp_to_caps(self, caps: Caps) -> Self {
        Self { one_pass: self.one_pass.clamp_to_caps(caps), worst_case: self.worst_case.clamp_to_caps(caps) }
    }
}

impl Add for SpendEstimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { one_pass: self.one_pass + other.one_pass, worst_case: self.worst_case + other.worst_case }
    }
}

impl Sum for SpendEstimate {
    fn sum<I: Iterator<Item = Self>>(estimates: I) -> Self {
        estimates.fold(Self::default(), Add::add)
    }
}

/// A node, judge or simulator that calls one model with one output limit.
pub(super) struct ModelCaller {
    pub model: Arc<ModelInfo>,
    pub output_tokens: u64,
    /// The most input tokens that `schema` adds to each call, or 0 without one.
    pub schema_tokens: u64,
}

impl ModelCaller {
    /// Also adds the model's name to `estimate.models`. The name is empty if no model is configured.
    pub fn new(config: &JobConfig, settings: CallSettings, role: CallRole, estimate: &mut RunEstimate) -> Self {
        let name = settings.model.clone().unwrap_or_default();
        let model = config.get_model(&name);
        if !estimate.models.contains(&name) {
            estimate.models.push(name.clone());
        }
        let schema_request = forkcast_core::Request { schema: settings.schema.clone(), ..Default::default() };
        let schema_tokens = schema_request.compute_format_token_bound();
        Self { schema_tokens, output_tokens: config.get_output_limit(&model, &settings, role).tokens.into(), model }
    }

    pub fn estimate_quoted_tokens(&self) -> u64 {
        self.output_tokens * BYTES_PER_TOKEN
    }

    /// Returns the bound for `turns` calls. `input_tokens` is per call; `None` means that only the model's context
    /// window limits it.
    pub fn estimate_calls(&self, turns: u64, input_tokens: Option<u64>) -> SpendBound {
        if self.model.is_program() {
            return SpendBound { turns: Some(turns), ..SpendBound::UNPRICED };
        }
        let prompt_tokens =
            input_tokens.map(|tokens| tokens.saturating_add(MAX_BUILT_IN_PROMPT_BYTES + self.schema_tokens));
        let input = prompt_tokens.into_iter().chain(self.model.get_context_window()).min();
        let call = SpendBound {
            turns: Some(1),
            total_tokens: input.map(|input| input.saturating_add(self.output_tokens)),
            cost_usd: input.and_then(|input| self.model.facts.compute_max_cost_usd(input, self.output_tokens)),
            is_priced: self.model.is_priced(),
        };
        call.multiply_by_count(turns)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct BudgetReport {
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    pub turns: Option<u64>,
    /// In seconds.
    pub time: Option<f64>,
}

impl From<Caps> for BudgetReport {
    fn from(caps: Caps) -> Self {
        Self {
            tokens: caps.tokens,
            cost: caps.cost_usd,
            turns: caps.turns,
            time: caps.time.map(|time| time.as_secs_f64()),
        }
    }
}
