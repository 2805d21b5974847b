//! Classifies a model by its name, which selects the API and, on a cloud, the URL.

use forkcast_core::split_model_id;

use crate::model_family::parse_version;

/// GPT models from this version refuse tools over Chat Completions.
const FIRST_GPT_WITHOUT_CHAT_TOOLS: (u32, u32) = (5, 6);
/// Name substrings of the models that Azure serves over Chat Completions. Any other deployment name is taken for one of
/// OpenAI's models.
const AZURE_CHAT_MODELS: [&str; 11] =
    ["cohere", "deepseek", "gpt-oss", "grok", "kimi", "llama", "mai-", "mistral", "model-router", "phi-", "qwen"];
/// The prefixes of Bedrock's inference profiles.
const BEDROCK_GEOGRAPHIES: [&str; 9] = ["global", "us", "us-gov", "eu", "apac", "au", "jp", "ca", "in"];

/// The group of models that a provider serves over one API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ModelFamily {
    Claude,
    Gemini,
    /// OpenAI's models that use the Responses API.
    Gpt,
    Other,
}

/// The part of a provider's configuration that depends on the model. Models of one provider with equal routes can share
/// an [`Endpoint`](crate::Endpoint).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelRoute {
    pub(super) family: ModelFamily,
    /// Whether the id is an inference profile, an ARN or has a version suffix, which only `bedrock-runtime` accepts.
    pub(super) is_bedrock_runtime: bool,
}

impl ModelRoute {
    /// Returns the route of `model_id`, which is `provider/model`, or a provider's name alone for its default route.
    pub fn from_model_id(model_id: &str) -> Self {
        let (provider, name) = split_model_id(model_id).unwrap_or((model_id, ""));
        let name = name.to_lowercase();
        let gpt_version = parse_version(&name, "gpt-");
        let family = match provider {
            "azure" | "bedrock" | "vertex" if name.contains("claude") => ModelFamily::Claude,
            "azure" if AZURE_CHAT_MODELS.iter().any(|part| name.contains(part)) => ModelFamily::Other,
            "azure" => ModelFamily::Gpt,
            "bedrock" | "vertex" if gpt_version.is_some() => ModelFamily::Gpt,
            "vertex" if !name.contains('/') => ModelFamily::Gemini,
            // These translate Chat Completions themselves, or serve no model of OpenAI's.
            "openrouter" | "ollama" => ModelFamily::Other,
            _ if gpt_version >= Some(FIRST_GPT_WITHOUT_CHAT_TOOLS) => ModelFamily::Gpt,
            _ => ModelFamily::Other,
        };
        let has_geography = name.split_once('.').is_some_and(|(prefix, _)| BEDROCK_GEOGRAPHIES.contains(&prefix));
        Self { family, is_bedrock_runtime: provider == "bedrock" && (has_geography || name.contains(':')) }
    }
}
