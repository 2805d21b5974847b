//! Decides whether a twin or its `[environment]` caused a JSON-RPC internal error.
//!
//! Many servers report any exception in a tool that way, whether the arguments or the setup raised it. The error is the
//! twin's only with evidence: its arguments violate the tool's schema, or the error recurs on a new server although
//! the tool answers another call and the source conversation's calls cause no such error.

use std::collections::{BTreeMap, BTreeSet};

use forkcast_core::{SchemaViolation, Text, ToolCall, ToolResult, ToolSpec, truncate_middle, validate_reply};
use serde::{Deserialize, Serialize};

/// The most bytes of a call or a result that a problem quotes.
pub(super) const MAX_QUOTED_BYTES: usize = 300;

/// The recorded result of one of the twin's calls.
#[derive(Serialize, Deserialize)]
pub(super) struct CallOutcome {
    #[serde(flatten)]
    pub result: ToolResult,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_internal_error: bool,
}

/// The recorded result of sending all the source conversation's calls to a new server.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ServerCheck {
    /// The tools that answered a call without an error.
    pub working_tools: BTreeSet<Text>,
    /// A call that did not fail in the conversation got an internal error.
    pub has_failure: bool,
}

/// The internal errors that one run's bot received.
#[derive(Default)]
pub(super) struct InternalErrorTracker {
    pub error_count: u32,
    /// Set at the first error whose arguments are valid.
    pub server_check: Option<ServerCheck>,
    /// By tool: the first error whose arguments are valid.
    errors_by_tool: BTreeMap<Text, Text>,
    /// The tools that answered one of the twin's calls without an error.
    working_tools: BTreeSet<Text>,
}

impl InternalErrorTracker {
    /// Records `outcome`, which the bot receives for `call` of `tool`.
    pub fn record_outcome(&mut self, tool: &ToolSpec, call: &ToolCall, outcome: &CallOutcome) {
        self.error_count += u32::from(outcome.is_internal_error);
        if outcome.needs_diagnosis(tool, call) {
            self.errors_by_tool.entry(tool.name.clone()).or_insert_with(|| outcome.result.text.clone());
        } else if !outcome.result.is_error {
            self.working_tools.insert(tool.name.clone());
        }
    }

    /// Returns a problem for each tool with an error that the twin may not have caused.
    pub fn list_problems(&self) -> Vec<Text> {
        let Some(check) = &self.server_check else { return Vec::new() };
        let mut problems = Vec::new();
        for (tool, message) in &self.errors_by_tool {
            let reason = if check.has_failure {
                "The conversation's own calls fail too"
            } else if !check.working_tools.contains(tool) && !self.working_tools.contains(tool) {
                "No call of that tool succeeded. If the arguments are the cause, return a result with `isError`"
            } else {
                continue;
            };
            let message = truncate_middle(message, MAX_QUOTED_BYTES);
            problems
                .push(format!("the environment reported an internal error in `{tool}`: {message}. {reason}").into());
        }
        problems
    }
}

impl CallOutcome {
    /// Whether this is an internal error that the input schema of `tool` does not explain.
    pub fn needs_diagnosis(&self, tool: &ToolSpec, call: &ToolCall) -> bool {
        self.is_internal_error
            && !matches!(validate_reply(&tool.parameters, &call.arguments), Err(SchemaViolation::Mismatch { .. }))
    }
}
