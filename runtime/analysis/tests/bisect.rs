//! The bisect search, in seeded simulations of a run with 20 steps.
//!
//! `FORKCAST_TRIALS` raises the number of trials. `tests/bench/bench_bisect.py` uses that for the manual's figures.

use forkcast_analysis::{BisectOutcome, BisectSearch, StepEstimate};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const STEP_COUNT: usize = 20;
const MAX_RUNS: usize = 100;

struct Trial {
    planted_step: usize,
    outcome: BisectOutcome,
    estimate: Option<StepEstimate>,
    run_count: usize,
}

impl Trial {
    fn is_exact(&self) -> bool {
        self.outcome == BisectOutcome::Found && self.estimate.unwrap().step == self.planted_step
    }
}

fn get_trial_count(default_count: usize) -> usize {
    std::env::var("FORKCAST_TRIALS").map_or(default_count, |text| text.parse().unwrap())
}

/// `get_rate` takes the probed step, which is `STEP_COUNT` for the exact replay, and the planted step.
fn run_trials(name: &str, trial_count: usize, get_rate: impl Fn(usize, usize) -> f64) -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut rerun_step_count = 0;
    for index in 0..trial_count {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(index as u64);
        let planted_step = index % STEP_COUNT;
        let mut search = BisectSearch::new(STEP_COUNT, MAX_RUNS);
        while let batch = search.plan_batch()
            && !batch.is_empty()
        {
            for step in batch {
                rerun_step_count += STEP_COUNT - step;
                search.record_probe(step, Some(rng.random_bool(get_rate(step, planted_step))));
            }
        }
        let conclusion = search.compute_conclusion();
        assert!(conclusion.is_finished && search.count_runs() <= MAX_RUNS);
        let (outcome, estimate) = (conclusion.outcome, conclusion.estimate);
        trials.push(Trial { planted_step, outcome, estimate, run_count: search.count_runs() });
    }
    println!(
        "{name}: {trial_count} trials, exact {:.3}, found {:.3}, gradual {:.3}, mean runs {:.1}, most runs {}, \
         mean steps rerun {:.0}",
        compute_share(&trials, Trial::is_exact),
        compute_share(&trials, is_found),
        compute_share(&trials, is_gradual),
        compute_mean_run_count(&trials),
        trials.iter().map(|trial| trial.run_count).max().unwrap(),
        rerun_step_count as f64 / trial_count as f64
    );
    trials
}

fn run_planted_trials(trial_count: usize, [before, after, replay]: [f64; 3]) -> Vec<Trial> {
    run_trials(&format!("{before} before, {after} after, {replay} on replay"), trial_count, |step, planted_step| {
        match step {
            STEP_COUNT => replay,
            _ if step <= planted_step => before,
            _ => after,
        }
    })
}

fn is_found(trial: &Trial) -> bool {
    trial.outcome == BisectOutcome::Found
}

fn is_gradual(trial: &Trial) -> bool {
    trial.outcome == BisectOutcome::Undecided && trial.estimate.is_some_and(|estimate| estimate.is_gradual())
}

fn compute_share(trials: &[Trial], predicate: impl Fn(&Trial) -> bool) -> f64 {
    trials.iter().filter(|trial| predicate(trial)).count() as f64 / trials.len() as f64
}

fn compute_mean_run_count(trials: &[Trial]) -> f64 {
    trials.iter().map(|trial| trial.run_count).sum::<usize>() as f64 / trials.len() as f64
}

fn assert_calibrated(trials: &[Trial]) {
    let is_confident = |trial: &Trial| trial.estimate.is_some_and(|estimate| estimate.probability >= 0.95);
    let right_share =
        compute_share(trials, |trial| is_confident(trial) && trial.estimate.unwrap().step == trial.planted_step);
    assert!(right_share >= 0.93 * compute_share(trials, is_confident), "{right_share}");
}

#[test]
fn every_step_is_found_in_14_runs_without_noise() {
    assert!(
        run_planted_trials(STEP_COUNT, [1.0, 0.0, 0.0]).iter().all(|trial| trial.is_exact() && trial.run_count <= 14)
    );
}

#[test]
fn noisy_step_is_found_in_95_percent_of_trials_and_35_runs_on_average() {
    let trials = run_planted_trials(get_trial_count(60), [0.8, 0.1, 0.0]);
    assert!(compute_share(&trials, Trial::is_exact) >= 0.95);
    assert!(compute_mean_run_count(&trials) <= 35.0);
    assert_calibrated(&trials);
}

#[test]
fn claimed_probability_holds_with_a_noisy_scorer_and_with_rare_passes() {
    for rates in [[0.8, 0.1, 0.1], [0.5, 0.0, 0.0], [0.5, 0.05, 0.0]] {
        assert_calibrated(&run_planted_trials(get_trial_count(STEP_COUNT), rates));
    }
}

#[test]
fn constant_pass_rate_rarely_gives_a_step() {
    for rate in [0.1, 0.3, 0.5, 0.8] {
        let trials = run_trials(&format!("{rate} everywhere"), get_trial_count(5), |_, _| rate);
        assert!(compute_share(&trials, is_found) <= 0.05, "{rate}");
    }
}

#[test]
fn gradual_fall_is_reported_with_its_range() {
    let trials =
        run_trials("1 to 0 over 8 steps", get_trial_count(10), |step, _| ((14.0 - step as f64) / 8.0).clamp(0.0, 1.0));
    let has_range = |trial: &Trial| trial.estimate.is_some_and(|estimate| estimate.low < 10 && estimate.high > 10);
    assert!(compute_share(&trials, |trial| is_gradual(trial) && has_range(trial)) >= 0.8);
}

#[test]
fn never_passes_needs_failures_from_later_steps_too() {
    assert_eq!(run_trials("never", 1, |_, _| 0.0)[0].outcome, BisectOutcome::NeverPasses);
    let rising = &run_trials("only from steps 9 to 12", 1, |step, _| f64::from((8..12).contains(&step)))[0];
    assert_ne!(rising.outcome, BisectOutcome::NeverPasses);
    assert!(rising.outcome != BisectOutcome::Found || rising.estimate.unwrap().step == 11, "{:?}", rising.estimate);
}
