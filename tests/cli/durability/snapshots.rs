//! A resume that reads only the journal's tail behaves like one that reads all of it.

use std::fs;

use crate::support::*;

const CALL_COUNT: usize = 330;

/// A loop of nodes with different fidelities, after a node that runs once. It ends after `CALL_COUNT` calls.
fn create_loop_project() -> TestProject {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!(
        r#"max_node_visits={}; node [tools=none]
        first [prompt="TASK first", fidelity=full, thread_id=main]
        a [prompt="TASK a", fidelity="summary:high"]; b [prompt="TASK b", fidelity=compact]
        c [prompt="TASK c", fidelity=full, thread_id=main]
        start -> first -> a -> b -> c -> a; c -> exit [condition="outcome=skipped"]"#,
        CALL_COUNT / 3
    ));
    project
}

fn list_request_texts(project: &TestProject) -> Vec<String> {
    project.server.get_requests().iter().map(ReceivedRequest::get_all_text).collect()
}

#[test]
fn long_run_resumed_from_snapshots_sends_the_same_requests_and_reports_its_whole_path() {
    let reference = create_loop_project();
    let expected = reference.run_json("run p.dot --logs-root job --budget-tokens 1000M", 1);

    let project = create_loop_project();
    project.run_json("run p.dot --logs-root job --budget-tokens 1000M --budget-turns 127", 3);
    for turn_cap in [140, 300] {
        let journal_length = project.read_file("job/journal.jsonl").len();
        let result = project.run_json(&format!("resume job --budget-turns {turn_cap}"), 3);
        assert_eq!(result["resumed_from"], journal_length);
    }
    let result = project.run_json("resume job --budget-turns 999", 1);
    assert!(list_request_texts(&project) == list_request_texts(&reference));
    assert_eq!(project.server.get_requests().len(), CALL_COUNT + 1);
    assert_eq!(get_path(&result), get_path(&expected));
    assert_eq!(result["runs"][0]["output"], expected["runs"][0]["output"]);
    assert!(!project.get_path("job/snapshots").exists());
}

#[test]
fn damage_in_old_steps_does_not_reach_a_model_or_the_result() {
    let project = create_loop_project();
    project.run_json("run p.dot --logs-root job --budget-tokens 1000M --budget-turns 300", 3);
    let journal = project.read_file("job/journal.jsonl");
    let damaged =
        journal.replacen(r#""key":"b@9","event":{"step_finished""#, r#""key":"b@8","event":{"step_finished""#, 1);
    assert_ne!(damaged, journal);
    fs::write(project.get_path("job/journal.jsonl"), damaged).unwrap();

    let output = project.run_cli("resume job --budget-turns 303");
    // The resume itself does not read the damaged line, and its result does.
    assert_eq!(project.server.get_requests().len(), 303);
    output.assert_output_contains(&["damaged at line", "Restore only that line"]);

    let later_lines = project.read_file("job/journal.jsonl").split_off(journal.len());
    fs::write(project.get_path("job/journal.jsonl"), journal + &later_lines).unwrap();
    project.run_json("resume job --budget-turns 999", 1);
    assert_eq!(project.server.get_requests().len(), CALL_COUNT + 1);
}

#[test]
fn resumed_experiment_runs_each_remaining_run_once() {
    let project = TestProject::new(echo_request);
    let cases: String = (0..20).map(|case| format!("{{\"id\": \"c{case}\", \"text\": \"t{case}\"}}\n")).collect();
    project
        .write_pipeline("work [tools=none, prompt=\"TASK $text\"]; start -> work -> exit")
        .write_file("cases.jsonl", &cases)
        .write_file("twins.toml", "[twins.a]\n[twins.b]\n[scores.replied]\nmatches = \"Reply\"\n");
    project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --logs-root job --budget-turns 13", 3);
    assert_ne!(project.run_json("resume job --budget-turns 27", 3)["resumed_from"], 0);
    let result = project.run_json("resume job --budget-turns 99", 0);
    assert_eq!(project.server.get_requests().len(), 40);
    let runs = result["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 40);
    assert!(runs.iter().all(|run| run["scores"]["replied"] == 1.0));
}
