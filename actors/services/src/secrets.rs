//! Finds the secret values that a job must keep out of prompts, logs and commands.

use std::collections::BTreeMap;

use forkcast_broker::{PASSWORD_VARIABLE, SOURCE_PASSWORD_VARIABLE};
use forkcast_config::{LiveTool, TwinsFile};
use forkcast_core::{McpServerSettings, find_variable_references};
use forkcast_journal::JobSpec;
use forkcast_tools::Secrets;

/// Variables that no agent or command may see, besides the providers' keys.
const FORKCAST_SECRET_VARIABLES: [&str; 4] =
    ["FORKCAST_TOKEN", "FORKCAST_OTLP_TOKEN", PASSWORD_VARIABLE, SOURCE_PASSWORD_VARIABLE];

/// Yields the environment variables referenced by the headers of `http` bots and live tools.
pub fn list_header_variables(file: &TwinsFile) -> impl Iterator<Item = String> {
    let of_bots = file.twins.iter().filter_map(|twin| Some(&twin.http.as_ref()?.headers));
    let of_tools = file.tools.values().filter_map(|tool| match &tool.live {
        Some(LiveTool::Url { headers, .. }) => Some(headers),
        _ => None,
    });
    of_bots
        .chain(of_tools)
        .flat_map(BTreeMap::values)
        .flat_map(|value| find_variable_references(value))
        .map(String::from)
}

/// The values of every key-like variable, of the variables that `spec` declares to be keys, and of the credentials in
/// the settings of its git repository.
pub fn collect_secrets(spec: &JobSpec) -> Secrets {
    collect_variable_secrets(spec).with_repository_credentials(&spec.cwd)
}

/// The secrets that have a variable's name, which a refusal or a note about an input can give.
pub fn collect_variable_secrets(spec: &JobSpec) -> Secrets {
    let names = (forkcast_llm::list_key_variables(&spec.settings.providers).into_iter())
        .chain(FORKCAST_SECRET_VARIABLES.map(Into::into))
        .chain(spec.settings.mcp.values().flat_map(McpServerSettings::list_key_variables).map(Into::into))
        .chain(list_header_variables(&spec.twins));
    let header_secrets = forkcast_llm::list_custom_header_secrets(&|name| std::env::var(name).ok());
    Secrets::new(names).with_values(header_secrets).with_masked_inputs(!spec.redacted_variables.is_empty())
}
