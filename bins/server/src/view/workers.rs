//! The workers of each broker.

use forkcast_analysis::format_thousands;
use forkcast_cluster::WorkerStatus;
use maud::{Html, html};

use super::{components::*, site, site::RefreshRate};
use crate::clusters::ClusterStatus;

pub fn render_workers_page(clusters: &[ClusterStatus]) -> String {
    let content = html! {
        (site::render_title("Cluster", "Workers", html! {}))
        @if clusters.is_empty() { section.close {
            (render_empty_state("No cluster in use", html! { "Workers appear here while a job of this project runs on them." }))
        } }
        @for cluster in clusters { section.close {
            h2 { (cluster.broker.as_deref().unwrap_or("Private workers")) }
            @if !cluster.jobs.is_empty() { p.lead { "Used by" @for id in &cluster.jobs { " " a href={ "/jobs/" (id) } { (id) } } } }
            @if let Some(error) = &cluster.error {
                .fail { (render_notice(error)) }
            } @else if cluster.workers.is_empty() {
                (render_empty_state("No worker is connected", html! { "Runs wait until a worker joins this broker." }))
            } @else {
                .card.scroll { table {
                    thead { tr { @for title in ["Worker", "State", "Runs in flight", "Queues", "Commands"] { th { (title) } } } }
                    tbody { @for worker in &cluster.workers { (render_worker_row(worker)) } }
                } }
            }
        } }
    };
    site::render_page("Workers", RefreshRate::Slow, content)
}

fn render_worker_row(worker: &WorkerStatus) -> Html {
    let state = match worker.running {
        _ if worker.is_unresponsive() => "silent",
        0 => "idle",
        _ => "running",
    };
    html! {
        tr {
            td { b { (worker.name) } small { "forkcast " (worker.version) } }
            td { (render_badge(state)) }
            td { .spend {
                b { (format_thousands(worker.running as u64)) } small { " of " (format_thousands(worker.concurrency as u64)) }
                (render_bar(worker.running as f64 / worker.concurrency.max(1) as f64))
            } }
            td { (worker.queues.join(", ")) }
            td { @if worker.allows_commands { "allowed" } @else { "refused" } }
        }
    }
}
