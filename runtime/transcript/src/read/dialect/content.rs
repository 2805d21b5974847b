//! A message's content blocks, in the forms of OpenAI, Anthropic, Gemini, Bedrock, LangChain and OpenTelemetry.

use forkcast_config::{ImportSettings, to_plain_text};
use forkcast_core::{Image, ImageSource, Text, ToolCall, ToolResult};
use serde_json::{Value, json};

use super::ui_tool::{find_ui_tool_name, read_ui_tool_part};
use crate::{
    TranscriptError,
    read::{
        SkipCounts, SkipReason,
        fields::{
            decode_json_string, find_text, find_value, get_str, has_true_flag, is_listed_name, list_items,
            to_trimmed_text,
        },
    },
};

const TEXT_TYPES: [&str; 4] = ["text", "input_text", "output_text", "refusal"];
const REASONING_TYPES: [&str; 5] =
    ["thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content"];
#[rustfmt::skip]
const CALL_TYPES: [&str; 6] =
    ["tool_use", "tool_call", "function_call", "server_tool_use", "server_tool_call", "mcp_tool_use"];
#[rustfmt::skip]
const RESULT_TYPES: [&str; 5] =
    ["tool_result", "tool_call_response", "function_response", "function_call_output", "server_tool_call_response"];
#[rustfmt::skip]
const MEDIA_TYPES: [&str; 19] = [
    "image", "image_url", "input_image", "image_file", "audio", "audio_url", "input_audio", "video", "video_url",
    "file", "input_file", "document", "document_url", "inline_data", "file_data", "uri", "blob", "binary", "media",
];
/// Markers that carry nothing that a model reads.
const MARKER_TYPES: [&str; 3] = ["cache_point", "step_start", "thought_signature"];

/// One part of a message.
pub(super) enum Block {
    Text(Text),
    Image(Image),
    Call(ToolCall),
    Result(ToolResult),
}

/// Parses `content`: a string, one block or a list of blocks. An unknown block is an error.
pub(super) fn read_blocks(
    content: &Value,
    import: &ImportSettings,
    skipped: &mut SkipCounts,
) -> Result<Vec<Block>, TranscriptError> {
    let mut blocks = Vec::new();
    // Adjacent UI tool parts are parallel calls, so their results follow the last of them.
    let mut ui_results = Vec::new();
    for block in list_items(content) {
        let ui_tool_name = find_ui_tool_name(block);
        if ui_tool_name.is_none() {
            blocks.append(&mut ui_results);
        }
        if !block.is_object() && !block.is_array() {
            blocks.push(Block::Text(to_plain_text(block)));
            continue;
        }
        let (kind, body) = split_block(block);
        if import.skip_blocks.iter().any(|name| name.eq_ignore_ascii_case(kind)) {
            skipped.add_count(SkipReason::SkippedBySetting, 1);
        } else if ui_tool_name.is_some() && block["state"] == "input-streaming" {
            // The arguments are incomplete, and the SDK does not send such a call to the model.
            skipped.add_count(SkipReason::Metadata, 1);
        } else if let Some(name) = ui_tool_name {
            let (call, result) = read_ui_tool_part(block, name);
            blocks.push(Block::Call(call));
            ui_results.extend(result.map(Block::Result));
        } else if is_listed_name(kind, &REASONING_TYPES) || block["thought"] == true {
            skipped.add_count(SkipReason::Reasoning, 1);
        } else if block["visible"] == false || get_str(block, "kind").ends_with("-delta") {
            // Pydantic AI logs changes of its own state as text that the model is not sent.
            skipped.add_count(SkipReason::Metadata, 1);
        } else if is_listed_name(kind, &TEXT_TYPES) {
            blocks.push(Block::Text(read_block_text(block)?));
        } else if is_listed_name(kind, &CALL_TYPES) {
            let call = read_call(body)?;
            // Inspect keeps the result of a provider's own tool in the call's block.
            let result =
                find_value(body, &["result"]).map(|_| ToolResult { call_id: call.id.clone(), ..read_result(body) });
            blocks.push(Block::Call(call));
            blocks.extend(result.map(Block::Result));
        } else if is_listed_name(kind, &RESULT_TYPES) || kind.ends_with("_tool_result") {
            blocks.push(Block::Result(read_result(body)));
        } else if is_listed_name(kind, &MEDIA_TYPES) {
            blocks.push(read_media(kind, body, skipped));
        } else if !is_listed_name(kind, &MARKER_TYPES) {
            return Err(TranscriptError::UnknownBlock { kind: kind.chars().take(100).collect() });
        }
    }
    blocks.append(&mut ui_results);
    Ok(blocks)
}

/// Parses `cell` if it is the JSON text of a list of content blocks, as a database's export writes one.
pub(in crate::read) fn decode_block_list(cell: &Value) -> Option<Value> {
    cell.as_str().filter(|text| text.starts_with('['))?;
    let decoded = decode_json_string(cell).into_owned();
    let is_known_block = |block: &Value| {
        let kind = split_block(block).0;
        let has_one_key = block.as_object().is_some_and(|fields| fields.len() == 1);
        let is_text = is_listed_name(kind, &TEXT_TYPES) && block["text"].is_string();
        let other_types = [&CALL_TYPES[..], &RESULT_TYPES, &REASONING_TYPES];
        (has_one_key || block["type"].is_string())
            && (is_text
                || find_ui_tool_name(block).is_some()
                || other_types.iter().any(|types| is_listed_name(kind, types)))
    };
    let has_blocks = decoded.as_array()?.iter().any(is_known_block);
    has_blocks.then_some(decoded)
}

/// Returns a block's type and its fields. Gemini and Bedrock have no `type`, and name it by a key.
fn split_block(block: &Value) -> (&str, &Value) {
    if let Some(kind) = block["type"].as_str() {
        return (kind, block);
    }
    let members = || block.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let content_types = [&CALL_TYPES[..], &RESULT_TYPES, &MEDIA_TYPES, &TEXT_TYPES, &REASONING_TYPES];
    let known = content_types.iter().find_map(|types| members().find(|(key, _)| is_listed_name(key, types)));
    let other = || members().find(|(key, _)| !is_listed_name(key, &MARKER_TYPES)).or_else(|| members().next());
    known.or_else(other).map_or(("[]", block), |(key, body)| (key, body))
}

fn read_block_text(block: &Value) -> Result<Text, TranscriptError> {
    let text = ["text", "content", "refusal"].iter().map(|name| &block[name]).find(|text| !text.is_null());
    let text = text.ok_or(TranscriptError::ContentNotCaptured)?;
    // OpenAI's Assistants API nests the string.
    Ok(to_plain_text(text.get("value").unwrap_or(text)))
}

fn read_media(kind: &str, body: &Value, skipped: &mut SkipCounts) -> Block {
    let type_fields = ["media_type", "mime_type", "source.media_type"];
    let media_type = find_text(body, &type_fields).or_else(|| {
        find_text(body, &["format"]).filter(|_| kind == "image").map(|format| format!("image/{format}").into())
    });
    let modality = media_type.as_deref().and_then(|media_type| media_type.split('/').next());
    let modality = body["modality"].as_str().or(modality).filter(|word| ["image", "audio", "video"].contains(word));
    let name = modality.unwrap_or(kind.trim_start_matches("input_").trim_end_matches("_url").trim_end_matches("-url"));
    match read_image(body, media_type.clone()).filter(|_| name == "image") {
        Some(image) => Block::Image(image),
        None => {
            skipped.add_count(SkipReason::Attachment, 1);
            Block::Text(format!("[{name}]").into())
        }
    }
}

/// Returns the image in `body`, unless only a file's name or id was logged.
fn read_image(body: &Value, media_type: Option<Text>) -> Option<Image> {
    let find_string = |paths: &[&str]| paths.iter().find_map(|path| find_value(body, &[path])?.as_str());
    let url = find_string(&[
        "image_url.url",
        "image_url",
        "source.url",
        "source.path",
        "url",
        "uri",
        "image.url",
        "image",
        "file_uri",
    ]);
    if let Some(url) =
        url.filter(|url| ["data:image/", "https://", "http://"].iter().any(|start| url.starts_with(start)))
    {
        return Some(Image::from_url(url));
    }
    let data = find_string(&["source.data", "source.bytes", "data", "base64", "content"])?;
    let is_base64 = data.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    is_base64.then_some(Image { media_type: media_type?, source: ImageSource::Base64(data.into()) })
}

/// Returns `content` as text, for a system prompt or a stream's payload. An image becomes the mark `[image]`.
pub(crate) fn read_plain_text(content: &Value) -> Result<Text, TranscriptError> {
    let content = content.get("parts").unwrap_or(content);
    let blocks = read_blocks(content, &ImportSettings::default(), &mut SkipCounts::default())?;
    let texts = blocks.into_iter().filter_map(|block| match block {
        Block::Text(text) => Some(text),
        Block::Image(_) => Some("[image]".into()),
        Block::Call(_) | Block::Result(_) => None,
    });
    Ok(join_texts(texts.collect()))
}

/// Joins `texts` with newlines, leaving out empty ones.
pub(super) fn join_texts(mut texts: Vec<Text>) -> Text {
    texts.retain(|text| !text.is_empty());
    if texts.len() == 1 { texts.remove(0) } else { texts.join("\n").into() }
}

pub(super) fn read_call(call: &Value) -> Result<ToolCall, TranscriptError> {
    let function = find_value(call, &["function", "custom"]).filter(|function| function.is_object()).unwrap_or(call);
    let arguments = match find_value(function, &["arguments", "input", "args", "parameters", "action", "operation"]) {
        // A custom tool takes free text, and providers accept only an object as a function's arguments.
        Some(text) if get_str(call, "type").starts_with("custom") => json!({"input": text}).to_string().into(),
        Some(arguments) => to_trimmed_text(arguments),
        None => "{}".into(),
    };
    let builtin_name =
        || get_str(call, "type").strip_suffix("_call").filter(|name| !["function", "tool"].contains(name));
    let name = find_text(function, &["name", "function", "function_name", "tool_name"]);
    Ok(ToolCall {
        id: find_text(call, &["call_id", "tool_call_id", "tool_use_id", "id"]).unwrap_or_default(),
        name: name.or_else(|| builtin_name().map(Text::from)).ok_or(TranscriptError::MissingToolName)?,
        arguments,
    })
}

/// Parses a result block, whose `id` is its call's.
fn read_result(block: &Value) -> ToolResult {
    let mut result = read_result_fields(block, find_value(block, &["content", "response", "result", "output"]));
    if result.call_id.is_empty() {
        result.call_id = find_text(block, &["id"]).unwrap_or_default();
    }
    result
}

/// Parses the result `content`, with the call's id and name from `fields`.
pub(super) fn read_result_fields(fields: &Value, content: Option<&Value>) -> ToolResult {
    let error_message = find_text(fields, &["error.message"]);
    let text = content.map(read_result_text).filter(|text| !text.is_empty());
    ToolResult {
        call_id: find_text(fields, &["tool_call_id", "tool_use_id", "call_id", "tool_call_ids.0"]).unwrap_or_default(),
        name: find_text(fields, &["name", "tool_name", "function"]).unwrap_or_default(),
        is_error: has_true_flag(fields, "is_error")
            || fields["status"] == "error"
            || get_str(&fields["output"], "type").starts_with("error-")
            || error_message.is_some(),
        text: error_message.or(text).unwrap_or_default(),
    }
}

/// Returns a tool's output as text. Anything but text and media blocks is the tool's own data, and stays JSON.
pub(in crate::read) fn read_result_text(content: &Value) -> Text {
    // Microsoft's Agent Framework logs its own wrapper around the output.
    if content.as_str().is_some_and(|text| text.starts_with(r#"{"type": "function_result""#))
        && let Some(result) = decode_json_string(content).get("result")
    {
        return to_plain_text(result);
    }
    // So does the Vercel AI SDK.
    if content.as_object().is_some_and(|fields| fields.len() == 2)
        && ["text", "json", "error-text", "error-json"].contains(&get_str(content, "type"))
        && let Some(value) = content.get("value")
    {
        return to_plain_text(value);
    }
    let texts: Option<Vec<Text>> =
        list_items(content).iter().map(|block| read_result_block(block, content.is_array())).collect();
    texts.filter(|texts| !texts.is_empty()).map_or_else(|| to_plain_text(content), join_texts)
}

fn read_result_block(block: &Value, is_in_list: bool) -> Option<Text> {
    let is_bedrock_block = is_in_list && block.as_object().is_some_and(|fields| fields.len() == 1);
    if is_bedrock_block && let Some(value) = block.get("text").or(block.get("json")) {
        return Some(to_plain_text(value));
    }
    let kind = if is_bedrock_block { split_block(block).0 } else { block["type"].as_str()? };
    if is_listed_name(kind, &TEXT_TYPES) {
        return block["text"].as_str().or(block["content"].as_str()).map(Text::from);
    }
    let has_data = find_value(block, &["source", "image_url", "data", "image"]).is_some();
    (kind.contains("image") && has_data).then(|| "[image]".into())
}
