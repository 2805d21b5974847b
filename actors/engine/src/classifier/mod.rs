//! The Classifier actor: assigns a touchpoint to messages that have none.
//!
//! - `labeller`: the catalogues and the vote. `by_model` and `by_embedding` are two of its voters.
//!
//! A label depends only on the speaker and the text, so identical messages of the input are classified once.
//! The ForkEngine has one Classifier, and each conversation twin spawns its own.

#[cfg(feature = "embedded")]
mod by_embedding;
mod by_model;
mod labeller;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use forkcast_config::{ClassifierMethod, TwinsFile};
use forkcast_core::Text;
use forkcast_journal::JobKind;
use forkcast_services::{ChildActor, EffectContext, HandlerResult, Interruption, ServiceHandles};
use forkcast_transcript::ConversationEntry;
pub use labeller::Labeller;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};

use crate::embedding_error::EmbeddingError;

/// Returns a hash that is equal for entries that must get the same label.
pub(crate) fn hash_entry(entry: &ConversationEntry) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(entry.message.get_text().as_bytes(), 100 + u64::from(entry.is_from_user()))
}

/// Fails if `twins` classifies by embeddings and this build has no embedded model.
pub fn check_embedding_support(twins: &TwinsFile) -> Result<(), EmbeddingError> {
    let embeds = twins.classifier.iter().any(|classifier| classifier.methods.contains(&ClassifierMethod::Embeddings));
    if embeds && !cfg!(feature = "embedded") { Err(EmbeddingError::CLASSIFIER_DISABLED) } else { Ok(()) }
}

/// Loads the embedding model and fits the centroids, if the job's classifier uses embeddings.
pub async fn load_embeddings(labeller: Option<&Labeller>) -> Result<(), EmbeddingError> {
    let Some(labeller) = labeller else { return Ok(()) };
    labeller.load_embeddings().await
}

type LabelReply = RpcReplyPort<Result<Vec<Option<Text>>, Interruption>>;

enum ClassifierMessage {
    LoadEmbeddings(RpcReplyPort<Result<(), Interruption>>),
    /// Labels messages of the job's input. Their calls are recorded under `hash_entry`, once per distinct text.
    LabelSource(Vec<ConversationEntry>, LabelReply),
    /// Labels a twin's messages. Each is paired with the effect name under which its calls are recorded.
    LabelNamed(Vec<(String, ConversationEntry)>, LabelReply),
}

/// A handle to a Classifier actor. Dropping its last clone kills the actor.
#[derive(Clone)]
pub(crate) struct ClassifierHandle {
    actor: Arc<ChildActor<ClassifierMessage>>,
    labeller: Arc<Labeller>,
}

impl ClassifierHandle {
    /// Spawns the Classifier of the job's input. Its calls belong to no run.
    pub async fn spawn_for_job(
        services: Arc<ServiceHandles>,
        labeller: Arc<Labeller>,
        parent: &ActorCell,
    ) -> Result<Self, Interruption> {
        Self::spawn_actor(ClassifierActor { services, labeller }, None, parent).await
    }

    async fn spawn_actor(
        actor: ClassifierActor,
        scope: Option<EffectContext>,
        parent: &ActorCell,
    ) -> Result<Self, Interruption> {
        let labeller = actor.labeller.clone();
        Ok(Self { actor: ChildActor::spawn_child(actor, scope, parent).await?.into(), labeller })
    }

    pub fn labeller(&self) -> &Labeller {
        &self.labeller
    }

    /// Loads the embedding model and fits the centroids, if the classifier uses embeddings.
    pub async fn load_embeddings(&self) -> Result<(), Interruption> {
        self.actor.send_request(ClassifierMessage::LoadEmbeddings).await?
    }

    /// Labels `entries` of the job's input, which must all satisfy `Labeller::needs_label`.
    pub async fn label_source_entries(&self, entries: &mut [&mut ConversationEntry]) -> Result<(), Interruption> {
        if entries.is_empty() {
            return Ok(());
        }
        let copies = entries.iter().map(|entry| ConversationEntry::clone(entry)).collect();
        let labels = self.actor.send_request(|reply| ClassifierMessage::LabelSource(copies, reply)).await??;
        for (entry, label) in entries.iter_mut().zip(labels) {
            entry.touchpoint = label;
        }
        Ok(())
    }

    /// Kills the actor. Requests in flight and later ones fail with `Interruption::Crashed`.
    pub async fn kill_actor(&self) {
        self.actor.0.kill_and_wait(None).await.ok();
    }
}

/// Labels the `messages` of the run of `scope`, through a Classifier actor under `parent`. Each twin has its own, so
/// that no twin waits for another's calls. The run's caps do not apply.
pub(crate) async fn label_twin_messages(
    labeller: &Arc<Labeller>,
    scope: &EffectContext,
    messages: &mut [ConversationEntry],
    parent: &ActorCell,
) -> Result<(), Interruption> {
    let unlabelled: Vec<_> = messages.iter_mut().enumerate().filter(|(_, entry)| labeller.needs_label(entry)).collect();
    if unlabelled.is_empty() {
        return Ok(());
    }
    let named = unlabelled.iter().map(|(index, entry)| (format!("label{index}"), (**entry).clone())).collect();
    let actor = ClassifierActor { services: scope.get_services().clone(), labeller: labeller.clone() };
    let classifier = ClassifierHandle::spawn_actor(actor, Some(scope.clone().without_caps()), parent).await?;
    let labels = classifier.actor.send_request(|reply| ClassifierMessage::LabelNamed(named, reply)).await??;
    for ((_, entry), label) in unlabelled.into_iter().zip(labels) {
        entry.touchpoint = label;
    }
    Ok(())
}

struct ClassifierActor {
    services: Arc<ServiceHandles>,
    labeller: Arc<Labeller>,
}

struct ClassifierState {
    /// A twin's effect context, or the job's own, which is opened on first use.
    scope: Option<EffectContext>,
    /// The labels of the job's input, keyed by `hash_entry`.
    labels: HashMap<u64, Option<Text>>,
}

impl ClassifierActor {
    async fn label_source_entries(
        &self,
        entries: Vec<ConversationEntry>,
        state: &mut ClassifierState,
    ) -> Result<Vec<Option<Text>>, Interruption> {
        if !self.labeller.should_cache_labels() {
            return Ok(entries.iter().map(|entry| self.labeller.find_label_by_pattern(entry)).collect());
        }
        // A watch runs indefinitely, so it stores labels in its log, where they expire, and not in this cache.
        if self.services.config.spec.kind == JobKind::Watch {
            state.labels.clear();
        }
        let digests: Vec<u64> = entries.iter().map(hash_entry).collect();
        let unseen: HashMap<u64, ConversationEntry> =
            digests.iter().copied().zip(entries).filter(|(digest, _)| !state.labels.contains_key(digest)).collect();
        let (unseen, named): (Vec<_>, Vec<_>) =
            unseen.into_iter().map(|(digest, entry)| (digest, (format!("{digest:016x}"), entry))).unzip();
        let labels = self.label_named_entries(&named, state).await?;
        state.labels.extend(unseen.into_iter().zip(labels));
        Ok(digests.iter().map(|digest| state.labels[digest].clone()).collect())
    }

    async fn label_named_entries(
        &self,
        entries: &[(String, ConversationEntry)],
        state: &mut ClassifierState,
    ) -> Result<Vec<Option<Text>>, Interruption> {
        let scope = match &state.scope {
            Some(scope) => scope,
            None => {
                let job_scope =
                    EffectContext::open_for_run(self.services.clone(), None, None, Default::default()).await?;
                state.scope.insert(job_scope.create_child("label"))
            }
        };
        self.labeller.label_entries(scope, entries).await
    }
}

impl Actor for ClassifierActor {
    type Msg = ClassifierMessage;
    type State = ClassifierState;
    type Arguments = Option<EffectContext>;

    async fn pre_start(
        &self,
        _: ActorRef<ClassifierMessage>,
        scope: Option<EffectContext>,
    ) -> Result<ClassifierState, ActorProcessingErr> {
        Ok(ClassifierState { scope, labels: HashMap::new() })
    }

    async fn handle(
        &self,
        _: ActorRef<ClassifierMessage>,
        message: ClassifierMessage,
        state: &mut ClassifierState,
    ) -> HandlerResult {
        self.services.resources.chaos.inject_panic("classifier");
        match message {
            ClassifierMessage::LoadEmbeddings(reply) => {
                reply.send(Box::pin(self.labeller.load_embeddings()).await.map_err(Interruption::new_paused)).ok();
            }
            ClassifierMessage::LabelSource(entries, reply) => {
                reply.send(Box::pin(self.label_source_entries(entries, state)).await).ok();
            }
            ClassifierMessage::LabelNamed(entries, reply) => {
                reply.send(Box::pin(self.label_named_entries(&entries, state)).await).ok();
            }
        }
        Ok(())
    }
}
