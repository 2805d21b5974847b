//! Pairs the runs of a new job with earlier runs that have equal fingerprints.
//!
//! An earlier run stands for at most one new run. Otherwise identical twins, or duplicate cases, would share one
//! sample and be counted as independent.

use std::collections::{HashMap, VecDeque};

use forkcast_core::Text;
use forkcast_journal::{Fork, RunCoordinates, RunId};
use forkcast_pipeline::JobConfig;

use super::{
    ReuseSource,
    fingerprint::{Fingerprint, hash_fork, hash_job, hash_twin},
    validity::MissReason,
};
use crate::LaunchError;

/// A run of the new job, and the earlier run with the same twin settings, case and repeat.
#[derive(Clone, Copy)]
pub(super) struct RunMatch {
    pub run: RunId,
    pub source_run: RunId,
}

/// A twin or a fork.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NamedFingerprint {
    name: Text,
    fingerprint: Fingerprint,
}

/// Returns one element for each run of the new job, in order.
pub(super) fn match_runs(
    source: &ReuseSource,
    config: &JobConfig,
    forks: &[Fork],
) -> Result<Vec<Result<RunMatch, MissReason>>, LaunchError> {
    let (spec, source_spec) = (&config.spec, &source.job.spec);
    let run_count = forks.len() * spec.count_runs_per_fork();
    if hash_job(config)? != hash_job(&source.config)? {
        return Ok(vec![Err(MissReason::JobSettings); run_count]);
    }
    let twin_indexes = match_items(&list_twins(config)?, &list_twins(&source.config)?);
    let mut source_forks = Vec::new();
    for entry in &source.job.state.forks {
        source_forks.push(name_fork(&source.job.reader.read_fork(entry.offset)?)?);
    }
    let fork_indexes = match_items(&forks.iter().map(name_fork).collect::<Result<Vec<_>, _>>()?, &source_forks);

    let match_run = |run: RunId| {
        let RunCoordinates { fork, repeat, twin } = spec.get_coordinates(run);
        let twin = twin_indexes[twin].ok_or(MissReason::Twin)?;
        let fork = fork_indexes[fork].ok_or(MissReason::Case)?;
        if repeat >= source_spec.twins.repeats as usize {
            return Err(MissReason::Repeat);
        }
        Ok(RunMatch { run, source_run: source_spec.get_run_id(RunCoordinates { fork, repeat, twin }) })
    };
    Ok((0..run_count as u32).map(RunId).map(match_run).collect())
}

fn name_fork(fork: &Fork) -> serde_json::Result<NamedFingerprint> {
    Ok(NamedFingerprint { name: fork.id.clone(), fingerprint: hash_fork(fork)? })
}

fn list_twins(config: &JobConfig) -> Result<Vec<NamedFingerprint>, LaunchError> {
    let mut twins = Vec::new();
    for twin in &config.spec.twins.twins {
        twins.push(NamedFingerprint { name: twin.name.clone(), fingerprint: hash_twin(config, twin)? });
    }
    Ok(twins)
}

/// Returns, for each of `items`, the index of a distinct element of `source_items` with the same fingerprint. One with
/// the same name is preferred. Others match too, because a renamed twin or a case in another row is unchanged.
fn match_items(items: &[NamedFingerprint], source_items: &[NamedFingerprint]) -> Vec<Option<usize>> {
    let mut index_by_item: HashMap<&NamedFingerprint, usize> = source_items.iter().zip(0..).collect();
    let mut matches = Vec::from_iter(items.iter().map(|item| index_by_item.remove(item)));
    let mut unmatched = HashMap::<Fingerprint, VecDeque<usize>>::new();
    for (index, item) in source_items.iter().enumerate() {
        if index_by_item.get(item) == Some(&index) {
            unmatched.entry(item.fingerprint).or_default().push_back(index);
        }
    }
    for (item, index) in items.iter().zip(&mut matches).filter(|(_, index)| index.is_none()) {
        *index = unmatched.get_mut(&item.fingerprint).and_then(VecDeque::pop_front);
    }
    matches
}
