//! The server's request and token counters.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde::Serialize;

/// A snapshot of the counters. Tokens are counted when the response is generated, even if the client disconnects before
/// receiving it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ServerStats {
    pub requests: u64,
    /// The number of requests that the real API would have rejected as invalid.
    pub rejected: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub peak_concurrency: u64,
}

impl ServerStats {
    pub fn count_total_tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens
    }
}

#[derive(Default)]
pub(crate) struct ServerCounters {
    requests: AtomicU64,
    rejected: AtomicU64,
    input_tokens: AtomicU64,
    output_tokens: AtomicU64,
    in_flight: AtomicU64,
    peak_concurrency: AtomicU64,
}

/// Counts a request as in flight until it is dropped, when the request completes or is cancelled.
pub(crate) struct InFlightGuard<'a> {
    counters: &'a ServerCounters,
    pub index: u64,
}

impl ServerCounters {
    pub fn begin_request(&self) -> InFlightGuard<'_> {
        self.peak_concurrency.fetch_max(self.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        InFlightGuard { counters: self, index: self.requests.fetch_add(1, SeqCst) }
    }

    pub fn record_rejection(&self) {
        self.rejected.fetch_add(1, SeqCst);
    }

    pub fn record_tokens(&self, input_tokens: u64, output_tokens: u64) {
        self.input_tokens.fetch_add(input_tokens, SeqCst);
        self.output_tokens.fetch_add(output_tokens, SeqCst);
    }

    pub fn get_stats(&self) -> ServerStats {
        ServerStats {
            requests: self.requests.load(SeqCst),
            rejected: self.rejected.load(SeqCst),
            input_tokens: self.input_tokens.load(SeqCst),
            output_tokens: self.output_tokens.load(SeqCst),
            peak_concurrency: self.peak_concurrency.load(SeqCst),
        }
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.counters.in_flight.fetch_sub(1, SeqCst);
    }
}
