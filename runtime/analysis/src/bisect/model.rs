//! The hypotheses about how the pass rate depends on the step, and their posterior.

use super::{ProbeCounts, StepEstimate};

/// Stands for a pass rate of 0. No rate is exactly 0 or 1, so that no single result refutes a hypothesis.
const NEVER: f64 = 0.003;
const ALWAYS: f64 = 1.0 - NEVER;

/// A pass rate with its prior weight.
type WeightedRate = (f64, f64);

/// Rates up to the decisive step. Deterministic steps are common, so the ends of the range have extra weight.
const RATES_BEFORE: [WeightedRate; 7] =
    [(ALWAYS, 3.0), (0.9, 1.5), (0.78, 2.0), (0.64, 1.5), (0.5, 1.5), (0.33, 1.0), (0.17, 0.7)];
/// Rates after it.
const RATES_AFTER: [WeightedRate; 6] = [(NEVER, 5.0), (0.07, 2.0), (0.15, 2.0), (0.28, 1.0), (0.45, 0.5), (0.62, 0.3)];
/// Rates that are the same at every step and on the exact replay.
const CONSTANT_RATES: [f64; 8] = [0.03, 0.1, 0.2, 0.3, 0.42, 0.55, 0.7, 0.85];
/// The odds of passing fall at least by this factor in a hypothesis with a fall.
const MIN_ODDS_RATIO: f64 = 6.0;
/// A gradual fall can be told from a sudden one only if the rate falls at least this far.
const MIN_GRADUAL_FALL: f64 = 0.6;
const MIN_GRADUAL_STEP_COUNT: usize = 5;

const SUDDEN_PRIOR: f64 = 0.72;
const GRADUAL_PRIOR: f64 = 0.06;
const CONSTANT_PRIOR: f64 = 0.22;

/// A pass rate of `before` up to the step `first`, which falls linearly to `after` for every step past `last`.
#[derive(Clone, Copy)]
pub struct Hypothesis {
    first: usize,
    last: usize,
    before: f64,
    after: f64,
    /// The exact replay's rate: `after` if the scorer or the tools are noisy, and `NEVER` if only the model is.
    replay: f64,
    /// The index of the answer that the hypothesis implies: a step, then "gradual", then "constant".
    pub answer: usize,
    pub probability: f64,
}

impl Hypothesis {
    /// Returns the pass rate of probes from `step`, among `step_count` steps.
    pub fn get_rate(&self, step: usize, step_count: usize) -> f64 {
        if step == step_count {
            self.replay
        } else if step <= self.first {
            self.before
        } else if step > self.last {
            self.after
        } else {
            let fraction = (step - self.first) as f64 / (self.last + 1 - self.first) as f64;
            self.before + fraction * (self.after - self.before)
        }
    }
}

/// The probability of each hypothesis, given the results of the probes.
pub struct Posterior {
    pub step_count: usize,
    /// Sorted by `answer`.
    pub hypotheses: Vec<Hypothesis>,
    /// The total probability of each answer.
    answers: Vec<f64>,
}

/// A step and the probability that the whole fall is there.
pub struct StepProbability {
    pub step: usize,
    pub probability: f64,
}

impl Posterior {
    /// `counts` has an entry for each step, and then one for the exact replay.
    pub fn from_counts(counts: &[ProbeCounts]) -> Self {
        let step_count = counts.len() - 1;
        let mut hypotheses = list_hypotheses(step_count);
        // Entry i has the totals of the steps below i.
        let mut totals = vec![ProbeCounts::default()];
        for (step, counts) in counts[..step_count].iter().enumerate() {
            let ProbeCounts { passed, failed, .. } = totals[step];
            totals.push(ProbeCounts { passed: passed + counts.passed, failed: failed + counts.failed, unscored: 0 });
        }
        let compute_log_weight = |hypothesis: &Hypothesis| {
            let ProbeCounts { passed, failed, .. } = totals[hypothesis.last + 1];
            let counts_after = ProbeCounts {
                passed: totals[step_count].passed - passed,
                failed: totals[step_count].failed - failed,
                unscored: 0,
            };
            let mut log_weight = hypothesis.probability.ln()
                + compute_log_likelihood(totals[hypothesis.first + 1], hypothesis.before)
                + compute_log_likelihood(counts_after, hypothesis.after);
            for step in (hypothesis.first + 1..=hypothesis.last).chain([step_count]) {
                log_weight += compute_log_likelihood(counts[step], hypothesis.get_rate(step, step_count));
            }
            log_weight
        };
        let log_weights = Vec::from_iter(hypotheses.iter().map(compute_log_weight));
        let max_log_weight = log_weights.iter().copied().fold(f64::MIN, f64::max);
        for (hypothesis, log_weight) in hypotheses.iter_mut().zip(log_weights) {
            hypothesis.probability = (log_weight - max_log_weight).exp();
        }
        scale_probabilities(&mut hypotheses, 1.0);
        let mut answers = vec![0.0; step_count + 2];
        for hypothesis in &hypotheses {
            answers[hypothesis.answer] += hypothesis.probability;
        }
        Self { step_count, hypotheses, answers }
    }

    pub fn get_gradual_probability(&self) -> f64 {
        self.answers[self.step_count]
    }

    pub fn get_constant_probability(&self) -> f64 {
        self.answers[self.step_count + 1]
    }

    pub fn find_likeliest_step(&self) -> StepProbability {
        let steps = self.answers[..self.step_count].iter().copied().enumerate();
        let (step, probability) = steps.max_by(|left, right| left.1.total_cmp(&right.1)).unwrap_or_default();
        StepProbability { step, probability }
    }

    /// Returns, for each step, the expected share of the fall that is at this step, given that there is a fall.
    pub fn compute_drop_shares(&self) -> Vec<f64> {
        let falling = || self.hypotheses.iter().filter(|hypothesis| hypothesis.answer <= self.step_count);
        let total = falling().map(|hypothesis| hypothesis.probability).sum::<f64>().max(f64::MIN_POSITIVE);
        let mut shares = vec![0.0; self.step_count];
        for hypothesis in falling() {
            let falling_steps = &mut shares[hypothesis.first..=hypothesis.last];
            let share = hypothesis.probability / total / falling_steps.len() as f64;
            for step_share in falling_steps {
                *step_share += share;
            }
        }
        shares
    }

    /// Returns the likeliest step, within the smallest range around it that holds the share `coverage` of the fall.
    pub fn estimate_step(&self, coverage: f64) -> StepEstimate {
        let StepProbability { step, probability } = self.find_likeliest_step();
        let shares = self.compute_drop_shares();
        let mut estimate = StepEstimate {
            step,
            probability,
            low: step,
            high: step,
            gradual_probability: self.get_gradual_probability(),
        };
        let mut share_below: f64 = shares[..step].iter().sum();
        let mut share_above: f64 = shares[step + 1..].iter().sum();
        while share_below + share_above > 1.0 - coverage {
            if share_below > share_above {
                estimate.low -= 1;
                share_below -= shares[estimate.low];
            } else {
                estimate.high += 1;
                share_above -= shares[estimate.high];
            }
        }
        estimate
    }
}

fn compute_log_likelihood(counts: ProbeCounts, rate: f64) -> f64 {
    let compute_term = |count: usize, probability: f64| if count == 0 { 0.0 } else { count as f64 * probability.ln() };
    compute_term(counts.passed, rate) + compute_term(counts.failed, 1.0 - rate)
}

/// Returns every hypothesis with its prior probability, sorted by `answer`.
fn list_hypotheses(step_count: usize) -> Vec<Hypothesis> {
    let falls = list_pass_rate_drops();
    let mut sudden = Vec::new();
    for step in 0..step_count {
        sudden.extend(falls.iter().map(|fall| Hypothesis { first: step, last: step, answer: step, ..*fall }));
    }
    scale_probabilities(&mut sudden, SUDDEN_PRIOR);

    let mut gradual = Vec::new();
    let mut width = MIN_GRADUAL_STEP_COUNT;
    while width <= step_count {
        let stride = width.div_ceil(4);
        for first in (0..=step_count - width).step_by(stride) {
            for fall in falls.iter().filter(|fall| fall.before - fall.after >= MIN_GRADUAL_FALL) {
                let probability = fall.probability * stride as f64;
                gradual.push(Hypothesis { first, last: first + width - 1, answer: step_count, probability, ..*fall });
            }
        }
        width = if width == step_count { usize::MAX } else { (2 * width - 1).min(step_count) };
    }
    scale_probabilities(&mut gradual, GRADUAL_PRIOR);

    let mut constant = CONSTANT_RATES.map(|rate| Hypothesis {
        first: 0,
        last: 0,
        before: rate,
        after: rate,
        replay: rate,
        answer: step_count + 1,
        probability: 1.0,
    });
    scale_probabilities(&mut constant, CONSTANT_PRIOR);
    [&sudden[..], &gradual, &constant].concat()
}

/// Returns the combinations of rates, as hypotheses about the first step with unscaled prior weights.
fn list_pass_rate_drops() -> Vec<Hypothesis> {
    let to_odds = |rate: f64| rate / (1.0 - rate);
    let mut falls = Vec::new();
    for (before, before_weight) in RATES_BEFORE {
        for (after, after_weight) in RATES_AFTER {
            if to_odds(before) < MIN_ODDS_RATIO * to_odds(after) {
                continue;
            }
            let replay_rates: &[f64] = if after == NEVER { &[NEVER] } else { &[NEVER, after] };
            for &replay in replay_rates {
                let probability = before_weight * after_weight / replay_rates.len() as f64;
                falls.push(Hypothesis { first: 0, last: 0, before, after, replay, answer: 0, probability });
            }
        }
    }
    falls
}

/// Scales the probabilities of `hypotheses` so that they sum to `total`.
fn scale_probabilities(hypotheses: &mut [Hypothesis], total: f64) {
    let sum: f64 = hypotheses.iter().map(|hypothesis| hypothesis.probability).sum();
    for hypothesis in hypotheses {
        hypothesis.probability *= total / sum;
    }
}
