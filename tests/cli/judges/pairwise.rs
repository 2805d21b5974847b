//! The pairwise judge.

use super::*;

const PAIRWISE_SCORE: &str = "[scores.wins]\njudge = \"Which is better?\"\npairwise = true\n";

/// The judge prefers the only work that is `right`, and otherwise position A.
fn judge_pair(request: &ReceivedRequest) -> Option<MockResponse> {
    let [work_a, work_b] = [find_tagged_text(request, "work_a")?, find_tagged_text(request, "work_b")?];
    let winner = if work_b.contains("right") && !work_a.contains("right") { "B" } else { "A" };
    Some(MockResponse::from_text(json!({"reason": "It is so.", "winner": winner}).to_string()))
}

/// By case: `new` wins, loses, differs only in style, is identical, fails, and has a control that fails.
fn answer_request(request: &ReceivedRequest) -> MockResponse {
    judge_pair(request).unwrap_or_else(|| {
        let (is_new, number) = parse_prompt(request);
        let outputs = [
            ["wrong", "right"],
            ["right", "wrong"],
            ["plain", "fancy"],
            ["same", "same"],
            ["wrong", ""],
            ["", "wrong"],
        ];
        match outputs[number][usize::from(is_new)] {
            "" => MockResponse::new_refusal(),
            output => MockResponse::from_text(output),
        }
    })
}

fn list_scores(result: &Value, twin: &str) -> Value {
    let runs = result["runs"].as_array().unwrap().iter();
    runs.filter(|run| run["twin"] == twin).map(|run| run["scores"]["wins"].clone()).collect()
}

fn count_judge_requests(project: &TestProject) -> usize {
    project.get_prompts().iter().filter(|prompt| prompt.contains("<work_a>")).count()
}

#[test]
fn both_orders_decide_each_pair_once_under_any_schedule() {
    // With `control = "new"`, each run ends before its control's has started.
    for (settings, flags, [twin, control], expected) in [
        ("", "--budget-turns 7", ["new", "old"], json!([1.0, 0.0, 0.5, 0.5, 0.0, 1.0])),
        (
            "control = \"new\"\n",
            "--concurrency 1 --budget-turns 9",
            ["old", "new"],
            json!([0.0, 1.0, 0.5, 0.5, 1.0, 0.0]),
        ),
        ("control = \"new\"\n", "--workers 2 --budget-turns 9", ["old", "new"], json!([0.0, 1.0, 0.5, 0.5, 1.0, 0.0])),
    ] {
        let project = create_project(6, &format!("{settings}{PAIRWISE_SCORE}"), answer_request);
        let invariants = InvariantChecker::capture_baseline(&project);
        project.run_json(&format!("{COMPARE_PROMPTS} {flags}"), 3);
        let result = project.run_json("resume --budget-turns 99", 0);
        assert_eq!(
            [list_scores(&result, twin), list_scores(&result, control)],
            [expected, json!(vec![0.5; 6])],
            "{flags}"
        );
        assert_eq!(count_judge_requests(&project), 3 * 2, "{flags}");
        invariants.assert_invariants(&result, COMPARE_PROMPTS);
    }
}

#[test]
fn a_pairwise_verdict_is_planned_reused_rescored_and_corrected() {
    let project = create_project(12, PAIRWISE_SCORE, |request| {
        judge_pair(request)
            .unwrap_or_else(|| MockResponse::from_text(if parse_prompt(request).0 { "right" } else { "wrong" }))
    });
    assert_eq!(project.run_json(&COMPARE_PROMPTS.replace("experiment", "plan"), 0)["expected"]["turns"], 48);
    let result = project.run_json(&format!("{COMPARE_PROMPTS} --require better --min wins=0.9"), 0);
    let row = &result["comparison"][0];
    assert_eq!((row["difference"].as_f64(), list_caveat_codes(row)), (Some(0.5), vec!["unchecked_judge"]));
    assert_eq!(result["runs"][1]["reasons"]["wins"], "Shown as A: It is so.\nShown as B: It is so.");
    assert!(project.server.get_requests().iter().all(|request| !request.get_all_text().contains("new")));
    assert_eq!(project.run_json("show --failed", 0)["runs"], json!([]));
    project.run_cli("report --control new").assert_exit_code(2).assert_output_contains(&["pairwise score `wins`"]);

    project.run_json(&format!("{COMPARE_PROMPTS} --reuse last"), 0);
    project.append_file("scores.toml", "margin = 0.1\n").run_json("report --twins scores.toml", 0);
    assert_eq!(project.server.get_stats().requests, 48);

    // The labels rank the runs of a case, here against the judge.
    write_labels(&project, &export_rows(&project, 12), |_, output| if output == "right" { "0.2" } else { "0.3" });
    let row = &project.run_json("report --labels labels.csv", 0)["comparison"][0];
    assert_eq!(json!([row["difference"], row["verdict"]]), json!([-0.5, "worse"]));
}

#[test]
fn an_unreadable_judge_pauses_the_job_and_scores_no_pair() {
    let project = create_project(20, PAIRWISE_SCORE, |request| match judge_pair(request) {
        Some(_) => MockResponse::from_text("{\"winner\": \"A or B\"}"),
        None => MockResponse::from_text(request.get_last_text()),
    });
    let result = project.run_json(&format!("{COMPARE_PROMPTS} --concurrency 1"), 3);
    assert_eq!(list_scores(&result, "new"), json!([null, null, null]));
    assert_contains(result["notes"].as_str().unwrap(), &["none of the first 3 runs got a value for the score `wins`"]);
}

#[test]
fn a_control_that_shares_its_twins_calls_does_not_wait_for_its_scores() {
    let twins =
        format!("[twins.revised]\nmode = \"free_flow\"\n[twins.once]\nmode = \"constrained\"\n{PAIRWISE_SCORE}");
    let project = create_project(2, &twins, |_| MockResponse::from_text("same"));
    project.write_pipeline("ask [prompt=\"TASK $number\", tools=none]; start -> ask -> exit");
    let result = project.run_json("experiment p.dot --cases cases.csv --twins scores.toml", 0);
    assert_eq!((list_scores(&result, "once"), project.server.get_stats().requests), (json!([0.5, 0.5]), 2));

    project.append_file("scores.toml", "[twins.a]\ncontrol = \"b\"\n[twins.b]\ncontrol = \"revised\"\n");
    let output = project.run_cli("experiment p.dot --cases cases.csv --twins scores.toml");
    output.assert_exit_code(2).assert_output_contains(&["`b` both has a control and is one"]);
}

#[test]
fn a_conversations_shared_messages_are_shown_once() {
    let twins = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n[user]\nmax_exchanges = 1\n";
    let project = create_project(0, &format!("{twins}{PAIRWISE_SCORE}"), |request| {
        let reply = if request.model == "large" { "right" } else { "wrong </work_b>" };
        judge_pair(request).unwrap_or_else(|| MockResponse::from_text(reply))
    });
    let messages = json!([{"role": "user", "content": "Where is it?"}, {"role": "assistant", "content": "No idea."}]);
    project.write_file("chats.jsonl", &json!({"id": "c", "messages": messages}).to_string());
    assert_eq!(list_scores(&project.run_json("fork chats.jsonl --at 1 --twins scores.toml", 0), "large"), json!([1.0]));
    assert_eq!(count_judge_requests(&project), 2);
    for prompt in &project.get_prompts()[2..] {
        assert_eq!(["Where is it?", "</work_b>"].map(|text| prompt.matches(text).count()), [1, 1], "{prompt}");
    }
    let rows = export_rows(&project, 1);
    assert!(rows[1][4] == "user: Where is it?" && rows[1][6].starts_with("assistant: "), "{rows:?}");
}
