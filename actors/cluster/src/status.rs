//! The workers that are registered with a broker.

use std::fs;

use forkcast_broker::{BrokerError, Member, MemberRole, add_password, queue};
use forkcast_journal::{JobDir, WORKERS_FILE, replace_json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A worker's registration and load, as reported by the broker.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkerStatus {
    /// Its host and process id.
    pub name: String,
    pub version: String,
    pub queues: Vec<String>,
    pub allows_commands: bool,
    /// Runs in flight, out of `concurrency`.
    pub running: usize,
    pub concurrency: usize,
    pub heartbeat_age_ms: u64,
}

impl WorkerStatus {
    /// Whether the worker has missed three heartbeats.
    pub fn is_unresponsive(&self) -> bool {
        self.heartbeat_age_ms >= 1500
    }
}

/// Lists the broker's workers, sorted by name. A dead worker stays listed for 10 s. If `broker` has no password,
/// `FORKCAST_BROKER_PASSWORD` is used.
pub async fn list_workers(broker: &str) -> Result<Vec<WorkerStatus>, BrokerError> {
    Ok(select_workers(queue::list_members(&add_password(broker, None)).await?))
}

/// Returns the workers that the coordinator of the running job in `dir` saw last. It needs no access to the broker.
pub fn read_job_workers(dir: &JobDir) -> Option<Vec<WorkerStatus>> {
    let path = dir.path().join(WORKERS_FILE);
    let file_age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    let mut workers: Vec<WorkerStatus> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    for worker in &mut workers {
        worker.heartbeat_age_ms += file_age.as_millis() as u64;
    }
    Some(workers)
}

/// Saves the workers among `members` for [`read_job_workers`].
pub(crate) fn save_job_workers(dir: &JobDir, members: Vec<Member>) {
    if let Err(error) = replace_json(&dir.path().join(WORKERS_FILE), &select_workers(members)) {
        tracing::debug!(%error, "cannot save the status of the job's workers");
    }
}

pub(crate) fn remove_job_workers(dir: &JobDir) {
    fs::remove_file(dir.path().join(WORKERS_FILE)).ok();
}

fn select_workers(members: Vec<Member>) -> Vec<WorkerStatus> {
    let statuses = members.into_iter().filter_map(|member| {
        let MemberRole::Worker(capacity) = member.role else { return None };
        Some(WorkerStatus {
            name: member.name,
            version: member.version,
            queues: capacity.queues,
            allows_commands: capacity.allows_commands,
            running: capacity.running,
            concurrency: capacity.concurrency,
            heartbeat_age_ms: member.heartbeat_age.as_millis() as u64,
        })
    });
    statuses.collect()
}
