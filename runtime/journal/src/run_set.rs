//! The set of runs that a job has planned.
//!
//! A [`RunId`] is an address, from which any process derives the fork, repeat and twin. The journal says which
//! addresses are in use: `Event::Forked` adds the runs of one fork, and `Event::TwinsRetired` removes those of some
//! twins from the forks that have not started.

use serde::{Deserialize, Serialize};

use crate::{JobSpec, RunId};

/// From the fork with the index `first_fork` on, exactly these twins have no runs. It replaces any earlier retirement
/// for those forks, so a twin that it omits runs again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retirement {
    /// No run of this fork or a later one has started.
    pub first_fork: usize,
    /// Twin indexes, in ascending order.
    pub twins: Vec<usize>,
}

/// The runs of a job, which can grow and shrink while it runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunSet {
    twin_count: usize,
    repeat_count: usize,
    fork_count: usize,
    /// In ascending order of `first_fork`.
    retirements: Vec<Retirement>,
}

impl RunSet {
    /// Returns the empty set for the twins and repeats of `spec`.
    pub fn from_spec(spec: &JobSpec) -> Self {
        Self { twin_count: spec.twins.twins.len(), repeat_count: spec.twins.repeats as usize, ..Self::default() }
    }

    /// The number of forks so far.
    pub fn fork_count(&self) -> usize {
        self.fork_count
    }

    /// The retirements in force, in the order of their forks.
    pub fn retirements(&self) -> &[Retirement] {
        &self.retirements
    }

    /// Adds the runs of the forks up to `fork_count`.
    pub fn set_fork_count(&mut self, fork_count: usize) {
        self.fork_count = fork_count;
    }

    /// Changes which twins run, from `retirement.first_fork` on.
    pub fn apply_retirement(&mut self, retirement: Retirement) {
        self.retirements.retain(|earlier| earlier.first_fork < retirement.first_fork);
        self.retirements.push(retirement);
    }

    /// Whether exactly `retired_twins` are retired in the fork `first_fork` and in every later one.
    pub fn has_same_twins_from(&self, first_fork: usize, retired_twins: &[usize]) -> bool {
        self.get_retired_twins(first_fork) == retired_twins
            && self.retirements.last().is_none_or(|latest| latest.first_fork <= first_fork)
    }

    /// Returns the index of the fork of `run`.
    pub fn get_fork_index(&self, run: RunId) -> usize {
        run.0 as usize / self.count_ids_per_fork()
    }

    /// Returns the index of the twin of `run`.
    pub fn get_twin_index(&self, run: RunId) -> usize {
        run.0 as usize % self.twin_count.max(1)
    }

    /// Returns the number of forks that have a run id below `run_index`.
    pub fn count_forks_below(&self, run_index: u32) -> usize {
        (run_index as usize).div_ceil(self.count_ids_per_fork())
    }

    /// Whether `run` belongs to a fork so far, and its twin is not retired there.
    pub fn contains_run(&self, run: RunId) -> bool {
        (run.0 as usize) < self.count_ids()
            && self.get_retired_twins(self.get_fork_index(run)).binary_search(&self.get_twin_index(run)).is_err()
    }

    /// Returns the runs whose id is at least `run_index`, in order.
    pub fn iter_runs_from(&self, run_index: u32) -> impl Iterator<Item = RunId> {
        let end_index = u32::try_from(self.count_ids()).unwrap_or(u32::MAX);
        (run_index..end_index).map(RunId).filter(|run| self.contains_run(*run))
    }

    /// Returns the number of runs of the fork with the index `fork`.
    pub fn count_runs_in_fork(&self, fork: usize) -> usize {
        self.twin_count.saturating_sub(self.get_retired_twins(fork).len()) * self.repeat_count
    }

    /// Returns the number of runs, without those of retired twins.
    pub fn count_runs(&self) -> usize {
        let mut run_count = 0;
        let mut end_fork = self.fork_count;
        for retirement in self.retirements.iter().rev() {
            let first_fork = retirement.first_fork.min(end_fork);
            run_count += (end_fork - first_fork) * self.count_runs_in_fork(first_fork);
            end_fork = first_fork;
        }
        run_count + end_fork * self.twin_count * self.repeat_count
    }

    /// Returns the number of runs that the forks would have if no twin were retired.
    pub fn count_ids(&self) -> usize {
        self.fork_count.saturating_mul(self.twin_count * self.repeat_count)
    }

    fn count_ids_per_fork(&self) -> usize {
        (self.twin_count * self.repeat_count).max(1)
    }

    fn get_retired_twins(&self, fork: usize) -> &[usize] {
        let applied_count = self.retirements.partition_point(|retirement| retirement.first_fork <= fork);
        self.retirements[..applied_count].last().map_or(&[], |retirement| &retirement.twins)
    }
}
