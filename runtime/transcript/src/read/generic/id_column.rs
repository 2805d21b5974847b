//! Detects a column that could separate rows into conversations. Ignoring one would put one customer's messages into
//! another's history.

use std::collections::{HashMap, HashSet};

use forkcast_config::{ImportSettings, fold_text, to_plain_text};
use forkcast_core::Text;
use serde_json::Value;

use crate::read::{
    dialect::{Speaker, is_explained_field},
    fields::{find_text, is_blank, is_same_name},
};

/// Parts of a name that suggest an id.
const ID_WORDS: [&str; 9] = ["conv", "thread", "session", "chat", "dialog", "ticket", "case", "room", "channel"];

/// The fields that can identify a message's author. Two values on the user's rows are two customers.
#[rustfmt::skip]
const AUTHOR_FIELDS: [&str; 15] = [
    "name", "from", "speaker", "sender", "author", "actor", "from.id", "sender.id", "author.id", "user.id",
    "customer.id", "contact.id", "sender.name", "author.name", "user.name",
];
/// The fields that number the messages of a conversation.
const COUNTER_FIELDS: [&str; 8] = ["turn", "turn_index", "turn_number", "index", "sequence", "seq", "position", "step"];

/// The values of one column so far.
#[derive(Default)]
struct ColumnValues {
    /// The position at which the column first appeared.
    order: usize,
    by_speaker: Vec<(Option<Speaker>, Text)>,
    /// Whether one speaker has two values.
    varies_within_speaker: bool,
    varies: bool,
}

/// Returns the path of a column of `rows` that has no known meaning and several values. A column with one value for
/// each of `speakers`, such as a sender's name, cannot be an id unless it is named like one.
pub(super) fn find_id_column(rows: &[&Value], speakers: &[Option<Speaker>], import: &ImportSettings) -> Option<String> {
    let mapped_paths = [&import.role, &import.content, &import.timestamp];
    let mut columns = HashMap::<String, ColumnValues>::new();
    for (row, speaker) in rows.iter().zip(speakers) {
        for (path, value) in list_candidates(row) {
            if mapped_paths.into_iter().flatten().any(|mapped| is_same_name(mapped, &path)) {
                continue;
            }
            let order = columns.len();
            columns
                .entry(path)
                .or_insert_with(|| ColumnValues { order, ..ColumnValues::default() })
                .add_value(*speaker, value);
        }
    }
    columns.retain(|path, column| column.varies_within_speaker || (column.varies && is_named_like_id(path)));
    columns.into_iter().min_by_key(|(path, column)| (!is_named_like_id(path), column.order)).map(|(path, _)| path)
}

/// Returns the first of `AUTHOR_FIELDS` that names more than one author on the user's `rows`.
pub(super) fn find_author_column(
    rows: &[&Value],
    speakers: &[Option<Speaker>],
    import: &ImportSettings,
) -> Option<String> {
    for path in AUTHOR_FIELDS {
        let mut authors = HashSet::new();
        for (row, speaker) in rows.iter().zip(speakers) {
            let Some(author) = find_text(row, &[path]) else { continue };
            let is_role = Speaker::from_name(&author).is_ok() || import.roles.contains_key(&fold_text(&author));
            if *speaker == Some(Speaker::User) && !is_role && !author.starts_with('{') {
                authors.insert(author);
            }
        }
        if authors.len() > 1 {
            return Some(path.to_owned());
        }
    }
    None
}

/// Returns the number that `row` has within its conversation, if it has one.
pub(super) fn find_turn_number(row: &Value) -> Option<i64> {
    find_text(row, &COUNTER_FIELDS)?.parse().ok()
}

/// Returns the first of `COUNTER_FIELDS` that decreases within `rows`, as it does where another conversation starts.
pub(super) fn find_restarted_counter(rows: &[&Value]) -> Option<&'static str> {
    COUNTER_FIELDS.into_iter().find(|name| {
        let numbers: Vec<i64> = rows.iter().filter_map(|row| find_text(row, &[*name])?.parse::<i64>().ok()).collect();
        !numbers.is_sorted()
    })
}

/// Returns a column that is named like an id, has a repeated value, and differs between `rows` with the same `id`. The
/// field `id` then numbers the messages within each conversation.
pub(super) fn find_conflicting_column(rows: &[&Value]) -> Option<String> {
    let mut first_values = HashMap::new();
    let mut seen_values = HashSet::new();
    let mut repeated_paths = HashSet::new();
    let mut conflicting_paths = HashSet::new();
    for row in rows {
        let id = find_text(row, &["id"]);
        for (path, value) in list_candidates(row) {
            let name = path.to_lowercase();
            let has_id_suffix = name.ends_with("id") || ID_WORDS.iter().any(|word| name.ends_with(*word));
            if !has_id_suffix || !is_named_like_id(&path) {
                continue;
            }
            let text = to_plain_text(value);
            if !seen_values.insert((path.clone(), text.clone())) {
                repeated_paths.insert(path.clone());
            }
            if *first_values.entry((id.clone(), path.clone())).or_insert_with(|| text.clone()) != text {
                conflicting_paths.insert(path);
            }
        }
    }
    conflicting_paths.intersection(&repeated_paths).min().cloned()
}

impl ColumnValues {
    fn add_value(&mut self, speaker: Option<Speaker>, value: &Value) {
        let text = to_plain_text(value);
        self.varies |= self.by_speaker.first().is_some_and(|(_, first)| *first != text);
        match self.by_speaker.iter().find(|(known, _)| *known == speaker) {
            Some((_, earlier)) => self.varies_within_speaker |= *earlier != text,
            None => self.by_speaker.push((speaker, text)),
        }
    }
}

/// Returns the fields of `row` that could be ids: its strings and integers, and nested ones that are named like ids.
fn list_candidates(row: &Value) -> Vec<(String, &Value)> {
    let mut candidates = Vec::new();
    for (name, value) in row.as_object().into_iter().flatten() {
        if is_id_candidate(value) && !is_explained_field(name) && !is_same_name(name, "id") {
            candidates.push((name.clone(), value));
        }
        collect_nested_candidates(name, value, &mut candidates);
    }
    candidates
}

/// Appends to `candidates` the fields at any depth under `parent` that are named like ids.
fn collect_nested_candidates<'v>(parent_path: &str, parent: &'v Value, candidates: &mut Vec<(String, &'v Value)>) {
    for (name, value) in parent.as_object().into_iter().flatten() {
        let path = format!("{parent_path}.{name}");
        collect_nested_candidates(&path, value, candidates);
        if is_id_candidate(value) && is_named_like_id(&path) {
            candidates.push((path, value));
        }
    }
}

fn is_id_candidate(value: &Value) -> bool {
    (value.is_string() && !is_blank(value)) || value.is_i64() || value.is_u64()
}

fn is_named_like_id(path: &str) -> bool {
    let path = path.to_lowercase();
    ID_WORDS.iter().any(|word| path.contains(word))
}
