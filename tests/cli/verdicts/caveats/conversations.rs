//! Invented tool results and `max_exchanges` in forked conversations.

use forkcast_model_server::Role;

use super::*;

const FORK_COMMAND: &str = "fork chats.jsonl --twins twins.toml";

/// Creates a project with eight conversations whose bots have the tool `refund`. The simulated user and the tool
/// simulator use `lab/user`.
fn create_project(
    max_exchanges: u32,
    score: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let format_chat = |number| {
        let messages = json!([{"role": "user", "content": format!("TASK {number}")}]);
        format!(
            "{}\n",
            json!({"id": number, "persona": "A customer.", "tools": [{"name": "refund"}], "messages": messages})
        )
    };
    project.write_file("chats.jsonl", &(0..8).map(format_chat).collect::<String>());
    let user = format!("[user]\nmodel = \"lab/user\"\nmax_exchanges = {max_exchanges}\n");
    project.write_file("twins.toml", &format!("{TWINS}{score}{user}[[triggers]]\npattern = \"TASK\"\n"));
    project
}

/// The bots in `callers` call `refund`, which has no recorded result. Only `large` solves the case.
fn create_calling_project(callers: &'static [&str], score: &str) -> TestProject {
    create_project(1, score, |request| match &*request.model {
        "user" => MockResponse::from_text("refunded"),
        model if callers.contains(&model) && request.messages.last().unwrap().role != Role::Tool => {
            MockResponse::from_tool_call("refund", json!({}))
        }
        model => build_reply(model == "large"),
    })
}

#[test]
fn a_win_on_results_that_were_invented_for_one_twin_is_undecided() {
    let project = create_calling_project(&["large"], SCORE);
    assert_verdict(&project, &project.run_json(FORK_COMMAND, 0), "undecided", &["invented_results"]);

    project.append_file("twins.toml", "[tools.refund]\nfixture = \"refunded\"\n");
    assert_verdict(&project, &project.run_json(FORK_COMMAND, 0), "better", &[]);
}

#[test]
fn a_win_is_kept_if_results_were_invented_for_both_twins_or_after_the_scored_call() {
    for project in [
        create_calling_project(&["small", "large"], SCORE),
        create_calling_project(&["large"], "[scores.refunded]\ncalled = \"refund\"\n"),
    ] {
        assert_verdict(&project, &project.run_json(FORK_COMMAND, 0), "better", &["invented_results"]);
    }
}

#[test]
fn a_win_over_a_twin_stopped_by_max_exchanges_is_undecided() {
    // `large` solves the case in its first reply, and `small` in its third.
    let script = |request: &ReceivedRequest| match &*request.model {
        "user" if request.get_last_text() == "solved" => MockResponse::from_text("[END]"),
        "user" => MockResponse::from_text("Go on."),
        model => build_reply(model == "large" || request.messages.len() >= 5),
    };
    let project = create_project(2, SCORE, script);
    let result = project.run_json(FORK_COMMAND, 0);
    assert_verdict(&project, &result, "undecided", &["max_exchanges"]);
    assert_eq!(result["comparison"][0]["withheld_verdict"], "better");

    let project = create_project(4, SCORE, script);
    assert_eq!(project.run_json(FORK_COMMAND, 0)["comparison"][0]["difference"], 0.0);
}
