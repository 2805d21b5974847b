//! The search for the decisive step of a failed run: the last step from which a rerun still passes.
//!
//! A probe reruns the source from one step, and passes or fails at random. Every function here depends only on the
//! counts of those results, so a resumed job continues the same search.
//!
//! - `model`: the hypotheses and their posterior. `selection`: the probes with the most expected information.

mod model;
mod selection;

use model::Posterior;
use schemars::JsonSchema;
use serde::Serialize;

/// The search stops once a step has this posterior probability.
const STOP_PROBABILITY: f64 = 0.97;
/// The probability that `found` needs at the cap on runs, and the coverage of the interval of steps.
const MIN_PROBABILITY: f64 = 0.95;
/// The probability at which the search stops with a gradual fall, or with a pass rate that is the same everywhere.
const NO_STEP_PROBABILITY: f64 = 0.97;
/// The failure is not reproducible once this many exact replays have passed, and no more than that have failed.
const PASSING_REPLAY_COUNT: usize = 3;
/// `never_passes` needs this many failed reruns from the first step.
const FIRST_STEP_FAILURE_COUNT: usize = 10;
/// A pass rate can rise along a run, so `never_passes` also needs failed reruns from this many evenly spaced steps.
const SPREAD_STEP_COUNT: usize = 10;
/// The search ends once this many probes have no score, if they are the majority.
const MAX_UNSCORED_COUNT: usize = 4;
/// A batch cannot use its own results, so each further probe in it wastes more runs.
const BATCH_SIZE: usize = 2;
/// A search that has taken this many runs is noisy, so one result says little, and its batches get a further probe.
const NOISY_RUN_COUNT: usize = 25;
/// The batch size of the checks for `never_passes`, whose probes do not depend on one another.
const CHECK_BATCH_SIZE: usize = 6;

/// The results of the probes from one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct ProbeCounts {
    /// Probes whose first score has its best value.
    pub passed: usize,
    /// Probes whose first score has another value.
    pub failed: usize,
    /// Probes without that score. They count against the cap on runs, and are no evidence.
    pub unscored: usize,
}

impl ProbeCounts {
    /// Returns the number of probes that passed or failed.
    pub fn count_scored_probes(self) -> usize {
        self.passed + self.failed
    }
}

/// How a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BisectOutcome {
    /// One step is decisive.
    Found,
    /// The exact replay passes, so no step of the run explains a failure.
    NotReproducible,
    /// No rerun passed.
    NeverPasses,
    /// The probes so far single out no step.
    Undecided,
}

/// Where the pass rate falls. Steps are indexes from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepEstimate {
    /// The likeliest decisive step.
    pub step: usize,
    /// The posterior probability that the whole fall is at `step`.
    pub probability: f64,
    /// The first step of the 95% interval, or of a gradual fall.
    pub low: usize,
    /// The last step of that range.
    pub high: usize,
    /// The posterior probability that the pass rate falls over several steps.
    pub gradual_probability: f64,
}

impl StepEstimate {
    /// Whether a fall over several steps is likelier than all other answers together.
    pub fn is_gradual(self) -> bool {
        self.gradual_probability >= 0.5
    }
}

/// What the probes so far show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BisectConclusion {
    /// Whether the search needs no further probe.
    pub is_finished: bool,
    /// `Undecided` until the search has finished.
    pub outcome: BisectOutcome,
    /// `None` unless a rerun has passed and the failure is reproducible.
    pub estimate: Option<StepEstimate>,
}

/// The state of the search in one source run.
#[derive(Clone, Debug)]
pub struct BisectSearch {
    /// By step index. The last entry is the exact replay's.
    counts: Vec<ProbeCounts>,
    max_runs: usize,
}

enum SearchState {
    Finished(BisectOutcome),
    /// A rule needs probes from these steps.
    Checking(Vec<usize>),
    Searching,
}

impl BisectSearch {
    /// Creates a search among `step_count` steps, at least one, that makes at most `max_runs` probes. The step index
    /// `step_count` denotes the exact replay.
    pub fn new(step_count: usize, max_runs: usize) -> Self {
        Self { counts: vec![ProbeCounts::default(); step_count + 1], max_runs }
    }

    /// Adds the result of a probe from `step`. `has_passed` is `None` if the probe has no score.
    pub fn record_probe(&mut self, step: usize, has_passed: Option<bool>) {
        let counts = &mut self.counts[step];
        match has_passed {
            Some(true) => counts.passed += 1,
            Some(false) => counts.failed += 1,
            None => counts.unscored += 1,
        }
    }

    /// The results by step index, followed by those of the exact replay.
    pub fn counts(&self) -> &[ProbeCounts] {
        &self.counts
    }

    /// Returns the number of recorded probes.
    pub fn count_runs(&self) -> usize {
        self.counts.iter().map(|counts| counts.count_scored_probes() + counts.unscored).sum()
    }

    /// Returns the steps to probe next, in parallel. The list is empty once the search has finished.
    pub fn plan_batch(&self) -> Vec<usize> {
        let posterior = Posterior::from_counts(&self.counts);
        let remaining_count = self.max_runs.saturating_sub(self.count_runs());
        match self.determine_state(&posterior) {
            SearchState::Finished(_) => Vec::new(),
            SearchState::Checking(steps) => steps.into_iter().take(remaining_count).collect(),
            SearchState::Searching => {
                let batch_size = BATCH_SIZE + usize::from(self.count_runs() >= NOISY_RUN_COUNT);
                selection::select_probes(&posterior, batch_size.min(remaining_count))
            }
        }
    }

    /// Returns the outcome and the estimate of the step.
    pub fn compute_conclusion(&self) -> BisectConclusion {
        let posterior = Posterior::from_counts(&self.counts);
        let (is_finished, outcome) = match self.determine_state(&posterior) {
            SearchState::Finished(outcome) => (true, outcome),
            SearchState::Checking(_) | SearchState::Searching => (false, BisectOutcome::Undecided),
        };
        let has_estimate = outcome != BisectOutcome::NotReproducible && self.has_passing_rerun();
        let estimate = has_estimate.then(|| posterior.estimate_step(MIN_PROBABILITY));
        BisectConclusion { is_finished, outcome, estimate }
    }

    fn get_replay_index(&self) -> usize {
        self.counts.len() - 1
    }

    fn has_passing_rerun(&self) -> bool {
        self.counts[..self.get_replay_index()].iter().any(|counts| counts.passed > 0)
    }

    fn determine_state(&self, posterior: &Posterior) -> SearchState {
        let replay_index = self.get_replay_index();
        let replay = self.counts[replay_index];
        let run_count = self.count_runs();
        let unscored_count: usize = self.counts.iter().map(|counts| counts.unscored).sum();
        let is_at_cap = run_count >= self.max_runs;
        let is_replay_passing = replay.passed > 0 && replay.passed >= replay.failed;
        if is_replay_passing && (replay.passed >= PASSING_REPLAY_COUNT || is_at_cap) {
            return SearchState::Finished(BisectOutcome::NotReproducible);
        }
        if unscored_count >= MAX_UNSCORED_COUNT && 2 * unscored_count > run_count {
            return SearchState::Finished(BisectOutcome::Undecided);
        }
        let step_probability = posterior.find_likeliest_step().probability;
        let state = if replay.count_scored_probes() == 0 {
            SearchState::Checking(vec![replay_index])
        } else if is_replay_passing {
            SearchState::Checking(vec![replay_index; PASSING_REPLAY_COUNT - replay.passed])
        } else if !self.has_passing_rerun() {
            self.check_never_passes()
        } else if step_probability >= if is_at_cap { MIN_PROBABILITY } else { STOP_PROBABILITY } {
            SearchState::Finished(BisectOutcome::Found)
        } else if posterior.get_gradual_probability() >= NO_STEP_PROBABILITY {
            SearchState::Finished(BisectOutcome::Undecided)
        } else if replay.passed > 0 && posterior.get_constant_probability() >= NO_STEP_PROBABILITY {
            SearchState::Finished(BisectOutcome::NotReproducible)
        } else {
            SearchState::Searching
        };
        match state {
            SearchState::Checking(_) | SearchState::Searching if is_at_cap => {
                SearchState::Finished(BisectOutcome::Undecided)
            }
            state => state,
        }
    }

    /// Returns the state of a search in which no rerun has passed yet.
    fn check_never_passes(&self) -> SearchState {
        let step_count = self.get_replay_index();
        let first_failure_count = self.counts[0].failed;
        if first_failure_count < BATCH_SIZE {
            return SearchState::Searching;
        }
        let mut steps = Vec::from_iter((0..SPREAD_STEP_COUNT).map(|index| index * step_count / SPREAD_STEP_COUNT));
        steps.dedup();
        steps.retain(|step| self.counts[*step].failed == 0);
        steps.extend(std::iter::repeat_n(0, FIRST_STEP_FAILURE_COUNT.saturating_sub(first_failure_count)));
        steps.truncate(CHECK_BATCH_SIZE);
        if steps.is_empty() { SearchState::Finished(BisectOutcome::NeverPasses) } else { SearchState::Checking(steps) }
    }
}
