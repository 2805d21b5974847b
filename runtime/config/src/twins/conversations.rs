//! `[[triggers]]` and `[user]`: where conversations fork, and the simulated user.

use forkcast_core::{CallSettings, Text};
use serde::{Deserialize, Serialize};

use crate::{
    calls::read_auxiliary_settings_and_fields,
    fold_text,
    toml_item::{Result, TomlItem},
};

/// A condition that forks a conversation, and how far before the match the fork starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub kind: TriggerKind,
    #[serde(default)]
    pub rewind: Rewind,
    /// `at = "call"`: the fork is just before the model turn that made the call, and `rewind` counts model turns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_at_call: bool,
}

impl Trigger {
    /// The trigger that forks just before model turn `turn`, counted from 1.
    pub fn from_turn(turn: usize) -> Self {
        Self { kind: TriggerKind::Turn(turn), rewind: Rewind::default(), is_at_call: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerKind {
    Touchpoint(Text),
    /// A validated regex, matched against user messages.
    Pattern(Text),
    Tool(Text),
    /// A model turn, counted from 1.
    Turn(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rewind {
    UserMessages(usize),
    Start,
}

impl Default for Rewind {
    fn default() -> Self {
        Self::UserMessages(0)
    }
}

/// Settings of the model that plays the user after the fork.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SimulatedUser {
    pub settings: CallSettings,
    pub persona: Option<Text>,
    /// Maximum number of bot replies after the fork.
    pub max_exchanges: u32,
}

impl Default for SimulatedUser {
    fn default() -> Self {
        Self { settings: CallSettings::default(), persona: None, max_exchanges: 6 }
    }
}

pub(super) fn read_trigger(table: TomlItem) -> Result<Option<Trigger>> {
    let [touchpoint, pattern, tool, turn, at, rewind] =
        table.read_fields(["touchpoint", "pattern", "tool", "turn", "at", "rewind"])?;
    table.require_exactly_one(&[touchpoint, pattern, tool, turn])?;
    let is_at_call = at.read_choice(&[("call", true), ("user", false)])?.unwrap_or(false);
    if !tool.is_set() {
        at.reject_if_set("`tool`")?;
    }
    let rewind = if rewind.as_str().is_some_and(|word| fold_text(word) == "start") {
        Rewind::Start
    } else {
        let count = rewind
            .deserialize_value()
            .map_err(|_| rewind.build_type_error("a number of user messages, or \"start\""))?;
        Rewind::UserMessages(count.unwrap_or(0))
    };
    let kind = (touchpoint.read_name()?.map(TriggerKind::Touchpoint))
        .or(pattern.read_regex()?.map(TriggerKind::Pattern))
        .or(tool.read_name()?.map(TriggerKind::Tool))
        .or(turn.read_integer(1..=100_000)?.map(|turn| TriggerKind::Turn(turn as usize)));
    Ok(kind.map(|kind| Trigger { kind, rewind, is_at_call }))
}

pub(super) fn read_simulated_user(table: TomlItem) -> Result<SimulatedUser> {
    let (settings, [persona, max_exchanges]) = read_auxiliary_settings_and_fields(table, ["persona", "max_exchanges"])?;
    let max_exchanges = max_exchanges.read_integer(1..=1000)?.unwrap_or(SimulatedUser::default().max_exchanges);
    Ok(SimulatedUser { settings, persona: persona.read_non_blank_text()?, max_exchanges })
}
