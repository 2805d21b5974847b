use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use super::*;

const TWINS: &str = "[twins.a]\n[twins.b]\nsystem = \"Another prompt.\"\n[scores.looked]\ncalled = \"find_order\"";

/// Makes one tool call before each bot reply. The call has no recorded result, so the tool simulator must generate one.
fn answer_with_tool_call(request: &ReceivedRequest) -> MockResponse {
    match &*request.model {
        "small" if !ends_with_tool_result(request) => {
            MockResponse::from_tool_call("find_order", json!({"order": "unknown"}))
        }
        _ => echo_request(request),
    }
}

/// Formats every run's messages without tool call ids, which depend on the order in which requests arrive.
fn format_messages(result: &Value) -> String {
    let text = collect_run_field(result, "/messages").to_string();
    text.split('"').filter(|part| !part.starts_with("call_")).collect()
}

#[test]
fn a_kill_anywhere_in_a_conversation_loses_only_the_call_in_flight() {
    let command = format!("{FORK_COMMAND} --concurrency 1");
    let baseline = create_conversation_project(TWINS, 2, answer_with_tool_call).run_json(&command, 0);
    assert_eq!(baseline["usage"]["turns"], 15);
    // These requests are in persona inference, tool simulation, a tool loop, the user's turn, and the second twin.
    for hanging_index in [0, 2, 3, 4, 11] {
        let project = create_conversation_project(TWINS, 2, move |request| {
            if request.index == hanging_index { MockResponse::new_hanging() } else { answer_with_tool_call(request) }
        });
        let invariants = InvariantChecker::capture_baseline(&project);
        let running = project.spawn_cli(&command);
        project.server.wait_for_requests(hanging_index + 1);
        running.kill_process();
        let resumed = project.run_json("resume last", 0);
        assert_eq!(project.server.get_stats().requests, 16);
        assert_eq!(get_deterministic_fields(&resumed), get_deterministic_fields(&baseline));
        assert_eq!(format_messages(&resumed), format_messages(&baseline));
        invariants.assert_invariants(&resumed, &command);
    }
}

#[test]
fn twins_waiting_for_a_persona_stop_waiting_when_the_job_pauses() {
    let has_rejected = AtomicBool::new(false);
    let project = create_conversation_project(TWINS, 2, move |request| {
        match is_persona_request(request) && !has_rejected.swap(true, Ordering::Relaxed) {
            true => MockResponse::from_error(401, json!({"error": {"message": "bad key"}})),
            false => answer_with_tool_call(request),
        }
    });
    let invariants = InvariantChecker::capture_baseline(&project);
    assert_eq!(project.run_json(FORK_COMMAND, 3)["status"], "paused");
    let resumed = project.run_json("resume last", 0);
    assert_eq!(collect_run_field(&resumed, "/stop"), json!(["max_exchanges", "max_exchanges"]));
    invariants.assert_invariants(&resumed, FORK_COMMAND);
}

#[test]
fn a_replay_with_another_prompt_shows_the_difference() {
    let project = create_conversation_project(TWINS, 2, answer_with_tool_call);
    project.run_json(FORK_COMMAND, 0);
    project.write_file("twins.toml", &project.read_file("twins.toml").replace("Another", "A third"));
    let replay = project
        .run_cli(&format!("{FORK_COMMAND} --replay last"))
        .assert_output_contains(&["-system: Another prompt.", "+system: A third prompt."]);
    assert_ne!(replay.code, 0);
    assert_eq!(project.server.get_stats().requests, 15);
}

#[test]
fn crashing_actors_change_no_conversation() {
    let project = create_conversation_project(&format!("repeats = 4\n{TWINS}"), 3, answer_with_tool_call);
    let baseline = project.run_json(FORK_COMMAND, 0);
    let invariants = InvariantChecker::capture_baseline(&project);
    let chaos_result = project.run_json(&format!("{FORK_COMMAND} --chaos 3"), 0);
    assert!(chaos_result["chaos"]["restarts"].as_u64().unwrap() > 0);
    assert_eq!(format_messages(&chaos_result), format_messages(&baseline));
    invariants.assert_invariants(&chaos_result, FORK_COMMAND);
}

#[test]
fn twins_in_other_processes_share_one_inferred_persona() {
    let project =
        create_conversation_project(&format!("repeats = 6\n{TWINS}"), 2, |request| match is_persona_request(request) {
            true => MockResponse::from_text(format!("You are persona {}.", request.index))
                .with_delay(Duration::from_millis(300)),
            false => echo_request(request),
        });
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(&format!("{FORK_COMMAND} --workers 3"), 0);
    let (persona_requests, user_requests): (Vec<_>, Vec<_>) =
        get_model_requests(&project, "user").into_iter().partition(is_persona_request);
    assert_eq!((persona_requests.len(), user_requests.len()), (1, 12));
    assert!(
        user_requests.iter().all(|request| request.system.contains(&format!("persona {}.", persona_requests[0].index)))
    );
    invariants.assert_invariants(&result, FORK_COMMAND);
}
