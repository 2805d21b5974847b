//! Directory names for nodes and twins.

/// Names that a stage's directory must not have.
const RESERVED_NAMES: [&str; 7] = ["snapshots", "inbox", "lock", "store", "twins", "artifacts", "stream"];
const MAX_DIRECTORY_NAME_BYTES: usize = 120;

/// Converts a node's or twin's `name` to one path component that collides with no other name and none of the job's own
/// files.
pub fn to_directory_name(name: &str) -> String {
    let is_safe = |character: char| character.is_alphanumeric() || matches!(character, '_' | '-');
    if !name.is_empty()
        && name.len() <= MAX_DIRECTORY_NAME_BYTES
        && name.chars().all(is_safe)
        && !RESERVED_NAMES.contains(&name)
    {
        return name.into();
    }
    let prefix = &name[..name.floor_char_boundary(MAX_DIRECTORY_NAME_BYTES)];
    format!("{}~{:08x}", prefix.replace(|character| !is_safe(character), "_"), crc32fast::hash(name.as_bytes()))
}
