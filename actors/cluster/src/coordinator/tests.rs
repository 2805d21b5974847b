//! Drives the Coordinator's handler directly, with a mock broker and a mock journal.

use forkcast_broker::{WorkerCapacity, queue::OutgoingCommand};
use forkcast_core::Caps;
use forkcast_journal::{JobDir, Spend};
use forkcast_pipeline::JobConfig;
use forkcast_services::{
    Account, BudgetActor, BudgetHandle, JobResources, JournalHandle, JournalMessage, send_request,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedReceiver;

use super::*;
use crate::{
    protocol::CoordinatorEnvelope,
    test_support::{RESERVATION, RUN, build_broker_error, build_receipt, build_record, build_spec, spawn_mailbox},
};

type RunResult = (RunId, Result<(), Interruption>);

/// A connected coordinator that has offered `RUN`.
struct Fixture {
    actor: CoordinatorActor,
    myself: ActorRef<CoordinatorMessage>,
    state: CoordinatorState,
    commands: UnboundedReceiver<OutgoingCommand>,
    offers: Vec<(QueueKey, RunOffer)>,
    notices: Vec<CoordinatorNotice>,
    last_request_id: u64,
    records: Arc<Mutex<Vec<Record>>>,
    results: Arc<Mutex<Vec<RunResult>>>,
    _directory: tempfile::TempDir,
}

async fn spawn_mock_journal(records: Arc<Mutex<Vec<Record>>>) -> JournalHandle {
    let (journal, mut messages) = spawn_mailbox().await;
    tokio::spawn(async move {
        while let Some(message) = messages.recv().await {
            match message {
                JournalMessage::Append(record, reply) => {
                    records.lock().push(record);
                    if let Some(reply) = reply {
                        reply.send(Ok(())).ok();
                    }
                }
                JournalMessage::RunCallback(callback) => callback(),
                JournalMessage::Read(.., reply) => drop(reply.send(Ok(Default::default()))),
                _ => panic!("unexpected journal message"),
            }
        }
    });
    JournalHandle(journal)
}

impl Fixture {
    async fn start_actor() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let job_directory = JobDir::from_path(directory.path().into());
        let config = JobConfig::new(build_spec(), job_directory, Default::default(), Vec::new());
        let resources = JobResources::new(&config, Default::default()).unwrap();
        let records = Arc::<Mutex<Vec<Record>>>::default();
        let journal = spawn_mock_journal(records.clone()).await;
        let account = Account::new(Caps { tokens: Some(10_000), ..Caps::default() }, Spend::default());
        let budget = BudgetHandle::new(Actor::spawn(None, BudgetActor(Default::default()), account).await.unwrap().0);
        let (myself, _) = spawn_mailbox().await;
        let services = ServiceHandles::new(config.into(), resources.into(), journal, budget, myself.get_cell());
        let results = Arc::<Mutex<Vec<RunResult>>>::default();
        let reported = results.clone();
        let report = Box::new(move |run, result| reported.lock().push((run, result)));
        let (sender, commands) = MessageSender::create_channel();
        let mut fixture = Self {
            actor: CoordinatorActor { services, broker: "unused".into(), report },
            myself,
            state: CoordinatorState::default(),
            commands,
            offers: Vec::new(),
            notices: Vec::new(),
            last_request_id: 0,
            records,
            results,
            _directory: directory,
        };
        fixture.deliver_event(BrokerEvent::Connected(sender)).await;
        let assignment = RunAssignment { run: RUN, leader: None };
        fixture.deliver_message(CoordinatorMessage::Pool(PoolMessage::Start(assignment))).await;
        fixture
    }

    fn record_command(&mut self, command: OutgoingCommand) {
        match command {
            OutgoingCommand::Offer(queue_key, json) => {
                self.offers.push((queue_key, serde_json::from_slice(&json).unwrap()))
            }
            OutgoingCommand::Message(_, json) => {
                self.notices.push(serde_json::from_slice::<CoordinatorEnvelope>(&json).unwrap().notice);
            }
            OutgoingCommand::Withdraw(_) | OutgoingCommand::Disconnect(_) => {}
        }
    }

    async fn deliver_message(&mut self, message: CoordinatorMessage) {
        self.actor.handle(self.myself.clone(), message, &mut self.state).await.unwrap();
        while let Ok(command) = self.commands.try_recv() {
            self.record_command(command);
        }
    }

    async fn deliver_event(&mut self, event: BrokerEvent<WorkerEnvelope>) {
        self.deliver_message(CoordinatorMessage::Broker(event)).await;
    }

    async fn deliver_heartbeats(&mut self, count: u32) {
        for _ in 0..count {
            self.deliver_event(BrokerEvent::Heartbeat).await;
        }
    }

    async fn send_notification(&mut self, lease: u64, request: WorkerRequest) {
        let envelope = WorkerEnvelope { lease, request_id: None, request };
        self.deliver_event(BrokerEvent::Messages("address".into(), vec![envelope])).await;
    }

    async fn fetch_response<T: DeserializeOwned>(
        &mut self,
        lease: u64,
        request: WorkerRequest,
    ) -> Result<T, Interruption> {
        self.last_request_id += 1;
        let envelope = WorkerEnvelope { lease, request_id: Some(self.last_request_id), request };
        self.deliver_event(BrokerEvent::Messages("address".into(), vec![envelope])).await;
        loop {
            for notice in &self.notices {
                if let CoordinatorNotice::Response(id, json) = notice
                    && *id == self.last_request_id
                {
                    return serde_json::from_str(json.get()).unwrap();
                }
            }
            let command = self.commands.recv().await.unwrap();
            self.record_command(command);
        }
    }

    /// Opens `lease`, and returns whether its claim on `RUN` with `epoch` is granted.
    async fn try_claim(&mut self, lease: u64, epoch: u64) -> bool {
        self.send_notification(lease, WorkerRequest::Hello { worker: "worker".into() }).await;
        let claim = WorkerRequest::Claim { run: RUN, epoch, receipt: build_receipt() };
        self.fetch_response::<Option<RunAssignment>>(lease, claim).await.unwrap().is_some()
    }

    async fn claim_latest_offer(&mut self, lease: u64) {
        assert!(self.try_claim(lease, self.get_latest_offer().epoch).await);
    }

    async fn claim_and_crash(&mut self, lease: u64) {
        self.claim_latest_offer(lease).await;
        self.send_notification(lease, WorkerRequest::Goodbye { crashed: true }).await;
    }

    fn get_latest_offer(&self) -> &RunOffer {
        &self.offers.last().unwrap().1
    }

    async fn take_records(&self) -> Vec<Record> {
        let flush =
            |reply: ractor::RpcReplyPort<()>| JournalMessage::RunCallback(Box::new(move || reply.send(()).unwrap()));
        send_request(&self.actor.services.journal.0, flush).await.unwrap();
        std::mem::take(&mut self.records.lock())
    }
}

#[tokio::test]
async fn only_the_first_claim_with_the_latest_epoch_is_granted() {
    let mut fixture = Fixture::start_actor().await;
    let first_epoch = fixture.get_latest_offer().epoch;
    assert!(fixture.try_claim(1, first_epoch).await);
    assert!(!fixture.try_claim(2, first_epoch).await);
    fixture.send_notification(1, WorkerRequest::Ended(RUN, RunEndReason::Requeued)).await;
    assert!(!fixture.try_claim(3, first_epoch).await);
    fixture.claim_latest_offer(4).await;
    fixture.send_notification(1, WorkerRequest::Ended(RUN, RunEndReason::Scored)).await;
    assert!(fixture.results.lock().is_empty(), "lease 1 no longer holds the run");
    fixture.send_notification(4, WorkerRequest::Ended(RUN, RunEndReason::Scored)).await;
    assert_eq!(*fixture.results.lock(), [(RUN, Ok(()))]);
}

#[tokio::test]
async fn lease_appends_only_to_its_own_runs() {
    let mut fixture = Fixture::start_actor().await;
    fixture.claim_latest_offer(1).await;
    assert!(!fixture.try_claim(2, 0).await);
    let build_append = || WorkerRequest::Append(build_record(RUN).into());
    assert_eq!(fixture.fetch_response::<()>(2, build_append()).await, Err(Interruption::Crashed));
    assert_eq!(fixture.fetch_response(1, build_append()).await, Ok(()));
    assert_eq!(fixture.take_records().await.len(), 1);
}

#[tokio::test]
async fn expired_lease_is_fenced_and_its_run_is_offered_again() {
    let mut fixture = Fixture::start_actor().await;
    fixture.claim_latest_offer(1).await;
    fixture.deliver_heartbeats(LEASE_HEARTBEATS).await;
    fixture.send_notification(1, WorkerRequest::Heartbeat).await;
    fixture.deliver_heartbeats(LEASE_HEARTBEATS).await;
    assert_eq!(fixture.offers.len(), 1);
    fixture.deliver_heartbeats(1).await;
    assert_eq!(fixture.offers.len(), 2);
    assert!(fixture.offers[1].0.is_reassigned);
    fixture.send_notification(1, WorkerRequest::Append(build_record(RUN).into())).await;
    assert!(matches!(fixture.notices.last(), Some(CoordinatorNotice::LeaseExpired)));
    assert!(fixture.take_records().await.is_empty());
}

#[tokio::test]
async fn revoked_lease_is_charged_its_unsettled_reservations() {
    let mut fixture = Fixture::start_actor().await;
    fixture.claim_latest_offer(1).await;
    fixture.fetch_response::<serde_json::Value>(1, WorkerRequest::Reserve(RESERVATION)).await.unwrap();
    fixture.send_notification(1, WorkerRequest::Settle { granted: RESERVATION, spend: Spend::default() }).await;
    fixture.fetch_response::<serde_json::Value>(1, WorkerRequest::Reserve(RESERVATION)).await.unwrap();
    fixture.send_notification(1, WorkerRequest::Goodbye { crashed: true }).await;
    // Of 10,000 tokens, 6000 are charged and 1000 are this call's input.
    assert_eq!(fixture.actor.services.budget.reserve_spend(RESERVATION).await.unwrap().granted.output_tokens, 3000);
}

#[tokio::test]
async fn run_is_isolated_after_two_worker_losses_and_voided_after_four() {
    let mut fixture = Fixture::start_actor().await;
    for lease in 1..=4 {
        fixture.claim_and_crash(lease).await;
    }
    let isolation: Vec<bool> = fixture.offers.iter().map(|(_, offer)| offer.is_isolated).collect();
    assert_eq!(isolation, [false, false, true, true]);
    assert_eq!(*fixture.results.lock(), [(RUN, Ok(()))]);
    let records = fixture.take_records().await;
    assert!(matches!(&records[0].event, Event::RunFinished(end) if end.fault == Some(RunFault::WorkerLost)));
}

#[tokio::test]
async fn progress_resets_the_loss_count_and_ends_isolation() {
    let mut fixture = Fixture::start_actor().await;
    for lease in 1..=3 {
        fixture.claim_and_crash(lease).await;
    }
    fixture.claim_latest_offer(4).await;
    fixture.send_notification(4, WorkerRequest::Append(build_record(RUN).into())).await;
    assert!(matches!(fixture.notices.last(), Some(CoordinatorNotice::IsolationEnded(RUN))));
    fixture.send_notification(4, WorkerRequest::Goodbye { crashed: true }).await;
    assert!(!fixture.get_latest_offer().is_isolated);
}

#[tokio::test]
async fn broker_outages_are_not_counted_as_worker_losses() {
    let mut fixture = Fixture::start_actor().await;
    for lease in 0..=LOSSES_UNTIL_FAILURE {
        fixture.claim_latest_offer(lease.into()).await;
        fixture.deliver_event(BrokerEvent::Disconnected(build_broker_error().await)).await;
        let (sender, commands) = MessageSender::create_channel();
        fixture.commands = commands;
        fixture.deliver_event(BrokerEvent::Connected(sender)).await;
        fixture.deliver_heartbeats(LEASE_HEARTBEATS).await;
        assert!(!fixture.get_latest_offer().is_isolated);
    }
}

#[tokio::test]
async fn run_that_needs_commands_pauses_the_job_if_no_worker_allows_them() {
    let mut fixture = Fixture::start_actor().await;
    fixture.claim_latest_offer(1).await;
    fixture.send_notification(1, WorkerRequest::Ended(RUN, RunEndReason::NeedsCommands)).await;
    assert!(fixture.offers[1].0.needs_commands);
    for allows_commands in [true, false] {
        assert!(fixture.results.lock().is_empty());
        let capacity =
            WorkerCapacity { queues: vec![DEFAULT_QUEUE.into()], allows_commands, concurrency: 1, running: 0 };
        let role = MemberRole::Worker(capacity);
        let member = Member { name: "worker".into(), version: VERSION.into(), role, heartbeat_age: Duration::ZERO };
        fixture.deliver_event(BrokerEvent::Members(vec![member])).await;
    }
    assert!(matches!(fixture.results.lock()[..], [(RUN, Err(Interruption::Paused(_)))]));
}

#[tokio::test]
async fn pause_notifies_workers_and_ends_only_unclaimed_runs() {
    let mut fixture = Fixture::start_actor().await;
    fixture.claim_latest_offer(1).await;
    let unclaimed = RunAssignment { run: RunId(1), leader: None };
    fixture.deliver_message(CoordinatorMessage::Pool(PoolMessage::Start(unclaimed))).await;
    fixture.deliver_message(CoordinatorMessage::Pause).await;
    assert!(matches!(fixture.notices.last(), Some(CoordinatorNotice::Pause)));
    assert_eq!(*fixture.results.lock(), [(RunId(1), Err(Interruption::Draining))]);
}
