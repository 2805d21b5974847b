//! Forwards another program's request to a provider, with the provider's credentials in place of the program's.

use bytes::Bytes;
use forkcast_core::{Api, CallError, MaxTokensField};
use reqwest::{Method, Response, Url, header::HeaderMap};

use super::Endpoint;
use crate::{
    error_builder::CallErrorBuilder,
    provider::{CREDENTIAL_HEADERS, UrlStyle},
};

/// The hop-by-hop headers, and those that describe the program's own connection. Without `accept-encoding`, responses
/// are not compressed.
#[rustfmt::skip]
const CONNECTION_HEADERS: [&str; 12] = [
    "accept-encoding", "connection", "content-length", "expect", "host", "keep-alive", "proxy-authorization",
    "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
];
const API_VERSIONS: [&str; 3] = ["v1", "v1beta", "v1alpha"];

impl Endpoint {
    /// Returns the API whose requests can be forwarded as they are, or `None` if the host needs another URL or body.
    pub fn get_forwarding_api(&self) -> Option<Api> {
        Some(self.provider.api).filter(|&api| self.provider.url_style == UrlStyle::Standard && api != Api::Ollama)
    }

    /// Returns the name of Chat Completions' output limit, if the provider needs a particular one.
    pub fn get_max_tokens_field(&self) -> Option<MaxTokensField> {
        self.provider.max_tokens_field
    }

    /// Whether the host is known to report a Chat stream's usage only if `stream_options` asks for it.
    pub fn needs_usage_option(&self) -> bool {
        let host = self.provider.base_url.host_str().unwrap_or_default();
        [".openai.com", ".azure.com"].iter().any(|domain| host.ends_with(domain))
    }

    /// Sends a request and returns the response as soon as its headers arrive, whatever its status. `path` is relative
    /// to the base URL and has the query, as in `v1/messages?beta=true`. `model` is for error messages.
    pub async fn forward_request(
        &self,
        model: &str,
        method: Method,
        path: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, CallError> {
        for name in CONNECTION_HEADERS.into_iter().chain(CREDENTIAL_HEADERS) {
            headers.remove(name);
        }
        let url = join_url(&self.provider.base_url, self.provider.api, path);
        let builder = self.select_client().request(method, url).headers(headers).body(body);
        self.execute_request(builder, &CallErrorBuilder { provider: &self.provider, model }).await
    }

    /// Classifies a response whose `status` is not a success. `model` is `provider/model`.
    pub fn classify_status(&self, model: &str, status: u16, headers: &HeaderMap, body: &[u8]) -> CallError {
        CallErrorBuilder { provider: &self.provider, model }.build_status_error(status, headers, body)
    }
}

/// Appends `path_and_query` to `base_url`, without its `key` parameter. The result stays under `base_url`.
fn join_url(base_url: &Url, api: Api, path_and_query: &str) -> Url {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    let mut url = base_url.clone();
    // Resolves `..` segments before the base path is added.
    url.set_path(&format!("/{}", path.trim_start_matches('/')));
    let normalized_path = url.path().to_owned();
    let base_path = base_url.path().trim_end_matches('/');
    // The base URL of OpenAI's APIs always includes the version, if the server has one.
    let has_version = matches!(api, Api::OpenAiChat | Api::OpenAiResponses)
        || base_path.rsplit('/').next().is_some_and(|segment| API_VERSIONS.contains(&segment));
    let relative_path = match normalized_path[1..].split_once('/') {
        Some((version, rest)) if has_version && API_VERSIONS.contains(&version) => rest,
        _ => &normalized_path[1..],
    };
    url.set_path(&format!("{base_path}/{relative_path}"));
    let parameters = query.split('&').filter(|parameter| !parameter.is_empty() && !parameter.starts_with("key="));
    let query = base_url.query().into_iter().chain(parameters).collect::<Vec<_>>().join("&");
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    url
}
