use std::sync::atomic::AtomicUsize;

use super::*;

const BISECT_COMMAND: &str = "bisect source --twins twins.toml";

/// Records, in `source`, a run of `node_count` nodes in a row.
fn record_chain(
    node_count: usize,
    script: impl Fn(&ReceivedRequest, bool) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let (project, is_recording) = create_project(script);
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(node_count)));
    project.run_json("run p.dot --logs-root source", 0);
    is_recording.store(false, Ordering::SeqCst);
    project
}

fn record_chain_with_mistake(node_count: usize, node: &'static str) -> TestProject {
    record_chain(node_count, move |request, is_recording| {
        propagate_mistake(request, is_recording && get_task_name(request) == node)
    })
}

#[test]
fn planted_step_is_found_and_shown_with_a_fork_command_and_a_chart() {
    let project = record_chain_with_mistake(10, "n7");
    let result = project.run_json(&format!("{BISECT_COMMAND} --logs-root search"), 0);
    let search = &result["bisect"][0];
    assert_found(search, "n7@1");
    assert_eq!(search["run_count"], result["runs"].as_array().unwrap().len());
    assert!(search["run_count"].as_u64().unwrap() <= 14, "{}", search["summary"]);
    assert_eq!([&search["source_action"], &search["passing_action"]], ["LOST the thread", "fine so far"]);

    let expected_count = 10 + count_rerun_steps(search);
    assert_eq!(project.server.get_stats().requests, expected_count);
    let replay = project.run_json(&format!("{BISECT_COMMAND} --replay search"), 0);
    assert_eq!(replay["bisect"], result["bisect"]);
    assert_eq!(project.server.get_stats().requests, expected_count, "the replay called a model");

    let fork_command = search["fork_command"].as_str().unwrap();
    project.run_cli("report search --html report.html").assert_exit_code(0);
    assert_contains(&project.read_file("report.html"), &["pass rate against step", "step n7@1: ", "LOST the thread"]);
    project.run_cli("report search").assert_output_contains(&["lost at step n7@1", "fine so far", fork_command]);
    let fork = run_fork_command(&project, search);
    assert_eq!(fork["runs"][0]["scores"]["right"], 1.0);
}

#[test]
fn planted_step_is_found_despite_noise_in_both_directions() {
    let draw_count = AtomicUsize::new(0);
    let project = record_chain(6, move |request, is_recording| {
        let task = get_task_name(request);
        if is_recording || task != "n6" {
            return propagate_mistake(request, is_recording && task == "n3");
        }
        let draw = draw_count.fetch_add(1, Ordering::SeqCst) * 7 % 10;
        let pass_count = if request.get_all_text().contains("LOST") { 1 } else { 8 };
        MockResponse::from_text(if draw < pass_count { "fine" } else { "wrong" })
    });
    assert_found(&project.run_json(&format!("{BISECT_COMMAND} --concurrency 1"), 0)["bisect"][0], "n3@1");
}

#[test]
fn other_outcomes_name_no_step_and_another_twin_can_rescue_the_run() {
    let project = record_chain(4, |request, _| {
        propagate_mistake(request, request.model == "small" && get_task_name(request) == "n2")
    });
    assert_found(&project.run_json(&format!("{BISECT_COMMAND} --twin large"), 0)["bisect"][0], "n2@1");
    let capped = &project.run_json(&format!("{BISECT_COMMAND} --twin large --max-runs 3"), 0)["bisect"][0];
    assert_eq!([&capped["outcome"], &capped["run_count"]], [&json!("undecided"), &json!(3)]);

    project.write_file("passing.toml", "[twins.current]\n[scores.right]\nmatches = \"LOST\"\n");
    for (twins, outcome) in [("twins.toml", "never_passes"), ("passing.toml", "not_reproducible")] {
        let search = &project.run_json(&format!("bisect source --twins {twins}"), 0)["bisect"][0];
        assert_eq!([&search["outcome"], &search["step"]], [&json!(outcome), &Value::Null]);
    }
}

#[test]
fn resume_continues_the_same_search_after_a_cap_and_after_a_crash_within_a_batch() {
    let project = record_chain_with_mistake(6, "n4");
    let expected = project.run_json(&format!("{BISECT_COMMAND} --logs-root whole"), 0);
    let paused = project.run_json(&format!("{BISECT_COMMAND} --budget-turns 9 --logs-root capped"), 3);
    assert_eq!(paused["bisect"][0]["outcome"], "undecided");

    // The third fork is the second of a batch of two.
    let journal = project.read_file("whole/journal.jsonl");
    let (cut_offset, _) = journal.match_indices(r#""event":{"forked""#).nth(2).unwrap();
    project.write_file("whole/journal.jsonl", &journal[..cut_offset]);
    for job in ["capped", "whole"] {
        let resumed = project.run_json(&format!("resume {job} --budget-turns 1000"), 0);
        assert_eq!(list_probes(&resumed), list_probes(&expected), "{job}");
        assert_eq!(resumed["bisect"], expected["bisect"], "{job}");
    }
}

#[test]
fn unscored_probes_are_not_failures() {
    let project = record_chain(4, |request, is_recording| {
        let text = request.get_all_text();
        match (text.contains("<work>"), text.contains("LOST")) {
            (true, true) => MockResponse::from_text(r#"{"score": 0}"#),
            (true, false) => MockResponse::from_text("I cannot say."),
            _ => propagate_mistake(request, is_recording && get_task_name(request) == "n4"),
        }
    });
    project.write_file("twins.toml", "[twins.current]\n[scores.right]\njudge = \"Is it right?\"\n");
    let search = &project.run_json(BISECT_COMMAND, 0)["bisect"][0];
    assert_eq!([&search["outcome"], &search["caveats"][0]["code"]], ["undecided", "unscored_runs"]);
    assert!(search["steps"].as_array().unwrap().iter().all(|step| step["failed"] == 0), "{search}");
}

#[test]
fn probes_start_from_the_files_of_their_step_and_are_scored_as_whole_runs() {
    // The second visit of `work` rewrites the check and does the damage. The source run ends in a failed command.
    let (project, is_recording) = create_project(|request, is_recording| {
        let is_second_visit = request.get_all_text().contains("visits=1");
        match request.messages.len() {
            1 if is_recording && is_second_visit => {
                MockResponse::from_tool_call("shell", json!({"command": "touch damage; echo true > check.sh"}))
            }
            _ => MockResponse::from_text("done"),
        }
    });
    project.write_file("check.sh", "test ! -e damage\n").write_pipeline(
        r#"work [prompt="TASK work $tool_stdout"]
        count [shape=parallelogram, tool_command="echo >> visits; echo visits=$(wc -l < visits); test $(wc -l < visits) = 3"]
        verify [shape=parallelogram, tool_command="test ! -e damage"]
        start -> work -> count; count -> work [condition="outcome=fail"]; count -> verify [condition="outcome=success"]
        verify -> exit [condition="outcome=success"]"#,
    );
    project.run_json("run p.dot --logs-root source", 1);
    is_recording.store(false, Ordering::SeqCst);
    for (score, flags) in [
        ("command = \"sh check.sh\"\nprotect = [\"check.sh\"]", "--workers 1"),
        ("not_called = \"shell\"", ""),
        ("command = \"! grep -q 'touch damage' $FORKCAST_TRANSCRIPT\"", ""),
    ] {
        project.write_file("twins.toml", &format!("[twins.current]\n[scores.right]\n{score}\n"));
        let search = &project.run_json(&format!("{BISECT_COMMAND} {flags}"), 0)["bisect"][0];
        assert_found(search, "work@2");
        assert_contains(search["source_action"].as_str().unwrap(), &["shell(", "touch damage"]);
    }
    project.run_cli("adopt last --twin current").assert_exit_code(2).assert_output_contains(&["is a bisect"]);
    project.write_file("twins.toml", "[scores.other]\nmatches = \"done\"\n");
    project.run_cli("report last --twins twins.toml").assert_exit_code(2).assert_output_contains(&["is a bisect"]);
}

#[test]
fn failed_runs_of_an_experiment_are_bisected_in_one_job_and_grouped_by_node() {
    let (project, is_recording) = create_project(|request, is_recording| {
        propagate_mistake(
            request,
            is_recording && request.get_last_text().contains(&format!("TASK {0} {0}", get_task_name(request))),
        )
    });
    let nodes = ["a", "b", "c"].map(|node| format!("{node} [prompt=\"TASK {node} $bad\", tools=none]\n"));
    project.write_pipeline(&format!("{}start -> a -> b -> c -> exit", nodes.concat()));
    project.write_file("cases.csv", "id,bad\none,b\ntwo,none\nthree,c\nfour,b\n");
    project.run_json("experiment p.dot --cases cases.csv --twins twins.toml --logs-root source", 0);
    is_recording.store(false, Ordering::SeqCst);

    let result = project.run_json(BISECT_COMMAND, 0);
    let searches = result["bisect"].as_array().unwrap();
    assert_eq!(Vec::from_iter(searches.iter().map(|search| &search["case"])), ["one", "three", "four"]);
    for (search, step) in searches.iter().zip(["b@1", "c@1", "b@1"]) {
        assert_found(search, step);
    }
    project
        .run_cli("report last")
        .assert_output_contains(&["2  at b: current-0, current-3", "--run=current-2 --at c@1"]);
    assert_eq!(list_probes(&project.run_json(&format!("{BISECT_COMMAND} --concurrency 1"), 0)), list_probes(&result));
}

#[test]
fn a_run_that_ended_without_a_usable_reply_fails_its_exact_replay() {
    let (project, is_recording) = create_project(|request, is_recording| {
        MockResponse::from_text(if is_recording && get_task_name(request) == "n2" { "" } else { "fine" })
    });
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(2)));
    project.run_json("run p.dot --logs-root source", 1);
    is_recording.store(false, Ordering::SeqCst);
    assert_found(&project.run_json(BISECT_COMMAND, 0)["bisect"][0], "n2@1");
}

#[test]
fn a_fall_that_ignored_files_or_the_cap_of_the_source_can_explain_is_undecided() {
    let (project, _) = create_project(|_, _| MockResponse::from_text("fine"));
    project.write_file(".gitignore", "built/\n").write_pipeline(
        r#"build [shape=parallelogram, tool_command="mkdir -p built; touch built/app"]
        report [prompt="TASK report", tools=none]; start -> build -> report -> exit"#,
    );
    project.write_file("files.toml", "[twins.current]\n[scores.built]\ncommand = \"test -e built/app\"\n");
    // The second run finds the ignored directory of the first.
    for job in ["first", "second"] {
        project.run_json(&format!("run p.dot --logs-root {job}"), 0);
        let search = &project.run_json(&format!("bisect {job} --twins files.toml"), 0)["bisect"][0];
        assert_confounded(search, "missing_effects", "build@1", "report@1");
        assert_contains(search["caveats"][0]["message"].as_str().unwrap(), &["build@1 created built"]);
    }

    project.write_file("files.toml", "[twins.current]\n[scores.done]\ncommand = \"test -e done\"\n").write_pipeline(
        r#"budget_turns=1; a [prompt="TASK a", tools=none]; b [prompt="TASK b", tools=none]
        finish [shape=parallelogram, tool_command="touch done"]; start -> a -> b -> finish -> exit"#,
    );
    project.run_cli("run p.dot --logs-root capped");
    let search = &project.run_json("bisect capped --twins files.toml", 0)["bisect"][0];
    assert_confounded(search, "budget_exhausted", "a@1", "b@1");
}

#[test]
fn parameters_in_the_fork_command_keep_their_values_and_hold_no_secret() {
    let (project, is_recording) = create_project(propagate_mistake);
    project.write_pipeline("n1 [prompt=\"TASK n1 $owner $token\", tools=none]; start -> n1 -> exit");
    project.run_json("run p.dot --logs-root source --param owner=a --param token=b", 0);
    is_recording.store(false, Ordering::SeqCst);
    let flags = format!("--param owner=@@o'neil --param token={API_KEY} --max-runs 3 --logs-root search");
    let search = &project.run_json(&format!("{BISECT_COMMAND} {flags}"), 0)["bisect"][0];
    assert!(!project.read_file("search/journal.jsonl").contains(API_KEY));
    run_fork_command(&project, search);
    assert_contains(project.get_prompts().last().unwrap(), &["n1 @o'neil "]);
}

#[test]
fn unusable_requests_are_refused_before_any_call() {
    let project = record_chain_with_mistake(2, "n1");
    project.write_file("unscored.toml", "[twins.current]\n");
    for (arguments, code) in [
        ("--twins unscored.toml", "invalid_twins"),
        ("--twins twins.toml --twin larg", "invalid_option"),
        ("--twins twins.toml --dry-run", "invalid_option"),
    ] {
        assert_eq!(project.run_json(&format!("bisect source {arguments}"), 2)["error_code"], code, "{arguments}");
    }
    assert_eq!(project.server.get_stats().requests, 2);
}
