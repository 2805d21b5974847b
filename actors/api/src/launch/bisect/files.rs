//! Copies the files at every step of the source runs into the job.

use std::{collections::HashMap, path::Path};

use forkcast_core::Text;
use forkcast_journal::Fork;
use forkcast_tools::{SnapshotStore, workspace::WorkspaceError};

/// Imports the trees of `replays` and of their steps from `source_store`, and replaces their ids with those of the
/// copies. `workspace` is the user's directory.
pub(in crate::launch) async fn store_step_trees(
    store: &SnapshotStore,
    source_store: &SnapshotStore,
    replays: &mut [Fork],
    workspace: &Path,
) -> Result<(), WorkspaceError> {
    // Each pack holds only what the tree imported before it lacks.
    let mut base_tree: Option<Text> = None;
    for replay in replays {
        let Some(probe) = &mut replay.probe else { continue };
        let Some(source) = &mut probe.source else { continue };
        let directories = [&source.twin_directories[..], &[workspace.into()]].concat();
        let step_trees = source.steps.iter_mut().filter_map(|step| step.node_start.as_mut()?.workspace.as_mut());
        let mut trees = Vec::from_iter(step_trees);
        trees.extend(probe.initial_workspace.iter_mut().chain(&mut replay.workspace));
        let mut copies = HashMap::<Text, Text>::new();
        for tree in trees {
            if !copies.contains_key(&*tree) {
                store.import_pack(&source_store.export_pack(tree, base_tree.as_deref()).await?).await?;
                copies.insert(tree.clone(), store.relativize_links(tree, &directories).await?.into());
                base_tree = Some(tree.clone());
            }
            *tree = copies[&*tree].clone();
        }
    }
    Ok(())
}
