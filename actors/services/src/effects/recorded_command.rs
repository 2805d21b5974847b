//! `record = true`: a node's command, or a provider that is a program, runs behind the proxy so that its own model
//! calls are metered and recorded.

use std::path::PathBuf;

use forkcast_config::TwinConfig;
use forkcast_core::{CallError, Request};
use forkcast_journal::{CallEnd, CallIntent, CallResult, CallRole, Event, ProgramOutcome, Spend};
use forkcast_tools::{Confinement, ShellCommand, shell::ShellOutput};
use ractor::ActorCell;

use super::{CallOptions, EffectContext, ProgramExecution, ProgramSource};
use crate::{
    interruption::Interruption,
    models::{Model, ProgramInvocation},
};

/// How the calls of one command are recorded.
pub struct CommandRecording<'a> {
    /// The context whose caps apply to the calls.
    pub scope: &'a EffectContext,
    /// The name of the command's effect.
    pub name: &'a str,
    pub role: CallRole,
    /// Its `settings` and `system` change the calls.
    pub twin: TwinConfig,
    /// Supervises the Recorder.
    pub parent: &'a ActorCell,
}

impl CommandRecording<'_> {
    /// Runs `command` behind the proxy. `copy_root` is the workspace's root, if that is a twin's copy.
    pub async fn run_command(
        self,
        command: ShellCommand<'_>,
        copy_root: Option<PathBuf>,
    ) -> Result<ProgramOutcome, Interruption> {
        let execution = ProgramExecution {
            program: command.program,
            cwd: command.cwd.into(),
            env: command.env,
            sandbox: if let Confinement::Agent(sandbox) = command.confinement { Some(sandbox) } else { None },
            stale_path_detector: None,
            copy_root,
            canonical_root: self.scope.get_config().spec.cwd.clone(),
            source: ProgramSource::None,
            role: self.role,
            twin: self.twin,
            input: command.stdin.as_deref().unwrap_or_default().into(),
            shares_standard_streams: false,
            timeout: command.timeout,
        };
        self.scope.execute_program(self.name, execution, self.parent).await
    }
}

/// Returns the streams and the exit code of `outcome`.
pub fn to_shell_output(outcome: &ProgramOutcome) -> ShellOutput {
    ShellOutput {
        exit_code: outcome.exit_code,
        signal: None,
        timed_out: outcome.timed_out,
        stdout: outcome.stdout.to_string(),
        stderr: outcome.stderr.to_string(),
        needs_network: false,
    }
}

impl EffectContext {
    /// Makes the call `name` to a provider with `record = true`. Only its program's own calls reserve and spend, since
    /// they could otherwise wait forever for this one's reservation.
    pub(super) async fn call_recorded_provider(
        &self,
        name: &str,
        model: &Model,
        intent: &CallIntent,
        request: &Request,
        options: &CallOptions,
    ) -> Result<CallEnd, Interruption> {
        let services = self.get_services();
        let key = self.build_key(name);
        let to_pause = |error: CallError| Interruption::new_paused(error);
        let location = options.process_context.as_ref();
        let invocation = ProgramInvocation::new(&model.info, request, location).map_err(to_pause)?;
        let _permit = services.run_until_paused(services.acquire_permit(model)).await??;
        self.commit_event(&key, Event::CallStarted(intent.clone())).await?;

        let parent = services.get_supervisor();
        let recording = CommandRecording { scope: self, name, role: intent.role, twin: TwinConfig::default(), parent };
        let earlier_time = self.get_usage().time;
        let outcome = match recording.run_command(invocation.build_command(&self.get_resources().secrets), None).await {
            Err(Interruption::Killed) => Err(Interruption::Paused(format!("`{}` was killed", model.info.name))),
            outcome => outcome,
        }?;
        if location.is_some() {
            self.sync_mirror().await?;
        }
        let end = match outcome.exhaustion.clone() {
            Some(exhaustion) => CallEnd::Exhausted(exhaustion),
            None => CallEnd::Answered(invocation.read_reply(to_shell_output(&outcome)).map_err(to_pause)?),
        };
        let latency_ms = super::to_milliseconds(self.get_usage().time.saturating_sub(earlier_time));
        let result = CallResult { role: intent.role, latency_ms, ..CallResult::new(end.clone(), Spend::default()) };
        self.append_event(&key, Event::CallFinished(result));
        Ok(end)
    }
}
