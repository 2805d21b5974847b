//! Renders the frequency of touchpoint transitions in each twin's conversations.

use std::collections::BTreeMap;

use forkcast_analysis::format_thousands;
use maud::{Html, html};

use super::{ViewContext, comparison::DisplayedTwin, components::*};

const MAX_TRANSITIONS: usize = 15;

/// A `(from, to)` pair. `None` is the fork point as `from`, and the end of the conversation as `to`.
type TouchpointTransition<'a> = (Option<&'a str>, Option<&'a str>);

pub fn render_flows(context: ViewContext, twins: &[DisplayedTwin]) -> Html {
    let mut counts: BTreeMap<TouchpointTransition, Vec<usize>> = BTreeMap::new();
    for run in &context.result.runs {
        let Some(conversation) = &run.conversation else { continue };
        let Some(twin) = twins.iter().position(|displayed| displayed.twin.name == run.twin) else { continue };
        let mut from = None;
        let touchpoints = conversation.messages.iter().filter_map(|entry| entry.touchpoint.as_deref());
        for to in touchpoints.map(Some).chain([None]) {
            if from.is_some() || to.is_some() {
                counts.entry((from, to)).or_insert_with(|| vec![0; twins.len()])[twin] += 1;
            }
            from = to;
        }
    }
    let Some(&max_count) = counts.values().flatten().max() else { return html! {} };
    let mut transitions: Vec<(TouchpointTransition, Vec<usize>)> = counts.into_iter().collect();
    transitions.sort_by_key(|(_, frequencies)| std::cmp::Reverse(frequencies.iter().sum::<usize>()));
    let render_touchpoint = |touchpoint: Option<&str>, fallback: &str| match touchpoint {
        Some(touchpoint) => html! { span.touchpoint { (touchpoint) } },
        None => html! { i { (fallback) } },
    };
    let body = html! {
        .card.scroll { table {
            thead { tr { th { "From" } th { "To" } @for twin in twins { th { (twin.render_name()) } } } }
            tbody { @for ((from, to), frequencies) in transitions.iter().take(MAX_TRANSITIONS) { tr {
                td { (render_touchpoint(*from, "the fork")) }
                td { (render_touchpoint(*to, "the end")) }
                @for (twin, frequencies) in twins.iter().zip(frequencies) {
                    td { .share.(twin.colour) { span { (format_thousands(*frequencies as u64)) } (render_bar(*frequencies as f64 / max_count as f64)) } }
                }
            } } }
        } }
        (render_omitted_count(transitions.len().saturating_sub(MAX_TRANSITIONS), "rarer move"))
    };
    render_section("flows", "Touchpoint flows", "How often one touchpoint led to another, after the fork.", body)
}
