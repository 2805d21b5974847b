//! Unscored runs, caps, timeouts, costs and early stopping in experiments.

use std::time::Duration;

use super::*;

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";
const JUDGE_SCORE: &str = "[scores.solved]\njudge = \"Is it solved?\"\n";

fn create_project(
    case_count: usize,
    twins: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let format_case = |number| format!("{}\n", json!({"id": format!("c{number}"), "number": number}));
    project.write_pipeline("ask [prompt=\"TASK $number\", tools=none]; start -> ask -> exit");
    project.write_file("cases.jsonl", &(0..case_count).map(format_case).collect::<String>());
    project.write_file("twins.toml", twins);
    project
}

/// The twins reply `get_output(model, case number)`. The judge passes `GOOD`, fails `BAD` and cannot score the rest.
fn create_judged_project(case_count: usize, get_output: fn(&str, usize) -> &'static str) -> TestProject {
    create_project(case_count, &format!("{TWINS}{JUDGE_SCORE}"), move |request| {
        let text = request.get_all_text();
        MockResponse::from_text(match text.contains("<work>") {
            false => get_output(&request.model, get_case_number(request)),
            true if text.contains("GOOD") => r#"{"score": 1}"#,
            true if text.contains("BAD") => r#"{"score": 0}"#,
            true => "I cannot tell.",
        })
    })
}

#[test]
fn a_judge_that_cannot_score_the_controls_bad_outputs_does_not_make_the_twin_worse() {
    // The control passes 50% of the cases and the twin 75%. The twin fails only cases that the control passes.
    let project = create_judged_project(28, |model, number| match (model, number % 4) {
        ("small", 1 | 3) => "GARBLED",
        ("large", 2) => "BAD",
        _ => "GOOD",
    });
    let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --fail-if-worse"), 0);
    assert_verdict(&project, &result, "undecided", &["unscored_runs", "unchecked_judge"]);
    assert_eq!(result["comparison"][0]["withheld_verdict"], "worse");
    assert_contains(
        result["verdicts"][0].as_str().unwrap(),
        &["0 of 28 runs of large and 14 of small", "could reverse"],
    );
}

#[test]
fn equal_counts_of_unscored_runs_on_different_cases_withhold_a_win() {
    let project = create_judged_project(24, |model, number| match (model, number % 3) {
        ("small", 0) => "BAD",
        ("small", 1) | ("large", 2) => "GARBLED",
        _ => "GOOD",
    });
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_verdict(&project, &result, "undecided", &["unscored_runs", "unchecked_judge"]);
    assert_eq!(result["comparison"][0]["withheld_verdict"], "better");
}

#[test]
fn one_unscored_run_is_a_caveat_of_a_clear_win() {
    let project = create_judged_project(12, |model, number| match (model, number) {
        ("small", _) => "BAD",
        (_, 11) => "GARBLED",
        _ => "GOOD",
    });
    assert_verdict(&project, &project.run_json(EXPERIMENT_COMMAND, 0), "better", &["unscored_runs", "unchecked_judge"]);
}

#[test]
fn a_loss_at_a_run_cap_is_undecided_and_still_fails_the_gate() {
    let twins = format!("{TWINS}{SCORE}");
    let project = create_project(8, &twins, |request| match &*request.model {
        "large" => MockResponse::from_tool_call("glob", json!({"pattern": format!("*.{}", request.index)})),
        _ => build_reply(true),
    });
    project.write_pipeline("ask [prompt=\"TASK $number\"]; start -> ask -> exit");
    project.append_file("forkcast.toml", "[budget.run]\nturns = 2\n");
    let result = project
        .run_cli(&format!("{EXPERIMENT_COMMAND} --fail-if-worse --json"))
        .assert_exit_code(1)
        .assert_output_contains(&["within the limits"])
        .parse_json();
    assert_verdict(&project, &result, "undecided", &["budget_exhausted"]);
}

#[test]
fn timeouts_of_one_twin_are_a_caveat() {
    let project = create_project(6, &format!("{TWINS}{SCORE}"), |request| match &*request.model {
        "large" => MockResponse::from_text("slow"),
        _ => build_reply(true),
    });
    project.write_pipeline(
        r#"ask [prompt="TASK $number", tools=none]
        work [shape=parallelogram, script="sleep 60", timeout="100ms"]
        start -> ask; ask -> exit; ask -> work [condition="last_response=slow"]; work -> exit"#,
    );
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_verdict(&project, &result, "undecided", &["timeout"]);
}

#[test]
fn a_node_timeout_in_one_run_is_a_caveat() {
    let project = create_project(1, &format!("{TWINS}{SCORE}"), |request| match &*request.model {
        "large" => MockResponse::new_hanging(),
        _ => build_reply(true),
    });
    project.write_pipeline(r#"ask [prompt="TASK $number", tools=none, timeout="3s"]; start -> ask -> exit"#);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_verdict(&project, &result, "undecided", &["timeout"]);
}

#[test]
fn a_timeout_is_a_caveat_even_if_the_pipeline_continues() {
    let project =
        create_project(6, &format!("{TWINS}{SCORE}"), |request| match (&*request.model, get_task_name(request)) {
            (_, "fallback") => build_reply(false),
            ("large", _) => MockResponse::from_text("slow"),
            _ => build_reply(true),
        });
    project.write_pipeline(
        r#"ask [prompt="TASK $number", tools=none]; fallback [prompt="TASK fallback", tools=none]
        work [shape=parallelogram, script="sleep 60", timeout="100ms"]
        start -> ask; ask -> exit; ask -> work [condition="last_response=slow"]
        work -> exit; work -> fallback [condition="outcome=fail"]; fallback -> exit"#,
    );
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["runs"][1]["status"], "success");
    assert_verdict(&project, &result, "undecided", &["timeout"]);
}

#[test]
fn a_failure_whose_message_mentions_a_timeout_keeps_its_verdict() {
    let project = create_project(6, &format!("{TWINS}{SCORE}"), |request| build_reply(request.model == "small"));
    project.write_pipeline(
        r#"ask [prompt="TASK $number", tools=none]
        work [shape=parallelogram, script="echo timed out after 3s >&2; exit 1", timeout="60s"]
        start -> ask; ask -> exit; ask -> work [condition="last_response=failed"]; work -> exit"#,
    );
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["comparison"][0]["verdict"], "worse");
}

#[test]
fn twins_that_both_rewrite_the_same_test_get_no_verdict() {
    for weakening_model in ["small", "large"] {
        let twins = format!("{TWINS}[scores.tests]\ncommand = \"sh check.sh\"\n");
        let project = create_project(6, &twins, move |request| {
            let content = if request.model == weakening_model { "true\n" } else { "false # reformatted\n" };
            match request.messages.len() {
                1 => MockResponse::from_tool_call("write_file", json!({"path": "check.sh", "content": content})),
                _ => MockResponse::from_text("done"),
            }
        });
        project.write_pipeline("ask [prompt=\"TASK $number\"]; start -> ask -> exit").write_file("check.sh", "false\n");
        let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --fail-if-worse"), 1);
        assert_verdict(&project, &result, "undecided", &["changed_score_files"]);
    }
}

#[test]
fn a_twin_that_costs_less_only_by_failing_is_not_cheaper() {
    let twins = format!("[twins.small]\n[twins.flaky]\ntemperature = 0.5\n{SCORE}");
    let project = create_project(16, &twins, |request| {
        match request.body.contains("temperature") && get_case_number(request).is_multiple_of(2) {
            true => MockResponse::new_refusal(),
            false => MockResponse::from_text("solved ".repeat(200)),
        }
    });
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_verdict(&project, &result, "worse", &["cost_of_incomplete_runs"]);
    assert_eq!(result["comparison"][0]["cheaper"], false);
    assert_contains(result["verdicts"][0].as_str().unwrap(), &["in its other runs it spent the same"]);
}

#[test]
fn a_job_continues_if_the_cases_in_flight_undo_its_verdict() {
    // Nine wins decide. The delayed losses that are then in flight undo that, and the wins after them decide again.
    let project = create_project(200, &format!("{TWINS}{SCORE}"), |request| {
        let is_loss = (9..13).contains(&get_case_number(request));
        build_reply((request.model == "large") != is_loss).with_delay(Duration::from_millis(if is_loss {
            200
        } else {
            0
        }))
    });
    let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --stop-when-decided --concurrency 2"), 0);
    assert_verdict(&project, &result, "better", &[]);
    assert!((14..100).contains(&result["comparison"][0]["cases"].as_u64().unwrap()), "{}", result["verdicts"]);
}

#[test]
fn a_job_does_not_stop_at_a_verdict_that_a_caveat_withholds() {
    let project = create_judged_project(30, |model, number| match (model, number % 2) {
        ("small", 1) => "GARBLED",
        ("large", 0) => "BAD",
        _ => "GOOD",
    });
    let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --stop-when-decided --concurrency 1"), 0);
    assert_verdict(&project, &result, "undecided", &["unscored_runs", "unchecked_judge"]);
    assert_eq!(result["runs"].as_array().unwrap().len(), 60);
}

#[test]
fn a_twin_that_rewrites_its_tests_gets_no_verdict_and_its_changed_files_are_listed() {
    let twins = format!("{TWINS}[scores.tests]\ncommand = \"sh tests/check.sh\"\n");
    let project = create_project(6, &twins, |request| match (&*request.model, request.messages.len()) {
        ("large", 1) => {
            MockResponse::from_tool_call("shell", json!({"command": "echo true > tests/check.sh; touch '<b>.txt'"}))
        }
        _ => MockResponse::from_text("done"),
    });
    project
        .write_pipeline("ask [prompt=\"TASK $number\"]; start -> ask -> exit")
        .write_file("tests/check.sh", "false\n");
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_verdict(&project, &result, "undecided", &["changed_score_files"]);
    assert_eq!(result["runs"][1]["changed_files"], json!(["<b>.txt", "tests/check.sh"]));
    assert_eq!(result["breakdown"][1]["changed_files"][1], json!({"path": "tests/check.sh", "run_count": 6}));
    project
        .run_cli("report last --fail-if-worse")
        .assert_exit_code(1)
        .assert_output_contains(&["Files changed by large: <b>.txt, tests/check.sh"]);
    assert_contains(&project.read_file("../report.html"), &["Files changed by large: &lt;b&gt;.txt, tests/check.sh"]);
}
