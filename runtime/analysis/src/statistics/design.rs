//! The inputs of an analysis: the design declared before the runs, and each run's observation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunConditions;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExperimentDesign {
    pub twins: Vec<TwinDesign>,
    /// The first is the primary score.
    pub scores: Vec<ScoreDesign>,
    /// The random seed for permutation tests that are too large to enumerate.
    pub seed: u64,
    pub testing: TestingMode,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TwinDesign {
    pub name: String,
    /// `None`, or its own name, for a twin that is compared with no other.
    pub control: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScoreDesign {
    pub name: String,
    /// The least and the most that a run can score. It is widened to cover values outside it.
    pub range: [f64; 2],
    pub better: ScoreDirection,
    /// The loss that still counts as no worse.
    pub margin: Option<f64>,
    /// A twin that is worse here is never called better, or no worse.
    pub guard: bool,
    /// A run may score better for ending early, as when the score counts something that it must not do.
    pub rewards_early_end: bool,
    pub source: ScoreSource,
    /// Whether [`Observation::label`] corrects this score.
    pub has_labels: bool,
}

/// What gives a score its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScoreSource {
    /// A rule or a command.
    #[default]
    Measurement,
    /// A model that reads one run.
    Judge,
    /// A model that compares a run with its control's, whose value is always the midpoint of the range.
    PairwiseJudge,
}

/// A run's label: its true value on the scale of a score.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RunLabel {
    /// The run is not in the labelled sample.
    #[default]
    Unsampled,
    /// The run has no label, although a later run in the sample's order has one.
    Skipped,
    Value(f64),
}

impl RunLabel {
    /// Returns the label's value, if it has one.
    pub fn to_value(self) -> Option<f64> {
        match self {
            Self::Value(value) => Some(value),
            Self::Unsampled | Self::Skipped => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScoreDirection {
    #[default]
    Higher,
    Lower,
}

impl ScoreDirection {
    /// Returns the worst end of `range`, which is the score of a failed run.
    pub fn select_worst_value(self, range: [f64; 2]) -> f64 {
        range[usize::from(self == Self::Lower)]
    }

    /// Returns the factor, 1 or -1, that converts a difference to a gain.
    pub fn to_sign(self) -> f64 {
        match self {
            Self::Higher => 1.0,
            Self::Lower => -1.0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestingMode {
    /// The number of cases does not depend on the results.
    #[default]
    Fixed,
    /// Anytime-valid: the error rate holds under repeated testing and optional stopping.
    Anytime,
}

/// One finished run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation<'a> {
    pub twin: &'a str,
    pub case: &'a str,
    /// Which cut of the case the run started from; empty where there is only one.
    pub fork: &'a str,
    pub repeat: u32,
    /// A score that is absent, or not a finite number, leaves this run's pair out of that score's comparison.
    pub scores: Vec<(&'a str, f64)>,
    /// Applies to the score that [has labels](ScoreDesign::has_labels).
    pub label: RunLabel,
    pub cost_usd: Option<f64>,
    pub total_tokens: Option<u64>,
    pub latency_ms: u64,
    /// The source of the comparison's caveats.
    pub conditions: RunConditions,
}

/// A run's value of one score, with its label if that score has labels.
#[derive(Clone, Copy, PartialEq)]
pub struct RunValue {
    pub score: f64,
    pub label: RunLabel,
}

impl RunValue {
    /// Returns the label or else NaN, so that the mean of a case is NaN unless all its runs are labelled.
    pub fn get_label_or_nan(self) -> f64 {
        self.label.to_value().unwrap_or(f64::NAN)
    }
}

impl Observation<'_> {
    pub(super) fn get_value(&self, score: &ScoreDesign) -> Option<RunValue> {
        let label = if score.has_labels { self.label } else { RunLabel::Unsampled };
        Some(RunValue { score: self.get_score(&score.name)?, label })
    }

    pub(super) fn get_score(&self, name: &str) -> Option<f64> {
        self.scores.iter().find(|(score, _)| *score == name).map(|(_, value)| *value).filter(is_usable_value)
    }

    pub(super) fn get_changed_score_files(&self, score: &str) -> &[String] {
        self.conditions.changed_score_files.get(score).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has_score_timeout(&self, score: &str) -> bool {
        self.conditions.timed_out_scores.iter().any(|name| name == score)
    }

    pub(super) fn get_cost(&self) -> Option<f64> {
        self.cost_usd.filter(is_usable_value)
    }
}

/// Returns false for NaN, and for values whose sum of squares could overflow.
pub(super) fn is_usable_value(value: &f64) -> bool {
    value.abs() <= 1e100
}
