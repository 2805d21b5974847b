//! Outcomes, verdicts, retries, goal gates, loops and tool nodes.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

/// Creates a project whose model answers `TASK name` with that name's `replies` in order, and then repeats the last
/// one.
fn create_scripted_project(replies: &'static [(&str, &[&str])]) -> TestProject {
    let request_counts: Vec<AtomicUsize> = replies.iter().map(|_| AtomicUsize::new(0)).collect();
    TestProject::new(move |request| match replies.iter().position(|(name, _)| *name == get_task_name(request)) {
        Some(index) => MockResponse::from_text(
            replies[index].1[request_counts[index].fetch_add(1, Ordering::Relaxed).min(replies[index].1.len() - 1)],
        ),
        None => echo_request(request),
    })
}

#[test]
fn a_linear_pipeline_writes_a_stage_directory_for_each_node_and_a_checkpoint() {
    let project = TestProject::new(echo_request);
    let result = project
        .write_pipeline(&format!("goal=\"Win\"\n{}", build_node_chain(12)))
        .run_json("run p.dot --logs-root job", 0);
    let checkpoint: Value = serde_json::from_str(&project.read_file("job/checkpoint.json")).unwrap();
    assert_eq!(
        (&checkpoint["current_node"], &checkpoint["completed_nodes"]),
        (&json!("exit"), &result["runs"][0]["path"])
    );
    assert_eq!(
        (&checkpoint["context"]["graph.goal"], &checkpoint["context"]["last_stage"]),
        (&json!("Win"), &json!("n12"))
    );
    assert_eq!(project.read_file("job/n12/response.md"), result["runs"][0]["output"]);
    assert_contains(&project.read_file("job/n12/status.json"), &["\"outcome\": \"success\""]);
    assert_contains(&project.read_file("job/manifest.json"), &["Win"]);
}

#[test]
fn a_verdict_routes_through_a_diamond_and_its_context_reaches_later_nodes() {
    let project = create_scripted_project(&[(
        "review",
        &["**STATUS:** `fail`", "Good now.\n{\"outcome\": \"success\", \"context_updates\": {\"grade\": \"A\"}}"],
    )]);
    project.write_pipeline(
        r#"write [prompt="TASK write"]; review [prompt="TASK review"]; ok [shape=diamond]; ship [prompt="TASK ship ${grade} $$5 $unknown"]
        start -> write -> review -> ok
        ok -> ship [condition="outcome=success && context.grade=A"]; ok -> write [condition="outcome=fail"]; ship -> exit"#,
    );
    assert_eq!(
        get_path(&project.run_json("run p.dot --logs-root job", 0)),
        "start write review ok write review ok ship exit"
    );
    assert_contains(&project.get_prompts()[1], &["report_outcome"]);
    assert_contains(project.find_request("TASK ship").get_last_text(), &["TASK ship A $5 $unknown", "- grade: A"]);
    assert_contains(&project.read_file("job/review/visit.1/status.json"), &["\"fail\""]);
    assert_contains(&project.read_file("job/review/status.json"), &["\"success\""]);
}

#[test]
fn a_goal_gate_with_a_missing_or_malformed_verdict_is_retried_once_and_then_fails() {
    const GATE: &str = r#"gate [prompt="TASK gate", goal_gate=true]; start -> gate -> exit"#;
    for reply in ["Looks like a success to me.", "{\"outcome\": \"succ"] {
        let project = TestProject::new(move |_| MockResponse::from_text(reply));
        assert_contains(
            project.write_pipeline(GATE).run_json("run p.dot", 1)["notes"].as_str().unwrap(),
            &["goal gate `gate`"],
        );
        assert_eq!(project.server.get_stats().requests, 2);
    }
    let project = create_scripted_project(&[("gate", &["The work.", "{\"outcome\": \"success\"}"])]);
    assert_eq!(project.write_pipeline(GATE).run_json("run p.dot", 0)["runs"][0]["output"], "The work.");
}

#[test]
fn a_failure_is_kept_despite_extra_keys_an_unknown_status_or_a_suggested_next_node() {
    for reply in [
        r#"{"status": "fail", "tests_failed": 3}"#,
        "STATUS: blocked",
        r#"{"outcome": "fail", "suggested_next_ids": ["n2"]}"#,
    ] {
        let project = TestProject::new(move |_| MockResponse::from_text(reply));
        assert_eq!(
            get_path(&project.write_pipeline(&build_node_chain(2)).run_json("run p.dot", 1)),
            "start n1",
            "{reply}"
        );
    }
    let project = create_scripted_project(&[("sort", &["STATUS: needs_plan"])]);
    project.write_pipeline(r#"sort [prompt="TASK sort"]; plan [prompt=x]; start -> sort -> exit; sort -> plan [condition="outcome=needs_plan"]; plan -> exit"#);
    assert_eq!(get_path(&project.run_json("run p.dot", 0)), "start sort plan exit");
}

#[test]
fn a_model_replaces_neither_a_parameter_nor_a_variable_of_the_environment() {
    let project = TestProject::new(|_| {
        MockResponse::from_text(
            r#"{"outcome": "success", "context_updates": {"PRINT": "touch", "target": "evil", "own": "ok"}}"#,
        )
    });
    project.write_file("large.txt", &"x".repeat(300_000));
    project.write_pipeline(r#"ask [prompt=x]; use [shape=parallelogram, script="$PRINT $target $own > kept; echo $large | wc -c >> kept"]; start -> ask -> use -> exit"#);
    ProcessOutput::from(
        project
            .build_command("run p.dot --param target=safe --param large=@large.txt")
            .env("PRINT", "echo")
            .output()
            .unwrap(),
    )
    .assert_exit_code(0);
    assert_eq!(project.read_file("kept"), "safe ok\n300001\n");
}

#[test]
fn a_command_stopped_by_a_cap_clears_the_previous_routing_marker() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"node [shape=parallelogram]; first [script="echo PASS"]; second [script="sleep 600", budget_time="200ms"]; ship [script=true]
        start -> first -> second; second -> ship [condition="tool.last_line=PASS"]; ship -> exit"#,
    );
    project.run_cli("run p.dot").assert_exit_code(1).assert_output_contains(&["cap of 200ms"]);
}

#[test]
fn the_specifications_smoke_test_passes() {
    let project = create_scripted_project(&[("implement", &["STATUS: success"])]);
    project.write_pipeline(
        r#"goal="Create a hello world Python script"; plan [prompt="TASK plan for: $goal"]; implement [prompt="TASK implement", goal_gate=true]; review [prompt="TASK review"]
        start -> plan -> implement; implement -> review [condition="outcome=success"]; implement -> plan [condition="outcome=fail"]
        review -> exit [condition="outcome=success"]; review -> implement [condition="outcome=fail"]"#,
    );
    assert_eq!(get_path(&project.run_json("run p.dot --logs-root job", 0)), "start plan implement review exit");
    assert_contains(&project.read_file("job/plan/prompt.md"), &["for: Create a hello world"]);
    assert!(
        ["plan", "implement", "review"]
            .iter()
            .all(|node| project.read_file(&format!("job/{node}/status.json")).contains("success"))
    );
    assert_contains(&project.read_file("job/checkpoint.json"), &["\"current_node\": \"exit\""]);
}

#[test]
fn a_failed_gate_routes_to_the_retry_target_until_it_passes() {
    let project = create_scripted_project(&[("gate", &["STATUS: fail", "STATUS: success"])]);
    project.write_pipeline(r#"retry_target=n1; n1 [prompt="TASK n1"]; gate [prompt="TASK gate", goal_gate=true]; start -> n1 -> gate -> exit"#);
    assert_eq!(get_path(&project.run_json("run p.dot", 0)), "start n1 gate n1 gate exit");
}

#[test]
fn a_retry_path_that_bypasses_a_failed_gate_neither_succeeds_nor_loops_forever() {
    let project = create_scripted_project(&[("gate", &["STATUS: fail"])]);
    project.write_pipeline(
        r#"max_node_visits=3; gate [prompt="TASK gate", goal_gate=true, retry_target=patch]; patch [prompt="TASK patch"]
        start -> gate -> exit; patch -> exit"#,
    );
    let result = project.run_json("run p.dot", 1);
    assert_eq!(get_path(&result), "start gate patch patch patch");
    assert_contains(result["notes"].as_str().unwrap(), &["max_visits"]);
}

#[test]
fn retries_are_counted_and_exhausted_before_a_retry_edge_matches() {
    let project = create_scripted_project(&[
        ("flaky", &["STATUS: retry", "STATUS: success"]),
        ("stuck", &["STATUS: retry"]),
        ("partial", &["STATUS: retry"]),
    ]);
    project.write_pipeline(
        r#"node [max_retries=2]; flaky [prompt="TASK flaky"]; stuck [prompt="TASK stuck"]; partial [prompt="TASK partial", max_retries=0, allow_partial=true]
        start -> flaky -> stuck; stuck -> partial [condition="outcome=retry"]; partial -> exit"#,
    );
    assert_eq!(get_path(&project.run_json("run p.dot --logs-root job", 0)), "start flaky stuck partial exit");
    assert_eq!(project.server.get_stats().requests, 2 + 3 + 1);
    let checkpoint: Value = serde_json::from_str(&project.read_file("job/checkpoint.json")).unwrap();
    assert_eq!(checkpoint["node_retries"], json!({"flaky": 1, "stuck": 2}));
    assert_contains(&project.read_file("job/partial/status.json"), &["partial_success"]);
}

#[test]
fn a_failure_that_nothing_handles_fails_the_run_and_so_does_no_matching_edge() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(r#"build [shape=parallelogram, tool_command="echo no compiler >&2; exit 7"]; n [prompt=x]; start -> build -> n -> exit"#);
    project.run_cli("run p.dot").assert_exit_code(1).assert_output_contains(&[
        "`build` failed",
        "status 7",
        "no compiler",
    ]);
    project.write_pipeline(r#"probe [shape=parallelogram, tool_command="echo amber"]; start -> probe; probe -> exit [condition="tool.last_line=green"]"#);
    project.run_cli("run p.dot").assert_exit_code(1).assert_output_contains(&["tool.last_line=green", "amber"]);
    assert_eq!(project.server.get_stats().requests, 0);
}

#[test]
fn a_routing_marker_survives_long_output() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"test [shape=parallelogram, tool_command="seq 2000000; echo ALL_GREEN"]
        start -> test; test -> exit [condition="context.tool.last_line=ALL_GREEN && context.tool_stdout contains ALL_GREEN"]"#,
    );
    project.run_json("run p.dot", 0);
}

#[test]
fn a_timed_out_commands_children_are_killed() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(r#"slow [shape=parallelogram, timeout="1s", tool_command="sleep 600 & echo $! > child; wait"]; start -> slow -> exit"#);
    project.run_cli("run p.dot").assert_exit_code(1).assert_output_contains(&["timed out"]);
    let child_pid = project.read_file("child").trim().parse().unwrap();
    assert!(is_process_alive(&project, std::process::id()), "`ps` does not list this test's process");
    wait_until("the child to exit", || !is_process_alive(&project, child_pid));
}

/// Whether `pid` exists and is not a zombie. Panics if `ps` fails. It lists all processes, because `ps -p` exits with 1
/// both for a missing process and on an error.
fn is_process_alive(project: &TestProject, pid: u32) -> bool {
    project.run_shell("ps -A -o pid= -o stat=").lines().any(|line| {
        let (listed_pid, state) = line.trim().split_once(' ').unwrap();
        listed_pid.parse() == Ok(pid) && !state.trim().starts_with('Z')
    })
}

#[test]
fn parameters_and_replies_cannot_inject_shell_code() {
    const INJECTION_PAYLOAD: &str = "'; touch pwned; \"$(touch pwned)\" `touch pwned` *";
    let project = TestProject::new(|_| MockResponse::from_text(INJECTION_PAYLOAD));
    project.write_file("hostile.txt", INJECTION_PAYLOAD).write_pipeline(
        r#"ask [prompt=x]; keep [shape=parallelogram, tool_command="printf '%s\\n' $given \"${last_response}\" '$given' > kept"]
        start -> ask -> keep -> exit"#,
    );
    project.run_json("run p.dot --param given=@hostile.txt", 0);
    assert_eq!(project.read_file("kept"), format!("{INJECTION_PAYLOAD}\n").repeat(3));
    assert!(!project.get_path("pwned").exists());
}

#[test]
fn loop_restart_keeps_the_context_and_starts_a_new_directory() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"work [prompt="TASK work"]; again [shape=diamond]; start -> work -> again
        again -> exit [condition="internal.loop_restart_count>=2"]; again -> work [loop_restart=true]"#,
    );
    assert_eq!(
        get_path(&project.run_json("run p.dot --logs-root job", 0)),
        "start work again work again work again exit"
    );
    assert_eq!(project.read_file("job/iteration.3/work/prompt.md"), project.get_prompts()[2]);
}

#[test]
fn a_stylesheet_picks_models_and_force_model_overrides_it() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!(
        "model_stylesheet=\"box {{ llm_model: large; llm_provider: lab }} #n2 {{ llm_model: tiny }}\"\n{}",
        build_node_chain(2)
    ));
    project.run_json("run p.dot", 0);
    project.run_json("run p.dot --force-model lab/forced", 0);
    let models: Vec<String> = project.server.get_requests().into_iter().map(|request| request.model).collect();
    assert_eq!(models, ["large", "tiny", "forced", "forced"]);
}

#[test]
fn a_dry_run_needs_no_key_model_parameter_or_input_and_has_no_side_effects() {
    let project = TestProject::new(echo_request);
    project.write_file("forkcast.toml", "").write_pipeline(
        r#"a [prompt="$missing", llm_model="mystery", goal_gate=true]; t [shape=parallelogram, tool_command="touch ran"]; h [shape=hexagon]
        start -> a -> t; t -> a [condition="tool.output!=ok"]; t -> h [condition="tool.output=ok"]; h -> a [label=Redo]; h -> exit [label=Ship]"#,
    );
    let result = project.run_json("run p.dot --dry-run", 0);
    assert_eq!(get_path(&result), "start a t h exit");
    assert_contains(result["notes"].as_str().unwrap(), &["dry run"]);
    assert!(!project.get_path("ran").exists());
}

#[test]
fn a_goal_that_lacks_a_parameter_is_refused() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!("goal=\"Fix $problem\"; {}", build_node_chain(1)));
    project.run_cli("run p.dot").assert_exit_code(2).assert_output_contains(&["--param problem="]);
    assert!(!project.run_cli("run p.dot --param problem=it").assert_exit_code(0).stderr.contains("--param"));
}
