//! Spending as the result object shows it.

use std::collections::BTreeMap;

use forkcast_config::TwinConfig;
use forkcast_journal::{CallRole, JobState, RunEntry, Spend};
use schemars::JsonSchema;
use serde::Serialize;

/// Model calls, tokens and cost.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct UsageReport {
    pub turns: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub total_tokens: u64,
    /// The part of the input that the provider read from its cache.
    pub cached_tokens: u64,
    /// `None` where a price is unknown.
    pub cost_usd: Option<f64>,
}

impl From<Spend> for UsageReport {
    fn from(spend: Spend) -> Self {
        let Spend { turns, input_tokens, output_tokens, cached_tokens, .. } = spend;
        Self {
            turns,
            input_tokens,
            output_tokens,
            total_tokens: spend.get_total_tokens(),
            cached_tokens,
            cost_usd: spend.get_cost_usd(),
        }
    }
}

/// What the job has been charged against its caps.
#[derive(Serialize, JsonSchema)]
pub struct SpendingReport {
    #[serde(flatten)]
    pub total: UsageReport,
    /// The part of the total that providers reported.
    pub known: UsageReport,
    /// The rest: reservations for calls whose usage is unknown.
    pub in_doubt: UsageReport,
}

impl SpendingReport {
    /// `total` includes `in_doubt`.
    pub fn new(total: Spend, in_doubt: Spend) -> Self {
        let mut known = total;
        known -= in_doubt;
        Self { total: total.into(), known: known.into(), in_doubt: in_doubt.into() }
    }
}

/// What the job paid.
#[derive(Serialize, JsonSchema)]
pub struct JobUsage {
    #[serde(flatten)]
    pub spending: SpendingReport,
    /// What providers billed beyond the calls' reservations. `turns` counts those calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overrun: Option<UsageReport>,
    pub working_ms: u64,
}

impl JobUsage {
    pub(super) fn from_state(state: &JobState, is_live: bool, working_ms: u64) -> Self {
        let abandoned = if is_live { Spend::default() } else { state.reserved };
        Self {
            spending: SpendingReport::new(state.paid + abandoned, state.in_doubt + abandoned),
            overrun: (state.overrun.excess.turns > 0).then(|| state.overrun.excess.into()),
            working_ms,
        }
    }
}

/// What the run would have cost alone, from its fork point.
#[derive(Serialize, JsonSchema)]
pub struct RunUsage {
    #[serde(flatten)]
    pub total: UsageReport,
    pub by_role: BTreeMap<CallRole, UsageReport>,
    /// Without the simulator and the judge: what comparisons use.
    #[serde(skip)]
    pub under_test: UsageReport,
}

impl RunUsage {
    pub(super) fn from_entry(entry: &RunEntry, twin: &TwinConfig) -> Self {
        // The cost of a bot behind the user's own endpoint is unknown, and not zero.
        let is_metered = twin.http.is_none();
        let to_usage =
            |spend: Spend| UsageReport { cost_usd: spend.get_cost_usd().filter(|_| is_metered), ..spend.into() };
        let under_test = to_usage(entry.sum_spend_under_test());
        Self {
            total: to_usage(entry.by_role.values().copied().sum()),
            by_role: entry.by_role.iter().map(|(role, spend)| (*role, (*spend).into())).collect(),
            under_test: UsageReport { cost_usd: under_test.cost_usd.filter(|_| !entry.has_cache_rate), ..under_test },
        }
    }
}
