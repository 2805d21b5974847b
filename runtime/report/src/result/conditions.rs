//! Derives from a run's journal records the conditions that caveats report.

use std::collections::BTreeSet;

use forkcast_analysis::{Cutoff, HistoryLoss, RunConditions};
use forkcast_config::{Score, ScoreKind};
use forkcast_core::Omission;
use forkcast_journal::{
    Continuation, Fork, GapCause, JobKind, JobSpec, JobState, JournalError, Reader, RunEnd, RunScores, RunStatus,
    StopReason,
};

use crate::legacy_text::has_timeout_note;

/// The conditions of a run that ended with `end` and was given `scores`. `history_loss` is that of its fork.
pub fn build_conditions(
    spec: &JobSpec,
    end: &RunEnd,
    scores: &RunScores,
    omissions: &BTreeSet<Omission>,
    history_loss: Option<HistoryLoss>,
) -> RunConditions {
    let invented = end.conversation.as_ref().filter(|conversation| conversation.invented_results > 0);
    let fixed_scores = spec.twins.scores.iter().filter(|score| {
        invented.is_some_and(|conversation_end| is_decided_before_tool_results(score, conversation_end))
    });
    let changed_score_files = scores.changed_score_files.iter().map(|(name, paths)| (name.to_string(), paths.clone()));
    RunConditions {
        has_failed: end.status == RunStatus::Fail,
        is_void: end.void,
        cutoff: get_cutoff(spec, end),
        has_invented_results: invented.is_some(),
        has_environment_error: !end.void
            && end.conversation.iter().any(|conversation| conversation.environment_error_count > 0),
        has_environment_mismatch: end
            .conversation
            .iter()
            .any(|conversation| !conversation.environment_problems.is_empty()),
        scores_fixed_before_invention: fixed_scores.map(|score| score.name.to_string()).collect(),
        setup_differences: end.setup_differences.clone(),
        history_loss,
        omissions: omissions.clone(),
        changed_score_files: changed_score_files.collect(),
        timed_out_scores: scores.timed_out_scores.iter().map(ToString::to_string).collect(),
    }
}

fn get_cutoff(spec: &JobSpec, end: &RunEnd) -> Option<Cutoff> {
    let has_timed_out = end.has_timed_out || has_timeout_note(spec, end);
    match end.stop {
        _ if end.void => None,
        StopReason::MaxExchanges => Some(Cutoff::MaxExchanges),
        StopReason::BudgetExhausted => Some(Cutoff::Budget),
        _ => has_timed_out.then_some(Cutoff::Timeout),
    }
}

/// Whether `score` asks about a tool that the bot called before it had received any tool result.
fn is_decided_before_tool_results(score: &Score, conversation: &Continuation) -> bool {
    let (ScoreKind::Called(tool) | ScoreKind::NotCalled(tool)) = &score.kind else { return false };
    let first_calls = conversation.messages.iter().map(|entry| entry.get_tool_calls()).find(|calls| !calls.is_empty());
    first_calls.unwrap_or_default().iter().any(|call| *call.name == **tool)
}

/// The most certain loss in the history of `fork`.
pub fn get_history_loss(fork: &Fork) -> Option<HistoryLoss> {
    Some(match fork.conversation.as_ref()?.gaps.iter().min()? {
        GapCause::Expiry => HistoryLoss::Expiry,
        GapCause::MalformedEntry => HistoryLoss::MalformedEntry,
        GapCause::UnattributedEntry => HistoryLoss::Possible,
    })
}

/// The history loss of each fork of a job, by fork index. Only a watch can have any, so no other job's forks are read.
pub fn read_history_losses(
    spec: &JobSpec,
    state: &JobState,
    reader: &Reader,
) -> Result<Vec<Option<HistoryLoss>>, JournalError> {
    let started_fork_count = state.runs.last_key_value().map_or(0, |(run, _)| spec.get_coordinates(*run).fork + 1);
    let mut losses = vec![None; state.forks.len()];
    if spec.kind == JobKind::Watch {
        for (loss, entry) in losses.iter_mut().zip(&state.forks).take(started_fork_count) {
            *loss = get_history_loss(&reader.read_fork(entry.offset)?);
        }
    }
    Ok(losses)
}
