//! The `[prices.MODEL]` table of `forkcast.toml`.

use serde::{Deserialize, Deserializer, Serialize, de::Error};

/// USD per million tokens. Cached tokens cost `input` unless they have a rate of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(deserialize_with = "deserialize_rate")]
    pub input: f64,
    #[serde(deserialize_with = "deserialize_rate")]
    pub output: f64,
    #[serde(default, deserialize_with = "deserialize_optional_rate")]
    pub cache_read: Option<f64>,
    #[serde(default, deserialize_with = "deserialize_optional_rate")]
    pub cache_write: Option<f64>,
}

/// Uncached rates in USD per million tokens, for calls with at least `min_input_tokens`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriceTier {
    pub min_input_tokens: u64,
    pub input: f64,
    pub output: f64,
}

impl PriceTier {
    /// The rates at which a model with no known price counts against a cost cap. They are a bound, never a result.
    pub const ASSUMED: Self = Self { min_input_tokens: 0, input: 15.0, output: 75.0 };

    /// Returns the cost of a call with these token counts.
    pub fn compute_cost_usd(&self, input_tokens: u64, output_tokens: u64) -> f64 {
        (input_tokens as f64 * self.input + output_tokens as f64 * self.output) / 1e6
    }
}

fn deserialize_rate<'de, D: Deserializer<'de>>(source: D) -> Result<f64, D::Error> {
    validate_rate(f64::deserialize(source)?)
}

fn deserialize_optional_rate<'de, D: Deserializer<'de>>(source: D) -> Result<Option<f64>, D::Error> {
    Option::deserialize(source)?.map(validate_rate).transpose()
}

fn validate_rate<E: Error>(usd: f64) -> Result<f64, E> {
    if usd.is_finite() && usd >= 0.0 { Ok(usd) } else { Err(E::custom("a price is USD per million tokens, 0 or more")) }
}
