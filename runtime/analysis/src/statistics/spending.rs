//! Compares a twin's cost with its control's.

use super::{
    Caveat, CaveatCode, ExperimentDesign, Observation, TestingMode, e_process,
    evidence::{compute_unpaired_p, is_single_case},
    interval::compute_mean,
    permutation,
    table::{PairedSamples, RunPair},
};
use crate::format_count;

/// The largest cost ratio that counts as a saving. Smaller differences come from rounding or a few tokens of a name.
const MAX_CHEAPER_RATIO: f64 = 0.99;
/// How far incomplete runs must lower the cost ratio before a caveat reports it.
const MIN_REPORTED_DISTORTION: f64 = 0.05;

pub struct CostComparison {
    pub cost_ratio: Option<f64>,
    pub token_ratio: Option<f64>,
    /// The p-value for equal costs if the twin spent less, both in all pairs and in its complete runs; otherwise 1.
    pub cheaper_p: f64,
    /// How many of the twin's runs failed, have no score, or were cut off while the control's was not.
    incomplete_run_count: usize,
    /// The ratio without those runs: of costs, or of tokens where a price is unknown.
    complete_ratio: Option<f64>,
}

impl CostComparison {
    pub fn from_pairs(design: &ExperimentDesign, pairs: &[RunPair]) -> Self {
        let measured = Vec::from_iter(pairs.iter().filter(|pair| pair.runs.iter().all(|run| !run.conditions.is_void)));
        let complete = Vec::from_iter(measured.iter().copied().filter(|pair| is_twin_complete(design, pair)));
        let incomplete_run_count = measured.len() - complete.len();
        let mut spending = Self::measure_pairs(design, &measured);
        if incomplete_run_count > 0 {
            let complete_only = Self::measure_pairs(design, &complete);
            spending.cheaper_p = spending.cheaper_p.max(complete_only.cheaper_p);
            spending.incomplete_run_count = incomplete_run_count;
            spending.complete_ratio =
                spending.cost_ratio.map_or(complete_only.token_ratio, |_| complete_only.cost_ratio);
        }
        spending
    }

    fn measure_pairs(design: &ExperimentDesign, pairs: &[&RunPair]) -> Self {
        let pair_values = |value: fn(&Observation) -> Option<f64>| {
            PairedSamples::from_values(pairs.iter().copied(), pairs.iter().map(|pair| pair.runs.map(value)))
        };
        let costs = pair_values(|run| run.get_cost());
        let cost_ratio = compute_mean_ratio(&costs).filter(|_| costs.excluded_pair_count == 0);
        let is_saving = cost_ratio.is_some_and(|ratio| ratio <= MAX_CHEAPER_RATIO);
        Self {
            cost_ratio,
            token_ratio: compute_mean_ratio(&pair_values(|run| Some(run.total_tokens? as f64))),
            cheaper_p: if is_saving { compute_saving_p(design, &costs) } else { 1.0 },
            incomplete_run_count: 0,
            complete_ratio: None,
        }
    }

    /// The caveat for a saving that is materially due to the incomplete runs of `twin`.
    pub fn build_caveat(&self, twin: &str, is_cheaper: bool) -> Option<Caveat> {
        let overall = self.cost_ratio.or(self.token_ratio).filter(|ratio| *ratio <= MAX_CHEAPER_RATIO)?;
        let is_distorted = self.complete_ratio.is_none_or(|complete| {
            complete - overall >= MIN_REPORTED_DISTORTION || (!is_cheaper && complete > MAX_CHEAPER_RATIO)
        });
        if self.incomplete_run_count == 0 || !is_distorted {
            return None;
        }
        let rest = match self.complete_ratio {
            Some(ratio) => format!("in its other runs it spent {}", describe_ratio(ratio)),
            None => "it has no other run to compare".into(),
        };
        let runs = format_count(self.incomplete_run_count as u64, "run");
        Some(Caveat {
            code: CaveatCode::CostOfIncompleteRuns,
            message: format!(
                "The spending of {twin} is lowered by {runs} that failed, ended early or got no score; {rest}."
            ),
        })
    }
}

/// `25% less`, `the same`, `3.0 times as much`.
pub fn describe_ratio(ratio: f64) -> String {
    match (ratio - 1.0) * 100.0 {
        change if change.abs() < 0.5 => "the same".into(),
        change if change < -99.0 && ratio > 0.0 => "over 99% less".into(),
        change if change < 0.0 => format!("{:.0}% less", -change),
        change if change < 100.0 => format!("{change:.0}% more"),
        _ => format!("{ratio:.1} times as much"),
    }
}

/// Whether the twin's run did the work that its cost is compared for.
fn is_twin_complete(design: &ExperimentDesign, pair: &RunPair) -> bool {
    let [twin, control] = pair.runs;
    let is_scored = design.scores.first().is_none_or(|primary| twin.get_score(&primary.name).is_some());
    let is_cut_off = twin.conditions.cutoff.is_some() && twin.conditions.cutoff != control.conditions.cutoff;
    is_scored && !twin.conditions.has_failed && !is_cut_off
}

fn compute_saving_p(design: &ExperimentDesign, costs: &PairedSamples) -> f64 {
    let savings = costs.contrast_by_case(|twin, control| control - twin);
    if is_single_case(design, &savings) {
        compute_unpaired_p(design, costs)
    } else if design.testing == TestingMode::Fixed {
        permutation::run_sign_flip_test(&savings, design.seed)
    } else {
        // Costs are unbounded, but a saving relative to the more expensive run lies in [-1, 1].
        let relative_saving = |twin: f64, control: f64| (control - twin) / twin.max(control).max(f64::MIN_POSITIVE);
        let relative_savings = costs.contrast_by_case(relative_saving);
        // Check the direction: one large saving can lower the total while the twin is more expensive in most cases.
        if compute_mean(&relative_savings) > 0.0 { e_process::compute_p(&relative_savings) } else { 1.0 }
    }
}

fn compute_mean_ratio(paired: &PairedSamples) -> Option<f64> {
    Some(compute_mean(&paired.twin.average_by_case()) / compute_mean(&paired.control.average_by_case()))
        .filter(|ratio| ratio.is_finite())
}
