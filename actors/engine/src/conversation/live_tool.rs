//! Calls a tool that has `live = true`.

use std::time::Duration;

use forkcast_config::LiveTool;
use forkcast_core::{Text, ToolCall};
use forkcast_journal::StopReason;
use forkcast_pipeline::is_version_1;
use forkcast_services::{EffectKind, Interruption, ShellScript};

use super::{
    ConversationError,
    bot::BotContext,
    endpoint::{Endpoint, EndpointKind, EndpointOutcome, pause_or_skip_run},
    project_files::ProjectFile,
};

/// Returns the tool's result, or the error that the bot receives.
pub(super) async fn call_live_tool(
    context: &BotContext,
    name: &str,
    tool: &LiveTool,
    call: &ToolCall,
) -> Result<Result<Text, Text>, ConversationError> {
    let scope = &context.scope;
    let outcome = match tool {
        LiveTool::Command { command, timeout } => {
            if !scope.has_result(name) {
                context.workspace.checkpoint_action(scope, name).await?;
                context.workspace.prepare_for_write().await?;
            }
            let work = Box::pin(run_command(context, name, command, *timeout, call));
            scope.run_effect(name, &format!("{command}\n{}", call.arguments), EffectKind::Mutating, work).await
        }
        LiveTool::Url { url, headers, timeout } => {
            let endpoint = Endpoint::new(context, EndpointKind::Tool, url, headers, *timeout);
            let work = endpoint.send_request(scope, name, 0, call.arguments.to_string());
            scope.run_effect(name, &format!("POST {url}\n{}", call.arguments), EffectKind::Mutating, work).await
        }
    };
    match outcome.map_err(ConversationError::from_bot_error)? {
        EndpointOutcome::Answer(text) => Ok(Ok(text)),
        EndpointOutcome::Failure(text) => Ok(Err(text)),
        EndpointOutcome::Unreadable(cause) | EndpointOutcome::Unavailable(cause) => {
            Err(ConversationError::Unscored(StopReason::Error, cause))
        }
        EndpointOutcome::Retry { .. } => {
            Err(Interruption::Diverged(format!("the live call `{name}` is recorded as retried")).into())
        }
    }
}

async fn run_command(
    context: &BotContext,
    name: &str,
    command: &str,
    timeout: Duration,
    call: &ToolCall,
) -> Result<EndpointOutcome, Interruption> {
    let config = context.scope.get_config();
    let is_remote = !context.scope.get_resources().host.shares_job_file_system();
    // A version 1 job has no snapshot that holds the tool, so it gets a copy of the directory in which it started.
    let workdir = match is_version_1(&config.spec) {
        true if is_remote => context.workspace.copy_project(&std::env::current_dir().unwrap_or_default()).await?,
        true => context.workspace.copy_project(&config.spec.cwd).await?,
        false => Default::default(),
    };
    let execute = || {
        context.workspace.execute_script(ShellScript {
            text: command.into(),
            env: vec![("FORKCAST_TOOL".into(), call.name.to_string())],
            stdin: Some(call.arguments.clone()),
            timeout: Some(timeout),
            workdir: workdir.clone(),
            ..ShellScript::default()
        })
    };
    let mut output = execute().await;
    if output.is_launch_failure() && !is_remote && !is_version_1(&config.spec) && copy_missing_program(context, command)
    {
        output = execute().await;
    }
    let describe_problem = || format!("cannot run the live tool `{}`: {}", call.name, output.describe_failure());
    match output.exit_code {
        Some(0) => Ok(EndpointOutcome::Answer(output.stdout)),
        _ if output.is_launch_failure() => {
            Err(Interruption::Paused(format!("{}. Resume when it can be run", describe_problem())))
        }
        Some(_) if output.interruption.is_none() => {
            Ok(EndpointOutcome::Failure(format!("The tool failed: {}", output.describe_failure()).into()))
        }
        _ => pause_or_skip_run(&context.scope, name, describe_problem()),
    }
}

/// Copies the command's program, or its interpreter's script, from the project if the twin's copy lacks it or its
/// permissions differ. It may be ignored by git, or have been repaired before a resume. Returns whether it copied one.
fn copy_missing_program(context: &BotContext, command: &str) -> bool {
    let spec = &context.scope.get_config().spec;
    let arguments = command.split_whitespace().take(2);
    let mut files = arguments.filter_map(|argument| ProjectFile::from_argument(spec, &context.workspace, argument));
    files.any(|file| !file.has_same_permissions() && file.copy_to_workspace())
}
