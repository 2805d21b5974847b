//! The estimate for one run of a program. Only its recording says anything about its calls.

use forkcast_config::TwinConfig;
use forkcast_core::Usage;
use forkcast_journal::Fork;

use super::{
    ExpectedSpend, RunEstimate,
    expected::REPLY_TOKENS,
    spend_bound::{SpendBound, SpendEstimate},
};
use crate::config::JobConfig;

/// Expects a fork's twin to make as many calls, with as many tokens, as its source did after the fork point.
pub(super) fn estimate_program(config: &JobConfig, twin: &TwinConfig, fork: &Fork) -> RunEstimate {
    let twin_model = config.spec.models.forced.as_ref().or(twin.settings.model.as_ref());
    let mut estimate = RunEstimate {
        spend: SpendEstimate { one_pass: SpendBound::UNBOUNDED, worst_case: SpendBound::UNBOUNDED },
        expected_work_tokens: REPLY_TOKENS,
        models: twin_model.into_iter().cloned().collect(),
        calls_tools: true,
        ..RunEstimate::default()
    };
    let Some(prefix) = &fork.program else {
        estimate.expected = ExpectedSpend { cost_usd: None, has_unknown_calls: true, ..estimate.expected };
        return estimate;
    };
    for call in prefix.source.calls[prefix.get_shared_calls().len()..].iter().filter(|call| call.is_numbered()) {
        let model = config.get_model(twin_model.unwrap_or(&call.model));
        let usage = Usage { input: call.spend.input_tokens, output: call.spend.output_tokens, ..Usage::default() };
        estimate.expected +=
            ExpectedSpend::from_tokens(1, usage.input, usage.output, model.facts.compute_cost_usd(&usage));
        if !estimate.models.contains(&model.name) {
            estimate.models.push(model.name.clone());
        }
    }
    estimate
}
