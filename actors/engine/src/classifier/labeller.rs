//! Holds a job's compiled label catalogues and combines the votes of its methods.

use std::sync::{
    OnceLock,
    atomic::{AtomicU64, Ordering},
};

use forkcast_config::{ClassifierMethod, ClassifierSettings, Label};
use forkcast_core::{CallSettings, Text};
use forkcast_services::{EffectContext, Interruption};
use forkcast_transcript::ConversationEntry;
use futures::{StreamExt, stream};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::by_model::{ModelVoter, NoVoteError};
use crate::embedding_error::EmbeddingError;

const MAX_CONCURRENT_CALLS: usize = 32;

/// One method's vote on one message.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Vote {
    For(Text),
    /// A model finds that no label fits.
    ForNone,
    /// No pattern matches, or a model gave no usable reply.
    Abstention,
}

/// A job's compiled label catalogues and voters.
pub struct Labeller {
    methods: Vec<ClassifierMethod>,
    models: Vec<CallSettings>,
    /// Index 0 is for the bot's messages; index 1 is for the user's.
    catalogues: [SpeakerCatalogue; 2],
    /// Number of model replies that contained no vote, and the cause of the first.
    unusable_replies: (AtomicU64, OnceLock<String>),
    #[cfg(feature = "embedded")]
    embedding_voter: super::by_embedding::EmbeddingVoter,
}

struct SpeakerCatalogue {
    has_labels: bool,
    patterns: Vec<(Regex, Text)>,
    model_voter: ModelVoter,
}

impl Labeller {
    pub fn new(settings: &ClassifierSettings) -> Self {
        let build_catalogue = |labels: &[Label]| SpeakerCatalogue {
            has_labels: !labels.is_empty(),
            patterns: (labels.iter().filter_map(|label| Some((label.pattern.as_ref()?, label.name.clone()))))
                .map(|(pattern, name)| (Regex::new(pattern).expect("checked when the catalogue was read"), name))
                .collect(),
            model_voter: ModelVoter::new(labels),
        };
        Self {
            methods: settings.methods.clone(),
            models: settings.models.clone(),
            catalogues: [build_catalogue(&settings.bot_labels), build_catalogue(&settings.user_labels)],
            unusable_replies: Default::default(),
            #[cfg(feature = "embedded")]
            embedding_voter: super::by_embedding::EmbeddingVoter::new(settings),
        }
    }

    pub(super) async fn load_embeddings(&self) -> Result<(), EmbeddingError> {
        #[cfg(feature = "embedded")]
        if self.methods.contains(&ClassifierMethod::Embeddings) {
            self.embedding_voter.load_centroids().await?;
        }
        Ok(())
    }

    pub fn format_warning(&self) -> Option<String> {
        let (count, first) = (self.unusable_replies.0.load(Ordering::Relaxed), self.unusable_replies.1.get()?);
        Some(format!(
            "{count} of the classifier's calls gave no label, so triggers may have been missed; first {first}"
        ))
    }

    /// Whether the entry lacks a touchpoint and could get one.
    pub fn needs_label(&self, entry: &ConversationEntry) -> bool {
        entry.touchpoint.is_none()
            && !entry.is_injected
            && entry.has_visible_text()
            && self.get_catalogue(entry).has_labels
    }

    /// Whether computing a label costs more than caching it.
    pub fn should_cache_labels(&self) -> bool {
        self.methods.iter().any(|method| *method != ClassifierMethod::Regex)
    }

    /// Labels each of `entries` that needs a label, by regex alone. It is for planning a job whose `should_cache_labels` is false;
    /// a running job asks a Classifier actor.
    pub fn label_by_pattern<'e>(&self, entries: impl IntoIterator<Item = &'e mut ConversationEntry>) {
        for entry in entries.into_iter().filter(|entry| self.needs_label(entry)) {
            entry.touchpoint = self.find_label_by_pattern(entry);
        }
    }

    pub(super) fn find_label_by_pattern(&self, entry: &ConversationEntry) -> Option<Text> {
        select_majority_label([self.vote_by_pattern(entry)].iter())
    }

    fn get_catalogue(&self, entry: &ConversationEntry) -> &SpeakerCatalogue {
        &self.catalogues[usize::from(entry.is_from_user())]
    }

    /// Returns a label for each of `entries`. Each entry is paired with the effect name under which its calls are
    /// recorded.
    pub(super) async fn label_entries(
        &self,
        scope: &EffectContext,
        entries: &[(String, ConversationEntry)],
    ) -> Result<Vec<Option<Text>>, Interruption> {
        let mut voters: Vec<Vec<Vote>> = Vec::new();
        for method in &self.methods {
            match method {
                ClassifierMethod::Regex => {
                    voters.push(entries.iter().map(|(_, entry)| self.vote_by_pattern(entry)).collect())
                }
                #[cfg(feature = "embedded")]
                ClassifierMethod::Embeddings => {
                    voters.push(self.embedding_voter.compute_votes(entries).await.map_err(Interruption::new_paused)?)
                }
                #[cfg(not(feature = "embedded"))]
                ClassifierMethod::Embeddings => {
                    return Err(Interruption::new_paused(EmbeddingError::CLASSIFIER_DISABLED));
                }
                ClassifierMethod::Model if scope.get_config().spec.dry_run => {}
                ClassifierMethod::Model => {
                    for voter in 0..self.models.len() {
                        voters.push(self.vote_by_model(scope, voter, entries).await?);
                    }
                }
            }
        }
        Ok((0..entries.len()).map(|index| select_majority_label(voters.iter().map(|votes| &votes[index]))).collect())
    }

    fn vote_by_pattern(&self, entry: &ConversationEntry) -> Vote {
        let text = entry.message.get_text();
        let composed = (!text.is_ascii()).then(|| text.nfc().collect::<String>());
        let text = composed.as_deref().unwrap_or(text);
        let found = self.get_catalogue(entry).patterns.iter().find(|(pattern, _)| pattern.is_match(text));
        found.map_or(Vote::Abstention, |(_, name)| Vote::For(name.clone()))
    }

    async fn vote_by_model(
        &self,
        scope: &EffectContext,
        voter: usize,
        entries: &[(String, ConversationEntry)],
    ) -> Result<Vec<Vote>, Interruption> {
        let settings = scope.get_config().resolve_settings(&self.models[voter]);
        let calls = stream::iter(0..entries.len()).map(|index| {
            let (name, entry) = &entries[index];
            self.get_catalogue(entry).model_voter.request_vote(scope, format!("{name}/vote{voter}"), &settings, entry)
        });
        // Waits for every call before propagating an interruption, so that no paid result is lost.
        let votes: Vec<_> = calls.buffered(MAX_CONCURRENT_CALLS).collect().await;
        let interruptions = votes.iter().filter_map(|vote| vote.as_ref().err().cloned());
        match interruptions.reduce(|earlier, interruption| interruption.select_more_severe(Some(earlier))) {
            Some(interruption) => Err(interruption),
            None => {
                votes.into_iter().map(|vote| Ok(vote?.unwrap_or_else(|cause| self.record_abstention(cause)))).collect()
            }
        }
    }

    fn record_abstention(&self, cause: NoVoteError) -> Vote {
        self.unusable_replies.0.fetch_add(1, Ordering::Relaxed);
        self.unusable_replies.1.get_or_init(|| {
            tracing::warn!("the classifier got no label from {cause}");
            cause.to_string()
        });
        Vote::Abstention
    }
}

/// Returns the label with the most votes, unless `ForNone` has more. The earlier voter wins a tie.
fn select_majority_label<'a>(votes: impl DoubleEndedIterator<Item = &'a Vote> + Clone) -> Option<Text> {
    let count_votes = |candidate: &Vote| votes.clone().filter(|vote| *vote == candidate).count();
    match votes.clone().rev().filter(|vote| matches!(vote, Vote::For(_))).max_by_key(|vote| count_votes(vote)) {
        Some(best @ Vote::For(label)) if count_votes(best) >= count_votes(&Vote::ForNone) => Some(label.clone()),
        _ => None,
    }
}
