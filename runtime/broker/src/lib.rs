//! Redis Streams for forkcast.
//!
//! - `connection`: connecting to a server, and adding or removing a URL's password.
//! - [`streams`]: the live conversations that `watch` reads and twins publish to.
//! - [`queue`]: distribution of runs to workers.

mod connection;
pub mod queue;
pub mod streams;

pub use connection::{BrokerError, PASSWORD_VARIABLE, add_password, open_connection, strip_password};
pub use queue::{
    BrokerEvent, HEARTBEAT_INTERVAL, LEASE_DURATION, LocalClusterError, Member, MemberRole, MessageSender,
    OfferConsumer, OfferReceipt, PrivateRedis, ProcessSpawner, ProcessSupervisor, QueueKey, VERSION, WorkerCapacity,
    put_blob, take_blob,
};
pub use streams::{SOURCE_PASSWORD_VARIABLE, StreamConsumer, StreamProducer, get_stream_names, is_permanent_error};
