//! Corrects a judge's mean by labels on a random sample of the cases: prediction-powered inference with power tuning
//! (PPI++; Angelopoulos, Duchi and Zrnic, arXiv:2311.01453).

use statrs::distribution::{ContinuousCDF, Normal};

use super::{
    TestingMode,
    interval::{Interval, RELATIVE_EPSILON, compute_mean, compute_t_p, compute_t_quantile},
};

/// With fewer labelled cases, a corrected comparison has no verdict and no interval.
pub const MIN_LABELLED_CASES: usize = 10;
/// Keeps p above zero.
const MIN_P: f64 = 1e-100;
/// Sets the prior variance of the anytime-valid normal mixture. It is most sensitive at about 100 cases.
const MIXTURE_RATIO_PER_CASE: f64 = 0.1;

/// The estimate of the mean label over all cases.
pub struct CorrectedMean {
    pub estimate: f64,
    /// The weight of the judge's scores, from 0 to 1.
    pub lambda: f64,
    pub labelled_count: usize,
    case_count: usize,
    variance: f64,
    /// The effect on `estimate` of one maximal error of the judge. A sample can miss rare errors, and its variance then
    /// understates them, so a test with the critical value t adds t² such errors, as Wilson's interval does.
    error_unit: f64,
    range: Interval,
    testing: TestingMode,
}

impl CorrectedMean {
    /// `scores` and `labels` have one element for each case. A label is NaN if its case is not labelled, as at least one
    /// is. The mean lies in `range`, and `max_error` is the width of the score's range.
    pub fn new(scores: &[f64], labels: &[f64], range: Interval, max_error: f64, testing: TestingMode) -> Self {
        let (mut sample_labels, mut sample_scores, mut other_scores) = (Vec::new(), Vec::new(), Vec::new());
        for (&score, &label) in scores.iter().zip(labels) {
            if label.is_nan() {
                other_scores.push(score);
            } else {
                sample_labels.push(label);
                sample_scores.push(score);
            }
        }
        let sample_count = sample_labels.len() as f64;
        let other_count = other_scores.len() as f64;
        let score_variance = sum_cross_products(scores, scores) / (scores.len() as f64 - 1.0).max(1.0);
        let lambda = if sample_labels.is_empty() {
            1.0
        } else if score_variance.sqrt() <= RELATIVE_EPSILON * max_error {
            0.0
        } else {
            let covariance = sum_cross_products(&sample_labels, &sample_scores) / sample_count;
            (covariance / ((1.0 + sample_count / other_count) * score_variance)).clamp(0.0, 1.0)
        };
        let residuals =
            Vec::from_iter(sample_labels.iter().zip(&sample_scores).map(|(label, score)| label - lambda * score));
        // The residuals lose one degree of freedom to their mean and one to `lambda`.
        let residual_variance = sum_cross_products(&residuals, &residuals) / (sample_count - 2.0).max(1.0);
        let estimate = compute_mean(&residuals) + lambda * compute_mean(&other_scores);
        Self {
            estimate: if estimate.abs() <= RELATIVE_EPSILON * max_error { 0.0 } else { estimate }
                .clamp(range.low, range.high),
            lambda,
            labelled_count: sample_labels.len(),
            case_count: scores.len(),
            variance: residual_variance / sample_count.max(1.0) + lambda.powi(2) * score_variance / other_count,
            error_unit: max_error * lambda.hypot(1.0) / sample_count.max(1.0),
            range,
            testing,
        }
    }

    pub fn has_few_labels(&self) -> bool {
        self.labelled_count < MIN_LABELLED_CASES
    }

    pub fn compute_standard_error(&self) -> Option<f64> {
        (!self.has_few_labels()).then(|| self.variance.sqrt())
    }

    /// Returns the interval at the two-sided significance level `level`.
    pub fn compute_interval(&self, level: f64) -> Interval {
        if self.has_few_labels() {
            return self.range;
        }
        let critical_value = compute_t_quantile(self.count_degrees_of_freedom(), self.to_fixed_level(level));
        let radius = critical_value * (self.variance + (critical_value * self.error_unit).powi(2)).sqrt();
        Interval::from_centre(self.estimate, radius)
    }

    /// Returns the two-sided p-value for a mean of 0: the level at which the interval ends at 0.
    pub fn compute_p(&self) -> f64 {
        if self.has_few_labels() || self.estimate == 0.0 {
            return 1.0;
        }
        // Solves t² × (variance + t² × error_unit²) = estimate² for t.
        let root = self.variance.hypot(2.0 * self.error_unit * self.estimate);
        let statistic = self.estimate.abs() * (2.0 / (self.variance + root)).sqrt();
        let fixed_p = compute_t_p(self.count_degrees_of_freedom(), statistic).clamp(MIN_P, 1.0);
        if self.testing == TestingMode::Fixed {
            return fixed_p;
        }
        let ratio = self.get_mixture_ratio();
        let z_score = Normal::standard().inverse_cdf(fixed_p / 2.0);
        let log_e_value = (z_score.powi(2) * ratio / (1.0 + ratio) - ratio.ln_1p()) / 2.0;
        (-log_e_value).exp().clamp(MIN_P, 1.0)
    }

    /// Returns the level of a fixed-sample test that rejects exactly when this one does at `level`. Under anytime
    /// testing the judge's scores decided how many cases there are, so the boundary is that of Robbins's normal mixture.
    fn to_fixed_level(&self, level: f64) -> f64 {
        if self.testing == TestingMode::Fixed {
            return level;
        }
        let ratio = self.get_mixture_ratio();
        let z_score = ((ratio.ln_1p() - 2.0 * level.ln()) * (1.0 + ratio) / ratio).sqrt();
        2.0 * Normal::standard().sf(z_score)
    }

    fn get_mixture_ratio(&self) -> f64 {
        MIXTURE_RATIO_PER_CASE * self.case_count as f64
    }

    fn count_degrees_of_freedom(&self) -> f64 {
        self.labelled_count as f64 - 2.0
    }
}

/// Returns the sum of the products of the deviations of `first` and `second` from their means.
fn sum_cross_products(first: &[f64], second: &[f64]) -> f64 {
    let (first_mean, second_mean) = (compute_mean(first), compute_mean(second));
    first.iter().zip(second).map(|(first, second)| (first - first_mean) * (second - second_mean)).sum()
}
