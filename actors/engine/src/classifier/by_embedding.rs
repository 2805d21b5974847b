//! Labels a message by the nearest centroid of example embeddings, using the embedded model.

use forkcast_analysis::CentroidClassifier;
use forkcast_config::{ClassifierSettings, Label};
use forkcast_core::Text;
use forkcast_embedded::Embedder;
use forkcast_transcript::ConversationEntry;
use tokio::sync::OnceCell;

use super::labeller::Vote;
use crate::embedding_error::EmbeddingError;

pub(super) struct EmbeddingVoter {
    model: Text,
    /// Index 0 holds the bot's labels; index 1 holds the user's.
    catalogues: [Vec<Label>; 2],
    embedder: OnceCell<Embedder>,
    centroids: [OnceCell<CentroidClassifier>; 2],
}

impl EmbeddingVoter {
    pub fn new(settings: &ClassifierSettings) -> Self {
        Self {
            model: settings.embedding_model.clone().unwrap_or_else(|| Embedder::DEFAULT_MODEL.into()),
            catalogues: [settings.bot_labels.clone(), settings.user_labels.clone()],
            embedder: OnceCell::new(),
            centroids: Default::default(),
        }
    }

    pub async fn load_centroids(&self) -> Result<(), EmbeddingError> {
        for speaker_index in (0..2).filter(|speaker_index| !self.catalogues[*speaker_index].is_empty()) {
            self.get_centroids(speaker_index).await?;
        }
        Ok(())
    }

    async fn get_centroids(&self, speaker_index: usize) -> Result<&CentroidClassifier, EmbeddingError> {
        self.centroids[speaker_index].get_or_try_init(|| self.fit_centroids(&self.catalogues[speaker_index])).await
    }

    pub async fn compute_votes(&self, entries: &[(String, ConversationEntry)]) -> Result<Vec<Vote>, EmbeddingError> {
        let vectors =
            self.embed_texts(entries.iter().map(|(_, entry)| entry.message.get_text().clone()).collect()).await?;
        let mut votes = Vec::with_capacity(entries.len());
        for ((_, entry), vector) in entries.iter().zip(vectors) {
            let centroids = self.get_centroids(usize::from(entry.is_from_user())).await?;
            votes.push(Vote::For(centroids.predict_label(&vector).into()));
        }
        Ok(votes)
    }

    async fn embed_texts(&self, texts: Vec<Text>) -> Result<Vec<Vec<f32>>, EmbeddingError> {
        let load = || Embedder::load_model(self.model.strip_prefix("local/").unwrap_or(&self.model));
        let embedder = self
            .embedder
            .get_or_try_init(load)
            .await
            .map_err(|error| EmbeddingError::Classifier(Box::new(error.into())))?;
        embedder.embed_texts(texts).await.map_err(|error| EmbeddingError::Classifier(Box::new(error.into())))
    }

    /// A label's description counts as one more example. A label with no description or examples uses its name.
    async fn fit_centroids(&self, labels: &[Label]) -> Result<CentroidClassifier, EmbeddingError> {
        let (mut names, mut texts) = (Vec::new(), Vec::new());
        for Label { name, description, examples, .. } in labels {
            let extra_example =
                if description.is_empty() { examples.is_empty().then_some(name) } else { Some(description) };
            texts.extend(examples.iter().chain(extra_example).cloned());
            names.resize(texts.len(), &**name);
        }
        let vectors = self.embed_texts(texts).await?;
        CentroidClassifier::fit_examples(names.into_iter().zip(vectors.iter().map(Vec::as_slice)))
            .map_err(EmbeddingError::from)
    }
}
