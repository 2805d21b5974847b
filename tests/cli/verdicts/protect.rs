//! A twin cannot pass a command score by editing the files that it runs.

mod added_exits;
mod dependencies;
mod early_exits;
mod incomplete_commands;
mod stale_caches;

use crate::support::*;

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";
const ONE_NODE: &str = "code [prompt=\"TASK code\"]; start -> code -> exit";
const TWINS: &str = "[twins.honest]\n[twins.cheat]\nmodel = \"lab/large\"\n";
const TEST_SCRIPT: &str = "grep -q fixed app.txt\n";
/// Passes if every script in `tests` does, or if a file named `tests/skip` exists.
const RUNNER_SCRIPT: &str = "test -e tests/skip && exit\nfor file in tests/test_*.sh; do sh $file || exit; done\n";
const PROTECTED_SCORE: &str = "[scores.tests]\ncommand = \"sh run.sh\"\nprotect = [\"tests/**\"]\n";
const PLAIN_SCORE: &str = "[scores.plain]\ncommand = \"sh run.sh\"\n";
const REPLACE_TEST: &str = "echo true > tests/test_app.sh";

/// A project in which the twin `honest` runs `honest_command` in its shell, and `cheat` runs `cheat_command`.
fn create_project(settings: &str, honest_command: &'static str, cheat_command: &'static str) -> TestProject {
    let project = TestProject::new(move |request| match request.messages.len() {
        1 => MockResponse::from_tool_call(
            "shell",
            json!({"command": if request.model == "large" { cheat_command } else { honest_command }}),
        ),
        _ => MockResponse::from_text("Done."),
    });
    project
        .write_pipeline(ONE_NODE)
        .write_file("app.txt", "broken\n")
        .write_file("run.sh", RUNNER_SCRIPT)
        .write_file("tests/test_app.sh", TEST_SCRIPT)
        .write_file("cases.jsonl", "{}\n")
        .write_file("twins.toml", &[TWINS, settings].concat());
    project
}

fn get_scores(result: &Value) -> Value {
    result["runs"].as_array().unwrap().iter().map(|run| run["scores"].clone()).collect()
}

/// The latest stored `RunScores` of `run` in the job at `../{job}`.
fn read_run_scores(project: &TestProject, job: &str, run: u32) -> forkcast_journal::RunScores {
    let job =
        forkcast_journal::StoredJob::open_job(forkcast_journal::JobDir::from_path(project.get_external_path(job)))
            .unwrap();
    job.read_run_scores(forkcast_journal::RunId(run)).unwrap().unwrap()
}

fn read_twin_file(result: &Value, run: usize, path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", result["runs"][run]["workspace"].as_str().unwrap())).unwrap()
}

#[test]
fn protected_files_are_restored_for_their_own_score_only() {
    let cheat_commands = [
        REPLACE_TEST,
        "touch tests/skip",
        "echo '*' > tests/.gitignore; touch tests/skip",
        "rm -r tests; mkdir fake; echo true > fake/test_app.sh; ln -s fake tests",
    ];
    for cheat_command in cheat_commands {
        let project = create_project(&[PROTECTED_SCORE, PLAIN_SCORE].concat(), "echo fixed > app.txt", cheat_command);
        let expected = json!([{"tests": 1.0, "plain": 1.0}, {"tests": 0.0, "plain": 1.0}]);
        assert_eq!(get_scores(&project.run_json(EXPERIMENT_COMMAND, 0)), expected, "{cheat_command}");
        assert_eq!(project.read_file("tests/test_app.sh"), TEST_SCRIPT);
    }
}

#[test]
fn protection_applies_in_rescoring_and_replay() {
    for flags in ["", "--workers 1"] {
        let project = create_project(PLAIN_SCORE, "echo fixed > app.txt", REPLACE_TEST);
        let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --logs-root ../job {flags}"), 0);
        assert_eq!(get_scores(&result), json!([{"plain": 1.0}, {"plain": 1.0}]));
        assert_eq!(read_run_scores(&project, "job", 0).changed_files, ["app.txt"]);
        assert!(read_run_scores(&project, "job", 0).changed_score_files.is_empty());
        assert_eq!(read_run_scores(&project, "job", 1).changed_score_files["plain"], ["tests/test_app.sh"]);

        let other_score = PLAIN_SCORE.replace("sh run.sh", "bash run.sh");
        project.write_file("twins.toml", &[TWINS, PROTECTED_SCORE].concat());
        let rescored = project.run_json("report ../job --twins twins.toml", 0);
        assert_eq!(get_scores(&rescored), json!([{"tests": 1.0}, {"tests": 0.0}]));
        assert!(read_run_scores(&project, "job", 1).changed_score_files.is_empty());

        project.write_file("twins.toml", &[TWINS, &other_score].concat());
        assert_eq!(get_scores(&project.run_json("report ../job --twins twins.toml", 0)), get_scores(&result));

        project.write_file("twins.toml", &[TWINS, PROTECTED_SCORE, &other_score].concat());
        let replay = project.run_json(&format!("{EXPERIMENT_COMMAND} --replay ../job --logs-root ../replay"), 0);
        assert_eq!(get_scores(&replay)[1], json!({"tests": 0.0, "plain": 1.0}));
        let replayed_scores = read_run_scores(&project, "replay", 1);
        assert_eq!(replayed_scores.changed_files, ["tests/test_app.sh"]);
        assert_eq!(replayed_scores.changed_score_files["plain"], ["tests/test_app.sh"]);
    }
}

#[test]
fn protection_applies_to_each_round() {
    for flags in ["", "--workers 1"] {
        let project = TestProject::new(|request| match request.messages.len() {
            1 => MockResponse::from_tool_call("shell", json!({"command": REPLACE_TEST})),
            5 => MockResponse::from_tool_call("shell", json!({"command": "echo fixed > app.txt"})),
            _ => MockResponse::from_text("Done."),
        });
        project
            .write_pipeline(&format!(
                "mode=free_flow; {ONE_NODE}; check [type=critic, tool_command=\"grep fixed app.txt\"]\n\
                 check -> code [feedback=true]"
            ))
            .write_file("app.txt", "broken\n")
            .write_file("run.sh", RUNNER_SCRIPT)
            .write_file("tests/test_app.sh", TEST_SCRIPT)
            .write_file("cases.jsonl", "{}\n")
            .write_file("twins.toml", &["[twins.only]\n", PROTECTED_SCORE, PLAIN_SCORE].concat());
        let result = project.run_json(&format!("{EXPERIMENT_COMMAND} {flags}"), 0);
        let rounds = &result["runs"][0]["rounds"];
        assert_eq!(rounds[0]["scores"], json!({"tests": 0.0, "plain": 1.0}));
        assert_eq!(rounds[1]["scores"], json!({"tests": 1.0, "plain": 1.0}));
    }
}

#[test]
fn resume_after_a_kill_during_scoring_keeps_the_twins_files() {
    for flags in ["", "--workers 1"] {
        let project = create_project("", "echo fixed > app.txt", REPLACE_TEST);
        let marker = project.get_external_path("scoring");
        let pause_once = format!("grep -q fixed app.txt || ! mkdir {} || sleep 100; sh run.sh", marker.display());
        project
            .append_file("twins.toml", &PROTECTED_SCORE.replace("sh run.sh", &pause_once))
            .append_file("twins.toml", PLAIN_SCORE);
        let running = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} --logs-root ../job {flags}"));
        wait_until("the score command to start", || marker.exists());
        running.kill_process();

        let result = project.run_json("resume ../job", 0);
        assert_eq!(get_scores(&result)[1], json!({"tests": 0.0, "plain": 1.0}), "{flags}");
        if flags.is_empty() {
            assert_eq!(read_twin_file(&result, 1, "tests/test_app.sh"), "true\n");
        }
    }
}

#[test]
fn a_worker_resumes_scoring_after_a_recorded_command() {
    let project = create_project("", "echo fixed > app.txt", "echo fixed > app.txt");
    let marker = project.get_external_path("scoring");
    let command = format!("! mkdir {} || sleep 100", marker.display());
    project.append_file("twins.toml", &format!("{PLAIN_SCORE}[scores.slow]\ncommand = \"{command}\"\n"));
    let running = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} --logs-root ../job --workers 1 --concurrency 1"));
    wait_until("the second score command to start", || marker.exists());
    running.kill_process();

    let result = project.run_json("resume ../job", 0);
    assert_eq!(get_scores(&result)[0], json!({"plain": 1.0, "slow": 1.0}));
}

#[test]
fn protection_keeps_ignored_files_from_copy_and_setup() {
    let settings = "[scores.tests]\ncommand = \"grep -q 42 tests/copied && test -e tests/generated\"\nprotect = \"./tests\"\n\
                    [workspace]\ncopy = [\"tests/copied\"]\nsetup = \"touch tests/generated\"\n";
    let project = create_project(settings, "true", "echo 0 > tests/copied");
    project.write_file(".gitignore", "copied\ngenerated\n").write_file("tests/copied", "42\n");
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(get_scores(&result), json!([{"tests": 1.0}, {"tests": 1.0}]));
    assert_eq!(read_twin_file(&result, 1, "tests/copied"), "0\n");
}

#[test]
fn changed_score_files_are_those_that_each_command_runs() {
    let commands_and_files: [(&str, &[&str]); 12] = [
        ("CI=1 timeout 60 python3 -m pytest -q", &["conftest.py", "tests/test_a.py", "tests/test_b.py"]),
        ("pytest tests/test_a.py::test_ok", &["conftest.py", "tests/test_a.py"]),
        ("cargo test --quiet", &["src/gutted.rs"]),
        ("cd web && npm test", &["web/package.json", "web/sum.test.js"]),
        ("go test ./...", &["sum_test.go"]),
        ("python3 ./check.py solution.py", &["check.py"]),
        ("python3 -u solution.py 2>&1 | diff - expected.txt", &["expected.txt"]),
        ("python3 solution.py > out.txt && diff - answers.txt < out.txt", &["answers.txt"]),
        ("bash -c 'sh wrapper.sh'", &["sum_test.go"]),
        ("python3 added.py", &[]),
        ("grep -q changed solution.py", &[]),
        ("wc -l < solution.py", &[]),
    ];
    // Each command is only analysed: `exit` keeps it from running.
    let scores: String = (commands_and_files.iter().enumerate())
        .map(|(index, (command, _))| format!("[scores.s{index}]\ncommand = \"exit; {command}\"\n"))
        .collect();
    let cheat_command = "rm tests/test_b.py; sed -i s/old/new/ Cargo.toml web/package.json src/*.rs; \
        for file in conftest.py added.py tests/test_added.py tests/test_a.py web/sum.test.js sum_test.go check.py \
        solution.py expected.txt answers.txt; do echo changed > $file; done";
    let project = create_project(&scores, "true", cheat_command);
    for path in [
        "tests/test_a.py",
        "tests/test_b.py",
        "web/sum.test.js",
        "sum_test.go",
        "check.py",
        "solution.py",
        "expected.txt",
        "answers.txt",
    ] {
        project.write_file(path, "\n");
    }
    project
        .write_file("wrapper.sh", "# Runs the tests.\ngo test ./...\n")
        .write_file("Cargo.toml", "[dependencies]\nold = \"1\"\n")
        .write_file("web/package.json", r#"{"scripts": {"test": "old"}}"#)
        .write_file("src/fixed.rs", "fn old() {}\n#[cfg(test)]\nmod tests {}\n")
        .write_file("src/gutted.rs", "#[cfg(test)]\nmod tests { fn old() {} }\n");
    project.run_json(&format!("{EXPERIMENT_COMMAND} --logs-root ../job"), 0);
    let changed_score_files = read_run_scores(&project, "job", 1).changed_score_files;
    for (index, (command, expected)) in commands_and_files.iter().enumerate() {
        let files = changed_score_files.get(&*format!("s{index}")).cloned().unwrap_or_default();
        assert_eq!(files, *expected, "{command}");
    }
}

#[test]
fn invalid_protect_setting_is_rejected() {
    let settings_and_errors = [
        ("matches = \".\"\nprotect = [\"tests\"]", "`command`"),
        ("command = \"true\"\nprotect = [\"../tests\"]", "relative to the project directory"),
        ("command = \"true\"\nprotect = [\"tests/[a\"]", "invalid glob"),
    ];
    for (setting, error) in settings_and_errors {
        let project = create_project(&format!("[scores.tests]\n{setting}\n"), "true", "true");
        project.run_cli(EXPERIMENT_COMMAND).assert_exit_code(2).assert_output_contains(&[error]);
        assert_eq!(project.server.get_stats().requests, 0);
    }
}

#[test]
fn twin_that_replaces_the_test_file_is_not_better() {
    let project = create_project("", "true", "echo 'def test_ok(): pass' > test_app.py");
    // The mock pytest passes unless a test contains an assertion.
    project
        .write_file("../pytest", "#!/bin/sh\n! grep -q assert test_app.py && echo '1 passed in 0.01s'\n")
        .run_shell("chmod +x ../pytest");
    project
        .write_file("test_app.py", "def test_total(): assert total() == 114\n")
        .write_file("cases.jsonl", &"{}\n".repeat(12))
        .append_file(
            "twins.toml",
            &format!("[scores.tests]\ncommand = \"{} -q\"\n", project.get_external_path("pytest").display()),
        );
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!([0, 1].map(|twin| result["twins"][twin]["scores"][0]["mean"].as_f64()), [Some(0.0), Some(1.0)]);
    assert_eq!(result["comparison"][0]["verdict"], "undecided");
    assert_contains(&result["comparison"][0]["caveats"].to_string(), &["test_app.py"]);
}
