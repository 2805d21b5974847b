//! What a job that reached its cap still needs to spend.

use forkcast_analysis::format_count;
use forkcast_journal::{JobKind, JobStatus, Spend, StoredJob};

use crate::format::format_cost;

#[derive(Clone, Copy, Default)]
struct TwinProgress {
    scored_count: u64,
    scored_spend: Spend,
    /// Of the runs that have started and have no scores yet.
    partial_spend: Spend,
}

/// Extrapolates each twin's scored runs to its other runs. `None` unless the job stopped at its cap with a scored run.
pub(super) fn describe_remaining_spend(job: &StoredJob) -> Option<String> {
    let (spec, state) = (&job.spec, &job.state);
    let adds_runs = spec.kind == JobKind::Watch || spec.bisect.is_some();
    if job.get_status() != JobStatus::BudgetExhausted || adds_runs || !state.has_runs_left() {
        return None;
    }
    let mut twins = vec![TwinProgress::default(); spec.twins.twins.len()];
    let mut all_twins = TwinProgress::default();
    for (run, entry) in &state.runs {
        let spend: Spend = entry.by_role.values().copied().sum();
        for progress in [&mut twins[spec.get_coordinates(*run).twin], &mut all_twins] {
            if entry.scored.is_some() {
                progress.scored_count += 1;
                progress.scored_spend += spend;
            } else {
                progress.partial_spend += spend;
            }
        }
    }
    if all_twins.scored_count == 0 {
        return None;
    }
    let runs_per_twin = state.run_set.fork_count() as u64 * u64::from(spec.twins.repeats);
    let mut remaining = Spend::default();
    for twin in &twins {
        let sample = if twin.scored_count > 0 { twin } else { &all_twins };
        let factor = runs_per_twin.saturating_sub(twin.scored_count) as f64 / sample.scored_count as f64;
        let mut spend =
            Spend::from(<[u64; 6]>::from(sample.scored_spend).map(|field| (field as f64 * factor).round() as u64));
        spend -= twin.partial_spend;
        remaining += spend;
    }
    let format_spend = |spend: Spend| {
        let cost = spend.get_cost_usd().map(|usd| format!("{}, ", format_cost(Some(usd)))).unwrap_or_default();
        format!("{cost}{} and {}", format_count(spend.get_total_tokens(), "token"), format_count(spend.turns, "turn"))
    };
    Some(format!(
        "judging by the {} so far, finishing should take {} {} more, or {} in all",
        format_count(all_twins.scored_count, "scored run"),
        if spec.stop_when_decided { "at most about" } else { "about" },
        format_spend(remaining),
        format_spend(state.paid + remaining)
    ))
}
