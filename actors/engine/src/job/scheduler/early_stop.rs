//! Tracks a running job's scores, and analyses them as complete cases arrive.

use std::collections::BTreeMap;

use forkcast_analysis::{ExperimentDesign, analyse_runs, list_retired_twins};
use forkcast_journal::{JobSpec, JobState, Reader, RunId, RunSet};
use forkcast_pipeline::JobConfig;
use forkcast_report::{ScoredRun, build_conditions, build_design, get_history_loss, read_scored_runs};
use forkcast_services::{Interruption, ServiceHandles};

use super::{RunResult, read_run_result};

/// An analysis reads every case so far, so until there is a verdict, it runs only every `forks /
/// ANALYSIS_INTERVAL_DIVISOR` forks.
const ANALYSIS_INTERVAL_DIVISOR: usize = 64;

pub(super) struct EarlyStopTracker {
    design: ExperimentDesign,
    /// The contiguous prefix of finished runs, with their declared scores.
    in_order: Vec<ScoredRun>,
    /// Runs that finished before an earlier run. They do not count yet, because fast runs may be biased towards easy
    /// cases.
    out_of_order: BTreeMap<RunId, ScoredRun>,
    next_analysis_fork_count: usize,
    /// Whether every twin had a verdict at the latest analysis. Cases that were in flight then can reverse it.
    pub is_decided: bool,
    /// The indexes of the twins that needed no further case at the latest analysis, in order.
    pub retired_twins: Vec<usize>,
}

impl EarlyStopTracker {
    pub fn restore_state(config: &JobConfig, state: &JobState) -> Result<Self, Interruption> {
        let (spec, reader) = (&config.spec, Reader::open(&config.dir.get_journal_path())?);
        let mut tracker = Self {
            design: build_design(spec),
            in_order: Vec::new(),
            out_of_order: BTreeMap::new(),
            next_analysis_fork_count: 1,
            is_decided: false,
            retired_twins: Vec::new(),
        };
        for run in read_scored_runs(spec, state, &reader, usize::MAX)? {
            tracker.insert_run(run, &state.run_set);
        }
        tracker.update_verdict(spec, &state.run_set);
        Ok(tracker)
    }

    pub async fn record_run(
        &mut self,
        run: RunId,
        run_set: &RunSet,
        services: &ServiceHandles,
    ) -> Result<(), Interruption> {
        let spec = &services.config.spec;
        let RunResult { end, scores, omissions } = read_run_result(run, services).await?;
        let fork = services.journal.read_fork(spec.get_coordinates(run).fork).await?;
        let scored_run = ScoredRun {
            id: run,
            case: fork.case.clone(),
            fork: fork.id.clone(),
            conditions: build_conditions(spec, &end, &scores, &omissions, get_history_loss(&fork)),
            scores: scores.scores,
        };
        self.insert_run(scored_run, run_set);
        self.update_verdict(spec, run_set);
        Ok(())
    }

    fn insert_run(&mut self, mut run: ScoredRun, run_set: &RunSet) {
        run.scores.retain(|name, _| self.design.scores.iter().any(|score| *score.name == **name));
        self.out_of_order.insert(run.id, run);
        while let Some(scored) = self.find_awaited_run(run_set).and_then(|run| self.out_of_order.remove(&run)) {
            self.in_order.push(scored);
        }
    }

    /// Returns the planned run that follows `in_order`.
    fn find_awaited_run(&self, run_set: &RunSet) -> Option<RunId> {
        run_set.iter_runs_from(self.in_order.last().map_or(0, |run| run.id.0 + 1)).next()
    }

    fn update_verdict(&mut self, spec: &JobSpec, run_set: &RunSet) {
        let forks = self.find_awaited_run(run_set).map_or(run_set.fork_count(), |run| run_set.get_fork_index(run));
        if forks < self.next_analysis_fork_count {
            return;
        }
        let complete_cases =
            &self.in_order[..self.in_order.partition_point(|run| run_set.get_fork_index(run.id) < forks)];
        let observations = Vec::from_iter(complete_cases.iter().map(|run| run.to_observation(spec)));
        let analysis = analyse_runs(&self.design, &observations);
        self.is_decided = analysis.is_decided();
        self.retired_twins = list_retired_twins(&self.design, &analysis);
        // In a conversation, the first twin's run infers the persona that the other runs of its fork wait for.
        let user = &spec.twins.user;
        if !spec.kind.runs_pipelines() && user.persona.is_none() && user.max_exchanges > 1 {
            // The first twin's pairwise scores need its control's runs.
            let control = crate::judge::find_control_run(spec, RunId(0)).map(|run| run_set.get_twin_index(run));
            self.retired_twins.retain(|twin| *twin != 0 && Some(*twin) != control);
        }
        // A verdict is checked again after every case, so the job stops only on one that its report confirms.
        self.next_analysis_fork_count = forks + 1 + if self.is_decided { 0 } else { forks / ANALYSIS_INTERVAL_DIVISOR };
    }
}
