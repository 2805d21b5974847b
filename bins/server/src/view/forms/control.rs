//! The controls that cancel and resume a job.

use forkcast_journal::JobStatus;
use forkcast_report::{format_cost, format_duration};
use maud::{Html, html};

use super::{environment::render_environment_consent, render_error_placeholder};
use crate::view::ViewContext;

/// Renders the controls beside a job's name.
pub fn render_job_controls(context: ViewContext) -> Html {
    let (id, status) = (&context.result.job, context.result.status);
    html! {
        @if status == JobStatus::Running || (status.is_resumable() && status != JobStatus::Cancelled) {
            form #cancel data-post={ "/pipelines/" (id) "/cancel" } { button { "Cancel" } (render_error_placeholder()) }
        }
        a.button #report href={ "/pipelines/" (id) "/report" } download={ "forkcast-" (id) ".html" } { "Download report" }
    }
}

/// Renders the form that continues a stopped job, with a field for each of its caps.
pub fn render_resume_form(context: ViewContext) -> Html {
    let caps = context.job.state.budget.caps;
    html! {
        form.card.padded.resume #resume data-post={ "/pipelines/" (context.result.job) "/resume" } {
            (render_environment_consent(&context.job.dir, Some("accept_environment")))
            .caps #caps {
                (render_cap_input("cost", "New cost cap", caps.cost_usd.map(|usd| format_cost(Some(usd)))))
                (render_cap_input("tokens", "New token cap", caps.tokens.map(|count| count.to_string())))
                (render_cap_input("turns", "New turn cap", caps.turns.map(|count| count.to_string())))
                (render_cap_input("time", "New time cap", caps.time.map(|time| format_duration(time.as_millis() as u64))))
                button.primary { "Resume" }
            }
            p.omitted { "A cap is a total that includes what the job has spent. An empty field keeps its cap." }
            (render_error_placeholder())
        }
    }
}

/// Renders nothing for a cap that the job does not have.
fn render_cap_input(cap_name: &str, label: &str, current_cap: Option<String>) -> Html {
    html! { @if let Some(current_cap) = current_cap {
        label { (label) input name={ "budget." (cap_name) } placeholder=(current_cap) autocomplete="off"; }
    } }
}
