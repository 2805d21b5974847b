//! Resolves presets, user settings and the environment into a provider's base URL, headers and credentials.

mod clouds;
mod headers;
mod presets;
mod route;

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

pub(crate) use clouds::append_segments;
use clouds::{AZURE_KEY_VARIABLES, AZURE_TOKEN_VARIABLE, BEDROCK_KEY_VARIABLES, CLOUD_NAMES, CloudResolver};
use forkcast_core::{
    Api, MaxTokensField, ProviderSettings, Text, find_closest_match, find_variable_references,
    secret_variables::is_placeholder, split_model_id,
};
pub(crate) use headers::CREDENTIAL_HEADERS;
pub use headers::list_custom_header_secrets;
use presets::{ANTHROPIC_TOKEN_VARIABLE, PRESETS, ProviderPreset};
use reqwest::{Url, header::HeaderMap};
use route::ModelFamily;
pub use route::ModelRoute;
use serde_json::{Map, Value};

use crate::{
    auth::{CredentialCache, CredentialSource, EnvLookup, insert_header},
    setup_error::{ProviderSettingError, ProviderSetupError},
};

/// Reasoning models can take minutes to send their first token.
const DEFAULT_IDLE_SECONDS: f64 = 600.0;
const MAX_IDLE_SECONDS: f64 = 86_400.0;
/// Unlimited: the job's concurrency is the limit until a 429 lowers it.
const DEFAULT_CONCURRENCY: usize = usize::MAX;
const AZURE_DOMAINS: [&str; 3] = [".azure.com", ".azure.us", ".azure-api.net"];

/// Returns every environment variable that may hold a provider's API key or a header's secret, sorted.
pub fn list_key_variables(providers: &BTreeMap<String, ProviderSettings>) -> Vec<String> {
    let mut names: Vec<&str> = PRESETS.iter().flat_map(|preset| preset.key_variables).copied().collect();
    names.extend(AZURE_KEY_VARIABLES.into_iter().chain(BEDROCK_KEY_VARIABLES));
    names.extend(headers::CUSTOM_HEADER_VARIABLES.map(|(_, variable)| variable));
    for settings in providers.values() {
        names.extend(settings.api_key_env.as_deref());
        names.extend(settings.headers.values().flat_map(|value| find_variable_references(value)));
    }
    names.sort();
    names.dedup();
    names.into_iter().map(String::from).collect()
}

/// Whether the provider `ollama` is Ollama's hosted service, whose models are not free.
pub fn is_ollama_hosted(settings: Option<&ProviderSettings>) -> bool {
    let address = settings.and_then(|settings| settings.base_url.clone()).or_else(|| std::env::var("OLLAMA_HOST").ok());
    address.is_some_and(|address| address.trim().split(['/', ':']).any(|part| part == "ollama.com"))
}

/// An API key and the variable it came from. Does not implement `Debug`, so that it cannot be logged.
pub(crate) struct ApiKey {
    pub variable: String,
    pub secret: String,
}

/// How a request's URL follows from the base URL. All but `Standard` have the model in the path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UrlStyle {
    Standard,
    AzureDeployment,
    BedrockInvoke,
    VertexClaude,
    VertexGemini,
}

/// Where a provider serves a model, and where its credentials are by default.
struct ProviderTarget {
    api: Api,
    base_url: Url,
    url_style: UrlStyle,
    /// The first that is set is used.
    key_variables: &'static [&'static str],
    /// Used if none of `key_variables` is set.
    default_credentials: Option<CredentialSource>,
}

impl ProviderTarget {
    fn new(api: Api, base_url: Url) -> Self {
        Self { api, base_url, url_style: UrlStyle::Standard, key_variables: &[], default_credentials: None }
    }
}

/// A provider's fully resolved configuration, for the models of one [`ModelRoute`].
pub(crate) struct ProviderConfig {
    pub name: String,
    pub api: Api,
    pub base_url: Url,
    pub url_style: UrlStyle,
    pub key: Option<ApiKey>,
    /// Set instead of `key` if the credentials expire.
    pub credentials: Option<CredentialCache>,
    /// The headers of every request, including the one that carries `key`.
    pub headers: HeaderMap,
    /// The secrets in `headers` other than `key`.
    header_secrets: Vec<Text>,
    pub extra_body: Map<String, Value>,
    /// Path of a CA bundle to trust instead of the system's.
    pub ca_bundle_path: Option<String>,
    pub max_concurrency: usize,
    pub requests_per_minute: Option<u32>,
    pub idle_timeout: Duration,
    pub context_window: Option<u64>,
    pub max_tokens_field: Option<MaxTokensField>,
}

impl ProviderConfig {
    /// `model_id` is `provider/model`, or a provider's name alone for its default route.
    pub fn resolve_provider(
        model_id: &str,
        settings: Option<&ProviderSettings>,
        variables: EnvLookup,
    ) -> Result<Self, ProviderSetupError> {
        let name = split_model_id(model_id).map_or(model_id, |(provider, _)| provider);
        if settings.is_none() && !iter_built_in_names().any(|built_in| built_in == name) {
            return Err(ProviderSetupError::UnknownProvider {
                provider: name.into(),
                suggestion: suggest_provider_name(name),
                built_in_names: iter_built_in_names().collect(),
            });
        }
        let settings = settings.cloned().unwrap_or_default();
        let variables = |name: &str| variables(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let build_setup_error = |cause| ProviderSetupError::InvalidSetting { provider: name.into(), cause };

        validate_settings(&settings).map_err(build_setup_error)?;
        let route = ModelRoute::from_model_id(model_id);
        let target = resolve_target(name, route, &settings, &variables).map_err(build_setup_error)?;
        let configured_headers =
            headers::resolve_headers(name, &settings.headers, &variables).map_err(build_setup_error)?;
        let has_credential_header = CREDENTIAL_HEADERS.iter().any(|name| configured_headers.contains_key(*name));
        let is_key_optional = name == "ollama" || has_credential_header || target.default_credentials.is_some();
        let key = resolve_api_key(name, &settings, target.key_variables, is_key_optional, &variables)?;
        let mut headers = build_key_headers(name, &target, key.as_ref()).map_err(build_setup_error)?;
        headers.extend(configured_headers);
        let default_credentials = target.default_credentials.filter(|_| key.is_none() && !has_credential_header);
        let credential_source = settings.token_command.map(CredentialSource::TokenCommand).or(default_credentials);

        let mut header_secrets = list_custom_header_secrets(&variables);
        header_secrets
            .extend(settings.headers.values().flat_map(|value| find_variable_references(value)).filter_map(&variables));
        let default_concurrency = if name == "ollama" { 4 } else { DEFAULT_CONCURRENCY };
        let is_azure_gpt = name == "azure" && route.family == ModelFamily::Gpt;
        Ok(Self {
            name: name.into(),
            api: target.api,
            base_url: target.base_url,
            url_style: target.url_style,
            key,
            credentials: credential_source
                .map(|source| CredentialCache::new(source, list_key_variables(&BTreeMap::new()))),
            headers,
            header_secrets: header_secrets.into_iter().map(Text::from).collect(),
            extra_body: settings.extra_body,
            ca_bundle_path: variables("SSL_CERT_FILE"),
            max_concurrency: settings.max_concurrency.unwrap_or(default_concurrency),
            requests_per_minute: settings.requests_per_minute,
            idle_timeout: Duration::from_secs_f64(settings.timeout.unwrap_or(DEFAULT_IDLE_SECONDS)),
            context_window: settings.context_window,
            max_tokens_field: settings.max_tokens_field.or(is_azure_gpt.then_some(MaxTokensField::MaxCompletionTokens)),
        })
    }

    /// Returns the base URL without its credentials and query.
    pub fn format_address(&self) -> String {
        self.base_url.origin().ascii_serialization() + self.base_url.path().trim_end_matches('/')
    }

    /// Returns what the user can do if the provider refuses the credentials.
    pub fn format_credential_advice(&self) -> String {
        let name = &self.name;
        match (&self.key, &self.credentials) {
            (Some(key), _) => format!("Check the key in {}, and that it may use this model", key.variable),
            (None, Some(credentials)) => credentials.source.get_fix_hint().into(),
            (None, None) if !self.headers.is_empty() => format!("Check headers and api_key_env of [providers.{name}]"),
            (None, None) => format!("No key was sent: name its variable in api_key_env of [providers.{name}]"),
        }
    }

    /// Returns `text` with each fetched token and each header's secret replaced by `mask`.
    pub fn redact_credentials<'a>(&self, text: &'a str, mask: &str) -> Cow<'a, str> {
        let tokens = self.credentials.as_ref().map(CredentialCache::list_secrets).unwrap_or_default();
        let mut text = Cow::Borrowed(text);
        for secret in tokens.iter().chain(&self.header_secrets) {
            if !is_placeholder(secret) && text.contains(&**secret) {
                text = text.replace(&**secret, mask).into();
            }
        }
        text
    }
}

/// Yields the names of the built-in providers that have an HTTP API.
fn iter_built_in_names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|preset| preset.name).chain(CLOUD_NAMES)
}

fn suggest_provider_name(name: &str) -> Option<&'static str> {
    match name.to_lowercase().as_str() {
        "google" => Some("gemini"),
        "claude" => Some("anthropic"),
        "aws" | "amazon-bedrock" | "bedrock_mantle" => Some("bedrock"),
        "vertex_ai" | "google-vertex" | "gcp" => Some("vertex"),
        "grok" => Some("xai"),
        name => find_closest_match(name, iter_built_in_names().chain(["local"])),
    }
}

fn validate_settings(settings: &ProviderSettings) -> Result<(), ProviderSettingError> {
    // The missing-key error prints this name, so a key pasted in its place must be rejected first.
    let is_variable_name = |name: &str| {
        let looks_random = name.len() > 24 && name.contains(char::is_lowercase) && name.contains(char::is_numeric);
        !name.is_empty() && !looks_random && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    if settings.max_concurrency == Some(0) {
        Err(ProviderSettingError::ZeroConcurrency)
    } else if settings.requests_per_minute == Some(0) {
        Err(ProviderSettingError::ZeroRequestRate)
    } else if settings.timeout.is_some_and(|seconds| !(seconds > 0.0 && seconds <= MAX_IDLE_SECONDS)) {
        Err(ProviderSettingError::TimeoutOutOfRange { max_seconds: MAX_IDLE_SECONDS })
    } else if settings.api_key_env.as_deref().is_some_and(|name| !is_variable_name(name)) {
        Err(ProviderSettingError::InvalidKeyVariable)
    } else if settings.token_command.as_ref().is_some_and(Vec::is_empty) {
        Err(ProviderSettingError::EmptyTokenCommand)
    } else {
        Ok(())
    }
}

fn resolve_target(
    name: &str,
    route: ModelRoute,
    settings: &ProviderSettings,
    variables: EnvLookup,
) -> Result<ProviderTarget, ProviderSettingError> {
    let cloud = CloudResolver::new(settings, variables, route);
    match name {
        "azure" => return cloud.resolve_azure(),
        "bedrock" => return cloud.resolve_bedrock(),
        "vertex" => return cloud.resolve_vertex(),
        _ => {}
    }
    let preset = PRESETS.iter().find(|preset| preset.name == name);
    let base_url = resolve_base_url(preset, settings, variables)?;
    // OpenAI's models need the Responses API to reason between tool calls, but most compatible servers implement only
    // Chat Completions.
    let is_openai_host = base_url.host_str().is_some_and(|host| format!(".{host}").ends_with(".api.openai.com"));
    let requires_responses = route.family == ModelFamily::Gpt && !clouds::has_path_segment(&base_url, "deployments");
    let default_api = match preset.map_or(Api::OpenAiChat, |preset| preset.api) {
        Api::OpenAiChat if is_openai_host || requires_responses => Api::OpenAiResponses,
        api => api,
    };
    Ok(ProviderTarget {
        key_variables: preset.map_or(&[], |preset| preset.key_variables),
        ..ProviderTarget::new(settings.api.unwrap_or(default_api), base_url)
    })
}

fn resolve_base_url(
    preset: Option<&ProviderPreset>,
    settings: &ProviderSettings,
    variables: EnvLookup,
) -> Result<Url, ProviderSettingError> {
    match (&settings.base_url, preset) {
        (Some(text), _) => parse_base_url("base_url", text),
        (None, Some(preset)) => {
            let text = variables(preset.url_variable).map(|value| preset.convert_url_variable(value));
            parse_base_url(preset.url_variable, text.as_deref().unwrap_or(preset.base_url))
        }
        (None, None) => Err(ProviderSettingError::MissingBaseUrl),
    }
}

/// Parses `text`, the value of the setting or variable named `setting`.
fn parse_base_url(setting: &'static str, text: &str) -> Result<Url, ProviderSettingError> {
    // `http://host:$PORT/v1` with an unset variable would send the request, and its key, to the default port.
    let has_empty_port = text.split('/').nth(2).is_some_and(|authority| authority.ends_with(':'));
    (Url::parse(text).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https") && !has_empty_port)
        .ok_or(ProviderSettingError::InvalidBaseUrl { setting })
}

fn resolve_api_key(
    provider: &str,
    settings: &ProviderSettings,
    default_variables: &[&str],
    is_optional: bool,
    variables: EnvLookup,
) -> Result<Option<ApiKey>, ProviderSetupError> {
    if settings.token_command.is_some() {
        return Ok(None);
    }
    let configured_variable = settings.api_key_env.as_deref();
    let names = if configured_variable.is_some() { configured_variable.as_slice() } else { default_variables };
    let key = names.iter().find_map(|&name| Some(ApiKey { variable: name.into(), secret: variables(name)? }));
    match (key, names.first()) {
        (None, Some(&variable)) if configured_variable.is_some() || !is_optional => {
            Err(ProviderSetupError::MissingKey { provider: provider.into(), variable: variable.into() })
        }
        (key, _) => Ok(key),
    }
}

/// Returns the headers that carry `key` to `target`.
fn build_key_headers(
    provider: &str,
    target: &ProviderTarget,
    key: Option<&ApiKey>,
) -> Result<HeaderMap, ProviderSettingError> {
    let mut headers = HeaderMap::new();
    let Some(key) = key else { return Ok(headers) };
    let host = target.base_url.host_str().unwrap_or_default();
    let is_azure = provider == "azure"
        || AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain))
        || target.base_url.path().contains("/openai/deployments/");
    // A Microsoft Entra token is a JWT, whose encoding starts with `eyJ`.
    let is_bearer_token = matches!(provider, "bedrock" | "vertex")
        || [ANTHROPIC_TOKEN_VARIABLE, AZURE_TOKEN_VARIABLE].contains(&key.variable.as_str())
        || (is_azure && key.secret.starts_with("eyJ"));
    let names: &[&str] = match target.api {
        _ if is_bearer_token => &["authorization"],
        Api::Anthropic if is_azure => &["x-api-key", "api-key"],
        _ if is_azure => &["api-key"],
        Api::Anthropic => &["x-api-key"],
        Api::Gemini => &["x-goog-api-key"],
        _ => &["authorization"],
    };
    for &name in names {
        let scheme = if name == "authorization" { "Bearer " } else { "" };
        insert_header(&mut headers, name, &format!("{scheme}{}", key.secret))
            .map_err(|_| ProviderSettingError::InvalidKey { variable: key.variable.clone() })?;
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use forkcast_core::ErrorCode;

    use super::*;

    fn resolve_provider(
        name: &str,
        settings: Option<&str>,
        variables: &[(&str, &str)],
    ) -> Result<ProviderConfig, ProviderSetupError> {
        let settings: Option<ProviderSettings> = settings.map(|json| serde_json::from_str(json).unwrap());
        let lookup = |requested_name: &str| {
            variables.iter().find(|(name, _)| *name == requested_name).map(|pair| pair.1.to_owned())
        };
        ProviderConfig::resolve_provider(name, settings.as_ref(), &lookup)
    }

    fn get_setup_error_message(name: &str, settings: Option<&str>) -> String {
        resolve_provider(name, settings, &[("OPENAI_API_KEY", " ")]).err().unwrap().to_string()
    }

    #[test]
    fn settings_override_environment_which_overrides_preset() {
        let variables = [("OPENAI_API_KEY", "k\n"), ("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")];
        let hosted = resolve_provider("openai", None, &variables[..1]).unwrap();
        assert_eq!((hosted.api, hosted.key.unwrap().secret.as_str()), (Api::OpenAiResponses, "k"));
        let regional =
            resolve_provider("openai", Some(r#"{"base_url": "https://eu.api.openai.com/v1"}"#), &variables).unwrap();
        assert_eq!(regional.api, Api::OpenAiResponses);
        let from_environment = resolve_provider("openai", None, &variables).unwrap();
        assert_eq!(
            (from_environment.api, from_environment.format_address().as_str()),
            (Api::OpenAiChat, "http://127.0.0.1:1/v1")
        );
        let from_settings =
            resolve_provider("openai", Some(r#"{"base_url": "http://u:p@127.0.0.1:2/x/?key=s"}"#), &variables).unwrap();
        assert_eq!(from_settings.format_address(), "http://127.0.0.1:2/x");
    }

    #[test]
    fn ollama_host_is_parsed_in_every_format() {
        for (host, address) in [
            ("", "http://127.0.0.1:11434/v1"),
            ("box", "http://box:11434/v1"),
            (":99", "http://127.0.0.1:99/v1"),
            ("[::1]", "http://[::1]:11434/v1"),
            ("::1", "http://[::1]:11434/v1"),
            ("ollama.com", "https://ollama.com/v1"),
            ("box:99/", "http://box:99/v1"),
            ("https://box/v1", "https://box/v1"),
        ] {
            assert_eq!(resolve_provider("ollama", None, &[("OLLAMA_HOST", host)]).unwrap().format_address(), address);
        }
    }

    #[test]
    fn setup_errors_state_the_fix() {
        assert!(get_setup_error_message("antropic", None).contains("did you mean `anthropic`?"));
        assert!(get_setup_error_message("lab", None).contains(": add [providers.lab]"));
        assert!(get_setup_error_message("openai", None).contains("set the environment variable OPENAI_API_KEY"));
        assert!(get_setup_error_message("lab", Some("{}")).contains("add a base_url"));
        assert!(get_setup_error_message("lab", Some(r#"{"base_url": "localhost:80"}"#)).contains("http://"));
        assert!(get_setup_error_message("lab", Some(r#"{"base_url": "http://host:/v1"}"#)).contains("http://"));
        assert!(get_setup_error_message("ollama", Some(r#"{"timeout": -1}"#)).contains("above 0"));
        assert!(get_setup_error_message("ollama", Some(r#"{"max_concurrency": 0}"#)).contains("at least 1"));
        assert!(!get_setup_error_message("ollama", Some(r#"{"api_key_env": "sk-pasted"}"#)).contains("pasted"));
    }

    #[test]
    fn setup_errors_have_stable_codes() {
        for (name, settings, expected_code) in [
            ("lab", None, "unknown_provider"),
            ("openai", None, "missing_api_key"),
            ("lab", Some("{}"), "invalid_provider_setting"),
        ] {
            assert_eq!(resolve_provider(name, settings, &[]).err().unwrap().error_code(), expected_code);
        }
    }

    #[test]
    fn key_variables_include_presets_and_custom_providers() {
        let lab = ProviderSettings { api_key_env: Some("LAB_KEY".into()), ..Default::default() };
        let names = list_key_variables(&BTreeMap::from([("lab".into(), lab)]));
        assert!(["LAB_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY"].iter().all(|name| names.contains(&name.to_string())));
    }
}
