//! Reasoning in a reply's text is never scored or passed on.

use forkcast_model_server::Protocol;

use crate::{
    conversations::{
        FORK_COMMAND, collect_run_field, create_conversation_project, create_http_bot_project, ends_with_tool_result,
        get_model_requests, set_protocol,
    },
    support::*,
};

const REPLY: &str = "Lyon? No.\n</think>\n\nParis";
const MENTION: &str = "Split at `</think>`:\n```\n</think>\n```\nThen trim.";

#[test]
fn every_protocol_removes_reasoning_streamed_or_not() {
    for protocol in Protocol::ALL {
        for is_streamed in [true, false] {
            let project = TestProject::new(move |request| {
                let answer = MockResponse::from_text(match get_task_name(request) {
                    "answer" => REPLY,
                    "mention" => MENTION,
                    _ => "<think>Paris, or",
                });
                if is_streamed { answer } else { answer.without_streaming() }
            });
            let project = set_protocol(protocol.as_str(), project);
            project.write_pipeline(r#"a [prompt="TASK $kind", tools=none]; start -> a -> exit"#);
            project.write_file("cases.csv", "kind,expected\nanswer,Paris\nmention,Paris\nunclosed,Paris\n");
            project.write_file("twins.toml", "[twins.a]\n[scores.right]\nequals = true");
            let result = project.run_cli("experiment p.dot --cases cases.csv --twins twins.toml --json").parse_json();
            assert_eq!(collect_run_field(&result, "/output"), json!(["Paris", MENTION, ""]), "{protocol:?}");
            assert_eq!(collect_run_field(&result, "/scores/right"), json!([1.0, 0.0, 0.0]), "{protocol:?}");
        }
    }
}

#[test]
fn no_conversation_role_receives_another_roles_reasoning() {
    let twins = "[twins.a]\n[scores.good]\njudge = \"Good?\"\nmodel = \"lab/large\"";
    let project = create_conversation_project(twins, 2, |request| match &*request.model {
        "large" => MockResponse::from_text("Lyon? {\"score\": 0}\n</think>\n{\"score\": 1}"),
        "small" if !ends_with_tool_result(request) => {
            MockResponse::from_tool_call("find_order", json!({"order": "unknown"}))
        }
        _ => MockResponse::from_text(REPLY),
    });
    let chats = project.read_file("chats.jsonl").replace("It was delivered.", "<think>Lyon?</think>It was delivered.");
    let result = project.write_file("chats.jsonl", &chats).run_json(FORK_COMMAND, 0);
    assert_eq!(collect_run_field(&result, "/scores/good"), json!([1.0]));
    assert_contains(
        get_model_requests(&project, "large")[0].get_last_text(),
        &["<customer>\nParis", "<assistant>\nParis", "It was delivered."],
    );
    for request in project.server.get_requests() {
        assert!(!request.body.contains("Lyon"), "{}", request.body);
    }
}

#[test]
fn closing_tag_may_be_indented_or_precede_lower_case_words() {
    for reply in ["Lyon? No.\n    </think>\nit is Paris", "Lyon? No.\n</think> it is Paris"] {
        let project = TestProject::new(move |_| MockResponse::from_text(reply));
        project.write_pipeline("a [prompt=Capital, tools=none]; start -> a -> exit");
        assert_eq!(collect_run_field(&project.run_json("run p.dot", 0), "/output"), json!(["it is Paris"]));
    }
}

#[test]
fn a_programs_reasoning_is_removed() {
    let project = create_conversation_project("[twins.a]\nmodel = \"own/bot\"", 1, echo_request);
    project.append_file("forkcast.toml", &format!("[providers.own]\ncommand = {}\n", json!(["echo", REPLY])));
    assert_eq!(collect_run_field(&project.run_json(FORK_COMMAND, 0), "/output"), json!(["Paris"]));
}

#[test]
fn an_http_bots_reasoning_is_removed() {
    for (reply, expected) in [(REPLY, json!(["Paris", "success"])), ("<think>Paris", json!(["", "fail"]))] {
        let project = create_http_bot_project(move |_| {
            MockResponse::from_raw(200, "application/json", json!({"answer": {"text": reply}}).to_string())
        });
        let run = &project.run_cli(&format!("{FORK_COMMAND} --json")).parse_json()["runs"][0];
        assert_eq!(json!([run["output"], run["status"]]), expected);
    }
}
