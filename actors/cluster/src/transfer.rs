//! Sends snapshots and directories between a job and its workers, through the broker.

use std::{
    fs,
    path::{Path, PathBuf},
};

use forkcast_broker::{put_blob, take_blob};
use forkcast_journal::{RunId, get_run_directory};
use forkcast_pipeline::JobConfig;
use forkcast_services::Interruption;
use forkcast_tools::SnapshotStore;
use tokio::task::spawn_blocking;

use crate::archive::{pack_directory, unpack_archive};

/// Returns the interruption for a failed transfer, which pauses the job.
pub fn build_transfer_error(cause: impl std::fmt::Display) -> Interruption {
    Interruption::Paused(format!("cannot transfer a twin's files: {cause}"))
}

/// Uploads the objects of `tree` that `base` lacks, and returns the blob ID.
pub async fn send_tree(
    broker: &str,
    store: &SnapshotStore,
    tree: &str,
    base: Option<&str>,
) -> Result<String, Interruption> {
    put_blob(broker, &store.export_pack(tree, base).await.map_err(build_transfer_error)?)
        .await
        .map_err(build_transfer_error)
}

/// Imports the objects in the blob `blob_id` into `store`.
pub async fn receive_tree(broker: &str, store: &SnapshotStore, blob_id: &str) -> Result<(), Interruption> {
    store
        .import_pack(&take_blob(broker, blob_id).await.map_err(build_transfer_error)?)
        .await
        .map_err(build_transfer_error)
}

/// Uploads `directory` as a tar archive and returns the blob ID. A snapshot would omit ignored and large files, which
/// are common here.
pub async fn send_directory(broker: &str, directory: &Path) -> Result<String, Interruption> {
    let directory = directory.to_owned();
    let archive = spawn_blocking(move || pack_directory(&directory)).await.map_err(build_transfer_error)?;
    put_blob(broker, &archive.map_err(build_transfer_error)?).await.map_err(build_transfer_error)
}

/// Unpacks the archive in the blob `blob_id` into `directory`.
pub async fn receive_directory(broker: &str, directory: &Path, blob_id: &str) -> Result<(), Interruption> {
    let archive = take_blob(broker, blob_id).await.map_err(build_transfer_error)?;
    let directory = directory.to_owned();
    let result = spawn_blocking(move || unpack_archive(&archive, &directory)).await.map_err(build_transfer_error)?;
    result.map_err(build_transfer_error)
}

/// Handles `WorkerRequest::Artifacts` in the job: uploads the run's artifacts and returns the blob ID.
pub async fn send_artifacts(broker: &str, config: &JobConfig, run: RunId) -> Result<Option<String>, Interruption> {
    let directory = get_artifacts_directory(config, run);
    if directory.is_dir() { send_directory(broker, &directory).await.map(Some) } else { Ok(None) }
}

/// Replaces the job's copy of the run's artifacts with the contents of `blob_id`.
pub async fn receive_artifacts(
    broker: &str,
    config: &JobConfig,
    run: RunId,
    blob_id: &str,
) -> Result<(), Interruption> {
    let directory = get_artifacts_directory(config, run);
    let parent = get_run_directory(&config.dir, &config.spec, run);
    fs::create_dir_all(&parent).map_err(build_transfer_error)?;
    let staging = tempfile::tempdir_in(parent).map_err(build_transfer_error)?;
    let received = staging.path().join("new");
    receive_directory(broker, &received, blob_id).await?;
    if directory.exists() {
        fs::rename(&directory, staging.path().join("old")).map_err(build_transfer_error)?;
    }
    fs::rename(received, directory).map_err(build_transfer_error)
}

/// Returns the run's `$FORKCAST_ARTIFACTS`.
pub fn get_artifacts_directory(config: &JobConfig, run: RunId) -> PathBuf {
    get_run_directory(&config.dir, &config.spec, run).join("artifacts")
}
