//! Accelerator keys in edge labels, and the form in which labels are compared.

use forkcast_analysis::fold_text;

/// Splits `[Y] Yes`, `Y) Yes` and `Y - Yes` into the key and the rest.
pub(crate) fn split_accelerator(label: &str) -> (Option<&str>, &str) {
    let label = label.trim();
    let is_key = |key: &str, max_len: usize| {
        (1..=max_len).contains(&key.chars().count()) && key.chars().all(char::is_alphanumeric)
    };
    let split = match label.strip_prefix('[') {
        Some(rest) => rest.split_once(']').filter(|(key, _)| is_key(key, 3)),
        None => [")", " - "].iter().find_map(|separator| label.split_once(separator).filter(|(key, _)| is_key(key, 1))),
    };
    match split {
        Some((key, "")) => (Some(key), key),
        Some((key, rest)) => (Some(key), rest.trim_start()),
        None => (None, label),
    }
}

/// Returns `label` without its accelerator key, folded for comparison.
pub(crate) fn normalize_label(label: &str) -> String {
    fold_text(split_accelerator(label).1)
}
