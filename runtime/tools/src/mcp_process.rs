//! One MCP server process on stdio. Unlike `McpClient`, it is never restarted, because its state would be lost.

use std::{fmt::Display, time::Duration};

use forkcast_core::{Text, ToolSpec, truncate_middle};
use rmcp::{
    RoleClient,
    model::{CallToolRequestParams, ErrorCode, JsonObject, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError},
};
use rustix::process::Signal;
use tokio::{process::Child, task::JoinHandle};

use crate::{
    Confinement, Secrets, ShellCommand,
    clock::run_with_timeout,
    mcp::{RequestError, extract_result_text},
    sandbox::SandboxGuard,
    shell::{MAX_OUTPUT_BYTES, OutputCapture, ProcessGroup, spawn_command},
};

const MAX_STDERR_BYTES: usize = 2000;
/// How long a server has to exit after `SIGTERM`.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the exit status and the stderr of a server that has failed.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(500);

/// Why the server cannot be used any more. Each `cause` is redacted, and ends with the server's stderr.
#[derive(Debug, thiserror::Error)]
pub enum McpProcessError {
    #[error("did not start: {cause}")]
    Start { cause: String },
    #[error("did not answer a call of `{tool}`: {cause}")]
    Call { tool: String, cause: String },
    #[error("did not shut down cleanly: {cause}")]
    Shutdown { cause: String },
}

/// A server's answer to one call.
pub struct McpCallResult {
    /// Redacted.
    pub text: Text,
    pub is_error: bool,
    /// The server reported a JSON-RPC error other than invalid parameters, so the call's arguments may not be the cause.
    pub is_internal_error: bool,
}

/// A running server. Dropping it kills the server's process group.
pub struct McpProcess {
    service: RunningService<RoleClient, ()>,
    process: ServerProcess,
    timeout: Duration,
    /// The server's tools, in its own order.
    pub tools: Vec<ToolSpec>,
}

struct ServerProcess {
    group: ProcessGroup,
    child: Child,
    stderr: JoinHandle<String>,
    secrets: Secrets,
    _guard: SandboxGuard,
    /// Owns the sandbox's temporary directory.
    _confinement: Confinement,
}

impl McpProcess {
    /// Starts `command` and lists its tools. `timeout` applies to that, to each call, and to the exit.
    pub async fn start_server(command: ShellCommand<'_>, timeout: Duration) -> Result<Self, McpProcessError> {
        let command = ShellCommand { stdin: Some(Text::default()), ..command };
        let mut lifecycle_mode = ClientLifecycleMode::Initialize;
        loop {
            let mut process = ServerProcess::spawn_process(&command).await?;
            let pipes = process.child.stdout.take().zip(process.child.stdin.take()).expect("both are piped");
            let is_first_attempt = matches!(lifecycle_mode, ClientLifecycleMode::Initialize);
            let connect = async {
                let service = ()
                    .serve_with_lifecycle(pipes, lifecycle_mode)
                    .await
                    .map_err(|error| RequestError::StdioHandshake { cause: error.into(), stderr: String::new() })?;
                let tools = service.list_all_tools().await.map_err(|error| RequestError::ListTools(error.into()))?;
                Ok((service, tools))
            };
            match run_with_timeout(timeout, Box::pin(connect)).await.unwrap_or(Err(RequestError::Timeout(timeout))) {
                Ok((service, tools)) => {
                    let tools = tools.into_iter().map(|tool| ToolSpec {
                        name: tool.name.as_ref().into(),
                        description: tool.description.as_deref().unwrap_or(&tool.name).into(),
                        parameters: JsonObject::clone(&tool.input_schema).into(),
                    });
                    return Ok(Self { service, process, timeout, tools: tools.collect() });
                }
                // Servers from protocol version 2026-07-28 may lack the `initialize` handshake.
                Err(error) if is_first_attempt && error.may_be_version_mismatch() => {
                    lifecycle_mode =
                        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                }
                Err(error) => return Err(McpProcessError::Start { cause: process.describe_failure(error).await }),
            }
        }
    }

    /// Calls the tool `name`. An error that the server reports is a result; after an `Err`, its state is unknown.
    pub async fn call_tool(&mut self, name: &str, arguments: JsonObject) -> Result<McpCallResult, McpProcessError> {
        let request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        let response = run_with_timeout(self.timeout, Box::pin(self.service.call_tool(request))).await;
        let error = match response {
            Some(Ok(result)) => {
                let is_error = result.is_error == Some(true);
                let text = self.redact_output(&extract_result_text(result).unwrap_or_default());
                return Ok(McpCallResult { text, is_error, is_internal_error: false });
            }
            Some(Err(ServiceError::McpError(error))) => {
                // Servers also report exceptions with codes of their own, such as -32000.
                let is_internal_error = error.code != ErrorCode::INVALID_PARAMS;
                return Ok(McpCallResult {
                    text: self.redact_output(&error.message),
                    is_error: true,
                    is_internal_error,
                });
            }
            Some(Err(error)) => RequestError::CallTool(error.into()),
            None => RequestError::Timeout(self.timeout),
        };
        Err(McpProcessError::Call { tool: name.into(), cause: self.process.describe_failure(error).await })
    }

    /// Closes the server's stdin and waits for it to exit, so that it can save its state. A server that keeps running
    /// gets `SIGTERM`. Only exit status 0 shows that the state is saved.
    pub async fn stop_server(&mut self) -> Result<(), McpProcessError> {
        let exit = async {
            self.service.close().await.ok();
            self.process.child.wait().await
        };
        let status = run_with_timeout(self.timeout, exit).await;
        match status {
            Some(Ok(status)) if status.success() => {}
            Some(_) => {
                let cause = self.process.describe_failure("its state may not be saved").await;
                return Err(McpProcessError::Shutdown { cause });
            }
            None => {
                self.process.group.send_signal(Signal::TERM);
                let status = run_with_timeout(TERMINATION_TIMEOUT, self.process.child.wait()).await;
                if !matches!(status, Some(Ok(status)) if status.success()) {
                    let problem = format!(
                        "it did not exit within the `timeout` of {:?} after its stdin closed, so its state may not be saved",
                        self.timeout
                    );
                    return Err(McpProcessError::Shutdown { cause: self.process.describe_failure(problem).await });
                }
            }
        }
        self.process.group.send_signal(Signal::KILL);
        Ok(())
    }

    fn redact_output(&self, text: &str) -> Text {
        truncate_middle(&self.process.secrets.redact_text(text), MAX_OUTPUT_BYTES).into()
    }
}

impl ServerProcess {
    async fn spawn_process(command: &ShellCommand<'_>) -> Result<Self, McpProcessError> {
        let spawned = spawn_command(command, None).await;
        let (mut child, group, guard) = spawned.map_err(|cause| McpProcessError::Start { cause: cause.to_string() })?;
        let mut pipe = child.stderr.take().expect("it is piped");
        let mut capture = OutputCapture::new(command.secrets, MAX_STDERR_BYTES);
        let stderr = tokio::spawn(async move {
            capture.read_to_end(&mut pipe).await;
            capture.into_text()
        });
        let secrets = command.secrets.clone();
        Ok(Self { group, child, stderr, secrets, _guard: guard, _confinement: command.confinement.clone() })
    }

    /// Kills the server, and returns `cause` with its exit status and stderr. Call it at most once.
    async fn describe_failure(&mut self, cause: impl Display) -> String {
        let mut description = self.secrets.redact_text(&cause.to_string()).into_owned();
        if let Some(Ok(status)) = run_with_timeout(DIAGNOSIS_TIMEOUT, self.child.wait()).await {
            description += &format!(" ({status})");
        }
        self.group.send_signal(Signal::KILL);
        let stderr = run_with_timeout(DIAGNOSIS_TIMEOUT, &mut self.stderr).await.and_then(Result::ok);
        format!("{description}\n{}", stderr.unwrap_or_default()).trim_end().to_owned()
    }
}
