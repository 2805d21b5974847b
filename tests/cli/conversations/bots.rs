use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn add_documents(project: TestProject) -> TestProject {
    project
        .write_file(
            "kb/shop/returns.md",
            "## Returns\nYou can return an order within 45 days.\n## Kayaks\nA kayak costs $38.",
        )
        .write_file("kb/cartões/fees.md", "The annual fee is $60.");
    project
}

#[test]
fn retrieved_passages_follow_the_shared_prefix_and_are_sent_once() {
    let script = |request: &ReceivedRequest| match (&*request.model, request.get_last_text()) {
        ("user", _) => MockResponse::from_text("And the annual fee?"),
        _ => MockResponse::from_text("Noted."),
    };
    let twins = "[twins.plain]\n[twins.rag]\nmodel = \"lab/large\"\nknowledge = [\"kb/shop\", \"kb/cartões\"]\nretrieval.top_k = 1";
    let project = add_documents(add_persona(create_conversation_project(twins, 3, script)));
    let result = project.run_json(FORK_COMMAND, 0);

    let (plain, rag) = (get_model_requests(&project, "small"), get_model_requests(&project, "large"));
    assert_eq!(
        (&rag[0].system, &format_message_lines(&rag[0])[..4]),
        (&plain[0].system, &format_message_lines(&plain[0])[..4])
    );
    assert_contains(rag[0].get_last_text(), &["[shop/returns.md]", "within 45 days", "Get me a person."]);
    assert!(!rag[0].body.contains("kayak"));
    assert_eq!(format_message_lines(&rag[1])[..5], format_message_lines(&rag[0]));
    assert_contains(rag[1].get_last_text(), &["$60"]);
    assert_eq!(rag[2].get_last_text(), "And the annual fee?");
    assert!(get_model_requests(&project, "user").iter().all(|request| !request.body.contains("45 days")));
    assert_eq!(result["runs"][1]["messages"][0]["tool_source"], "shop");
}

#[test]
fn each_collection_can_be_a_search_tool() {
    let script = |request: &ReceivedRequest| match ends_with_tool_result(request) {
        true => MockResponse::from_text("Found."),
        false => MockResponse::from_tool_call("search_cartoes", json!({"query": "fees"}))
            .with_tool_call("search_shop", json!({"query": "fees"})),
    };
    let twins = "[twins.rag]\nknowledge = [\"kb/shop\", \"kb/cartões\"]\nretrieval = \"tools\"\ntools = []";
    let project = add_documents(create_conversation_project(twins, 1, script));
    assert_eq!(project.run_json(FORK_COMMAND, 0)["runs"][0]["invented_results"], 0);
    let bot_requests = get_model_requests(&project, "small");
    assert_eq!(bot_requests[0].tools, ["search_shop", "search_cartoes"]);
    assert_eq!(
        format_message_lines(&bot_requests[1])[6..],
        ["Tool: [cartões/fees.md]\nThe annual fee is $60.", "Tool: No passage matches."]
    );
}

#[cfg(feature = "embedded")]
#[test]
#[ignore = "downloads the embedding model"]
fn embeddings_find_a_passage_that_shares_no_word() {
    for ranking in ["embeddings", "both"] {
        let twins = format!("[twins.rag]\nknowledge = [\"kb\"]\nretrieval = {{ ranking = \"{ranking}\", top_k = 1 }}");
        let project = add_documents(create_conversation_project(&twins, 1, echo_request));
        let chat = json!({"messages": [{"role": "user", "content": "Canoe hire prices?", "touchpoint": "escalation"}]});
        project.write_file("chats.jsonl", &chat.to_string()).run_json(FORK_COMMAND, 0);
        assert_contains(get_model_requests(&project, "small")[0].get_last_text(), &["A kayak costs $38."]);
    }
}

#[test]
fn a_pipeline_generates_each_reply_and_gets_no_tools() {
    let script = |request: &ReceivedRequest| match get_task_name(request) {
        "think" => MockResponse::from_text("Private notes."),
        "answer" => MockResponse::from_text("Public answer."),
        _ => MockResponse::from_text("What about $system and a kayak?"),
    };
    let project = add_documents(add_persona(create_conversation_project(
        "[twins.a]\npipeline = \"p.dot\"\nknowledge = [\"kb/shop\"]",
        2,
        script,
    )));
    project.write_pipeline(
        "think [prompt=\"TASK think $conversation $passages_shop\"]\nanswer [prompt=\"TASK answer <$message>\"]\n\
         start -> think -> answer -> exit",
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(FORK_COMMAND, 0);

    let bot_requests = get_model_requests(&project, "small");
    assert_eq!(bot_requests.len(), 4);
    assert!(bot_requests.iter().all(|request| request.tools.is_empty()));
    assert_contains(
        bot_requests[0].get_last_text(),
        &["<tool_result name=\"find_order\">\ndelivered on Monday", "within 45 days"],
    );
    assert_contains(bot_requests[1].get_last_text(), &["Private notes.", "<Get me a person.>"]);
    assert_contains(bot_requests[2].get_last_text(), &["<assistant>\nPublic answer.", "$38"]);
    assert_contains(bot_requests[3].get_last_text(), &["<What about $system and a kayak?>"]);
    assert_eq!(get_model_requests(&project, "user")[0].get_last_text(), "Public answer.");
    invariants.assert_invariants(&result, FORK_COMMAND);
}

/// Creates a project whose twin is an HTTP bot. The model server mocks that bot, as the model `own`.
pub fn create_http_bot_project(
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = create_conversation_project("", 1, script);
    let tool = r#"{ type = "function", function = { name = "find_order", parameters.type = "object" } }"#;
    let bot = format!(
        "[twins.own.http]\nurl = \"{}/chat/completions\"\nheaders = {{ X-Bot-Key = \"${{LAB_KEY}}\" }}\n\
         request = {{ model = \"own\", user = \"$conversation\", tools = [{tool}], messages = \"$messages\" }}\nreply = \"answer.text\"\n",
        project.server.get_base_url()
    );
    project.append_file("twins.toml", &bot);
    project
}

#[test]
fn an_http_bot_is_retried_and_its_key_is_not_stored() {
    let project = create_http_bot_project(|request| match request.index {
        0 => MockResponse::from_error(503, "busy"),
        _ => MockResponse::from_raw(
            200,
            "application/json",
            json!({"answer": {"text": format!("My key is {API_KEY}")}}).to_string(),
        ),
    });
    let result = project.run_json(FORK_COMMAND, 0);
    let bot_requests = get_model_requests(&project, "own");
    assert_eq!((bot_requests.len(), &*bot_requests[1].headers["x-bot-key"]), (2, API_KEY));
    assert_eq!(
        format_message_lines(&bot_requests[1])[2..],
        ["Tool: delivered on Monday", "Assistant: It was delivered.", "User: Get me a person."]
    );
    assert_eq!(bot_requests[1].parse_body()["user"], format!("{}-own-0", result["job"].as_str().unwrap()));
    assert_eq!(result["runs"][0]["output"], "My key is [redacted]");
    assert_contains(result["notes"].as_str().unwrap(), &["caps on time"]);
    assert_eq!(project.run_shell(&format!("grep -rl {API_KEY} .forkcast || true")), "");
    assert_eq!(
        get_deterministic_fields(&project.run_json(&format!("{FORK_COMMAND} --replay last"), 0)),
        get_deterministic_fields(&result)
    );
    assert_eq!(project.server.get_stats().requests, 2);
}

#[test]
fn an_http_bots_auth_error_pauses_the_job_and_its_malformed_response_ends_the_run() {
    let call_count = AtomicUsize::new(0);
    let project = create_http_bot_project(move |_| match call_count.fetch_add(1, Ordering::Relaxed) {
        0 => MockResponse::from_error(401, "who are you"),
        _ => MockResponse::from_raw(200, "application/json", r#"{"reply": "elsewhere"}"#),
    });
    let unset: ProcessOutput = project.build_command(FORK_COMMAND).env_remove("LAB_KEY").output().unwrap().into();
    unset.assert_exit_code(2).assert_output_contains(&["twin `own`", "LAB_KEY"]);
    project.run_cli(FORK_COMMAND).assert_exit_code(3).assert_output_contains(&["401", "`headers`"]);
    let run = &project.run_cli("resume last --json").parse_json()["runs"][0];
    assert_eq!(run["stop"], "bot_error");
    assert_contains(run["notes"].as_str().unwrap(), &["`answer.text`", "elsewhere"]);
}

#[test]
fn an_http_bot_that_is_unavailable_or_not_found_pauses_the_job() {
    create_http_bot_project(|_| MockResponse::from_error(404, "no such page"))
        .run_cli(FORK_COMMAND)
        .assert_exit_code(3)
        .assert_output_contains(&["404", "`url`"]);
    let project =
        create_http_bot_project(|_| MockResponse::from_error(503, "restarting").with_header("retry-after", "0"));
    project.run_cli(FORK_COMMAND).assert_exit_code(3).assert_output_contains(&["503", "Resume when it is back"]);

    let closed_address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let twins =
        project.read_file("twins.toml").replace(&project.server.get_base_url(), &format!("http://{closed_address}"));
    project
        .write_file("twins.toml", &twins)
        .run_cli(FORK_COMMAND)
        .assert_exit_code(3)
        .assert_output_contains(&["cannot reach", "Resume when it is up"]);
}

#[test]
fn a_gateways_error_ends_only_its_run_while_the_bot_answers_others() {
    let project = create_http_bot_project(|request| match request.get_all_text().contains("order c1") {
        true => MockResponse::from_error(504, "too slow"),
        false => MockResponse::from_text("Hello."),
    });
    project
        .write_file("twins.toml", &project.read_file("twins.toml").replace("answer.text", "choices.0.message.content"));
    project.run_cli(FORK_COMMAND).assert_exit_code(3).assert_output_contains(&["504", "Resume when it is back"]);
    project.append_file("chats.jsonl", &format!("\n{}", build_conversation("c2")));
    assert_eq!(collect_run_field(&project.run_json(FORK_COMMAND, 0), "/status"), json!(["fail", "success"]));
}

#[test]
fn a_program_in_the_project_can_be_the_bot() {
    let project = create_conversation_project("[twins.a]\nmodel = \"own/bot\"", 1, echo_request);
    project.append_file("forkcast.toml", "[providers.own]\ncommand = [\"./bot.sh\"]\n");
    project.write_file("bot.sh", "#!/bin/sh\necho \"You said: $(tail -n 1)\"").run_shell("chmod +x bot.sh");
    for flags in ["", "--workers 1"] {
        assert_eq!(
            project.run_json(&format!("{FORK_COMMAND} {flags}"), 0)["runs"][0]["output"],
            "You said: Get me a person."
        );
    }
}

#[test]
fn a_loopback_http_bot_bypasses_the_proxy_and_has_no_token_count() {
    let (project, proxy) = (create_http_bot_project(echo_request), ModelServer::start_server(echo_request));
    project
        .write_file("twins.toml", &project.read_file("twins.toml").replace("answer.text", "choices.0.message.content"));
    let mut command = project.build_command(&format!("{FORK_COMMAND} --json"));
    command
        .env("HTTP_PROXY", proxy.get_base_url())
        .env("http_proxy", proxy.get_base_url())
        .env_remove("NO_PROXY")
        .env_remove("no_proxy");
    let result = ProcessOutput::from(command.output().unwrap()).assert_exit_code(0).parse_json();
    assert_eq!((proxy.get_requests().len(), &result["runs"][0]["status"]), (0, &json!("success")));
    assert_eq!(result["twins"][0]["mean_tokens"], Value::Null);
    project.run_cli("show last --run own").assert_output_contains(&["user    Get me a person.\nbot     "]);
}
