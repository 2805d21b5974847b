use super::*;

#[test]
fn planted_call_is_found_and_no_replayed_call_is_paid_for() {
    let (project, is_recording) = create_project(|request, is_recording| {
        let is_lost = request.get_all_text().contains("lost") || (is_recording && request.messages.len() == 2 * 3 - 1);
        MockResponse::from_text(if is_lost { "lost" } else { "fine" })
    });
    write_agent(&project, 4);
    project.run_cli("record -- python3 -S agent.py").assert_exit_code(1);
    is_recording.store(false, Ordering::SeqCst);

    let search = &project.run_json("bisect last --twins twins.toml", 0)["bisect"][0];
    assert_found(search, 3);
    assert_eq!([&search["source_action"], &search["passing_action"]], ["lost", "fine"]);
    assert_eq!(project.server.get_stats().requests, 4 + count_rerun_steps(search));
    let fork = run_fork_command(&project, search);
    assert_eq!(fork["runs"][0]["scores"]["right"], 1.0);
}

#[test]
fn a_changed_program_is_not_used_for_the_exact_replay_and_counts_only_from_its_step() {
    let (project, _) = create_project(|request, _| {
        MockResponse::from_text(if request.get_all_text().contains("Check step") { "fine" } else { "lost" })
    });
    write_agent(&project, 2);
    project.write_file("changed.py", &project.read_file("agent.py").replace("Do step", "Check step"));
    project.append_file("twins.toml", "[twins.changed]\ncommand = [\"python3\", \"-S\", \"changed.py\"]\n");
    project.run_cli("record -- python3 -S agent.py").assert_exit_code(1);

    let search = &project.run_json("bisect last --twins twins.toml --twin changed --max-runs 5", 0)["bisect"][0];
    assert_eq!(search["outcome"], "undecided");
    assert_eq!([&search["replay"]["passed"], &search["replay"]["unscored"]], [0, 0]);
    assert_eq!([&search["steps"][1]["passed"], &search["steps"][1]["failed"]], [0, 0]);
    assert_contains(search["caveats"][0]["message"].as_str().unwrap(), &["`command` or `env` changes call 1"]);
}
