//! Recorded jobs that use loops, tools, commands, branches and judges. Each is stored twice: paused, to be resumed,
//! and finished, to be replayed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use forkcast_model_server::Role;

use super::{RECORDINGS_DIRECTORY, assert_json_includes, remove_fields};
use crate::support::*;

const EXPERIMENT: &str = "experiment p.dot --cases cases.csv --twins twins.toml --concurrency 1";
const TWINS: &str = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n";
const MATCH_SCORE: &str = "[scores.large]\nmatches = \"large\"\n";

struct RecordedJobSpec {
    name: &'static str,
    pipeline: &'static str,
    /// Appended to `TWINS`.
    settings: &'static str,
    command: &'static str,
    /// The `--budget-turns` at which the job pauses.
    turn_limit: u64,
}

/// A deterministic model for every role.
fn answer_request(request: &ReceivedRequest) -> MockResponse {
    let text = request.get_all_text();
    let result_count = request.messages.iter().filter(|message| message.role == Role::Tool).count();
    let has_tool = |name: &str| request.tools.iter().any(|tool| tool == name);
    if request.system.starts_with("You judge") {
        return MockResponse::from_text(
            json!({"reason": "By its model.", "score": u8::from(text.contains("large"))}).to_string(),
        );
    }
    if request.system.contains("You review") {
        return MockResponse::from_text(
            json!({"satisfied": text.contains("3 messages"), "issues": ["Revise it."]}).to_string(),
        );
    }
    if request.system.starts_with("You play") {
        return MockResponse::from_text("Thank you.");
    }
    match result_count {
        0 if has_tool("shell") => {
            MockResponse::from_tool_call("write_file", json!({"path": "out.txt", "content": request.model}))
        }
        1 if has_tool("shell") => {
            MockResponse::from_tool_call("shell", json!({"command": "cat out.txt notes.txt > all.txt"}))
        }
        2 if has_tool("shell") => MockResponse::from_tool_call("read_file", json!({"path": "all.txt"})),
        0 if has_tool("get_order") => MockResponse::from_tool_call("get_order", json!({"id": 7})),
        _ => super::answer_deterministically(request),
    }
}

impl RecordedJobSpec {
    fn get_directory(&self, format: u32) -> PathBuf {
        Path::new(RECORDINGS_DIRECTORY).join(format!("format-{format}/{}", self.name))
    }

    fn create_project(&self) -> TestProject {
        let call =
            json!({"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": "{\"id\":7}"}});
        let messages = json!([
            {"role": "user", "content": "Where is my order?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
            {"role": "assistant", "content": "I cannot say."},
            {"role": "user", "content": "A person, please."},
        ]);
        let chats = ["first", "second"].map(|id| format!("{}\n", json!({"id": id, "messages": messages})));
        let project = TestProject::new(answer_request);
        project
            .write_pipeline(self.pipeline)
            .write_file("notes.txt", "three small words\n")
            .write_file("twins.toml", &[TWINS, self.settings, MATCH_SCORE].concat())
            .write_file("cases.csv", "id,topic\nfirst,tides\nsecond,winds\n")
            .write_file("chats.jsonl", &chats.concat());
        project
    }

    fn record_jobs(&self, directory: &Path) {
        let project = self.create_project();
        let archive_job = |name: &str| {
            let flags = "--exclude snapshots --exclude '*.sample' --owner 0 --group 0 --numeric-owner";
            project.run_shell(&format!("tar -C .. {flags} -czf '{}/{name}.tar.gz' job", directory.display()));
            remove_fields(project.run_json("report ../job", 0), &["logs_dir", "workspace", "notes", "verdicts"])
        };
        project.run_json(&format!("{} --logs-root ../job --budget-turns {}", self.command, self.turn_limit), 3);
        fs::create_dir_all(directory).unwrap();
        let paused = archive_job("paused");
        project.run_json("resume ../job --budget-turns 999", 0);
        let expected = json!({"paused": paused, "finished": archive_job("finished")});
        fs::write(directory.join("expected.json"), format!("{expected}\n")).unwrap();
    }

    fn assert_resumes_and_replays(&self) {
        let latest = self.get_directory(forkcast_journal::FORMAT_VERSION);
        if !latest.exists() {
            self.record_jobs(&latest);
            panic!("recorded {}; commit it", latest.display());
        }
        for directory in (1..=forkcast_journal::FORMAT_VERSION).map(|format| self.get_directory(format)) {
            let expected: Value = serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap();
            let project = self.create_project();
            for name in ["paused", "finished"] {
                project
                    .run_shell(&format!("tar -C .. -xzf '{}/{name}.tar.gz'; mv ../job ../{name}", directory.display()));
                assert_json_includes(&project.run_json(&format!("report ../{name}"), 0), &expected[name], name);
            }
            let finished = get_deterministic_fields(&expected["finished"]);
            assert_eq!(get_deterministic_fields(&project.run_json("resume ../paused --budget-turns 999", 0)), finished);
            let request_count = project.server.get_stats().requests;
            assert_eq!(expected["finished"]["usage"]["turns"], request_count + self.turn_limit);

            for name in ["paused", "finished"] {
                let replay = project.run_json(&format!("{} --replay ../{name}", self.command), 0);
                assert_eq!(
                    get_deterministic_fields(&replay),
                    finished,
                    "the replay of `{name}` differs: {}",
                    replay["notes"]
                );
            }
            assert_eq!(project.server.get_stats().requests, request_count, "a replay called the model");
        }
    }
}

#[test]
fn free_flow_job_resumes_and_replays() {
    let pipeline = r#"mode=free_flow
        write [prompt="Write on $topic.", tools=none]
        check [type=critic, prompt="Is it complete?"]; lint [type=critic, tool_command="grep -q reply"]
        start -> write -> exit; check -> write [feedback=true]; lint -> write [feedback=true]"#;
    let settings = "[scores.revised]\ncommand = \"grep -q '3 messages'\"\n";
    RecordedJobSpec { name: "free-flow", pipeline, settings, command: EXPERIMENT, turn_limit: 6 }
        .assert_resumes_and_replays();
}

#[test]
fn tool_using_job_resumes_and_replays() {
    let pipeline = r#"code [prompt="Write a file on $topic."]; start -> code -> exit"#;
    let settings = "[scores.file]\ncommand = \"grep -q large all.txt\"\n";
    RecordedJobSpec { name: "tools", pipeline, settings, command: EXPERIMENT, turn_limit: 6 }
        .assert_resumes_and_replays();
}

#[test]
fn job_with_failing_command_resumes_and_replays() {
    let pipeline = r#"node [tools=none]; write [prompt="Write on $topic."]; repair [prompt="Repair it."]
        test [shape=parallelogram, tool_command="echo 1 failed; echo no such test >&2; exit 4"]
        start -> write -> test; test -> exit [condition="outcome=success"]
        test -> repair [condition="outcome=fail"]; repair -> exit"#;
    RecordedJobSpec { name: "failing-command", pipeline, settings: "", command: EXPERIMENT, turn_limit: 3 }
        .assert_resumes_and_replays();
}

#[test]
fn first_success_job_resumes_and_replays() {
    let pipeline = r#"node [tools=none]; race [shape=component, join_policy=first_success]; join [shape=tripleoctagon]
        fast [prompt="Write on $topic."]; slow [shape=parallelogram, tool_command="sleep 600"]; sign [prompt="Sign it."]
        start -> race; race -> fast -> join; race -> slow -> join; join -> sign -> exit"#;
    RecordedJobSpec { name: "first-success", pipeline, settings: "", command: EXPERIMENT, turn_limit: 3 }
        .assert_resumes_and_replays();
}

#[test]
fn judged_job_resumes_and_replays() {
    let pipeline = r#"write [prompt="Write on $topic.", tools=none]; start -> write -> exit"#;
    let settings = "[scores.clear]\njudge = \"Is it clear?\"\n";
    RecordedJobSpec { name: "judged", pipeline, settings, command: EXPERIMENT, turn_limit: 3 }
        .assert_resumes_and_replays();
}

#[test]
fn judged_conversations_with_tools_resume_and_replay() {
    let settings = "[[triggers]]\npattern = \"person\"\nrewind = 1\n[user]\nmax_exchanges = 2\n\
                    [scores.solved]\njudge = \"Was it solved?\"\n";
    let command = "fork chats.jsonl --twins twins.toml --concurrency 1";
    RecordedJobSpec { name: "judged-conversations", pipeline: "start -> exit", settings, command, turn_limit: 8 }
        .assert_resumes_and_replays();
}
