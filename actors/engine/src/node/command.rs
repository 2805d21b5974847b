//! Tool nodes, which run a shell command written by the pipeline's author.

use forkcast_config::TwinConfig;
use forkcast_core::Text;
use forkcast_graph::{Outcome, Status, strip_ansi};
use forkcast_journal::{CallRole, Step, StepOutput};
use forkcast_pipeline::prompts;
use forkcast_services::{CommandOutput, CommandRecording, EffectError};
use ractor::ActorCell;

use crate::execution::{NodeExecution, RepeatDecision};

const COMMAND_EFFECT_KEY: &str = "command";

pub(super) async fn execute_command_node(
    execution: &NodeExecution,
    command: &str,
    parent: &ActorCell,
) -> Result<Step, EffectError> {
    let output = match execution.confirm_repeat(execution.get_effect_context(), COMMAND_EFFECT_KEY, command).await? {
        RepeatDecision::Run if execution.get_node().is_recorded => {
            let scope = execution.get_effect_context();
            let twin = select_call_changes(execution);
            let recording =
                CommandRecording { scope, name: COMMAND_EFFECT_KEY, role: CallRole::Pipeline, twin, parent };
            Box::pin(execution.run_context.workspace.run_recorded_script(recording, execution.build_script(command)))
                .await
        }
        RepeatDecision::Run => {
            execution
                .run_context
                .workspace
                .run_script_effect(execution.get_effect_context(), COMMAND_EFFECT_KEY, execution.build_script(command))
                .await
        }
        RepeatDecision::TakeAsDone => Ok(CommandOutput { exit_code: Some(0), ..CommandOutput::default() }),
        RepeatDecision::TakeAsFailed => Ok(CommandOutput::default()),
    };
    // A command stopped by a cap also clears the context values, so that no edge matches an earlier command's output.
    let (output, mut step) = match output {
        Ok(output) if output.is_success() => (output, execution.build_step(Outcome::success())),
        Ok(output) => (output.clone(), execution.build_step(Outcome::fail(output.describe_failure()))),
        Err(error) => (CommandOutput::default(), execution.build_error_step(error)?),
    };
    let outcome = &mut step.outcome;
    if output.timed_out && execution.get_node().max_retries > 0 {
        outcome.status = Status::Retry;
    }
    let (stdout, combined_output) = (Text::from(output.stdout.trim()), output.combine_streams());
    // Edge conditions compare the last line, which ANSI colour codes would prevent from matching.
    let plain_stdout = if prompts::is_version_1(&execution.get_pipeline().config.spec) {
        (*stdout).into()
    } else {
        strip_ansi(&stdout)
    };
    let values = [
        ("tool.output", stdout.clone()),
        ("tool_stdout", stdout.clone()),
        ("tool_stderr", output.stderr.trim().into()),
        ("command.output", combined_output.as_str().into()),
        ("tool.last_line", plain_stdout.trim().lines().next_back().unwrap_or_default().trim().into()),
        ("tool.exit_code", output.exit_code.map(|code| code.to_string()).unwrap_or_default().into()),
    ];
    outcome.context_updates.extend(values.map(|(key, value)| (key.into(), value)));
    Ok(Step {
        output: Some(StepOutput::Command(execution.run_context.workspace.relativize_paths(&combined_output))),
        ..step
    })
}

/// Returns what the run's twin changes in the calls of a recorded command. The pipeline's default model does not apply,
/// since the command names its own.
fn select_call_changes(execution: &NodeExecution) -> TwinConfig {
    let scope = execution.get_effect_context();
    let spec = &scope.get_config().spec;
    let Some(twin) = scope.get_run_id().map(|run| spec.get_twin(run)) else { return TwinConfig::default() };
    let node_settings = twin.nodes.get(&*execution.get_node().id).map(|node| node.settings.clone());
    let mut settings = node_settings.unwrap_or_default().with_fallback(&twin.settings);
    settings.model = spec.models.forced.clone().or(settings.model);
    TwinConfig { settings, system: twin.system.clone(), ..TwinConfig::default() }
}
