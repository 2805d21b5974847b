//! Renders conversations.

use std::ops::Range;

use forkcast_analysis::format_count;
use forkcast_core::Message;
use forkcast_journal::{Continuation, ConversationPrefix};
use forkcast_transcript::ConversationEntry;
use maud::{Html, html};

use super::components::*;

/// How many messages before the fork point are expanded. Earlier ones are collapsed.
const EXPANDED_MESSAGE_COUNT: usize = 2;
const MAX_MESSAGES: usize = 60;

pub fn render_shared_messages(prefix: &ConversationPrefix, source: &TextSource) -> Html {
    let (messages, cut) = (&prefix.source.messages, &prefix.cut);
    let first_shown = cut.end.saturating_sub(MAX_MESSAGES);
    let first_expanded = cut.end.saturating_sub(EXPANDED_MESSAGE_COUNT);
    let shown_end = messages.len().min(cut.end + MAX_MESSAGES);
    let render_range = |indices: Range<usize>| {
        html! { @for index in indices {
            (render_message(&messages[index], (index == cut.catalyst).then_some(&*cut.reason), source))
        } }
    };
    let is_catalyst_after_cut = (cut.end..messages.len()).contains(&cut.catalyst);
    html! {
        .dialogue {
            @if first_expanded > 0 { details.aside {
                summary { (format_count(first_expanded as u64, "earlier message")) }
                .dialogue { (render_omitted_count(first_shown, "message")) (render_range(first_shown..first_expanded)) }
            } }
            (render_range(first_expanded..cut.end))
            @if is_catalyst_after_cut {
                h4 { "Later in the original, unseen by the twins" }
                (render_range(cut.catalyst..cut.catalyst + 1))
            }
            @if shown_end > cut.end { details.aside {
                summary { "How the original went on, unseen by the twins" }
                .dialogue {
                    (render_range(cut.end..shown_end))
                    (render_omitted_count(messages.len() - shown_end, "more message"))
                }
            } }
        }
    }
}

pub fn render_continuation(continuation: &Continuation, source: &TextSource) -> Html {
    html! {
        .dialogue { @for entry in continuation.messages.iter().take(MAX_MESSAGES) { (render_message(entry, None, source)) } }
        (render_omitted_count(continuation.messages.len().saturating_sub(MAX_MESSAGES), "more message"))
        @if continuation.invented_results > 0 {
            p.omitted { "A model made up " (format_count(continuation.invented_results.into(), "tool result")) "." }
        }
    }
}

fn render_message(entry: &ConversationEntry, catalyst: Option<&str>, source: &TextSource) -> Html {
    let content = entry.message.get_text();
    html! {
        @if let Message::Tool(result) = &entry.message {
            details.aside.code { summary { "Result of " (result.name) } (source.render_text(content)) }
        } @else {
            .message.user[entry.is_from_user()].catalyst[catalyst.is_some()] {
                .speaker {
                    b { @if entry.is_from_user() { "User" } @else { "Bot" } }
                    @if let Some(reason) = catalyst {
                        span.badge.mark { "catalyst" }
                        @if entry.touchpoint.is_none() { span.touchpoint { (reason) } }
                    }
                    @if let Some(touchpoint) = &entry.touchpoint { span.touchpoint { (touchpoint) } }
                }
                @if !content.is_empty() { (source.render_text(content)) }
                @for call in entry.get_tool_calls() {
                    details.aside.code { summary { "Calls " (call.name) } (source.render_text(&call.arguments)) }
                }
            }
        }
    }
}
