//! The context that each fidelity mode gives a node, asserted on the requests that the server received.

use forkcast_model_server::Role;

use crate::support::*;

const STAGES: &str = r#"
    graph [goal="Build the $product"]
    node [tools="none"]
    design  [prompt="TASK design", fidelity="truncate"]
    auth    [prompt="TASK auth", fidelity="full", thread_id="api"]
    limits  [prompt="TASK limits", fidelity="full", thread_id="api"]
    logging [prompt="TASK logging", fidelity="summary:medium"]
    tests   [prompt="TASK tests"]
    review  [prompt="TASK review", fidelity="compact"]
    notes   [prompt="TASK notes", fidelity="summary:low"]
    start -> design -> auth -> limits -> logging -> tests
    tests -> review [fidelity="summary:high"]
    review -> notes -> exit
"#;

/// Builds a reply of about 4,000 tokens, which exceeds every preamble's limit.
fn build_long_reply(request: &ReceivedRequest) -> MockResponse {
    let name = get_task_name(request);
    let middle: String = (0..400).map(|line| format!("{name} line {line} of a long and detailed reply\n")).collect();
    MockResponse::from_text(format!("HEAD-{name}\n{middle}TAIL-{name}"))
}

#[test]
fn each_fidelity_mode_includes_only_its_specified_context() {
    let project = TestProject::new(build_long_reply);
    project.write_pipeline(STAGES).run_json("run p.dot --param product=shop --logs-root job", 0);
    let find_node_request = |node: &str| project.find_request(&format!("TASK {node}"));
    let count_tokens = |node: &str| find_node_request(node).get_last_text().len() / 4;

    let design = find_node_request("design");
    let lines: Vec<&str> = design.get_last_text().lines().filter(|line| !line.is_empty()).collect();
    assert!(
        matches!(lines[..], ["Goal: Build the shop", run_id, "TASK design"] if run_id.starts_with("Run ID: ")),
        "{lines:?}"
    );

    let (auth, limits) = (find_node_request("auth"), find_node_request("limits"));
    assert_contains(auth.get_last_text(), &["Goal: Build the shop", "HEAD-design", "TAIL-design"]);
    let thread: Vec<(Role, &str)> = limits.messages.iter().map(|message| (message.role, &*message.text)).collect();
    let reply = project.read_file("job/auth/response.md");
    assert_eq!(thread, [(Role::User, auth.get_last_text()), (Role::Assistant, &*reply), (Role::User, "TASK limits")]);

    assert_contains(
        find_node_request("logging").get_last_text(),
        &["HEAD-design", "HEAD-auth", "HEAD-limits", "TAIL-limits"],
    );
    assert!((1200..=1520).contains(&count_tokens("logging")), "{}", count_tokens("logging"));

    let tests = find_node_request("tests");
    assert_contains(
        tests.get_last_text(),
        &["- design: success\n- auth: success\n- limits: success\n- logging: success", "TAIL-logging"],
    );
    assert!(!tests.get_last_text().contains("HEAD-limits") && count_tokens("tests") <= 2520);

    assert_contains(find_node_request("review").get_last_text(), &["HEAD-design", "TAIL-tests"]);
    assert!((2400..=3020).contains(&count_tokens("review")), "the edge's summary:high outranks the node's compact");
    assert!((450..=620).contains(&count_tokens("notes")), "{}", count_tokens("notes"));

    for node in ["design", "auth", "logging", "tests", "review", "notes"] {
        assert_eq!(find_node_request(node).messages.len(), 1, "{node} starts a fresh session");
        assert_eq!(project.read_file(&format!("job/{node}/prompt.md")), find_node_request(node).get_last_text());
    }
}

fn get_limits_request_after_resume(graph_attributes: &str) -> ReceivedRequest {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(&format!("{graph_attributes}\n{STAGES}"))
        .run_json("run p.dot --param product=API --budget-turns 2", 3);
    let result = project.run_json("resume last --budget-turns 10", 0);
    let limits = project.find_request("TASK limits");
    assert_eq!(
        project.run_json("run p.dot --param product=API --replay last", 0)["runs"][0]["output"],
        result["runs"][0]["output"]
    );
    limits
}

#[test]
fn a_thread_is_still_full_after_a_resume() {
    assert_eq!(get_limits_request_after_resume("").messages.len(), 3);
}

#[test]
fn resume_fidelity_degrades_the_first_resumed_node() {
    let limits = get_limits_request_after_resume("resume_fidelity=\"summary:high\"");
    assert_eq!(limits.messages.len(), 1);
    assert_contains(limits.get_last_text(), &["Goal: Build", "to design", "to auth"]);
}

#[test]
fn a_thread_receives_a_summary_of_the_stages_that_ran_outside_it() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"default_fidelity="full"
        write [prompt="TASK write"]; fix [prompt="TASK fix"]
        check [shape=parallelogram, tool_command="echo 3 tests broke; exit 1"]
        start -> write -> check; check -> fix [condition="outcome=fail"]; fix -> exit"#,
    );
    project.run_json("run p.dot", 0);
    let fix = project.find_request("TASK fix");
    assert_eq!(fix.messages.len(), 3);
    assert_contains(fix.get_last_text(), &["check: fail", "3 tests broke"]);
}

#[test]
fn a_thread_that_exceeds_the_context_window_is_compacted_and_logged() {
    let project = TestProject::new(|request| match request.input_tokens {
        ..3000 => MockResponse::from_text(format!("{} {}", get_task_name(request), "word ".repeat(400))),
        _ => MockResponse::from_error(
            400,
            json!({"error": {"code": "context_length_exceeded", "message": "maximum context length is 3000 tokens"}}),
        ),
    });
    project
        .write_pipeline(&format!(
            "graph [goal=\"the goal\", default_fidelity=full]; node [tools=none]\n{}",
            build_node_chain(15)
        ))
        .run_json("run p.dot", 0);
    let last = project.server.get_requests().pop().unwrap();
    assert_contains(&last.get_all_text(), &["Goal: the goal", "shortened", "n14 word", "TASK n15"]);
    project.run_cli("logs last").assert_output_contains(&["thread compacted"]);
}
