//! A job as the cases of an event log. A conversation's events are its messages, and a pipeline's its steps.

use std::{borrow::Cow, collections::HashSet};

use forkcast_core::Text;
use forkcast_journal::{self as journal, JournalError, RunId, Step, StepOutput, StoredJob};
use forkcast_tools::Secrets;
use forkcast_transcript::{CatalystMessage, EventCase, LogEvent};
use jiff::Timestamp;

/// Yields the event cases of each finished run. The first run of a source conversation is preceded by a case for that
/// conversation.
pub(super) fn iter_event_cases(
    job: &StoredJob,
    secrets: &Secrets,
) -> impl Iterator<Item = Result<Vec<EventCase>, JournalError>> {
    let mut seen_sources = HashSet::new();
    let finished = job.state.runs.iter().filter(|(_, entry)| entry.end.is_some());
    finished.map(move |(&run, _)| {
        let mut cases = build_run_cases(job, run, &mut seen_sources)?;
        for case in &mut cases {
            redact_case(secrets, case);
        }
        Ok(cases)
    })
}

/// An event log has no message text, but its ids and labels come from the user's data.
fn redact_case(secrets: &Secrets, case: &mut EventCase) {
    let mut texts = vec![&mut case.case_id];
    if let Some(catalyst) = &mut case.catalyst {
        texts.extend([&mut catalyst.case_id, &mut catalyst.message_id, &mut catalyst.activity]);
    }
    for event in &mut case.events {
        texts.extend([&mut event.activity, &mut event.tool_source]);
    }
    for text in texts {
        if let Cow::Owned(redacted) = secrets.redact_shared_text(text) {
            *text = redacted.into();
        }
    }
}

fn build_run_cases(
    job: &StoredJob,
    run: RunId,
    seen_sources: &mut HashSet<Text>,
) -> Result<Vec<EventCase>, JournalError> {
    let fork = job.read_fork(run)?;
    let case = EventCase {
        case_id: format!("{}/{}", fork.id, job.spec.format_run_name(run)).into(),
        bot_label: Some(job.spec.get_twin(run).name.clone()),
        ..EventCase::default()
    };
    let Some(prefix) = &fork.conversation else {
        let run_events = job.read_records(Some(run))?.into_iter().filter_map(|record| match &record.event {
            journal::Event::StepFinished(step) => {
                Some(build_step_event(step, Timestamp::from_millisecond(record.at as i64).ok()))
            }
            _ => None,
        });
        let events = fork.steps.iter().map(|step| build_step_event(step, None)).chain(run_events).collect();
        return Ok(vec![EventCase { events, ..case }]);
    };
    let source = &prefix.source;
    let source_case = seen_sources.insert(source.id.clone()).then(|| EventCase {
        case_id: source.id.clone(),
        events: LogEvent::from_entries(&source.messages),
        ..EventCase::default()
    });
    let run_events = job.read_run_end(run)?.and_then(|end| end.conversation).unwrap_or_default();
    let twin = EventCase {
        catalyst: source.messages.get(prefix.cut.catalyst).map(|entry| CatalystMessage::new(source.id.clone(), entry)),
        events: LogEvent::from_entries(prefix.get_shared_messages().iter().chain(&run_events.messages)),
        ..case
    };
    Ok(source_case.into_iter().chain([twin]).collect())
}

fn build_step_event(step: &Step, timestamp: Option<Timestamp>) -> LogEvent {
    let actor = match step.output {
        Some(StepOutput::Model(_)) => "ai",
        Some(StepOutput::Person(_)) => "human",
        Some(StepOutput::Command(_)) | None => "System",
    };
    LogEvent { actor, activity: step.node.clone(), timestamp, tool_source: Text::default() }
}
