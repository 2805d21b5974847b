//! Runs a pipeline author's commands in a workspace.

use std::{collections::BTreeSet, fs, io, path::PathBuf, time::Duration};

use forkcast_core::{Text, truncate_middle};
use forkcast_tools::{CommandInterruption, Confinement, Program, Sandbox, Secrets, ShellCommand, check_sandbox, shell};
use serde::{Deserialize, Serialize};

use super::{
    Workspace,
    exit_probe::{ExitProbe, ExitStack},
};
use crate::{
    effects::{CommandRecording, EffectContext, EffectKind, to_shell_output},
    interruption::{EffectError, Interruption},
    models::ProgramLocation,
};

/// The maximum bytes of each output stream that the journal stores.
const MAX_STREAM_BYTES: usize = 64 << 10;
/// Linux rejects an environment variable of 128 KiB or more.
const MAX_VARIABLE_BYTES: usize = 100 << 10;
const MAX_FAILURE_STDERR_BYTES: usize = 400;

/// A pipeline author's command.
#[derive(Default)]
pub struct ShellScript {
    pub text: String,
    /// The substituted values and any other environment variables for the command.
    pub env: Vec<(String, String)>,
    /// Variables whose values differ between executions, so that they are no part of the effect's description.
    pub unrecorded_env: Vec<(String, String)>,
    pub stdin: Option<Text>,
    pub timeout: Option<Duration>,
    /// Relative to the workspace.
    pub workdir: PathBuf,
    /// Whether it runs in the sandbox, as an agent's shell does.
    pub is_sandboxed: bool,
    /// Whether it is part of a pipeline's node, which is executed again if the command is killed.
    pub is_in_node: bool,
    /// Whether to fill [`CommandOutput::exit_stacks`].
    pub observes_exits: bool,
}

/// The result of a [`ShellScript`], as the journal stores it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub stdout: Text,
    pub stderr: Text,
    /// Where Python and Node.js processes exited with status 0 while a caller had code left to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exit_stacks: Vec<ExitStack>,
    /// The files that were loaded by a Python or Node.js process whose end was observed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub observed_paths: BTreeSet<PathBuf>,
    #[serde(skip)]
    pub interruption: Option<CommandInterruption>,
}

impl From<shell::ShellOutput> for CommandOutput {
    fn from(output: shell::ShellOutput) -> Self {
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|text| truncate_middle(text, MAX_STREAM_BYTES).into());
        let interruption = CommandInterruption::from_output(&output);
        Self {
            exit_code: output.exit_code,
            timed_out: output.timed_out,
            stdout,
            stderr,
            exit_stacks: Vec::new(),
            observed_paths: BTreeSet::new(),
            interruption,
        }
    }
}

impl CommandOutput {
    fn from_start_error(context: &str, cause: &io::Error) -> Self {
        let message = format!("{context}: {cause}");
        Self {
            interruption: CommandInterruption::from_io_error(cause, &message),
            stderr: message.into(),
            ..Self::default()
        }
    }

    /// Whether the exit code is 0.
    pub fn is_success(&self) -> bool {
        self.exit_code == Some(0)
    }

    /// Whether the shell could not execute the command (126) or find it (127).
    pub fn is_launch_failure(&self) -> bool {
        matches!(self.exit_code, Some(126 | 127))
    }

    /// Returns stdout followed by stderr, each trimmed.
    pub fn combine_streams(&self) -> String {
        [self.stdout.trim(), self.stderr.trim()].join("\n").trim().into()
    }

    /// Describes why the command failed. The text enters prompts, so stored jobs depend on its wording.
    pub fn describe_failure(&self) -> String {
        let summary = match self.exit_code {
            _ if self.timed_out => "the command timed out".into(),
            Some(code) => format!("the command exited with status {code}"),
            None => "the command did not finish".into(),
        };
        match self.stderr.trim() {
            "" => summary,
            stderr => format!("{summary}: {}", truncate_middle(stderr, MAX_FAILURE_STDERR_BYTES)),
        }
    }
}

/// A [`ShellScript`] with its whole environment, and the temporary files that it needs while it runs.
struct PreparedScript {
    text: String,
    location: ProgramLocation,
    stdin: Option<Text>,
    timeout: Option<Duration>,
    confinement: Confinement,
    probe: Option<ExitProbe>,
    _files: Vec<tempfile::NamedTempFile>,
}

impl PreparedScript {
    fn build_command<'a>(&'a self, secrets: &'a Secrets) -> ShellCommand<'a> {
        ShellCommand {
            env: self.location.env.clone(),
            stdin: self.stdin.clone(),
            timeout: self.timeout,
            confinement: self.confinement.clone(),
            ..ShellCommand::new(Program::Script(self.text.clone()), &self.location.cwd, secrets)
        }
    }
}

impl Workspace {
    /// Runs `script` under `name`, unless its result is recorded.
    pub async fn run_script_effect(
        &self,
        scope: &EffectContext,
        name: &str,
        script: ShellScript,
    ) -> Result<CommandOutput, EffectError> {
        let description = self.prepare_script_effect(scope, name, &script).await?;
        let work = async {
            let is_in_node = script.is_in_node;
            let output = self.execute_script(script).await;
            if is_in_node || output.interruption != Some(CommandInterruption::Killed) {
                scope.check_interruption(name, output.interruption.as_ref())?;
            }
            Ok(output)
        };
        scope.run_effect(name, &description, EffectKind::Mutating, Box::pin(work)).await
    }

    /// Like `run_script_effect`, for a command whose model calls are recorded.
    pub async fn run_recorded_script(
        &self,
        recording: CommandRecording<'_>,
        script: ShellScript,
    ) -> Result<CommandOutput, EffectError> {
        let CommandRecording { scope, name, .. } = recording;
        let description = self.prepare_script_effect(scope, name, &script).await?;
        scope.copy_replayed_calls(name);
        let work = async {
            let prepared = match self.prepare_script(script) {
                Ok(prepared) => prepared,
                Err(output) => return Err(Interruption::new_paused(output.stderr)),
            };
            let command = prepared.build_command(&self.scope.get_resources().secrets);
            recording.run_command(command, self.is_copy.then(|| self.root.clone())).await
        };
        // The Recorder applies the time caps, which must not count the time for which forkcast delays calls.
        let effect_scope = scope.clone().without_caps();
        let outcome = effect_scope.run_effect(name, &description, EffectKind::Mutating, Box::pin(work)).await?;
        match outcome.exhaustion {
            Some(exhaustion) => Err(EffectError::Exhausted(exhaustion)),
            None => Ok(to_shell_output(&outcome).into()),
        }
    }

    /// Makes the files ready for `script` unless its result is recorded, and returns the description of its effect.
    async fn prepare_script_effect(
        &self,
        scope: &EffectContext,
        name: &str,
        script: &ShellScript,
    ) -> Result<String, Interruption> {
        if !scope.has_result(name) {
            if script.is_sandboxed {
                self.require_sandbox()?;
            }
            self.checkpoint_action(scope, name).await?;
            self.prepare_for_write().await?;
        }
        let values = script.env.iter().map(|(name, value)| format!("\n{name}={value}"));
        Ok([script.text.clone()].into_iter().chain(values).collect())
    }

    /// Pauses the job if the sandbox is unavailable. A model that got this as a tool error would keep spending, and
    /// might report success.
    pub fn require_sandbox(&self) -> Result<(), Interruption> {
        check_sandbox(&self.scope.get_config().spec.settings.sandbox)
            .map_err(|error| Interruption::Paused(error.to_string()))
    }

    /// Runs `script` without recording it. `FORKCAST_RUN` is added here, so it is no part of an effect's description.
    pub async fn execute_script(&self, script: ShellScript) -> CommandOutput {
        let prepared = match self.prepare_script(script) {
            Ok(prepared) => prepared,
            Err(output) => return *output,
        };
        match shell::run_command(prepared.build_command(&self.scope.get_resources().secrets)).await {
            Ok(output) => {
                let Some(probe) = prepared.probe else { return output.into() };
                let exit_stacks = probe.read_stacks(&self.root);
                CommandOutput { exit_stacks, observed_paths: probe.read_observed_paths(&self.root), ..output.into() }
            }
            Err(error) => CommandOutput::from_start_error(
                &format!("cannot start it in {}", prepared.location.cwd.display()),
                &error,
            ),
        }
    }

    /// Fails with the output of a command that did not start.
    fn prepare_script(&self, mut script: ShellScript) -> Result<PreparedScript, Box<CommandOutput>> {
        let ProgramLocation { cwd, mut env } = self.build_process_context(&script.workdir);
        let (large_variables, small_variables): (Vec<_>, Vec<_>) =
            script.env.into_iter().partition(|(_, value)| value.len() > MAX_VARIABLE_BYTES);
        env.push(("FORKCAST_RUN".into(), self.scope.get_config().spec.format_run_name(self.run)));
        env.extend(small_variables);
        env.extend(script.unrecorded_env);
        // A large value reaches the shell through a file, as a variable that its children do not inherit.
        let mut files = Vec::new();
        for (name, value) in large_variables {
            match tempfile::NamedTempFile::new().and_then(|file| fs::write(&file, value).map(|()| file)) {
                Ok(file) => {
                    script.text = format!("IFS= read -rd '' {name} < \"${name}_FILE\"; {}", script.text);
                    env.push((format!("{name}_FILE"), file.path().to_string_lossy().into()));
                    files.push(file);
                }
                Err(error) => {
                    return Err(CommandOutput::from_start_error(&format!("cannot hand over ${name}"), &error).into());
                }
            }
        }
        let hooks = &self.scope.get_resources().exit_hook_directory;
        let probe =
            match script.observes_exits.then(|| ExitProbe::install_hooks(hooks, &script.text, &mut env)).transpose() {
                Ok(probe) => probe,
                Err(error) => {
                    return Err(CommandOutput::from_start_error("cannot write a temporary file", &error).into());
                }
            };
        let spec = &self.scope.get_config().spec;
        let mut confinement = Confinement::Trusted;
        if script.is_sandboxed {
            let sandbox = Sandbox::new(spec.hidden.clone(), spec.settings.sandbox.clone());
            confinement = Confinement::Agent(sandbox.with_project(&spec.cwd));
        }
        let ShellScript { text, stdin, timeout, .. } = script;
        Ok(PreparedScript {
            text,
            location: ProgramLocation { cwd, env },
            stdin,
            timeout,
            confinement,
            probe,
            _files: files,
        })
    }
}
