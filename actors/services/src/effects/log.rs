//! A run's recorded effects and steps, indexed by key.

use std::{collections::BTreeMap, time::Duration};

use forkcast_core::Text;
use forkcast_journal::{
    Answer, CallEnd, CallIntent, CallResult, Event, Record, RunEnd, RunSnapshot, SavedWorkspace, Spend, Step,
};
use forkcast_pipeline::JobConfig;

use super::open_actions::InFlightActions;
use crate::{budget::ResourceUsage, journal::RunLog};

#[derive(Default)]
pub struct EffectLog {
    pub effects: BTreeMap<Text, RecordedEffect>,
    /// Keyed by prefix: empty for the run's own steps, else that of a branch or a child pipeline.
    pub steps: BTreeMap<Text, Vec<Step>>,
    /// The state that the run's own `steps` continue from, if earlier steps were not read.
    pub run_snapshot: Option<RunSnapshot>,
    /// The latest workspace snapshot.
    pub workspace: Option<SavedWorkspace>,
    pub end: Option<RunEnd>,
    pub open_actions: InFlightActions,
}

/// A call, an action or a question, over all attempts at it.
#[derive(Default)]
pub struct RecordedEffect {
    pub intent: Option<CallIntent>,
    /// The final result, if there is one.
    pub call: Option<CallResult>,
    pub action: Option<Text>,
    pub start_count: u32,
    pub result: Option<serde_json::Value>,
    pub asked_at: Option<u64>,
    pub answer: Option<Answer>,
    /// The provider answered an attempt with an unrecognised client error.
    pub was_rejected: bool,
    /// The number of attempts at the call that were lost or refused.
    pub failed_attempt_count: u32,
    /// When it finished, and how long it had taken, in milliseconds.
    pub timing: (u64, u64),
}

impl EffectLog {
    pub fn new(records: Vec<Record>, config: &JobConfig) -> Self {
        let mut log = Self::default();
        for Record { at, key, event, .. } in records {
            let (open, latest) = (&mut log.open_actions, log.workspace.as_ref());
            match &event {
                Event::ActionStarted { is_read_only: false, .. } => open.start_action(&key, latest),
                Event::CallStarted(intent) if config.get_model(&intent.model).is_program() => {
                    open.start_action(&key, latest)
                }
                Event::ActionFinished { .. } => open.finish_action(&key),
                Event::CallFinished(result) if result.end.is_final() => open.finish_action(&key),
                Event::StepFinished(_) => open.finish_step(&key),
                _ => {}
            }
            match event {
                Event::StepFinished(step) => {
                    let prefix = key.rfind('/').map_or("", |slash| &key[..=slash]);
                    log.steps.entry(prefix.into()).or_default().push(*step);
                }
                Event::WorkspaceSaved(workspace) => log.workspace = Some(workspace),
                Event::RunFinished(end) => {
                    // The snapshots before a run's end are not among the records that it continues from.
                    let from_tree = |tree| SavedWorkspace { tree: Some(tree), ..SavedWorkspace::default() };
                    log.workspace = end.last_snapshot.as_deref().cloned().or(end.workspace.clone().map(from_tree));
                    log.end = Some(*end);
                }
                Event::StepStarted { .. } | Event::RunScored(_) | Event::Program(_) => {}
                event => log.effects.entry(key).or_default().apply_event(event, at),
            }
        }
        log
    }

    pub(super) fn from_run_log(log: RunLog, config: &JobConfig) -> Self {
        Self { run_snapshot: log.snapshot, ..Self::new(log.records, config) }
    }

    /// Returns the total latency of the run's finished top-level steps.
    pub fn sum_step_latency_ms(&self) -> u64 {
        let recent_ms: u64 = self.steps.get("").into_iter().flatten().map(|step| step.latency_ms).sum();
        recent_ms + self.run_snapshot.as_ref().map_or(0, |snapshot| snapshot.latency_ms)
    }

    /// Returns the spend and time of the effects under `prefix`. Overlapping time counts once.
    pub fn compute_usage(&self, prefix: &str) -> ResourceUsage {
        let from = (std::ops::Bound::Included(prefix), std::ops::Bound::Unbounded);
        let effects = self.effects.range::<str, _>(from).take_while(|(key, _)| key.starts_with(prefix));
        let mut spend = Spend::default();
        let mut intervals = Vec::new();
        for (_, effect) in effects {
            spend += effect.call.as_ref().map(CallResult::get_run_charge).unwrap_or_default();
            intervals.push((effect.timing.0.saturating_sub(effect.timing.1), effect.timing.0));
        }
        intervals.sort_unstable();
        let (busy_ms, _) = intervals.into_iter().fold((0, 0), |(busy_ms, covered_until), (start, end)| {
            (busy_ms + end.saturating_sub(start.max(covered_until)), end.max(covered_until))
        });
        ResourceUsage { spend, time: Duration::from_millis(busy_ms) }
    }
}

impl RecordedEffect {
    fn apply_event(&mut self, event: Event, at: u64) {
        match event {
            Event::CallStarted(intent) => self.intent = Some(intent),
            Event::CallFinished(result) => {
                self.was_rejected |= matches!(result.end, CallEnd::BadRequest(_));
                if result.end.is_final() {
                    self.timing = (at, result.latency_ms);
                    self.call = Some(result);
                } else {
                    self.failed_attempt_count += 1;
                }
            }
            Event::ActionStarted { action, .. } => {
                self.action = Some(action);
                self.start_count += 1;
            }
            Event::ActionFinished { result, latency_ms } => {
                (self.result, self.timing) = (Some(result), (at, latency_ms))
            }
            Event::QuestionAsked(_) => self.asked_at = Some(at),
            Event::QuestionAnswered(answer) => self.answer = Some(answer),
            _ => {}
        }
    }
}
