//! The Coordinator actor: offers runs, grants leases, and reassigns the runs of a worker whose lease expired.

mod lease;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use forkcast_broker::{BrokerError, BrokerEvent, Member, MemberRole, MessageSender, QueueKey, VERSION, queue};
use forkcast_engine::{PoolMessage, RunAssignment, RunEndCallback, abort_run};
use forkcast_journal::{Event, Record, RunFault, RunId};
use forkcast_services::{HandlerResult, Interruption, ServiceHandles, send_message};
use lease::{Lease, WorkerChannel};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::{task::JoinSet, time::Instant};

use crate::protocol::{
    CoordinatorNotice, DEFAULT_QUEUE, LEASE_HEARTBEATS, RunEndReason, RunOffer, WorkerEnvelope, WorkerRequest,
};

/// After this many worker losses with no progress in between, a run gets a worker exclusively, so that further losses
/// are attributed to it alone.
const LOSSES_UNTIL_ISOLATION: u32 = 2;
const LOSSES_UNTIL_FAILURE: u32 = 4;
const BROKER_RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub enum CoordinatorMessage {
    Pool(PoolMessage),
    Broker(BrokerEvent<WorkerEnvelope>),
    Pause,
}

/// Takes the Pool's role in a job whose runs execute on workers.
pub struct CoordinatorActor {
    pub services: Arc<ServiceHandles>,
    pub broker: Arc<str>,
    pub report: RunEndCallback,
}

/// A worker's address and the lease number that it chose.
type LeaseId = (String, u64);

#[derive(Default)]
pub struct CoordinatorState {
    sender: Option<MessageSender>,
    runs: BTreeMap<RunId, RunEntry>,
    leases: HashMap<LeaseId, Lease>,
    epoch: u64,
    /// Time of the first broker error since a connection last stayed up for a full lease period.
    unstable_since: Option<Instant>,
    heartbeats_since_connect: u32,
    warned_queues: HashSet<String>,
    listeners: JoinSet<()>,
}

struct RunEntry {
    assignment: RunAssignment,
    queue_key: QueueKey,
    /// Epoch of the offer that can be claimed. `None` while a lease holds the run.
    epoch: Option<u64>,
    worker_losses: u32,
}

impl CoordinatorActor {
    fn start_run(&self, assignment: RunAssignment, state: &mut CoordinatorState) {
        let config = &self.services.config;
        self.services.resources.chaos.inject_panic("pool");
        let queue = config.spec.get_twin(assignment.run).queue.as_deref().unwrap_or(DEFAULT_QUEUE).into();
        let queue_key = QueueKey { queue, needs_commands: false, is_reassigned: false };
        state.runs.insert(assignment.run, RunEntry { assignment, queue_key, epoch: None, worker_losses: 0 });
        self.offer_run(assignment.run, state);
    }

    fn offer_run(&self, run: RunId, state: &mut CoordinatorState) {
        if self.services.pause_token.is_cancelled() {
            return self.finish_run(run, Err(Interruption::Draining), state);
        }
        let (config, Some(run_entry)) = (&self.services.config, state.runs.get_mut(&run)) else { return };
        state.epoch += 1;
        run_entry.epoch = Some(state.epoch);
        if let Some(sender) = &state.sender {
            let job = config.spec.id.clone();
            let is_isolated = run_entry.worker_losses >= LOSSES_UNTIL_ISOLATION;
            sender.publish_offer(
                run_entry.queue_key.clone(),
                &RunOffer { job, chaos: self.services.resources.options.chaos, run, epoch: state.epoch, is_isolated },
            );
        }
    }

    fn finish_run(&self, run: RunId, result: Result<(), Interruption>, state: &mut CoordinatorState) {
        if state.runs.remove(&run).is_some() {
            (self.report)(run, result);
        }
    }

    /// Ends each unclaimed run for which `get_interruption` returns an interruption.
    fn interrupt_unclaimed_runs(
        &self,
        state: &mut CoordinatorState,
        get_interruption: impl Fn(&QueueKey) -> Option<Interruption>,
    ) {
        let waiting = state.runs.iter().filter(|(_, run_entry)| run_entry.epoch.is_some());
        let interrupted: Vec<_> =
            waiting.filter_map(|(run, run_entry)| Some((*run, get_interruption(&run_entry.queue_key)?))).collect();
        for (run, interruption) in interrupted {
            self.finish_run(run, Err(interruption), state);
        }
    }

    async fn handle_broker_event(&self, event: BrokerEvent<WorkerEnvelope>, state: &mut CoordinatorState) {
        match event {
            BrokerEvent::Connected(sender) => {
                state.sender = Some(sender);
                state.heartbeats_since_connect = 0;
                for run in state.runs.keys().copied().collect::<Vec<_>>() {
                    self.offer_run(run, state);
                }
            }
            BrokerEvent::Messages(from, messages) => {
                for message in messages {
                    self.handle_worker_message(&from, message, state).await;
                }
            }
            BrokerEvent::Heartbeat => self.handle_heartbeat(state).await,
            BrokerEvent::Members(members) => {
                self.check_worker_availability(&members, state);
                crate::status::save_job_workers(&self.services.config.dir, members);
            }
            BrokerEvent::Disconnected(error) => self.handle_broker_error(&error, state).await,
        }
    }

    async fn handle_worker_message(
        &self,
        from: &str,
        WorkerEnvelope { lease, request_id, request }: WorkerEnvelope,
        state: &mut CoordinatorState,
    ) {
        let Some(sender) = &state.sender else { return };
        let id = (from.to_owned(), lease);
        let create_channel = || WorkerChannel { sender: sender.clone(), address: from.into(), lease };
        if let WorkerRequest::Hello { worker } = &request {
            state.leases.insert(id.clone(), Lease::new(create_channel(), worker, &self.services, &self.broker));
        }
        let Some(lease) = state.leases.get_mut(&id) else {
            if !matches!(request, WorkerRequest::Goodbye { .. }) {
                create_channel().send_notice(CoordinatorNotice::LeaseExpired);
            }
            return;
        };
        lease.missed_heartbeats = 0;
        match request {
            WorkerRequest::Claim { run, epoch, receipt } => {
                sender.withdraw_offer(receipt);
                let granted =
                    state.runs.get_mut(&run).filter(|run_entry| run_entry.epoch == Some(epoch)).map(|run_entry| {
                        run_entry.epoch = None;
                        run_entry.queue_key.is_reassigned = true;
                        lease.runs.insert(run);
                        run_entry.assignment
                    });
                lease.channel.send_response(request_id, Ok(granted));
            }
            WorkerRequest::Append(record) => {
                let leased_run = record.run.filter(|run| lease.runs.contains(run));
                let Some(run_entry) = leased_run.and_then(|run| state.runs.get_mut(&run)) else {
                    return lease.channel.send_response::<()>(request_id, Err(Interruption::Crashed));
                };
                if is_progress(&record) && std::mem::take(&mut run_entry.worker_losses) >= LOSSES_UNTIL_ISOLATION {
                    lease.channel.send_notice(CoordinatorNotice::IsolationEnded(run_entry.assignment.run));
                }
                lease.handle_request(request_id, WorkerRequest::Append(record));
            }
            WorkerRequest::Ended(run, end_reason) if lease.runs.remove(&run) => match end_reason {
                RunEndReason::Scored => self.finish_run(run, Ok(()), state),
                RunEndReason::Interrupted(Interruption::Paused(cause)) => {
                    let interruption = Interruption::Paused(format!("on worker {}: {cause}", lease.worker));
                    self.finish_run(run, Err(interruption), state);
                }
                RunEndReason::Interrupted(interruption) => self.finish_run(run, Err(interruption), state),
                RunEndReason::Requeued => self.offer_run(run, state),
                RunEndReason::NeedsCommands => {
                    state.runs.entry(run).and_modify(|run_entry| run_entry.queue_key.needs_commands = true);
                    self.offer_run(run, state);
                }
            },
            WorkerRequest::Goodbye { crashed } => self.revoke_lease(&id, crashed, state).await,
            request => lease.handle_request(request_id, request),
        }
    }

    async fn handle_heartbeat(&self, state: &mut CoordinatorState) {
        state.heartbeats_since_connect += 1;
        if state.heartbeats_since_connect == LEASE_HEARTBEATS {
            state.unstable_since = None;
        }
        let mut expired = Vec::new();
        for (id, lease) in &mut state.leases {
            lease.channel.send_notice(CoordinatorNotice::Heartbeat);
            lease.missed_heartbeats += 1;
            if lease.missed_heartbeats > LEASE_HEARTBEATS {
                if !lease.runs.is_empty() {
                    tracing::warn!(
                        "worker {} missed its heartbeats; runs to reassign: {}",
                        lease.worker,
                        lease.runs.len()
                    );
                }
                expired.push(id.clone());
            }
        }
        for id in expired {
            self.revoke_lease(&id, true, state).await;
        }
    }

    /// Removes the lease, so that its later writes are rejected and its open reservations are charged.
    async fn revoke_lease(&self, id: &LeaseId, counts_against_runs: bool, state: &mut CoordinatorState) {
        let Some(runs) = state.leases.remove(id).map(|lease| lease.runs) else { return };
        for run in runs {
            let Some(run_entry) = state.runs.get_mut(&run) else { continue };
            run_entry.worker_losses += u32::from(counts_against_runs);
            if run_entry.worker_losses < LOSSES_UNTIL_FAILURE {
                self.offer_run(run, state);
                continue;
            }
            let reason =
                format!("lost {LOSSES_UNTIL_FAILURE} workers in a row, the last ones with nothing else on them");
            match abort_run(&self.services, run, RunFault::WorkerLost, reason).await {
                Err(Interruption::Crashed) => {}
                result => self.finish_run(run, result, state),
            }
        }
    }

    async fn handle_broker_error(&self, error: &BrokerError, state: &mut CoordinatorState) {
        if state.sender.take().is_some() {
            tracing::warn!("{error}. Reconnecting; runs will resume from their last recorded turn");
        }
        for id in state.leases.keys().cloned().collect::<Vec<_>>() {
            self.revoke_lease(&id, false, state).await;
        }
        if state.unstable_since.get_or_insert_with(Instant::now).elapsed() >= BROKER_RECONNECT_TIMEOUT {
            self.interrupt_unclaimed_runs(state, |_| Some(Interruption::Paused(error.to_string())));
        }
    }

    /// Warns and waits if a queue has no worker. Pauses the job if all of a queue's workers reject its runs.
    fn check_worker_availability(&self, members: &[Member], state: &mut CoordinatorState) {
        let find_worker = |queue_key: &QueueKey, is_of_this_version: bool| {
            members.iter().find(|member| {
                matches!(&member.role, MemberRole::Worker(capacity) if capacity.can_serve(queue_key))
                    && (member.version == VERSION) == is_of_this_version
            })
        };
        self.interrupt_unclaimed_runs(state, |queue_key| {
            let without_commands = || QueueKey { needs_commands: false, ..queue_key.clone() };
            (find_worker(queue_key, true).is_none() && find_worker(&without_commands(), true).is_some()).then(|| {
                Interruption::Paused(format!(
                    "a run needs files or commands, and no worker of the queue `{}` allows that. \
                     Start one with --allow-commands",
                    queue_key.queue
                ))
            })
        });
        let waiting =
            state.runs.values().filter(|run_entry| run_entry.epoch.is_some()).map(|run_entry| &run_entry.queue_key);
        for queue_key in waiting.filter(|queue_key| find_worker(queue_key, true).is_none()) {
            if state.warned_queues.insert(queue_key.queue.clone()) {
                let (queue, broker) = (&queue_key.queue, forkcast_broker::strip_password(&self.broker));
                let version_mismatch = find_worker(queue_key, false).map(|worker| {
                    format!(" (worker {} runs forkcast {}, and this is {VERSION})", worker.name, worker.version)
                });
                tracing::warn!(
                    "no worker serves the queue `{queue}`{}. Waiting for `forkcast worker --broker {broker} --queue {queue}`",
                    version_mismatch.unwrap_or_default()
                );
            }
        }
    }
}

/// Whether `record` is a result that the run keeps if it is reassigned.
fn is_progress(record: &Record) -> bool {
    match &record.event {
        Event::CallFinished(call) => call.end.is_final(),
        event => matches!(event, Event::ActionFinished { .. } | Event::StepFinished(_)),
    }
}

impl Actor for CoordinatorActor {
    type Msg = CoordinatorMessage;
    type State = CoordinatorState;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<CoordinatorMessage>,
        (): (),
    ) -> Result<CoordinatorState, ActorProcessingErr> {
        let mut state = CoordinatorState::default();
        let pause_token = self.services.pause_token.clone();
        let coordinator = myself.clone();
        state.listeners.spawn(async move {
            pause_token.cancelled().await;
            send_message(&coordinator, CoordinatorMessage::Pause);
        });
        let name = self.services.config.spec.id.clone();
        let member =
            Member { name, version: VERSION.into(), role: MemberRole::Coordinator, heartbeat_age: Duration::ZERO };
        let broker = self.broker.clone();
        state.listeners.spawn(async move {
            queue::maintain_connection(
                &broker,
                || member.clone(),
                |event| send_message(&myself, CoordinatorMessage::Broker(event)),
            )
            .await;
        });
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<CoordinatorMessage>,
        message: CoordinatorMessage,
        state: &mut CoordinatorState,
    ) -> HandlerResult {
        match message {
            CoordinatorMessage::Pool(PoolMessage::Start(assignment)) => self.start_run(assignment, state),
            CoordinatorMessage::Pool(PoolMessage::Finished(run, result)) => self.finish_run(run, result, state),
            CoordinatorMessage::Pool(PoolMessage::Close(done)) => {
                for (_, lease) in state.leases.drain() {
                    lease.channel.send_notice(CoordinatorNotice::JobStopped);
                }
                if let Some(sender) = state.sender.take() {
                    sender.close_connection().await;
                }
                crate::status::remove_job_workers(&self.services.config.dir);
                myself.stop(None);
                done.send(()).ok();
            }
            CoordinatorMessage::Broker(event) => self.handle_broker_event(event, state).await,
            CoordinatorMessage::Pause => {
                for lease in state.leases.values() {
                    lease.channel.send_notice(CoordinatorNotice::Pause);
                }
                self.interrupt_unclaimed_runs(state, |_| Some(Interruption::Draining));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
