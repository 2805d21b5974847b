//! The tools of the agent in a box node.

mod error;
mod files;
mod paths;
mod search;
mod specs;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub(crate) use error::ToolError;
use forkcast_core::{SandboxSettings, ToolSpec, truncate_middle};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Sandbox, Secrets,
    hidden::WorkspaceView,
    run_blocking, shell,
    shell::{CommandInterruption, Confinement, Program, ShellCommand},
    workspace::replace_path,
};

const MAX_TEXT_BYTES: usize = 50_000;
/// The limit per stream, so that stdout and stderr together fit in `MAX_TEXT_BYTES`.
const MAX_STREAM_BYTES: usize = 20_000;
const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 600_000;

/// The result of a tool call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolOutput {
    /// What the model reads, redacted and truncated.
    pub text: String,
    /// Whether the call failed.
    pub is_error: bool,
    /// Set if an external signal or resource exhaustion caused the error.
    pub interruption: Option<CommandInterruption>,
    /// Whether a command failed because the sandbox has no network access.
    pub needs_network: bool,
}

impl ToolOutput {
    pub(crate) fn new(text: &str, is_error: bool, secrets: &Secrets) -> Self {
        Self {
            text: truncate_middle(&secrets.redact_text(text), MAX_TEXT_BYTES).into_owned(),
            is_error,
            ..Self::default()
        }
    }

    pub(crate) fn from_error(error: &ToolError, secrets: &Secrets) -> Self {
        let output = Self::new(&error.to_string(), true, secrets);
        let cause = error.get_io_cause();
        Self { interruption: cause.and_then(|cause| CommandInterruption::from_io_error(cause, &output.text)), ..output }
    }
}

/// The built-in tools for one workspace.
#[derive(Clone, Debug)]
pub struct Toolbox {
    workspace: PathBuf,
    sandbox: Sandbox,
    secrets: Secrets,
    env: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct ShellArguments {
    command: String,
    timeout_ms: Option<u64>,
}

impl Toolbox {
    /// Touches no file until the first call.
    pub fn new(
        workspace: impl Into<PathBuf>,
        hidden: Vec<PathBuf>,
        settings: SandboxSettings,
        secrets: Secrets,
    ) -> Self {
        let secrets = secrets.track_masks();
        Self { workspace: workspace.into(), sandbox: Sandbox::new(hidden, settings), secrets, env: Vec::new() }
    }

    /// Adds variables for the shell, such as a twin's
    /// [`build_git_ceiling_env`](crate::workspace::build_git_ceiling_env).
    pub fn with_env(mut self, env: Vec<(String, String)>) -> Self {
        self.env.extend(env);
        self
    }

    /// Names the user's project directory. See [`Sandbox::with_project`].
    pub fn with_project(mut self, project: &Path) -> Self {
        self.sandbox = self.sandbox.with_project(project);
        self
    }

    /// Returns the specifications of the built-in tools.
    pub fn list_specs() -> Vec<ToolSpec> {
        specs::list_tool_specs()
    }

    /// Whether `path` is inside `workspace` and not hidden, with its links followed.
    pub fn can_read(workspace: &Path, hidden: &[PathBuf], path: &Path) -> bool {
        WorkspaceView::new(workspace, hidden)
            .is_ok_and(|view| paths::resolve_path(&view, &path.to_string_lossy()).is_ok())
    }

    /// Whether the tool `name` never changes a file.
    pub fn is_read_only(name: &str) -> bool {
        matches!(name, "read_file" | "glob" | "grep")
    }

    /// Calls the tool `name`. A failure is an output too, since the model reads it.
    pub async fn call_tool(&self, name: &str, arguments_json: &str) -> ToolOutput {
        let result = self.dispatch_call(name, arguments_json).await;
        result.unwrap_or_else(|error| ToolOutput::from_error(&error, &self.secrets))
    }

    async fn dispatch_call(&self, name: &str, arguments_json: &str) -> Result<ToolOutput, ToolError> {
        if matches!(name, "write_file" | "edit_file") {
            self.secrets.check_arguments(&self.workspace, arguments_json)?;
        }
        match name {
            "read_file" => self.run_file_tool(files::read_file, arguments_json).await,
            "write_file" => self.run_file_tool(files::write_file, arguments_json).await,
            "edit_file" => self.run_file_tool(files::edit_file, arguments_json).await,
            "glob" => self.run_file_tool(search::run_glob, arguments_json).await,
            "grep" => self.run_file_tool(search::run_grep, arguments_json).await,
            "shell" => self.run_shell_tool(arguments_json).await,
            _ => Err(ToolError::UnknownTool { name: name.into() }),
        }
    }

    async fn open_view(&self) -> Result<WorkspaceView, ToolError> {
        let (workspace, hidden) = (self.workspace.clone(), self.sandbox.hidden.clone());
        run_blocking(move || WorkspaceView::new(&workspace, &hidden)).await.map_err(ToolError::OpenWorkspace)
    }

    async fn run_file_tool<A>(
        &self,
        tool: fn(&WorkspaceView, A) -> Result<String, ToolError>,
        arguments_json: &str,
    ) -> Result<ToolOutput, ToolError>
    where
        A: DeserializeOwned + Send + 'static,
    {
        let arguments = parse_arguments(arguments_json)?;
        let view = self.open_view().await?;
        let text = run_blocking(move || tool(&view, arguments)).await?;
        Ok(ToolOutput::new(&text, false, &self.secrets))
    }

    /// Fails if the command did not start.
    async fn run_shell_tool(&self, arguments_json: &str) -> Result<ToolOutput, ToolError> {
        let ShellArguments { command, timeout_ms } = parse_arguments(arguments_json)?;
        let view = self.open_view().await?;
        let timeout_ms = timeout_ms.filter(|&ms| ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS).min(MAX_TIMEOUT_MS);
        let root = view.root.to_string_lossy();
        let command = ShellCommand {
            // An inherited PWD could give the workspace another name, through a symbolic link.
            env: [&[("PWD".to_owned(), root.to_string())], &self.env[..]].concat(),
            timeout: Some(Duration::from_millis(timeout_ms)),
            confinement: Confinement::Agent(self.sandbox.clone()),
            ..ShellCommand::new(Program::Script(command), &view.root, &self.secrets)
        };
        let output = shell::run_command(command).await.map_err(ToolError::StartCommand)?;

        let mut text = String::new();
        for (heading, stream) in [("", &output.stdout), ("[stderr]\n", &output.stderr)] {
            if !stream.is_empty() {
                let mut stream = replace_path(stream, &root, ".");
                if let Some(directory) = self.sandbox.get_temporary_directory() {
                    stream = replace_path(&stream, &directory.to_string_lossy(), "$TMPDIR");
                }
                let line_end = if stream.ends_with('\n') { "" } else { "\n" };
                text.extend([heading, &truncate_middle(&stream, MAX_STREAM_BYTES), line_end]);
            }
        }
        text += &match output.exit_code {
            Some(code) => format!("[exit code {code}]"),
            None if output.timed_out => {
                format!("[timed out after {timeout_ms} ms; timeout_ms can be up to {MAX_TIMEOUT_MS}]")
            }
            None => "[ended by a signal]".to_owned(),
        };
        Ok(ToolOutput {
            interruption: CommandInterruption::from_output(&output),
            needs_network: output.needs_network,
            ..ToolOutput::new(&text, !output.is_success(), &self.secrets)
        })
    }
}

pub(crate) fn parse_arguments<A: DeserializeOwned>(json: &str) -> Result<A, ToolError> {
    // Models send nothing at all for a call without arguments.
    let json = if json.trim().is_empty() { "{}" } else { json };
    serde_json::from_str(json).map_err(ToolError::InvalidArguments)
}
