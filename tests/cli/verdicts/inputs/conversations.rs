//! Recorded tool results, knowledge collections, the end marker and live tools.

use forkcast_model_server::Role;

use crate::{
    conversations::{
        FORK_COMMAND, add_persona, collect_run_field, create_conversation_project, ends_with_tool_result,
        get_model_requests,
    },
    support::*,
};

/// The source conversation calls `get_order`, `refund` and `get_order` after the fork point. The twin calls
/// `tool_names` in order.
fn run_order_twin(tool_names: &'static [&str]) -> Value {
    let project = create_conversation_project(
        "[twins.a]\ntools = \"@tools.json\"\n[tools.cancel]\nfixture = \"cancelled\"",
        1,
        |request| {
            let results = request.messages.iter().filter(|message| message.role == Role::Tool);
            let results: Vec<&str> = results.map(|message| &*message.text).collect();
            match tool_names.get(results.len()) {
                Some(name) => MockResponse::from_tool_call(name, json!({"order": 81.0})),
                None => MockResponse::from_text(results.join(" ")),
            }
        },
    );
    let mut messages = vec![json!({"role": "user", "content": "Refund it.", "touchpoint": "escalation"})];
    for (name, result) in [("get_order", "paid"), ("refund", "ok"), ("get_order", "refunded")] {
        messages
            .push(json!({"role": "assistant", "tool_calls": [{"id": "c", "name": name, "arguments": {"order": 81}}]}));
        messages.push(json!({"role": "tool", "tool_call_id": "c", "content": result}));
    }
    project.write_file("chats.jsonl", &json!({"messages": messages}).to_string());
    project.write_file("tools.json", r#"[{"name": "get_order"}, {"name": "refund"}, {"name": "cancel"}]"#);
    let run = &project.run_json(FORK_COMMAND, 0)["runs"][0];
    json!([run["output"], run["invented_results"]])
}

#[test]
fn recorded_results_follow_the_order_of_the_calls() {
    assert_eq!(run_order_twin(&["get_order", "refund", "get_order"]), json!(["paid ok refunded", 0]));
    assert_eq!(run_order_twin(&["refund", "get_order"]), json!(["ok refunded", 0]));
    assert_eq!(run_order_twin(&["get_order", "get_order"]), json!(["paid paid", 0]));
}

#[test]
fn a_recorded_result_counts_as_invented_after_a_divergence() {
    assert_eq!(run_order_twin(&["cancel", "get_order"]), json!(["cancelled paid", 1]));
    assert_eq!(run_order_twin(&["refund", "refund", "get_order"]), json!(["ok ok refunded", 2]));
}

const COLLECTIONS: [&str; 5] = ["返品", "配送", "a-b", "a_b", "a b"];

fn create_knowledge_project(settings: &str, script: fn(&ReceivedRequest) -> MockResponse) -> TestProject {
    let project =
        create_conversation_project(&format!("[twins.a]\nknowledge = {}\n{settings}", json!(COLLECTIONS)), 1, script);
    for name in COLLECTIONS {
        project.write_file(&format!("{name}/faq.md"), "Ask a person.");
    }
    project
}

#[test]
fn each_collection_has_its_own_passages_parameter() {
    let project = create_knowledge_project("pipeline = \"p.dot\"", echo_request);
    project.write_pipeline(
        "a [prompt=\"1$passages_返品 2$passages_配送 3${passages_a-b} 4$passages_a_b 5$passages_a_b_5\"]; start -> a -> exit",
    );
    project.run_json(FORK_COMMAND, 0);
    assert_contains(&project.get_prompts()[0], &["1[返品/", "2[配送/", "3[a-b/", "4[a_b/", "5[a b/"]);
}

#[test]
fn each_collection_has_its_own_search_tool() {
    let project = create_knowledge_project("retrieval = \"tools\"\ntools = []", |request| {
        let add_call = |answer: MockResponse, name: &String| answer.with_tool_call(name, json!({"query": "person"}));
        if ends_with_tool_result(request) {
            echo_request(request)
        } else {
            request.tools.iter().fold(MockResponse::new_empty(), add_call)
        }
    });
    project.run_json(FORK_COMMAND, 0);
    let request = &get_model_requests(&project, "small")[1];
    let results: Vec<&str> = request.messages[6..].iter().map(|message| &*message.text).collect();
    assert_eq!(results, COLLECTIONS.map(|name| format!("[{name}/faq.md]\nAsk a person.")));
    assert_eq!(request.tools[3], "search_a_b");
}

#[test]
fn the_end_marker_ends_the_chat_and_never_reaches_the_bot() {
    for reply in ["Thanks. [END]", "Thanks. **[end]**", "[END] Thanks.", "Thanks.\n[END]\n(The customer leaves.)"] {
        let project = add_persona(create_conversation_project("[twins.a]", 5, move |request| match &*request.model {
            "user" => MockResponse::from_text(reply),
            _ => MockResponse::from_text("Solved."),
        }));
        assert_eq!(collect_run_field(&project.run_json(FORK_COMMAND, 0), "/stop"), json!(["user_done"]), "{reply}");
        let bot_requests = get_model_requests(&project, "small");
        assert_eq!((bot_requests.len(), bot_requests[1].get_last_text()), (2, "Thanks."), "{reply}");
    }
}

#[test]
fn a_live_tool_runs_in_each_twins_copy_and_every_command_gets_the_run_name() {
    let twins = "[twins.a]\n[twins.b]\n\
                 [tools.transfer]\nlive = true\ncommand = \"./transfer.sh\"\n\
                 [scores.logged]\ncommand = 'test \"$(tail -n 1 log.txt)\" = \"run $FORKCAST_RUN\"'";
    let project = create_conversation_project(twins, 1, |request| match ends_with_tool_result(request) {
        true => MockResponse::from_text(request.get_last_text()),
        false => MockResponse::from_tool_call("transfer", "{}"),
    });
    project.write_file("log.txt", "start\n").write_file(".gitignore", "transfer.sh\n");
    project.write_file("transfer.sh", "#!/bin/sh\necho \"run $FORKCAST_RUN\" >> log.txt; cat log.txt");
    project.run_shell("chmod +x transfer.sh");
    let result = project.run_json(FORK_COMMAND, 0);
    assert_eq!(collect_run_field(&result, "/output"), json!(["start\nrun a-0\n", "start\nrun b-0\n"]));
    assert_eq!(collect_run_field(&result, "/scores/logged"), json!([1.0, 1.0]));
    assert_eq!(project.read_file("log.txt"), "start\n");
    assert_eq!(
        get_deterministic_fields(&project.run_json(&format!("{FORK_COMMAND} --replay last"), 0)),
        get_deterministic_fields(&result)
    );
}

#[test]
fn long_number_in_the_expected_field_of_a_transcript_is_not_rounded() {
    const NUMBER: &str = "123456789012345678901234";
    let project = create_conversation_project("[twins.a]\n[scores.exact]\ncontains = true", 1, |_| {
        MockResponse::from_text(NUMBER)
    });
    let messages = json!([{"role": "user", "content": "Which order?", "touchpoint": "escalation"}]);
    project.write_file("chats.jsonl", &format!(r#"{{"expected": {NUMBER}, "messages": {messages}}}"#));
    assert_eq!(project.run_json(FORK_COMMAND, 0)["runs"][0]["scores"]["exact"], 1.0);
}
