//! Hands a process from the blocking thread that starts it to a future that may be dropped meanwhile.
//!
//! A blocking task outlives its future. Without the slot, a cancelled command could start after its caller has restored
//! the workspace, and change the files a second time.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

/// Dropping it drops the process that it holds, and waits for a start that is in progress.
pub(super) struct SpawnSlot<T>(Arc<Mutex<SlotState<T>>>);

/// The blocking thread's side of a [`SpawnSlot`].
pub(super) struct SpawnPermit<T>(Weak<Mutex<SlotState<T>>>);

struct SlotState<T> {
    is_cancelled: bool,
    process: Option<T>,
}

impl<T> SpawnSlot<T> {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(SlotState { is_cancelled: false, process: None })))
    }

    pub fn create_permit(&self) -> SpawnPermit<T> {
        SpawnPermit(Arc::downgrade(&self.0))
    }

    /// Panics unless [`SpawnPermit::spawn_process`] has succeeded.
    pub fn take_process(self) -> T {
        lock_state(&self.0).process.take().expect("the process has started")
    }
}

impl<T> Drop for SpawnSlot<T> {
    fn drop(&mut self) {
        *lock_state(&self.0) = SlotState { is_cancelled: true, process: None };
    }
}

impl<T> SpawnPermit<T> {
    /// Calls `spawn` and stores its process, unless the slot has been dropped.
    pub fn spawn_process(self, spawn: impl FnOnce() -> io::Result<T>) -> io::Result<()> {
        let Some(shared_state) = self.0.upgrade() else { return Ok(()) };
        let mut state = lock_state(&shared_state);
        if !state.is_cancelled {
            state.process = Some(spawn()?);
        }
        Ok(())
    }
}

fn lock_state<T>(state: &Mutex<SlotState<T>>) -> MutexGuard<'_, SlotState<T>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_slot_starts_no_process() {
        let permit = SpawnSlot::<()>::new().create_permit();
        assert!(permit.spawn_process(|| Err(io::Error::other("it must not be called"))).is_ok());
    }

    #[test]
    fn dropping_the_slot_drops_its_process() {
        let (slot, process) = (SpawnSlot::new(), Arc::new(()));
        slot.create_permit().spawn_process(|| Ok(process.clone())).unwrap();
        assert_eq!(Arc::strong_count(&process), 2);
        drop(slot);
        assert_eq!(Arc::strong_count(&process), 1);
    }
}
