//! A call whose reply the provider paused. Each further request is an attempt, with its own reservation and records.
//! The job is charged after each request, and the run once, for one turn.

use std::time::Duration;

use forkcast_core::Reply;
use forkcast_journal::Spend;
use forkcast_llm::join_replies;

use super::attempt::ModelCall;
use crate::budget::ReservationRequest;

/// How many times a paused reply is continued before it counts as truncated.
const MAX_CONTINUATIONS: u32 = 16;

/// The totals of a call's requests so far.
pub(super) struct PausedCall {
    pub reply: Reply,
    pub request_count: u32,
    /// Not yet charged to the run.
    pub run_spend: Spend,
    pub latency: Duration,
}

impl PausedCall {
    pub fn count_output_tokens(&self) -> u64 {
        self.reply.usage.map_or(0, |usage| usage.output)
    }

    /// Returns the run's charge for the whole call, given `run_spend` for its latest request.
    pub fn add_run_spend(&self, run_spend: Spend) -> Spend {
        let total = self.run_spend + run_spend;
        Spend { turns: 1, unpriced_turns: total.unpriced_turns.min(1), ..total }
    }

    /// Returns `request` with room for the earlier requests too, which the run's caps have not counted yet.
    pub fn extend_run_reservation(&self, request: ReservationRequest) -> ReservationRequest {
        ReservationRequest {
            input_tokens: request.input_tokens.saturating_add(self.run_spend.get_total_tokens()),
            price: request.price.map(|(input, per_token)| (input.saturating_add(self.run_spend.nano_usd), per_token)),
            ..request
        }
    }
}

impl ModelCall<'_> {
    /// Appends `part` to the paused reply, if there is one.
    pub(super) fn join_reply(&self, part: Reply) -> Reply {
        match &self.paused {
            Some(paused) => join_replies(paused.reply.clone(), part),
            None => part,
        }
    }

    /// Returns the number of parts of the reply, including the one that just arrived.
    pub(super) fn count_reply_parts(&self) -> u32 {
        self.paused.as_ref().map_or(0, |paused| paused.request_count) + 1
    }

    /// Whether `reply`, which holds all parts so far, is paused and has not reached a limit.
    pub(super) fn can_continue_reply(&self, reply: &Reply) -> bool {
        reply.continuation_token.is_some()
            && reply.usage.map_or(0, |usage| usage.output) < u64::from(self.output_limit)
            && self.count_reply_parts() <= MAX_CONTINUATIONS
    }
}
