//! The coordinator's side of a lease: serves one worker's requests as the job's actors do for a local twin.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use forkcast_broker::{MessageSender, put_blob};
use forkcast_journal::{Event, InboxMessage, JobSpec, Record, RunId};
use forkcast_services::{
    EffectContext, Interruption, JournalMessage, Reservation, ReservationRequest, ServiceHandles, send_message,
};
use parking_lot::Mutex;
use ractor::{ActorRef, Message, RpcReplyPort};
use serde::Serialize;
use tokio::{sync::oneshot, task::JoinSet};

use crate::{
    protocol::{CoordinatorEnvelope, CoordinatorNotice, JobSpecPayload, WorkerRequest},
    transfer,
};

/// Sends messages to the worker that holds one lease.
#[derive(Clone)]
pub struct WorkerChannel {
    pub sender: MessageSender,
    pub address: Arc<str>,
    pub lease: u64,
}

impl WorkerChannel {
    pub fn send_notice(&self, notice: CoordinatorNotice) {
        self.sender.send_message(&self.address, &CoordinatorEnvelope { lease: self.lease, notice });
    }

    pub fn send_response<T: Serialize>(&self, request_id: Option<u64>, response: Result<T, Interruption>) {
        if let Some(request_id) = request_id {
            let response = serde_json::value::to_raw_value(&response).expect("responses are serializable");
            self.send_notice(CoordinatorNotice::Response(request_id, response));
        }
    }
}

/// The runs, reservations and pending requests of one worker session.
pub struct Lease {
    pub channel: WorkerChannel,
    pub worker: String,
    pub runs: BTreeSet<RunId>,
    pub missed_heartbeats: u32,
    services: Arc<ServiceHandles>,
    broker: Arc<str>,
    /// A reservation that is dropped before the worker settles it is charged in full.
    reservations: Arc<Mutex<HashMap<ReservationRequest, Vec<Reservation>>>>,
    pending_responses: JoinSet<()>,
}

impl Lease {
    pub fn new(channel: WorkerChannel, worker: &str, services: &Arc<ServiceHandles>, broker: &Arc<str>) -> Self {
        Self {
            channel,
            worker: worker.into(),
            runs: BTreeSet::new(),
            missed_heartbeats: 0,
            services: services.clone(),
            broker: broker.clone(),
            reservations: Arc::default(),
            pending_responses: JoinSet::new(),
        }
    }

    /// Handles `request`. The Journal and the Budget receive requests in the order that the worker sent them.
    pub fn handle_request(&mut self, request_id: Option<u64>, request: WorkerRequest) {
        let services = self.services.clone();
        let broker = self.broker.clone();
        let journal = &services.journal.0;
        match request {
            WorkerRequest::Hello { .. } => {
                self.spawn_response(request_id, async move { build_spec_payload(&services.config.spec, &broker).await })
            }
            WorkerRequest::Append(record) if request_id.is_none() => services.journal.append_record(*record),
            WorkerRequest::Append(record) => {
                let answered = matches!(record.event, Event::QuestionAnswered(_)).then(|| Record::clone(&record));
                let committed = send_request_eagerly(journal, |reply| JournalMessage::Append(*record, Some(reply)));
                self.spawn_response(request_id, async move {
                    committed.await?;
                    if let Some(answered) = answered {
                        services.config.dir.discard_messages(|message| {
                            matches!(message, InboxMessage::Answer { run, key, .. } if (*run, key) == (answered.run, &answered.key))
                        });
                    }
                    Ok(())
                });
            }
            WorkerRequest::Read(run, extent) => {
                self.spawn_response(
                    request_id,
                    send_request_eagerly(journal, move |reply| JournalMessage::Read(run, extent, reply)),
                );
            }
            WorkerRequest::Fork(index) => {
                self.spawn_response(
                    request_id,
                    send_request_eagerly(journal, move |reply| JournalMessage::Fork(index, reply)),
                );
            }
            WorkerRequest::Reserve(reservation_request) => {
                let reserved = services.budget.reserve_spend(reservation_request);
                let reservations = self.reservations.clone();
                self.spawn_response(request_id, async move {
                    let mut reservation = reserved.await?;
                    let grant = (reservation.granted, reservation.lowered_by);
                    reservation.spend = reservation.granted.to_spend();
                    reservations.lock().entry(grant.0).or_default().push(reservation);
                    Ok(grant)
                });
            }
            WorkerRequest::Settle { granted, spend } => {
                let mut reservations = self.reservations.lock();
                let Some(mut matching) = reservations.remove(&granted) else { return };
                if let Some(mut reservation) = matching.pop() {
                    reservation.spend = spend;
                }
                if !matching.is_empty() {
                    reservations.insert(granted, matching);
                }
            }
            WorkerRequest::Ask { run, key, question, time_left, automatic } => {
                self.spawn_response(request_id, async move {
                    let context = EffectContext::open_for_run(services, run, None, Default::default()).await?;
                    context.obtain_answer(&key, &question, time_left, automatic).await
                })
            }
            WorkerRequest::Tree { tree, base } => self.spawn_response(request_id, async move {
                transfer::send_tree(&broker, &services.resources.store, &tree, base.as_deref()).await
            }),
            WorkerRequest::Extras => {
                self.spawn_response(request_id, async move {
                    transfer::send_directory(&broker, &services.config.dir.get_copied_files_directory()).await
                });
            }
            WorkerRequest::StoreTree(blob_id) => self.spawn_response(request_id, async move {
                transfer::receive_tree(&broker, &services.resources.store, &blob_id).await
            }),
            WorkerRequest::Artifacts(run) | WorkerRequest::StoreArtifacts(run, _) if !self.runs.contains(&run) => {
                self.channel.send_response::<()>(request_id, Err(Interruption::Crashed));
            }
            WorkerRequest::Artifacts(run) => {
                self.spawn_response(request_id, async move {
                    transfer::send_artifacts(&broker, &services.config, run).await
                });
            }
            WorkerRequest::StoreArtifacts(run, blob_id) => self.spawn_response(request_id, async move {
                transfer::receive_artifacts(&broker, &services.config, run, &blob_id).await
            }),
            WorkerRequest::ChaosCounts(counts) => services.resources.chaos.add_counts(counts),
            WorkerRequest::Claim { .. }
            | WorkerRequest::Ended(..)
            | WorkerRequest::Goodbye { .. }
            | WorkerRequest::Heartbeat => {}
        }
    }

    fn spawn_response<T: Serialize>(
        &mut self,
        request_id: Option<u64>,
        response: impl Future<Output = Result<T, Interruption>> + Send + 'static,
    ) {
        while self.pending_responses.try_join_next().is_some() {}
        let channel = self.channel.clone();
        self.pending_responses.spawn(async move { channel.send_response(request_id, response.await) });
    }
}

const MAX_INLINE_SPEC_BYTES: usize = 1 << 20;

/// Sends the message immediately, not on first poll, and returns a future for the reply.
fn send_request_eagerly<M: Message, T: Send + 'static, F: FnOnce(RpcReplyPort<Result<T, Interruption>>) -> M>(
    actor: &ActorRef<M>,
    message: F,
) -> impl Future<Output = Result<T, Interruption>> + use<M, T, F> {
    let (reply, response) = oneshot::channel();
    send_message(actor, message(reply.into()));
    async { response.await.map_err(|_| Interruption::Crashed)? }
}

/// Serializes `spec` for a worker. Workers use their own endpoints, so the job's endpoints are removed and only the
/// names of its MCP servers are sent.
async fn build_spec_payload(spec: &JobSpec, broker: &str) -> Result<JobSpecPayload, Interruption> {
    let mut spec = spec.clone();
    spec.settings.providers.clear();
    for server in spec.settings.mcp.values_mut() {
        *server = Default::default();
    }
    let json = serde_json::value::to_raw_value(&spec).expect("a spec is serializable");
    if json.get().len() <= MAX_INLINE_SPEC_BYTES {
        return Ok(JobSpecPayload::Inline(json));
    }
    put_blob(broker, json.get().as_bytes()).await.map(JobSpecPayload::Blob).map_err(Interruption::new_paused)
}
