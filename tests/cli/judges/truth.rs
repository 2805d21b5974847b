//! `score` and `score --truth`.

use super::*;

const SCORE_CHATS: &str = "score chats.jsonl --twins scores.toml";

/// Writes a conversation for each pair of a reply and the value of `field`. The judge passes a reply that is `polite`.
fn create_chat_project(field: &str, chats: &[(&str, Value)]) -> TestProject {
    let scores = "[scores.solved]\njudge = \"Is it solved?\"\nmodel = \"lab/large\"\n";
    let project = create_project(0, scores, |request| match find_tagged_text(request, "work").unwrap() {
        work if work.contains("garbled") => MockResponse::from_text("I cannot tell."),
        work => MockResponse::from_text(format!(
            "Done {{x}}. {{'reason': 'A guess.', 'score': {}}}",
            work.contains("polite")
        )),
    });
    let format_chat = |(index, (reply, label)): (usize, &(&str, Value))| {
        let messages = json!([{"role": "user", "content": "Help."}, {"role": "assistant", "content": reply}]);
        format!("{}\n", json!({"id": format!("chat{index}"), "messages": messages, field: label}))
    };
    project.write_file("chats.jsonl", &chats.iter().enumerate().map(format_chat).collect::<String>());
    project
}

#[test]
fn agreement_matches_the_confusion_matrix_and_survives_a_resume() {
    let chats = [
        vec![("polite", json!(1.0)); 4],
        vec![("rude", json!(true))],
        vec![("polite", json!("no")); 2],
        vec![("rude", json!(0)); 3],
        vec![("polite", Value::Null), ("garbled", json!(1))],
    ];
    let project = create_chat_project("reward", &chats.concat());
    // Only the judge needs a model.
    project.run_shell("sed -i 1d forkcast.toml");
    let line = format!("{SCORE_CHATS} --truth reward");
    let invariants = InvariantChecker::capture_baseline(&project);
    project.run_json(&format!("{line} --budget-turns 5"), 3);
    let result = project.run_json("resume --budget-turns 99", 0);
    invariants.assert_invariants(&result, &line);
    assert_eq!(project.server.get_stats().requests, 11 + 3);

    let agreement = &result["agreement"];
    let fields = ["accuracy", "kappa", "true_positive_rate", "true_negative_rate"];
    assert_eq!(fields.map(|field| agreement[field].as_f64().unwrap()), [0.7, 0.4, 0.8, 0.6]);
    assert_eq!(["run_count", "unlabelled_count", "unscored_count"].map(|field| agreement[field].clone()), [10, 1, 1]);
    assert_eq!(agreement["disagreements"].as_array().unwrap().len(), 3);
    let first =
        json!({"run": "recorded-4", "id": "chat4", "case": "chat4", "score": 0.0, "label": 1.0, "reason": "A guess."});
    assert_eq!(agreement["disagreements"][0], first);
    project.run_cli("report").assert_output_contains(&["on 7 of 10 conversations", "kappa 0.40", "chat5", "A guess."]);
}

#[test]
fn conflicting_labels_in_the_rows_of_a_conversation_are_refused() {
    let project = create_chat_project("reward", &[]);
    let rows = "conversation_id,role,content,reward\na,user,Help.,\na,assistant,polite,1\nb,user,Help.,0\n";
    let line = "score chats.csv --twins scores.toml --truth reward";
    project.write_file("chats.csv", &format!("{rows}b,assistant,rude,1\n"));
    let output = project.run_cli(line).assert_exit_code(2);
    output.assert_output_contains(&["conversation `b` have the conflicting labels `0` and `1`"]);
    assert!(project.server.get_requests().is_empty());
    project.write_file("chats.csv", &format!("{rows}b,assistant,rude,0.0\n"));
    assert_eq!(project.run_json(line, 0)["agreement"]["run_count"], 2);
}

#[test]
fn the_label_never_reaches_the_judge() {
    for field in ["reward", "expected", "persona"] {
        let project = create_chat_project(field, &[("polite", json!(1)), ("polite", json!(0))]);
        project.append_file("scores.toml", "range = [1, 5]\n");
        assert_eq!(project.run_json(&format!("{SCORE_CHATS} --truth {field}"), 0)["agreement"]["accuracy"], 0.5);
        let requests = project.server.get_requests();
        assert_eq!(requests[0].parse_body(), requests[1].parse_body(), "{field}");
    }
}

#[test]
fn a_label_inside_expected_is_refused_until_import_excludes_it() {
    let chats = [true, false].map(|is_solved| ("polite", json!({"answer": "REFERENCE", "is_solved": is_solved})));
    let project = create_chat_project("expected", &chats);
    let line = format!("{SCORE_CHATS} --truth expected.is_solved");
    project.run_cli(&line).assert_exit_code(2).assert_output_contains(&["inside each conversation's `expected`"]);
    project.append_file("scores.toml", "[import]\nexpected = \"expected.answer\"\n");
    assert_eq!(project.run_json(&line, 0)["agreement"]["accuracy"], 0.5);
    let requests = project.server.get_requests();
    assert_eq!(requests[0].parse_body(), requests[1].parse_body());
    assert_eq!(find_tagged_text(&requests[0], "reference_answer"), Some("REFERENCE"));
}

#[test]
fn unusable_labels_and_scores_are_refused_before_any_call() {
    let project = create_chat_project("reward", &[("polite", json!(0.5)), ("rude", json!("maybe"))]);
    project
        .write_file("pairwise.toml", "[scores.wins]\njudge = \"Which?\"\npairwise = true\n")
        .write_file("none.toml", "");
    project.run_cli("validate --strict scores.toml").assert_exit_code(0);
    project.run_cli("validate none.toml").assert_exit_code(2);
    for (flags, message) in [
        ("--twins scores.toml --truth rewards", "no conversation has the field `rewards`"),
        ("--twins scores.toml --truth reward", "conversation `chat1`, the label `maybe`"),
        ("--twins none.toml", "has no scores"),
        ("--twins pairwise.toml", "no other twin"),
    ] {
        project.run_cli(&format!("score chats.jsonl {flags}")).assert_exit_code(2).assert_output_contains(&[message]);
    }
    assert_eq!(project.server.get_stats().requests, 0);
    let result = project.run_json(&format!("{SCORE_CHATS} --min solved=0.6"), 1);
    assert_eq!(json!([result["twins"][0]["scores"][0]["mean"], result["agreement"]]), json!([0.5, null]));
}
