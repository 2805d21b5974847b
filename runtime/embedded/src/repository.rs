//! Fetches the files of one Hugging Face repository with `hf-hub`, all from the same commit.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use forkcast_llm::format_root_cause;
use hf_hub::{HFClient, HFError, HFRepository, RepoTypeModel, progress::Progress};

use crate::{
    LoadError,
    model_directory::{
        CONFIG_FILE, ModelDirectory, ModelRequirements, SHARD_INDEX_FILE, TOKENIZER_FILE, is_well_formed,
    },
    progress::DownloadProgress,
};

const DEFAULT_REVISION: &str = "main";

#[derive(Clone, Copy)]
pub enum FetchMode {
    CacheOnly,
    /// Downloads the files that are not cached.
    Download {
        idle_timeout: Duration,
    },
}

/// The cached files of one commit, which include every required file.
pub struct Snapshot {
    pub directory: ModelDirectory,
    /// The optional files that are not cached and that the repository may have.
    pub unchecked_files: Vec<&'static str>,
}

pub struct ModelRepository {
    client: HFRepository<RepoTypeModel>,
    /// `owner/name`.
    repo: String,
    cache: PathBuf,
    /// The name of the repository's directory in `cache`.
    directory_name: String,
}

impl ModelRepository {
    pub fn new(client: &HFClient, owner: &str, name: &str) -> Self {
        Self {
            client: client.model(owner, name),
            repo: format!("{owner}/{name}"),
            cache: client.cache_dir().into(),
            directory_name: format!("models--{owner}--{name}"),
        }
    }

    pub fn get_lock_path(&self) -> PathBuf {
        self.cache.join(".locks").join(&self.directory_name).join("forkcast.lock")
    }

    /// Fetches the files in `requirements` from the cached commit of `main`, or from the latest if none is cached.
    pub async fn fetch_snapshot(
        &self,
        requirements: &ModelRequirements,
        mode: FetchMode,
    ) -> Result<Snapshot, LoadError> {
        let config_path = self.fetch_file(CONFIG_FILE, DEFAULT_REVISION, mode, None).await?;
        let config_path = config_path.ok_or_else(|| LoadError::UnknownRepo { repo: self.repo.clone(), status: 404 })?;
        let directory = ModelDirectory::new(&self.repo, config_path.parent().expect("the file is in a snapshot"));
        // The configuration is checked first, to avoid downloading the weights of an unsupported model.
        directory.check_requirements(requirements)?;
        let commit = directory.path.file_name().unwrap_or_default().to_string_lossy().into_owned();

        let mut unchecked_files = Vec::new();
        let mut absent_files = Vec::new();
        for file in [requirements.optional_files, &[SHARD_INDEX_FILE]].concat() {
            match self.fetch_file(file, &commit, mode, None).await {
                Ok(Some(_)) => {}
                Ok(None) => absent_files.push(file),
                Err(LoadError::NotCached { .. }) => unchecked_files.push(file),
                Err(error) => return Err(error),
            }
        }
        let tokenizer_path = self.fetch_file(TOKENIZER_FILE, &commit, mode, None).await?;
        tokenizer_path.ok_or_else(|| directory.build_missing_file_error(TOKENIZER_FILE))?;
        let shards = Vec::from_iter(directory.list_weight_files()?);
        for (index, file) in shards.iter().enumerate() {
            let label = match shards.len() {
                1 => self.repo.clone(),
                shard_count => format!("{}, part {} of {shard_count}", self.repo, index + 1),
            };
            let shard_path = self.fetch_file(file, &commit, mode, Some(label)).await?;
            shard_path.ok_or_else(|| directory.build_missing_file_error(file))?;
        }
        if let FetchMode::Download { .. } = mode {
            self.record_absent_files(&commit, &absent_files)?;
        }
        Ok(Snapshot { directory, unchecked_files })
    }

    /// Returns the path of `file` in the cache, or `None` if the repository has no such file. A download is shown on
    /// stderr if it has a `label`.
    async fn fetch_file(
        &self,
        file: &str,
        revision: &str,
        mode: FetchMode,
        label: Option<String>,
    ) -> Result<Option<PathBuf>, LoadError> {
        let build_request = || self.client.download_file().filename(file).revision(revision);
        let mut result = build_request().local_files_only(true).send().await;
        if let FetchMode::Download { idle_timeout } = mode
            && matches!(result, Err(HFError::LocalEntryNotFound { .. }))
        {
            let progress = Arc::new(DownloadProgress::new(label));
            result = tokio::select! {
                result = build_request().progress(Progress::from(progress.clone())).send() => result,
                () = progress.wait_until_idle(idle_timeout) => {
                    return Err(self.build_network_error(format!("no data arrived for {} s", idle_timeout.as_secs())));
                }
            };
            if let Ok(path) = &result
                && progress.has_written_file()
            {
                self.verify_download(file, path, progress.get_expected_bytes())?;
            }
        }
        match result {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(self.convert_error(error)),
        }
    }

    /// Syncs the new file at `path`, or removes it if it is corrupt. hf-hub caches the body of a `GET` whatever its
    /// status and length, so an error page or a truncated file would otherwise stay in the cache.
    fn verify_download(&self, file: &str, path: &Path, expected_bytes: Option<u64>) -> Result<(), LoadError> {
        let build_write_error = |error| LoadError::from_write_error(path, error);
        let blob_path = path.canonicalize().map_err(build_write_error)?;
        let actual_bytes = blob_path.metadata().map_err(build_write_error)?.len();
        if expected_bytes.is_none_or(|bytes| bytes == actual_bytes) && is_well_formed(path) {
            return File::open(blob_path).and_then(|blob| blob.sync_all()).map_err(build_write_error);
        }
        fs::remove_file(blob_path).and_then(|()| fs::remove_file(path)).map_err(build_write_error)?;
        Err(self.build_network_error(format!("the download of {file} is truncated or corrupt")))
    }

    /// Writes the cache's markers for `files`, so that later loads send no request. hf-hub writes them only if a 404
    /// response names the commit, which a mirror's may not.
    fn record_absent_files(&self, commit: &str, files: &[&str]) -> Result<(), LoadError> {
        for file in files {
            let path = self.cache.join(&self.directory_name).join(".no_exist").join(commit).join(file);
            fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| fs::write(&path, ""))
                .map_err(|error| LoadError::from_write_error(&path, error))?;
        }
        Ok(())
    }

    /// Leaves out the URL that `error` displays, which may hold a password or a signature.
    fn convert_error(&self, error: HFError) -> LoadError {
        let repo = self.repo.clone();
        match error {
            HFError::LocalEntryNotFound { path } => {
                LoadError::NotCached { repo, file: path, cache: self.cache.clone() }
            }
            HFError::AuthRequired { context } | HFError::Forbidden { context } => {
                LoadError::UnknownRepo { repo, status: context.status.as_u16() }
            }
            HFError::Http { context } | HFError::RateLimited { context, .. } | HFError::Conflict { context } => {
                self.build_network_error(format!("the hub returned HTTP {}", context.status.as_u16()))
            }
            HFError::Io(cause) => LoadError::from_write_error(&self.cache, cause),
            HFError::Request { source, .. } => self.build_network_error(format_root_cause(&source.without_url())),
            HFError::MalformedResponse { what, .. } => {
                self.build_network_error(format!("the hub's response is invalid ({what})"))
            }
            other => self.build_network_error(format_root_cause(&other)),
        }
    }

    fn build_network_error(&self, cause: String) -> LoadError {
        LoadError::Network { repo: self.repo.clone(), cause }
    }
}
