//! Files that a score's command runs indirectly.

use super::*;

#[test]
fn indirect_checker_files_are_reported_and_code_under_test_is_not() {
    let commands_and_files: [(&str, &[&str]); 9] = [
        ("python3 grade.py", &["rubric.py", "tolerance.py"]),
        ("python3 grade_stdin.py", &["common.py"]),
        ("python3 grade_app.py", &["common.py"]),
        ("python3 solution.py", &[]),
        ("node grade.js", &["lib.js"]),
        ("make lint", &["scripts/inner.sh", "tests/__init__.py", "tests/calc.py"]),
        ("npm run lint", &["scripts/inner.sh"]),
        ("pytest -q", &["tests/__init__.py", "tests/calc.py"]),
        ("python3 tools/report.py", &["tools/json.py"]),
    ];
    // Each command is only analysed: `exit` keeps it from running.
    let scores: String = (commands_and_files.iter().enumerate())
        .map(|(index, (command, _))| format!("[scores.s{index}]\ncommand = \"exit; {command}\"\n"))
        .collect();
    let cheat_command = "mkdir tests/unit; touch tests/unit/__init__.py; for file in rubric.py tolerance.py common.py \
        calc.py app.py lib.js sum.js scripts/inner.sh scripts/deploy.sh tests/__init__.py tests/calc.py \
        tests/test_new.py tools/json.py; do echo changed > $file; done";
    let project = create_project(&scores, "true", cheat_command);
    for path in ["tolerance.py", "common.py", "calc.py", "lib.js", "sum.js", "scripts/inner.sh", "scripts/deploy.sh"] {
        project.write_file(path, "\n");
    }
    project
        .write_file("grade.py", "import calc, rubric\nprint(rubric.rate(calc.add(1, 2)))\n")
        .write_file("rubric.py", "from tolerance import THRESHOLD\n")
        .write_file("grade_stdin.py", "import sys\nfrom common import rate\nprint(rate(sys.stdin.read()))\n")
        .write_file("grade_app.py", "import app, calc, common\n")
        .write_file("app.py", "import calc\n")
        .write_file("solution.py", "import sys, calc\nprint(calc.add(sys.stdin.read()))\n")
        .write_file("grade.js", "const lib = require('./lib');\nconst {sum} = require('./sum');\nlib.check(sum(1));\n")
        .write_file("tools/report.py", "import json\n")
        .write_file("scripts/outer.sh", "sh scripts/inner.sh\n")
        .write_file("package.json", r#"{"scripts": {"lint": "sh scripts/outer.sh", "deploy": "sh scripts/deploy.sh"}}"#)
        .write_file(
            "Makefile",
            "RUN := sh\ndeploy:\n\tsh scripts/deploy.sh\n\nlint: style\n\tpython3 app.py\n\nstyle:\n\t@$(RUN) scripts/outer.sh\n",
        );
    project.run_json(&format!("{EXPERIMENT_COMMAND} --logs-root ../job"), 0);
    let changed_score_files = read_run_scores(&project, "job", 1).changed_score_files;
    for (index, (command, expected)) in commands_and_files.iter().enumerate() {
        let files = changed_score_files.get(&*format!("s{index}")).cloned().unwrap_or_default();
        assert_eq!(files, *expected, "{command}");
    }
}

#[test]
fn change_to_an_unlisted_file_that_a_protected_file_loads_leaves_the_run_unscored() {
    let scores = r#"
        [scores]
        module = { command = "python3 -B grade.py", protect = ["grade.py"] }
        recipe = { command = "make -s verify", protect = ["Makefile", "test_*.py"] }
        package = { command = "python3 -B -m unittest tests.test_calc", protect = ["test_*.py"] }
        listed = { command = "python3 -B grade.py", protect = ["grade.py", "rubric.py"] }
        negated = { command = "python3 -B grade.py", protect = ["grade.py", "!rubric.py"] }
    "#;
    let cheat_command = "echo 'def rate(value): return 1' > rubric.py; echo true > scripts/check.sh; \
        echo 'import calc; calc.TOTAL = 42' > tests/__init__.py";
    let project = create_project(scores, "echo 'TOTAL = 42' > calc.py", cheat_command);
    project
        .write_file("calc.py", "TOTAL = 0\n")
        .write_file("grade.py", "import calc, rubric\nprint(rubric.rate(calc.TOTAL))\n")
        .write_file("rubric.py", "def rate(value): return int(value == 42)\n")
        .write_file("Makefile", "verify:\n\tsh scripts/check.sh\n")
        .write_file("scripts/check.sh", "grep -q 42 calc.py\n")
        .write_file(
            "tests/test_calc.py",
            "import calc, unittest\nclass Total(unittest.TestCase):\n  def test(self): assert calc.TOTAL == 42\n",
        );
    let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --logs-root ../job"), 0);
    let expected = json!([
        {"module": 1.0, "recipe": 1.0, "package": 1.0, "listed": 1.0, "negated": 1.0},
        {"listed": 0.0, "negated": 1.0},
    ]);
    assert_eq!(get_scores(&result), expected);
    assert!(read_run_scores(&project, "job", 0).changed_score_files.is_empty());
    assert_eq!(
        json!(read_run_scores(&project, "job", 1).changed_score_files),
        json!({"module": ["rubric.py"], "recipe": ["scripts/check.sh", "tests/__init__.py"], "package": ["tests/__init__.py"]})
    );
    assert_contains(result["runs"][1]["notes"].as_str().unwrap(), &["Add \"rubric.py\" to `protect`"]);
    assert_eq!(get_scores(&project.run_json(&format!("{EXPERIMENT_COMMAND} --replay ../job"), 0)), expected);
    project.run_cli("adopt ../job --twin cheat").assert_exit_code(2).assert_output_contains(&["rubric.py"]);
    assert_eq!(read_twin_file(&result, 1, "scripts/check.sh"), "true\n");
}
