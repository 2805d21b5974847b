//! The built-in providers that have one address and one API key.

use std::net::Ipv6Addr;

use forkcast_core::Api;

pub(super) struct ProviderPreset {
    pub name: &'static str,
    pub api: Api,
    pub base_url: &'static str,
    pub url_variable: &'static str,
    /// The first that is set is used.
    pub key_variables: &'static [&'static str],
}

/// Anthropic accepts this variable's value as a bearer token, not as an API key.
pub(super) const ANTHROPIC_TOKEN_VARIABLE: &str = "ANTHROPIC_AUTH_TOKEN";

pub(super) const PRESETS: [ProviderPreset; 9] = [
    ProviderPreset {
        name: "openai",
        api: Api::OpenAiChat,
        base_url: "https://api.openai.com/v1",
        url_variable: "OPENAI_BASE_URL",
        key_variables: &["OPENAI_API_KEY"],
    },
    ProviderPreset {
        name: "anthropic",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com",
        url_variable: "ANTHROPIC_BASE_URL",
        key_variables: &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN_VARIABLE],
    },
    ProviderPreset {
        name: "gemini",
        api: Api::Gemini,
        base_url: "https://generativelanguage.googleapis.com",
        url_variable: "GOOGLE_GEMINI_BASE_URL",
        key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    },
    ProviderPreset {
        name: "openrouter",
        api: Api::OpenAiChat,
        base_url: "https://openrouter.ai/api/v1",
        url_variable: "OPENROUTER_BASE_URL",
        key_variables: &["OPENROUTER_API_KEY"],
    },
    ProviderPreset {
        name: "deepseek",
        api: Api::OpenAiChat,
        base_url: "https://api.deepseek.com",
        url_variable: "DEEPSEEK_BASE_URL",
        key_variables: &["DEEPSEEK_API_KEY"],
    },
    ProviderPreset {
        name: "groq",
        api: Api::OpenAiChat,
        base_url: "https://api.groq.com/openai/v1",
        url_variable: "GROQ_BASE_URL",
        key_variables: &["GROQ_API_KEY"],
    },
    ProviderPreset {
        name: "mistral",
        api: Api::OpenAiChat,
        base_url: "https://api.mistral.ai/v1",
        url_variable: "MISTRAL_BASE_URL",
        key_variables: &["MISTRAL_API_KEY"],
    },
    ProviderPreset {
        name: "xai",
        api: Api::OpenAiChat,
        base_url: "https://api.x.ai/v1",
        url_variable: "XAI_BASE_URL",
        key_variables: &["XAI_API_KEY"],
    },
    ProviderPreset {
        name: "ollama",
        api: Api::Ollama,
        base_url: "http://127.0.0.1:11434/v1",
        url_variable: "OLLAMA_HOST",
        key_variables: &["OLLAMA_API_KEY"],
    },
];

impl ProviderPreset {
    /// Converts the `value` of `url_variable` to a base URL.
    pub fn convert_url_variable(&self, value: String) -> String {
        match self.name {
            "ollama" => build_ollama_url(&value),
            // Groq's SDK expects this variable to have no API path.
            "groq" if !value.contains("/v1") => format!("{}/openai/v1", value.trim_end_matches('/')),
            _ => value,
        }
    }
}

/// Builds the base URL from `OLLAMA_HOST`, which may omit the scheme, the host or the port, and lacks the API path.
fn build_ollama_url(host: &str) -> String {
    let host = host.trim_end_matches('/').trim_end_matches("/v1");
    if host.contains("://") {
        return format!("{host}/v1");
    }
    if host == "ollama.com" {
        return "https://ollama.com/v1".into();
    }
    if host.parse::<Ipv6Addr>().is_ok() {
        return format!("http://[{host}]:11434/v1");
    }
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let loopback = if host.starts_with(':') { "127.0.0.1" } else { "" };
    format!("http://{loopback}{host}{}/v1", if has_port { "" } else { ":11434" })
}
