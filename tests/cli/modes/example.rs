//! Runs docs/examples/diagrams unmodified.

use super::*;

/// Draws the elements that the description lists. Only a revision includes the last element.
fn answer_diagram_request(request: &ReceivedRequest) -> MockResponse {
    let ids: Vec<&str> =
        request.messages[0].text.split("{\"id\": \"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    match find_reviewed_draft(request) {
        Some(draft) => MockResponse::from_text(if draft.lines().count() == ids.len() + 3 {
            APPROVING_REVIEW
        } else {
            REJECTING_REVIEW
        }),
        None if request.system.contains("plain list") => MockResponse::from_text(ids.join("\n")),
        None => {
            let drawn = &ids[..ids.len() - 1 + count_revisions(request)];
            MockResponse::from_text(format!("```mermaid\nflowchart LR\n{}\n```", drawn.join("\n")))
        }
    }
}

#[test]
fn the_manual_documents_each_mode_and_its_graph_runs_in_both() {
    let page = include_str!("../../../docs/modes.md");
    assert_contains(page, &["| `constrained` |", "| `free_flow` |"]);
    assert_contains(include_str!("../../../README.md"), &["In **constrained** mode", "In **free-flow** mode"]);
    let project = TestProject::new(|request| {
        if is_review(request) { MockResponse::from_text(APPROVING_REVIEW) } else { build_draft(request) }
    });
    project.write_file("p.dot", page.split("```dot\n").nth(1).unwrap().split("```").next().unwrap());
    project.write_file("check-mermaid", "#!/bin/sh\ngrep -q 1").run_shell("chmod +x check-mermaid");
    let get_stop_reason =
        |mode| project.run_json(&format!("run p.dot --param source=shop --mode {mode}"), 0)["runs"][0]["stop"].clone();
    assert_eq!([get_stop_reason("constrained"), get_stop_reason("free_flow")], ["completed", "critic_satisfied"]);
}

#[test]
fn the_diagrams_example_runs_every_strategy_on_every_case() {
    let (project, example) =
        (TestProject::new(answer_diagram_request), concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/diagrams"));
    let own_settings = project.read_file("forkcast.toml");
    project.run_shell(&format!("cp -R '{example}'/. ."));
    project.write_file("forkcast.toml", &(own_settings + &project.read_file("forkcast.toml")));
    project.run_cli("validate --strict single.dot chain.dot diagram.dot best-of-n.dot twins.toml").assert_exit_code(0);

    let command = "experiment diagram.dot --cases cases/cases.jsonl --twins twins.toml";
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(command, 0);
    let refund_runs = result["runs"].as_array().unwrap().iter().filter(|run| run["case"] == "refund");
    let metrics: Value =
        refund_runs.map(|run| json!([run["twin"], run["usage"]["turns"], run["scores"]["entities"]])).collect();
    let all_but_one = 10.0 / 11.0;
    let expected = json!([
        ["single", 1, all_but_one],
        ["chain", 3, all_but_one],
        ["constrained", 3, all_but_one],
        ["free_flow", 8, 1.0],
        ["best_of_n", 7, all_but_one],
    ]);
    assert_eq!(metrics, expected);
    assert_eq!(result["stops"]["free_flow"], json!({"critic_satisfied": 3}));
    assert!(project.get_prompts().iter().all(|prompt| !prompt.contains("-->")), "a true diagram reached a model");
    invariants.assert_invariants(&result, command);
}
