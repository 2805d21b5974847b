//! The worker's side of a lease: sends requests to the coordinator and dispatches its responses.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use forkcast_broker::{LEASE_DURATION, MessageSender};
use forkcast_core::Text;
use forkcast_journal::{Answer, Question, RunId};
use forkcast_services::{FaultInjector, Interruption};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{OnceCell, oneshot};

use super::settings::WorkerSettings;
use crate::protocol::{WorkerEnvelope, WorkerRequest};

type ResponseCallback = Box<dyn FnOnce(&RawValue) + Send>;

/// The connection to one coordinator, under one lease.
pub struct CoordinatorClient {
    pub settings: Arc<WorkerSettings>,
    pub lease: u64,
    pub fetch_cache: FetchCache,
    sender: MessageSender,
    coordinator: String,
    pending_requests: Mutex<PendingRequests>,
}

/// Records which of a job's files a worker has already downloaded.
#[derive(Default)]
pub struct FetchCache {
    pub trees: tokio::sync::Mutex<HashSet<Text>>,
    pub extras: OnceCell<()>,
}

#[derive(Default)]
struct PendingRequests {
    last_request_id: u64,
    callbacks: HashMap<u64, ResponseCallback>,
    is_cancelled: bool,
}

impl CoordinatorClient {
    pub fn new(settings: Arc<WorkerSettings>, sender: MessageSender, coordinator: String, lease: u64) -> Arc<Self> {
        Arc::new(Self {
            settings,
            lease,
            fetch_cache: FetchCache::default(),
            sender,
            coordinator,
            pending_requests: Mutex::default(),
        })
    }

    /// Fails unless the worker has `--allow-commands`. Call it before using this machine's files or programs.
    pub fn require_commands_allowed(&self) -> Result<(), Interruption> {
        if self.settings.capacity.allows_commands { Ok(()) } else { Err(Interruption::NeedsCommands) }
    }

    /// Whether the job's paths resolve to the job's own files on this machine.
    pub fn is_on_job_host(&self) -> bool {
        self.settings.is_private
    }

    /// Returns an interruption that requeues the run once `waited` reaches the lease duration.
    pub fn yield_if_blocked(&self, waited: Duration) -> Result<(), Interruption> {
        if waited < LEASE_DURATION { Ok(()) } else { Err(Interruption::Yielded) }
    }

    /// Forwards `question` to the coordinator, which owns the interviewer, the inbox and the gate policy.
    pub async fn obtain_answer(
        &self,
        (run, key): (Option<RunId>, &Text),
        question: &Question,
        time_left: Option<Duration>,
        automatic: bool,
    ) -> Result<Answer, Interruption> {
        self.fetch_response(WorkerRequest::Ask {
            run,
            key: key.clone(),
            question: question.clone().into(),
            time_left,
            automatic,
        })
        .await
    }

    pub fn send_notification(&self, request: WorkerRequest) {
        self.sender.send_message(&self.coordinator, &WorkerEnvelope { lease: self.lease, request_id: None, request });
    }

    /// Sends `request` immediately. If the lease ends before the response arrives, `on_response` is dropped.
    pub fn send_request<T: DeserializeOwned>(
        &self,
        request: WorkerRequest,
        on_response: impl FnOnce(Result<T, Interruption>) + Send + 'static,
    ) {
        let decode = |response: &RawValue| {
            let unreadable =
                |error| Err(Interruption::Paused(format!("cannot deserialize the coordinator's response: {error}")));
            on_response(serde_json::from_str(response.get()).unwrap_or_else(unreadable));
        };
        let mut pending = self.pending_requests.lock();
        if pending.is_cancelled {
            return;
        }
        pending.last_request_id += 1;
        let request_id = pending.last_request_id;
        pending.callbacks.insert(request_id, Box::new(decode));
        drop(pending);
        self.sender.send_message(
            &self.coordinator,
            &WorkerEnvelope { lease: self.lease, request_id: Some(request_id), request },
        );
    }

    pub async fn fetch_response<T: DeserializeOwned + Send + 'static>(
        &self,
        request: WorkerRequest,
    ) -> Result<T, Interruption> {
        let (reply, response) = oneshot::channel();
        self.send_request(request, |response| drop(reply.send(response)));
        response.await.map_err(|_| Interruption::Crashed)?
    }

    pub fn dispatch_response(&self, request_id: u64, response: &RawValue) {
        let on_response = self.pending_requests.lock().callbacks.remove(&request_id);
        if let Some(on_response) = on_response {
            on_response(response);
        }
    }

    /// Drops the callback of every pending and later request. Called when the lease ends.
    pub fn cancel_pending_requests(&self) {
        let mut pending = self.pending_requests.lock();
        pending.is_cancelled = true;
        let callbacks = std::mem::take(&mut pending.callbacks);
        drop(pending);
        drop(callbacks);
    }

    /// Sends the faults that `chaos` has injected since the last report, if it is enabled.
    pub fn report_chaos_counts(&self, chaos: &FaultInjector) {
        if let Some(counts) = chaos.take_counts() {
            self.send_notification(WorkerRequest::ChaosCounts(counts));
        }
    }
}
