//! Renders the changes that a twin made to its workspace.

use forkcast_analysis::format_count;
use forkcast_journal::Fork;
use forkcast_report::RunResult;
use forkcast_services::collect_secrets;
use forkcast_tools::SnapshotStore;
use maud::{Html, html};
use tokio::{runtime::Handle, task::block_in_place};

use super::{RenderResult, ViewContext, components::*};

/// A longer diff shows half as many lines from each end.
const MAX_LINES: usize = 400;
const MAX_LINE_BYTES: usize = 500;

/// Renders the diff of `run`, with a link to the whole if it is truncated.
pub fn render_workspace_diff(context: ViewContext, run: &RunResult, fork: &Fork) -> RenderResult {
    let whole_diff_url = context.build_run_url(run.id).map(|url| format!("{url}/changes"));
    render_diff(context, run, fork, |lines| {
        let omitted_count = lines.len().saturating_sub(MAX_LINES);
        let (head, rest) = lines.split_at(if omitted_count > 0 { MAX_LINES / 2 } else { lines.len() });
        let has_long_line = lines.iter().any(|line| line.len() > MAX_LINE_BYTES);
        html! { details.aside.code open {
            summary { "Its changes to the files" }
            (render_lines(head, MAX_LINE_BYTES))
            @if omitted_count > 0 {
                (render_gap(&format_count(omitted_count as u64, "line"), whole_diff_url.as_deref()))
                (render_lines(&rest[omitted_count..], MAX_LINE_BYTES))
            } @else if let Some(url) = whole_diff_url.as_ref().filter(|_| has_long_line) {
                p.omitted { "Long lines are cut. " a href=(url) { "Show all" } }
            }
        } }
    })
}

/// Renders the diff of `run`, whatever its length.
pub fn render_whole_diff(context: ViewContext, run: &RunResult) -> RenderResult {
    render_diff(context, run, &context.job.read_fork(run.id)?, |lines| render_lines(lines, usize::MAX))
}

/// Passes the lines of the diff of `run` to `render`, or renders nothing if it changed no file. The standalone report is
/// meant for sharing, so it gets only a diffstat: file contents may hold keys of any format.
fn render_diff(
    context: ViewContext,
    run: &RunResult,
    fork: &Fork,
    render: impl FnOnce(&[&str]) -> Html,
) -> RenderResult {
    let Some(before) = &fork.workspace else { return Ok(html! {}) };
    let Some(after) = context.job.read_last_tree(run.id)?.filter(|after| after != before) else { return Ok(html! {}) };
    let store = SnapshotStore::new(context.job.dir.get_store_path());
    let diff_future = async {
        if context.job_url.is_some() {
            store.diff_trees(before, &after).await
        } else {
            store.compute_diff_stat(before, &after).await
        }
    };
    Ok(match block_in_place(|| Handle::current().block_on(diff_future)) {
        // Redact first: after truncation and markup, the page-level redaction might no longer match a secret.
        Ok(diff) => render(&list_diff_lines(&collect_secrets(&context.job.spec).redact_shared_text(&diff))),
        Err(error) => render_notice(&format!("Its changes to the files cannot be read: {error}")),
    })
}

/// Returns the lines of `diff` without the headers that only repeat a file's `diff --git` line. Inside a hunk, `--- `
/// and `+++ ` begin a deleted `-- ` and an added `++ `.
fn list_diff_lines(diff: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut is_in_hunk = false;
    for line in diff.lines() {
        is_in_hunk = line.starts_with("@@ ") || (is_in_hunk && !line.starts_with("diff --git "));
        if is_in_hunk || !["index ", "--- ", "+++ "].iter().any(|prefix| line.starts_with(prefix)) {
            lines.push(line);
        }
    }
    lines
}

fn render_lines(lines: &[&str], max_line_bytes: usize) -> Html {
    html! { .text { @for line in lines {
        @let truncated = &line[..line.floor_char_boundary(max_line_bytes)];
        @if let Some(paths) = truncated.strip_prefix("diff --git ") { b { (paths) } }
        @else if line.starts_with('+') { ins { (truncated) } }
        @else if line.starts_with('-') { del { (truncated) } }
        @else { (truncated) }
        @if truncated.len() < line.len() { "…" }
        "\n"
    } } }
}
