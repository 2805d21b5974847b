//! The threads that run inference.
//!
//! Each task gets one thread, and tasks run in parallel. Splitting one small matrix multiplication among threads is
//! slower whenever the cores have other work, because each multiplication then waits for its slowest part.

use std::{num::NonZero, sync::Arc};

use tokio::sync::{Semaphore, oneshot};

use crate::error::ComputeError;

/// Beyond this, generation is limited by memory bandwidth.
const MAX_PARALLEL_CALLS: usize = 4;

/// Returns how many calls one model runs concurrently. Further calls are queued.
pub fn get_max_parallel_calls() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_PARALLEL_CALLS)
}

/// Limits how many inference threads one model uses.
#[derive(Clone)]
pub struct ComputePool(Arc<Semaphore>);

impl ComputePool {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(get_max_parallel_calls())))
    }

    /// Runs `task` on its own thread. If the future is dropped while queued, `task` never starts.
    pub async fn run_task<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ComputeError> {
        let permit = self.0.clone().acquire_owned().await.expect("the semaphore is never closed");
        let (result_sender, result_receiver) = oneshot::channel();
        // candle spreads its work over the current rayon pool, so a pool of one keeps it on this thread.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "embedded-model".into());
        // Without a handler, rayon aborts the process on a panic.
        let pool = pool.panic_handler(drop).build()?;
        pool.spawn(move || {
            let _ = result_sender.send(task());
            drop(permit);
        });
        result_receiver.await.map_err(|_| ComputeError::Panicked)
    }
}
