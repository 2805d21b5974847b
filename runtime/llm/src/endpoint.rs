//! Sends one HTTP request to a provider and reads the complete response.

mod cloud_request;
mod event_stream;
mod forward;

use std::{
    borrow::Cow,
    convert::Infallible,
    fmt,
    sync::{Arc, OnceLock},
};

use event_stream::{EVENT_STREAM_CONTENT_TYPE, EventStreamConverter};
use forkcast_core::{CallError, ProviderSettings, Reply, Request};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{
    Body, Client, RequestBuilder, Response,
    header::{CONTENT_LENGTH, CONTENT_TYPE, SERVER},
};
use tokio::sync::Semaphore;

use crate::{
    auth::{CredentialCache, CredentialError},
    error_builder::CallErrorBuilder,
    http_client::build_http_client,
    negotiation::{ModelQuirkCache, RequestNegotiator, SendError},
    provider::ProviderConfig,
    response_reader::read_reply,
    setup_error::ProviderSetupError,
};

const MAX_BUFFERED_BODIES: usize = 64;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// A configured provider with its own connection pool.
pub struct Endpoint {
    provider: Arc<ProviderConfig>,
    client: Client,
    quirks: ModelQuirkCache,
    body_buffer_permits: Arc<Semaphore>,
    /// Replaces `client` once the server is known to close the connections that it advertises as keep-alive.
    unpooled_client: OnceLock<Option<Client>>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Endpoint({} at {})", self.provider.name, self.provider.format_address())
    }
}

impl Endpoint {
    /// Resolves the provider from `settings`, then the environment, then the built-in defaults. Opens no connection.
    /// `model_id` is `provider/model`, or a provider's name alone for its default [`ModelRoute`](crate::ModelRoute).
    pub fn new(model_id: &str, settings: Option<&ProviderSettings>) -> Result<Self, ProviderSetupError> {
        Self::with_variables(model_id, settings, &|name| std::env::var(name).ok())
    }

    /// Like [`Endpoint::new`], but reads API keys and URLs from `variables` instead of the environment.
    pub fn with_variables(
        model_id: &str,
        settings: Option<&ProviderSettings>,
        variables: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ProviderSetupError> {
        let provider = ProviderConfig::resolve_provider(model_id, settings, variables)?;
        let client = build_http_client(&provider, usize::MAX)
            .map_err(|cause| ProviderSetupError::InvalidSetting { provider: provider.name.clone(), cause })?;
        Ok(Self {
            provider: provider.into(),
            client,
            quirks: ModelQuirkCache::default(),
            body_buffer_permits: Semaphore::new(MAX_BUFFERED_BODIES).into(),
            unpooled_client: OnceLock::new(),
        })
    }

    /// Returns the maximum number of calls that the caller should have in flight.
    pub fn get_max_concurrency(&self) -> usize {
        self.provider.max_concurrency
    }

    /// Returns the request rate limit that the user configured.
    pub fn get_requests_per_minute(&self) -> Option<u32> {
        self.provider.requests_per_minute
    }

    /// Returns the base URL without its credentials and query.
    pub fn format_address(&self) -> String {
        self.provider.format_address()
    }

    /// Fetches the credentials, if they come from a command or a cloud's library and are not cached.
    pub async fn fetch_credentials(&self) -> Result<(), ProviderSetupError> {
        let Some(credentials) = &self.provider.credentials else { return Ok(()) };
        credentials.get_credential(None).await.map_err(|cause| self.build_credential_error(credentials, cause))?;
        Ok(())
    }

    /// Returns `text` with each token that this endpoint fetched, and each header's secret, replaced by `mask`.
    pub fn redact_credentials<'a>(&self, text: &'a str, mask: &str) -> Cow<'a, str> {
        self.provider.redact_credentials(text, mask)
    }

    /// Makes one call, adapted to what the model accepts, and passes the reply's text to `on_text` as it streams in.
    /// Dropping the future cancels the call.
    pub async fn send_request(
        &self,
        request: &Request,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Reply, CallError> {
        let merged_request = cloud_request::add_provider_fields(&self.provider, request);
        let mut negotiation =
            RequestNegotiator::new(&self.quirks, &self.provider, merged_request.as_deref().unwrap_or(request));
        loop {
            let adapted = negotiation.build_request()?;
            match self.send_once(&adapted, on_text).await.map(|reply| negotiation.accept_reply(reply)) {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => {}
                Err(failure) => negotiation.handle_error(&adapted, failure)?,
            }
        }
    }

    async fn send_once(&self, request: &Request, on_text: &mut (dyn FnMut(&str) + Send)) -> Result<Reply, SendError> {
        let error_builder = CallErrorBuilder { provider: &self.provider, model: &request.model };
        let mut response = self.execute_request(self.build_post_request(request), &error_builder).await?;
        if !response.status().is_success() {
            // Report the status even if its body is truncated.
            let body = read_body(&mut response, MAX_ERROR_BYTES).await.unwrap_or_default();
            let error = error_builder.build_status_error(response.status().as_u16(), response.headers(), &body);
            return Err(SendError { error, body });
        }
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or("");
        if content_type == EVENT_STREAM_CONTENT_TYPE {
            let mut converter = EventStreamConverter::default();
            let events = response.bytes_stream().map_ok(move |chunk| converter.convert_chunk(&chunk));
            return Ok(read_reply(request, "text/event-stream", events, &error_builder, on_text).await?);
        }
        let content_type = content_type.to_owned();
        Ok(read_reply(request, &content_type, response.bytes_stream(), &error_builder, on_text).await?)
    }

    fn select_client(&self) -> &Client {
        self.unpooled_client.get().and_then(Option::as_ref).unwrap_or(&self.client)
    }

    /// Builds the POST request. To bound memory when many calls wait for a connection, only `MAX_BUFFERED_BODIES`
    /// bodies stay buffered. Any other body is serialized once for its length and again when it is sent.
    fn build_post_request(&self, request: &Request) -> RequestBuilder {
        let body = cloud_request::encode_body(&self.provider, request);
        let mut post = self.select_client().post(cloud_request::build_url(&self.provider, request));
        post = post.header(CONTENT_TYPE, "application/json").header(CONTENT_LENGTH, body.len());
        if let Some(version) = cloud_request::select_version_header(&self.provider, request) {
            post = post.header("anthropic-version", version);
        }
        if self.provider.credentials.is_some() {
            // The body is needed for a signature, and for a second attempt.
            return post.body(body);
        }
        let buffered = self.body_buffer_permits.clone().try_acquire_owned().map(|permit| (body, permit));
        let (provider, request) = (self.provider.clone(), request.clone());
        let body =
            async move { buffered.map_or_else(|_| cloud_request::encode_body(&provider, &request), |(body, _)| body) };
        post.body(Body::wrap_stream(stream::once(body).map(Ok::<_, Infallible>)))
    }

    /// Sends `builder`'s request with the provider's credentials.
    async fn execute_request(
        &self,
        builder: RequestBuilder,
        error_builder: &CallErrorBuilder<'_>,
    ) -> Result<Response, CallError> {
        let response = match &self.provider.credentials {
            None => builder.send().await.map_err(|error| error_builder.build_transport_error(error))?,
            Some(credentials) => Box::pin(self.execute_with_refresh(builder, credentials, error_builder)).await?,
        };
        // llama.cpp closes the connection right after each stream, so the next call on that connection would fail.
        if response.headers().get(SERVER).is_some_and(|server| server == "llama.cpp") {
            self.unpooled_client.get_or_init(|| build_http_client(&self.provider, 0).ok());
        }
        Ok(response)
    }

    /// If the provider refuses the cached credential, which bills nothing, repeats the request once with a new one.
    async fn execute_with_refresh(
        &self,
        builder: RequestBuilder,
        credentials: &CredentialCache,
        error_builder: &CallErrorBuilder<'_>,
    ) -> Result<Response, CallError> {
        let convert_transport_error = |error| error_builder.build_transport_error(error);
        let convert_credential_error =
            |cause| CallError::Blocked(self.build_credential_error(credentials, cause).to_string());
        let (client, request) = builder.build_split();
        let request = request.map_err(convert_transport_error)?;
        let mut rejected = None;
        loop {
            let credential = credentials.get_credential(rejected.as_ref()).await.map_err(convert_credential_error)?;
            let mut attempt = request.try_clone().expect("the body is in memory");
            credential.authorize_request(&mut attempt).map_err(convert_credential_error)?;
            let response = client.execute(attempt).await.map_err(convert_transport_error)?;
            if rejected.is_some() || !credentials.source.may_have_expired(response.status()) {
                return Ok(response);
            }
            rejected = Some(credential);
        }
    }

    fn build_credential_error(&self, credentials: &CredentialCache, cause: CredentialError) -> ProviderSetupError {
        let advice = credentials.source.get_fix_hint();
        ProviderSetupError::MissingCredentials { provider: self.provider.name.clone(), cause, advice }
    }
}

/// Reads the body, stopping after the first chunk that exceeds `limit_bytes`.
pub(crate) async fn read_body(response: &mut Response, limit_bytes: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
