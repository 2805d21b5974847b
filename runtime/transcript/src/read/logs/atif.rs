//! Harbor's Agent Trajectory Interchange Format (ATIF).

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use forkcast_config::{ImportSettings, InputError, Record};
use forkcast_core::{Message, Text, ToolResult};
use serde_json::{Value, json};

use super::require_list;
use crate::{
    ConversationEntry, TranscriptError,
    read::{
        SkipReason,
        dialect::{ConversationBuilder, read_result_text, read_tool_definitions},
        fields::{find_text, find_timestamp, get_str, list_items},
        importer::{FileSample, ImportedConversation, ImportedStream, Importer},
        input::InputFile,
    },
};

/// The most files that one trajectory may span.
const MAX_SEGMENTS: usize = 1000;

pub(in crate::read) struct AtifImporter;

impl Importer for AtifImporter {
    fn get_name(&self) -> &'static str {
        "atif"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        sample.has_record(|record| get_str(record, "schema_version").starts_with("ATIF"))
    }

    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        let import = import.clone();
        let records = input.read_records(&[], Vec::new())?;
        Ok(Box::new(records.map(move |record| read_trajectory(record?, &input, &import))))
    }
}

/// Reads `first`, and the files that continue it.
fn read_trajectory(
    first: Record,
    input: &InputFile,
    import: &ImportSettings,
) -> Result<ImportedConversation, InputError> {
    let to_input_error = |cause| InputError::from_line(&input.path, first.line, cause);
    let mut builder = ConversationBuilder::default();
    let mut linked_files = Vec::new();
    let mut continuation: Option<Value> = None;
    for segment_count in 1.. {
        let segment = continuation.as_ref().unwrap_or(&first.value);
        push_segment(&mut builder, segment, import).map_err(to_input_error)?;
        linked_files.extend(
            iter_subagent_refs(segment).filter_map(|name| find_sibling(&input.path, get_str(name, "trajectory_path"))),
        );
        let Some(name) = segment["continued_trajectory_ref"].as_str() else { break };
        let path =
            find_sibling(&input.path, name).filter(|path| !linked_files.contains(path) && segment_count < MAX_SEGMENTS);
        let Some(path) = path else {
            let cause = format!(
                "continues in `{name:.100}`, which is not a further file in its directory; put that beside it, or remove \
                 `continued_trajectory_ref`"
            );
            return Err(InputError::from_file(&input.path, cause));
        };
        let record = InputFile::open_path(&path, Text::default())?.read_records(&[], Vec::new())?.next().transpose()?;
        continuation = Some(record.map(|record| record.value).unwrap_or_default());
        linked_files.push(path);
    }
    let id = find_text(&first.value, &["trajectory_id", "session_id"]).unwrap_or_else(|| input.stem.clone());
    builder.conversation.case = find_text(&first.value, &["extra.case"]).unwrap_or_default();
    let line = first.line;
    let imported = ImportedConversation::from_builder(builder, id, line, first.value);
    Ok(ImportedConversation {
        linked_files,
        ..imported.map_err(|cause| InputError::from_line(&input.path, line, cause))?
    })
}

/// Returns the regular file in the directory of `path` that `reference` names. A trajectory is untrusted, so only the
/// file name of `reference` is used. Collections often add one prefix to the names of a trial's files.
fn find_sibling(path: &Path, reference: &str) -> Option<PathBuf> {
    let name = Path::new(reference).file_name()?.to_str()?;
    let prefix = path.file_name()?.to_str()?.strip_suffix("trajectory.json").unwrap_or_default();
    let candidates = [path.with_file_name(format!("{prefix}{name}")), path.with_file_name(name)];
    candidates
        .into_iter()
        .find(|sibling| sibling != path && sibling.symlink_metadata().is_ok_and(|metadata| metadata.is_file()))
}

fn iter_subagent_refs(segment: &Value) -> impl Iterator<Item = &Value> {
    let results = list_items(&segment["steps"]).iter().flat_map(|step| list_items(&step["observation"]["results"]));
    results.flat_map(|result| list_items(&result["subagent_trajectory_ref"]))
}

fn push_segment(
    builder: &mut ConversationBuilder,
    segment: &Value,
    import: &ImportSettings,
) -> Result<(), TranscriptError> {
    let steps = require_list(segment, "atif", "steps")?;
    if builder.conversation.tools.is_empty() {
        builder.conversation.tools = read_tool_definitions(&segment["agent"]["tool_definitions"])?;
    }
    builder.skipped.add_count(SkipReason::SubAgent, iter_subagent_refs(segment).count());
    let earlier_texts: HashSet<Text> =
        builder.conversation.messages.iter().map(|entry| entry.message.get_text().clone()).collect();
    for step in steps {
        if step["is_copied_context"] == true && earlier_texts.contains(get_str(step, "message")) {
            builder.skipped.add_count(SkipReason::AbandonedBranch, 1);
            continue;
        }
        let timestamp = find_timestamp(step, &["timestamp"]);
        let model = find_text(step, &["model_name"]).or_else(|| find_text(segment, &["agent.model_name"]));
        let message = json!({"role": step["source"], "content": step["message"], "tool_calls": step["tool_calls"],
            "is_injected": step["extra"]["is_injected"]});
        builder.push_logged_with_defaults(&message, import, timestamp, model.as_ref())?;
        builder.skipped.add_count(SkipReason::Reasoning, usize::from(step["reasoning_content"].is_string()));
        for result in list_items(&step["observation"]["results"]).iter().filter(|result| !result["content"].is_null()) {
            let text = read_result_text(&result["content"]);
            // An agent that acts without tool calls is sent the outcome as the user's next message.
            let message = match list_items(&step["tool_calls"]) {
                [] => Message::User(text),
                _ => Message::Tool(ToolResult {
                    call_id: get_str(result, "source_call_id").into(),
                    name: Text::default(),
                    text,
                    is_error: result["extra"]["is_error"] == true,
                }),
            };
            builder.push_entry(ConversationEntry { timestamp, ..ConversationEntry::new("", message) }, false)?;
        }
    }
    Ok(())
}
