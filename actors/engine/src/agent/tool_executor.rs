//! Selects the tools available to a node's agent, and executes its tool calls with the node's pre and post hooks.

use std::sync::{Arc, Once};

use forkcast_core::{Text, ToolCall, ToolResult, ToolSpec};
use forkcast_graph::{ToolSelection, Verdict, verdict};
use forkcast_pipeline::{BUILT_IN, ModelInfo, REPORT_OUTCOME};
use forkcast_services::{
    CommandOutput, EffectContext, EffectError, EffectKind, Interruption, ProgramLocation, ShellScript,
};
use forkcast_tools::{ToolOutput, Toolbox};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::status_file::StatusFile;
use crate::execution::{NodeExecution, RepeatDecision};

/// Warns the user once per process, because the model cannot change the setting.
fn warn_of_blocked_network() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "an agent's command failed after the sandbox blocked a connection. If it needs the network, set \
             `network = true` under [sandbox] in forkcast.toml"
        );
    });
}

/// Upper bound on what the node's `tools` attribute can allow.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ToolAccess {
    None,
    Read,
    Write,
}

/// Executes the tool calls of one agent.
pub(super) struct ToolExecutor<'a> {
    execution: &'a NodeExecution,
    access: ToolAccess,
    has_tools: bool,
    is_program: bool,
    pub status_file: StatusFile<'a>,
}

impl<'a> ToolExecutor<'a> {
    pub fn new(execution: &'a NodeExecution, model: &ModelInfo, access: ToolAccess) -> Self {
        let has_tools =
            access != ToolAccess::None && model.supports_tools() && execution.get_node().tools != ToolSelection::None;
        Self {
            execution,
            access,
            has_tools,
            is_program: model.is_program(),
            status_file: StatusFile::new(execution, false),
        }
    }

    pub fn may_change_files(&self) -> bool {
        self.has_tools || self.is_program
    }

    pub async fn list_tool_specs(&self, scope: &EffectContext) -> Result<Arc<[ToolSpec]>, EffectError> {
        let may_write = self.access == ToolAccess::Write;
        let has_mcp = may_write && !scope.get_config().spec.settings.mcp.is_empty();
        if !self.has_tools {
            return Ok(Arc::default());
        } else if may_write && !has_mcp && self.execution.get_node().tools == ToolSelection::All {
            return Ok(BUILT_IN.clone());
        }
        let mut specs = BUILT_IN.to_vec();
        if has_mcp {
            // Serialized as one string, which the journal stores once however many nodes list the same tools.
            let list = async {
                Ok(json!(self.execution.run_context.workspace.get_mcp_client().await?.list_tool_specs()).to_string())
            };
            let listed: String =
                scope.run_effect("mcp", "list MCP tools", EffectKind::Idempotent, Box::pin(list)).await?;
            specs.extend(
                serde_json::from_str::<Vec<ToolSpec>>(&listed)
                    .map_err(|error| Interruption::Diverged(error.to_string()))?,
            );
        }
        Ok(specs.into_iter().filter(|spec| self.allows_tool(&spec.name)).collect())
    }

    pub fn get_program_location(&self) -> Option<ProgramLocation> {
        self.is_program
            .then(|| self.execution.run_context.workspace.build_process_context(&self.execution.get_pipeline().workdir))
    }

    /// Starts a response. Only a `status.json` written after this call counts as its verdict.
    pub fn begin_response(&mut self) {
        self.status_file = StatusFile::new(self.execution, self.is_program);
    }

    pub async fn prepare_turn(&self, scope: &EffectContext, name: &str) -> Result<(), EffectError> {
        if !self.is_program {
            return Ok(());
        }
        if !scope.has_call_result(name) {
            self.execution.run_context.workspace.checkpoint_action(scope, name).await?;
        }
        self.prepare_file_change(scope, scope.has_call_result(name)).await
    }

    /// Executes `calls` in order. Consecutive read-only calls run concurrently; every other call runs alone.
    pub async fn execute_calls(
        &self,
        scope: &EffectContext,
        turn: &str,
        calls: &[ToolCall],
    ) -> Result<Vec<ToolResult>, EffectError> {
        let mut results = Vec::with_capacity(calls.len());
        for batch in calls.chunk_by(|a, b| Toolbox::is_read_only(&a.name) && Toolbox::is_read_only(&b.name)) {
            let first = results.len();
            let running = batch.iter().enumerate().map(|(index, call)| async move {
                let (text, is_error) = self.execute_call(scope, &format!("{turn}.tool{}", first + index), call).await?;
                Ok::<_, EffectError>(ToolResult { call_id: call.id.clone(), name: call.name.clone(), text, is_error })
            });
            results.extend(try_join_all(running).await?);
        }
        Ok(results)
    }

    async fn execute_call(
        &self,
        scope: &EffectContext,
        name: &str,
        call: &ToolCall,
    ) -> Result<(Text, bool), EffectError> {
        if *call.name == *REPORT_OUTCOME {
            return Ok(match verdict::parse_verdict_json(&call.arguments) {
                Verdict::Malformed(problem) => (problem.into(), true),
                _ => ("Noted.".into(), false),
            });
        }
        if !self.has_tools || !self.allows_tool(&call.name) {
            return Ok((format!("This stage has no tool named `{}`.", call.name).into(), true));
        }
        let hooks = &self.execution.get_node().tool_hooks;
        if let Some(hook) = &hooks.pre {
            let hook_output = self.run_hook(scope, &format!("{name}.pre"), hook, call, None).await?;
            if !hook_output.is_success() {
                return Ok((
                    format!("A hook skipped this call. {}", hook_output.combine_streams()).trim_end().into(),
                    true,
                ));
            }
        }
        let result = Box::pin(self.invoke_tool(scope, name, call)).await?;
        if let Some(hook) = &hooks.post {
            self.run_hook(scope, &format!("{name}.post"), hook, call, Some(&result)).await?;
        }
        Ok(result)
    }

    async fn invoke_tool(
        &self,
        scope: &EffectContext,
        name: &str,
        call: &ToolCall,
    ) -> Result<(Text, bool), EffectError> {
        let workspace = &self.execution.run_context.workspace;
        if *call.name == *"shell" && !scope.has_result(name) {
            workspace.require_sandbox()?;
        }
        let description = format!("{} {}", call.name, call.arguments);
        let durability = if Toolbox::is_read_only(&call.name) { EffectKind::Idempotent } else { EffectKind::Mutating };
        self.status_file.record_call(call);
        if durability == EffectKind::Mutating {
            match self.execution.confirm_repeat(scope, name, &description).await? {
                RepeatDecision::Run => {
                    workspace.checkpoint_action(scope, name).await?;
                    self.prepare_file_change(scope, scope.has_result(name)).await?;
                }
                RepeatDecision::TakeAsDone => return Ok(("It ran, but its output was lost.".into(), false)),
                RepeatDecision::TakeAsFailed => return Ok(("It was interrupted, and failed.".into(), true)),
            }
        } else if !scope.has_result(name) {
            workspace.ensure_initialized().await?;
        }
        let work = async {
            let is_built_in = BUILT_IN.iter().any(|spec| spec.name == call.name);
            let ToolOutput { text, is_error, interruption, needs_network } =
                match is_built_in || scope.get_config().spec.settings.mcp.is_empty() {
                    true => {
                        let toolbox = workspace
                            .get_toolbox(&self.execution.get_pipeline().workdir)
                            .with_project(&scope.get_config().spec.cwd);
                        toolbox.call_tool(&call.name, &call.arguments).await
                    }
                    false => (workspace.get_mcp_client().await?.call_tool(&call.name, &call.arguments).await)
                        .map_err(|error| Interruption::Paused(error.to_string()))?,
                };
            scope.check_interruption(name, interruption.as_ref())?;
            if needs_network {
                warn_of_blocked_network();
            }
            Ok((text.into(), is_error))
        };
        scope.run_effect(name, &description, durability, Box::pin(work)).await
    }

    async fn run_hook(
        &self,
        scope: &EffectContext,
        name: &str,
        hook: &str,
        call: &ToolCall,
        result: Option<&(Text, bool)>,
    ) -> Result<CommandOutput, EffectError> {
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(&*call.arguments));
        let input = json!({
            "node": self.execution.get_node().id, "tool": call.name, "arguments": arguments,
            "result": result.map(|(text, _)| text), "is_error": result.map(|(_, is_error)| is_error),
        });
        let mut script = ShellScript { stdin: Some(input.to_string().into()), ..self.execution.build_script(hook) };
        script.env.push(("FORKCAST_TOOL".into(), call.name.to_string()));
        self.execution.run_context.workspace.run_script_effect(scope, name, script).await
    }

    async fn prepare_file_change(&self, scope: &EffectContext, is_recorded: bool) -> Result<(), EffectError> {
        let workspace = &self.execution.run_context.workspace;
        if is_recorded {
            workspace.mark_dirty()
        } else {
            workspace.prepare_for_write().await?
        }
        self.status_file.record_initial_modified_time(scope).await
    }

    fn allows_tool(&self, tool: &str) -> bool {
        match &self.execution.get_node().tools {
            _ if self.access != ToolAccess::Write && !Toolbox::is_read_only(tool) => false,
            ToolSelection::Only(names) => {
                tool == REPORT_OUTCOME
                    || names.iter().any(|name| {
                        **name == *tool || tool.split_once("__").is_some_and(|(server, _)| **name == *server)
                    })
            }
            all_or_none => *all_or_none == ToolSelection::All,
        }
    }
}
