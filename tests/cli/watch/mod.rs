//! Finding forks: in saved transcripts, in live sources, and through the classifier.

mod classifier;
mod files;
mod public_data;
mod redis;
mod retention;
mod transcripts;

use std::{fs, io::Write, path::Path};

use forkcast_journal::{JobDir, StoredJob};
use rustix::process::Signal;

use crate::support::*;

const DEFAULT_TRIGGER: &str = "SOLICITAÇÃO DIRETA DE HUMANO";
const WATCH_STDIN_COMMAND: &str = "watch --twins twins.toml --source -";

fn join_lines(payloads: &[String]) -> String {
    payloads.join("\n") + "\n"
}

fn format_row(conversation: &str, role: &str, text: &str) -> String {
    format!("{}\n", json!({"conversation_id": conversation, "role": role, "content": text}))
}

/// Creates a project with two twins that each reply once. `top` and `tables` are written before and after them in
/// `twins.toml`.
fn create_watch_project(
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
    top: &str,
    tables: &str,
) -> TestProject {
    let project = TestProject::new(script);
    let twins = "[twins.small]\nsystem = \"Be brief.\"\n[twins.large]\nmodel = \"lab/large\"\nsystem = \"Be kind.\"";
    let score = "[scores.large]\nmatches = \"by large\"";
    project.write_file("twins.toml", &format!("{top}\n{twins}\n[user]\nmax_exchanges = 1\n{score}\n{tables}\n"));
    project
}

/// Formats a transcript in which `texts` alternate between the user and the bot, the user first. A text that ends in
/// `!` has the default trigger.
fn format_transcript(id: &str, texts: &[&str]) -> String {
    let message = |(text, role): (&&str, &str)| json!({"role": role, "content": text, "touchpoint": text.ends_with('!').then_some(DEFAULT_TRIGGER)});
    let messages: Vec<_> = texts.iter().zip(["user", "assistant"].into_iter().cycle()).map(message).collect();
    format!("{}\n", json!({"id": id, "messages": messages}))
}

fn format_payload(model_type: &str, content: Value) -> String {
    json!({"origin": "shop", "model_type": model_type, "content": content}).to_string()
}

/// Formats a message whose id is `conversation` followed by `number`. Even-numbered messages are the user's.
fn format_message_payload(conversation: &str, number: usize, text: &str) -> String {
    let (id, speaker) = (format!("{conversation}{number}"), ["human", "ai"][number % 2]);
    format_payload("message", json!({"id": id, "conversation_id": conversation, "content": text, "type": speaker}))
}

fn format_touchpoint_payload(message: &str) -> String {
    format_payload("touchpoint", json!({"message_id": message, "activity": DEFAULT_TRIGGER}))
}

fn append_to_file(path: &Path, text: &str) {
    fs::File::options().append(true).create(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn get_fork_names(result: &Value) -> Vec<&str> {
    let runs = result["runs"].as_array().unwrap().iter().filter(|run| run["twin"] == "small");
    runs.map(|run| run["fork"].as_str().unwrap()).collect()
}

fn get_notes(result: &Value) -> &str {
    result["notes"].as_str().unwrap()
}

/// Returns the message texts of the only request of twin `small` that ends with `last`.
#[track_caller]
fn find_request_history(project: &TestProject, last: &str) -> Vec<String> {
    let mut requests = project.server.get_requests();
    requests.retain(|request| request.system == "Be brief." && request.get_last_text() == last);
    assert_eq!(requests.len(), 1, "requests that end with {last:?} among {:#?}", project.get_prompts());
    requests[0].messages.iter().map(|message| message.text.clone()).collect()
}

fn open_last_job(project: &TestProject) -> Option<StoredJob> {
    JobDir::find_job(&project.get_path(""), "last").and_then(StoredJob::open_job).ok()
}

#[track_caller]
fn wait_for_scored_runs(project: &TestProject, count: usize) {
    let count_scored_runs = |job: StoredJob| job.state.runs.values().filter(|run| run.scored.is_some()).count();
    wait_until(&format!("{count} scored runs"), || open_last_job(project).map_or(0, count_scored_runs) >= count);
}

#[track_caller]
fn interrupt_watch(mut watch: RunningProcess) -> Value {
    watch.send_signal(Signal::INT);
    let result = watch.wait_for_exit().assert_exit_code(3).parse_json();
    assert_eq!(result["status"], "interrupted");
    result
}

/// Sets `status` to `success`, which is how the replay of a watch that was interrupted while idle ends.
fn with_success_status(mut result: Value) -> Value {
    result["status"] = "success".into();
    result
}

/// Runs `line` with `--json` and with `input` on stdin.
fn run_with_stdin(project: &TestProject, line: &str, input: &str) -> ProcessOutput {
    let path = project.get_external_path("stdin");
    fs::write(&path, input).unwrap();
    project.build_command(&format!("{line} --json")).stdin(fs::File::open(path).unwrap()).output().unwrap().into()
}
