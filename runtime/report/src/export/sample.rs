//! Runs as a labeller sees them: with their inputs, and without their twins, scores and costs.

use std::{collections::HashMap, io::Write};

use forkcast_config::ScoreKind;
use forkcast_core::{Message, ToolCall, truncate_middle};
use forkcast_journal::{Fork, JournalError, RunCoordinates, RunEnd, RunId, StoredJob};
use forkcast_tools::Secrets;
use forkcast_transcript::{ConversationEntry, escape_csv_cell};

use super::ExportError;
use crate::result::{
    labels::{LabelSample, SampleItem},
    load_run_state,
};

const COLUMNS: [&str; 7] = ["sample_id", "label", "question", "case", "input", "expected", "output"];
/// Excel holds 32,767 characters in a cell, and moves the rest of a longer one into new rows.
const MAX_CELL_BYTES: usize = 32_000;
const NO_REPLY_OUTPUT: &str = "[The run failed without a usable reply.]";

/// The texts from which a person labels one run. Secrets are redacted.
pub struct BlindRun {
    pub case: String,
    /// What every twin was given: the judge's `context`, the goal, and the parameters or the shared messages.
    pub input: String,
    pub expected: String,
    /// The run's tool calls and reply, or its part of a conversation.
    pub output: String,
}

impl BlindRun {
    /// Reads the run of `item` from `job`.
    pub fn read_item(job: &StoredJob, item: &SampleItem, secrets: &Secrets) -> Result<Self, JournalError> {
        let fork = job.read_fork(item.run)?;
        // A path inside the run's directory would reveal its twin.
        let twin_directory = format!("/twins/{}/", job.spec.format_run_name(item.run));
        let output = render_output(job, item.run, &fork)?.replace(&twin_directory, "/");
        let redact_text = |text: &str| secrets.redact_shared_text(text.trim()).into_owned();
        Ok(Self {
            case: redact_text(&fork.case),
            input: redact_text(&render_input(job, item.run, &fork)?),
            expected: redact_text(fork.expected.as_deref().unwrap_or_default()),
            output: redact_text(&output),
        })
    }
}

/// Writes the runs of the first `case_count` cases of `sample` to `out` as CSV. `labels` has the text of any labels that
/// are already known, by sample id.
pub fn export_sample(
    job: &StoredJob,
    sample: &LabelSample,
    case_count: usize,
    labels: &HashMap<String, String>,
    secrets: &Secrets,
    out: impl Write,
) -> Result<(), ExportError> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(COLUMNS)?;
    let question = secrets.redact_shared_text(&sample.describe_task()).into_owned();
    for item in sample.list_items(case_count) {
        let BlindRun { case, input, expected, output } = BlindRun::read_item(job, item, secrets)?;
        let label = labels.get(&item.sample_id).cloned().unwrap_or_default();
        let cells = [&item.sample_id, &label, &question, &case, &input, &expected, &output];
        out.write_record(cells.map(|text| escape_csv_cell(&truncate_middle(text, MAX_CELL_BYTES)).into_owned()))?;
    }
    Ok(out.flush()?)
}

/// The result is the same for every run of `fork`.
fn render_input(job: &StoredJob, run: RunId, fork: &Fork) -> Result<String, JournalError> {
    let spec = &job.spec;
    let mut lines = Vec::new();
    if let Some(ScoreKind::Judge { context: Some(context), .. }) = spec.twins.scores.first().map(|score| &score.kind) {
        lines.push(format!("context: {context}"));
    }
    if let Some(prefix) = &fork.conversation {
        lines.extend(prefix.source.persona.iter().map(|persona| format!("persona: {persona}")));
        if !prefix.scores_shared_messages {
            lines.push(render_messages(prefix.get_shared_messages()));
        }
    } else if !fork.params.contains_key("goal") {
        let first_run = spec.get_run_id(RunCoordinates { repeat: 0, twin: 0, ..spec.get_coordinates(run) });
        let state = load_run_state(job, first_run)?;
        lines.extend(
            state.context.get("graph.goal").filter(|goal| !goal.is_empty()).map(|goal| format!("goal: {goal}")),
        );
    }
    lines.extend(fork.params.iter().map(|(name, value)| format!("{name}: {value}")));
    Ok(lines.join("\n"))
}

fn render_output(job: &StoredJob, run: RunId, fork: &Fork) -> Result<String, JournalError> {
    if job.read_run_scores(run)?.is_some_and(|scores| scores.has_skipped_scorers) {
        return Ok(NO_REPLY_OUTPUT.into());
    }
    let RunEnd { output, conversation, .. } = job.read_run_end(run)?.unwrap_or_default();
    if let Some((prefix, continuation)) = fork.conversation.as_ref().zip(conversation) {
        return Ok(render_messages(&[prefix.get_scored_messages(), &continuation.messages].concat()));
    }
    let records = job.read_records(Some(run))?;
    let mut lines = Vec::from_iter(records.iter().flat_map(|record| record.get_tool_calls()).map(format_tool_call));
    lines.push(output.to_string());
    Ok(lines.join("\n"))
}

fn render_messages(entries: &[ConversationEntry]) -> String {
    let mut lines = Vec::new();
    for entry in entries {
        match &entry.message {
            Message::User(text) => lines.push(format!("user: {text}")),
            Message::Image(_) => lines.push("user: [An image.]".into()),
            Message::Tool(result) => lines.push(format!("tool result: {}", result.text)),
            Message::Assistant(reply) => {
                lines.extend(entry.has_visible_text().then(|| format!("assistant: {}", reply.text)));
                lines.extend(reply.tool_calls.iter().map(format_tool_call));
            }
        }
    }
    lines.join("\n")
}

fn format_tool_call(call: &ToolCall) -> String {
    format!("tool call: {} {}", call.name, call.arguments)
}
