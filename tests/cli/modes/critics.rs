//! Several model critics of one node.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use super::*;

const FREE_FLOW_COMMAND: &str = "run p.dot --mode free_flow";

/// Creates a project in which the critics `style` (on `lab/large`) and `facts` review `write`, in that order. `review`
/// answers each critic's request, given its name.
fn create_two_critic_project(
    writer_attributes: &str,
    review: impl Fn(&str) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(move |request| match (is_review(request), &*request.model) {
        (true, "large") => review("style"),
        (true, _) => review("facts"),
        (false, _) => build_draft(request),
    });
    project.write_pipeline(&format!(
        "node [tools=none]; write [prompt=\"TASK write\", {writer_attributes}]\n\
         style [type=critic, prompt=\"Check the style.\", llm_model=\"lab/large\"]\n\
         facts [type=critic, prompt=\"Check the facts.\"]\n\
         start -> write -> exit; style -> write [feedback=true]; facts -> write [feedback=true]"
    ));
    project
}

fn list_review_models(project: &TestProject) -> Vec<String> {
    project.server.get_requests().into_iter().filter(is_review).map(|request| request.model).collect()
}

#[test]
fn two_reviews_are_in_flight_at_once_and_findings_keep_the_graphs_order() {
    let barrier = RequestBarrier::default();
    let project = create_two_critic_project("max_rounds=1", move |critic| {
        barrier.wait_for_two_requests();
        let delay = Duration::from_millis(if critic == "style" { 200 } else { 0 });
        MockResponse::from_text(format!(r#"{{"satisfied": false, "issues": ["bad {critic}"]}}"#)).with_delay(delay)
    });
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(FREE_FLOW_COMMAND, 0);
    assert_eq!(format_run_summary(&result), "max_rounds write.1 write0 write1");
    let revision = project.find_request("bad style").get_last_text().to_owned();
    assert!(revision.find("bad style").unwrap() < revision.find("bad facts").unwrap(), "{revision}");
    assert_eq!(result["runs"][0]["rounds"][0]["critic_models"], json!(["lab/large", "lab/small"]));
    invariants.assert_invariants(&result, FREE_FLOW_COMMAND);
}

#[test]
fn a_review_in_flight_is_kept_when_another_critic_pauses_the_job() {
    let barrier = RequestBarrier::default();
    let is_key_valid = Arc::new(AtomicBool::new(false));
    let project = create_two_critic_project("max_rounds=1", {
        let is_key_valid = is_key_valid.clone();
        move |critic| {
            barrier.wait_for_two_requests();
            if critic == "style" && !is_key_valid.load(Ordering::SeqCst) {
                return MockResponse::from_error(401, json!({"error": {"message": "invalid API key"}}));
            }
            MockResponse::from_text(APPROVING_REVIEW).with_delay(Duration::from_millis(200))
        }
    });
    assert_eq!(project.run_cli(&format!("{FREE_FLOW_COMMAND} --json")).parse_json()["status"], "paused");
    is_key_valid.store(true, Ordering::SeqCst);
    assert_eq!(format_run_summary(&project.run_json("resume", 0)), "critic_satisfied write.0 write0");
    assert_eq!(list_review_models(&project).iter().filter(|model| *model == "small").count(), 1);
}

#[test]
fn the_first_critic_without_a_review_is_reported_and_the_job_replays() {
    let project = create_two_critic_project("max_rounds=1", |critic| {
        MockResponse::new_empty().with_delay(Duration::from_millis(if critic == "style" { 200 } else { 0 }))
    });
    let invariants = InvariantChecker::capture_baseline(&project);
    let output = project.run_cli(&format!("{FREE_FLOW_COMMAND} --json")).assert_exit_code(0);
    let result = output.parse_json();
    assert_eq!(format_run_summary(&result), "error write.0 write0");
    assert_contains(&project.run_shell("cat .forkcast/*/*/journal.jsonl"), &["the critic `style` gave no review"]);
    invariants.assert_invariants(&result, FREE_FLOW_COMMAND);
}

#[test]
fn a_replay_reports_the_latency_of_concurrent_reviews_once() {
    let project = create_two_critic_project("max_rounds=1", |_| {
        MockResponse::from_text(APPROVING_REVIEW).with_delay(Duration::from_millis(200))
    });
    let expected = project.run_json(&format!("{FREE_FLOW_COMMAND} --logs-root job"), 0);
    let replayed = project.run_json(&format!("{FREE_FLOW_COMMAND} --replay job"), 0);
    assert_eq!(replayed["runs"][0]["latency_ms"], expected["runs"][0]["latency_ms"]);
}

#[test]
fn under_a_shared_cap_the_earlier_critic_gets_the_last_turn() {
    let project = create_two_critic_project("budget_turns=2", |_| MockResponse::from_text(APPROVING_REVIEW));
    assert_eq!(format_run_summary(&project.run_json(FREE_FLOW_COMMAND, 0)), "budget_exhausted write.0 write0");
    assert_eq!(list_review_models(&project), ["large"]);
}
