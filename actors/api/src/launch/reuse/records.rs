//! Converts an earlier run's journal records to those of a new job's run.

use std::collections::HashMap;

use forkcast_core::Text;
use forkcast_journal::{
    CallIntent, CallResult, Event, JobKind, JobSpec, JournalError, Record, RunCoordinates, RunId, Spend, StoredJob,
};

use super::ReusedRun;

/// The effect keys of a conversation's inferred persona begin with this.
const PERSONA_KEY_PREFIX: &str = "persona";

/// A model call with its final result.
pub(super) struct FinalCall<'a> {
    pub key: &'a Text,
    pub intent: &'a CallIntent,
    pub result: &'a CallResult,
}

pub(super) fn iter_final_calls(records: &[Record]) -> impl Iterator<Item = FinalCall<'_>> {
    let mut intents = HashMap::new();
    records.iter().filter_map(move |record| match &record.event {
        Event::CallStarted(intent) => {
            intents.insert(&record.key, intent);
            None
        }
        Event::CallFinished(result) if result.end.is_final() => {
            Some(FinalCall { key: &record.key, intent: intents.remove(&record.key)?, result })
        }
        _ => None,
    })
}

/// Returns the index of the `RunFinished` record, unless the run has none or ended with a fault.
pub(super) fn find_end_index(records: &[Record]) -> Option<usize> {
    records.iter().position(|record| matches!(&record.event, Event::RunFinished(end) if !end.void))
}

/// Returns the run that infers the simulated user's persona for the fork of `run`.
pub(super) fn get_first_run(spec: &JobSpec, run: RunId) -> RunId {
    spec.get_run_id(RunCoordinates { repeat: 0, twin: 0, ..spec.get_coordinates(run) })
}

fn is_persona_record(job: &StoredJob, record: &Record) -> bool {
    job.spec.kind == JobKind::Conversations && record.key.starts_with(PERSONA_KEY_PREFIX)
}

/// Returns the records in which `job` inferred the persona that `run` talked to.
pub(super) fn read_persona_records(job: &StoredJob, run: RunId) -> Result<Vec<Record>, JournalError> {
    if job.spec.kind != JobKind::Conversations {
        return Ok(Vec::new());
    }
    let mut records = job.read_records(Some(get_first_run(&job.spec, run)))?;
    records.retain(|record| is_persona_record(job, record));
    Ok(records)
}

/// Returns the records of the execution of `run` and of its valid judge calls. A run that used no files gets
/// `fork_tree` as its files, so that score commands run on the present workspace.
pub(super) fn select_records(
    job: &StoredJob,
    run: &ReusedRun,
    fork_tree: Option<&Text>,
) -> Result<Vec<Record>, JournalError> {
    let mut selected = Vec::new();
    let mut has_ended = false;
    for mut record in job.read_records(Some(run.run_match.source_run))? {
        let is_selected = match &mut record.event {
            _ if has_ended => run.judge_keys.contains(&record.key),
            Event::RunReused(_) => false,
            Event::WorkspaceSaved(_) => run.uses_files,
            Event::RunFinished(end) => {
                has_ended = true;
                if !run.uses_files {
                    end.workspace = fork_tree.cloned();
                    end.last_snapshot = None;
                    for round in &mut end.rounds {
                        round.workspace = fork_tree.cloned();
                    }
                }
                true
            }
            _ => true,
        };
        if is_selected && !is_persona_record(job, &record) {
            selected.push(record);
        }
    }
    Ok(selected)
}

pub(super) fn build_origin_record(run: &ReusedRun) -> Record {
    Record::new(Some(run.run_match.run), Text::default(), Event::RunReused(run.origin.clone()))
}

/// Assigns `records` to `run`. Each call keeps its cost for the comparison, and is not charged to the new job. Failed
/// attempts at a call are dropped.
pub(super) fn rewrite_records(records: Vec<Record>, run: RunId) -> Vec<Record> {
    let mut intents = HashMap::new();
    let mut rewritten = Vec::new();
    for Record { key, event, .. } in records {
        let mut push_event = |event| rewritten.push(Record::new(Some(run), key.clone(), event));
        match event {
            Event::CallStarted(intent) => {
                intents.insert(key.clone(), CallIntent { reserved: Spend::default(), ..intent });
            }
            Event::CallFinished(result) if result.end.is_final() => {
                if let Some(intent) = intents.remove(&key) {
                    push_event(Event::CallStarted(intent));
                }
                push_event(Event::CallFinished(CallResult { borrowed: true, ..result }));
            }
            Event::CallFinished(_) => {}
            event => push_event(event),
        }
    }
    rewritten
}
