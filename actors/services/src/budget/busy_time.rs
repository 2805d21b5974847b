//! The total length of a set of intervals, in which overlapping time counts once.

use std::{ops::Range, time::Duration};

#[derive(Default)]
pub(super) struct BusyTime {
    /// Total length of the intervals that ended before the earliest open one started.
    total: Duration,
    /// Disjoint and sorted. An open interval may overlap them.
    closed: Vec<Range<Duration>>,
    open_starts: Vec<Duration>,
}

impl BusyTime {
    /// Adds time that overlaps no interval.
    pub fn add_duration(&mut self, duration: Duration) {
        self.total += duration;
    }

    pub fn open_interval(&mut self, start: Duration) {
        self.open_starts.push(start);
    }

    /// Closes the interval that was opened at `start`. Without an `end`, it is discarded and does not count.
    pub fn close_interval(&mut self, start: Duration, end: Option<Duration>) {
        if let Some(index) = self.open_starts.iter().position(|open| *open == start) {
            self.open_starts.swap_remove(index);
        }
        if let Some(end) = end {
            let first = self.closed.partition_point(|interval| interval.end < start);
            let past_last = self.closed.partition_point(|interval| interval.start <= end);
            let overlapping = self.closed.drain(first..past_last);
            let merged = overlapping.fold(start..end, |a, b| a.start.min(b.start)..a.end.max(b.end));
            self.closed.insert(first, merged);
        }
        if self.open_starts.is_empty() {
            self.total += self.closed.drain(..).map(|interval| interval.end - interval.start).sum::<Duration>();
        }
    }

    /// Open intervals count up to `now`.
    pub fn measure_busy_time(&self, now: Duration) -> Duration {
        let open_since = self.open_starts.iter().copied().min().unwrap_or(now);
        let earlier = self.closed.iter().map(|interval| interval.end.min(open_since).saturating_sub(interval.start));
        self.total + earlier.sum::<Duration>() + now.saturating_sub(open_since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_counts_once_and_discarded_intervals_do_not_count() {
        let seconds = Duration::from_secs;
        let mut busy = BusyTime::default();
        for start in [0, 2, 3] {
            busy.open_interval(seconds(start));
        }
        busy.close_interval(seconds(3), Some(seconds(6)));
        busy.close_interval(seconds(2), Some(seconds(4)));
        assert_eq!(busy.measure_busy_time(seconds(10)), seconds(10));
        busy.close_interval(seconds(0), None);
        assert_eq!(busy.measure_busy_time(seconds(20)), seconds(4));
    }
}
