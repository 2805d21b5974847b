//! Replays the responses of concurrent calls in the order in which they first finished. A program that handles replies
//! as they arrive would otherwise build other requests from them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use forkcast_proxy::{RecordedResponse, Responder};

/// The time that a program gets to handle one response before the next concurrent one is sent.
pub(super) const DELIVERY_INTERVAL: Duration = Duration::from_millis(25);
/// A response waits this long for an earlier call, which the program may only make after it has that response.
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct DeliveryQueue {
    /// The completion indexes of the responses that have not been sent.
    undelivered: BTreeSet<usize>,
    held: BTreeMap<usize, (Responder, RecordedResponse)>,
    last_progress_at: Instant,
}

impl DeliveryQueue {
    pub fn new(completion_indexes: impl IntoIterator<Item = usize>) -> Self {
        let undelivered = completion_indexes.into_iter().collect();
        Self { undelivered, held: BTreeMap::new(), last_progress_at: Instant::now() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Sends `response` at once, or holds it if its call overlapped with one that finished earlier.
    pub fn submit_response(
        &mut self,
        index: usize,
        is_concurrent: bool,
        responder: Responder,
        response: RecordedResponse,
    ) {
        if is_concurrent {
            if self.held.is_empty() {
                self.last_progress_at = Instant::now();
            }
            self.held.insert(index, (responder, response));
        } else {
            self.send_response(index, responder, &response);
        }
    }

    /// Stops waiting for the call that finished at `index`.
    pub fn skip_response(&mut self, index: usize) {
        self.undelivered.remove(&index);
    }

    /// Sends the first held response if it is due.
    pub fn send_due_response(&mut self) {
        let Some(first) = self.held.first_entry() else { return };
        let index = *first.key();
        let is_next = self.undelivered.range(..index).next().is_none();
        if self.last_progress_at.elapsed() >= if is_next { DELIVERY_INTERVAL } else { ORDER_TIMEOUT } {
            let (responder, response) = first.remove();
            self.undelivered = self.undelivered.split_off(&index);
            self.send_response(index, responder, &response);
        }
    }

    fn send_response(&mut self, index: usize, responder: Responder, response: &RecordedResponse) {
        self.undelivered.remove(&index);
        self.last_progress_at = Instant::now();
        responder.send_response(response);
    }
}
