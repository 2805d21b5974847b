use super::*;

#[test]
fn an_invalid_record_is_reported_with_its_line_and_the_other_records_fork() {
    let project = create_watch_project(echo_request, "", "");
    let first = format_transcript("a", &["Hello", "Hi", "A person, now!", "AFTERWARDS"]).replacen(
        '{',
        r#"{"expected":"THE ANSWER","#,
        1,
    );
    let rest = format_transcript("calm", &["Thanks"]) + &format_transcript("b", &["Anyone!"]);
    project.write_file("chats.jsonl", &format!("{first}{{\"id\": \n{rest}{{\"messages\": [{{\"role\": \"cat\"}}]}}\n"));

    let finished = project.run_cli("fork chats.jsonl --twins twins.toml --json").assert_exit_code(0);
    assert_contains(&finished.stderr, &["chats.jsonl:2: not valid JSON", "chats.jsonl:5: message 1: the role `cat`"]);
    let result = finished.parse_json();
    assert_eq!(get_fork_names(&result), ["a@3", "b@1"]);
    assert_contains(get_notes(&result), &["2 record(s) or file(s) left out"]);
    assert_eq!(find_request_history(&project, "A person, now!"), ["Hello", "Hi", "A person, now!"]);
    for secret in ["THE ANSWER", "AFTERWARDS", "by large"] {
        assert!(project.server.get_requests().iter().all(|request| !request.body.contains(secret)), "{secret}");
    }
}

fn format_tool_call_transcript() -> String {
    let call = json!({"id": "1", "function": {"name": "find_order", "arguments": "{\"order\": 7}"}});
    let messages = json!([
        {"role": "user", "content": "Where is it?", "touchpoint": "delivery"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "lost"},
    ]);
    format!("{}\n", json!({"id": "tools", "messages": messages}))
}

#[test]
fn input_with_no_trigger_is_rejected_with_a_list_of_its_labels_and_tools() {
    let project = create_watch_project(echo_request, "", "");
    project.write_file("chats.jsonl", &format_tool_call_transcript());
    let refused = project.run_cli("fork chats.jsonl --twins twins.toml").assert_exit_code(2);
    refused.assert_output_contains(&[
        "no trigger matches the 1 conversation",
        DEFAULT_TRIGGER,
        "delivery (1)",
        "find_order (1)",
    ]);
    assert!(!project.get_path(".forkcast").exists());
}

#[test]
fn tools_are_inferred_from_the_whole_input() {
    let project = create_watch_project(echo_request, "", "");
    project
        .write_file("chats/one.jsonl", &format_transcript("a", &["Anyone!"]))
        .write_file("chats/two.jsonl", &format_tool_call_transcript());
    assert_eq!(get_fork_names(&project.run_json("fork chats --twins twins.toml", 0)), ["a@1"]);
    assert_eq!(project.server.get_requests()[0].tools, ["find_order"]);
}

#[test]
fn a_job_without_a_fork_point_is_not_read_as_transcripts() {
    let project = create_watch_project(echo_request, "", "");
    project.write_pipeline(&build_node_chain(1)).run_json("run p.dot --logs-root first", 0);
    for job in ["last", "first"] {
        project
            .run_cli(&format!("fork {job} --twins twins.toml"))
            .assert_exit_code(2)
            .assert_output_contains(&["is a job", "--at NODE"]);
    }
    project
        .run_cli("fork missing.jsonl --twins twins.toml")
        .assert_exit_code(2)
        .assert_output_contains(&["missing.jsonl"]);
}
