use std::{ffi::OsString, time::Duration};

use clap::builder::RangedU64ValueParser;
use forkcast_cluster::{LocalCluster, MAX_WORKERS};
use forkcast_config::Settings;
use serde_json::json;

use super::worker::CapacityFlags;
use crate::{CliExitCode, error::Result, foreground::ShutdownSignals, project::get_project_directory, terminal};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "It prints the URL to give to --broker, and runs until Ctrl-C.")]
pub struct ClusterArgs {
    /// Worker processes to keep running
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    workers: usize,
    /// For Redis, on loopback [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    capacity: CapacityFlags,
}

impl ClusterArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        // Validate the settings here, so that an error is reported once instead of by every worker.
        Settings::load_project(&get_project_directory()?)?;
        let CapacityFlags { concurrency, queues, allow_commands } = self.capacity;
        let arguments: Vec<OsString> = (queues.iter().map(|queue| format!("--queue={queue}")))
            .chain([format!("--concurrency={concurrency}")])
            .chain(allow_commands.then(|| "--allow-commands".into()))
            .map(Into::into)
            .collect();
        let mut signals = ShutdownSignals::install_handlers()?;
        let cluster =
            LocalCluster::start_processes(&std::env::current_exe()?, (self.workers, self.port), &arguments, None)
                .await?;
        terminal::print_access_url(json, &json!({"url": cluster.url, "workers": self.workers}), &cluster.url)?;
        tokio::select! {
            () = signals.receive_signal() => {}
            () = show_status(&cluster) => {}
        }
        cluster.stop_processes();
        Ok(CliExitCode::Success)
    }
}

/// Polls `cluster` forever and prints a status line whenever the status changes.
async fn show_status(cluster: &LocalCluster) {
    let mut last_status = String::new();
    loop {
        let status = match forkcast_cluster::list_workers(&cluster.url).await {
            Ok(mut workers) => {
                workers.retain(|worker| !worker.is_unresponsive());
                let running: usize = workers.iter().map(|worker| worker.running).sum();
                let capacity: usize = workers.iter().map(|worker| worker.concurrency).sum();
                let (workers, restarts) =
                    (terminal::format_count(workers.len() as u64, "worker"), cluster.get_restart_count());
                format!(
                    "{workers}, {running} of {capacity} runs in flight, {}",
                    terminal::format_count(restarts, "restart")
                )
            }
            Err(error) => error.to_string(),
        };
        if status != last_status {
            terminal::print_stderr(&status);
            last_status = status;
        }
        tokio::time::sleep(STATUS_INTERVAL).await;
    }
}
