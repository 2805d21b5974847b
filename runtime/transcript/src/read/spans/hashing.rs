//! The hashes by which one call is found to repeat another's messages.

use std::hash::{Hash, Hasher};

use forkcast_core::Message;
use xxhash_rust::xxh3::Xxh3Default;

use crate::ConversationEntry;

/// Hashes who wrote `message`, its text and its tools. Call ids and the spacing of arguments are left out, because a
/// reply and its copy in the next request differ in those.
pub(super) fn hash_message(message: &Message, seed: u64) -> u64 {
    let mut hasher = Xxh3Default::new();
    (seed, std::mem::discriminant(message), message.get_text().trim()).hash(&mut hasher);
    match message {
        Message::Assistant(reply) => Vec::from_iter(reply.tool_calls.iter().map(|call| &call.name)).hash(&mut hasher),
        Message::Image(image) => image.hash(&mut hasher),
        Message::User(_) | Message::Tool(_) => {}
    }
    hasher.finish()
}

/// Returns the hash of each prefix of `entries`: index N is for the first N + 1.
pub(super) fn hash_prefixes(entries: &[ConversationEntry], seed: u64) -> Vec<u64> {
    let mut hash = seed;
    let extend_hash = |entry: &ConversationEntry| {
        hash = hash_message(&entry.message, hash);
        hash
    };
    entries.iter().map(extend_hash).collect()
}

pub(super) fn hash_key(key: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    key.hash(&mut hasher);
    hasher.finish()
}
