//! Why a model cannot be used.

use forkcast_core::{ErrorCode, Text};
use forkcast_llm::ProviderSetupError;

/// A failure to set up a model. No request was sent.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(
        "the model `{0}` names no provider. Write it as provider/model, such as `ollama/{0}`, \
         or run everything on one model with --force-model"
    )]
    MissingProvider(Text),
    #[error(transparent)]
    Provider(#[from] ProviderSetupError),
    #[cfg(feature = "embedded")]
    #[error(transparent)]
    Load(#[from] forkcast_embedded::LoadError),
    #[cfg(not(feature = "embedded"))]
    #[error("`local/{0}` needs the embedded model, and this forkcast was built without the `embedded` feature")]
    NotEmbedded(Text),
}

impl ErrorCode for ModelError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::MissingProvider(_) => "invalid_model",
            Self::Provider(error) => error.error_code(),
            #[cfg(feature = "embedded")]
            Self::Load(error) => error.error_code(),
            #[cfg(not(feature = "embedded"))]
            Self::NotEmbedded(_) => "feature_disabled",
        }
    }
}
