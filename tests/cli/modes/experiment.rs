use super::*;

const TWO_MODELS: &str = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n";

/// The large model answers every case correctly, and the small model only even-numbered cases.
fn answer_quiz(request: &ReceivedRequest) -> MockResponse {
    if request.get_last_text().contains("<work>") {
        return MockResponse::from_text(r#"{"score": 1}"#);
    }
    let number: u32 = get_task_name(request).parse().unwrap();
    MockResponse::from_text(if request.model == "large" || number.is_multiple_of(2) {
        format!("A{number}")
    } else {
        "no".into()
    })
}

fn create_quiz_project(
    case_count: usize,
    twins: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let format_case = |n| format!("{}\n", json!({"id": format!("c{n}"), "number": n, "expected": format!("A{n}")}));
    project.write_pipeline("ask [prompt=\"TASK $number\", tools=none]; start -> ask -> exit");
    project.write_file("cases.jsonl", &(0..case_count).map(format_case).collect::<String>());
    project.write_file("twins.toml", &format!("{twins}[scores.right]\nequals = true\nmargin = 0.2\n"));
    project
}

#[test]
fn every_case_runs_under_every_twin_and_the_verdict_comes_first() {
    let project = create_quiz_project(16, &format!("repeats = 2\n{TWO_MODELS}"), answer_quiz);
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(project.server.get_stats().requests, 16 * 2 * 2);
    let row = &result["comparison"][0];
    assert_eq!(json!([row["cases"], row["difference"], row["verdict"]]), json!([16, 0.5, "better"]));
    assert!(project.get_prompts().iter().all(|prompt| !prompt.contains("A1")), "`expected` reached a model");

    let report = project.run_cli("report last").assert_exit_code(0).assert_output_contains(&[
        "pass^2",
        "0.50 [0.22, 0.78]",
        "10.",
        "times as much",
    ]);
    assert!(report.stdout.starts_with("large is better than small on right: +0.50"), "{}", report.stdout);
    assert_eq!(project.run_json("report last", 0)["comparison"], result["comparison"]);
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);
}

#[test]
fn a_cheaper_twin_within_the_margin_is_reported_and_a_worse_twin_can_fail_the_command() {
    let twins = format!("control = \"large\"\n{TWO_MODELS}");
    let tied_project =
        create_quiz_project(24, &twins, |request| MockResponse::from_text(format!("A{}", get_task_name(request))));
    tied_project
        .run_cli(&format!("{EXPERIMENT_COMMAND} --fail-if-worse"))
        .assert_exit_code(0)
        .assert_output_contains(&["small is cheaper and no worse than large"]);

    let project = create_quiz_project(24, &twins, answer_quiz);
    project.run_cli(EXPERIMENT_COMMAND).assert_exit_code(0).assert_output_contains(&["small is worse than large"]);
    project.run_cli("report last --fail-if-worse").assert_exit_code(1);
    project.run_cli(&format!("{EXPERIMENT_COMMAND} --fail-if-worse")).assert_exit_code(1);
}

#[test]
fn a_job_stops_at_its_verdict_with_complete_pairs_also_after_a_resume_and_in_a_replay() {
    let project = create_quiz_project(200, TWO_MODELS, answer_quiz);
    let command = format!("{EXPERIMENT_COMMAND} --stop-when-decided");
    let result = project.run_json(&format!("{command} --concurrency 1 --logs-root whole"), 0);
    // The ninth win, in the 18th case, is the first at which the mean e-value exceeds 20.
    assert_eq!(result["runs"].as_array().unwrap().len(), 2 * 18);
    assert_eq!(result["comparison"][0]["verdict"], "better");
    assert_contains(result["notes"].as_str().unwrap(), &["of 400 runs"]);

    let paused =
        project.run_cli(&format!("{command} --concurrency 1 --budget-turns 21 --logs-root parts")).assert_exit_code(3);
    paused.assert_output_contains(&["the first 20 of 400 runs"]);
    assert_eq!(
        get_deterministic_fields(&project.run_json("resume parts --budget-turns 1000", 0)),
        get_deterministic_fields(&result)
    );
    assert_eq!(
        get_deterministic_fields(&project.run_json(&format!("{command} --replay whole"), 0)),
        get_deterministic_fields(&result)
    );

    let request_count = project.server.get_stats().requests;
    project.write_file("twins.toml", &format!("{TWO_MODELS}[scores.any]\nmatches = \".\"\n"));
    project.run_json("resume whole", 0);
    assert_eq!(project.run_json("report whole --twins twins.toml", 0)["comparison"][0]["verdict"], "undecided");
    assert_eq!(project.server.get_stats().requests, request_count, "a finished job went on to more cases");
}

#[test]
fn rescoring_recomputes_only_the_scores_that_changed() {
    let twins = format!("{TWO_MODELS}[scores.kind]\njudge = \"Is it kind?\"\n");
    let project = create_quiz_project(3, &twins, answer_quiz);
    project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(project.server.get_stats().requests, 6 + 6);

    project.write_file("check.sh", "grep -q '^A'");
    project.append_file(
        "twins.toml",
        "[scores.short]\njudge = \"Is it short?\"\n[scores.form]\ncommand = \"sh check.sh\"\n",
    );
    let result = project.run_json("report last --twins twins.toml", 0);
    assert_eq!(result["runs"][2]["scores"], json!({"kind": 1.0, "right": 0.0, "short": 1.0, "form": 0.0}));
    assert_eq!(result["runs"][3]["scores"]["form"], 1.0);
    assert_eq!(project.server.get_stats().requests, 12 + 6);
    assert!(project.get_prompts()[12..].iter().all(|prompt| prompt.contains("Is it short?")));
    assert_eq!(project.run_json("report last --twins twins.toml", 0)["usage"], result["usage"]);

    project.run_json(&format!("{EXPERIMENT_COMMAND} --budget-turns 1"), 3);
    project.append_file("twins.toml", "[scores.more]\nmatches = \"A\"\n");
    project.run_cli("report last --twins twins.toml").assert_exit_code(2).assert_output_contains(&["has not finished"]);
}

#[test]
fn an_agent_cannot_read_the_answers() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_tool_call(
            "shell",
            json!({"command": "cat cases.jsonl answer.txt notes.txt ../../../../../../a*.txt"}),
        ),
        _ => MockResponse::from_text("done"),
    });
    project.write_pipeline("ask [prompt=\"Look around for $topic\"]; start -> ask -> exit");
    project.write_file("cases.jsonl", r#"{"id": "marker-of-the-file", "topic": "x", "expected_file": "answer.txt"}"#);
    project
        .write_file("answer.txt", "forty-two")
        .write_file("notes.txt", "open to all")
        .write_file("twins.toml", "[twins.one]");
    project.run_json(EXPERIMENT_COMMAND, 0);
    let prompt_text = project.get_prompts().join("\n");
    assert!(
        prompt_text.contains("open to all") && !prompt_text.contains("forty-two") && !prompt_text.contains("marker"),
        "{prompt_text}"
    );
}

#[test]
fn invalid_cases_are_rejected_before_any_call() {
    let project = create_quiz_project(2, &format!("{TWO_MODELS}[scores.chart]\ndiagram = true\n"), answer_quiz);
    project.run_cli(EXPERIMENT_COMMAND).assert_exit_code(2).assert_output_contains(&["case `c0`", "flowchart"]);
    project
        .write_file("cases.jsonl", "{\"id\": \"a\"}\n{\"id\": \"a\"}\n")
        .run_cli(EXPERIMENT_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains(&["line 1"]);
    project
        .write_file("cases.jsonl", "{\"number\": 1}\n{\"numbr\": 2}\n")
        .run_cli(EXPERIMENT_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains(&["has no `number`"]);
    project
        .write_file("twins.toml", "[twins.a]\ntools = \"[]\"\n")
        .run_cli(EXPERIMENT_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains(&["for conversations"]);
    assert_eq!(project.server.get_stats().requests, 0);
    assert!(!project.get_path(".forkcast").exists());
}
