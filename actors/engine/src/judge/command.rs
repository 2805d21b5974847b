//! Runs a score's command, and distinguishes its result from a failure to run.

use std::time::Duration;

use forkcast_analysis as analysis;
use forkcast_config::{Score, ScoreDirection};
use forkcast_core::{Text, find_truncated_tail};
use forkcast_graph::{CapturedOutput, CommandKind, ScoreScale, read_command_score, verdict::CommandScoreError};
use forkcast_journal::JobSpec;
use forkcast_pipeline::prompts;
use forkcast_services::{CommandOutput, EffectContext, EffectError, ShellScript};

use super::{
    ScoringInput,
    changes::get_or_record_paths,
    command_line::{classify_command, ends_with_comparison, is_matched_text, parse_targets},
    early_exit::get_changed_trees,
    protection::ProtectedFileSwap,
};
use crate::transcript_file::write_transcript_file;

/// How a shell reports SIGHUP, SIGINT, SIGKILL and SIGTERM. Unlike SIGSEGV or SIGABRT, another process sends these.
const KILLED_EXIT_CODES: [i32; 4] = [129, 130, 137, 143];

/// One execution of a score's command.
pub(super) struct ScoreInvocation<'a> {
    /// The effect's key.
    pub name: &'a str,
    pub command: &'a str,
    pub timeout: Duration,
    /// The text to score, for stdin.
    pub output: &'a Text,
    /// The files to score. With `None`, the workspace is used as it is.
    pub tree: Option<&'a Text>,
}

/// Runs the command with the score's protected files as at the fork point, unless its result is recorded.
pub(super) async fn run_command(
    scope: &EffectContext,
    input: &ScoringInput,
    score: &Score,
    invocation: ScoreInvocation<'_>,
) -> Result<CommandOutput, EffectError> {
    let ScoringInput { fork, workspace, .. } = input;
    if !score.protect.is_empty() {
        check_unlisted_paths(scope, invocation.name, None)?;
    }
    let mut protection = None;
    let mut transcript_file = None;
    if !scope.has_result(invocation.name) {
        transcript_file = Some(write_transcript_file(scope, fork, &input.end).await?);
        if let Some(tree) = invocation.tree {
            workspace.restore_tree(tree).await?;
        }
        if let Some(fork_tree) = fork.workspace.as_ref().filter(|_| !score.protect.is_empty()) {
            let swap = ProtectedFileSwap::swap_in_originals(scope, workspace, fork_tree, score, &input.task).await?;
            if let Err(error) = check_unlisted_paths(scope, invocation.name, Some(swap.unlisted_paths.clone())) {
                swap.restore_twin_files().await?;
                return Err(error);
            }
            protection = Some(swap);
        }
    }
    let env = [("FORKCAST_CASE", Some(&fork.case)), ("FORKCAST_EXPECTED", fork.expected.as_ref())];
    let script = ShellScript {
        text: invocation.command.into(),
        env: env.into_iter().filter_map(|(name, value)| Some((name.into(), value?.to_string()))).collect(),
        unrecorded_env: Vec::from_iter(
            transcript_file.as_ref().map(|file| ("FORKCAST_TRANSCRIPT".into(), file.path().to_string_lossy().into())),
        ),
        stdin: Some(invocation.output.clone()),
        timeout: Some(invocation.timeout),
        observes_exits: get_changed_trees(input, invocation.tree).is_some(),
        ..ShellScript::default()
    };
    let result =
        workspace.run_script_effect(scope, invocation.name, add_exit_trap(script, &scope.get_config().spec)).await;
    if let Some(protection) = protection {
        protection.restore_twin_files().await?;
    }
    result
}

/// Fails if `paths`, or the list that is recorded for the command's effect `name`, has a file that may be either a part
/// of the checker or the twin's work. Restoring it could undo the work, and keeping it could subvert the checker.
fn check_unlisted_paths(scope: &EffectContext, name: &str, paths: Option<Vec<String>>) -> Result<(), EffectError> {
    let paths = get_or_record_paths(scope, &format!("{name}.unlisted"), "list the unprotected checker files", paths)?;
    let Some(path) = paths.first() else { return Ok(()) };
    let cause = format!(
        "the twin changed {}, which a protected file loads. Add \"{path}\" to `protect` if it is part of the checker, \
         or \"!{path}\" if twins may change it",
        paths.join(", ")
    );
    Err(EffectError::Failed(cause.into()))
}

/// Whether the middle of the captured `stream` was discarded.
pub(super) fn is_truncated(stream: &str) -> bool {
    find_truncated_tail(stream).is_some()
}

/// Makes the shell report a fatal signal as an exit status, so that a crash of the twin's program can be distinguished
/// from a kill. Without a trap, bash `exec`s its last command. A replay compares the script's text.
pub fn add_exit_trap(script: ShellScript, spec: &JobSpec) -> ShellScript {
    if prompts::is_version_1(spec) {
        script
    } else {
        ShellScript { text: format!("trap : EXIT; {}", script.text), ..script }
    }
}

/// Why the output of a score's or critic's command is no result.
#[derive(Debug, thiserror::Error)]
pub enum CommandResultError {
    #[error("{failure}")]
    NotStarted { failure: String },
    #[error("the command was killed or could not start ({failure})")]
    Killed { failure: String },
    #[error(transparent)]
    Unreadable(#[from] CommandScoreError),
}

/// Fails if the command could not start, or was killed by something other than its timeout.
pub fn check_command_finished(output: &CommandOutput, spec: &JobSpec) -> Result<(), CommandResultError> {
    if output.is_launch_failure() {
        return Err(CommandResultError::NotStarted { failure: output.describe_failure() });
    }
    let was_killed = !output.timed_out && output.exit_code.is_none_or(|code| KILLED_EXIT_CODES.contains(&code));
    // Without `add_exit_trap`, a kill cannot be distinguished from a crash.
    if was_killed && !prompts::is_version_1(spec) {
        return Err(CommandResultError::Killed { failure: output.describe_failure() });
    }
    Ok(())
}

pub fn to_command_output(output: &CommandOutput, kind: CommandKind) -> CapturedOutput<'_> {
    CapturedOutput { kind, succeeded: output.is_success(), stdout: &output.stdout, stderr: &output.stderr }
}

/// A command that times out has the worst value, whatever it printed before.
pub(super) fn read_score(
    score: &Score,
    command: &str,
    output: &CommandOutput,
    spec: &JobSpec,
) -> Result<analysis::OutputScore, CommandResultError> {
    check_command_finished(output, spec)?;
    if output.exit_code.is_none() || (!output.is_success() && ends_with_comparison(command)) {
        return Ok(analysis::OutputScore { value: score.get_worst_value(), measures: Vec::new() });
    }
    if output.is_success() && score.better == ScoreDirection::Higher && is_matched_text(command, &output.stdout) {
        return Ok(analysis::OutputScore { value: score.range[1], measures: Vec::new() });
    }
    let scale = ScoreScale { name: &score.name, range: score.range, better: score.better };
    let mut result = read_command_score(to_command_output(output, classify_command(command)), scale);
    // A test target may print a long build log before its runner's summary.
    let is_long = is_truncated(&output.stdout) || is_truncated(&output.stderr);
    if result.is_err() && is_long && parse_targets(command).ends_with_test_target {
        result = read_command_score(to_command_output(output, CommandKind::TestRunner), scale);
    }
    Ok(result?)
}

/// Describes a failed command by one line of its stderr: the last that names an error, or else the last. A stack trace
/// begins with a line such as `Traceback (most recent call last):`, and may end with frames or a version.
pub(super) fn describe_failure(output: &CommandOutput) -> String {
    let mut lines = output.stderr.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_error_line = |line: &&str| {
        let name = line.split_once(':').map_or(*line, |(name, _)| name);
        !name.contains(' ') && ["Error", "Exception", "error"].iter().any(|suffix| name.ends_with(suffix))
    };
    let line = lines.clone().rfind(is_error_line).or_else(|| lines.next_back()).unwrap_or_default();
    CommandOutput { stderr: line.into(), ..output.clone() }.describe_failure()
}
