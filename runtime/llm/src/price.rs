//! Model prices and token limits.

mod catalogue;
mod listed_model;

use std::time::SystemTime;

pub use catalogue::{PRICE_LIST_URL, PriceCatalogue, PriceListError};
use forkcast_core::{Price, PriceTier, Usage, split_model_id};
use listed_model::ListedModel;

/// The price list's id for each built-in provider that it covers.
const CATALOGUE_PROVIDERS: [(&str, &str); 11] = [
    ("anthropic", "anthropic"),
    ("azure", "azure"),
    ("bedrock", "aws"),
    ("deepseek", "deepseek"),
    ("gemini", "google"),
    ("groq", "groq"),
    ("mistral", "mistral"),
    ("openai", "openai"),
    ("openrouter", "openrouter"),
    ("vertex", "google"),
    ("xai", "x-ai"),
];

/// Output limits of the models that reject the default limit, by name prefix. The first match wins.
const LOW_OUTPUT_LIMITS: [(&str, u32); 8] = [
    ("gpt-3.5", 4096),
    ("gpt-4-", 4096),
    ("gpt-4o-2024-05-13", 4096),
    ("claude-3-5", 8192),
    ("claude-3.5", 8192),
    ("claude-3-haiku", 4096),
    ("claude-3-opus", 4096),
    ("gemini-2.0", 8192),
];

/// A model's token limits and prices.
#[derive(Clone, Debug, Default)]
pub struct ModelMetadata {
    /// The model's output limit, if it is known to be below 16,384.
    pub max_output_tokens: Option<u32>,
    /// The maximum number of input and output tokens together.
    pub context_window: Option<u64>,
    price_table: Option<PriceTable>,
}

#[derive(Clone, Debug)]
enum PriceTable {
    Flat(Price),
    Listed(ListedModel),
}

impl ModelMetadata {
    /// Looks up `model`; `user_price` overrides the catalogue price. The first lookup of a hosted model decodes the
    /// price catalogue, which takes tens of milliseconds.
    pub fn find_for_model(model: &str, user_price: Option<&Price>) -> Self {
        let (provider, name) = split_model_id(model).unwrap_or_default();
        let is_ollama_cloud_model = name.ends_with(":cloud") || name.ends_with("-cloud");
        let mut metadata = match CATALOGUE_PROVIDERS.iter().find(|entry| entry.0 == provider) {
            Some((_, catalogue_provider)) => Self::from_catalogue(catalogue_provider, name),
            None if provider == "local" || (provider == "ollama" && !is_ollama_cloud_model) => {
                Self { price_table: Some(PriceTable::Flat(Price::default())), ..Self::default() }
            }
            None => Self::default(),
        };
        metadata.price_table = user_price.copied().map(PriceTable::Flat).or(metadata.price_table);
        metadata
    }

    fn from_catalogue(provider: &'static str, model: &str) -> Self {
        let name = model.rsplit('/').next().unwrap_or(model);
        let max_output_tokens =
            LOW_OUTPUT_LIMITS.iter().find(|(prefix, _)| name.starts_with(prefix) || *prefix == format!("{name}-"));
        let listed = ListedModel::find_model(provider, model);
        Self {
            max_output_tokens: max_output_tokens.map(|entry| entry.1),
            context_window: listed.as_ref().and_then(|listed| listed.context_window),
            price_table: listed
                .filter(|listed| listed.has_token_rates || model.ends_with(":free"))
                .map(PriceTable::Listed),
        }
    }

    /// Whether the price comes from the price list.
    pub fn is_listed(&self) -> bool {
        matches!(self.price_table, Some(PriceTable::Listed(_)))
    }

    /// Returns the uncached rates by input length, at their daily peak, or `None` if the price is unknown.
    pub fn list_price_tiers(&self) -> Option<Vec<PriceTier>> {
        match self.price_table.as_ref()? {
            PriceTable::Flat(price) => {
                Some(vec![PriceTier { min_input_tokens: 0, input: price.input, output: price.output }])
            }
            PriceTable::Listed(listed) => listed.list_tiers(),
        }
    }

    /// Returns the cost of `usage` at the current rates, or `None` if the price is unknown.
    pub fn compute_cost_usd(&self, usage: &Usage) -> Option<f64> {
        self.compute_cost_at(usage, SystemTime::now())
    }

    /// Returns the maximum cost of a call with `input_tokens` and `output_tokens`, whether its input is uncached,
    /// written to the cache or read from it, and whether or not it ends at a peak hour.
    pub fn compute_max_cost_usd(&self, input_tokens: u64, output_tokens: u64) -> Option<f64> {
        let uncached = Usage { input: input_tokens, output: output_tokens, ..Usage::default() };
        let peak_time = match self.price_table.as_ref()? {
            PriceTable::Flat(_) => None,
            PriceTable::Listed(listed) => listed.peak_time,
        };
        let mut max_cost = 0.0;
        for time in [Some(SystemTime::now()), peak_time].into_iter().flatten() {
            for usage in [
                uncached,
                Usage { cache_write: input_tokens, ..uncached },
                Usage { cache_read: input_tokens, ..uncached },
            ] {
                max_cost = self.compute_cost_at(&usage, time)?.max(max_cost);
            }
        }
        Some(max_cost)
    }

    fn compute_cost_at(&self, usage: &Usage, time: SystemTime) -> Option<f64> {
        // A server's token counts may be inconsistent, so clamp the cached counts to the input.
        let cache_read = usage.cache_read.min(usage.input);
        let cache_write = usage.cache_write.min(usage.input - cache_read);
        match self.price_table.as_ref()? {
            PriceTable::Flat(price) => {
                let micro_usd = (usage.input - cache_read - cache_write) as f64 * price.input
                    + cache_read as f64 * price.cache_read.unwrap_or(price.input)
                    + cache_write as f64 * price.cache_write.unwrap_or(price.input)
                    + usage.output as f64 * price.output;
                Some(micro_usd / 1e6)
            }
            PriceTable::Listed(listed) => {
                Some(listed.calculate_price(&Usage { cache_read, cache_write, ..*usage }, time)?.total_price)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: Usage = Usage {
        input: 100_000,
        output: 10_000,
        cache_read: 50_000,
        cache_write: 20_000,
        reasoning: 0,
        cost_nano_usd: None,
    };

    fn assert_usd(actual: Option<f64>, expected: f64) {
        assert!((actual.unwrap() - expected).abs() < 1e-9, "{actual:?} is not {expected}");
    }

    #[test]
    fn catalogue_prices_account_for_caching_and_long_inputs() {
        let sonnet = ModelMetadata::find_for_model("anthropic/claude-sonnet-4-5-20250929", None);
        assert_usd(sonnet.compute_cost_usd(&USAGE), 0.09 + 0.015 + 0.075 + 0.15);
        assert_usd(sonnet.compute_max_cost_usd(100_000, 10_000), 0.375 + 0.15);
        assert_usd(sonnet.compute_max_cost_usd(1_000_000, 0), 7.5);
        assert_eq!((sonnet.context_window, sonnet.max_output_tokens), (Some(200_000), None));
    }

    #[test]
    fn max_cost_is_never_below_actual_cost() {
        for model in ["openai/gpt-4o", "openai/gpt-5.4", "gemini/gemini-2.5-pro", "openrouter/openai/gpt-4o-mini"] {
            let metadata = ModelMetadata::find_for_model(model, None);
            let cost = metadata.compute_cost_usd(&USAGE).expect(model);
            assert!(cost > 0.0 && cost <= metadata.compute_max_cost_usd(USAGE.input, USAGE.output).unwrap(), "{model}");
        }
    }

    #[test]
    fn unknown_model_has_no_cost_rather_than_zero() {
        for model in ["lab/gpt-4o", "openai/no-such-model", "openai/whisper-1", "gpt-4o"] {
            assert_eq!(ModelMetadata::find_for_model(model, None).compute_cost_usd(&USAGE), None, "{model}");
        }
        assert_eq!(ModelMetadata::find_for_model("ollama/qwen3", None).compute_max_cost_usd(9, 9), Some(0.0));
    }

    #[test]
    fn user_price_overrides_catalogue_price() {
        let price = Price { input: 1.0, output: 2.0, cache_read: Some(0.1), cache_write: None };
        let metadata = ModelMetadata::find_for_model("openai/gpt-4", Some(&price));
        assert_usd(metadata.compute_cost_usd(&USAGE), 0.05 + 0.005 + 0.02);
        assert_usd(metadata.compute_cost_usd(&Usage { input: 10, cache_read: 99, ..Usage::default() }), 1e-6);
        assert_eq!(metadata.max_output_tokens, Some(4096));
        assert!(serde_json::from_str::<Price>(r#"{"input": -1, "output": 1}"#).is_err());
    }
}
