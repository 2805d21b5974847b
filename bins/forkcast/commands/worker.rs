use std::{path::PathBuf, time::Duration};

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use forkcast_broker::WorkerCapacity;
use forkcast_cluster::{DEFAULT_QUEUE, WorkerHandle, WorkerSettings};
use forkcast_config::Settings;
use serde_json::json;

use crate::{
    CliExitCode,
    error::{CommandError, Result},
    foreground::ShutdownSignals,
    project::get_project_directory,
};

const BROKER_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(after_help = "A worker calls the providers of its own forkcast.toml, with its own keys.\n\
Ctrl-C lets its calls finish and hands its twins back; a second one stops it at once.")]
pub struct WorkerArgs {
    /// redis:// or rediss://; the password may be here or in FORKCAST_BROKER_PASSWORD
    #[arg(long, value_name = "URL")]
    broker: String,
    #[command(flatten)]
    capacity: CapacityFlags,
    /// Where twins' copies of their files go [default: the system's temporary directory]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// Wait for a broker that is not up yet
    #[arg(long)]
    wait_for_broker: bool,
    /// The settings of the job that started this worker for itself
    #[arg(long, hide = true)]
    private_settings: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CapacityFlags {
    /// Runs in flight on each worker
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    pub concurrency: usize,
    /// Take the twins of this queue; may be repeated
    #[arg(long = "queue", value_name = "NAME", default_value = DEFAULT_QUEUE, value_parser = NonEmptyStringValueParser::new())]
    pub queues: Vec<String>,
    /// Let whoever can write to the broker use files and run commands on this machine
    #[arg(long)]
    pub allow_commands: bool,
}

impl WorkerArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let settings = match &self.private_settings {
            Some(path) => serde_json::from_slice(&std::fs::read(path)?).map_err(std::io::Error::from)?,
            None => Settings::load_project(&get_project_directory()?)?,
        };
        let scratch = self.scratch.unwrap_or_else(std::env::temp_dir);
        let scratch = (std::fs::create_dir_all(&scratch).and_then(|()| scratch.canonicalize()))
            .map_err(|cause| CommandError::ScratchDirectory { path: scratch, cause })?;
        let CapacityFlags { concurrency, mut queues, allow_commands } = self.capacity;
        queues.sort();
        queues.dedup();
        let name = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
        let broker = forkcast_broker::strip_password(&self.broker);
        let startup_message = format!("worker {name} serves {} at {broker}", queues.join(", "));
        let startup_json = json!({"worker": name, "queues": queues, "broker": broker});

        while self.wait_for_broker
            && forkcast_cluster::list_workers(&self.broker).await.is_err_and(|error| error.cause.is_io_error())
        {
            tokio::time::sleep(BROKER_POLL_INTERVAL).await;
        }
        let mut signals = ShutdownSignals::install_handlers()?;
        let capacity = WorkerCapacity { queues, allows_commands: allow_commands, concurrency, running: 0 };
        let is_private = self.private_settings.is_some();
        let mut worker = WorkerHandle::start_worker(WorkerSettings {
            broker: self.broker,
            name,
            capacity,
            settings,
            scratch,
            is_private,
        })
        .await?;
        super::print_response(json, &startup_json, &startup_message)?;
        tokio::select! {
            () = signals.receive_signal() => worker.drain_runs(),
            () = worker.wait_until_stopped() => return Ok(CliExitCode::Failed),
        }
        tokio::select! {
            () = signals.receive_signal() => {}
            () = worker.wait_until_stopped() => {}
        }
        Ok(CliExitCode::Success)
    }
}
