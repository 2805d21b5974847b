use forkcast_model_server::MockResponse;

use super::*;
use crate::{LocalPoolFactory, TwinCaches, tests::fixture::TestJobBuilder};

fn create_builder(response: fn() -> MockResponse) -> TestJobBuilder {
    TestJobBuilder::new(JobKind::Experiment, "", move |_| response())
        .with_pipeline("write [prompt=Write]; start -> write -> exit")
}

async fn spawn_job(builder: &TestJobBuilder) -> JobHandle {
    let (config, resources, writer) = builder.create_journal();
    let lock = config.dir.acquire_lock().unwrap();
    let pool_factory = Box::new(LocalPoolFactory(TwinCaches::new(&config.spec).into()));
    JobHandle::spawn_job(JobDependencies { config, resources, pool_factory, labeller: None }, writer, lock).await
}

#[tokio::test]
async fn job_executes_every_run_and_releases_its_lock() {
    let builder = create_builder(|| MockResponse::from_text("done"));
    let job = spawn_job(&builder).await.wait().await.unwrap();
    assert_eq!(job.get_status(), JobStatus::Success);
    assert_eq!(job.state.runs.values().filter(|run| run.scored.is_some()).count(), 2);
    assert!(!job.dir.is_live());
}

#[tokio::test]
async fn job_stops_at_its_turn_cap() {
    let mut builder = create_builder(|| MockResponse::from_text("done"));
    builder.spec.budget.caps.turns = Some(1);
    let job = spawn_job(&builder).await.wait().await.unwrap();
    assert_eq!(job.get_status(), JobStatus::BudgetExhausted);
    assert_eq!(builder.server.get_requests().len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn abort_does_not_wait_for_calls_in_flight() {
    let builder = create_builder(MockResponse::new_hanging);
    let handle = spawn_job(&builder).await;
    builder.server.wait_for_requests(1);
    handle.control().abort();
    let job = handle.wait().await.unwrap();
    assert_eq!(job.get_status(), JobStatus::Interrupted);
    assert!(job.state.runs.values().all(|run| run.end.is_none()));
}
