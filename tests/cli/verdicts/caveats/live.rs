//! Incomplete histories and changing results in `watch`.

use std::fs;

use super::*;

fn create_project(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> TestProject {
    let project = TestProject::new(script);
    let tables = "[user]\nmax_exchanges = 1\n[[triggers]]\npattern = \"^TASK\"\n";
    project.write_file("twins.toml", &format!("max_forks_per_conversation = 0\n{TWINS}{SCORE}{tables}"));
    project
}

fn format_message(conversation: &str, role: &str, text: &str) -> String {
    format!("{}\n", json!({"conversation_id": conversation, "role": role, "content": text}))
}

/// Continues the job with `input` on stdin, retaining 1 MiB of the source.
fn run_watch(project: &TestProject, input: &str) -> Value {
    let stdin = project.get_external_path("stdin");
    fs::write(&stdin, input).unwrap();
    let mut command = project.build_command("watch --twins twins.toml --source - --logs-root job --json");
    command.env("FORKCAST_KEEP_MIB", "1").stdin(fs::File::open(&stdin).unwrap());
    ProcessOutput::from(command.output().unwrap()).assert_exit_code(0).parse_json()
}

fn format_triggers(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format_message(&format!("c{number}"), "user", &format!("TASK {number}"))).collect()
}

fn get_first_caveat(result: &Value) -> &str {
    result["comparison"][0]["caveats"][0]["message"].as_str().unwrap()
}

#[test]
fn the_verdict_interval_and_p_follow_the_data_when_wins_turn_into_losses() {
    let project = create_project(|request| build_reply((request.model == "large") == (get_case_number(request) < 21)));
    for (numbers, verdict) in [(0..21, "better"), (21..41, "undecided"), (41..82, "worse")] {
        let row = &run_watch(&project, &format_triggers(numbers))["comparison"][0];
        let [low, high, p] = ["low", "high", "p"].map(|field| row[field].as_f64().unwrap());
        assert_eq!(row["verdict"], verdict);
        assert_eq!(
            [low > 0.0, low < 0.0 && high > 0.0, high < 0.0],
            ["better", "undecided", "worse"].map(|v| v == verdict)
        );
        assert_eq!(p <= 0.05, verdict != "undecided", "{row}");
    }
}

#[test]
fn a_malformed_entry_marks_only_the_forks_that_lack_it() {
    let project = create_project(|request| build_reply(request.model == "large"));
    let format_malformed =
        |id: &str| format!("{{\"conversation_id\": \"{id}\", \"role\": \"assistant\", \"content\": \"cut\n");
    let input = [format_malformed("c0"), format_malformed("other"), format_triggers(0..9), format_malformed("c1")];
    let result = run_watch(&project, &input.concat());
    assert_verdict(&project, &result, "undecided", &["incomplete_history"]);
    assert_contains(get_first_caveat(&result), &["of 1 fork lost a message to a malformed entry, which could reverse"]);

    let input = [format_message("c9", "user", "Hello"), "nonsense\n".into(), format_triggers(9..12)];
    let result = run_watch(&project, &input.concat());
    assert_verdict(&project, &result, "better", &["incomplete_history"]);
    assert_contains(get_first_caveat(&result), &["of 1 fork may have lost"]);

    let replay = project.run_json("watch --twins twins.toml --source - --replay job", 0);
    assert_eq!(replay["comparison"][0]["caveats"], result["comparison"][0]["caveats"]);
}

#[test]
fn expiry_marks_a_fork_unless_an_earlier_fork_restores_its_start() {
    let project = create_project(|_| build_reply(true));
    let filler = (0..1500).map(|number| format_message(&format!("x{number}"), "user", &"Fine. ".repeat(150)));
    let filler = Vec::from_iter(filler);
    let start = format_message("c0", "user", "Hello") + &format_message("c1", "user", "TASK 100");
    run_watch(&project, &(start + &filler[..100].concat()));
    run_watch(&project, &filler[100..].concat());

    let result = run_watch(&project, &format_triggers(0..3));
    assert_verdict(&project, &result, "undecided", &["incomplete_history"]);
    assert_eq!(get_first_caveat(&result), "The live history of 1 fork lost messages to expiry.");
    assert!(project.server.get_requests().iter().all(|request| !request.get_all_text().contains("Hello")));
}

#[test]
fn the_live_summary_shows_the_caveats() {
    let project = create_project(|_| build_reply(true));
    project.write_file("live.jsonl", &format!("{{\"conversation_id\": \"c0\",\n{}", format_triggers(0..1)));
    let watch = project.spawn_cli("watch --twins twins.toml --source live.jsonl");
    wait_until("the standings", || watch.read_output()[1].contains("of 1 fork lost a message to a malformed entry"));
}
