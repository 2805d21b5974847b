//! Starts a program behind its proxy, feeds its standard input, and waits for it.

use std::{io, net::TcpListener, sync::Arc};

use forkcast_pipeline::expand_argument;
use forkcast_proxy::ProxyServer;
use forkcast_tools::{
    Confinement, Program, ShellCommand,
    shell::{RunningCommand, ShellOutput},
};
use tokio_util::sync::CancellationToken;

use super::{ProgramExecution, input::ProgramInput};
use crate::effects::EffectContext;

/// How a program's process ended.
pub(super) struct ProcessExit {
    pub output: ShellOutput,
    pub has_blocked_connection: bool,
    pub has_left_processes: bool,
    /// It read beyond the recorded part of its standard input.
    pub has_exhausted_input: bool,
}

/// One execution of a program, before it starts.
pub(super) struct ProgramProcess {
    pub scope: EffectContext,
    pub execution: Arc<ProgramExecution>,
    pub env: Vec<(String, String)>,
    pub proxy_port: u16,
    pub input: ProgramInput,
    pub kill_token: CancellationToken,
}

impl ProgramProcess {
    /// Runs the program to its end. `on_listener` gets the proxy's socket in the sandbox's network namespace.
    pub async fn run_process(mut self, on_listener: impl FnOnce(TcpListener)) -> io::Result<ProcessExit> {
        let execution = &*self.execution;
        let resources = self.scope.get_resources();
        let confinement = match execution.sandbox.clone() {
            Some(sandbox) => Confinement::Agent(sandbox.with_proxy_port(self.proxy_port)),
            None => Confinement::Recorded,
        };
        let program = match &execution.program {
            Program::Argv(arguments) => {
                Program::Argv(arguments.iter().map(|text| execution.localize_paths(text)).collect())
            }
            script => script.clone(),
        };
        let command = ShellCommand {
            env: self.env.clone(),
            stdin: Some(Default::default()),
            timeout: execution.timeout,
            confinement,
            ..ShellCommand::new(program, &execution.cwd, &resources.secrets)
        };
        let terminal = self.input.open_terminal()?;
        let mut running = RunningCommand::start_command(command, terminal.as_ref()).await?;
        if let Some(listener) = running.take_proxy_listener() {
            on_listener(listener);
        }
        let echoed_streams = self.input.select_echoed_streams(execution);
        let stdin = running.take_stdin();
        let input = &mut self.input;
        let feed_input = async {
            // A program need not read its input.
            match &terminal {
                Some(terminal) => input.feed_terminal(terminal).await.ok(),
                None => input.feed_pipe(stdin.expect("the command has an input")).await.ok(),
            };
            std::future::pending().await
        };
        let output = tokio::select! {
            output = running.wait_for_output(echoed_streams, self.kill_token.cancelled()) => output?,
            never = feed_input => never,
        };
        Ok(ProcessExit {
            output,
            has_blocked_connection: running.has_blocked_connection(),
            has_left_processes: running.has_left_processes,
            has_exhausted_input: self.input.is_exhausted(terminal.as_ref()),
        })
    }
}

/// Returns the variables of `execution`, and those that point its SDKs at `server` with a key of this run only.
pub(super) fn build_environment(
    scope: &EffectContext,
    execution: &ProgramExecution,
    server: &ProxyServer,
) -> Vec<(String, String)> {
    let settings = &scope.get_config().spec.settings;
    let mut env = Vec::new();
    let is_configured =
        |name: &String| settings.providers.values().any(|provider| provider.api_key_env.as_ref() == Some(name));
    for name in forkcast_llm::list_key_variables(&settings.providers) {
        if is_configured(&name) || (name.ends_with("_KEY") && std::env::var_os(&name).is_some()) {
            env.push((name, server.get_key().to_owned()));
        }
    }
    env.extend(server.list_variables().into_iter().map(|(name, value)| (name.to_owned(), value)));
    env.push(("FORKCAST_PROXY_URL".into(), format!("http://127.0.0.1:{}", server.get_port())));
    env.push(("FORKCAST_PROXY_KEY".into(), server.get_key().into()));
    for name in ["NO_PROXY", "no_proxy"] {
        let inherited = [name, "NO_PROXY", "no_proxy"].into_iter().find_map(|name| std::env::var(name).ok());
        if inherited.as_deref() != Some("*") {
            let hosts = inherited.filter(|hosts| !hosts.is_empty()).into_iter().chain(["127.0.0.1".into()]);
            env.push((name.into(), hosts.collect::<Vec<_>>().join(",")));
        }
    }
    env.extend(execution.env.iter().cloned());
    for (name, value) in &execution.twin.program.env {
        // The variables above come first, so that `$OPENAI_API_KEY` is the run's key and not the real one.
        let lookup = |name: &str| {
            let own_value = env.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
            let inherited_value = std::env::var(name).ok().map(|value| {
                let is_key = scope.get_resources().secrets.is_declared_variable(name, &value);
                if is_key { server.get_key().to_owned() } else { value }
            });
            own_value.or(inherited_value).map(Into::into)
        };
        let value = execution.localize_paths(&expand_argument(value, &lookup));
        env.push((name.clone(), value));
    }
    env
}
