//! Turns a model's path into an open file inside the workspace.

use std::{
    fs::File,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use forkcast_core::strip_bom;
use rustix::{
    fs::{Mode, OFlags, mkdirat, openat},
    io::Errno,
};

use crate::{hidden::WorkspaceView, repository::is_write_protected};

const MAX_FILE_BYTES: u64 = 32 << 20;

/// Resolves `input_path` to a workspace-relative path without symbolic links. Its last components need not exist.
pub fn resolve_path(view: &WorkspaceView, input_path: &str) -> io::Result<PathBuf> {
    let joined = view.root.join(input_path);
    if joined.as_os_str().len() > 4096 {
        return Err(Errno::NAMETOOLONG.into());
    }
    let outside_error = || io::Error::other("it is outside the workspace; use a path relative to the workspace");
    let existing = joined.ancestors().find(|path| path.symlink_metadata().is_ok()).ok_or_else(outside_error)?;
    let mut canonical = existing.canonicalize().map_err(|_| io::Error::other("it is a broken symbolic link"))?;
    for part in joined.components().skip(existing.components().count()) {
        let Component::Normal(name) = part else { return Err(Errno::NOENT.into()) };
        canonical.push(name);
    }
    let relative = canonical.strip_prefix(&view.root).map_err(|_| outside_error())?;
    if view.is_hidden(&canonical) || crate::hidden::is_private(&joined) {
        return Err(io::Error::other("it is hidden from the agent"));
    }
    Ok(relative.to_owned())
}

/// Like [`resolve_path`], but rejects a path that is read-only to the agent.
pub fn resolve_for_writing(view: &WorkspaceView, input_path: &str) -> io::Result<PathBuf> {
    let relative = resolve_path(view, input_path)?;
    if is_write_protected(view, &view.root.join(&relative)) {
        return Err(io::Error::other("it is read-only to the agent, as are `.git`, git hooks and forkcast.toml"));
    }
    Ok(relative)
}

/// Opens `relative` one component at a time with `O_NOFOLLOW`, so that a symbolic link created after resolution is not
/// followed.
pub fn open_file(view: &WorkspaceView, relative: &Path, flags: OFlags) -> io::Result<File> {
    let not_a_file = || io::Error::other("it is not a regular file; use glob to list a folder");
    let (parent, name) = relative.parent().zip(relative.file_name()).ok_or_else(not_a_file)?;
    // NONBLOCK, or opening a named pipe would hang.
    let base_flags = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let mut directory = File::open(&view.root)?;
    for part in parent {
        if flags.contains(OFlags::CREATE) {
            mkdirat(&directory, part, Mode::from(0o777))
                .or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
        }
        directory = openat(&directory, part, base_flags | OFlags::DIRECTORY, Mode::empty())?.into();
    }
    let file = File::from(openat(&directory, name, base_flags | flags, Mode::from(0o666))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_file()) }
}

pub fn read_text_bytes(file: &File) -> io::Result<Vec<u8>> {
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB; use the shell", MAX_FILE_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is a binary file; use the shell"));
    }
    Ok(bytes)
}

/// The file's text for display, without a byte-order mark.
pub fn read_text(view: &WorkspaceView, relative: &Path) -> io::Result<String> {
    let bytes = read_text_bytes(&open_file(view, relative, OFlags::RDONLY)?)?;
    Ok(strip_bom(&String::from_utf8_lossy(&bytes)).to_owned())
}
