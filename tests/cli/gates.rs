//! Human gates.

use crate::support::*;

fn create_review_project(attributes: &str) -> TestProject {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!(
        r#"draft [prompt="TASK draft"]; ship [prompt="TASK ship"]; fix [prompt="TASK fix"]; gate [shape=hexagon, label="Ship it?", {attributes}]
        start -> draft -> gate; gate -> ship [label="[S] Ship"]; gate -> fix [label="[F] Fix"]; ship -> exit; fix -> exit"#
    ));
    project
}

fn run_with_console_input(project: &TestProject, input: &str) -> ProcessOutput {
    std::fs::write(project.get_external_path("typed"), input).unwrap();
    let stdin = std::fs::File::open(project.get_external_path("typed")).unwrap();
    project.build_command("run p.dot --on-human-gate console --json").stdin(stdin).output().unwrap().into()
}

#[test]
fn a_gate_pauses_the_job_and_its_answer_is_not_asked_for_again() {
    let project = create_review_project("");
    let invariants = InvariantChecker::capture_baseline(&project);
    let paused = project
        .run_cli("run p.dot --json")
        .assert_exit_code(3)
        .assert_output_contains(&["Ship it?", "[F] Fix", "forkcast answer"])
        .parse_json();
    assert_eq!((&paused["status"], &paused["questions"][0]["stage"]), (&json!("paused"), &json!("gate")));
    project.run_cli("answer last maybe").assert_exit_code(2).assert_output_contains(&["none of the choices"]);
    project.run_cli("answer last S").assert_exit_code(0);
    project.run_cli("answer last fix").assert_exit_code(0).assert_output_contains(&["with [F] Fix"]);
    assert_eq!(project.run_json("resume last --budget-turns 1", 3)["status"], "budget_exhausted");
    let result = project.run_json("resume last --budget-turns 5", 0);
    assert_eq!(get_path(&result), "start draft gate fix exit");
    assert_contains(
        &project.read_file(&format!("{}/gate/status.json", result["logs_dir"].as_str().unwrap())),
        &["\"preferred_label\": \"[F] Fix\""],
    );
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn the_console_reprompts_on_invalid_input_and_never_selects_a_default() {
    let project = create_review_project("");
    assert_eq!(
        get_path(
            &run_with_console_input(&project, "what?\n\nf\n")
                .assert_exit_code(0)
                .assert_output_contains(&["to draft,", "none of the choices"])
                .parse_json()
        ),
        "start draft gate fix exit"
    );
    assert_eq!(run_with_console_input(&project, "what?\n").assert_exit_code(3).parse_json()["status"], "paused");
}

#[test]
fn auto_approve_takes_the_first_choice_and_fail_takes_none() {
    let project = create_review_project("");
    assert_eq!(get_path(&project.run_json("run p.dot --on-human-gate auto-approve", 0)), "start draft gate ship exit");
    project.write_pipeline(r#"gate [shape=hexagon]; go [shape=diamond]; start -> gate; gate -> go [label=Approve]; go -> exit [condition="outcome=fail"]"#);
    assert_eq!(get_path(&project.run_json("run p.dot --on-human-gate fail", 1)), "start gate");
}

#[test]
fn a_timeout_selects_the_default_choice_or_fails() {
    assert_eq!(
        get_path(&create_review_project("timeout=\"100ms\", human.default_choice=fix").run_json("run p.dot", 0)),
        "start draft gate fix exit"
    );
    create_review_project("timeout=\"100ms\"")
        .run_cli("run p.dot")
        .assert_exit_code(1)
        .assert_output_contains(&["nobody answered in time"]);
}

#[test]
fn free_text_reaches_the_next_node() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(r#"gate [shape=hexagon]; fix [prompt="TASK fix"]; start -> gate; gate -> exit [label="[A] Approve"]; gate -> fix [freeform=true]; fix -> exit"#);
    run_with_console_input(&project, "make it blue\n").assert_exit_code(0);
    assert_contains(project.find_request("TASK fix").get_last_text(), &["make it blue"]);
}

#[test]
fn a_live_job_takes_its_answer_from_another_process_and_waiting_is_not_working_time() {
    let project = create_review_project("");
    let running = project.spawn_cli("run p.dot --on-human-gate wait --budget-time 2s");
    project.server.wait_for_requests(1);
    wait_until("the question", || project.run_json("show last", 0)["questions"].is_array());
    std::thread::sleep(std::time::Duration::from_millis(2200));
    project.run_cli("answer last S").assert_exit_code(0);
    assert_eq!(get_path(&running.wait_for_exit().assert_exit_code(0).parse_json()), "start draft gate ship exit");
}

#[test]
fn gates_in_branches_are_answered_one_by_one_while_other_branches_finish() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"split [shape=component]; join [shape=tripleoctagon]; g1 [shape=hexagon]; g2 [shape=hexagon]; w1 [prompt="TASK w1"]; w2 [prompt="TASK w2"]
        start -> split -> g1; g1 -> join [label=Yes]; split -> g2; g2 -> join [label=Yes]; split -> w1 -> w2 -> join -> exit"#,
    );
    assert_eq!(project.run_json("run p.dot", 3)["questions"].as_array().unwrap().len(), 2);
    assert_eq!(project.server.get_stats().requests, 2);
    project.run_cli("answer last yes --at g2").assert_exit_code(0);
    assert_eq!(project.run_json("resume last", 3)["questions"][0]["stage"], "g1");
    project.run_cli("answer last yes").assert_exit_code(0);
    project.run_json("resume last", 0);
    assert_eq!(project.server.get_stats().requests, 2);
}

#[test]
fn the_key_of_a_freeform_choice_is_not_treated_as_free_text() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"gate [shape=hexagon]; fix [prompt="Told: ${human.gate.text}."]; start -> gate; fix -> exit
        gate -> exit [label="[K] Keep"]; gate -> fix [label="[R] Rework", freeform=true]"#,
    );
    run_with_console_input(&project, "r\n").assert_exit_code(0);
    assert_contains(&project.get_prompts()[0], &["Told: Rework."]);
}
