//! Scores and statistics for forkcast. Nothing here reads a file, a clock or the network.
//!
//! - `statistics`: [`analyse_runs`] turns scored runs into means, intervals and verdicts.
//! - `agreement`: [`ConfusionMatrix`] compares a judge with known labels.
//! - `retirement`: [`list_retired_twins`] names the twins that need no further runs.
//! - `bisect`: [`BisectSearch`] finds the step at which a run was lost.
//! - `text`: [`match_whole_answer`] and [`match_contained_answer`], and the normalization used to compare names and
//!   labels.
//! - `forecast`: [`extrapolate_total`] and [`compute_detectable_difference`] serve `plan`.
//! - `score`: the [`OutputScore`] of one output.
//! - `diagram`: [`score_diagram`] compares two Mermaid flowcharts.
//! - `counts`: [`format_count`] and [`format_thousands`] format numbers, and [`list_paths`] a list of files.
//! - `centroids`: [`CentroidClassifier`] labels an embedding by its nearest class.

mod agreement;
mod bisect;
mod centroids;
mod counts;
mod diagram;
mod forecast;
mod retirement;
mod score;
mod statistics;
mod text;

pub use agreement::{AgreementRates, ConfusionMatrix};
pub use bisect::{BisectConclusion, BisectOutcome, BisectSearch, ProbeCounts, StepEstimate};
pub use centroids::{CentroidClassifier, FitError};
pub use counts::{format_count, format_thousands, list_paths};
pub use diagram::{DiagramError, score_diagram};
pub use forecast::{MeasuredCase, TotalEstimate, compute_detectable_difference, extrapolate_total};
pub use retirement::list_retired_twins;
pub use score::OutputScore;
pub use statistics::{
    ALPHA, Analysis, Caveat, CaveatCode, Comparison, Correction, Cutoff, ExperimentDesign, HistoryLoss,
    MIN_LABELLED_CASES, Observation, RunConditions, RunLabel, ScoreDesign, ScoreDirection, ScoreSource, ScoreSummary,
    TestingMode, TwinDesign, TwinSummary, Verdict, analyse_runs,
};
pub use text::{
    AnswerMatch, convert_punctuation, find_long_numbers, fold_text, match_contained_answer, match_whole_answer,
    normalize_nfc,
};
