//! One record: a whole conversation, or one message of one.

use std::borrow::Cow;

use forkcast_config::{ImportSettings, Record, get_field, parse_json_with_exact_fields};
use forkcast_core::Text;
use serde::Deserialize;
use serde_json::Value;

use super::{
    layout::suggest_layout,
    order::{ParentLinks, is_reverse_chronological},
    second_list::find_second_list,
};
use crate::{
    Conversation, PresentFields, TimeSimulation, TranscriptError,
    read::{
        dialect::{
            CONTENT_FIELDS, ModelCall, ParsedMessage, SPEAKER_FIELDS, Speaker, decode_block_list, parse_message,
        },
        fields::{
            decode_json_string, find_text, find_value, get_member, is_blank, is_listed_name, is_same_name, list_items,
            to_trimmed_text,
        },
        importer::ImportedConversation,
        selection::{apply_import_fields, is_selected},
    },
};

const LIST_FIELDS: [&str; 7] = ["messages", "traj", "conversations", "conversation", "turns", "contents", "input"];
/// The fields that can hold the reply to a record's last message.
const REPLY_TEXT_FIELDS: [&str; 4] = ["response", "completion", "reply", "output"];
/// The fields that can hold a list of conversations.
const WRAPPER_FIELDS: [&str; 2] = ["conversations", "data"];
/// The fields that can hold a conversation's id, in order of precedence.
#[rustfmt::skip]
pub const CONVERSATION_ID_FIELDS: [&str; 12] = [
    "conversation_id", "conversationid", "conv_id", "convo_id", "thread_id", "session_id", "chat_id", "dialogue_id",
    "dialog_id", "ticket_id", "conversation", "case_id",
];

/// One line of a live source.
#[derive(Clone, Debug, PartialEq)]
pub enum ParsedLine {
    Complete(Conversation),
    /// One message, to be added to the conversation of the same id with [`Conversation::merge_part`].
    Part(Conversation),
    /// A line that `--where` does not select.
    Filtered,
}

/// Reads a line of a live JSONL source. A whole conversation without an id is named by its content, so that a
/// repeated line is the same conversation.
pub fn read_line(line: &str, import: &ImportSettings) -> Result<ParsedLine, TranscriptError> {
    let value = parse_json_with_exact_fields(line, &list_exact_paths(import))?;
    if !is_single_message(&value, import) {
        let default_id = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(line.trim().as_bytes())).into();
        let ImportedConversation { mut conversation, record, .. } =
            read_complete_conversation(Record { line: 1, value }, import, default_id)?;
        if !is_selected(&conversation, &record, import) {
            return Ok(ParsedLine::Filtered);
        }
        apply_import_fields(&mut conversation, &record, import)?;
        return Ok(ParsedLine::Complete(conversation));
    }
    let parsed = parse_row(&value, &["message_id", "id"], import)?;
    check_live_label(&parsed)?;
    // An `id` may be the message's own, and a live source has no later row to disambiguate it.
    let id = read_conversation_id(&value, import)?.ok_or(TranscriptError::MissingConversationId)?;
    let mut part = Conversation { id: id.clone(), ..read_header(&value, import)?.builder.conversation };
    if part.case.is_empty() {
        part.case = id;
    }
    let is_absent = |path: &str| get_field(&value, path).is_none() && !["id", "case"].contains(&path);
    if let Some(filter) = import.filters.iter().find(|filter| is_absent(&filter.path)) {
        return Err(TranscriptError::MissingFilterField { path: filter.path.clone() });
    }
    if !is_selected(&part, &value, import) {
        return Ok(ParsedLine::Filtered);
    }
    part.system = parsed.system.filter(|text| !text.is_empty()).or(part.system);
    part.messages = parsed.entries;
    Ok(ParsedLine::Part(part))
}

/// Fails for a label that only the conversation's other messages could disambiguate.
fn check_live_label(parsed: &ParsedMessage) -> Result<(), TranscriptError> {
    let Some(label) = &parsed.label else { return Ok(()) };
    if parsed.speaker == Some(Speaker::System) && !label.is_api_role {
        return Err(TranscriptError::AmbiguousSystem { label: label.text.clone() });
    }
    if label.is_author_type && label.text.eq_ignore_ascii_case("user") {
        return Err(TranscriptError::AmbiguousUser { staff: label.text.clone() });
    }
    Ok(())
}

/// Returns the messages of a whole conversation: a list, or a CSV cell that holds one as JSON.
fn find_message_list<'v>(record: &'v Value, import: &ImportSettings) -> Option<&'v Value> {
    match &import.messages {
        Some(path) => get_field(record, path),
        None if record.is_array() => Some(record),
        // A message's own `input`, such as a tool call's, is not a list of messages.
        None if find_value(record, &["role", "call_id"]).is_some() => get_member(record, "messages").filter(is_list),
        None => LIST_FIELDS.iter().find_map(|name| get_member(record, name).filter(is_list)),
    }
}

fn is_list(value: &&Value) -> bool {
    value.is_array() || value.as_str().is_some_and(|text| text.starts_with("[{"))
}

pub(super) fn is_single_message(record: &Value, import: &ImportSettings) -> bool {
    let is_tuple = record.as_array().and_then(|items| items.first()).is_some_and(Value::is_string);
    import.messages.is_none() && (is_tuple || find_message_list(record, import).is_none())
}

/// The conversations in `{"conversations": […]}` or `{"data": […]}`; any other record as it is. With `[import]
/// messages`, the conversations may be under any keys of a record that lacks that path, as in `{"train": […]}`.
pub(super) fn unwrap_records(mut record: Record, import: &ImportSettings) -> Vec<Record> {
    let is_conversation = |item: &Value| item.is_object() && find_message_list(item, import).is_some();
    let is_any_key_wrapper = import.messages.is_some() && !is_conversation(&record.value);
    let mut items = Vec::new();
    for (name, member) in record.value.as_object_mut().into_iter().flatten() {
        let is_wrapper = is_any_key_wrapper || WRAPPER_FIELDS.contains(&name.as_str());
        if is_wrapper && list_items(member).first().is_some_and(is_conversation) {
            match member.take() {
                Value::Array(list) => items.extend(list),
                mut conversation => {
                    conversation["id"] = conversation.get("id").cloned().unwrap_or_else(|| name.as_str().into());
                    items.push(conversation);
                }
            }
        }
    }
    if items.is_empty() {
        return vec![record];
    }
    items.into_iter().map(|value| Record { line: record.line, value }).collect()
}

/// Returns the messages of `record` if they name their conversations and `record` does not. It is then an export of
/// rows, and not one conversation.
pub(super) fn find_wrapped_rows<'v>(record: &'v Value, import: &ImportSettings) -> Option<&'v [Value]> {
    let messages = find_message_list(record, import)?.as_array()?;
    let find_id = |value| read_conversation_id(value, import).ok().flatten();
    let mut ids = messages.iter().filter_map(find_id);
    let first_id = ids.next().filter(|_| find_id(record).is_none())?;
    (import.conversation_id.is_some() || ids.any(|id| id != first_id)).then_some(messages)
}

/// Returns the paths of the expected output, in a record and in its wrappers. Rounding a long number there would make
/// the exact reply score as wrong.
pub(super) fn list_exact_paths(import: &ImportSettings) -> Vec<String> {
    let path = import.expected.as_deref().unwrap_or("expected");
    let mut paths = vec![path.to_owned()];
    paths.extend(WRAPPER_FIELDS.map(|wrapper| format!("{wrapper}.*.{path}")));
    paths
}

pub(super) fn read_complete_conversation(
    Record { line, value: record }: Record,
    import: &ImportSettings,
    default_id: Text,
) -> Result<ImportedConversation, TranscriptError> {
    let messages = find_message_list(&record, import).ok_or_else(|| TranscriptError::MissingMappedField {
        key: "messages",
        path: import.messages.clone().unwrap_or_default(),
        fields: PresentFields::from_record(&record),
    })?;
    let format_trial_id =
        || Some(format!("{}-{}", find_text(&record, &["task_id"])?, find_text(&record, &["trial"])?).into());
    let id = match import.conversation_id {
        Some(_) => read_conversation_id(&record, import)?,
        None => find_text(&record, &["id"]).or_else(|| read_conversation_id(&record, import).ok()?),
    };
    let id = id.or_else(format_trial_id).unwrap_or(default_id);
    let mut call = read_header(&record, import)?;
    if call.previous_response_id.is_some() {
        return Err(TranscriptError::MissingHistory);
    }
    let mut parent_links = ParentLinks::default();
    let messages = decode_json_string(messages);
    for logged in list_items(&messages) {
        let start = call.builder.conversation.messages.len();
        call.builder.push_logged_with_defaults(logged, import, None, call.model.as_ref())?;
        parent_links.add_message(logged, &call.builder.conversation.messages[start..]);
    }
    if import.messages.is_none()
        && let Some(path) = find_second_list(&record, list_items(&messages), import)
    {
        return Err(TranscriptError::SecondMessageList { path });
    }
    if is_reverse_chronological(&call.builder.conversation.messages) {
        return Err(TranscriptError::ReverseChronological { id });
    }
    parent_links.check_branches(&call.builder.conversation.messages)?;
    call.builder.check_speaker_labels()?;
    // A logged request may have its response beside it. Text there may only repeat the last reply.
    if record["choices"][0]["message"].is_object() || record["candidates"][0]["content"].is_object() {
        call.read_response(&record, import)?;
    } else if let Some(response) = find_value(&record, &["response", "output"]).filter(|response| !response.is_string())
    {
        call.read_response(response, import)?;
    } else if call.builder.conversation.messages.last().is_some_and(|last| !last.is_reply()) {
        let is_expected = |name: &&str| import.expected.as_deref().is_some_and(|path| is_same_name(path, name));
        let names: Vec<&str> = REPLY_TEXT_FIELDS.into_iter().filter(|name| !is_expected(name)).collect();
        if let Some(text) = find_value(&record, &names) {
            call.read_response(text, import)?;
        }
    }
    ImportedConversation::from_builder(call.builder, id, line, record)
}

/// Returns the conversation id of `record`, or `None` if it has no field for one. A blank id is an error.
pub(super) fn read_conversation_id(record: &Value, import: &ImportSettings) -> Result<Option<Text>, TranscriptError> {
    if import.is_single_conversation {
        return Ok(None);
    }
    let id = match &import.conversation_id {
        Some(path) => Some(get_field(record, path).ok_or_else(|| TranscriptError::MissingMappedField {
            key: "conversation_id",
            path: path.clone(),
            fields: PresentFields::from_record(record),
        })?),
        None => CONVERSATION_ID_FIELDS
            .iter()
            .find_map(|name| get_member(record, name).filter(|id| !id.is_null() && !is_list(id))),
    };
    match id.map(|id| id.get("id").unwrap_or(id)) {
        Some(id) if is_blank(id) => Err(TranscriptError::BlankConversationId),
        id => Ok(id.map(to_trimmed_text)),
    }
}

/// Returns the name and value of another id in `row`, if its conversation id is a session's. A session may hold several
/// conversations.
pub(super) fn find_id_within_session(row: &Value, import: &ImportSettings) -> Option<(&'static str, Text)> {
    let mut ids = CONVERSATION_ID_FIELDS.into_iter().filter_map(|name| Some((name, find_text(row, &[name])?)));
    ids.next().filter(|(name, _)| {
        *name == "session_id" && import.conversation_id.is_none() && !import.is_single_conversation
    })?;
    ids.next()
}

/// Returns the message in a one-message `row`: the row itself, or its member `message`. `None` if it has no speaker.
pub(super) fn find_row_message<'v>(row: &'v Value, import: &ImportSettings) -> Option<&'v Value> {
    if import.role.is_some() || row.is_array() {
        return Some(row);
    }
    let has_speaker = |message: &&Value| SPEAKER_FIELDS.iter().any(|name| get_member(message, name).is_some());
    get_member(row, "message").filter(has_speaker).or(Some(row).filter(has_speaker))
}

/// Parses the message in a one-message `row`.
pub(super) fn parse_row(
    row: &Value,
    id_fields: &[&str],
    import: &ImportSettings,
) -> Result<ParsedMessage, TranscriptError> {
    let message = find_row_message(row, import).ok_or_else(|| TranscriptError::UnknownRecord {
        fields: PresentFields::from_record(row),
        import_lines: suggest_layout(row),
    })?;
    let mut decoded = Cow::Borrowed(message);
    for (name, cell) in message.as_object().into_iter().flatten() {
        let is_content = match &import.content {
            Some(path) => is_same_name(path, name),
            None => is_listed_name(name, &CONTENT_FIELDS),
        };
        if is_content && let Some(blocks) = decode_block_list(cell) {
            decoded.to_mut()[name.as_str()] = blocks;
        }
    }
    parse_message(&decoded, id_fields, import)
}

/// Reads every field of the conversation except its id and its messages.
pub(super) fn read_header(record: &Value, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
    let read_field = |path: &Option<String>, default_paths: &[&str]| match path {
        Some(path) => get_field(record, path).filter(|value| !is_blank(value)).map(to_trimmed_text),
        None => find_text(record, default_paths),
    };
    let mut call = ModelCall::default();
    call.read_settings(record)?;
    let timesim = find_value(record, &["timesim", "meta.timesim"]).map(TimeSimulation::deserialize);
    let conversation = &mut call.builder.conversation;
    conversation.case = read_field(&import.case, &["case", "task_id"]).unwrap_or_default();
    conversation.persona = read_field(&import.persona, &["persona", "meta.persona", "info.task.instruction"]);
    conversation.expected = read_field(&import.expected, &["expected"]);
    conversation.timesim =
        timesim.transpose().map_err(|error| TranscriptError::InvalidTimeSimulation { cause: error.to_string() })?;
    Ok(call)
}
