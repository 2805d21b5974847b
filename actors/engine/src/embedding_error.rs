//! Why texts cannot be embedded.

use forkcast_core::ErrorCode;

/// A failure of the embedding model that the classifier or retrieval uses.
#[derive(Debug, thiserror::Error)]
pub enum EmbeddingError {
    /// `setting` needs the `embedded` feature; `alternative` does not.
    #[error("{setting} needs the `embedded` feature, and this forkcast was built without it. Use {alternative}")]
    FeatureDisabled { setting: &'static str, alternative: &'static str },
    #[cfg(feature = "embedded")]
    #[error(transparent)]
    Load(#[from] forkcast_embedded::LoadError),
    #[cfg(feature = "embedded")]
    #[error(transparent)]
    Compute(#[from] forkcast_embedded::ComputeError),
    #[error(transparent)]
    Centroids(#[from] forkcast_analysis::FitError),
    #[error("for the classifier, {0}")]
    Classifier(Box<Self>),
}

impl EmbeddingError {
    /// The classifier's `embeddings` method in a build that lacks it.
    pub(crate) const CLASSIFIER_DISABLED: Self =
        Self::FeatureDisabled { setting: "the classifier's `embeddings`", alternative: "`regex` or `model`" };
}

impl ErrorCode for EmbeddingError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::FeatureDisabled { .. } => "feature_disabled",
            #[cfg(feature = "embedded")]
            Self::Load(error) => error.error_code(),
            Self::Classifier(error) => error.error_code(),
            _ => "embedding_failed",
        }
    }
}
