//! Replaces a file by writing a temporary file and renaming it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

const PRIVATE_FILE_MODE: u32 = 0o600;

/// The kind of failure after which [`write_atomically`] guarantees either the old or the new contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives a crash of the process. Nothing is synced to the disk.
    ProcessCrash,
    /// Also survives a power loss. Syncs the file and its directory.
    PowerLoss,
}

/// Atomically replaces the file at `path` with `bytes`, in a file of mode 0600.
///
/// The temporary file is `path` with the extension `new`. The name is fixed so that a crash leaves at most one such
/// file, which the job inventory recognizes and the next write replaces. So `path` must have one writer at a time.
pub fn write_atomically(path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()> {
    let temporary_path = path.with_extension("new");
    let mut file = create_temporary_file(&temporary_path)?;
    let mut write_and_rename = || {
        file.write_all(bytes)?;
        if durability == Durability::PowerLoss {
            file.sync_all()?;
        }
        fs::rename(&temporary_path, path)
    };
    if let Err(error) = write_and_rename() {
        fs::remove_file(&temporary_path).ok();
        return Err(error);
    }
    if durability == Durability::PowerLoss {
        let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty());
        File::open(directory.unwrap_or(Path::new(".")))?.sync_all()?;
    }
    Ok(())
}

/// Creates `path` exclusively. An existing entry is removed first, so that a symbolic link is never followed.
fn create_temporary_file(path: &Path) -> io::Result<File> {
    let create = || File::options().write(true).create_new(true).mode(PRIVATE_FILE_MODE).open(path);
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::remove_file(path)?;
            create()
        }
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn replaces_the_contents_with_a_private_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state.json");
        for (contents, durability) in [("first", Durability::ProcessCrash), ("2", Durability::PowerLoss)] {
            write_atomically(&path, contents.as_bytes(), durability).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), contents);
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
            assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn does_not_follow_a_symbolic_link_at_the_temporary_path() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("target");
        fs::write(&target, "unchanged").unwrap();
        symlink(&target, directory.path().join("state.new")).unwrap();
        let path = directory.path().join("state.json");
        write_atomically(&path, b"state", Durability::ProcessCrash).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "state");
        assert_eq!(fs::read_to_string(target).unwrap(), "unchanged");
    }

    #[test]
    fn failed_rename_removes_the_temporary_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        fs::create_dir(&path).unwrap();
        let error = write_atomically(&path, b"state", Durability::ProcessCrash).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::IsADirectory);
        assert!(!path.with_extension("new").exists());
    }
}
