//! A conversation is scored only if the twin's own behaviour ended it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use crate::{
    conversations::{
        FORK_COMMAND, add_persona, build_conversation, collect_run_field, create_conversation_project,
        create_http_bot_project, ends_with_tool_result, get_model_requests,
    },
    support::*,
};

const SCORE: &str = "\n[scores.greets]\nmatches = \"Hello\"\n";

fn create_greeting() -> MockResponse {
    MockResponse::from_raw(200, "application/json", r#"{"answer": {"text": "Hello."}}"#)
}

fn create_error(status: u16) -> MockResponse {
    MockResponse::from_error(status, "upstream says no").with_header("retry-after", "0")
}

#[test]
fn an_http_bot_that_fails_every_request_pauses_the_job() {
    let mut failures = Vec::from([400, 422, 500, 502].map(create_error));
    failures.push(MockResponse::new_hanging());
    for failure in failures {
        let is_repaired = Arc::new(AtomicBool::new(false));
        let state = is_repaired.clone();
        let project =
            create_http_bot_project(
                move |_| if state.load(Ordering::Relaxed) { create_greeting() } else { failure.clone() },
            );
        project.append_file("twins.toml", &format!("timeout = \"1s\"{SCORE}"));
        project.run_cli(FORK_COMMAND).assert_exit_code(3).assert_output_contains(&["Resume when it is back"]);
        is_repaired.store(true, Ordering::Relaxed);
        let result = project.run_json("resume last", 0);
        assert_eq!(collect_run_field(&result, "/scores/greets"), json!([1.0]));
        assert_eq!(
            get_deterministic_fields(&project.run_json(&format!("{FORK_COMMAND} --replay last"), 0)),
            get_deterministic_fields(&result)
        );
    }
}

#[test]
fn a_request_that_never_succeeds_leaves_its_run_unscored() {
    let project = create_http_bot_project(|request| {
        if request.get_all_text().contains("order c1") { create_error(500) } else { create_greeting() }
    });
    project.append_file("twins.toml", SCORE).append_file("chats.jsonl", &format!("\n{}", build_conversation("c2")));
    project
        .run_cli(&format!("{FORK_COMMAND} --concurrency 1"))
        .assert_exit_code(3)
        .assert_output_contains(&["500", "upstream says no"]);
    project.run_cli("resume last").assert_exit_code(3);
    let result = project.run_json("resume last", 0);
    assert_eq!(collect_run_field(&result, "/scores/greets"), json!([null, 1.0]));
    assert_eq!(collect_run_field(&result, "/fault"), json!(["endpoint", null]));
    project.run_cli("report last").assert_output_contains(&["upstream says no"]);
}

#[test]
fn a_response_in_another_format_is_not_scored() {
    let project = create_http_bot_project(|_| MockResponse::from_raw(200, "text/html", "<p>Hello, please log in</p>"));
    let result = project.append_file("twins.toml", SCORE).run_cli(&format!("{FORK_COMMAND} --json")).parse_json();
    assert_eq!(collect_run_field(&result, "/scores/greets"), json!([null]));
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["`http.reply`"]);
}

#[test]
fn a_retry_delay_is_excluded_from_the_bots_latency() {
    let project = create_http_bot_project(|request| match request.index {
        0 => MockResponse::from_error(429, "slow down").with_header("retry-after", "4"),
        _ => create_greeting(),
    });
    let result =
        project.append_file("twins.toml", &format!("{SCORE}[budget.run]\ntime = \"3s\"")).run_json(FORK_COMMAND, 0);
    assert_eq!(collect_run_field(&result, "/stop"), json!(["max_exchanges"]));
    assert!(result["runs"][0]["latency_ms"].as_u64().unwrap() < 4000);
}

#[test]
fn the_time_cap_applies_to_an_http_bot() {
    let project = create_http_bot_project(|_| MockResponse::new_hanging());
    let result = project
        .append_file("twins.toml", "[budget.run]\ntime = \"1s\"")
        .run_cli(&format!("{FORK_COMMAND} --json"))
        .parse_json();
    assert_eq!(collect_run_field(&result, "/stop"), json!(["budget_exhausted"]));
    assert_eq!(collect_run_field(&result, "/notes"), json!(["the run's cap of 1s was reached"]));
}

fn call_tool_then_greet(request: &ReceivedRequest) -> MockResponse {
    if ends_with_tool_result(request) {
        return MockResponse::from_text("Hello.");
    }
    MockResponse::from_tool_call("transfer", json!({"model": "tool", "messages": [{"role": "user", "content": "c1"}]}))
}

#[test]
fn a_live_tools_outage_pauses_the_job_and_its_rejection_reaches_the_bot() {
    let project = create_conversation_project("[twins.a]", 1, |request| match (&*request.model, request.index) {
        ("tool", 1) => create_error(502),
        ("tool", _) => MockResponse::from_error(422, "no such team"),
        _ => call_tool_then_greet(request),
    });
    let url = format!("{}/chat/completions", project.server.get_base_url());
    project.append_file("twins.toml", &format!("[tools.transfer]\nlive = true\nurl = \"{url}\""));
    project.run_cli(FORK_COMMAND).assert_exit_code(3).assert_output_contains(&["502", "upstream says no"]);
    project.run_json("resume last", 0);
    assert_contains(get_model_requests(&project, "small")[1].get_last_text(), &["no such team"]);
}

#[test]
fn a_live_command_that_hangs_or_is_killed_is_not_the_bots_failure() {
    for command in ["sleep 100", "kill -KILL $$"] {
        let twins = format!("[twins.a]{SCORE}[tools.transfer]\nlive = true\ncommand = \"{command}\"\ntimeout = \"1s\"");
        let project = create_conversation_project(&twins, 1, call_tool_then_greet);
        project
            .run_cli(FORK_COMMAND)
            .assert_exit_code(3)
            .assert_output_contains(&["cannot run the live tool `transfer`"]);
        assert_eq!(get_model_requests(&project, "small").len(), 1);
    }
}

#[test]
fn a_run_whose_cap_the_user_simulator_exhausted_is_not_scored() {
    let twins = format!("[budget.run]\ntokens = 20000\n[twins.a]{SCORE}");
    for verbose_model in ["user", "small"] {
        let project =
            add_persona(create_conversation_project(&twins, 6, move |request| match request.model == verbose_model {
                true => MockResponse::from_text("Hello.").with_reasoning(&"Hm. ".repeat(1900)),
                false => MockResponse::from_text("Hello."),
            }));
        let twins = project.read_file("twins.toml").replace("max_exchanges = 6", "max_exchanges = 50");
        let run = &project.write_file("twins.toml", &twins).run_cli(&format!("{FORK_COMMAND} --json")).parse_json()["runs"]
            [0];
        let expected_score = if verbose_model == "user" { Value::Null } else { json!(1.0) };
        assert_eq!((&run["stop"], &run["scores"]["greets"]), (&json!("budget_exhausted"), &expected_score));
        assert_eq!(run["fault"] == "simulator_spending", verbose_model == "user");
    }
}

#[test]
fn a_run_whose_cap_the_tool_simulator_exhausted_is_not_scored() {
    let project =
        create_conversation_project(
            &format!("[budget.run]\nturns = 3\n[twins.a]{SCORE}"),
            1,
            |request| match &*request.model {
                "user" => MockResponse::from_text("not found"),
                _ => MockResponse::from_tool_call("transfer", "{}").with_tool_call("find_order", "{}"),
            },
        );
    let run = &project.run_cli(&format!("{FORK_COMMAND} --json")).parse_json()["runs"][0];
    assert_eq!((&run["stop"], &run["scores"]["greets"]), (&json!("budget_exhausted"), &Value::Null));
}

#[test]
fn tool_call_scores_are_not_guessed_for_an_http_bot() {
    let project = create_http_bot_project(|_| create_greeting());
    project.append_file("twins.toml", &format!("{SCORE}[scores.stayed]\nnot_called = \"transfer\""));
    let result = project.run_cli(&format!("{FORK_COMMAND} --json")).parse_json();
    assert_eq!(result["runs"][0]["scores"], json!({"greets": 1.0}));
}

#[test]
fn an_mcp_server_that_crashes_pauses_the_job() {
    const SERVER_SCRIPT: &str = r#"while read -r line; do
        id=$(grep -o '"id":[0-9]*' <<< "$line") || continue
        case $line in
            *tools/call*) [ -e repaired ] || exit 1; result='"content":[{"type":"text","text":"third in line"}]';;
            *tools/list*) result='"tools":[{"name":"queue","inputSchema":{"type":"object"}}]';;
            *) result='"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"desk","version":"1"}';;
        esac
        echo "{\"jsonrpc\":\"2.0\",$id,\"result\":{$result}}"
    done"#;
    let project = TestProject::new(|request| match ends_with_tool_result(request) {
        true => echo_request(request),
        false => MockResponse::from_tool_call("desk__queue", "{}"),
    });
    project
        .write_file("desk.sh", SERVER_SCRIPT)
        .append_file("forkcast.toml", "[mcp.desk]\ncommand = [\"bash\", \"desk.sh\"]\n");
    project
        .write_pipeline(&build_node_chain(1))
        .run_cli("run p.dot")
        .assert_exit_code(3)
        .assert_output_contains(&["MCP server `desk`"]);
    project.write_file("repaired", "").run_json("resume last", 0);
    assert_eq!(project.get_prompts()[1..], ["third in line"]);
}
