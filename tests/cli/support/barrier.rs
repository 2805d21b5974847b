//! Proves that two requests are in flight at once, without measuring time.

use std::{
    sync::{Condvar, Mutex},
    time::Duration,
};

/// Turns a hang into a failure.
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// A barrier for a mock provider's script. It stays open once two requests have reached it.
#[derive(Default)]
pub struct RequestBarrier {
    arrival_count: Mutex<usize>,
    arrived: Condvar,
}

impl RequestBarrier {
    /// Blocks the first caller until there is a second.
    pub fn wait_for_two_requests(&self) {
        let mut arrival_count = self.arrival_count.lock().unwrap();
        *arrival_count += 1;
        self.arrived.notify_all();
        let (_guard, result) =
            self.arrived.wait_timeout_while(arrival_count, HANG_TIMEOUT, |count| *count < 2).unwrap();
        assert!(!result.timed_out(), "no second request arrived while the first was in flight");
    }
}
