//! Synchronizes a run's `$FORKCAST_ARTIFACTS` between a worker and the job's directory, so that they survive the
//! worker.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use forkcast_journal::RunId;
use forkcast_pipeline::JobConfig;
use forkcast_services::Interruption;
use tokio::sync::Mutex;

use super::client::CoordinatorClient;
use crate::{
    protocol::WorkerRequest,
    transfer::{build_transfer_error, get_artifacts_directory, receive_directory, send_directory},
};

/// The worker's copy of one run's artifacts.
pub struct ArtifactMirror {
    run: RunId,
    directory: PathBuf,
    /// The directory's entries at the last synchronization with the job.
    synced: Mutex<BTreeSet<EntryVersion>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EntryVersion {
    path: PathBuf,
    size_bytes: u64,
    modified_at: SystemTime,
}

impl ArtifactMirror {
    pub fn new(config: &JobConfig, run: RunId) -> Self {
        Self { run, directory: get_artifacts_directory(config, run), synced: Mutex::default() }
    }

    /// Downloads the artifacts that the run stored on an earlier worker.
    pub async fn download_artifacts(&self, client: &CoordinatorClient) -> Result<(), Interruption> {
        let mut synced = self.synced.lock().await;
        if let Some(blob_id) = client.fetch_response::<Option<String>>(WorkerRequest::Artifacts(self.run)).await? {
            receive_directory(&client.settings.broker, &self.directory, &blob_id).await?;
            *synced = list_entries(&self.directory).map_err(build_transfer_error)?;
        }
        Ok(())
    }

    /// Sends the directory to the job if it has changed.
    pub async fn upload_artifacts(&self, client: &CoordinatorClient) -> Result<(), Interruption> {
        let mut synced = self.synced.lock().await;
        let entries = list_entries(&self.directory).map_err(build_transfer_error)?;
        if entries != *synced {
            fs::create_dir_all(&self.directory).map_err(build_transfer_error)?;
            let blob_id = send_directory(&client.settings.broker, &self.directory).await?;
            client.fetch_response::<()>(WorkerRequest::StoreArtifacts(self.run, blob_id)).await?;
            *synced = entries;
        }
        Ok(())
    }
}

/// Lists `root` recursively. Does not follow symlinks, and skips entries that a parallel branch removes concurrently.
fn list_entries(root: &Path) -> io::Result<BTreeSet<EntryVersion>> {
    let mut entries = BTreeSet::new();
    let mut pending = vec![root.to_path_buf()];
    while let Some(directory) = pending.pop() {
        let children = match fs::read_dir(directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            children => children?,
        };
        for child in children {
            let path = child?.path();
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_dir() {
                pending.push(path.clone());
            }
            entries.insert(EntryVersion { path, size_bytes: metadata.len(), modified_at: metadata.modified()? });
        }
    }
    Ok(entries)
}
