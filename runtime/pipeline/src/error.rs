//! Why a pipeline cannot be loaded or resolved.

use std::path::PathBuf;

use forkcast_config::{InputError, MAX_TEXT_BYTES};
use forkcast_core::{ErrorCode, Text};

use crate::limits::MAX_FILES;

/// A node that fails with one of these puts the message in later prompts, so the wording is stored data.
#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    #[error(transparent)]
    Read(#[from] InputError),
    #[error("{} is missing, hidden, or outside the workspace", .0.display())]
    NotReadable(PathBuf),
    #[error("{} is not stored in the job", .0.display())]
    NotStored(PathBuf),
    /// `diagnostics` are rendered with their source lines.
    #[error("{} is not a valid pipeline:\n{diagnostics}", path.display())]
    Invalid { path: PathBuf, diagnostics: String },
    #[error("{} includes more than {MAX_FILES} files", .0.display())]
    TooManyFiles(PathBuf),
    #[error("the child's `{name}` is over the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    ParameterTooLarge { name: Text },
    #[error("the job has no pipeline")]
    NoPipeline,
}

impl ErrorCode for PipelineError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::Read(error) => error.error_code(),
            Self::NotReadable(_) | Self::NotStored(_) | Self::Invalid { .. } | Self::NoPipeline => "invalid_pipeline",
            Self::TooManyFiles(_) | Self::ParameterTooLarge { .. } => "limit_exceeded",
        }
    }
}
