//! A private Redis server and worker processes, which exit when this process does.

use std::{ffi::OsString, path::Path, process::Command, time::Duration};

use forkcast_broker::{PASSWORD_VARIABLE, PrivateRedis, ProcessSpawner, ProcessSupervisor, add_password};
use forkcast_config::Settings;
use tokio::time::Instant;

use crate::{error::ClusterError, scratch, scratch::ScratchDirectory, status::list_workers};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A private Redis server with worker processes on this machine.
pub struct LocalCluster {
    /// The broker URL, including its password.
    pub url: String,
    supervisor: ProcessSupervisor,
    scratch_directory: ScratchDirectory,
}

impl LocalCluster {
    /// Starts `workers` processes of `forkcast worker ARGUMENTS`, and returns once all have registered. With
    /// `settings`, they serve one job of this process and use that job's endpoints.
    pub async fn start_processes(
        forkcast: &Path,
        (workers, port): (usize, Option<u16>),
        arguments: &[OsString],
        settings: Option<&Settings>,
    ) -> Result<Self, ClusterError> {
        let redis = PrivateRedis::find_server(port)?;
        scratch::remove_abandoned_directories(&std::env::temp_dir());
        let scratch_directory = ScratchDirectory::new(&std::env::temp_dir())?;
        let mut arguments = [arguments, &["--scratch".into(), scratch_directory.path().into()]].concat();
        if let Some(settings) = settings {
            let path = scratch_directory.path().join("settings.json");
            forkcast_journal::replace_json(&path, settings).map_err(ClusterError::WorkerSettings)?;
            arguments.extend(["--private-settings".into(), path.into()]);
        }
        let create_worker_spawner = || -> ProcessSpawner {
            let mut command = Command::new(forkcast);
            command.args(["worker", "--broker", &redis.get_url(), "--wait-for-broker"]).args(&arguments);
            ProcessSupervisor::bind_to_parent(command.env(PASSWORD_VARIABLE, &redis.password));
            Box::new(move || command.spawn())
        };
        let spawners = [redis.create_spawner(scratch_directory.path())]
            .into_iter()
            .chain((0..workers).map(|_| create_worker_spawner()))
            .collect();
        let supervisor = ProcessSupervisor::start_processes(spawners)?;
        let cluster =
            Self { url: add_password(&redis.get_url(), Some(&redis.password)), supervisor, scratch_directory };

        let started = Instant::now();
        loop {
            let error = match list_workers(&cluster.url).await {
                Ok(listed) if listed.len() >= workers => return Ok(cluster),
                Ok(listed) => ClusterError::MissingWorkers { registered: listed.len(), expected: workers },
                Err(error) => ClusterError::LocalBroker(error),
            };
            if cluster.get_restart_count() > workers as u64 || started.elapsed() > START_TIMEOUT {
                return Err(error);
            }
            tokio::time::sleep(START_POLL_INTERVAL).await;
        }
    }

    /// Returns how many times a process of the cluster has been restarted.
    pub fn get_restart_count(&self) -> u64 {
        self.supervisor.restart_count()
    }

    /// Stops every process and removes the cluster's files before returning.
    pub fn stop_processes(&self) {
        self.supervisor.stop_processes();
        std::fs::remove_dir_all(self.scratch_directory.path()).ok();
    }
}
