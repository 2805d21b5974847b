//! Packs a directory into a tar archive, and unpacks one.
//!
//! An archive keeps regular files, directories, symbolic links, hard links, permission bits and modification times.
//! Sockets, FIFOs and devices have no content to transfer, and are omitted.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{File, Metadata},
    io::{self, Cursor, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags},
    io::Errno,
};
use tar::{Archive, Builder, EntryType, Header};

/// Linux's `PATH_MAX`. A longer path cannot be unpacked, and the limit also bounds the recursion.
const MAX_PATH_BYTES: usize = 4096;

/// Why a directory could not be packed or unpacked.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot unpack an archive into {}: {cause}", directory.display())]
    Unpack { directory: PathBuf, cause: io::Error },
    #[error("the archive entry {0:?} is outside the archive's directory")]
    UnsafePath(PathBuf),
}

/// Returns an archive of the contents of `root`.
///
/// A parallel branch may change `root` meanwhile. A removed entry is omitted, and a file whose size changes is stored
/// as it was read, up to its size when it was opened. The next save sends the final state.
pub fn pack_directory(root: &Path) -> Result<Vec<u8>, ArchiveError> {
    let mut packer = Packer { root, builder: Builder::new(Cursor::new(Vec::new())), linked_paths: HashMap::new() };
    let build_error = |cause| ArchiveError::Read { path: root.into(), cause };
    packer.append_children(&File::open(root).map_err(build_error)?, Path::new(""))?;
    Ok(packer.builder.into_inner().map_err(build_error)?.into_inner())
}

/// Unpacks `archive` into `directory`, which is created if it is missing. Fails on an entry that would be written
/// outside `directory`, whether by its path or through a link.
pub fn unpack_archive(archive: &[u8], directory: &Path) -> Result<(), ArchiveError> {
    let build_error = |cause| ArchiveError::Unpack { directory: directory.into(), cause };
    // `Archive::unpack` rejects escapes through links, but skips a path with `..` and strips a leading `/` silently.
    for entry in Archive::new(Cursor::new(archive)).entries_with_seek().map_err(build_error)? {
        let path = entry.and_then(|entry| Ok(entry.path()?.into_owned())).map_err(build_error)?;
        if !path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir)) {
            return Err(ArchiveError::UnsafePath(path));
        }
    }
    Archive::new(archive).unpack(directory).map_err(build_error)
}

#[derive(PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
}

/// Used in place of `Builder::append_dir_all`, which fails if an entry disappears, writes a corrupt archive if a file
/// changes size, and duplicates hard links. Each entry is opened relative to its parent's descriptor, so replacing a
/// directory with a symbolic link cannot redirect the traversal.
struct Packer<'a> {
    root: &'a Path,
    builder: Builder<Cursor<Vec<u8>>>,
    /// The first archived path of each file that has several hard links.
    linked_paths: HashMap<FileId, PathBuf>,
}

impl Packer<'_> {
    /// Appends the descendants of `directory`, whose path in the archive is `prefix`.
    fn append_children(&mut self, directory: &File, prefix: &Path) -> Result<(), ArchiveError> {
        let root = self.root;
        let build_error = |path: &Path, cause| ArchiveError::Read { path: root.join(path), cause };
        for name in list_names(directory).map_err(|cause| build_error(prefix, cause))? {
            let path = prefix.join(&name);
            match self.append_entry(directory, &name, &path) {
                Ok(Some(subdirectory)) => self.append_children(&subdirectory, &path)?,
                Ok(None) => {}
                Err(cause) if is_concurrent_change(&cause) => {}
                Err(cause) => return Err(build_error(&path, cause)),
            }
        }
        Ok(())
    }

    /// Appends the entry `name` of `parent` as `path`. Returns the opened entry if it is a directory.
    fn append_entry(&mut self, parent: &File, name: &Path, path: &Path) -> io::Result<Option<File>> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let status = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Symlink => match rustix::fs::readlinkat(parent, name, Vec::new()) {
                Ok(target) => self.append_symlink(path, target.as_bytes(), status.st_mtime.max(0).unsigned_abs())?,
                // It is no longer a symbolic link.
                Err(Errno::INVAL) => {}
                Err(error) => return Err(error.into()),
            },
            FileType::RegularFile | FileType::Directory => {
                // `NONBLOCK`, in case it has been replaced with a FIFO.
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = File::from(rustix::fs::openat(parent, name, flags, Mode::empty())?);
                let metadata = file.metadata()?;
                if metadata.is_dir() {
                    self.builder.append_data(&mut build_header(&metadata), path, io::empty())?;
                    return Ok(Some(file));
                }
                if metadata.is_file() {
                    self.append_file(path, file, &metadata)?;
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn append_symlink(&mut self, path: &Path, target: &[u8], modified_at_seconds: u64) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Symlink);
        header.set_mode(0o777);
        header.set_size(0);
        header.set_mtime(modified_at_seconds);
        // `append_link` normalizes a target that fits in the header, so it is used only for one that does not.
        match header.set_link_name_literal(target) {
            Ok(()) => self.builder.append_data(&mut header, path, io::empty()),
            Err(_) => self.builder.append_link(&mut header, path, OsStr::from_bytes(target)),
        }
    }

    fn append_file(&mut self, path: &Path, file: File, metadata: &Metadata) -> io::Result<()> {
        let mut header = build_header(metadata);
        if metadata.nlink() > 1 {
            let id = FileId { device: metadata.dev(), inode: metadata.ino() };
            if let Some(first_path) = self.linked_paths.get(&id) {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.builder.append_link(&mut header, path, first_path);
            }
            self.linked_paths.insert(id, path.into());
        }
        // The writer sets the header's size to the number of bytes that were copied.
        let mut writer = self.builder.append_writer(&mut header, path)?;
        io::copy(&mut file.take(metadata.len()), &mut writer)?;
        writer.finish()
    }
}

fn build_header(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    header.set_mtime(metadata.mtime().max(0).unsigned_abs());
    header
}

/// Returns the sorted names of the entries of `directory`, or none if it has been removed.
fn list_names(directory: &File) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in Dir::new(directory.try_clone()?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            names.push(name.into());
        }
    }
    names.sort();
    Ok(names)
}

/// Whether `error` means that an entry was removed, or replaced with a symbolic link or a socket, after it was listed.
fn is_concurrent_change(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::LOOP | Errno::NXIO))
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, Permissions},
        os::unix::{
            fs::{PermissionsExt, symlink},
            net::UnixListener,
        },
        time::{Duration, SystemTime},
    };

    use tempfile::tempdir;

    use super::*;

    #[test]
    fn round_trip_keeps_links_modes_times_and_long_names() {
        let source = tempdir().unwrap();
        let long_name = "n".repeat(200);
        fs::create_dir_all(source.path().join("read-only/empty")).unwrap();
        let script = source.path().join("read-only/script");
        fs::write(&script, "echo").unwrap();
        File::open(&script).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000)).unwrap();
        fs::hard_link(&script, source.path().join(&long_name)).unwrap();
        fs::set_permissions(&script, Permissions::from_mode(0o751)).unwrap();
        fs::set_permissions(source.path().join("read-only"), Permissions::from_mode(0o555)).unwrap();
        let non_utf8_name = OsStr::from_bytes(b"\xff");
        fs::write(source.path().join(non_utf8_name), "bytes").unwrap();
        let links = [("relative", "./read-only//script"), ("dangling", "/missing/target"), ("long", &long_name)];
        for (name, target) in links {
            symlink(target, source.path().join(name)).unwrap();
        }
        let _socket = UnixListener::bind(source.path().join("socket")).unwrap();

        let output = tempdir().unwrap();
        unpack_archive(&pack_directory(source.path()).unwrap(), output.path()).unwrap();

        let get_metadata = |name: &str| output.path().join(name).symlink_metadata().unwrap();
        assert_eq!(fs::read(output.path().join("read-only/script")).unwrap(), b"echo");
        assert_eq!(fs::read(output.path().join(non_utf8_name)).unwrap(), b"bytes");
        assert_eq!(get_metadata("read-only/script").mode() & 0o777, 0o751);
        assert_eq!(get_metadata("read-only/script").mtime(), 1000);
        assert_eq!(get_metadata("read-only/script").ino(), get_metadata(&long_name).ino());
        assert_eq!(get_metadata("read-only").mode() & 0o777, 0o555);
        assert!(get_metadata("read-only/empty").is_dir());
        for (name, target) in links {
            assert_eq!(fs::read_link(output.path().join(name)).unwrap().as_os_str(), target);
        }
        assert!(!output.path().join("socket").exists());
        for directory in [source, output] {
            fs::set_permissions(directory.path().join("read-only"), Permissions::from_mode(0o755)).unwrap();
        }
    }

    #[test]
    fn entries_that_change_while_packed_leave_a_valid_archive() {
        let source = tempdir().unwrap();
        let mut packer = Packer {
            root: source.path(),
            builder: Builder::new(Cursor::new(Vec::new())),
            linked_paths: HashMap::new(),
        };
        for (name, new_content) in [("truncated", "01"), ("extended", &"0123456789".repeat(100))] {
            let path = source.path().join(name);
            fs::write(&path, "01234").unwrap();
            let file = File::open(&path).unwrap();
            let metadata = file.metadata().unwrap();
            fs::write(&path, new_content).unwrap();
            packer.append_file(Path::new(name), file, &metadata).unwrap();
        }
        let removed = source.path().join("removed");
        fs::create_dir(&removed).unwrap();
        let removed_directory = File::open(&removed).unwrap();
        fs::remove_dir(&removed).unwrap();
        packer.append_children(&removed_directory, Path::new("removed")).unwrap();
        let name = Path::new("removed");
        assert!(is_concurrent_change(&packer.append_entry(&File::open(&source).unwrap(), name, name).unwrap_err()));

        let output = tempdir().unwrap();
        unpack_archive(&packer.builder.into_inner().unwrap().into_inner(), output.path()).unwrap();
        assert_eq!(fs::read(output.path().join("truncated")).unwrap(), b"01");
        assert_eq!(fs::read(output.path().join("extended")).unwrap(), b"01234");
    }

    #[test]
    fn entries_cannot_write_outside_the_directory() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let parent = tempfile::Builder::new().tempdir_in("/tmp").unwrap();
        let outside = parent.path().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "original").unwrap();
        let absolute_path = outside.join("file").display().to_string();
        let cases = [
            (false, vec![(Regular, "../outside/file", "")]),
            (false, vec![(Regular, &absolute_path, "")]),
            (false, vec![(Symlink, "link", "../outside"), (Regular, "link/file", "")]),
            (false, vec![(Symlink, "link", "../outside"), (Directory, "link/new", "")]),
            (false, vec![(Symlink, "link", "../outside"), (Directory, "link", "")]),
            (false, vec![(Link, "link", "../outside/file")]),
            (false, vec![(Link, "link", &absolute_path)]),
            // The file replaces the link.
            (true, vec![(Symlink, "link", "../outside/file"), (Regular, "link", "")]),
        ];
        for (index, (is_accepted, entries)) in cases.into_iter().enumerate() {
            let mut builder = Builder::new(Vec::new());
            for &(entry_type, path, target) in &entries {
                let mut header = Header::new_gnu();
                header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
                header.set_link_name_literal(target).unwrap();
                header.set_entry_type(entry_type);
                header.set_size(0);
                header.set_cksum();
                builder.append(&header, io::empty()).unwrap();
            }
            let result = unpack_archive(&builder.into_inner().unwrap(), &parent.path().join(index.to_string()));
            assert_eq!(result.is_ok(), is_accepted, "{entries:?}: {result:?}");
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
            assert_eq!(fs::read(outside.join("file")).unwrap(), b"original", "{entries:?}");
        }
    }
}
