//! The files that a run changed, and those among them that a score's command runs.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use forkcast_config::{Score, ScoreKind};
use forkcast_core::Text;
use forkcast_services::{EffectContext, Interruption};
use forkcast_tools::{SnapshotStore, workspace};

use super::{
    ScoringInput,
    command_line::{CommandTargets, TestRunner},
    dependencies::{Dependencies, DependencyResolver, is_named_in},
    test_files,
    test_files::RunnerLanguage,
};

const MAX_LISTED_FILES: usize = 200;
/// The ID of git's empty tree, which exists in every repository.
const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
/// Stored in the journal and compared on replay, so it must not change.
const EFFECT_DESCRIPTION: &str = "list the changed files";

/// Sorted paths, relative to the workspace.
#[derive(Default)]
pub(super) struct RunFileChanges {
    pub files: Vec<String>,
    /// Changed files that a score's command runs, keyed by score name. No list is empty.
    pub score_files: BTreeMap<Text, Vec<String>>,
}

/// Compares the fork point with the end of the run. The lists are recorded, because a replay has no files.
pub(super) async fn find_changes(scope: &EffectContext, input: &ScoringInput) -> Result<RunFileChanges, Interruption> {
    let config = scope.get_config();
    let trees = input.fork.workspace.as_ref().zip(input.end.workspace.as_ref());
    let diff = match trees.filter(|(before, after)| before != after && scope.get_resources().replayed.is_none()) {
        Some((before, after)) => {
            input.workspace.fetch_tree(after).await?;
            Some(TreeDiff::new(&scope.get_resources().store, before, after).await.map_err(to_interruption)?)
        }
        None => None,
    };
    let mut changes = RunFileChanges {
        files: get_or_record_paths(
            scope,
            "score.changes",
            EFFECT_DESCRIPTION,
            diff.as_ref().map(|diff| diff.paths.clone()),
        )?,
        ..RunFileChanges::default()
    };
    for score in &config.spec.twins.scores {
        let ScoreKind::Command { command, .. } = &score.kind else { continue };
        let paths = match &diff {
            Some(diff) => Some(diff.find_score_files(score, &input.task).await?.executed_paths),
            None => None,
        };
        let settings = serde_json::to_vec(&(command, &score.protect)).expect("scores are plain data");
        let name = format!("score.changes.{:016x}", xxhash_rust::xxh3::xxh3_64(&settings));
        let paths = get_or_record_paths(scope, &name, EFFECT_DESCRIPTION, paths)?;
        if !paths.is_empty() {
            changes.score_files.insert(score.name.clone(), paths);
        }
    }
    Ok(changes)
}

/// Returns the list that is recorded under `name`, or else records `paths` unless there are none.
pub(super) fn get_or_record_paths(
    scope: &EffectContext,
    name: &str,
    description: &str,
    paths: Option<Vec<String>>,
) -> Result<Vec<String>, Interruption> {
    if let Some(recorded) = scope.get_recorded_value(name, description)? {
        return Ok(recorded);
    }
    let mut paths = paths.unwrap_or_default();
    paths.truncate(MAX_LISTED_FILES);
    if !paths.is_empty() {
        scope.record_value(name, description, &paths);
    }
    Ok(paths)
}

/// Every path in `tree`.
pub(super) async fn list_files(
    store: &SnapshotStore,
    tree: &str,
) -> Result<HashSet<PathBuf>, workspace::WorkspaceError> {
    Ok(store.list_removed_paths(tree, EMPTY_TREE).await?.into_iter().collect())
}

/// The changed files that matter to one score and that its `protect` does not restore.
#[derive(Default)]
pub(super) struct ScoreFiles {
    /// The changed paths that the command runs, or that decide what it runs.
    pub executed_paths: Vec<String>,
    /// Those among them that a protected file loads, and that are probably a part of the checker.
    pub unlisted_paths: Vec<String>,
}

pub(super) struct TreeDiff<'a> {
    store: &'a SnapshotStore,
    before: &'a str,
    after: &'a str,
    /// Added, modified or deleted, in sorted order.
    pub paths: Vec<String>,
}

impl<'a> TreeDiff<'a> {
    pub async fn new(
        store: &'a SnapshotStore,
        before: &'a str,
        after: &'a str,
    ) -> Result<Self, workspace::WorkspaceError> {
        let mut paths = store.list_changed_paths(before, after).await?;
        paths.sort();
        Ok(Self { store, before, after, paths })
    }

    /// `task` is what the run was asked to do.
    pub async fn find_score_files(&self, score: &Score, task: &str) -> Result<ScoreFiles, Interruption> {
        let protected = score.compile_protected_paths();
        let ScoreKind::Command { command, .. } = &score.kind else {
            return Ok(ScoreFiles::default());
        };
        let existing_paths = list_files(self.store, self.before).await.map_err(to_interruption)?;
        let resolver = DependencyResolver {
            store: self.store,
            tree: self.before,
            existing_paths: &existing_paths,
            protected: &protected,
            task,
        };
        let Dependencies { mut targets, checker_files, .. } = Box::pin(resolver.resolve_command(command)).await?;
        let protects_checker = existing_paths.iter().any(|path| {
            protected.contains_path(path)
                && (targets.scripts.contains(path) || test_files::has_test_name(&path.to_string_lossy()))
        });
        for runner in &mut targets.runners {
            runner.arguments.retain(|argument| existing_paths.iter().any(|path| path.starts_with(argument)));
        }
        let is_named = |path: &Path| {
            let is_argument = |argument: &PathBuf| {
                let is_inside = path.starts_with(argument) && targets.runners.is_empty();
                (path == argument || is_inside) && test_files::is_checker_path(argument)
            };
            targets.scripts.iter().chain(&targets.references).any(|file| file == path)
                || targets.arguments.iter().any(is_argument)
        };

        let mut executed_paths = Vec::new();
        let mut paths_to_compare = Vec::new();
        let mut unlisted_paths = Vec::new();
        for path in self.paths.iter().filter(|path| !test_files::is_generated(path) && !protected.contains_path(path)) {
            let existed = existing_paths.contains(Path::new(path));
            let is_hook = !existed
                && !is_named_in(task, Path::new(path))
                && self.is_added_hook(path, &targets, &existing_paths).await?;
            let is_loaded_by_protected_file =
                checker_files.get(Path::new(path)).copied().or(is_hook.then_some(protects_checker));
            if is_loaded_by_protected_file == Some(true) {
                if is_excluded_from_protection(score, path) {
                    continue;
                }
                unlisted_paths.push(path.clone());
            }
            let may_have_inline_tests =
                |ecosystem: RunnerLanguage| path.ends_with(".rs") && ecosystem.may_use(Path::new(path));
            let mut ecosystems = targets.runners.iter().map(|runner| runner.ecosystem);
            if is_loaded_by_protected_file.is_some()
                || (existed
                    && (is_named(Path::new(path)) || targets.runners.iter().any(|runner| runs_test_file(runner, path))))
            {
                executed_paths.push(path.clone());
            } else if ecosystems
                .any(|ecosystem| ecosystem.is_config(path) || (existed && may_have_inline_tests(ecosystem)))
            {
                paths_to_compare.push(path.clone());
            }
        }
        let old_texts = read_files(self.store, self.before, &paths_to_compare).await?;
        let new_texts = read_files(self.store, self.after, &paths_to_compare).await?;
        for (index, path) in paths_to_compare.into_iter().enumerate() {
            let alters_tests = if path.ends_with(".rs") {
                test_files::has_weakened_inline_tests(&old_texts[index], &new_texts[index])
            } else {
                !test_files::has_same_runner_settings(&path, &old_texts[index], &new_texts[index])
            };
            if alters_tests {
                executed_paths.push(path);
            }
        }
        executed_paths.sort();
        Ok(ScoreFiles { executed_paths, unlisted_paths })
    }

    /// Whether the added file at `path` takes effect although nothing names it: Python executes a test package's
    /// `__init__.py`, and a module beside a test or a script takes precedence over one of the same name.
    async fn is_added_hook(
        &self,
        path: &str,
        targets: &CommandTargets,
        existing_paths: &HashSet<PathBuf>,
    ) -> Result<bool, Interruption> {
        let file = Path::new(path);
        let runs_tests = targets.runners.iter().any(|runner| runner.ecosystem.may_use(file));
        let is_among_tests = runs_tests && test_files::is_in_test_directory(path);
        if !path.ends_with(".py") {
            return Ok(is_among_tests && path.split('/').any(|name| name == "__mocks__"));
        }
        let scripts = targets.scripts.iter().filter(|script| script.extension() == file.extension());
        let mut search_directories = Vec::from_iter(scripts.filter_map(|script| script.parent()));
        search_directories.extend(runs_tests.then_some(Path::new("")));
        search_directories.extend(file.parent().filter(|_| is_among_tests));
        let mut module_paths = search_directories.iter().filter_map(|directory| file.strip_prefix(directory).ok());
        if module_paths.any(test_files::shadows_standard_module) {
            return Ok(true);
        }
        if !is_among_tests || test_files::has_test_name(path) || file.ends_with("conftest.py") {
            return Ok(false);
        }
        if file.ends_with("__init__.py") {
            let text = read_files(self.store, self.after, &[path.into()]).await?.concat();
            return Ok(test_files::has_python_statement(&text));
        }
        let name = Path::new(file.file_name().unwrap_or_default());
        let is_shadowed = |module: PathBuf| {
            existing_paths.contains(&module) || existing_paths.contains(&module.with_extension("").join("__init__.py"))
        };
        Ok(is_shadowed(name.into()) || is_shadowed(Path::new("src").join(name)))
    }
}

/// The text of each path in `tree`. It is empty for a missing file and for a link.
pub(super) async fn read_files(
    store: &SnapshotStore,
    tree: &str,
    paths: &[String],
) -> Result<Vec<String>, Interruption> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let scratch = tempfile::tempdir().map_err(to_interruption)?;
    let directory = scratch.path().join("files");
    store.extract_files(tree, paths, &directory).await.map_err(to_interruption)?;
    let read_file = |path: &String| {
        let is_inside = Path::new(path).is_relative() && !path.starts_with("..");
        let file = directory.join(path);
        let is_file = is_inside && file.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        let bytes = if is_file { fs::read(file).map_err(to_interruption)? } else { Vec::new() };
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    paths.iter().map(read_file).collect()
}

/// Whether `path` is a test that `runner` selects, or a helper or fixture of its tests.
pub(super) fn runs_test_file(runner: &TestRunner, path: &str) -> bool {
    let file = Path::new(path);
    // Only these runners' arguments select tests by path. Cargo's are names, and make's are targets.
    let selects_paths = matches!(runner.ecosystem, RunnerLanguage::Python | RunnerLanguage::JavaScript);
    let is_selected = !selects_paths
        || runner.arguments.is_empty()
        || runner.arguments.iter().any(|argument| file.starts_with(argument));
    let is_test = if test_files::has_test_name(path) { is_selected } else { test_files::is_in_test_directory(path) };
    runner.arguments.iter().any(|argument| selects_paths && argument == file)
        || (is_test && runner.ecosystem.may_use(file))
}

/// The `.gitignore` pattern that matches only `path`.
fn to_pattern(path: &str) -> Text {
    let mut pattern = String::from("/");
    for character in path.chars() {
        pattern.extend("\\*?[]{} ".contains(character).then_some('\\'));
        pattern.push(character);
    }
    pattern.into()
}

/// Whether a negated pattern in the `protect` of `score` matches `path`.
fn is_excluded_from_protection(score: &Score, path: &str) -> bool {
    // Later patterns take precedence.
    let protect = [to_pattern(path)].into_iter().chain(score.protect.iter().cloned()).collect();
    !Score { protect, ..score.clone() }.compile_protected_paths().contains_path(path)
}

pub(super) fn to_interruption(cause: impl std::fmt::Display) -> Interruption {
    Interruption::Paused(format!("cannot list the files that the run changed: {cause}"))
}
