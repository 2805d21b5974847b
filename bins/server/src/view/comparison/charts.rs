//! Renders the charts of quality against cost, and of stop reasons.

use forkcast_analysis::{ScoreDirection, format_count, format_thousands};
use forkcast_config::Score;
use forkcast_report::ScoreFormat;
use maud::{Html, html};

use super::{DisplayedTwin, render_twin_legend};
use crate::view::{ViewContext, chart, chart::Axis, components::*};

pub fn render_score_cost_plot(score: &Score, twins: &[DisplayedTwin]) -> Html {
    let twins_with_runs = || twins.iter().filter(|twin| twin.summary.runs > 0);
    let is_priced = twins_with_runs().all(|twin| twin.summary.mean_cost_usd.is_some())
        && twins_with_runs().any(|twin| twin.summary.mean_cost_usd > Some(0.0));
    let points: Vec<_> = twins_with_runs()
        .filter_map(|twin| {
            let mean_spend = if is_priced { twin.summary.mean_cost_usd? * 1000.0 } else { twin.summary.mean_tokens? };
            Some((twin, mean_spend, twin.find_score(score)?))
        })
        .collect();
    let x_axis = Axis::from_values(points.iter().map(|(_, mean_spend, _)| mean_spend * 1.05));
    let y_axis = Axis::from_values(points.iter().flat_map(|(.., scored)| [scored.low, scored.high]));
    let format = ScoreFormat::from_values(points.iter().map(|(.., scored)| scored.mean));
    let marks = html! {
        @for (displayed, mean_spend, scored) in &points { g.(displayed.colour) {
            title { (displayed.twin.name) ": " (format.format_value(scored.mean)) }
            @let x = x_axis.to_x_percent(*mean_spend);
            line.whisker x1=(x) x2=(x) y1=(y_axis.to_y_percent(scored.low)) y2=(y_axis.to_y_percent(scored.high)) {}
            circle cx=(x) cy=(y_axis.to_y_percent(scored.mean)) r="7" {}
        } }
    };
    let unit = if is_priced { "US dollars per 1,000 runs" } else { "tokens per run" };
    let corner = if score.better == ScoreDirection::Lower { "bottom" } else { "top" };
    let body = html! { .card.padded { (chart::render_plot((&x_axis, unit), (&y_axis, &score.name), marks)) (render_twin_legend(points.iter().map(|(twin, ..)| *twin))) } };
    render_section("value", "Quality against cost", &format!("The best place is the {corner} left."), body)
}

pub fn render_stop_reasons(context: ViewContext, twins: &[DisplayedTwin]) -> Html {
    let body = html! {
        .card.padded { @for displayed in twins {
            @if let Some(stops) = context.result.stops.get(&displayed.twin.name) {
                @let total = stops.values().sum::<usize>() as f64;
                .tally.(displayed.colour) {
                    (displayed.render_name())
                    @if let Some(valid) = displayed.breakdown.valid_rate.filter(|valid| *valid < 1.0) {
                        " " small { (format_count(((1.0 - valid) * total).round() as u64, "run")) " failed" }
                    }
                    @for (stop, runs) in stops {
                        .row { span { (humanize_identifier(stop)) } (render_bar(*runs as f64 / total)) b { (format_thousands(*runs as u64)) } }
                    }
                }
            }
        } }
    };
    render_section("stops", "Why runs stopped", "A twin that often hits a limit was cut short.", body)
}
