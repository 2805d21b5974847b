//! The Landlock rules. They also close other processes' memory and `/proc/<pid>/environ` to the command.

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use rustix::fs::{Mode, OFlags};

use super::{
    check_result,
    policy::{PathAccess, SandboxPolicy},
};
use crate::sandbox::SandboxMechanism;

/// The Landlock ABI to request. An older kernel enforces the subset that it supports.
const TARGET_ABI: ABI = ABI::V9;
/// A command has no controlling terminal, so `/dev/tty` can only be a pseudo-terminal that it has opened itself.
const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];

pub fn is_landlock_available() -> bool {
    matches!(build_ruleset(&[], &[]), Ok(Some(_)))
}

/// Whether Landlock limits connections to Unix sockets in the file system, which it does from ABI 9.
pub fn restricts_unix_sockets() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::ResolveUnix).is_ok()
}

/// Whether Landlock limits connections to abstract Unix sockets, which it does from ABI 6.
pub fn restricts_abstract_sockets() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::AbstractUnixSocket).is_ok()
}

/// Whether Landlock keeps a command from sending signals to other processes, which it does from ABI 6.
pub fn restricts_signals() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::Signal).is_ok()
}

/// Enforces the part of `policy` that Landlock can express: it cannot make an exception inside a writable directory.
pub fn apply_landlock(command: &mut Command, policy: &SandboxPolicy, mechanism: SandboxMechanism) -> io::Result<()> {
    let list_paths = |access| policy.rules.iter().filter(move |rule| *rule.1 == access).map(|rule| rule.0.clone());
    let writable: Vec<_> = list_paths(PathAccess::Writable).chain(DEVICES.map(PathBuf::from)).collect();
    let mut readable = Vec::new();
    if mechanism == SandboxMechanism::Namespaces {
        readable.push(PathBuf::from("/"));
    } else {
        for root in list_paths(PathAccess::ReadOnly).chain([PathBuf::from("/")]) {
            let hidden = policy.list_rules_below(&root).filter(|rule| *rule.1 == PathAccess::Hidden);
            collect_paths_except(&root, &hidden.map(|rule| rule.0.clone()).collect::<Vec<_>>(), &mut readable);
        }
    }

    let ruleset = build_ruleset(&readable, &writable).map_err(io::Error::other)?.ok_or(io::ErrorKind::Unsupported)?;
    // SAFETY: between fork and exec the closure makes only system calls, on values that it owns.
    unsafe {
        command.pre_exec(move || {
            if mechanism == SandboxMechanism::Namespaces {
                // If this fails, the command cannot open a pseudo-terminal, and every rule still holds.
                let _ = grant_private_terminals(&ruleset);
            }
            check_result(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64))?;
            drop_capabilities()?;
            check_result(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
            Ok(())
        });
    }
    Ok(())
}

/// Mounts an empty `/dev/pts` in the calling process's mount namespace, and adds it to `ruleset`. The host's own
/// holds the user's terminals. It does not allocate, so it can run between `fork` and `exec`.
fn grant_private_terminals(ruleset: &OwnedFd) -> io::Result<()> {
    const RULE_PATH_BENEATH: u32 = 1;
    const READ_WRITE: u64 = 0b110;
    const IOCTL_DEV: u64 = 1 << 15;
    #[repr(C, packed)]
    struct PathRule {
        allowed_access: u64,
        directory: i32,
    }
    let options = c"newinstance,ptmxmode=0666".as_ptr().cast();
    // SAFETY: all pointers are valid C strings.
    check_result(unsafe { libc::mount(c"devpts".as_ptr(), c"/dev/pts".as_ptr(), c"devpts".as_ptr(), 0, options) })?;
    let directory = rustix::fs::open(c"/dev/pts", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let add_rule = |allowed_access| {
        let rule = PathRule { allowed_access, directory: directory.as_raw_fd() };
        // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`.
        check_result(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), RULE_PATH_BENEATH, &raw const rule, 0)
        })
    };
    // Before ABI 5, Landlock does not know the right to use `ioctl`.
    add_rule(READ_WRITE | IOCTL_DEV).or_else(|_| add_rule(READ_WRITE))?;
    Ok(())
}

/// Adds to `found` paths that cover `path` except `excluded`. Landlock has only allow rules, so a path is excluded by
/// allowing its siblings and those of each ancestor.
fn collect_paths_except(path: &Path, excluded: &[PathBuf], found: &mut Vec<PathBuf>) {
    if !excluded.iter().any(|excluded| excluded.starts_with(path)) {
        found.push(path.to_owned());
    } else if !excluded.iter().any(|excluded| excluded == path) {
        for entry in path.read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                collect_paths_except(&entry.path(), excluded, found);
            }
        }
    }
}

/// Builds the ruleset. Returns `None` if the kernel has no Landlock.
fn build_ruleset(readable: &[PathBuf], writable: &[PathBuf]) -> Result<Option<OwnedFd>, RulesetError> {
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(TARGET_ABI))?
        .scope(Scope::from_all(TARGET_ABI))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(TARGET_ABI)))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(TARGET_ABI)))?;
    Ok(ruleset.into())
}

/// Drops root's capabilities, which would allow bypassing the masks and inspecting other processes. It keeps those over
/// file ownership, since in a container the workspace often belongs to another user.
fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const CHOWN_DAC_OVERRIDE_FOWNER: u32 = 0b1011;
    let mut header = [VERSION_3, 0];
    // Effective, permitted and inheritable: first their low halves, then their high halves.
    let mut sets = [0u32; 6];
    // SAFETY: both arrays have the layout that version 3 of these calls reads and writes.
    unsafe {
        check_result(libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()))?;
        let kept = sets[1] & CHOWN_DAC_OVERRIDE_FOWNER;
        check_result(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), [kept, kept, 0, 0, 0, 0].as_ptr()))?;
    }
    Ok(())
}
