//! A logged conversation, independent of its input format.

use std::sync::Arc;

use forkcast_core::{Message, Text, ToolCall, ToolSpec};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TimeSimulation, TranscriptError};

/// The maximum number of messages in one conversation.
pub const MAX_MESSAGES: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub id: Text,
    /// The unit that the statistics count. It equals `id`, unless several conversations are trials of one task.
    pub case: Text,
    pub persona: Option<Text>,
    pub expected: Option<Text>,
    /// The known label, which only `score --truth` reads. No model or command is given it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truth: Option<Text>,
    pub system: Option<Text>,
    /// The tool definitions in the record. [`ConversationInventory`](crate::ConversationInventory) infers them if there
    /// are none.
    pub tools: Arc<[ToolSpec]>,
    pub timesim: Option<TimeSimulation>,
    /// The messages as logged. [`build_history`](crate::build_history) converts them to a form that providers accept.
    pub messages: Vec<ConversationEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConversationEntry {
    pub id: Text,
    pub message: Message,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub touchpoint: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timestamp: Option<Timestamp>,
    /// The tools or collections behind a reply, where a log names them without recording the calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_source: Option<Text>,
    /// The model that wrote a reply, where the log names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Text>,
    /// Whether the program wrote this message in the user's role, as it does with context and notifications.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_injected: bool,
}

impl Conversation {
    pub fn new(id: impl Into<Text>) -> Self {
        let id = id.into();
        Self { case: id.clone(), id, ..Self::default() }
    }

    /// Appends `entry`. If it has no id, one is generated from its index.
    pub fn push_entry(&mut self, mut entry: ConversationEntry) -> Result<(), TranscriptError> {
        if self.messages.len() >= MAX_MESSAGES {
            return Err(TranscriptError::TooManyMessages { limit: MAX_MESSAGES });
        }
        if entry.id.is_empty() {
            entry.id = format!("{}-{}", self.id, self.messages.len()).into();
        }
        self.messages.push(entry);
        Ok(())
    }

    /// Merges a [`ParsedLine::Part`](crate::ParsedLine::Part): appends its messages, and fills in any fields that are
    /// still unset.
    pub fn merge_part(&mut self, part: Self) -> Result<(), TranscriptError> {
        if self.case == self.id && part.case != part.id {
            self.case = part.case;
        }
        if self.messages.is_empty() {
            let lines: Vec<_> = self.system.iter().chain(&part.system).map(|text| &**text).collect();
            self.system = (!lines.is_empty()).then(|| lines.join("\n\n").into());
        }
        if self.tools.is_empty() {
            self.tools = part.tools;
        }
        self.persona = self.persona.take().or(part.persona);
        self.expected = self.expected.take().or(part.expected);
        self.timesim = self.timesim.take().or(part.timesim);
        part.messages.into_iter().try_for_each(|entry| self.push_entry(entry))
    }
}

impl ConversationEntry {
    pub fn new(id: impl Into<Text>, message: Message) -> Self {
        Self {
            id: id.into(),
            message,
            touchpoint: None,
            timestamp: None,
            tool_source: None,
            model: None,
            is_injected: false,
        }
    }

    pub fn is_from_user(&self) -> bool {
        matches!(self.message, Message::User(_))
    }

    /// Whether this is a message that the user wrote.
    pub fn is_user_turn(&self) -> bool {
        self.is_from_user() && !self.is_injected
    }

    /// Whether this is the model's message.
    pub fn is_reply(&self) -> bool {
        matches!(self.message, Message::Assistant(_))
    }

    pub fn get_tool_calls(&self) -> &[ToolCall] {
        match &self.message {
            Message::Assistant(assistant) => &assistant.tool_calls,
            Message::User(_) | Message::Tool(_) | Message::Image(_) => &[],
        }
    }

    /// Whether this is a user or assistant message with non-blank text, as opposed to a tool call or result.
    pub fn has_visible_text(&self) -> bool {
        !matches!(self.message, Message::Tool(_)) && !self.message.get_text().trim().is_empty()
    }
}
