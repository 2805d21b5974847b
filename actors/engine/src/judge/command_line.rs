//! Static analysis of a score's shell command: the test runners, scripts and other paths that it names.

use std::path::{Component, Path, PathBuf};

use forkcast_graph::CommandKind;

use super::test_files::{RunnerLanguage, is_checker_path};

/// Wrapper commands and shell keywords that can precede the actual program.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "env", "time", "timeout", "nice", "exec", "command", "xvfb-run", "uv", "uvx", "poetry", "pipenv", "pdm", "hatch",
    "coverage", "npx", "bunx", "bundle", "run", "if", "then", "else", "elif", "while", "do", "!", "{",
];
const INTERPRETERS: &[&str] = &[
    "python", "bash", "sh", "zsh", "dash", "node", "tsx", "ts-node", "deno", "ruby", "perl", "php", "Rscript",
    "source", "",
];
/// Programs that check the output of the command before them.
const COMPARATORS: &[&str] = &["diff", "cmp", "grep"];

/// The programs and paths in a command. Paths are relative to the workspace, and need not exist.
#[derive(Debug, Default)]
pub(super) struct CommandTargets {
    pub runners: Vec<TestRunner>,
    /// Executed directly or by an interpreter. A program whose output is being compared is not among them.
    pub scripts: Vec<PathBuf>,
    /// The files that a program's output is compared with, as in `| diff - answers.txt`.
    pub references: Vec<PathBuf>,
    /// Every other argument.
    pub arguments: Vec<PathBuf>,
    ends_with_runner: bool,
    /// The last command is a build tool that runs tests, such as `make test`.
    pub ends_with_test_target: bool,
}

/// An invocation of a test runner.
#[derive(Clone, Debug, Default)]
pub(super) struct TestRunner {
    /// Such as `pytest`, also for `python3 -m pytest`.
    pub program: String,
    /// The arguments as they are written, options included.
    pub words: Vec<String>,
    /// The working directory.
    pub directory: PathBuf,
    pub ecosystem: RunnerLanguage,
    pub arguments: Vec<PathBuf>,
}

pub(super) fn classify_command(command: &str) -> CommandKind {
    let commands = split_commands(command);
    let is_grep = commands.iter().all(|command| command[0] == "grep");
    let targets = parse_targets(command);
    let reads_file = targets.arguments.iter().skip(1).any(|path| path.extension().is_some());
    match targets.ends_with_runner {
        true => CommandKind::TestRunner,
        false if is_grep && !reads_file => CommandKind::Filter,
        false => CommandKind::Other,
    }
}

/// Whether `command` ends with `diff` or `cmp`, which print the compared text when they fail.
pub(super) fn ends_with_comparison(command: &str) -> bool {
    split_commands(command).last().is_some_and(|words| ["diff", "cmp"].contains(&words[0].as_str()))
}

/// Whether `command` ends with a `grep` whose `stdout` is only the text that it looked for, as `grep -x 0` prints `0`.
pub(super) fn is_matched_text(command: &str, stdout: &str) -> bool {
    let Some(words) = split_commands(command).pop().filter(|words| words[0] == "grep") else { return false };
    let has_option = |short: char, long: &str| {
        words
            .iter()
            .any(|word| word == long || (word.starts_with('-') && !word.starts_with("--") && word.contains(short)))
    };
    let is_pattern = |word: &String| word.replace(['^', '$', '\\'], "").eq_ignore_ascii_case(stdout.trim());
    let selects_output_lines = classify_command(command) == CommandKind::Filter && !has_option('o', "--only-matching");
    !has_option('c', "--count") && !stdout.trim().is_empty() && (selects_output_lines || words.iter().any(is_pattern))
}

pub(super) fn parse_targets(command: &str) -> CommandTargets {
    let mut targets = CommandTargets::default();
    targets.add_script_text(command, PathBuf::new());
    targets
}

/// The targets of `commands`, each of which starts in `directory`.
pub(super) fn parse_targets_in(commands: &[String], directory: &Path) -> CommandTargets {
    let mut targets = CommandTargets::default();
    for command in commands {
        targets.add_script_text(command, directory.into());
    }
    targets
}

impl CommandTargets {
    fn add_script_text(&mut self, text: &str, mut directory: PathBuf) {
        let commands = split_commands(text);
        for (index, command) in commands.iter().enumerate() {
            let is_prefix = |word: &&String| {
                WRAPPERS.contains(&word.as_str())
                    || word.contains('=')
                    || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            };
            let words: Vec<&str> = command.iter().skip_while(is_prefix).map(String::as_str).collect();
            let next_program = commands.get(index + 1).map(|next| next[0].as_str());
            let is_compared = next_program.is_some_and(|program| COMPARATORS.contains(&program));
            match words[..] {
                ["cd", path] => directory = resolve_path(&directory, path),
                [program, ref arguments @ ..] => self.add_command(program, arguments, &directory, is_compared),
                [] => {}
            }
        }
    }

    fn add_command(&mut self, program: &str, arguments: &[&str], directory: &Path, is_compared: bool) {
        // `python3.13` becomes `python`, and `.` becomes the empty name.
        let name =
            program.rsplit('/').next().unwrap_or(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_interpreter = INTERPRETERS.contains(&name);
        let mut paths: Vec<PathBuf> = arguments
            .iter()
            .filter_map(|word| if word.starts_with('-') { Some(word.split_once('=')?.1) } else { Some(word) })
            .map(|word| resolve_path(directory, word.split("::").next().unwrap_or(word)))
            .collect();
        let mut script = program.contains('/').then(|| resolve_path(directory, program));
        let ecosystem = RunnerLanguage::from_runner(name, arguments);
        match arguments {
            [flag, text, ..]
                if is_interpreter && name.ends_with("sh") && flag.starts_with('-') && flag.ends_with('c') =>
            {
                return self.add_script_text(text, directory.into());
            }
            _ if !is_interpreter || ecosystem.is_some() => {}
            _ => match arguments.iter().position(|word| *word == "-m") {
                Some(index)
                    if index + 1 < arguments.len() && arguments[..index].iter().all(|word| word.starts_with('-')) =>
                {
                    let module = arguments[index + 1];
                    if RunnerLanguage::from_runner(module, &[]).is_some() {
                        return self.add_command(module, &arguments[index + 2..], directory, is_compared);
                    }
                    script = Some(resolve_path(directory, &format!("{}.py", module.replace('.', "/"))));
                }
                _ => {
                    let first = arguments.iter().find(|word| !word.starts_with('-') && **word != "run");
                    script = first.map(|word| resolve_path(directory, word));
                }
            },
        }
        self.ends_with_runner = ecosystem.is_some_and(|ecosystem| ecosystem != RunnerLanguage::Any)
            && (arguments.first() != Some(&"run") || arguments.iter().any(|word| word.starts_with("test")));
        self.ends_with_test_target = ecosystem == Some(RunnerLanguage::Any)
            && (!["make", "just", "rake"].contains(&name)
                || arguments.iter().any(|word| word.starts_with("test") || *word == "check"));
        paths.retain(|path| Some(path) != script.as_ref());
        self.scripts.extend(script.filter(|path| !is_compared || is_checker_path(path)));
        self.runners.extend(ecosystem.map(|ecosystem| TestRunner {
            program: name.into(),
            words: arguments.iter().map(|word| word.to_string()).collect(),
            directory: directory.into(),
            ecosystem,
            arguments: paths.clone(),
        }));
        if ["diff", "cmp"].contains(&name) && arguments.contains(&"-") {
            self.references.extend(paths.iter().cloned());
        }
        self.arguments.extend(paths);
    }
}

/// A glob resolves to the directory that it searches.
pub(super) fn resolve_path(directory: &Path, word: &str) -> PathBuf {
    let word = ["$PWD/", "${PWD}/"].iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word);
    let mut path = PathBuf::new();
    for component in directory.join(word).components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) if name.as_encoded_bytes().contains(&b'*') => break,
            Component::ParentDir if path.pop() => {}
            other => path.push(other),
        }
    }
    path
}

/// Splits shell text into the words of each command, without quotes. It expands nothing, and no command is empty.
fn split_commands(text: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut chars = text.chars().chain(['\n']).peekable();
    while let Some(c) = chars.next() {
        match c {
            _ if quote == Some(c) => quote = None,
            '\\' if quote != Some('\'') => word.extend(chars.next().filter(|next| *next != '\n')),
            _ if quote.is_some() => word.push(c),
            '\'' | '"' => quote = Some(c),
            '#' if word.is_empty() => while chars.next_if(|next| *next != '\n').is_some() {},
            _ if c.is_whitespace() || "<>;&|()`".contains(c) => {
                if !word.is_empty() {
                    words.push(std::mem::take(&mut word));
                }
                if c == '>' {
                    // The `&` of `2>&1` ends no command.
                    chars.next_if_eq(&'&');
                } else if "\n;&|()`".contains(c) && !words.is_empty() {
                    commands.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(c),
        }
    }
    commands
}
