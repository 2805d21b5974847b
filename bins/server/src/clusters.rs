//! The workers of the server's own broker, and of the running jobs.

use std::{sync::Arc, time::Duration};

use forkcast_broker::strip_password;
use forkcast_cluster::{WorkerStatus, list_workers, read_job_workers};
use forkcast_core::ErrorCode;
use forkcast_report::ErrorReport;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{ServerState, api_error::ApiError, job_index::StatusFilter, run_blocking};

const BROKER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("the worker query to the broker timed out")]
struct BrokerTimeoutError;

impl ErrorCode for BrokerTimeoutError {
    fn error_code(&self) -> &'static str {
        "broker_unavailable"
    }
}

/// A broker and its workers.
#[derive(Default, Serialize, JsonSchema)]
pub struct ClusterStatus {
    /// The broker's URL, without its password. `null` for the private workers of one job.
    pub broker: Option<String>,
    /// The ids of the project's running jobs that use it.
    pub jobs: Vec<String>,
    pub workers: Vec<WorkerStatus>,
    /// Why the worker query failed, if it did.
    pub error: Option<String>,
    /// The stable identifier of `error`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<&'static str>,
}

/// Whether two broker URLs differ at most in their passwords.
pub fn is_same_broker(first_url: &str, second_url: &str) -> bool {
    strip_password(first_url).trim_end_matches('/') == strip_password(second_url).trim_end_matches('/')
}

/// Lists the clusters of the running jobs, and the server's broker. That is queried only if no job uses it, and is
/// listed with its error if the query fails.
pub async fn query_clusters(app: Arc<ServerState>) -> Result<Vec<ClusterStatus>, ApiError> {
    let server_broker = app.broker.clone();
    let mut clusters = run_blocking(move || Ok(read_job_clusters(&app))).await?;
    if let Some(url) = server_broker.filter(|url| find_cluster(&clusters, url).is_none()) {
        clusters.insert(0, query_broker(&url).await);
    }
    Ok(clusters)
}

fn find_cluster(clusters: &[ClusterStatus], url: &str) -> Option<usize> {
    clusters.iter().position(|cluster| cluster.broker.as_deref().is_some_and(|known| is_same_broker(known, url)))
}

/// Reads the workers that each job's coordinator has saved, since a job does not store its broker's password.
fn read_job_clusters(app: &ServerState) -> Vec<ClusterStatus> {
    let mut clusters: Vec<ClusterStatus> = Vec::new();
    for job in app.job_index.search_jobs(&app.project, "", StatusFilter::Running) {
        let Some(workers) = read_job_workers(&job.dir) else { continue };
        let Ok(spec) = job.dir.read_spec() else { continue };
        let jobs = vec![job.id.clone()];
        match spec.broker.as_deref().and_then(|url| find_cluster(&clusters, url)) {
            Some(index) => clusters[index].jobs.extend(jobs),
            None => clusters.push(ClusterStatus { broker: spec.broker, jobs, workers, ..ClusterStatus::default() }),
        }
    }
    clusters
}

async fn query_broker(url: &str) -> ClusterStatus {
    let cluster = ClusterStatus { broker: Some(strip_password(url)), ..ClusterStatus::default() };
    let report = match tokio::time::timeout(BROKER_TIMEOUT, list_workers(url)).await {
        Ok(Ok(workers)) => return ClusterStatus { workers, ..cluster },
        Ok(Err(error)) if error.is_authentication_error() => {
            let message = "the server's password for this broker is missing or incorrect";
            ErrorReport { error: message.into(), error_code: error.error_code() }
        }
        Ok(Err(error)) => ErrorReport::new(&error),
        Err(_) => ErrorReport::new(&BrokerTimeoutError),
    };
    ClusterStatus { error: Some(report.error), error_code: Some(report.error_code), ..cluster }
}
