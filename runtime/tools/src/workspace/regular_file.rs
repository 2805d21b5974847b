//! Reads a file that a running command can replace.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use rustix::fs::{Mode, OFlags};

/// Neither follows a symbolic link nor blocks on a pipe, in case one has replaced the file since it was listed.
pub fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut content = Vec::new();
    File::from(rustix::fs::open(path, flags, Mode::empty())?).read_to_end(&mut content)?;
    Ok(content)
}
