//! Worker-side proxies for the job's Journal and Budget actors.

use std::sync::Arc;

use forkcast_journal::{Fork, Spend};
use forkcast_services::{
    BudgetHandle, BudgetMessage, HandlerResult, Interruption, JournalHandle, JournalMessage, Reservation,
};
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::client::CoordinatorClient;
use crate::protocol::WorkerRequest;

/// Forwards journal messages to the coordinator in order, and caches the latest fork.
pub struct JournalProxy(pub Arc<CoordinatorClient>);

type ForkReply = RpcReplyPort<Result<Arc<Fork>, Interruption>>;

/// Twins of one fork start together, and share one copy of it and one request for it.
pub enum SharedFork {
    Pending(Vec<ForkReply>),
    Resolved(Result<Arc<Fork>, Interruption>),
}

impl SharedFork {
    fn add_waiter(&mut self, reply: ForkReply) {
        match self {
            Self::Pending(waiting) => waiting.push(reply),
            Self::Resolved(fork) => drop(reply.send(fork.clone())),
        }
    }

    fn resolve_fork(&mut self, fork: Result<Arc<Fork>, Interruption>) {
        if let Self::Pending(waiting) = std::mem::replace(self, Self::Resolved(fork)) {
            for reply in waiting {
                self.add_waiter(reply);
            }
        }
    }
}

impl Actor for JournalProxy {
    type Msg = JournalMessage;
    type State = Option<(usize, Arc<Mutex<SharedFork>>)>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<JournalMessage>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(None)
    }

    async fn handle(
        &self,
        _: ActorRef<JournalMessage>,
        message: JournalMessage,
        latest: &mut Self::State,
    ) -> HandlerResult {
        let client = &self.0;
        match message {
            JournalMessage::Append(record, None) => client.send_notification(WorkerRequest::Append(record.into())),
            JournalMessage::Append(record, Some(reply)) => {
                client.send_request(WorkerRequest::Append(record.into()), |durable| drop(reply.send(durable)));
            }
            JournalMessage::Read(run, extent, reply) => {
                client.send_request(WorkerRequest::Read(run, extent), |log| drop(reply.send(log)));
            }
            JournalMessage::Fork(index, reply) => {
                latest.take_if(|(latest, _)| *latest != index);
                let (_, shared) = latest.get_or_insert_with(|| {
                    let shared = Arc::new(Mutex::new(SharedFork::Pending(Vec::new())));
                    let shared_fork = shared.clone();
                    client.send_request(WorkerRequest::Fork(index), move |fork| shared_fork.lock().resolve_fork(fork));
                    (index, shared)
                });
                shared.lock().add_waiter(reply);
            }
            JournalMessage::RunCallback(callback) => callback(),
            _ => return Err("a worker's journal proxy does not support job-wide requests".into()),
        }
        Ok(())
    }
}

/// Returns a handle that forwards budget messages to the coordinator. It needs no state, so it is not an actor.
pub fn create_budget_proxy(client: Arc<CoordinatorClient>, journal: JournalHandle) -> BudgetHandle {
    BudgetHandle::new_remote(move |budget, message| match message {
        BudgetMessage::Reserve(request, reply) => {
            let budget = budget.clone();
            client.send_request(WorkerRequest::Reserve(request), |grant: Result<_, Interruption>| {
                let build_reservation =
                    |(granted, lowered_by)| Reservation { budget, granted, lowered_by, spend: Spend::default() };
                reply.send(grant.map(build_reservation)).ok();
            });
        }
        BudgetMessage::Settle { granted, spend } => {
            // Settles after the call's result is appended. Otherwise it would release budget that the journal still
            // shows as reserved.
            let client = client.clone();
            journal.run_after_appends(move || client.send_notification(WorkerRequest::Settle { granted, spend }));
        }
    })
}

#[cfg(test)]
mod tests {
    use forkcast_services::ReservationRequest;

    use super::*;
    use crate::{
        test_support::{RESERVATION, RUN, build_record},
        worker::test_support::MockCoordinator,
    };

    async fn spawn_journal_proxy(coordinator: &MockCoordinator) -> JournalHandle {
        JournalHandle(Actor::spawn(None, JournalProxy(coordinator.client.clone()), ()).await.unwrap().0)
    }

    #[tokio::test]
    async fn commit_follows_earlier_appends_and_returns_the_coordinators_result() {
        let mut coordinator = MockCoordinator::new();
        let journal = spawn_journal_proxy(&coordinator).await;
        let failure = Err(Interruption::Storage("disk full".into()));
        journal.append_record(build_record(RUN));
        let (result, ()) = tokio::join!(journal.commit_record(build_record(RUN)), async {
            assert_eq!(coordinator.receive_envelope().await.request_id, None);
            assert!(matches!(coordinator.answer_request(failure.clone()).await, WorkerRequest::Append(_)));
        });
        assert_eq!(result, failure);
    }

    #[tokio::test]
    async fn readers_of_one_fork_share_one_request_and_one_copy() {
        let mut coordinator = MockCoordinator::new();
        let journal = spawn_journal_proxy(&coordinator).await;
        for index in [0, 1] {
            let fork = Fork { id: index.to_string().into(), ..Fork::default() };
            let (first, second, request) =
                tokio::join!(journal.read_fork(index), journal.read_fork(index), coordinator.answer_request(Ok(&fork)));
            assert!(matches!(request, WorkerRequest::Fork(requested) if requested == index));
            let cached = journal.read_fork(index).await.unwrap();
            assert_eq!(cached.id, fork.id);
            assert!(Arc::ptr_eq(&first.unwrap(), &cached));
            assert!(Arc::ptr_eq(&second.unwrap(), &cached));
            assert!(coordinator.commands.is_empty());
        }
    }

    #[tokio::test]
    async fn reservation_settles_after_earlier_appends() {
        let mut coordinator = MockCoordinator::new();
        let journal = spawn_journal_proxy(&coordinator).await;
        let pending = create_budget_proxy(coordinator.client.clone(), journal.clone()).reserve_spend(RESERVATION);
        let lowered = ReservationRequest { output_tokens: 100, ..RESERVATION };
        assert!(matches!(coordinator.answer_request(Ok((lowered, ()))).await, WorkerRequest::Reserve(RESERVATION)));
        let mut reservation = pending.await.unwrap();
        reservation.spend = Spend::EMPTY_TURN;
        journal.append_record(build_record(RUN));
        drop(reservation);
        assert!(matches!(coordinator.receive_request().await, WorkerRequest::Append(_)));
        let WorkerRequest::Settle { granted, spend } = coordinator.receive_request().await else {
            panic!("expected `Settle`")
        };
        assert_eq!(granted, lowered);
        assert_eq!(spend, Spend::EMPTY_TURN);
    }

    #[tokio::test]
    async fn grant_for_a_cancelled_caller_is_settled_without_spend() {
        let mut coordinator = MockCoordinator::new();
        let budget = create_budget_proxy(coordinator.client.clone(), spawn_journal_proxy(&coordinator).await);
        drop(budget.reserve_spend(RESERVATION));
        coordinator.answer_request(Ok((RESERVATION, ()))).await;
        let request = coordinator.receive_request().await;
        assert!(matches!(request, WorkerRequest::Settle { granted: RESERVATION, spend } if spend == Spend::default()));
    }

    #[tokio::test]
    async fn pending_and_later_requests_fail_when_the_lease_ends() {
        let coordinator = MockCoordinator::new();
        let journal = spawn_journal_proxy(&coordinator).await;
        let pending = create_budget_proxy(coordinator.client.clone(), journal.clone()).reserve_spend(RESERVATION);
        coordinator.client.cancel_pending_requests();
        assert_eq!(pending.await.err(), Some(Interruption::Crashed));
        assert_eq!(journal.commit_record(build_record(RUN)).await, Err(Interruption::Crashed));
    }
}
