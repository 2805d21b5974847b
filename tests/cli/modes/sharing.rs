//! Experiments and forks whose twins differ in mode.

use super::*;

const MODE_TWINS: &str = "control = \"plain\"\n[twins.free]\nmode = \"free_flow\"\nroles = { critic = { model = \"lab/large\" } }\n\
                     [twins.plain]\n";

/// The critic accepts even-numbered cases immediately, and odd-numbered ones after one revision. Only the accepted
/// draft is correct.
fn create_two_mode_project(case_count: usize, twins: &str) -> TestProject {
    let project =
        TestProject::new(|request| match find_reviewed_draft(request).and_then(|draft| draft.split_once('.')) {
            Some((case, "0")) if case.ends_with(['1', '3', '5', '7', '9']) => MockResponse::from_text(REJECTING_REVIEW),
            Some(_) => MockResponse::from_text(APPROVING_REVIEW),
            None => build_draft(request),
        });
    project.write_pipeline(
        "node [tools=none]; write [prompt=\"TASK $n\"]; check [type=critic, role=critic, prompt=\"Right?\"]\n\
         start -> write -> exit; check -> write [feedback=true]",
    );
    let case = |n: usize| format!("{}\n", json!({"n": n, "expected": format!("{n}.{}", n % 2)}));
    project.write_file("cases.jsonl", &(0..case_count).map(case).collect::<String>());
    project.write_file("twins.toml", &format!("{twins}[scores.right]\nequals = true\n"));
    project
}

fn count_first_drafts(project: &TestProject) -> usize {
    project.server.get_requests().iter().filter(|request| !is_review(request) && count_revisions(request) == 0).count()
}

#[test]
fn twins_that_differ_in_mode_share_round_0_and_the_report_lists_each_round() {
    let project = create_two_mode_project(16, MODE_TWINS);
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!((count_first_drafts(&project), &result["usage"]["turns"]), (16, &json!(8 * 2 + 8 * 4)));
    assert_eq!([0, 1, 2, 3].map(|run| result["runs"][run]["usage"]["turns"].clone()), [2, 1, 4, 1]);
    assert_eq!(result["stops"], json!({"free": {"critic_satisfied": 16}, "plain": {"completed": 16}}));
    assert_eq!([0, 1].map(|round| result["runs"][2]["rounds"][round]["scores"]["right"].clone()), [0.0, 1.0]);
    let rounds = &result["breakdown"][0]["rounds"];
    let metrics = [0, 1].map(|round| json!([rounds[round]["reached"], rounds[round]["scores"]["right"]]));
    assert_eq!(metrics, [json!([16, 0.5]), json!([8, 1.0])]);
    assert_eq!(rounds[1]["total_tokens"], result["twins"][0]["mean_tokens"]);
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);
    project.run_cli("report last").assert_exit_code(0).assert_output_contains(&[
        "free is better than plain",
        "critic_satisfied",
        "different models",
    ]);
}

#[test]
fn repeats_and_twins_that_differ_in_other_settings_never_share_calls() {
    let repeated = create_two_mode_project(1, &format!("repeats = 3\n{MODE_TWINS}"));
    repeated.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(count_first_drafts(&repeated), 3);
    let alike =
        create_two_mode_project(1, "[twins.a]\n[twins.b]\n[twins.c]\nmode = \"free_flow\"\nparams = { other = 1 }\n");
    alike.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(count_first_drafts(&alike), 3);
}

#[test]
fn call_sharing_continues_across_a_pause_and_in_a_fork() {
    let project = create_two_mode_project(6, MODE_TWINS);
    project.run_json(&format!("{EXPERIMENT_COMMAND} --budget-turns 4"), 3);
    assert_eq!(project.run_json("resume last --budget-turns 100", 0)["usage"]["turns"], 3 * 2 + 3 * 4);

    let project = create_two_mode_project(1, MODE_TWINS);
    project.write_file("twins.toml", MODE_TWINS).run_json("run p.dot --param n=1", 0);
    let fork = project.run_json("fork last --at write --twins twins.toml", 0);
    assert_eq!(
        (&*format_run_summary(&fork), count_first_drafts(&project)),
        ("critic_satisfied 1.1 write0 write1", 1 + 1)
    );
}

#[test]
fn a_twin_that_reuses_a_shared_call_gets_its_file_changes() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_tool_call("shell", json!({"command": "echo 1 > made.txt"})),
        _ => MockResponse::from_text("Done."),
    });
    project.write_pipeline("write [prompt=\"Make it\"]; start -> write -> exit").write_file("cases.jsonl", "{}");
    project.write_file(
        "twins.toml",
        "[twins.plain]\n[twins.free]\nmode = \"free_flow\"\n[scores.made]\ncommand = \"cat made.txt\"\n",
    );
    project.append_file(
        "forkcast.toml",
        "[providers.cli]\ncommand = [\"sh\", \"-c\", \"echo 1 > made.txt; echo Done.\"]\n",
    );
    for flags in ["", "--force-model cli/any"] {
        let result = project.run_json(&format!("{EXPERIMENT_COMMAND} {flags}"), 0);
        assert_eq!([0, 1].map(|run| result["runs"][run]["scores"]["made"].clone()), [1.0, 1.0], "{flags}");
        assert_eq!(result["usage"]["turns"], 2);
    }
}
