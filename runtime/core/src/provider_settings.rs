//! The `[providers.NAME]` table of `forkcast.toml`, and model names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A `[providers.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub max_concurrency: Option<usize>,
    pub requests_per_minute: Option<u32>,
    /// Idle timeout in seconds: a call fails if no data arrives for this long.
    pub timeout: Option<f64>,
    pub max_tokens_field: Option<MaxTokensField>,
    pub context_window: Option<u64>,
    /// A program to run instead of calling a server.
    pub command: Option<Vec<String>>,
    /// Whether the model calls that `command` makes are recorded and metered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub record: bool,
    /// A program that prints a bearer token. It runs again before the token expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_command: Option<Vec<String>>,
    /// Headers for every request. In a value, `$NAME` stands for that environment variable.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Fields that are merged into every request body.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Value>,
    /// The AWS region of `bedrock`, or the location of `vertex`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The Google Cloud project of `vertex`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    Anthropic,
    Gemini,
    /// Ollama's native `/api/chat`.
    Ollama,
}

/// The name of the output-limit field on an `openai-chat` server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

/// Splits `provider/model` at the first slash. The model name may contain further slashes.
pub fn split_model_id(model: &str) -> Option<(&str, &str)> {
    model.split_once('/').filter(|(provider, name)| !provider.is_empty() && !name.is_empty())
}
