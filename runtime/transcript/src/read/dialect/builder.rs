//! Builds a conversation from parsed messages, and counts what it leaves out.

use forkcast_config::ImportSettings;
use forkcast_core::{Message, Text};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    content::join_texts,
    message::{ParsedMessage, parse_message},
    speaker::SpeakerCheck,
};
use crate::{
    Conversation, ConversationEntry, MAX_MESSAGES, TranscriptError,
    read::{SkipCounts, SkipReason},
};

/// A conversation under construction. Its id is assigned last, by [`Self::build_conversation`].
#[derive(Default)]
pub(in crate::read) struct ConversationBuilder {
    pub conversation: Conversation,
    pub skipped: SkipCounts,
    /// Whether a message of calls alone always belongs to the reply before it, as it does within a model's request.
    pub merges_calls: bool,
    speakers: SpeakerCheck,
    logged_count: usize,
}

impl ConversationBuilder {
    /// Parses `logged` and appends it. An error names the message's position.
    pub fn push_logged(&mut self, logged: &Value, import: &ImportSettings) -> Result<(), TranscriptError> {
        self.push_logged_with_defaults(logged, import, None, None)
    }

    /// Like [`Self::push_logged`], with the `timestamp` and `model` that the log keeps outside the message.
    pub fn push_logged_with_defaults(
        &mut self,
        logged: &Value,
        import: &ImportSettings,
        timestamp: Option<Timestamp>,
        model: Option<&Text>,
    ) -> Result<(), TranscriptError> {
        self.logged_count += 1;
        let position = self.logged_count;
        let mut parsed = parse_message(logged, &["message_id", "id"], import)
            .map_err(|cause| TranscriptError::InMessage { position, cause: Box::new(cause) })?;
        for entry in &mut parsed.entries {
            entry.timestamp = entry.timestamp.or(timestamp);
            if entry.model.is_none() && matches!(entry.message, Message::Assistant(_)) {
                entry.model = model.cloned();
            }
        }
        self.push_message(parsed)
    }

    pub fn push_message(&mut self, parsed: ParsedMessage) -> Result<(), TranscriptError> {
        self.skipped.add_counts(&parsed.skipped);
        if let Some(speaker) = parsed.speaker {
            self.speakers.add_speaker(speaker, parsed.label.as_ref())?;
        }
        if let Some(text) = parsed.system {
            self.push_system(text);
        }
        for entry in parsed.entries {
            let is_only_calls = !entry.get_tool_calls().is_empty() && !entry.has_visible_text();
            self.push_entry(entry, is_only_calls && (parsed.continues_turn || self.merges_calls))?;
        }
        Ok(())
    }

    /// Adds `text` to the system prompt, or counts it as left out if the conversation has begun.
    pub fn push_system(&mut self, text: Text) {
        let system = &mut self.conversation.system;
        if text.trim().is_empty() || system.as_ref() == Some(&text) {
            return;
        }
        if !self.conversation.messages.is_empty() {
            return self.skipped.add_count(SkipReason::LateSystemMessage, 1);
        }
        *system = Some(system.as_ref().map_or_else(|| text.clone(), |earlier| format!("{earlier}\n\n{text}").into()));
    }

    /// Appends `entry`. If `continues_turn` is true and the last entry is a reply too, the two are merged.
    pub fn push_entry(&mut self, entry: ConversationEntry, continues_turn: bool) -> Result<(), TranscriptError> {
        let messages = &mut self.conversation.messages;
        if continues_turn
            && let Some(Message::Assistant(reply)) = messages.last_mut().map(|last| &mut last.message)
            && let Message::Assistant(continuation) = &entry.message
        {
            if !continuation.text.is_empty() {
                reply.text = join_texts(vec![reply.text.clone(), continuation.text.clone()]);
            }
            reply.tool_calls.extend_from_slice(&continuation.tool_calls);
            return Ok(());
        }
        if messages.len() >= MAX_MESSAGES {
            return Err(TranscriptError::TooManyMessages { limit: MAX_MESSAGES });
        }
        messages.push(entry);
        Ok(())
    }

    /// Fails if messages with another label could be the bot's turns. Formats that define their roles skip this.
    pub fn check_speaker_labels(&self) -> Result<(), TranscriptError> {
        self.speakers.check_speaker_labels()
    }

    /// Takes the conversation, and names it `id`. That is also its case, unless one was set.
    pub fn build_conversation(&mut self, id: Text) -> Result<Conversation, TranscriptError> {
        let mut conversation = std::mem::take(&mut self.conversation);
        if conversation.messages.is_empty() {
            return Err(TranscriptError::NoMessages);
        }
        for (index, entry) in conversation.messages.iter_mut().enumerate().filter(|(_, entry)| entry.id.is_empty()) {
            entry.id = format!("{id}-{index}").into();
        }
        if conversation.case.is_empty() {
            conversation.case = id.clone();
        }
        conversation.id = id;
        Ok(conversation)
    }
}
