use std::sync::atomic::{AtomicUsize, Ordering};

use forkcast_config::TwinConfig;
use forkcast_journal::JobSpec;
use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::*;

type SyncResult = Result<(), JournalError>;

/// A Journal actor whose syncs block until the test gives their results.
struct TestJournal {
    handle: JournalHandle,
    dir: JobDir,
    /// Receives a sender for the result of each sync that starts.
    syncs: mpsc::UnboundedReceiver<oneshot::Sender<SyncResult>>,
    observed_count: Arc<AtomicUsize>,
    _directory: tempfile::TempDir,
}

impl TestJournal {
    async fn spawn_actor() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let dir = JobDir::from_path(directory.path().into());
        let mut spec = JobSpec::default();
        spec.twins.twins = vec![TwinConfig::default()];
        let writer = JournalWriter::create_journal(&dir, spec, vec![Fork::default()]).unwrap();
        let (sync_sender, syncs) = mpsc::unbounded_channel();
        let observed_count = Arc::new(AtomicUsize::new(0));
        let counter = observed_count.clone();
        let actor = JournalActor {
            observer: Some(Arc::new(move |_: &Record| {
                counter.fetch_add(1, Ordering::Relaxed);
            })),
            chaos: FaultInjector::default(),
            reader: Reader::open(&dir.get_journal_path()).unwrap(),
            sync: Arc::new(move || {
                let (result_sender, result) = oneshot::channel();
                sync_sender.send(result_sender).ok();
                result.blocking_recv().unwrap_or(Ok(()))
            }),
        };
        let (actor, _) = Actor::spawn(None, actor, writer).await.unwrap();
        Self { handle: JournalHandle(actor), dir, syncs, observed_count, _directory: directory }
    }

    /// Sends a commit without waiting, and returns the receiver of its reply.
    fn send_commit(&self) -> oneshot::Receiver<Result<(), Interruption>> {
        let (reply, receiver) = oneshot::channel();
        let record = Record::from_job_event(Event::ClockTicked);
        send_message(&self.handle.0, JournalMessage::Append(record, Some(reply.into())));
        receiver
    }

    /// Counts the lines after the job's spec and its fork.
    fn count_appended_lines(&self) -> usize {
        std::fs::read_to_string(self.dir.get_journal_path()).unwrap().lines().count() - 2
    }
}

fn build_scores_record(value: f64) -> Record {
    let scores = RunScores { scores: [("correct".into(), value)].into(), ..RunScores::default() };
    Record::new(Some(RunId(0)), "".into(), Event::RunScored(scores.into()))
}

#[tokio::test]
async fn queued_commits_share_one_sync() {
    let mut journal = TestJournal::spawn_actor().await;
    let replies = Vec::from_iter((0..50).map(|_| journal.send_commit()));
    let sync = journal.syncs.recv().await.unwrap();
    assert_eq!(journal.count_appended_lines(), 50);
    sync.send(Ok(())).unwrap();
    for reply in replies {
        assert_eq!(reply.await.unwrap(), Ok(()));
    }
    assert!(journal.syncs.is_empty());
}

#[tokio::test]
async fn commit_waits_for_a_sync_that_started_after_its_write() {
    let mut journal = TestJournal::spawn_actor().await;
    let mut first_reply = journal.send_commit();
    let first_sync = journal.syncs.recv().await.unwrap();
    let mut second_reply = journal.send_commit();
    journal.handle.get_progress().await.unwrap();
    assert!((&mut first_reply).now_or_never().is_none());

    first_sync.send(Ok(())).unwrap();
    assert_eq!(first_reply.await.unwrap(), Ok(()));
    let second_sync = journal.syncs.recv().await.unwrap();
    assert!((&mut second_reply).now_or_never().is_none());
    second_sync.send(Ok(())).unwrap();
    assert_eq!(second_reply.await.unwrap(), Ok(()));
}

#[tokio::test]
async fn append_without_a_waiter_is_synced_in_the_background() {
    let mut journal = TestJournal::spawn_actor().await;
    journal.handle.append_record(Record::from_job_event(Event::ClockTicked));
    journal.syncs.recv().await.unwrap();
    assert_eq!(journal.count_appended_lines(), 1);
}

#[tokio::test]
async fn duplicate_scores_are_neither_written_nor_observed() {
    let journal = TestJournal::spawn_actor().await;
    journal.handle.append_record(build_scores_record(1.0));
    journal.handle.append_record(build_scores_record(0.0));
    assert_eq!(journal.handle.read_scores(RunId(0)).await.unwrap().scores["correct"], 1.0);
    assert_eq!(journal.count_appended_lines(), 1);
    assert_eq!(journal.observed_count.load(Ordering::Relaxed), 1);

    journal.handle.append_record(Record::from_job_event(Event::ScoresChanged(Vec::new())));
    journal.handle.append_record(build_scores_record(0.5));
    assert_eq!(journal.handle.read_scores(RunId(0)).await.unwrap().scores["correct"], 0.5);
}

#[tokio::test]
async fn storage_failure_fails_every_waiting_and_later_request() {
    let mut journal = TestJournal::spawn_actor().await;
    let syncing_reply = journal.send_commit();
    let sync = journal.syncs.recv().await.unwrap();
    let waiting_reply = journal.send_commit();
    journal.handle.get_state().await.unwrap();
    let build_error = || JournalError::DiskFull { path: "journal.jsonl".into() };
    sync.send(Err(build_error())).unwrap();

    let expected = Err(Interruption::from(build_error()));
    assert_eq!(syncing_reply.await.unwrap(), expected);
    assert_eq!(waiting_reply.await.unwrap(), expected);
    assert_eq!(journal.send_commit().await.unwrap(), expected);
    assert_eq!(journal.handle.read_fork(0).await.map(drop), expected);
    assert_eq!(journal.count_appended_lines(), 2);
    assert_eq!(journal.observed_count.load(Ordering::Relaxed), 2);
}
