//! Renders what the twins of a fork share. Most of a long history is collapsed, so that their columns stay in view.

use forkcast_analysis::format_count;
use forkcast_journal::{Fork, Step};
use forkcast_report::truncate_line;
use maud::{Html, html};

use crate::view::{components::*, dialogue};

const MAX_STEPS: usize = 30;
const EXPANDED_STEP_COUNT: usize = 3;
const EXPANDED_FIELD_COUNT: usize = 3;
const MAX_EXCERPT_CHARS: usize = 90;

pub fn render_shared_history(fork: &Fork, source: &TextSource) -> Html {
    html! {
        .shared {
            h4 { @if fork.conversation.is_some() || !fork.steps.is_empty() { "Shared history" } @else { "Shared input" } }
            @if let Some(prefix) = &fork.conversation { (dialogue::render_shared_messages(prefix, source)) }
            (render_fields(fork, source))
            (render_steps(&fork.steps, source))
            @if !fork.steps.is_empty() {
                p.fork-point { span.badge.mark { "fork" } " The twins start just before " b { (fork.id) } "." }
            }
        }
    }
}

fn render_fields(fork: &Fork, source: &TextSource) -> Html {
    let render_field = |name: &str, value: &str| html! { dt { (name) } dd { (source.render_text(value)) } };
    let collapsed_count = fork.params.len().saturating_sub(EXPANDED_FIELD_COUNT);
    html! {
        @if !fork.params.is_empty() || fork.expected.is_some() { dl.fields {
            @for (name, value) in fork.params.iter().take(EXPANDED_FIELD_COUNT) { (render_field(name, value)) }
            @if let Some(expected) = &fork.expected { (render_field("expected", expected)) }
        } }
        @if collapsed_count > 0 { details.aside {
            summary { (format_count(collapsed_count as u64, "more field")) }
            dl.fields { @for (name, value) in fork.params.iter().skip(EXPANDED_FIELD_COUNT) { (render_field(name, value)) } }
        } }
    }
}

fn render_steps(steps: &[Step], source: &TextSource) -> Html {
    let outputs = Vec::from_iter(steps.iter().filter_map(|step| Some((&step.node, step.output.as_ref()?.get_text()))));
    let first_shown = outputs.len().saturating_sub(MAX_STEPS);
    let first_expanded = outputs.len().saturating_sub(EXPANDED_STEP_COUNT);
    let render_range = |indices: std::ops::Range<usize>| {
        html! { @for (node, output) in &outputs[indices] { details.aside {
            summary { b { (node) } " " (truncate_line(output, MAX_EXCERPT_CHARS)) }
            (source.render_text(output))
        } } }
    };
    html! {
        @if first_expanded > 0 { details.aside {
            summary { (format_count(first_expanded as u64, "earlier step")) }
            (render_omitted_count(first_shown, "step"))
            (render_range(first_shown..first_expanded))
        } }
        (render_range(first_expanded..outputs.len()))
    }
}
