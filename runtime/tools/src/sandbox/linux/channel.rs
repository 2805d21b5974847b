//! Passes file descriptors from a forked child to this process.

use std::{
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixDatagram,
    },
};

use super::check_result;

/// An `SCM_RIGHTS` control message. The header's size is a multiple of the alignment that `CMSG_DATA` applies.
#[repr(C)]
struct ControlMessage {
    header: libc::cmsghdr,
    descriptor: RawFd,
}

/// The child's end.
pub struct FdSender(UnixDatagram);

/// The parent's end.
pub struct FdReceiver(UnixDatagram);

/// Opens a connected pair. Both ends close on `exec`.
pub fn open_channel() -> io::Result<(FdSender, FdReceiver)> {
    let (sender, receiver) = UnixDatagram::pair()?;
    Ok((FdSender(sender), FdReceiver(receiver)))
}

impl FdSender {
    /// Does not allocate, so it can run between `fork` and `exec`.
    pub fn send_descriptor(&self, descriptor: BorrowedFd) -> io::Result<()> {
        let mut control = ControlMessage::new(descriptor.as_raw_fd());
        // SAFETY: the header points to `control`, which outlives the call.
        check_result(unsafe { libc::sendmsg(self.0.as_raw_fd(), &control.build_header(), 0) } as i64)?;
        Ok(())
    }
}

impl FdReceiver {
    /// Does not block: the child has sent the descriptor by the time that `spawn` returns.
    pub fn receive_descriptor(&self) -> io::Result<OwnedFd> {
        let mut control = ControlMessage::new(-1);
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        // SAFETY: the header points to `control`, which outlives the call.
        check_result(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut control.build_header(), flags) } as i64)?;
        if control.descriptor < 0 {
            return Err(io::Error::other("cannot receive a file descriptor from the sandboxed process"));
        }
        // SAFETY: the kernel has stored a new file descriptor there.
        Ok(unsafe { OwnedFd::from_raw_fd(control.descriptor) })
    }
}

impl ControlMessage {
    fn new(descriptor: RawFd) -> Self {
        // SAFETY: all zeros is a valid `cmsghdr`.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<RawFd>()) as _;
        header.cmsg_level = libc::SOL_SOCKET;
        header.cmsg_type = libc::SCM_RIGHTS;
        Self { header, descriptor }
    }

    /// The header of an empty datagram that carries this message.
    fn build_header(&mut self) -> libc::msghdr {
        // SAFETY: all zeros is a valid `msghdr`.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        header.msg_control = std::ptr::from_mut(self).cast();
        header.msg_controllen = size_of::<Self>() as _;
        header
    }
}
