//! Accounts for a run, a node or a round, nested under the job's account.
//!
//! They are kept in the process that executes the run, because their caps affect its result.

use std::{pin::Pin, sync::Arc, time::Duration};

use forkcast_core::Caps;
use forkcast_journal::{CapExhaustion, CapLevel, Spend};
use forkcast_tools::get_running_time;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    account::{Account, Admission, Cap, ReservationRequest},
    busy_time::BusyTime,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct ResourceUsage {
    pub spend: Spend,
    /// Time during which at least one call or command was in flight, excluding attempts that had to be repeated.
    pub time: Duration,
}

/// Tracks usage against the caps of one run, node or attempt.
pub struct Meter {
    level: CapLevel,
    parent: Option<Arc<Meter>>,
    state: Mutex<MeterState>,
    settled: Notify,
}

struct MeterState {
    account: Account,
    busy_time: BusyTime,
}

impl MeterState {
    fn get_elapsed_time(&self) -> Duration {
        self.busy_time.measure_busy_time(get_running_time())
    }
}

impl Meter {
    /// Whether this meter or an ancestor caps turns, tokens or cost.
    pub fn has_spend_cap(&self) -> bool {
        self.iter_ancestors().any(|meter| {
            let caps = meter.state.lock().account.caps;
            caps.turns.is_some() || caps.tokens.is_some() || caps.cost_usd.is_some()
        })
    }

    pub fn new(level: CapLevel, caps: Caps, usage: ResourceUsage, parent: Option<Arc<Self>>) -> Arc<Self> {
        let mut state = MeterState { account: Account::new(caps, usage.spend), busy_time: BusyTime::default() };
        state.busy_time.add_duration(usage.time);
        Arc::new(Self { level, parent, state: Mutex::new(state), settled: Notify::new() })
    }

    pub fn get_usage(&self) -> ResourceUsage {
        let state = self.state.lock();
        ResourceUsage { spend: state.account.spent, time: state.get_elapsed_time() }
    }

    pub fn has_cost_cap(&self) -> bool {
        self.iter_ancestors().any(|meter| meter.state.lock().account.caps.cost_usd.is_some())
    }

    /// Returns whether `spend` fits every cap, with `spare_turns` turns remaining in the run's meter.
    pub fn has_capacity_for(&self, spend: Spend, spare_turns: u64) -> bool {
        self.iter_ancestors().all(|meter| {
            let turns = spend.turns + if meter.level == CapLevel::Run { spare_turns } else { 0 };
            meter.state.lock().account.has_capacity_for(Spend { turns, ..spend })
        })
    }

    /// Adds `usage` that was incurred elsewhere, such as by a replayed call.
    pub fn add_usage(&self, usage: ResourceUsage) {
        for meter in self.iter_ancestors() {
            let mut state = meter.state.lock();
            state.account.spent += usage.spend;
            state.busy_time.add_duration(usage.time);
        }
    }

    /// Reserves `request` in this meter and each ancestor. Leaves `spare_turns` turns available in the run's meter.
    pub async fn reserve_spend(
        &self,
        request: ReservationRequest,
        spare_turns: u64,
    ) -> Result<ReservationGuard<'_>, CapExhaustion> {
        let mut guard = ReservationGuard {
            reserved: Vec::new(),
            granted: request,
            truncation_error: None,
            spend: Spend::default(),
        };
        for meter in self.iter_ancestors() {
            let spare_turns = if meter.level == CapLevel::Run { spare_turns } else { 0 };
            let (granted, lowered_by) = loop {
                let settled = meter.settled.notified();
                let admission = meter.state.lock().account.admit_reservation(guard.granted, spare_turns);
                match admission {
                    Admission::Granted(granted, lowered_by) => break (granted, lowered_by),
                    Admission::Refused(cap) => return Err(meter.build_cap_error(cap)),
                    Admission::Wait => settled.await,
                }
            };
            guard.reserved.push((meter, granted.to_spend()));
            guard.granted = granted;
            guard.truncation_error = lowered_by.map(|cap| meter.build_cap_error(cap)).or(guard.truncation_error.take());
        }
        Ok(guard)
    }

    /// Returns the remaining time, the cap and the meter of the time cap that expires first.
    fn get_remaining_time(&self) -> Option<(Duration, Duration, &Self)> {
        let capped = self.iter_ancestors().filter_map(|meter| {
            let state = meter.state.lock();
            state.account.caps.time.map(|cap| (cap.saturating_sub(state.get_elapsed_time()), cap, meter))
        });
        capped.min_by_key(|(remaining, ..)| *remaining)
    }

    pub fn check_time(&self) -> Result<(), CapExhaustion> {
        self.check_time_with_untimed(Duration::ZERO)
    }

    /// Fails if a time cap is reached once `untimed`, which no timer has measured, is added.
    pub fn check_time_with_untimed(&self, untimed: Duration) -> Result<(), CapExhaustion> {
        match self.get_remaining_time() {
            Some((remaining, cap, meter)) if remaining <= untimed => Err(meter.build_timeout_error(cap)),
            _ => Ok(()),
        }
    }

    /// Starts timing one effect in this meter and each ancestor.
    pub fn start_timer(&self) -> Timer<'_> {
        let start = get_running_time();
        for meter in self.iter_ancestors() {
            meter.state.lock().busy_time.open_interval(start);
        }
        Timer { meter: self, start, end: start, is_charged: false }
    }

    fn build_cap_error(&self, cap: Cap) -> CapExhaustion {
        CapExhaustion { level: self.level, cause: format!("the {}'s {cap} was reached", self.get_level_name()).into() }
    }

    fn build_timeout_error(&self, cap: Duration) -> CapExhaustion {
        let cap = humantime::format_duration(cap);
        let cause = match self.level {
            CapLevel::Attempt => format!("timed out after {cap}"),
            CapLevel::Run | CapLevel::Node => format!("the {}'s cap of {cap} was reached", self.get_level_name()),
        };
        CapExhaustion { level: self.level, cause: cause.into() }
    }

    fn get_level_name(&self) -> &'static str {
        if self.level == CapLevel::Run { "run" } else { "node" }
    }

    /// Yields this meter, then its ancestors. All callers reserve in this order, which prevents deadlock.
    fn iter_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |meter| meter.parent.as_deref())
    }
}

/// Reservations in a chain of meters, which settle when this is dropped.
pub struct ReservationGuard<'a> {
    reserved: Vec<(&'a Meter, Spend)>,
    pub granted: ReservationRequest,
    /// The error to report if the reply is truncated. Set only if a cap lowered the output limit.
    pub truncation_error: Option<CapExhaustion>,
    /// The amount charged on drop.
    pub spend: Spend,
}

impl Drop for ReservationGuard<'_> {
    fn drop(&mut self) {
        for (meter, reservation) in &self.reserved {
            meter.state.lock().account.settle_reservation(*reservation, self.spend);
            meter.settled.notify_waiters();
        }
    }
}

/// Times one effect. On drop, the time is discarded unless `charge_time` was called.
pub struct Timer<'a> {
    meter: &'a Meter,
    start: Duration,
    end: Duration,
    is_charged: bool,
}

impl Timer<'_> {
    /// Runs `work`, and cancels it at the nearest time cap. `work` is boxed because it would otherwise be stored twice
    /// in this future.
    pub async fn run_within_caps<T>(
        &mut self,
        mut work: Pin<Box<impl Future<Output = T>>>,
    ) -> Result<T, CapExhaustion> {
        let outcome = loop {
            match self.meter.get_remaining_time() {
                None => break Ok(work.await),
                Some((Duration::ZERO, cap, meter)) => break Err(meter.build_timeout_error(cap)),
                // The cap is checked again, because the process may have been suspended or another timer discarded.
                Some((remaining, ..)) => {
                    if let Ok(output) = tokio::time::timeout(remaining, &mut work).await {
                        break Ok(output);
                    }
                }
            }
        };
        self.end = get_running_time();
        outcome
    }

    /// How long `run_within_caps` took.
    pub fn get_latency(&self) -> Duration {
        self.end - self.start
    }

    /// Charges the measured time. Call it once the effect has a result that the run uses.
    pub fn charge_time(&mut self) {
        self.is_charged = true;
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        for meter in self.meter.iter_ancestors() {
            meter.state.lock().busy_time.close_interval(self.start, self.is_charged.then_some(self.end));
        }
    }
}
