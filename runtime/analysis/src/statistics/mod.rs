//! From scored runs to verdicts.
//!
//! - `design`, `analysis`: the input and output types. `sentence` formats a verdict as text.
//! - `table`: runs grouped by case and fork, and paired between twins.
//! - `summary`: per-twin statistics. `evidence`, `spending`: a twin against its control, in scores and in cost.
//! - `conditions`, `caveat`: what limits a comparison. `sensitivity`: whether that could reverse its verdict.
//! - `correction`: a judge's mean, corrected by labels.
//! - `verdict`: the decision rules.
//! - `interval`, `permutation`, `e_process`: the t intervals, the fixed-sample tests and the anytime-valid test.

mod analysis;
mod caveat;
mod conditions;
mod correction;
mod design;
mod e_process;
mod evidence;
mod interval;
mod permutation;
mod sensitivity;
mod sentence;
mod spending;
mod summary;
mod table;
mod verdict;

pub use analysis::{Analysis, Comparison, Correction, ScoreSummary, TwinSummary, Verdict};
pub use caveat::{Caveat, CaveatCode};
pub use conditions::{Cutoff, HistoryLoss, RunConditions};
pub use correction::MIN_LABELLED_CASES;
pub use design::{
    ExperimentDesign, Observation, RunLabel, ScoreDesign, ScoreDirection, ScoreSource, TestingMode, TwinDesign,
};

/// The significance level: the accepted probability of a false verdict.
pub const ALPHA: f64 = 0.05;

/// Summarises each twin and compares it with its control on every score.
///
/// The result does not depend on the order of `observations`, except that a later one replaces an earlier one of the
/// same twin, case, fork and repeat. Those of a twin that the design does not name are ignored.
pub fn analyse_runs(design: &ExperimentDesign, observations: &[Observation]) -> Analysis {
    let table = table::ObservationTable::new(observations);
    Analysis {
        testing: design.testing,
        twins: design
            .twins
            .iter()
            .map(|twin| summary::summarize_twin(design, &twin.name, table.get_runs(&twin.name)))
            .collect(),
        comparison: verdict::compare_twins(design, &table),
    }
}
