//! Renders a job's result and run details as text.

use std::fmt::Write;

use forkcast_journal::{JobKind, JobStatus};
use forkcast_report::{
    JobResult, RunExample, RunResult, SpendingReport, UsageReport, format_cost, format_duration, get_unapproved_warning,
};

use super::{comparison::render_comparison, console::format_question, format_count, format_relative_path};

const MAX_PATH_NODES: usize = 40;

/// Renders a plain run's output, or the comparison of twins.
pub fn render_result(result: &JobResult) -> String {
    match (result.kind, result.runs.first()) {
        (JobKind::Run, Some(run)) if result.dry_run => format!("dry run: {}", format_node_path(run)),
        // A script that reads stdout must not take an unfinished run's last reply for its result.
        (JobKind::Run, Some(run)) if matches!(run.status, JobStatus::Success | JobStatus::PartialSuccess) => {
            run.output.to_string()
        }
        (JobKind::Run, _) => String::new(),
        _ if !result.bisect.is_empty() => forkcast_report::render_bisect_results(&result.bisect, &result.bisect_groups),
        _ => render_comparison(result),
    }
}

/// Renders the job's status, its usage and the command to resume it.
pub fn render_job_summary(result: &JobResult) -> String {
    let usage = &result.usage;
    let SpendingReport { known, in_doubt, .. } = &usage.spending;
    let mut text = format!("\n{}: {} in {}", result.status, format_usage(known), format_duration(usage.working_ms));
    if in_doubt.turns > 0 {
        write!(text, "\nin doubt: up to {} more, for calls whose outcome is unknown", format_usage(in_doubt)).ok();
    }
    if !result.notes.is_empty() {
        write!(text, "\n{}", result.notes).ok();
    }
    let only_run = result.runs.first().filter(|run| result.kind == JobKind::Run && run.status != JobStatus::Fail);
    if let Some(warning) =
        only_run.filter(|run| !run.rounds.is_empty()).and_then(|run| get_unapproved_warning(run.stop?))
    {
        write!(text, "\n{warning}").ok();
    }
    if let Some(open) = result.questions.first() {
        let run_hint = open.run.as_ref().filter(|_| result.kind != JobKind::Run);
        let run_hint =
            run_hint.map(|run| format!("\n\n{run} asks; `forkcast show {} --run {run}` has its work", result.job));
        write!(text, "{}\n{}\n", run_hint.unwrap_or_default(), format_question(&open.question)).ok();
    }
    if result.status.is_resumable() {
        let is_in_job_list = result.logs_dir.ends_with(&result.job);
        write!(
            text,
            "\nto go on: forkcast resume {}{}",
            if is_in_job_list { result.job.clone() } else { format_relative_path(&result.logs_dir) },
            if result.status == JobStatus::BudgetExhausted { "  # with a higher cap" } else { "" }
        )
        .ok();
    }
    text
}

pub fn render_run_details(run: &RunResult) -> String {
    let stop = run.stop.map(|stop| format!(", {stop}")).unwrap_or_default();
    let latency_suffix = run.stop.map(|_| format!(" in {}", format_duration(run.latency_ms))).unwrap_or_default();
    let reasons = Vec::from_iter(run.reasons.iter().map(|(name, reason)| format!("{name}: {reason}")));
    let fields = [
        ("run", format!("{} ({}{stop})", run.run, run.status)),
        ("notes", run.notes.clone()),
        ("path", format_node_path(run)),
        ("spent", format_usage(&run.usage.total) + &latency_suffix),
        ("scores", format_scores(run)),
        ("reasons", reasons.join("\n        ")),
        ("files", run.workspace.as_deref().map(format_relative_path).unwrap_or_default()),
    ];
    fields.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name:<8}{value}\n")).collect()
}

/// Renders a run with its case, followed by a blank line. Continuation lines are indented.
pub fn render_run_example(example: &RunExample) -> String {
    let run = example.run;
    let scores = if run.scores.is_empty() { "no score".into() } else { format_scores(run) };
    let mut text = format!("{} (case {}): {scores}\n", run.run, run.case);
    for (label, value) in example.list_fields() {
        text += &format!("  {label:<10}{}\n", value.trim_end().replace('\n', "\n            "));
    }
    text + "\n"
}

fn format_scores(run: &RunResult) -> String {
    Vec::from_iter(run.scores.iter().map(|(name, value)| format!("{name} {value}"))).join(", ")
}

fn format_usage(usage: &UsageReport) -> String {
    let price = if usage.cost_usd.is_some() { format_cost(usage.cost_usd) } else { "cost unknown".into() };
    format!("{}, {}, {price}", format_count(usage.turns, "turn"), format_count(usage.total_tokens, "token"))
}

fn format_node_path(run: &RunResult) -> String {
    let skipped = run.path.len().saturating_sub(MAX_PATH_NODES);
    let start = if skipped > 0 { format!("({skipped} earlier) → ") } else { String::new() };
    start + &run.path[skipped..].join(" → ")
}
