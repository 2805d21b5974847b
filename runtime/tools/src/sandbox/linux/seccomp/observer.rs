//! Records in an access log which of a command's system calls the policy makes fail. It denies nothing itself.

use std::{
    ffi::OsStr,
    io,
    net::SocketAddr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use libc::c_long;
use rustix::fs::Access;

use super::{
    super::policy::{PathAccess, SandboxPolicy},
    calls::{FileOperation, list_file_calls, list_inspection_calls},
    process::{SocketAddress, SyscallCaller},
    supervisor::WRITE_FLAGS,
};
use crate::{
    hidden::{is_private, is_private_name},
    sandbox::access_log::{AccessLog, DeniedAccess, is_local_address},
};

const DNS_PORT: u16 = 53;
/// Nothing in these is a program's data.
const KERNEL_DIRECTORIES: [&str; 2] = ["/proc", "/sys"];
/// The C library tries the sockets in these, and falls back to files and DNS.
const OPTIONAL_SOCKET_DIRECTORIES: [&str; 3] = ["/run/nscd", "/run/systemd", "/dev"];

/// Observes the calls of one command.
#[derive(Clone)]
pub struct AccessObserver {
    pub log: AccessLog,
    /// The command's workspace.
    pub workspace: PathBuf,
    /// The user's directory, of which `workspace` is a copy.
    pub project: Option<PathBuf>,
    /// The paths that the job hides on purpose, such as its cases file.
    pub hidden: Vec<PathBuf>,
}

impl AccessObserver {
    /// `is_own_port` says whether only the command's own servers listen on a loopback port.
    pub(super) fn observe_call(
        &self,
        number: c_long,
        caller: &SyscallCaller,
        policy: &SandboxPolicy,
        is_own_port: impl Fn(u16) -> bool,
    ) -> io::Result<()> {
        let address = match number {
            libc::SYS_connect => caller.read_socket_address(1)?,
            libc::SYS_sendto => caller.read_socket_address(4)?,
            _ => {
                let call = list_inspection_calls().chain(list_file_calls()).find(|(call, _)| *call == number);
                for &operation in call.map(|(_, operations)| operations).unwrap_or_default() {
                    self.observe_operation(operation, caller, policy)?;
                }
                return Ok(());
            }
        };
        match address {
            SocketAddress::Internet(address) if !policy.allows_network => {
                self.observe_connection(address, policy, is_own_port);
            }
            SocketAddress::Unix(name) if !name.is_empty() => {
                let Some(path) = caller.resolve_path(Path::new(OsStr::from_bytes(&name)), true)? else { return Ok(()) };
                let is_optional = OPTIONAL_SOCKET_DIRECTORIES.iter().any(|directory| path.starts_with(directory));
                if policy.get_access(&path) != PathAccess::Writable && path.exists() && !is_optional {
                    self.log.add_denial(DeniedAccess::UnixSocket(path));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn observe_connection(&self, address: SocketAddr, policy: &SandboxPolicy, is_own_port: impl Fn(u16) -> bool) {
        let is_local = is_local_address(&address);
        match address.port() {
            // `getaddrinfo` connects a UDP socket to each result in order to sort them.
            0 => {}
            port if is_local && policy.proxy_port == Some(port) => {}
            port if is_local && is_own_port(port) => self.log.retract_connections(port),
            DNS_PORT => self.log.add_denial(DeniedAccess::NameLookup),
            _ => self.log.add_denial(DeniedAccess::Connection(address)),
        }
    }

    fn observe_operation(
        &self,
        operation: FileOperation,
        caller: &SyscallCaller,
        policy: &SandboxPolicy,
    ) -> io::Result<()> {
        let Some(path) = caller.resolve_target(operation)? else { return Ok(()) };
        let access = policy.get_access(&path);
        let has_opened = matches!(operation, FileOperation::Open(..));
        self.observe_watched_path(&path, policy, has_opened);
        // `execve` cannot be suspended, since the command's first one precedes its supervisor.
        if has_opened && let Ok(executable) = caller.read_executable_path() {
            self.observe_watched_path(&executable, policy, true);
        }

        let may_create = match operation {
            FileOperation::Open(_, index) if caller.get_int(index) & WRITE_FLAGS != 0 => {
                caller.get_int(index) & libc::O_CREAT != 0
            }
            // `mkdir -p` meets each directory that exists.
            FileOperation::Create(_) if path.exists() && !is_masked(&path, policy) => return Ok(()),
            FileOperation::Create(_) | FileOperation::Replace(_) => true,
            FileOperation::Modify(..) | FileOperation::Remove(_) => false,
            FileOperation::Open(..) | FileOperation::ReadMetadata(..) | FileOperation::Inspect(..) => {
                self.observe_read(&path, policy);
                return Ok(());
            }
        };
        let is_device = path.starts_with("/dev") || KERNEL_DIRECTORIES.iter().any(|root| path.starts_with(root));
        if access != PathAccess::Writable
            && !is_device
            && let Some(user_path) = self.to_user_path(&path)
        {
            let checked_path = if may_create && !user_path.exists() { user_path.parent() } else { Some(&*user_path) };
            if checked_path.is_some_and(|path| rustix::fs::access(path, Access::WRITE_OK).is_ok()) {
                self.log.add_denial(DeniedAccess::Write(user_path));
            }
        }
        Ok(())
    }

    fn observe_watched_path(&self, path: &Path, policy: &SandboxPolicy, has_opened: bool) {
        let Some(root) = self.log.find_watched_root(path) else { return };
        let is_watched = match policy.get_access(path) {
            PathAccess::Writable => root.starts_with(&self.workspace),
            PathAccess::ReadOnly => true,
            // The target of a link in the copy may have been removed.
            PathAccess::Hidden => !path.exists(),
        };
        if is_watched {
            self.log.add_watched_access(path, has_opened);
        }
    }

    fn observe_read(&self, path: &Path, policy: &SandboxPolicy) {
        let is_masked = is_masked(path, policy);
        let is_in_copy = path.starts_with(&self.workspace);
        // A copy has neither the user's `.env*` files nor the entries beside the user's directory.
        let may_be_omitted =
            if is_in_copy { path.file_name().is_some_and(is_private_name) } else { self.is_in_run_directory(path) };
        if (is_masked || (may_be_omitted && !path.exists()))
            && let Some(user_path) = self.to_user_path(path)
            && user_path.exists()
            && (!is_in_copy || is_private(&user_path))
        {
            self.log.add_denial(DeniedAccess::Read(user_path));
        }
    }

    fn is_in_run_directory(&self, path: &Path) -> bool {
        self.workspace.parent().is_some_and(|directory| path.starts_with(directory))
    }

    /// Returns the path that the command would have used for `path` in the user's directory, as for `../policy.txt`.
    /// `None` if the job hides that path on purpose.
    fn to_user_path(&self, path: &Path) -> Option<PathBuf> {
        let is_in_job = |path: &Path| {
            self.hidden.iter().any(|hidden| path.starts_with(hidden)) || path.iter().any(|name| name == ".forkcast")
        };
        if !is_in_job(path) && !self.is_in_run_directory(path) {
            return Some(path.to_owned());
        }
        let mut directories = self.workspace.ancestors().zip(self.project.as_ref()?.ancestors());
        let (copy_directory, user_directory) = directories.find(|(directory, _)| path.starts_with(directory))?;
        let user_path = user_directory.join(path.strip_prefix(copy_directory).ok()?);
        let is_near_copy = self.is_in_run_directory(copy_directory) || is_in_job(copy_directory);
        (is_near_copy && !is_in_job(&user_path)).then_some(user_path)
    }
}

/// Whether `path` is hidden, and is neither a directory nor a link that leads to a readable path.
fn is_masked(path: &Path, policy: &SandboxPolicy) -> bool {
    policy.get_access(path) == PathAccess::Hidden
        && policy.list_rules_below(path).all(|(_, access)| *access == PathAccess::Hidden)
        && !policy.links.keys().any(|link| link.starts_with(path))
}
