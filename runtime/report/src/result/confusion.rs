//! The confusion table of a label task: how often each twin gave each answer for each expected label.

use std::collections::{BTreeMap, HashMap};

use forkcast_analysis::fold_text;
use forkcast_config::ScoreKind;
use forkcast_core::Text;
use forkcast_journal::{JournalError, StoredJob};
use schemars::JsonSchema;
use serde::Serialize;

use super::{RunResult, has_run_failed};
use crate::format::truncate_line;

const MAX_LABEL_CHARS: usize = 80;

/// One cell of the confusion table.
#[derive(Serialize, JsonSchema)]
pub struct ConfusionCell {
    pub expected: Text,
    /// The label that the output equals, or else the start of the output.
    pub answer: Text,
    pub is_correct: bool,
    /// The number of runs of each twin, in the order of `twins`.
    pub run_counts: Vec<usize>,
}

/// Returns the cells that have a run, the fullest first. It is empty unless the job is a label task: it has an `equals`
/// score, and its `expected` values are short and not all distinct.
pub(super) fn build_confusion_table(job: &StoredJob, runs: &[RunResult]) -> Result<Vec<ConfusionCell>, JournalError> {
    let spec = &job.spec;
    let Some(score) = spec.twins.scores.iter().find(|score| matches!(score.kind, ScoreKind::Equals)) else {
        return Ok(Vec::new());
    };
    let mut label_by_folded_text = HashMap::<String, Text>::new();
    let mut fork_labels = Vec::new();
    for entry in &job.state.forks {
        let expected = job.reader.read_fork(entry.offset)?.expected;
        if expected.as_ref().is_some_and(|text| text.trim().contains('\n') || text.chars().count() > MAX_LABEL_CHARS) {
            return Ok(Vec::new());
        }
        fork_labels.push(expected.map(|text| label_by_folded_text.entry(fold_text(&text)).or_insert(text).clone()));
    }
    if label_by_folded_text.len() == fork_labels.iter().flatten().count() {
        return Ok(Vec::new());
    }

    let mut cells = BTreeMap::<(Text, Text, bool), Vec<usize>>::new();
    for run in runs.iter().filter(|run| run.scores.contains_key(&score.name)) {
        let coordinates = spec.get_coordinates(run.id);
        let Some(expected) = &fork_labels[coordinates.fork] else { continue };
        let is_correct = !has_run_failed(run, Some(score));
        let output = score.select_scored_text(&run.output).unwrap_or_else(|_| run.output.clone());
        let answer = match label_by_folded_text.get(&fold_text(&output)) {
            _ if is_correct => expected.clone(),
            Some(label) => label.clone(),
            None => truncate_line(&output, MAX_LABEL_CHARS).into(),
        };
        let run_counts = cells.entry((expected.clone(), answer, is_correct));
        run_counts.or_insert_with(|| vec![0; spec.twins.twins.len()])[coordinates.twin] += 1;
    }
    let mut table = Vec::new();
    for ((expected, answer, is_correct), run_counts) in cells {
        table.push(ConfusionCell { expected, answer, is_correct, run_counts });
    }
    table.sort_by_key(|cell| std::cmp::Reverse(cell.run_counts.iter().sum::<usize>()));
    Ok(table)
}
