//! A mock coordinator for the unit tests of a worker's actors.

use std::sync::{Arc, atomic::AtomicUsize};

use forkcast_broker::{MessageSender, WorkerCapacity, queue::OutgoingCommand};
use forkcast_services::Interruption;
use serde::Serialize;
use tokio::sync::{Semaphore, mpsc::UnboundedReceiver};

use super::{client::CoordinatorClient, settings::WorkerSettings, slot::RunSlot};
use crate::protocol::{WorkerEnvelope, WorkerRequest};

/// Receives what a worker sends to the broker.
pub struct MockCoordinator {
    /// A client whose requests this coordinator receives.
    pub client: Arc<CoordinatorClient>,
    pub sender: MessageSender,
    pub commands: UnboundedReceiver<OutgoingCommand>,
    _scratch: tempfile::TempDir,
}

impl MockCoordinator {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let settings = WorkerSettings {
            broker: "unused".into(),
            name: "worker".into(),
            capacity: WorkerCapacity { queues: Vec::new(), allows_commands: false, concurrency: 2, running: 0 },
            settings: Default::default(),
            scratch: scratch.path().into(),
            is_private: false,
        };
        let (sender, commands) = MessageSender::create_channel();
        let client = CoordinatorClient::new(settings.into(), sender.clone(), "coordinator".into(), 1);
        Self { client, sender, commands, _scratch: scratch }
    }

    pub async fn receive_envelope(&mut self) -> WorkerEnvelope {
        let Some(OutgoingCommand::Message(_, json)) = self.commands.recv().await else { panic!("expected a message") };
        serde_json::from_slice(&json).unwrap()
    }

    pub async fn receive_request(&mut self) -> WorkerRequest {
        self.receive_envelope().await.request
    }

    /// Answers the next request of `client` with `response`, and returns that request.
    pub async fn answer_request(&mut self, response: Result<impl Serialize, Interruption>) -> WorkerRequest {
        let envelope = self.receive_envelope().await;
        let json = serde_json::value::to_raw_value(&response).unwrap();
        self.client.dispatch_response(envelope.request_id.unwrap(), &json);
        envelope.request
    }
}

/// Returns a slot that holds one permit of `semaphore`.
pub fn acquire_slot(semaphore: &Arc<Semaphore>) -> RunSlot {
    let permit = semaphore.clone().try_acquire_owned().unwrap();
    RunSlot { _permit: permit, isolation_permits: None, running: Arc::new(AtomicUsize::new(1)) }
}
