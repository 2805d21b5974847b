//! Stores a conversation once, however many forks it has. A later fork refers to an earlier one, and holds only the
//! messages that were added since.

use std::{collections::HashMap, sync::Arc};

use forkcast_core::Text;
use forkcast_transcript::Conversation;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::{ConversationBase, ConversationPrefix, Event, Fork, JournalError, Reader, Record};

/// Bounds memory in a job that never ends. An evicted conversation is just stored once more.
const MAX_INDEXED_MESSAGES: usize = 1 << 18;

/// The conversations that this process has written to the journal, by ID.
#[derive(Default)]
pub(crate) struct ConversationIndex {
    conversations: HashMap<Text, StoredConversation>,
    message_count: usize,
}

struct StoredConversation {
    /// The journal offset of the fork that completes it.
    offset: u64,
    /// The hash of every field but `messages`.
    header_hash: u128,
    message_hashes: Vec<u128>,
}

impl ConversationIndex {
    /// Returns the record to write at `offset` in place of `record`, if that is a fork of a stored conversation.
    pub fn encode_record(&mut self, record: &Record, offset: u64) -> Option<Record> {
        let Event::Forked(fork) = &record.event else { return None };
        let prefix = fork.conversation.as_ref()?;
        let base = self.index_conversation(&prefix.source, offset)?;
        let messages = prefix.source.messages[base.message_count..].to_vec();
        let source = Conversation { messages, ..Conversation::new(prefix.source.id.clone()) }.into();
        let conversation = Some(ConversationPrefix { source, base: Some(base), ..prefix.clone() });
        let event = Event::Forked(Fork { conversation, ..Fork::clone(fork) }.into());
        Some(Record { event, key: record.key.clone(), ..*record })
    }

    /// Notes that the fork at `offset` completes `source`, and returns the part of it that was stored before.
    fn index_conversation(&mut self, source: &Conversation, offset: u64) -> Option<ConversationBase> {
        let header_hash = hash_json(&Conversation { messages: Vec::new(), ..source.clone() });
        let message_hashes: Vec<u128> = source.messages.iter().map(hash_json).collect();
        let stored = self.conversations.get(&source.id).filter(|stored| stored.header_hash == header_hash);
        let base = stored.map(|stored| {
            let pairs = stored.message_hashes.iter().zip(&message_hashes);
            ConversationBase { offset: stored.offset, message_count: pairs.take_while(|(old, new)| old == new).count() }
        });
        let added_count = message_hashes.len() - base.map_or(0, |base| base.message_count);
        if added_count > 0 {
            if self.message_count > MAX_INDEXED_MESSAGES {
                *self = Self::default();
            }
            self.message_count += added_count;
            self.conversations.insert(source.id.clone(), StoredConversation { offset, header_hash, message_hashes });
        }
        base
    }
}

fn hash_json(value: &impl Serialize) -> u128 {
    xxh3_128(&serde_json::to_vec(value).expect("a conversation is plain data"))
}

impl Reader {
    /// Returns `fork`, which was read at `offset`, with its whole conversation.
    pub(crate) fn resolve_conversation(&self, mut fork: Fork, offset: u64) -> Result<Fork, JournalError> {
        let Some(prefix) = &mut fork.conversation else { return Ok(fork) };
        let build_error = || self.build_damaged_error(offset, "the fork refers to messages that the journal lacks");
        let mut suffixes = Vec::new();
        let mut source = std::mem::take(&mut prefix.source);
        let mut next_base = prefix.base.take();
        let mut current_offset = offset;
        while let Some(base) = next_base {
            if base.offset >= current_offset {
                return Err(build_error());
            }
            let Event::Forked(earlier) = self.read_record(base.offset)?.event else { return Err(build_error()) };
            let earlier = earlier.conversation.ok_or_else(build_error)?;
            suffixes.push((base.message_count, std::mem::replace(&mut source, earlier.source)));
            next_base = earlier.base;
            current_offset = base.offset;
        }
        let mut source = Arc::unwrap_or_clone(source);
        for (message_count, suffix) in suffixes.into_iter().rev() {
            if message_count > source.messages.len() {
                return Err(build_error());
            }
            source.messages.truncate(message_count);
            source.messages.extend(Arc::unwrap_or_clone(suffix).messages);
        }
        if prefix.cut.end > source.messages.len() {
            return Err(build_error());
        }
        prefix.source = source.into();
        Ok(fork)
    }
}
