//! The project's jobs, with a search.

use std::{path::Path, sync::Arc};

use forkcast_analysis::{format_count, format_thousands};
use forkcast_journal::JobKind;
use forkcast_report::{JobListing, JobOverview};
use maud::{Html, html};
use serde::Deserialize;

use super::{components::*, job::get_kind_label, site, site::RefreshRate};
use crate::job_index::{IndexedJob, StatusFilter};

const JOBS_PER_PAGE: usize = 50;

/// Each filter, with its value in a query and its caption.
const STATUS_OPTIONS: [(StatusFilter, &str, &str); 11] = [
    (StatusFilter::All, "all", "Any status"),
    (StatusFilter::Waiting, "waiting", "Waiting for an answer"),
    (StatusFilter::Running, "running", "Running"),
    (StatusFilter::Paused, "paused", "Paused"),
    (StatusFilter::Interrupted, "interrupted", "Interrupted"),
    (StatusFilter::Cancelled, "cancelled", "Cancelled"),
    (StatusFilter::BudgetExhausted, "budget_exhausted", "Budget exhausted"),
    (StatusFilter::Success, "success", "Success"),
    (StatusFilter::PartialSuccess, "partial_success", "Partial success"),
    (StatusFilter::Fail, "fail", "Fail"),
    (StatusFilter::Damaged, "damaged", "Damaged"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobListQuery {
    pub search: String,
    pub status: StatusFilter,
    page: usize,
}

/// Renders one page of `jobs`, which match `query`. `encoded_query` is that as it is in the URL.
pub fn render_job_list(project: &Path, jobs: &[Arc<IndexedJob>], query: &JobListQuery, encoded_query: &str) -> String {
    let filters = encoded_query.split('&').filter(|pair| pair.starts_with("search=") || pair.starts_with("status="));
    let pager_query = format!("?{}", String::from_iter(filters.flat_map(|pair| [pair, "&"])));
    let (page_range, pager) = site::build_pagination(jobs.len(), JOBS_PER_PAGE, query.page, &pager_query);
    let is_filtered = !query.search.is_empty() || query.status != StatusFilter::All;
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let content = html! {
        (site::render_title(&name, "Jobs", html! { a.button.primary href="/new" { "Start a run" } }))
        section.close {
            @if is_filtered || !jobs.is_empty() { (render_search_form(query, jobs.len())) }
            @if !jobs.is_empty() {
                .card.jobs #jobs { @for job in &jobs[page_range] { (render_job_row(job)) } }
                (pager)
            } @else if is_filtered {
                (render_empty_state("No job matches", html! { "Try fewer words, or another status." }))
            } @else {
                (render_empty_state("No jobs yet", html! { "Every job in this project appears here as it starts." }))
            }
        }
    };
    site::render_page("Jobs", RefreshRate::Slow, content)
}

fn render_search_form(query: &JobListQuery, job_count: usize) -> Html {
    html! {
        form.job-search #search action="/" role="search" data-filters-page {
            input type="search" name="search" value=(query.search) autocomplete="off" aria-label="Search the jobs"
                placeholder="Search ids, names, parameters and verdicts";
            select name="status" aria-label="Status" { @for (filter, value, caption) in STATUS_OPTIONS {
                option value=(value) selected[filter == query.status] { (caption) }
            } }
            small role="status" { (format_count(job_count as u64, "job")) }
        }
    }
}

fn render_job_row(indexed: &IndexedJob) -> Html {
    let id = &indexed.id;
    html! {
        a.job id={ "job-" (id) } href={ "/jobs/" (id) } { @match &*indexed.listing {
            JobListing::Readable(job) => {
                (render_job_identity(id, job))
                .states {
                    (render_badge(job.status))
                    @if job.open_questions > 0 { span.badge.waiting { "waiting for an answer" } }
                    @if job.dry_run { (render_badge("dry_run")) }
                }
                small { @if job.kind != JobKind::Run { (format_thousands(job.finished_runs as u64)) " of " (format_count(job.planned_runs as u64, "run")) } }
                (render_spending(&job.usage, job.caps))
            }
            JobListing::Damaged(report) => {
                .name { b { (id) } (render_notice(&report.error)) }
                .states { (render_badge("damaged")) }
            }
        } }
    }
}

fn render_job_identity(id: &str, job: &JobOverview) -> Html {
    html! { .name {
        b { (job.name) }
        small { (get_kind_label(job.kind, job.is_bisect)) " · " (render_timestamp(job.started_at)) " · " span.job-id { (id) } }
        @if !job.params.is_empty() || !job.command.is_empty() { .params {
            @if !job.command.is_empty() { code { (job.command.join(" ")) } " " }
            @for (name, value) in &job.params { code { (name) "=" (value) } " " }
        } }
        @if let Some(verdict) = &job.verdict { .claim {
            (render_badge(&verdict.label)) " " (verdict.claim)
            @if !verdict.caveats.is_empty() { ", with " (format_count(verdict.caveats.len() as u64, "caveat")) }
            @if verdict.other_count > 0 { small { " · " (format_count(verdict.other_count as u64, "more verdict")) } }
        } }
    } }
}
