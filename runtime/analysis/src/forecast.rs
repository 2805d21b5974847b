//! Estimates that are made before a job runs: its total cost from a pilot, and the difference that it can detect.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::statistics::ALPHA;

/// Costs are skewed, so the t interval has a higher nominal level than the 90% that it must reach.
const PILOT_QUANTILE: f64 = 0.995;
/// The upper bound allows for cases of this multiple of the mean cost, in any share that the sample could have missed.
const UNSEEN_COST_FACTOR: f64 = 8.0;
/// With fewer cases, a slope on the input size cannot be estimated.
const MIN_REGRESSION_CASES: usize = 5;
/// The interval allows for an error of this multiple of a slope that is assumed and not measured.
const ASSUMED_SLOPE_ERROR_FACTOR: f64 = 3.0;
/// The nominal power of a t test. The sign-flip test is discrete, and reaches about 0.75 at the same difference.
const POWER: f64 = 0.8;

/// One case of a pilot.
#[derive(Clone, Copy, Debug)]
pub struct MeasuredCase {
    /// The size of the case's input, which is known for every case.
    pub size: f64,
    /// What the case consumed. Never negative.
    pub value: f64,
}

/// A predicted total, with a prediction interval.
#[derive(Clone, Copy, Debug)]
pub struct TotalEstimate {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

fn compute_t_quantile(degrees_of_freedom: f64, probability: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom.clamp(1.0, 10_000.0))
        .expect("the degrees of freedom are positive")
        .inverse_cdf(probability)
}

/// Predicts the sum of `value` over cases with `population_sizes`, from a random `sample` of them, by regression on
/// the size. If `sample` is too small or too uniform in size for that, each unit of size is assumed to add the
/// fraction `assumed_growth` of the sample's mean value.
pub fn extrapolate_total(sample: &[MeasuredCase], population_sizes: &[f64], assumed_growth: f64) -> TotalEstimate {
    if sample.is_empty() || population_sizes.is_empty() {
        return TotalEstimate { estimate: 0.0, low: 0.0, high: 0.0 };
    }
    let sample_count = sample.len() as f64;
    let population_count = population_sizes.len() as f64;
    let sum_over_sample = |get_term: &dyn Fn(&MeasuredCase) -> f64| sample.iter().map(get_term).sum::<f64>();
    let mean_size = sum_over_sample(&|case| case.size) / sample_count;
    let mean_value = sum_over_sample(&|case| case.value) / sample_count;
    let size_shift = population_sizes.iter().sum::<f64>() / population_count - mean_size;
    let size_squares = sum_over_sample(&|case| (case.size - mean_size).powi(2));

    let mut slope = (mean_value * assumed_growth).min(mean_value / mean_size);
    let mut assumption_error = ASSUMED_SLOPE_ERROR_FACTOR * (slope * size_shift).abs();
    let mut degrees_of_freedom = sample_count - 1.0;
    let mut variance_factor = 1.0 / sample_count + 1.0 / population_count;
    if sample.len() >= MIN_REGRESSION_CASES && size_squares > size_shift.powi(2) && mean_size > 0.0 {
        let products = sum_over_sample(&|case| (case.size - mean_size) * (case.value - mean_value));
        // Neither the cost of a byte nor that of an empty case is negative.
        slope = (products / size_squares).clamp(0.0, mean_value / mean_size);
        assumption_error = 0.0;
        degrees_of_freedom -= 1.0;
        variance_factor += size_shift.powi(2) / size_squares;
    }
    let mean = mean_value + slope * size_shift;
    let residual_squares = sum_over_sample(&|case| (case.value - mean_value - slope * (case.size - mean_size)).powi(2));
    let sampling_error = match sample.len() {
        1 => mean,
        _ => {
            let standard_error = (residual_squares / degrees_of_freedom * variance_factor).sqrt();
            compute_t_quantile(degrees_of_freedom, PILOT_QUANTILE) * standard_error
        }
    };
    let radius = sampling_error + assumption_error;
    // The largest share of the cases that a sample of this size misses entirely with probability `ALPHA`.
    let missed_share = (1.0 - ALPHA.powf(1.0 / sample_count)).min(1.0 - sample_count / population_count).max(0.0);
    let low = (mean - radius).min(mean * (1.0 - missed_share)).max(0.0);
    let high = mean + radius + mean * missed_share * (UNSEEN_COST_FACTOR - 1.0);
    TotalEstimate { estimate: mean * population_count, low: low * population_count, high: high * population_count }
}

/// Returns the difference between two pass rates around 0.5 that gets a verdict in about 75% of jobs, if runs are
/// independent. `None` if no result can be significant. `comparison_count` is the number of twins with a control.
pub fn compute_detectable_difference(case_count: usize, repeat_count: u32, comparison_count: usize) -> Option<f64> {
    let level = ALPHA / comparison_count.max(1) as f64;
    let repeats = f64::from(repeat_count);
    let (permutation_count, degrees_of_freedom) = match case_count {
        0 => return None,
        // The binomial coefficient of 2r and r.
        1 => ((1..=repeat_count).map(|k| 1.0 + repeats / f64::from(k)).product::<f64>(), 2.0 * repeats - 2.0),
        _ => (2_f64.powf(case_count as f64), case_count as f64 - 1.0),
    };
    if 2.0 / permutation_count > level {
        return None;
    }
    let pair_count = case_count as f64 * repeats;
    let quantile_sum =
        compute_t_quantile(degrees_of_freedom, 1.0 - level / 2.0) + compute_t_quantile(degrees_of_freedom, POWER);
    // With rates of 0.5 ± d/2, one pair's difference has the variance (1 - d²) / 2.
    let scaled_error = quantile_sum * (0.5 / pair_count).sqrt();
    let continuity_correction = 0.5 / pair_count;
    Some((scaled_error / scaled_error.hypot(1.0) + continuity_correction).min(1.0))
}
