//! HTML components shared by all pages. `text` renders texts and messages.

mod text;

use std::fmt::Display;

use forkcast_analysis::{Caveat, format_count, format_thousands};
use forkcast_core::{Caps, truncate_middle};
use forkcast_journal::{JobStatus, StopReason};
use forkcast_report::{RunResult, format_cost, redact_output};
use jiff::Timestamp;
use maud::{DOCTYPE, Html, html};
pub use text::*;

/// Charts show this many twins, each in a colour of its own.
pub const MAX_TWINS: usize = 8;
const MAX_ID_BYTES: usize = 300;

pub fn render_document(title: &str, head: Html, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · forkcast" }
                (head)
            }
            body { (body) }
        }
    };
    page.into_string()
}

pub fn render_logo() -> Html {
    html! {
        svg.logo viewBox="0 0 24 24" aria-hidden="true" {
            path d="M2 12h6c5 0 4-7 10-7M8 12c5 0 4 7 10 7" {}
            circle cx="19" cy="5" r="2.5" {}
            circle cx="19" cy="19" r="2.5" {}
        }
        "forkcast"
    }
}

pub fn get_twin_class(twin: usize) -> String {
    format!("twin{}", twin % MAX_TWINS)
}

pub fn render_twin_name(name: &str, colour: &str) -> Html {
    html! { span.twin.(colour) { (name) } }
}

/// Renders a status, stop reason or verdict as a badge whose CSS class is derived from `word`.
pub fn render_badge(word: impl Display) -> Html {
    let word = word.to_string();
    html! { span.badge.(word.replace(' ', "_")) { (humanize_identifier(word)) } }
}

/// Renders the stop reason of `run`, or its status if that is more informative (failed or still running).
pub fn render_run_badge(run: &RunResult) -> Html {
    match run.stop {
        Some(
            stop
            @ (StopReason::BudgetExhausted | StopReason::Error | StopReason::BotError | StopReason::SimulatorError),
        ) => render_badge(stop),
        Some(stop) if run.status == JobStatus::Success => render_badge(stop),
        _ => render_badge(run.status),
    }
}

pub fn humanize_identifier(identifier: impl Display) -> String {
    identifier.to_string().replace('_', " ")
}

pub fn render_section(id: &str, title: &str, lead: &str, body: Html) -> Html {
    html! {
        section id=(id) {
            h2 { (title) }
            @if !lead.is_empty() { p.lead { (render_code_spans(lead)) } }
            (body)
        }
    }
}

pub fn render_empty_state(title: &str, advice: Html) -> Html {
    html! { .empty { h3 { (title) } p { (advice) } } }
}

/// Renders a case's or a run's id. Generated ids often differ only at the end, so a long one wraps.
pub fn render_id(id: &str) -> Html {
    html! { span.id { (truncate_middle(&redact_output(id), MAX_ID_BYTES)) } }
}

/// Renders what limits a verdict, or nothing if there are no `caveats`.
pub fn render_caveats<'a>(caveats: impl IntoIterator<Item = &'a Caveat>) -> Html {
    html! { @for caveat in caveats {
        p.caveat { span.badge.mark { "caveat" } " " (render_code_spans(&caveat.message)) }
    } }
}

/// Renders a note that `number` items are not shown, or nothing if `number` is 0.
pub fn render_omitted_count(number: usize, noun: &str) -> Html {
    html! { @if number > 0 { p.omitted { "Not shown: " (format_count(number as u64, noun)) "." } } }
}

pub fn format_percent(fraction: f64) -> String {
    format!("{:.2}%", fraction.clamp(0.0, 1.0) * 100.0)
}

pub fn render_timestamp(at_ms: u64) -> Html {
    let at = Timestamp::from_millisecond(at_ms as i64).unwrap_or_default();
    html! { time datetime=(at) { (at.strftime("%-d %b %Y, %H:%M UTC")) } }
}

pub fn render_bar(fraction: f64) -> Html {
    html! { svg.bar aria-hidden="true" { rect width=(format_percent(fraction)) height="100%" {} } }
}

/// Renders known spending against the cap closest to exhaustion, followed by the amount in doubt.
pub fn render_spending(spending: &forkcast_report::SpendingReport, caps: Caps) -> Html {
    let usage = &spending.known;
    let in_doubt = html! {
        @if let Some(amount) = forkcast_report::describe_in_doubt(&spending.in_doubt) { small { (amount) " in doubt" } }
    };
    let cost_usage = usage
        .cost_usd
        .zip(caps.cost_usd)
        .map(|(paid, cap)| (paid / cap.max(f64::MIN_POSITIVE), format_cost(Some(paid)), format_cost(Some(cap))));
    let format_count_cap = |used: u64, cap: Option<u64>, noun| {
        cap.map(|cap| (used as f64 / cap.max(1) as f64, format_thousands(used), format_count(cap, noun)))
    };
    let others =
        [format_count_cap(usage.total_tokens, caps.tokens, "token"), format_count_cap(usage.turns, caps.turns, "turn")];
    // Prefer the cost cap: another cap is considered only once it is more than half used.
    let others = others.into_iter().flatten().filter(|(fraction, ..)| cost_usage.is_none() || *fraction > 0.5);
    let nearest = others.chain(cost_usage.clone()).max_by(|left, right| left.0.total_cmp(&right.0));
    let separate_cost = usage.cost_usd.filter(|_| nearest != cost_usage);
    html! {
        @match nearest {
            Some((fraction, used, cap)) => .spend.near[fraction > 0.9] {
                @if separate_cost.is_some() { b { (format_cost(separate_cost)) } " · " }
                b { (used) } small { " of " (cap) } (render_bar(fraction)) (in_doubt)
            },
            None => .spend { b { (format_cost(usage.cost_usd)) } (in_doubt) },
        }
    }
}
