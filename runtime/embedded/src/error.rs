//! Errors from loading and running a model.

use std::{fmt::Display, io, path::PathBuf};

use forkcast_core::{CallError, ErrorCode};

const COMPUTE_HINT: &str = "check that its files belong together and that it fits in memory";

/// Why a model could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("`{0}` is neither a directory nor a Hugging Face repository; pass a model directory or `owner/name`")]
    InvalidName(String),
    #[error(
        "the model hub has no model `{repo}` that you may read (HTTP {status}); check the name, and set HF_TOKEN if it is private or gated"
    )]
    UnknownRepo { repo: String, status: u16 },
    #[error(
        "HF_HUB_OFFLINE is set, and the cache at {} has no {file} of `{repo}`; unset HF_HUB_OFFLINE to download it, or pass a directory that contains the model",
        cache.display()
    )]
    NotCached { repo: String, file: String, cache: PathBuf },
    #[error("cannot create a client for the model hub: {cause}; check that HF_ENDPOINT is an http:// or https:// URL")]
    InvalidHubSettings { cause: String },
    /// The only transient error.
    #[error(
        "cannot download `{repo}`: {cause}; check the network and try again, set HF_ENDPOINT to a mirror, or pass a directory that contains the model"
    )]
    Network { repo: String, cause: String },
    #[error(
        "`{model}` is a `{found}` model, which cannot run here; choose one whose model_type is {supported}, or serve it with Ollama or llama.cpp"
    )]
    Unsupported { model: String, found: String, supported: String },
    #[error("`{model}` has no {file}; choose a model in the Hugging Face layout, with safetensors weights")]
    Incomplete { model: String, file: String },
    #[error("the disk is full at {}; free some space, or point HF_HUB_CACHE at another disk", .0.display())]
    DiskFull(PathBuf),
    #[error("cannot write {}: {cause}; set HF_HUB_CACHE to a writable directory", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error("no model cache directory is configured; set HF_HUB_CACHE or HOME")]
    NoCache,
    #[error("cannot use {}: {cause}; repair it, or if it was downloaded, delete its `models--` directory in the cache to download it again", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error(transparent)]
    Compute(#[from] ComputeError),
}

impl LoadError {
    pub(crate) fn from_write_error(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull(path.into()),
            _ => Self::Cache { path: path.into(), cause },
        }
    }

    pub(crate) fn from_read_error(path: impl Into<PathBuf>, cause: impl Display) -> Self {
        Self::Unreadable { path: path.into(), cause: cause.to_string() }
    }
}

impl ErrorCode for LoadError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::InvalidName(_) | Self::UnknownRepo { .. } | Self::NotCached { .. } => "model_not_found",
            Self::Network { .. } | Self::InvalidHubSettings { .. } => "model_download_failed",
            Self::Unsupported { .. } => "model_unsupported",
            Self::Incomplete { .. } | Self::Unreadable { .. } => "model_files_invalid",
            Self::DiskFull(_) | Self::Cache { .. } | Self::NoCache => "model_cache_unwritable",
            Self::Compute(error) => error.error_code(),
        }
    }
}

impl From<LoadError> for CallError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Network { .. } => Self::Unavailable { cause: error.to_string(), retry_after: None },
            _ => Self::Blocked(error.to_string()),
        }
    }
}

/// An error during tokenization or inference.
#[derive(Debug, thiserror::Error)]
pub enum ComputeError {
    #[error("the embedded model failed: {0}; {COMPUTE_HINT}")]
    Tensor(#[from] candle_core::Error),
    #[error("the embedded model failed: {0}; {COMPUTE_HINT}")]
    Tokenizer(#[from] tokenizers::Error),
    #[error("the embedded model failed: {0}; {COMPUTE_HINT}")]
    Sampling(#[from] rand::distr::weighted::Error),
    #[error("the embedded model failed: {0}; {COMPUTE_HINT}")]
    ThreadSpawn(#[from] rayon::ThreadPoolBuildError),
    #[error("the embedded model failed: the inference thread panicked; {COMPUTE_HINT}")]
    Panicked,
    #[error("the call to the embedded model was cancelled")]
    Cancelled,
}

impl ErrorCode for ComputeError {
    fn error_code(&self) -> &'static str {
        "inference_failed"
    }
}

impl From<ComputeError> for CallError {
    fn from(error: ComputeError) -> Self {
        Self::Blocked(error.to_string())
    }
}
