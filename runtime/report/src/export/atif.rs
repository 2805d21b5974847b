//! Exports a job's runs as ATIF trajectories.

use std::io::Write;

use forkcast_journal::{ConversationPrefix, RunId, StoredJob};
use forkcast_tools::Secrets;
use forkcast_transcript::{Conversation, ConversationEntry, to_atif_trajectory};
use serde_json::{Value, json};

use super::{
    ExportError,
    call_threads::{CallThread, read_call_threads},
};
use crate::result::RunResult;

/// Writes one line for each thread of each finished run, and returns the number of those runs.
pub(super) fn write_atif(job: &StoredJob, secrets: &Secrets, out: &mut impl Write) -> Result<usize, ExportError> {
    let status = job.get_status();
    let mut run_count = 0;
    for (&run, entry) in job.state.runs.iter().filter(|(_, entry)| entry.end.is_some()) {
        let fork = job.read_fork(run)?;
        let result = RunResult::from_entry(job, run, entry, status)?;
        let trajectories = match &fork.conversation {
            Some(prefix) => vec![convert_conversation(job, prefix, &result)],
            None => convert_threads(read_call_threads(job, run, &fork, result.first_live_call)?, &result),
        };
        for mut trajectory in trajectories {
            let extra = &mut trajectory["extra"];
            extra["twin"] = json!(result.twin);
            extra["status"] = json!(result.status);
            extra["scores"] = json!(result.scores);
            extra["job"] = json!(job.spec.id);
            writeln!(out, "{}", secrets.redact_shared_json(&trajectory.to_string()))?;
        }
        run_count += 1;
    }
    Ok(run_count)
}

fn convert_conversation(job: &StoredJob, prefix: &ConversationPrefix, result: &RunResult) -> Value {
    let twin = job.spec.get_twin(result.id);
    let twin_messages = result.conversation.as_ref().map_or(&[][..], |continuation| &continuation.messages);
    let mut conversation = build_run_conversation(job, result.id, prefix, twin_messages);
    let copied_count = prefix.get_shared_messages().len();
    for entry in conversation.messages[copied_count..].iter_mut().filter(|entry| entry.is_reply()) {
        entry.model = twin.settings.model.clone();
    }
    let mut trajectory = to_atif_trajectory(&conversation, &twin.name, copied_count);
    trajectory["extra"]["source"] = json!(prefix.source.id);
    trajectory
}

/// Returns a trajectory for each of `threads`. A run that called no model has one, whose only step is its output.
fn convert_threads(threads: Vec<CallThread>, result: &RunResult) -> Vec<Value> {
    let header = Conversation { case: result.case.clone(), ..Conversation::new(result.run.as_str()) };
    if threads.is_empty() {
        let mut trajectory = to_atif_trajectory(&header, &result.twin, 0);
        trajectory["steps"] = json!([{"step_id": 1, "source": "agent", "message": result.output, "llm_call_count": 0}]);
        return vec![trajectory];
    }
    let mut trajectories = Vec::new();
    for (index, thread) in threads.into_iter().enumerate() {
        let conversation = Conversation { system: thread.system, messages: thread.messages, ..header.clone() };
        let mut trajectory = to_atif_trajectory(&conversation, &result.twin, thread.copied_count);
        trajectory["trajectory_id"] = json!(format!("{}/{}", result.run, index + 1));
        if thread.omitted_count > 0 {
            trajectory["extra"]["omitted_messages"] = json!(thread.omitted_count);
        }
        let steps = trajectory["steps"].as_array_mut().into_iter().flatten();
        let reply_steps = steps.filter(|step| step["source"] == "agent" && step["is_copied_context"].is_null());
        for (step, call) in reply_steps.zip(thread.calls) {
            step["extra"] = json!({"key": call.key});
            if let Some(usage) = call.usage {
                step["metrics"] = json!({"prompt_tokens": usage.input, "completion_tokens": usage.output, "cached_tokens": usage.cache_read});
            }
        }
        trajectories.push(trajectory);
    }
    trajectories
}

/// Returns the conversation of `run` as its twin had it: the shared messages of `prefix`, and then `twin_messages`.
pub(super) fn build_run_conversation(
    job: &StoredJob,
    run: RunId,
    prefix: &ConversationPrefix,
    twin_messages: &[ConversationEntry],
) -> Conversation {
    let twin = job.spec.get_twin(run);
    Conversation {
        id: job.spec.format_run_name(run).into(),
        system: twin.system.clone().or(prefix.source.system.clone()),
        tools: twin.tools.clone().unwrap_or(prefix.source.tools.clone()),
        messages: [prefix.get_shared_messages(), twin_messages].concat(),
        expected: None,
        ..Conversation::clone(&prefix.source)
    }
}
