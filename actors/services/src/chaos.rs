//! Fault injection: a schedule of panics and provider failures drawn from a seed, and named fail points.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use forkcast_core::CallError;
use forkcast_journal::{ChaosStats, RunId};
use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const FAIL_POINT_VARIABLE: &str = "FORKCAST_FAIL_POINT";
/// Fail points at which the process exits.
const EXIT_FAIL_POINTS: [&str; 7] =
    ["before-append", "after-append", "after-sync", "before-call", "after-call", "before-action", "after-action"];
/// Fail points at which the named actor panics.
const ACTOR_FAIL_POINTS: [&str; 15] = [
    "journal",
    "budget",
    "provider",
    "pool",
    "twin",
    "run",
    "node",
    "exchange",
    "critic",
    "bot",
    "simulator",
    "judge",
    "classifier",
    "fork_engine",
    "recorder",
];
/// The exit code that a shell reports for `kill -9`.
const KILLED_EXIT_CODE: i32 = 137;

const INJECTED_MARKER: &str = "injected by chaos";
/// Upper bound on the hit count at which an actor panics. Each actor type panics at most once, because a crash near the
/// root loses every call in flight.
const MAX_TRIGGER_HIT: f64 = 64.0;
const PANIC_PROBABILITY: f64 = 0.03;
const PROVIDER_FAILURE_PROBABILITY: f64 = 0.12;
const RETRY_AFTER: Duration = Duration::from_millis(5);

static FAIL_POINT: LazyLock<Result<Option<FailPoint>, FailPointError>> = LazyLock::new(|| {
    std::env::var(FAIL_POINT_VARIABLE).ok().filter(|text| !text.is_empty()).map(parse_fail_point).transpose()
});

struct FailPoint {
    name: String,
    trigger_hit: u64,
    hit_count: AtomicU64,
}

/// `FORKCAST_FAIL_POINT` names no fail point.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{FAIL_POINT_VARIABLE} is `{value}`. Write NAME or NAME@VISIT, counted from 1, with one of {}",
    list_fail_points().join(", ")
)]
pub struct FailPointError {
    value: String,
}

fn list_fail_points() -> Vec<&'static str> {
    [&EXIT_FAIL_POINTS[..], &ACTOR_FAIL_POINTS].concat()
}

fn parse_fail_point(text: String) -> Result<FailPoint, FailPointError> {
    let (name, visit) = text.split_once('@').unwrap_or((&text, "1"));
    match visit.parse() {
        Ok(trigger_hit @ 1..) if list_fail_points().contains(&name) => {
            Ok(FailPoint { name: name.into(), trigger_hit, hit_count: AtomicU64::new(0) })
        }
        _ => Err(FailPointError { value: text }),
    }
}

/// Returns an error if `FORKCAST_FAIL_POINT` is invalid, because such a fail point would test nothing.
pub fn check_fail_point() -> Result<(), FailPointError> {
    FAIL_POINT.as_ref().map(drop).map_err(FailPointError::clone)
}

fn should_trigger(point: &str) -> bool {
    let Ok(Some(chosen)) = &*FAIL_POINT else { return false };
    chosen.name == point && chosen.hit_count.fetch_add(1, Ordering::Relaxed) + 1 == chosen.trigger_hit
}

/// Exits the process without cleanup if the fail point `point` triggers.
pub fn exit_at_fail_point(point: &str) {
    if should_trigger(point) {
        std::process::exit(KILLED_EXIT_CODE);
    }
}

/// Whether `cause` is an injected panic. ractor passes a supervisor only a panic's text, so the type cannot tell.
pub fn is_injected(cause: &impl ToString) -> bool {
    cause.to_string().contains(INJECTED_MARKER)
}

/// Fault injector. Clones share one schedule.
#[derive(Clone, Default)]
pub struct FaultInjector(Option<Arc<Mutex<FaultSchedule>>>);

#[derive(Default)]
struct FaultSchedule {
    seed: u64,
    hit_counts: HashMap<&'static str, u64>,
    /// Each site is injected at most once, so a retry always makes progress.
    injected_sites: HashSet<String>,
    counts: ChaosStats,
}

impl FaultSchedule {
    /// Returns a number in `[0, 1)` determined by the seed and `site`.
    fn draw_sample(&self, site: &str) -> f64 {
        (xxh3_64_with_seed(site.as_bytes(), self.seed) >> 11) as f64 / (1u64 << 53) as f64
    }

    fn should_panic(&mut self, actor: &'static str) -> bool {
        // Low hit counts are more probable, so that short jobs also get faults.
        let trigger_hit = MAX_TRIGGER_HIT.powf(self.draw_sample(actor)) as u64;
        let hit_count = self.hit_counts.entry(actor).or_default();
        *hit_count += 1;
        let is_fatal = *hit_count == trigger_hit;
        self.counts.injected += u64::from(is_fatal);
        is_fatal
    }
}

impl FaultInjector {
    pub fn new(seed: Option<u64>) -> Self {
        Self(seed.map(|seed| Arc::new(Mutex::new(FaultSchedule { seed, ..FaultSchedule::default() }))))
    }

    pub fn is_enabled(&self) -> bool {
        self.0.is_some() || matches!(*FAIL_POINT, Ok(Some(_)))
    }

    /// Panics if the schedule or a fail point selects this hit of `actor`.
    pub fn inject_panic(&self, actor: &'static str) {
        if should_trigger(actor) || self.lock_schedule().is_some_and(|mut schedule| schedule.should_panic(actor)) {
            panic_without_hook(actor);
        }
    }

    /// Like `inject_panic`, at one `phase` of one effect. The decision depends on `key`, not on timing.
    pub fn inject_effect_panic(&self, run: Option<RunId>, key: &str, phase: &str) {
        // Effects outside a run have no supervisor below the root.
        if run.is_some() && self.sample_fault(run, key, phase, PANIC_PROBABILITY).is_some() {
            panic_without_hook(key);
        }
    }

    /// Returns the injected error, if any, that replaces the call `key`.
    pub fn inject_provider_failure(&self, run: Option<RunId>, key: &str) -> Option<CallError> {
        let kind = self.sample_fault(run, key, "provider", PROVIDER_FAILURE_PROBABILITY)?;
        let (cause, retry_after) = (|what| format!("{what}, {INJECTED_MARKER}"), Some(RETRY_AFTER));
        Some(match (kind * 3.0) as u8 {
            0 => CallError::RateLimited { cause: cause("429"), retry_after },
            1 => CallError::Unavailable { cause: cause("500"), retry_after },
            _ => CallError::Interrupted(cause("a cut reply")),
        })
    }

    pub fn record_restart(&self) {
        self.add_counts(ChaosStats { injected: 0, restarts: 1 });
    }

    pub fn add_counts(&self, more: ChaosStats) {
        if let Some(mut schedule) = self.lock_schedule() {
            schedule.counts.injected += more.injected;
            schedule.counts.restarts += more.restarts;
        }
    }

    pub fn get_counts(&self) -> Option<ChaosStats> {
        self.lock_schedule().map(|schedule| schedule.counts)
    }

    /// Returns the counts and resets them, so that a worker can report each increment to the job.
    pub fn take_counts(&self) -> Option<ChaosStats> {
        self.lock_schedule().map(|mut schedule| std::mem::take(&mut schedule.counts))
    }

    /// If a fault is injected at this site, returns a second random number in `[0, 1)`.
    fn sample_fault(&self, run: Option<RunId>, key: &str, phase: &str, probability: f64) -> Option<f64> {
        let mut schedule = self.lock_schedule()?;
        let site = format!("{run:?} {key} {phase}");
        let sample = schedule.draw_sample(&site);
        (sample < probability && schedule.injected_sites.insert(site)).then(|| {
            schedule.counts.injected += 1;
            sample / probability
        })
    }

    fn lock_schedule(&self) -> Option<MutexGuard<'_, FaultSchedule>> {
        self.0.as_ref().map(|schedule| schedule.lock())
    }
}

/// Unlike `panic!`, this skips the panic hook and so prints nothing.
fn panic_without_hook(site: &str) -> ! {
    std::panic::resume_unwind(Box::new(format!("a panic at `{site}`, {INJECTED_MARKER}")))
}
