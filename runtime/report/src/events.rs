//! Events as lines of text.

use forkcast_analysis::format_count;
use forkcast_journal::{Answer, CallEnd, Event, JobKind, JobSpec, JobStatus, Record, Step, StopReason};

use crate::format::{format_duration, truncate_line};

const PREVIEW_CHARS: usize = 100;

/// Formats `record` as one line. Returns `None` for internal bookkeeping events.
pub fn describe_event(spec: &JobSpec, record: &Record) -> Option<String> {
    let truncate = |text: &str| truncate_line(text, PREVIEW_CHARS);
    let format_reason =
        |reason: &str| if reason.is_empty() { String::new() } else { format!(": {}", truncate(reason)) };
    let description = match &record.event {
        Event::JobStarted(spec) => format!("job {} started: {} {}", spec.id, spec.kind, spec.name),
        Event::JobResumed { .. } => "job resumed".into(),
        Event::JobStopped(stop) => format!("job stopped: {}{}", stop.status, format_reason(&stop.notes)),
        Event::ClockTicked | Event::Program(_) | Event::Examined(_) => return None,
        Event::TwinsRetired(retirement) => {
            let names = Vec::from_iter(retirement.twins.iter().map(|twin| &*spec.twins.twins[*twin].name));
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!("twins retired after {}: {names}", format_count(retirement.first_fork as u64, "fork"))
        }
        Event::Published => "published".into(),
        Event::RunReused(origin) => format!("reused from job {}", origin.job),
        Event::ScoresChanged(_) => "scores changed".into(),
        Event::Forked(_) if spec.kind == JobKind::Run => return None,
        Event::Forked(fork) => format!("forked at {}", fork.id),
        Event::StepStarted { .. } => "started".into(),
        Event::StepRetried { attempt, cause } => format!("retry {attempt}{}", format_reason(cause)),
        Event::StepFinished(step) => {
            let latency_suffix =
                if step.latency_ms > 0 { format!(" in {}", format_duration(step.latency_ms)) } else { String::new() };
            let loop_suffix = describe_loop_stop(step)
                .map(|stop_description| format!("; {}", truncate_line(&stop_description, 2 * PREVIEW_CHARS)));
            let reason = format_reason(step.outcome.failure_reason.as_deref().unwrap_or_default());
            format!("{}{latency_suffix}{reason}{}", step.outcome.status, loop_suffix.unwrap_or_default())
        }
        Event::CallStarted(intent) => format!("asks {}", intent.model),
        Event::CallFinished(call) => match &call.end {
            CallEnd::Answered(reply) => {
                format!(
                    "answered, {} in {}{}",
                    format_count(call.spend.get_total_tokens(), "token"),
                    format_duration(call.latency_ms),
                    format_reason(&reply.message.text)
                )
            }
            CallEnd::Rejected(cause) | CallEnd::TooLong(cause) => format!("refused{}", format_reason(cause)),
            CallEnd::Exhausted(exhaustion) => format!("stopped{}", format_reason(&exhaustion.cause)),
            CallEnd::Postponed(cause) | CallEnd::BadRequest(cause) => format!("not answered{}", format_reason(cause)),
            CallEnd::Lost(cause) => format!("lost, and charged its reservation{}", format_reason(cause)),
        },
        Event::ActionStarted { action, repeated: false, .. } => format!("runs {}", truncate(action)),
        Event::ActionStarted { action, repeated: true, .. } => {
            format!("runs again, as it was interrupted and may have had its effect: {}", truncate(action))
        }
        Event::ActionFinished { latency_ms, .. } => format!("done in {}", format_duration(*latency_ms)),
        Event::QuestionAsked(question) => format!("asks a person{}", format_reason(&question.text)),
        Event::QuestionAnswered(Answer::Given(input) | Answer::FreeText(input)) => {
            format!("was answered{}", format_reason(input))
        }
        Event::QuestionAnswered(Answer::TimedOut) => "timed out".into(),
        Event::QuestionAnswered(Answer::Skipped) => "was not answered".into(),
        Event::ThreadCompacted { dropped_messages } => {
            format!("thread compacted, {} dropped", format_count(*dropped_messages as u64, "message"))
        }
        Event::WorkspaceSaved(saved) if saved.tree.is_some() => "files saved".into(),
        Event::WorkspaceSaved(saved) => {
            let cause = forkcast_core::ExcludedPath::format_list(&saved.left_out, "; ");
            format!("files not saved, so no fork can start here: {cause}")
        }
        Event::RunFinished(end) => {
            format!("run ended: {}, {}{}", JobStatus::from(end.status), end.stop, format_reason(&end.notes))
        }
        Event::RunScored(scored) if scored.scores.is_empty() && scored.problems.is_empty() => return None,
        Event::RunScored(scored) => {
            let scores = spec
                .twins
                .scores
                .iter()
                .filter_map(|score| Some(format!("{} {}", score.name, scored.scores.get(&score.name)?)));
            format!(
                "scored: {}",
                scores.chain(scored.problems.iter().map(|problem| truncate(problem))).collect::<Vec<_>>().join(", ")
            )
        }
    };
    let run = record.run.filter(|_| spec.kind != JobKind::Run).map(|run| spec.format_run_name(run));
    let key = Some(record.key.to_string()).filter(|key| !key.is_empty());
    Some([run, key, Some(description)].into_iter().flatten().collect::<Vec<_>>().join("  "))
}

/// Describes why the loop of `step` stopped. The step's status is that of its last draft and does not show whether a
/// critic approved it.
pub fn describe_loop_stop(step: &Step) -> Option<String> {
    let last = step.rounds.last().filter(|round| round.node == step.node)?;
    let cause = step
        .outcome
        .notes
        .as_ref()
        .filter(|_| matches!(step.stop, Some(StopReason::Error | StopReason::BudgetExhausted)));
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    Some(format!("its loop stopped at {} after {}{cause}", step.stop?, format_count(last.round.into(), "revision")))
}

/// Returns a warning if `stop` means that a run's last loop ended without a critic's approval.
pub fn get_unapproved_warning(stop: StopReason) -> Option<&'static str> {
    match stop {
        StopReason::MaxRounds => Some("The last loop used up its `max_rounds`, with feedback still open."),
        StopReason::NoChange => {
            Some("The last loop stopped because its draft no longer changed, and not by a critic's approval.")
        }
        StopReason::BudgetExhausted => Some("A cap was reached before the work was done."),
        StopReason::Error => Some("The last loop broke off, so no critic approved its draft."),
        _ => None,
    }
}
