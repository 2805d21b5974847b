//! Shortens long text to its head and tail.

use std::borrow::Cow;

/// The marker is these two texts around the omitted byte count. Journals store it, and it enters request digests.
const MARKER_PREFIX: &str = "[... ";
const MARKER_SUFFIX: &str = " bytes left out ...]";

/// Truncates `text` to at most `max_bytes`: a quarter from the start, the rest from the end, and a marker with the
/// omitted byte count.
pub fn truncate_middle(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes { text.into() } else { join_head_and_tail(text, text, text.len(), max_bytes).into() }
}

/// Like [`truncate_middle`], for a text of `total_bytes` of which only `start` and `end` are available.
pub fn join_head_and_tail(start: &str, end: &str, total_bytes: usize, max_bytes: usize) -> String {
    let note = |bytes: usize| format!("{MARKER_PREFIX}{bytes}{MARKER_SUFFIX}\n");
    let Some(available_bytes) =
        max_bytes.checked_sub(note(total_bytes).len() + 1).filter(|&available_bytes| available_bytes > 0)
    else {
        return take_tail(end, max_bytes).to_owned();
    };
    let head = take_head(start, available_bytes / 4);
    let tail = take_tail(end, available_bytes - head.len());
    let line_end = if head.is_empty() || head.ends_with('\n') { "" } else { "\n" };
    format!("{head}{line_end}{}{tail}", note(total_bytes.saturating_sub(head.len() + tail.len())))
}

/// Returns the text after the last marker of [`truncate_middle`], or `None` if `text` was not truncated.
pub fn find_truncated_tail(text: &str) -> Option<&str> {
    text.rmatch_indices(MARKER_SUFFIX).find_map(|(index, suffix)| {
        let line = text[..index].rsplit('\n').next()?;
        line.strip_prefix(MARKER_PREFIX)?.parse::<usize>().ok()?;
        Some(&text[index + suffix.len()..])
    })
}

// The head and the tail each drop at most half of `max_bytes` to end at a line boundary.
fn take_head(text: &str, max_bytes: usize) -> &str {
    let head = &text[..text.floor_char_boundary(max_bytes)];
    head.rfind('\n').filter(|&index| index >= head.len() / 2).map_or(head, |index| &head[..=index])
}

fn take_tail(text: &str, max_bytes: usize) -> &str {
    let (before, tail) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(max_bytes)));
    if before.ends_with('\n') {
        return tail;
    }
    tail.find('\n').filter(|&index| index < tail.len() / 2).map_or(tail, |index| &tail[index + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncates_at_line_boundaries_and_reports_omitted_bytes() {
        let text: String = (100..200).map(|number| format!("{number}\n")).collect();
        assert_eq!(truncate_middle(&text, 400), text);
        assert_eq!(truncate_middle(&text, 52), "100\n[... 380 bytes left out ...]\n196\n197\n198\n199\n");
        assert_eq!(find_truncated_tail(&truncate_middle(&text, 52)), Some("\n196\n197\n198\n199\n"));
        assert_eq!(find_truncated_tail(&text), None);
    }

    #[test]
    fn result_fits_every_limit_and_keeps_the_last_character() {
        for text in ["é€🙂".repeat(40) + "!", "é€\n\n🙂\n".repeat(40) + "!"] {
            for max_bytes in 0..text.len() {
                let truncated = truncate_middle(&text, max_bytes);
                assert!(truncated.len() <= max_bytes);
                assert!(max_bytes == 0 || truncated.ends_with('!'), "{max_bytes}: {truncated}");
            }
        }
    }
}
