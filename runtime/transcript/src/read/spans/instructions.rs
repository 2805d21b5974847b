//! Detects side calls that keep the bot's system prompt and append an instruction, which looks like a user turn.

use std::collections::{HashMap, HashSet};

use super::{
    hashing::{hash_key, hash_prefixes},
    index::Symbol,
    outline::CallOrigin,
};
use crate::{ConversationEntry, read::dialect::ModelCall};

/// Bounds the memory of [`KnownInstructions`].
const MAX_INSTRUCTIONS: usize = 1000;
/// A text with one of these verbs and one of these objects requests suggestions for the user's next message.
const SUGGESTION_VERBS: [&str; 3] = ["suggest", "generate", "propose"];
const SUGGESTION_OBJECTS: [&str; 3] = ["follow-up questions", "follow up questions", "followup questions"];

/// The hashes of texts that a program appended to a history, and omitted from the conversation's next request.
#[derive(Default)]
pub(super) struct KnownInstructions(HashSet<u64>);

impl KnownInstructions {
    /// Adds `text_hash`, a result of [`hash_text`].
    pub fn insert_hash(&mut self, text_hash: u64) {
        if self.0.len() < MAX_INSTRUCTIONS {
            self.0.insert(text_hash);
        }
    }

    /// Whether `entry` is an instruction, given that it follows a reply within that reply's trace.
    pub fn is_instruction(&self, entry: &ConversationEntry) -> bool {
        let text = entry.message.get_text().to_lowercase();
        let is_suggestion_request = SUGGESTION_VERBS.iter().any(|verb| text.contains(*verb))
            && SUGGESTION_OBJECTS.iter().any(|object| text.contains(*object));
        entry.is_from_user() && (is_suggestion_request || self.0.contains(&hash_text(entry)))
    }
}

/// Returns a hash of the trimmed text of `entry`.
pub(super) fn hash_text(entry: &ConversationEntry) -> u64 {
    hash_key(entry.message.get_text().trim())
}

/// Returns the hash of each prefix of the messages of `call`, seeded with its agent.
pub(super) fn hash_agent_prefixes(call: &ModelCall) -> Vec<u64> {
    let conversation = &call.builder.conversation;
    hash_prefixes(&conversation.messages, CallOrigin::new(conversation, None).agent)
}

/// A call whose input ends with a reply and one message in the user's role.
pub(super) struct AppendedMessage {
    pub entry: ConversationEntry,
    /// The hash of the messages before `entry`, from [`hash_agent_prefixes`].
    pub history_hash: u64,
    /// Whether a later trace continues that history with another message.
    pub is_superseded: bool,
}

/// The hash of the text that follows each history in the latest call that has it, with that call's trace.
#[derive(Default)]
pub(super) struct SuccessorIndex(HashMap<u64, (u64, Symbol)>);

impl SuccessorIndex {
    /// Adds `call` of `trace`, and returns its appended message, if any. Calls must be added latest first.
    pub fn add_call(&mut self, call: &ModelCall, trace: Symbol) -> Option<AppendedMessage> {
        let input = &call.builder.conversation.messages[..call.input_count];
        let hashes = hash_agent_prefixes(call);
        for index in 1..input.len() {
            if input[index - 1].is_reply() && input[index].is_from_user() {
                self.0.entry(hashes[index - 1]).or_insert_with(|| (hash_text(&input[index]), trace));
            }
        }
        let [.., reply, entry] = input else { return None };
        if !reply.is_reply() || !entry.is_from_user() {
            return None;
        }
        let history_hash = hashes[input.len() - 2];
        let (successor_hash, successor_trace) = self.0[&history_hash];
        let is_superseded = successor_trace != trace && successor_hash != hash_text(entry);
        Some(AppendedMessage { entry: entry.clone(), history_hash, is_superseded })
    }
}
