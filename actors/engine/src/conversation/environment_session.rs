//! One process of an `[environment]` server, and the differences between its results and the conversation's.

use std::sync::Arc;

use forkcast_core::{Text, ToolCall, ToolResult, ToolSpec, truncate_middle};
use forkcast_tools::{McpProcess, McpProcessError};
use forkcast_transcript::{LoggedCall, is_same_json_or_text};
use regex::Regex;
use serde_json::{Map, Value};

use super::environment_errors::{CallOutcome, MAX_QUOTED_BYTES, ServerCheck};

const MAX_PROBLEMS: usize = 5;

pub(super) struct EnvironmentSession {
    server: McpProcess,
    ignored_patterns: Arc<[Regex]>,
    /// The first `MAX_PROBLEMS` reasons to doubt the server's state.
    problems: Vec<Text>,
}

impl EnvironmentSession {
    pub fn new(server: McpProcess, ignored_patterns: Arc<[Regex]>) -> Self {
        Self { server, ignored_patterns, problems: Vec::new() }
    }

    pub fn get_tools(&self) -> &[ToolSpec] {
        &self.server.tools
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Sends `logged` again, and compares the results.
    pub async fn replay_call(&mut self, logged: &LoggedCall) -> Result<(), McpProcessError> {
        let LoggedCall { call, result } = logged;
        let Some(actual) = self.send_logged_call(call).await? else { return Ok(()) };
        if let Some(expected) = result.as_ref().filter(|expected| !self.is_same_outcome(expected, &actual)) {
            let [arguments, expected, actual] = [&call.arguments, &expected.text, &actual.result.text]
                .map(|text| truncate_middle(text, MAX_QUOTED_BYTES));
            self.add_problem(format!(
                "the environment answered `{}` {arguments} with `{actual}`, where the conversation has `{expected}`",
                call.name
            ));
        }
        Ok(())
    }

    /// Sends all the `calls` of the source conversation to a server that has received no call.
    pub async fn check_server(&mut self, calls: Vec<LoggedCall>) -> Result<ServerCheck, McpProcessError> {
        let mut check = ServerCheck::default();
        for LoggedCall { call, result } in calls {
            let Some(actual) = self.send_logged_call(&call).await? else { continue };
            if actual.is_internal_error {
                check.has_failure |= result.is_some_and(|expected| !self.is_same_outcome(&expected, &actual));
            } else if !actual.result.is_error {
                check.working_tools.insert(call.name);
            }
        }
        Ok(check)
    }

    /// Returns `None` for a call that no server could have executed.
    async fn send_logged_call(&mut self, call: &ToolCall) -> Result<Option<CallOutcome>, McpProcessError> {
        let has_tool = self.get_tools().iter().any(|tool| tool.name == call.name);
        let Some(arguments) = parse_arguments(call).filter(|_| has_tool) else { return Ok(None) };
        Ok(Some(self.send_call(call.clone(), arguments).await?))
    }

    pub async fn send_call(
        &mut self,
        call: ToolCall,
        arguments: Map<String, Value>,
    ) -> Result<CallOutcome, McpProcessError> {
        let answer = self.server.call_tool(&call.name, arguments).await?;
        let result = ToolResult { call_id: call.id, name: call.name, text: answer.text, is_error: answer.is_error };
        Ok(CallOutcome { result, is_internal_error: answer.is_internal_error })
    }

    /// Stops the server, and returns the session's problems.
    pub async fn stop_server(&mut self) -> Result<Vec<Text>, McpProcessError> {
        self.server.stop_server().await?;
        Ok(std::mem::take(&mut self.problems))
    }

    fn add_problem(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem.into());
        }
    }

    /// The message of an exception can hold an address or a time, so it matches any error.
    fn is_same_outcome(&self, expected: &ToolResult, actual: &CallOutcome) -> bool {
        (expected.is_error && actual.is_internal_error) || self.is_same_result(&expected.text, &actual.result.text)
    }

    /// `is_error` is not compared, because most log formats lack it.
    fn is_same_result(&self, expected: &str, actual: &str) -> bool {
        let mask_ignored = |text: &str| {
            let mut text = text.trim().to_owned();
            for pattern in self.ignored_patterns.iter() {
                // A digit keeps JSON valid, whether the match is a number or part of a string.
                text = pattern.replace_all(&text, "0").into_owned();
            }
            text
        };
        is_same_json_or_text(expected.trim(), actual.trim())
            || is_same_json_or_text(&mask_ignored(expected), &mask_ignored(actual))
    }
}

/// Returns the arguments of `call`, if they are blank or a JSON object.
pub(super) fn parse_arguments(call: &ToolCall) -> Option<Map<String, Value>> {
    if call.arguments.trim().is_empty() { Some(Map::new()) } else { serde_json::from_str(&call.arguments).ok() }
}
