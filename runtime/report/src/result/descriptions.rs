//! Whether a run failed, and parts of a result as text.

use forkcast_analysis::format_count;
use forkcast_config::Score;
use forkcast_journal::JobStatus;

use super::{FailureCause, JobResult, RunResult, UsageReport};
use crate::format::{format_cost, truncate_line};

const MAX_LISTED_ERRORS: usize = 12;
const MAX_ERROR_CHARS: usize = 200;

/// Formats one line per error cause and twin, so that a verdict caused by a bad setting or a failing score is
/// recognizable.
pub fn format_run_errors(result: &JobResult) -> Vec<String> {
    let causes = result.breakdown.iter().flat_map(|twin| twin.troubles.iter().map(|cause| (&twin.twin, cause)));
    let line = |(twin, FailureCause { cause, runs }): (_, &FailureCause)| {
        format!("In {} of {twin}: {}", format_count(*runs as u64, "run"), truncate_line(cause, MAX_ERROR_CHARS))
    };
    causes.take(MAX_LISTED_ERRORS).map(line).collect()
}

/// Formats the upper bound on the cost of calls with unknown usage. Returns `None` if there are no such calls.
pub fn describe_in_doubt(in_doubt: &UsageReport) -> Option<String> {
    let amount =
        in_doubt.cost_usd.map_or_else(|| format_count(in_doubt.total_tokens, "token"), |usd| format_cost(Some(usd)));
    (in_doubt.turns > 0).then(|| format!("up to {amount}"))
}

/// Whether `run` has ended without the best value of `primary_score`, or has lost if that is pairwise. Without a score,
/// whether its status is `fail`.
pub fn has_run_failed(run: &RunResult, primary_score: Option<&Score>) -> bool {
    let Some(score) = primary_score else { return run.stop.is_some() && run.status == JobStatus::Fail };
    let best_value = score.better.select_worst_value([score.range[1], score.range[0]]);
    match run.scores.get(&score.name) {
        Some(value) if score.is_pairwise => *value < Score::PAIRWISE_TIE,
        Some(value) => (value - best_value) * score.better.to_sign() < 0.0,
        // A run that still awaits its scores has no notes.
        None => run.stop.is_some() && !run.notes.is_empty(),
    }
}
