//! Feedback between the branches of a fan-out.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use super::*;

const RUN_COMMAND: &str = "run p.dot";
const MUTUAL_FEEDBACK_EDGES: &str = "split -> a -> merge; split -> b -> merge; a -> b [feedback=true, dir=both]";
const ALL_ROUNDS: &str = "max_rounds sum.0 a0 a1 a2 b0 b1 b2";

fn create_fan_out_project(
    branches: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let used = ["a", "b", "c", "d"].into_iter().filter(|node| branches.contains(&format!("-> {node} ")));
    let nodes: String = used.map(|node| format!("{node} [prompt=\"TASK {node}\"]\n")).collect();
    project.write_pipeline(&format!(
        "graph [mode=free_flow]; node [tools=none]; split [shape=component]; merge [shape=tripleoctagon]\n\
         {nodes}sum [prompt=\"TASK sum\"]; start -> split; merge -> sum -> exit\n{branches}"
    ));
    project
}

/// Formats each revision with the sibling draft that it received, as in `a1<b.0`, sorted and deduplicated.
fn format_exchanged_drafts(project: &TestProject) -> String {
    let format_exchange = |request: &ReceivedRequest| {
        let draft = request.get_last_text().split("<parallel_work").nth(1)?.lines().nth(1)?;
        Some(format!("{}{}<{draft}", get_task_name(request), count_revisions(request)))
    };
    let exchanges: std::collections::BTreeSet<String> =
        project.server.get_requests().iter().filter_map(format_exchange).collect();
    Vec::from_iter(exchanges).join(" ")
}

#[test]
fn rounds_are_synchronous_whichever_branch_is_slow_and_with_max_parallel_1() {
    for (slow, max_parallel) in [("a", 4), ("b", 4), ("a", 1)] {
        let delay =
            move |request: &ReceivedRequest| Duration::from_millis(if get_task_name(request) == slow { 30 } else { 0 });
        let project = create_fan_out_project(
            &format!("{MUTUAL_FEEDBACK_EDGES}; split [max_parallel={max_parallel}]"),
            move |request| build_draft(request).with_delay(delay(request)),
        );
        let invariants = InvariantChecker::capture_baseline(&project);
        let result = project.run_json(RUN_COMMAND, 0);
        assert_eq!(
            (&*format_run_summary(&result), &*format_exchanged_drafts(&project)),
            (ALL_ROUNDS, "a1<b.0 a2<b.1 b1<a.0 b2<a.1")
        );
        assert_contains(project.find_request("TASK sum").get_last_text(), &["a.2", "b.2"]);
        invariants.assert_invariants(&result, RUN_COMMAND);
    }
}

#[test]
fn branches_stop_when_neither_draft_changes() {
    let answer_until_stable = |request: &ReceivedRequest| {
        MockResponse::from_text(format!("{}.{}", get_task_name(request), count_revisions(request).min(1)))
    };
    let project = create_fan_out_project(
        &format!("{MUTUAL_FEEDBACK_EDGES}; a [max_rounds=9]; b [max_rounds=9]"),
        answer_until_stable,
    );
    assert_eq!(format_run_summary(&project.run_json(RUN_COMMAND, 0)), "no_change sum.0 a0 a1 a2 b0 b1 b2");

    let one_way =
        create_fan_out_project("split -> a -> merge; split -> b -> merge; a -> b [feedback=true]", build_draft);
    assert_eq!(
        (&*format_run_summary(&one_way.run_json(RUN_COMMAND, 0)), &*format_exchanged_drafts(&one_way)),
        ("no_change sum.0 b0 b1", "b1<a.0")
    );
}

#[test]
fn a_failed_sibling_or_crossed_feedback_does_not_deadlock() {
    for (failing_round, expected) in [(0, ""), (1, "a1<b.0 b1<a.0")] {
        let fails =
            move |request: &ReceivedRequest| get_task_name(request) == "b" && count_revisions(request) == failing_round;
        let project = create_fan_out_project(MUTUAL_FEEDBACK_EDGES, move |request| {
            if fails(request) { MockResponse::new_empty() } else { build_draft(request) }
        });
        assert_eq!(project.run_json(RUN_COMMAND, 0)["status"], "partial_success");
        assert_eq!(format_exchanged_drafts(&project), expected);
    }
    let crossed = "split -> a -> b -> merge; split -> c -> d -> merge; d -> a [feedback=true]; b -> c [feedback=true]";
    let project = create_fan_out_project(crossed, build_draft);
    assert_eq!(
        (&*format_run_summary(&project.run_json(RUN_COMMAND, 0)), &*format_exchanged_drafts(&project)),
        ("no_change sum.0 c0 c1", "c1<b.0")
    );
}

#[test]
fn a_paused_sibling_is_awaited_across_a_resume() {
    let gated = "ask [shape=hexagon, label=\"Go on?\"]; split -> a -> merge; split -> ask; ask -> b [label=Yes]\n\
                 b -> merge; a -> b [feedback=true, dir=both]";
    let project = create_fan_out_project(gated, build_draft);
    assert_eq!(project.run_json(RUN_COMMAND, 3)["status"], "paused");
    assert_eq!(format_run_summary(&project.run_json("resume last --on-human-gate auto-approve", 0)), ALL_ROUNDS);
    assert_eq!(project.server.get_stats().requests, 7);

    for turns in 1..7 {
        let project = create_fan_out_project(MUTUAL_FEEDBACK_EDGES, build_draft);
        project.run_json(&format!("{RUN_COMMAND} --budget-turns {turns}"), 3);
        assert_eq!(format_run_summary(&project.run_json("resume last --budget-turns 7", 0)), ALL_ROUNDS, "{turns}");
    }
}

#[test]
fn a_finished_siblings_drafts_are_restored_after_a_kill() {
    let should_hang = AtomicBool::new(true);
    let project = create_fan_out_project(
        &format!("{MUTUAL_FEEDBACK_EDGES}; a [max_rounds=1]; b [max_rounds=3]"),
        move |request| {
            let is_late = get_task_name(request) == "b" && count_revisions(request) == 2;
            if is_late && should_hang.swap(false, Ordering::SeqCst) {
                MockResponse::new_hanging()
            } else {
                build_draft(request)
            }
        },
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    let running = project.spawn_cli(RUN_COMMAND);
    project.server.wait_for_requests(5);
    wait_until("`a` to finish", || running.read_output()[1].contains("a@1"));
    running.kill_process();
    let result = project.run_json("resume last", 0);
    assert_eq!(
        (&*format_run_summary(&result), &*format_exchanged_drafts(&project)),
        ("no_change sum.0 a0 a1 b0 b1 b2", "a1<b.0 b1<a.0 b2<a.1")
    );
    invariants.assert_invariants(&result, RUN_COMMAND);
}

#[test]
fn a_restart_of_any_actor_in_any_round_changes_nothing() {
    let graph = format!(
        "{MUTUAL_FEEDBACK_EDGES}; split [max_parallel=1]; check [type=critic, prompt=Check]; check -> a [feedback=true]"
    );
    let points = [("exchange", 1..=14), ("critic", 1..=3), ("node", 3..=4), ("run", 4..=7)];
    for point in points.into_iter().flat_map(|(actor, visits)| visits.map(move |visit| format!("{actor}@{visit}"))) {
        let project = create_fan_out_project(&graph, |request| {
            if is_review(request) { MockResponse::from_text(REJECTING_REVIEW) } else { build_draft(request) }
        });
        let invariants = InvariantChecker::capture_baseline(&project);
        let running = RunningProcess::start_command(
            project.build_command(&format!("{RUN_COMMAND} --json")).env("FORKCAST_FAIL_POINT", &point),
        );
        let result = running.wait_for_exit().assert_exit_code(0).parse_json();
        let start_count = project.run_cli("logs last").stdout.matches("  started").count();
        assert!(start_count > get_path(&result).split(' ').count(), "nothing was restarted at {point}");
        assert_eq!(
            (&*format_run_summary(&result), &*format_exchanged_drafts(&project)),
            (ALL_ROUNDS, "a1<b.0 a2<b.1 b1<a.0 b2<a.1"),
            "{point}"
        );
        invariants.assert_invariants(&result, RUN_COMMAND);
    }
}

#[test]
fn under_the_runs_cap_no_sibling_keeps_a_round_that_the_other_lacks() {
    let project = create_fan_out_project(&format!("{MUTUAL_FEEDBACK_EDGES}; graph [budget_turns=6]"), build_draft);
    assert_eq!(format_run_summary(&project.run_json(RUN_COMMAND, 0)), "budget_exhausted sum.0 a0 a1 b0 b1");
    assert_contains(project.find_request("TASK sum").get_last_text(), &["a.1", "b.1"]);
    assert_eq!(project.server.get_stats().requests, 6);
}
