//! The values of scores that `report --twins` has since removed or redefined.

use std::collections::HashMap;

use forkcast_config::Score;
use forkcast_core::Text;
use forkcast_journal::{Event, JournalError, RunId, Scores, StoredJob};

use super::RunResult;

/// Sets `replaced_scores` in each of `runs`. Of several replaced scores with one name, the latest is kept.
pub(super) fn fill_replaced_scores(job: &StoredJob, runs: &mut [RunResult]) -> Result<(), JournalError> {
    if job.state.scores_changed.is_none() {
        return Ok(());
    }
    let list_replaced_names = |scores: &[Score]| -> Vec<Text> {
        let is_replaced = |score: &&Score| !job.spec.twins.scores.iter().any(|current| has_same_values(score, current));
        scores.iter().filter(is_replaced).map(|score| score.name.clone()).collect()
    };
    let mut replaced_names = Vec::new();
    let mut values_by_run = HashMap::<RunId, Scores>::new();
    job.reader.follow(0, |_, record| match (record.run, record.event) {
        (_, Event::JobStarted(spec)) => replaced_names = list_replaced_names(&spec.twins.scores),
        (_, Event::ScoresChanged(scores)) => replaced_names = list_replaced_names(&scores),
        (Some(run), Event::RunScored(scored)) => {
            let replaced = scored.scores.into_iter().filter(|(name, _)| replaced_names.contains(name));
            values_by_run.entry(run).or_default().extend(replaced);
        }
        _ => {}
    })?;
    for run in runs {
        run.replaced_scores = values_by_run.remove(&run.id).unwrap_or_default();
    }
    Ok(())
}

/// Whether the scores differ at most in their name and in how their values are compared.
fn has_same_values(first: &Score, second: &Score) -> bool {
    *second == Score { name: second.name.clone(), margin: second.margin, guard: second.guard, ..first.clone() }
}
