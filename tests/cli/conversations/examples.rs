use super::*;

/// Repeats the last message, so only a bot that received the documents can state the fact.
fn repeat_last_message(request: &ReceivedRequest) -> MockResponse {
    if request.system.starts_with("You judge") {
        MockResponse::from_text("{\"score\": 1}")
    } else if request.system.starts_with("You play") {
        MockResponse::from_text("[END]")
    } else {
        MockResponse::from_text(request.get_last_text())
    }
}

#[test]
fn the_full_demo_forks_every_conversation_and_retrieves_every_fact() {
    let project = TestProject::new(repeat_last_message);
    let result = project.run_json("demo --model lab/small --logs-root job", 0);
    assert_eq!(result["stops"], json!({"without_docs": {"user_done": 20}, "with_docs": {"user_done": 20}}));
    assert_contains(&project.read_file("job/report.html"), &["with_docs", "45 days"]);
    let rows = result["comparison"].as_array().unwrap();
    let fact = rows.iter().find(|row| row["score"] == "right_fact").unwrap();
    assert_eq!((&fact["twin"], &fact["cases"], &fact["difference"]), (&json!("with_docs"), &json!(20), &json!(1.0)));
    assert_eq!(
        get_model_requests(&project, "small").iter().filter(|request| request.system.starts_with("You judge")).count(),
        40
    );
}

#[cfg(feature = "embedded")]
#[test]
#[ignore = "downloads the embedded model, and takes a minute"]
fn the_demo_shows_that_documents_help_the_embedded_model() {
    let project = TestProject::new(echo_request);
    let demo = project.run_cli("demo --json").assert_exit_code(0).assert_output_contains(&["toy", "--model"]);
    assert_eq!(demo.parse_json()["comparison"][0]["verdict"], "better");
    assert_eq!(project.server.get_stats().requests, 0);
}

#[test]
fn every_support_bot_example_runs() {
    let project = TestProject::new(|request| {
        let topics = [("annual fee", "cards"), ("transfer was", "accounts"), ("miles expire", "miles")];
        let topic = topics.into_iter().find(|(words, _)| request.get_all_text().contains(words));
        match topic {
            Some((_, topic)) if request.get_last_text().contains("Is that question about") => {
                MockResponse::from_text(json!({"outcome": "success", "preferred_label": topic}).to_string())
            }
            Some((words, topic)) if !request.tools.is_empty() && !ends_with_tool_result(request) => {
                MockResponse::from_tool_call(&format!("search_{topic}"), json!({"query": words}))
            }
            _ => repeat_last_message(request),
        }
    });
    project.run_shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "'/docs/examples/support-bots/* ."));
    project.append_file(
        "forkcast.toml",
        &format!("[providers.ollama]\napi = \"openai-chat\"\nbase_url = \"{}\"\n", project.server.get_base_url()),
    );
    let result = project.run_json("fork conversations.jsonl --twins twins.toml", 0);
    assert_eq!(collect_run_field(&result, "/stop"), Value::from(["user_done"; 15].to_vec()));
    assert_eq!(collect_run_field(&result, "/scores/right_fact"), Value::from([0.0, 0.0, 1.0, 1.0, 1.0].repeat(3)));
    assert_eq!(get_model_requests(&project, "llama3.2").len(), 3);
}
