//! The configuration of a worker.

use std::path::PathBuf;

use forkcast_broker::WorkerCapacity;
use forkcast_config::Settings;

/// Configuration of one worker process.
pub struct WorkerSettings {
    /// The broker's URL.
    pub broker: String,
    /// The name in status lists and messages.
    pub name: String,
    /// The runs that the worker accepts.
    pub capacity: WorkerCapacity,
    /// The worker's own endpoints, keys, MCP servers and sandbox.
    pub settings: Settings,
    /// Parent directory of the twins' workspaces.
    pub scratch: PathBuf,
    /// Whether one job started this worker for itself, so that both belong to the same user.
    pub is_private: bool,
}
