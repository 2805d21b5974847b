//! The `payload` field of an entry in the Redis streams, as dt-chat reads and writes it.

use forkcast_config::{find_first_field, get_field, parse_json, to_plain_text};
use forkcast_core::{Message, Text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Conversation, ConversationEntry, TimeSimulation, TranscriptError, UserDelay,
    read::{Speaker, read_plain_text},
    time::{format_timestamp, parse_timestamp},
};

/// The `origin` of the payloads that twins publish. They never trigger a fork.
pub const TWIN_ORIGIN: &str = "twin_bancobot";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamPayload {
    #[serde(default)]
    pub origin: Text,
    #[serde(flatten)]
    pub content: PayloadContent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "model_type", content = "content", rename_all = "snake_case")]
pub enum PayloadContent {
    Conversation(ConversationContent),
    Message(MessageContent),
    Touchpoint(TouchpointContent),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversationContent {
    #[serde(deserialize_with = "deserialize_id")]
    pub id: Text,
    #[serde(default)]
    pub created_at: Value,
    pub meta: Option<ConversationMetadata>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConversationMetadata {
    pub persona: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timesim: Option<TimeSimulation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalyst_message_id: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bot_label: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageContent {
    #[serde(deserialize_with = "deserialize_id")]
    pub id: Text,
    #[serde(deserialize_with = "deserialize_id")]
    pub conversation_id: Text,
    pub content: Value,
    /// `human`, `ai` or `System`.
    #[serde(rename = "type")]
    pub speaker: Text,
    #[serde(default)]
    pub parent_message_id: Value,
    #[serde(default)]
    pub created_at: Value,
    #[serde(default)]
    pub meta: Value,
    #[serde(default)]
    pub timing_metadata: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TouchpointContent {
    #[serde(default)]
    pub id: Value,
    #[serde(deserialize_with = "deserialize_id")]
    pub message_id: Text,
    pub activity: Text,
    #[serde(default)]
    pub created_at: Value,
}

fn deserialize_id<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Text, D::Error> {
    let id = to_plain_text(&Value::deserialize(source)?);
    if id.is_empty() { Err(serde::de::Error::custom("an id is empty")) } else { Ok(id) }
}

impl StreamPayload {
    pub fn parse_text(json: &str) -> Result<Self, TranscriptError> {
        serde_json::from_value(parse_json(json)?)
            .map_err(|error| TranscriptError::UnknownPayload { cause: error.to_string() })
    }

    pub fn is_from_twin(&self) -> bool {
        &*self.origin == TWIN_ORIGIN
    }

    /// Builds the payload that starts a twin's conversation. `run` is the run's name; equal names give equal ids.
    pub fn from_twin_conversation(
        run: &str,
        source: &Conversation,
        catalyst_id: &str,
        twin: &str,
        now: Timestamp,
    ) -> Self {
        let meta = ConversationMetadata {
            persona: source.persona.clone(),
            timesim: source.timesim.clone(),
            catalyst_message_id: Some(catalyst_id.into()),
            bot_label: Some(twin.into()),
        };
        let content = ConversationContent {
            id: derive_stable_uuid(run),
            created_at: format_timestamp(now).into(),
            meta: Some(meta),
        };
        Self { origin: TWIN_ORIGIN.into(), content: PayloadContent::Conversation(content) }
    }

    /// Builds the payload for a twin's message. `index` counts its published messages from 0, excluding tool calls and
    /// results.
    pub fn from_twin_message(
        run: &str,
        index: usize,
        entry: &ConversationEntry,
        delay: UserDelay,
        now: Timestamp,
    ) -> Self {
        let derive_message_id = |index: usize| derive_stable_uuid(&format!("{run}\0{index}"));
        let mut timing_metadata = json!(delay);
        timing_metadata["simulated_timestamp"] = (entry.timestamp.unwrap_or(now).as_microsecond() as f64 / 1e6).into();
        let (speaker, meta) = if entry.is_from_user() {
            ("human", json!({}))
        } else {
            ("ai", json!({"tool_source": entry.tool_source.as_deref().unwrap_or_default()}))
        };
        let content = MessageContent {
            id: derive_message_id(index),
            conversation_id: derive_stable_uuid(run),
            content: json!(entry.message.get_text()),
            speaker: speaker.into(),
            parent_message_id: json!(index.checked_sub(1).map(derive_message_id)),
            created_at: format_timestamp(now).into(),
            meta,
            timing_metadata,
        };
        Self { origin: TWIN_ORIGIN.into(), content: PayloadContent::Message(content) }
    }
}

impl ConversationContent {
    /// Converts it to a partial conversation, for [`Conversation::merge_part`].
    pub fn into_part(self) -> Conversation {
        let ConversationMetadata { persona, timesim, .. } = self.meta.unwrap_or_default();
        Conversation { persona, timesim, ..Conversation::new(self.id) }
    }
}

impl MessageContent {
    /// Converts it to an entry. Returns `None` for a system or tool message.
    pub fn to_entry(&self) -> Result<Option<ConversationEntry>, TranscriptError> {
        let message = match Speaker::from_name(&self.speaker)? {
            Speaker::User => Message::User(read_plain_text(&self.content)?),
            Speaker::Bot => Message::new_assistant(read_plain_text(&self.content)?),
            Speaker::System | Speaker::ToolCall | Speaker::ToolResult => return Ok(None),
        };
        let time = get_field(&self.timing_metadata, "simulated_timestamp").unwrap_or(&self.created_at);
        Ok(Some(ConversationEntry {
            timestamp: (!time.is_null()).then(|| parse_timestamp(time)).transpose()?,
            tool_source: find_first_field(&self.meta, &["tool_source"]).map(to_plain_text),
            ..ConversationEntry::new(self.id.clone(), message)
        }))
    }
}

/// Derives a version 8 (custom) UUID from `name`. dt-chat's tables accept only UUIDs.
pub fn derive_stable_uuid(name: &str) -> Text {
    let hash = xxhash_rust::xxh3::xxh3_128(name.as_bytes());
    let hex = format!("{:032x}", hash & !(0xf << 76 | 0x3 << 62) | 0x8 << 76 | 0x2 << 62);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
}
