//! A job's served pages.

use forkcast_analysis::format_thousands;
use forkcast_config::Score;
use forkcast_journal::{JobKind, JobStatus, JournalError, RunId};
use forkcast_report::{RunResult, ScoreFormat, format_cost, format_duration, truncate_line};
use maud::{Html, html};

use super::{
    ViewContext, cases, changes,
    comparison::{TwinSelection, render_comparison},
    components::*,
    forms,
    job::render_job_heading,
    labels,
    labels::LabellingView,
    run,
    run::RunPartialReplies,
    site,
    site::RefreshRate,
};

const CASES_PER_PAGE: usize = 20;
const RUNS_PER_PAGE: usize = 100;
const MAX_REASON_CHARS: usize = 120;
const MAX_QUESTIONS: usize = 5;
const TABS: [(&str, &str); 3] = [("", "Comparison"), ("/cases", "Side by side"), ("/runs", "Runs")];
const LABELS_TAB: &str = "/labels";

type PageResult = Result<String, JournalError>;

/// Wraps `body` in the job's layout. With `run_filter`, lists only that run's questions, since other twins' look
/// identical.
fn render_job_page(context: ViewContext, tab: &str, run_filter: Option<RunId>, body: Html) -> PageResult {
    let questions: Vec<_> =
        context.result.questions.iter().filter(|open| run_filter.is_none() || open.run_id == run_filter).collect();
    let address = context.job_url.unwrap_or_default();
    let content = html! {
        (render_job_heading(context, forms::render_job_controls(context)))
        #questions {
            @for open in questions.iter().take(MAX_QUESTIONS) { (forms::render_gate_form(context, open)) }
            (render_omitted_count(questions.len().saturating_sub(MAX_QUESTIONS), "later question"))
        }
        @if context.result.kind != JobKind::Run { nav.tabs #tabs {
            @for (path, name) in TABS { a href={ (address) (path) } aria-current=[(path == tab).then_some("page")] { (name) } }
            @if labels::is_labelling_available(context) {
                a href={ (address) (LABELS_TAB) } aria-current=[(tab == LABELS_TAB).then_some("page")] { "Labels" }
            }
            @if let Some(source) = context.job.spec.source.as_ref().filter(|_| context.result.kind == JobKind::Fork) {
                a href={ "/jobs/" (source) } { "Source" }
            }
        } }
        (body)
    };
    let refresh = match context.result.status {
        JobStatus::Running => RefreshRate::Fast,
        status if status.is_resumable() => RefreshRate::Slow,
        _ => RefreshRate::Never,
    };
    Ok(site::render_page(&context.result.name, refresh, content))
}

pub fn render_overview_tab(context: ViewContext) -> PageResult {
    render_job_page(
        context,
        "",
        None,
        html! { @if context.result.kind != JobKind::Run { (render_comparison(context)) } },
    )
}

pub fn render_cases_tab(context: ViewContext, include_all: bool, page: usize) -> PageResult {
    let selection = TwinSelection::new(context);
    let mut groups = cases::group_runs(context);
    let (total, disagreements) = (groups.len(), groups.iter().filter(|group| group.has_disagreement()).count());
    let shows_all = include_all || disagreements == 0;
    groups.retain(|group| shows_all || group.has_disagreement());
    let (page_range, pager) = site::build_pagination(groups.len(), CASES_PER_PAGE, page, &format!("?all={shows_all}&"));
    let current = |is_current: bool| is_current.then_some("page");
    let body = html! {
        section.close #cases {
            @if total == 0 {
                (render_empty_state("No fork yet", html! { "Each fork's twins appear here side by side." }))
            } @else {
                nav.choices {
                    @if disagreements > 0 {
                        a href="?" aria-current=[current(!shows_all)] { "Where they disagree " small { (format_thousands(disagreements as u64)) } }
                        a href="?all=true" aria-current=[current(shows_all)] { "All " small { (format_thousands(total as u64)) } }
                    } @else { p.lead { "The twins disagree in no case." } }
                }
                (cases::render_legend(context, &selection))
                .card { @for (index, group) in groups[page_range].iter().enumerate() { (cases::render_case(context, &selection, group, index)?) } }
                (pager)
            }
        }
    };
    render_job_page(context, "/cases", None, body)
}

pub fn render_runs_tab(context: ViewContext, page: usize) -> PageResult {
    let (runs, scores) = (&context.result.runs, &context.job.spec.twins.scores);
    let (page_range, pager) = site::build_pagination(runs.len(), RUNS_PER_PAGE, page, "?");
    let selection = TwinSelection::new(context);
    let page_runs = &runs[page_range];
    let build_format = |score: &Score| {
        ScoreFormat::from_values(page_runs.iter().filter_map(|run| run.scores.get(&score.name).copied()))
    };
    let formats: Vec<ScoreFormat> = scores.iter().map(build_format).collect();
    let row = |run: &RunResult| {
        html! { tr {
            td { a href=[context.build_run_url(run.id)] { (render_twin_name(&run.run, &selection.get_run_colour(context, run))) } }
            td.case-id { (render_id(&run.case)) }
            td { (render_run_badge(run)) }
            @for (score, format) in scores.iter().zip(&formats) { td.number {
                (run.scores.get(&score.name).map_or("–".into(), |value| format.format_value(*value)))
                @if let Some(reason) = run.reasons.get(&score.name) { small.reason { (truncate_line(reason, MAX_REASON_CHARS)) } }
            } }
            td.number { (format_cost(run.usage.under_test.cost_usd)) }
            td.number { (run.stop.map_or("–".into(), |_| format_duration(run.latency_ms))) }
        } }
    };
    let body = html! {
        section.close #runs {
            @if runs.is_empty() { (render_empty_state("No run yet", html! { "Runs appear here as they start." })) } @else {
                .card.scroll { table {
                    thead { tr {
                        th { "Run" } th { "Case" } th { "Outcome" }
                        @for score in scores { th.number { (score.name) } }
                        th.number { "Cost" } th.number { "Time" }
                    } }
                    tbody { @for run in page_runs { (row(run)) } }
                } }
                (pager)
            }
        }
    };
    render_job_page(context, "/runs", None, body)
}

/// `case_count` is the size of the sample, once the user has chosen it.
pub fn render_labels_tab(view: &LabellingView, case_count: Option<usize>) -> PageResult {
    render_job_page(view.context, LABELS_TAB, None, view.render_stage(case_count)?)
}

pub fn render_run_page(
    context: ViewContext,
    run: &RunResult,
    page: usize,
    partial_replies: &RunPartialReplies,
) -> PageResult {
    let lines = run::get_page_range(context, run, page);
    let body = html! {
        @if context.result.kind != JobKind::Run { (cases::render_single_run(context, run)?) }
        (run::render_run(context, run, lines.clone(), partial_replies)?)
        nav.pager #pager {
            @if lines.start > 0 { a.button href={ "?page=" (page + 1) } { "Earlier steps" } }
            @if page > 0 { a.button href={ "?page=" (page - 1) } { "Later steps" } }
        }
    };
    render_job_page(context, "/runs", Some(run.id), body)
}

/// Renders the text of `run` that has `fingerprint`. Returns `None` if there is none. `line_end` is that of its link.
pub fn render_whole_text_page(
    context: ViewContext,
    run: &RunResult,
    fingerprint: &str,
    line_end: usize,
) -> Result<Option<String>, JournalError> {
    let text = run::find_whole_text(context.job, run, fingerprint, line_end)?;
    Ok(text.map(|text| render_run_attachment(context, run, "The whole text", render_whole_text(&text))))
}

pub fn render_whole_diff_page(context: ViewContext, run: &RunResult) -> PageResult {
    Ok(render_run_attachment(context, run, "All changes to the files", changes::render_whole_diff(context, run)?))
}

fn render_run_attachment(context: ViewContext, run: &RunResult, title: &str, body: Html) -> String {
    let link = html! { a.button href=[context.build_run_url(run.id)] { "Open the run" } };
    let content = html! {
        (site::render_title(&format!("{} · {}", context.result.name, run.run), title, link))
        section.close #whole { .card.padded.code { (body) } }
    };
    site::render_page(title, RefreshRate::Never, content)
}
