//! The ForkEngine actor: finds the points at which conversations fork, and adds them to the running job.
//!
//! - `live`: scans a live source. `saved`: scans saved conversations that must be labelled first.
//! - `forks`: builds a fork. `forker`: journals each fork once. `publisher`: sends twins' messages back to Redis.
//! - `children`: the Job's handle to the ForkEngine, its Classifier and the Publisher.
//!
//! Reading and storing the input is in `forkcast_ingest`.

mod children;
mod fork_recorder;
mod forks;
mod live;
mod publisher;
#[cfg(test)]
mod tests;
mod transcript_scanner;

use std::{sync::Arc, time::Duration};

pub use children::ForkEngineChildren;
use fork_recorder::ForkRecorder;
use forkcast_ingest::{SourceBatch, SourceError, SourceLocation, SourceReader};
use forkcast_services::{HandlerResult, Interruption, ServiceHandles, send_message};
pub use forks::{build_fork, build_probe_fork, build_replay_fork, format_no_forks_error};
use live::LiveScanner;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::task::JoinSet;
use transcript_scanner::TranscriptScanner;

use crate::classifier::ClassifierHandle;

/// Interval at which a live scan checks for old segments and a due checkpoint, even if no batch arrives.
const TICK_INTERVAL: Duration = Duration::from_millis(500);

/// What the ForkEngine reports to the Job.
#[derive(Debug, PartialEq)]
pub enum ForkEngineEvent {
    /// The journal now has this many forks in total.
    Forked(usize),
    /// No more forks will be reported.
    Ended(Result<(), Interruption>),
}

pub type ForkEventCallback = Arc<dyn Fn(ForkEngineEvent) + Send + Sync>;

enum ForkEngineMessage {
    /// Opens the input and starts to scan it.
    Start,
    /// Scans the next batch of stored input: saved conversations, or the log since its checkpoint.
    ScanStored,
    /// Sent by the read task.
    Batch(Box<CompletedRead>),
    Tick,
    /// Replies with a summary of the input read so far, also after the scan has ended.
    GetNotes(RpcReplyPort<String>),
    /// Ends the scan without reporting it. Replies once the source and the `stream` directory are closed.
    Stop(RpcReplyPort<()>),
}

/// The result of one read. It returns `reader` to the actor, which starts the next read only after storing `batch`.
/// That is the back-pressure: the mailbox never holds more than one batch.
struct CompletedRead {
    reader: SourceReader,
    /// `None` at the end of the source.
    batch: Result<Option<SourceBatch>, SourceError>,
}

struct ForkEngineActor {
    services: Arc<ServiceHandles>,
    /// `None` for saved conversations.
    location: Option<SourceLocation>,
    /// `None` without a `[classifier]`.
    classifier: Option<ClassifierHandle>,
    report: ForkEventCallback,
}

#[derive(Default)]
struct ForkEngineState {
    /// `None` before the scan starts and after it ends.
    scanner: Option<Scanner>,
    /// The read in flight, if any. Dropping the set aborts it.
    read_task: JoinSet<()>,
    /// The notes of a live scan that has ended.
    final_notes: String,
}

enum Scanner {
    Live(Box<LiveScanner>),
    Saved(Box<TranscriptScanner>),
}

impl Scanner {
    fn format_notes(&self) -> String {
        match self {
            Self::Live(scanner) => scanner.format_notes(),
            Self::Saved(_) => String::new(),
        }
    }
}

/// What the actor does after a scanner has handled a message.
enum ScanAction {
    ScanStored,
    Read { reader: SourceReader, batch_size: usize },
    ScheduleTick,
    End,
}

impl ForkEngineActor {
    /// Returns `None` if there is nothing to scan.
    async fn open_scanner(&self) -> Result<Option<Scanner>, Interruption> {
        let job_state = self.services.journal.get_state().await?;
        let fork_recorder = ForkRecorder::new(self.services.clone(), self.report.clone(), &job_state)?;
        let examined_offset = job_state.examined;
        let is_rescoring = job_state.scores_changed.is_some();
        drop(job_state);
        if let Some(classifier) = self.classifier.as_ref().filter(|_| !is_rescoring) {
            classifier.load_embeddings().await?;
        }
        let services = self.services.clone();
        let classifier = self.classifier.clone();
        Ok(match &self.location {
            Some(location) => {
                Some(Scanner::Live(LiveScanner::open_source(services, classifier, fork_recorder, location)?.into()))
            }
            None if is_rescoring => None,
            None => Some(Scanner::Saved(
                TranscriptScanner::open_files(services, classifier, fork_recorder, examined_offset)?.into(),
            )),
        })
    }

    fn report_end(&self, result: Result<(), Interruption>) {
        // The Job learns of a crash from its supervision event.
        if result != Err(Interruption::Crashed) {
            (self.report)(ForkEngineEvent::Ended(result));
        }
    }

    /// Passes `step` to the scanner, unless the scan has ended.
    async fn advance_scan(&self, myself: ActorRef<ForkEngineMessage>, state: &mut ForkEngineState, step: ScanStep) {
        // Moved out of the state, so that a panic closes its files before the Job restarts this actor.
        let Some(mut scanner) = state.scanner.take() else { return };
        let next_step = match (&mut scanner, step) {
            (Scanner::Saved(scanner), _) => scanner.scan_next_batch().await,
            (Scanner::Live(scanner), ScanStep::Stored) => scanner.rescan_next_batch().await,
            (Scanner::Live(scanner), ScanStep::Batch(read)) => scanner.handle_read(*read).await,
            (Scanner::Live(scanner), ScanStep::Tick) => {
                scanner.maintain_store().await.map(|()| ScanAction::ScheduleTick)
            }
        };
        match next_step {
            Ok(ScanAction::ScanStored) => send_message(&myself, ForkEngineMessage::ScanStored),
            Ok(ScanAction::ScheduleTick) => drop(myself.send_after(TICK_INTERVAL, || ForkEngineMessage::Tick)),
            Ok(ScanAction::Read { mut reader, batch_size }) => {
                state.read_task.spawn(async move {
                    let batch = reader.read_batch(batch_size).await;
                    send_message(&myself, ForkEngineMessage::Batch(CompletedRead { reader, batch }.into()));
                });
            }
            Ok(ScanAction::End) | Err(_) => {
                state.close_scanner(scanner).await;
                return self.report_end(next_step.map(drop));
            }
        }
        state.scanner = Some(scanner);
    }
}

/// The messages that advance a scan. A scan of saved conversations receives only `Stored`.
enum ScanStep {
    Stored,
    Batch(Box<CompletedRead>),
    Tick,
}

impl ForkEngineState {
    async fn close_scanner(&mut self, scanner: Scanner) {
        self.final_notes = scanner.format_notes();
        self.read_task.shutdown().await;
    }
}

impl Actor for ForkEngineActor {
    type Msg = ForkEngineMessage;
    type State = ForkEngineState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<ForkEngineMessage>, (): ()) -> Result<ForkEngineState, ActorProcessingErr> {
        Ok(ForkEngineState::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<ForkEngineMessage>,
        message: ForkEngineMessage,
        state: &mut ForkEngineState,
    ) -> HandlerResult {
        // A read task that panicked sends no batch, so it fails this actor at the next tick.
        while let Some(joined) = state.read_task.try_join_next() {
            joined?;
        }
        match message {
            ForkEngineMessage::Start => match self.open_scanner().await {
                Ok(Some(scanner)) => {
                    send_message(&myself, ForkEngineMessage::ScanStored);
                    if matches!(scanner, Scanner::Live(_)) {
                        myself.send_after(TICK_INTERVAL, || ForkEngineMessage::Tick);
                    }
                    state.scanner = Some(scanner);
                }
                result => self.report_end(result.map(drop)),
            },
            ForkEngineMessage::ScanStored => self.advance_scan(myself, state, ScanStep::Stored).await,
            ForkEngineMessage::Batch(read) => self.advance_scan(myself, state, ScanStep::Batch(read)).await,
            ForkEngineMessage::Tick => self.advance_scan(myself, state, ScanStep::Tick).await,
            ForkEngineMessage::GetNotes(reply) => {
                reply
                    .send(state.scanner.as_ref().map_or_else(|| state.final_notes.clone(), Scanner::format_notes))
                    .ok();
            }
            ForkEngineMessage::Stop(reply) => {
                if let Some(scanner) = state.scanner.take() {
                    state.close_scanner(scanner).await;
                }
                reply.send(()).ok();
            }
        }
        Ok(())
    }
}

fn convert_source_error(error: SourceError) -> Interruption {
    match error {
        SourceError::Storage(error) => error.into(),
        error => Interruption::new_paused(error),
    }
}
