//! A pseudo-terminal for a command's standard input, and reads of this process's own terminal.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsRawFd, FromRawFd, RawFd},
    process::Stdio,
    ptr::null_mut,
    time::Duration,
};

const FOREGROUND_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A terminal that only a command's standard input refers to. It is not the command's controlling terminal.
pub struct InputTerminal {
    controller: File,
    device: File,
}

impl InputTerminal {
    /// The character that Ctrl-D sends. At the start of a line, it makes one read return no bytes.
    pub const END_OF_FILE: char = '\x04';

    /// Opens a terminal that does not echo its input.
    pub fn open_pair() -> io::Result<Self> {
        let mut controller = 0;
        let mut device = 0;
        // SAFETY: the call writes two file descriptors, and accepts null for its other arguments.
        if unsafe { libc::openpty(&raw mut controller, &raw mut device, null_mut(), null_mut(), null_mut()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: both descriptors are new, and nothing else owns them.
        let [controller, device] = [controller, device].map(|descriptor| unsafe { File::from_raw_fd(descriptor) });
        // SAFETY: all zeros is a valid `termios`, and each call reads or writes one.
        unsafe {
            let mut settings: libc::termios = std::mem::zeroed();
            libc::tcgetattr(device.as_raw_fd(), &raw mut settings);
            settings.c_lflag &= !libc::ECHO;
            libc::tcsetattr(device.as_raw_fd(), libc::TCSANOW, &raw const settings);
        }
        // Unlike the originals, the duplicates are closed on `exec`.
        Ok(Self { controller: controller.try_clone()?, device: device.try_clone()? })
    }

    /// Returns the standard input for a command.
    pub fn open_input(&self) -> io::Result<Stdio> {
        Ok(self.device.try_clone()?.into())
    }

    /// Types `line`. Call it only without [unread input](Self::has_unread_input), so that it does not block.
    pub fn write_line(&self, line: &str) -> io::Result<()> {
        // The command may have turned echoing on.
        let mut echoed = [0; 4096];
        while is_readable(self.controller.as_raw_fd(), 0) && (&self.controller).read(&mut echoed)? > 0 {}
        (&self.controller).write_all(line.as_bytes())
    }

    /// Whether the command has yet to read a line, or an end of file, that was written.
    pub fn has_unread_input(&self) -> bool {
        is_readable(self.device.as_raw_fd(), 0)
    }
}

/// Blocks until this process's standard input, a terminal, can be read. A background job waits until it is in the
/// foreground, since a read would stop it.
pub fn wait_for_terminal_input() {
    loop {
        let has_input = is_readable(libc::STDIN_FILENO, -1);
        // SAFETY: neither call takes a pointer.
        let (foreground_group, own_group) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
        // -1 means that it is not the controlling terminal, so job control does not apply.
        if has_input && (foreground_group == own_group || foreground_group == -1) {
            return;
        }
        std::thread::sleep(FOREGROUND_POLL_INTERVAL);
    }
}

/// Whether a read of `descriptor` would not block. A `timeout_ms` of -1 waits without a limit.
fn is_readable(descriptor: RawFd, timeout_ms: i32) -> bool {
    let mut request = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer refers to one `pollfd`.
    unsafe { libc::poll(&raw mut request, 1, timeout_ms) > 0 }
}
