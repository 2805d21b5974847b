//! Supervision helpers that ractor does not provide.

use std::time::Duration;

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, Message, RpcReplyPort, SupervisionEvent};
use tokio::sync::oneshot;

use crate::{
    chaos::{FaultInjector, is_injected},
    interruption::Interruption,
};

pub type HandlerResult = Result<(), ActorProcessingErr>;

/// A handle that kills the actor and its descendants when dropped.
pub struct ChildActor<M: Message>(pub ActorRef<M>);

impl<M: Message> ChildActor<M> {
    pub async fn spawn_child<A: Actor<Msg = M>>(
        actor: A,
        arguments: A::Arguments,
        parent: &ActorCell,
    ) -> Result<Self, Interruption> {
        // Unnamed, because ractor's name registry is global to the process. Boxed, because the future is large and
        // would otherwise stay part of the parent's for as long as that lives.
        let (actor, _) = Box::pin(Actor::spawn_linked(None, actor, arguments, parent.clone()))
            .await
            .map_err(|_| Interruption::Crashed)?;
        Ok(Self(actor))
    }

    pub async fn send_request<T: Send + 'static>(
        &self,
        message: impl FnOnce(RpcReplyPort<T>) -> M,
    ) -> Result<T, Interruption> {
        send_request(&self.0, message).await
    }
}

impl<M: Message> Drop for ChildActor<M> {
    fn drop(&mut self) {
        self.0.kill();
    }
}

/// Sends `message` to `actor` and waits for the reply. Fails if the actor stops first.
pub async fn send_request<M: Message, T: Send + 'static>(
    actor: &ActorRef<M>,
    message: impl FnOnce(RpcReplyPort<T>) -> M,
) -> Result<T, Interruption> {
    let (reply, receiver) = oneshot::channel();
    send_message(actor, message(reply.into()));
    receiver.await.map_err(|_| Interruption::Crashed)
}

/// Sends `message` without waiting. If `actor` has stopped, its supervisor also restarts the sender's work, so losing
/// the message is safe.
pub fn send_message<M: Message>(actor: &ActorRef<M>, message: M) {
    actor.cast(message).ok();
}

/// Propagates a child's failure to the caller, for an actor that is restarted together with its children.
pub fn escalate_failure(event: SupervisionEvent) -> HandlerResult {
    match event {
        SupervisionEvent::ActorFailed(_, cause) => Err(cause),
        _ => Ok(()),
    }
}

/// Counts the restarts of one piece of work.
#[derive(Default)]
pub struct RestartCounter(u32);

/// An actor crashed more often than its supervisor restarts it.
#[derive(Debug, thiserror::Error)]
#[error("crashed {crash_count} times, last with: {last_cause}")]
pub struct CrashLoopError {
    crash_count: u32,
    last_cause: String,
}

impl RestartCounter {
    const MAX_RESTARTS: u32 = 5;
    const INITIAL_DELAY: Duration = Duration::from_millis(10);

    /// Counts a crash and returns the delay before the restart, or an error if there have been more than
    /// `MAX_RESTARTS`.
    pub fn record_failure(
        &mut self,
        cause: &ActorProcessingErr,
        chaos: &FaultInjector,
    ) -> Result<Duration, CrashLoopError> {
        // Each injected fault happens only once, so it does not count towards the limit.
        if is_injected(cause) {
            chaos.record_restart();
            tracing::debug!(%cause, "restarting an actor from the journal");
            return Ok(Self::INITIAL_DELAY);
        }
        self.0 += 1;
        if self.0 > Self::MAX_RESTARTS {
            return Err(CrashLoopError { crash_count: self.0, last_cause: cause.to_string() });
        }
        chaos.record_restart();
        tracing::warn!(%cause, restart = self.0, "an actor crashed; restarting it from the journal");
        Ok(Self::INITIAL_DELAY * 2u32.pow(self.0 - 1))
    }
}
