//! Renders each twin's difference from its control as a forest plot, one for each score.

use std::collections::HashMap;

use forkcast_analysis::{Caveat, Comparison, ScoreDirection};
use forkcast_config::Score;
use forkcast_report::ScoreFormat;
use maud::{Html, html};

use super::{DisplayedTwin, verdicts::MAX_VERDICTS};
use crate::view::{ViewContext, chart, chart::Axis, components::*};

/// A twin's comparisons with its control. The first is on the primary score.
struct TwinComparisons<'a> {
    twin: &'a DisplayedTwin<'a>,
    rows: &'a [Comparison],
}

pub fn render_differences(context: ViewContext, twins: &[DisplayedTwin]) -> Html {
    let twins_by_name: HashMap<&str, &DisplayedTwin> = twins.iter().map(|twin| (&*twin.twin.name, twin)).collect();
    let comparisons: Vec<TwinComparisons> = (context.result.comparison.chunk_by(|_, next| !next.primary))
        .filter_map(|rows| Some(TwinComparisons { twin: twins_by_name.get(&*rows[0].twin)?, rows }))
        .collect();
    if comparisons.is_empty() {
        return html! {};
    }
    let body =
        html! { .card { @for score in &context.job.spec.twins.scores { (render_forest(score, &comparisons)) } } };
    let lead = "Each twin minus its control, case by case. The line is the 95% interval.";
    render_section("differences", "Differences", lead, body)
}

fn render_forest(score: &Score, comparisons: &[TwinComparisons]) -> Html {
    let rows = || comparisons.iter().filter_map(|twin| Some((twin, twin.find_row(score)?)));
    let axis = Axis::from_values(rows().flat_map(|(_, row)| row.get_clamped_interval()).flat_map(|end| [end, -end]));
    html! {
        .forest {
            h3 {
                (score.name)
                small {
                    @if score.better == ScoreDirection::Lower { "lower is better" } @else { "higher is better" }
                    @if score.guard { " · guard" }
                    @if let Some(margin) = score.margin { " · margin " (margin) }
                }
            }
            @for (twin, row) in rows() {
                .row {
                    .who { (twin.twin.render_name()) small.indented { "against " (row.control) } }
                    (chart::render_interval(&axis, row))
                    .number { @if row.cases > 0 { (render_difference(row)) } }
                    .outcome { (render_badge(row.verdict)) }
                }
                @if row.primary && comparisons.len() > MAX_VERDICTS {
                    // The list of verdicts may omit this one.
                    (render_caveats(&row.caveats))
                } @else {
                    (render_caveats(twin.list_secondary_caveats(row)))
                }
            }
            .row { (chart::render_scale(&axis)) }
        }
    }
}

fn render_difference(row: &Comparison) -> Html {
    let format = ScoreFormat::from_comparison(row);
    let format_signed = |value: f64| format.format_signed(value).replace('-', "−");
    let [low, high] = row.get_clamped_interval();
    html! { b { (format_signed(row.difference)) } small { (format_signed(low)) " to " (format_signed(high)) } }
}

impl TwinComparisons<'_> {
    fn find_row(&self, score: &Score) -> Option<&Comparison> {
        self.rows.iter().find(|row| *row.score == *score.name)
    }

    /// Returns the caveats of `row` that are not already beside the twin's verdict.
    fn list_secondary_caveats<'a>(&self, row: &'a Comparison) -> Vec<&'a Caveat> {
        row.caveats.iter().filter(|caveat| !self.rows[0].caveats.contains(caveat)).collect()
    }
}
