//! Detects the cases of an experiment that differ only in their id.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
};

use forkcast_analysis::{Caveat, CaveatCode, format_count};
use forkcast_journal::{JobKind, JournalError, StoredJob};

use super::RunResult;

/// Returns a caveat if several cases of `runs` have the same parameters and `expected`. Cases with neither are not
/// compared, because their ids may select their inputs.
pub(super) fn build_duplicate_caveat(job: &StoredJob, runs: &[RunResult]) -> Result<Option<Caveat>, JournalError> {
    if job.spec.kind != JobKind::Experiment {
        return Ok(None);
    }
    let fork_indexes = BTreeSet::from_iter(runs.iter().map(|run| job.spec.get_coordinates(run.id).fork));
    let hash_builder = RandomState::new();
    let mut digests = HashSet::new();
    let mut duplicate_count = 0_u64;
    for index in &fork_indexes {
        let mut fork = job.reader.read_fork(job.state.forks[*index].offset)?;
        fork.params.retain(|name, _| &**name != "id");
        let has_fields = !fork.params.is_empty() || fork.expected.is_some();
        if has_fields && fork.conversation.is_none() {
            let digest = hash_builder.hash_one((&fork.params, &fork.expected));
            duplicate_count += u64::from(!digests.insert(digest));
        }
    }
    let case_count = fork_indexes.len() as u64;
    Ok((duplicate_count > 0).then(|| Caveat {
        code: CaveatCode::DuplicateCases,
        message: format!(
            "The {} have only {}, so this verdict may not hold for other inputs; remove the duplicates and set `repeats`.",
            format_count(case_count, "case"),
            format_count(case_count - duplicate_count, "distinct input")
        ),
    }))
}
