//! Adapts a request's URL, body and API version to the host that serves the API.

use forkcast_core::{Api, Request, split_model_id};
use reqwest::Url;
use serde_json::{Map, Value};

use crate::{
    model_family::{Version, parse_version},
    provider::{ProviderConfig, UrlStyle, append_segments},
    wire,
};

const ANTHROPIC_VERSION: &str = "2026-10-21";
/// The parameters that `ANTHROPIC_VERSION` rejects. Older models still take them under the previous version.
const SAMPLING_PARAMETERS: [&str; 3] = ["temperature", "top_p", "top_k"];
/// Bedrock has only the previous API version for earlier models.
const FIRST_CLAUDE_WITH_CURRENT_VERSION: Version = (4, 7);

pub(super) fn build_url(provider: &ProviderConfig, request: &Request) -> Url {
    let model = split_model_id(&request.model).map_or(&*request.model, |(_, name)| name);
    let mut url = provider.base_url.clone();
    match provider.url_style {
        UrlStyle::Standard => return wire::build_request_url(provider, request),
        UrlStyle::AzureDeployment => append_segments(&mut url, &["deployments", model, "chat", "completions"]),
        UrlStyle::BedrockInvoke => append_segments(&mut url, &["model", model, "invoke-with-response-stream"]),
        UrlStyle::VertexClaude => append_segments(&mut url, &["models", &format!("{model}:streamRawPredict")]),
        UrlStyle::VertexGemini => {
            append_segments(&mut url, &["models", &format!("{model}:streamGenerateContent")]);
            url.query_pairs_mut().append_pair("alt", "sse");
        }
    }
    url
}

pub(super) fn encode_body(provider: &ProviderConfig, request: &Request) -> Vec<u8> {
    let body = wire::encode_request_body(provider, request);
    if !matches!(provider.url_style, UrlStyle::BedrockInvoke | UrlStyle::VertexClaude) {
        return body;
    }
    // A body that is nested too deeply to parse is sent as it is, and the provider's error names what is missing.
    let Ok(mut fields) = serde_json::from_slice::<Map<String, Value>>(&body) else { return body };
    fields.shift_remove("model");
    fields.entry("anthropic_version").or_insert(select_anthropic_version(provider, request).into());
    if provider.url_style == UrlStyle::BedrockInvoke {
        fields.shift_remove("stream");
        if let Some(betas) = provider.headers.get("anthropic-beta").and_then(|value| value.to_str().ok()) {
            fields.entry("anthropic_beta").or_insert(betas.split(',').map(str::trim).collect());
        }
    }
    Value::Object(fields).to_string().into()
}

/// Returns `request` with the provider's `extra_body` under its own, or `None` if the provider has none.
pub(super) fn add_provider_fields(provider: &ProviderConfig, request: &Request) -> Option<Box<Request>> {
    if provider.extra_body.is_empty() {
        return None;
    }
    let mut fields = provider.extra_body.clone();
    for (name, value) in request.extra_body.as_deref().into_iter().flatten() {
        wire::merge_patch(fields.entry(name).or_insert(Value::Null), value);
    }
    Some(Box::new(Request { extra_body: Some(fields.into()), ..request.clone() }))
}

/// Returns the value of the `anthropic-version` header, unless the version goes in the body or the user set the header.
pub(super) fn select_version_header(provider: &ProviderConfig, request: &Request) -> Option<&'static str> {
    let needs_header = provider.api == Api::Anthropic
        && provider.url_style == UrlStyle::Standard
        && !provider.headers.contains_key("anthropic-version");
    needs_header.then(|| select_anthropic_version(provider, request))
}

fn select_anthropic_version(provider: &ProviderConfig, request: &Request) -> &'static str {
    let has_sampling_parameter = request.temperature.is_some()
        || request.top_p.is_some()
        || request.extra_body.iter().any(|fields| SAMPLING_PARAMETERS.iter().any(|name| fields.contains_key(*name)));
    let supports_current_version = match provider.name.as_str() {
        "anthropic" | "azure" | "vertex" => true,
        "bedrock" => parse_version(&request.model, "claude-") >= Some(FIRST_CLAUDE_WITH_CURRENT_VERSION),
        _ => false,
    };
    match provider.url_style {
        _ if supports_current_version && !has_sampling_parameter => ANTHROPIC_VERSION,
        UrlStyle::BedrockInvoke => "bedrock-2023-05-31",
        UrlStyle::VertexClaude => "vertex-2023-10-16",
        _ => "2023-06-01",
    }
}
