//! The settings of `[twins.NAME]` that only apply to programs.

use std::collections::BTreeMap;

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use crate::{
    secrets::read_non_secret_value,
    toml_item::{Result, TomlItem},
};

/// What a twin changes in a program, besides its call settings and its system prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramOverrides {
    /// Edits of the system prompt, in order.
    pub replace: Vec<PromptReplacement>,
    pub env: BTreeMap<String, String>,
    /// Replaces the program and its arguments.
    pub command: Option<Vec<String>>,
    /// Stands in for the model's reply at the fork point.
    pub reply: Option<Text>,
}

/// One entry of a twin's `replace`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptReplacement {
    /// A regular expression.
    pub pattern: Text,
    pub with: Text,
}

impl ProgramOverrides {
    /// Whether the twin sets none of these.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the twin's program may send other requests than its source did.
    pub fn changes_process(&self) -> bool {
        self.command.is_some() || !self.env.is_empty()
    }

    pub(super) fn from_toml([replace, env, command, reply]: [TomlItem; 4]) -> Result<Self> {
        Ok(Self {
            replace: replace.read_list(read_replacement)?,
            env: env.read_map(read_variable)?,
            command: read_command(command)?,
            reply: reply.read_non_blank_text()?,
        })
    }
}

fn read_replacement(table: TomlItem) -> Result<Option<PromptReplacement>> {
    let [pattern, with] = table.read_fields(["pattern", "with"])?;
    match pattern.read_regex()?.zip(with.as_str()) {
        Some((pattern, with)) => Ok(Some(PromptReplacement { pattern, with: with.into() })),
        None => Err(table.build_type_error("a table like { pattern = \"Be thorough\", with = \"Be brief\" }")),
    }
}

fn read_variable(item: TomlItem) -> Result<String> {
    if item.key.is_empty() || item.key.contains(['=', '\0']) {
        return Err(item.build_error("a variable's name must not be empty or contain `=`"));
    }
    read_non_secret_value(item)
}

fn read_command(item: TomlItem) -> Result<Option<Vec<String>>> {
    match item.deserialize_value::<Vec<String>>() {
        Ok(command) if command.as_ref().is_none_or(|command| !command.is_empty()) => Ok(command),
        _ => Err(item.build_type_error("a list of a program and its arguments, like [\"python\", \"agent.py\"]")),
    }
}
