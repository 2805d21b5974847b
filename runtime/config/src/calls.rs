//! Settings shared by `forkcast.toml` and the twins file: call settings, roles and budget caps.

use std::sync::Arc;

use forkcast_core::{CallSettings, Caps, OnLength, Text, check_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    parse_cost, parse_duration, parse_tokens,
    toml_item::{Result, TomlItem},
};

pub(crate) const CALL_KEYS: [&str; 7] =
    ["model", "max_output_tokens", "temperature", "reasoning_effort", "on_length", "schema", "extra_body"];
const CAP_KEYS: [&str; 4] = ["tokens", "cost", "turns", "time"];

/// A named system prompt and call settings that pipeline nodes refer to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub system: Option<Text>,
    pub settings: CallSettings,
}

/// Reads the call settings of `table` and returns them with the items for `keys`. Any other key is an error.
pub(crate) fn read_call_settings_and_fields<'a, const N: usize>(
    table: TomlItem<'a>,
    keys: [&'static str; N],
) -> Result<(CallSettings, [TomlItem<'a>; N])> {
    table.reject_unknown_keys(&[&keys[..], &CALL_KEYS].concat())?;
    let [model, max_output_tokens, temperature, reasoning_effort, on_length, schema, extra_body] =
        table.select_fields(CALL_KEYS)?;
    let settings = CallSettings {
        model: model.read_name()?,
        max_output_tokens: max_output_tokens.read_integer(1..=10_000_000)?,
        temperature: temperature.read_float(0.0..=2.0)?,
        reasoning_effort: reasoning_effort.read_name::<&str>()?.map(|effort| effort.to_lowercase().into()),
        on_length: on_length.read_choice(&[("fail", OnLength::Fail), ("accept", OnLength::Accept)])?,
        schema: read_schema(schema)?,
        extra_body: read_extra_body(extra_body)?.map(Arc::new),
    };
    Ok((settings, table.select_fields(keys)?))
}

pub(crate) fn read_extra_body(item: TomlItem) -> Result<Option<serde_json::Map<String, Value>>> {
    match item.read_json()? {
        None => Ok(None),
        Some(Value::Object(fields)) => Ok(Some(fields)),
        Some(_) => Err(item.build_type_error("a table, such as { top_k = 20 }")),
    }
}

/// Like [`read_call_settings_and_fields`], for a judge, simulator or classifier, whose reply format is fixed.
pub(crate) fn read_auxiliary_settings_and_fields<'a, const N: usize>(
    table: TomlItem<'a>,
    keys: [&'static str; N],
) -> Result<(CallSettings, [TomlItem<'a>; N])> {
    let [schema] = table.select_fields(["schema"])?;
    if schema.is_set() {
        return Err(schema.build_error("`schema` has no effect here. Set it on a twin or a node"));
    }
    read_call_settings_and_fields(table, keys)
}

fn read_schema(item: TomlItem) -> Result<Option<Arc<Value>>> {
    if item.as_str().is_some_and(|text| !text.starts_with('@') && text.ends_with(".json")) {
        return Err(item.build_type_error("a JSON Schema. To read it from a file, put `@` before the path"));
    }
    let Some(schema) = item.read_json()? else { return Ok(None) };
    check_schema(&schema).map_err(|cause| item.build_error(cause))?;
    Ok(Some(schema.into()))
}

pub(crate) fn read_role(table: TomlItem) -> Result<Role> {
    let (settings, [system]) = read_call_settings_and_fields(table, ["system"])?;
    Ok(Role { system: system.read_text()?, settings })
}

/// Returns the caps of `[budget]` and `[budget.run]`, in that order.
pub(crate) fn read_budgets(table: TomlItem) -> Result<(Caps, Caps)> {
    let [run] = table.select_fields(["run"])?;
    Ok((read_caps(table, &["run"])?, read_caps(run, &[])?))
}

/// Reads the caps in `table`, which may also contain `other_keys`.
pub(crate) fn read_caps(table: TomlItem, other_keys: &[&str]) -> Result<Caps> {
    table.reject_unknown_keys(&[&CAP_KEYS, other_keys].concat())?;
    let [tokens, cost, turns, time] = table.select_fields(CAP_KEYS)?;
    Ok(Caps {
        tokens: tokens.parse_with(parse_tokens)?,
        cost_usd: cost.parse_with(parse_cost)?,
        turns: turns.read_integer(0..=u32::MAX)?.map(u64::from),
        time: time.parse_with(parse_duration)?,
    })
}
