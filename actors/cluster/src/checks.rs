//! Checks that both a job and a worker make before they use a broker.

use forkcast_broker::{add_password, queue};
use forkcast_config::LiveTool;
use forkcast_journal::JobSpec;

use crate::error::ClusterError;

/// Connects to the broker at `url`, and returns the URL with its password.
pub async fn check_broker(url: &str) -> Result<String, ClusterError> {
    let url = add_password(url, None);
    match queue::list_members(&url).await {
        Ok(_) => Ok(url),
        Err(error) if error.is_authentication_error() => Err(ClusterError::BrokerAuthentication(error)),
        Err(error) => Err(error.into()),
    }
}

/// Fails if `spec` would make a worker call a URL, with environment variables, that the job chose.
pub fn reject_job_defined_endpoints(spec: &JobSpec) -> Result<(), ClusterError> {
    if let Some(twin) = spec.twins.twins.iter().find(|twin| twin.http.is_some()) {
        return Err(ClusterError::TwinEndpoint(twin.name.clone()));
    }
    match spec.twins.tools.iter().find(|(_, tool)| matches!(tool.live, Some(LiveTool::Url { .. }))) {
        Some((name, _)) => Err(ClusterError::ToolEndpoint(name.clone())),
        None => Ok(()),
    }
}
