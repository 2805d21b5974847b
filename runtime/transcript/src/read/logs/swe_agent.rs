//! The trajectories of SWE-agent (`history`) and mini-swe-agent (`messages`).

use forkcast_config::{ImportSettings, InputError, Record};
use forkcast_core::Text;
use serde_json::Value;

use super::require_list;
use crate::{
    TranscriptError,
    read::{
        SkipReason,
        dialect::ConversationBuilder,
        fields::{find_text, find_timestamp, get_str, list_items},
        importer::{FileSample, ImportedConversation, ImportedStream, Importer, read_each_record},
        input::InputFile,
    },
};

pub(in crate::read) struct SweAgentImporter;

impl Importer for SweAgentImporter {
    fn get_name(&self) -> &'static str {
        "swe-agent"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        let has_swe_agent_messages = sample.text.contains("\"message_type\"") && sample.text.contains("\"agent\"");
        sample.has_record(|record| get_str(record, "trajectory_format").starts_with("mini-swe-agent"))
            || sample.has_fields(&["history", "trajectory"])
            || (sample.has_fields(&["history"]) && has_swe_agent_messages)
    }

    fn read_file(&self, mut input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        // Older versions of mini-swe-agent save the bare list of messages.
        if FileSample::from_input(&input)?.has_fields(&["role", "content"]) {
            let messages = input.read_records(&[], Vec::new())?.map(|record| record.map(|record| record.value));
            let value = serde_json::json!({"messages": messages.collect::<Result<Vec<_>, _>>()?});
            input.replace_with_jsonl([Ok(Record { line: 1, value })].into_iter())?;
        }
        read_each_record(input, import, read_trajectory)
    }
}

fn read_trajectory(
    record: Record,
    default_id: Text,
    import: &ImportSettings,
) -> Result<ImportedConversation, TranscriptError> {
    let trajectory = &record.value;
    let field = if trajectory["messages"].is_array() { "messages" } else { "history" };
    let messages = require_list(trajectory, "swe-agent", field)?;
    let model = find_text(trajectory, &["info.config.model.model_name", "replay_config.agent.model.name"]);
    let main_agent = messages.first().map_or(&Value::Null, |message| &message["agent"]);
    let mut builder = ConversationBuilder::default();
    for message in messages {
        if message["role"] == "exit" {
            builder.skipped.add_count(SkipReason::Metadata, 1);
        } else if !message["agent"].is_null() && message["agent"] != *main_agent {
            builder.skipped.add_count(SkipReason::SubAgent, 1);
        } else {
            let timestamp = find_timestamp(message, &["extra.timestamp"]);
            // With the Responses API, a reply is the whole response object.
            let items = if message["object"] == "response" { &message["output"] } else { message };
            for item in list_items(items) {
                builder.push_logged_with_defaults(item, import, timestamp, model.as_ref())?;
            }
        }
    }
    let id = find_text(trajectory, &["instance_id"]).unwrap_or_else(|| default_id.trim_end_matches(".traj").into());
    ImportedConversation::from_builder(builder, id, record.line, record.value)
}
