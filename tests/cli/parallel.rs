//! Branches, joins and child pipelines.

use std::sync::{Arc, Barrier};

use crate::support::*;

fn format_fan_out(attributes: &str, join: &str) -> String {
    format!(
        r#"node [tools=none]; split [shape=component, {attributes}]; join [shape=tripleoctagon, {join}]
        a1 [prompt="TASK a1"]; a2 [prompt="TASK a2"]; a3 [prompt="TASK a3"]; b [prompt="TASK b"]; after [prompt="TASK after"]
        start -> split -> a1 -> a2 -> a3 -> join; split -> b -> join; join -> after -> exit"#
    )
}

#[test]
fn a_slow_branch_blocks_no_other_and_the_join_runs_once_with_every_output() {
    let barrier = Arc::new(Barrier::new(2));
    let project = TestProject::new(move |request| {
        // `b` is answered only once the other branch has reached its third node.
        if matches!(get_task_name(request), "b" | "a3") {
            barrier.wait();
        }
        echo_request(request)
    });
    let result = project.write_pipeline(&format_fan_out("", "")).run_json("run p.dot", 0);
    assert_eq!(get_path(&result), "start split a1 a2 a3 b join after exit");
    assert_contains(project.find_request("TASK after").get_last_text(), &["to a3,", "to b,", "best_id: a1"]);
    assert!(!project.find_request("TASK a3").get_last_text().contains("to b,"));
}

#[test]
fn a_failed_branch_is_always_reported() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "a2" { MockResponse::from_text("STATUS: fail") } else { echo_request(request) }
    });
    let result = project.write_pipeline(&format_fan_out("", "")).run_json("run p.dot", 0);
    assert_eq!(result["status"], "partial_success");
    assert_contains(result["notes"].as_str().unwrap(), &["1 of 2 branches failed", "a2"]);
    assert_contains(project.find_request("TASK after").get_last_text(), &["a2: fail", "best_id: b"]);
    project
        .write_file("child.dot", &project.read_file("p.dot"))
        .write_pipeline(r#"sub [shape=folder, dot_file="child.dot"]; start -> sub -> exit"#);
    assert_eq!(project.run_json("run p.dot", 0)["status"], "partial_success");
    project.write_pipeline(&format_fan_out("error_policy=fail_fast", "")).run_json("run p.dot", 1);
    assert_eq!(
        project.write_pipeline(&format_fan_out("error_policy=ignore", "")).run_json("run p.dot", 0)["status"],
        "success"
    );

    let project = TestProject::new(|_| MockResponse::from_text("STATUS: fail"));
    project
        .write_pipeline(&format_fan_out("", ""))
        .run_cli("run p.dot")
        .assert_exit_code(1)
        .assert_output_contains(&["2 of 2 branches failed"]);
}

#[test]
fn first_success_cancels_the_rest_and_replays_with_the_same_winner() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "b" { MockResponse::new_hanging() } else { echo_request(request) }
    });
    let invariants =
        InvariantChecker::capture_baseline(project.write_pipeline(&format_fan_out("join_policy=first_success", "")));
    let result = project.run_json("run p.dot", 0);
    assert_eq!(get_path(&result), "start split a1 a2 a3 join after exit");
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn a_fan_in_with_a_prompt_lets_a_model_select_the_branch() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "pick" {
            MockResponse::from_text("{\"best_id\": \"b\"}")
        } else {
            echo_request(request)
        }
    });
    project.write_pipeline(&format_fan_out("", "prompt=\"TASK pick\"")).run_json("run p.dot", 0);
    assert_contains(project.find_request("TASK pick").get_last_text(), &["to a3,", "to b,"]);
    assert_contains(project.find_request("TASK after").get_last_text(), &["best_id: b", "to b,"]);
}

#[test]
fn nested_branches_each_get_a_copy_of_the_thread_and_resume_where_they_were() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "y" && request.index < 5 {
            MockResponse::new_hanging()
        } else {
            echo_request(request)
        }
    });
    project.write_pipeline(
        r#"default_fidelity=full; outer [shape=component, max_parallel=1]; inner [shape=component, max_parallel=1]; j1 [shape=tripleoctagon]; j2 [shape=tripleoctagon]
        plan [prompt="TASK plan"]; w1 [prompt="TASK w1"]; w2 [prompt="TASK w2"]; x [prompt="TASK x"]; y [prompt="TASK y"]
        start -> plan -> outer -> w1 -> w2 -> j2; outer -> inner -> x -> j1; inner -> y -> j1 -> j2 -> exit"#,
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    let running = project.spawn_cli("run p.dot");
    project.server.wait_for_requests(5);
    running.kill_process();
    let result = project.run_json("resume last", 0);
    assert_eq!(get_path(&result), "start plan outer w1 w2 inner x y j1 j2 exit");
    assert_eq!((project.server.get_stats().requests, project.find_request("TASK x").messages.len()), (6, 3));
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn a_child_pipeline_continues_after_a_resume_and_is_not_restarted() {
    let project = TestProject::new(echo_request);
    project.write_file(
        "sub/child.dot",
        &format!(
            "digraph {{ goal=\"Serve $who\"; start [shape=Mdiamond]; exit [shape=Msquare]\n{} }}",
            build_node_chain(3)
        ),
    );
    project.write_pipeline(r#"sub [shape=folder, dot_file="sub/child.dot", context.who="the parent"]; after [prompt="TASK after"]; start -> sub -> after -> exit"#);
    project.run_json("run p.dot --logs-root job --budget-turns 2", 3);
    project.run_shell("rm -r sub");
    assert_eq!(get_path(&project.run_json("resume job --budget-turns 9", 0)), "start sub after exit");
    assert_contains(project.find_request("TASK n1").get_last_text(), &["Goal: Serve the parent"]);
    assert_contains(project.find_request("TASK after").get_last_text(), &["to n3,"]);
    assert_eq!(project.read_file("job/sub/child/n3/prompt.md"), project.find_request("TASK n3").get_last_text());
}

#[test]
fn a_manager_reports_its_childs_end_or_stops_it_at_its_condition() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "n3" { MockResponse::from_text("STATUS: fail") } else { echo_request(request) }
    });
    project.write_file(
        "child.dot",
        &format!("digraph {{ start [shape=Mdiamond]; exit [shape=Msquare]\n{} }}", build_node_chain(3)),
    );
    let manager = |attributes: &str| {
        format!(r#"stack.child_dotfile="child.dot"; boss [shape=house, {attributes}]; start -> boss -> exit"#)
    };
    project
        .write_pipeline(&manager(""))
        .run_cli("run p.dot")
        .assert_exit_code(1)
        .assert_output_contains(&["`n3` failed"]);
    project.write_pipeline(&manager("manager.stop_condition=\"outcome=success\"")).run_json("run p.dot", 1);
    project.write_pipeline(&manager("manager.stop_condition=\"last_stage=n2\"")).run_json("run p.dot", 0);
    assert_eq!(project.server.get_stats().requests, 3 + 3 + 2);
}

#[test]
fn a_child_pipeline_may_be_written_by_an_earlier_stage() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"make [shape=parallelogram, tool_command="echo 'digraph { start -> made -> exit; made [prompt=\"TASK made\"] }' > made.dot"]
        sub [shape=folder, dot_file="made.dot"]; start -> make -> sub -> exit"#,
    );
    assert_contains(project.run_json("run p.dot", 0)["runs"][0]["output"].as_str().unwrap(), &["to made,"]);
    // The file now exists from the first run, and must not be used in place of the one that this run writes.
    project.write_file("p.dot", &project.read_file("p.dot").replace("TASK made", "TASK remade"));
    assert_contains(project.run_json("run p.dot", 0)["runs"][0]["output"].as_str().unwrap(), &["to remade,"]);
    assert_contains(
        project.run_json("run p.dot --replay last", 0)["runs"][0]["output"].as_str().unwrap(),
        &["to remade,"],
    );
}

#[test]
fn a_pipeline_that_an_agent_wrote_cannot_escape_the_sandbox() {
    for node in [r#"prompt="@.env""#, r#"prompt="@../secret""#, r#"shape=parallelogram, script="touch ../escaped""#] {
        let child = format!("digraph {{ start -> a -> exit; a [{node}] }}");
        let project = TestProject::new(move |request| {
            if request.index == 0 { crate::agent::build_write_call("made.dot", &child) } else { echo_request(request) }
        });
        project.write_file(".env", "hunter2").write_file("../secret", "hunter2");
        project.write_pipeline(
            r#"make [prompt=x]; sub [shape=folder, dot_file="made.dot"]; start -> make -> sub -> exit"#,
        );
        project.run_json("run p.dot --logs-root job", 1);
        assert!(
            !project.get_external_path("escaped").exists()
                && !project.read_file("job/journal.jsonl").contains("hunter2"),
            "{node}"
        );
    }
}

#[test]
fn a_child_whose_parameter_multiplies_fails_at_the_limit() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"again [shape=folder, dot_file="p.dot", "context.x"="$x$x$x$x$x$x$x$x"]; start -> again -> exit"#,
    );
    project
        .run_cli("run p.dot --param x=seed-text")
        .assert_exit_code(1)
        .assert_output_contains(&["`x` is over the limit of 16 MiB"]);
}
