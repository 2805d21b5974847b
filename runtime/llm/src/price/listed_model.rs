//! One model's entry in the price list.

use std::time::{Duration, SystemTime};

use forkcast_core::{PriceTier, Usage};
use genai_prices::{PriceCalculation, PriceRequest, UsageKey};

use super::catalogue::PriceCatalogue;

const MILLION: u64 = 1_000_000;
/// No tier starts above this input length.
const MAX_INPUT_TOKENS: u64 = 1 << 22;
const MAX_TIERS: usize = 8;

/// A model that the price list has. Its rates can depend on the input length, the date and the time of day.
#[derive(Clone, Debug)]
pub(super) struct ListedModel {
    provider: &'static str,
    model: String,
    /// A time at which the highest rates apply, if the rates change within the next week.
    pub peak_time: Option<SystemTime>,
    pub context_window: Option<u64>,
    /// The list returns 0 both for a free model and for one whose token rates it lacks.
    pub has_token_rates: bool,
}

impl ListedModel {
    pub fn find_model(provider: &'static str, model: &str) -> Option<Self> {
        let mut listed =
            Self { provider, model: model.into(), peak_time: None, context_window: None, has_token_rates: false };
        let usage = Usage { input: 1, output: 1, ..Usage::default() };
        let now = SystemTime::now();
        let sample = listed.calculate_price(&usage, now)?;
        listed.has_token_rates = sample.total_price > 0.0;
        listed.context_window = (PriceCatalogue::get_current_catalogue().get_calculator().providers())
            .filter(|entry| entry.id() == sample.provider_id)
            .flat_map(|entry| entry.models())
            .find(|entry| entry.id() == sample.model_id)
            .and_then(|entry| entry.context_window());
        let mut peak_price = sample.total_price;
        // Steps of 7 hours visit every hour of the day and every day of the week.
        for time in (1..=24).map(|step| now + Duration::from_hours(7 * step)) {
            let price = listed.calculate_price(&usage, time)?.total_price;
            if price > peak_price {
                peak_price = price;
                listed.peak_time = Some(time);
            } else if price < peak_price {
                listed.peak_time.get_or_insert(now);
            }
        }
        Some(listed)
    }

    pub fn calculate_price(&self, usage: &Usage, time: SystemTime) -> Option<PriceCalculation> {
        let counts = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, usage.input as f64),
            (UsageKey::OUTPUT_TOKENS, usage.output as f64),
            (UsageKey::CACHE_READ_TOKENS, usage.cache_read as f64),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write as f64),
        ]);
        let request = PriceRequest::new(&self.model, &counts).with_provider_id(self.provider).with_timestamp(time);
        PriceCatalogue::get_current_catalogue().get_calculator().calculate(&request).ok()
    }

    /// Returns the uncached peak rates by input length. The library does not expose them, so each threshold is found by
    /// binary search.
    pub fn list_tiers(&self) -> Option<Vec<PriceTier>> {
        let time = self.peak_time.unwrap_or_else(SystemTime::now);
        let last_tier = self.measure_tier(MAX_INPUT_TOKENS, time)?;
        let has_same_rates =
            |left: PriceTier, right: PriceTier| left.input == right.input && left.output == right.output;
        let mut tier = self.measure_tier(1, time)?;
        let mut tiers = vec![PriceTier { min_input_tokens: 0, ..tier }];
        while !has_same_rates(tier, last_tier) && tiers.len() < MAX_TIERS {
            let mut lower_bound = tier.min_input_tokens;
            let mut next_tier = last_tier;
            while next_tier.min_input_tokens - lower_bound > 1 {
                let middle = self.measure_tier(lower_bound.midpoint(next_tier.min_input_tokens), time)?;
                if has_same_rates(middle, tier) {
                    lower_bound = middle.min_input_tokens;
                } else {
                    next_tier = middle;
                }
            }
            tier = next_tier;
            tiers.push(tier);
        }
        Some(tiers)
    }

    /// Returns the rates of a call with `input_tokens`, rounded to remove floating-point error.
    fn measure_tier(&self, input_tokens: u64, time: SystemTime) -> Option<PriceTier> {
        let price = self.calculate_price(&Usage { input: input_tokens, output: MILLION, ..Usage::default() }, time)?;
        let round_rate = |rate: f64| (rate * 1e7).round() / 1e7;
        Some(PriceTier {
            min_input_tokens: input_tokens,
            input: round_rate(price.input_price * MILLION as f64 / input_tokens as f64),
            output: round_rate(price.output_price),
        })
    }
}
