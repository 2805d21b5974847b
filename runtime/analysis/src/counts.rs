//! Counts and lists, formatted for messages.

/// Formats `number` with `noun`, pluralized: `1 case`, `1,200 cases`.
pub fn format_count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_thousands(number), if number == 1 { "" } else { "s" })
}

/// Formats `number` with thousands separators: `1,200`.
pub fn format_thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_thousands(number / 1000), number % 1000),
    }
}

/// `a.py, b.py and 3 more`: at most `max_count` of `paths`, on one line, with control characters escaped.
pub fn list_paths(paths: impl ExactSizeIterator<Item = impl AsRef<str>>, max_count: usize) -> String {
    let omitted_count = paths.len().saturating_sub(max_count);
    let mut list = String::new();
    for (index, path) in paths.take(max_count).enumerate() {
        if index > 0 {
            list.push_str(", ");
        }
        for character in path.as_ref().chars() {
            match character.is_control() {
                true => list.extend(character.escape_default()),
                false => list.push(character),
            }
        }
    }
    if omitted_count > 0 { format!("{list} and {} more", format_thousands(omitted_count as u64)) } else { list }
}

#[cfg(test)]
mod tests {
    #[test]
    fn formats_counts_with_thousands_separators() {
        assert_eq!(
            [1, 999, 1_002_030].map(|n| super::format_count(n, "case")),
            ["1 case", "999 cases", "1,002,030 cases"]
        );
    }
}
