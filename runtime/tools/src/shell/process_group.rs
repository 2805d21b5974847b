//! A process group that is killed when it is dropped, or when this process exits for any reason.

use std::{
    io::{self, PipeWriter, Write},
    os::unix::process::CommandExt,
    process::Stdio,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use rustix::process::{Pid, Signal, kill_process_group, setsid, test_kill_process_group};
use tokio::process::{Child, Command};

/// Keeps a list of process groups and kills them when its stdin closes, which happens even on `kill -9` of forkcast.
const WATCHDOG_SCRIPT: &str = r#"
trap '' HUP INT TERM
shut_down() {
  for tenths in {1..30}; do
    kill -0 -- "-$1" || return
    if [ "$tenths" = 20 ]; then kill -TERM -- "-$1"; fi
    sleep 0.1
  done
  kill -KILL -- "-$1"
}
while read -r number group; do
  case $group in
    '') unset "groups[number]" ;;
    shut-down) shut_down "${groups[number]}" & ;;
    *) groups[number]=$group ;;
  esac
done
for group in "${groups[@]}"; do kill -KILL -- "-$group"; done"#;

pub(crate) struct ProcessGroup {
    leader: Pid,
    registration: WatchdogRegistration,
    has_graceful_shutdown: bool,
}

impl ProcessGroup {
    /// Blocks until the program has started.
    pub fn spawn_command(command: &mut Command) -> io::Result<(Child, ProcessGroup)> {
        let registration = WatchdogRegistration::new()?;
        let (number, watchdog) = (registration.id, registration.watchdog.clone());
        // The child registers itself with the watchdog, so that it never runs unregistered. A new session has no
        // controlling terminal, so a password prompt fails instead of hanging.
        // SAFETY: between fork and exec the closure makes only system calls and formats into its stack.
        unsafe {
            command.pre_exec(move || {
                let mut line = io::Cursor::new([0; 40]);
                writeln!(line, "{number} {}", setsid()?.as_raw_nonzero())?;
                (&*watchdog).write_all(&line.get_ref()[..line.position() as usize])
            });
        }
        let child = command.spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok((
            child,
            ProcessGroup {
                leader: leader.expect("a child has an id until it is awaited"),
                registration,
                has_graceful_shutdown: false,
            },
        ))
    }

    /// On drop, gives the group 2 s to exit and 1 s more after a `SIGTERM` before killing it, even if this process
    /// exits meanwhile.
    pub fn with_graceful_shutdown(mut self) -> Self {
        self.has_graceful_shutdown = true;
        self
    }

    pub fn send_signal(&self, signal: Signal) {
        // This fails only if no process is left to signal.
        let _ = kill_process_group(self.leader, signal);
    }

    pub fn is_alive(&self) -> bool {
        test_kill_process_group(self.leader).is_ok()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.has_graceful_shutdown || self.registration.send_command("shut-down").is_err() {
            self.send_signal(Signal::KILL);
        }
    }
}

/// An entry in the watchdog's list. It is removed on drop, since the system reuses process group ids.
struct WatchdogRegistration {
    id: u64,
    watchdog: Arc<PipeWriter>,
}

impl WatchdogRegistration {
    fn new() -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        static WATCHDOG: Mutex<Option<(std::process::Child, Arc<PipeWriter>)>> = Mutex::new(None);
        let mut watchdog = WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner);
        watchdog.take_if(|(process, _)| !matches!(process.try_wait(), Ok(None)));
        let (_, input) = match &*watchdog {
            Some(running) => running,
            None => watchdog.insert(start_watchdog()?),
        };
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), watchdog: input.clone() })
    }

    fn send_command(&self, command: &str) -> io::Result<()> {
        (&*self.watchdog).write_all(format!("{} {command}\n", self.id).as_bytes())
    }
}

impl Drop for WatchdogRegistration {
    fn drop(&mut self) {
        // If the watchdog has exited, there is no entry to remove.
        let _ = self.send_command("");
    }
}

fn start_watchdog() -> io::Result<(std::process::Child, Arc<PipeWriter>)> {
    let (reader, writer) = io::pipe()?;
    let process = std::process::Command::new("bash")
        .args(["-c", WATCHDOG_SCRIPT, "forkcast-watchdog"])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir("/")
        .process_group(0)
        .stdin(reader)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("commands need bash on the PATH: {error}")))?;
    Ok((process, Arc::new(writer)))
}
