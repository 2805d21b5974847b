use super::*;

const TOOLS: &str = r#"[{"name": "transfer"}, {"name": "find_order"}, {"name": "refund"}]"#;

fn get_tool_results(request: &ReceivedRequest) -> Vec<String> {
    format_message_lines(request).into_iter().skip(6).collect()
}

#[test]
fn a_call_gets_the_recorded_result_else_a_fixture_else_an_invented_one() {
    for protocol in PROTOCOLS {
        let script = |request: &ReceivedRequest| match &*request.model {
            "large" => MockResponse::from_text("refund 81 is queued"),
            _ if ends_with_tool_result(request) => MockResponse::from_text("All done."),
            _ => MockResponse::from_tool_call("transfer", r#"{"urgent": true, "team": "returns"}"#)
                .with_tool_call("transfer", json!({"team": "sales"}))
                .with_tool_call("refund", json!({"amount": 81}))
                .with_tool_call("launch", json!({})),
        };
        let twins = "[twins.a]\ntools = \"@tools.json\"\n[tool_simulator]\nmodel = \"lab/large\"\n\
                     [tools.transfer]\nfixture = \"nobody is in\"\n[tools.refund]\nlive = false\ncommand = \"touch refunded\"\n\
                     [scores.refunded]\ncalled = \"refund\"\n[scores.stayed]\nnot_called = \"transfer\"\n\
                     [scores.looked]\ncalled = \"find_order\"";
        let project = set_protocol(protocol, create_conversation_project(twins, 1, script));
        let run = &project.write_file("tools.json", TOOLS).run_json(FORK_COMMAND, 0)["runs"][0];

        let expected =
            ["you are third in line", "nobody is in", "refund 81 is queued", "There is no tool named `launch`."];
        assert_eq!(
            get_tool_results(&get_model_requests(&project, "small")[1]),
            expected.map(|text| format!("Tool: {text}"))
        );
        let simulator = get_model_requests(&project, "large");
        assert_eq!(simulator.len(), 1);
        assert_contains(simulator[0].get_last_text(), &["`refund`", "81", "delivered on Monday"]);
        assert!(!simulator[0].body.contains("AFTERWARDS") && !project.get_path("refunded").exists());
        assert_eq!(run["invented_results"], 1);
        assert_eq!(run["scores"], json!({"refunded": 1.0, "stayed": 0.0, "looked": 0.0}));
    }
}

#[test]
fn a_live_tool_is_called_once_and_not_in_a_replay() {
    let script = |request: &ReceivedRequest| match &*request.model {
        "orders" => MockResponse::from_raw(200, "text/plain", "on its way"),
        _ if ends_with_tool_result(request) => MockResponse::from_text("All done."),
        _ => MockResponse::from_tool_call("refund", json!({"amount": 81}))
            .with_tool_call("find_order", build_chat_body("orders"))
            .with_tool_call("refund", "{not json"),
    };
    let project = create_conversation_project("[twins.a]\ntools = \"@tools.json\"", 1, script);
    let url = format!("{}/chat/completions", project.server.get_base_url());
    let refunds = project.get_path("refunds").display().to_string();
    let live = format!(
        "[tools.refund]\nlive = true\ncommand = \"cat >> {refunds}; printf paid\"\n[tools.find_order]\nlive = true\nurl = \"{url}\""
    );
    project.write_file("tools.json", TOOLS).append_file("twins.toml", &live).run_json(FORK_COMMAND, 0);
    let expected = ["Tool: paid", "Tool: on its way", "Tool: The arguments are not a JSON object."];
    assert_eq!(get_tool_results(&get_model_requests(&project, "small")[1]), expected);
    project.run_json(&format!("{FORK_COMMAND} --replay last"), 0);
    assert_eq!((&*project.read_file("refunds"), get_model_requests(&project, "orders").len()), (r#"{"amount":81}"#, 1));
}

/// Builds tool arguments that the model server accepts as a valid chat request for `model`.
fn build_chat_body(model: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": "c1"}]})
}

#[test]
fn a_bot_that_never_stops_calling_tools_fails() {
    let project = create_conversation_project("[twins.a]", 1, |_| {
        MockResponse::from_tool_call("find_order", json!({"order": "c1"}))
    });
    let run = &project.run_cli(&format!("{FORK_COMMAND} --json")).parse_json()["runs"][0];
    assert_eq!((&run["status"], &run["stop"]), (&json!("fail"), &json!("bot_error")));
    assert_eq!(get_model_requests(&project, "small").len(), 25);
}

#[test]
fn a_live_tools_spawn_error_pauses_the_job_and_its_failure_is_returned_to_the_bot() {
    let script = |request: &ReceivedRequest| match ends_with_tool_result(request) {
        true => MockResponse::from_text("All done."),
        false => MockResponse::from_tool_call("transfer", "{}"),
    };
    let project = create_conversation_project(
        "[twins.a]\n[tools.transfer]\nlive = true\ncommand = \"bash transfer.sh\"",
        1,
        script,
    );
    project
        .run_cli(FORK_COMMAND)
        .assert_exit_code(3)
        .assert_output_contains(&["cannot run the live tool `transfer`", "transfer.sh"]);
    project.write_file("transfer.sh", "echo nobody is in >&2; exit 1").run_json("resume last", 0);
    assert_contains(
        get_model_requests(&project, "small")[1].get_last_text(),
        &["The tool failed: the command exited with status 1: nobody is in"],
    );
}

#[test]
fn a_tool_that_is_configured_but_never_offered_is_reported() {
    let twins = "[twins.a]\n[scores.stayed]\nnot_called = \"transfr\"\n[scores.looked]\ncalled = \"find_order\"\n\
                 [tools.find_orders]\nfixture = \"lost\"";
    let notes = create_conversation_project(twins, 1, echo_request).run_json(FORK_COMMAND, 0)["notes"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_contains(
        &notes,
        &["`stayed` names the tool `transfr`", "did you mean `transfer`?", "did you mean `find_order`?"],
    );
    assert_eq!(notes.lines().filter(|note| !note.contains("lab/user")).count(), 2, "{notes}");
}
