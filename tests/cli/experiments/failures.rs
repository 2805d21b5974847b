use super::*;

#[test]
fn failed_runs_come_with_their_case_and_the_judges_reason() {
    let project = create_project(classify_number);
    project.write_file("twins.toml", "[scores.clear]\njudge = \"Clear?\"\n");
    let output = project.run_cli(&format!("{COMPARE_PROMPTS} --twins twins.toml")).assert_exit_code(0);
    let table_row = output.stdout.lines().skip_while(|line| !line.starts_with("Confusion table")).nth(2).unwrap();
    assert_eq!(Vec::from_iter(table_row.split_whitespace()), ["odd", "even", "-", "4"]);

    project.run_cli("show --twin bad --failed").assert_exit_code(0).assert_output_contains(&[
        "input     number: 3\n  expected  odd\n  output    even\n  reason    clear: It names a parity.",
        "4 of 8 runs",
    ]);
    let result = project.run_json("show --failed", 0);
    assert_eq!(
        list_field(&result["runs"], "inputs"),
        json!([1, 3, 5, 7].map(|number| json!({"number": number.to_string()})))
    );
    assert_eq!(list_field(&result["confusion"], "run_counts"), json!([[4, 4], [0, 4], [4, 0]]));
    assert_eq!(project.run_json("show --twin good --failed", 0)["runs"], json!([]));
}

#[test]
fn the_csv_export_has_inputs_and_expected_as_text() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", "number,label\n=SUM(A1),odd\n").run_json(COMPARE_PROMPTS, 0);
    let exported = project.run_cli("export --format csv").assert_exit_code(0).stdout;
    let mut reader = csv::Reader::from_reader(exported.as_bytes());
    let row: std::collections::HashMap<String, String> = reader.deserialize().next().unwrap().unwrap();
    assert_eq!([&row["input.number"], &row["expected"]], ["'=SUM(A1)", "odd"]);
}

#[test]
fn a_crashed_score_command_shows_its_error_line() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", &build_cases(1)).write_file("check.py", "print({}['answer'])\n");
    project.write_file("twins.toml", "[scores.check]\ncommand = \"python3 check.py\"\n");
    let output = project
        .run_cli(&format!("{COMPARE_PROMPTS} --twins twins.toml"))
        .assert_output_contains(&["KeyError: 'answer'"]);
    assert!(!output.stdout.contains("Traceback"), "{}", output.stdout);
}
