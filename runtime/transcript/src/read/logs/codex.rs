//! Codex rollouts: lines of `{timestamp, type, payload}`, whose `response_item`s are Responses items.

use forkcast_config::{ImportSettings, InputError, Record};
use forkcast_core::Text;
use serde_json::Value;

use crate::{
    TranscriptError,
    read::{
        SkipReason,
        dialect::ConversationBuilder,
        fields::{find_text, find_timestamp, get_str, list_items},
        importer::{FileSample, ImportedConversation, ImportedStream, Importer},
        input::InputFile,
    },
};

/// Items that Codex stores for itself, or that only the provider can read.
const METADATA_ITEMS: [&str; 5] = ["ghost_snapshot", "compaction", "compaction_summary", "context_compaction", "other"];
/// The starts of the texts that Codex sends in the user's role.
#[rustfmt::skip]
const CONTEXT_PREFIXES: [&str; 8] = [
    "<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<skill>", "<turn_aborted>",
    "<user_shell_command>", "<subagent_notification>", "<hook_prompt",
];

pub(in crate::read) struct CodexImporter;

impl Importer for CodexImporter {
    fn get_name(&self) -> &'static str {
        "codex"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        sample.has_record(|record| {
            let is_wrapped = ["session_meta", "response_item"].contains(&get_str(record, "type"));
            (is_wrapped && record["payload"].is_object()) || record["record_type"] == "state"
        })
    }

    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        let mut results = Vec::new();
        let mut session = Session::default();
        for read in input.read_records(&[], Vec::new())? {
            let Record { line, value } = match read {
                Ok(record) => record,
                Err(error) => {
                    session.follows_unreadable_row = true;
                    results.push(Err(error));
                    continue;
                }
            };
            if value["type"] == "session_meta" && !session.builder.conversation.messages.is_empty() {
                results.push(std::mem::take(&mut session).into_imported(&input));
            }
            if session.error.is_none() {
                let added = session.add_line(&value, import);
                session.error = added.err().map(|cause| InputError::from_line(&input.path, line, cause));
            }
        }
        results.push(session.into_imported(&input));
        Ok(Box::new(results.into_iter()))
    }
}

#[derive(Default)]
struct Session {
    builder: ConversationBuilder,
    /// The payload of `session_meta`.
    metadata: Value,
    model: Option<Text>,
    /// The index of each message that the user typed, as opposed to the context that Codex sends in the user's role.
    turn_starts: Vec<usize>,
    follows_unreadable_row: bool,
    error: Option<InputError>,
}

impl Session {
    fn add_line(&mut self, line: &Value, import: &ImportSettings) -> Result<(), TranscriptError> {
        // The first rollouts had no wrapper: a header, and then bare items.
        let (kind, payload) = match line.get("payload") {
            Some(payload) => (get_str(line, "type"), payload),
            None if line["type"].is_string() => ("response_item", line),
            None if line["id"].is_string() => ("session_meta", line),
            None => ("", line),
        };
        match kind {
            "session_meta" if self.metadata.is_null() => {
                self.builder.conversation.system = find_text(payload, &["base_instructions.text", "instructions"]);
                self.metadata = payload.clone();
            }
            "response_item" if !METADATA_ITEMS.contains(&get_str(payload, "type")) => {
                return self.add_item(payload, line, import);
            }
            "turn_context" => self.model = find_text(payload, &["model"]),
            "event_msg" if payload["type"] == "thread_rolled_back" => {
                self.roll_back_turns(payload["num_turns"].as_u64().unwrap_or_default() as usize);
            }
            _ => self.builder.skipped.add_count(SkipReason::Metadata, 1),
        }
        Ok(())
    }

    fn add_item(&mut self, item: &Value, line: &Value, import: &ImportSettings) -> Result<(), TranscriptError> {
        if self.follows_unreadable_row {
            return Err(TranscriptError::PreviousRowUnreadable);
        }
        let is_context = list_items(&item["content"]).iter().any(|block| {
            let text = get_str(block, "text").trim_start();
            CONTEXT_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        });
        let start = self.builder.conversation.messages.len();
        let timestamp = find_timestamp(line, &["timestamp"]);
        self.builder.push_logged_with_defaults(item, import, timestamp, self.model.as_ref())?;
        if item["role"] == "user" {
            self.turn_starts.extend((!is_context).then_some(start));
            for entry in &mut self.builder.conversation.messages[start..] {
                entry.is_injected = is_context;
            }
        }
        Ok(())
    }

    fn roll_back_turns(&mut self, turn_count: usize) {
        let removed = self.turn_starts.split_off(self.turn_starts.len().saturating_sub(turn_count));
        if let Some(&start) = removed.first() {
            let removed_count = self.builder.conversation.messages.drain(start..).count();
            self.builder.skipped.add_count(SkipReason::AbandonedBranch, removed_count);
        }
    }

    fn into_imported(self, input: &InputFile) -> Result<ImportedConversation, InputError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        if !self.metadata["source"]["subagent"].is_null() {
            return Err(InputError::from_file(&input.path, TranscriptError::OnlySubAgent));
        }
        let id = find_text(&self.metadata, &["id"]).unwrap_or_else(|| input.stem.clone());
        ImportedConversation::from_builder(self.builder, id, 1, self.metadata)
            .map_err(|cause| InputError::from_file(&input.path, cause))
    }
}
