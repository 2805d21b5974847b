//! Builds and installs the BPF program that selects the system calls to check.

use std::{
    io,
    mem::offset_of,
    os::{
        fd::{AsFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data, sock_filter};

use super::{
    super::{channel::FdSender, check_result},
    calls::{SYS_NEWFSTATAT, UNSUPPORTED_CALLS, list_file_calls, list_inspection_calls},
    signals::SIGNAL_CALLS,
};
use crate::sandbox::{SandboxMechanism, linux::landlock_rules};

/// The `AUDIT_ARCH_*` value of the architectures whose calls `calls` lists.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xC000_00B7)
} else {
    None
};
/// Marks a call of the x32 ABI, which has its own numbers.
const X32_CALL_BIT: u32 = 0x4000_0000;
/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`, which `chattr` uses.
const ATTRIBUTE_REQUESTS: [u32; 2] = [0x4008_6602, 0x401C_5820];

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
const FAIL_UNSUPPORTED: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// Whether `mechanism` needs a filter to enforce its rules.
pub fn is_required(mechanism: SandboxMechanism) -> bool {
    mechanism == SandboxMechanism::Seccomp
        || (mechanism == SandboxMechanism::Namespaces && !landlock_rules::restricts_unix_sockets())
}

/// Makes `command` install the filter for `mechanism` and send its notification descriptor through `sender`. If the
/// filter is not [required](is_required) and cannot be installed, the command runs without it.
pub fn apply_filter(
    command: &mut Command,
    mechanism: SandboxMechanism,
    allows_network: bool,
    is_observed: bool,
    sender: FdSender,
) -> io::Result<()> {
    let program = match ARCHITECTURE {
        Some(architecture) if mechanism == SandboxMechanism::Seccomp => {
            build_program(architecture, allows_network, is_observed)
        }
        Some(architecture) => build_partial_program(architecture, is_observed),
        None if is_required(mechanism) => return Err(io::ErrorKind::Unsupported.into()),
        None => return Ok(()),
    };
    install_program(command, program, is_required(mechanism), sender);
    Ok(())
}

/// Selects only the calls that are observed, and those that neither namespaces nor an older Landlock restrict.
fn build_partial_program(architecture: u32, is_observed: bool) -> Vec<sock_filter> {
    let mut program = vec![
        load_word(offset_of!(seccomp_data, arch)),
        build_conditional_jump(BPF_JEQ, architecture, 1, 0),
        build_return_instruction(ALLOW),
        load_word(offset_of!(seccomp_data, nr)),
    ];
    if is_observed {
        program.extend(build_observation_cases());
        // musl sends DNS queries without `connect`. Argument 5 is the length of the address.
        program.extend(notify_by_flags(libc::SYS_sendto, 5, !0, true));
        for call in UNSUPPORTED_CALLS {
            program.extend(return_for_call(call, FAIL_UNSUPPORTED));
        }
    }
    for &call in [libc::SYS_connect].iter().chain(list_unrestricted_signal_calls()) {
        program.extend(return_for_call(call, NOTIFY));
    }
    program.push(build_return_instruction(ALLOW));
    program
}

fn list_unrestricted_signal_calls() -> &'static [c_long] {
    if landlock_rules::restricts_signals() { &[] } else { &SIGNAL_CALLS }
}

fn install_program(command: &mut Command, mut instructions: Vec<sock_filter>, is_required: bool, sender: FdSender) {
    let install_filter = move || -> io::Result<()> {
        let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            // SAFETY: `program` points to `len` valid instructions.
            check_result(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
            })
        };
        // Linux 5.19 added the second flag, which keeps a signal from interrupting a call during its check.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = match install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(flags)) {
            Ok(listener) => listener,
            // A process can have one listener, and a container's runtime may hold it.
            Err(_) if !is_required => return Ok(()),
            Err(error) => return Err(error),
        };
        // SAFETY: the call has returned a new file descriptor.
        let listener = unsafe { OwnedFd::from_raw_fd(listener as RawFd) };
        sender.send_descriptor(listener.as_fd())
    };
    // SAFETY: between fork and exec the closure makes only system calls, on values that it owns.
    unsafe { command.pre_exec(install_filter) };
}

fn build_program(architecture: u32, allows_network: bool, is_observed: bool) -> Vec<sock_filter> {
    let mut program = vec![
        load_word(offset_of!(seccomp_data, arch)),
        build_conditional_jump(BPF_JEQ, architecture, 1, 0),
        build_return_instruction(libc::SECCOMP_RET_KILL_PROCESS),
        load_word(offset_of!(seccomp_data, nr)),
        build_conditional_jump(BPF_JGE, X32_CALL_BIT, 0, 1),
        build_return_instruction(FAIL_UNSUPPORTED),
    ];
    if is_observed {
        program.extend(build_observation_cases());
    }
    let mut add_case = |call: c_long, body: &[sock_filter]| {
        program.push(build_conditional_jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        program.extend(body);
    };
    add_case(
        libc::SYS_ioctl,
        &[
            load_argument(1),
            build_conditional_jump(BPF_JEQ, ATTRIBUTE_REQUESTS[0], 1, 0),
            build_conditional_jump(BPF_JEQ, ATTRIBUTE_REQUESTS[1], 0, 1),
            build_return_instruction(NOTIFY),
            build_return_instruction(ALLOW),
        ],
    );
    add_case(SYS_NEWFSTATAT, &select_by_flag(3, libc::AT_SYMLINK_NOFOLLOW, NOTIFY));
    for (call, _) in list_file_calls() {
        add_case(call, &[build_return_instruction(NOTIFY)]);
    }
    for call in UNSUPPORTED_CALLS {
        add_case(call, &[build_return_instruction(FAIL_UNSUPPORTED)]);
    }
    for &call in [libc::SYS_connect].iter().chain(list_unrestricted_signal_calls()) {
        add_case(call, &[build_return_instruction(NOTIFY)]);
    }
    if !allows_network {
        add_case(libc::SYS_socket, &[build_return_instruction(NOTIFY)]);
        add_case(libc::SYS_listen, &[build_return_instruction(NOTIFY)]);
        // TCP Fast Open connects without `connect`.
        for (call, flags_index) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            let deny_action = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;
            add_case(call, &select_by_flag(flags_index, libc::MSG_FASTOPEN, deny_action));
        }
    }
    program.push(build_return_instruction(ALLOW));
    program
}

/// Suspends the file calls that an observer records. Any other call continues with its number loaded.
fn build_observation_cases() -> Vec<sock_filter> {
    let mut cases = Vec::new();
    for (call, _) in list_inspection_calls().chain(list_file_calls()) {
        cases.extend(match call {
            // With `AT_EMPTY_PATH` these are `fstat`, whose file was observed when it was opened.
            SYS_NEWFSTATAT => notify_by_flags(call, 3, libc::AT_EMPTY_PATH, false),
            libc::SYS_statx => notify_by_flags(call, 2, libc::AT_EMPTY_PATH, false),
            libc::SYS_ioctl => Vec::new(),
            _ => return_for_call(call, NOTIFY).into(),
        });
    }
    cases
}

fn return_for_call(call: c_long, action: u32) -> [sock_filter; 2] {
    [build_conditional_jump(BPF_JEQ, call as u32, 0, 1), build_return_instruction(action)]
}

/// Suspends `call` if its argument at `index` has any of `flags`, or without `if_set`, if it has none.
fn notify_by_flags(call: c_long, index: usize, flags: i32, if_set: bool) -> Vec<sock_filter> {
    vec![
        build_conditional_jump(BPF_JEQ, call as u32, 0, 4),
        load_argument(index),
        build_conditional_jump(BPF_JSET, flags.cast_unsigned(), u8::from(!if_set), u8::from(if_set)),
        build_return_instruction(NOTIFY),
        load_word(offset_of!(seccomp_data, nr)),
    ]
}

/// Returns `action` if the argument at `index` has `flag`, and allows the call otherwise.
fn select_by_flag(index: usize, flag: i32, action: u32) -> [sock_filter; 4] {
    [
        load_argument(index),
        build_conditional_jump(BPF_JSET, flag.cast_unsigned(), 0, 1),
        build_return_instruction(action),
        build_return_instruction(ALLOW),
    ]
}

fn load_word(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

/// Loads the low 32 bits of the argument at `index`.
fn load_argument(index: usize) -> sock_filter {
    load_word(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

fn build_conditional_jump(comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn build_return_instruction(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
