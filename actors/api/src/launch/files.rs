//! The files that a job's twins start from.

use std::path::{Path, PathBuf};

use forkcast_core::{ExcludedPath, ExclusionReason, Text};
use forkcast_journal::{Fork, JournalError, create_private_directory};
use forkcast_pipeline::JobConfig;
use forkcast_services::copy_relative_path;
use forkcast_tools::{SnapshotStore, remove_hidden_files, workspace};

use super::LaunchError;

/// The snapshots of the run that is forked.
pub(super) struct SourceFiles {
    pub store: SnapshotStore,
    /// Pairs of trees between which only the user changed anything.
    pub user_edits: Vec<[String; 2]>,
    /// If the run is a twin's, the paths by which its links can name its copy.
    pub twin_directories: Vec<PathBuf>,
}

/// Copies the files at the fork into the job, once for all its twins.
pub(super) async fn store_initial_files(
    config: &mut JobConfig,
    store: &SnapshotStore,
    forks: &mut [Fork],
    source: Option<SourceFiles>,
) -> Result<(), LaunchError> {
    let has_step_trees = config.spec.bisect.is_some() && forks.iter().any(|fork| fork.workspace.is_some());
    match source {
        Some(source) if has_step_trees => {
            super::bisect::store_step_trees(store, &source.store, forks, &config.spec.cwd).await?
        }
        source => store_initial_trees(config, store, forks, source).await?,
    }
    super::program::store_ignored_state(config).await?;
    for path in &config.spec.twins.workspace.copy {
        create_private_directory(&config.dir.get_copied_files_directory())
            .map_err(JournalError::map_io_error(&config.dir.get_copied_files_directory()))?;
        let copied =
            copy_relative_path(&config.spec.cwd, Path::new(path), &config.dir.get_copied_files_directory()).await;
        let (copy, original) = (config.dir.get_copied_files_directory().join(path), config.spec.cwd.join(path));
        let copied = copied.and_then(|()| Ok(remove_hidden_files(&copy, &original, &config.spec.hidden)?));
        copied.map_err(LaunchError::WorkspaceCopy)?;
    }
    Ok(())
}

async fn store_initial_trees(
    config: &mut JobConfig,
    store: &SnapshotStore,
    forks: &mut [Fork],
    source: Option<SourceFiles>,
) -> Result<(), workspace::WorkspaceError> {
    let spec = &mut config.spec;
    let saved = forks.first().and_then(|fork| Some((fork.workspace.clone()?, fork.source_end.clone())));
    let (tree, source_end) = match source.zip(saved) {
        Some((source, (mut tree, end))) => {
            store.import_tree(&source.store, &tree).await?;
            if let Some(lineage) = forks.first_mut().and_then(|fork| fork.lineage.as_mut()) {
                store.import_tree(&source.store, &lineage.base_tree).await?;
                for end_tree in &lineage.end_trees {
                    store.import_tree(&source.store, end_tree).await?;
                }
                for tree in lineage.end_trees.iter_mut().chain([&mut tree]) {
                    *tree = store.relativize_links(tree, &source.twin_directories).await?.into();
                }
            }
            let mut source_end_tree = None;
            if let Some(end) = end {
                let end = source.store.revert_edits(&end, &tree, source.user_edits).await?;
                store.import_tree(&source.store, &end).await?;
                source_end_tree = Some(Text::from(store.relativize_workspace_links(&end, &spec.cwd).await?));
            }
            (tree, source_end_tree)
        }
        None => {
            let snapshot = store.take_snapshot(&spec.cwd, &spec.hidden).await?;
            // A program's twins get links to these.
            let is_linked = |excluded: &ExcludedPath| {
                spec.program.as_ref().is_some_and(|program| {
                    excluded.path.ends_with("__pycache__") || program.ignored_paths.contains(&excluded.path)
                })
            };
            let missing_paths = Vec::from_iter(snapshot.left_out.into_iter().filter(|entry| !is_linked(entry)));
            spec.notes.extend(describe_excluded_paths(&missing_paths));
            (snapshot.tree.into(), None)
        }
    };
    let tree = Text::from(store.relativize_workspace_links(&tree, &spec.cwd).await?);
    forks.iter_mut().for_each(|fork| (fork.workspace, fork.source_end) = (Some(tree.clone()), source_end.clone()));
    spec.workspace = Some(tree);
    Ok(())
}

/// Returns a note listing the excluded paths that the twins' workspaces lack, or `None` if there are none.
pub(super) fn describe_excluded_paths(excluded_paths: &[ExcludedPath]) -> Option<String> {
    const MAX_LISTED_PATHS: usize = 10;
    // Hidden paths, such as jobs and cases, must not be supplied, so they are not listed. `.env` is listed so that the
    // user can decide.
    let missing_paths: Vec<String> = excluded_paths
        .iter()
        .filter(|entry| entry.reason != ExclusionReason::Hidden || entry.path.to_string_lossy().contains(".env"))
        .map(ExcludedPath::to_string)
        .collect();
    let overflow_suffix = if missing_paths.len() > MAX_LISTED_PATHS {
        format!(" and {} more", missing_paths.len() - MAX_LISTED_PATHS)
    } else {
        String::new()
    };
    let listed = missing_paths[..missing_paths.len().min(MAX_LISTED_PATHS)].join(", ");
    (!missing_paths.is_empty()).then(|| {
        format!("the twins' copies lack {listed}{overflow_suffix}; `[workspace]` in the twins file can supply them")
    })
}
