//! The system calls that act on files, and where each one keeps its arguments.

use libc::c_long;

// These have the same number on every architecture, and `libc` does not define them on all.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

/// Calls that would bypass the checks. They fail with `ENOSYS`, on which programs fall back to older calls.
pub const UNSUPPORTED_CALLS: [c_long; 5] =
    [libc::SYS_openat2, libc::SYS_io_uring_setup, SYS_SETXATTRAT, SYS_REMOVEXATTRAT, SYS_FILE_SETATTR];

/// Whether a call follows a symbolic link in the last component of its path.
#[derive(Clone, Copy)]
pub enum FollowSymlinks {
    Always,
    Never,
    /// Unless the argument at this index has `AT_SYMLINK_NOFOLLOW`.
    UnlessFlag(usize),
    /// If the argument at this index has `AT_SYMLINK_FOLLOW`.
    IfFlag(usize),
}

/// The indexes of the arguments that name a file.
#[derive(Clone, Copy)]
pub enum FileOperand {
    Path(usize),
    /// A directory's file descriptor, with the path in the next argument.
    PathAt(usize),
    Descriptor(usize),
}

/// What a call does to one file.
#[derive(Clone, Copy)]
pub enum FileOperation {
    /// Opens it with the flags in the argument at this index.
    Open(FileOperand, usize),
    /// Changes its content, metadata or link count.
    Modify(FileOperand, FollowSymlinks),
    /// Reads its metadata, without following a link, into the `stat` that the argument at this index points to.
    ReadMetadata(FileOperand, usize),
    /// Creates it, and fails if it exists.
    Create(FileOperand),
    /// Removes or renames it.
    Remove(FileOperand),
    /// Renames another file to it, whether or not it exists.
    Replace(FileOperand),
    /// Reveals whether it exists. No rule restricts that, so it is only observed.
    Inspect(FileOperand, FollowSymlinks),
}

use FileOperand::{Descriptor, Path, PathAt};
use FileOperation::{Create, Inspect, Modify, Open, ReadMetadata, Remove, Replace};
use FollowSymlinks::{Always, IfFlag, Never, UnlessFlag};

const COMMON_CALLS: &[(c_long, &[FileOperation])] = &[
    (libc::SYS_openat, &[Open(PathAt(0), 2)]),
    (libc::SYS_truncate, &[Modify(Path(0), Always)]),
    (libc::SYS_mkdirat, &[Create(PathAt(0))]),
    (libc::SYS_mknodat, &[Create(PathAt(0))]),
    (libc::SYS_symlinkat, &[Create(PathAt(1))]),
    (libc::SYS_linkat, &[Modify(PathAt(0), IfFlag(4)), Create(PathAt(2))]),
    (libc::SYS_unlinkat, &[Remove(PathAt(0))]),
    (SYS_RENAMEAT, &[Remove(PathAt(0)), Replace(PathAt(2))]),
    (libc::SYS_renameat2, &[Remove(PathAt(0)), Replace(PathAt(2))]),
    (libc::SYS_fchmod, &[Modify(Descriptor(0), Always)]),
    (libc::SYS_fchmodat, &[Modify(PathAt(0), Always)]),
    (SYS_FCHMODAT2, &[Modify(PathAt(0), UnlessFlag(3))]),
    (libc::SYS_fchown, &[Modify(Descriptor(0), Always)]),
    (libc::SYS_fchownat, &[Modify(PathAt(0), UnlessFlag(4))]),
    (libc::SYS_utimensat, &[Modify(PathAt(0), UnlessFlag(3))]),
    (libc::SYS_setxattr, &[Modify(Path(0), Always)]),
    (libc::SYS_lsetxattr, &[Modify(Path(0), Never)]),
    (libc::SYS_fsetxattr, &[Modify(Descriptor(0), Always)]),
    (libc::SYS_removexattr, &[Modify(Path(0), Always)]),
    (libc::SYS_lremovexattr, &[Modify(Path(0), Never)]),
    (libc::SYS_fremovexattr, &[Modify(Descriptor(0), Always)]),
    // The filter refers only the calls with `AT_SYMLINK_NOFOLLOW`, which git uses.
    (SYS_NEWFSTATAT, &[ReadMetadata(PathAt(0), 2)]),
    // The filter refers only the requests that set a file's attributes.
    (libc::SYS_ioctl, &[Modify(Descriptor(0), Always)]),
];

// For x86-64 or ARM64. `libc` does not define them on every architecture.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
pub const SYS_NEWFSTATAT: c_long = if cfg!(target_arch = "x86_64") { 262 } else { 79 };

#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[(c_long, &[FileOperation])] = &[
    (libc::SYS_open, &[Open(Path(0), 1)]),
    (libc::SYS_lstat, &[ReadMetadata(Path(0), 1)]),
    (libc::SYS_creat, &[Modify(Path(0), Always)]),
    (libc::SYS_mkdir, &[Create(Path(0))]),
    (libc::SYS_mknod, &[Create(Path(0))]),
    (libc::SYS_symlink, &[Create(Path(1))]),
    (libc::SYS_link, &[Modify(Path(0), Never), Create(Path(1))]),
    (libc::SYS_unlink, &[Remove(Path(0))]),
    (libc::SYS_rmdir, &[Remove(Path(0))]),
    (libc::SYS_rename, &[Remove(Path(0)), Replace(Path(1))]),
    (libc::SYS_chmod, &[Modify(Path(0), Always)]),
    (libc::SYS_chown, &[Modify(Path(0), Always)]),
    (libc::SYS_lchown, &[Modify(Path(0), Never)]),
    (libc::SYS_utime, &[Modify(Path(0), Always)]),
    (libc::SYS_utimes, &[Modify(Path(0), Always)]),
    (libc::SYS_futimesat, &[Modify(PathAt(0), Always)]),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[(c_long, &[FileOperation])] = &[];

const INSPECTION_CALLS: &[(c_long, &[FileOperation])] = &[
    (SYS_NEWFSTATAT, &[Inspect(PathAt(0), UnlessFlag(3))]),
    (libc::SYS_statx, &[Inspect(PathAt(0), UnlessFlag(2))]),
    (libc::SYS_faccessat, &[Inspect(PathAt(0), Always)]),
    (libc::SYS_faccessat2, &[Inspect(PathAt(0), UnlessFlag(3))]),
    (libc::SYS_chdir, &[Inspect(Path(0), Always)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, &[Inspect(Path(0), Always)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, &[Inspect(Path(0), Always)]),
];

/// Like [`list_file_calls`], for the calls that are only observed.
pub fn list_inspection_calls() -> impl Iterator<Item = (c_long, &'static [FileOperation])> {
    INSPECTION_CALLS.iter().copied()
}

/// Each system call's number, with its operations.
pub fn list_file_calls() -> impl Iterator<Item = (c_long, &'static [FileOperation])> {
    COMMON_CALLS.iter().chain(LEGACY_CALLS).copied()
}
