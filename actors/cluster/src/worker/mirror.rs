//! Transfers a twin's files between the job's store and a worker's store, which share no file system.

use std::{path::PathBuf, sync::Arc};

use forkcast_core::{ExcludedPath, ExclusionReason, Text};
use forkcast_journal::{Event, Record, RunId, SavedWorkspace};
use forkcast_services::{BaselineCache, Interruption, ServiceHandles, has_same_files, snapshot_copy};
use forkcast_tools::{CopySnapshot, TwinCopy};
use tokio::sync::Mutex;

use super::{artifact_mirror::ArtifactMirror, client::CoordinatorClient};
use crate::{
    protocol::WorkerRequest,
    transfer::{build_transfer_error, receive_directory, receive_tree, send_tree},
};

/// Synchronizes the job's store with one twin's workspace on a worker.
pub struct BrokerWorkspaceMirror {
    client: Arc<CoordinatorClient>,
    services: Arc<ServiceHandles>,
    run: RunId,
    root: PathBuf,
    fork_tree: Option<Text>,
    /// The latest snapshot that the journal has. Held for a whole save, so that trees are recorded in order.
    recorded_tree: Mutex<SavedWorkspace>,
    artifacts: ArtifactMirror,
    baseline: BaselineCache,
}

impl BrokerWorkspaceMirror {
    pub fn new(
        client: Arc<CoordinatorClient>,
        services: Arc<ServiceHandles>,
        run: RunId,
        root: PathBuf,
        fork_tree: Option<Text>,
        recorded: SavedWorkspace,
    ) -> Self {
        let artifacts = ArtifactMirror::new(&services.config, run);
        Self {
            client,
            services,
            run,
            root,
            fork_tree,
            recorded_tree: recorded.into(),
            artifacts,
            baseline: BaselineCache::default(),
        }
    }

    /// Downloads the workspace's inputs: the fork's tree, the twin's `latest` tree, its artifacts, and the paths in
    /// `[workspace] copy`.
    pub async fn fetch_workspace(&self, latest: Option<&Text>) -> Result<(), Interruption> {
        let client = &self.client;
        let config = &self.services.config;
        for tree in self.fork_tree.iter().chain(latest) {
            self.fetch_tree(tree).await?;
        }
        self.artifacts.download_artifacts(client).await?;
        if !config.spec.twins.workspace.copy.is_empty() {
            let fetch = async || {
                let blob_id: String = client.fetch_response(WorkerRequest::Extras).await?;
                receive_directory(&client.settings.broker, &config.dir.get_copied_files_directory(), &blob_id).await
            };
            client.fetch_cache.extras.get_or_try_init(fetch).await?;
        }
        Ok(())
    }

    /// Downloads `tree`, which another worker may have saved, unless this worker's store has it.
    pub async fn fetch_tree(&self, tree: &str) -> Result<(), Interruption> {
        let mut trees = self.client.fetch_cache.trees.lock().await;
        if !trees.contains(tree) {
            let base = self.fork_tree.clone().filter(|fork_tree| trees.contains(fork_tree));
            let blob_id: String = self.client.fetch_response(WorkerRequest::Tree { tree: tree.into(), base }).await?;
            receive_tree(&self.client.settings.broker, &self.services.resources.store, &blob_id).await?;
            trees.insert(tree.into());
        }
        Ok(())
    }

    /// Snapshots the workspace and uploads it. The job receives the files before its journal references them.
    pub async fn save_workspace(&self) -> Result<SavedWorkspace, Interruption> {
        let config = &self.services.config;
        let store = &self.services.resources.store;
        let mut recorded = self.recorded_tree.lock().await;
        let copy = TwinCopy { root: self.root.clone(), hidden: config.spec.hidden.clone(), includes_caches: true };
        let CopySnapshot { mut snapshot, omitted_files } = snapshot_copy(store, copy, &self.baseline).await?;
        // An absolute symlink into this workspace would dangle on another worker or in the user's directory.
        snapshot.tree =
            store.relativize_workspace_links(&snapshot.tree, &self.root).await.map_err(build_transfer_error)?;
        let mut saved = SavedWorkspace {
            omitted_files: omitted_files.map(Text::from),
            tree: Some(snapshot.tree.as_str().into()),
            left_out: snapshot.left_out,
            untouched_by_run: false,
        };
        self.artifacts.upload_artifacts(&self.client).await?;
        if !has_same_files(&saved, &recorded) {
            // `adopt` cannot inspect this workspace, and must not treat a file that could not be saved as deleted.
            if let Some(fork_tree) = &self.fork_tree {
                let removed =
                    store.list_removed_paths(fork_tree, &snapshot.tree).await.map_err(build_transfer_error)?;
                let unsaved = removed.into_iter().filter(|path| self.root.join(path).is_file());
                saved.left_out.extend(unsaved.map(|path| ExcludedPath { path, reason: ExclusionReason::NotSaved }));
            }
            self.upload_tree(saved.tree.as_ref(), recorded.tree.as_ref()).await?;
            self.upload_tree(saved.omitted_files.as_ref(), recorded.omitted_files.as_ref()).await?;
            let event = Event::WorkspaceSaved(saved.clone());
            self.services.journal.append_record(Record::new(Some(self.run), Text::default(), event));
            recorded.clone_from(&saved);
        }
        Ok(saved)
    }

    /// Sends `tree` to the job's store, which has `base`.
    async fn upload_tree(&self, tree: Option<&Text>, base: Option<&Text>) -> Result<(), Interruption> {
        let Some(tree) = tree.filter(|tree| Some(*tree) != base) else { return Ok(()) };
        let base = base.map(|base| &**base);
        let blob_id = send_tree(&self.client.settings.broker, &self.services.resources.store, tree, base).await?;
        self.client.fetch_response::<()>(WorkerRequest::StoreTree(blob_id)).await?;
        self.client.fetch_cache.trees.lock().await.insert(tree.clone());
        Ok(())
    }
}
