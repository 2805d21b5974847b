//! Renders a job as one HTML file with no external resources or scripts.

use forkcast_analysis::{format_count, format_thousands};
use forkcast_journal::{JobKind, JournalError, StoredJob};
use forkcast_report::JobResult;
use forkcast_services::collect_secrets;
use maud::{Html, html};

use super::{
    RenderResult, STYLE, ViewContext, cases,
    comparison::{TwinSelection, render_comparison},
    components::*,
    job::render_job_heading,
    run,
};

const MAX_CASES: usize = 100;
/// No further case is added beyond this size, so that the file fits in an e-mail.
const MAX_CASES_BYTES: usize = 4 << 20;

pub fn render_report(job: &StoredJob, result: &JobResult) -> Result<String, JournalError> {
    let context = ViewContext { job, result, job_url: None };
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        style { (Html::from_already_escaped_const(STYLE)) }
    };
    let body = html! {
        nav.top { .inner { span.brand { (render_logo()) } small { "Job " (result.job) } } }
        main {
            (render_job_heading(context, html! {}))
            @match (result.kind, result.runs.first()) {
                (JobKind::Run, Some(only_run)) => (run::render_run(context, only_run, run::get_page_range(context, only_run, 0), &run::RunPartialReplies::new())?),
                _ if !result.bisect.is_empty() => (render_comparison(context)),
                _ => { (render_comparison(context)) (render_case_list(context)?) }
            }
        }
        footer.colophon {
            "Written by forkcast " (env!("CARGO_PKG_VERSION")) ". "
            code { "forkcast export " (result.job) } " gives every run in full."
        }
    };
    Ok(collect_secrets(&job.spec).redact_shared_text(&render_document(&result.name, head, body)).into_owned())
}

fn render_case_list(context: ViewContext) -> RenderResult {
    let selection = TwinSelection::new(context);
    let mut groups = cases::group_runs(context);
    groups.sort_by_key(|group| !group.has_disagreement());
    let disagreements = groups.iter().filter(|group| group.has_disagreement()).count();
    let (mut rendered_cases, mut bytes) = (Vec::new(), 0);
    for group in groups.iter().take(MAX_CASES) {
        let case = cases::render_case(context, &selection, group, rendered_cases.len())?;
        let case = case.into_string();
        bytes += case.len();
        let case = Html::from_already_escaped(case);
        rendered_cases.push(case);
        if bytes > MAX_CASES_BYTES {
            break;
        }
    }
    let body = html! {
        .filter { @if (1..rendered_cases.len()).contains(&disagreements) {
            label { input #only-disagreements type="checkbox" checked; " Only where they disagree" }
        } }
        (cases::render_legend(context, &selection))
        .card { @for case in &rendered_cases { (case) } }
        (render_omitted_count(groups.len() - rendered_cases.len(), "more case"))
    };
    let unit = if context.job.spec.twins.repeats > 1 { "repeat" } else { "case" };
    let lead = format!(
        "The twins disagree in {} of {}.",
        format_thousands(disagreements as u64),
        format_count(groups.len() as u64, unit)
    );
    Ok(html! { @if !rendered_cases.is_empty() { (render_section("cases", "Side by side", &lead, body)) } })
}
