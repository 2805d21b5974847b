//! Renders text: that of models and users verbatim, and forkcast's own messages with their code spans.

use forkcast_analysis::format_count;
use forkcast_core::truncate_middle;
use forkcast_journal::RunId;
use forkcast_report::redact_output;
use forkcast_transcript::compute_fingerprint;
use maud::{Html, html};

use crate::view::ViewContext;

/// Of a longer text, only the head and the tail are shown.
pub const MAX_TEXT_BYTES: usize = 20_000;
/// The tail gets the rest, because a command's output ends with its failures.
const HEAD_BYTES: usize = 4_000;

/// The run whose records hold a page's texts, so that a truncated text can link to the whole.
pub struct TextSource {
    /// `None` in the standalone report.
    run_url: Option<String>,
    line_end: usize,
}

impl TextSource {
    /// The source of the texts in the fork and the result of `run`.
    pub fn new(context: ViewContext, run: RunId) -> Self {
        Self { run_url: context.build_run_url(run), line_end: 0 }
    }

    /// Adds the texts in the page of the run's journal lines that ends at index `line_end`.
    pub fn with_line_end(self, line_end: usize) -> Self {
        Self { line_end, ..self }
    }

    /// Like [`render_text`], with a link to the whole of `text`, which must be a string value in the source's records.
    pub fn render_text(&self, text: &str) -> Html {
        let run_url = self.run_url.as_ref().filter(|_| text.len() > MAX_TEXT_BYTES);
        let url = run_url.map(|url| format!("{url}/texts/{}?line_end={}", compute_fingerprint(text), self.line_end));
        render_head_and_tail(text, url.as_deref())
    }
}

/// Renders `text` verbatim, or its head and its tail if it is longer than `MAX_TEXT_BYTES`.
pub fn render_text(text: &str) -> Html {
    render_head_and_tail(text, None)
}

/// Renders `text` verbatim, whatever its length.
pub fn render_whole_text(text: &str) -> Html {
    html! { .text dir="auto" { (text.trim_end()) } }
}

fn render_head_and_tail(text: &str, whole_text_url: Option<&str>) -> Html {
    if text.len() <= MAX_TEXT_BYTES {
        return render_whole_text(text);
    }
    // Redact first: a credential that is cut in two might no longer match.
    let text = redact_output(text);
    if text.len() <= MAX_TEXT_BYTES {
        return render_whole_text(&text);
    }
    let head_end = text.floor_char_boundary(HEAD_BYTES);
    let tail_start = text.ceil_char_boundary(text.len() - (MAX_TEXT_BYTES - HEAD_BYTES));
    let omitted_count = text[head_end..tail_start].chars().count();
    html! {
        .text.head dir="auto" { (text[..head_end]) }
        (render_gap(&format_count(omitted_count as u64, "character"), whole_text_url))
        .text.tail dir="auto" { span { (text[tail_start..].trim_end()) } }
    }
}

/// Renders the note between a head and a tail. `amount` says how much is omitted.
pub fn render_gap(amount: &str, whole_text_url: Option<&str>) -> Html {
    html! { p.omitted.gap {
        "Not shown: " (amount) " in the middle."
        @if let Some(url) = whole_text_url { " " a href=(url) { "Show all" } }
    } }
}

/// Renders one of forkcast's own messages inline, with backtick-quoted spans as `<code>`.
pub fn render_code_spans(message: &str) -> Html {
    html! { @for line in message.split_inclusive('\n') {
        @if line.matches('`').count() % 2 == 1 { (line) } @else {
            @for (index, segment) in line.split('`').enumerate() {
                @if index % 2 == 1 { code { (segment) } } @else { (segment) }
            }
        }
    } }
}

/// Renders one of forkcast's own messages as a block.
pub fn render_notice(message: &str) -> Html {
    html! { .notice.text { (render_code_spans(&truncate_middle(&redact_output(message), MAX_TEXT_BYTES))) } }
}
