//! Resolves a model name to its backend.

mod error;
mod program;
mod span;
mod warm_up;

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32},
    },
    time::Duration,
};

pub use error::ModelError;
use forkcast_core::{CallError, PriceTier, Reply, Request, Text, Usage, split_model_id};
use forkcast_journal::Spend;
use forkcast_llm::{Endpoint, ModelRoute};
use forkcast_pipeline::{EMBEDDED_PROVIDER, ModelInfo};
use forkcast_tools::Secrets;
use parking_lot::Mutex;
pub use program::{ProgramInvocation, ProgramLocation};
pub(crate) use span::{trace_cap_exhaustion, trace_error, trace_reply};
use tokio::sync::OnceCell;
use warm_up::PromptCacheWarmer;

use crate::{budget::ReservationRequest, rate_limiter::RateLimiter};

#[derive(Default)]
pub struct ModelRegistry(Mutex<HashMap<Text, Arc<Model>>>);

impl ModelRegistry {
    /// The client of the model that `info` describes. The models of one provider and route share an endpoint.
    pub fn get_or_create(&self, info: &Arc<ModelInfo>) -> Arc<Model> {
        let mut models = self.0.lock();
        if let Some(model) = models.get(&info.name) {
            return model.clone();
        }
        let route = ModelRoute::from_model_id(&info.name);
        let sibling = models.values().find(|model| {
            model.info.provider == info.provider
                && *info.provider != *EMBEDDED_PROVIDER
                && ModelRoute::from_model_id(&model.info.name) == route
        });
        let model = Arc::new(Model {
            info: info.clone(),
            warm_ups: PromptCacheWarmer::default(),
            has_answered: false.into(),
            stream_quirks: StreamQuirks::default(),
            accepted_output_limit: u32::MAX.into(),
            backend: sibling.map(|model| model.backend.clone()).unwrap_or_default(),
        });
        models.insert(info.name.clone(), model.clone());
        model
    }
}

/// Sends requests to one model. It connects on first use.
pub struct Model {
    pub info: Arc<ModelInfo>,
    pub warm_ups: PromptCacheWarmer,
    /// Whether the model has replied in this process.
    pub has_answered: AtomicBool,
    pub stream_quirks: StreamQuirks,
    /// Lowered each time that the provider refuses a default output limit.
    pub accepted_output_limit: AtomicU32,
    /// Shared by the models of one endpoint.
    backend: Arc<OnceCell<ModelBackend>>,
}

/// What the streams of recorded programs have shown about a model in this process.
#[derive(Default)]
pub struct StreamQuirks {
    /// A Chat stream that did not ask for usage reported none.
    pub omits_usage: AtomicBool,
    /// The server refused `stream_options`.
    pub rejects_usage_option: AtomicBool,
    /// A reply's final text did not start with its streamed text, as when reasoning precedes a lone `</think>`.
    pub revises_text: AtomicBool,
}

enum ModelBackend {
    Http(Box<Endpoint>),
    Program,
    #[cfg(feature = "embedded")]
    Embedded(forkcast_embedded::ChatModel),
}

impl Model {
    pub fn build_reservation_request(&self, input_tokens: u64, output_tokens: u32) -> ReservationRequest {
        if self.info.is_program() {
            return ReservationRequest::default();
        }
        let nanos = |output| self.info.facts.compute_max_cost_usd(input_tokens, output).map(Spend::to_nano_usd);
        let price = nanos(0).zip(nanos(output_tokens.into()));
        let per_token = |(input, whole): (u64, u64)| (input, (whole - input).div_ceil(output_tokens.max(1).into()));
        ReservationRequest { input_tokens, output_tokens, price: price.map(per_token) }
    }

    /// Returns what the job is charged for `usage`: the provider's own figure, or else the cost at the model's price.
    /// With neither, the cost is unknown, and counts against caps at [`PriceTier::ASSUMED`].
    pub fn measure_spend(&self, usage: &Usage) -> Spend {
        // Other gateways report 0 for a model whose price they lack.
        if let Some(nano_usd) = usage.cost_nano_usd.filter(|&cost| cost > 0 || &*self.info.provider == "openrouter") {
            return Spend { nano_usd, unpriced_turns: 0, ..Spend::from_usage(usage, None) };
        }
        match self.info.facts.compute_cost_usd(usage) {
            Some(cost_usd) => Spend::from_usage(usage, Some(cost_usd)),
            None => {
                let nano_usd = Spend::to_nano_usd(PriceTier::ASSUMED.compute_cost_usd(usage.input, usage.output));
                Spend { nano_usd, ..Spend::from_usage(usage, None) }
            }
        }
    }

    /// Returns what a twin is charged for `usage`. It ignores the provider's own figure, which depends on the cache.
    pub fn measure_run_spend(&self, usage: &Usage) -> Spend {
        Spend::from_usage(usage, self.info.compute_comparison_cost_usd(usage))
    }

    /// Returns the model's endpoint, or `None` if it is a program or is embedded.
    pub async fn get_endpoint(&self) -> Result<Option<&Endpoint>, ModelError> {
        match self.get_backend().await? {
            ModelBackend::Http(endpoint) => Ok(Some(endpoint)),
            _ => Ok(None),
        }
    }

    /// Reads the API key or loads the weights, and returns the rate limiter's configuration.
    pub async fn connect_backend(&self) -> Result<RateLimiter, ModelError> {
        let configured_limit = self.info.settings.as_ref().and_then(|settings| settings.max_concurrency);
        let (max_concurrency, per_minute) = match self.get_backend().await? {
            ModelBackend::Http(endpoint) => (endpoint.get_max_concurrency(), endpoint.get_requests_per_minute()),
            ModelBackend::Program => (
                configured_limit.unwrap_or(program::DEFAULT_CONCURRENCY),
                self.info.settings.as_ref().and_then(|settings| settings.requests_per_minute),
            ),
            #[cfg(feature = "embedded")]
            ModelBackend::Embedded(_) => (forkcast_embedded::get_max_parallel_calls(), None),
        };
        let min_interval = per_minute.map_or(Duration::ZERO, |requests| Duration::from_secs(60) / requests.max(1));
        Ok(RateLimiter { max_concurrency: max_concurrency.max(1), min_interval })
    }

    /// Sends exactly one request.
    pub async fn complete_request(
        &self,
        request: &Request,
        location: Option<&program::ProgramLocation>,
        secrets: &Secrets,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Reply, CallError> {
        match self.get_backend().await.map_err(|error| CallError::Blocked(error.to_string()))? {
            ModelBackend::Http(endpoint) => {
                endpoint.send_request(request, on_text).await.map(|reply| redact_reply(reply, endpoint, secrets))
            }
            ModelBackend::Program => {
                Box::pin(ProgramInvocation::new(&self.info, request, location)?.request_completion(secrets)).await
            }
            #[cfg(feature = "embedded")]
            ModelBackend::Embedded(chat) => Box::pin(chat.complete_request(request, on_text)).await,
        }
    }

    async fn get_backend(&self) -> Result<&ModelBackend, ModelError> {
        self.backend.get_or_try_init(|| Box::pin(self.start_backend())).await
    }

    async fn start_backend(&self) -> Result<ModelBackend, ModelError> {
        let Some((_, model)) = split_model_id(&self.info.name) else {
            return Err(ModelError::MissingProvider(self.info.name.clone()));
        };
        if self.info.is_embedded() {
            return load_embedded_backend(model).await;
        }
        match self.info.settings.as_ref().and_then(|settings| settings.command.as_ref()) {
            Some(_) => Ok(ModelBackend::Program),
            None => {
                let endpoint = Endpoint::new(&self.info.name, self.info.settings.as_ref())?;
                endpoint.fetch_credentials().await?;
                Ok(ModelBackend::Http(endpoint.into()))
            }
        }
    }
}

/// Removes secrets from `reply`, because a gateway may echo the API key.
fn redact_reply(mut reply: Reply, endpoint: &Endpoint, secrets: &Secrets) -> Reply {
    let message = &mut reply.message;
    let arguments = message.tool_calls.iter_mut().map(|call| &mut call.arguments);
    let reasoning = message.reasoning.iter_mut().map(|reasoning| &mut reasoning.block);
    for text in arguments.chain(reasoning).chain([&mut message.text]) {
        if let Cow::Owned(clean) = secrets.redact_text(text) {
            *text = clean.into();
        }
        if let Cow::Owned(clean) = endpoint.redact_credentials(text, Secrets::MASK) {
            *text = clean.into();
        }
    }
    reply
}

#[cfg(feature = "embedded")]
async fn load_embedded_backend(model: &str) -> Result<ModelBackend, ModelError> {
    Ok(ModelBackend::Embedded(forkcast_embedded::ChatModel::load_model(model).await?))
}

#[cfg(not(feature = "embedded"))]
async fn load_embedded_backend(model: &str) -> Result<ModelBackend, ModelError> {
    Err(ModelError::NotEmbedded(model.into()))
}
