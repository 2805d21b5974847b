//! Segments of the keys under which effects are journaled.

pub const ROUND_KEY_PREFIX: &str = "round";

/// Returns the round of an effect, given its `key` relative to its node.
pub fn parse_round_index(key: &str) -> usize {
    key.split('/').find_map(|part| part.strip_prefix(ROUND_KEY_PREFIX)?.parse().ok()).unwrap_or(0)
}

/// Percent-encodes `%` and `/` in `name`, so that it is a single segment of an effect key.
pub fn escape_key_segment(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}
