//! A private Redis server, and a supervisor that restarts it and its workers and kills them when it exits.

use std::{
    io::{self, Write},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use forkcast_core::ErrorCode;

const SERVER_PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const MIN_MAJOR_VERSION: u32 = 7;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Minimum time between two starts of one process, which prevents a tight crash loop.
const MIN_RESTART_INTERVAL: Duration = Duration::from_secs(1);

/// Why a local cluster could not start.
#[derive(Debug, thiserror::Error)]
pub enum LocalClusterError {
    #[error(
        "local workers need `redis-server` (7 or later) or `valkey-server`, and neither is on the PATH. Install one, as with \
         `apt install redis-server` or `brew install valkey`, or pass --broker URL"
    )]
    NoServer,
    #[error("cannot start the local cluster: {0}")]
    Io(#[from] io::Error),
}

impl ErrorCode for LocalClusterError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::NoServer => "redis_not_installed",
            Self::Io(_) => "cluster_start_failed",
        }
    }
}

/// Spawns one process. Called at startup and after each exit.
pub type ProcessSpawner = Box<dyn FnMut() -> io::Result<Child> + Send>;

/// A Redis server on loopback. Its password appears in no file and no command line.
pub struct PrivateRedis {
    program: &'static str,
    port: u16,
    pub password: String,
}

impl PrivateRedis {
    /// Finds an installed server and generates a password. If `port` is `None`, picks a free port.
    pub fn find_server(port: Option<u16>) -> Result<Self, LocalClusterError> {
        let program = SERVER_PROGRAMS
            .into_iter()
            .find(|program| query_major_version(program) >= Some(MIN_MAJOR_VERSION))
            .ok_or(LocalClusterError::NoServer)?;
        let port = TcpListener::bind(("127.0.0.1", port.unwrap_or(0)))?.local_addr()?.port();
        Ok(Self { program, port, password: format!("{:032x}", rand::random::<u128>()) })
    }

    /// Returns the server's URL, without the password.
    pub fn get_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Returns a spawner for the server. `directory` must be empty, because the server would load a dump found there.
    pub fn create_spawner(&self, directory: &Path) -> ProcessSpawner {
        let settings = format!("bind 127.0.0.1\nport {}\nrequirepass {}\nsave \"\"\n", self.port, self.password);
        let mut command = Command::new(self.program);
        ProcessSupervisor::bind_to_parent(command.arg("-").current_dir(directory)).stdin(Stdio::piped());
        Box::new(move || {
            let mut server = command.spawn()?;
            server.stdin.take().expect("stdin is piped").write_all(settings.as_bytes())?;
            Ok(server)
        })
    }
}

/// Runs `program --version` and parses a line such as `Redis server v=7.0.15 sha=…`.
fn query_major_version(program: &str) -> Option<u32> {
    let line = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
    line.split_once("v=")?.1.split('.').next()?.parse().ok()
}

/// Restarts child processes that exit, and kills them when stopped or dropped.
pub struct ProcessSupervisor {
    restart_count: Arc<AtomicU64>,
    thread: Mutex<Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>>,
}

struct SupervisedProcess {
    spawner: ProcessSpawner,
    child: Child,
    started_at: Instant,
}

impl Drop for SupervisedProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl ProcessSupervisor {
    /// Configures `command` so that the process does not receive the terminal's Ctrl-C and, on Linux, dies with this
    /// process even after `kill -9`.
    pub fn bind_to_parent(command: &mut Command) -> &mut Command {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
            let parent_pid = getpid();
            let set_death_signal = move || {
                set_parent_process_death_signal(Some(Signal::KILL))?;
                if getppid() == Some(parent_pid) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
            };
            // SAFETY: between fork and exec it makes two system calls and allocates nothing.
            unsafe { command.pre_exec(set_death_signal) };
        }
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null())
    }

    /// Spawns one process per element of `spawners`, and supervises them on a background thread.
    pub fn start_processes(spawners: Vec<ProcessSpawner>) -> Result<Self, LocalClusterError> {
        let (stop, stopped) = mpsc::channel();
        let (error_sender, error_receiver) = mpsc::channel();
        let restart_count = Arc::<AtomicU64>::default();
        let counter = restart_count.clone();
        // A dedicated thread, because the parent-death signal fires when the thread that spawned the child exits.
        let thread = thread::spawn(move || {
            let spawn_process = |mut spawner: ProcessSpawner| {
                Ok(SupervisedProcess { child: spawner()?, spawner, started_at: Instant::now() })
            };
            match spawners.into_iter().map(spawn_process).collect::<io::Result<Vec<SupervisedProcess>>>() {
                Ok(processes) => {
                    drop(error_sender);
                    supervise_processes(processes, &stopped, &counter);
                }
                Err(error) => drop(error_sender.send(error)),
            }
        });
        match error_receiver.recv() {
            Ok(error) => Err(error.into()),
            Err(_) => Ok(Self { restart_count, thread: Mutex::new(Some((stop, thread))) }),
        }
    }

    /// How many times a process has been restarted.
    pub fn restart_count(&self) -> u64 {
        self.restart_count.load(Ordering::Relaxed)
    }

    /// Kills every process and waits for it to exit.
    pub fn stop_processes(&self) {
        if let Some((stop, thread)) = self.thread.lock().expect("the lock is never poisoned").take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

impl Drop for ProcessSupervisor {
    fn drop(&mut self) {
        self.stop_processes();
    }
}

fn supervise_processes(mut processes: Vec<SupervisedProcess>, stopped: &mpsc::Receiver<()>, restart_count: &AtomicU64) {
    while stopped.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
        for process in processes.iter_mut().filter(|process| process.started_at.elapsed() >= MIN_RESTART_INTERVAL) {
            let Ok(Some(status)) = process.child.try_wait() else { continue };
            tracing::warn!("process {} of the local cluster exited ({status}); restarting it", process.child.id());
            process.started_at = Instant::now();
            match (process.spawner)() {
                Ok(child) => process.child = child,
                Err(error) => tracing::warn!(%error, "cannot restart the local cluster process"),
            }
            restart_count.fetch_add(1, Ordering::Relaxed);
        }
    }
    // Reverse order, so that the workers exit before their broker.
    for process in processes.into_iter().rev() {
        drop(process);
    }
}
