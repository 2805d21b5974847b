//! The anytime-valid test, on gains scaled to [-1, 1].
//!
//! The e-process is the mean of ten test martingales, `∏(1 ± λ·gain)` for each λ in `BET_FRACTIONS`. If the twins are
//! equal, the probability that it ever reaches 1/α is at most α (Ville's inequality).

use super::{
    ALPHA,
    interval::{Interval, compute_mean},
};

const BET_FRACTIONS: [f64; 5] = [0.05, 0.1, 0.2, 0.4, 0.8];
const MARTINGALE_COUNT: f64 = 2.0 * BET_FRACTIONS.len() as f64;
/// Keeps p above zero.
const MAX_LOG_E_VALUE: f64 = 600.0;

/// Returns the p-value for a mean gain of 0: the reciprocal of the current e-value. It depends on all of `gains` and
/// not on their order, so later cases can reverse a verdict.
pub fn compute_p(gains: &[f64]) -> f64 {
    let [up, down] = [1.0, -1.0].map(|sign| {
        let log_e_value = BET_FRACTIONS
            .map(|bet_fraction| gains.iter().map(|gain| (bet_fraction * sign * gain).ln_1p()).sum::<f64>());
        log_e_value.iter().map(|log_e_value| log_e_value.min(MAX_LOG_E_VALUE).exp()).sum::<f64>()
    });
    (MARTINGALE_COUNT / (up + down)).min(1.0)
}

/// Returns the 95% confidence sequence for the mean of `gains`.
pub fn compute_confidence_sequence(gains: &[f64]) -> Interval {
    let losses: Vec<f64> = gains.iter().map(|gain| -gain).collect();
    Interval { low: compute_lower_bound(gains, ALPHA), high: -compute_lower_bound(&losses, ALPHA) }
}

/// Estimates how many cases distributed like `gains` show a mean above `null_mean` at `level`. Returns `None` if no
/// martingale has a positive growth rate.
pub fn estimate_cases_to_exceed(gains: &[f64], null_mean: f64, level: f64) -> Option<f64> {
    let growth = BET_FRACTIONS
        .map(|bet_fraction| compute_log_e_value(gains, null_mean, bet_fraction))
        .into_iter()
        .fold(0.0, f64::max);
    (growth > 0.0).then(|| (MARTINGALE_COUNT / level).ln() * gains.len() as f64 / growth)
}

/// The highest mean gain that is ruled out at the significance level `level`.
pub fn compute_lower_bound(gains: &[f64], level: f64) -> f64 {
    let (mut rejected, mut not_rejected) = (-1.0, compute_mean(gains));
    for _ in 0..24 {
        let null_mean = f64::midpoint(rejected, not_rejected);
        let e_value_sum: f64 =
            BET_FRACTIONS.iter().map(|bet_fraction| compute_log_e_value(gains, null_mean, *bet_fraction).exp()).sum();
        if e_value_sum >= MARTINGALE_COUNT / level { rejected = null_mean } else { not_rejected = null_mean }
    }
    rejected
}

fn compute_log_e_value(gains: &[f64], null_mean: f64, bet_fraction: f64) -> f64 {
    // A product of 16 factors cannot overflow, so one logarithm per chunk is enough.
    let product =
        |gains: &[f64]| gains.iter().map(|gain| 1.0 + bet_fraction * normalize_gain(*gain, null_mean)).product::<f64>();
    gains.chunks(16).map(|gains| product(gains).ln()).sum()
}

/// Centres and scales `gain`. The result has mean 0 if the mean gain is `null_mean`, and is never below -1.
fn normalize_gain(gain: f64, null_mean: f64) -> f64 {
    (gain - null_mean) / (1.0 + null_mean).max(1e-9)
}
