//! `forkcast.toml`: a project's models, providers, roles and caps.

use std::{collections::BTreeMap, path::Path};

use forkcast_core::{
    CallSettings, Caps, McpServerSettings, Price, ProviderSettings, SandboxSettings, get_user_config_directory,
};
use serde::{Deserialize, Serialize};

use crate::{
    InputError, MAX_TEXT_BYTES, Role,
    calls::{read_budgets, read_call_settings_and_fields, read_extra_body, read_role},
    read_text, secrets,
    toml_item::{Result, TomlFile, TomlItem},
};

const FILE_NAME: &str = "forkcast.toml";

/// The merged contents of the user's and the project's `forkcast.toml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Defaults for the call settings that a node, its role and its twin leave unset.
    pub defaults: CallSettings,
    /// Defaults for one model, which override `defaults`. Keyed by `provider/model`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, CallSettings>,
    pub providers: BTreeMap<String, ProviderSettings>,
    /// Keyed by `provider/model`.
    pub prices: BTreeMap<String, Price>,
    pub roles: BTreeMap<String, Role>,
    pub mcp: BTreeMap<String, McpServerSettings>,
    pub sandbox: SandboxSettings,
    #[serde(skip_serializing_if = "crate::RecordSettings::is_empty")]
    pub record: crate::RecordSettings,
    pub budget: Caps,
    pub run_budget: Caps,
}

impl Settings {
    /// Loads the file in the user's config directory, then overrides it with the one in `current_dir`. Either may be
    /// absent.
    pub fn load_project(current_dir: &Path) -> std::result::Result<Self, InputError> {
        let user_dir = get_user_config_directory();
        let mut settings = Self::default();
        for dir in user_dir.as_deref().into_iter().chain([current_dir]) {
            let path = dir.join(FILE_NAME);
            if path.symlink_metadata().is_ok() {
                settings.merge_file(&path)?;
            }
        }
        Ok(settings)
    }

    /// Merges the file at `path` into these settings. A provider, price, role or server entirely replaces the one with
    /// the same name, so that one file's API key is never sent to another file's URL.
    pub fn merge_file(&mut self, path: &Path) -> std::result::Result<(), InputError> {
        let text = read_text(path, MAX_TEXT_BYTES)?;
        let file = TomlFile::parse_text(path, &text, path.parent().unwrap_or(Path::new("")))?;
        let (defaults, [models, providers, prices, roles, mcp, sandbox, budget, record]) =
            read_call_settings_and_fields(
                file.get_root_item(),
                ["models", "providers", "prices", "roles", "mcp", "sandbox", "budget", "record"],
            )?;
        let (budget, run_budget) = read_budgets(budget)?;
        self.defaults = defaults.with_fallback(&self.defaults);
        self.budget = budget.with_fallback(self.budget);
        self.run_budget = run_budget.with_fallback(self.run_budget);
        self.models.append(&mut models.read_map(read_model_defaults)?);
        self.providers.append(&mut providers.read_map(read_provider)?);
        self.prices.append(&mut prices.read_map(read_price)?);
        self.roles.append(&mut roles.read_map(read_role)?);
        self.mcp.append(&mut mcp.read_map(read_mcp_server)?);
        self.record.merge_settings(crate::RecordSettings::from_toml(record)?);
        read_sandbox(sandbox, &mut self.sandbox)
    }
}

fn read_provider(table: TomlItem) -> Result<ProviderSettings> {
    #[rustfmt::skip]
    let [
        api, base_url, api_key_env, max_concurrency, requests_per_minute, timeout, max_tokens_field, context_window,
        command, record, token_command, headers, extra_body, region, project,
    ] = table.read_fields([
        "api", "base_url", "api_key_env", "max_concurrency", "requests_per_minute", "timeout", "max_tokens_field",
        "context_window", "command", "record", "token_command", "headers", "extra_body", "region", "project",
    ])?;
    if command.is_set() {
        for http_setting in [api, base_url, token_command, headers, extra_body] {
            table.require_exactly_one(&[command, http_setting])?;
        }
    } else {
        record.reject_if_set("`command`")?;
    }
    if token_command.is_set() {
        table.require_exactly_one(&[token_command, api_key_env])?;
    }
    if !matches!(table.key, "bedrock" | "vertex") {
        region.reject_if_set("the provider `bedrock` or `vertex`")?;
    }
    if table.key != "vertex" {
        project.reject_if_set("the provider `vertex`")?;
    }
    Ok(ProviderSettings {
        api: api.deserialize_value()?,
        base_url: secrets::read_url(base_url)?,
        api_key_env: secrets::read_variable_name(api_key_env)?,
        max_concurrency: max_concurrency.read_integer(1..=100_000)?.map(|count| count as usize),
        requests_per_minute: requests_per_minute.read_integer(1..=u32::MAX)?,
        timeout: timeout.read_timeout()?.map(|timeout| timeout.as_secs_f64()),
        max_tokens_field: max_tokens_field.deserialize_value()?,
        context_window: context_window.read_integer(1..=u32::MAX)?.map(u64::from),
        command: read_command_line(command)?,
        record: record.read_bool()?.unwrap_or_default(),
        token_command: read_command_line(token_command)?,
        headers: headers.read_map(secrets::read_non_secret_value)?,
        extra_body: read_extra_body(extra_body)?.unwrap_or_default(),
        region: region.read_name()?,
        project: project.read_name()?,
    })
}

fn read_model_defaults(table: TomlItem) -> Result<CallSettings> {
    let (settings, []) = read_call_settings_and_fields(table, [])?;
    if !table.key.contains('/') || settings.model.is_some() {
        return Err(table.build_error("name the model in the table's header, like `[models.\"lab/small\"]`"));
    }
    Ok(settings)
}

fn read_price(table: TomlItem) -> Result<Price> {
    if !table.key.contains('/') {
        return Err(table.build_error("a price is for a provider's model, like `[prices.\"lab/small\"]`"));
    }
    table.reject_unknown_keys(&["input", "output", "cache_read", "cache_write"])?;
    Ok(table.deserialize_value()?.unwrap_or_default())
}

fn read_mcp_server(table: TomlItem) -> Result<McpServerSettings> {
    let [command, env, url, bearer_token_env, headers, timeout] =
        table.read_fields(["command", "env", "url", "bearer_token_env", "headers", "timeout"])?;
    table.require_exactly_one(&[command, url])?;
    if url.is_set() {
        env.reject_if_set("`command`")?;
    } else {
        bearer_token_env.reject_if_set("`url`")?;
        headers.reject_if_set("`url`")?;
    }
    Ok(McpServerSettings {
        command: read_command_line(command)?,
        env: env.read_map(secrets::read_non_secret_value)?,
        url: secrets::read_url(url)?,
        bearer_token_env: secrets::read_variable_name(bearer_token_env)?,
        headers: headers.read_map(secrets::read_non_secret_value)?,
        timeout: timeout.read_timeout()?,
    })
}

fn read_command_line(item: TomlItem) -> Result<Option<Vec<String>>> {
    let arguments = item
        .deserialize_value::<Vec<String>>()
        .ok()
        .filter(|arguments| arguments.iter().all(|arguments| !arguments.is_empty()));
    arguments.ok_or_else(|| item.build_type_error("a list of a program and its arguments, like [\"claude\", \"-p\"]"))
}

fn read_sandbox(table: TomlItem, sandbox: &mut SandboxSettings) -> Result<()> {
    let [allow_unsandboxed, network, readable, writable, pass_env] =
        table.read_fields(["allow_unsandboxed", "network", "readable", "writable", "pass_env"])?;
    sandbox.allow_unsandboxed = allow_unsandboxed.read_bool()?.unwrap_or(sandbox.allow_unsandboxed);
    sandbox.network = network.read_bool()?.unwrap_or(sandbox.network);
    sandbox.readable.extend(readable.read_list(TomlItem::read_path)?);
    sandbox.writable.extend(writable.read_list(TomlItem::read_path)?);
    sandbox.pass_env.extend(pass_env.read_list(secrets::read_variable_name)?);
    Ok(())
}
