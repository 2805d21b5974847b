//! Applies `--where`, and the `[import]` paths that every format shares, to a conversation and its record.

use std::borrow::Cow;

use forkcast_config::{FieldFilter, ImportSettings, find_first_field, get_field};
use serde_json::Value;

use super::fields::to_trimmed_text;
use crate::{Conversation, TranscriptError};

/// Returns the value that `filter` tests: a field of `record`, or else the conversation's `id` or `case`.
pub(super) fn get_filter_value<'v>(
    filter: &FieldFilter,
    conversation: &Conversation,
    record: &'v Value,
) -> Option<Cow<'v, Value>> {
    match (get_field(record, &filter.path), filter.path.as_str()) {
        (Some(value), _) => Some(Cow::Borrowed(value)),
        (None, "id") => Some(Cow::Owned((*conversation.id).into())),
        (None, "case") => Some(Cow::Owned((*conversation.case).into())),
        (None, _) => None,
    }
}

/// Whether every filter of `import` holds.
pub(super) fn is_selected(conversation: &Conversation, record: &Value, import: &ImportSettings) -> bool {
    import.filters.iter().all(|filter| {
        let is_own_id = filter.path == "id" && *conversation.id == filter.value;
        is_own_id || get_filter_value(filter, conversation, record).is_some_and(|value| filter.matches_value(&value))
    })
}

/// Sets the case, persona and expected output that `import` names. Only the case must exist.
pub(super) fn apply_import_fields(
    conversation: &mut Conversation,
    record: &Value,
    import: &ImportSettings,
) -> Result<(), TranscriptError> {
    let read_field = |path: &str| find_first_field(record, &[path]).map(to_trimmed_text);
    if let Some(path) = &import.case {
        conversation.case = read_field(path).ok_or_else(|| TranscriptError::MissingCase { path: path.clone() })?;
    }
    conversation.truth = import.truth.as_deref().and_then(read_field);
    if let Some(path) = &import.persona {
        conversation.persona = read_field(path);
    }
    if let Some(path) = &import.expected {
        conversation.expected = read_field(path);
    }
    Ok(())
}
