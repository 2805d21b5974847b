//! Renders each looping node's mean scores and spending, round by round.

use std::collections::BTreeSet;

use forkcast_analysis::format_thousands;
use forkcast_config::Score;
use forkcast_report::{RoundSummary, ScoreFormat, format_cost, format_duration};
use maud::{Html, html};

use super::MAX_ROUNDS;
use crate::view::{
    ViewContext, chart,
    chart::Axis,
    comparison::{DisplayedTwin, render_twin_legend},
    components::*,
};

/// The rounds of one twin at one node.
struct TwinRounds<'a> {
    twin: &'a DisplayedTwin<'a>,
    rounds: Vec<&'a RoundSummary>,
    omitted_count: usize,
}

/// Renders a section for each node that looped.
pub fn render_round_summaries(context: ViewContext, twins: &[DisplayedTwin]) -> Html {
    let nodes: BTreeSet<&str> =
        twins.iter().flat_map(|twin| &twin.breakdown.rounds).map(|round| &*round.node).collect();
    html! { @for node in nodes { (render_node_section(&context.job.spec.twins.scores, twins, node)) } }
}

fn render_node_section(scores: &[Score], twins: &[DisplayedTwin], node: &str) -> Html {
    let mut series = Vec::new();
    for twin in twins {
        let mut rounds = Vec::from_iter(twin.breakdown.rounds.iter().filter(|round| *round.node == *node));
        let omitted_count = rounds.len().saturating_sub(MAX_ROUNDS);
        rounds.truncate(MAX_ROUNDS);
        if !rounds.is_empty() {
            series.push(TwinRounds { twin, rounds, omitted_count });
        }
    }
    let lead = format!(
        "Means, had each loop stopped at that round. The scores are those of the drafts of `{node}`, whereas a run's \
         score is that of its final output. Spending is the node's so far, with its critics."
    );
    let body = html! {
        @if let Some(score) = scores.first() { (render_trend_plot(score, node, &series)) }
        (render_round_table(scores, &series))
        (render_omitted_count(series.iter().map(|twin| twin.omitted_count).sum(), "later round"))
    };
    render_section(&format!("rounds-{node}"), &format!("Round by round at {node}"), &lead, body)
}

fn build_score_format(score: &Score, series: &[TwinRounds]) -> ScoreFormat {
    let rounds = series.iter().flat_map(|twin| &twin.rounds);
    ScoreFormat::from_values(rounds.filter_map(|round| round.scores.get(&score.name).copied()))
}

fn render_round_table(scores: &[Score], series: &[TwinRounds]) -> Html {
    let formats = Vec::from_iter(scores.iter().map(|score| build_score_format(score, series)));
    html! { .card.scroll.rounds { table {
        thead { tr {
            th { "Twin" }
            th.number { "Round" }
            th.number { "Reached by" }
            @for score in scores { th.number { "Draft's " (score.name) } }
            @for title in ["Cost", "Tokens", "Time"] { th.number { (title) } }
        } }
        tbody { @for TwinRounds { twin, rounds, .. } in series { @for round in rounds { tr {
            td { @if round.round == 0 { (twin.render_name()) } }
            td.number { (round.round) }
            td.number { (format_thousands(round.reached as u64)) " of " (format_thousands(rounds[0].reached as u64)) }
            @for (score, format) in scores.iter().zip(&formats) {
                td.number { (round.scores.get(&score.name).map_or("–".into(), |mean| format.format_value(*mean))) }
            }
            td.number { (format_cost(round.cost_usd)) }
            td.number { (format_thousands(round.total_tokens.round() as u64)) }
            td.number { (format_duration(round.latency_ms as u64)) }
        } } } }
    } } }
}

/// Renders nothing unless a twin has `score` for more than one round.
fn render_trend_plot(score: &Score, node: &str, series: &[TwinRounds]) -> Html {
    let list_means = |twin: &TwinRounds| -> Vec<f64> {
        twin.rounds.iter().map_while(|round| round.scores.get(&score.name).copied()).collect()
    };
    let lines = Vec::from_iter(series.iter().map(list_means));
    let Some(round_count) = lines.iter().map(Vec::len).max().filter(|count| *count > 1) else { return html! {} };
    let x_axis = Axis::from_max_integer(round_count - 1);
    let y_axis = Axis::from_values(lines.iter().flatten().copied());
    let format = build_score_format(score, series);
    let marks = html! {
        @for (TwinRounds { twin, .. }, means) in series.iter().zip(&lines) { g.(twin.colour) {
            @for (round, pair) in means.windows(2).enumerate() {
                line.trend x1=(x_axis.to_x_percent(round as f64)) y1=(y_axis.to_y_percent(pair[0]))
                    x2=(x_axis.to_x_percent(round as f64 + 1.0)) y2=(y_axis.to_y_percent(pair[1])) {}
            }
            @for (round, mean) in means.iter().enumerate() {
                circle cx=(x_axis.to_x_percent(round as f64)) cy=(y_axis.to_y_percent(*mean)) r="5" {
                    title { (twin.twin.name) ": " (format.format_value(*mean)) }
                }
            }
        } }
    };
    let y_title = format!("{} of the draft at {node}", score.name);
    html! { .card.padded {
        (chart::render_plot((&x_axis, "round"), (&y_axis, &y_title), marks))
        (render_twin_legend(series.iter().map(|rounds| rounds.twin)))
    } }
}
