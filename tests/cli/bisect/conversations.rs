use super::*;

const SHOP_CONVERSATIONS: &str = include_str!("../../../docs/examples/shop/conversations.jsonl");

/// Makes the logged calls up to the refund, and then refunds only the returned item.
pub fn answer_as_shop_agent(request: &ReceivedRequest) -> MockResponse {
    if request.messages.len() > 5 {
        return MockResponse::from_text("Refunded.");
    }
    let line = SHOP_CONVERSATIONS.lines().find(|line| line.contains(&request.messages[0].text)).unwrap();
    let logged: Value = serde_json::from_str(line).unwrap();
    let mut calls =
        logged["messages"].as_array().unwrap().iter().filter_map(|message| message.pointer("/tool_calls/0/function"));
    let call = calls.nth(request.messages.len() / 2).unwrap();
    if call["name"] != "refund" {
        return MockResponse::from_tool_call(call["name"].as_str().unwrap(), call["arguments"].as_str().unwrap());
    }
    let order: Value = serde_json::from_str(&request.messages[2].text).unwrap();
    let returned: Value = serde_json::from_str(request.get_last_text()).unwrap();
    let item = order["items"].as_array().unwrap().iter().find(|item| item["name"] == returned["item"]).unwrap();
    MockResponse::from_tool_call("refund", json!({"order_id": order["order_id"], "amount_cents": item["price_cents"]}))
}

/// Copies the shop example to `project`, with its first `conversation_count` conversations in `some.jsonl`.
pub fn write_shop_files(project: &TestProject, conversation_count: usize) {
    project.run_shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "'/docs/examples/shop/* ."));
    project.write_file("some.jsonl", &Vec::from_iter(SHOP_CONVERSATIONS.lines().take(conversation_count)).join("\n"));
}

#[test]
fn wrong_refunds_are_found_from_the_state_of_the_environment_and_grouped_by_tool() {
    let project = TestProject::new(answer_as_shop_agent);
    write_shop_files(&project, 2);
    let result = project.run_json("bisect some.jsonl --twins twins.toml", 0);
    for search in result["bisect"].as_array().unwrap() {
        assert_found(search, 3);
        assert_eq!(search["caveats"], json!([]));
    }
    let search = &result["bisect"][0];
    assert_contains(search["source_action"].as_str().unwrap(), &["refund(", "6300"]);
    assert_contains(search["passing_action"].as_str().unwrap(), &["refund(", "3900"]);
    project.run_cli("report last").assert_output_contains(&["2  at refund: ", "--at 3 --twins twins.toml"]);
}

#[test]
fn probes_whose_environment_does_not_match_the_conversation_are_not_failures() {
    let project = TestProject::new(answer_as_shop_agent);
    write_shop_files(&project, 1);
    project.write_file("orders.sql", &project.read_file("orders.sql").replace("3900", "4100"));
    let search = &project.run_json("bisect some.jsonl --twins twins.toml", 1)["bisect"][0];
    assert_eq!([&search["outcome"], &search["caveats"][0]["code"]], ["undecided", "environment_mismatch"]);
    assert_eq!(project.server.get_stats().requests, 0, "no rerun is paid for until an exact replay has a score");
}

#[test]
fn turn_of_a_dialogue_is_found_with_a_simulated_user() {
    let project = TestProject::new(|request| match request.system.starts_with("You play") {
        true => MockResponse::from_text("[END]"),
        false => MockResponse::from_text("Gladly."),
    });
    let replies = ["Hello.", "One moment.", "Go away.", "Sorry.", "Bye."];
    let exchanges = replies
        .map(|reply| [json!({"role": "user", "content": "Help me."}), json!({"role": "assistant", "content": reply})]);
    project.write_file("chats.jsonl", &json!({"id": "c1", "messages": exchanges.as_flattened()}).to_string());
    project.write_file("twins.toml", "[twins.current]\n[scores.polite]\ncommand = \"! grep -q away\"\n");
    let result = project.run_json("bisect chats.jsonl --twins twins.toml --model lab/large", 0);
    assert_eq!(result["bisect"][0]["case"], "c1");
    assert_found(&result["bisect"][0], 3);
    assert_contains(result["bisect"][0]["fork_command"].as_str().unwrap(), &["--model=lab/large"]);
    assert_eq!(run_fork_command(&project, &result["bisect"][0])["runs"][0]["fork"], "c1@5");
}

#[test]
fn each_fork_command_selects_exactly_its_conversation_in_a_shell() {
    let project = TestProject::new(|_| MockResponse::from_text("fine"));
    let ids = ["c1", "c1", "C1", "1.0", "1", "=it's  $(id) \"*\"\n\u{1b}!"];
    let build_record = |(index, id): (usize, &&str)| {
        let call =
            json!({"id": "1", "type": "function", "function": {"name": format!("tool{index}"), "arguments": "{}"}});
        let messages = json!([
            {"role": "user", "content": format!("Task {index}.")},
            {"role": "assistant", "content": "lost", "tool_calls": [call]},
        ]);
        format!("{}\n", json!({"id": id, "messages": messages}))
    };
    project.write_file("-chats.jsonl", &String::from_iter(ids.iter().enumerate().map(build_record)));
    project.write_file("twins.toml", "[twins.current]\n[scores.right]\nmatches = \"fine\"\n");
    let output = project.run_cli("bisect --twins twins.toml --max-runs 3 --json -- -chats.jsonl").assert_exit_code(0);
    let result = output.parse_json();
    let searches = result["bisect"].as_array().unwrap();
    assert_eq!(searches.len(), ids.len());
    let printed = project.run_cli("report last").stdout;
    for (index, search) in searches.iter().enumerate() {
        assert_contains(&printed, &[search["fork_command"].as_str().unwrap()]);
        assert_eq!(run_fork_command(&project, search)["runs"].as_array().unwrap().len(), 1, "{}", search["source"]);
        let request = project.server.get_requests().pop().unwrap();
        assert_eq!(request.get_last_text(), format!("Task {index}."));
        // The probes were offered the tools of all the conversations.
        assert_contains(&request.body, &["tool0", "tool5"]);
    }
    let missing = project.run_cli("fork ./-chats.jsonl --twins twins.toml --at 1 --conversation c2");
    missing.assert_exit_code(2).assert_output_contains(&["has the id `c2`"]);
}

#[test]
fn a_fall_at_a_live_command_is_undecided() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_tool_call("save", "{}"),
        _ => MockResponse::from_text("Saved."),
    });
    let call = json!({"id": "1", "type": "function", "function": {"name": "save", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": "Save it."},
        {"role": "assistant", "content": null, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]);
    project.write_file("chats.jsonl", &json!({"messages": messages}).to_string());
    let tool = "[tools.save]\nlive = true\ncommand = \"touch saved\"\n";
    project.write_file("twins.toml", &format!("[twins.current]\n{tool}[scores.saved]\ncommand = \"test -e saved\"\n"));
    let search = &project.run_json("bisect chats.jsonl --twins twins.toml", 0)["bisect"][0];
    assert_confounded(search, "missing_effects", 1, 1);
}
