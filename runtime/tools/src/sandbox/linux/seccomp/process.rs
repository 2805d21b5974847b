//! Reads the arguments of a suspended system call from the process that made it.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::FileExt,
    },
    path::{Component, Path, PathBuf},
};

use rustix::io::Errno;

use super::calls::{FileOperand, FileOperation, FollowSymlinks};

const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
/// The kernel's limit for one path.
const MAX_LINK_COUNT: usize = 40;
/// The state of a listening socket in `/proc/net/tcp`.
const TCP_LISTEN: &str = "0A";

/// The address in a `sockaddr`.
pub enum SocketAddress {
    /// The path, which is empty for an abstract socket.
    Unix(Vec<u8>),
    Internet(SocketAddr),
    Other,
}

/// A thread that is suspended in a system call.
pub struct SyscallCaller {
    /// Its directory in `/proc`.
    directory: PathBuf,
    pub arguments: [u64; 6],
}

impl SyscallCaller {
    pub fn new(thread_id: u32, arguments: [u64; 6]) -> Self {
        Self { directory: format!("/proc/{thread_id}").into(), arguments }
    }

    /// The argument at `index` as a C `int`.
    pub fn get_int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// Up to `length` bytes at the address in the argument at `index`.
    pub fn read_memory(&self, index: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let memory = File::open(self.directory.join("mem"))?;
        let read_count = memory.read_at(&mut bytes, self.arguments[index]).map_err(|_| Errno::FAULT)?;
        bytes.truncate(read_count);
        Ok(bytes)
    }

    /// Opens the caller's memory for writing.
    pub fn open_memory(&self) -> io::Result<File> {
        File::options().write(true).open(self.directory.join("mem"))
    }

    /// The link in `/proc` for the file descriptor in the argument at `index`.
    pub fn get_descriptor_link(&self, index: usize) -> PathBuf {
        match self.get_int(index) {
            libc::AT_FDCWD => self.directory.join("cwd"),
            descriptor => self.directory.join(format!("fd/{descriptor}")),
        }
    }

    /// The id of the process that the pidfd in the argument at `index` refers to.
    pub fn read_pidfd_target(&self, index: usize) -> io::Result<i32> {
        let info = fs::read_to_string(self.directory.join(format!("fdinfo/{}", self.get_int(index))));
        let id =
            info.ok().and_then(|info| info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok()));
        match id {
            Some(id @ 1..) => Ok(id),
            Some(_) => Err(Errno::SRCH.into()),
            None => Err(Errno::BADF.into()),
        }
    }

    /// The `sockaddr` that the argument at `index` points to. The next argument is its length.
    pub fn read_socket_address(&self, index: usize) -> io::Result<SocketAddress> {
        let length = (self.get_int(index + 1).cast_unsigned() as usize).min(size_of::<libc::sockaddr_storage>());
        let address = self.read_memory(index, length)?;
        let (family, data) = address.split_first_chunk().ok_or(Errno::INVAL)?;
        let host: IpAddr = match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX => {
                return Ok(SocketAddress::Unix(data.iter().copied().take_while(|byte| *byte != 0).collect()));
            }
            libc::AF_INET => Ipv4Addr::from(read_bytes::<4>(data, 2)?).into(),
            libc::AF_INET6 => Ipv6Addr::from(read_bytes::<16>(data, 6)?).to_canonical(),
            _ => return Ok(SocketAddress::Other),
        };
        Ok(SocketAddress::Internet(SocketAddr::new(host, u16::from_be_bytes(read_bytes(data, 0)?))))
    }

    /// The inode numbers of all TCP sockets that listen on `port` in the caller's network namespace.
    pub fn list_listening_inodes(&self, port: u16) -> Vec<u64> {
        let address_suffix = format!(":{port:04X}");
        let mut inodes = Vec::new();
        for table in ["net/tcp", "net/tcp6"] {
            for line in fs::read_to_string(self.directory.join(table)).unwrap_or_default().lines() {
                if let [_, address, _, TCP_LISTEN, _, _, _, _, _, inode, ..] =
                    line.split_whitespace().collect::<Vec<_>>()[..]
                    && address.ends_with(&address_suffix)
                {
                    inodes.extend(inode.parse::<u64>());
                }
            }
        }
        inodes
    }

    /// The path of the program that the caller runs.
    pub fn read_executable_path(&self) -> io::Result<PathBuf> {
        fs::read_link(self.directory.join("exe"))
    }

    /// The file that `operation` acts on, or `None` if it has no path, like a pipe.
    pub fn resolve_target(&self, operation: FileOperation) -> io::Result<Option<PathBuf>> {
        let has_flag = |index, flag| self.get_int(index) & flag != 0;
        match operation {
            FileOperation::Open(operand, index) => self.resolve_operand(operand, !has_flag(index, libc::O_NOFOLLOW)),
            FileOperation::Modify(operand, rule) | FileOperation::Inspect(operand, rule) => {
                let follows_link = match rule {
                    FollowSymlinks::Always => true,
                    FollowSymlinks::Never => false,
                    FollowSymlinks::UnlessFlag(index) => !has_flag(index, libc::AT_SYMLINK_NOFOLLOW),
                    FollowSymlinks::IfFlag(index) => has_flag(index, libc::AT_SYMLINK_FOLLOW),
                };
                self.resolve_operand(operand, follows_link)
            }
            FileOperation::ReadMetadata(operand, _)
            | FileOperation::Create(operand)
            | FileOperation::Remove(operand)
            | FileOperation::Replace(operand) => self.resolve_operand(operand, false),
        }
    }

    fn resolve_operand(&self, operand: FileOperand, follows_link: bool) -> io::Result<Option<PathBuf>> {
        let (base, path) = match operand {
            FileOperand::Path(index) => (self.directory.join("cwd"), self.read_path(index)?),
            FileOperand::PathAt(index) => (self.get_descriptor_link(index), self.read_path(index + 1)?),
            FileOperand::Descriptor(index) => (self.get_descriptor_link(index), PathBuf::new()),
        };
        // An empty path names the descriptor's own file, and a trailing slash makes the kernel follow a link.
        let bytes = path.as_os_str().as_bytes();
        let follows_link =
            follows_link || bytes.is_empty() || bytes.ends_with(b"/") || bytes.ends_with(b"/.") || bytes == b".";
        self.resolve_path(&base.join(path), follows_link)
    }

    /// Resolves `path` as the kernel would for the caller. `canonicalize` would take `/proc/self` as forkcast, and
    /// would fail for a file that is about to be created.
    pub fn resolve_path(&self, path: &Path, follows_link: bool) -> io::Result<Option<PathBuf>> {
        let mut pending = Vec::new();
        push_components(&mut pending, &self.directory.join("cwd").join(path));
        let mut resolved = PathBuf::from("/");
        let mut link_count = 0;
        while let Some(name) = pending.pop() {
            if name == ".." {
                resolved.pop();
                continue;
            }
            resolved.push(name);
            if resolved.as_os_str() == "/proc/self" || resolved.as_os_str() == "/proc/thread-self" {
                resolved.clone_from(&self.directory);
            }
            if pending.is_empty() && !follows_link {
                break;
            }
            let target = match fs::read_link(&resolved) {
                Ok(target) => target,
                // The path is no link, or the kernel will fail on it too.
                Err(error) if error.raw_os_error() != Some(libc::ENAMETOOLONG) => continue,
                Err(error) => return Err(error),
            };
            link_count += 1;
            if link_count > MAX_LINK_COUNT {
                return Err(Errno::LOOP.into());
            }
            resolved.pop();
            let is_descriptor = resolved.starts_with("/proc") && resolved.ends_with("fd");
            if is_descriptor && (target.is_relative() || target.as_os_str().as_bytes().starts_with(b"/memfd:")) {
                return Ok(None);
            }
            if target.is_absolute() {
                resolved = PathBuf::from("/");
            }
            push_components(&mut pending, &target);
        }
        Ok(Some(resolved))
    }

    /// A null pointer reads as an empty path.
    fn read_path(&self, index: usize) -> io::Result<PathBuf> {
        if self.arguments[index] == 0 {
            return Ok(PathBuf::new());
        }
        let mut bytes = self.read_memory(index, MAX_PATH_BYTES)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).ok_or(Errno::NAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }
}

fn read_bytes<const COUNT: usize>(data: &[u8], offset: usize) -> io::Result<[u8; COUNT]> {
    Ok(*data.get(offset..).and_then(<[u8]>::first_chunk).ok_or(Errno::INVAL)?)
}

/// Pushes the names in `path` so that the first one is popped first.
fn push_components(stack: &mut Vec<OsString>, path: &Path) {
    let names = path.components().filter(|component| matches!(component, Component::Normal(_) | Component::ParentDir));
    stack.extend(names.rev().map(Component::as_os_str).map(OsStr::to_owned));
}
