//! Lowers the default output limit when a model or a request cannot accept it.

use std::sync::atomic::Ordering;

use forkcast_core::{CallError, FinishReason, Reply};

use super::attempt::ModelCall;

/// The default is halved until it is this low.
const MIN_OUTPUT_LIMIT: u32 = 512;

impl ModelCall<'_> {
    /// Marks `reply` as truncated if it has exactly as many tokens as a default limit, which some servers report as a
    /// normal stop. A limit that the user set may be the exact length of a complete answer.
    pub(super) fn detect_default_limit_truncation(&self, reply: &mut Reply) {
        if self.options.has_default_output_limit
            && reply.finish == FinishReason::Complete
            && reply.message.tool_calls.is_empty()
            && reply.usage.is_some_and(|usage| usage.output == u64::from(self.output_limit))
        {
            reply.finish = FinishReason::Truncated;
        }
    }

    /// The limit for the next attempt, if `error` may be due to a default limit that can still be lowered.
    pub(super) fn lower_output_limit(&self, error: &CallError) -> Option<u32> {
        if !self.options.has_default_output_limit || self.output_limit <= MIN_OUTPUT_LIMIT {
            return None;
        }
        let limit = (self.output_limit / 2).max(MIN_OUTPUT_LIMIT);
        match error {
            CallError::OutputLimit(_) => {
                self.model.accepted_output_limit.fetch_min(limit, Ordering::Relaxed);
                Some(limit)
            }
            CallError::TooLong(cause) | CallError::BadRequest(cause) | CallError::Blocked(cause) => {
                self.mentions_output_limit(cause).then_some(limit)
            }
            _ => None,
        }
    }

    /// A server that counts the output limit against its context window, or against an account's allowance, quotes
    /// that limit or its sum with the input tokens. Groq names the completion and quotes no count.
    fn mentions_output_limit(&self, cause: &str) -> bool {
        let limit = u64::from(self.output_limit);
        let totals = limit..=limit + self.request.compute_input_token_bound();
        let cause = cause.replace(',', "");
        let mut numbers =
            cause.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        cause.to_lowercase().contains("token") && numbers.any(|number| totals.contains(&number))
            || cause.contains(&limit.to_string())
            || (cause.contains("messages or completion") && !cause.contains("requested"))
    }
}
