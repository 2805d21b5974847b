//! Locates a model: in a directory, in the Hugging Face cache, or by downloading it to that cache.

use std::{
    env, fs,
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use futures::future::BoxFuture;
use hf_hub::HFClient;

use crate::{
    LoadError,
    model_directory::{ModelDirectory, ModelRequirements, is_plain_name},
    progress::print_notice,
    repository::{FetchMode, ModelRepository},
};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);
const DOWNLOAD_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Applies when only optional files are missing from the cache, so that an unresponsive hub delays the load little.
const OPTIONAL_FILE_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The endpoint from which models are downloaded, and the directory in which they are cached.
#[derive(Clone)]
pub struct ModelHub {
    /// The hub's base URL.
    pub endpoint: String,
    /// If `None`, the token that `hf auth login` stored is used.
    pub token: Option<String>,
    /// A directory in the layout of the Hugging Face cache.
    pub cache: Option<PathBuf>,
    /// Whether to load only cached models, and send no request.
    pub is_offline: bool,
}

impl ModelHub {
    /// Reads the environment variables that Hugging Face's own clients read. An empty variable counts as unset.
    pub fn from_env() -> Self {
        let offline_value = read_variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Self {
            endpoint: read_variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
            token: read_variable("HF_TOKEN"),
            cache: find_cache_directory(),
            is_offline: ["1", "true", "yes", "on"].contains(&offline_value.as_str()),
        }
    }

    pub(crate) async fn locate_model(
        &self,
        model: &str,
        requirements: &ModelRequirements,
    ) -> Result<ModelDirectory, LoadError> {
        if !Path::new(model).is_dir() {
            // Without the erased type, checking that a caller's future is `Send` overflows in hf-hub's nested futures.
            let download: BoxFuture<_> = Box::pin(self.ensure_cached(model, requirements));
            return download.await;
        }
        let directory = ModelDirectory::new(model, Path::new(model));
        directory.check_requirements(requirements)?;
        Ok(directory)
    }

    async fn ensure_cached(&self, repo: &str, requirements: &ModelRequirements) -> Result<ModelDirectory, LoadError> {
        let parts = repo.split_once('/').filter(|(owner, name)| is_plain_name(owner) && is_plain_name(name));
        let (owner, name) = parts.ok_or_else(|| LoadError::InvalidName(repo.into()))?;
        let repository = ModelRepository::new(&self.build_client()?, owner, name);
        let cached = match repository.fetch_snapshot(requirements, FetchMode::CacheOnly).await {
            Ok(snapshot) if self.is_offline || snapshot.unchecked_files.is_empty() => return Ok(snapshot.directory),
            Ok(snapshot) => Some(snapshot),
            Err(LoadError::NotCached { .. }) if !self.is_offline => None,
            Err(error) => return Err(error),
        };
        let idle_timeout = if cached.is_some() { OPTIONAL_FILE_IDLE_TIMEOUT } else { DOWNLOAD_IDLE_TIMEOUT };
        let download = async {
            let _lock = acquire_lock(&repository.get_lock_path(), repo).await?;
            repository.fetch_snapshot(requirements, FetchMode::Download { idle_timeout }).await
        };
        match (download.await, cached) {
            (Ok(snapshot), _) => Ok(snapshot.directory),
            (Err(error), None) => Err(error),
            (Err(_), Some(snapshot)) => {
                let files = snapshot.unchecked_files.join(", ");
                print_notice(&format!("Cannot fetch the optional files of {repo} ({files}); using the cached files"));
                Ok(snapshot.directory)
            }
        }
    }

    fn build_client(&self) -> Result<HFClient, LoadError> {
        let cache = self.cache.as_ref().ok_or(LoadError::NoCache)?;
        // A failure is reported at once, and the next load continues with the files that are complete.
        let mut builder = HFClient::builder().endpoint(&self.endpoint).cache_dir(cache).retry_max_attempts(0);
        if let Some(token) = &self.token {
            builder = builder.token(token);
        }
        builder
            .build()
            .map_err(|error| LoadError::InvalidHubSettings { cause: forkcast_llm::format_root_cause(&error) })
    }
}

fn read_variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Has the precedence of `hf_hub::resolve_cache_dir`, which would put the cache in the working directory if a variable
/// is empty, and in the shared `/tmp` if `HOME` is unset.
fn find_cache_directory() -> Option<PathBuf> {
    let read_path = |name| {
        let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
        match path.strip_prefix("~") {
            Ok(relative_path) => Some(env::home_dir()?.join(relative_path)),
            Err(_) => Some(path),
        }
    };
    read_path("HF_HUB_CACHE")
        .or_else(|| read_path("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(read_path("HF_HOME")?.join("hub")))
        .or_else(|| Some(read_path("XDG_CACHE_HOME").filter(|path| path.is_absolute())?.join("huggingface/hub")))
        .or_else(|| Some(env::home_dir()?.join(".cache/huggingface/hub")))
}

/// Waits for other forkcast processes that download `repo`; hf-hub's own lock times out after 10 s. Polls, so that the
/// wait ends when its future is dropped.
async fn acquire_lock(path: &Path, repo: &str) -> Result<File, LoadError> {
    let file = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create(path));
    let file = file.map_err(|error| LoadError::from_write_error(path, error))?;
    let mut has_printed_notice = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(LoadError::from_write_error(path, error)),
            Err(TryLockError::WouldBlock) if !has_printed_notice => {
                print_notice(&format!("Waiting for another download of {repo}"));
                has_printed_notice = true;
            }
            Err(TryLockError::WouldBlock) => {}
        }
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
    }
}
