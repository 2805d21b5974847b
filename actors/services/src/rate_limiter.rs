//! The RateLimiter actor: one per endpoint, limiting the concurrency and request rate of all its callers.
//!
//! It issues permits and callers send their own requests, so cancelling a caller cancels its request.

use std::{collections::VecDeque, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::time::Instant;

use crate::{
    chaos::FaultInjector,
    supervision::{HandlerResult, send_message},
};

/// After a 429 halves the concurrency, each successful response raises it by this amount.
const CONCURRENCY_INCREMENT: f64 = 0.25;

pub enum RateLimiterMessage {
    Acquire(RpcReplyPort<Permit>),
    Release(RequestOutcome),
    /// Sent by a timer when the next request may start.
    Wake,
    /// Lets a fail point or `--chaos` crash this actor.
    InjectPanic(FaultInjector),
}

/// How a request ended, which adjusts the concurrency.
#[derive(Clone, Copy)]
pub enum RequestOutcome {
    Unknown,
    Succeeded,
    /// A 429 response, with the time to wait before the next request.
    RateLimited(Duration),
}

/// Permit for one request. On drop, sends `outcome` to the rate limiter.
pub struct Permit {
    rate_limiter: ActorRef<RateLimiterMessage>,
    /// The endpoint's successful responses when the permit was issued. While this increases, the endpoint is busy and
    /// not down.
    pub success_count: u64,
    pub outcome: RequestOutcome,
}

impl Permit {
    pub fn inject_limiter_panic(&self, chaos: &FaultInjector) {
        if chaos.is_enabled() {
            send_message(&self.rate_limiter, RateLimiterMessage::InjectPanic(chaos.clone()));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        send_message(&self.rate_limiter, RateLimiterMessage::Release(self.outcome));
    }
}

/// The limits of one endpoint.
#[derive(Clone, Copy)]
pub struct RateLimiter {
    pub max_concurrency: usize,
    /// Minimum time between the starts of two requests.
    pub min_interval: Duration,
}

pub struct RateLimiterState {
    waiting: VecDeque<RpcReplyPort<Permit>>,
    in_flight: usize,
    concurrency: f64,
    success_count: u64,
    not_before: Instant,
    backing_off_until: Instant,
    is_timer_set: bool,
}

impl RateLimiter {
    /// Applies `message` at the time `now`, then issues every permit that the limits allow.
    fn handle_message(
        &self,
        myself: &ActorRef<RateLimiterMessage>,
        message: RateLimiterMessage,
        state: &mut RateLimiterState,
        now: Instant,
    ) {
        match message {
            RateLimiterMessage::Acquire(reply) => state.waiting.push_back(reply),
            RateLimiterMessage::InjectPanic(chaos) => chaos.inject_panic("provider"),
            RateLimiterMessage::Wake => state.is_timer_set = false,
            RateLimiterMessage::Release(outcome) => {
                match outcome {
                    RequestOutcome::Unknown => {}
                    RequestOutcome::Succeeded => {
                        state.success_count += 1;
                        state.concurrency =
                            (state.concurrency + CONCURRENCY_INCREMENT).min(self.max_concurrency as f64);
                    }
                    RequestOutcome::RateLimited(wait) => {
                        // A burst of 429 responses halves the concurrency only once.
                        if now >= state.backing_off_until {
                            state.concurrency = (state.in_flight as f64 / 2.0).max(1.0);
                        }
                        state.not_before = state.not_before.max(now + wait);
                        state.backing_off_until = state.not_before;
                    }
                }
                state.in_flight -= 1;
            }
        }
        while state.in_flight < state.concurrency as usize && now >= state.not_before {
            let Some(reply) = state.waiting.pop_front() else { break };
            state.in_flight += 1;
            state.not_before = now + self.min_interval;
            reply
                .send(Permit {
                    rate_limiter: myself.clone(),
                    success_count: state.success_count,
                    outcome: RequestOutcome::Unknown,
                })
                .ok();
        }
        if now < state.not_before && !state.waiting.is_empty() && !std::mem::replace(&mut state.is_timer_set, true) {
            myself.send_after(state.not_before - now, || RateLimiterMessage::Wake);
        }
    }
}

impl Actor for RateLimiter {
    type Msg = RateLimiterMessage;
    type State = RateLimiterState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<RateLimiterMessage>, (): ()) -> Result<RateLimiterState, ActorProcessingErr> {
        Ok(RateLimiterState {
            waiting: VecDeque::new(),
            in_flight: 0,
            concurrency: self.max_concurrency as f64,
            success_count: 0,
            not_before: Instant::now(),
            backing_off_until: Instant::now(),
            is_timer_set: false,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<RateLimiterMessage>,
        message: RateLimiterMessage,
        state: &mut RateLimiterState,
    ) -> HandlerResult {
        self.handle_message(&myself, message, state, Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;
    use crate::supervision::send_request;

    const SECOND: Duration = Duration::from_secs(1);

    /// Drives a limiter's state with a simulated clock.
    struct RateLimiterSimulation {
        limiter: RateLimiter,
        /// Discards the messages of permits and timers.
        stopped_actor: ActorRef<RateLimiterMessage>,
        state: RateLimiterState,
        now: Instant,
        requests: Vec<oneshot::Receiver<Permit>>,
    }

    impl RateLimiterSimulation {
        async fn start_limiter(max_concurrency: usize, min_interval: Duration, request_count: usize) -> Self {
            let limiter = RateLimiter { max_concurrency, min_interval };
            let (stopped_actor, _) = Actor::spawn(None, limiter, ()).await.unwrap();
            stopped_actor.kill_and_wait(None).await.unwrap();
            let state = limiter.pre_start(stopped_actor.clone(), ()).await.unwrap();
            let mut simulation = Self { limiter, stopped_actor, state, now: Instant::now(), requests: Vec::new() };
            for _ in 0..request_count {
                let (reply, request) = oneshot::channel();
                simulation.requests.push(request);
                simulation.deliver_message(RateLimiterMessage::Acquire(reply.into()));
            }
            simulation
        }

        fn deliver_message(&mut self, message: RateLimiterMessage) {
            self.limiter.handle_message(&self.stopped_actor, message, &mut self.state, self.now);
        }

        fn release_permits(&mut self, count: usize, outcome: RequestOutcome) {
            for _ in 0..count {
                self.deliver_message(RateLimiterMessage::Release(outcome));
            }
        }

        fn advance_clock(&mut self, duration: Duration) {
            self.now += duration;
            self.deliver_message(RateLimiterMessage::Wake);
        }

        /// Returns the indexes of the requests that received a permit since the last call.
        fn take_granted_indexes(&mut self) -> Vec<usize> {
            (0..self.requests.len()).filter(|&index| self.requests[index].try_recv().is_ok()).collect()
        }
    }

    #[tokio::test]
    async fn permits_are_issued_in_order_up_to_max_concurrency() {
        let mut simulation = RateLimiterSimulation::start_limiter(2, Duration::ZERO, 9).await;
        assert_eq!(simulation.take_granted_indexes(), [0, 1]);
        simulation.release_permits(5, RequestOutcome::Succeeded);
        assert_eq!(simulation.take_granted_indexes(), [2, 3, 4, 5, 6]);
    }

    #[tokio::test]
    async fn requests_start_at_least_min_interval_apart() {
        let mut simulation = RateLimiterSimulation::start_limiter(8, 2 * SECOND, 3).await;
        simulation.advance_clock(SECOND);
        assert_eq!(simulation.take_granted_indexes(), [0]);
        simulation.advance_clock(SECOND);
        assert_eq!(simulation.take_granted_indexes(), [1]);
    }

    #[tokio::test]
    async fn burst_of_rate_limits_halves_concurrency_once_and_successes_raise_it() {
        let mut simulation = RateLimiterSimulation::start_limiter(8, Duration::ZERO, 20).await;
        simulation.release_permits(8, RequestOutcome::RateLimited(2 * SECOND));
        simulation.advance_clock(SECOND);
        assert_eq!(simulation.take_granted_indexes(), [0, 1, 2, 3, 4, 5, 6, 7]);
        simulation.advance_clock(SECOND);
        assert_eq!(simulation.take_granted_indexes(), [8, 9, 10, 11]);
        simulation.release_permits(4, RequestOutcome::Succeeded);
        assert_eq!(simulation.take_granted_indexes(), [12, 13, 14, 15, 16]);
    }

    #[tokio::test]
    async fn dropped_permit_reports_its_outcome_and_frees_its_slot() {
        let limiter = RateLimiter { max_concurrency: 1, min_interval: Duration::from_millis(5) };
        let (actor, _) = Actor::spawn(None, limiter, ()).await.unwrap();
        let mut permit = send_request(&actor, RateLimiterMessage::Acquire).await.unwrap();
        let (cancelled_reply, _) = oneshot::channel();
        send_message(&actor, RateLimiterMessage::Acquire(cancelled_reply.into()));
        permit.outcome = RequestOutcome::Succeeded;
        drop(permit);
        assert_eq!(send_request(&actor, RateLimiterMessage::Acquire).await.unwrap().success_count, 1);
    }
}
