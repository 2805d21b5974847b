//! Renders the comparison of twins.
//!
//! - `selection`: which twins are shown, and their colours.
//! - `verdicts`: each verdict with its caveats. `twins`: mean scores and spending.
//! - `differences`: each twin against its control. `charts`: quality against cost, and stop reasons.

mod charts;
mod differences;
mod selection;
mod twins;
mod verdicts;

use maud::{Html, html};
pub use selection::{DisplayedTwin, TwinSelection, render_twin_legend};
pub use verdicts::render_verdicts;

use super::{ViewContext, bisect, components::*, flows, rounds};

pub fn render_comparison(context: ViewContext) -> Html {
    if !context.result.bisect.is_empty() {
        return bisect::render_searches(context);
    }
    if context.result.twins.iter().all(|twin| twin.runs == 0) {
        return html! { section.close #verdict {
            (render_empty_state("No run has been scored yet", html! { "The comparison begins with the first finished run." }))
        } };
    }
    let selection = TwinSelection::new(context);
    let listed_twins = selection.list_table_twins(context);
    let charted_twins = selection.list_charted_twins(context);
    html! {
        (render_verdicts(context))
        (twins::render_twin_table(context, &listed_twins))
        (differences::render_differences(context, &listed_twins))
        .pair #charts {
            @if let Some(score) = context.get_primary_score() { (charts::render_score_cost_plot(score, &charted_twins)) }
            (charts::render_stop_reasons(context, &charted_twins))
        }
        @if charted_twins.len() < context.result.twins.len() {
            p.omitted #charted { "Charts hold the control and the best twins: " (charted_twins.len()) " of " (context.result.twins.len()) "." }
        }
        (rounds::render_round_summaries(context, &charted_twins))
        (flows::render_flows(context, &charted_twins))
    }
}
