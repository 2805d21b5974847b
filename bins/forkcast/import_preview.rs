//! The part of a plan that shows how transcripts were read, so that a misread is seen before anything is paid for.

use forkcast_actors::NewJob;
use forkcast_core::{Message, Text};
use forkcast_report::truncate_line;
use forkcast_services::collect_secrets;
use forkcast_transcript::{ImportSummary, build_history};
use serde::Serialize;

use crate::terminal::{format_count, format_thousands};

const MAX_PREVIEW_MESSAGES: usize = 8;
const MAX_LINE_CHARS: usize = 110;

/// What was read, and the start of one conversation.
#[derive(Serialize)]
pub struct ImportPreview {
    #[serde(flatten)]
    summary: ImportSummary,
    preview: Option<ConversationPreview>,
}

#[derive(Serialize)]
struct ConversationPreview {
    conversation: Text,
    /// The first messages that the twins get.
    messages: Vec<PreviewLine>,
    /// How many more they get.
    remaining_messages: usize,
}

#[derive(Serialize)]
struct PreviewLine {
    role: &'static str,
    text: String,
}

impl ImportPreview {
    /// Returns `None` unless `job` was created from transcripts.
    pub fn from_job(job: &NewJob) -> Option<Self> {
        Some(Self { summary: job.import_summary.clone()?, preview: build_preview(job) })
    }

    pub fn render_text(&self) -> String {
        let ImportSummary { formats, conversations, user_turns, model_turns, tool_calls, left_out } = &self.summary;
        let formats: Vec<_> =
            formats.iter().map(|(name, count)| format!("{name} ({})", format_count(*count as u64, "file"))).collect();
        let counts = [
            (conversations, "conversation"),
            (user_turns, "user turn"),
            (model_turns, "model turn"),
            (tool_calls, "tool call"),
        ];
        let counts = counts.map(|(count, noun)| format_count(*count as u64, noun));
        let mut text = format!("read as {}: {}", formats.join(", "), counts.join(", "));
        for (reason, count) in &left_out.0 {
            text += &format!("\n  left out: {reason} ({})", format_thousands(*count as u64));
        }
        let Some(preview) = &self.preview else { return text };
        text += &format!("\n\n{}, as the twins get it:", truncate_line(&preview.conversation, MAX_LINE_CHARS));
        for PreviewLine { role, text: line } in &preview.messages {
            text += &format!("\n  {role:<9}  {line}");
        }
        if preview.remaining_messages > 0 {
            text += &format!("\n  and {} more", preview.remaining_messages);
        }
        text
    }
}

/// Previews the first fork, or the first conversation that still needs labels.
fn build_preview(job: &NewJob) -> Option<ConversationPreview> {
    let (source, entries) = match job.forks.first().and_then(|fork| fork.conversation.as_ref()) {
        Some(prefix) => (&*prefix.source, prefix.get_shared_messages()),
        None => job.unlabelled.first().map(|conversation| (conversation, &conversation.messages[..]))?,
    };
    let secrets = collect_secrets(&job.spec);
    let build_line =
        |role, text: &str| PreviewLine { role, text: truncate_line(&secrets.redact_text(text), MAX_LINE_CHARS) };
    let mut messages = Vec::from_iter(source.system.iter().map(|text| build_line("system", text)));
    if !source.tools.is_empty() {
        messages.push(build_line("tools", &Vec::from_iter(source.tools.iter().map(|tool| &*tool.name)).join(", ")));
    }
    let history = build_history(entries);
    for message in history.iter().take(MAX_PREVIEW_MESSAGES) {
        match message {
            Message::User(text) => messages.push(build_line("user", text)),
            Message::Image(_) => messages.push(build_line("user", "(an image)")),
            Message::Tool(result) => messages.push(build_line("tool", &result.text)),
            Message::Assistant(reply) => {
                messages.extend((!reply.text.is_empty()).then(|| build_line("assistant", &reply.text)));
                messages.extend(
                    reply
                        .tool_calls
                        .iter()
                        .map(|call| build_line("call", &format!("{} {}", call.name, call.arguments))),
                );
            }
        }
    }
    let remaining_messages = history.len().saturating_sub(MAX_PREVIEW_MESSAGES);
    Some(ConversationPreview { conversation: secrets.redact_text(&source.id).into(), messages, remaining_messages })
}
