//! The WorkerSession actor: a worker's part in one job, under one lease. If a child actor crashes, the lease ends and
//! the coordinator offers its runs again.

use std::{collections::HashMap, sync::Arc};

use forkcast_broker::take_blob;
use forkcast_engine::{PoolActor, PoolMessage, RunAssignment, TwinCaches};
use forkcast_journal::{JobDir, JobSpec, RunId, get_run_directory};
use forkcast_pipeline::JobConfig;
use forkcast_services::{
    ChildActor, FaultInjector, HandlerResult, Interruption, JobResources, JournalHandle, JournalMessage, Options,
    ServiceHandles, escalate_failure, send_message,
};
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;

use super::{
    client::CoordinatorClient,
    host::WorkerHost,
    proxy::{JournalProxy, create_budget_proxy},
    slot::RunSlot,
};
use crate::{
    checks::reject_job_defined_endpoints,
    error::ClusterError,
    protocol::{JobSpecPayload, RunEndReason, WorkerRequest},
    scratch::ScratchDirectory,
};

pub enum WorkerSessionMessage {
    /// Always the first message, so that later ones wait until the job's spec has arrived.
    Initialize(oneshot::Receiver<Result<JobSpecPayload, Interruption>>),
    Granted(RunAssignment, RunSlot),
    Ended(RunId, Result<(), Interruption>),
    IsolationEnded(RunId),
    Pause,
    /// Lets in-flight calls finish, then returns the runs to the coordinator.
    Drain,
}

pub struct WorkerSession {
    pub client: Arc<CoordinatorClient>,
    pub chaos: FaultInjector,
}

pub struct SessionState {
    actors: Result<SessionActors, Interruption>,
    slots: HashMap<RunId, RunSlot>,
    is_draining: bool,
}

struct SessionActors {
    services: Arc<ServiceHandles>,
    pool: ChildActor<PoolMessage>,
    _journal_proxy: ChildActor<JournalMessage>,
    _scratch: ScratchDirectory,
}

impl WorkerSession {
    /// Builds the job's configuration from `spec`, replacing its endpoints, keys and sandbox with this worker's.
    fn build_job_config(&self, mut spec: JobSpec) -> Result<(JobConfig, ScratchDirectory), ClusterError> {
        let worker = &self.client.settings;
        if !worker.is_private {
            reject_job_defined_endpoints(&spec)?;
        }
        let worker_settings = &worker.settings;
        spec.settings.providers = worker_settings.providers.clone();
        spec.settings.sandbox = worker_settings.sandbox.clone();
        // A conversation has no agent, so it needs no MCP servers.
        if !spec.kind.runs_pipelines() {
            spec.settings.mcp.clear();
        }
        for (name, server) in &mut spec.settings.mcp {
            let configured = worker_settings.mcp.get(name);
            *server = configured.ok_or_else(|| ClusterError::MissingMcpServer(name.to_string()))?.clone();
        }
        let scratch = ScratchDirectory::new(&worker.scratch)?;
        spec.hidden.push(scratch.path().into());
        spec.replay = None;
        let config = JobConfig::new(spec, JobDir::from_path(scratch.path().into()), Default::default(), Vec::new());
        Ok((config, scratch))
    }

    async fn decode_spec(&self, payload: JobSpecPayload) -> Result<JobSpec, ActorProcessingErr> {
        Ok(match payload {
            JobSpecPayload::Inline(json) => serde_json::from_str(json.get())?,
            JobSpecPayload::Blob(blob_id) => {
                serde_json::from_slice(&take_blob(&self.client.settings.broker, &blob_id).await?)?
            }
        })
    }

    async fn spawn_session_actors(
        &self,
        spec: JobSpec,
        myself: &ActorRef<WorkerSessionMessage>,
    ) -> Result<SessionActors, Interruption> {
        let (config, scratch) = self.build_job_config(spec).map_err(Interruption::new_paused)?;
        let mut resources = JobResources::new(&config, Options::default())?;
        resources.host = Arc::new(WorkerHost(self.client.clone()));
        resources.chaos = self.chaos.clone();
        let caches = Arc::new(TwinCaches::new(&config.spec));
        let journal_proxy = ChildActor::spawn_child(JournalProxy(self.client.clone()), (), myself).await?;
        let journal = JournalHandle(journal_proxy.0.clone());
        let budget = create_budget_proxy(self.client.clone(), journal.clone());
        let services = ServiceHandles::new(config.into(), resources.into(), journal.clone(), budget, myself.get_cell());
        let session = myself.clone();
        let report = Box::new(move |run, result| {
            let session = session.clone();
            journal.run_after_appends(move || send_message(&session, WorkerSessionMessage::Ended(run, result)));
        });
        let pool = PoolActor { services: services.clone(), caches, report }.spawn_under_parent(myself).await?;
        Ok(SessionActors { services, pool, _journal_proxy: journal_proxy, _scratch: scratch })
    }

    async fn finish_run(&self, run: RunId, result: Result<(), Interruption>, state: &mut SessionState) {
        let end_reason = match result {
            Ok(()) => RunEndReason::Scored,
            Err(Interruption::NeedsCommands) => RunEndReason::NeedsCommands,
            Err(Interruption::Yielded) => RunEndReason::Requeued,
            Err(Interruption::Draining) if state.is_draining => RunEndReason::Requeued,
            Err(interruption) => RunEndReason::Interrupted(interruption),
        };
        // If the run is assigned to this worker again, this copy of its files would be stale.
        if let Ok(SessionActors { services, .. }) = &state.actors {
            let run_directory = get_run_directory(&services.config.dir, &services.config.spec, run);
            if run_directory.exists() {
                tokio::fs::remove_dir_all(run_directory).await.ok();
            }
        }
        self.client.report_chaos_counts(&self.chaos);
        self.client.send_notification(WorkerRequest::Ended(run, end_reason));
        state.slots.remove(&run);
    }
}

impl Actor for WorkerSession {
    type Msg = WorkerSessionMessage;
    type State = SessionState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<WorkerSessionMessage>, (): ()) -> Result<SessionState, ActorProcessingErr> {
        Ok(SessionState { actors: Err(Interruption::Crashed), slots: HashMap::new(), is_draining: false })
    }

    async fn handle(
        &self,
        myself: ActorRef<WorkerSessionMessage>,
        message: WorkerSessionMessage,
        state: &mut SessionState,
    ) -> HandlerResult {
        match message {
            WorkerSessionMessage::Initialize(payload) => {
                state.actors = match payload.await.unwrap_or(Err(Interruption::Crashed)) {
                    Ok(payload) => self.spawn_session_actors(self.decode_spec(payload).await?, &myself).await,
                    Err(interruption) => Err(interruption),
                }
            }
            WorkerSessionMessage::Granted(assignment, slot) => match &state.actors {
                _ if state.is_draining => self.finish_run(assignment.run, Err(Interruption::Draining), state).await,
                Ok(actors) => {
                    state.slots.insert(assignment.run, slot);
                    send_message(&actors.pool.0, PoolMessage::Start(assignment));
                }
                Err(interruption) => self.finish_run(assignment.run, Err(interruption.clone()), state).await,
            },
            WorkerSessionMessage::Ended(run, result) => self.finish_run(run, result, state).await,
            WorkerSessionMessage::IsolationEnded(run) => {
                if let Some(slot) = state.slots.get_mut(&run) {
                    slot.end_isolation();
                }
            }
            WorkerSessionMessage::Pause | WorkerSessionMessage::Drain => {
                state.is_draining |= matches!(message, WorkerSessionMessage::Drain);
                if let Ok(actors) = &state.actors {
                    actors.services.pause_token.cancel();
                }
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<WorkerSessionMessage>,
        event: SupervisionEvent,
        _: &mut SessionState,
    ) -> HandlerResult {
        escalate_failure(event)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;
    use crate::{
        test_support::{RUN, build_spec},
        worker::test_support::{MockCoordinator, acquire_slot},
    };

    const ASSIGNMENT: RunAssignment = RunAssignment { run: RUN, leader: None };

    async fn spawn_session(coordinator: &MockCoordinator, spec: &JobSpec) -> ActorRef<WorkerSessionMessage> {
        let session = WorkerSession { client: coordinator.client.clone(), chaos: FaultInjector::default() };
        let (session, _) = Actor::spawn(None, session, ()).await.unwrap();
        let (sender, payload) = oneshot::channel();
        sender.send(Ok(JobSpecPayload::Inline(serde_json::value::to_raw_value(spec).unwrap()))).ok();
        send_message(&session, WorkerSessionMessage::Initialize(payload));
        session
    }

    async fn receive_end_reason(coordinator: &mut MockCoordinator) -> RunEndReason {
        let WorkerRequest::Ended(RUN, reason) = coordinator.receive_request().await else { panic!("expected `Ended`") };
        reason
    }

    #[tokio::test]
    async fn end_reason_depends_on_the_interruption_variant() {
        let mut coordinator = MockCoordinator::new();
        let session = spawn_session(&coordinator, &build_spec()).await;
        let unanswered = Interruption::Unanswered("this worker was started without --allow-commands".into());
        let cases = [
            (Ok(()), RunEndReason::Scored),
            (coordinator.client.require_commands_allowed(), RunEndReason::NeedsCommands),
            (coordinator.client.yield_if_blocked(forkcast_broker::LEASE_DURATION), RunEndReason::Requeued),
            (Err(unanswered.clone()), RunEndReason::Interrupted(unanswered)),
            (Err(Interruption::Draining), RunEndReason::Interrupted(Interruption::Draining)),
        ];
        for (result, expected) in cases {
            send_message(&session, WorkerSessionMessage::Ended(RUN, result));
            assert_eq!(receive_end_reason(&mut coordinator).await, expected);
        }
    }

    #[tokio::test]
    async fn granted_run_holds_its_slot_until_it_ends_and_the_others_while_isolated() {
        let mut coordinator = MockCoordinator::new();
        let session = spawn_session(&coordinator, &build_spec()).await;
        let semaphore = Arc::new(Semaphore::new(2));
        let mut slot = acquire_slot(&semaphore);
        slot.isolation_permits = Some(semaphore.clone().try_acquire_owned().unwrap());
        send_message(&session, WorkerSessionMessage::Granted(ASSIGNMENT, slot));
        send_message(&session, WorkerSessionMessage::IsolationEnded(RUN));
        drop(semaphore.acquire().await.unwrap());
        assert_eq!(semaphore.available_permits(), 1);

        let interruption = Interruption::Storage("disk full".into());
        assert!(matches!(coordinator.answer_request(Err::<(), _>(interruption.clone())).await, WorkerRequest::Fork(0)));
        assert_eq!(receive_end_reason(&mut coordinator).await, RunEndReason::Interrupted(interruption));
        drop(semaphore.acquire_many(2).await.unwrap());
    }

    #[tokio::test]
    async fn draining_session_requeues_a_granted_run() {
        let mut coordinator = MockCoordinator::new();
        let session = spawn_session(&coordinator, &build_spec()).await;
        send_message(&session, WorkerSessionMessage::Drain);
        send_message(&session, WorkerSessionMessage::Granted(ASSIGNMENT, acquire_slot(&Arc::new(Semaphore::new(1)))));
        assert_eq!(receive_end_reason(&mut coordinator).await, RunEndReason::Requeued);
    }

    #[tokio::test]
    async fn missing_mcp_server_pauses_each_granted_run() {
        let mut coordinator = MockCoordinator::new();
        let mut spec = build_spec();
        spec.settings.mcp.insert("search".into(), Default::default());
        let session = spawn_session(&coordinator, &spec).await;
        send_message(&session, WorkerSessionMessage::Granted(ASSIGNMENT, acquire_slot(&Arc::new(Semaphore::new(1)))));
        let expected = Interruption::new_paused(ClusterError::MissingMcpServer("search".into()));
        assert_eq!(receive_end_reason(&mut coordinator).await, RunEndReason::Interrupted(expected));
    }
}
