//! Inspect AI's logs: an `.eval` archive with a file for each sample, or one JSON file with `samples`.

use std::collections::HashMap;

use forkcast_config::{ImportSettings, InputError, Record};
use serde_json::Value;

use super::require_list;
use crate::{
    TranscriptError,
    read::{
        archive::Archive,
        dialect::{ConversationBuilder, read_tool_definitions},
        fields::{find_text, find_timestamp, get_str, list_items, to_trimmed_text},
        importer::{FileSample, ImportedConversation, ImportedStream, Importer},
        input::{InputFile, ZIP_MAGIC},
    },
};

/// A log that is still being written has only the second.
const HEADER_ENTRIES: [&str; 2] = ["header.json", "_journal/start.json"];
/// Limits the text that one sample's references expand to.
const MAX_RESOLVED_BYTES: usize = 256 << 20;

pub(in crate::read) struct InspectImporter;

pub(in crate::read) fn is_inspect_archive(archive: &Archive) -> bool {
    HEADER_ENTRIES.iter().any(|name| archive.has_entry(name))
}

impl Importer for InspectImporter {
    fn get_name(&self) -> &'static str {
        "inspect"
    }

    /// Other archives never reach an importer.
    fn recognizes_file(&self, sample: &FileSample) -> bool {
        sample.text.as_bytes().starts_with(ZIP_MAGIC) || sample.has_fields(&["eval", "plan", "version"])
    }

    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        let import = import.clone();
        if !FileSample::from_input(&input)?.text.as_bytes().starts_with(ZIP_MAGIC) {
            let mut log = read_document(&input)?;
            let samples = log.get_mut("samples").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
            return Ok(Box::new(samples.into_iter().map(move |sample| {
                read_sample(sample, &log, &import).map_err(|cause| InputError::from_file(&input.path, cause))
            })));
        }
        let mut archive = Archive::open_input(&input)?;
        let header_name = HEADER_ENTRIES.into_iter().find(|name| archive.has_entry(name)).unwrap_or_default();
        let header = read_document(&archive.extract_entry(header_name)?)?;
        archive.retain_entries(|name| name.starts_with("samples/") && name.ends_with(".json"));
        Ok(Box::new(archive.map(move |entry| {
            let entry = entry?;
            read_sample(read_document(&entry)?, &header, &import)
                .map_err(|cause| InputError::from_file(&entry.path, cause))
        })))
    }
}

fn read_document(input: &InputFile) -> Result<Value, InputError> {
    let record = input.read_records(&[], Vec::new())?.next().transpose()?;
    Ok(record.map(|Record { value, .. }| value).unwrap_or_default())
}

fn read_sample(
    mut sample: Value,
    header: &Value,
    import: &ImportSettings,
) -> Result<ImportedConversation, TranscriptError> {
    require_list(&sample, "inspect", "messages")?;
    let attachments = sample["attachments"].take();
    let mut remaining_bytes = MAX_RESOLVED_BYTES;
    resolve_attachments(&mut sample["messages"], &attachments, &mut remaining_bytes)?;
    let model_events = list_items(&sample["events"]).iter().filter(|event| event["event"] == "model");
    // A scorer's calls are events too, so an event counts only if its reply is one of the messages.
    let events_by_reply_id: HashMap<&str, &Value> = model_events
        .filter_map(|event| Some((event["output"]["choices"][0]["message"]["id"].as_str()?, event)))
        .collect();
    let mut builder = ConversationBuilder::default();
    let mut tools = &Value::Null;
    for message in list_items(&sample["messages"]) {
        let event = events_by_reply_id.get(get_str(message, "id")).copied().unwrap_or(&Value::Null);
        if !list_items(&event["tools"]).is_empty() {
            tools = &event["tools"];
        }
        let model = find_text(event, &["model"]).or_else(|| find_text(header, &["eval.model"]));
        let timestamp = find_timestamp(event, &["completed", "timestamp"]);
        builder.push_logged_with_defaults(message, import, timestamp, model.as_ref())?;
    }
    let mut tools = tools.clone();
    resolve_attachments(&mut tools, &attachments, &mut remaining_bytes)?;
    builder.conversation.tools = read_tool_definitions(&tools)?;
    // A list of targets means that any one is right, which one expected output cannot express.
    if let [target] = list_items(&sample["target"]) {
        builder.conversation.expected = Some(to_trimmed_text(target)).filter(|text| !text.is_empty());
    }
    let task = find_text(header, &["eval.task"]).unwrap_or_else(|| "sample".into()).replace('/', "-");
    let case = format!("{task}-{}", to_trimmed_text(&sample["id"]));
    let id = format!("{case}-{}", to_trimmed_text(&sample["epoch"]));
    builder.conversation.case = case.into();
    ImportedConversation::from_builder(builder, id.into(), 1, sample)
}

/// Replaces each `attachment://HASH` in `value` with its text.
fn resolve_attachments(
    value: &mut Value,
    attachments: &Value,
    remaining_bytes: &mut usize,
) -> Result<(), TranscriptError> {
    match value {
        Value::Array(items) => {
            items.iter_mut().try_for_each(|item| resolve_attachments(item, attachments, remaining_bytes))
        }
        Value::Object(fields) => {
            fields.values_mut().try_for_each(|field| resolve_attachments(field, attachments, remaining_bytes))
        }
        Value::String(text) => {
            let Some(hash) = text.strip_prefix("attachment://") else { return Ok(()) };
            let resolved =
                attachments[hash].as_str().ok_or_else(|| TranscriptError::MissingAttachment { hash: hash.into() })?;
            let too_large = TranscriptError::AttachmentsTooLarge { limit_mib: MAX_RESOLVED_BYTES >> 20 };
            *remaining_bytes = remaining_bytes.checked_sub(resolved.len()).ok_or(too_large)?;
            *text = resolved.into();
            Ok(())
        }
        _ => Ok(()),
    }
}
