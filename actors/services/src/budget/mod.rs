//! The Budget actor: the job's account, which reserves before each call and settles after.

mod account;
mod busy_time;
mod meter;

use std::{collections::VecDeque, sync::Arc};

pub use account::{Account, Admission, Cap, ReservationRequest};
use forkcast_journal::Spend;
pub use meter::{Meter, ReservationGuard, ResourceUsage, Timer};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::sync::oneshot;

use crate::{
    chaos::FaultInjector,
    interruption::Interruption,
    supervision::{HandlerResult, send_message},
};

/// A message to the Budget actor.
pub enum BudgetMessage {
    /// Replies once the call fits the job's caps, or can never fit them.
    Reserve(ReservationRequest, RpcReplyPort<Result<Reservation, Interruption>>),
    /// Releases the reservation `granted` and charges `spend`.
    Settle { granted: ReservationRequest, spend: Spend },
}

/// Sends messages to the job's Budget actor, which may be in another process.
#[derive(Clone)]
pub struct BudgetHandle(BudgetLocation);

type MessageForwarder = dyn Fn(&BudgetHandle, BudgetMessage) + Send + Sync;

#[derive(Clone)]
enum BudgetLocation {
    Local(ActorRef<BudgetMessage>),
    Remote(Arc<MessageForwarder>),
}

impl BudgetHandle {
    /// Returns a handle to the Budget actor `budget` in this process.
    pub fn new(budget: ActorRef<BudgetMessage>) -> Self {
        Self(BudgetLocation::Local(budget))
    }

    /// Returns a handle to a Budget actor in another process. `forward` receives the handle and each message, and must
    /// not block.
    pub fn new_remote(forward: impl Fn(&Self, BudgetMessage) + Send + Sync + 'static) -> Self {
        Self(BudgetLocation::Remote(Arc::new(forward)))
    }

    /// Reserves `request`. The message is sent immediately, not on first poll, so calls are admitted in call order.
    pub fn reserve_spend(
        &self,
        request: ReservationRequest,
    ) -> impl Future<Output = Result<Reservation, Interruption>> + use<> {
        let (reply, response) = oneshot::channel();
        self.send_message(BudgetMessage::Reserve(request, reply.into()));
        async { response.await.map_err(|_| Interruption::Crashed)? }
    }

    fn send_message(&self, message: BudgetMessage) {
        match &self.0 {
            BudgetLocation::Local(budget) => send_message(budget, message),
            BudgetLocation::Remote(forward) => forward(self, message),
        }
    }
}

/// Settles when dropped, so a cancelled or crashed caller leaves nothing reserved.
pub struct Reservation {
    pub budget: BudgetHandle,
    pub granted: ReservationRequest,
    pub lowered_by: Option<Cap>,
    /// The amount charged on drop.
    pub spend: Spend,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.send_message(BudgetMessage::Settle { granted: self.granted, spend: self.spend });
    }
}

impl Cap {
    pub fn into_interruption(self) -> Interruption {
        let flag = match self {
            Self::Tokens(_) => "--budget-tokens",
            Self::Cost(_) => "--budget-cost",
            Self::Turns(_) => "--budget-turns",
        };
        Interruption::Budget(format!("the next call does not fit the job's {self}. Resume with a higher {flag}"))
    }
}

/// Admits the job's model calls against its caps, in arrival order.
pub struct BudgetActor(pub FaultInjector);

pub struct BudgetState {
    account: Account,
    /// FIFO, so that small calls cannot starve a large one.
    waiting: VecDeque<(ReservationRequest, RpcReplyPort<Result<Reservation, Interruption>>)>,
}

impl Actor for BudgetActor {
    type Msg = BudgetMessage;
    type State = BudgetState;
    type Arguments = Account;

    async fn pre_start(&self, _: ActorRef<BudgetMessage>, account: Account) -> Result<BudgetState, ActorProcessingErr> {
        Ok(BudgetState { account, waiting: VecDeque::new() })
    }

    async fn handle(
        &self,
        myself: ActorRef<BudgetMessage>,
        message: BudgetMessage,
        state: &mut BudgetState,
    ) -> HandlerResult {
        self.0.inject_panic("budget");
        match message {
            BudgetMessage::Reserve(request, reply) => state.waiting.push_back((request, reply)),
            BudgetMessage::Settle { granted, spend } => {
                state.account.overrun.record_call(granted.to_spend(), spend);
                state.account.settle_reservation(granted.to_spend(), spend);
            }
        }
        while let Some((request, reply)) = state.waiting.pop_front() {
            let response = match state.account.admit_reservation(request, 0) {
                Admission::Granted(granted, lowered_by) => Ok(Reservation {
                    budget: BudgetHandle::new(myself.clone()),
                    granted,
                    lowered_by,
                    spend: Spend::default(),
                }),
                Admission::Refused(cap) => Err(cap.into_interruption()),
                Admission::Wait => {
                    state.waiting.push_front((request, reply));
                    break;
                }
            };
            reply.send(response).ok();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use forkcast_core::Caps;

    use super::*;

    const TOKEN_CAP: u64 = 10_000;

    async fn spawn_budget() -> BudgetHandle {
        let account = Account::new(Caps { tokens: Some(TOKEN_CAP), ..Caps::default() }, Spend::default());
        BudgetHandle::new(Actor::spawn(None, BudgetActor(FaultInjector::default()), account).await.unwrap().0)
    }

    fn build_request(output_tokens: u32) -> ReservationRequest {
        ReservationRequest { input_tokens: 1000, output_tokens, price: None }
    }

    fn settle_reservation(mut reservation: Reservation, output_tokens: u32) {
        reservation.spend = build_request(output_tokens).to_spend();
    }

    #[tokio::test]
    async fn small_call_does_not_overtake_a_waiting_large_call() {
        let budget = spawn_budget().await;
        let first = budget.reserve_spend(build_request(5000)).await.unwrap();
        let large = budget.reserve_spend(build_request(5000));
        // Fits beside `first`, so only the queue's order can hold it back.
        let small = budget.reserve_spend(build_request(500));
        settle_reservation(first, 3000);
        tokio::pin!(small);
        let large = tokio::select! {
            biased;
            _ = &mut small => panic!("the small call was answered before the large call had settled"),
            large = large => large.unwrap(),
        };
        assert_eq!(large.granted, build_request(5000));
        settle_reservation(large, 5000);
        assert_eq!(small.await.err(), Some(Cap::Tokens(TOKEN_CAP).into_interruption()));
    }

    #[tokio::test]
    async fn dropped_reservation_is_released_and_charges_only_its_spend() {
        let budget = spawn_budget().await;
        drop(budget.reserve_spend(build_request(9000)).await.unwrap());
        let second = budget.reserve_spend(build_request(9000)).await.unwrap();
        assert_eq!(second.lowered_by, None);
        settle_reservation(second, 2000);
        let third = budget.reserve_spend(build_request(9000)).await.unwrap();
        assert_eq!(third.granted, build_request(6000));
        assert_eq!(third.lowered_by, Some(Cap::Tokens(TOKEN_CAP)));
    }

    #[tokio::test]
    async fn cancelled_caller_leaves_nothing_reserved() {
        let budget = spawn_budget().await;
        let first = budget.reserve_spend(build_request(9000)).await.unwrap();
        drop(budget.reserve_spend(build_request(9000)));
        drop(first);
        assert_eq!(budget.reserve_spend(build_request(9000)).await.unwrap().granted, build_request(9000));
    }

    #[tokio::test]
    async fn later_calls_leave_capacity_for_the_largest_overrun() {
        let budget = spawn_budget().await;
        settle_reservation(budget.reserve_spend(build_request(500)).await.unwrap(), 2000);
        // 3000 tokens are spent, 3000 are kept for another overrun, and 1000 are this call's input.
        assert_eq!(budget.reserve_spend(build_request(9000)).await.unwrap().granted, build_request(3000));
    }
}
