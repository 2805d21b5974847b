//! The shell text that `make` or a package manager runs for its arguments.

use std::{collections::HashMap, path::PathBuf, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use super::{command_line::TestRunner, test_files::compile_regex};

/// How many levels of variables within variables are expanded.
const MAX_EXPANSION_DEPTH: usize = 4;

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^(?:export )?(\w+) *[:?]*= *(.*)$"));
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\$[({](\w+)[)}]"));
static RULE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^([^\s:=#][^:=\n]*)::?([^=;\n]*)(?:;(.*))?$((?:\n(?:[\t #].*)?$)*)"));

/// The paths from which `runner` may read its recipes, in order of precedence.
pub(super) fn list_recipe_files(runner: &TestRunner) -> Vec<PathBuf> {
    let get_option = |name: &str| runner.words.iter().skip_while(|word| *word != name).nth(1).map(String::as_str);
    let names = match runner.program.as_str() {
        "make" => get_option("-f").map_or(vec!["GNUmakefile", "makefile", "Makefile"], |name| vec![name]),
        "just" => vec!["justfile", "Justfile", ".justfile"],
        "npm" | "pnpm" | "yarn" | "bun" => vec!["package.json"],
        _ => Vec::new(),
    };
    let directory = runner.directory.join(get_option("-C").or(get_option("--prefix")).unwrap_or_default());
    names.into_iter().map(|name| directory.join(name)).collect()
}

/// The commands that `runner` runs, given the `text` of its recipe file.
pub(super) fn list_recipe_commands(runner: &TestRunner, text: &str) -> Vec<String> {
    match runner.program.as_str() {
        "make" | "just" => list_make_commands(&runner.words, text),
        _ => list_package_commands(&runner.words, text),
    }
}

fn list_package_commands(words: &[String], text: &str) -> Vec<String> {
    let manifest: Value = serde_json::from_str(text).unwrap_or_default();
    let mut commands = Vec::new();
    for name in words.iter().map(|word| if word == "t" { "test" } else { word }) {
        for prefix in ["pre", "", "post"] {
            commands.extend(manifest["scripts"][format!("{prefix}{name}")].as_str().map(String::from));
        }
    }
    commands
}

/// Whether `words` has an argument that is not an option, an option's value or a variable assignment.
fn has_explicit_goal(words: &[String]) -> bool {
    const OPTIONS_WITH_VALUE: [&str; 6] = ["-C", "-f", "-I", "--directory", "--file", "--makefile"];
    words.iter().enumerate().any(|(index, word)| {
        let is_option_value = index > 0 && OPTIONS_WITH_VALUE.contains(&words[index - 1].as_str());
        !is_option_value && word.starts_with(char::is_alphabetic) && !word.contains('=')
    })
}

fn list_make_commands(words: &[String], text: &str) -> Vec<String> {
    let source = text.replace("\\\n", " ");
    let mut variables = HashMap::from([("MAKE", "make")]);
    for (_, [name, value]) in ASSIGNMENT.captures_iter(&source).map(|captures| captures.extract()) {
        variables.insert(name, value);
    }
    let mut text = source.clone();
    for _ in 0..MAX_EXPANSION_DEPTH {
        let get_value = |captures: &Captures| variables.get(&captures[1]).copied().unwrap_or_default();
        text = VARIABLE.replace_all(&text, get_value).into_owned();
    }

    let rules = Vec::from_iter(RULE.captures_iter(&text).filter(|rule| !rule[1].starts_with('.')));
    let has_target = |rule: &Captures, goal: &str| rule[1].split_whitespace().any(|target| target == goal);
    let mut goals = Vec::from_iter(words.iter().map(String::as_str));
    goals.retain(|goal| rules.iter().any(|rule| has_target(rule, goal)));
    // A goal without a rule here comes from an included file or a pattern rule, and is not the default goal.
    if goals.is_empty() && !has_explicit_goal(words) {
        goals.extend(rules.first().and_then(|rule| rule[1].split_whitespace().next()));
    }
    let mut remaining_rules = Vec::from_iter(&rules);
    let mut commands = Vec::new();
    while let Some(goal) = goals.pop() {
        for rule in remaining_rules.extract_if(.., |rule| has_target(rule, goal)) {
            goals.extend(rule[2].split_whitespace());
            let lines = rule.get(3).map(|inline| inline.as_str()).into_iter().chain(rule[4].lines());
            commands.extend(lines.map(|line| line.trim_start_matches(['\t', ' ', '@', '-', '+']).to_owned()));
        }
    }
    commands
}
