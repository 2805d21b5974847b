//! Renders the difference between two texts, word by word.

use std::time::Duration;

use forkcast_report::redact_output;
use maud::{Html, html};
use similar::{ChangeTag, TextDiff};

/// After this timeout the diff is coarser but still correct.
const DIFF_TIMEOUT: Duration = Duration::from_millis(5);

/// One replacement, and the unchanged text that follows it.
#[derive(Default)]
struct DiffSegment {
    deleted: String,
    inserted: String,
    unchanged: String,
}

pub fn render_word_diff(before: &str, after: &str) -> Html {
    // Redact first: markup inside a credential would hide it from the page-level redaction.
    let segments = compute_segments(&redact_output(before), &redact_output(after));
    html! {
        .text dir="auto" { @for DiffSegment { deleted, inserted, unchanged } in &segments {
            @if !deleted.is_empty() { del { (deleted) } }
            @if deleted.ends_with(is_visible) && inserted.starts_with(is_visible) { " " }
            @if !inserted.is_empty() { ins { (inserted) } }
            (unchanged)
        } }
    }
}

fn is_visible(character: char) -> bool {
    !character.is_whitespace()
}

/// Changes that only spaces separate are merged, so that a replaced phrase does not alternate between old and new words.
fn compute_segments(before: &str, after: &str) -> Vec<DiffSegment> {
    let mut segments = Vec::new();
    let mut segment = DiffSegment::default();
    for change in TextDiff::configure().timeout(DIFF_TIMEOUT).diff_words(before, after).iter_all_changes() {
        if change.tag() != ChangeTag::Equal {
            if segment.unchanged.contains(|character| character != ' ') {
                segments.push(std::mem::take(&mut segment));
            }
            let spaces = std::mem::take(&mut segment.unchanged);
            segment.deleted.push_str(&spaces);
            segment.inserted.push_str(&spaces);
        }
        match change.tag() {
            ChangeTag::Equal => segment.unchanged.push_str(change.value()),
            ChangeTag::Delete => segment.deleted.push_str(change.value()),
            ChangeTag::Insert => segment.inserted.push_str(change.value()),
        }
    }
    segments.push(segment);
    segments
}
