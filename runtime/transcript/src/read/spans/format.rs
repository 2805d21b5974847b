//! The interface of a trace format.

use std::{borrow::Cow, fmt};

use forkcast_config::{ImportSettings, InputError, JsonError, parse_json};
use forkcast_core::ToolResult;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, value::RawValue};

use crate::{
    TranscriptError,
    read::{dialect::ModelCall, importer::FileSample, input::InputFile},
    time::parse_timestamp,
};

/// As nanoseconds this is in 1973; as microseconds, it is in the year 5138.
const MIN_NANOSECOND_TIMESTAMP: i64 = 100_000_000_000_000_000;

/// One tracer's way of writing spans.
pub(in crate::read) trait SpanFormat: Sync {
    fn get_name(&self) -> &'static str;

    fn recognizes_file(&self, sample: &FileSample) -> bool;

    /// Converts `input`, which is not JSON, to JSONL.
    fn convert_to_jsonl(&self, input: &mut InputFile) -> Result<(), InputError> {
        let records = input.read_records(&[], Vec::new())?;
        input.replace_with_jsonl(records)
    }

    /// Whether the calls are unrelated unless one extends another, so that none belongs to a sub-agent.
    fn has_independent_calls(&self) -> bool {
        false
    }

    /// Reads the links and kind of the span `json` without decoding its messages. `None` if it is not a span.
    fn read_head<'j>(&self, json: &'j str) -> Result<Option<SpanHead<'j>>, TranscriptError>;

    /// Parses the span `json` for [`Self::read_call`] or [`Self::read_tool_result`].
    fn parse_span(&self, json: &str) -> Result<Value, JsonError> {
        parse_json(json)
    }

    /// Reads the messages of a model's or an agent's `span`.
    fn read_call(&self, span: Value, import: &ImportSettings) -> Result<ModelCall, TranscriptError>;

    /// Reads the output of a tool's `span`, if that names its call.
    fn read_tool_result(&self, _span: Value) -> Option<ToolResult> {
        None
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::read) enum SpanKind {
    /// A model call with messages.
    Call,
    /// A model call whose messages were not captured.
    EmptyCall,
    /// An agent's run with messages. It stands in for the calls of a trace that has none.
    AgentWithMessages,
    Agent,
    Tool,
    #[default]
    Other,
    /// Later fields of the span with the same id.
    Update,
}

/// What the first pass needs of a span.
#[derive(Default)]
pub(in crate::read) struct SpanHead<'j> {
    pub trace_id: Cow<'j, str>,
    pub span_id: Cow<'j, str>,
    pub parent_id: Cow<'j, str>,
    pub conversation_id: Cow<'j, str>,
    pub model: Cow<'j, str>,
    pub kind: SpanKind,
    /// Whether the tracer marks the span as part of a run that another agent started.
    pub is_sub_agent: bool,
    /// Nanoseconds since 1970, or 0 if unknown.
    pub start_ns: i64,
    pub end_ns: i64,
    /// The JSON text of the system prompt and the input messages, in order.
    pub input_parts: Vec<&'j str>,
}

impl SpanHead<'_> {
    /// Returns the input's text without its closing brackets, so that it is a prefix of the next call's.
    pub fn join_input(&self) -> Vec<u8> {
        let mut input = self.input_parts.concat();
        input.truncate(input.trim_end_matches(['"', ']', '}', ' ', '\n']).len());
        input.into_bytes()
    }
}

/// The members of a JSON object in order, with their values unparsed.
#[derive(Default)]
pub(super) struct RawObject<'j>(pub Vec<(Cow<'j, str>, &'j RawValue)>);

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct RawKey<'j>(#[serde(borrow)] pub Cow<'j, str>);

impl<'j> RawObject<'j> {
    /// Parses the top level of `json`. Anything but an object has no members.
    pub fn parse_members(json: &'j str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// Returns the JSON text of the first of `names` that is neither null nor an empty string.
    pub fn find_json(&self, names: &[&str]) -> Option<&'j str> {
        let get_json = |name: &&str| self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.get());
        names.iter().filter_map(get_json).find(|json| !["null", "\"\""].contains(json))
    }

    /// Like [`Self::find_json`], as text.
    pub fn find_text(&self, names: &[&str]) -> Cow<'j, str> {
        self.find_json(names).map(decode_text).unwrap_or_default()
    }

    /// Like [`Self::find_json`], as nanoseconds since 1970, or 0.
    pub fn find_time_ns(&self, names: &[&str]) -> i64 {
        parse_time_ns(&self.find_text(names))
    }
}

/// Returns the string that `json` encodes, or `json` itself if it is not a string.
pub(super) fn decode_text(json: &str) -> Cow<'_, str> {
    if !json.starts_with('"') {
        return Cow::Borrowed(json);
    }
    serde_json::from_str(json).map_or(Cow::Borrowed(json), |RawKey(text)| text)
}

/// Parses a time in nanoseconds, or in any form that a message's may have. Returns 0 if `text` is neither.
pub(super) fn parse_time_ns(text: &str) -> i64 {
    let parse_other = || i64::try_from(parse_timestamp(&text.into()).ok()?.as_nanosecond()).ok();
    let integer = text.parse::<i64>().ok();
    integer.filter(|time| *time >= MIN_NANOSECOND_TIMESTAMP).or_else(parse_other).or(integer).unwrap_or_default()
}

impl<'de: 'j, 'j> Deserialize<'de> for RawObject<'j> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawObjectVisitor)
    }
}

struct RawObjectVisitor;

/// An attribute as OTLP writes it.
#[derive(Deserialize)]
struct KeyValue<'j> {
    #[serde(borrow)]
    key: RawKey<'j>,
    #[serde(borrow, default)]
    value: Option<TypedValue<'j>>,
}

/// OTLP's wrapper around a value.
#[derive(Deserialize)]
struct TypedValue<'j> {
    #[serde(borrow, default, rename = "stringValue", alias = "string_value", alias = "intValue", alias = "int_value")]
    #[serde(alias = "arrayValue", alias = "array_value", alias = "kvlistValue", alias = "kvlist_value")]
    content: Option<&'j RawValue>,
}

impl<'de> de::Visitor<'de> for RawObjectVisitor {
    type Value = RawObject<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, or a list of keys and values")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(RawObject::default())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((RawKey(key), value)) = map.next_entry()? {
            members.push((key, value));
        }
        Ok(RawObject(members))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(KeyValue { key, value }) = list.next_element()? {
            members.extend(value.and_then(|value| value.content).map(|content| (key.0, content)));
        }
        Ok(RawObject(members))
    }
}
