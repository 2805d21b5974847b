//! A job never runs without the extensions that the Rust API gave it.

use std::sync::Arc;

use forkcast_actors::{Brief, NewJob};
use forkcast_config::TwinsFile;
use forkcast_graph::{Diagnostic, Dot, Graph, Outcome};
use forkcast_report::JobResult;
use forkcast_services::{Handler, Options, Task};
use futures::future::BoxFuture;

use crate::support::*;

const GATE: &str = "gate [shape=hexagon, label=\"Go on?\"]; start -> gate; gate -> exit [label=\"Yes\"]";

struct SuccessHandler;

impl Handler for SuccessHandler {
    fn execute<'a>(&'a self, _: Task<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async { Outcome::success() })
    }
}

fn limit_visits(dot: &mut Dot) {
    for node in &mut dot.nodes {
        node.attributes.set("max_visits", "2");
    }
}

fn reject_graph(_: &Graph) -> Vec<Diagnostic> {
    vec![Diagnostic::error("rejected", "the lint rejects every pipeline")]
}

fn accept_graph(_: &Graph) -> Vec<Diagnostic> {
    Vec::new()
}

async fn run_experiment(
    project: &TestProject,
    workers: Option<usize>,
    mut options: Options,
) -> anyhow::Result<JobResult> {
    options.forkcast = Some(env!("CARGO_BIN_EXE_forkcast").into());
    let brief = Brief { project: project.get_path(""), ..Brief::default() };
    let twins = TwinsFile::parse_text("[twins.only]\n", &brief.project)?;
    let mut job = NewJob::new_experiment("p.dot".as_ref(), None, twins, &brief, &options)?;
    job.spec.workers = workers;
    Ok(JobResult::of(&job.start(options).await?.wait().await?)?)
}

#[tokio::test]
async fn extensions_that_workers_would_drop_are_refused_before_the_job_exists() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(GATE).write_file("child.dot", &project.read_file("p.dot"));
    project.write_pipeline("child [type=pipeline, dot_file=\"child.dot\"]; start -> child -> exit");
    let mut with_transform = Options::default();
    with_transform.extensions.transforms.push(Arc::new(limit_visits));
    let mut with_handler = Options::default();
    with_handler.register("succeed", SuccessHandler);
    let mut with_lint = Options::default();
    with_lint.extensions.lints.push(Arc::new(accept_graph));
    let mut with_failing_lint = Options::default();
    with_failing_lint.extensions.lints.push(Arc::new(reject_graph));
    for (options, expected) in [
        (with_transform, "cannot run the extensions in `Options`: transform 1"),
        (with_handler, "cannot run the extensions in `Options`: handler `succeed`"),
        (with_lint, "cannot run the extensions in `Options`: lints for child pipelines"),
        (with_failing_lint, "the lint rejects every pipeline"),
    ] {
        let error = run_experiment(&project, Some(1), options).await.err().expect("the job is refused");
        assert_contains(&error.to_string(), &[expected]);
    }
    assert!(!project.get_path(".forkcast").exists());
}

#[tokio::test]
async fn the_command_line_refuses_to_resume_a_job_without_its_transform() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(GATE);
    let mut options = Options::default();
    options.extensions.transforms.push(Arc::new(limit_visits));
    assert_eq!(run_experiment(&project, None, options).await.unwrap().status.to_string(), "paused");
    project
        .run_cli("resume last --on-human-gate auto-approve")
        .assert_exit_code(2)
        .assert_output_contains(&["Rust API with transform 1"]);
}
