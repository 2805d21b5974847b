//! ChatGPT's data export. Each conversation is a tree under `mapping`, and `current_node` ends the branch on screen.

use std::collections::HashSet;

use forkcast_config::{ImportSettings, InputError, Record};
use forkcast_core::Text;
use serde_json::{Map, Value, json};

use crate::{
    TranscriptError,
    read::{
        SkipReason,
        dialect::ConversationBuilder,
        fields::{find_text, find_timestamp, find_value, get_str, list_items},
        importer::{FileSample, ImportedConversation, ImportedStream, Importer, read_each_record},
        input::InputFile,
    },
};

pub(in crate::read) struct ChatGptImporter;

impl Importer for ChatGptImporter {
    fn get_name(&self) -> &'static str {
        "chatgpt"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        sample.has_fields(&["mapping", "current_node"]) || sample.has_fields(&["mapping", "title"])
    }

    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        read_each_record(input, import, read_tree)
    }
}

fn read_tree(
    record: Record,
    default_id: Text,
    import: &ImportSettings,
) -> Result<ImportedConversation, TranscriptError> {
    let nodes = record.value["mapping"].as_object();
    let nodes = nodes.ok_or(TranscriptError::WrongFormat { format: "chatgpt", field: "mapping" })?;
    let messages = list_current_branch(nodes, get_str(&record.value, "current_node"))?;
    let mut builder = ConversationBuilder::default();
    let message_count = nodes.values().filter(|node| node["message"].is_object()).count();
    builder.skipped.add_count(SkipReason::AbandonedBranch, message_count - messages.len());
    for message in messages {
        let Some(converted) = convert_message(message) else {
            builder.skipped.add_count(SkipReason::Metadata, 1);
            continue;
        };
        let model = find_text(message, &["metadata.model_slug"]);
        builder.push_logged_with_defaults(
            &converted,
            import,
            find_timestamp(message, &["create_time"]),
            model.as_ref(),
        )?;
    }
    let id = find_text(&record.value, &["conversation_id", "id"]).unwrap_or(default_id);
    ImportedConversation::from_builder(builder, id, record.line, record.value)
}

/// Returns the messages from the root to `current_node`, or to the only leaf if that is empty.
fn list_current_branch<'v>(
    nodes: &'v Map<String, Value>,
    current_node: &'v str,
) -> Result<Vec<&'v Value>, TranscriptError> {
    let parents: HashSet<&str> = nodes.values().map(|node| get_str(node, "parent")).collect();
    let leaves: Vec<&str> = nodes.keys().map(String::as_str).filter(|id| !parents.contains(id)).collect();
    let mut id = match (current_node, &leaves[..]) {
        ("", [leaf]) => *leaf,
        ("", _) => return Err(TranscriptError::WrongFormat { format: "chatgpt", field: "current_node" }),
        _ => current_node,
    };
    let mut visited = HashSet::new();
    let mut messages = Vec::new();
    while !id.is_empty() {
        let node = nodes.get(id).filter(|_| visited.insert(id));
        let node = node.ok_or_else(|| TranscriptError::MissingParent { id: id.into() })?;
        messages.extend(Some(&node["message"]).filter(|message| message.is_object()));
        id = get_str(node, "parent");
    }
    messages.reverse();
    Ok(messages)
}

/// Converts `message` to a chat message. Returns `None` for the empty messages and memory that the app inserts.
fn convert_message(message: &Value) -> Option<Value> {
    let content = &message["content"];
    let role = get_str(&message["author"], "role");
    let blocks: Vec<Value> = match get_str(content, "content_type") {
        "model_editable_context" => return None,
        "thoughts" | "reasoning_recap" => return Some(json!({"type": "reasoning"})),
        "user_editable_context" => {
            let texts: Vec<_> =
                ["user_profile", "user_instructions"].iter().filter_map(|name| content.get(name)).collect();
            return Some(json!({"role": "system", "content": texts}));
        }
        _ if content["parts"].is_array() => list_items(&content["parts"]).iter().filter_map(convert_part).collect(),
        _ if content["text"].is_string() || content["result"].is_string() => {
            find_value(content, &["text", "result"]).and_then(convert_part).into_iter().collect()
        }
        kind => vec![json!({"type": kind})],
    };
    let recipient = get_str(message, "recipient");
    if role == "assistant" && !["", "all"].contains(&recipient) {
        let input: String = blocks.iter().map(|block| get_str(block, "text")).collect();
        return Some(json!({"type": "custom_tool_call", "name": recipient.replace('.', "_"), "input": input}));
    }
    let converted = json!({"id": message["id"], "role": role, "name": message["author"]["name"], "content": blocks,
        "is_injected": message["metadata"]["is_visually_hidden_from_conversation"]});
    (!blocks.is_empty()).then_some(converted)
}

fn convert_part(part: &Value) -> Option<Value> {
    let kind = get_str(part, "content_type");
    match part.as_str().or(part["text"].as_str()) {
        Some("") => None,
        Some(text) => Some(json!({"type": "text", "text": text})),
        None if kind.starts_with("image") => Some(json!({"type": "image", "source": part["asset_pointer"]})),
        None if kind.contains("audio") => Some(json!({"type": "audio"})),
        None => Some(json!({"type": kind})),
    }
}
