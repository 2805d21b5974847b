//! `[import]`: how the records of a transcript map to conversations.

use std::{collections::BTreeMap, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    fold_text, to_plain_text,
    toml_item::{Result, TomlItem},
};

/// [Field paths](crate::get_field) into a transcript's records, for formats that do not imply them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportSettings {
    pub case: Option<String>,
    pub persona: Option<String>,
    pub expected: Option<String>,
    /// Set by `--truth`: the known label of each conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truth: Option<String>,
    /// The name of the input format. `None` means that it is recognised from the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The list of messages in a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<String>,
    /// Set by `conversation_id = false`: all the rows of a file are one conversation.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_single_conversation: bool,
    /// The speaker, in a message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The text, in a message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// The time, in a message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
    /// The role of each speaker, keyed by its label after [`fold_text`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub roles: BTreeMap<String, ImportRole>,
    /// The types of content block to leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip_blocks: Vec<String>,
    /// The conditions of `--where`, all of which must hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<FieldFilter>,
    /// The exact id of `--conversation`. It applies after repeated ids are renamed and tools are inferred.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selected_id: Option<String>,
}

/// What `[import] roles` maps a speaker to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportRole {
    System,
    User,
    Assistant,
    Tool,
    /// The speaker's messages are left out.
    Skip,
}

/// The condition `--where FIELD=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldFilter {
    pub path: String,
    pub value: String,
}

/// The value of `--where` has no `=`, or nothing before it.
#[derive(Debug, thiserror::Error)]
#[error("expected FIELD=VALUE, such as reward=0; `=` is the only operator")]
pub struct FieldFilterError;

impl ImportSettings {
    /// Whether any key describes the layout of the messages, which only the generic format reads.
    pub fn has_layout(&self) -> bool {
        self.is_single_conversation
            || [&self.messages, &self.conversation_id, &self.role, &self.content].iter().any(|path| path.is_some())
    }

    /// Returns the paths that are looked up in a conversation's record, in every format.
    pub fn list_record_paths(&self) -> Vec<&str> {
        let named = [&self.case, &self.persona, &self.truth, &self.expected].into_iter().flatten();
        named.chain(self.filters.iter().map(|filter| &filter.path)).map(String::as_str).collect()
    }
}

impl FieldFilter {
    /// Whether `field`, or an item of it if it is a list, equals the filter's value. Text is compared regardless of
    /// letter case, and `0` equals `0.0`.
    pub fn matches_value(&self, field: &Value) -> bool {
        if let Value::Array(items) = field {
            return items.iter().any(|item| self.matches_value(item));
        }
        let text = to_plain_text(field);
        // Integers are compared as text, because ids such as `007` or those above 2^53 would collide as floats.
        let has_fraction = text.contains('.') || self.value.contains('.');
        let numbers = text.trim().parse::<f64>().ok().zip(self.value.parse::<f64>().ok());
        fold_text(&text) == fold_text(&self.value) || (has_fraction && numbers.is_some_and(|(a, b)| a == b))
    }
}

impl FromStr for FieldFilter {
    type Err = FieldFilterError;

    fn from_str(text: &str) -> std::result::Result<Self, FieldFilterError> {
        let (path, value) = text.split_once('=').ok_or(FieldFilterError)?;
        if path.trim().is_empty() || path.ends_with(['!', '<', '>']) || value.starts_with('=') {
            return Err(FieldFilterError);
        }
        Ok(Self { path: path.trim().into(), value: value.trim().into() })
    }
}

pub(super) fn read_import(table: TomlItem) -> Result<ImportSettings> {
    #[rustfmt::skip]
    let [case, persona, expected, format, messages, conversation_id, role, content, timestamp, roles, skip_blocks] =
        table.read_fields([
            "case", "persona", "expected", "format", "messages", "conversation_id", "role", "content", "timestamp",
            "roles", "skip_blocks",
        ])?;
    let is_single_conversation = conversation_id.deserialize_value::<bool>().is_ok_and(|flag| flag == Some(false));
    let roles: BTreeMap<String, Option<ImportRole>> = roles.read_map(read_role)?;
    Ok(ImportSettings {
        case: case.read_name()?,
        persona: persona.read_name()?,
        expected: expected.read_name()?,
        truth: None,
        format: format.read_name()?,
        messages: messages.read_name()?,
        conversation_id: if is_single_conversation { None } else { conversation_id.read_name()? },
        is_single_conversation,
        role: read_message_path(role)?,
        content: read_message_path(content)?,
        timestamp: read_message_path(timestamp)?,
        roles: roles.into_iter().filter_map(|(label, role)| Some((fold_text(&label), role?))).collect(),
        skip_blocks: skip_blocks.read_list(TomlItem::read_name)?,
        filters: Vec::new(),
        selected_id: None,
    })
}

/// Reads a path within a message. An integer is an index into a message that is a list.
fn read_message_path(item: TomlItem) -> Result<Option<String>> {
    match item.deserialize_value::<u32>() {
        Ok(index) => Ok(index.map(|index| index.to_string())),
        Err(_) => item.read_name(),
    }
}

fn read_role(item: TomlItem) -> Result<Option<ImportRole>> {
    item.read_choice(&[
        ("user", ImportRole::User),
        ("assistant", ImportRole::Assistant),
        ("system", ImportRole::System),
        ("tool", ImportRole::Tool),
        ("skip", ImportRole::Skip),
    ])
}
