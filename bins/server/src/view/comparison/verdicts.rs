//! Renders each twin's verdict on the primary score, with its caveats.

use forkcast_analysis::Comparison;
use forkcast_report::{TwinBreakdown, format_run_errors};
use maud::{Html, html};

use crate::view::{ViewContext, components::*};

pub const MAX_VERDICTS: usize = 12;

pub fn render_verdicts(context: ViewContext) -> Html {
    let result = context.result;
    let mut rows = if result.dry_run { Vec::new() } else { forkcast_report::rank_verdicts(&result.comparison) };
    let omitted_count = rows.len().saturating_sub(MAX_VERDICTS);
    rows.truncate(MAX_VERDICTS);
    let other_twins = result.breakdown.iter().filter(|twin| rows.iter().all(|row| *row.twin != *twin.twin));
    let run_errors = format_run_errors(result);
    html! {
        section.close #verdict {
            @if rows.is_empty() {
                @let title = if result.agreement.is_some() { "Agreement with the known labels" } else { "No verdict" };
                (render_empty_state(title, render_code_spans(&result.verdicts.join(" "))))
            } @else {
                .card { @for row in &rows { (render_verdict(context, row)) } }
                (render_omitted_count(omitted_count, "more verdict"))
            }
            @for files in other_twins.filter_map(TwinBreakdown::describe_changed_files).take(MAX_VERDICTS) {
                p.omitted { (files) }
            }
            @if !run_errors.is_empty() { .run-errors { (render_notice(&run_errors.join("\n"))) } }
        }
    }
}

fn render_verdict(context: ViewContext, row: &Comparison) -> Html {
    let breakdown = context.result.breakdown.iter().find(|twin| *twin.twin == *row.twin);
    html! {
        .verdict {
            div {
                h2 { (row.format_claim()) "." }
                p { (render_code_spans(&row.describe_evidence())) }
                (render_caveats(&row.caveats))
                @if let Some(files) = breakdown.and_then(TwinBreakdown::describe_changed_files) { p { (files) } }
            }
            (render_badge(row.verdict))
        }
    }
}
