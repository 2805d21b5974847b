//! A node and its critics.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const FREE_FLOW_COMMAND: &str = "run p.dot --mode free_flow";

/// Creates a project in which the critic `check` reviews the node `write`. `extra_statements` are added to the graph.
fn create_critic_project(
    extra_statements: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let tail = if extra_statements.contains("-> exit") { "" } else { "write -> exit" };
    project.write_pipeline(&format!(
        "graph [goal=\"the old map\"]; node [tools=none]\n\
         write [prompt=\"TASK write\"]; check [type=critic, prompt=\"Is it whole?\"]\n\
         start -> write; check -> write [feedback=true]\n{extra_statements}\n{tail}"
    ));
    project
}

fn reject_every_draft(request: &ReceivedRequest) -> MockResponse {
    if is_review(request) { MockResponse::from_text(REJECTING_REVIEW) } else { build_draft(request) }
}

fn approve_first_revision(request: &ReceivedRequest) -> MockResponse {
    match find_reviewed_draft(request) {
        Some("write.0") => MockResponse::from_text(REJECTING_REVIEW).with_delay(std::time::Duration::from_millis(5)),
        Some(_) => MockResponse::from_text(format!("**Verdict**\n```json\n{APPROVING_REVIEW}\n```")),
        None => build_draft(request),
    }
}

#[test]
fn the_graph_the_flag_or_the_twin_chooses_the_mode_and_the_result_has_one_schema() {
    let project = create_critic_project("", approve_first_revision);
    let (constrained, free) = (project.run_json("run p.dot", 0), project.run_json(FREE_FLOW_COMMAND, 0));
    assert_eq!(format_run_summary(&constrained), "completed write.0");
    assert_eq!(format_run_summary(&free), "critic_satisfied write.1 write0 write1");
    let requests = project.server.get_requests();
    assert_eq!(requests[0].body, requests[1].body, "round 0 is the constrained run");
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!((keys(&constrained), keys(&constrained["runs"][0])), (keys(&free), keys(&free["runs"][0])));

    let by_graph = create_critic_project("graph [mode=free_flow]", approve_first_revision);
    assert_eq!(format_run_summary(&by_graph.run_json("run p.dot", 0)), format_run_summary(&free));
    assert_eq!(
        format_run_summary(&by_graph.run_json("run p.dot --mode constrained", 0)),
        format_run_summary(&constrained)
    );
}

#[test]
fn a_critic_gets_source_and_draft_in_a_new_thread_and_the_writer_gets_its_findings() {
    let project = create_critic_project("", approve_first_revision);
    let run = &project.run_json(FREE_FLOW_COMMAND, 0)["runs"][0];
    let [_, first, revision, second] = &project.server.get_requests()[..] else {
        panic!("{:#?}", project.get_prompts())
    };
    assert_contains(first.get_last_text(), &["the old map", "TASK write", "write.0", "Is it whole?"]);
    assert_eq!((revision.messages.len(), &*revision.messages[1].text), (3, "write.0"));
    assert_contains(revision.get_last_text(), &["- the end is missing"]);
    assert!(second.messages.len() == 1 && !second.get_all_text().contains("write.0"));

    let rounds = run["rounds"].as_array().unwrap();
    let sum = |metric: &str| rounds.iter().map(|round| round[metric].as_f64().unwrap()).sum::<f64>();
    assert_eq!(sum("total_tokens"), project.server.get_stats().count_total_tokens() as f64);
    assert!((sum("cost_usd") - run["usage"]["cost_usd"].as_f64().unwrap()).abs() < 1e-12);
    assert!(rounds[0]["latency_ms"].as_u64().unwrap() >= 5 && rounds[0]["critic_score"] == 0.5);
    assert_eq!(run["usage"]["by_role"]["critic"]["turns"], 2);

    for (sees, shown, hidden) in [("draft", "write.0", "the old map"), ("source", "the old map", "write.0")] {
        let project =
            create_critic_project(&format!("check [critic_sees={sees}]; write [max_rounds=0]"), reject_every_draft);
        project.run_json(FREE_FLOW_COMMAND, 0);
        let review = project.find_request("Is it whole?").get_all_text();
        assert!(review.contains(shown) && !review.contains(hidden), "{review}");
    }
}

#[test]
fn a_critic_takes_the_writers_model_unless_its_role_has_one() {
    let project =
        create_critic_project("write [llm_model=\"lab/large\", max_rounds=0]; check [role=critic]", reject_every_draft);
    assert_eq!(project.run_json(FREE_FLOW_COMMAND, 0)["breakdown"][0]["critic_is_generator"], true);
    project.append_file("forkcast.toml", "[roles.critic]\nmodel = \"lab/small\"\nsystem = \"Be harsh.\"\n");
    assert_eq!(project.run_json(FREE_FLOW_COMMAND, 0)["breakdown"][0]["critic_is_generator"], false);
    let get_model_and_harshness =
        |request: &ReceivedRequest| (request.model.clone(), request.system.starts_with("Be harsh."));
    let expected = [("large", false), ("large", false), ("large", false), ("small", true)];
    assert_eq!(
        project.server.get_requests().iter().map(get_model_and_harshness).collect::<Vec<_>>(),
        expected.map(|(a, b)| (a.into(), b))
    );
}

#[test]
fn a_review_that_is_unreadable_truncated_or_empty_is_never_approval() {
    let all_rounds = "max_rounds write.2 write0 write1 write2";
    let prose: fn() -> MockResponse = || MockResponse::from_text("This cannot be APPROVED");
    let reviews = [
        (prose, all_rounds),
        (|| MockResponse::new_truncated(APPROVING_REVIEW), all_rounds),
        (MockResponse::new_empty, "error write.0 write0"),
        (MockResponse::new_refusal, "error write.0 write0"),
    ];
    for (review, expected) in reviews {
        let script = move |request: &ReceivedRequest| if is_review(request) { review() } else { build_draft(request) };
        let result = create_critic_project("graph [on_length=accept]", script).run_json(FREE_FLOW_COMMAND, 0);
        assert_eq!((&*format_run_summary(&result), &result["breakdown"][0]["converged_rate"]), (expected, &json!(0.0)));
    }
}

#[test]
fn a_return_to_an_earlier_draft_is_no_change_and_a_failed_revision_fails_the_node() {
    let alternating = create_critic_project("write [max_rounds=9]", |request| match is_review(request) {
        true => MockResponse::from_text(REJECTING_REVIEW),
        false => MockResponse::from_text(["A", "B"][count_revisions(request) % 2]),
    });
    assert_eq!(format_run_summary(&alternating.run_json(FREE_FLOW_COMMAND, 0)), "no_change A write0 write1 write2");
    assert_eq!(alternating.server.get_stats().requests, 5);

    let truncating_project = create_critic_project("", |request| {
        if count_revisions(request) > 0 { MockResponse::new_truncated("wr") } else { reject_every_draft(request) }
    });
    assert_eq!(format_run_summary(&truncating_project.run_json(FREE_FLOW_COMMAND, 1)), "error  write0");
}

#[test]
fn command_critics_run_first_and_all_critics_must_be_satisfied() {
    let lint =
        "lint [type=critic, tool_command=\"! grep 0 || { echo zero is out; exit 1; }\"]; lint -> write [feedback=true]";
    let project = create_critic_project(lint, |request| match find_reviewed_draft(request) {
        Some(draft) => MockResponse::from_text(if draft == "write.2" { APPROVING_REVIEW } else { REJECTING_REVIEW }),
        None => build_draft(request),
    });
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(FREE_FLOW_COMMAND, 0);
    assert_eq!(format_run_summary(&result), "critic_satisfied write.2 write0 write1 write2");
    assert_eq!(count_revisions(&project.find_request("zero is out")), 1);
    assert_eq!(
        project.server.get_requests().iter().filter_map(find_reviewed_draft).collect::<Vec<_>>(),
        ["write.1", "write.2"]
    );
    invariants.assert_invariants(&result, FREE_FLOW_COMMAND);

    let missing = create_critic_project("check [tool_command=\"./no-such-program\"]", build_draft);
    assert_eq!(format_run_summary(&missing.run_json(FREE_FLOW_COMMAND, 0)), "error write.0 write0");
}

#[test]
fn a_kill_in_the_middle_of_a_round_resumes_in_that_round() {
    let should_hang = AtomicBool::new(true);
    let project = create_critic_project("", move |request| match find_reviewed_draft(request) {
        Some("write.1") if should_hang.swap(false, Ordering::SeqCst) => MockResponse::new_hanging(),
        _ => reject_every_draft(request),
    });
    let invariants = InvariantChecker::capture_baseline(&project);
    let running = project.spawn_cli(FREE_FLOW_COMMAND);
    project.server.wait_for_requests(4);
    running.kill_process();
    let result = project.run_json("resume last", 0);
    assert_eq!(format_run_summary(&result), "max_rounds write.2 write0 write1 write2");
    assert_eq!(find_reviewed_draft(&project.server.get_requests()[4]), Some("write.1"));
    assert_eq!(project.server.get_stats().requests, 6 + 1);
    invariants.assert_invariants(&result, FREE_FLOW_COMMAND);
    let tokens = |result: &Value| [0, 1, 2].map(|round| result["runs"][0]["rounds"][round]["total_tokens"].clone());
    assert_eq!(tokens(&result), tokens(&project.run_json(FREE_FLOW_COMMAND, 0)));
}

#[test]
fn exhaustion_keeps_the_last_complete_round_and_the_nodes_after_the_loop_still_run() {
    let after = "node [fidelity=full, thread_id=t]; sum [prompt=\"TASK sum\"]; write [max_rounds=9, fidelity=full, thread_id=t]\n\
                 write -> sum [condition=\"outcome=success\"]; sum -> exit";
    for cap in ["graph [budget_turns=5]", "write [budget_turns=4]"] {
        let project = create_critic_project(&format!("{after}; {cap}"), reject_every_draft);
        let invariants = InvariantChecker::capture_baseline(&project);
        let result = project.run_json(FREE_FLOW_COMMAND, 0);
        assert_eq!(format_run_summary(&result), "budget_exhausted sum.1 write0 write1", "{cap}");
        let texts: Vec<String> =
            project.find_request("TASK sum").messages.into_iter().map(|message| message.text).collect();
        assert_eq!((texts.len(), &*texts[3]), (5, "write.1"), "the unanswered request stayed in the thread");
        assert_eq!(project.server.get_stats().requests, 5);
        invariants.assert_invariants(&result, FREE_FLOW_COMMAND);
    }
}

#[test]
fn a_loop_reserves_tokens_for_later_nodes_and_turns_for_a_parent_pipeline() {
    let project = create_critic_project(
        "graph [budget_tokens=4000]; write [max_rounds=99]; sum [prompt=\"TASK sum\"]; write -> sum -> exit",
        reject_every_draft,
    );
    let result = project.run_json(FREE_FLOW_COMMAND, 0);
    assert!(
        format_run_summary(&result).starts_with("budget_exhausted sum.0 write0 write1"),
        "{}",
        format_run_summary(&result)
    );
    assert!(project.server.get_stats().count_total_tokens() <= 4000);

    let project = create_critic_project("write [max_rounds=99]", reject_every_draft);
    let parent = "digraph { budget_turns=5; start -> inner -> sum -> exit\n\
                  inner [shape=folder, dot_file=\"p.dot\"]; sum [prompt=\"TASK sum\", tools=none] }";
    let result = project.write_file("parent.dot", parent).run_json("run parent.dot --mode free_flow", 0);
    assert_eq!(format_run_summary(&result), "budget_exhausted sum.0 write0 write1");
}

#[test]
fn caps_are_enforced_and_reported_in_both_modes() {
    let project = create_critic_project("sum [prompt=\"TASK sum\"]; write -> sum -> exit", reject_every_draft);
    for (mode, flag, cap, field) in [
        ("constrained", "--budget-turns 1", "turns", "turns"),
        ("free_flow", "--budget-turns 3", "turns", "turns"),
        ("constrained", "--budget-tokens 200", "tokens", "total_tokens"),
        ("free_flow", "--budget-tokens 800", "tokens", "total_tokens"),
    ] {
        let result = project.run_json(&format!("run p.dot --mode {mode} {flag}"), 3);
        assert_eq!(result["status"], "budget_exhausted");
        assert!(flag.ends_with(&result["budget"][cap].to_string()));
        assert!(result["usage"][field].as_u64() <= result["budget"][cap].as_u64(), "{}", result["usage"]);
    }
    // The job's cap only pauses the job, so after a resume the loop continues as if the cap had never been reached.
    assert_eq!(
        format_run_summary(&project.run_json("resume last --budget-tokens 1M", 0)),
        "max_rounds sum.0 write0 write1 write2"
    );

    let slow = create_critic_project("graph [budget_time=\"2s\"]", |request| match is_review(request) {
        true => MockResponse::new_hanging(),
        false => build_draft(request),
    });
    assert_eq!(format_run_summary(&slow.run_json(FREE_FLOW_COMMAND, 0)), "budget_exhausted write.0 write0");
}

/// Writes the round number, capped at `max_version`, to `work.txt`. The final reply is the same in every round.
fn answer_with_file_edit(request: &ReceivedRequest, max_version: usize) -> MockResponse {
    let has_result = request.messages.last().is_some_and(|message| message.tool_result.is_some());
    match (is_review(request), has_result) {
        (true, false) => MockResponse::from_tool_call("read_file", json!({"path": "work.txt"})),
        (true, true) => MockResponse::from_text(REJECTING_REVIEW),
        (false, false) => MockResponse::from_tool_call(
            "shell",
            json!({"command": format!("echo {} > work.txt", count_revisions(request).min(max_version))}),
        ),
        (false, true) => MockResponse::from_text("Done."),
    }
}

#[test]
fn a_draft_includes_its_files() {
    let tools = "write [tools=all, max_rounds=5]; check [tools=all]";
    let project = create_critic_project(tools, |request| answer_with_file_edit(request, 2));
    project.write_file("cases.jsonl", "{}").write_file("twins.toml", "[twins.free]\nmode = \"free_flow\"\n");
    project.append_file("twins.toml", "[scores.version]\ncommand = \"cat work.txt\"\nrange = [0, 9]\n");
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    let run = &result["runs"][0];
    assert_eq!(format_run_summary(&result), "no_change Done. write0 write1 write2 write3");
    assert_eq!([0, 1, 2, 3].map(|round| run["rounds"][round]["scores"]["version"].clone()), [0.0, 1.0, 2.0, 2.0]);
    assert_eq!(run["scores"]["version"], 2.0);
    assert_eq!(project.read_file(&format!("{}/work.txt", run["workspace"].as_str().unwrap())), "2\n");
    let review = project.server.get_requests().into_iter().find(is_review).unwrap();
    assert_eq!(review.tools, ["read_file", "glob", "grep"]);
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);

    // The ninth turn writes round 2's file, and the tenth is refused.
    let project =
        create_critic_project(&format!("{tools}; write [budget_turns=9]"), |request| answer_with_file_edit(request, 9));
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(FREE_FLOW_COMMAND, 0);
    assert_eq!(
        (&*format_run_summary(&result), &*project.read_file("work.txt")),
        ("budget_exhausted Done. write0 write1", "1\n")
    );
    invariants.assert_invariants(&result, FREE_FLOW_COMMAND);
}

#[test]
fn exhaustion_can_invalidate_the_run() {
    let project = create_critic_project("write [on_exhaustion=invalid, budget_turns=3]", reject_every_draft);
    project.write_file("cases.jsonl", "{}");
    project.write_file("twins.toml", "[twins.free]\nmode = \"free_flow\"\n[scores.anything]\nmatches = \".*\"\n");
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(format_run_summary(&result), "budget_exhausted  write0 write1");
    let run = &result["runs"][0];
    assert_eq!(json!([run["status"], run["scores"]["anything"]]), json!(["fail", 0.0]));
    assert_eq!(result["breakdown"][0]["valid_rate"], 0.0);
}

#[test]
fn a_run_reports_that_no_critic_approved_its_output() {
    let project = create_critic_project("graph [mode=free_flow]", reject_every_draft);
    project
        .run_cli("run p.dot")
        .assert_exit_code(0)
        .assert_output_contains(&["stopped at max_rounds after 2 revisions", "feedback still open"]);
    assert_eq!(project.run_json("run p.dot --budget-turns 1", 3)["runs"][0]["mode"], "free_flow");

    let broken = create_critic_project("check [tool_command=\"./missing\"]", build_draft);
    broken.run_cli(FREE_FLOW_COMMAND).assert_exit_code(0).assert_output_contains(&["status 127", "no critic approved"]);
    assert_contains(broken.run_json("show last", 0)["runs"][0]["notes"].as_str().unwrap(), &["`check` gave no review"]);
}

#[test]
fn rolling_back_a_round_preserves_concurrent_user_edits() {
    let late_edit_command = "echo 1 > work.txt; echo mine > late.txt; : > .gitignore";
    let project_directory = std::sync::Arc::new(std::sync::OnceLock::<std::path::PathBuf>::new());
    let shared_directory = project_directory.clone();
    let project =
        create_critic_project("write [tools=all, budget_turns=3]", move |request| match count_revisions(request) {
            0 => reject_every_draft(request),
            _ => {
                std::fs::write(shared_directory.get().unwrap().join("early.txt"), "mine").unwrap();
                MockResponse::from_tool_call("shell", json!({"command": late_edit_command}))
                    .with_delay(std::time::Duration::from_millis(250))
            }
        });
    project_directory.set(project.get_path("")).unwrap();
    project.write_file(".gitignore", "data/\n").write_file("data/db", "mine");
    project
        .run_cli(&format!("{FREE_FLOW_COMMAND} --logs-root job"))
        .assert_exit_code(0)
        .assert_output_contains(&["revision was undone", "replaced-"]);
    assert_eq!((project.read_file("early.txt"), project.get_path("work.txt").exists()), ("mine".into(), false));
    project.run_cli("rm job").assert_exit_code(0);
    assert_eq!(project.run_shell("cat .forkcast/replaced-*/late.txt data/db"), "mine\nmine");
}
