use std::{fs, io::Write};

use forkcast_ingest::save_unlabelled_conversations;
use forkcast_journal::{Continuation, Event, JobKind, RunEnd, RunScores};
use forkcast_model_server::MockResponse;
use tokio::{
    net::TcpListener,
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
};

use super::{
    publisher::{PublisherActor, PublisherMessage},
    *,
};
use crate::tests::fixture::{FIRST_RUN, TestJob, TestJobBuilder, build_conversation, receive_next};

fn create_builder(kind: JobKind, method: &str, response: fn() -> MockResponse) -> TestJobBuilder {
    let tables = format!(
        "[[triggers]]\ntouchpoint = \"escalation\"\n[classifier]\ncatalogue = \"labels.json\"\nmethods = [\"{method}\"]"
    );
    TestJobBuilder::new(kind, &tables, move |_| response())
}

async fn start_watch(method: &str, response: fn() -> MockResponse) -> TestJob {
    let mut builder = create_builder(JobKind::Watch, method, response);
    builder.spec.source = Some(builder.directory.path().join("source.jsonl").to_str().unwrap().into());
    builder.start_services().await
}

fn append_message(job: &TestJob, conversation_id: &str, text: &str) {
    let row = serde_json::json!({"conversation_id": conversation_id, "role": "user", "content": text});
    let file = fs::File::options().append(true).create(true).open(job.services.config.spec.source.as_ref().unwrap());
    file.unwrap().write_all(format!("{row}\n").as_bytes()).unwrap();
}

async fn spawn_engine(job: &TestJob) -> (ForkEngineChildren, UnboundedReceiver<ForkEngineEvent>) {
    let (sender, events) = unbounded_channel();
    let report = Arc::new(move |event| drop(sender.send(event)));
    let children =
        ForkEngineChildren::spawn_actors(&job.services, job.caches.labeller.clone(), report, &job.supervisor).await;
    (children.unwrap().unwrap(), events)
}

async fn list_fork_ids(job: &TestJob) -> Vec<String> {
    job.services.journal.get_state().await.unwrap().forks.iter().map(|fork| fork.id.to_string()).collect()
}

#[tokio::test]
async fn engine_answers_while_it_follows_a_source_and_a_restart_forks_nothing_twice() {
    let job = start_watch("regex", MockResponse::new_empty).await;
    append_message(&job, "a", "Thanks");
    append_message(&job, "b", "Your manager");
    let (engine, mut events) = spawn_engine(&job).await;
    assert_eq!(receive_next(&mut events).await, ForkEngineEvent::Forked(1));
    assert_eq!(engine.collect_notes().await, "2 entries read");
    engine.stop_engine().await;
    append_message(&job, "c", "A manager");
    assert_eq!(engine.collect_notes().await, "2 entries read");

    let (restarted_engine, mut restarted_events) = spawn_engine(&job).await;
    assert_eq!(receive_next(&mut restarted_events).await, ForkEngineEvent::Forked(2));
    assert_eq!(restarted_engine.collect_notes().await, "3 entries read");
    assert_eq!(list_fork_ids(&job).await, ["b@1", "c@1"]);
    assert!(events.is_empty(), "a stopped engine reports nothing");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn engine_reads_no_batch_while_one_is_being_labelled_and_still_stops() {
    let job = start_watch("model", MockResponse::new_hanging).await;
    append_message(&job, "a", "Your manager");
    let (engine, events) = spawn_engine(&job).await;
    job.server.wait_for_requests(1);
    append_message(&job, "b", "A manager");
    engine.stop_engine().await;
    assert_eq!(engine.collect_notes().await, "1 entry read");
    assert!(events.is_empty());
}

#[tokio::test]
async fn engine_scans_saved_conversations_in_batches_and_reports_the_end() {
    let job = create_builder(JobKind::Conversations, "regex", MockResponse::new_empty).start_services().await;
    let get_text = |index| if index % 200 == 0 { "Your manager" } else { "Thanks" };
    let conversations = (0..300).map(|index| build_conversation(&format!("c{index}"), get_text(index)));
    save_unlabelled_conversations(&job.services.config.dir, conversations.collect()).unwrap();
    let (_engine, mut events) = spawn_engine(&job).await;
    for expected in [ForkEngineEvent::Forked(1), ForkEngineEvent::Forked(2), ForkEngineEvent::Ended(Ok(()))] {
        assert_eq!(receive_next(&mut events).await, expected);
    }
    assert_eq!(list_fork_ids(&job).await, ["c0@1", "c200@1"]);
}

/// Starts a watch whose first run is scored but not published. The listener stands in for Redis.
async fn start_unpublished_job(conversation: Option<Continuation>) -> (TestJob, TcpListener, String) {
    let builder = TestJobBuilder::new(JobKind::Watch, "", |_| MockResponse::new_empty());
    let job = builder.with_conversation("Hi").start_services().await;
    let scope = job.open_scope().await;
    scope.record_event("", Event::RunFinished(RunEnd { conversation, ..RunEnd::default() }.into()));
    scope.record_event("", Event::RunScored(RunScores::default().into()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    (job, listener, url)
}

async fn count_publications(job: &TestJob) -> usize {
    job.list_keys(Some(FIRST_RUN), |event| matches!(event, Event::Published)).await.len()
}

#[tokio::test]
async fn publisher_marks_an_earlier_run_as_published_once() {
    let (job, _listener, url) = start_unpublished_job(None).await;
    let publisher = PublisherActor::spawn_actor(&job.services, &url, &job.supervisor).await.unwrap();
    publisher.send_request(PublisherMessage::Drain).await.unwrap();
    assert_eq!(count_publications(&job).await, 1);
    send_message(&publisher.0, PublisherMessage::Publish(FIRST_RUN));
    publisher.send_request(PublisherMessage::Drain).await.unwrap();
    assert_eq!(count_publications(&job).await, 1);
}

#[tokio::test]
async fn publisher_retries_a_lost_connection_and_leaves_the_run_unpublished() {
    let (job, listener, url) = start_unpublished_job(Some(Continuation::default())).await;
    let _publisher = PublisherActor::spawn_actor(&job.services, &url, &job.supervisor).await.unwrap();
    for _ in 0..2 {
        drop(tokio::time::timeout(Duration::from_secs(120), listener.accept()).await.unwrap().unwrap());
    }
    assert_eq!(count_publications(&job).await, 0);
}
