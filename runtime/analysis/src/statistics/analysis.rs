//! The result of an analysis. Every number in it is finite.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caveat, CaveatCode, ScoreDirection, TestingMode};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    pub testing: TestingMode,
    pub twins: Vec<TwinSummary>,
    /// Twin by twin in the design's order, and within a twin score by score.
    pub comparison: Vec<Comparison>,
}

impl Analysis {
    /// Each compared twin's row for the primary score.
    pub fn iter_primary_comparisons(&self) -> impl Iterator<Item = &Comparison> {
        self.comparison.iter().filter(|row| row.primary)
    }

    /// Whether every twin has a final verdict, so that the job may stop early. Always false under
    /// [`TestingMode::Fixed`], whose error rate does not hold under optional stopping.
    pub fn is_decided(&self) -> bool {
        self.testing == TestingMode::Anytime
            && !self.comparison.is_empty()
            && self.iter_primary_comparisons().all(Comparison::is_final)
    }
}

impl Comparison {
    /// Whether there is a verdict, or a failed guard has ruled out a favourable one.
    pub fn is_final(&self) -> bool {
        self.verdict != Verdict::Undecided || self.blocked_by.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TwinSummary {
    pub twin: String,
    pub runs: usize,
    /// The scores that at least one run has, in the design's order.
    pub scores: Vec<ScoreSummary>,
    /// `None` without runs, or if any run's price is unknown.
    pub mean_cost_usd: Option<f64>,
    pub mean_tokens: Option<f64>,
    pub mean_latency_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScoreSummary {
    pub score: String,
    pub cases: usize,
    pub mean: f64,
    /// The 95% interval, kept inside the score's range. With a single case it is over that case's repeats.
    pub low: f64,
    pub high: f64,
    /// `None` with a single value.
    pub standard_error: Option<f64>,
    /// pass^k for k = 1, 2, …: the chance that k repeats all reach the best score. Empty without repeats.
    pub pass_k: Vec<f64>,
    /// Set if labels correct `mean`, `low`, `high` and `standard_error`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labelled_cases: Option<usize>,
}

/// How labels correct a comparison.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Correction {
    /// The cases in which every scored pair has both its labels.
    pub labelled_cases: usize,
    /// The difference in the recorded scores.
    pub uncorrected_difference: f64,
    /// The weight that the estimate gives to the recorded scores, from 0 to 1.
    pub lambda: f64,
    /// Some cases have no label, and the recorded scores alone are significantly worse, by their unadjusted p.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_judged_worse: bool,
}

/// One twin against its control on one score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub twin: String,
    pub control: String,
    pub score: String,
    pub cases: usize,
    /// Twin minus control, whichever way is better.
    pub difference: f64,
    pub low: f64,
    pub high: f64,
    /// The width of the score's range.
    pub largest_difference: f64,
    pub p: f64,
    pub verdict: Verdict,
    /// `p` corrected for the number of compared twins. The verdict rests on this one.
    pub adjusted_p: f64,
    pub primary: bool,
    pub better: ScoreDirection,
    pub margin: Option<f64>,
    /// Pairs of runs in which either lacks this score.
    pub left_out: usize,
    /// For `undecided`: about how many more cases would settle it, if the results so far are typical.
    pub cases_needed: Option<usize>,
    /// The repeats of one case were compared, so the result holds for that case alone.
    pub single_case: bool,
    /// For an `undecided` single case: about how many repeats in all would settle it.
    pub repeats_needed: Option<usize>,
    /// Every run of both has the worst score, as with a broken scorer, which is no ground for `no_worse`.
    pub all_worst: bool,
    /// For `undecided`: the verdict if the runs without a score had failed, where that is `worse` or lower than the
    /// verdict on the scored pairs.
    pub if_unscored_failed: Option<Verdict>,
    /// The guard score that turned `better` or `no_worse` into `undecided`.
    pub blocked_by: Option<String>,
    /// The twin's cost over the control's. `None` where a price is unknown or the control is free.
    pub cost_ratio: Option<f64>,
    pub token_ratio: Option<f64>,
    /// The twin costs at least 1% less, by the same test and correction as a score, also without its incomplete runs.
    pub cheaper: bool,
    /// What limits this verdict. [`Comparison::format_sentence`] includes each message.
    pub caveats: Vec<Caveat>,
    /// The verdict on the recorded scores, where a caveat could reverse it and `verdict` is therefore `undecided`.
    pub withheld_verdict: Option<Verdict>,
    /// The codes of the caveats that could reverse `withheld_verdict`.
    pub withheld_by: Vec<CaveatCode>,
    /// Set if labels correct the difference, the interval, p and the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<Correction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    NoWorse,
    Worse,
    Undecided,
}

impl Verdict {
    /// Returns a sort key: 0 for the verdict most favourable to the twin.
    pub fn to_rank(self) -> u8 {
        match self {
            Self::Better => 0,
            Self::NoWorse => 1,
            Self::Undecided => 2,
            Self::Worse => 3,
        }
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Better => "better",
            Self::NoWorse => "no worse",
            Self::Worse => "worse",
            Self::Undecided => "undecided",
        })
    }
}
