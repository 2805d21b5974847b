//! What is known about a model without connecting to it.

use forkcast_config::Settings;
use forkcast_core::{PriceTier, ProviderSettings, Text, Usage, split_model_id};
use forkcast_llm::{ModelMetadata, PriceCatalogue, is_ollama_hosted};

/// The provider name of the embedded model.
pub const EMBEDDED_PROVIDER: &str = "local";

/// A model's kind, prices and limits. Looking them up needs no API key.
pub struct ModelInfo {
    pub name: Text,
    pub provider: Text,
    pub facts: ModelMetadata,
    /// The provider's table in forkcast.toml, if it has one.
    pub settings: Option<ProviderSettings>,
    /// The listed rates at which twins are compared. A job stores them, so that neither the time of a call nor another
    /// price list on a worker or at a resume changes a twin's cost.
    pub comparison_tiers: Option<Vec<PriceTier>>,
}

impl ModelInfo {
    /// `stored_tiers` are the `comparison_tiers` that the job has stored for this model.
    pub fn new(name: &Text, settings: &Settings, stored_tiers: Option<&[PriceTier]>) -> Self {
        let provider: Text = split_model_id(name).map_or("", |(provider, _)| provider).into();
        let provider_settings = settings.providers.get(&*provider);
        let user_price = settings.prices.get(&**name);
        let facts = match user_price {
            None if &*provider == "ollama" && is_ollama_hosted(provider_settings) => ModelMetadata::default(),
            _ => ModelMetadata::find_for_model(name, user_price),
        };
        let comparison_tiers = match stored_tiers {
            Some(tiers) if user_price.is_none() => Some(tiers.into()),
            _ if facts.is_listed() => facts.list_price_tiers(),
            _ => None,
        };
        Self { name: name.clone(), facts, settings: provider_settings.cloned(), provider, comparison_tiers }
    }

    /// Whether the model is an external program, which has its own tools, works in the workspace and reports no usage.
    pub fn is_program(&self) -> bool {
        self.settings.as_ref().is_some_and(|settings| settings.command.is_some())
    }

    /// Whether the model is a program with `record = true`, whose own model calls are metered.
    pub fn is_recorded(&self) -> bool {
        self.is_program() && self.settings.as_ref().is_some_and(|settings| settings.record)
    }

    pub fn is_embedded(&self) -> bool {
        self.settings.is_none() && *self.provider == *EMBEDDED_PROVIDER
    }

    pub fn is_remote(&self) -> bool {
        !self.is_program() && !self.is_embedded()
    }

    pub fn supports_tools(&self) -> bool {
        self.is_remote()
    }

    pub fn get_context_window(&self) -> Option<u64> {
        self.settings.as_ref().and_then(|settings| settings.context_window).or(self.facts.context_window)
    }

    pub fn is_priced(&self) -> bool {
        !self.is_program()
            && [0, 1].into_iter().all(|output_tokens| self.facts.compute_max_cost_usd(1, output_tokens).is_some())
    }

    /// Returns what a twin is charged for `usage`, whatever the provider's cache held, or `None` if the price is unknown.
    pub fn compute_comparison_cost_usd(&self, usage: &Usage) -> Option<f64> {
        match &self.comparison_tiers {
            Some(tiers) => {
                let tier = tiers.iter().rfind(|tier| tier.min_input_tokens <= usage.input)?;
                Some(tier.compute_cost_usd(usage.input, usage.output))
            }
            None => self.facts.compute_cost_usd(&Usage { cache_read: 0, cache_write: 0, ..*usage }),
        }
    }

    /// Returns a note if the model has no price, or if its price comes from a stale list.
    pub fn build_price_note(&self) -> Option<String> {
        if self.is_program() || self.is_priced() {
            return self.facts.is_listed().then(|| PriceCatalogue::get_current_catalogue().build_warning())?;
        }
        let PriceTier { input, output, .. } = PriceTier::ASSUMED;
        Some(format!(
            "the price of `{0}` is unknown, so the cost cap assumes ${input} per million input tokens and ${output} per \
             million output tokens. Give the price as [prices.\"{0}\"] in forkcast.toml (0 for your own server), or run \
             `forkcast prices --refresh`",
            self.name
        ))
    }

    pub fn format_missing_price_error(&self) -> String {
        if self.is_program() {
            return format!("`{}` is a program, so no cost cap can hold for it. Cap turns or time instead", self.name);
        }
        format!(
            "a cost cap is set, and the price of `{0}` is unknown. Add [prices.\"{0}\"] with `input` and `output` \
             in USD per million tokens to forkcast.toml, run `forkcast prices --refresh`, or cap tokens instead",
            self.name
        )
    }
}
