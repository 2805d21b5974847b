//! The turns, tokens and cost of model calls.

use std::{
    iter::Sum,
    ops::{Add, AddAssign, Mul, SubAssign},
};

use forkcast_core::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NANOS_PER_USD: f64 = 1e9;

/// The kind of caller. Comparisons count only the spend of the system under test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallRole {
    #[default]
    Pipeline,
    Critic,
    Bot,
    Simulator,
    Judge,
    Classifier,
}

impl CallRole {
    pub fn is_under_test(self) -> bool {
        matches!(self, Self::Pipeline | Self::Critic | Self::Bot)
    }
}

/// Turns, tokens and cost. All are integers, so that a reservation can be subtracted exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 6]", into = "[u64; 6]")]
pub struct Spend {
    pub turns: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub nano_usd: u64,
    /// Turns on models whose price is unknown.
    pub unpriced_turns: u64,
}

impl Spend {
    /// A request that was sent and not billed.
    pub const EMPTY_TURN: Self =
        Self { turns: 1, input_tokens: 0, output_tokens: 0, cached_tokens: 0, nano_usd: 0, unpriced_turns: 0 };

    pub fn from_usage(usage: &Usage, cost_usd: Option<f64>) -> Self {
        Self {
            turns: 1,
            input_tokens: usage.input,
            output_tokens: usage.output,
            cached_tokens: usage.cache_read,
            nano_usd: cost_usd.map_or(0, Self::to_nano_usd),
            unpriced_turns: cost_usd.is_none().into(),
        }
    }

    pub fn to_nano_usd(usd: f64) -> u64 {
        (usd * NANOS_PER_USD).round() as u64
    }

    pub fn get_total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// `None` if any turn had no known price.
    pub fn get_cost_usd(&self) -> Option<f64> {
        (self.unpriced_turns == 0).then(|| self.nano_usd as f64 / NANOS_PER_USD)
    }

    fn combine_fields(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let (left, right): ([u64; 6], [u64; 6]) = (self.into(), other.into());
        std::array::from_fn(|field| operation(left[field], right[field])).into()
    }
}

/// The calls that a provider billed beyond their reservations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrun {
    /// What they cost beyond their reservations. `turns` counts them.
    pub excess: Spend,
    /// The most that one of them cost, field by field.
    pub largest: Spend,
}

impl Overrun {
    /// Counts a call if `spend` exceeds its `reservation`.
    pub fn record_call(&mut self, reservation: Spend, spend: Spend) {
        let excess =
            Spend { cached_tokens: 0, unpriced_turns: 0, ..spend.combine_fields(reservation, u64::saturating_sub) };
        // One billionth of a dollar can come from rounding.
        if excess.get_total_tokens() > 0 || excess.nano_usd > 1 {
            self.excess += Spend { turns: 1, unpriced_turns: spend.unpriced_turns, ..excess };
            self.largest = self.largest.combine_fields(Spend { turns: 0, ..spend }, u64::max);
        }
    }
}

impl From<[u64; 6]> for Spend {
    fn from([turns, input_tokens, output_tokens, cached_tokens, nano_usd, unpriced_turns]: [u64; 6]) -> Self {
        Self { turns, input_tokens, output_tokens, cached_tokens, nano_usd, unpriced_turns }
    }
}

impl From<Spend> for [u64; 6] {
    fn from(spend: Spend) -> Self {
        let Spend { turns, input_tokens, output_tokens, cached_tokens, nano_usd, unpriced_turns } = spend;
        [turns, input_tokens, output_tokens, cached_tokens, nano_usd, unpriced_turns]
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine_fields(other, u64::saturating_add)
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Spend {
    fn sub_assign(&mut self, other: Self) {
        *self = self.combine_fields(other, u64::saturating_sub);
    }
}

impl Mul<u64> for Spend {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        <[u64; 6]>::from(self).map(|field| field.saturating_mul(factor)).into()
    }
}

impl Sum for Spend {
    fn sum<I: Iterator<Item = Self>>(spends: I) -> Self {
        spends.fold(Self::default(), Add::add)
    }
}
