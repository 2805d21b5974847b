//! Reads a git index file, which saves starting `git ls-files` and `git write-tree` for most snapshots.
//!
//! It accepts only versions 2 and 3 with SHA-1 ids and optional extensions; see `gitformat-index(5)`. For any other
//! file, such as a split or sparse index, the caller runs git.

use std::path::Path;

use super::regular_file::read_regular_file;

const MAX_INDEX_BYTES: u64 = 64 << 20;
const OBJECT_ID_BYTES: usize = 20;
/// An entry starts with ten 32-bit fields of metadata and an object id.
const FLAGS_OFFSET: usize = 40 + OBJECT_ID_BYTES;
const EXTENDED_FLAG: u16 = 0x4000;
const PATH_LENGTH_MASK: u16 = 0x0FFF;
const ENTRY_ALIGNMENT: usize = 8;

/// The parts of an index that a snapshot needs.
pub struct GitIndex {
    /// As `git ls-files -z` prints them.
    pub paths: Vec<u8>,
    /// What `git write-tree` would print, if no entry has changed since it last ran.
    pub tree: Option<String>,
}

impl GitIndex {
    /// Returns `None` if the file is missing, malformed or in an unsupported format.
    pub fn read_file(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(|metadata| metadata.len() <= MAX_INDEX_BYTES)?;
        Self::parse_bytes(&read_regular_file(path).ok()?)
    }

    fn parse_bytes(bytes: &[u8]) -> Option<Self> {
        let (content, _checksum) = bytes.split_last_chunk::<OBJECT_ID_BYTES>()?;
        let mut rest = content.strip_prefix(b"DIRC")?;
        take_u32(&mut rest).filter(|version| matches!(version, 2 | 3))?;
        let mut index = Self { paths: Vec::new(), tree: None };
        for _ in 0..take_u32(&mut rest)? {
            let flags = u16::from_be_bytes(*rest.get(FLAGS_OFFSET..)?.first_chunk()?);
            let path_start = FLAGS_OFFSET + if flags & EXTENDED_FLAG == 0 { 2 } else { 4 };
            let path_end = path_start + usize::from(flags & PATH_LENGTH_MASK);
            let entry = rest.split_off(..(path_end + 1).next_multiple_of(ENTRY_ALIGNMENT))?;
            if entry[path_end] != 0 || path_end == path_start || entry[path_start..path_end].contains(&0) {
                return None;
            }
            index.paths.extend_from_slice(&entry[path_start..=path_end]);
        }
        while !rest.is_empty() {
            // An extension that changes the meaning of the entries has a lower-case signature.
            let signature = rest.split_off(..4).filter(|signature| signature[0].is_ascii_uppercase())?;
            let size_bytes = take_u32(&mut rest)? as usize;
            let extension = rest.split_off(..size_bytes)?;
            if signature == b"TREE" {
                index.tree = parse_root_tree(extension);
            }
        }
        Some(index)
    }
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

/// The extension starts with the root's `\0ENTRY_COUNT SUBTREE_COUNT\nID`. An outdated tree has an entry count of -1.
fn parse_root_tree(extension: &[u8]) -> Option<String> {
    let record = extension.strip_prefix(b"\0").filter(|record| !record.starts_with(b"-"))?;
    let id_start = record.iter().position(|&byte| byte == b'\n')? + 1;
    let id = record.get(id_start..id_start + OBJECT_ID_BYTES)?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::{super::git::GitCommand, *};

    fn run_git(repository: &TempDir, arguments: &str) -> Vec<u8> {
        GitCommand::new(repository.path()).run_process(&arguments.split(' ').collect::<Vec<_>>(), &[]).unwrap()
    }

    fn read_index(repository: &TempDir) -> Option<GitIndex> {
        GitIndex::read_file(&repository.path().join(".git/index"))
    }

    /// The lengths of its paths cover every amount of padding.
    fn create_repository(object_format: &str) -> TempDir {
        let repository = TempDir::new().unwrap();
        run_git(&repository, &format!("init -q --object-format={object_format}"));
        fs::create_dir(repository.path().join("é\n")).unwrap();
        for length in 1..=ENTRY_ALIGNMENT {
            fs::write(repository.path().join("é\n").join("x".repeat(length)), "old").unwrap();
        }
        run_git(&repository, "add -A");
        repository
    }

    #[test]
    fn paths_equal_those_that_git_lists() {
        let repository = create_repository("sha1");
        assert_eq!(read_index(&repository).unwrap().paths, run_git(&repository, "ls-files -z"));
        // An extended flag makes it version 3.
        fs::write(repository.path().join("new"), "").unwrap();
        run_git(&repository, "add --intent-to-add new");
        assert_eq!(read_index(&repository).unwrap().paths, run_git(&repository, "ls-files -z"));
    }

    #[test]
    fn tree_is_known_until_an_entry_changes() {
        let repository = create_repository("sha1");
        assert_eq!(read_index(&repository).unwrap().tree, None);
        let expected = String::from_utf8(run_git(&repository, "write-tree")).unwrap();
        assert_eq!(read_index(&repository).unwrap().tree.unwrap(), expected.trim());
        fs::write(repository.path().join("é\n/x"), "changed").unwrap();
        run_git(&repository, "add -A");
        assert_eq!(read_index(&repository).unwrap().tree, None);
    }

    #[test]
    fn other_formats_are_rejected() {
        assert!(read_index(&create_repository("sha256")).is_none());
        for arguments in ["update-index --index-version 4", "update-index --split-index"] {
            let repository = create_repository("sha1");
            run_git(&repository, arguments);
            assert!(read_index(&repository).is_none(), "{arguments}");
        }
    }

    #[test]
    fn a_truncated_index_is_rejected() {
        let bytes = fs::read(create_repository("sha1").path().join(".git/index")).unwrap();
        for length in 0..bytes.len() {
            assert!(GitIndex::parse_bytes(&bytes[..length]).is_none(), "{length}");
        }
    }
}
