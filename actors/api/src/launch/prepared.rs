//! A job between its checks and the start of its actors.

use std::sync::Arc;

use forkcast_cluster::start_placement;
use forkcast_engine::{JobDependencies, JobHandle, LocalPoolFactory, PoolFactory, TwinCaches};
use forkcast_journal::{JobDir, JobLock, JobSpec, JournalError, JournalWriter};
use forkcast_pipeline::{JobConfig, Pipeline};
use forkcast_services::{JobResources, Options};

use crate::LaunchError;

/// The models and indexes that the checks load are kept for the job.
pub(super) struct PreparedJob {
    pub config: JobConfig,
    pub resources: JobResources,
    pub caches: Arc<TwinCaches>,
    pool_factory: Box<dyn PoolFactory>,
}

impl PreparedJob {
    /// `pipelines` are those of `spec` that are already compiled.
    pub fn new(spec: JobSpec, dir: JobDir, options: Options, pipelines: Vec<Pipeline>) -> Result<Self, JournalError> {
        let config = JobConfig::new(spec, dir, options.extensions.clone(), pipelines);
        let caches = Arc::new(TwinCaches::new(&config.spec));
        let resources = JobResources::new(&config, options)?;
        Ok(Self { config, resources, pool_factory: Box::new(LocalPoolFactory(caches.clone())), caches })
    }

    /// Connects to the job's broker or starts its workers, if it has either.
    pub async fn connect_workers(&mut self) -> Result<(), LaunchError> {
        if let Some(cluster) = start_placement(&self.config.spec, &self.resources.options).await? {
            self.pool_factory = Box::new(cluster);
        }
        Ok(())
    }

    pub async fn spawn_actors(self, writer: JournalWriter, lock: JobLock) -> JobHandle {
        if let Err(error) = self.config.dir.save_environment() {
            tracing::warn!(%error, "cannot record the names of the job's environment variables");
        }
        let dependencies = JobDependencies {
            config: self.config.into(),
            resources: self.resources.into(),
            pool_factory: self.pool_factory,
            labeller: self.caches.labeller.clone(),
        };
        JobHandle::spawn_job(dependencies, writer, lock).await
    }
}
