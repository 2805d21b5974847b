//! Renders a job's heading: its kind, status, progress and spending.

use forkcast_analysis::{format_count, format_thousands};
use forkcast_journal::{JobKind, JobStatus, get_unix_time_ms};
use forkcast_report::{JobOverview, format_duration};
use maud::{Html, html};

use super::{ViewContext, advice::adapt_advice, components::*, forms, site, site::RefreshRate};

pub fn get_kind_label(kind: JobKind, is_bisect: bool) -> &'static str {
    match kind {
        _ if is_bisect => "Bisect",
        JobKind::Run => "Run",
        JobKind::Fork => "Fork",
        JobKind::Experiment => "Experiment",
        JobKind::Conversations => "Forked conversations",
        JobKind::Watch => "Watch",
    }
}

pub fn render_job_heading(context: ViewContext, controls: Html) -> Html {
    let ViewContext { job, result, .. } = context;
    let usage = &result.usage.spending.known;
    let is_served = context.job_url.is_some();
    // A finished run's notes are its commands' output, and hold no advice.
    let has_advice = is_served && (result.kind != JobKind::Run || result.status.is_resumable());
    let notes = if has_advice { adapt_advice(&result.notes) } else { result.notes.clone() };
    let is_live = result.status == JobStatus::Running;
    let working_ms = if is_live { job.state.get_working_ms(get_unix_time_ms()) } else { result.usage.working_ms };
    html! {
        header.heading #heading {
            .title {
                div {
                    p.eyebrow {
                        (get_kind_label(result.kind, job.spec.bisect.is_some())) " · " (render_timestamp(job.state.started_at))
                        @if is_served { " · " span.job-id { (result.job) } }
                    }
                    (render_job_name(&result.name, result.status, result.dry_run))
                }
                .controls { (controls) }
            }
            dl.facts {
                div { dt { "Spent" } dd { (render_spending(&result.usage.spending, job.state.budget.caps)) } }
                @if result.kind != JobKind::Run { (render_run_count(job.state.finished_runs, result.planned_runs)) }
                div { dt { "Model calls" } dd { b { (format_thousands(usage.turns)) } } }
                div { dt { "Tokens" } dd { b { (format_thousands(usage.total_tokens)) } } }
                div { dt { "Working time" } dd { b { (format_duration(working_ms)) } } }
            }
            @let in_doubt = &result.usage.spending.in_doubt;
            @if in_doubt.turns > 0 { p.omitted {
                "In doubt: up to " (format_count(in_doubt.total_tokens, "token")) " more, reserved for "
                (format_count(in_doubt.turns, "call")) " whose outcome is unknown. They count against the cap."
            } }
            @if !notes.is_empty() { (render_notice(&notes)) }
            @if is_served && result.status.is_resumable() { (forms::render_resume_form(context)) }
        }
    }
}

fn render_job_name(name: &str, status: JobStatus, is_dry_run: bool) -> Html {
    html! { h1 { (name) " " (render_badge(status)) @if is_dry_run { " " (render_badge("dry_run")) } } }
}

/// Renders what the saved summary of `job` tells, in a page that the script replaces with the complete one.
pub fn render_preview_page(job: &JobOverview) -> String {
    let content = html! {
        header.heading #heading {
            .title { div {
                p.eyebrow { (get_kind_label(job.kind, job.is_bisect)) " · " (render_timestamp(job.started_at)) }
                (render_job_name(&job.name, job.status, job.dry_run))
            } }
            dl.facts {
                div { dt { "Spent" } dd { (render_spending(&job.usage, job.caps)) } }
                @if job.kind != JobKind::Run { (render_run_count(job.finished_runs, job.planned_runs)) }
            }
        }
        section.close #preview {
            @if let Some(verdict) = &job.verdict { .card.padded {
                h2 { (verdict.claim) "." }
                (render_notice(&verdict.evidence))
                @for caveat in &verdict.caveats { (render_notice(caveat)) }
            } }
            p.lead role="status" { "Loading the runs…" }
        }
    };
    site::render_page(&job.name, RefreshRate::Immediate, content)
}

fn render_run_count(finished_count: usize, planned_count: usize) -> Html {
    html! { div {
        dt { "Runs" }
        dd { b { (format_thousands(finished_count as u64)) } small { " of " (format_thousands(planned_count as u64)) } }
    } }
}
