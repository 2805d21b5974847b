//! Test statistics for one twin against its control, before the correction for multiple comparisons.

use statrs::distribution::{ContinuousCDF, Normal};

use super::{
    ALPHA, Correction, ExperimentDesign, ScoreDesign, TestingMode,
    correction::CorrectedMean,
    design::RunValue,
    e_process, interval,
    interval::{Interval, RELATIVE_EPSILON, compute_mean, compute_standard_error},
    permutation,
    table::{PairedSamples, RunPair},
};

pub const MIN_CASES_FOR_NO_WORSE: usize = 20;
/// With fewer repeats, no permutation has a p-value low enough for a verdict.
const MIN_REPEATS: usize = 4;
/// The statistical power that sample size estimates aim for.
const POWER: f64 = 0.8;
const MAX_CASES_NEEDED: f64 = 1e6;

/// All values are gains: positive favours the twin, regardless of the score's direction.
pub struct GainSample {
    /// One for each case.
    gains: Vec<f64>,
    /// The largest possible gain or loss.
    pub range_width: f64,
    pub mean_gain: f64,
    pub interval: Interval,
    pub p: f64,
    pub excluded_pair_count: usize,
    pub is_single_case: bool,
    /// For a single case: the repeats in all that would show a difference like this one.
    pub repeats_needed: Option<usize>,
    /// Every run of both has the worst value.
    pub all_worst: bool,
    pub correction: Option<Correction>,
    /// Set if only some cases are labelled. `gains` are then the judge's, and only count the cases.
    corrected_mean: Option<CorrectedMean>,
}

/// One pair's values: the twin's, then the control's.
pub type PairValues = [Option<RunValue>; 2];

impl GainSample {
    /// `values` has one element for each of `pairs`.
    pub fn from_values(
        design: &ExperimentDesign,
        score: &ScoreDesign,
        pairs: &[RunPair],
        values: &[PairValues],
    ) -> Self {
        let pair_field = |get_field: fn(RunValue) -> f64| {
            PairedSamples::from_values(pairs, values.iter().map(|pair| pair.map(|value| value.map(get_field))))
        };
        let scores = pair_field(|value| value.score);
        if !score.has_labels || scores.excluded_pair_count == pairs.len() {
            return Self::from_paired(design, score, &scores);
        }
        let labels = pair_field(RunValue::get_label_or_nan);
        let sign = score.better.to_sign();
        let gains = scores.contrast_by_case(|twin, control| sign * (twin - control));
        let label_gains = labels.contrast_by_case(|twin, control| sign * (twin - control));
        let mut correction = Correction {
            labelled_cases: label_gains.iter().filter(|gain| !gain.is_nan()).count(),
            uncorrected_difference: compute_mean(&gains) * sign + 0.0,
            lambda: 0.0,
            is_judged_worse: false,
        };
        if correction.labelled_cases == label_gains.len() {
            return Self { correction: Some(correction), ..Self::from_paired(design, score, &labels) };
        }
        let score_values = scores.twin.iter_values().chain(scores.control.iter_values());
        let width = Interval::from_range_and_values(score.range, score_values).get_width();
        let mean = CorrectedMean::new(&gains, &label_gains, Interval::from_centre(0.0, width), width, design.testing);
        correction.lambda = mean.lambda;
        correction.is_judged_worse = compute_mean(&gains) < 0.0 && Self::from_paired(design, score, &scores).p <= ALPHA;
        let worst = score.better.select_worst_value(score.range);
        let mut label_values = labels.twin.iter_values().chain(labels.control.iter_values());
        Self {
            mean_gain: mean.estimate,
            interval: mean.compute_interval(ALPHA),
            p: mean.compute_p(),
            repeats_needed: None,
            all_worst: !mean.has_few_labels() && label_values.all(|label| label.is_nan() || label == worst),
            correction: Some(correction),
            corrected_mean: Some(mean),
            excluded_pair_count: scores.excluded_pair_count,
            is_single_case: is_single_case(design, &gains),
            gains,
            range_width: width,
        }
    }

    /// Whether too few cases are labelled for a verdict.
    pub fn has_few_labels(&self) -> bool {
        self.corrected_mean.as_ref().is_some_and(CorrectedMean::has_few_labels)
    }

    fn from_paired(design: &ExperimentDesign, score: &ScoreDesign, paired: &PairedSamples) -> Self {
        let range =
            Interval::from_range_and_values(score.range, paired.twin.iter_values().chain(paired.control.iter_values()));
        let (width, sign) = (range.get_width(), score.better.to_sign());
        let mut gains = paired.contrast_by_case(|twin, control| sign * (twin - control));
        gains.iter_mut().filter(|gain| gain.abs() <= RELATIVE_EPSILON * width).for_each(|gain| *gain = 0.0);
        let single_case = is_single_case(design, &gains);
        let (interval, p) = if single_case {
            let (twin, control) = (paired.twin.average_by_repeat(), paired.control.average_by_repeat());
            (
                interval::compute_welch_interval(&twin, &control, range).scale_by(sign),
                compute_unpaired_p(design, paired),
            )
        } else if design.testing == TestingMode::Fixed {
            (
                interval::compute_t_interval(&gains, Interval::from_centre(0.0, width)),
                permutation::run_sign_flip_test(&gains, design.seed),
            )
        } else {
            let gains = scale_gains(&gains, width);
            (e_process::compute_confidence_sequence(&gains).scale_by(width), e_process::compute_p(&gains))
        };
        let (gain, mut values) = (compute_mean(&gains), paired.twin.iter_values().chain(paired.control.iter_values()));
        Self {
            repeats_needed: (single_case && gain != 0.0).then(|| estimate_repeats_needed(gain, paired)),
            all_worst: !gains.is_empty() && values.all(|value| value == score.better.select_worst_value(score.range)),
            excluded_pair_count: paired.excluded_pair_count,
            mean_gain: gain,
            gains,
            range_width: width,
            interval,
            p,
            is_single_case: single_case,
            correction: None,
            corrected_mean: None,
        }
    }

    pub fn count_cases(&self) -> usize {
        self.gains.len()
    }

    /// Whether a loss of `margin` is ruled out at the significance level `level`, which is at most [`ALPHA`].
    pub fn is_within_margin(&self, testing: TestingMode, margin: f64, level: f64) -> bool {
        let max_loss = margin + RELATIVE_EPSILON * self.range_width;
        if self.all_worst || self.count_cases() < MIN_CASES_FOR_NO_WORSE || self.interval.low < -max_loss {
            return false;
        }
        if let Some(mean) = &self.corrected_mean {
            return mean.labelled_count >= MIN_CASES_FOR_NO_WORSE && mean.compute_interval(level).low >= -max_loss;
        }
        if testing == TestingMode::Anytime {
            return e_process::compute_lower_bound(&scale_gains(&self.gains, self.range_width), level)
                * self.range_width
                >= -max_loss;
        }
        let is_significant = |z_score: f64| z_score >= Normal::standard().inverse_cdf(1.0 - level / 2.0);
        let has_enough_cases = || self.count_cases() as f64 >= self.estimate_cases_for_rare_losses(margin, level);
        interval::compute_mean_interval(&self.gains, Interval::from_centre(0.0, self.range_width), level).low
            >= -max_loss
            && self.compute_tango_z(margin).map_or_else(has_enough_cases, is_significant)
    }

    /// If most cases tie, or all have the same gain, the sample variance is uninformative. Returns the number of cases
    /// then needed to rule out that unobserved maximal losses exceed `margin`; otherwise 0.
    fn estimate_cases_for_rare_losses(&self, margin: f64, level: f64) -> f64 {
        let ties = self.gains.iter().filter(|gain| **gain == 0.0).count();
        if 2 * ties <= self.count_cases() && compute_standard_error(&self.gains) > RELATIVE_EPSILON * self.range_width {
            return 0.0;
        }
        let max_loss_rate = ((self.mean_gain + margin) / (self.mean_gain + self.range_width)).min(1.0);
        (level / 2.0).ln() / (1.0 - max_loss_rate).ln()
    }

    /// Returns by how many standard errors the gain exceeds `-margin` (Tango's score test). `None` unless every case is
    /// a maximal win, a maximal loss or a tie, and not all are the same. A t interval estimates its variance from the
    /// few observed losses, and so accepts a twin at the margin in up to one trial in eight.
    fn compute_tango_z(&self, margin: f64) -> Option<f64> {
        let count = |gain: f64| {
            self.gains.iter().filter(|value| (*value - gain).abs() <= RELATIVE_EPSILON * self.range_width).count()
        };
        let counts = [self.range_width, -self.range_width, 0.0].map(count);
        if counts.iter().sum::<usize>() < self.count_cases()
            || counts.contains(&self.count_cases())
            || margin >= self.range_width
        {
            return None;
        }
        let (wins, losses, cases) = (counts[0] as f64, counts[1] as f64, self.count_cases() as f64);
        let margin_fraction = margin / self.range_width;
        // The maximum likelihood estimate of the loss probability, given that losses exceed wins by the margin.
        let linear = wins + losses + (2.0 * cases - wins + losses) * margin_fraction;
        let root = (linear * linear - 8.0 * cases * losses * margin_fraction * (1.0 + margin_fraction)).max(0.0).sqrt();
        let loss_probability = (linear + root) / (4.0 * cases);
        Some(
            (wins - losses + cases * margin_fraction)
                / (cases * (2.0 * loss_probability - margin_fraction * (1.0 + margin_fraction))).sqrt(),
        )
    }

    /// How many more cases like these would give the nearest verdict, when each is tested at `level`.
    pub fn estimate_cases_needed(&self, testing: TestingMode, margin: Option<f64>, level: f64) -> Option<usize> {
        if self.count_cases() < 2 || self.corrected_mean.is_some() {
            return None;
        }
        let margin = margin.filter(|margin| self.mean_gain + margin > 0.0);
        let (difference_cases, non_inferiority_cases) = match testing {
            TestingMode::Fixed => (
                self.estimate_cases_for_difference(level),
                margin.map(|margin| self.estimate_cases_for_non_inferiority(margin, level)),
            ),
            TestingMode::Anytime => (
                e_process::estimate_cases_to_exceed(
                    &scale_gains(&self.gains, self.range_width.copysign(self.mean_gain)),
                    0.0,
                    level,
                ),
                margin.and_then(|margin| {
                    e_process::estimate_cases_to_exceed(
                        &scale_gains(&self.gains, self.range_width),
                        -margin / self.range_width,
                        level,
                    )
                }),
            ),
        };
        let non_inferiority_cases = non_inferiority_cases.map(|cases| cases.max(MIN_CASES_FOR_NO_WORSE as f64));
        let total = difference_cases
            .into_iter()
            .chain(non_inferiority_cases)
            .reduce(f64::min)
            .filter(|total| *total <= MAX_CASES_NEEDED)?;
        Some((total.ceil() as usize).saturating_sub(self.count_cases()).max(1))
    }

    fn estimate_cases_for_difference(&self, level: f64) -> Option<f64> {
        // However large the effect, k non-zero differences cannot give a p below 2 / 2^k.
        let differing = self.gains.iter().filter(|gain| **gain != 0.0).count() as f64 / self.count_cases() as f64;
        let min_cases = (2.0 / level).log2().ceil() / differing;
        (self.mean_gain != 0.0).then(|| self.estimate_cases_for_effect(self.mean_gain, level).max(min_cases))
    }

    fn estimate_cases_for_non_inferiority(&self, margin: f64, level: f64) -> f64 {
        if let Some(z_score) = self.compute_tango_z(margin) {
            return (compute_required_z(level) / z_score).powi(2) * self.count_cases() as f64;
        }
        self.estimate_cases_for_effect(self.mean_gain + margin, level)
            .max(self.estimate_cases_for_rare_losses(margin, level))
    }

    fn estimate_cases_for_effect(&self, effect: f64, level: f64) -> f64 {
        (compute_required_z(level) * compute_standard_error(&self.gains) / effect).powi(2) * self.count_cases() as f64
    }
}

fn estimate_repeats_needed(gain: f64, paired: &PairedSamples) -> usize {
    let (twin, control) = (paired.twin.average_by_repeat(), paired.control.average_by_repeat());
    let error = compute_standard_error(&twin).hypot(compute_standard_error(&control));
    let repeats = (compute_required_z(ALPHA) * error / gain).powi(2) * twin.len() as f64;
    (repeats.ceil() as usize).max(twin.len() + 1).max(MIN_REPEATS)
}

/// Returns the effect size, in standard errors, that a test at `level` detects with probability [`POWER`].
fn compute_required_z(level: f64) -> f64 {
    let normal = Normal::standard();
    normal.inverse_cdf(1.0 - level / 2.0) + normal.inverse_cdf(POWER)
}

/// Whether to compare the repeats of a single case. Never under anytime testing, where more cases are expected.
pub fn is_single_case(design: &ExperimentDesign, cases: &[f64]) -> bool {
    design.testing == TestingMode::Fixed && cases.len() == 1
}

pub fn compute_unpaired_p(design: &ExperimentDesign, paired: &PairedSamples) -> f64 {
    permutation::run_two_sample_test(&paired.twin.average_by_repeat(), &paired.control.average_by_repeat(), design.seed)
}

fn scale_gains(gains: &[f64], width: f64) -> Vec<f64> {
    gains.iter().map(|gain| gain / width).collect()
}
