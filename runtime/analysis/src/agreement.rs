//! How often a score agrees with known labels, when both are read as yes or no.

use schemars::JsonSchema;
use serde::Serialize;

/// The rates of a two-by-two confusion matrix. A rate is `None` if its denominator is 0.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct AgreementRates {
    /// The share of runs in which the score equals the label.
    pub accuracy: Option<f64>,
    /// Cohen's kappa: 1 for perfect agreement, and 0 for that of chance.
    pub kappa: Option<f64>,
    /// The share of the runs labelled yes that are scored yes.
    pub true_positive_rate: Option<f64>,
    /// The share of the runs labelled no that are scored no.
    pub true_negative_rate: Option<f64>,
}

/// Counts of runs, by label and score.
#[derive(Default)]
pub struct ConfusionMatrix {
    /// Indexed by whether the label is yes, and then by whether the score is.
    counts: [[f64; 2]; 2],
}

impl ConfusionMatrix {
    /// Counts one run.
    pub fn add_run(&mut self, is_label_yes: bool, is_score_yes: bool) {
        self.counts[usize::from(is_label_yes)][usize::from(is_score_yes)] += 1.0;
    }

    /// Returns the rates of the runs so far.
    pub fn compute_rates(&self) -> AgreementRates {
        let [[true_negatives, false_positives], [false_negatives, true_positives]] = self.counts;
        let positives = true_positives + false_negatives;
        let negatives = true_negatives + false_positives;
        let compute_ratio = |numerator: f64, denominator: f64| (denominator > 0.0).then(|| numerator / denominator);
        AgreementRates {
            accuracy: compute_ratio(true_positives + true_negatives, positives + negatives),
            kappa: compute_ratio(
                2.0 * (true_positives * true_negatives - false_positives * false_negatives),
                (true_positives + false_positives) * negatives + (true_negatives + false_negatives) * positives,
            ),
            true_positive_rate: compute_ratio(true_positives, positives),
            true_negative_rate: compute_ratio(true_negatives, negatives),
        }
    }
}
