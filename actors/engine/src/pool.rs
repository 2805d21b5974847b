//! The Pool actor: supervises the twins in flight, and restarts each from the journal if it crashes.

#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use forkcast_journal::{RunFault, RunId};
use forkcast_services::{ChildActor, HandlerResult, Interruption, RestartCounter, ServiceHandles, send_message};
use futures::future::BoxFuture;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, Message, RpcReplyPort, SupervisionEvent};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{
    caches::TwinCaches,
    twin::{TwinActor, TwinMessage, TwinState, abort_run},
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RunAssignment {
    pub run: RunId,
    /// A finished run whose replies this run reuses for as long as its requests are identical.
    pub leader: Option<RunId>,
}

pub enum PoolMessage {
    Start(RunAssignment),
    /// `Ok` once the run is finished and scored.
    Finished(RunId, Result<(), Interruption>),
    /// Replies once no other process is working for the job.
    Close(RpcReplyPort<()>),
}

pub type RunEndCallback = Box<dyn Fn(RunId, Result<(), Interruption>) + Send + Sync>;

/// Spawns the actor that executes a job's runs: a [`PoolActor`] in this process, or a coordinator of workers.
pub trait PoolFactory: Send + Sync {
    /// Called when the job starts, and again each time that its children restart.
    fn spawn_pool<'a>(
        &'a self,
        services: Arc<ServiceHandles>,
        report: RunEndCallback,
        job: &'a ActorCell,
    ) -> BoxFuture<'a, Result<PoolHandle, Interruption>>;

    /// Stops the processes that were started for the job. Called once the job has stopped.
    fn stop_workers(&self) {}
}

/// The Job's reference to an actor that accepts [`PoolMessage`]s. Dropping it kills the actor.
pub struct PoolHandle {
    actor: ActorCell,
    send: Box<dyn Fn(PoolMessage) + Send + Sync>,
}

impl PoolHandle {
    /// `wrap` converts each message to the type that `child` accepts.
    pub fn new<M: Message>(child: ChildActor<M>, wrap: fn(PoolMessage) -> M) -> Self {
        Self {
            actor: child.0.get_cell(),
            send: Box::new(move |message| {
                let child = &child;
                send_message(&child.0, wrap(message))
            }),
        }
    }

    pub fn start_run(&self, assignment: RunAssignment) {
        (self.send)(PoolMessage::Start(assignment));
    }

    /// Cancels the runs in flight, and waits until the actor has ended.
    pub async fn close_pool(&self) {
        let (reply, closed) = oneshot::channel();
        (self.send)(PoolMessage::Close(reply.into()));
        closed.await.ok();
        self.actor.kill_and_wait(None).await.ok();
    }
}

/// Executes runs in the job's own process.
pub struct LocalPoolFactory(pub Arc<TwinCaches>);

impl PoolFactory for LocalPoolFactory {
    fn spawn_pool<'a>(
        &'a self,
        services: Arc<ServiceHandles>,
        report: RunEndCallback,
        job: &'a ActorCell,
    ) -> BoxFuture<'a, Result<PoolHandle, Interruption>> {
        Box::pin(async move {
            let pool = PoolActor { services, caches: self.0.clone(), report }.spawn_under_parent(job).await?;
            Ok(PoolHandle::new(pool, |message| message))
        })
    }
}

pub struct PoolActor {
    pub services: Arc<ServiceHandles>,
    pub caches: Arc<TwinCaches>,
    /// Called once when each run ends.
    pub report: RunEndCallback,
}

impl PoolActor {
    pub fn spawn_under_parent(
        self,
        parent: &ActorCell,
    ) -> BoxFuture<'_, Result<ChildActor<PoolMessage>, Interruption>> {
        Box::pin(ChildActor::spawn_child(self, (), parent))
    }
}

pub struct SupervisedRun {
    assignment: RunAssignment,
    twin: ChildActor<TwinMessage>,
    restarts: RestartCounter,
}

impl Actor for PoolActor {
    type Msg = PoolMessage;
    type State = HashMap<RunId, SupervisedRun>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<PoolMessage>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(HashMap::new())
    }

    async fn handle(
        &self,
        myself: ActorRef<PoolMessage>,
        message: PoolMessage,
        runs: &mut Self::State,
    ) -> HandlerResult {
        match message {
            PoolMessage::Start(assignment) => {
                self.services.resources.chaos.inject_panic("pool");
                let twin = ChildActor::spawn_child(
                    TwinActor { services: self.services.clone(), caches: self.caches.clone() },
                    TwinState::new(assignment, myself.clone()),
                    &myself,
                )
                .await
                .map_err(|_| "cannot start a twin")?;
                send_message(&twin.0, TwinMessage::Execute);
                let restarts = runs.remove(&assignment.run).map(|crashed| crashed.restarts).unwrap_or_default();
                runs.insert(assignment.run, SupervisedRun { assignment, twin, restarts });
            }
            PoolMessage::Close(done) => drop(done.send(())),
            PoolMessage::Finished(run, result) => {
                if runs.remove(&run).is_some() {
                    (self.report)(run, result);
                }
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<PoolMessage>,
        event: SupervisionEvent,
        runs: &mut Self::State,
    ) -> HandlerResult {
        let SupervisionEvent::ActorFailed(actor, cause) = event else { return Ok(()) };
        let Some(crashed) = runs.values_mut().find(|run| run.twin.0.get_id() == actor.get_id()) else { return Ok(()) };
        let assignment = crashed.assignment;
        match crashed.restarts.record_failure(&cause, &self.services.resources.chaos) {
            Ok(delay) => drop(myself.send_after(delay, move || PoolMessage::Start(assignment))),
            Err(reason) => send_message(
                &myself,
                PoolMessage::Finished(
                    assignment.run,
                    abort_run(&self.services, assignment.run, RunFault::Crash, reason.to_string()).await,
                ),
            ),
        }
        Ok(())
    }
}
