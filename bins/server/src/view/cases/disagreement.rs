//! Finds what differs between the twins' runs of one case.

use std::collections::BTreeSet;

use forkcast_core::Text;
use forkcast_report::RunResult;

use crate::view::ViewContext;

/// The respects in which any two runs differ. A missing score is not a value, so it differs from none.
pub struct Disagreement<'a> {
    /// The names of the scores that have more than one value.
    pub scores: BTreeSet<&'a Text>,
    has_different_statuses: bool,
    has_different_files: bool,
    has_different_outputs: bool,
}

impl<'a> Disagreement<'a> {
    /// Texts and the contents of files nearly always differ, so they count only in a job without scores.
    pub fn from_runs(context: ViewContext, runs: &'a [RunResult]) -> Self {
        let ended_runs = || runs.iter().filter(|run| run.stop.is_some());
        // A run's changed files are recorded with its scores.
        let scored_runs = || runs.iter().filter(|run| run.fault.is_none() && context.job.state.is_run_scored(run.id));
        let has_no_scores = context.get_primary_score().is_none();
        let mut scores: BTreeSet<&Text> = runs.iter().flat_map(|run| run.scores.keys()).collect();
        scores.retain(|name| has_distinct_values(runs.iter().filter_map(|run| run.scores.get(*name))));
        Self {
            scores,
            has_different_statuses: has_distinct_values(ended_runs().map(|run| run.status)),
            has_different_files: has_distinct_values(scored_runs().map(|run| &run.changed_files))
                || (has_no_scores && has_distinct_values(scored_runs().map(get_changed_tree))),
            has_different_outputs: has_no_scores && has_distinct_values(ended_runs().map(|run| &run.output)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.scores.is_empty() && self.list_other_differences().is_empty()
    }

    /// Names what differs besides the scores.
    pub fn list_other_differences(&self) -> Vec<&'static str> {
        let differences = [
            self.has_different_statuses.then_some("status"),
            self.has_different_files.then_some("changed files"),
            self.has_different_outputs.then_some("output"),
        ];
        differences.into_iter().flatten().collect()
    }
}

/// Whether `left` and `right` are equal in everything that a `Disagreement` compares.
pub fn has_same_outcome(context: ViewContext, left: &RunResult, right: &RunResult) -> bool {
    let has_same_contents = || left.output == right.output && get_changed_tree(left) == get_changed_tree(right);
    left.status == right.status
        && left.scores == right.scores
        && left.changed_files == right.changed_files
        && (context.get_primary_score().is_some() || has_same_contents())
}

fn get_changed_tree(run: &RunResult) -> Option<&Text> {
    run.final_tree.as_ref().filter(|_| !run.changed_files.is_empty())
}

fn has_distinct_values<T: PartialEq>(mut values: impl Iterator<Item = T>) -> bool {
    values.next().is_some_and(|first| values.any(|value| value != first))
}
