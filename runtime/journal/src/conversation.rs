//! The stored types of a conversation fork: the shared prefix, and each twin's continuation.

use std::sync::Arc;

use forkcast_core::Text;
use forkcast_transcript::{Conversation, ConversationCut, ConversationEntry, UserDelay};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConversationPrefix {
    /// The whole source conversation. Messages after `cut` are used only for recorded tool results and for reports.
    pub source: Arc<Conversation>,
    pub cut: ConversationCut,
    /// Why a live conversation lacks messages before the cut, without duplicates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<GapCause>,
    /// Whether scores read the shared messages as well as the twin's own, so that every fork of one conversation is
    /// scored on the same task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scores_shared_messages: bool,
    /// Set only in the journal, where `source` then holds just the messages that follow those of an earlier fork.
    /// [`Reader::read_fork`](crate::Reader::read_fork) resolves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<ConversationBase>,
}

/// The part of a fork's conversation that an earlier fork stores: every field, and the first `message_count` messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ConversationBase {
    /// The journal offset of the earlier fork.
    pub offset: u64,
    pub message_count: usize,
}

/// Why a live conversation lacks a message, from the most certain loss to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    /// Its segment was deleted before the conversation forked.
    Expiry,
    /// An entry with the conversation's id was malformed.
    MalformedEntry,
    /// A malformed entry with no legible conversation id arrived between two of its messages, or before a first
    /// message that is not the user's.
    UnattributedEntry,
}

impl ConversationPrefix {
    /// A prefix with no gaps, whose twins are scored on their own messages.
    pub fn new(source: Arc<Conversation>, cut: ConversationCut) -> Self {
        Self { source, cut, gaps: Vec::new(), scores_shared_messages: false, base: None }
    }

    /// Returns the shared messages that scores count as the twin's.
    pub fn get_scored_messages(&self) -> &[ConversationEntry] {
        if self.scores_shared_messages { self.get_shared_messages() } else { &[] }
    }

    /// The most replies that a twin gives, where `max_exchanges` is the job's limit.
    pub fn count_max_replies(&self, max_exchanges: u32) -> u32 {
        if self.cut.continuation.is_dialogue() { max_exchanges } else { 1 }
    }

    /// Returns the messages before `cut`, which every twin starts from.
    pub fn get_shared_messages(&self) -> &[ConversationEntry] {
        &self.source.messages[..self.cut.end]
    }
}

/// The part of a conversation that one twin produced.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Continuation {
    /// The twin's messages after the cut.
    pub messages: Vec<ConversationEntry>,
    /// The simulated wait before each of the user's messages, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delays: Vec<UserDelay>,
    /// The number of tool results that a model simulated because there was no recorded result or fixture.
    pub invented_results: u32,
    /// The persona inferred for the simulated user, if none was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferred_persona: Option<Text>,
    /// Why the state of the `[environment]` may not be the one that the conversation implies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub environment_problems: Vec<Text>,
    /// The number of the twin's calls that the `[environment]` answered with a JSON-RPC internal error.
    #[serde(skip_serializing_if = "is_default")]
    pub environment_error_count: u32,
}
