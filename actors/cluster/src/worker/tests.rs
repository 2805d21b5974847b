//! Drives the Worker's handler directly, with a mock coordinator.

use forkcast_broker::queue::OutgoingCommand;

use super::{
    test_support::{MockCoordinator, acquire_slot},
    *,
};
use crate::test_support::{RUN, build_broker_error, build_receipt, spawn_mailbox};

const ADDRESS: &str = "coordinator";
const CONCURRENCY: usize = 4;

/// A connected worker that accepts offers.
struct Fixture {
    actor: WorkerActor,
    myself: ActorRef<WorkerMessage>,
    state: WorkerState,
    coordinator: MockCoordinator,
    semaphore: Arc<Semaphore>,
}

impl Fixture {
    async fn start_actor() -> Self {
        let coordinator = MockCoordinator::new();
        let mut state = WorkerState { sender: Some(coordinator.sender.clone()), ..WorkerState::default() };
        state.offer_task.spawn(std::future::pending());
        let actor = WorkerActor(coordinator.client.settings.clone());
        let semaphore = Arc::new(Semaphore::new(CONCURRENCY));
        Self { actor, myself: spawn_mailbox().await.0, state, coordinator, semaphore }
    }

    async fn deliver_message(&mut self, message: WorkerMessage) {
        self.actor.handle(self.myself.clone(), message, &mut self.state).await.unwrap();
    }

    async fn deliver_offer(&mut self) {
        let offer = RunOffer { job: "job".into(), chaos: None, run: RUN, epoch: 7, is_isolated: false };
        let slot = acquire_slot(&self.semaphore);
        self.deliver_message(WorkerMessage::Offered(ADDRESS.into(), offer, build_receipt(), slot)).await;
    }

    async fn deliver_notice(&mut self, lease: u64, notice: CoordinatorNotice) {
        let event = BrokerEvent::Messages(ADDRESS.into(), vec![CoordinatorEnvelope { lease, notice }]);
        self.deliver_message(WorkerMessage::Broker(event)).await;
    }

    /// Delivers an offer that must start a session, and returns its lease number.
    async fn open_session(&mut self) -> u64 {
        self.deliver_offer().await;
        assert!(matches!(self.coordinator.receive_request().await, WorkerRequest::Hello { .. }));
        let claim = self.coordinator.receive_envelope().await;
        assert!(matches!(claim.request, WorkerRequest::Claim { run: RUN, epoch: 7, .. }));
        claim.lease
    }

    /// Delivers a heartbeat, and returns the request that it causes.
    async fn deliver_heartbeat(&mut self) -> WorkerRequest {
        self.deliver_message(WorkerMessage::Broker(BrokerEvent::Heartbeat)).await;
        self.coordinator.receive_request().await
    }
}

#[tokio::test]
async fn offers_share_a_session_and_a_stale_offer_frees_its_slot() {
    let mut fixture = Fixture::start_actor().await;
    let lease = fixture.open_session().await;
    fixture.deliver_offer().await;
    let claim = fixture.coordinator.receive_envelope().await;
    assert!(matches!(claim.request, WorkerRequest::Claim { .. }));
    assert_eq!(claim.lease, lease);
    assert_eq!(fixture.semaphore.available_permits(), CONCURRENCY - 2);
    let not_granted = serde_json::value::to_raw_value(&Ok::<Option<()>, Interruption>(None)).unwrap();
    fixture.deliver_notice(lease, CoordinatorNotice::Response(claim.request_id.unwrap(), not_granted)).await;
    assert_eq!(fixture.semaphore.available_permits(), CONCURRENCY - 1);
}

#[tokio::test]
async fn session_ends_when_the_coordinator_misses_its_heartbeats() {
    let mut fixture = Fixture::start_actor().await;
    let lease = fixture.open_session().await;
    fixture.deliver_heartbeat().await;
    fixture.deliver_notice(lease, CoordinatorNotice::Heartbeat).await;
    for _ in 0..LEASE_HEARTBEATS {
        assert!(matches!(fixture.deliver_heartbeat().await, WorkerRequest::Heartbeat));
    }
    assert!(matches!(fixture.deliver_heartbeat().await, WorkerRequest::Goodbye { crashed: false }));
    assert_eq!(fixture.semaphore.available_permits(), CONCURRENCY);
}

#[tokio::test]
async fn new_session_has_a_new_lease_and_ignores_notices_for_the_old_one() {
    let mut fixture = Fixture::start_actor().await;
    let old_lease = fixture.open_session().await;
    fixture.deliver_notice(old_lease, CoordinatorNotice::LeaseExpired).await;
    assert!(fixture.open_session().await > old_lease);
    fixture.deliver_notice(old_lease, CoordinatorNotice::LeaseExpired).await;
    assert_eq!(fixture.state.sessions.len(), 1);
    fixture.deliver_message(WorkerMessage::Broker(BrokerEvent::Disconnected(build_broker_error().await))).await;
    assert!(fixture.state.sessions.is_empty());
}

#[tokio::test]
async fn crashed_session_is_reported_to_its_coordinator() {
    let mut fixture = Fixture::start_actor().await;
    fixture.open_session().await;
    let failure = SupervisionEvent::ActorFailed(fixture.state.sessions[ADDRESS].actor.0.get_cell(), "a bug".into());
    fixture.actor.handle_supervisor_evt(fixture.myself.clone(), failure, &mut fixture.state).await.unwrap();
    assert!(matches!(fixture.coordinator.receive_request().await, WorkerRequest::Goodbye { crashed: true }));
    assert!(fixture.state.sessions.is_empty());
}

#[tokio::test]
async fn draining_worker_declines_offers_and_disconnects_after_its_last_run() {
    let mut fixture = Fixture::start_actor().await;
    fixture.open_session().await;
    fixture.state.running.store(1, Ordering::Relaxed);
    fixture.deliver_message(WorkerMessage::Drain).await;
    fixture.deliver_offer().await;
    assert!(matches!(fixture.deliver_heartbeat().await, WorkerRequest::Heartbeat));
    assert!(fixture.coordinator.commands.is_empty());

    fixture.state.running.store(0, Ordering::Relaxed);
    let Fixture { actor, myself, mut state, mut coordinator, .. } = fixture;
    let receive_disconnect = async {
        assert!(matches!(coordinator.receive_request().await, WorkerRequest::Heartbeat));
        assert!(matches!(coordinator.receive_request().await, WorkerRequest::Goodbye { crashed: false }));
        assert!(matches!(coordinator.commands.recv().await, Some(OutgoingCommand::Disconnect(_))));
    };
    tokio::join!(actor.handle_broker_event(BrokerEvent::Heartbeat, &myself, &mut state), receive_disconnect);
}
