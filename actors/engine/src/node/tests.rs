use std::sync::Arc;

use forkcast_journal::JobKind;
use forkcast_model_server::MockResponse;
use forkcast_services::ChildActor;

use super::*;
use crate::tests::fixture::{FIRST_RUN, MockParent, TestJob, TestJobBuilder, receive_next};

/// Starts a job whose node `write` asks for a retry in its first `failure_count` attempts.
async fn start_job(failure_count: usize) -> TestJob {
    let builder = TestJobBuilder::new(JobKind::Experiment, "", move |request| {
        MockResponse::from_text(if request.index < failure_count { r#"{"outcome": "retry"}"# } else { "done" })
    });
    builder.with_pipeline("write [prompt=Write, max_retries=2]; start -> write -> exit").start_services().await
}

async fn execute_node(job: &TestJob) -> Step {
    let execution = job.open_execution("write").await;
    let run_state = execution.run_state.clone();
    let mut run = MockParent::spawn_actor().await;
    let node = ChildActor::spawn_child(NodeActor, (), &job.supervisor).await.unwrap();
    send_message(&node.0, NodeMessage::Execute(execution, run.actor.0.clone()));
    let RunMessage::NodeFinished(result) = receive_next(&mut run.messages).await else {
        panic!("expected `NodeFinished`")
    };
    assert_eq!(Arc::strong_count(&run_state), 1, "the node releases the run's state before it reports");
    result.unwrap()
}

#[tokio::test]
async fn node_records_each_attempt_under_its_own_key() {
    let job = start_job(1).await;
    let step = execute_node(&job).await;
    assert_eq!((step.outcome.status, step.retries), (Status::Success, 1));
    let keys = job.list_keys(Some(FIRST_RUN), |event| matches!(event, Event::CallFinished(_))).await;
    assert_eq!(keys, ["turn0", "retry1/turn0"]);
}

#[tokio::test]
async fn node_stops_after_max_retries() {
    let job = start_job(usize::MAX).await;
    let step = execute_node(&job).await;
    assert_eq!((step.outcome.status, step.retries), (Status::Retry, 2));
    assert_eq!(job.get_prompts().len(), 3);
}
