//! Half-finished jobs of every kind and format, which every later release must open, report and resume.
//!
//! A recording is never edited. When `FORMAT` is raised, the first run of these tests records its jobs.

mod features;

use std::{fs, path::Path};

use crate::support::*;

const RECORDINGS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded");

/// Returns a reply that depends on the whole history, and on nothing that a new compiler could change.
fn answer_deterministically(request: &ReceivedRequest) -> MockResponse {
    let (messages, bytes) = (request.messages.len(), request.get_all_text().len());
    MockResponse::from_text(format!(
        "The {} model read {messages} messages of {bytes} bytes, and this is its reply.",
        request.model
    ))
}

fn write_inputs(project: &TestProject) {
    project.write_pipeline(
        r#"node [tools=none]; default_fidelity=full
        draft [prompt="Draft a note on $topic."]; polish [prompt="Polish it."]; sign [prompt="Sign it."]
        count [shape=parallelogram, tool_command="wc -w < notes.txt | tr -d ' '"]
        start -> draft -> polish -> count -> sign -> exit"#,
    );
    let twins = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n[scores.large]\nmatches = \"large\"\n";
    let format_chat = |id| {
        let turns = [("user", "Where is my order?"), ("assistant", "I cannot say."), ("user", "A person, please.")];
        format!(
            "{}\n",
            json!({"id": id, "persona": "A customer.", "messages": turns.map(|(role, content)| json!({"role": role, "content": content}))})
        )
    };
    project
        .write_file("words.dot", &project.read_file("p.dot").replace("count -> ", "").replace("count [", "// count ["))
        .write_file("notes.txt", "three small words\n")
        .write_file("twins.toml", twins)
        .write_file("bots.toml", &format!("{twins}[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 2\n"))
        .write_file("cases.csv", "id,topic\nfirst,tides\nsecond,winds\n")
        .write_file("chats.jsonl", &["first", "second"].map(format_chat).concat());
}

/// Stops `command` after `turns` calls. Saves the job to `directory`, with its results before and after it is resumed.
fn record_job(directory: &Path, command: &str, turns: u32) {
    let project = TestProject::new(answer_deterministically);
    write_inputs(&project);
    project.run_json("run p.dot --param topic=tides --logs-root ../source", 0);
    let mut command = project.build_command(&format!("{command} --logs-root ../job --budget-turns {turns} --json"));
    ProcessOutput::from(command.stdin(fs::File::open(project.get_path("chats.jsonl")).unwrap()).output().unwrap())
        .assert_exit_code(3);
    fs::create_dir_all(directory).unwrap();
    project.run_shell(&format!(
        "tar -C .. --exclude snapshots --owner 0 --group 0 --numeric-owner -czf '{}/job.tar.gz' job",
        directory.display()
    ));
    // Paths differ between machines, and a later release may reword notes and verdicts.
    let stopped = remove_fields(project.run_json("report ../job", 0), &["logs_dir", "workspace", "notes", "verdicts"]);
    let resumed = project.run_json("resume ../job --budget-turns 99", 0);
    let expected =
        json!({"stopped": stopped, "turns": resumed["usage"]["turns"], "resumed": get_deterministic_fields(&resumed)});
    fs::write(directory.join("expected.json"), format!("{expected:#}\n")).unwrap();
}

fn remove_fields(value: Value, names: &[&str]) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| remove_fields(item, names)).collect(),
        Value::Object(fields) => (fields.into_iter().filter(|(name, _)| !names.contains(&&**name)))
            .map(|(name, field)| (name, remove_fields(field, names)))
            .collect(),
        value => value,
    }
}

/// Asserts that `actual` has every field of `expected`; a later release may add fields. `json_path` labels a failure.
fn assert_json_includes(actual: &Value, expected: &Value, json_path: &str) {
    match (actual, expected) {
        (_, Value::Object(fields)) => fields
            .iter()
            .for_each(|(name, expected)| assert_json_includes(&actual[name], expected, &format!("{json_path}.{name}"))),
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => actual
            .iter()
            .zip(expected)
            .for_each(|(actual, expected)| assert_json_includes(actual, expected, &format!("{json_path}[]"))),
        _ => assert_eq!(actual, expected, "at {json_path}"),
    }
}

fn assert_opens_reports_and_resumes(kind: &str, command: &str, turns: u32) {
    let directory = |format| Path::new(RECORDINGS_DIRECTORY).join(format!("format-{format}/{kind}"));
    let latest = directory(forkcast_journal::FORMAT_VERSION);
    if !latest.exists() {
        record_job(&latest, command, turns);
        panic!("recorded {}; commit it", latest.display());
    }
    for directory in (1..=forkcast_journal::FORMAT_VERSION).map(directory) {
        let expected: Value = serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap();
        let project = TestProject::new(answer_deterministically);
        project.run_shell(&format!("tar -xzf '{}/job.tar.gz'", directory.display()));
        assert_eq!(expected["stopped"]["kind"], kind);
        assert_json_includes(&project.run_json("report job", 0), &expected["stopped"], kind);
        project.run_cli("report job --html report.html").assert_exit_code(0);
        assert_contains(&project.read_file("report.html"), &["this is its reply"]);
        project.run_cli("export job --format jsonl").assert_exit_code(0).assert_output_contains(&["this is its reply"]);

        assert_eq!(get_deterministic_fields(&project.run_json("resume job --budget-turns 99", 0)), expected["resumed"]);
        assert_eq!(expected["turns"], project.server.get_stats().requests + u64::from(turns));
    }
}

#[test]
fn stored_run_opens_reports_and_resumes() {
    // This pipeline has no command node, because a run's working directory is not part of the recording.
    assert_opens_reports_and_resumes("run", "run words.dot --param topic=tides", 2);
}

#[test]
fn stored_fork_opens_reports_and_resumes() {
    assert_opens_reports_and_resumes("fork", "fork ../source --at polish --twins twins.toml --concurrency 1", 3);
}

#[test]
fn stored_experiment_opens_reports_and_resumes() {
    assert_opens_reports_and_resumes(
        "experiment",
        "experiment p.dot --cases cases.csv --twins twins.toml --concurrency 1",
        7,
    );
}

#[test]
fn stored_conversation_forks_open_report_and_resume() {
    assert_opens_reports_and_resumes("conversations", "fork chats.jsonl --twins bots.toml --concurrency 1", 7);
}

#[test]
fn stored_watch_opens_reports_and_resumes() {
    assert_opens_reports_and_resumes("watch", "watch --source - --twins bots.toml --concurrency 1", 7);
}
