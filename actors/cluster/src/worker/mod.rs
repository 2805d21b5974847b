//! The Worker actor: accepts offers while it has capacity, and keeps a `WorkerSession` for each job that it serves.
//!
//! - `session`: one job under one lease. `client` sends its requests, and `proxy` forwards journal and budget messages.
//! - `host`: the worker's `ExecutionHost`. `mirror` and `artifact_mirror` synchronize a run's files with the job.
//! - `settings`: the worker's configuration. `slot`: its capacity for one run.

mod artifact_mirror;
mod client;
mod host;
mod mirror;
mod proxy;
mod session;
mod settings;
mod slot;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use client::CoordinatorClient;
use forkcast_broker::{
    BrokerEvent, Member, MemberRole, MessageSender, OfferConsumer, OfferReceipt, VERSION, WorkerCapacity, queue,
};
use forkcast_services::{ChildActor, FaultInjector, HandlerResult, Interruption, chaos, send_message};
use futures::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use session::{WorkerSession, WorkerSessionMessage};
pub use settings::WorkerSettings;
use slot::RunSlot;
use tokio::{
    sync::{Semaphore, oneshot},
    task::{JoinHandle, JoinSet},
};

use crate::{
    checks::check_broker,
    error::ClusterError,
    protocol::{CoordinatorEnvelope, CoordinatorNotice, LEASE_HEARTBEATS, RunOffer, WorkerRequest},
    scratch,
};

/// A worker that is running in this process.
pub struct WorkerHandle {
    worker: ActorRef<WorkerMessage>,
    join_handle: JoinHandle<()>,
}

impl WorkerHandle {
    /// Starts a worker. Fails if the broker is unusable now; after startup, the worker reconnects indefinitely.
    pub fn start_worker(mut settings: WorkerSettings) -> BoxFuture<'static, Result<Self, ClusterError>> {
        Box::pin(async move {
            chaos::check_fail_point().map_err(|error| ClusterError::InvalidFailPoint(error.into()))?;
            settings.broker = check_broker(&settings.broker).await?;
            scratch::remove_abandoned_directories(&settings.scratch);
            let (worker, join_handle) =
                Actor::spawn(None, WorkerActor(settings.into()), ()).await.expect("a Worker's start cannot fail");
            Ok(Self { worker, join_handle })
        })
    }

    /// Stops accepting offers, lets in-flight calls finish, returns the runs to their coordinators, and exits.
    pub fn drain_runs(&self) {
        send_message(&self.worker, WorkerMessage::Drain);
    }

    /// Returns once the worker has drained or failed.
    pub async fn wait_until_stopped(&mut self) {
        (&mut self.join_handle).await.ok();
    }
}

enum WorkerMessage {
    Broker(BrokerEvent<CoordinatorEnvelope>),
    Offered(String, RunOffer, OfferReceipt, RunSlot),
    Drain,
}

struct WorkerActor(Arc<WorkerSettings>);

#[derive(Default)]
struct WorkerState {
    sender: Option<MessageSender>,
    /// Keyed by the coordinator's address.
    sessions: HashMap<String, SessionHandle>,
    lease_count: u64,
    /// Keyed by job ID. A schedule outlives the crashes that it injects, which would otherwise repeat.
    chaos_schedules: HashMap<String, FaultInjector>,
    refused_jobs: HashSet<String>,
    running: Arc<AtomicUsize>,
    /// Empty once the worker is draining.
    offer_task: JoinSet<()>,
    listener: JoinSet<()>,
}

struct SessionHandle {
    job: String,
    client: Arc<CoordinatorClient>,
    chaos: FaultInjector,
    actor: ChildActor<WorkerSessionMessage>,
    missed_heartbeats: u32,
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        self.client.cancel_pending_requests();
    }
}

impl WorkerActor {
    async fn start_session(
        &self,
        coordinator: &str,
        offer: &RunOffer,
        myself: &ActorRef<WorkerMessage>,
        state: &mut WorkerState,
    ) -> Option<SessionHandle> {
        state.lease_count += 1;
        let client =
            CoordinatorClient::new(self.0.clone(), state.sender.clone()?, coordinator.into(), state.lease_count);
        let chaos = offer.chaos.map_or_else(FaultInjector::default, |seed| {
            state.chaos_schedules.entry(offer.job.clone()).or_insert_with(|| FaultInjector::new(Some(seed))).clone()
        });
        let session_actor =
            ChildActor::spawn_child(WorkerSession { client: client.clone(), chaos: chaos.clone() }, (), myself)
                .await
                .ok()?;
        let (response, payload) = oneshot::channel();
        client
            .send_request(WorkerRequest::Hello { worker: self.0.name.clone() }, |payload| drop(response.send(payload)));
        send_message(&session_actor.0, WorkerSessionMessage::Initialize(payload));
        Some(SessionHandle { job: offer.job.clone(), client, chaos, actor: session_actor, missed_heartbeats: 0 })
    }

    async fn handle_broker_event(
        &self,
        event: BrokerEvent<CoordinatorEnvelope>,
        myself: &ActorRef<WorkerMessage>,
        state: &mut WorkerState,
    ) {
        match event {
            BrokerEvent::Connected(sender) => state.sender = Some(sender),
            BrokerEvent::Messages(from, messages) => {
                for message in messages {
                    state.handle_coordinator_message(&from, message);
                }
            }
            BrokerEvent::Heartbeat => {
                state.sessions.retain(|_, session| {
                    session.missed_heartbeats += 1;
                    let is_live = session.missed_heartbeats <= LEASE_HEARTBEATS;
                    session.client.send_notification(if is_live {
                        WorkerRequest::Heartbeat
                    } else {
                        WorkerRequest::Goodbye { crashed: false }
                    });
                    is_live
                });
                if state.offer_task.is_empty() && state.running.load(Ordering::Relaxed) == 0 {
                    for (_, session) in state.sessions.drain() {
                        session.client.send_notification(WorkerRequest::Goodbye { crashed: false });
                    }
                    if let Some(sender) = state.sender.take() {
                        sender.close_connection().await;
                    }
                    myself.stop(None);
                }
            }
            BrokerEvent::Members(members) => {
                for Member { name, version, role, .. } in members {
                    if matches!(role, MemberRole::Coordinator)
                        && version != VERSION
                        && state.refused_jobs.insert(name.clone())
                    {
                        tracing::warn!(
                            "refusing job {name}: it comes from forkcast {version}, and this worker runs {VERSION}. \
                             Use one version for both"
                        );
                    }
                }
            }
            BrokerEvent::Disconnected(error) => {
                if state.sender.take().is_some() {
                    tracing::warn!("{error}. Reconnecting");
                }
                state.sessions.clear();
                if state.offer_task.is_empty() {
                    myself.stop(None);
                }
            }
        }
    }
}

impl WorkerState {
    fn handle_coordinator_message(&mut self, from: &str, CoordinatorEnvelope { lease, notice }: CoordinatorEnvelope) {
        let Some(session) = self.sessions.get_mut(from).filter(|session| session.client.lease == lease) else { return };
        session.missed_heartbeats = 0;
        match notice {
            CoordinatorNotice::Response(request_id, response) => {
                session.client.dispatch_response(request_id, &response)
            }
            CoordinatorNotice::Heartbeat => {}
            CoordinatorNotice::Pause => send_message(&session.actor.0, WorkerSessionMessage::Pause),
            CoordinatorNotice::IsolationEnded(run) => {
                send_message(&session.actor.0, WorkerSessionMessage::IsolationEnded(run))
            }
            CoordinatorNotice::JobStopped => drop(self.sessions.remove(from)),
            CoordinatorNotice::LeaseExpired => {
                tracing::warn!("the lease on job {} expired, so the coordinator rejected later writes", session.job);
                self.sessions.remove(from);
            }
        }
    }
}

async fn consume_offers(settings: Arc<WorkerSettings>, running: Arc<AtomicUsize>, worker: ActorRef<WorkerMessage>) {
    const SEMAPHORE_OPEN: &str = "the semaphore is never closed";
    let concurrency = settings.capacity.concurrency;
    let semaphore = Arc::new(Semaphore::new(concurrency));
    let mut consumer = OfferConsumer::new(&settings.broker, &settings.capacity);
    loop {
        let permit = semaphore.clone().acquire_owned().await.expect(SEMAPHORE_OPEN);
        let (coordinator, offer, receipt) = consumer.receive_offer::<RunOffer>().await;
        let isolation_permits = match offer.is_isolated {
            true => Some(semaphore.clone().acquire_many_owned(concurrency as u32 - 1).await.expect(SEMAPHORE_OPEN)),
            false => None,
        };
        running.fetch_add(1, Ordering::Relaxed);
        let slot = RunSlot { _permit: permit, isolation_permits, running: running.clone() };
        send_message(&worker, WorkerMessage::Offered(coordinator, offer, receipt, slot));
    }
}

impl Actor for WorkerActor {
    type Msg = WorkerMessage;
    type State = WorkerState;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<WorkerMessage>, (): ()) -> Result<WorkerState, ActorProcessingErr> {
        let mut state = WorkerState::default();
        // An offer consumed before the broker connection is up would stay pending until another worker reclaims it.
        let connected = Arc::new(tokio::sync::Notify::new());
        let offers = consume_offers(self.0.clone(), state.running.clone(), myself.clone());
        let first_connection = connected.clone();
        state.offer_task.spawn(async move {
            first_connection.notified().await;
            offers.await;
        });
        let settings = self.0.clone();
        let running = state.running.clone();
        state.listener.spawn(async move {
            let member = || Member {
                name: settings.name.clone(),
                version: VERSION.into(),
                role: MemberRole::Worker(WorkerCapacity {
                    running: running.load(Ordering::Relaxed),
                    ..settings.capacity.clone()
                }),
                heartbeat_age: Duration::ZERO,
            };
            let on_event = |event| {
                let is_connected = matches!(event, BrokerEvent::Connected(_));
                send_message(&myself, WorkerMessage::Broker(event));
                if is_connected {
                    connected.notify_one();
                }
            };
            queue::maintain_connection(&settings.broker, member, on_event).await;
        });
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<WorkerMessage>,
        message: WorkerMessage,
        state: &mut WorkerState,
    ) -> HandlerResult {
        match message {
            WorkerMessage::Broker(event) => self.handle_broker_event(event, &myself, state).await,
            WorkerMessage::Offered(..) if state.offer_task.is_empty() => {}
            WorkerMessage::Offered(coordinator, offer, receipt, slot) => {
                if !state.sessions.contains_key(&coordinator) {
                    let Some(session) = self.start_session(&coordinator, &offer, &myself, state).await else {
                        return Ok(());
                    };
                    state.sessions.insert(coordinator.clone(), session);
                }
                let SessionHandle { client, actor: session_actor, .. } = &state.sessions[&coordinator];
                let session_actor = session_actor.0.clone();
                let claim = WorkerRequest::Claim { run: offer.run, epoch: offer.epoch, receipt };
                client.send_request(claim, move |granted: Result<_, Interruption>| {
                    if let Ok(Some(assignment)) = granted {
                        send_message(&session_actor, WorkerSessionMessage::Granted(assignment, slot));
                    }
                });
            }
            WorkerMessage::Drain => {
                state.offer_task.shutdown().await;
                for session in state.sessions.values() {
                    send_message(&session.actor.0, WorkerSessionMessage::Drain);
                }
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<WorkerMessage>,
        event: SupervisionEvent,
        state: &mut WorkerState,
    ) -> HandlerResult {
        let SupervisionEvent::ActorFailed(actor, cause) = event else { return Ok(()) };
        for (_, session) in state.sessions.extract_if(|_, session| session.actor.0.get_id() == actor.get_id()) {
            let crashed = !chaos::is_injected(&cause);
            if crashed {
                tracing::warn!(%cause, "an actor crashed; job {} will offer its runs again", session.job);
            }
            session.chaos.record_restart();
            session.client.report_chaos_counts(&session.chaos);
            session.client.send_notification(WorkerRequest::Goodbye { crashed });
        }
        Ok(())
    }
}

#[cfg(test)]
mod test_support;
#[cfg(test)]
mod tests;
