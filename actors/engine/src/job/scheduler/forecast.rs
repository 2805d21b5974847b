//! Forecasts whether one more fork can finish within the job's caps. A partly run fork costs money and yields no
//! comparison.

use std::sync::Arc;

use forkcast_core::Caps;
use forkcast_journal::{Fork, Spend};
use forkcast_pipeline::{JobConfig, plan};
use forkcast_services::JobProgress;

/// Scales down a plan's estimate, which assumes that every reply reaches its output limit.
const TYPICAL_TOKENS_PER_TURN: f64 = 2000.0;

/// An unfinished fork is assumed to cost `.0 + .1 / finished_forks` times the mean of the finished ones, because the
/// first to finish are the cheapest and a small sample is unreliable.
const SAFETY_FACTOR: (f64, f64) = (1.5, 6.0);

/// Turns, tokens and USD.
type UsageVector = [f64; 3];

pub(super) struct CostForecast {
    caps: [Option<f64>; 3],
    /// Estimated usage of each unfinished fork.
    per_fork: UsageVector,
    finished_forks: usize,
    /// Usage of the finished forks and of work that belongs to no run.
    paid: UsageVector,
}

impl CostForecast {
    pub fn new(config: &Arc<JobConfig>, first: &Fork) -> Self {
        let Caps { turns, tokens, cost_usd, .. } = config.spec.budget.caps;
        let pass = plan::estimate_one_pass(config, first);
        let [pass_turns, pass_tokens] = [pass.turns, pass.total_tokens].map(|count| count.unwrap_or(0) as f64);
        let typical_fraction = (pass_turns * TYPICAL_TOKENS_PER_TURN / pass_tokens).min(1.0);
        let estimate = [pass_turns, pass_tokens * typical_fraction, pass.cost_usd.unwrap_or(0.0) * typical_fraction];
        Self {
            caps: [turns.map(|cap| cap as f64), tokens.map(|cap| cap as f64), cost_usd],
            per_fork: estimate.map(|amount| amount * f64::from(config.spec.twins.repeats)),
            finished_forks: 0,
            paid: UsageVector::default(),
        }
    }

    pub fn update_estimate(&mut self, progress: &JobProgress) {
        let (forks, paid) = progress.finished_forks;
        if forks > 0 {
            let safety_factor = SAFETY_FACTOR.0 + SAFETY_FACTOR.1 / forks as f64;
            self.per_fork = to_usage_vector(paid).map(|amount| safety_factor * amount / forks as f64);
        }
        (self.finished_forks, self.paid) = (forks, to_usage_vector(paid + progress.overhead));
    }

    /// Whether `forks` forks in total, including the finished ones, fit the caps.
    pub fn has_budget_for(&self, forks: u32) -> bool {
        let unfinished = f64::from(forks) - self.finished_forks as f64;
        let total = |kind: usize| self.paid[kind] + self.per_fork[kind] * unfinished;
        self.caps.iter().enumerate().all(|(kind, cap)| cap.is_none_or(|cap| total(kind) <= cap))
    }
}

fn to_usage_vector(spend: Spend) -> UsageVector {
    [spend.turns as f64, spend.get_total_tokens() as f64, spend.nano_usd as f64 / Spend::to_nano_usd(1.0) as f64]
}
