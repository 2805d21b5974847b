//! The Journal actor: the only writer, which batches appends into one sync.

use std::{sync::Arc, time::Duration};

pub use forkcast_journal::ReadExtent;
use forkcast_journal::{
    Event, Fork, JobDir, JobState, JournalError, JournalWriter, Reader, Record, RunId, RunScores, RunSnapshot, Spend,
    get_unix_time_ms,
};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};
use serde::{Deserialize, Serialize};

use crate::{
    chaos::{FaultInjector, exit_at_fail_point},
    interruption::Interruption,
    options::EventObserver,
    supervision::{ChildActor, HandlerResult, send_message, send_request},
};

/// A record that no caller waits for is usually synced with the next awaited one. Otherwise it is synced after this
/// delay.
const BACKGROUND_SYNC_DELAY: Duration = Duration::from_millis(100);

type JournalReply<T> = RpcReplyPort<Result<T, Interruption>>;

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every message is an `Append`, so a box would only add an allocation"
)]
pub enum JournalMessage {
    /// Replies once the record is durable.
    Append(Record, Option<JournalReply<()>>),
    Read(Option<RunId>, ReadExtent, JournalReply<RunLog>),
    Fork(usize, JournalReply<Arc<Fork>>),
    /// Caches the state of a run after the steps that it has appended so far.
    SaveRunSnapshot(RunId, RunSnapshot),
    Progress(JournalReply<JobProgress>),
    State(JournalReply<JobState>),
    Close(RpcReplyPort<()>),
    /// Runs the callback once every earlier message has been handled.
    RunCallback(Box<dyn FnOnce() + Send>),
    Flush,
    SyncDue,
    Synced(Result<(), JournalError>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct RunLog {
    pub records: Vec<Record>,
    /// The state that the steps in `records` continue from.
    pub snapshot: Option<RunSnapshot>,
    /// Spend charged against the run's own caps.
    pub charged: Spend,
    /// What any request of the models under test left out.
    pub omissions: std::collections::BTreeSet<forkcast_core::Omission>,
}

pub struct JobProgress {
    pub paid: Spend,
    pub in_doubt: Spend,
    /// Model calls that have no result yet.
    pub open_call_count: u64,
    /// Questions that have no answer yet.
    pub question_count: usize,
    pub elapsed: Duration,
    pub finished_runs: usize,
    /// How many forks have all their runs scored, and what the job paid for those.
    pub finished_forks: (usize, Spend),
    /// Paid for work that belongs to no run.
    pub overhead: Spend,
}

#[derive(Clone)]
pub struct JournalHandle(pub ActorRef<JournalMessage>);

impl JournalHandle {
    /// Appends `record` without waiting. It becomes durable no later than any subsequent record.
    pub fn append_record(&self, record: Record) {
        send_message(&self.0, JournalMessage::Append(record, None));
    }

    /// Returns once the record is durable.
    pub async fn commit_record(&self, record: Record) -> Result<(), Interruption> {
        send_request(&self.0, |reply| JournalMessage::Append(record, Some(reply))).await?
    }

    /// Caches `snapshot`, the state of `run` after the steps that it has appended so far.
    pub fn save_run_snapshot(&self, run: RunId, snapshot: RunSnapshot) {
        send_message(&self.0, JournalMessage::SaveRunSnapshot(run, snapshot));
    }

    pub fn run_after_appends(&self, callback: impl FnOnce() + Send + 'static) {
        send_message(&self.0, JournalMessage::RunCallback(Box::new(callback)));
    }

    pub async fn read_run_log(&self, run: Option<RunId>, extent: ReadExtent) -> Result<RunLog, Interruption> {
        send_request(&self.0, |reply| JournalMessage::Read(run, extent, reply)).await?
    }

    /// The latest scores of a run that has been scored.
    pub async fn read_scores(&self, run: RunId) -> Result<RunScores, Interruption> {
        let records = self.read_run_log(Some(run), ReadExtent::Scores).await?.records;
        let scores = records.into_iter().rev().find_map(|record| match record.event {
            Event::RunScored(scores) => Some(*scores),
            _ => None,
        });
        Ok(scores.unwrap_or_default())
    }

    pub async fn read_fork(&self, index: usize) -> Result<Arc<Fork>, Interruption> {
        send_request(&self.0, |reply| JournalMessage::Fork(index, reply)).await?
    }

    pub async fn get_progress(&self) -> Result<JobProgress, Interruption> {
        send_request(&self.0, JournalMessage::Progress).await?
    }

    /// Returns the complete state. After a resume, the first call loads the runs that are already scored.
    pub async fn get_state(&self) -> Result<JobState, Interruption> {
        send_request(&self.0, JournalMessage::State).await?
    }

    pub async fn close_journal(&self) -> Result<(), Interruption> {
        send_request(&self.0, JournalMessage::Close).await
    }
}

pub struct JournalActor {
    observer: Option<EventObserver>,
    chaos: FaultInjector,
    reader: Reader,
    sync: Arc<dyn Fn() -> Result<(), JournalError> + Send + Sync>,
}

pub struct JournalState {
    /// After a failed write, nothing more is written and every request receives the error.
    writer: Result<JournalWriter, Interruption>,
    /// Twins of one fork start together, and share this copy of it.
    latest_fork: Option<(usize, Arc<Fork>)>,
    awaiting_sync: Vec<JournalReply<()>>,
    /// The reply ports of the appends that the sync in progress covers.
    syncing: Option<Vec<JournalReply<()>>>,
    is_flush_queued: bool,
    is_timer_set: bool,
    has_unsynced_records: bool,
}

impl JournalActor {
    pub async fn spawn_actor(
        dir: &JobDir,
        observer: Option<EventObserver>,
        chaos: FaultInjector,
        writer: JournalWriter,
        job: &ActorCell,
    ) -> Result<ChildActor<JournalMessage>, Interruption> {
        let journal = Self {
            observer,
            chaos,
            reader: Reader::open(&dir.get_journal_path())?,
            sync: Arc::new(writer.create_sync_function()?),
        };
        ChildActor::spawn_child(journal, writer, job).await
    }

    fn start_sync(&self, myself: &ActorRef<JournalMessage>, actor_state: &mut JournalState) {
        if actor_state.syncing.is_some() || actor_state.flush_writer().is_err() {
            return;
        }
        actor_state.syncing = Some(std::mem::take(&mut actor_state.awaiting_sync));
        actor_state.has_unsynced_records = false;
        let (sync, myself) = (self.sync.clone(), myself.clone());
        tokio::task::spawn_blocking(move || send_message(&myself, JournalMessage::Synced(sync())));
    }

    fn read_run_log(
        &self,
        actor_state: &mut JournalState,
        run: Option<RunId>,
        extent: ReadExtent,
    ) -> Result<RunLog, Interruption> {
        let index = actor_state.get_flushed_writer()?.locate_run_log(run, extent)?;
        let records = self.reader.read_records(&index.offsets)?;
        Ok(RunLog { records, snapshot: index.snapshot, charged: index.charged, omissions: index.omissions })
    }

    fn read_fork(&self, actor_state: &mut JournalState, index: usize) -> Result<Arc<Fork>, Interruption> {
        if let Some((_, fork)) = actor_state.latest_fork.as_ref().filter(|(latest, _)| *latest == index) {
            return Ok(fork.clone());
        }
        let offset = actor_state.get_flushed_writer()?.locate_fork(index)?;
        let fork = Arc::new(self.reader.read_fork(offset)?);
        actor_state.latest_fork = Some((index, fork.clone()));
        Ok(fork)
    }
}

impl JournalState {
    fn get_job_state(&self) -> Result<&JobState, Interruption> {
        self.writer.as_ref().map(JournalWriter::state).map_err(Interruption::clone)
    }

    /// Returns the writer once all its records are in the file, so that they can be read.
    fn get_flushed_writer(&mut self) -> Result<&mut JournalWriter, Interruption> {
        self.flush_writer()?;
        self.writer.as_mut().map_err(|interruption| interruption.clone())
    }

    /// A worker or twin can die between recording a run's scores and reporting its end, and the run is then restarted.
    /// The first scores are kept.
    fn is_duplicate_score(&self, record: &Record) -> bool {
        matches!(record.event, Event::RunScored(_))
            && self.get_job_state().is_ok_and(|state| record.run.is_some_and(|run| state.is_run_scored(run)))
    }

    fn try_write(
        &mut self,
        write: impl FnOnce(&mut JournalWriter) -> Result<(), JournalError>,
    ) -> Result<(), Interruption> {
        if let Ok(Err(error)) = self.writer.as_mut().map(write) {
            self.writer = Err(error.into());
        }
        let Err(interruption) = &self.writer else { return Ok(()) };
        for reply in self.awaiting_sync.drain(..) {
            reply.send(Err(interruption.clone())).ok();
        }
        Err(interruption.clone())
    }

    fn flush_writer(&mut self) -> Result<(), Interruption> {
        self.try_write(JournalWriter::flush_records)
    }
}

impl Actor for JournalActor {
    type Msg = JournalMessage;
    type State = JournalState;
    type Arguments = JournalWriter;

    async fn pre_start(
        &self,
        _: ActorRef<JournalMessage>,
        writer: JournalWriter,
    ) -> Result<JournalState, ActorProcessingErr> {
        Ok(JournalState {
            writer: Ok(writer),
            latest_fork: None,
            awaiting_sync: Vec::new(),
            syncing: None,
            is_flush_queued: false,
            is_timer_set: false,
            has_unsynced_records: false,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<JournalMessage>,
        message: JournalMessage,
        actor_state: &mut JournalState,
    ) -> HandlerResult {
        match message {
            JournalMessage::Append(record, reply) => {
                // Once the job has stopped, nothing would restart this actor.
                if !matches!(record.event, Event::JobStopped(_)) {
                    self.chaos.inject_panic("journal");
                }
                exit_at_fail_point("before-append");
                actor_state.awaiting_sync.extend(reply);
                actor_state.has_unsynced_records = true;
                let is_duplicate = actor_state.is_duplicate_score(&record);
                let written =
                    actor_state.try_write(|writer| if is_duplicate { Ok(()) } else { writer.append_record(&record) });
                if let Some(observe) = self.observer.as_ref().filter(|_| written.is_ok() && !is_duplicate) {
                    observe(&record);
                }
                // `Flush` queues behind the appends already in the mailbox, so they form one batch.
                if !std::mem::replace(&mut actor_state.is_flush_queued, true) {
                    send_message(&myself, JournalMessage::Flush);
                }
            }
            JournalMessage::RunCallback(callback) => callback(),
            JournalMessage::Flush => {
                actor_state.is_flush_queued = false;
                let flushed = actor_state.flush_writer();
                exit_at_fail_point("after-append");
                if flushed.is_ok() && !actor_state.awaiting_sync.is_empty() {
                    self.start_sync(&myself, actor_state);
                }
                if actor_state.has_unsynced_records && !std::mem::replace(&mut actor_state.is_timer_set, true) {
                    myself.send_after(BACKGROUND_SYNC_DELAY, || JournalMessage::SyncDue);
                }
            }
            JournalMessage::SyncDue => {
                actor_state.is_timer_set = false;
                if actor_state.has_unsynced_records && actor_state.writer.is_ok() {
                    self.start_sync(&myself, actor_state);
                    send_message(&myself, JournalMessage::Flush);
                }
            }
            JournalMessage::Synced(result) => {
                exit_at_fail_point("after-sync");
                let result = actor_state.try_write(|_| result);
                for reply in actor_state.syncing.take().into_iter().flatten() {
                    reply.send(result.clone()).ok();
                }
                if !actor_state.awaiting_sync.is_empty() {
                    self.start_sync(&myself, actor_state);
                }
            }
            JournalMessage::Read(run, extent, reply) => drop(reply.send(self.read_run_log(actor_state, run, extent))),
            JournalMessage::Fork(index, reply) => drop(reply.send(self.read_fork(actor_state, index))),
            JournalMessage::Progress(reply) => {
                let progress = actor_state.get_job_state().map(|state| JobProgress {
                    paid: state.paid,
                    in_doubt: state.in_doubt,
                    open_call_count: state.reserved.turns,
                    question_count: state.questions.len(),
                    elapsed: Duration::from_millis(state.get_working_ms(get_unix_time_ms())),
                    finished_runs: state.finished_runs,
                    finished_forks: state.finished_forks,
                    overhead: state.shared.paid,
                });
                reply.send(progress).ok();
            }
            JournalMessage::State(reply) => {
                let state =
                    actor_state.get_flushed_writer().and_then(|writer| Ok(writer.load_complete_state()?.clone()));
                reply.send(state).ok();
            }
            JournalMessage::SaveRunSnapshot(run, snapshot) => {
                if let Ok(writer) = &mut actor_state.writer {
                    writer.set_run_snapshot(run, snapshot);
                }
            }
            JournalMessage::Close(reply) => {
                if let Ok(writer) = std::mem::replace(&mut actor_state.writer, Err(Interruption::Draining)) {
                    tokio::task::spawn_blocking(|| writer.close_journal()).await?;
                }
                reply.send(()).ok();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
