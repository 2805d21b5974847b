//! Resolves the headers that every request to a provider carries.

use std::collections::BTreeMap;

use forkcast_core::is_key_like;
use reqwest::header::HeaderMap;

use crate::{
    auth::{EnvLookup, expand_headers, insert_header},
    setup_error::ProviderSettingError,
};

/// The headers that carry an API key in any of the APIs.
pub(crate) const CREDENTIAL_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
/// The variables from which a provider's SDK reads `Name: value` lines, by provider.
pub(super) const CUSTOM_HEADER_VARIABLES: [(&str, &str); 2] =
    [("anthropic", "ANTHROPIC_CUSTOM_HEADERS"), ("openai", "OPENAI_CUSTOM_HEADERS")];
/// Headers that select the billed organization and project for a key that has several, with their variables.
const OPENAI_ACCOUNT_HEADERS: [(&str, &str); 2] =
    [("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")];

/// Returns the headers that the environment sets for `provider`, overridden by those in `table`.
pub(super) fn resolve_headers(
    provider: &str,
    table: &BTreeMap<String, String>,
    variables: EnvLookup,
) -> Result<HeaderMap, ProviderSettingError> {
    let mut headers = HeaderMap::new();
    for (name, variable) in OPENAI_ACCOUNT_HEADERS.into_iter().filter(|_| provider == "openai") {
        if let Some(value) = variables(variable) {
            insert_header(&mut headers, name, &value)?;
        }
    }
    for (_, variable) in CUSTOM_HEADER_VARIABLES.into_iter().filter(|(name, _)| *name == provider) {
        for line in variables(variable).unwrap_or_default().lines().filter(|line| !line.trim().is_empty()) {
            let is_inserted =
                line.split_once(':').is_some_and(|(name, value)| insert_header(&mut headers, name, value).is_ok());
            if !is_inserted {
                return Err(ProviderSettingError::InvalidHeaderLine { variable });
            }
        }
    }
    headers.extend(expand_headers(table, variables)?);
    Ok(headers)
}

/// Returns the credentials in `ANTHROPIC_CUSTOM_HEADERS` and `OPENAI_CUSTOM_HEADERS`, without a scheme such as `Bearer`.
pub fn list_custom_header_secrets(variables: EnvLookup) -> Vec<String> {
    let mut secrets = Vec::new();
    for text in CUSTOM_HEADER_VARIABLES.into_iter().filter_map(|(_, variable)| variables(variable)) {
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            if is_key_like(name.trim(), value) {
                secrets.extend(value.split_whitespace().last().map(String::from));
            }
        }
    }
    secrets
}
