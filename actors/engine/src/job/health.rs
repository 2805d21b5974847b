//! Stops a job early when its setup is broken: a provider rejects every request of a twin, or a scorer gives no
//! readable score.

use std::collections::{BTreeMap, HashMap, HashSet};

use forkcast_config::ScoreKind;
use forkcast_core::Text;
use forkcast_journal::{JobKind, JobSpec, JobState, RunId, RunScores};
use forkcast_pipeline::JobConfig;
use forkcast_services::{Interruption, Rejection};

/// The job pauses after this many failures with no success.
const MAX_FAILURES: usize = 3;
/// Runs in flight until every judge has given one readable score. One fork's runs always start together.
const INITIAL_CONCURRENCY: usize = 8;
/// A twin's rejected runs are left unscored without a pause if it has this many finished runs for each of them.
const FINISHED_RUNS_PER_REJECTION: usize = 10;

#[derive(Default)]
pub(super) struct HealthMonitor {
    /// By twin index.
    twins: HashMap<usize, TwinHealth>,
    /// The judge and command scores that have not had a value yet, with the number of runs that failed to get one.
    unverified_scores: HashMap<Text, usize>,
    judge_scores: HashSet<Text>,
    /// A control has a value for these without a call, so only a judge's reason verifies them.
    pairwise_scores: HashSet<Text>,
}

#[derive(Default)]
struct TwinHealth {
    finished_count: usize,
    /// Runs that were interrupted by a rejected request.
    rejections: BTreeMap<RunId, Rejection>,
}

impl HealthMonitor {
    pub fn restore_state(config: &JobConfig, state: &JobState) -> Result<Self, Interruption> {
        let spec = &config.spec;
        let mut monitor = Self::default();
        if spec.dry_run || spec.replay.is_some() {
            return Ok(monitor);
        }
        for score in &spec.twins.scores {
            if matches!(score.kind, ScoreKind::Judge { .. } | ScoreKind::Command { .. }) {
                monitor.unverified_scores.insert(score.name.clone(), 0);
            }
            if matches!(score.kind, ScoreKind::Judge { .. }) {
                monitor.judge_scores.insert(score.name.clone());
            }
            if score.is_pairwise {
                monitor.pairwise_scores.insert(score.name.clone());
            }
        }
        for (&twin, &finished_count) in &state.scored_counts_by_twin {
            monitor.twins.entry(twin).or_default().finished_count = finished_count;
        }
        monitor
            .unverified_scores
            .retain(|name, _| monitor.pairwise_scores.contains(name) || !state.readable_scores.contains(name));
        Ok(monitor)
    }

    /// The limit on runs in flight, until every judge is known to work.
    pub fn get_concurrency_limit(&self, spec: &JobSpec) -> usize {
        match self.unverified_scores.keys().any(|name| self.judge_scores.contains(name)) {
            true => INITIAL_CONCURRENCY.max(spec.count_runs_per_fork()),
            false => usize::MAX,
        }
    }

    pub fn record_finished_run(&mut self, spec: &JobSpec, run: RunId) {
        self.twins.entry(spec.get_coordinates(run).twin).or_default().finished_count += 1;
    }

    /// Whether `record_scores` still has anything to check.
    pub fn needs_scores(&self) -> bool {
        !self.unverified_scores.is_empty()
    }

    /// A worst value that was assigned without an answer from the scorer does not prove that the scorer is readable.
    fn record_readable_scores(&mut self, scores: &RunScores) {
        if !scores.has_skipped_scorers {
            self.unverified_scores.retain(|name, _| match self.pairwise_scores.contains(name) {
                true => !scores.reasons.contains_key(name),
                false => !scores.scores.contains_key(name) || scores.timed_out_scores.contains(name),
            });
        }
    }

    /// Fails once a score has been unreadable for its first few runs.
    pub fn record_scores(&mut self, spec: &JobSpec, scores: &RunScores) -> Result<(), Interruption> {
        self.record_readable_scores(scores);
        for name in &scores.unreadable_scores {
            let Some(failure_count) = self.unverified_scores.get_mut(name) else { continue };
            *failure_count += 1;
            if *failure_count >= MAX_FAILURES {
                let repair = match spec.kind {
                    JobKind::Watch => "start a new watch".into(),
                    _ => format!("run `forkcast report {} --twins FILE`, which also finishes the job", spec.id),
                };
                return Err(Interruption::Paused(format!(
                    "none of the first {failure_count} runs got a value for the score `{name}` ({}). Correct the \
                     score in the twins file and {repair}",
                    scores.problems.join("; ")
                )));
            }
        }
        Ok(())
    }

    /// Fails once the first few runs of a twin have all been rejected.
    pub fn record_rejection(&mut self, spec: &JobSpec, run: RunId, rejection: Rejection) -> Result<(), Interruption> {
        let twin = self.twins.entry(spec.get_coordinates(run).twin).or_default();
        twin.rejections.insert(run, rejection.clone());
        let new_count = twin.rejections.values().filter(|rejection| !rejection.is_repeated).count();
        match twin.finished_count == 0 && new_count >= MAX_FAILURES {
            true => Err(Interruption::Rejected(rejection)),
            false => Ok(()),
        }
    }

    /// Removes and returns the rejected runs that are to be left unscored, because their twin works for other cases:
    /// either they are few, or a resume got the same rejection. A single server error has had its resumes already.
    pub fn take_isolated_rejections(&mut self) -> Vec<(RunId, Rejection)> {
        let mut isolated = Vec::new();
        for twin in self.twins.values_mut().filter(|twin| twin.finished_count > 0) {
            let are_few = twin.rejections.len() * FINISHED_RUNS_PER_REJECTION <= twin.finished_count;
            let is_single = twin.rejections.len() == 1;
            isolated.extend(twin.rejections.extract_if(.., |_, rejection| {
                are_few || rejection.is_repeated || (is_single && rejection.is_server_error)
            }));
        }
        isolated
    }

    /// Returns the earliest rejection that still blocks a run.
    pub fn find_rejection(&self) -> Option<Interruption> {
        let rejections = self.twins.values().flat_map(|twin| twin.rejections.first_key_value());
        rejections.min_by_key(|(run, _)| **run).map(|(_, rejection)| Interruption::Rejected(rejection.clone()))
    }
}
