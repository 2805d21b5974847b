//! A recorded program's calls and outcome, as read from a run's records.

use std::{collections::HashMap, sync::Arc};

use forkcast_core::{Message, Text};
use serde::{Deserialize, Serialize};

use crate::{
    CallEnd, CapExhaustion, Event, Fork, JournalError, PROGRAM_EFFECT_KEY, ProgramCall, ProgramCallState, ProgramEvent,
    ProgramRecording, ProgramResponse, Record, RunId, StoredJob,
};

const SUMMARY_BATCH_LENGTH: usize = 32;

impl ProgramRecording {
    /// Collects those of `records` whose keys start with `key_prefix`.
    pub fn from_records(records: impl IntoIterator<Item = Record>, key_prefix: &str) -> Self {
        let mut recording = Self::default();
        let mut call_indexes: HashMap<Text, usize> = HashMap::new();
        let mut completion_count = 0;
        for Record { key, event, .. } in records.into_iter().filter(|record| record.key.starts_with(key_prefix)) {
            let call = call_indexes.get(&key).map(|&index| &mut recording.calls[index]);
            match (event, call) {
                (Event::Program(event), _) => match *event {
                    ProgramEvent::Requested(request) => {
                        call_indexes.insert(key.clone(), recording.calls.len());
                        let call = ProgramCall { key, request, ..ProgramCall::default() };
                        recording.calls.push(ProgramCall { completion_index: completion_count, ..call });
                    }
                    ProgramEvent::Metadata { request, response } => recording.calls.push(ProgramCall {
                        key,
                        state: ProgramCallState::Metadata,
                        request,
                        response: Some(ProgramResponse { http: response, is_translated: false }),
                        ..ProgramCall::default()
                    }),
                    ProgramEvent::Input(text) => recording.input += &text,
                    ProgramEvent::TerminalAttached => recording.has_terminal = true,
                },
                (Event::CallStarted(intent), Some(call)) => {
                    call.model = intent.model;
                    call.messages = intent.latest;
                }
                (Event::CallFinished(result), Some(call)) if result.response.is_some() => {
                    call.state = ProgramCallState::Failed;
                    if result.end.is_final() {
                        call.state = ProgramCallState::Answered;
                        call.is_concurrent = call.completion_index < completion_count;
                        call.completion_index = completion_count;
                        call.spend = result.get_run_spend();
                        completion_count += 1;
                    }
                    if let CallEnd::Answered(reply) = &result.end {
                        call.is_usage_unknown = reply.usage.is_none();
                        call.tools = reply.message.tool_calls.iter().map(|tool_call| tool_call.name.clone()).collect();
                        call.messages.push(Message::Assistant(reply.message.clone()));
                    }
                    call.response = result.response.map(|response| *response);
                }
                _ => {}
            }
        }
        recording
    }
}

fn remove_call_content(mut record: Record) -> Record {
    match &mut record.event {
        Event::Program(event) => {
            if let ProgramEvent::Requested(request) = &mut **event {
                request.take();
            }
        }
        Event::CallStarted(intent) => {
            intent.system = Text::default();
            intent.latest = Vec::new();
        }
        Event::CallFinished(result) => {
            if let Some(response) = &mut result.response {
                response.http.take();
            }
            if let CallEnd::Answered(reply) = &mut result.end {
                reply.message.text = Text::default();
            }
        }
        _ => {}
    }
    record
}

impl Fork {
    /// Returns the fork of the same recording and files just before call `step`. One more than the number of calls
    /// replays them all.
    pub fn to_program_call_fork(&self, step: usize) -> Self {
        let mut fork = self.clone();
        fork.id = format!("call{step}").into();
        fork.case = fork.id.clone();
        if let Some(prefix) = &mut fork.program {
            Arc::make_mut(prefix).step = step;
        }
        fork
    }
}

/// How one execution of a program ended. It is the result of the effect [`PROGRAM_EFFECT_KEY`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramOutcome {
    /// `None` if a signal or forkcast ended it.
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub stdout: Text,
    pub stderr: Text,
    /// The cap of the run or node at which forkcast ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exhaustion: Option<CapExhaustion>,
    /// For a fork's twin, the number of its first call that was not replayed from the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_live_call: Option<usize>,
    /// The indexes of the fork's shared calls that it did not make.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped_calls: Vec<usize>,
    /// Its time since the fork point, without the time for which forkcast delayed its calls.
    pub latency_ms: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// A fault of its setup, which leaves the run unscored. The first of `notes` describes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<crate::RunFault>,
    /// See `RunEnd::setup_differences`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup_differences: Vec<String>,
}

impl StoredJob {
    /// The files from which the latest execution of the recording `run` started.
    pub fn read_initial_tree(&self, run: RunId) -> Result<Option<Text>, JournalError> {
        let initial = self.read_records(Some(run))?.into_iter().rev().find_map(|record| match record.event {
            Event::WorkspaceSaved(saved) if saved.untouched_by_run => Some(saved.tree),
            _ => None,
        });
        Ok(initial.flatten())
    }

    /// Returns everything that the program of `run` sent and received, including what it replayed from its source.
    pub fn read_program_recording(&self, run: RunId) -> Result<ProgramRecording, JournalError> {
        self.build_program_recording(run, self.read_records(Some(run))?)
    }

    /// Like [`StoredJob::read_program_calls`], but without the calls' bodies and message texts, which it does not hold in
    /// memory all at once.
    pub fn read_program_call_summaries(&self, run: RunId) -> Result<Vec<ProgramCall>, JournalError> {
        let offsets = self.state.get_run_entry(Some(run)).map_or(&[][..], |entry| &entry.lines);
        let mut records = Vec::with_capacity(offsets.len());
        for batch in offsets.chunks(SUMMARY_BATCH_LENGTH) {
            records.extend(self.reader.read_records(batch)?.into_iter().map(remove_call_content));
        }
        Ok(self.build_program_recording(run, records)?.calls)
    }

    fn build_program_recording(&self, run: RunId, records: Vec<Record>) -> Result<ProgramRecording, JournalError> {
        let outcome = records.iter().rev().find_map(|record| match &record.event {
            Event::ActionFinished { result, .. } if *record.key == *PROGRAM_EFFECT_KEY => {
                ProgramOutcome::deserialize(&result["Ok"]).ok()
            }
            _ => None,
        });
        let mut recording = ProgramRecording::from_records(records, &format!("{PROGRAM_EFFECT_KEY}/"));
        let Some(prefix) = self.read_fork(run)?.program else { return Ok(recording) };

        let mut calls = prefix.get_shared_calls().to_vec();
        for index in outcome.into_iter().flat_map(|outcome| outcome.skipped_calls) {
            if let Some(call) = calls.get_mut(index) {
                call.state = ProgramCallState::Unanswered;
                call.response = None;
            }
        }
        let index_offset = calls.iter().map(|call| call.completion_index + 1).max().unwrap_or(0);
        for call in &mut recording.calls {
            call.completion_index += index_offset;
        }
        calls.append(&mut recording.calls);
        Ok(ProgramRecording { calls, input: prefix.source.input.clone(), has_terminal: prefix.source.has_terminal })
    }

    /// Returns the calls of [`StoredJob::read_program_recording`].
    pub fn read_program_calls(&self, run: RunId) -> Result<Vec<ProgramCall>, JournalError> {
        Ok(self.read_program_recording(run)?.calls)
    }
}
