//! Distribution of runs to workers. Redis holds nothing that a job's journal cannot rebuild.
//!
//! - `membership`: the coordinators and workers on a broker, tracked by heartbeats.
//! - `messaging`: ordered messages between two members. A lost message breaks the connection.
//! - `offers`: the streams from which workers consume runs.
//! - `blobs`: file transfers, separate from messages so that they do not delay them.
//! - `timing`: the heartbeat interval and the lease duration.
//! - `local`: a private server and its workers, as supervised processes.

mod blobs;
mod local;
mod membership;
mod messaging;
mod offers;
mod timing;

pub use blobs::{put_blob, take_blob};
pub use local::{LocalClusterError, PrivateRedis, ProcessSpawner, ProcessSupervisor};
pub use membership::{Member, MemberRole, WorkerCapacity, list_members};
pub use messaging::{BrokerEvent, MessageSender, OutgoingCommand, maintain_connection};
pub use offers::{OfferConsumer, OfferReceipt, QueueKey};
pub use timing::{HEARTBEAT_INTERVAL, LEASE_DURATION};

/// Only members of the same version cooperate, because the wire format is not stable.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
