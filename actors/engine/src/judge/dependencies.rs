//! Follows a score's command through scripts, recipes and imports, as they were at the fork point, and tells the
//! checker's own files from the code under test.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use forkcast_config::ProtectedPaths;
use forkcast_services::Interruption;
use forkcast_tools::SnapshotStore;
use regex::Regex;

use super::{
    changes::read_files,
    command_line::{CommandTargets, TestRunner, parse_targets, parse_targets_in},
    imports::{Import, list_imports},
    recipes::{list_recipe_commands, list_recipe_files},
    test_files::{RunnerLanguage, compile_regex, is_shell_script},
};

/// Matches evidence that a non-shell script runs tests.
static TEST_REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"\b(pytest|unittest|jest|vitest|mocha|tests|test_\w+)\b|["']test["']"#));
/// Narrower than `is_checker_path`, because a change to these files leaves a run unscored, and `schema.py` may be the code under test.
static CHECKER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?i)(^|[/._-])(test(s|ing|utils?|helpers?|lib)?|check(s|ers?|lib)?|grad(e|ers?|ing|elib)|rubric|",
        r"scor(er|ing)|judge|eval(s|uate|uation)?|verify|harness|assert(s|ions)?|expected|golden|oracle)($|[/._-])"
    ))
});
static CHECKER_SYMBOL: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)(\b|_)(check|grade|score|verify|assert|compare|expected|(is_?)?correct|passes|threshold)")
});
static WORK_NAME: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)(^|/)(src/|(solutions?|app|main|answer|submission)([./]|$))"));
/// A checker that has one of these gets the work as data, rather than by importing it.
static EXTERNAL_INPUT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\b(stdin|subprocess|child_process)\b|readFileSync\(0"));

/// What a command runs, directly or not.
#[derive(Default)]
pub(super) struct Dependencies {
    pub targets: CommandTargets,
    /// The checker's scripts and modules that the command does not name itself. The value is whether a protected
    /// file loads the file, and its name is a checker's.
    pub checker_files: HashMap<PathBuf, bool>,
    /// The shell text of the recipes that `make` or a package manager runs.
    pub recipe_commands: Vec<String>,
}

/// The fork point's files, and what is known about their roles.
pub(super) struct DependencyResolver<'a> {
    pub store: &'a SnapshotStore,
    pub tree: &'a str,
    pub existing_paths: &'a HashSet<PathBuf>,
    pub protected: &'a ProtectedPaths,
    /// What the run was asked to do.
    pub task: &'a str,
}

/// Something whose own dependencies are still to be read.
struct PendingDependency {
    source: DependencySource,
    /// It is reached from a protected file.
    is_protected: bool,
}

enum DependencySource {
    Script(PathBuf),
    Runner(TestRunner),
}

impl DependencyResolver<'_> {
    pub async fn resolve_command(&self, command: &str) -> Result<Dependencies, Interruption> {
        let mut found = Dependencies { targets: parse_targets(command), ..Dependencies::default() };
        let scripts = found.targets.scripts.iter().cloned().map(DependencySource::Script);
        let sources = scripts.chain(found.targets.runners.iter().cloned().map(DependencySource::Runner));
        let mut pending = Vec::from_iter(sources.map(|source| PendingDependency { source, is_protected: false }));
        let mut visited = HashSet::new();
        while let Some(PendingDependency { source, is_protected }) = pending.pop() {
            let (candidates, words) = match &source {
                DependencySource::Script(path) => (vec![path.clone()], Vec::new()),
                DependencySource::Runner(runner) => (list_recipe_files(runner), runner.words.clone()),
            };
            let Some(file) = candidates.into_iter().find(|path| self.existing_paths.contains(path)) else { continue };
            let is_protected = is_protected || self.protected.contains_path(&file);
            if !visited.insert((file.clone(), words, is_protected)) {
                continue;
            }
            let name = file.to_string_lossy().into_owned();
            let text = read_files(self.store, self.tree, std::slice::from_ref(&name)).await?.concat();
            let directory = file.parent().unwrap_or(&file);
            let nested = match &source {
                DependencySource::Runner(runner) => {
                    let commands = list_recipe_commands(runner, &text);
                    found.recipe_commands.extend_from_slice(&commands);
                    parse_targets_in(&commands, directory)
                }
                DependencySource::Script(_) if is_shell_script(&name, &text) => parse_targets(&text),
                DependencySource::Script(_) => parse_program_targets(&text),
            };
            let checker_files = match &source {
                DependencySource::Script(_) if !is_shell_script(&name, &text) => {
                    self.select_checker_modules(&file, &text, &nested, &found).await?
                }
                _ => self.select_checker_scripts(directory, &nested),
            };
            for path in checker_files {
                let needs_protection = is_protected && has_checker_file_name(&path) && !is_named_in(self.task, &path);
                *found.checker_files.entry(path.clone()).or_default() |= needs_protection;
                pending.push(PendingDependency { source: DependencySource::Script(path), is_protected });
            }
            for runner in nested.runners {
                pending.push(PendingDependency { source: DependencySource::Runner(runner.clone()), is_protected });
                found.targets.runners.push(runner);
            }
            found.targets.references.extend(nested.references);
            found.targets.arguments.extend(nested.arguments.into_iter().chain(nested.scripts));
        }
        Ok(found)
    }

    /// Whether `path` is evidently what the twin is to work on.
    fn is_code_under_test(&self, path: &Path) -> bool {
        !has_checker_file_name(path) && (WORK_NAME.is_match(&path.to_string_lossy()) || is_named_in(self.task, path))
    }

    /// The checker's scripts among those that a recipe or a shell script in `directory` runs.
    fn select_checker_scripts(&self, directory: &Path, nested: &CommandTargets) -> Vec<PathBuf> {
        let paths = nested.arguments.iter().chain(&nested.scripts);
        let names_work =
            paths.filter(|path| self.existing_paths.contains(*path)).any(|path| self.is_code_under_test(path));
        let mut selected = Vec::new();
        for script in &nested.scripts {
            // `$(dirname "$0")/lib.sh` and `$DIR/lib.sh` name a sibling of the calling script.
            let sibling = directory.join(script.file_name().unwrap_or_default());
            let candidates = [script.clone(), directory.join(script), sibling];
            let Some(path) = candidates.into_iter().find(|path| self.existing_paths.contains(path)) else { continue };
            let is_tooling = path.extension().is_none_or(|extension| extension == "sh" || extension == "bash")
                || ["scripts", "tools", "ci"].iter().any(|name| path.starts_with(name));
            if !self.is_code_under_test(&path) && (has_checker_name(&path) || is_tooling || names_work) {
                selected.push(path);
            }
        }
        selected
    }

    /// The checker's modules among those that `file` imports. A module that the work imports too is part of the work,
    /// unless it has a checker's name.
    async fn select_checker_modules(
        &self,
        file: &Path,
        text: &str,
        nested: &CommandTargets,
        found: &Dependencies,
    ) -> Result<Vec<PathBuf>, Interruption> {
        // A command may run the twin's program itself, whose imports are all work.
        if self.is_code_under_test(file) {
            return Ok(Vec::new());
        }
        let imports = list_imports(file, text, self.existing_paths);
        let named_paths = imports.iter().map(|import| &import.path).chain(&nested.arguments);
        let named_paths = named_paths.chain(&found.targets.arguments).filter(|path| path.extension().is_some());
        let mut work_paths = Vec::from_iter(named_paths.filter(|path| self.is_code_under_test(path)).cloned());
        let has_other_work = !work_paths.is_empty() || EXTERNAL_INPUT.is_match(text);
        let mut shared_paths: HashSet<PathBuf> = work_paths.iter().cloned().collect();
        while !imports.is_empty() && !work_paths.is_empty() {
            let names = Vec::from_iter(work_paths.drain(..).map(|path| path.to_string_lossy().into_owned()));
            for (name, text) in names.iter().zip(read_files(self.store, self.tree, &names).await?) {
                let paths = list_imports(Path::new(name), &text, self.existing_paths).into_iter();
                work_paths.extend(paths.map(|import| import.path).filter(|path| shared_paths.insert(path.clone())));
            }
        }
        let is_checker = |import: &Import| {
            let is_helper = has_other_work || CHECKER_SYMBOL.is_match(&import.symbols);
            (has_checker_name(&import.path) && !self.is_code_under_test(&import.path))
                || (is_helper && !shared_paths.contains(&import.path))
        };
        let mut selected = Vec::from_iter(imports.into_iter().filter(is_checker).map(|import| import.path));
        // A script that the checker starts as a subprocess.
        let is_script = |path: &&PathBuf| {
            self.existing_paths.contains(*path) && path.extension().is_some_and(|name| name == "py" || name == "sh")
        };
        selected.extend(nested.arguments.iter().filter(is_script).filter(|path| has_checker_name(path)).cloned());
        Ok(selected)
    }
}

/// The string literals of a program that may be paths, and a runner if the program seems to start tests.
fn parse_program_targets(text: &str) -> CommandTargets {
    let mut targets = CommandTargets::default();
    if TEST_REFERENCE.is_match(text) {
        targets.runners.push(TestRunner { ecosystem: RunnerLanguage::Any, ..TestRunner::default() });
    }
    let literals = text.split(['"', '\'']).filter(|part| !part.contains(char::is_whitespace));
    targets.arguments.extend(literals.map(|literal| literal.trim_start_matches("./").into()));
    targets
}

pub(super) fn has_checker_name(path: &Path) -> bool {
    CHECKER_NAME.is_match(&path.to_string_lossy())
}

fn has_checker_file_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| has_checker_name(Path::new(name)))
}

/// Whether `task` has the file name of `path`, or its module name in backticks.
pub(super) fn is_named_in(task: &str, path: &Path) -> bool {
    let get_name = |name: Option<&std::ffi::OsStr>| name.unwrap_or_default().to_string_lossy().into_owned();
    let (file_name, stem) = (get_name(path.file_name()), get_name(path.file_stem()));
    let mut words = task.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
    (file_name.contains('.') && words.any(|word| word.trim_end_matches('.') == file_name))
        || task.contains(&format!("`{stem}`"))
}
