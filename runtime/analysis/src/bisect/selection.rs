//! Chooses a batch of probes greedily, by the expected entropy of the answer once all their results are known.

use super::model::{Hypothesis, Posterior};

/// Candidates lie at this many quantiles of the posterior, so that the cost of a choice is linear in the steps.
const QUANTILE_COUNT: usize = 16;
/// Hypotheses below this probability, divided by their number, do not affect the choice.
const NEGLIGIBLE_PROBABILITY: f64 = 0.03;

/// Returns `batch_size` step indexes, in which `posterior.step_count` denotes the exact replay.
pub fn select_probes(posterior: &Posterior, batch_size: usize) -> Vec<usize> {
    let threshold = NEGLIGIBLE_PROBABILITY / posterior.hypotheses.len() as f64;
    let hypotheses =
        Vec::from_iter(posterior.hypotheses.iter().filter(|hypothesis| hypothesis.probability > threshold));
    let candidates = list_candidates(posterior);
    let list_rates = |step: &usize| -> Vec<f64> {
        hypotheses.iter().map(|hypothesis| hypothesis.get_rate(*step, posterior.step_count)).collect()
    };
    let candidate_rates = Vec::from_iter(candidates.iter().map(list_rates));
    // For each combination of results of the probes chosen so far: its joint probability with each hypothesis.
    let mut branches = vec![Vec::from_iter(hypotheses.iter().map(|hypothesis| hypothesis.probability))];
    let mut batch = Vec::new();
    for _ in 0..batch_size {
        let mut best_index = 0;
        let mut best_entropy = f64::INFINITY;
        for (index, rates) in candidate_rates.iter().enumerate() {
            let entropy: f64 = branches.iter().map(|branch| compute_expected_entropy(&hypotheses, branch, rates)).sum();
            // The tolerance keeps rounding, which differs between platforms, from breaking a tie.
            if entropy < best_entropy - 1e-9 {
                best_index = index;
                best_entropy = entropy;
            }
        }
        batch.push(candidates[best_index]);
        branches = branches.iter().flat_map(|branch| split_branch(branch, &candidate_rates[best_index])).collect();
    }
    batch.sort_unstable();
    batch
}

/// Returns the first step, the exact replay, and the steps on both sides of each quantile of the fall.
fn list_candidates(posterior: &Posterior) -> Vec<usize> {
    let mut candidates = vec![0, posterior.step_count];
    let mut cumulative_share = 0.0;
    for (step, share) in posterior.compute_drop_shares().into_iter().enumerate() {
        let to_quantile_index = |share: f64| (share * QUANTILE_COUNT as f64 + 0.5) as usize;
        if to_quantile_index(cumulative_share + share) > to_quantile_index(cumulative_share) {
            candidates.extend([step.saturating_sub(1), step, step + 1, (step + 2).min(posterior.step_count)]);
        }
        cumulative_share += share;
    }
    candidates.sort_unstable();
    candidates.dedup();
    candidates
}

/// Returns the joint probabilities after a further probe with the pass rates `rates` has passed, and has failed.
fn split_branch(branch: &[f64], rates: &[f64]) -> [Vec<f64>; 2] {
    [
        branch.iter().zip(rates).map(|(probability, rate)| probability * rate).collect(),
        branch.iter().zip(rates).map(|(probability, rate)| probability * (1.0 - rate)).collect(),
    ]
}

/// Returns the contribution of `branch` to the entropy of the answer after a probe with the pass rates `rates`.
fn compute_expected_entropy(hypotheses: &[&Hypothesis], branch: &[f64], rates: &[f64]) -> f64 {
    let compute_term = |probability: f64| if probability > 0.0 { -probability * probability.ln() } else { 0.0 };
    let mut entropy = 0.0;
    let (mut total_passed, mut total_failed) = (0.0, 0.0);
    let (mut passed, mut failed) = (0.0, 0.0);
    for index in 0..hypotheses.len() {
        passed += branch[index] * rates[index];
        failed += branch[index] * (1.0 - rates[index]);
        if index + 1 == hypotheses.len() || hypotheses[index + 1].answer != hypotheses[index].answer {
            entropy += compute_term(passed) + compute_term(failed);
            total_passed += std::mem::take(&mut passed);
            total_failed += std::mem::take(&mut failed);
        }
    }
    entropy - compute_term(total_passed) - compute_term(total_failed)
}
