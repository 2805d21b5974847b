//! `[twins.NAME]`: one configuration under test.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use forkcast_core::{CallSettings, Caps, Text, ToolSpec};
use forkcast_graph::Mode;
use serde::{Deserialize, Serialize};

use super::{
    HttpBot, ProgramOverrides, RetrievalSettings, http,
    knowledge::{CollectionLoader, read_retrieval},
    parse_tool_specs,
};
use crate::{
    Role,
    calls::{CALL_KEYS, read_call_settings_and_fields, read_caps, read_role},
    fold_text, normalize_nfc, suggest_name,
    toml_item::{Result, TomlItem},
};

const MAX_TWINS: usize = 10_000;

/// One `[twins.NAME]` table: a configuration under test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TwinConfig {
    pub name: Text,
    /// The twin that this one is compared with. `None` for one that is only a control.
    pub control: Option<Text>,
    pub settings: CallSettings,
    pub system: Option<Text>,
    pub mode: Option<Mode>,
    pub params: BTreeMap<Text, Text>,
    pub roles: BTreeMap<String, Role>,
    pub nodes: BTreeMap<String, NodeOverride>,
    /// Replaces an experiment's pipeline, or generates each reply of a conversation.
    pub pipeline: Option<PathBuf>,
    /// Keys of [`TwinsFile::collections`](super::TwinsFile::collections).
    pub knowledge: Vec<Text>,
    pub retrieval: RetrievalSettings,
    /// `None` keeps the transcript's tools; an empty list removes them.
    pub tools: Option<Arc<[ToolSpec]>>,
    pub http: Option<HttpBot>,
    /// If set, only workers that serve this queue run the twin.
    pub queue: Option<Text>,
    /// The twin's `budget`, with unset caps taken from the file's `[budget.run]`.
    pub run_budget: Caps,
    #[serde(skip_serializing_if = "ProgramOverrides::is_empty")]
    pub program: ProgramOverrides,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeOverride {
    pub prompt: Option<Text>,
    pub settings: CallSettings,
}

/// Returns the twins with their controls resolved, and the name of the file's default control.
pub(super) fn read_twins(
    table: TomlItem,
    control: TomlItem,
    run_budget: Caps,
    collection_loader: &mut CollectionLoader,
) -> Result<(Vec<TwinConfig>, Text)> {
    let entries = table.read_entries()?;
    if !(1..=MAX_TWINS).contains(&entries.len()) {
        return Err(table.build_error(format!("a twins file needs from 1 to {MAX_TWINS} tables like `[twins.NAME]`")));
    }
    let names: Vec<_> = entries.iter().map(|entry| normalize_nfc(entry.key)).collect();
    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    // Names that differ only in case would share a directory on a case-insensitive file system.
    let mut seen = HashSet::new();
    if let Some(duplicate) = entries.iter().find(|entry| !seen.insert(fold_text(entry.key))) {
        return Err(duplicate.build_error(format!(
            "another twin has the name `{}`, but for case or spacing; rename one",
            duplicate.key
        )));
    }
    let mut twins = entries
        .iter()
        .map(|&entry| read_twin(entry, &names, run_budget, collection_loader))
        .collect::<Result<Vec<_>>>()?;
    let control = read_control(control, &names)?.unwrap_or_else(|| names[0].into());

    // A twin that others name as their control is their baseline, so it is not also compared with the default control.
    let controls: HashSet<Text> = twins.iter().filter_map(|twin| twin.control.clone()).collect();
    for twin in twins.iter_mut().filter(|twin| twin.name != control && !controls.contains(&twin.name)) {
        twin.control.get_or_insert_with(|| control.clone());
    }
    Ok((twins, control))
}

fn read_control(item: TomlItem, names: &[&str]) -> Result<Option<Text>> {
    match item.read_name()?.map(normalize_nfc) {
        Some(name) if !names.contains(&&*name) => {
            Err(item.build_error(format!("no twin is named `{name}`; {}", suggest_name(&name, names))))
        }
        name => Ok(name.map(Text::from)),
    }
}

fn read_twin(
    table: TomlItem,
    names: &[&str],
    run_budget: Caps,
    collection_loader: &mut CollectionLoader,
) -> Result<TwinConfig> {
    #[rustfmt::skip]
    let (settings, [
        control, system, mode, params, roles, nodes, pipeline, knowledge, retrieval, tools, http, queue, budget,
        replace, env, command, reply,
    ]) = read_call_settings_and_fields(table, [
        "control", "system", "mode", "params", "roles", "nodes", "pipeline", "knowledge", "retrieval", "tools", "http",
        "queue", "budget", "replace", "env", "command", "reply",
    ])?;
    // The name is used as a directory name.
    let name = normalize_nfc(table.key);
    if name.trim().is_empty()
        || name.len() > 100
        || name.starts_with('.')
        || name.contains(|c: char| c.is_control() || c == '/' || c == '\\')
    {
        return Err(table.build_error("a twin's name must have 1 to 100 bytes, no slash and no leading dot"));
    }
    if control.read_name()?.map(normalize_nfc).as_ref() == Some(&name) {
        return Err(control.build_error("a twin cannot be its own control; name another, or remove this line"));
    }
    if !knowledge.is_set() {
        retrieval.reject_if_set("`knowledge`")?;
    }
    if http.is_set() {
        for unused in
            table.select_fields(CALL_KEYS)?.into_iter().chain([pipeline, knowledge, tools]).filter(|item| item.is_set())
        {
            table.require_exactly_one(&[http, unused])?;
        }
    }
    Ok(TwinConfig {
        name: name.into(),
        control: read_control(control, names)?,
        settings,
        system: system.read_text()?,
        mode: mode.read_choice(&[("constrained", Mode::Constrained), ("free_flow", Mode::FreeFlow)])?,
        params: params.read_map(|param| Ok(param.read_value_as_text()?.unwrap_or_default()))?,
        roles: roles.read_map(read_role)?,
        nodes: nodes.read_map(|node| {
            let (settings, [prompt]) = read_call_settings_and_fields(node, ["prompt"])?;
            Ok(NodeOverride { prompt: prompt.read_text()?, settings })
        })?,
        pipeline: match pipeline.read_path()? {
            Some(path) if !path.is_file() => {
                return Err(pipeline.build_error(format!("{} is not a file", path.display())));
            }
            path => path,
        },
        knowledge: collection_loader.load_collections(knowledge)?,
        retrieval: read_retrieval(retrieval)?,
        tools: tools
            .read_json()?
            .map(|json| parse_tool_specs(&json).map_err(|cause| tools.build_error(cause)))
            .transpose()?,
        http: http.is_set().then(|| http::read_http_bot(http)).transpose()?,
        queue: queue.read_name()?,
        run_budget: read_caps(budget, &[])?.with_fallback(run_budget),
        program: ProgramOverrides::from_toml([replace, env, command, reply])?,
    })
}
