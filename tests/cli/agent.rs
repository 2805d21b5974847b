//! The coding agent in a box node.

use forkcast_model_server::Role;

use crate::support::*;

pub fn build_shell_call(command: &str) -> MockResponse {
    MockResponse::from_tool_call("shell", json!({"command": command}))
}

pub fn build_write_call(path: &str, content: &str) -> MockResponse {
    MockResponse::from_tool_call("write_file", json!({"file_path": path, "content": content}))
}

pub fn ends_with_tool_result(request: &ReceivedRequest) -> bool {
    request.messages.last().unwrap().role == Role::Tool
}

#[test]
fn wrong_code_fails_its_test_and_the_next_iteration_fixes_it() {
    let project = TestProject::new(|request| {
        match (ends_with_tool_result(request), request.get_last_text().contains("expected 5")) {
            (true, _) => MockResponse::from_text("Written."),
            (false, false) => build_write_call("add.sh", "echo $(($1 - $2))"),
            (false, true) => MockResponse::from_tool_call(
                "edit_file",
                json!({"file_path": "add.sh", "old_string": " - ", "new_string": " + "}),
            ),
        }
    });
    project.write_pipeline(
        r#"code [prompt="TASK code"]; test [shape=parallelogram, goal_gate=true, tool_command="test $(bash add.sh 2 3) = 5 || { echo expected 5; exit 1; }"]
        start -> code -> test; test -> exit [condition="outcome=success"]; test -> code [condition="outcome=fail"]"#,
    );
    assert_eq!(get_path(&project.run_json("run p.dot", 0)), "start code test code test exit");
    assert_eq!(
        project.server.get_requests()[0].tools,
        ["read_file", "write_file", "edit_file", "glob", "grep", "shell", "report_outcome"]
    );
}

#[test]
fn a_crash_in_turn_forty_resumes_at_turn_forty() {
    let project = TestProject::new(|request| match request.messages.len() / 2 {
        39 if request.index == 39 => MockResponse::new_hanging(),
        turn @ ..42 => build_shell_call(&format!("echo {turn} >> turns")),
        _ => echo_request(request),
    });
    let invariants = InvariantChecker::capture_baseline(project.write_pipeline(&build_node_chain(1)));
    let running = project.spawn_cli("run p.dot");
    project.server.wait_for_requests(40);
    running.kill_process();
    let result = project.run_json("resume last", 0);
    let requests = project.server.get_requests();
    assert_eq!((requests.len(), &requests[40].body), (44, &requests[39].body));
    assert_eq!(project.read_file("turns"), (0..42).map(|turn| format!("{turn}\n")).collect::<String>());
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn tool_results_keep_call_order_and_truncated_output_keeps_its_tail() {
    let project = TestProject::new(|request| match request.index {
        0 => (build_write_call("a.txt", "alpha").with_tool_call("read_file", json!({"file_path": "a.txt"})))
            .with_tool_call("grep", json!({"pattern": "alph"}))
            .with_tool_call("shell", json!({"command": "seq 500000"}))
            .with_tool_call("read_file", "{not json"),
        _ => echo_request(request),
    });
    project.write_pipeline(&build_node_chain(1)).run_json("run p.dot", 0);
    let results: Vec<String> =
        project.server.get_requests()[1].messages[2..].iter().map(|message| message.text.clone()).collect();
    assert_contains(&results[1], &["alpha"]);
    assert_contains(&results[2], &["a.txt"]);
    assert!(results[3].contains("\n500000") && results[3].len() < 100_000);
    assert_eq!(results.len(), 5);
}

#[test]
fn the_agent_cannot_escape_the_workspace_or_read_keys_and_jobs() {
    let project = TestProject::new(|request| {
        match request.index {
        0 => (build_write_call("../by-path", "x").with_tool_call("write_file", json!({"file_path": "link/by-link", "content": "x"})))
            .with_tool_call("shell", json!({"command": "echo x > ../by-shell; env; cat .env /proc/$PPID/environ; cat .forkcast/jobs/*/journal.jsonl; echo inside > inside"}))
            .with_tool_call("read_file", json!({"file_path": ".env"})),
        _ => echo_request(request),
    }
    });
    project.write_file(".env", "SECRET=hunter2").run_shell("ln -s .. link");
    project.write_pipeline(&build_node_chain(1)).run_json("run p.dot", 0);
    assert!(["by-path", "by-link", "by-shell"].iter().all(|name| !project.get_external_path(name).exists()));
    assert_eq!(project.read_file("inside"), "inside\n");
    let request_text = project.server.get_requests()[1].get_all_text();
    assert!(
        [API_KEY, "LAB_KEY", "hunter2", "job_started"].iter().all(|secret| !request_text.contains(secret)),
        "{request_text}"
    );
}

#[test]
fn a_verdict_comes_from_the_tool_then_a_fresh_status_file_then_the_reply() {
    const FAILED_STATUS: &str = r#"{"outcome": "fail", "failure_reason": "from the file"}"#;
    let project = TestProject::new(|request| match (get_task_name(request), ends_with_tool_result(request)) {
        ("file", false) => build_write_call("status.json", FAILED_STATUS),
        ("stale", false) => build_write_call("other.txt", "x"),
        ("tool", _) => build_write_call("status.json", FAILED_STATUS)
            .with_tool_call("report_outcome", json!({"outcome": "success", "notes": "by tool"})),
        _ => MockResponse::from_text("STATUS: success"),
    });
    project.write_pipeline(
        r#"file [prompt="TASK file"]; stale [prompt="TASK stale"]; tool [prompt="TASK tool"]
        start -> file; file -> stale [condition="outcome=fail"]; stale -> tool -> exit"#,
    );
    assert_eq!(project.run_json("run p.dot", 0)["runs"][0]["output"], "by tool");
}

#[test]
fn a_siblings_status_file_is_not_a_branchs_verdict() {
    let project = TestProject::new(|request| match (get_task_name(request), ends_with_tool_result(request)) {
        ("a", false) => build_shell_call(
            r#"until [ -e began ]; do sleep .01; done; echo '{"outcome": "success"}' > status.json; touch wrote"#,
        ),
        ("b", false) => build_shell_call("touch began; until [ -e wrote ]; do sleep .01; done"),
        _ => MockResponse::from_text("That is all."),
    });
    project.write_pipeline(
        r#"split [shape=component]; join [shape=tripleoctagon]; a [prompt="TASK a", goal_gate=true]; b [prompt="TASK b", goal_gate=true]
        start -> split -> a -> join; split -> b -> join -> exit"#,
    );
    project.run_cli("run p.dot").assert_exit_code(1).assert_output_contains(&["goal gate `b`"]);
}

#[test]
fn an_outcome_report_that_is_malformed_or_accompanies_a_failed_call_never_succeeds() {
    let cases = [
        (json!({"outcome": "fail", "failure_reason": "the build is broken"}), "the build is broken", 1),
        (json!({"outcome": "success"}), "the model gave no verdict, though it was asked twice", 3),
        (json!({"outcome": 7}), "the model gave no verdict, though it was asked twice", 3),
    ];
    for (report, expected_reason, expected_request_count) in cases {
        let project = TestProject::new(move |request| match request.index {
            0 => build_shell_call("exit 1").with_tool_call("report_outcome", &report),
            _ => MockResponse::from_text("I have reported the outcome."),
        });
        project
            .write_pipeline(&build_node_chain(1))
            .run_cli("run p.dot")
            .assert_exit_code(1)
            .assert_output_contains(&[expected_reason]);
        assert_eq!(project.server.get_stats().requests, expected_request_count);
    }
}

#[test]
fn a_truncated_tool_call_is_retried_without_tools_only_if_truncation_is_accepted() {
    let project = TestProject::new(|request| {
        if request.tools.is_empty() { MockResponse::from_text("In words.") } else { MockResponse::new_truncated("") }
    });
    project.write_pipeline(&build_node_chain(1)).run_json("run p.dot", 1);
    let result = project
        .write_pipeline(&format!("on_length=accept\n{}", build_node_chain(1)))
        .run_json("run p.dot --logs-root job", 0);
    assert_eq!((&result["runs"][0]["output"], project.server.get_stats().requests), (&json!("In words."), 3));
    assert_contains(&project.read_file("job/n1/status.json"), &["cut at its output limit"]);
}

#[test]
fn an_agent_that_repeats_a_tool_call_is_warned_and_then_stopped() {
    let project = TestProject::new(|_| MockResponse::from_tool_call("glob", json!({"pattern": "*.none"})));
    project
        .write_pipeline(&build_node_chain(1))
        .run_cli("run p.dot")
        .assert_exit_code(1)
        .assert_output_contains(&["kept repeating"]);
    assert_eq!(project.server.get_stats().requests, 6);
    assert_contains(&project.get_prompts()[3], &["Try something else"]);
}

#[test]
fn hooks_receive_each_tool_call_and_can_skip_it() {
    let project = TestProject::new(|request| match request.index {
        0 => build_write_call("kept", "x").with_tool_call("shell", json!({"command": "touch skipped"})),
        _ => echo_request(request),
    });
    project.write_pipeline(&format!(
        "tool_hooks.pre=\"test $FORKCAST_TOOL != shell\"; tool_hooks.post=\"cat >> audit; exit 1\"\n{}",
        build_node_chain(1)
    ));
    project.run_json("run p.dot", 0);
    assert!(project.get_path("kept").exists() && !project.get_path("skipped").exists());
    assert_eq!(serde_json::from_str::<Value>(&project.read_file("audit")).unwrap()["arguments"]["file_path"], "kept");
    assert_contains(&project.get_prompts()[1], &["skipped this call"]);
}

#[test]
fn an_mcp_servers_tools_are_offered_and_called() {
    const SERVER_SCRIPT: &str = r#"while read -r line; do
        id=$(grep -o '"id":[0-9]*' <<< "$line" | head -1) || true
        case $line in
            *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"weather","version":"1"}}';;
            *tools/list*) result='{"tools":[{"name":"today","description":"The weather","inputSchema":{"type":"object"}}]}';;
            *tools/call*) result='{"content":[{"type":"text","text":"hail"}]}';;
            *) [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",$id,\"error\":{\"code\":-32601,\"message\":\"unknown\"}}"; continue;;
        esac
        echo "{\"jsonrpc\":\"2.0\",$id,\"result\":$result}"
    done"#;
    let project = TestProject::new(|request| {
        if ends_with_tool_result(request) {
            echo_request(request)
        } else {
            MockResponse::from_tool_call("weather__today", "{}")
        }
    });
    project
        .write_file("weather.sh", SERVER_SCRIPT)
        .append_file("forkcast.toml", "[mcp.weather]\ncommand = [\"bash\", \"weather.sh\"]\n");
    let invariants = InvariantChecker::capture_baseline(project.write_pipeline(&build_node_chain(1)));
    let result = project.run_json("run p.dot", 0);
    assert!(project.server.get_requests()[0].tools.contains(&"weather__today".into()));
    assert_eq!(project.get_prompts()[1], "hail");
    project.run_shell("rm weather.sh");
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn an_mcp_servers_keys_are_redacted_from_command_output() {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(r#"tell [shape=parallelogram, tool_command="echo $JIRA $WIKI"]; start -> tell -> exit"#)
        .append_file(
            "forkcast.toml",
            "[mcp.jira]\ncommand = [\"true\"]\nenv.API_KEY = \"$JIRA\"\n\
         [mcp.wiki]\nurl = \"http://127.0.0.1:1\"\nbearer_token_env = \"WIKI\"\n",
        );
    let mut run = project.build_command("run p.dot --logs-root job");
    ProcessOutput::from(run.env("JIRA", "canary-one").env("WIKI", "canary-two").output().unwrap()).assert_exit_code(0);
    assert_contains(&project.read_file("job/journal.jsonl"), &["[redacted] [redacted]"]);
    assert_eq!(project.run_shell("grep -Rl canary job | wc -l").trim(), "0");
}

#[test]
fn a_stage_cannot_override_the_artifacts_directory() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"tell [shape=parallelogram, tool_command="echo $FORKCAST_ARTIFACTS > seen"]; start -> tell -> exit"#,
    );
    project.run_json("run p.dot --param FORKCAST_ARTIFACTS=src", 0);
    assert!(project.read_file("seen").ends_with("/artifacts\n"));
}
