//! Exports each run as one JSON line or CSV row, with provenance fields (hashes, request digests, served models).

use std::{borrow::Cow, collections::BTreeSet, io::Write};

use forkcast_config::{ScoreKind, get_field, to_plain_text};
use forkcast_core::Text;
use forkcast_journal::{CallEnd, ConversationPrefix, Event, Fork, JournalError, RunId, StoredJob};
use forkcast_tools::Secrets;
use forkcast_transcript::{Conversation, ConversationEntry, compute_fingerprint, escape_csv_cell, to_native_record};
use serde_json::{Map, Value, json};

use super::{ExportError, atif::build_run_conversation};
use crate::{failures::list_case_inputs, result::RunResult};

/// A column's name is the last part of its field's path.
#[rustfmt::skip]
const LEADING_COLUMNS: [&str; 9] = ["job", "run", "twin", "case", "fork", "repeat", "mode", "status", "stop"];
#[rustfmt::skip]
const TRAILING_COLUMNS: [&str; 19] = [
    "usage.turns", "usage.input_tokens", "usage.output_tokens", "usage.total_tokens", "usage.cached_tokens",
    "usage.cost_usd", "tokens_under_test", "cost_usd_under_test", "latency_ms", "invented_results", "served_models",
    "simulator_and_judge_models", "case_hash", "pipeline_hash", "request_digests", "path", "notes", "output",
    "expected",
];

pub(super) fn write_jsonl(job: &StoredJob, secrets: &Secrets, out: &mut impl Write) -> Result<(), ExportError> {
    for row in iter_rows(job, secrets) {
        writeln!(out, "{}", row?)?;
    }
    Ok(())
}

pub(super) fn write_csv(job: &StoredJob, secrets: &Secrets, out: &mut impl Write) -> Result<(), ExportError> {
    let scores = collect_score_names(job)?;
    let mut out = csv::Writer::from_writer(out);
    let name = |path: &&str| path.trim_start_matches("usage.").to_owned();
    let score_columns = scores.iter().map(|score| format!("score.{score}"));
    let input_names = collect_input_names(job)?;
    let header = LEADING_COLUMNS.iter().map(name).chain(score_columns).chain(TRAILING_COLUMNS.iter().map(name));
    let judge_scores = job.spec.twins.scores.iter().filter(|score| matches!(score.kind, ScoreKind::Judge { .. }));
    let reason_columns = judge_scores.clone().map(|score| format!("reason.{}", score.name));
    out.write_record(header.chain(input_names.iter().map(|name| format!("input.{name}"))).chain(reason_columns))?;
    for row in iter_rows(job, secrets) {
        let row = row?;
        let get_value = |path: &&str| get_field(&row, path);
        let score_columns = scores.iter().map(|score| row["scores"].get(score));
        let values =
            LEADING_COLUMNS.iter().map(get_value).chain(score_columns).chain(TRAILING_COLUMNS.iter().map(get_value));
        let inputs = input_names.iter().map(|name| row["inputs"].get(&**name));
        let reasons = judge_scores.clone().map(|score| row["reasons"].get(&*score.name));
        out.write_record(values.chain(inputs).chain(reasons).map(format_cell))?;
    }
    Ok(out.flush()?)
}

fn format_cell(value: Option<&Value>) -> String {
    let text = match value.unwrap_or(&Value::Null) {
        Value::Array(items) => items.iter().map(to_plain_text).collect::<Vec<_>>().join(" ").into(),
        other => to_plain_text(other),
    };
    escape_csv_cell(&text).into()
}

fn collect_input_names(job: &StoredJob) -> Result<BTreeSet<Text>, JournalError> {
    let mut names = BTreeSet::new();
    for entry in &job.state.forks {
        names.extend(list_case_inputs(&job.reader.read_fork(entry.offset)?).into_keys());
    }
    Ok(names)
}

/// Returns the declared score names in order, followed by the other recorded metric names, sorted.
fn collect_score_names(job: &StoredJob) -> Result<Vec<String>, JournalError> {
    let declared: Vec<String> = job.spec.twins.scores.iter().map(|score| score.name.to_string()).collect();
    let mut metric_names = BTreeSet::new();
    for &run in job.state.runs.keys() {
        metric_names
            .extend(job.read_run_scores(run)?.unwrap_or_default().scores.into_keys().map(|name| name.to_string()));
    }
    metric_names.retain(|name| !declared.contains(name));
    Ok(declared.into_iter().chain(metric_names).collect())
}

/// Yields one redacted row per run: its `--json` result plus provenance fields and its conversation or parameters.
fn iter_rows(job: &StoredJob, secrets: &Secrets) -> impl Iterator<Item = Result<Value, ExportError>> {
    let status = job.get_status();
    job.state.runs.iter().map(move |(&run, entry)| {
        let (result, fork) = (RunResult::from_entry(job, run, entry, status)?, job.read_fork(run)?);
        let under_test = result.usage.under_test;
        let pipeline = job.spec.get_pipeline_path(job.spec.get_twin(run));
        let inputs = json!({
            "tokens_under_test": under_test.total_tokens,
            "cost_usd_under_test": under_test.cost_usd,
            "case_hash": compute_case_hash(&fork),
            "pipeline_hash": pipeline.and_then(|path| job.spec.files.get(path)).map(|text| compute_fingerprint(text)),
            "expected": fork.expected,
            "inputs": list_case_inputs(&fork),
        });
        let twin_messages = result.conversation.as_ref().map_or(&[][..], |twin_messages| &twin_messages.messages);
        let case_fields = match &fork.conversation {
            Some(prefix) => build_conversation_record(job, run, prefix, twin_messages),
            None => json!({"params": fork.params}),
        };
        let parts = [json!({"job": job.spec.id}), json!(result), inputs, summarize_calls(job, run)?, case_fields];
        let fields =
            parts.into_iter().filter_map(|part| if let Value::Object(fields) = part { Some(fields) } else { None });
        let row = Value::from(fields.flatten().collect::<Map<_, _>>());
        Ok(match secrets.redact_shared_json(&row.to_string()) {
            Cow::Borrowed(_) => row,
            Cow::Owned(redacted) => serde_json::from_str(&redacted).map_err(std::io::Error::from)?,
        })
    })
}

/// Serializes the run's conversation in forkcast's native format, so that `fork` can import it.
fn build_conversation_record(
    job: &StoredJob,
    run: RunId,
    prefix: &ConversationPrefix,
    twin_messages: &[ConversationEntry],
) -> Value {
    let mut record = to_native_record(&build_run_conversation(job, run, prefix, twin_messages));
    record["source"] = json!(prefix.source.id);
    record["first_own_message"] = json!(twin_messages.first().map(|entry| &entry.id));
    record
}

/// Hashes all inputs of `fork`, excluding anything that depends on the machine or the time.
fn compute_case_hash(fork: &Fork) -> String {
    let steps: Vec<_> = fork.steps.iter().map(|step| (&step.node, &step.output)).collect();
    let conversation = fork.conversation.as_ref().map(|prefix| {
        (to_native_record(&Conversation { expected: None, ..Conversation::clone(&prefix.source) }), prefix.cut.end)
    });
    compute_fingerprint(&json!([fork.params, fork.expected, steps, fork.workspace, conversation]).to_string())
}

fn summarize_calls(job: &StoredJob, run: RunId) -> Result<Value, JournalError> {
    let (mut digests, mut seen_keys) = (Vec::new(), BTreeSet::new());
    let (mut under_test, mut auxiliary_models) = (BTreeSet::new(), BTreeSet::new());
    for record in job.read_records(Some(run))? {
        match record.event {
            Event::CallStarted(intent) if seen_keys.insert(record.key) => {
                digests.push(format!("xxh3:{:016x}", intent.digest))
            }
            Event::CallFinished(call) => {
                if let CallEnd::Answered(reply) = call.end {
                    (if call.role.is_under_test() { &mut under_test } else { &mut auxiliary_models })
                        .extend(reply.served_model);
                }
            }
            _ => {}
        }
    }
    Ok(json!({"served_models": under_test, "simulator_and_judge_models": auxiliary_models, "request_digests": digests}))
}
