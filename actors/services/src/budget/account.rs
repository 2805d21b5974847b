//! Admission control against caps, shared by jobs, runs and nodes.

use std::fmt;

use forkcast_core::{Caps, PriceTier};
use forkcast_journal::{Overrun, Spend};
use forkcast_llm::MIN_OUTPUT_TOKENS;
use serde::{Deserialize, Serialize};

/// Upper bound on what one call can use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReservationRequest {
    pub input_tokens: u64,
    pub output_tokens: u32,
    /// Price of the whole input and price of one output token, in nanodollars. `None` if it is unknown.
    pub price: Option<(u64, u64)>,
}

impl ReservationRequest {
    pub fn to_spend(&self) -> Spend {
        let output_tokens = u64::from(self.output_tokens);
        let (input_cost, output_token_cost) = self.get_price_bound();
        Spend {
            input_tokens: self.input_tokens,
            output_tokens,
            nano_usd: input_cost.saturating_add(output_token_cost.saturating_mul(output_tokens)),
            unpriced_turns: self.price.is_none().into(),
            ..Spend::EMPTY_TURN
        }
    }

    /// Returns `price`, or the same pair at [`PriceTier::ASSUMED`] if the price is unknown.
    fn get_price_bound(&self) -> (u64, u64) {
        let compute_cost = |input, output| Spend::to_nano_usd(PriceTier::ASSUMED.compute_cost_usd(input, output));
        self.price.unwrap_or_else(|| (compute_cost(self.input_tokens, 0), compute_cost(0, 1)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cap {
    Tokens(u64),
    Cost(f64),
    Turns(u64),
}

impl fmt::Display for Cap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tokens(cap) => write!(formatter, "cap of {cap} tokens"),
            Self::Cost(cap) => write!(formatter, "cap of {cap} USD"),
            Self::Turns(cap) => write!(formatter, "cap of {cap} turns"),
        }
    }
}

#[derive(Debug)]
pub enum Admission {
    /// The call is reserved. The cap, if any, is the one that lowered its output limit.
    Granted(ReservationRequest, Option<Cap>),
    /// It may fit once the calls in flight have settled.
    Wait,
    Refused(Cap),
}

#[derive(Debug, Default)]
pub struct Account {
    pub caps: Caps,
    pub spent: Spend,
    /// After a provider has billed more than a reservation, every call also needs capacity for the largest such
    /// overrun.
    pub overrun: Overrun,
    reserved: Spend,
}

impl Account {
    pub fn new(caps: Caps, spent: Spend) -> Self {
        Self { caps, spent, ..Self::default() }
    }

    pub fn with_overrun(self, overrun: Overrun) -> Self {
        Self { overrun, ..self }
    }

    pub fn has_capacity_for(&self, spend: Spend) -> bool {
        let used = self.spent + self.reserved + spend;
        self.caps.turns.is_none_or(|cap| used.turns <= cap)
            && self.caps.tokens.is_none_or(|cap| used.get_total_tokens() <= cap)
            && self.caps.cost_usd.is_none_or(|cap| used.nano_usd <= Spend::to_nano_usd(cap))
    }

    /// Reserves `request` if it fits the caps. Leaves capacity for `spare_turns` later calls, each with as many input
    /// tokens as this one.
    pub fn admit_reservation(&mut self, request: ReservationRequest, spare_turns: u64) -> Admission {
        let used = self.spent + self.reserved + self.overrun.largest * (self.reserved.turns + 1);
        let min_output_tokens = u64::from(MIN_OUTPUT_TOKENS.min(request.output_tokens));
        let inputs = |input: u64| input.saturating_mul(1 + spare_turns);
        let turns = self.caps.turns.filter(|&cap| used.turns + spare_turns >= cap).map(|cap| (None, Cap::Turns(cap)));
        let tokens = (self.caps.tokens).map(|cap| {
            (cap.checked_sub(used.get_total_tokens().saturating_add(inputs(request.input_tokens))), Cap::Tokens(cap))
        });
        let cost = self.caps.cost_usd.map(|cap| {
            let (input, per_token) = request.get_price_bound();
            let remaining = Spend::to_nano_usd(cap).checked_sub(used.nano_usd.saturating_add(inputs(input)));
            (remaining.map(|remaining| remaining.checked_div(per_token).unwrap_or(u64::MAX)), Cap::Cost(cap))
        });
        let tightest =
            [turns, tokens, cost].into_iter().flatten().min_by_key(|(available_tokens, _)| *available_tokens);
        let (granted, lowered_by) =
            match tightest.filter(|(available_tokens, _)| *available_tokens < Some(request.output_tokens.into())) {
                None => (request, None),
                Some(_) if self.reserved.turns > 0 => return Admission::Wait,
                Some((Some(available_tokens), cap)) if available_tokens >= min_output_tokens => {
                    (ReservationRequest { output_tokens: available_tokens as u32, ..request }, Some(cap))
                }
                Some((_, cap)) => return Admission::Refused(cap),
            };
        self.reserved += granted.to_spend();
        Admission::Granted(granted, lowered_by)
    }

    /// Releases `reservation` and charges `spend`.
    pub fn settle_reservation(&mut self, reservation: Spend, spend: Spend) {
        self.reserved -= reservation;
        self.spent += spend;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn build_request(input_tokens: u64, output_tokens: u32) -> ReservationRequest {
        ReservationRequest { input_tokens, output_tokens, price: Some((input_tokens * 1000, 2000)) }
    }

    #[test]
    fn call_waits_for_in_flight_calls_then_gets_lower_output_limit() {
        let mut account = Account::new(Caps { tokens: Some(1000), ..Caps::default() }, Spend::default());
        let Admission::Granted(first, None) = account.admit_reservation(build_request(100, 800), 0) else {
            panic!("it fits")
        };
        assert!(matches!(account.admit_reservation(build_request(100, 800), 0), Admission::Wait));
        account.settle_reservation(first.to_spend(), build_request(100, 300).to_spend());
        let Admission::Granted(second, Some(Cap::Tokens(1000))) = account.admit_reservation(build_request(100, 800), 0)
        else {
            panic!("it is alone")
        };
        assert_eq!(second.output_tokens, 500);
        account.settle_reservation(second.to_spend(), second.to_spend());
        assert!(matches!(account.admit_reservation(build_request(1, 800), 0), Admission::Refused(Cap::Tokens(1000))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_call_order_exceeds_a_cap(
            (tokens, micro_usd, turns) in (0..5000u64, 0..8000u32, 0..30u64),
            calls in prop::collection::vec((0..400u64, 0..600u32, 0..=100u32, any::<bool>()), 0..60),
        ) {
            let cost_usd = f64::from(micro_usd) / 1e6;
            let caps = Caps { tokens: Some(tokens), cost_usd: Some(cost_usd), turns: Some(turns), time: None };
            let mut account = Account::new(caps, Spend::default());
            let mut in_flight = Vec::new();
            for (input, output, percent_used, settles) in calls {
                if let Admission::Granted(granted, _) = account.admit_reservation(build_request(input, output), 0) {
                    in_flight.push(granted);
                }
                if let Some(call) = in_flight.pop_if(|_| settles) {
                    account.settle_reservation(call.to_spend(), build_request(call.input_tokens, call.output_tokens * percent_used / 100).to_spend());
                }
                let worst = account.spent + in_flight.iter().map(ReservationRequest::to_spend).sum();
                prop_assert!(worst.get_total_tokens() <= tokens && worst.turns <= turns && worst.nano_usd <= Spend::to_nano_usd(cost_usd));
            }
        }
    }
}
