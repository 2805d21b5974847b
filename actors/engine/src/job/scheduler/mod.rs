//! Which run starts next. Runs start in order, case by case, and only as many as are likely to finish within the caps.
//!
//! - `forecast`: whether the caps will let one more case finish.
//! - `leaders`: which twin waits for which, to share its calls.
//! - `early_stop`: the scores so far, and the twins to retire, for `--stop-when-decided`.
//! - `bisect`: the searches of a bisect job, and the probes to add. `probe_fork`: the fork of one probe.

mod bisect;
mod early_stop;
mod forecast;
mod leaders;
mod probe_fork;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use bisect::BisectTracker;
use early_stop::EarlyStopTracker;
use forecast::CostForecast;
use forkcast_core::Omission;
use forkcast_journal::{
    Event, JobSpec, JobState, JournalWriter, Record, Retirement, RunEnd, RunId, RunScores, RunSet, StoredJob,
};
use forkcast_pipeline::JobConfig;
use forkcast_services::{Interruption, JobResources, ReadExtent, ServiceHandles};

use crate::pool::RunAssignment;

#[derive(Default)]
pub(super) struct RunScheduler {
    /// Equals the journal's, because each change is appended to the journal first.
    run_set: RunSet,
    /// Planned runs below this index have been started, or are in `ready` or `followers`.
    next_run_index: u32,
    /// No fork at or above this index starts, however many arrive.
    fork_limit: Option<usize>,
    /// Runs left unfinished by an earlier process, or whose leader has finished.
    ready: VecDeque<RunId>,
    /// Waiting runs, keyed by their leader.
    followers: HashMap<RunId, Vec<RunId>>,
    /// The runs below `next_run_index` that have no scores yet.
    unscored: HashSet<RunId>,
    /// The unscored runs that have ended, and wait or have waited for their control's run.
    deferred: HashSet<RunId>,
    in_flight: HashSet<RunId>,
    concurrency: usize,
    /// For each twin, the twin whose calls it shares.
    leaders: Vec<Option<usize>>,
    early_stop: Option<EarlyStopTracker>,
    /// The retirements of the replayed job that this job has not recorded yet.
    replayed_retirements: Vec<Retirement>,
    bisect: Option<BisectTracker>,
    /// Created once the job has more than one fork.
    forecast: Option<CostForecast>,
}

impl RunScheduler {
    /// Continues from the state of `writer`. Call `update_run_set` before the first run starts.
    pub fn restore_state(
        config: &JobConfig,
        resources: &JobResources,
        writer: &mut JournalWriter,
    ) -> Result<Self, Interruption> {
        let spec = &config.spec;
        // A verdict or a search depends on every scored run.
        let needs_all_runs = spec.stop_when_decided || spec.bisect.is_some();
        let state = if needs_all_runs { writer.load_complete_state()? } else { writer.state() };
        let concurrency = resources.options.concurrency.unwrap_or(spec.concurrency).max(1);
        let mut scheduler = Self::from_state(state, concurrency, leaders::find_leaders(config));
        scheduler.bisect = spec.bisect.is_some().then(|| BisectTracker::restore_state(config, state)).transpose()?;
        // Where a job stops early depends on timing, so a replay or a rescoring is limited to the runs that it made.
        let count_started_forks = |state: &JobState| state.run_set.count_forks_below(state.started_run_count);
        match &resources.replayed {
            _ if !spec.stop_when_decided => {}
            Some(replayed) => {
                scheduler.fork_limit = Some(count_started_forks(&replayed.job.state));
                if state.started_run_count == 0 {
                    scheduler.replayed_retirements = list_replayed_retirements(spec, &replayed.job);
                }
            }
            None if state.scores_changed.is_some() => scheduler.fork_limit = Some(count_started_forks(state)),
            None => scheduler.early_stop = Some(EarlyStopTracker::restore_state(config, state)?),
        }
        Ok(scheduler)
    }

    /// Returns a scheduler that neither adds nor retires runs.
    fn from_state(state: &JobState, concurrency: usize, leaders: Vec<Option<usize>>) -> Self {
        Self {
            run_set: state.run_set.clone(),
            next_run_index: state.started_run_count,
            unscored: state.iter_unscored_runs().collect(),
            ready: state.iter_unscored_runs().collect(),
            concurrency,
            leaders,
            ..Self::default()
        }
    }

    /// Retires the twins that are decided, and adds the probes that the searches need next. The records precede those
    /// of any run that they affect, so they are durable no later.
    pub async fn update_run_set(&mut self, services: &ServiceHandles) -> Result<(), Interruption> {
        let mut retirements = std::mem::take(&mut self.replayed_retirements);
        if let Some(tracker) = self.early_stop.as_ref().filter(|tracker| !tracker.is_decided) {
            let first_fork = self.run_set.count_forks_below(self.next_run_index);
            if !self.run_set.has_same_twins_from(first_fork, &tracker.retired_twins) {
                retirements.push(Retirement { first_fork, twins: tracker.retired_twins.clone() });
            }
        }
        for retirement in retirements {
            services.journal.append_record(Record::from_job_event(Event::TwinsRetired(retirement.clone())));
            self.run_set.apply_retirement(retirement);
        }
        if let Some(tracker) = &mut self.bisect {
            tracker.add_probes(services).await?;
            self.run_set.set_fork_count(tracker.count_forks());
        }
        Ok(())
    }

    /// Returns the next run to start, if any. `max_in_flight` can lower the job's concurrency.
    pub fn take_next_assignment(&mut self, max_in_flight: usize) -> Option<RunAssignment> {
        while self.in_flight.len() < self.concurrency.min(max_in_flight) {
            let run = self.ready.pop_front().or_else(|| self.start_next_run())?;
            let twin = self.run_set.get_twin_index(run);
            let leader = self.leaders[twin].map(|leader| RunId(run.0 - twin as u32 + leader as u32));
            let leader = leader.filter(|leader| self.run_set.contains_run(*leader));
            match leader.filter(|leader| self.is_pending(*leader) && !self.deferred.contains(leader)) {
                Some(unfinished) => self.followers.entry(unfinished).or_default().push(run),
                None => {
                    self.in_flight.insert(run);
                    return Some(RunAssignment { run, leader });
                }
            }
        }
        None
    }

    /// Updates the cost forecast. Call it before `take_next_assignment`.
    pub async fn update_forecast(&mut self, services: &ServiceHandles) -> Result<(), Interruption> {
        let config = &services.config;
        let is_free = config.spec.dry_run || services.resources.replayed.is_some();
        if is_free || self.run_set.fork_count() <= 1 || self.find_next_run().is_none() {
            return Ok(());
        }
        let forecast = match &mut self.forecast {
            Some(forecast) => forecast,
            None => self.forecast.insert(CostForecast::new(config, &*services.journal.read_fork(0).await?)),
        };
        forecast.update_estimate(&services.journal.get_progress().await?);
        Ok(())
    }

    fn find_next_run(&self) -> Option<RunId> {
        self.run_set.iter_runs_from(self.next_run_index).next()
    }

    /// Whether another run of the fork of `run` has been started. A fork that has begun is always completed.
    fn has_fork_begun(&self, run: RunId) -> bool {
        self.run_set.get_fork_index(run) < self.run_set.count_forks_below(self.next_run_index)
    }

    fn find_startable_run(&self) -> Option<RunId> {
        let run = self.find_next_run()?;
        let fork_count_after_start = self.run_set.get_fork_index(run) as u32 + 1;
        let exceeds_budget =
            self.forecast.as_ref().is_some_and(|forecast| !forecast.has_budget_for(fork_count_after_start));
        let should_wait = self.has_verdicts() || (exceeds_budget && !self.unscored.is_empty());
        (!should_wait || self.has_fork_begun(run)).then_some(run)
    }

    fn start_next_run(&mut self) -> Option<RunId> {
        let run = self.find_startable_run()?;
        self.next_run_index = run.0 + 1;
        self.unscored.insert(run);
        Some(run)
    }

    /// `is_scored` is false for a run that was interrupted and will resume in a later process.
    pub async fn record_run_end(
        &mut self,
        run: RunId,
        is_scored: bool,
        services: &ServiceHandles,
    ) -> Result<(), Interruption> {
        let has_new_scores = is_scored && self.unscored.contains(&run);
        self.release_run(run, is_scored);
        if !has_new_scores {
            return Ok(());
        }
        if let Some(tracker) = &mut self.early_stop {
            tracker.record_run(run, &self.run_set, services).await?;
        }
        if let Some(tracker) = &mut self.bisect {
            tracker.record_run(run, services).await?;
        }
        self.update_run_set(services).await
    }

    /// Makes `run`, which has ended, ready again once `control` is scored. Its followers start now, because `control`
    /// may be one of them.
    pub fn defer_run(&mut self, run: RunId, control: RunId) {
        self.in_flight.remove(&run);
        self.deferred.insert(run);
        self.ready.extend(self.followers.remove(&run).unwrap_or_default());
        match self.is_pending(control) {
            true => self.followers.entry(control).or_default().push(run),
            false => self.ready.push_back(run),
        }
    }

    fn is_pending(&self, run: RunId) -> bool {
        run.0 >= self.next_run_index || self.unscored.contains(&run)
    }

    /// Frees the slot of `run` and, if it `is_scored`, makes its followers ready.
    fn release_run(&mut self, run: RunId, is_scored: bool) {
        self.in_flight.remove(&run);
        if is_scored {
            self.unscored.remove(&run);
            self.deferred.remove(&run);
            self.ready.extend(self.followers.remove(&run).unwrap_or_default());
        }
    }

    /// Adds runs, after the ForkEngine has added forks to the journal.
    pub fn set_fork_count(&mut self, fork_count: usize) {
        self.run_set.set_fork_count(fork_count);
    }

    pub fn count_planned_runs(&self) -> usize {
        self.run_set.count_runs()
    }

    /// Under `--stop-when-decided`, whether every twin has its verdict and no case that could undo one is unfinished.
    pub fn is_decided(&self) -> bool {
        self.has_verdicts() && self.is_complete()
    }

    /// Whether every twin has a verdict on the finished cases, so that no further case starts.
    fn has_verdicts(&self) -> bool {
        self.fork_limit.is_some_and(|limit| self.run_set.count_forks_below(self.next_run_index) >= limit)
            || self.early_stop.as_ref().is_some_and(|tracker| tracker.is_decided)
    }

    /// Whether no run is in flight, and none can start.
    pub fn is_exhausted(&self) -> bool {
        self.is_idle() && self.ready.is_empty() && self.find_startable_run().is_none()
    }

    /// Whether every run has its scores.
    pub fn is_complete(&self) -> bool {
        self.unscored.is_empty() && self.find_startable_run().is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }
}

/// What the journal holds about a scored run.
#[derive(Default)]
struct RunResult {
    end: RunEnd,
    scores: RunScores,
    omissions: BTreeSet<Omission>,
}

/// Reads two records of `run`, whatever its length.
async fn read_run_result(run: RunId, services: &ServiceHandles) -> Result<RunResult, Interruption> {
    let log = services.journal.read_run_log(Some(run), ReadExtent::EndAndScores).await?;
    let mut result = RunResult { omissions: log.omissions, ..RunResult::default() };
    for record in log.records {
        match record.event {
            Event::RunFinished(end) => result.end = *end,
            Event::RunScored(scores) => result.scores = *scores,
            _ => {}
        }
    }
    Ok(result)
}

/// Returns the retirements of `replayed`, with the twin indexes of `spec`.
fn list_replayed_retirements(spec: &JobSpec, replayed: &StoredJob) -> Vec<Retirement> {
    let translate_retirement = |retirement: &Retirement| {
        let names = HashSet::<_>::from_iter(retirement.twins.iter().map(|twin| &replayed.spec.twins.twins[*twin].name));
        let twins = (0..spec.twins.twins.len()).filter(|twin| names.contains(&spec.twins.twins[*twin].name));
        Retirement { first_fork: retirement.first_fork, twins: twins.collect() }
    };
    replayed.state.run_set.retirements().iter().map(translate_retirement).collect()
}
