//! A run's `[environment]`: an MCP server whose state is a function of the conversation's tool calls.
//!
//! The start, each call and the stop are effects, so a replay starts no server. The first effect without a recorded
//! result resets the run's files, starts a server, and sends it every earlier call. That one path serves a new run, a
//! resume and a move to another worker, whether the server keeps its state in memory or on disk.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use forkcast_config::EnvironmentSettings;
use forkcast_core::{Text, ToolCall, ToolResult, ToolSpec};
use forkcast_journal::{Fork, JobSpec, RunId, StopReason};
use forkcast_services::{EffectContext, EffectKind, Interruption, Workspace};
use forkcast_tools::{Confinement, McpProcess, McpProcessError, Program, Sandbox, ShellCommand};
use forkcast_transcript::{Conversation, ConversationEntry, LoggedCall, list_logged_calls};
use futures::future::BoxFuture;
use regex::Regex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::{
    ConversationError,
    cache::get_fork_prefix,
    endpoint::MAX_PAUSES,
    environment_errors::{CallOutcome, InternalErrorTracker, ServerCheck},
    environment_session::EnvironmentSession,
    project_files::ProjectFile,
};

/// A request to a server.
type Operation<T> =
    dyn for<'s> Fn(&'s mut EnvironmentSession) -> BoxFuture<'s, Result<T, McpProcessError>> + Send + Sync;

/// The server process that an operation is sent to.
#[derive(Clone, Copy, PartialEq)]
enum SessionKind {
    /// The run's server.
    Current,
    /// A new server that has received the earlier calls. It replaces the run's server.
    Restarted,
    /// A new server that has received no call. The next operation starts another.
    Scratch,
}

pub(super) struct Environment {
    /// It has no caps, so a slow server cannot use up a twin's time.
    scope: EffectContext,
    settings: EnvironmentSettings,
    ignored_patterns: Arc<[Regex]>,
    workspace: Arc<Workspace>,
    source: Arc<Conversation>,
    /// `FORKCAST_RUN` and `FORKCAST_CASE`.
    variables: Vec<(String, String)>,
    /// The server's tools, as recorded at the run's start.
    pub tools: Vec<ToolSpec>,
    /// The server did not reach the state at the fork, so `stop_server` will return at least one problem.
    pub has_prefix_mismatch: bool,
    state: Mutex<EnvironmentState>,
    internal_errors: Mutex<InternalErrorTracker>,
}

/// The recorded result of the effect `start`.
#[derive(Serialize, Deserialize)]
struct StartResult {
    tools: Vec<ToolSpec>,
    /// A call of the prefix had another result than in the conversation.
    has_problems: bool,
}

#[derive(Default)]
struct EnvironmentState {
    /// The prefix's calls, then the twin's.
    calls: Vec<LoggedCall>,
    session: Option<EnvironmentSession>,
    /// A file that the command names differs between the job's snapshot and the project.
    has_outdated_files: bool,
    /// The snapshot's server has failed, so the project's version of those files replaces it.
    uses_project_files: bool,
}

impl Environment {
    /// Starts the server of `run`, and brings it to the state at the fork. `scope` is the run's root context.
    pub async fn start_server(
        scope: &EffectContext,
        settings: &EnvironmentSettings,
        run: RunId,
        fork: &Fork,
        workspace: &Arc<Workspace>,
    ) -> Result<Self, ConversationError> {
        let spec = &scope.get_config().spec;
        let prefix = get_fork_prefix(fork);
        let calls = list_server_calls(spec, prefix.get_shared_messages());
        let patterns = settings.ignore.iter().map(|pattern| Regex::new(pattern));
        let mut environment = Self {
            scope: scope.create_child("environment"),
            settings: settings.clone(),
            ignored_patterns: patterns.collect::<Result<_, _>>().map_err(Interruption::new_diverged)?,
            workspace: workspace.clone(),
            source: prefix.source.clone(),
            variables: vec![
                ("FORKCAST_RUN".into(), spec.format_run_name(run)),
                ("FORKCAST_CASE".into(), fork.case.to_string()),
            ],
            tools: Vec::new(),
            has_prefix_mismatch: false,
            state: EnvironmentState { calls, ..EnvironmentState::default() }.into(),
            internal_errors: Mutex::default(),
        };
        let description = format!("start the environment: {}", settings.command.join(" "));
        let inspect_session: Box<Operation<StartResult>> = Box::new(|session| {
            let result = StartResult { tools: session.get_tools().to_vec(), has_problems: session.has_problems() };
            Box::pin(std::future::ready(Ok(result)))
        });
        let kind = environment.get_call_kind();
        let start =
            environment.run_operation("start", &description, kind, SessionKind::Current, inspect_session).await?;
        environment.tools = start.tools;
        let missing_tools = environment.describe_missing_tools().await;
        environment.has_prefix_mismatch = start.has_problems || !missing_tools.is_empty();
        Ok(environment)
    }

    /// Returns the server's result for `call` as the effect `name`, or `None` if the server has no such tool.
    pub async fn call_tool(
        &self,
        name: &str,
        call: &ToolCall,
        arguments: Map<String, Value>,
    ) -> Result<Option<ToolResult>, ConversationError> {
        let mut result = None;
        if let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name) {
            let mut outcome = self.send_call(name, call, arguments.clone(), SessionKind::Current).await?;
            if outcome.needs_diagnosis(tool, call) {
                // The bot never receives a transient error.
                outcome = self.send_call(&format!("{name}.retry"), call, arguments, SessionKind::Restarted).await?;
            }
            let mut internal_errors = self.internal_errors.lock().await;
            if outcome.needs_diagnosis(tool, call) && internal_errors.server_check.is_none() {
                internal_errors.server_check = Some(self.check_server(&format!("{name}.check")).await?);
            }
            internal_errors.record_outcome(tool, call, &outcome);
            result = Some(outcome.result);
        }
        self.state.lock().await.calls.push(LoggedCall { call: call.clone(), result: result.clone() });
        Ok(result)
    }

    async fn send_call(
        &self,
        name: &str,
        call: &ToolCall,
        arguments: Map<String, Value>,
        session_kind: SessionKind,
    ) -> Result<CallOutcome, ConversationError> {
        let description = format!("{}\n{}", call.name, call.arguments);
        let call = call.clone();
        let send_call: Box<Operation<CallOutcome>> =
            Box::new(move |session| Box::pin(session.send_call(call.clone(), arguments.clone())));
        Box::pin(self.run_operation(name, &description, self.get_call_kind(), session_kind, send_call)).await
    }

    /// Sends all the calls of the source conversation to a new server, as the effect `name`.
    async fn check_server(&self, name: &str) -> Result<ServerCheck, ConversationError> {
        let calls = list_server_calls(&self.scope.get_config().spec, &self.source.messages);
        let check: Box<Operation<ServerCheck>> = Box::new(move |session| Box::pin(session.check_server(calls.clone())));
        Box::pin(self.run_operation(name, "check the environment", self.get_call_kind(), SessionKind::Scratch, check))
            .await
    }

    /// Returns the number of internal errors that the bot has received.
    pub async fn count_internal_errors(&self) -> u32 {
        self.internal_errors.lock().await.error_count
    }

    /// Stops the server, so that the run's files hold its final state. Returns the reasons to doubt that state.
    pub async fn stop_server(&self) -> Result<Vec<Text>, ConversationError> {
        let stop: Box<Operation<Vec<Text>>> = Box::new(|session| Box::pin(session.stop_server()));
        let mut problems = self
            .run_operation("stop", "stop the environment", EffectKind::Mutating, SessionKind::Current, stop)
            .await?;
        self.state.lock().await.session = None;
        problems.extend(self.describe_missing_tools().await);
        problems.extend(self.internal_errors.lock().await.list_problems());
        if problems.is_empty() && self.has_prefix_mismatch {
            // The server that a resume started matched the prefix, but the twin's replies were already skipped.
            problems.push("the environment answered an earlier call differently before the job was resumed".into());
        }
        Ok(problems)
    }

    /// Returns a problem for each tool that has been called, and that neither the server nor `[tools]` has.
    async fn describe_missing_tools(&self) -> Vec<Text> {
        let state = self.state.lock().await;
        let configured_tools = &self.scope.get_config().spec.twins.tools;
        let mut problems: Vec<Text> = Vec::new();
        let called_tools: BTreeSet<&Text> = state.calls.iter().map(|logged| &logged.call.name).collect();
        for name in called_tools {
            if !self.has_tool(name) && !configured_tools.contains_key(&**name) {
                let problem = format!(
                    "the environment has no tool `{name}`. If that tool changes no state, give `[tools.{name}]` a `fixture`"
                );
                problems.push(problem.into());
            }
        }
        problems
    }

    fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| *tool.name == *name)
    }

    /// A worker uploads the files after each mutating effect, and only those after the stop are ever used.
    fn get_call_kind(&self) -> EffectKind {
        if self.workspace.is_mirrored() { EffectKind::Idempotent } else { EffectKind::Mutating }
    }

    /// Runs `operation` as the effect `name`. A failure pauses the job, and after `MAX_PAUSES` leaves the run unscored.
    async fn run_operation<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        description: &str,
        kind: EffectKind,
        session_kind: SessionKind,
        operation: Box<Operation<T>>,
    ) -> Result<T, ConversationError> {
        let work = async {
            let mut state = self.state.lock().await;
            let error = loop {
                let error = match Box::pin(self.attempt_operation(&mut state, session_kind, &*operation)).await? {
                    Ok(value) => return Ok(Ok(value)),
                    Err(error) => error,
                };
                if !state.has_outdated_files || std::mem::replace(&mut state.uses_project_files, true) {
                    break error;
                }
            };
            let problem = format!("the `[environment]` server {error}");
            // A server that does not start fails every run, so skipping this one would not help.
            if matches!(error, McpProcessError::Start { .. }) || self.scope.count_unfinished_starts(name) < MAX_PAUSES {
                return Err(Interruption::Paused(format!(
                    "{problem}\nNo twin is scored for that. Repair the server and resume, or correct `[environment]` \
                     and start a new job"
                )));
            }
            Ok(Err(Text::from(problem)))
        };
        let outcome = self.scope.run_effect(name, description, kind, Box::pin(work)).await;
        outcome
            .map_err(ConversationError::from_bot_error)?
            .map_err(|cause| ConversationError::Unscored(StopReason::Error, cause))
    }

    /// The inner error is the server's, whose session is then discarded.
    async fn attempt_operation<T>(
        &self,
        state: &mut EnvironmentState,
        session_kind: SessionKind,
        operation: &Operation<T>,
    ) -> Result<Result<T, McpProcessError>, Interruption> {
        if session_kind != SessionKind::Current {
            state.session = None;
        }
        if state.session.is_none() {
            self.reset_files(state).await?;
        }
        let attempt = async {
            let mut session = match state.session.take() {
                Some(session) => session,
                None if session_kind == SessionKind::Scratch => self.open_session(&[]).await?,
                None => self.open_session(&state.calls).await?,
            };
            let value = operation(&mut session).await?;
            state.session = (session_kind != SessionKind::Scratch).then_some(session);
            Ok(value)
        };
        Ok(attempt.await)
    }

    async fn reset_files(&self, state: &mut EnvironmentState) -> Result<(), Interruption> {
        self.workspace.reset_copy().await?;
        self.workspace.require_sandbox()?;
        if !self.scope.get_resources().host.shares_job_file_system() {
            return Ok(());
        }
        let spec = &self.scope.get_config().spec;
        for argument in self.settings.command.iter().flat_map(|argument| argument.split_whitespace()) {
            let file = ProjectFile::from_argument(spec, &self.workspace, argument);
            let Some(file) = file.filter(|file| !file.has_same_content()) else { continue };
            state.has_outdated_files = true;
            if state.uses_project_files {
                file.copy_to_workspace();
            }
        }
        Ok(())
    }

    async fn open_session(&self, calls: &[LoggedCall]) -> Result<EnvironmentSession, McpProcessError> {
        let spec = &self.scope.get_config().spec;
        let mut location = self.workspace.build_process_context(Path::new(""));
        location.env.extend(self.variables.iter().cloned());
        let sandbox = Sandbox::new(spec.hidden.clone(), spec.settings.sandbox.clone()).with_project(&spec.cwd);
        let program = Program::Argv(self.settings.command.clone());
        let command = ShellCommand {
            env: location.env,
            confinement: Confinement::Agent(sandbox),
            ..ShellCommand::new(program, &location.cwd, &self.scope.get_resources().secrets)
        };
        let server = McpProcess::start_server(command, self.settings.timeout).await?;
        let mut session = EnvironmentSession::new(server, self.ignored_patterns.clone());
        for logged in calls {
            session.replay_call(logged).await?;
        }
        Ok(session)
    }
}

/// Returns the calls in `entries`, except those of live tools.
fn list_server_calls(spec: &JobSpec, entries: &[ConversationEntry]) -> Vec<LoggedCall> {
    let mut calls = list_logged_calls(entries);
    calls.retain(|logged| spec.twins.tools.get(&*logged.call.name).is_none_or(|tool| tool.live.is_none()));
    calls
}
