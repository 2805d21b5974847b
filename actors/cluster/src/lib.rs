//! Remote execution of a job's runs. A worker runs the same Pool, Twin and Run actors as the job's own process, and
//! forwards their journal and budget messages to the job over Redis. `docs/architecture.md` has the actor tree.
//!
//! - `placement`: chooses where a job's runs execute. `checks` and `extensions` reject jobs that cannot use workers.
//! - `coordinator`: the job's side, which offers runs and grants leases.
//! - `worker`: the worker's side, which claims and executes runs.
//! - `protocol`: the messages between the two sides.
//! - `transfer`: sends snapshots and directories through the broker. `archive` packs the directories.
//! - `local`: a private Redis server with worker processes. `scratch`: their temporary directories.
//! - `status`: lists a broker's workers, and saves them in a running job's directory.
//! - `error`: [`ClusterError`].

mod archive;
mod checks;
mod coordinator;
mod error;
mod extensions;
mod local;
mod placement;
mod protocol;
mod scratch;
mod status;
#[cfg(test)]
mod test_support;
mod transfer;
mod worker;

pub use error::ClusterError;
pub use local::LocalCluster;
pub use placement::{MAX_WORKERS, plan_placement, start_placement};
pub use protocol::DEFAULT_QUEUE;
pub use status::{WorkerStatus, list_workers, read_job_workers};
pub use worker::{WorkerHandle, WorkerSettings};
