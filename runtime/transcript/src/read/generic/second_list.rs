//! Detects a list of messages in a record other than the one that is read.

use forkcast_config::ImportSettings;
use serde_json::Value;

use crate::read::{
    dialect::{Speaker, parse_message},
    fields::{decode_json_string, is_listed_name},
};

/// Fields whose list is earlier turns, whatever the form of its items.
const HISTORY_FIELDS: [&str; 4] = ["history", "chat_history", "conversation_history", "message_history"];
/// Top-level fields that are read as the reply or as the expected output.
const OUTPUT_FIELDS: [&str; 3] = ["response", "output", "expected"];
/// How many items of a list are tested for a message. The first may be system messages.
const PROBED_ITEM_COUNT: usize = 4;

/// Returns the path of a list of messages in `record` that is neither `messages` nor a copy of its start or end.
pub(super) fn find_second_list(record: &Value, messages: &[Value], import: &ImportSettings) -> Option<String> {
    let mut objects = vec![(String::new(), record)];
    while let Some((prefix, object)) = objects.pop() {
        for (name, member) in object.as_object().into_iter().flatten() {
            let is_encoded_list = member.as_str().is_some_and(|text| text.starts_with("[{") || text.starts_with("[["));
            if !member.is_object() && !member.is_array() && !is_encoded_list {
                continue;
            }
            let path = format!("{prefix}{name}");
            if is_listed_name(&path, &OUTPUT_FIELDS) || import.expected.as_deref() == Some(path.as_str()) {
                continue;
            }
            if member.is_object() {
                objects.push((format!("{path}."), member));
                continue;
            }
            let decoded = decode_json_string(member);
            let Some(items) = decoded.as_array().map(Vec::as_slice) else { continue };
            if std::ptr::eq(items, messages) || messages.starts_with(items) || messages.ends_with(items) {
                continue;
            }
            let has_turn = items.iter().take(PROBED_ITEM_COUNT).any(|item| is_turn(item, import));
            if has_turn || is_listed_name(name, &HISTORY_FIELDS) {
                return Some(path);
            }
        }
    }
    None
}

/// Whether `item` is a message of the user's or the bot's.
fn is_turn(item: &Value, import: &ImportSettings) -> bool {
    parse_message(item, &[], import).is_ok_and(|parsed| matches!(parsed.speaker, Some(Speaker::User | Speaker::Bot)))
}
