//! A search of each kind of history on workers, killed during a probe and resumed.

use super::{
    conversations::{answer_as_shop_agent, write_shop_files},
    *,
};

/// Creates a project whose model answers with `script`, except for the second request after the recording, which hangs.
fn create_hanging_project(
    script: impl Fn(&ReceivedRequest, bool) -> MockResponse + Send + Sync + 'static,
) -> (TestProject, Arc<AtomicBool>) {
    let request_count = std::sync::atomic::AtomicUsize::new(0);
    create_project(move |request, is_recording| {
        let is_hanging = !is_recording && request_count.fetch_add(1, Ordering::SeqCst) == 1;
        if is_hanging { MockResponse::new_hanging() } else { script(request, is_recording) }
    })
}

/// Starts the search of `source` on two workers, kills it at the hanging request, and checks the resumed search.
#[track_caller]
fn assert_found_after_kill(project: &TestProject, source: &str, step: impl Into<Value>) {
    let command = format!("bisect {source} --twins twins.toml --workers 2");
    let invariants = InvariantChecker::capture_baseline(project);
    let recorded_count = project.server.get_stats().requests;
    let running = project.spawn_cli(&command);
    wait_until("the hanging request", || project.server.get_stats().requests >= recorded_count + 2);
    running.kill_process();

    let result = project.run_json("resume last", 0);
    let search = &result["bisect"][0];
    assert_found(search, step);
    assert_eq!(search["caveats"], json!([]));
    assert_eq!(search["run_count"], list_probes(&result).len());
    assert!(result["usage"]["in_doubt"]["turns"].as_u64().unwrap() >= 1, "no call was interrupted");
    invariants.assert_invariants(&result, &command);
}

#[test]
fn a_pipeline_whose_steps_change_files_is_searched() {
    let (project, is_recording) = create_hanging_project(|request, is_recording| match request.messages.len() {
        1 if is_recording && get_task_name(request) == "n2" => {
            MockResponse::from_tool_call("shell", json!({"command": "touch damage"}))
        }
        _ => MockResponse::from_text("done"),
    });
    project.write_file("twins.toml", "[twins.current]\n[scores.intact]\ncommand = \"test ! -e damage\"\n");
    project.write_pipeline(&build_node_chain(3)).run_json("run p.dot --logs-root ../source", 0);
    is_recording.store(false, Ordering::SeqCst);
    assert_found_after_kill(&project, "../source", "n2@1");
}

#[test]
fn a_recorded_program_is_searched() {
    let (project, is_recording) = create_hanging_project(|request, is_recording| {
        let is_lost = request.get_all_text().contains("lost") || (is_recording && request.messages.len() == 3);
        MockResponse::from_text(if is_lost { "lost" } else { "fine" })
    });
    write_agent(&project, 3);
    project.run_cli("record --logs-root ../source -- python3 -S agent.py").assert_exit_code(1);
    is_recording.store(false, Ordering::SeqCst);
    assert_found_after_kill(&project, "../source", 2);
}

#[test]
fn a_conversation_with_an_environment_is_searched() {
    let (project, is_recording) = create_hanging_project(|request, _| answer_as_shop_agent(request));
    write_shop_files(&project, 1);
    is_recording.store(false, Ordering::SeqCst);
    assert_found_after_kill(&project, "some.jsonl", 3);
}
