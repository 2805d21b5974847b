//! Detects messages that are not one history, oldest first.

use std::collections::HashMap;

use forkcast_core::Text;
use jiff::SignedDuration;
use serde_json::Value;

use crate::{ConversationEntry, TranscriptError, read::fields::find_text};

/// How far the time of one speaker's messages may go back before their rows count as unordered.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);
const PARENT_FIELDS: [&str; 2] = ["parent_message_id", "parent_id"];

/// The children of each message that another names as its parent.
#[derive(Default)]
pub(super) struct ParentLinks(HashMap<Text, ChildCounts>);

#[derive(Default)]
struct ChildCounts {
    user_count: usize,
    reply_count: usize,
}

impl ParentLinks {
    /// Records the parent of `logged`, which gave the entries `added`.
    pub fn add_message(&mut self, logged: &Value, added: &[ConversationEntry]) {
        let Some(entry) = added.last().filter(|entry| entry.has_visible_text()) else { return };
        let Some(parent_id) = find_text(logged, &PARENT_FIELDS) else { return };
        let counts = self.0.entry(parent_id).or_default();
        counts.user_count += usize::from(entry.is_user_turn());
        counts.reply_count += usize::from(entry.is_reply());
    }

    /// Fails if one of `messages` has several children, all from the other side. The root of a flat thread has children
    /// from both sides.
    pub fn check_branches(&self, messages: &[ConversationEntry]) -> Result<(), TranscriptError> {
        for entry in messages {
            let Some(counts) = self.0.get(&entry.id) else { continue };
            let has_several_replies = entry.is_from_user() && counts.reply_count > 1 && counts.user_count == 0;
            let has_several_prompts = entry.is_reply() && counts.user_count > 1 && counts.reply_count == 0;
            if has_several_replies || has_several_prompts {
                return Err(TranscriptError::BranchedMessages { parent_id: entry.id.clone() });
            }
        }
        Ok(())
    }
}

/// Whether the user's or the bot's `messages` go back in time. The two sides may have different clocks.
pub(super) fn has_decreasing_time(messages: &[ConversationEntry]) -> bool {
    [ConversationEntry::is_from_user, ConversationEntry::is_reply].into_iter().any(|is_from_side| {
        let times: Vec<_> =
            messages.iter().filter(|entry| is_from_side(entry)).filter_map(|entry| entry.timestamp).collect();
        times.windows(2).any(|pair| pair[0].duration_since(pair[1]) > MAX_CLOCK_SKEW)
    })
}

/// Whether `messages` are newest first. Sorting would not fix that, since a reply often has its question's timestamp. A
/// single decrease may be clock skew.
pub(super) fn is_reverse_chronological(messages: &[ConversationEntry]) -> bool {
    let times: Vec<_> = messages.iter().filter_map(|entry| entry.timestamp).collect();
    let decrease_count = times.windows(2).filter(|pair| pair[0] > pair[1]).count();
    times.is_sorted_by(|a, b| a >= b) && (decrease_count > 1 || (decrease_count == 1 && !messages[0].is_from_user()))
}
