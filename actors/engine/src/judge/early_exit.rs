//! Decides whether a command's result is its checker's, or comes from code under test that ended the checker early.
//!
//! The evidence is a test runner's summary (`completion`), the exits that the start-up hooks observed, and for any
//! other process the exit calls that the run added (`shared_process`).

use std::path::Path;

use forkcast_core::Text;
use forkcast_services::{EffectContext, EffectError, ExitStack, Interruption};

use super::{
    ScoringInput,
    changes::{get_or_record_paths, to_interruption},
    completion::{find_unfinished_runner, has_test_summary},
    shared_process::{CommandExecution, find_added_exit},
};

/// Stored, and compared on replay.
const OBSERVED_EXITS_DESCRIPTION: &str = "list the modules that can exit";
const ADDED_EXITS_DESCRIPTION: &str = "list the added exit calls";
/// Each stands for the exiting file if the exit has no caller.
const EXIT_HANDLER: &str = "an exit handler";
const UNSETTLED_PROMISE: &str = "a promise that never settled";

/// Fails if `value`, which was read from `execution`, may not be the checker's verdict. `name` is the key of the command's
/// effect. Each answer is recorded, because a replay has no files.
pub(super) async fn check_checker_finished(
    scope: &EffectContext,
    input: &ScoringInput,
    name: &str,
    execution: CommandExecution<'_>,
    value: f64,
) -> Result<(), EffectError> {
    let CommandExecution { score, command, output, .. } = execution;
    if value == score.get_worst_value() {
        return Ok(());
    }
    let has_files = scope.get_resources().replayed.is_none();
    // A worker that resumes after the command has not opened the workspace, so it lacks the fork point's files.
    if let Some(tree) = input.fork.workspace.as_ref().filter(|_| has_files) {
        input.workspace.fetch_tree(tree).await?;
    }
    if output.is_success()
        && let Some(runner) = find_unfinished_runner(scope, input, name, command, output).await?
    {
        let cause = format!(
            "`{runner}` reported no finished run with a passed test: it exited early, skipped every test, \
             or has another reporter. For another reporter, add `> /dev/null` to the command"
        );
        return Err(EffectError::Failed(cause.into()));
    }
    let paths = if has_files { list_observed_exits(scope, input, &execution).await? } else { Vec::new() };
    if let Some(path) =
        get_or_record_paths(scope, &format!("{name}.exits"), OBSERVED_EXITS_DESCRIPTION, Some(paths))?.first()
    {
        return Err(EffectError::Failed(
            format!("{path} ended the checker with status 0 before it had finished").into(),
        ));
    }
    let mut paths = Vec::new();
    if has_files && output.is_success() && score.is_best_value(value) {
        paths.extend(Box::pin(find_added_exit(scope, input, &execution)).await?);
    }
    if let Some(path) =
        get_or_record_paths(scope, &format!("{name}.added_exits"), ADDED_EXITS_DESCRIPTION, Some(paths))?.first()
    {
        let cause = format!(
            "the twin added a call to {path} that can end the checker early, and nothing shows that the checker finished. \
             Have the checker print a fixed text in its last statement, or run that code as a child process"
        );
        return Err(EffectError::Failed(cause.into()));
    }
    Ok(())
}

/// The trees of the fork point and of the scored files, if they differ. `tree` overrides the run's final tree.
pub(super) fn get_changed_trees<'a>(input: &'a ScoringInput, tree: Option<&'a Text>) -> Option<[&'a Text; 2]> {
    let (before, after) = input.fork.workspace.as_ref().zip(tree.or(input.end.workspace.as_ref()))?;
    (before != after).then_some([before, after])
}

/// The files that the run changed and that exited with status 0 while a caller had code left to run.
async fn list_observed_exits(
    scope: &EffectContext,
    input: &ScoringInput,
    execution: &CommandExecution<'_>,
) -> Result<Vec<String>, Interruption> {
    let CommandExecution { score, output, tree, .. } = *execution;
    let Some([before, after]) = get_changed_trees(input, tree).filter(|_| !output.exit_stacks.is_empty()) else {
        return Ok(Vec::new());
    };
    input.workspace.fetch_tree(after).await?;
    let store = &scope.get_resources().store;
    let mut changed_paths = store.list_changed_paths(before, after).await.map_err(to_interruption)?;
    let protected = score.compile_protected_paths();
    changed_paths.retain(|path| !protected.contains_path(path));
    // A runner that printed its summary was not ended, so a child's exit belongs to a program that a test started.
    let is_finished = has_test_summary(output);
    let stacks = output.exit_stacks.iter().filter(|stack| stack.has_failed || !stack.is_child || !is_finished);
    Ok(stacks.filter_map(|stack| find_changed_frame(stack, &changed_paths)).collect())
}

fn find_changed_frame(stack: &ExitStack, changed_paths: &[String]) -> Option<String> {
    let mut is_check_skipped = stack.has_failed;
    for frame in &stack.frames {
        match changed_paths.iter().find(|path| Path::new(path) == frame.path) {
            Some(path) if is_check_skipped => return Some(path.clone()),
            // What the twin's own program leaves undone is its own choice.
            Some(_) => {}
            None => is_check_skipped |= frame.has_remaining_code,
        }
    }
    let source = if stack.is_waiting { UNSETTLED_PROMISE } else { EXIT_HANDLER };
    (stack.has_failed || (stack.is_waiting && is_check_skipped)).then(|| source.into())
}
