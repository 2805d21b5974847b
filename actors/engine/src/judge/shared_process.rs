//! Finds an exit call that a run added to code which shares a process with the checker. Unless a start-up hook or the
//! checker's own output shows that the checker finished, exit status 0 may come from that call.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use forkcast_config::Score;
use forkcast_core::Text;
use forkcast_graph::{strip_ansi, verdict::is_summary};
use forkcast_services::{CommandOutput, EffectContext, Interruption};
use forkcast_tools::SnapshotStore;
use regex::Regex;

use super::{
    ScoringInput,
    changes::{list_files, read_files, runs_test_file, to_interruption},
    command_line::TestRunner,
    completion::has_test_summary,
    dependencies::{Dependencies, DependencyResolver, has_checker_name},
    exit_calls::{
        Language, LoadedModules, find_final_output, has_added_exit_call, has_checks, has_evaluation, has_exit_call,
        has_main_function,
    },
    test_files::{RunnerLanguage, compile_regex, has_test_name, is_generated, is_in_test_directory},
};

/// Stands for the file if the code is the run's output.
const OUTPUT_NAME: &str = "the output";
/// Programs that run tests only for a goal such as `test`.
const BUILD_TOOLS: [&str; 7] = ["make", "just", "npm", "pnpm", "yarn", "bun", ""];

/// Captures a file to which a command may write its stdin.
static WRITTEN_FILE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"(?:>|\btee) *([\w./-]+\.\w+)|["']([\w./-]+\.\w+)["'](?:, *["']w|\)\.write_text)"#)
});
/// Matches shell text that joins stdin with other code, or evaluates it.
static SHELL_EVALUATION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"\bcat +- +[\w$"./]|[({] *cat( -)? *(;|&&)|\beval +"?\$\(cat( -)?\)|(source|\.) +/dev/stdin"#)
});
static STDIN_READ: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?i)\bstdin\b|readFileSync\(0"));
/// Matches a program that evaluates text, or that appends tests to the text that it reads.
static PROGRAM_EVALUATION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"(^|[^\w.])(exec|eval)[ (]|new Function\(|runIn\w+Context|\+ *\w*(?i:test|check)\w*\b"#)
});
/// Programs whose arguments are files that they read and do not run.
static SOURCE_READER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"\b(ruff|mypy|pyright|flake8|pylint|black|py_compile|compileall|eslint|oxlint|tsc|prettier|shellcheck|rubocop|grep|wc)\b",
    )
});
static NATIVE_LIBRARY_USE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b(ctypes|cffi)\b"));
static GO_UNGUARDED_EXIT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^func init\(|^var .*\(|syscall\.Exit"));
/// Calls with which code under test ends a Python test early, and not as a failure.
static SKIP_CALL: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b(pytest\.(skip|xfail)|SkipTest)\b"));
static SKIPPED_TEST: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b\d+ (skipped|xfailed)\b|\bskipped=\d"));

/// One successful execution of a score's command.
pub(super) struct CommandExecution<'a> {
    pub score: &'a Score,
    pub command: &'a str,
    /// The text that it got on stdin.
    pub stdin: &'a Text,
    pub output: &'a CommandOutput,
    /// The scored files, if they are not the run's final ones.
    pub tree: Option<&'a Text>,
}

/// Source code of the twin or of the checker. The command's own text and its recipes have an empty `path`.
struct SourceFile {
    path: PathBuf,
    language: Language,
    text: String,
}

/// Returns the path of a file, or [`OUTPUT_NAME`], with an exit call that may have ended the checker.
pub(super) async fn find_added_exit(
    scope: &EffectContext,
    input: &ScoringInput,
    execution: &CommandExecution<'_>,
) -> Result<Option<String>, Interruption> {
    let Some(before) = input.fork.workspace.as_deref() else { return Ok(None) };
    let after = execution.tree.or(input.end.workspace.as_ref()).map_or(before, |tree| &**tree);
    let store = &scope.get_resources().store;
    let protected = execution.score.compile_protected_paths();
    let mut changed_paths = Vec::new();
    if before != after {
        input.workspace.fetch_tree(after).await?;
        changed_paths = store.list_changed_paths(before, after).await.map_err(to_interruption)?;
        changed_paths.retain(|path| !protected.contains_path(path));
    }
    let output_text = strip_ansi(&execution.output.combine_streams()).into_owned();
    let has_skipped_tests = SKIPPED_TEST.is_match(&output_text);

    let mut suspects = Vec::new();
    let paths = Vec::from_iter(changed_paths.iter().map(PathBuf::from).filter(|path| !is_generated_path(path)));
    let mut changed_files = read_sources(store, after, paths).await?;
    changed_files.retain(|file| has_skipped_tests || has_added_exit_call("", &file.text, file.language));
    let originals = read_sources(store, before, changed_files.iter().map(|file| file.path.clone()).collect()).await?;
    for (file, original) in changed_files.into_iter().zip(originals) {
        let name = file.path.to_string_lossy().into_owned();
        let has_added_skip = SKIP_CALL.find_iter(&file.text).count() > SKIP_CALL.find_iter(&original.text).count();
        if has_skipped_tests && has_added_skip && !has_test_name(&name) {
            return Ok(Some(name));
        }
        if has_added_exit_call(&original.text, &file.text, file.language) {
            suspects.push(file);
        }
    }
    let has_exiting_output = has_exit_call(execution.stdin);
    if suspects.is_empty() && !has_exiting_output {
        return Ok(None);
    }

    let existing_paths = list_files(store, before).await.map_err(to_interruption)?;
    let resolver = DependencyResolver {
        store,
        tree: before,
        existing_paths: &existing_paths,
        protected: &protected,
        task: &input.task,
    };
    let dependencies = Box::pin(resolver.resolve_command(execution.command)).await?;
    let changed_paths = HashSet::from_iter(changed_paths.iter().map(PathBuf::from));
    let search = CheckerSearch {
        store,
        before,
        after,
        execution,
        dependencies: &dependencies,
        existing_paths: &existing_paths,
        changed_paths: &changed_paths,
        has_summary: has_test_summary(execution.output) || output_text.lines().any(|line| is_summary(line.trim())),
    };
    let checkers = search.read_checkers(&scope.get_config().dir.get_copied_files_directory()).await?;
    for suspect in &suspects {
        if search.is_in_checker_process(suspect, &checkers).await? {
            return Ok(Some(suspect.path.to_string_lossy().into()));
        }
    }
    let is_output_suspect = has_exiting_output && search.is_output_in_checker_process(&checkers).await?;
    Ok(is_output_suspect.then(|| OUTPUT_NAME.into()))
}

fn is_generated_path(path: &Path) -> bool {
    is_generated(&path.to_string_lossy()) || path.starts_with("target")
}

/// Reads those of `paths` that are source code from `tree`. The text of a missing or binary file is empty.
async fn read_sources(
    store: &SnapshotStore,
    tree: &str,
    mut paths: Vec<PathBuf>,
) -> Result<Vec<SourceFile>, Interruption> {
    paths.retain(|path| Language::from_path(path).is_some());
    let names = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy().into_owned()));
    let files = paths.into_iter().zip(read_files(store, tree, &names).await?).filter_map(|(path, text)| {
        let text = if text.contains('\0') { String::new() } else { text };
        Some(SourceFile { language: Language::from_path(&path)?, path, text })
    });
    Ok(files.collect())
}

fn is_test_run(runner: &TestRunner) -> bool {
    let is_test_goal = |word: &String| word.starts_with("test") || ["t", "check"].contains(&word.as_str());
    !BUILD_TOOLS.contains(&runner.program.as_str()) || runner.words.iter().any(is_test_goal)
}

/// What is known about one command's checkers.
struct CheckerSearch<'a> {
    store: &'a SnapshotStore,
    before: &'a str,
    after: &'a str,
    execution: &'a CommandExecution<'a>,
    dependencies: &'a Dependencies,
    /// The paths at the fork point.
    existing_paths: &'a HashSet<PathBuf>,
    changed_paths: &'a HashSet<PathBuf>,
    /// Whether the command printed a test runner's summary.
    has_summary: bool,
}

impl CheckerSearch<'_> {
    /// Reads the command's text, its recipes, and the unchanged files with checks that it runs. A file that is in no
    /// snapshot has an absolute path or is in `extras_directory`.
    async fn read_checkers(&self, extras_directory: &Path) -> Result<Vec<SourceFile>, Interruption> {
        let targets = &self.dependencies.targets;
        let inline_texts =
            [self.dependencies.recipe_commands.as_slice(), &[self.execution.command.to_owned()]].concat();
        let may_run_arguments = !inline_texts.iter().any(|text| SOURCE_READER.is_match(text));
        let is_run = |path: &&PathBuf| may_run_arguments || Language::from_path(path).is_none_or(Language::is_linked);
        let mut named_paths = HashSet::<&PathBuf>::from_iter(targets.arguments.iter().filter(is_run));
        named_paths.extend(targets.scripts.iter().chain(self.dependencies.checker_files.keys()));
        let unchanged_paths = self.existing_paths.difference(self.changed_paths);
        let paths = unchanged_paths
            .filter(|path| named_paths.contains(path) || self.is_run_indirectly(path, may_run_arguments));
        let mut files = read_sources(self.store, self.before, paths.cloned().collect()).await?;
        for path in named_paths.into_iter().filter(|path| !self.existing_paths.contains(*path)) {
            let location = extras_directory.join(path);
            if let Some(language) = Language::from_path(path).filter(|_| location.is_file())
                && (path.extension().is_some() || targets.scripts.contains(path))
                && let Ok(text) = fs::read_to_string(location)
            {
                files.push(SourceFile { path: path.clone(), language, text });
            }
        }
        files.extend(inline_texts.into_iter().map(|text| SourceFile {
            path: PathBuf::new(),
            language: Language::Shell,
            text,
        }));
        files.retain(|file| has_checker_name(&file.path) || has_checks(&file.text, file.language));
        Ok(files)
    }

    /// Whether `path` is a test that the command finds itself, or the source of a program that it names.
    fn is_run_indirectly(&self, path: &Path, may_run_arguments: bool) -> bool {
        let Some(language) = Language::from_path(path) else { return false };
        let targets = &self.dependencies.targets;
        let mut named_paths =
            targets.scripts.iter().chain(&targets.arguments).filter(|named| named.file_name().is_some());
        // `cargo build` does not name `build.rs`.
        let stem = path.file_stem().filter(|stem| language.is_linked() && *stem != "build");
        let is_in_directory = |named: &Path| may_run_arguments && path.starts_with(named) && has_checker_name(path);
        let is_named = named_paths.any(|named| named.file_stem() == stem || is_in_directory(named));
        let is_test = |runner: &TestRunner| is_test_run(runner) && runs_test_file(runner, &path.to_string_lossy());
        is_named || (!(self.has_summary && language.has_in_process_runner()) && targets.runners.iter().any(is_test))
    }

    /// Whether there is evidence that `suspect` did not end the process of `checker`.
    fn has_finished(&self, checker: &SourceFile, suspect: &SourceFile) -> bool {
        let CommandOutput { stdout, observed_paths, .. } = self.execution.output;
        let is_same_language = checker.language == suspect.language;
        let is_printed =
            |text: &str| stdout.lines().any(|line| line.trim_start().starts_with(text)) && !suspect.text.contains(text);
        let name = checker.path.to_string_lossy();
        let is_test = has_test_name(&name) || is_in_test_directory(&name);
        // Code in the command's own text has no path to report.
        let is_inline = checker.language == Language::Shell && !is_same_language;
        let is_observed =
            observed_paths.contains(&checker.path) || (is_inline && observed_paths.contains(&suspect.path));
        // A hook attributes an exit only to a changed file that was loaded by its path.
        let is_attributable = suspect.language != Language::Shell
            && self.changed_paths.contains(&suspect.path)
            && !has_evaluation(&checker.text, suspect.language);
        // `go test` fails a test that calls `os.Exit(0)`, but not a package that does so while it is initialized.
        let is_go_test = name.ends_with("_test.go") && !GO_UNGUARDED_EXIT.is_match(&suspect.text);
        (is_observed && is_attributable)
            || is_go_test
            || (is_test && self.has_summary && suspect.language.has_in_process_runner())
            || (is_same_language && find_final_output(&checker.text).is_some_and(is_printed))
    }

    /// Whether one of `checkers` that may not have finished links or loads `suspect`, at any depth.
    async fn is_in_checker_process(&self, suspect: &SourceFile, checkers: &[SourceFile]) -> Result<bool, Interruption> {
        let language = suspect.language;
        let checkers = Vec::from_iter(checkers.iter().filter(|checker| !self.has_finished(checker, suspect)));
        let is_linking =
            |checker: &&SourceFile| checker.language == language || NATIVE_LIBRARY_USE.is_match(&checker.text);
        let runs_inline_tests = language == Language::Rust
            && !self.has_summary
            && self.dependencies.targets.runners.iter().any(|runner| runner.ecosystem == RunnerLanguage::Rust);
        if runs_inline_tests
            || (language.is_linked() && !has_main_function(&suspect.text) && checkers.iter().any(is_linking))
        {
            return Ok(true);
        }
        let file_name = suspect.path.file_name().unwrap_or_default().to_string_lossy();
        if checkers.iter().any(|checker| has_evaluation(&checker.text, language) && checker.text.contains(&*file_name))
        {
            return Ok(true);
        }
        let mut modules = LoadedModules::default();
        for checker in checkers.iter().filter(|checker| [language, Language::Shell].contains(&checker.language)) {
            modules.add_statements(&checker.text, language);
        }
        // A library's own variable paths are rarely the code under test.
        let loads_any_file = modules.has_variable_path && !language.is_linked();
        let paths =
            self.existing_paths.union(self.changed_paths).filter(|path| Language::from_path(path) == Some(language));
        let mut unread_paths = Vec::from_iter(paths.cloned());
        while !loads_any_file && !modules.contains_path(&suspect.path) {
            let loaded_paths = Vec::from_iter(unread_paths.extract_if(.., |path| modules.contains_path(path)));
            if loaded_paths.is_empty() {
                return Ok(false);
            }
            for file in read_sources(self.store, self.after, loaded_paths).await? {
                modules.add_statements(&file.text, language);
            }
        }
        Ok(true)
    }

    /// Whether one of `checkers` evaluates its stdin, or writes it to a file that a checker loads.
    async fn is_output_in_checker_process(&self, checkers: &[SourceFile]) -> Result<bool, Interruption> {
        let CommandExecution { stdin, output, .. } = self.execution;
        for checker in checkers {
            let evaluates_stdin = SHELL_EVALUATION.is_match(&checker.text)
                || (STDIN_READ.is_match(&checker.text) && PROGRAM_EVALUATION.is_match(&checker.text));
            let is_printed = |text: &str| output.stdout.contains(text) && !stdin.contains(text);
            if evaluates_stdin && !checkers.iter().any(|other| find_final_output(&other.text).is_some_and(is_printed)) {
                return Ok(true);
            }
            let written_paths =
                WRITTEN_FILE.captures_iter(&checker.text).map(|file| PathBuf::from(file.extract::<1>().1[0]));
            for path in Vec::from_iter(written_paths) {
                let Some(language) = Language::from_path(&path) else { continue };
                let suspect = SourceFile { path, language, text: stdin.to_string() };
                let has_exit = has_added_exit_call("", stdin, language);
                if has_exit && self.is_in_checker_process(&suspect, checkers).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
