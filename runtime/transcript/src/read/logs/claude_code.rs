//! Claude Code sessions: one event a line, linked into a tree by `parentUuid`.

use std::collections::{HashMap, HashSet};

use forkcast_config::{ImportSettings, InputError, Record};
use serde_json::Value;

use crate::{
    TranscriptError,
    read::{
        SkipCounts, SkipReason,
        dialect::{ConversationBuilder, parse_message},
        fields::{find_text, find_timestamp, get_str, list_items},
        importer::{Imported, ImportedStream, Importer, Probe},
        input::InputFile,
    },
};

pub(in crate::read) struct ClaudeCodeImporter;

impl Importer for ClaudeCodeImporter {
    fn get_name(&self) -> &'static str {
        "claude-code"
    }

    fn recognizes_file(&self, probe: &Probe) -> bool {
        probe.has_fields(&["parentUuid", "type", "message"])
            || probe.has_fields(&["isSidechain", "type"])
            || probe.has_fields(&["leafUuid", "summary"])
            || probe
                .has_record(|record| ["file-history-snapshot", "queue-operation"].contains(&get_str(record, "type")))
    }

    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        let mut results = Vec::new();
        let mut rows = Vec::new();
        let mut skipped = SkipCounts::default();
        for read in input.read_records(&[], Vec::new())? {
            match read {
                Ok(mut row) => {
                    let reason =
                        if row.value["isSidechain"] == true { SkipReason::SubAgent } else { SkipReason::Metadata };
                    skipped.add_count(reason, usize::from(!is_message(&row.value)));
                    // This field repeats the tool's output, often with the whole of a file.
                    row.value.as_object_mut().and_then(|fields| fields.remove("toolUseResult"));
                    rows.push(row);
                }
                Err(error) => results.push(Err(error)),
            }
        }
        let message_count = rows.iter().filter(|row| is_message(&row.value)).count();
        if message_count == 0 && skipped.0.contains_key(&SkipReason::SubAgent) {
            return Err(InputError::from_file(&input.path, TranscriptError::OnlySubAgent));
        }
        let mut tree = EventTree::new(&rows);
        let mut sessions = Vec::new();
        while let Some(leaf) = tree.find_next_leaf() {
            let imported = tree.take_thread(leaf).and_then(|thread| read_thread(&thread, &input, import));
            sessions.push(imported.map_err(|cause| InputError::from_line(&input.path, rows[leaf].line, cause)));
        }
        if let Some(Ok(latest)) = sessions.first_mut() {
            let abandoned_count =
                (0..rows.len()).filter(|index| !tree.is_taken[*index] && is_message(&rows[*index].value));
            skipped.add_count(SkipReason::AbandonedBranch, abandoned_count.count());
            latest.skipped.add_counts(&skipped);
        }
        results.extend(sessions.into_iter().rev());
        Ok(Box::new(results.into_iter()))
    }
}

/// Whether `row` is a message of the main agent. Claude Code writes its own error texts as replies.
fn is_message(row: &Value) -> bool {
    ["user", "assistant"].contains(&get_str(row, "type"))
        && row["message"].is_object()
        && row["isSidechain"] != true
        && row["message"]["model"] != "<synthetic>"
        && row["isApiErrorMessage"] != true
}

/// Returns the values of `field` in the blocks of `row` that have the type `kind`.
fn iter_block_ids<'v>(row: &'v Value, kind: &'v str, field: &'v str) -> impl Iterator<Item = &'v str> {
    let blocks = list_items(&row["message"]["content"]).iter();
    blocks.filter(move |block| block["type"] == kind).map(move |block| get_str(block, field))
}

/// The rows of a file, indexed by their links.
struct EventTree<'r> {
    rows: &'r [Record],
    index_by_uuid: HashMap<&'r str, usize>,
    /// The rows of each reply, which has a line for each of its blocks.
    rows_by_reply_id: HashMap<&'r str, Vec<usize>>,
    /// The last row that has a result of each call.
    result_by_call_id: HashMap<&'r str, usize>,
    is_taken: Vec<bool>,
    finished_sessions: HashSet<&'r str>,
    /// The rows from here on have been searched for a leaf.
    search_end: usize,
}

impl<'r> EventTree<'r> {
    fn new(rows: &'r [Record]) -> Self {
        let mut tree = Self {
            rows,
            index_by_uuid: HashMap::new(),
            rows_by_reply_id: HashMap::new(),
            result_by_call_id: HashMap::new(),
            is_taken: vec![false; rows.len()],
            finished_sessions: HashSet::new(),
            search_end: rows.len(),
        };
        for (index, Record { value: row, .. }) in rows.iter().enumerate() {
            // A resumed session may repeat earlier rows.
            if let Some(uuid) = row["uuid"].as_str()
                && *tree.index_by_uuid.entry(uuid).or_insert(index) != index
            {
                tree.is_taken[index] = true;
                continue;
            }
            if let Some(id) = row["message"]["id"].as_str() {
                tree.rows_by_reply_id.entry(id).or_default().push(index);
            }
            tree.result_by_call_id.extend(iter_block_ids(row, "tool_result", "tool_use_id").map(|id| (id, index)));
        }
        tree
    }

    /// Returns the last message of the latest session that no thread has covered.
    fn find_next_leaf(&mut self) -> Option<usize> {
        while let Some(index) = self.search_end.checked_sub(1) {
            self.search_end = index;
            let row = &self.rows[index].value;
            if is_message(row) && !self.is_taken[index] && self.finished_sessions.insert(get_str(row, "sessionId")) {
                return Some(index);
            }
        }
        None
    }

    /// Returns the messages from the root to `leaf`. Parallel calls branch the tree, so the other lines of each reply
    /// and the results of its calls are added.
    fn take_thread(&mut self, leaf: usize) -> Result<Vec<&'r Record>, TranscriptError> {
        let rows = self.rows;
        let mut chain = Vec::new();
        let mut visited = HashSet::new();
        let mut next = Some(leaf);
        while let Some(index) = next.filter(|index| visited.insert(*index)) {
            chain.push(index);
            self.finished_sessions.insert(get_str(&rows[index].value, "sessionId"));
            next = self.find_parent(index)?;
        }
        let mut thread = Vec::new();
        let mut included = HashSet::new();
        for index in chain.into_iter().rev() {
            if included.contains(&index) {
                continue;
            }
            let reply_id = rows[index].value["message"]["id"].as_str();
            let mut group =
                reply_id.and_then(|id| self.rows_by_reply_id.get(id)).cloned().unwrap_or_else(|| vec![index]);
            let call_ids = group.iter().flat_map(|line| iter_block_ids(&rows[*line].value, "tool_use", "id"));
            let results: Vec<usize> = call_ids.filter_map(|id| self.result_by_call_id.get(id).copied()).collect();
            group.extend(results);
            for member in group.into_iter().filter(|member| included.insert(*member)) {
                self.is_taken[member] = true;
                thread.extend(Some(&rows[member]).filter(|row| is_message(&row.value)));
            }
        }
        Ok(thread)
    }

    /// Returns the row before `index`. A compaction starts a new root, which names the row that it follows.
    fn find_parent(&self, index: usize) -> Result<Option<usize>, TranscriptError> {
        let row = &self.rows[index].value;
        // A log that was stripped of its links is in order.
        if row.get("parentUuid").is_none() {
            return Ok(index.checked_sub(1).filter(|previous| {
                let session = &self.rows[*previous].value["sessionId"];
                session.is_null() || *session == row["sessionId"]
            }));
        }
        let Some(uuid) = row["parentUuid"].as_str() else {
            return Ok(row["logicalParentUuid"].as_str().and_then(|uuid| self.index_by_uuid.get(uuid).copied()));
        };
        let parent = self.index_by_uuid.get(uuid).copied();
        parent.map(Some).ok_or_else(|| TranscriptError::MissingParent { id: uuid.into() })
    }
}

fn read_thread(thread: &[&Record], input: &InputFile, import: &ImportSettings) -> Result<Imported, TranscriptError> {
    let mut builder = ConversationBuilder::default();
    let mut last_reply_id = None;
    for Record { value: row, .. } in thread {
        let mut parsed = parse_message(&row["message"], &[], import)?;
        let entries = std::mem::take(&mut parsed.entries);
        builder.push_message(parsed)?;
        let reply_id = row["message"]["id"].as_str();
        for mut entry in entries {
            entry.timestamp = find_timestamp(row, &["timestamp"]);
            builder.push_entry(entry, reply_id.is_some() && reply_id == last_reply_id)?;
            last_reply_id = reply_id;
        }
    }
    let last = thread.last().ok_or(TranscriptError::NoMessages)?;
    let id = find_text(&last.value, &["sessionId"]).unwrap_or_else(|| input.stem.clone());
    Imported::from_builder(builder, id, last.line, last.value.clone())
}
