//! Keeps a command's signals among its own processes, which Landlock does only from ABI 6.

use std::io;

use libc::c_long;
use rustix::{io::Errno, process::Pid};

use super::{
    super::processes::{ProcessTag, list_processes},
    process::SyscallCaller,
};

/// The calls that send a signal. The first argument of each names the target.
pub const SIGNAL_CALLS: [c_long; 6] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_send_signal,
];

/// Fails with `EPERM` if the call `number` could signal a process that does not have `tag`.
pub fn check_signal(number: c_long, caller: &SyscallCaller, tag: ProcessTag) -> io::Result<()> {
    let target = if number == libc::SYS_pidfd_send_signal { caller.read_pidfd_target(0)? } else { caller.get_int(0) };
    let is_foreign = match target {
        // Every process that the user may signal.
        -1 => true,
        // SAFETY: the call takes no pointers.
        ..0 => list_processes().any(|id| -unsafe { libc::getpgid(id.as_raw_pid()) } == target && tag.is_foreign(id)),
        // 0 is the caller's process group, which lies in the command's own session.
        _ => Pid::from_raw(target).is_some_and(|id| tag.is_foreign(id)),
    };
    if is_foreign { Err(Errno::PERM.into()) } else { Ok(()) }
}
