//! Means and their 95% intervals.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::{ALPHA, design::is_usable_value};

/// Differences below this fraction of a score's range are treated as floating-point error.
pub const RELATIVE_EPSILON: f64 = 1e-12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Returns `range`, widened to include `values`. The width is always positive.
    pub fn from_range_and_values(range: [f64; 2], values: impl Iterator<Item = f64>) -> Self {
        let bounds = range.into_iter().filter(is_usable_value).chain(values);
        let (low, high) = bounds.fold((f64::MAX, f64::MIN), |(low, high), bound| (low.min(bound), high.max(bound)));
        match high - low {
            0.0 => Self { low, high: low + low.abs().max(1.0) },
            width if width > 0.0 => Self { low, high },
            _ => Self { low: 0.0, high: 1.0 },
        }
    }

    pub fn from_centre(centre: f64, radius: f64) -> Self {
        Self { low: centre - radius, high: centre + radius }
    }

    pub fn get_width(self) -> f64 {
        self.high - self.low
    }

    /// This interval for `estimate`, excluding 0 if and only if `adjusted_p` is significant. Where the two disagree, the
    /// bound nearer to 0 is replaced by the test-based one: that of a normal estimate with the p value `p`, at the
    /// corrected significance level. The result stays within `max_difference` of 0 on that side.
    pub fn reconcile_with_p(self, estimate: f64, p: f64, adjusted_p: f64, max_difference: f64) -> Self {
        let sign = estimate.signum();
        let positive = self.scale_by(sign);
        if estimate == 0.0 || (positive.low > 0.0) == (adjusted_p <= ALPHA) {
            return self;
        }
        let compute_z = |p: f64| Normal::standard().inverse_cdf(p / 2.0).abs();
        let bound = estimate.abs() * (1.0 - compute_z(ALPHA * p / adjusted_p) / compute_z(p));
        Self { low: bound.max(-max_difference), high: positive.high }.scale_by(sign)
    }

    /// Both ends multiplied by `factor`, which may be negative.
    pub fn scale_by(self, factor: f64) -> Self {
        // Adding zero turns -0 into 0.
        let (a, b) = (self.low * factor + 0.0, self.high * factor + 0.0);
        Self { low: a.min(b), high: a.max(b) }
    }
}

/// Returns the arithmetic mean, or 0 if `values` is empty.
pub fn compute_mean(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |sum, value| sum + value) / values.len().max(1) as f64
}

/// Returns the standard error of the mean, or 0 for fewer than two values.
pub fn compute_standard_error(values: &[f64]) -> f64 {
    let (count, mean) = (values.len() as f64, compute_mean(values));
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    if values.len() < 2 { 0.0 } else { (squares / (count - 1.0) / count).sqrt() }
}

/// Student's interval for the mean of values that lie in `range`.
pub fn compute_t_interval(values: &[f64], range: Interval) -> Interval {
    compute_mean_interval(values, range, ALPHA)
}

/// Like [`compute_t_interval`], at the two-sided significance level `level`.
pub fn compute_mean_interval(values: &[f64], range: Interval, level: f64) -> Interval {
    let (count, mean, error) = (values.len() as f64, compute_mean(values), compute_standard_error(values));
    if values.len() < 2 {
        range
    } else if error > RELATIVE_EPSILON * range.get_width() {
        Interval::from_centre(mean, compute_t_quantile(count - 1.0, level) * error)
    } else {
        // Identical values give no variance estimate. They only bound the fraction of cases that differ
        // (Clopper-Pearson), and those could lie at either end of the range.
        let max_unobserved_rate = 1.0 - (level / 2.0).powf(1.0 / count);
        Interval {
            low: mean - max_unobserved_rate * (mean - range.low),
            high: mean + max_unobserved_rate * (range.high - mean),
        }
    }
}

/// Welch's interval for the mean of `a` minus the mean of `b`, two independent samples of one size.
pub fn compute_welch_interval(a: &[f64], b: &[f64], range: Interval) -> Interval {
    let (error_a, error_b) = (compute_standard_error(a), compute_standard_error(b));
    let error = error_a.hypot(error_b);
    if error > RELATIVE_EPSILON * range.get_width() {
        let degrees_of_freedom = (a.len() - 1) as f64 / ((error_a / error).powi(4) + (error_b / error).powi(4));
        Interval::from_centre(compute_mean(a) - compute_mean(b), compute_t_quantile(degrees_of_freedom, ALPHA) * error)
    } else {
        let (a, b) = (compute_t_interval(a, range), compute_t_interval(b, range));
        Interval { low: a.low - b.high, high: a.high - b.low }
    }
}

/// Returns the critical value of a two-sided t test at the significance level `level`.
pub fn compute_t_quantile(degrees_of_freedom: f64, level: f64) -> f64 {
    create_t_distribution(degrees_of_freedom).inverse_cdf(1.0 - level / 2.0)
}

/// Returns the two-sided p-value of the t statistic `statistic`.
pub fn compute_t_p(degrees_of_freedom: f64, statistic: f64) -> f64 {
    2.0 * create_t_distribution(degrees_of_freedom).sf(statistic.abs())
}

fn create_t_distribution(degrees_of_freedom: f64) -> StudentsT {
    // A quantile moves by under 0.0003 beyond this, and the inversion loses accuracy.
    StudentsT::new(0.0, 1.0, degrees_of_freedom.min(10_000.0)).expect("two values give a degree of freedom")
}
