//! A score's command is not affected by what an earlier command cached from another version of the files.

use super::*;

#[test]
fn rounds_do_not_affect_the_final_score() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_tool_call("shell", json!({"command": "echo 'TOTAL = 41' > calc.py"})),
        5 => MockResponse::from_tool_call("shell", json!({"command": "echo 'TOTAL = 42' > calc.py"})),
        message_count => MockResponse::from_text(format!("Done after {message_count} messages.")),
    });
    let scores = r#"
        [scores]
        bytecode.command = "python3 -c 'import calc; print(int(calc.TOTAL == 42))'"
        build.command = "cp -n calc.py calc.cache; grep -q 42 calc.cache"
    "#;
    project
        .write_pipeline(&format!(
            "graph [mode=free_flow]; {ONE_NODE}; check [type=critic, tool_command=\"grep -q 42 calc.py\"]; \
             check -> code [feedback=true]"
        ))
        .write_file(".gitignore", "__pycache__\n*.cache\n")
        .write_file("cases.jsonl", "{}\n")
        .write_file("twins.toml", &["[twins.only]\n", scores].concat());
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(get_scores(&result), json!([{"bytecode": 1.0, "build": 1.0}]));
    let rounds = &result["runs"][0]["rounds"];
    assert_eq!([&rounds[0]["scores"]["bytecode"], &rounds[1]["scores"]["bytecode"]], [0.0, 1.0]);
}

#[test]
fn protected_file_of_the_same_size_invalidates_bytecode() {
    let scores = r#"
        [scores]
        before.command = "python3 -c 'import limits; print(limits.VALUE)' # before"
        protected = { command = "python3 -c 'import limits; print(limits.VALUE)'", protect = ["limits.py"] }
        after.command = "python3 -c 'import limits; print(limits.VALUE)' # after"
    "#;
    let project = create_project(scores, "true", "echo 'VALUE = 1' > limits.py");
    project.write_file("limits.py", "VALUE = 0\n");
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(get_scores(&result)[1], json!({"before": 1.0, "protected": 0.0, "after": 1.0}));
}
