//! A growing file and stdin as sources, and the behaviour common to all sources.

use super::*;

#[test]
fn a_file_is_followed_through_partial_lines_a_kill_truncation_and_rotation() {
    let project = create_watch_project(echo_request, "", "[[triggers]]\npattern = \"^Person\"");
    let (invariants, file) = (InvariantChecker::capture_baseline(&project), project.get_external_path("live.jsonl"));
    let line = format!("watch --twins twins.toml --source {}", file.display());
    let trigger = format_row("b", "user", "Person B");
    let start = [
        "\u{feff}".into(),
        format_row("b", "user", "Hello").replace('\n', "\r\n\n"),
        format_row("a", "user", "Person A"),
    ]
    .concat();
    append_to_file(&file, &(start + &trigger[..30]));
    let watch = project.spawn_cli(&line);
    wait_for_scored_runs(&project, 2);
    watch.kill_process();

    let watch = project.spawn_cli(&line);
    append_to_file(&file, &trigger[30..]);
    wait_for_scored_runs(&project, 4);
    // The new content is longer than the old, so the file size does not reveal the truncation.
    fs::write(&file, format_row("c", "user", &"Long. ".repeat(60)) + &format_row("c", "user", "Person C")).unwrap();
    wait_for_scored_runs(&project, 6);
    let rotated = project.get_external_path("live.1.jsonl");
    fs::rename(&file, &rotated).unwrap();
    append_to_file(&rotated, &format_row("d", "user", "Late"));
    append_to_file(&file, format_row("d", "user", "Person D").trim_end());
    wait_for_scored_runs(&project, 8);
    wait_until("the standings", || watch.read_output()[1].contains("standings after 8 runs"));

    let result = interrupt_watch(watch);
    assert_eq!(get_fork_names(&result), ["a@1", "b@2", "c@2", "d@2"]);
    assert_eq!(get_notes(&result).lines().nth(1), Some("7 entries read"));
    invariants.assert_invariants(&with_success_status(result), &line);
}

#[test]
fn a_file_that_is_rotated_while_the_watch_is_down_is_read_to_its_end() {
    let project = create_watch_project(echo_request, "", "[[triggers]]\npattern = \"^Person\"");
    let file = project.get_external_path("live.jsonl");
    let line = format!("watch --twins twins.toml --source {}", file.display());
    append_to_file(&file, &(format_row("b", "user", "Hello") + &format_row("a", "user", "Person A")));
    let watch = project.spawn_cli(&line);
    wait_for_scored_runs(&project, 2);
    watch.kill_process();

    append_to_file(&file, &format_row("b", "assistant", "Hi"));
    fs::rename(&file, project.get_external_path("live.jsonl.1")).unwrap();
    append_to_file(&project.get_external_path("live.jsonl.2"), &format_row("b", "user", &"An older file. ".repeat(30)));
    append_to_file(&file, &format_row("b", "user", "Person B"));
    let _watch = project.spawn_cli(&line);
    wait_for_scored_runs(&project, 4);
    assert_eq!(find_request_history(&project, "Person B"), ["Hello", "Hi", "Person B"]);
}

#[test]
fn the_end_of_stdin_finishes_the_job_and_the_same_command_continues_it() {
    let project = create_watch_project(echo_request, "", "");
    let first = format_transcript("a", &["Anyone!"])
        + "nonsense\n"
        + &join_lines(&[format_touchpoint_payload("b2"), format_message_payload("b", 0, "Hello")]);
    let before = run_with_stdin(&project, WATCH_STDIN_COMMAND, &first)
        .assert_exit_code(0)
        .assert_output_contains(&["entry 2 is set aside"])
        .parse_json();
    assert_eq!(get_fork_names(&before), ["a@1"]);

    let after = run_with_stdin(
        &project,
        WATCH_STDIN_COMMAND,
        &(first + &join_lines(&[format_message_payload("b", 1, "Hi"), format_message_payload("b", 2, "Person B")])),
    )
    .assert_exit_code(0)
    .parse_json();
    assert_eq!((get_fork_names(&after), &after["job"]), (vec!["a@1", "b@3"], &before["job"]));
    assert_eq!(find_request_history(&project, "Person B"), ["Hello", "Hi", "Person B"]);

    project.append_file("twins.toml", "[twins.third]\n");
    assert_ne!(
        run_with_stdin(&project, WATCH_STDIN_COMMAND, "")
            .assert_exit_code(0)
            .assert_output_contains(&["no trigger matched"])
            .parse_json()["job"],
        before["job"]
    );
    let reuse_job_command = format!("{WATCH_STDIN_COMMAND} --logs-root {}", before["logs_dir"].as_str().unwrap());
    project.run_cli(&reuse_job_command).assert_exit_code(2).assert_output_contains(&["other twins", "forkcast resume"]);
    project
        .run_cli("watch --twins twins.toml --source gone.jsonl")
        .assert_exit_code(2)
        .assert_output_contains(&["gone.jsonl is not a file"]);
}

#[test]
fn a_burst_queues_within_the_cap_and_continues_under_a_higher_one() {
    let project = create_watch_project(echo_request, "", "");
    let burst: String =
        (0..60).map(|number| format_transcript(&format!("c{number}"), &[&format!("Person {number}!")])).collect();
    let (invariants, line) =
        (InvariantChecker::capture_baseline(&project), format!("{WATCH_STDIN_COMMAND} --concurrency 2"));
    let capped =
        run_with_stdin(&project, &format!("{line} --budget-turns 10"), &burst).assert_exit_code(3).parse_json();
    assert_eq!((capped["status"].as_str(), project.get_prompts().len()), (Some("budget_exhausted"), 10));

    let result =
        run_with_stdin(&project, &format!("{line} --budget-turns 1000"), &burst).assert_exit_code(0).parse_json();
    assert_eq!((get_fork_names(&result).len(), project.get_prompts().len()), (60, 120));
    invariants.assert_invariants(&result, &line);
}

#[test]
fn stop_when_decided_stops_a_watch_at_its_verdict() {
    let project = create_watch_project(echo_request, "", "");
    project.write_file(
        "live.jsonl",
        &(0..200).map(|number| format_transcript(&format!("c{number}"), &["Anyone!"])).collect::<String>(),
    );
    let result = project
        .spawn_cli("watch --twins twins.toml --source live.jsonl --stop-when-decided --concurrency 2")
        .wait_for_exit()
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(result["comparison"][0]["verdict"], "better");
    assert!(get_fork_names(&result).len() < 100, "{} cases ran", get_fork_names(&result).len());
}

#[test]
fn conversations_of_the_sample_fork_when_they_have_ended() {
    let project = create_watch_project(echo_request, "sample = 1.0", "");
    let input = join_lines(&[
        format_message_payload("calm", 0, "Thanks"),
        format_message_payload("a", 0, "Hello"),
        format_message_payload("a", 1, "Hi"),
        format_message_payload("a", 2, "Person"),
        format_touchpoint_payload("a2"),
    ]);
    assert_eq!(
        get_fork_names(&run_with_stdin(&project, WATCH_STDIN_COMMAND, &input).assert_exit_code(0).parse_json()),
        ["a@3", "calm@1"]
    );
}

#[test]
fn crashing_actors_lose_no_fork_and_repeat_none() {
    let input: String =
        (0..12).map(|number| format_transcript(&format!("c{number}"), &[&format!("Person {number}!")])).collect();
    for seed in 0..4 {
        let project = create_watch_project(echo_request, "", "");
        let invariants = InvariantChecker::capture_baseline(&project);
        let result = run_with_stdin(&project, &format!("{WATCH_STDIN_COMMAND} --chaos {seed}"), &input)
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(get_fork_names(&result), (0..12).map(|number| format!("c{number}@1")).collect::<Vec<_>>());
        invariants.assert_invariants(&result, WATCH_STDIN_COMMAND);
    }
}

#[test]
fn a_source_with_no_readable_entry_fails() {
    let project = create_watch_project(echo_request, "", "");
    let input = "id,role,content\n{\0}\0\n".to_owned() + &format_row(&"long".repeat(200), "user", "Anyone?");
    run_with_stdin(&project, WATCH_STDIN_COMMAND, &input).assert_exit_code(1).assert_output_contains(&[
        "no entry could be read",
        "3 malformed",
        "as UTF-8",
        "512 bytes",
    ]);
    assert_eq!(
        get_fork_names(
            &run_with_stdin(&project, WATCH_STDIN_COMMAND, &format_transcript("a", &["Anyone!"]))
                .assert_exit_code(0)
                .parse_json()
        ),
        ["a@1"]
    );
}

#[test]
fn a_touchpoint_on_a_tools_result_forks_as_it_does_in_a_file() {
    let project = create_watch_project(echo_request, "", "");
    let call = json!({"id": "1", "function": {"name": "transfer", "arguments": "{}"}});
    let input = join_lines(&[
        json!({"conversation_id": "a", "role": "assistant", "tool_calls": [call]}).to_string(),
        json!({"conversation_id": "a", "role": "tool", "tool_call_id": "1", "content": "done", "touchpoint": DEFAULT_TRIGGER})
            .to_string(),
    ]);
    assert_eq!(
        get_fork_names(
            &run_with_stdin(&project, WATCH_STDIN_COMMAND, &(format_row("a", "user", "Help") + &input))
                .assert_exit_code(0)
                .parse_json()
        ),
        ["a@1"]
    );
}

#[test]
fn twins_get_a_copy_of_the_users_files_for_as_long_as_they_run() {
    let project = create_watch_project(echo_request, "", "[scores.has_files]\ncommand = \"test -s policy.md\"");
    project.write_file("policy.md", "45 days");
    for (id, flags) in [("a", "--logs-root job"), ("b", "--logs-root job"), ("c", "--workers 1")] {
        let result =
            run_with_stdin(&project, &format!("{WATCH_STDIN_COMMAND} {flags}"), &format_transcript(id, &["Anyone!"]))
                .assert_exit_code(0)
                .parse_json();
        assert_eq!(result["runs"].as_array().unwrap().last().unwrap()["scores"]["has_files"], 1.0, "{id}");
    }
    assert_eq!(project.run_shell("find job -name policy.md"), "");
}

#[test]
fn an_idle_watch_is_not_resumed_without_its_key() {
    let project = create_watch_project(echo_request, "", "");
    run_with_stdin(&project, WATCH_STDIN_COMMAND, "").assert_exit_code(0);
    ProcessOutput::from(project.build_command(WATCH_STDIN_COMMAND).env_remove("LAB_KEY").output().unwrap())
        .assert_exit_code(2)
        .assert_output_contains(&["LAB_KEY"]);
}
