//! Answers the system calls that the filter has suspended.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io,
    net::Ipv4Addr,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use libc::c_long;
use rustix::io::Errno;

use super::{
    super::{
        check_result, get_mask_path,
        policy::{PathAccess, SandboxPolicy},
        processes::ProcessTag,
    },
    calls::{FileOperation, list_file_calls},
    filter::is_required,
    observer::AccessObserver,
    process::{SocketAddress, SyscallCaller},
    signals::{SIGNAL_CALLS, check_signal},
};
use crate::sandbox::{DeniedAccess, SandboxMechanism, access_log::is_local_address, linux::landlock_rules};

/// The bits of a socket's type argument that are not flags.
const SOCKET_TYPE_MASK: i32 = 0xF;
/// The flags of `open` that need write access.
pub const WRITE_FLAGS: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS` and `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, of Linux 6.6.
const SET_FLAGS_REQUEST: libc::Ioctl = 0x4008_2104;
const SYNCHRONOUS_WAKE_UP: libc::c_ulong = 1;

/// The answer to a call that is not denied.
enum SyscallResponse {
    /// The kernel executes the call.
    Continue,
    /// The call returns a descriptor for this file.
    Substitute { mask: File, is_close_on_exec: bool },
    /// The call succeeds once `bytes` are written to the caller's `memory` at `address`.
    WriteMemory { memory: File, address: u64, bytes: Vec<u8> },
}

/// What a supervisor knows about its command.
pub struct SupervisorContext {
    pub policy: Arc<SandboxPolicy>,
    pub control_directory: PathBuf,
    pub has_denied_connection: Arc<AtomicBool>,
    pub tag: ProcessTag,
    pub mechanism: SandboxMechanism,
    pub observer: Option<AccessObserver>,
}

struct SeccompSupervisor {
    listener: OwnedFd,
    context: SupervisorContext,
    /// The inode numbers of the sockets on which the command has called `listen`.
    server_inodes: HashSet<u64>,
    /// False if the filter only observes.
    enforces_rules: bool,
}

impl SupervisorContext {
    /// Starts a thread that serves `listener` until the last process under its filter has ended.
    pub fn spawn_supervisor(self, listener: OwnedFd) -> io::Result<()> {
        if let Some(observer) = &self.observer {
            observer.log.mark_observed();
            // It makes each suspended call faster. An older kernel refuses it.
            // SAFETY: this request takes no pointer.
            unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS_REQUEST, SYNCHRONOUS_WAKE_UP) };
        }
        let enforces_rules = is_required(self.mechanism);
        let supervisor = SeccompSupervisor { listener, context: self, server_inodes: HashSet::new(), enforces_rules };
        std::thread::Builder::new().name("sandbox".into()).spawn(move || supervisor.serve_calls())?;
        Ok(())
    }
}

impl SeccompSupervisor {
    /// Once this returns and the listener closes, every filtered call fails with `ENOSYS`.
    fn serve_calls(mut self) {
        loop {
            let mut request = libc::pollfd { fd: self.listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the pointer refers to one `pollfd`.
            match check_result(unsafe { libc::poll(&raw mut request, 1, -1) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                // `POLLERR` means that a signal interrupted the kernel's wait for the listener's lock.
                Ok(_) if request.revents == libc::POLLERR => continue,
                Ok(_) if request.revents & libc::POLLIN != 0 => {}
                _ => return,
            }
            // SAFETY: all zeros is a valid `seccomp_notif`, and the kernel requires that value.
            let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request writes one `seccomp_notif`.
            match unsafe { self.send_request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) } {
                Ok(_) => {}
                // A signal has interrupted this thread or the caller.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => continue,
                Err(_) => return,
            }
            let caller = SyscallCaller::new(notification.pid, notification.data.args);
            let response = self.check_call(notification.data.nr.into(), &caller);
            self.send_response(notification.id, response);
        }
    }

    fn send_response(&self, id: u64, response: io::Result<SyscallResponse>) {
        let mut reply = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        let result = response.and_then(|response| {
            match response {
                SyscallResponse::Continue => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
                SyscallResponse::WriteMemory { memory, address, bytes } => {
                    // If the call is still pending, `memory` is the caller's and not that of a process with a reused id.
                    // SAFETY: this request reads one `u64`.
                    unsafe { self.send_request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut reply.id) }?;
                    memory.write_all_at(&bytes, address)?;
                }
                SyscallResponse::Substitute { mask, is_close_on_exec } => {
                    let newfd_flags = if is_close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
                    let srcfd = mask.as_raw_fd().cast_unsigned();
                    let mut request = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
                    // SAFETY: this request reads one `seccomp_notif_addfd`.
                    reply.val = unsafe { self.send_request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }?;
                }
            }
            Ok(())
        });
        if let Err(error) = result {
            reply.error = -error.raw_os_error().unwrap_or(libc::EACCES);
        }
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the caller has ended.
        let _ = unsafe { self.send_request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) };
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` reads or writes.
    unsafe fn send_request<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i64> {
        // SAFETY: the caller guarantees the argument's type.
        check_result(unsafe { libc::ioctl(self.listener.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }

    fn check_call(&mut self, number: c_long, caller: &SyscallCaller) -> io::Result<SyscallResponse> {
        if let Some(observer) = &self.context.observer {
            // A call whose arguments cannot be read still gets its answer below.
            observer.observe_call(number, caller, &self.context.policy, |port| self.is_own_port(caller, port)).ok();
        }
        match number {
            _ if !self.enforces_rules => {}
            libc::SYS_socket => self.check_socket(caller)?,
            libc::SYS_connect => self.check_connect(caller)?,
            libc::SYS_listen => drop(self.server_inodes.insert(caller.get_descriptor_link(0).metadata()?.ino())),
            _ if SIGNAL_CALLS.contains(&number) => check_signal(number, caller, self.context.tag)?,
            _ if self.has_namespaces() => {}
            _ => {
                let call = list_file_calls().find(|(call, _)| *call == number);
                for &operation in call.map(|(_, operations)| operations).unwrap_or_default() {
                    let response = self.check_operation(operation, caller)?;
                    if !matches!(response, SyscallResponse::Continue) {
                        return Ok(response);
                    }
                }
            }
        }
        Ok(SyscallResponse::Continue)
    }

    fn check_operation(&self, operation: FileOperation, caller: &SyscallCaller) -> io::Result<SyscallResponse> {
        let Some(path) = caller.resolve_target(operation)? else { return Ok(SyscallResponse::Continue) };
        let access = self.context.policy.get_access(&path);
        let exists = || path.symlink_metadata().is_ok();
        let error = match operation {
            FileOperation::Open(_, index) => return self.check_open(&path, access, caller.get_int(index)),
            FileOperation::ReadMetadata(_, index) => return self.mask_metadata(&path, caller, index),
            // Renaming a directory would move the paths below it away from their rules.
            FileOperation::Remove(_) | FileOperation::Replace(_)
                if self.context.policy.list_rules_below(&path).any(|rule| *rule.1 != PathAccess::Writable) =>
            {
                Errno::BUSY
            }
            _ if access == PathAccess::Writable => return Ok(SyscallResponse::Continue),
            // `mkdir -p` relies on this error.
            FileOperation::Create(_) if exists() => Errno::EXIST,
            FileOperation::Modify(..) | FileOperation::Remove(_) | FileOperation::Replace(_) if !exists() => {
                Errno::NOENT
            }
            _ => Errno::ROFS,
        };
        Err(error.into())
    }

    fn check_open(&self, path: &Path, access: PathAccess, flags: i32) -> io::Result<SyscallResponse> {
        let is_write = flags & WRITE_FLAGS != 0;
        match access {
            // Such a descriptor gives no access by itself.
            _ if flags & libc::O_PATH != 0 => Ok(SyscallResponse::Continue),
            PathAccess::Writable => Ok(SyscallResponse::Continue),
            // Landlock decides which devices are writable.
            PathAccess::ReadOnly if !is_write || path.parent() == Some(Path::new("/dev")) => {
                Ok(SyscallResponse::Continue)
            }
            _ if is_write => Err(Errno::ROFS.into()),
            // As under a mount, a masked path is empty, and so is a directory that leads to a readable one.
            _ if self.context.policy.list_rules_below(path).next().is_some() => {
                let mask = File::open(get_mask_path(&self.context.control_directory, path))?;
                Ok(SyscallResponse::Substitute { mask, is_close_on_exec: flags & libc::O_CLOEXEC != 0 })
            }
            _ => Err(Errno::NOENT.into()),
        }
    }

    /// Gives a masked file the metadata of its mask. Otherwise git would store the file's real size and times beside
    /// its staged content, and would then take the user's uncommitted change to it as no change.
    fn mask_metadata(&self, path: &Path, caller: &SyscallCaller, buffer_index: usize) -> io::Result<SyscallResponse> {
        if self.context.policy.rules.get(path) != Some(&PathAccess::Hidden) || !path.is_file() {
            return Ok(SyscallResponse::Continue);
        }
        let mask = File::open(get_mask_path(&self.context.control_directory, path))?;
        let mut bytes = vec![0u8; size_of::<libc::stat>()];
        // SAFETY: `bytes` has room for one `stat`, and the kernel needs no alignment.
        check_result(unsafe { libc::syscall(libc::SYS_fstat, mask.as_raw_fd(), bytes.as_mut_ptr()) })?;
        Ok(SyscallResponse::WriteMemory {
            memory: caller.open_memory()?,
            address: caller.arguments[buffer_index],
            bytes,
        })
    }

    /// Allows only the sockets that cannot send to a remote address without `connect`.
    fn check_socket(&self, caller: &SyscallCaller) -> io::Result<()> {
        let is_tcp = caller.get_int(1) & SOCKET_TYPE_MASK == libc::SOCK_STREAM
            && matches!(caller.get_int(2), 0 | libc::IPPROTO_TCP);
        match caller.get_int(0) {
            libc::AF_UNIX | libc::AF_NETLINK => Ok(()),
            libc::AF_INET | libc::AF_INET6 if is_tcp => Ok(()),
            _ => {
                if let Some(observer) = &self.context.observer {
                    observer.log.add_denial(DeniedAccess::NameLookup);
                }
                self.deny_connection(Errno::ACCESS)
            }
        }
    }

    fn check_connect(&self, caller: &SyscallCaller) -> io::Result<()> {
        let address = match caller.read_socket_address(1) {
            // Yama closes the memory of a process whose parent has ended. The namespaces still confine it.
            Err(error) if self.has_namespaces() && error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            address => address?,
        };
        let policy = &self.context.policy;
        match address {
            SocketAddress::Unix(path) => self.check_unix_address(caller, &path),
            SocketAddress::Internet(address) if !policy.allows_network && !self.has_namespaces() => {
                let is_proxy = address.ip() == Ipv4Addr::LOCALHOST && policy.proxy_port == Some(address.port());
                if !is_local_address(&address) {
                    self.deny_connection(Errno::NETUNREACH)
                } else if is_proxy || self.is_own_port(caller, address.port()) {
                    Ok(())
                } else {
                    self.deny_connection(Errno::CONNREFUSED)
                }
            }
            // `check_socket` admits no other family that leaves the machine.
            _ => Ok(()),
        }
    }

    /// Whether the command's own servers, and no others, listen on `port`.
    fn is_own_port(&self, caller: &SyscallCaller, port: u16) -> bool {
        let inodes = caller.list_listening_inodes(port);
        let sees_other_servers = self.context.mechanism == SandboxMechanism::Seccomp;
        !inodes.is_empty() && (!sees_other_servers || inodes.iter().all(|inode| self.server_inodes.contains(inode)))
    }

    /// Whether namespaces already enforce the rules for files and for the network.
    fn has_namespaces(&self) -> bool {
        self.context.mechanism == SandboxMechanism::Namespaces
    }

    fn check_unix_address(&self, caller: &SyscallCaller, path: &[u8]) -> io::Result<()> {
        let is_allowed = if path.is_empty() {
            // Each network namespace has its own abstract sockets.
            landlock_rules::restricts_abstract_sockets()
                || (self.has_namespaces() && !self.context.policy.allows_network)
        } else {
            let path = caller.resolve_path(Path::new(OsStr::from_bytes(path)), true)?;
            // For a path that does not exist, the kernel gives the error that programs expect.
            path.is_some_and(|path| self.context.policy.get_access(&path) == PathAccess::Writable || !path.exists())
        };
        if is_allowed { Ok(()) } else { Err(Errno::ACCESS.into()) }
    }

    fn deny_connection(&self, error: Errno) -> io::Result<()> {
        self.context.has_denied_connection.store(true, Ordering::Relaxed);
        Err(error.into())
    }
}
