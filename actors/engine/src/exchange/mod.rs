//! The Exchange actor: passes drafts between the branches of one fan-out, one round at a time.
//!
//! It journals each posted draft, because a finished node does not post again after a resume.

mod draft_store;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use draft_store::{BranchStatus, DraftStore};
pub use draft_store::{DraftEndReason, SiblingDrafts};
use forkcast_core::Text;
use forkcast_graph::{Mode, NodeId};
use forkcast_pipeline::ResolvedPipeline;
use forkcast_services::{ChildActor, EffectContext, HandlerResult, Interruption, send_message, send_request};
use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const DRAFT_POSTED_DESCRIPTION: &str = "a draft for sibling branches";
const DRAFTS_ENDED_DESCRIPTION: &str = "no more drafts for sibling branches";

enum ExchangeMessage {
    PostDraft {
        branch: usize,
        node: NodeId,
        round: usize,
        text: Text,
        ack: RpcReplyPort<()>,
    },
    EndDrafts {
        branch: usize,
        node: NodeId,
        end_reason: DraftEndReason,
        ack: RpcReplyPort<()>,
    },
    WaitForDrafts {
        branch: usize,
        authors: Vec<NodeId>,
        round: usize,
        reply: RpcReplyPort<Result<SiblingDrafts, Interruption>>,
    },
    BranchStopped(usize, Option<Interruption>),
    /// Never replied to, so the caller wakes only when the actor stops.
    Monitor(RpcReplyPort<()>),
}

/// State shared by the branches of one fan-out: a semaphore with `max_parallel` permits, and an Exchange actor if any
/// branches exchange drafts.
pub struct BranchGroup {
    semaphore: Arc<Semaphore>,
    exchange: Option<ChildActor<ExchangeMessage>>,
}

impl BranchGroup {
    pub async fn new(
        pipeline: &ResolvedPipeline,
        fan_out: NodeId,
        scope: &EffectContext,
        max_parallel: usize,
        supervisor: &ActorCell,
    ) -> Result<Self, Interruption> {
        let semaphore = Semaphore::new(max_parallel.clamp(1, Semaphore::MAX_PERMITS)).into();
        let exchanges_drafts = pipeline.mode == Mode::FreeFlow && !pipeline.config.spec.dry_run;
        let draft_store = exchanges_drafts.then(|| DraftStore::new(pipeline.get_graph(), fan_out));
        let Some(mut draft_store) = draft_store.filter(|draft_store| !draft_store.authors.is_empty()) else {
            return Ok(Self { semaphore, exchange: None });
        };
        for (&node, author) in &mut draft_store.authors {
            while let Some(draft) =
                scope.get_recorded_value(&format_draft_key(node, author.drafts.len()), DRAFT_POSTED_DESCRIPTION)?
            {
                author.drafts.push(draft);
            }
            author.end_reason = scope.get_recorded_value(&format_end_key(node), DRAFTS_ENDED_DESCRIPTION)?;
        }
        Ok(Self {
            semaphore,
            exchange: Some(ChildActor::spawn_child(ExchangeActor(scope.clone()), draft_store, supervisor).await?),
        })
    }

    /// Waits for a permit, and returns the handle for the branch with index `branch`.
    pub async fn acquire_branch(&self, branch: usize) -> BranchHandle {
        let exchange = self.exchange.as_ref().map(|exchange| exchange.0.clone());
        let handle = BranchHandle { branch, exchange, semaphore: self.semaphore.clone(), permit: Arc::default() };
        handle.acquire_permit().await;
        handle
    }

    /// Returns only if the Exchange actor crashes, which would leave its branches waiting forever.
    pub async fn wait_for_exchange_failure(&self) -> Interruption {
        match &self.exchange {
            Some(exchange) => {
                exchange.send_request(ExchangeMessage::Monitor).await.err().unwrap_or(Interruption::Crashed)
            }
            None => std::future::pending().await,
        }
    }
}

/// One branch's handle to its `BranchGroup`.
#[derive(Clone)]
pub struct BranchHandle {
    branch: usize,
    exchange: Option<ActorRef<ExchangeMessage>>,
    semaphore: Arc<Semaphore>,
    permit: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl BranchHandle {
    /// Returns a handle with no exchange, for a child pipeline in the branch: its nodes are not part of the fan-out's
    /// graph.
    pub fn clone_for_child(&self) -> Self {
        Self { exchange: None, ..self.clone() }
    }

    /// Releases the branch's permit and tells the Exchange actor that the branch has stopped.
    pub fn finish_branch(&self, interruption: Option<Interruption>) {
        self.set_permit(None);
        self.exchange
            .iter()
            .for_each(|actor| send_message(actor, ExchangeMessage::BranchStopped(self.branch, interruption.clone())));
    }

    pub async fn post_draft(&self, node: NodeId, round: usize, text: Text) -> Result<(), Interruption> {
        let Some(exchange) = &self.exchange else { return Ok(()) };
        send_request(exchange, |ack| ExchangeMessage::PostDraft { branch: self.branch, node, round, text, ack }).await
    }

    pub async fn end_drafts(&self, node: NodeId, end_reason: DraftEndReason) -> Result<(), Interruption> {
        let Some(exchange) = &self.exchange else { return Ok(()) };
        send_request(exchange, |ack| ExchangeMessage::EndDrafts { branch: self.branch, node, end_reason, ack }).await
    }

    /// Waits until `authors` have finished `round`, releasing the branch's permit in the meantime.
    pub async fn wait_for_drafts(&self, authors: Vec<NodeId>, round: usize) -> Result<SiblingDrafts, Interruption> {
        let Some(exchange) = &self.exchange else { return Ok(SiblingDrafts::default()) };
        self.set_permit(None);
        let drafts = send_request(exchange, |reply| ExchangeMessage::WaitForDrafts {
            branch: self.branch,
            authors,
            round,
            reply,
        })
        .await;
        self.acquire_permit().await;
        drafts?
    }

    async fn acquire_permit(&self) {
        self.set_permit(Some(self.semaphore.clone().acquire_owned().await.expect("the semaphore is never closed")));
    }

    fn set_permit(&self, permit: Option<OwnedSemaphorePermit>) {
        *self.permit.lock() = permit;
    }
}

fn format_draft_key(node: NodeId, round: usize) -> String {
    format!("post{}.{round}", node.0)
}

fn format_end_key(node: NodeId) -> String {
    format!("post{}.end", node.0)
}

struct ExchangeActor(EffectContext);

struct ExchangeState {
    draft_store: DraftStore,
    /// Keyed by branch index.
    waiters: HashMap<usize, RpcReplyPort<Result<SiblingDrafts, Interruption>>>,
    monitor: Option<RpcReplyPort<()>>,
}

impl Actor for ExchangeActor {
    type Msg = ExchangeMessage;
    type State = ExchangeState;
    type Arguments = DraftStore;

    async fn pre_start(
        &self,
        _: ActorRef<ExchangeMessage>,
        draft_store: DraftStore,
    ) -> Result<ExchangeState, ActorProcessingErr> {
        Ok(ExchangeState { draft_store, waiters: HashMap::new(), monitor: None })
    }

    async fn handle(
        &self,
        _: ActorRef<ExchangeMessage>,
        message: ExchangeMessage,
        state: &mut ExchangeState,
    ) -> HandlerResult {
        self.0.get_resources().chaos.inject_panic("exchange");
        let ExchangeState { draft_store, waiters, monitor } = state;
        match message {
            ExchangeMessage::PostDraft { branch, node, round, text, ack } => {
                // A restarted node posts its rounds again.
                if let Some(author) =
                    draft_store.get_active_author(node, branch).filter(|author| author.drafts.len() == round)
                {
                    self.0.record_value(&format_draft_key(node, round), DRAFT_POSTED_DESCRIPTION, &text);
                    author.drafts.push(text);
                }
                ack.send(()).ok();
            }
            ExchangeMessage::EndDrafts { branch, node, end_reason, ack } => {
                if let Some(author) = draft_store.get_active_author(node, branch) {
                    self.0.record_value(&format_end_key(node), DRAFTS_ENDED_DESCRIPTION, &end_reason);
                    author.end_reason = Some(end_reason);
                }
                ack.send(()).ok();
            }
            ExchangeMessage::WaitForDrafts { branch, authors, round, reply } => {
                draft_store.branches[branch] = BranchStatus::Waiting { authors, round };
                waiters.insert(branch, reply);
            }
            ExchangeMessage::BranchStopped(branch, interruption) => {
                draft_store.branches[branch] = interruption.map_or(BranchStatus::Ended, BranchStatus::Interrupted)
            }
            ExchangeMessage::Monitor(port) => *monitor = Some(port),
        }
        while let Some((branch, drafts)) = draft_store.unblock_next_branch() {
            waiters.remove(&branch).and_then(|waiter| waiter.send(drafts).ok());
        }
        Ok(())
    }
}
