//! The interface that each input format implements, and the sample of a file by which it is recognised.

use std::{collections::HashMap, ops::ControlFlow, path::PathBuf};

use forkcast_config::{ImportSettings, InputError, Record};
use forkcast_core::{Text, strip_bom};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    SkipCounts,
    dialect::ConversationBuilder,
    fields::get_member,
    input::{InputFile, build_read_error, read_prefix},
    scanner::scan_records,
};
use crate::{Conversation, TranscriptError};

/// The keys under which tracers list their spans.
#[rustfmt::skip]
pub(super) const SPAN_CONTAINER_KEYS: [&str; 15] = [
    "resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans", "spans",
    "traces", "data", "observations", "runs", "child_runs", "post", "patch", "interactions",
];
const SAMPLE_RECORD_COUNT: usize = 20;
const SAMPLE_TEXT_BYTES: usize = 256 << 10;
/// A probe has only the type of a larger field.
const SAMPLE_FIELD_BYTES: usize = 256;

/// One input format.
pub(super) trait Importer: Sync {
    /// Returns the name that `--input-format` takes.
    fn get_name(&self) -> &'static str;

    /// Whether `sample` has something that only this format has.
    fn recognizes_file(&self, sample: &FileSample) -> bool;

    /// Returns the conversations of `input`. An error in the stream applies to one record or conversation.
    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError>;
}

pub(super) type ImportedStream = Box<dyn Iterator<Item = Result<ImportedConversation, InputError>> + Send>;

/// A conversation, with what the reader needs to select and report it.
pub(super) struct ImportedConversation {
    pub conversation: Conversation,
    pub line: usize,
    /// The fields that `--where` and `[import]` look up.
    pub record: Value,
    pub skipped: SkipCounts,
    /// Whether it was assembled from one-message rows, which may continue in another file.
    pub is_from_rows: bool,
    /// Other files that are part of it, and so are not conversations of their own.
    pub linked_files: Vec<PathBuf>,
}

impl ImportedConversation {
    pub fn from_builder(
        mut builder: ConversationBuilder,
        id: Text,
        line: usize,
        record: Value,
    ) -> Result<Self, TranscriptError> {
        let conversation = builder.build_conversation(id)?;
        Ok(Self { conversation, line, record, skipped: builder.skipped, is_from_rows: false, linked_files: Vec::new() })
    }
}

/// Reads a format in which each record is one conversation. `read_record` also gets the id for a record that has none.
pub(super) fn read_each_record(
    input: InputFile,
    import: &ImportSettings,
    read_record: fn(Record, Text, &ImportSettings) -> Result<ImportedConversation, TranscriptError>,
) -> Result<ImportedStream, InputError> {
    let import = import.clone();
    Ok(Box::new(input.read_records(&[], Vec::new())?.enumerate().map(move |(index, record)| {
        let record = record?;
        let line = record.line;
        let default_id = if index == 0 { input.stem.clone() } else { format!("{}-{}", input.stem, index + 1).into() };
        read_record(record, default_id, &import).map_err(|cause| InputError::from_line(&input.path, line, cause))
    })))
}

/// The start of a file.
pub(super) struct FileSample {
    /// Its first bytes, as text.
    pub text: String,
    /// Its first records, with large fields emptied. For CSV, one record has the header's names.
    records: Vec<Value>,
}

impl FileSample {
    pub fn from_input(input: &InputFile) -> Result<Self, InputError> {
        let prefix =
            read_prefix(&input.file, SAMPLE_TEXT_BYTES).map_err(|error| build_read_error(&input.path, error))?;
        let mut sample = Self { text: strip_bom(&String::from_utf8_lossy(&prefix)).into(), records: Vec::new() };
        if !sample.is_json() {
            let header = sample.text.lines().next().unwrap_or_default().split([',', ';', '\t']);
            let columns: Map<_, _> = header.map(|name| (name.trim().trim_matches('"').to_owned(), "".into())).collect();
            sample.records.push(columns.into());
            return Ok(sample);
        }
        scan_records(&input.file, &SPAN_CONTAINER_KEYS, &mut |_, json| {
            sample.records.push(json.ok().and_then(parse_outline).unwrap_or_default());
            if sample.records.len() < SAMPLE_RECORD_COUNT { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        Ok(sample)
    }

    /// Whether the file starts like JSON, or has JSONL below a first line that was cut.
    pub fn is_json(&self) -> bool {
        self.text.trim_start().starts_with(['{', '['])
            || self.text.lines().nth(1).is_some_and(|line| line.starts_with("{\""))
    }

    /// Whether any of the first records satisfies `predicate`.
    pub fn has_record(&self, predicate: impl Fn(&Value) -> bool) -> bool {
        self.records.iter().any(predicate)
    }

    /// Whether one of the first records has all of `names`.
    pub fn has_fields(&self, names: &[&str]) -> bool {
        self.has_record(|record| names.iter().all(|name| get_member(record, name).is_some()))
    }
}

/// Parses the top level of a JSON object.
fn parse_outline(json: &[u8]) -> Option<Value> {
    let members: HashMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    let summarize_field = |json: &str| match json.as_bytes()[0] {
        _ if json.len() <= SAMPLE_FIELD_BYTES => serde_json::from_str(json).unwrap_or_default(),
        b'{' => json!({}),
        b'[' => json!([]),
        _ => json!(""),
    };
    Some(members.into_iter().map(|(name, value)| (name, summarize_field(value.get()))).collect::<Map<_, _>>().into())
}
