//! One logged message: a chat message of any provider, a Responses item, a LangChain message, or a row.

use std::borrow::Cow;

use forkcast_config::{ImportSettings, get_field, parse_json, to_plain_text};
use forkcast_core::{AssistantMessage, Message, Text, ToolCall, ToolResult};
use serde_json::{Value, json};

use super::{
    content::{Block, join_texts, read_blocks, read_call, read_result_fields},
    speaker::{ResolvedSpeaker, SPEAKER_FIELDS, Speaker, SpeakerLabel, resolve_speaker},
};
use crate::{
    ConversationEntry, PresentFields, TranscriptError,
    read::{
        SkipCounts, SkipReason,
        fields::{find_text, find_value, get_member, get_str, has_true_flag, is_blank, is_listed_name, list_items},
    },
    time::parse_timestamp,
};

#[rustfmt::skip]
pub(in crate::read) const CONTENT_FIELDS: [&str; 11] = [
    "parts", "content", "text", "value", "message", "utterance", "body", "output",
    "message_body", "message_text", "message_content",
];
#[rustfmt::skip]
const TIME_FIELDS: [&str; 5] =
    ["timestamp", "simulated_timestamp", "timing_metadata.simulated_timestamp", "created_at", "time"];
const TOUCHPOINT_FIELDS: [&str; 2] = ["touchpoint", "activity"];
const PRIVATE_FIELDS: [&str; 4] = ["private", "is_private", "internal", "is_internal"];
const CALL_FIELDS: [&str; 4] =
    ["tool_calls", "function_call", "additional_kwargs.tool_calls", "additional_kwargs.function_call"];
/// Fields that hold calls in a form that is not read. Ignoring them would drop the calls.
const UNKNOWN_CALL_FIELDS: [&str; 5] = ["tool_invocations", "tool_call", "function_calls", "tool_uses", "tool_use"];
/// Fields in which a log of one exchange a row keeps the bot's reply beside the user's text.
const INLINE_REPLY_FIELDS: [&str; 6] =
    ["response", "reply", "answer", "bot_response", "assistant_response", "ai_response"];
/// Fields that describe one message, so that none can be a conversation's id.
#[rustfmt::skip]
const MESSAGE_FIELDS: [&str; 34] = [
    "message_id", "model", "name", "tool_name", "tool_call_id", "tool_call_ids", "tool_use_id", "call_id", "arguments",
    "input", "is_error", "status", "refusal", "tool_source", "public", "message_type", "direction", "index", "turn",
    "turn_index", "turn_number", "sequence", "seq", "position", "step", "tokens", "finish_reason", "stop_reason", "phase",
    "encrypted_content", "reasoning_content", "thought", "sentiment", "is_injected",
];

/// Responses items that call a tool of the program's own.
#[rustfmt::skip]
const CALL_ITEMS: [&str; 7] = [
    "function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call", "computer_call", "mcp_call",
];
#[rustfmt::skip]
const HOSTED_ITEMS: [&str; 8] = [
    "web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_list_tools",
    "hosted_tool_call", "tool_search_call", "tool_search_output",
];

/// What one logged message adds to its conversation.
#[derive(Default)]
pub(in crate::read) struct ParsedMessage {
    /// `None` if the message is left out.
    pub speaker: Option<Speaker>,
    pub label: Option<SpeakerLabel>,
    pub system: Option<Text>,
    /// Several if the message holds images or tool results.
    pub entries: Vec<ConversationEntry>,
    /// Whether this is a Responses item, whose call belongs to the same model turn as the item before it.
    pub continues_turn: bool,
    pub skipped: SkipCounts,
}

/// Whether the field `name` of a message has a known meaning.
pub(in crate::read) fn is_explained_field(name: &str) -> bool {
    [
        &SPEAKER_FIELDS[..],
        &CONTENT_FIELDS,
        &TIME_FIELDS,
        &TOUCHPOINT_FIELDS,
        &PRIVATE_FIELDS,
        &CALL_FIELDS,
        &MESSAGE_FIELDS,
    ]
    .iter()
    .any(|names| is_listed_name(name, names))
}

/// Parses one logged message. `id_fields` is a parameter because, in a one-message row, `id` may be the conversation's.
pub(in crate::read) fn parse_message(
    logged: &Value,
    id_fields: &[&str],
    import: &ImportSettings,
) -> Result<ParsedMessage, TranscriptError> {
    let is_mapped = import.role.is_some() || import.content.is_some();
    let logged = if is_mapped { Cow::Borrowed(logged) } else { unwrap_message(logged) };
    let mut parsed = ParsedMessage::default();
    if is_private(&logged) {
        parsed.skipped.add_count(SkipReason::PrivateNote, 1);
        return Ok(parsed);
    }
    let item_messages = if is_mapped { None } else { read_item(&logged, &mut parsed)? };
    let messages = match item_messages {
        Some(messages) => messages,
        None => read_chat_message(&logged, import, &mut parsed)?,
    };
    if messages.is_empty() {
        return Ok(parsed);
    }
    let time = match &import.timestamp {
        Some(path) => get_field(&logged, path).filter(|time| !is_blank(time)),
        None => find_value(&logged, &TIME_FIELDS),
    };
    let timestamp = time.map(parse_timestamp).transpose()?;
    for message in messages {
        let is_reply = matches!(message, Message::Assistant(_));
        let model = is_reply.then(|| find_text(&logged, &["model", "response_metadata.model_name"])).flatten();
        let is_injected =
            matches!(message, Message::User(_) | Message::Image(_)) && has_true_flag(&logged, "is_injected");
        parsed.entries.push(ConversationEntry { timestamp, model, is_injected, ..ConversationEntry::new("", message) });
    }
    if let Some(last) = parsed.entries.last_mut() {
        last.id = find_text(&logged, id_fields).unwrap_or_default();
        last.touchpoint = find_text(&logged, &TOUCHPOINT_FIELDS);
        last.tool_source = match find_value(&logged, &["tool_source", "meta.tool_source", "rag_datasources"]) {
            Some(Value::Array(names)) if names.is_empty() => None,
            Some(Value::Array(names)) => Some(names.iter().map(to_plain_text).collect::<Vec<_>>().join(",").into()),
            name => name.map(to_plain_text),
        };
    }
    Ok(parsed)
}

/// Converts LangChain's serialized forms, and a `[role, content]` pair, to an object with the role beside the content.
fn unwrap_message(logged: &Value) -> Cow<'_, Value> {
    if let Some([role @ Value::String(_), content]) = logged.as_array().map(Vec::as_slice) {
        return Cow::Owned(json!({"role": role, "content": content}));
    }
    let (fields, role) = if logged["lc"].is_number() && logged["kwargs"].is_object() {
        let class = list_items(&logged["id"]).last().and_then(Value::as_str).unwrap_or_default();
        (&logged["kwargs"], class.trim_end_matches("Chunk").trim_end_matches("Message"))
    } else if logged["data"].get("content").is_some() && find_value(logged, &CONTENT_FIELDS).is_none() {
        (&logged["data"], logged["role"].as_str().unwrap_or(get_str(logged, "type")))
    } else {
        return Cow::Borrowed(logged);
    };
    let mut message = fields.clone();
    if message["role"].is_null() {
        message["role"] = role.into();
    }
    Cow::Owned(message)
}

/// Whether a help desk marks `logged` as a note that the customer never saw.
fn is_private(logged: &Value) -> bool {
    let has_value = |names: &[&str], words: &[&str]| {
        let mut values = names.iter().filter_map(|name| find_text(logged, &[name]));
        values.any(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    };
    PRIVATE_FIELDS.iter().any(|name| has_true_flag(logged, name))
        || has_value(&["public", "is_public"], &["false", "f", "no", "0"])
        || has_value(&["part_type", "message_type", "visibility"], &["note", "private", "internal"])
}

/// Reads a Responses item that is not a message. Returns `None` if `logged` is no such item.
fn read_item(logged: &Value, parsed: &mut ParsedMessage) -> Result<Option<Vec<Message>>, TranscriptError> {
    let kind = get_str(logged, "type");
    if kind == "reasoning" || HOSTED_ITEMS.contains(&kind) {
        let reason = if kind == "reasoning" { SkipReason::Reasoning } else { SkipReason::HostedToolCall };
        parsed.skipped.add_count(reason, 1);
        return Ok(Some(Vec::new()));
    }
    if kind.ends_with("_call_output") || kind == "function_call_result" {
        parsed.speaker = Some(Speaker::ToolResult);
        return Ok(Some(vec![Message::Tool(read_result_fields(logged, find_value(logged, &CONTENT_FIELDS)))]));
    }
    if !CALL_ITEMS.contains(&kind) || find_value(logged, &["name", "call_id"]).is_none() {
        return Ok(None);
    }
    let call = read_call(logged)?;
    let output = find_value(logged, &["output"]);
    let result = output.map(|_| ToolResult { call_id: call.id.clone(), ..read_result_fields(logged, output) });
    parsed.speaker = Some(Speaker::ToolCall);
    parsed.continues_turn = true;
    Ok(Some(std::iter::once(build_reply(Vec::new(), vec![call])).chain(result.map(Message::Tool)).collect()))
}

fn read_chat_message(
    logged: &Value,
    import: &ImportSettings,
    parsed: &mut ParsedMessage,
) -> Result<Vec<Message>, TranscriptError> {
    let ResolvedSpeaker { speaker, label } = resolve_speaker(logged, import)?;
    parsed.speaker = speaker;
    parsed.label = label;
    let Some(speaker) = speaker else {
        parsed.skipped.add_count(SkipReason::SkippedBySetting, 1);
        return Ok(Vec::new());
    };
    if speaker == Speaker::User && import.content.is_none() {
        for field in INLINE_REPLY_FIELDS {
            let is_expected = import.expected.as_deref().is_some_and(|path| is_listed_name(path, &[field]));
            if !is_expected && find_value(logged, &[field]).is_some_and(Value::is_string) {
                return Err(TranscriptError::ReplyInUserMessage { field });
            }
        }
    }
    let calls = if speaker == Speaker::Bot { read_listed_calls(logged)? } else { Vec::new() };
    let content = match find_content(logged, import) {
        Ok(content) => content,
        Err(_) if !calls.is_empty() || speaker == Speaker::ToolCall => &Value::Null,
        Err(error) => return Err(error),
    };
    if speaker == Speaker::ToolCall {
        let calls = if is_blank(content) { vec![read_call(logged)?] } else { parse_call_list(content)? };
        return Ok(vec![build_reply(Vec::new(), calls)]);
    }
    if speaker == Speaker::ToolResult && !has_result_blocks(content) {
        return Ok(vec![Message::Tool(read_result_fields(logged, Some(content)))]);
    }
    let mut blocks = read_blocks(content, import, &mut parsed.skipped)?;
    for _ in get_member(logged, "attachments").and_then(Value::as_array).into_iter().flatten() {
        parsed.skipped.add_count(SkipReason::Attachment, 1);
        blocks.push(Block::Text("[attachment]".into()));
    }
    // LangChain logs a model's calls both as blocks and in `tool_calls`.
    let is_in_blocks =
        |call: &ToolCall| blocks.iter().any(|block| matches!(block, Block::Call(other) if other.id == call.id));
    let calls: Vec<_> = calls.into_iter().filter(|call| !is_in_blocks(call)).map(Block::Call).collect();
    blocks.extend(calls);
    if speaker == Speaker::Bot {
        blocks.extend(read_inline_results(logged)?);
        return Ok(convert_reply_blocks(blocks, &mut parsed.skipped));
    }
    let messages = convert_user_blocks(blocks)?;
    if speaker == Speaker::System {
        parsed.system = Some(join_texts(messages.iter().map(|message| message.get_text().clone()).collect()));
        return Ok(Vec::new());
    }
    Ok(messages)
}

/// Returns the content of `logged`. It is an error if no field could hold it, but the content may be null or blank.
fn find_content<'v>(logged: &'v Value, import: &ImportSettings) -> Result<&'v Value, TranscriptError> {
    let fields = || PresentFields::from_record(logged);
    if let Some(path) = &import.content {
        let error = || TranscriptError::MissingMappedField { key: "content", path: path.clone(), fields: fields() };
        return get_field(logged, path).or_else(|| get_member(logged, path)).ok_or_else(error);
    }
    let content = find_value(logged, &CONTENT_FIELDS).or_else(|| find_value(logged, &["refusal"]));
    let content = content.or_else(|| CONTENT_FIELDS.iter().find_map(|name| get_member(logged, name)));
    content.ok_or_else(|| TranscriptError::MissingContent(fields()))
}

/// Whether the content of a tool's message is a list of results, and not the output of one.
fn has_result_blocks(content: &Value) -> bool {
    content.as_array().into_iter().flatten().any(|block| {
        is_listed_name(get_str(block, "type"), &["tool_call_response", "tool_result"])
            || find_value(block, &["function_response", "tool_result"]).is_some_and(Value::is_object)
    })
}

fn read_listed_calls(logged: &Value) -> Result<Vec<ToolCall>, TranscriptError> {
    let find_non_empty = |name: &&str| find_value(logged, &[name]).filter(|calls| !list_items(calls).is_empty());
    if let Some(calls) = CALL_FIELDS.iter().find_map(find_non_empty) {
        return parse_call_list(calls);
    }
    // A table has a column for each field of a call.
    if let Some(name) = find_value(logged, &["tool_name"])
        && let Some(arguments) = find_value(logged, &["arguments", "args", "input", "tool_input", "tool_args"])
    {
        let id = find_value(logged, &["tool_call_id", "call_id"]);
        return Ok(vec![read_call(&json!({"id": id, "name": name, "arguments": arguments}))?]);
    }
    match UNKNOWN_CALL_FIELDS.iter().find(|name| find_non_empty(name).is_some()) {
        Some(name) => Err(TranscriptError::UnknownToolField { field: (*name).into() }),
        None => Ok(Vec::new()),
    }
}

/// Returns the results that the `tool_calls` of `logged` hold beside their arguments.
fn read_inline_results(logged: &Value) -> Result<Vec<Block>, TranscriptError> {
    let mut results = Vec::new();
    for call in get_member(logged, "tool_calls").and_then(Value::as_array).into_iter().flatten() {
        let Some(output) = find_value(call, &["result", "output"]) else { continue };
        let ToolCall { id, name, .. } = read_call(call)?;
        results.push(Block::Result(ToolResult { call_id: id, name, ..read_result_fields(call, Some(output)) }));
    }
    Ok(results)
}

/// Parses one call or a list of calls, which a CSV cell or ShareGPT holds as JSON text.
fn parse_call_list(value: &Value) -> Result<Vec<ToolCall>, TranscriptError> {
    let parsed = value.as_str().map(parse_json).transpose().map_err(TranscriptError::ToolCallJson)?;
    list_items(parsed.as_ref().unwrap_or(value)).iter().map(read_call).collect()
}

fn build_reply(texts: Vec<Text>, tool_calls: Vec<ToolCall>) -> Message {
    Message::Assistant(AssistantMessage { text: join_texts(texts), tool_calls, ..AssistantMessage::default() })
}

/// Converts a reply to messages. A result within it, from a tool that the provider ran, splits it in two.
fn convert_reply_blocks(blocks: Vec<Block>, skipped: &mut SkipCounts) -> Vec<Message> {
    let is_only_skipped_blocks = blocks.is_empty() && !skipped.0.is_empty();
    let mut messages = Vec::new();
    let mut texts = Vec::new();
    let mut calls = Vec::new();
    for block in blocks {
        match block {
            Block::Text(text) => texts.push(text),
            Block::Image(_) => {
                skipped.add_count(SkipReason::Attachment, 1);
                texts.push("[image]".into());
            }
            Block::Call(call) => calls.push(call),
            Block::Result(result) => {
                if !calls.is_empty() {
                    messages.push(build_reply(std::mem::take(&mut texts), std::mem::take(&mut calls)));
                }
                messages.push(Message::Tool(result));
            }
        }
    }
    if !texts.is_empty() || !calls.is_empty() || (messages.is_empty() && !is_only_skipped_blocks) {
        messages.push(build_reply(texts, calls));
    }
    messages
}

/// Converts a user's message to its results, then its images, then its text, so that a fork after the text has all.
fn convert_user_blocks(blocks: Vec<Block>) -> Result<Vec<Message>, TranscriptError> {
    let mut messages = Vec::new();
    let mut images = Vec::new();
    let mut texts = Vec::new();
    for block in blocks {
        match block {
            Block::Text(text) => texts.push(text),
            Block::Image(image) => images.push(Message::Image(image)),
            Block::Result(result) => messages.push(Message::Tool(result)),
            Block::Call(_) => return Err(TranscriptError::UnknownBlock { kind: "tool_use".into() }),
        }
    }
    messages.append(&mut images);
    let text = join_texts(texts);
    if messages.is_empty() || !text.is_empty() {
        messages.push(Message::User(text));
    }
    Ok(messages)
}
