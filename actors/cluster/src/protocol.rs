//! Messages between coordinators and workers. They are encoded as JSON, because events contain JSON values.
//!
//! Processes of one version must agree on the serialized names, which the `rename` attributes keep fixed.

use std::time::Duration;

use forkcast_broker::{HEARTBEAT_INTERVAL, LEASE_DURATION, OfferReceipt};
use forkcast_core::Text;
use forkcast_journal::{ChaosStats, Question, Record, RunId, Spend};
use forkcast_services::{Interruption, ReadExtent, ReservationRequest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The queue of twins that specify none.
pub const DEFAULT_QUEUE: &str = "default";
/// Each side ends the lease after this many heartbeat intervals without a message.
pub const LEASE_HEARTBEATS: u32 = (LEASE_DURATION.as_millis() / HEARTBEAT_INTERVAL.as_millis()) as u32;

/// A run that one worker may claim.
#[derive(Serialize, Deserialize)]
pub struct RunOffer {
    pub job: String,
    pub chaos: Option<u64>,
    pub run: RunId,
    /// Incremented each time the run is offered. Only a claim with the latest epoch is granted.
    pub epoch: u64,
    /// The run may be crashing workers, so its worker accepts no other run until it has made progress.
    #[serde(rename = "alone")]
    pub is_isolated: bool,
}

/// A message from a worker to a coordinator.
#[derive(Serialize, Deserialize)]
pub struct WorkerEnvelope {
    /// Lease number. Never reused, which fences off a worker whose lease expired.
    pub lease: u64,
    /// Request ID, if a response is expected.
    #[serde(rename = "ticket")]
    pub request_id: Option<u64>,
    pub request: WorkerRequest,
}

/// A request from a worker. Each variant documents its response, which is wrapped in `Result<_, Interruption>`.
#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Starts the lease. Returns a `JobSpecPayload`.
    Hello {
        worker: String,
    },
    /// Returns the assignment, or `None` if the offer is stale.
    Claim {
        run: RunId,
        epoch: u64,
        receipt: OfferReceipt,
    },
    /// Returns `()` once the record is durable.
    Append(Box<Record>),
    /// Returns the run's log.
    Read(Option<RunId>, ReadExtent),
    /// Returns the fork at this index.
    Fork(usize),
    /// Returns the granted reservation and the cap that lowered it, if any.
    Reserve(ReservationRequest),
    Settle {
        granted: ReservationRequest,
        spend: Spend,
    },
    /// Returns a human's answer to `question`.
    Ask {
        run: Option<RunId>,
        key: Text,
        question: Box<Question>,
        time_left: Option<Duration>,
        automatic: bool,
    },
    /// Returns the ID of a blob with `tree` from the job's store, excluding the objects in `base`.
    Tree {
        tree: Text,
        base: Option<Text>,
    },
    /// Returns the ID of a blob with the paths in `[workspace] copy`.
    Extras,
    /// Returns `()` once the job's store has the tree in this blob.
    #[serde(rename = "KeepTree")]
    StoreTree(String),
    /// Returns the ID of a blob with the run's artifacts, if the job has any.
    Artifacts(RunId),
    /// Returns `()` once the job has stored this blob as the run's artifacts.
    #[serde(rename = "KeepArtifacts")]
    StoreArtifacts(RunId, String),
    Ended(RunId, RunEndReason),
    #[serde(rename = "Tally")]
    ChaosCounts(ChaosStats),
    #[serde(rename = "Beat")]
    Heartbeat,
    /// Ends the lease. A crash counts against the runs that it held.
    Goodbye {
        crashed: bool,
    },
}

/// The job's spec, as JSON.
#[derive(Serialize, Deserialize)]
pub enum JobSpecPayload {
    #[serde(rename = "Enclosed")]
    Inline(Box<RawValue>),
    /// A blob ID. Sent inline, a large spec would delay the heartbeats behind it, on a slow link for longer than the
    /// lease.
    #[serde(rename = "Parcel")]
    Blob(String),
}

/// Why a worker stopped executing a run.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum RunEndReason {
    Scored,
    #[serde(rename = "Halted")]
    Interrupted(Interruption),
    /// The worker is stopping, or the run is blocked on another run.
    #[serde(rename = "HandedBack")]
    Requeued,
    /// The run needs commands, and the worker does not allow them.
    NeedsCommands,
}

/// A message from a coordinator to a worker.
#[derive(Serialize, Deserialize)]
pub struct CoordinatorEnvelope {
    pub lease: u64,
    pub notice: CoordinatorNotice,
}

#[derive(Serialize, Deserialize)]
pub enum CoordinatorNotice {
    #[serde(rename = "Answer")]
    Response(u64, Box<RawValue>),
    #[serde(rename = "Beat")]
    Heartbeat,
    /// The job is pausing.
    Pause,
    /// The run no longer needs exclusive use of the worker.
    #[serde(rename = "Cleared")]
    IsolationEnded(RunId),
    /// The job has stopped.
    #[serde(rename = "Dismissed")]
    JobStopped,
    /// The lease expired, and its runs were reassigned.
    #[serde(rename = "Refused")]
    LeaseExpired,
}
