//! The JSON routes. The router and the OpenAPI document are generated from one route table, so they stay consistent.
//!
//! - `launch` and `watch` start jobs, from the bodies in `requests`. `answer` and `control` act on them.
//! - `read` and `events` return their state. `responses` has the JSON response bodies.
//! - `labels` stores the labels of a sample.
//! - `route` defines a table entry, and `openapi` generates the document.

mod answer;
mod control;
mod events;
mod labels;
mod launch;
mod openapi;
mod read;
mod requests;
mod responses;
mod route;
mod watch;

use std::sync::Arc;

use axum::Router;
use route::Route;

use crate::ServerState;

fn list_routes() -> Vec<Route> {
    vec![
        Route::new_get("/pipelines", read::list_jobs, "List or search the project's jobs, newest first"),
        Route::new_post("/pipelines", launch::start_run, "Run a pipeline"),
        Route::new_post("/recordings", launch::start_recording, "Run a program and record its model calls"),
        Route::new_post("/experiments", launch::start_experiment, "Run every case under every twin"),
        Route::new_post("/forks", launch::start_transcript_fork, "Fork saved conversations at their triggers"),
        Route::new_get("/pipelines/{id}", read::get_result, "Get the job's result object"),
        Route::get_text(
            "/pipelines/{id}/events",
            events::stream_events,
            "text/event-stream",
            "Follow the job's events, from Last-Event-ID if given",
        ),
        Route::get_text("/pipelines/{id}/graph", read::get_graph, "image/svg+xml", "Draw the pipeline")
            .with_query::<read::RunQuery>(),
        Route::new_get("/pipelines/{id}/checkpoint", read::get_checkpoint, "Get a run's checkpoint"),
        Route::new_get("/pipelines/{id}/context", read::get_context, "Get a run's context"),
        Route::get_text("/pipelines/{id}/report", read::get_report, "text/html", "Get the self-contained report"),
        Route::new_get("/pipelines/{id}/questions", read::list_questions, "List the questions that wait for a person"),
        Route::new_post("/pipelines/{id}/questions/{qid}/answer", answer::answer_question, "Answer a question"),
        Route::new_post("/pipelines/{id}/cancel", control::cancel_job, "Stop the job; it can be resumed"),
        Route::new_post("/pipelines/{id}/resume", control::resume_job, "Continue a stopped job"),
        Route::new_post(
            "/pipelines/{id}/fork",
            launch::start_fork,
            "Fork a run just before a node, or before a program's call",
        ),
        Route::new_post("/pipelines/{id}/bisect", launch::start_bisect, "Find the step at which a failed run was lost"),
        Route::new_post("/pipelines/{id}/labels", labels::store_label, "Store or remove the label of a sampled run"),
        Route::new_post("/watches", watch::start_watch, "Start a watch that takes posted messages"),
        Route::new_post("/pipelines/{id}/messages", watch::post_messages, "Post live messages to such a watch"),
        Route::new_get("/workers", read::list_workers, "List each broker's workers"),
        Route::new_get("/openapi.json", openapi::get_document, "Get this document"),
    ]
}

pub fn build_router() -> Router<Arc<ServerState>> {
    list_routes().into_iter().fold(Router::new(), |router, route| router.route(route.path, route.handler))
}
