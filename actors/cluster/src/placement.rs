//! Where a job's runs execute.

use std::{collections::BTreeSet, ffi::OsString, path::Path, sync::Arc};

use forkcast_broker::strip_password;
use forkcast_config::Settings;
use forkcast_engine::{PoolFactory, PoolHandle, RunEndCallback};
use forkcast_journal::{JobKind, JobSpec};
use forkcast_services::{ChildActor, Interruption, Options, ServiceHandles};
use futures::future::BoxFuture;
use ractor::ActorCell;

use crate::{
    checks::{check_broker, reject_job_defined_endpoints},
    coordinator::{CoordinatorActor, CoordinatorMessage},
    error::ClusterError,
    extensions::{check_extensions, list_extensions},
    local::LocalCluster,
    protocol::DEFAULT_QUEUE,
};

/// The largest value that `--workers` accepts.
pub const MAX_WORKERS: usize = 256;
/// Runs offered at once. High enough that only the workers' own limits apply.
const BROKER_CONCURRENCY: usize = 10_000;

/// Sends runs to the workers of a broker.
pub struct ClusterPoolFactory {
    /// Includes the password.
    broker_url: String,
    /// The cluster that `--workers` started for this job.
    private_cluster: Option<LocalCluster>,
}

impl PoolFactory for ClusterPoolFactory {
    fn spawn_pool<'a>(
        &'a self,
        services: Arc<ServiceHandles>,
        report: RunEndCallback,
        job: &'a ActorCell,
    ) -> BoxFuture<'a, Result<PoolHandle, Interruption>> {
        Box::pin(async move {
            let coordinator = CoordinatorActor { services, broker: self.broker_url.as_str().into(), report };
            Ok(PoolHandle::new(ChildActor::spawn_child(coordinator, (), job).await?, CoordinatorMessage::Pool))
        })
    }

    fn stop_workers(&self) {
        if let Some(cluster) = &self.private_cluster {
            cluster.stop_processes();
        }
    }
}

/// Prepares a new job's placement: removes the broker password from `spec` and sets its concurrency.
pub fn plan_placement(spec: &mut JobSpec, options: &mut Options) -> Result<(), ClusterError> {
    if (spec.replay.is_some() || spec.dry_run) && (spec.broker.take().is_some() | spec.workers.take().is_some()) {
        spec.notes.push("no model is called, so no worker was used".into());
    }
    if spec.kind == JobKind::Run && (spec.broker.is_some() || spec.workers.is_some()) {
        return Err(ClusterError::PlainRunOnWorkers);
    }
    if spec.broker.is_some() {
        reject_job_defined_endpoints(spec)?;
    }
    if let Some(requested) = spec.workers.filter(|&count| count > MAX_WORKERS) {
        return Err(ClusterError::TooManyWorkers { requested, maximum: MAX_WORKERS });
    }
    spec.extensions = list_extensions(spec, options);
    options.broker = spec.broker.take();
    spec.broker = options.broker.as_deref().map(strip_password);
    let default_concurrency = match spec.workers {
        // Runs in flight when the verdict is reached are still billed, so the concurrency is not raised.
        _ if spec.stop_when_decided => spec.concurrency,
        Some(workers) => spec.concurrency * workers,
        None if spec.broker.is_some() => BROKER_CONCURRENCY,
        None => spec.concurrency,
    };
    spec.concurrency = options.concurrency.unwrap_or(default_concurrency);
    Ok(())
}

/// Connects to the job's broker, or starts its private cluster. `None` for a job that uses no workers.
pub async fn start_placement(spec: &JobSpec, options: &Options) -> Result<Option<ClusterPoolFactory>, ClusterError> {
    check_extensions(spec, options)?;
    if let Some(broker) = options.broker.as_ref().or(spec.broker.as_ref()) {
        if spec.broker.is_none() {
            return Err(ClusterError::UnexpectedBroker);
        }
        return Ok(Some(ClusterPoolFactory { broker_url: check_broker(broker).await?, private_cluster: None }));
    }
    let Some(workers) = spec.workers else { return Ok(None) };
    let concurrency = options.concurrency.unwrap_or(spec.concurrency).div_ceil(workers);
    let queues: BTreeSet<&str> =
        spec.twins.twins.iter().map(|twin| twin.queue.as_deref().unwrap_or(DEFAULT_QUEUE)).collect();
    let arguments: Vec<OsString> = (queues.iter().map(|queue| format!("--queue={queue}")))
        .chain([format!("--concurrency={concurrency}"), "--allow-commands".into()])
        .map(Into::into)
        .collect();
    let forkcast = options.forkcast.as_deref().unwrap_or(Path::new("forkcast"));
    let settings = divide_rate_limits(&spec.settings, workers);
    let cluster = LocalCluster::start_processes(forkcast, (workers, None), &arguments, Some(&settings)).await?;
    Ok(Some(ClusterPoolFactory { broker_url: cluster.url.clone(), private_cluster: Some(cluster) }))
}

/// Divides each endpoint's limits by `workers`, so that the user's limits hold for the workers in total.
fn divide_rate_limits(settings: &Settings, workers: usize) -> Settings {
    let mut share = settings.clone();
    for provider in share.providers.values_mut() {
        provider.max_concurrency = provider.max_concurrency.map(|calls| (calls / workers).max(1));
        provider.requests_per_minute = provider.requests_per_minute.map(|calls| (calls / workers as u32).max(1));
    }
    share
}
