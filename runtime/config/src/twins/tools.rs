//! A bot's tools: their definitions, and how their calls are answered.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use forkcast_core::{Text, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    find_first_field, get_field, secrets, to_plain_text,
    toml_item::{Result, TomlItem},
};

/// `[tools.NAME]`: how calls to one tool are answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolSettings {
    pub fixture: Option<Text>,
    /// `Some` only if the file sets `live = true`.
    pub live: Option<LiveTool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiveTool {
    /// Reads the call's arguments on stdin, and prints the result.
    Command { command: Text, timeout: Duration },
    /// Receives the call's arguments in a POST request and responds with the result.
    Url { url: String, headers: BTreeMap<String, String>, timeout: Duration },
}

pub(super) fn read_tool_settings(table: TomlItem) -> Result<ToolSettings> {
    let [fixture, live, command, url, headers, timeout] =
        table.read_fields(["fixture", "live", "command", "url", "headers", "timeout"])?;
    let fixture = fixture.read_value_as_text()?;
    match live.read_bool()? {
        Some(true) => table.require_exactly_one(&[command, url])?,
        Some(false) => return Ok(ToolSettings { fixture, live: None }),
        None => [command, url, timeout].iter().try_for_each(|item| item.reject_if_set("`live = true`"))?,
    }
    if !url.is_set() {
        headers.reject_if_set("`url`")?;
    }
    let timeout = timeout.read_timeout()?.unwrap_or(Duration::from_secs(60));
    let live = match secrets::read_url(url)? {
        Some(url) => Some(LiveTool::Url { url, headers: headers.read_map(secrets::read_non_secret_value)?, timeout }),
        None => command.read_non_blank_text()?.map(|command| LiveTool::Command { command, timeout }),
    };
    Ok(ToolSettings { fixture, live })
}

/// An invalid tool definition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolSpecError {
    /// `position` is 1-based.
    #[error("tool {position} has no `name`; write tools as OpenAI or Anthropic do")]
    MissingName { position: usize },
    #[error("two tools are named `{name}`; remove one")]
    DuplicateName { name: Text },
    #[error("the parameters of `{name}` must be a JSON Schema object")]
    InvalidParameters { name: Text },
}

/// Parses tool definitions in OpenAI or Anthropic format. `json` is a list, a single definition, or an object with
/// `tools`.
pub fn parse_tool_specs(json: &Value) -> std::result::Result<Arc<[ToolSpec]>, ToolSpecError> {
    let json = get_field(json, "tools").unwrap_or(json);
    let definitions = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    let mut names = HashSet::new();
    let parse_definition = |(index, definition): (usize, &Value)| {
        let definition = get_field(definition, "function").unwrap_or(definition);
        let name = find_first_field(definition, &["name"]).map(to_plain_text);
        let name = name.ok_or(ToolSpecError::MissingName { position: index + 1 })?;
        if !names.insert(name.clone()) {
            return Err(ToolSpecError::DuplicateName { name });
        }
        let parameters = match find_first_field(definition, &["parameters", "input_schema", "inputSchema"]) {
            Some(schema) if schema.is_object() => schema.clone(),
            Some(_) => return Err(ToolSpecError::InvalidParameters { name }),
            None => json!({"type": "object", "properties": {}}),
        };
        let description = get_field(definition, "description").map(to_plain_text).unwrap_or_default();
        Ok(ToolSpec { name, description, parameters })
    };
    definitions.iter().enumerate().map(parse_definition).collect()
}
