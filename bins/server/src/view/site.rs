//! The layout shared by all served pages.

use std::ops::Range;

use forkcast_analysis::format_thousands;
use maud::{Html, html};

use super::{advice::adapt_advice, components::*};

/// How often a page polls the server for new content.
#[derive(Clone, Copy)]
pub enum RefreshRate {
    Never,
    Slow,
    Fast,
    /// For a page that stands in for a slower one.
    Immediate,
}

pub fn render_page(title: &str, refresh: RefreshRate, content: Html) -> String {
    let head = html! {
        link rel="icon" href="/assets/icon.svg";
        link rel="stylesheet" href="/assets/views.css";
        link rel="stylesheet" href="/assets/site.css";
        script type="module" src="/assets/site.js" {}
    };
    let refresh_ms = match refresh {
        RefreshRate::Never => None,
        RefreshRate::Slow => Some(2000),
        RefreshRate::Fast => Some(300),
        RefreshRate::Immediate => Some(1),
    };
    let body = html! {
        nav.top { .inner {
            a.brand href="/" { (render_logo()) }
            a href="/" { "Jobs" }
            a href="/cluster" { "Workers" }
            a href="/new" { "New run" }
        } }
        #alerts {
            p #offline role="status" hidden { "The server does not answer, so this page may be out of date." }
            #session {}
        }
        main data-refresh-ms=[refresh_ms] { (content) }
    };
    render_document(title, head, body)
}

pub fn render_title(eyebrow: &str, title: &str, controls: Html) -> Html {
    html! { header.heading { .title { div { p.eyebrow { (eyebrow) } h1 { (title) } } .controls { (controls) } } } }
}

/// Renders `message`, which the script also shows in a form whose request failed. Lines after the first quote the
/// user's input, and stay as they are.
pub fn render_error_page(message: &str) -> String {
    let (summary, details) = message.split_once('\n').unwrap_or((message, ""));
    let content = html! { section { .empty {
        h3 { "This page cannot be shown" }
        #error-message {
            (render_notice(&adapt_advice(summary)))
            @if !details.is_empty() { pre { (details) } }
        }
        a href="/" { "All jobs" }
    } } };
    render_page("Problem", RefreshRate::Never, content)
}

pub fn render_sign_in_page(has_invalid_token: bool) -> String {
    let content = html! {
        form.card.padded.form.sign-in action="/" {
            h2 { "This server needs its token" }
            p.lead { "Open the link that the server printed when it started, or enter the value of " code { "FORKCAST_TOKEN" } "." }
            label { "Token" input type="password" name="token" autocomplete="off" required autofocus; }
            .notice.fail #invalid-token role="alert" hidden[!has_invalid_token] { "That is not this server's token." }
            button.primary { "Open" }
        }
    };
    render_page("Token", RefreshRate::Never, content)
}

/// Returns the item range of `page` and links to the adjacent pages. `query` ends in `?` or `&`.
pub fn build_pagination(total: usize, page_size: usize, page: usize, query: &str) -> (Range<usize>, Html) {
    let last = total.saturating_sub(1) / page_size;
    let page = page.min(last);
    let page_range = page * page_size..total.min((page + 1) * page_size);
    let links = html! {
        @if last > 0 { nav.pager {
            span { (format_thousands(page_range.start as u64 + 1)) " to " (format_thousands(page_range.end as u64)) " of " (format_thousands(total as u64)) }
            @if page > 0 { a.button href={ (query) "page=" (page - 1) } { "Previous" } }
            @if page < last { a.button href={ (query) "page=" (page + 1) } { "Next" } }
        } }
    };
    (page_range, links)
}
