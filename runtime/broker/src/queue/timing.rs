//! The intervals that all members of a broker use.

use std::time::Duration;

/// Interval between a member's heartbeats.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A member that sends nothing for this long is considered dead.
pub const LEASE_DURATION: Duration = Duration::from_secs(5);
pub(super) const RECONNECT_DELAY: Duration = Duration::from_millis(250);
