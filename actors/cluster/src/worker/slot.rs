//! A worker's capacity for one run.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::OwnedSemaphorePermit;

/// Capacity for one run.
pub struct RunSlot {
    pub _permit: OwnedSemaphorePermit,
    /// All remaining permits, held for a run that needs the worker exclusively.
    pub isolation_permits: Option<OwnedSemaphorePermit>,
    pub running: Arc<AtomicUsize>,
}

impl RunSlot {
    pub fn end_isolation(&mut self) {
        self.isolation_permits = None;
    }
}

impl Drop for RunSlot {
    fn drop(&mut self) {
        self.running.fetch_sub(1, Ordering::Relaxed);
    }
}
