//! `[environment]`: a server with private state for each run.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const COMMAND: &str = "fork chats.jsonl --at 2 --twins twins.toml";
const SERVER: &str = include_str!("counter_server.py");
/// The prefix adds 1, and the twin adds 7 twice. The file and the total both show a call that is lost or repeated.
const SCORE: &str = r#"[scores.state]
command = 'test "$(cat amounts.log total.txt)" = "1 7 7 15 $FORKCAST_RUN"'
"#;

fn call_add_tool_twice(request: &ReceivedRequest) -> MockResponse {
    match request.messages.len() {
        ..=5 => MockResponse::from_tool_call("add", json!({"amount": 7})),
        _ => MockResponse::from_text("Done."),
    }
}

/// `settings` are further lines of `[environment]`.
fn create_counter_project(
    settings: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let call = json!({"id": "1", "type": "function", "function": {"name": "add", "arguments": r#"{"amount": 1}"#}});
    let conversation = json!({"id": "c1", "messages": [
        {"role": "user", "content": "Count to 15."},
        {"role": "assistant", "content": null, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": r#"{"total":1.0,"case":"c1"}"#},
        {"role": "assistant", "content": "I give up."},
    ]});
    let twins = format!(
        "[twins.a]\n[twins.b]\nsystem = \"Count.\"\n{SCORE}[environment]\ncommand = [\"python3\", \"server.py\"]\n{settings}"
    );
    project
        .write_file("chats.jsonl", &conversation.to_string())
        .write_file("server.py", SERVER)
        .write_file("twins.toml", &twins);
    project
}

fn run_with_fault(project: &TestProject, command: &str, fault: &str) -> ProcessOutput {
    project.build_command(&format!("{command} --json")).env("FAULT", fault).output().unwrap().into()
}

fn list_caveat_codes(result: &Value) -> Vec<&str> {
    let caveats = result["comparison"][0]["caveats"].as_array().unwrap();
    caveats.iter().map(|caveat| caveat["code"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_state_is_exact(result: &Value) {
    assert_eq!(collect_run_field(result, "/scores/state"), json!([1.0, 1.0]), "{result:#}");
    assert_eq!(list_caveat_codes(result), [""; 0]);
}

#[test]
fn the_shop_example_scores_each_twins_own_database() {
    let project = TestProject::new(|request| {
        if request.get_last_text().contains("refunded_cents") {
            return MockResponse::from_text("Refunded.");
        }
        let order: Value = serde_json::from_str(&request.messages[2].text).unwrap();
        let returned: Value = serde_json::from_str(request.get_last_text()).unwrap();
        let item = order["items"].as_array().unwrap().iter().find(|item| item["name"] == returned["item"]).unwrap();
        let amount = if request.system.contains("Refund only") { &item["price_cents"] } else { &order["total_cents"] };
        MockResponse::from_tool_call("refund", json!({"order_id": order["order_id"], "amount_cents": amount}))
    });
    project.run_shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "'/docs/examples/shop/* ."));
    let result = project.run_json("fork conversations.jsonl --twins twins.toml", 0);

    assert_eq!(collect_run_field(&result, "/scores/right_refund"), Value::from([0.0, 1.0].repeat(8)));
    assert_eq!(collect_run_field(&result, "/invented_results"), Value::from(vec![0; 16]));
    assert_eq!((&result["comparison"][0]["verdict"], list_caveat_codes(&result).len()), (&json!("better"), 0));
    let requests = get_model_requests(&project, "small");
    assert_eq!(requests.len(), 32, "no user is simulated, and no result is invented");
    assert_contains(&requests[0].body, &["Pays an amount back to the customer"]);
    for refunded_cents in [6300, 3900] {
        project.find_request(&format!(r#"{{"order_id": 1001, "refunded_cents": {refunded_cents}}}"#));
    }
    assert!(!project.get_path("shop.db").exists());
}

#[test]
fn state_is_rebuilt_after_a_kill_and_a_replay_starts_no_server() {
    for flags in ["--concurrency 1", "--workers 1"] {
        let has_hung = AtomicBool::new(false);
        let project = create_counter_project("", move |request| {
            let is_between_calls = request.messages.len() == 5 && !has_hung.swap(true, Ordering::Relaxed);
            if is_between_calls { MockResponse::new_hanging() } else { call_add_tool_twice(request) }
        });
        let command = format!("{COMMAND} {flags}");
        let running = project.spawn_cli(&command);
        wait_until("a request between the twin's calls", || {
            project.server.get_requests().iter().any(|request| request.messages.len() == 5)
        });
        running.kill_process();
        assert_state_is_exact(&project.run_json("resume last", 0));

        project.append_file("twins.toml", "[scores.total]\ncommand = \"grep -q '^15 ' total.txt\"\n");
        let rescored = run_with_fault(&project, "report last --twins twins.toml", "start").assert_exit_code(0);
        assert_eq!(collect_run_field(&rescored.parse_json(), "/scores/total"), json!([1.0, 1.0]));
        let replay = run_with_fault(&project, &format!("{COMMAND} --replay last"), "start").assert_exit_code(0);
        assert_state_is_exact(&replay.parse_json());
    }
}

#[test]
fn a_failing_server_pauses_the_job_and_lowers_no_score() {
    let cases = [
        ("start", "", ["did not start", "the database is locked"]),
        ("exit", "", ["did not answer a call of `add`", "the database is locked"]),
        ("slow_shutdown", "timeout = \"5s\"", ["did not shut down cleanly", "`timeout` of 5s"]),
        ("shutdown", "", ["did not shut down cleanly", "the database is locked"]),
        (
            "hang",
            "timeout = \"5s\"\n[budget.run]\ntime = \"4s\"",
            ["did not answer a call of `add`", "`timeout` of 5s"],
        ),
    ];
    for (fault, settings, expected) in cases {
        let project = create_counter_project(settings, call_add_tool_twice);
        let paused = run_with_fault(&project, COMMAND, fault).assert_exit_code(3).assert_output_contains(&expected);
        let scores = collect_run_field(&paused.parse_json(), "/scores/state");
        assert!(scores.as_array().unwrap().iter().all(Value::is_null), "{fault}: {scores}");
        assert!(fault != "start" || project.server.get_stats().requests == 0);
        assert_state_is_exact(&project.run_json("resume last", 0));
    }
}

#[test]
fn a_resume_uses_a_server_that_was_repaired_in_the_project() {
    let project = create_counter_project("", call_add_tool_twice);
    project.write_file("server.py", &SERVER.replace(r#""FAULT", """#, r#""FAULT", "exit""#)).run_json(COMMAND, 3);
    assert_state_is_exact(&project.write_file("server.py", SERVER).run_json("resume last", 0));
}

#[test]
fn a_call_that_always_ends_the_server_leaves_its_run_unscored() {
    let project = create_counter_project("", call_add_tool_twice);
    let mut output = run_with_fault(&project, COMMAND, "exit").assert_exit_code(3);
    // Each of the two runs can pause the job twice.
    for _ in 0..4 {
        if output.code == 3 {
            output = run_with_fault(&project, "resume last", "exit");
        }
    }
    let result = output.parse_json();
    assert_eq!(collect_run_field(&result, "/fault"), json!(["endpoint", "endpoint"]));
    assert_eq!(collect_run_field(&result, "/scores/state"), json!([null, null]));
}

#[test]
fn a_server_that_differs_from_the_conversation_gives_a_caveat_and_no_score() {
    let cases = [
        ("mismatch", r#""total": 101}`, where the conversation has `{"total":1.0"#),
        ("missing_tool", "the environment has no tool `add`"),
    ];
    for (fault, expected) in cases {
        let project = create_counter_project("", call_add_tool_twice);
        let result = run_with_fault(&project, COMMAND, fault).parse_json();
        assert_eq!(collect_run_field(&result, "/scores/state"), json!([null, null]));
        assert_eq!(collect_run_field(&result, "/fault"), json!(["environment_mismatch", "environment_mismatch"]));
        assert_eq!(project.server.get_stats().requests, 0, "{fault}");
        assert!(list_caveat_codes(&result).contains(&"environment_mismatch"), "{result:#}");
        assert_contains(result["runs"][0]["environment_problems"][0].as_str().unwrap(), &[expected]);
    }
    let project = create_counter_project(r"ignore = ['\b(101|1\.0)\b']", call_add_tool_twice);
    assert_eq!(list_caveat_codes(&run_with_fault(&project, COMMAND, "mismatch").parse_json()), [""; 0]);
}

#[test]
fn an_internal_error_is_scored_only_if_the_twins_own_call_caused_it() {
    let bad_call_codes = ["environment_error"];
    let unscored_codes = ["unscored_runs", "environment_mismatch"];
    let cases: [(&str, &str, Value, Value, &[&str]); 5] = [
        ("", "add", json!({"amount": -7}), json!(0.0), &bad_call_codes),
        ("", "subtract", json!({"misspelt": 7}), json!(0.0), &bad_call_codes),
        ("", "subtract", json!({"amount": 7}), Value::Null, &unscored_codes),
        ("custom_error_code", "subtract", json!({"amount": 7}), Value::Null, &unscored_codes),
        ("outage", "add", json!({"amount": 7}), Value::Null, &unscored_codes),
    ];
    for (fault, tool, arguments, score, codes) in cases {
        let description = format!("{fault} {tool} {arguments}");
        let project = create_counter_project("", move |request| match request.messages.len() {
            3 => MockResponse::from_tool_call(tool, arguments.clone()),
            _ => MockResponse::from_text("Done."),
        });
        // The source makes a second call, which only the check of the server sends.
        let mut conversation: Value = serde_json::from_str(&project.read_file("chats.jsonl")).unwrap();
        let messages = conversation["messages"].as_array_mut().unwrap();
        let second_call = messages[1..3].to_vec();
        messages.splice(3..3, second_call);
        project.write_file("chats.jsonl", &conversation.to_string());
        project.append_file("twins.toml", "[scores.kept]\ncommand = \"grep -qx '1 ' amounts.log\"\n");

        let result = run_with_fault(&project, COMMAND, fault).parse_json();
        assert_eq!(collect_run_field(&result, "/scores/state"), json!([score, score]), "{description}");
        assert_eq!(list_caveat_codes(&result), codes, "{description}");
        assert_eq!(project.get_prompts().iter().filter(|prompt| prompt.contains("exception in")).count(), 2);
        if !score.is_null() {
            assert_eq!(collect_run_field(&result, "/scores/kept"), json!([1.0, 1.0]), "the check changed the state");
            let replay = run_with_fault(&project, &format!("{COMMAND} --replay last"), "start").parse_json();
            assert_eq!(list_caveat_codes(&replay), codes, "{description}");
        }
    }
}

#[test]
fn a_transient_internal_error_does_not_reach_the_bot() {
    let project = create_counter_project("", call_add_tool_twice);
    let markers = project.get_external_path("markers");
    std::fs::create_dir(&markers).unwrap();
    project.append_file("forkcast.toml", &format!("[sandbox]\nwritable = [{markers:?}]\n"));
    let mut command = project.build_command(&format!("{COMMAND} --json"));
    let output = command.env("FAULT", "transient_error").env("MARKER_DIRECTORY", &markers).output().unwrap();
    assert_state_is_exact(&ProcessOutput::from(output).parse_json());
    assert!(project.get_prompts().iter().all(|prompt| !prompt.contains("exception in")));
    assert_eq!(markers.read_dir().unwrap().count(), 2, "the server did not fail once in each run");
}

#[test]
fn a_verdict_that_rests_on_a_mismatched_environment_is_withheld() {
    let project = create_counter_project("", |request| MockResponse::from_text(format!("Reply. {}", request.system)));
    let conversation = project.read_file("chats.jsonl");
    let conversations: Vec<_> = (1..=8).map(|case| conversation.replace("c1", &format!("c{case}"))).collect();
    project.write_file("chats.jsonl", &conversations.join("\n"));
    project.write_file(
        "twins.toml",
        &project.read_file("twins.toml").replace(SCORE, "[scores.said]\nmatches = 'Count'\n"),
    );
    for (fault, expected) in [("", "better"), ("mismatch", "undecided")] {
        assert_eq!(run_with_fault(&project, COMMAND, fault).parse_json()["comparison"][0]["verdict"], expected);
    }
}

#[test]
fn the_server_cannot_write_to_the_project() {
    let project = create_counter_project("", call_add_tool_twice);
    let path = project.get_path("escaped");
    project.write_file("server.py", &format!("open({path:?}, 'w')\n{SERVER}"));
    project.run_cli(COMMAND).assert_exit_code(3).assert_output_contains(&["did not start", "escaped"]);
    assert!(!path.exists());
}

#[test]
fn settings_that_an_environment_cannot_serve_are_refused() {
    let cases = [
        ("[environment]\ncommand = []", "`command` must be the server's program and arguments"),
        ("[environment]\ntimeout = '1s'", "`command` must be the server's program and arguments"),
        ("[environment]\ncommand = 'x'\nignore = ['(']", "not a valid regex"),
        ("pipeline = 'p.dot'\n[environment]\ncommand = 'x'", "twin `a` has `http` or `pipeline`"),
        ("[environment]\ncommand = 'x'\n[tools.t]\nlive = true\ncommand = 'y'", "`[tools.t]`"),
        ("[[triggers]]\npattern = 'x'\nat = 'call'", "`at` has no effect without `tool`"),
    ];
    let project = create_counter_project("", call_add_tool_twice);
    project.write_pipeline("start -> exit");
    for (settings, expected) in cases {
        project.write_file("twins.toml", &format!("[twins.a]\n{settings}"));
        project.run_cli(COMMAND).assert_exit_code(2).assert_output_contains(&[expected]);
    }
}
