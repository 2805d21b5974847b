//! Removes the byte order mark that Windows programs write at the start of UTF-8 text.

/// Returns `text` without its leading byte order marks (U+FEFF).
pub fn strip_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strips_only_leading_marks() {
        assert_eq!(strip_bom("\u{feff}a\u{feff}"), "a\u{feff}");
        assert_eq!(strip_bom("a"), "a");
    }
}
