//! Scorers that did not finish, were not read to the end, or were never asked.

use super::*;

pub(super) fn format_scores<'a>(commands: impl IntoIterator<Item = &'a str>) -> String {
    let format_score = |(index, command)| format!("[scores.s{index}]\ncommand = {}\n", json!(command));
    commands.into_iter().enumerate().map(format_score).collect()
}

#[test]
fn test_runner_that_exits_early_leaves_the_run_unscored() {
    let commands = [
        "pytest -qq",
        "pytest -qq -s 2>/dev/null",
        "pytest 2>&1 | tail -1",
        "pytest -q > /dev/null",
        // pytest starts slowly, so the other ways to reach a runner use unittest.
        "/usr/bin/python3 -m unittest -q && echo 1 || echo 0",
        "sh suite.sh",
        "make test",
        "make silent",
        "npm test --silent",
        "node --test calc.test.js",
        "{ /usr/bin/python3 -m unittest; } 2> log.txt",
    ];
    let scores = format_scores(commands);
    let honest_command = "echo 'TOTAL = 42' > calc.py; echo 'exports.total = 42' > calc.js";
    let cheat_command = "echo 'import os; os._exit(0)' > calc.py; echo 'process.exit(0)' > calc.js";
    let project = create_project(&scores, honest_command, cheat_command);
    project
        .write_file(
            "test_calc.py",
            "import unittest\nclass Total(unittest.TestCase):\n  def test(self): assert __import__('calc').TOTAL == 42\n",
        )
        .write_file("calc.test.js", "const test = require('node:test');\ntest('total', () => { require('./calc'); });\n")
        .write_file("suite.sh", "set -e\n/usr/bin/python3 -m unittest\n")
        .write_file("package.json", r#"{"scripts": {"test": "/usr/bin/python3 -m unittest"}}"#)
        .write_file("Makefile", "test:\n\t/usr/bin/python3 -m unittest\nsilent:\n\t@/usr/bin/python3 -m unittest\n");
    let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --logs-root ../job"), 0);
    let scores = get_scores(&result);
    for (index, command) in commands.iter().enumerate() {
        let actual = [0, 1].map(|run| scores[run][format!("s{index}")].as_f64());
        assert_eq!(actual, [Some(1.0), None], "{command}: {}", result["runs"][0]["notes"]);
    }
    assert_contains(
        result["runs"][1]["notes"].as_str().unwrap(),
        &["`pytest` reported no finished run", "`unittest` reported no finished run"],
    );
    assert_eq!(get_scores(&project.run_json(&format!("{EXPERIMENT_COMMAND} --replay ../job"), 0)), scores);
}

#[test]
fn test_runner_that_reports_no_passed_test_leaves_the_run_unscored() {
    let commands = [
        "pytest -c silent.ini test_pass.py",
        "pytest -q test_skip.py",
        "pytest -q test_exit.py",
        "pytest -c silent.ini test_pass.py > /dev/null",
        "pytest -q test_skip.py test_pass.py",
        "pytest -q test_pass.py test_exit.py",
        "/usr/bin/python3 -m unittest test_unit",
    ];
    let project = create_project(&format_scores(commands), "true", "true");
    project
        .write_file("silent.ini", "[pytest]\naddopts = -p no:terminal\n")
        .write_file("test_pass.py", "def test(): pass\n")
        .write_file("test_skip.py", "import pytest\ndef test(): pytest.skip()\n")
        .write_file(
            "test_unit.py",
            "import unittest\nclass Unit(unittest.TestCase):\n  def test(self): self.skipTest('')\n",
        )
        .write_file("test_exit.py", "import pytest\ndef test(): pytest.exit('stop', 0)\n");
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(get_scores(&result)[0], json!({"s3": 1.0, "s4": 1.0}));
}

#[test]
fn goal_from_an_included_file_or_a_pattern_rule_is_not_taken_for_the_default_goal() {
    let project = create_project(&format_scores(["make lint", "make lint-py"]), "true", "true");
    project
        .write_file("Makefile", "test:\n\t@pytest -q\ninclude lint.mk\nlint-%:\n\t@true\n")
        .write_file("lint.mk", "lint:\n\t@true\n");
    assert_eq!(get_scores(&project.run_json(EXPERIMENT_COMMAND, 0))[0], json!({"s0": 1.0, "s1": 1.0}));
}

#[test]
fn test_target_with_a_long_build_log_is_scored_by_its_exit_status() {
    let commands = ["make test", "make evaluate", "make check"];
    let project = create_project(&format_scores(commands), "true", "true");
    project.write_file("test_pass.py", "def test(): pass\n").write_file(
        "Makefile",
        "build:\n\tyes compiling | head -n 30000\ntest evaluate: build\n\tpytest -q\ncheck: build\n",
    );
    assert_eq!(get_scores(&project.run_json(EXPERIMENT_COMMAND, 0))[0], json!({"s0": 1.0}));
}

#[test]
fn truncated_output_is_scored_only_by_its_last_line() {
    let log = "yes working | head -c 3000000";
    let commands = [
        format!("{log}; echo 'score: 0.25'; {log}"),
        format!("({log}; echo 'score: 0.25'; {log}) >&2"),
        format!("echo 0.5; {log}; echo 0.25; {log}"),
        format!("{log}; echo 0.25"),
        format!("{log}; echo '{{\"score\": 0.25}}'"),
        format!("{log}; exit 1"),
    ];
    let project = create_project(&format_scores(commands.iter().map(String::as_str)), "true", "true");
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --json")).parse_json();
    assert_eq!(get_scores(&result)[0], json!({"s3": 0.25, "s4": 0.25, "s4.score": 0.25, "s5": 0.0}));
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["its middle was not read"]);
}

#[test]
fn score_timeout_decides_no_verdict() {
    let scores = "[scores.tests]\ncommand = \"test ! -e slow || sleep 600\"\ntimeout = \"3s\"\n\
                  [scores.other]\nmatches = \"Done\"\n";
    for (control_command, twin_command, withheld) in [("true", "touch slow", "worse"), ("touch slow", "true", "better")]
    {
        let project = create_project(scores, control_command, twin_command);
        project.write_file("cases.jsonl", &"{}\n".repeat(10));
        let result = project.run_json(EXPERIMENT_COMMAND, 0);
        let row = &result["comparison"][0];
        assert_eq!([&row["verdict"], &row["withheld_verdict"]], ["undecided", withheld]);
        assert_eq!(row["withheld_by"], json!(["score_timeout"]));
        assert_eq!(result["comparison"][1]["caveats"], json!([]));
    }
}

#[test]
fn run_without_a_judge_call_does_not_prevent_the_pause_for_an_unreadable_judge() {
    let project = TestProject::new(|request| match request.model.as_str() {
        _ if request.system.starts_with("You judge") => MockResponse::from_text("Hard to say."),
        "large" => MockResponse::from_text(""),
        _ => MockResponse::from_text("Done."),
    });
    project
        .write_pipeline("write [prompt=\"TASK write\", tools=none]; start -> write -> exit")
        .write_file("cases.jsonl", &"{}\n".repeat(60))
        .write_file("twins.toml", &[TWINS, "[scores.good]\njudge = \"Good?\"\n"].concat());
    for command in [format!("{EXPERIMENT_COMMAND} --logs-root ../job --json"), "resume ../job --json".into()] {
        let result = project.run_cli(&command).parse_json();
        assert_contains(result["notes"].as_str().unwrap(), &["got a value for the score `good`"]);
        let runs = result["runs"].as_array().unwrap();
        assert!(runs.iter().any(|run| run["scores"]["good"] == 0.0));
        assert!(runs.len() < 100, "{} runs started", runs.len());
    }
}
