//! Advances the searches of a bisect job, and appends their probes to the journal as forks.
//!
//! Searches take turns in a fixed order, and each waits for its whole batch. So the sequence of probes depends only on
//! their results, and not on timing, concurrency or restarts.

use std::collections::VecDeque;

use forkcast_analysis::BisectSearch;
use forkcast_journal::{Event, JobState, ProbePosition, Reader, Record, RunId};
use forkcast_pipeline::JobConfig;
use forkcast_report::{get_probe_result, read_searches};
use forkcast_services::{Interruption, ServiceHandles};

use super::{RunResult, probe_fork::create_probe_fork, read_run_result};

/// The number of searches in progress at first. It grows by one for each finished search, so that a job that reaches
/// its cap has finished some searches, and has not merely begun them all.
const INITIAL_ACTIVE_COUNT: usize = 4;
const MAX_ACTIVE_COUNT: usize = 32;

pub(super) struct BisectTracker {
    /// By source index.
    searches: Vec<BisectSearch>,
    /// By source index: the number of probes in the journal, scored or not.
    probe_counts: Vec<usize>,
    /// By fork index.
    probes: Vec<ProbePosition>,
    /// The sources whose search is in progress, in the order of their latest batch.
    active_sources: VecDeque<usize>,
    /// The sources from this index on have only their first exact replay.
    next_source: usize,
    /// The steps that the latest batch lacks, because a crash interrupted its records.
    missing_steps: Vec<usize>,
}

impl BisectTracker {
    /// `state` must be complete.
    pub fn restore_state(config: &JobConfig, state: &JobState) -> Result<Self, Interruption> {
        let reader = Reader::open(&config.dir.get_journal_path())?;
        let searches = read_searches(&config.spec, state, &reader)?;
        let probes = Vec::from_iter(state.forks.iter().filter_map(|fork| fork.probe));
        let mut probe_counts = vec![0; searches.len()];
        let mut latest_fork_indexes = vec![0; searches.len()];
        for (index, probe) in probes.iter().enumerate() {
            probe_counts[probe.source] += 1;
            latest_fork_indexes[probe.source] = index;
        }
        // Finished searches sort first, and `add_probes` removes them again.
        let mut active_sources = Vec::from_iter((0..searches.len()).filter(|source| probe_counts[*source] > 1));
        let next_source = active_sources.last().map_or(0, |source| source + 1);
        active_sources.sort_by_key(|source| latest_fork_indexes[*source]);
        let latest_fork = state.forks.last().map(|fork| reader.read_fork(fork.offset)).transpose()?;
        let missing_steps = latest_fork.and_then(|fork| fork.probe).map(|probe| probe.later_steps).unwrap_or_default();
        Ok(Self { searches, probe_counts, probes, active_sources: active_sources.into(), next_source, missing_steps })
    }

    pub fn count_forks(&self) -> usize {
        self.probes.len()
    }

    /// Adds the result of `run`, which has just been scored, to its search.
    pub async fn record_run(&mut self, run: RunId, services: &ServiceHandles) -> Result<(), Interruption> {
        let spec = &services.config.spec;
        let probe = self.probes[spec.get_coordinates(run).fork];
        let RunResult { end, scores, .. } = read_run_result(run, services).await?;
        self.searches[probe.source].record_probe(probe.step, get_probe_result(spec, &end, &scores));
        Ok(())
    }

    /// Appends every batch that can be planned from the results so far.
    pub async fn add_probes(&mut self, services: &ServiceHandles) -> Result<(), Interruption> {
        let missing_steps = std::mem::take(&mut self.missing_steps);
        if let Some(latest) = self.probes.last().copied().filter(|_| !missing_steps.is_empty()) {
            self.append_batch(latest.source, &missing_steps, services).await?;
        }
        while let Some(source) = self.take_next_source() {
            let steps = self.searches[source].plan_batch();
            if !steps.is_empty() {
                self.active_sources.push_back(source);
                self.append_batch(source, &steps, services).await?;
            }
        }
        Ok(())
    }

    /// Returns the source whose turn it is, if all its probes have their results.
    fn take_next_source(&mut self) -> Option<usize> {
        let finished_count = self.next_source - self.active_sources.len();
        let max_active_count = (INITIAL_ACTIVE_COUNT + finished_count).min(MAX_ACTIVE_COUNT);
        let is_new = self.next_source < self.searches.len() && self.active_sources.len() < max_active_count;
        let source = if is_new { self.next_source } else { *self.active_sources.front()? };
        if self.searches[source].count_runs() < self.probe_counts[source] {
            return None;
        }
        if is_new {
            self.next_source += 1;
        } else {
            self.active_sources.pop_front();
        }
        Some(source)
    }

    async fn append_batch(
        &mut self,
        source: usize,
        steps: &[usize],
        services: &ServiceHandles,
    ) -> Result<(), Interruption> {
        let replay = services.journal.read_fork(source).await?;
        for (index, &step) in steps.iter().enumerate() {
            let position = ProbePosition { source, step };
            let spec = &services.config.spec;
            let fork = create_probe_fork(spec, &replay, position, self.probe_counts[source], &steps[index + 1..])
                .ok_or_else(|| Interruption::Diverged(format!("the fork `{}` has no step {step}", replay.id)))?;
            services.journal.append_record(Record::from_job_event(Event::Forked(fork.into())));
            self.probes.push(position);
            self.probe_counts[source] += 1;
        }
        Ok(())
    }
}
