//! Renders the table of twins, with their mean scores and spending.

use forkcast_analysis::{format_count, format_thousands};
use forkcast_config::Score;
use forkcast_report::{ScoreFormat, format_cost, format_duration};
use maud::{Html, html};

use super::DisplayedTwin;
use crate::view::{ViewContext, components::*};

/// Summarizes the settings that distinguish a twin.
fn describe_twin_settings(context: ViewContext, DisplayedTwin { twin, breakdown, .. }: &DisplayedTwin) -> String {
    let format_list =
        |verb: &str, names: Vec<&str>| (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")));
    let descriptions = [
        (twin.name == context.job.spec.twins.control).then(|| "control".into()),
        twin.settings.model.as_deref().map(Into::into),
        twin.mode.map(humanize_identifier),
        twin.http.as_ref().map(|_| "over HTTP".into()),
        twin.pipeline.as_ref().and_then(|path| Some(path.file_name()?.to_string_lossy().into())),
        format_list("knows", twin.knowledge.iter().map(|name| &**name).collect()),
        format_list("changes", twin.nodes.keys().chain(twin.roles.keys()).map(String::as_str).collect()),
        format_list("sets", twin.params.keys().map(|name| &**name).collect()),
        (breakdown.critic_is_generator == Some(true)).then(|| "its own critic".into()),
        (breakdown.invented_results.filter(|results| *results > 0))
            .map(|results| format_count(results, "invented tool result")),
    ];
    descriptions.into_iter().flatten().collect::<Vec<String>>().join(" · ")
}

pub fn render_twin_table(context: ViewContext, twins: &[DisplayedTwin]) -> Html {
    let scores = &context.job.spec.twins.scores;
    let build_format = |score: &Score| ScoreFormat::from_means(twins.iter().map(|twin| twin.summary), &score.name);
    let formats: Vec<ScoreFormat> = scores.iter().map(build_format).collect();
    let body = html! {
        .card.scroll { table {
            thead { tr {
                th { "Twin" }
                @for score in scores { th.number { (score.name) } }
                @for title in ["Cost per run", "Tokens", "Time", "Runs"] { th.number { (title) } }
            } }
            tbody { @for displayed @ DisplayedTwin { summary, .. } in twins { tr {
                td { (displayed.render_name()) small.indented { (describe_twin_settings(context, displayed)) } }
                @for (score, format) in scores.iter().zip(&formats) { td.number {
                    @match displayed.find_score(score) {
                        Some(scored) => {
                            b { (format.format_value(scored.mean)) }
                            small { (format.format_value(scored.low)) " to " (format.format_value(scored.high)) }
                        }
                        None => "–",
                    }
                } }
                td.number { @if summary.runs > 0 { (format_cost(summary.mean_cost_usd)) } @else { "–" } }
                td.number { (summary.mean_tokens.map_or("–".into(), |tokens| format_thousands(tokens.round() as u64))) }
                td.number { (summary.mean_latency_ms.map_or("–".into(), |latency| format_duration(latency as u64))) }
                td.number { (format_thousands(summary.runs as u64)) }
            } } }
        } }
        (render_omitted_count(context.result.twins.len() - twins.len(), "lower-ranked twin"))
    };
    let lead = "Means, with 95% intervals. Costs leave out judges and simulated users.";
    render_section("twins", "The twins", lead, body)
}
