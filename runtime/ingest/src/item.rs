//! The parsed form of one entry of a live source.

use std::error::Error;

use forkcast_config::ImportSettings;
use forkcast_core::Text;
use forkcast_transcript::{Conversation, ConversationEntry, ParsedLine, PayloadContent, StreamPayload, read_line};

use crate::{index::IndexKey, segments::MAX_ENTRY_BYTES};

/// Limits memory use: hundreds of thousands of IDs may be pending at once.
const MAX_ID_BYTES: usize = 512;

/// Why an entry is malformed.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("it has no `payload` field")]
    MissingPayload,
    #[error("larger than the limit of {} MiB", MAX_ENTRY_BYTES >> 20)]
    TooLarge,
    #[error("not UTF-8 text; write the source as UTF-8")]
    NotUtf8,
    #[error("its id is longer than the limit of {MAX_ID_BYTES} bytes")]
    IdTooLong,
    #[error("`--where` cannot select among stream payloads; remove it")]
    FilteredPayload,
    /// The text is neither a payload of the Redis protocol nor a transcript record.
    #[error(transparent)]
    InvalidFormat(Box<dyn Error + Send + Sync>),
}

impl EntryError {
    fn from_format_error(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::InvalidFormat(cause.into())
    }
}

/// One item of the log.
pub enum SourceItem {
    Complete(Conversation),
    /// Messages or a header to merge into the conversation with the same ID.
    Partial(Conversation),
    Touchpoint {
        message: Text,
        label: Text,
    },
    /// The ID of a twin's or system message. Indexed only so that its touchpoint does not stay pending. It
    /// is empty for a line that `--where` does not select.
    Ignored(Text),
    /// The classifier's label for the text with this digest.
    Classification(u64, Option<Text>),
    /// Placeholder for a malformed entry of the conversation with this key.
    Malformed(IndexKey),
}

impl SourceItem {
    /// Parses `bytes` as a payload of the Redis protocol or as a transcript record.
    pub(crate) fn parse_payload(bytes: &[u8], import: &ImportSettings) -> Result<Self, EntryError> {
        let item = Self::parse_unvalidated(bytes, import)?;
        match &item {
            Self::Partial(Conversation { id, .. }) | Self::Touchpoint { message: id, .. }
                if id.len() > MAX_ID_BYTES =>
            {
                Err(EntryError::IdTooLong)
            }
            _ => Ok(item),
        }
    }

    fn parse_unvalidated(bytes: &[u8], import: &ImportSettings) -> Result<Self, EntryError> {
        if bytes.len() > MAX_ENTRY_BYTES {
            return Err(EntryError::TooLarge);
        }
        // UTF-16 text is often valid UTF-8 that contains NULs.
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or(EntryError::NotUtf8)?;
        let record = || {
            read_line(text, import).map(|piece| match piece {
                ParsedLine::Complete(conversation) => Self::Complete(conversation),
                ParsedLine::Part(part) => Self::Partial(part),
                ParsedLine::Filtered => Self::Ignored(Text::default()),
            })
        };
        if !text.contains("\"model_type\"") {
            return record().map_err(EntryError::from_format_error);
        }
        match StreamPayload::parse_text(text) {
            Ok(_) if !import.filters.is_empty() => Err(EntryError::FilteredPayload),
            Ok(payload) => Self::from_payload(payload),
            Err(cause) => record().map_err(|_| EntryError::from_format_error(cause)),
        }
    }

    fn from_payload(payload: StreamPayload) -> Result<Self, EntryError> {
        let is_from_twin = payload.is_from_twin();
        Ok(match payload.content {
            PayloadContent::Touchpoint(touchpoint) => {
                Self::Touchpoint { message: touchpoint.message_id, label: touchpoint.activity }
            }
            PayloadContent::Conversation(conversation) if is_from_twin => Self::Ignored(conversation.id),
            PayloadContent::Conversation(conversation) => Self::Partial(conversation.into_part()),
            PayloadContent::Message(message) if is_from_twin => Self::Ignored(message.id),
            PayloadContent::Message(message) => match message.to_entry().map_err(EntryError::from_format_error)? {
                Some(entry) => {
                    Self::Partial(Conversation { messages: vec![entry], ..Conversation::new(message.conversation_id) })
                }
                None => Self::Ignored(message.id),
            },
        })
    }

    /// Returns the keys under which the item is indexed.
    pub(crate) fn list_keys(&self) -> Vec<IndexKey> {
        match self {
            Self::Complete(_) => Vec::new(),
            Self::Partial(part) => {
                let named = part.messages.iter().filter(|entry| !entry.id.is_empty());
                named
                    .map(|entry| IndexKey::from_message_id(&entry.id))
                    .chain([IndexKey::from_conversation_id(&part.id)])
                    .collect()
            }
            Self::Touchpoint { message, .. } => vec![IndexKey::from_touchpoint_message_id(message)],
            Self::Ignored(id) => vec![IndexKey::from_message_id(id)],
            Self::Classification(digest, _) => vec![IndexKey(*digest)],
            Self::Malformed(key) => vec![*key],
        }
    }

    /// Returns the messages that the item contains.
    pub fn entries_mut(&mut self) -> &mut [ConversationEntry] {
        match self {
            Self::Complete(conversation) | Self::Partial(conversation) => &mut conversation.messages,
            _ => &mut [],
        }
    }
}
