//! The event log that process mining reads, and its CSV form.

use std::io::{self, Write};

use forkcast_core::Text;
use jiff::Timestamp;

use crate::{ConversationEntry, escape_csv_cell, time::format_timestamp};

#[rustfmt::skip]
const COLUMNS: [&str; 12] = [
    "event_id", "case_id", "internal_id", "actor", "activity", "timestamp", "bot_label", "tool_source",
    "catalyst_case_id", "catalyst_message_id", "catalyst_activity", "catalyst_message_ts",
];
const START_ID: i64 = -1;
const END_ID: i64 = 99_999;

/// One conversation. A twin's events begin with those of its source, up to the cut.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventCase {
    pub case_id: Text,
    /// The twin's name.
    pub bot_label: Option<Text>,
    pub catalyst: Option<CatalystMessage>,
    /// Excludes the start and end events, which the writers add.
    pub events: Vec<LogEvent>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogEvent {
    /// `human` or `ai`.
    pub actor: &'static str,
    pub activity: Text,
    pub timestamp: Option<Timestamp>,
    pub tool_source: Text,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CatalystMessage {
    pub case_id: Text,
    pub message_id: Text,
    pub activity: Text,
    pub timestamp: Option<Timestamp>,
}

impl LogEvent {
    /// Returns one event for each message with visible text. A reply's `tool_source` names the tools called for it, and
    /// calls with no following reply form a separate event.
    pub fn from_entries<'e>(entries: impl IntoIterator<Item = &'e ConversationEntry>) -> Vec<Self> {
        let mut events = Vec::new();
        let mut tools = Vec::<&str>::new();
        let mut last_call = None;
        let event = |entry: &ConversationEntry, tools: &mut Vec<&str>| {
            tools.dedup();
            let called = std::mem::take(tools).join(",");
            Self {
                actor: if entry.is_from_user() { "human" } else { "ai" },
                activity: get_activity(entry),
                timestamp: entry.timestamp,
                tool_source: entry.tool_source.clone().unwrap_or_else(|| called.into()),
            }
        };
        for entry in entries.into_iter().filter(|entry| !entry.is_injected) {
            if entry.is_from_user() {
                events.extend(last_call.take().map(|call| event(call, &mut tools)));
            }
            tools.extend(entry.get_tool_calls().iter().map(|call| &*call.name));
            if entry.has_visible_text() {
                events.push(event(entry, &mut tools));
                last_call = None;
            } else if !entry.get_tool_calls().is_empty() {
                last_call = Some(entry);
            }
        }
        events.extend(last_call.map(|call| event(call, &mut tools)));
        events
    }
}

impl CatalystMessage {
    pub fn new(case_id: Text, entry: &ConversationEntry) -> Self {
        Self { case_id, message_id: entry.id.clone(), activity: get_activity(entry), timestamp: entry.timestamp }
    }
}

/// Process mining needs an activity on every event, labelled or not.
fn get_activity(entry: &ConversationEntry) -> Text {
    entry.touchpoint.clone().unwrap_or_else(|| match entry.get_tool_calls().first() {
        Some(call) if !entry.has_visible_text() => call.name.clone(),
        _ if entry.is_from_user() => "USER-MESSAGE".into(),
        _ => "BOT-MESSAGE".into(),
    })
}

pub(super) struct LogRow<'c> {
    pub(super) internal_id: i64,
    pub(super) actor: &'c str,
    pub(super) activity: &'c str,
    pub(super) timestamp: Timestamp,
    pub(super) tool_source: &'c str,
}

impl EventCase {
    /// Returns the events with the start and end rows. An event with no timestamp gets the previous event's, or else
    /// the first known one.
    pub(super) fn build_rows(&self) -> Vec<LogRow<'_>> {
        let boundary = |internal_id, activity, timestamp| LogRow {
            internal_id,
            actor: "System",
            activity,
            timestamp,
            tool_source: "",
        };
        let mut timestamp = self.events.iter().find_map(|event| event.timestamp).unwrap_or(Timestamp::UNIX_EPOCH);
        let mut rows = vec![boundary(START_ID, "START-DIALOGUE-SYSTEM", timestamp)];
        for (internal_id, event) in (0..).zip(&self.events) {
            timestamp = event.timestamp.unwrap_or(timestamp);
            let LogEvent { actor, activity, tool_source, .. } = event;
            rows.push(LogRow { internal_id, actor, activity, timestamp, tool_source });
        }
        rows.push(boundary(END_ID, "END-DIALOGUE-SYSTEM", timestamp));
        rows
    }
}

pub fn write_event_log(out: impl Write, cases: impl IntoIterator<Item = EventCase>) -> io::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(COLUMNS)?;
    let mut event_ids = 0u64..;
    for case in cases {
        let catalyst_time =
            case.catalyst.as_ref().and_then(|it| it.timestamp).map(format_timestamp).unwrap_or_default();
        let catalyst =
            case.catalyst.as_ref().map_or([""; 4], |it| [&*it.case_id, &it.message_id, &it.activity, &catalyst_time]);
        let bot_label = case.bot_label.as_deref().unwrap_or_default();
        for (row, event_id) in case.build_rows().into_iter().zip(&mut event_ids) {
            let (event_id, internal_id) = (event_id.to_string(), row.internal_id.to_string());
            let time = format_timestamp(row.timestamp);
            let event_cells =
                [&*event_id, &case.case_id, &internal_id, row.actor, row.activity, &time, bot_label, row.tool_source];
            for cell in event_cells.into_iter().chain(catalyst) {
                out.write_field(&*escape_csv_cell(cell))?;
            }
            out.write_record(None::<&[u8]>)?;
        }
    }
    out.flush()
}
