//! `[environment]`: the MCP server that answers a conversation's tool calls.

use std::{collections::BTreeMap, time::Duration};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use super::{LiveTool, ToolSettings, TwinConfig};
use crate::toml_item::{Result, TomlItem};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// An MCP server on stdio, which each run starts in its own copy of the files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnvironmentSettings {
    /// A program and its arguments. Never empty.
    pub command: Vec<String>,
    /// The timeout for the server's start and for each call.
    pub timeout: Duration,
    /// Validated regexes. Their matches are removed from two results before they are compared.
    pub ignore: Vec<Text>,
}

/// Reads `table`, and rejects `twins` and `tools` whose effects the server's state would lack.
pub(super) fn read_environment(
    table: TomlItem,
    twins: &[TwinConfig],
    tools: &BTreeMap<String, ToolSettings>,
) -> Result<Option<EnvironmentSettings>> {
    if !table.is_set() {
        return Ok(None);
    }
    let [command, timeout, ignore] = table.read_fields(["command", "timeout", "ignore"])?;
    if let Some(twin) = twins.iter().find(|twin| twin.http.is_some() || twin.pipeline.is_some()) {
        return Err(table.build_error(format!(
            "twin `{}` has `http` or `pipeline`, so it cannot call the tools of `[environment]`; remove one of them",
            twin.name
        )));
    }
    if let Some((name, _)) = tools.iter().find(|(_, tool)| matches!(tool.live, Some(LiveTool::Command { .. }))) {
        return Err(table.build_error(format!(
            "a resumed run rebuilds its files from `[environment]` alone, which would undo the live `command` of \
             `[tools.{name}]`; make it a tool of the server"
        )));
    }
    Ok(Some(EnvironmentSettings {
        command: read_command(command)?,
        timeout: timeout.read_timeout()?.unwrap_or(DEFAULT_TIMEOUT),
        ignore: ignore.read_list(TomlItem::read_regex)?,
    }))
}

/// Reads a list of arguments, or a string for bash.
fn read_command(item: TomlItem) -> Result<Vec<String>> {
    let arguments = match item.as_str() {
        Some(script) => (!script.trim().is_empty()).then(|| vec!["bash".into(), "-c".into(), script.into()]),
        None => item.deserialize_value::<Vec<String>>().ok().flatten(),
    };
    arguments
        .filter(|arguments| arguments.first().is_some_and(|program| !program.trim().is_empty()))
        .ok_or_else(|| item.build_type_error(r#"the server's program and arguments, such as ["python3", "server.py"]"#))
}
