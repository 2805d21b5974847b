use forkcast_journal::{Event, JobKind};
use forkcast_model_server::MockResponse;
use tokio::sync::mpsc::unbounded_channel;

use super::*;
use crate::tests::fixture::{FIRST_RUN, TestJobBuilder, receive_next};

#[tokio::test]
async fn pool_restarts_a_crashed_twin_from_the_journal_and_reports_it_once() {
    let job = TestJobBuilder::new(JobKind::Experiment, "[scores.quality]\njudge = \"Is it good?\"", |request| {
        let is_judge = request.get_last_text().contains("Is it good?");
        MockResponse::from_text(if is_judge { r#"{"score": 1}"# } else { "draft" })
    });
    let job = job.with_pipeline("write [prompt=Write]; start -> write -> exit").with_panic_on_reply("{");
    let job = job.start_services().await;
    let (sender, mut results) = unbounded_channel();
    let report = Box::new(move |run, result| sender.send((run, result)).unwrap());
    let pool = PoolActor { services: job.services.clone(), caches: job.caches.clone(), report };
    let pool = ChildActor::spawn_child(pool, (), &job.supervisor).await.unwrap();

    send_message(&pool.0, PoolMessage::Start(RunAssignment { run: FIRST_RUN, leader: None }));
    assert_eq!(receive_next(&mut results).await, (FIRST_RUN, Ok(())));
    let is_judge_request: Vec<_> = job.get_prompts().iter().map(|prompt| prompt.contains("Is it good?")).collect();
    assert_eq!(is_judge_request, [false, true, true], "only the crashed call is repeated");
    assert_eq!(job.list_keys(Some(FIRST_RUN), |event| matches!(event, Event::RunFinished(_))).await.len(), 1);

    send_message(&pool.0, PoolMessage::Finished(FIRST_RUN, Ok(())));
    pool.send_request(PoolMessage::Close).await.unwrap();
    assert!(results.is_empty(), "a run that is not in flight is not reported");
}
