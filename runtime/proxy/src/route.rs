//! Maps a request's method and path to a provider and an endpoint.

use axum::http::Method;
use forkcast_core::Api;

use crate::error::RequestError;

const API_VERSIONS: [&str; 3] = ["v1", "v1beta", "v1alpha"];

/// The kind of endpoint that a request addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A model call.
    Generate(Api),
    /// An embedding call.
    Embed,
    /// An endpoint that is not billed and changes nothing: listing models, or counting tokens.
    Metadata,
}

/// A parsed request line.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub method: Method,
    pub provider: String,
    pub route: Route,
    /// The protocol whose error format the client expects.
    pub api: Api,
    /// Relative to the provider's base URL, with the query but without any key.
    pub path: String,
}

impl Target {
    /// Parses `/PROVIDER[/VERSION]/ENDPOINT[?QUERY]`. SDKs disagree on whether the version is part of the base URL, so it
    /// is optional. `client_api` is used for endpoints that several protocols share.
    pub fn parse_target(method: &Method, uri: &str, client_api: Api) -> Result<Self, RequestError> {
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let build_error = || RequestError::UnsupportedEndpoint { method: method.to_string(), path: path.into() };
        let mut segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        if segments.len() < 2 || !segments.iter().all(|segment| is_plain_segment(segment)) {
            return Err(build_error());
        }
        let provider = segments.remove(0);
        let version_count = segments.iter().take_while(|segment| API_VERSIONS.contains(segment)).count();
        let version = segments[..version_count].last().copied();
        let endpoint = segments[version_count..].join("/");
        let (route, api) = classify_endpoint(method, &endpoint, client_api).ok_or_else(build_error)?;
        let mut path = match api {
            Api::Anthropic => format!("v1/{endpoint}"),
            Api::Gemini => format!("{}/{endpoint}", version.unwrap_or("v1beta")),
            _ => endpoint,
        };
        let parameters: Vec<_> =
            query.split('&').filter(|parameter| !parameter.is_empty() && !parameter.starts_with("key=")).collect();
        if !parameters.is_empty() {
            path = format!("{path}?{}", parameters.join("&"));
        }
        Ok(Self { method: method.clone(), provider: provider.into(), route, api, path })
    }

    /// Splits a Gemini path into the part before the model's name, the name, and the rest from its colon on.
    pub fn split_model_path(&self) -> Option<[&str; 3]> {
        let path = self.path.split('?').next().filter(|_| self.api == Api::Gemini)?;
        let start = path.find("/models/")? + "/models/".len();
        let end = path.rfind(':')?;
        Some([&self.path[..start], self.path.get(start..end)?, &self.path[end..]])
    }
}

/// Whether `segment` stays one segment when it is appended to the provider's base URL.
fn is_plain_segment(segment: &str) -> bool {
    let decoded = segment.to_ascii_lowercase().replace("%2e", ".");
    !decoded.contains("..") && !decoded.contains('\\')
}

fn classify_endpoint(method: &Method, endpoint: &str, client_api: Api) -> Option<(Route, Api)> {
    let is_model_path = endpoint.starts_with("models/");
    if method == Method::GET {
        return (is_model_path || endpoint == "models").then_some((Route::Metadata, client_api));
    }
    if method != Method::POST {
        return None;
    }
    let build_generate_route = |api| Some((Route::Generate(api), api));
    if is_model_path {
        return match endpoint.rsplit_once(':')?.1 {
            "generateContent" | "streamGenerateContent" => build_generate_route(Api::Gemini),
            "embedContent" | "batchEmbedContents" => Some((Route::Embed, Api::Gemini)),
            "countTokens" => Some((Route::Metadata, Api::Gemini)),
            _ => None,
        };
    }
    match endpoint {
        "chat/completions" => build_generate_route(Api::OpenAiChat),
        "responses" => build_generate_route(Api::OpenAiResponses),
        "messages" => build_generate_route(Api::Anthropic),
        "embeddings" => Some((Route::Embed, Api::OpenAiChat)),
        "responses/input_tokens" => Some((Route::Metadata, Api::OpenAiResponses)),
        "messages/count_tokens" => Some((Route::Metadata, Api::Anthropic)),
        _ => None,
    }
}
