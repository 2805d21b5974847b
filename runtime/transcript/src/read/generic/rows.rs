//! Assembles conversations from one-message rows. They are complete when their file ends.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    path::PathBuf,
};

use forkcast_config::{ImportSettings, InputError, Record, get_field, normalize_nfc};
use forkcast_core::Text;
use serde_json::{Map, Value};

use super::{
    id_column::{
        find_author_column, find_conflicting_column, find_id_column, find_restarted_counter, find_turn_number,
    },
    order::{ParentLinks, has_decreasing_time, is_reverse_chronological},
    record::{find_id_within_session, find_row_message, parse_row, read_conversation_id, read_header},
};
use crate::{
    ConversationEntry, TranscriptError,
    read::{
        dialect::{ConversationBuilder, Speaker},
        fields::{find_text, get_member, is_blank, to_trimmed_text},
        importer::ImportedConversation,
    },
};

/// The starts of the ids that OpenAI, Anthropic and LangChain give to a message.
const MESSAGE_ID_PREFIXES: [&str; 5] = ["msg_", "fc_", "rs_", "run-", "lc_run"];
/// The fields that identify the customer on a row of the user's.
const CUSTOMER_ID_FIELDS: [&str; 2] = ["customer_id", "user_id"];

pub(super) struct RowAssembler {
    path: PathBuf,
    /// The id of the conversation if the file is one.
    default_id: Text,
    pending: VecDeque<PendingConversation>,
    index_by_id: HashMap<Text, usize>,
    /// The rows that name no conversation. How they group is decided when the file ends.
    unnamed_rows: Vec<Row>,
    errors: VecDeque<InputError>,
    /// Whether an ambiguous speaker or conflicting `--truth` labels make every conversation of the file suspect.
    is_refused: bool,
    /// Whether the previous row was unreadable. It most likely belongs to the same conversation as the next.
    pub follows_unreadable_row: bool,
}

struct Row {
    record: Record,
    follows_unreadable_row: bool,
}

struct PendingConversation {
    id: Text,
    first_line: usize,
    /// `None` after an invalid row: twins must not be given a history with a missing message.
    builder: Option<ConversationBuilder>,
    /// The values of the paths that `[import]` and `--where` name.
    fields: Map<String, Value>,
    /// The first value that [`find_id_within_session`] returned.
    inner_id: Option<Text>,
    /// The first value of `CUSTOMER_ID_FIELDS` on a row of the user's.
    customer_id: Option<Text>,
    parent_links: ParentLinks,
    last_turn_number: Option<i64>,
    has_decreasing_turn_number: bool,
}

impl RowAssembler {
    pub fn new(path: PathBuf, default_id: Text) -> Self {
        Self {
            path,
            default_id,
            pending: VecDeque::new(),
            index_by_id: HashMap::new(),
            unnamed_rows: Vec::new(),
            errors: VecDeque::new(),
            is_refused: false,
            follows_unreadable_row: false,
        }
    }

    /// Adds `record` to its conversation.
    pub fn add_row(&mut self, record: Record, import: &ImportSettings) -> Result<(), InputError> {
        let line = record.line;
        let result = read_conversation_id(&record.value, import).and_then(|id| {
            if id.is_none() && find_row_message(&record.value, import).is_none() {
                // A record that is not a message is an error, but invalidates no conversation.
                parse_row(&record.value, &[], import)?;
            }
            let row = Row { record, follows_unreadable_row: std::mem::take(&mut self.follows_unreadable_row) };
            match id {
                Some(id) => return self.add_to_conversation(&id, &row, &["message_id", "id"], import),
                None => self.unnamed_rows.push(row),
            }
            Ok(())
        });
        result.map_err(|cause| InputError::from_line(&self.path, line, cause))
    }

    /// Adds the `rows` of one record on `line`. Their errors are returned with the conversations.
    pub fn add_wrapped_rows(&mut self, rows: &[Value], line: usize, import: &ImportSettings) {
        for row in rows {
            let added = self.add_row(Record { line, value: row.clone() }, import);
            self.errors.extend(added.err());
        }
    }

    fn add_to_conversation(
        &mut self,
        id: &str,
        row: &Row,
        id_fields: &[&str],
        import: &ImportSettings,
    ) -> Result<(), TranscriptError> {
        let id = Text::from(normalize_nfc(id));
        let count = self.pending.len();
        let index = *self.index_by_id.entry(id.clone()).or_insert(count);
        if index == count {
            let builder = Some(ConversationBuilder::default());
            let first_line = row.record.line;
            self.pending.push_back(PendingConversation {
                id: id.clone(),
                first_line,
                builder,
                fields: Map::new(),
                inner_id: None,
                customer_id: None,
                parent_links: ParentLinks::default(),
                last_turn_number: None,
                has_decreasing_turn_number: false,
            });
        }
        let pending = &mut self.pending[index];
        let Some(builder) = pending.builder.as_mut().filter(|_| !self.is_refused) else { return Ok(()) };
        if let Some([first, second]) = find_conflicting_labels(&pending.fields, &row.record.value, import) {
            // Skipping only this conversation would bias the agreement of the others.
            self.is_refused = true;
            return Err(TranscriptError::ConflictingLabels { id, first, second });
        }
        collect_fields(&mut pending.fields, &row.record.value, import);
        if let Some(number) = find_turn_number(&row.record.value) {
            pending.has_decreasing_turn_number |= pending.last_turn_number.replace(number) > Some(number);
        }
        let start = builder.conversation.messages.len();
        let pushed = match find_id_within_session(&row.record.value, import) {
            Some((column, id)) if *pending.inner_id.get_or_insert_with(|| id.clone()) != id => {
                Err(TranscriptError::UnexplainedColumn { column: column.into() })
            }
            _ => push_row(builder, row, id_fields, import),
        };
        let added = &builder.conversation.messages[start..];
        pending.parent_links.add_message(&row.record.value, added);
        let pushed = pushed.and_then(|()| check_customer(&mut pending.customer_id, &row.record.value, added, import));
        let Err(cause) = pushed else { return Ok(()) };
        pending.builder = None;
        if matches!(cause, TranscriptError::AmbiguousUser { .. }) {
            self.is_refused = true;
            return Err(cause);
        }
        Err(TranscriptError::InRow { id, cause: Box::new(cause) })
    }

    /// Removes and returns the next conversation. Call it after every row has been added.
    pub fn take_next_conversation(
        &mut self,
        import: &ImportSettings,
    ) -> Option<Result<ImportedConversation, InputError>> {
        self.group_unnamed_rows(import);
        if let Some(error) = self.errors.pop_front() {
            return Some(Err(error));
        }
        if self.is_refused {
            return None;
        }
        let pending = std::iter::from_fn(|| self.pending.pop_front()).find(|pending| pending.builder.is_some())?;
        let PendingConversation { id, first_line, builder, fields, parent_links, has_decreasing_turn_number, .. } =
            pending;
        let builder = builder?;
        let imported = if is_reverse_chronological(&builder.conversation.messages) {
            Err(TranscriptError::ReverseChronological { id })
        } else if has_decreasing_turn_number && !import.is_single_conversation {
            Err(TranscriptError::UnorderedRows { id, field: "numbers" })
        } else if has_decreasing_time(&builder.conversation.messages) {
            Err(TranscriptError::UnorderedRows { id, field: "times" })
        } else if let Err(cause) = parent_links.check_branches(&builder.conversation.messages) {
            Err(TranscriptError::InConversation { id, cause: Box::new(cause) })
        } else {
            builder
                .check_speaker_labels()
                .and_then(|()| ImportedConversation::from_builder(builder, id, first_line, fields.into()))
        };
        Some(match imported {
            Ok(imported) => Ok(ImportedConversation { is_from_rows: true, ..imported }),
            Err(cause) => Err(InputError::from_line(&self.path, first_line, cause)),
        })
    }

    fn group_unnamed_rows(&mut self, import: &ImportSettings) {
        let rows = std::mem::take(&mut self.unnamed_rows);
        let Some(first_line) = rows.first().map(|row| row.record.line) else { return };
        let is_grouped_by_id = match self.select_grouping(&rows, import) {
            Ok(is_grouped_by_id) => is_grouped_by_id,
            Err(cause) => return self.errors.push_back(InputError::from_line(&self.path, first_line, cause)),
        };
        for row in &rows {
            let id = find_text(&row.record.value, &["id"]).filter(|_| is_grouped_by_id);
            let id_fields: &[&str] = if is_grouped_by_id { &["message_id"] } else { &["message_id", "id"] };
            let id = id.unwrap_or_else(|| self.default_id.clone());
            if let Err(cause) = self.add_to_conversation(&id, row, id_fields, import) {
                self.errors.push_back(InputError::from_line(&self.path, row.record.line, cause));
            }
        }
    }

    /// Returns true if the field `id` groups `rows`, and false if they are one conversation.
    fn select_grouping(&self, rows: &[Row], import: &ImportSettings) -> Result<bool, TranscriptError> {
        if import.is_single_conversation {
            return Ok(false);
        }
        if !self.pending.is_empty() {
            return Err(TranscriptError::BlankConversationId);
        }
        let values: Vec<&Value> = rows.iter().map(|row| &row.record.value).collect();
        // The `id` of a serialized LangChain message is a list that names its class.
        let ids: Vec<Text> =
            values.iter().filter(|row| !row["id"].is_array()).filter_map(|row| find_text(row, &["id"])).collect();
        let has_repeated_id = ids.iter().collect::<HashSet<_>>().len() < ids.len();
        let is_message_id = |id: &Text| MESSAGE_ID_PREFIXES.iter().any(|prefix| id.starts_with(prefix));
        let has_message_ids = ids.iter().any(is_message_id) || (ids.len() < rows.len() && !has_repeated_id);
        if has_repeated_id && !has_message_ids {
            if let Some(column) = find_conflicting_column(&values) {
                return Err(TranscriptError::UnexplainedColumn { column });
            }
            return if ids.len() == rows.len() { Ok(true) } else { Err(TranscriptError::BlankConversationId) };
        }
        let has_blank_id =
            values.iter().any(|row| get_member(row, "id").is_some_and(|id| id.is_string() && is_blank(id)));
        if has_blank_id && !ids.is_empty() {
            return Err(TranscriptError::BlankConversationId);
        }
        let speakers: Vec<Option<Speaker>> =
            values.iter().map(|row| parse_row(row, &[], import).ok()?.speaker).collect();
        if let Some(column) = find_id_column(&values, &speakers, import) {
            return Err(TranscriptError::UnexplainedColumn { column });
        }
        if has_message_ids {
            if let Some(column) = find_author_column(&values, &speakers, import) {
                return Err(TranscriptError::UnexplainedColumn { column });
            }
            if let Some(column) = find_restarted_counter(&values) {
                return Err(TranscriptError::RestartedCounter { column });
            }
            return Ok(false);
        }
        // Every row has an id of its own. That is a list of opening messages only if the user wrote them all.
        let has_bot_message = speakers.iter().any(|speaker| speaker.is_some_and(|speaker| speaker != Speaker::User));
        if has_bot_message && rows.len() > 1 { Err(TranscriptError::UngroupedRows) } else { Ok(true) }
    }
}

fn push_row(
    builder: &mut ConversationBuilder,
    row: &Row,
    id_fields: &[&str],
    import: &ImportSettings,
) -> Result<(), TranscriptError> {
    let parsed = parse_row(&row.record.value, id_fields, import)?;
    if row.follows_unreadable_row {
        return Err(TranscriptError::PreviousRowUnreadable);
    }
    let mut header = read_header(&row.record.value, import)?.builder.conversation;
    if let Some(system) = header.system.take() {
        builder.push_system(system);
    }
    builder.conversation.merge_part(header)?;
    builder.push_message(parsed)
}

/// Fails if `row`, which gave the entries `added`, is from another customer than `first_id`. Conversations may be
/// numbered for each customer, so only an id that `import` names is trusted to join two.
fn check_customer(
    first_id: &mut Option<Text>,
    row: &Value,
    added: &[ConversationEntry],
    import: &ImportSettings,
) -> Result<(), TranscriptError> {
    let is_mapped = import.conversation_id.is_some() || import.is_single_conversation;
    if is_mapped || !added.iter().any(ConversationEntry::is_user_turn) {
        return Ok(());
    }
    match CUSTOMER_ID_FIELDS.into_iter().find_map(|field| Some((field, find_text(row, &[field])?))) {
        Some((field, id)) if *first_id.get_or_insert_with(|| id.clone()) != id => {
            Err(TranscriptError::SeveralCustomers { field })
        }
        _ => Ok(()),
    }
}

/// Returns the `--truth` labels of `fields` and of `row`, if both have one and they differ.
fn find_conflicting_labels(fields: &Map<String, Value>, row: &Value, import: &ImportSettings) -> Option<[Text; 2]> {
    let path = import.truth.as_deref()?;
    let first = to_trimmed_text(fields.get(path)?);
    let second = to_trimmed_text(get_field(row, path).filter(|value| !is_blank(value))?);
    let is_same_number = first.parse::<f64>().is_ok_and(|number| second.parse::<f64>() == Ok(number));
    (!is_same_number && !first.eq_ignore_ascii_case(&second)).then_some([first, second])
}

/// Keeps the first value of each path that `import` names, unless a later row has one that `--where` selects.
fn collect_fields(fields: &mut Map<String, Value>, row: &Value, import: &ImportSettings) {
    for path in import.list_record_paths() {
        let Some(value) = get_field(row, path).filter(|value| !is_blank(value)) else { continue };
        let is_selected = import.filters.iter().any(|filter| filter.path == path && filter.matches_value(value));
        if is_selected || !fields.contains_key(path) {
            fields.insert(path.into(), value.clone());
        }
    }
}
