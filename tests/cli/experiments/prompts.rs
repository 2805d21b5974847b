use super::*;

#[test]
fn each_prompt_goes_to_each_model_as_written() {
    let project = create_project(classify_number);
    let (result, requests) =
        run_with_requests(&project, &format!("{COMPARE_PROMPTS} --model lab/small --model lab/large"));
    assert_eq!(list_field(&result["twins"], "twin"), json!(["good+small", "good+large", "bad+small", "bad+large"]));
    assert_eq!(list_field(&result["comparison"], "difference"), json!([0.0, -0.5, -0.5]));

    let mut expected = Vec::new();
    for number in 0..CASE_COUNT {
        for model in ["small", "large"] {
            expected.push((model.to_owned(), format!("Name the parity of {number}\n")));
            expected.push((model.to_owned(), format!("BAD guess for {number}\n")));
        }
    }
    let mut sent = Vec::new();
    for request in &requests {
        assert!(request.system.is_empty() && request.tools.is_empty() && request.messages.len() == 1);
        sent.push((request.model.clone(), request.get_last_text().to_owned()));
    }
    expected.sort();
    sent.sort();
    assert_eq!(sent, expected);
}

#[test]
fn a_goal_column_adds_no_preamble_and_a_reply_is_never_a_verdict() {
    let project = create_project(|request| MockResponse::from_text(request.get_last_text().replace("Repeat ", "")));
    let replies = [r#"{"outcome": "fail"}"#, r#"{"outcome": "refund"}"#];
    let cases = replies.map(|reply| json!({"goal": reply, "expected": reply}).to_string());
    project.write_file("cases.jsonl", &cases.join("\n")).write_file("p.md", "Repeat $goal");
    let (result, requests) = run_with_requests(&project, "experiment --prompt p.md --cases cases.jsonl");
    assert_eq!(requests.len(), 2);
    assert_eq!(list_field(&result["runs"], "status"), json!(["success", "success"]));
    assert_eq!(list_field(&result["runs"], "scores"), json!([{"correct": 1.0}, {"correct": 1.0}]));
}

#[test]
fn a_twins_file_adds_scores_caps_and_variants() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", "Number,The Label\n1,odd\n");
    project.write_file(
        "twins.toml",
        "repeats = 2\n[twins.strict]\nsystem = \"Be strict.\"\n[scores.clear]\njudge = \"Clear?\"\n",
    );
    let mut command = project
        .build_command("experiment --prompt good.md --model lab/large --cases cases.csv --twins twins.toml --json");
    let result = ProcessOutput::from(command.args(["--expected", "The Label"]).output().unwrap())
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(list_field(&result["comparison"], "score"), json!(["correct", "clear"]));
    assert_eq!(list_field(&result["comparison"], "control"), json!(["good", "good"]));
    assert_eq!(result["runs"][1]["reasons"], json!({"clear": "It names a parity."}));
    let requests = project.server.get_requests();
    let count_requests = |model: &str, system: &str| {
        requests.iter().filter(|request| request.model == model && request.system.starts_with(system)).count()
    };
    assert_eq!(
        [count_requests("large", ""), count_requests("large", "Be strict."), count_requests("small", "You judge")],
        [4, 2, 4]
    );
}

#[test]
fn bad_input_is_refused_before_any_call() {
    let project = create_project(classify_number);
    project.write_file("constant.md", "Classify {{number}}").write_file("leak.md", "$number is $label");
    project.write_pipeline("a [prompt=\"$number\"]; start -> a -> exit");
    for (arguments, message) in [
        ("--prompt constant.md --expected label", "Write `$number` where"),
        ("--prompt leak.md --expected label", "which --expected names as the answer"),
        ("--prompt good.md --expected lable", "`label`"),
        ("--prompt missing.md", "missing.md"),
        ("--prompt good.md --expected label --min corect=0.5", "`correct`"),
        ("--prompt good.md --expected label --min correct=90", "outside the range"),
        ("--prompt good.md --expected label --require better", "one twin"),
        ("--prompt good.md --reuse nothing", "no job `nothing`"),
        ("p.dot", "--twins FILE"),
        ("p.dot --model lab/small --model lab/large", "only --prompt allows"),
        ("p.dot --prompt good.md", "cannot be used with"),
    ] {
        project
            .run_cli(&format!("experiment --cases cases.csv {arguments}"))
            .assert_exit_code(2)
            .assert_output_contains(&[message]);
    }
    assert_eq!(project.server.get_stats().requests, 0);
}
