//! Enforces a policy with a mount namespace and a network namespace that only the command sees.

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString},
    io,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, net::UnixDatagram, process::CommandExt},
    },
    path::Path,
    process::Command,
};

use rustix::{
    fs::{Mode, OFlags},
    process::{getegid, geteuid},
};

use super::{
    channel::FdSender,
    check_result, get_mask_path,
    policy::{PathAccess, SandboxPolicy},
};

/// One change to the mount namespace, at the path that [`MountPlan::steps`] pairs it with.
enum MountStep {
    /// Copies the mounts at the path, with their present flags, into `MountPlan::trees[index]`.
    CloneTree {
        index: usize,
    },
    /// Mounts `MountPlan::trees[index]` on the path.
    AttachTree {
        index: usize,
    },
    /// Mounts the path on itself. The kernel then refuses to rename or remove it.
    BindToItself,
    BindFrom {
        source: CString,
    },
    MountEmptyDirectory,
    SetReadOnly {
        is_recursive: bool,
    },
    CreateDirectory,
    CreateFile,
    CreateLink {
        target: CString,
    },
}

/// Everything is prepared before the fork, since the child must not allocate.
struct MountPlan {
    user_map: String,
    group_map: String,
    allows_network: bool,
    proxy_port: Option<u16>,
    workspace: CString,
    steps: Vec<(CString, MountStep)>,
    trees: Vec<Option<OwnedFd>>,
}

/// Makes `command` enter the namespaces. Without network access it sends its `/proc/net/snmp` through `sender`,
/// and then a listener on the policy's `proxy_port`, if that is set.
pub fn apply_namespaces(
    command: &mut Command,
    policy: &SandboxPolicy,
    workspace: &Path,
    control_directory: &Path,
    sender: FdSender,
) -> io::Result<()> {
    let mut plan = MountPlan {
        user_map: format!("{0} {0} 1", geteuid().as_raw()),
        group_map: format!("{0} {0} 1", getegid().as_raw()),
        allows_network: policy.allows_network,
        proxy_port: policy.proxy_port,
        workspace: convert_path(workspace),
        steps: Vec::new(),
        trees: Vec::new(),
    };
    plan.add_mounts(policy, control_directory);
    // SAFETY: between fork and exec the closure makes only system calls, on values that it owns.
    unsafe { command.pre_exec(move || plan.apply_mounts(&sender)) };
    Ok(())
}

impl MountPlan {
    fn add_step(&mut self, path: &Path, step: MountStep) {
        self.steps.push((convert_path(path), step));
    }

    fn add_mounts(&mut self, policy: &SandboxPolicy, control_directory: &Path) {
        let mut rules: Vec<_> = policy.rules.iter().map(|(path, access)| (path.as_path(), *access)).collect();
        rules.retain(|(path, access)| {
            path.parent().is_some() && (*access == PathAccess::Writable || *access != policy.get_inherited_access(path))
        });
        let needs_clone =
            |path, access| access == PathAccess::Writable || policy.get_inherited_access(path) == PathAccess::Hidden;
        for (index, &(path, access)) in rules.iter().enumerate() {
            self.trees.push(None);
            if needs_clone(path, access) {
                self.add_step(path, MountStep::CloneTree { index });
            }
        }
        // The clones cover these mounts. The directories cannot be renamed, yet files still move across them.
        let pinned: BTreeSet<_> = policy.pinned_paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        for directory in pinned.into_iter().rev() {
            if directory.parent().is_some() && policy.get_inherited_access(directory) == PathAccess::Writable {
                self.add_step(directory, MountStep::BindToItself);
            }
        }
        // Landlock does not cover permissions, owners, times and extended attributes; a read-only mount does.
        if policy.get_access(Path::new("/")) != PathAccess::Writable {
            self.add_step(Path::new("/"), MountStep::SetReadOnly { is_recursive: true });
        }

        let mut masked_directories = Vec::new();
        let mut masked_files = Vec::new();
        // The order of the rules puts each directory before its contents.
        for (index, &(path, access)) in rules.iter().enumerate() {
            match access {
                PathAccess::Hidden if path.is_dir() => {
                    self.add_step(path, MountStep::MountEmptyDirectory);
                    masked_directories.push(path);
                }
                PathAccess::Hidden => masked_files.push(path),
                _ if needs_clone(path, access) => {
                    self.add_mount_point(policy, path);
                    self.add_step(path, MountStep::AttachTree { index });
                }
                _ => self.add_step(path, MountStep::BindToItself),
            }
            if access == PathAccess::ReadOnly {
                self.add_step(path, MountStep::SetReadOnly { is_recursive: true });
            }
        }
        for (path, target) in policy.links.iter().filter(|(path, _)| policy.get_access(path) == PathAccess::Hidden) {
            self.add_parent_directories(policy, path);
            self.add_step(path, MountStep::CreateLink { target: convert_path(target) });
        }
        for path in &policy.placeholder_files {
            self.add_mount_point(policy, path);
            masked_files.push(path);
        }
        for path in masked_files {
            self.add_step(path, MountStep::BindFrom { source: convert_path(&get_mask_path(control_directory, path)) });
        }
        for path in masked_directories {
            self.add_step(path, MountStep::SetReadOnly { is_recursive: false });
        }
    }

    /// Creates `path` if it lies in a masked directory.
    fn add_mount_point(&mut self, policy: &SandboxPolicy, path: &Path) {
        if policy.get_inherited_access(path) == PathAccess::Hidden {
            self.add_parent_directories(policy, path);
            self.add_step(path, if path.is_dir() { MountStep::CreateDirectory } else { MountStep::CreateFile });
        }
    }

    fn add_parent_directories(&mut self, policy: &SandboxPolicy, path: &Path) {
        let is_masked = |directory: &&Path| policy.get_access(directory) == PathAccess::Hidden;
        let directories: Vec<_> = path.ancestors().skip(1).take_while(is_masked).collect();
        for directory in directories.into_iter().rev() {
            self.add_step(directory, MountStep::CreateDirectory);
        }
    }

    fn apply_mounts(&mut self, sender: &FdSender) -> io::Result<()> {
        self.enter_namespaces()?;
        if !self.allows_network {
            enable_loopback()?;
            let counters = rustix::fs::open(c"/proc/self/net/snmp", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
            sender.send_descriptor(counters.as_fd())?;
            if let Some(port) = self.proxy_port {
                sender.send_descriptor(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.as_fd())?;
            }
        }
        mount_filesystem(c"none", c"/", libc::MS_PRIVATE | libc::MS_REC)?;
        for (path, step) in &self.steps {
            match step.apply_step(path, &mut self.trees) {
                // A parallel command may have removed the path since the scan. It then needs no protection.
                Err(error) if error.kind() == io::ErrorKind::NotFound && rustix::fs::lstat(&**path).is_err() => {}
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => result?,
            }
        }
        // The inherited working directory lies under the new mounts.
        Ok(rustix::process::chdir(&*self.workspace)?)
    }

    fn enter_namespaces(&self) -> io::Result<()> {
        let flags = libc::CLONE_NEWNS | if self.allows_network { 0 } else { libc::CLONE_NEWNET };
        // SAFETY: the call takes no pointers.
        let unshare = |flags| check_result(unsafe { libc::unshare(flags) });
        if unshare(flags).is_ok() {
            return Ok(());
        }
        unshare(libc::CLONE_NEWUSER | flags)?;
        let maps = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.user_map),
            (c"/proc/self/gid_map", &self.group_map),
        ];
        for (file, text) in maps {
            rustix::io::write(rustix::fs::open(file, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
        }
        Ok(())
    }
}

impl MountStep {
    fn apply_step(&self, path: &CStr, trees: &mut [Option<OwnedFd>]) -> io::Result<()> {
        match self {
            Self::CloneTree { index } => trees[*index] = Some(clone_tree(path)?),
            Self::AttachTree { index } => {
                if let Some(tree) = trees[*index].take() {
                    attach_tree(&tree, path)?;
                }
            }
            Self::BindToItself => mount_filesystem(path, path, libc::MS_BIND | libc::MS_REC)?,
            Self::BindFrom { source } => mount_filesystem(source, path, libc::MS_BIND)?,
            Self::MountEmptyDirectory => mount_filesystem(c"tmpfs", path, 0)?,
            Self::SetReadOnly { is_recursive } => set_read_only(path, *is_recursive)?,
            Self::CreateDirectory => rustix::fs::mkdir(path, Mode::RWXU)?,
            Self::CreateFile => drop(rustix::fs::open(path, OFlags::CREATE | OFlags::RDONLY, Mode::RUSR)?),
            Self::CreateLink { target } => rustix::fs::symlink(&**target, path)?,
        }
        Ok(())
    }
}

/// The kernel ignores the file system's type and options unless the mount is a new one.
fn mount_filesystem(source: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    let options = c"mode=755".as_ptr().cast();
    // SAFETY: all pointers are valid C strings.
    check_result(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, options) })?;
    Ok(())
}

fn clone_tree(path: &CStr) -> io::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE.cast_unsigned();
    // SAFETY: `path` is a valid C string, and the call returns a new file descriptor.
    unsafe {
        let descriptor = check_result(libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags))?;
        Ok(OwnedFd::from_raw_fd(descriptor as RawFd))
    }
}

fn attach_tree(tree: &OwnedFd, path: &CStr) -> io::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH;
    // SAFETY: both paths are valid C strings.
    check_result(unsafe {
        libc::syscall(libc::SYS_move_mount, tree.as_raw_fd(), c"".as_ptr(), libc::AT_FDCWD, path.as_ptr(), flags)
    })?;
    Ok(())
}

fn set_read_only(path: &CStr, is_recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let size = size_of_val(&attributes);
    // SAFETY: `path` is a valid C string, and `size` is the size of `attributes`.
    check_result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &raw const attributes, size)
    })?;
    Ok(())
}

/// A new network namespace has only a loopback interface, which is down.
fn enable_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[0] = b'l' as libc::c_char;
    request.ifr_name[1] = b'o' as libc::c_char;
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    check_result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as libc::Ioctl, &raw const request) })?;
    Ok(())
}

fn convert_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path from the file system has no NUL byte")
}
