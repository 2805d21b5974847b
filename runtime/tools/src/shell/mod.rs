//! Runs one command in a process group of its own.

mod capture;
mod interruption;
mod process_group;
mod spawn_slot;
mod terminal;

use std::{
    io,
    net::TcpListener,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

pub(crate) use capture::OutputCapture;
use forkcast_core::Text;
pub use interruption::CommandInterruption;
pub(crate) use process_group::ProcessGroup;
use rustix::process::Signal;
pub use terminal::{InputTerminal, wait_for_terminal_input};
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
    time::{sleep, timeout},
};

use crate::{Sandbox, Secrets, repository::GIT_LOCATION_VARIABLES, run_blocking, sandbox::SandboxGuard};

/// Stdout and stderr are each truncated in the middle to this size.
pub const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// The delay between `SIGTERM` and `SIGKILL` for a command that timed out.
const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How long to keep reading after the command exits, if a background child holds the pipes open.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// The line that ends the standard error of a command that failed for lack of network access.
const NETWORK_ADVICE: &str = "[The sandbox has no network access, except to servers that the same command starts. If this \
    command needs it, the user must set `network = true` under [sandbox] in forkcast.toml]\n";

/// What a command executes.
#[derive(Clone, Debug)]
pub enum Program {
    /// Runs in bash.
    Script(String),
    /// A program and its arguments, run without a shell.
    Argv(Vec<String>),
}

/// Whether a command runs in the sandbox.
#[derive(Clone, Debug)]
pub enum Confinement {
    /// A pipeline author's command. Its background processes run until forkcast exits.
    Trusted,
    /// The user's own program behind the proxy. It inherits no provider key, and its background processes are killed
    /// when it exits.
    Recorded,
    /// A model's command, with `cwd` as its workspace. Its background processes are killed when it exits.
    Agent(Sandbox),
}

/// The input of [`run_command`].
#[derive(Debug)]
pub struct ShellCommand<'a> {
    pub program: Program,
    pub cwd: &'a Path,
    /// Added to the inherited environment.
    pub env: Vec<(String, String)>,
    pub stdin: Option<Text>,
    pub timeout: Option<Duration>,
    pub secrets: &'a Secrets,
    pub confinement: Confinement,
}

/// The result of a command that started. Both streams are redacted.
#[derive(Clone, Debug, PartialEq)]
pub struct ShellOutput {
    /// `None` after a timeout or a fatal signal.
    pub exit_code: Option<i32>,
    /// The number of the fatal signal, unless the command timed out.
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
    /// Whether it failed because the sandbox has no network access. `stderr` then ends with advice.
    pub needs_network: bool,
}

impl ShellOutput {
    /// Whether the exit code is 0.
    pub fn is_success(&self) -> bool {
        self.exit_code == Some(0)
    }
}

impl<'a> ShellCommand<'a> {
    /// A trusted command with no input and no time limit.
    pub fn new(program: Program, cwd: &'a Path, secrets: &'a Secrets) -> Self {
        Self { program, cwd, env: Vec::new(), stdin: None, timeout: None, secrets, confinement: Confinement::Trusted }
    }
}

/// Dropping the future kills the command's whole process group. An error means that the command did not start.
pub async fn run_command(command: ShellCommand<'_>) -> io::Result<ShellOutput> {
    RunningCommand::start_command(command, None)
        .await?
        .wait_for_output(EchoedStreams::None, std::future::pending())
        .await
}

/// The streams of a command that are also written to this process's standard error, as they arrive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EchoedStreams {
    None,
    StandardError,
    Both,
}

/// A command that has started. Dropping it kills the command's whole process group.
pub struct RunningCommand<'a> {
    command: ShellCommand<'a>,
    child: Child,
    /// `None` once the command has exited.
    group: Option<ProcessGroup>,
    guard: SandboxGuard,
    /// Whether other processes of its group were still running when it exited.
    pub has_left_processes: bool,
}

impl<'a> RunningCommand<'a> {
    /// Returns once the program has been executed. A `terminal` is its standard input, in place of `command.stdin`.
    pub async fn start_command(command: ShellCommand<'a>, terminal: Option<&InputTerminal>) -> io::Result<Self> {
        if let Program::Script(script) = &command.program {
            command.secrets.check_script(command.cwd, script, &command.env).map_err(io::Error::other)?;
        }
        let (child, group, guard) = spawn_command(&command, terminal).await?;
        Ok(Self { command, child, group: Some(group), guard, has_left_processes: false })
    }

    /// Takes the pipe of a command whose `stdin` is set. The caller then writes the input.
    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// For a sandbox with a proxy port: the listener on that port, if the command has a network namespace of its own.
    pub fn take_proxy_listener(&mut self) -> Option<TcpListener> {
        self.guard.take_proxy_listener()
    }

    /// Whether the sandbox has blocked a connection of the command.
    pub fn has_blocked_connection(&self) -> bool {
        self.guard.has_blocked_connection()
    }

    /// Waits for the command to exit, and kills it once `kill_signal` completes.
    pub async fn wait_for_output(
        &mut self,
        echoed_streams: EchoedStreams,
        kill_signal: impl Future<Output = ()>,
    ) -> io::Result<ShellOutput> {
        let Self { command, child, guard, .. } = self;
        let group = self.group.take().expect("a command is awaited once");
        let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let mut stdout_capture = OutputCapture::new(command.secrets, MAX_OUTPUT_BYTES);
        let mut stderr_capture = OutputCapture::new(command.secrets, MAX_OUTPUT_BYTES);
        stdout_capture.is_echoed = echoed_streams == EchoedStreams::Both;
        stderr_capture.is_echoed = echoed_streams != EchoedStreams::None;
        let stdin = child.stdin.take().zip(command.stdin.take());
        let write_stdin = async {
            if let Some((mut pipe, text)) = stdin {
                // A command need not read its input.
                let _ = pipe.write_all(text.as_bytes()).await;
            }
        };
        let kill_on_signal = async {
            kill_signal.await;
            group.send_signal(Signal::KILL);
        };
        let pump_pipes = async {
            tokio::join!(
                write_stdin,
                kill_on_signal,
                stdout_capture.read_to_end(&mut stdout),
                stderr_capture.read_to_end(&mut stderr)
            );
            std::future::pending().await
        };
        let status = tokio::select! {
            wait_result = wait_with_timeout(child, &group, command.timeout) => wait_result?,
            never = pump_pipes => never,
        };
        let exit_code = status.and_then(|status| status.code());
        let signal = status.and_then(|status| status.signal());
        let timed_out = status.is_none();
        self.has_left_processes = exit_code.is_some() && group.is_alive();
        let allows_background = !timed_out && matches!(command.confinement, Confinement::Trusted);
        let background_group = Some(group).filter(|group| allows_background && group.is_alive());
        let _ = timeout(OUTPUT_DRAIN_TIMEOUT, async {
            tokio::join!(stdout_capture.read_to_end(&mut stdout), stderr_capture.read_to_end(&mut stderr))
        })
        .await;
        if let Some(group) = background_group {
            tokio::spawn(drain_background_output(group, stdout, stderr));
        }
        let mut output = ShellOutput {
            exit_code,
            signal,
            timed_out,
            stdout: stdout_capture.into_text(),
            stderr: stderr_capture.into_text(),
            needs_network: false,
        };
        output.needs_network = guard.needs_network(output.is_success(), [&output.stdout, &output.stderr]);
        // A recorded program may reach its proxy and nothing else, so its caller gives other advice.
        if output.needs_network && !guard.has_proxy {
            if !output.stderr.is_empty() && !output.stderr.ends_with('\n') {
                output.stderr.push('\n');
            }
            output.stderr += NETWORK_ADVICE;
        }
        Ok(output)
    }
}

pub(crate) async fn spawn_command(
    command: &ShellCommand<'_>,
    terminal: Option<&InputTerminal>,
) -> io::Result<(Child, ProcessGroup, SandboxGuard)> {
    let mut process = match &command.program {
        Program::Script(script) => build_process_command("bash", ["-c", "--", script], command.cwd),
        Program::Argv(argv) => {
            let (name, arguments) = argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
            build_process_command(name, arguments.iter().map(String::as_str), command.cwd)
        }
    };
    process.stdin(match terminal {
        Some(terminal) => terminal.open_input()?,
        None if command.stdin.is_some() => Stdio::piped(),
        None => Stdio::null(),
    });
    let (confinement, secrets) = (command.confinement.clone(), command.secrets.clone());
    let (cwd, env) = (command.cwd.to_owned(), command.env.clone());
    let slot = spawn_slot::SpawnSlot::new();
    let permit = slot.create_permit();
    run_blocking(move || {
        let mut guard = match confinement {
            Confinement::Agent(sandbox) => sandbox.confine_command(process.as_std_mut(), &cwd, &secrets)?,
            Confinement::Trusted => SandboxGuard::default(),
            Confinement::Recorded => {
                for name in secrets.list_declared_variables() {
                    process.env_remove(name);
                }
                SandboxGuard::default()
            }
        };
        permit.spawn_process(|| {
            let (child, group) = ProcessGroup::spawn_command(process.envs(env)).map_err(|error| {
                let name = process.as_std().get_program().display();
                io::Error::new(error.kind(), format!("cannot start `{name}` in {}: {error}", cwd.display()))
            })?;
            guard.start_monitoring()?;
            Ok((child, group, guard))
        })
    })
    .await?;
    Ok(slot.take_process())
}

pub(crate) fn build_process_command<'a>(
    name: &str,
    arguments: impl IntoIterator<Item = &'a str>,
    cwd: &Path,
) -> tokio::process::Command {
    let mut process = tokio::process::Command::new(name);
    process.args(arguments).current_dir(cwd).stdout(Stdio::piped()).stderr(Stdio::piped());
    for variable in GIT_LOCATION_VARIABLES {
        process.env_remove(variable);
    }
    process
}

/// Waits for `child` to exit. Returns `None` if it ran longer than `limit`.
async fn wait_with_timeout(
    child: &mut Child,
    group: &ProcessGroup,
    limit: Option<Duration>,
) -> io::Result<Option<ExitStatus>> {
    if let Some(status) = crate::clock::run_with_timeout(limit.unwrap_or(Duration::MAX), child.wait()).await {
        return status.map(Some);
    }
    group.send_signal(Signal::TERM);
    let _ = timeout(TERMINATION_GRACE_PERIOD, child.wait()).await;
    Ok(None)
}

/// Discards a background child's output, since a closed pipe would kill it, and holds its group until it ends.
async fn drain_background_output(group: ProcessGroup, mut stdout: ChildStdout, mut stderr: ChildStderr) {
    let discard = async {
        let _ = tokio::join!(async { copy(&mut stdout, &mut sink()).await }, async {
            copy(&mut stderr, &mut sink()).await
        });
        std::future::pending().await
    };
    let ended = async {
        while group.is_alive() {
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! { () = discard => {}, () = ended => {} }
}
