//! A monotonic clock that excludes the time during which this process was not running, such as after Ctrl-Z.
//!
//! Timeouts and latencies use it, so that a stopped process does not make a twin look slow.

use std::{
    sync::{LazyLock, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// A background thread reads the clock this often.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// A longer gap between two readings means that the process was not running. It counts as one `SAMPLE_INTERVAL`.
const MAX_SAMPLE_GAP: Duration = Duration::from_millis(250);

static CLOCK: LazyLock<Mutex<RunningTimeClock>> = LazyLock::new(|| {
    thread::spawn(|| {
        loop {
            thread::sleep(SAMPLE_INTERVAL);
            get_running_time();
        }
    });
    Mutex::new(RunningTimeClock { sampled_at: Instant::now(), running_time: Duration::ZERO })
});

struct RunningTimeClock {
    sampled_at: Instant,
    running_time: Duration,
}

/// How long this process has been running since the first call.
pub fn get_running_time() -> Duration {
    let mut clock = CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let now = Instant::now();
    let gap = now - clock.sampled_at;
    clock.sampled_at = now;
    clock.running_time += if gap > MAX_SAMPLE_GAP { SAMPLE_INTERVAL } else { gap };
    clock.running_time
}

/// The output of `work`, or `None` if it is not ready within `timeout` of running time.
pub async fn run_with_timeout<T>(timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
    let deadline = get_running_time().saturating_add(timeout);
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(deadline.saturating_sub(get_running_time()), &mut work).await {
            Ok(output) => return Some(output),
            Err(_) if get_running_time() >= deadline => return None,
            Err(_) => {}
        }
    }
}
