//! Unit tests of the Run actor.

use forkcast_journal::{JobKind, RunStatus};
use forkcast_model_server::MockResponse;
use forkcast_pipeline::{RunBounds, RunState};

use crate::{
    run::{RunActor, RunCompletion},
    tests::fixture::{TestJob, TestJobBuilder},
};

fn create_builder() -> TestJobBuilder {
    let builder = TestJobBuilder::new(JobKind::Experiment, "", |request| {
        MockResponse::from_text(if request.get_last_text().contains("Polish") { "#polished" } else { "draft" })
    });
    builder.with_pipeline("write [prompt=Write]; polish [prompt=Polish]; start -> write -> polish -> exit")
}

async fn execute_run(job: &TestJob) -> RunCompletion {
    let context = job.open_run_context().await;
    let bounds = RunBounds::from_graph(context.pipeline.get_graph(), false);
    RunActor::run_to_completion(context, bounds, RunState::default(), &job.supervisor).await.unwrap()
}

#[tokio::test]
async fn run_visits_each_node_and_a_second_actor_continues_from_the_recorded_steps() {
    let job = create_builder().start_services().await;
    for _ in 0..2 {
        let completion = execute_run(&job).await;
        assert_eq!(completion.termination.status, RunStatus::Success);
        assert_eq!(completion.state.list_visited_nodes().join(" "), "start write polish exit");
        assert_eq!(job.get_prompts().len(), 2);
    }
}

#[tokio::test]
async fn run_restarts_only_the_node_that_crashed() {
    let job = create_builder().with_panic_on_reply("#").start_services().await;
    let completion = execute_run(&job).await;
    assert_eq!(completion.termination.status, RunStatus::Success);
    let is_polish_request: Vec<_> = job.get_prompts().iter().map(|prompt| prompt.contains("Polish")).collect();
    assert_eq!(is_polish_request, [false, true, true]);
}
