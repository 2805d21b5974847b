//! Groups a run's journal records by node visit.

use std::collections::HashMap;

use forkcast_core::Text;
use forkcast_journal::{Answer, CallEnd, CallIntent, CallResult, CallRole, Event, Record, Spend, Step};
use serde_json::Value;

use super::run::RecordWindow;

/// The key of the trace that holds a run's scoring, and the prefix of its effects' keys.
const SCORING_KEY: &str = "score.";

/// What a trace holds. Traces are shown in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TraceKind {
    Node,
    /// What a run does outside any node, such as a conversation's calls.
    #[default]
    Other,
    Scoring,
}

#[derive(Default)]
pub struct VisitTrace {
    pub kind: TraceKind,
    pub key: Text,
    pub node: Text,
    /// `None` until it ends.
    pub step: Option<Step>,
    /// The entries that start on the page.
    pub entries: Vec<TraceEntry>,
    /// Includes the calls on other pages.
    pub spend: Spend,
    /// Whether `spend` may lack calls that are beyond the window.
    pub is_spend_partial: bool,
    pub earlier_call_count: usize,
    pub later_call_count: usize,
    has_start: bool,
    is_on_page: bool,
}

/// `line` is the index of the entry's first record among the run's lines.
pub enum TraceEntry {
    Call { line: usize, key: Text, intent: CallIntent, result: Option<Box<CallResult>> },
    Action { line: usize, action: Text, result: Option<Value> },
    Note(String),
}

/// Returns the visits that have a record on the page of `window`.
pub fn group_by_visit(window: RecordWindow) -> Vec<VisitTrace> {
    let mut visits: Vec<VisitTrace> = Vec::new();
    let mut visit_index_by_key: HashMap<Text, usize> = HashMap::new();
    let mut entry_index_by_key: HashMap<Text, usize> = HashMap::new();
    for (line, record) in (window.first_line..).zip(window.records) {
        let (kind, visit_key) = classify_record(&record);
        let visit_index = *visit_index_by_key.entry(visit_key.into()).or_insert(visits.len());
        if visit_index == visits.len() {
            let segment = visit_key.rsplit('/').next().unwrap_or_default();
            let node = segment.rsplit_once('@').unwrap_or_default().0;
            visits.push(VisitTrace { kind, key: visit_key.into(), node: node.into(), ..VisitTrace::default() });
        }
        let visit = &mut visits[visit_index];
        let is_on_page = window.page_lines.contains(&line);
        visit.is_on_page |= is_on_page;
        let Record { key, event, .. } = record;
        let started_entry = entry_index_by_key.get(&key).and_then(|&index| visit.entries.get_mut(index));
        match (event, started_entry) {
            (Event::StepStarted { node }, _) => {
                visit.node = node;
                visit.has_start = true;
            }
            (Event::StepFinished(step), _) => {
                visit.node = step.node.clone();
                visit.step = Some(*step);
            }
            (Event::CallStarted(intent), earlier) => {
                if let Some(earlier @ TraceEntry::Call { result: None, .. }) = earlier {
                    *earlier = TraceEntry::Note("A call was interrupted, and is made again.".into());
                }
                entry_index_by_key.remove(&key);
                if is_on_page {
                    entry_index_by_key.insert(key.clone(), visit.entries.len());
                    visit.entries.push(TraceEntry::Call { line, key, intent, result: None });
                } else if line < window.page_lines.start {
                    visit.earlier_call_count += 1;
                } else {
                    visit.later_call_count += 1;
                }
            }
            (Event::CallFinished(call), started_entry) => {
                visit.spend += call.spend;
                if let Some(TraceEntry::Call { result, .. }) = started_entry {
                    *result = Some(call.into());
                }
            }
            (Event::ActionStarted { action, .. }, _) if is_on_page => {
                entry_index_by_key.insert(key, visit.entries.len());
                visit.entries.push(TraceEntry::Action { line, action, result: None });
            }
            (Event::ActionFinished { result: value, .. }, Some(TraceEntry::Action { result, .. })) => {
                *result = Some(value)
            }
            (event, _) if is_on_page => visit.entries.extend(describe_as_note(event).map(TraceEntry::Note)),
            _ => {}
        }
    }
    for visit in &mut visits {
        visit.is_spend_partial = window.is_truncated && !(visit.has_start && visit.step.is_some());
        visit.entries.retain(
            |entry| !matches!(entry, TraceEntry::Action { result: Some(result), .. } if is_internal_action_result(result)),
        );
    }
    visits.retain(|visit| visit.is_on_page && (visit.has_start || visit.step.is_some() || !visit.entries.is_empty()));
    visits.sort_by_key(|visit| visit.kind);
    visits
}

/// Returns the kind and the key of the trace that `record` belongs to. A visit's key is the longest prefix of the
/// record's key that ends in `NODE@VISIT`, so it is known even if the visit started beyond the window.
fn classify_record(record: &Record) -> (TraceKind, &str) {
    let mut prefixes = std::iter::successors(Some(&*record.key), |key| Some(key.rsplit_once('/')?.0));
    let is_visit_key = |key: &&str| key.rsplit_once('@').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    let is_judge_call = matches!(
        &record.event,
        Event::CallStarted(CallIntent { role: CallRole::Judge, .. })
            | Event::CallFinished(CallResult { role: CallRole::Judge, .. })
    );
    match prefixes.find(is_visit_key) {
        Some(visit_key) => (TraceKind::Node, visit_key),
        None if is_judge_call || record.key.starts_with(SCORING_KEY) => (TraceKind::Scoring, SCORING_KEY),
        None => (TraceKind::Other, ""),
    }
}

/// Whether `result` belongs to an internal action, such as saving files. Tool results (text and an error flag), command
/// exits, handler outcomes and cap errors are not internal.
fn is_internal_action_result(result: &Value) -> bool {
    let Some(value) = result.get("Ok") else { return false };
    !(value[1].is_boolean() || value.get("exit_code").is_some() || value.get("status").is_some())
}

fn describe_as_note(event: Event) -> Option<String> {
    Some(match event {
        Event::StepRetried { attempt, cause } => format!("Retry {attempt}: {cause}"),
        Event::QuestionAsked(question) => format!("Asked: {}", question.text),
        Event::QuestionAnswered(Answer::Given(input) | Answer::FreeText(input)) => format!("Answered: {input}"),
        Event::QuestionAnswered(_) => "Nobody answered.".into(),
        Event::ThreadCompacted { dropped_messages } => {
            format!("The thread was shortened by {dropped_messages} messages.")
        }
        _ => return None,
    })
}

/// Returns why a call has no reply, or `None` if it was answered.
pub fn get_failure_cause(end: &CallEnd) -> Option<&str> {
    match end {
        CallEnd::Answered(_) => None,
        CallEnd::Rejected(cause)
        | CallEnd::BadRequest(cause)
        | CallEnd::TooLong(cause)
        | CallEnd::Postponed(cause)
        | CallEnd::Lost(cause) => Some(cause),
        CallEnd::Exhausted(exhaustion) => Some(&exhaustion.cause),
    }
}

/// Returns the non-empty strings in `value`. Those in an action's result are the output of its tool or command.
pub fn list_strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) if !text.is_empty() => vec![text],
        Value::Array(values) => values.iter().flat_map(list_strings).collect(),
        Value::Object(fields) => fields.values().flat_map(list_strings).collect(),
        _ => Vec::new(),
    }
}
