//! Detects a test runner that exited with status 0 before it finished, as when the code under test calls `os._exit(0)`.
//!
//! A reporter that is chosen in a configuration file also omits the summary, so such a run is unscored and not failed.

use std::{path::Path, sync::LazyLock};

use forkcast_graph::strip_ansi;
use forkcast_services::{CommandOutput, EffectContext, Interruption};
use regex::Regex;

use super::{
    ScoringInput,
    changes::{get_or_record_paths, read_files},
    command::is_truncated,
    command_line::{TestRunner, parse_targets},
    recipes::{list_recipe_commands, list_recipe_files},
    test_files::{compile_regex, is_shell_script},
};

/// Stored, and compared on replay.
const DESCRIPTION: &str = "list the unfinished test runners";

/// Shell syntax after which a command may be skipped, or its output may be redirected from another statement.
static OPAQUE_SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"(?m)<<|\bexec\s*[\d&]?>|(^|;)\s*([)}'"]|done|fi|esac)\s*([\d&]?>|\|[^|])|\)\s*([\d&]?>|\|[^|])"#)
});
static CONTROL_FLOW: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^(then|else|elif|case|for|while|until|function|exit)\b|\(\)|^\{"));
/// Pipeline stages and redirections that keep the whole output.
static LOSSLESS_OUTPUT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"2>&1|\|&?\s*(tee\b[^|>]*|cat\s*$)"));
/// Those that keep the end of stdout, which is where pytest prints its summary.
static STDOUT_END_OUTPUT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b2>>?\s*\S+|\|&?\s*tail\b[^|>]*"));
/// Options with which a runner runs no tests, or prints its results in another format.
static OTHER_OUTPUT_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"^(-[hVR]|--(help|version|co|collect-?only|fixtures.*|markers|cache-show|setup-.*|tap.*|json|list.*|",
        r"showConfig|clearCache|passWithNoTests|(test-)?reporters?(=.*)?)|(-p)?no:terminal)$"
    ))
});
/// With `-qq`, pytest's output ends with its progress line and has no summary.
static PYTEST_END: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?m)\b\d+ (passed|failed|skipped|xfailed|xpassed|deselected|errors?)\b.* in \d|\[100%\]|",
        r"^[.sxX]+( +\[[^%\]]*\])?\n|^-- Docs: |^TOTAL |^1\.\.\d"
    ))
});
static UNITTEST_END: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^Ran \d+ tests? in "));
/// Captures the counts of all tests and of skipped tests.
static UNITTEST_COUNTS: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^Ran (\d+) tests? in .*\s+OK(?: \(skipped=(\d+)\))?"));
/// `pytest.exit` ends the session, and the summary counts only the tests before it.
static PYTEST_INTERRUPTION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^!+ _pytest\.outcomes\.Exit\b"));
static JEST_END: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^Tests: +\d|^No tests found"));
static MOCHA_END: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"(?m)^ *\d+ passing\b|^# pass \d|"stats":|<testsuite"#));
static RSPEC_END: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\d+ examples?, "));
/// A summary of pytest, Jest or Mocha that counts no passed test.
static NO_PASSED_TEST: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?m)^[= ]*\d+ skipped\b.* in \d|^Tests: +(\d+ (skipped|todo), )+\d+ total|^ *0 passing\b")
});
static PASSED_TEST: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b[1-9]\d* pass(ed|ing)\b"));
static LIBTEST_START: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^running \d+ tests?$"));
/// `node --test` reports a file as one passed test if its process exits with status 0 and reports no test.
static NODE_FILE_RESULT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^(?:✔|ok \d+ -) (\S+\.[cm]?[jt]s)(?: \([\d.]+ms\))?$"));
static NODE_TEST_DECLARATION: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"(?ms)["']node:test["'].*^(await )?(test|it|describe|suite)\("#));

/// The name of a test runner that `command` started and that reported no finished run. `name` is the key of the command's
/// effect. The answer is recorded, because it depends on files and a replay has none.
pub(super) async fn find_unfinished_runner(
    scope: &EffectContext,
    subject: &ScoringInput,
    name: &str,
    command: &str,
    ran: &CommandOutput,
) -> Result<Option<String>, Interruption> {
    let output = strip_ansi(&format!("{}\n{}", ran.stdout, ran.stderr)).into_owned();
    let stdout = strip_ansi(&ran.stdout);
    let store = &scope.get_resources().store;
    let tree = subject.fork.workspace.as_ref().filter(|_| scope.get_resources().replayed.is_none());
    let mut runners = Vec::new();
    if let Some(tree) = tree.filter(|_| !is_truncated(&ran.stdout)) {
        let mut texts = vec![command.to_owned()];
        for statement in list_visible_statements(command, false) {
            let targets = parse_targets(&statement);
            let scripts = Vec::from_iter(targets.scripts.iter().map(|path| path.to_string_lossy().into_owned()));
            for (path, text) in scripts.iter().zip(read_files(store, tree, &scripts).await?) {
                texts.extend(is_shell_script(path, &text).then_some(text));
            }
            for runner in &targets.runners {
                texts.extend(list_echoed_commands(runner, &output));
                // Silent recipes are not echoed.
                let paths = list_recipe_files(runner).into_iter().map(|path| path.to_string_lossy().into_owned());
                let recipes = read_files(store, tree, &Vec::from_iter(paths)).await?;
                if let Some(text) = recipes.iter().find(|text| !text.is_empty() && !has_other_output(runner)) {
                    texts.extend(list_recipe_commands(runner, text));
                }
            }
        }
        runners.extend(texts.iter().filter_map(|text| find_missing_summary(text, &stdout, &output)));

        let directory = parse_targets(command).runners.pop().map(|runner| runner.directory).unwrap_or_default();
        let files = NODE_FILE_RESULT.captures_iter(&output).map(|captures| directory.join(&captures[1]));
        let files = Vec::from_iter(files.filter_map(|path| to_workspace_path(&path, &subject.workspace.root)));
        if read_files(store, tree, &files).await?.iter().any(|text| NODE_TEST_DECLARATION.is_match(text)) {
            runners.push("node --test".into());
        }
    }
    Ok(get_or_record_paths(scope, &format!("{name}.unfinished"), DESCRIPTION, Some(runners))?.into_iter().next())
}

/// Whether `output` has the final summary of a known test runner.
pub(super) fn has_test_summary(output: &CommandOutput) -> bool {
    let text = strip_ansi(&format!("{}\n{}", output.stdout, output.stderr)).into_owned();
    [&PYTEST_END, &UNITTEST_END, &JEST_END, &MOCHA_END].iter().any(|summary| summary.is_match(&text))
}

fn to_workspace_path(path: &Path, root: &Path) -> Option<String> {
    path.strip_prefix(root).unwrap_or(path).to_str().map(String::from)
}

/// The commands that `make` or a package manager printed before it ran them.
fn list_echoed_commands(runner: &TestRunner, output: &str) -> Vec<String> {
    let prefix = match runner.program.as_str() {
        "make" | "just" => "",
        "npm" | "pnpm" => "> ",
        "yarn" | "bun" => "$ ",
        _ => return Vec::new(),
    };
    let output = output.replace("\\\n", " ");
    output.lines().filter_map(|line| line.strip_prefix(prefix)).map(String::from).collect()
}

fn has_other_output(runner: &TestRunner) -> bool {
    runner.words.iter().any(|word| OTHER_OUTPUT_OPTION.is_match(word))
}

/// The first runner in the shell text `text` whose summary is not in the output, or counts no passed test.
fn find_missing_summary(text: &str, stdout: &str, output: &str) -> Option<String> {
    let list_runners = |allows_tail: bool| {
        let statements = list_visible_statements(text, allows_tail);
        let runners = statements.into_iter().flat_map(|statement| parse_targets(&statement).runners);
        runners.filter(|runner| !has_other_output(runner))
    };
    let is_pytest = |runner: &TestRunner| ["pytest", "py.test"].contains(&runner.program.as_str());
    let mut runners = list_runners(false).chain(list_runners(true).filter(is_pytest));
    let has_no_passed_test = NO_PASSED_TEST.is_match(output) && !PASSED_TEST.is_match(output);
    let has_only_skipped_tests =
        |counts: regex::Captures| counts[1] == *counts.get(2).map_or("0", |count| count.as_str());
    let is_unfinished = |runner: &TestRunner| match runner.program.as_str() {
        _ if has_no_passed_test => true,
        _ if is_pytest(runner) => !PYTEST_END.is_match(stdout) || PYTEST_INTERRUPTION.is_match(stdout),
        "unittest" => {
            !UNITTEST_END.is_match(output) || UNITTEST_COUNTS.captures_iter(output).any(has_only_skipped_tests)
        }
        "jest" => !JEST_END.is_match(output),
        "mocha" => !MOCHA_END.is_match(output),
        "rspec" => !RSPEC_END.is_match(output),
        // Each test binary prints its own summary.
        "cargo" => LIBTEST_START.find_iter(stdout).count() > stdout.matches("test result: ").count(),
        _ => false,
    };
    runners.find(is_unfinished).map(|runner| runner.program)
}

/// The statements of the shell text `text` that run unconditionally and whose output is captured. With `allows_tail`,
/// the end of stdout is enough.
fn list_visible_statements(text: &str, allows_tail: bool) -> Vec<String> {
    if OPAQUE_SYNTAX.is_match(text) {
        return Vec::new();
    }
    let text = text.replace("\\\n", " ").replace("&&", ";");
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut statements = Vec::new();
    for statement in lines.flat_map(|line| line.split(';')).map(str::trim) {
        if CONTROL_FLOW.is_match(statement) {
            break;
        }
        let statement = statement.split("||").next().unwrap_or(statement);
        let mut statement = LOSSLESS_OUTPUT.replace_all(statement, " ").into_owned();
        if allows_tail {
            statement = STDOUT_END_OUTPUT.replace_all(&statement, " ").into_owned();
        }
        if !statement.contains(['>', '|', '&', '`', ')']) {
            statements.push(statement);
        }
    }
    statements
}
