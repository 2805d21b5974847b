//! Recognizes the processes of one command, including those that have left its process group.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    io,
    os::unix::process::CommandExt,
    process::Command,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

use super::check_result;

/// A random value that every process of a command inherits as its soft `RLIMIT_LOCKS`.
///
/// Linux does not enforce that limit. Unlike a process group or a variable, it survives `setsid` and `env -i`.
#[derive(Clone, Copy)]
pub struct ProcessTag(u64);

impl ProcessTag {
    /// Gives `command` a new tag.
    pub fn attach_to_command(command: &mut Command) -> Self {
        // From 2^62 to 2^63, which is neither a limit that anyone sets nor "unlimited".
        let value = (RandomState::new().hash_one(()) >> 2) | (1 << 62);
        let limit = Rlimit { current: Some(value), maximum: None };
        // SAFETY: between fork and exec the closure makes one system call.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Locks, limit)?)) };
        Self(value)
    }

    /// Whether the process or thread `id` exists and belongs to something other than the command.
    pub fn is_foreign(self, id: Pid) -> bool {
        match read_tag(id) {
            Ok(value) => value != self.0,
            Err(error) => error.raw_os_error() != Some(libc::ESRCH),
        }
    }

    /// Sends `SIGKILL` to every process that has this tag, and to those that they start meanwhile.
    pub fn kill_processes(self) {
        let mut killed = HashSet::new();
        loop {
            let previous_count = killed.len();
            for id in list_processes() {
                if read_tag(id).is_ok_and(|value| value == self.0) && killed.insert(id) {
                    // This fails only if the process has ended.
                    let _ = kill_process(id, Signal::KILL);
                }
            }
            if killed.len() == previous_count {
                return;
            }
        }
    }
}

/// The ids of all processes.
pub fn list_processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn read_tag(id: Pid) -> io::Result<u64> {
    // The soft limit, then the hard limit.
    let mut limits = [0u64; 2];
    let new_limits = std::ptr::null::<u64>();
    // SAFETY: with a null pointer the call changes nothing, and `limits` has the layout of the `rlimit64` that it writes.
    check_result(unsafe {
        libc::syscall(libc::SYS_prlimit64, id.as_raw_pid(), libc::RLIMIT_LOCKS, new_limits, limits.as_mut_ptr())
    })?;
    Ok(limits[0])
}
