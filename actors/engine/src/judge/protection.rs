//! `protect`: gives a score's command the fork point's version of some files, then puts the twin's back.
//!
//! It works on the files on disk, because a snapshot omits the ignored files that a twin may have added.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use forkcast_config::{ProtectedPaths, Score};
use forkcast_pipeline::JobConfig;
use forkcast_services::{EffectContext, Interruption, Workspace, copy_relative_path};
use forkcast_tools::workspace::update_modified_time;
use tempfile::TempDir;

use super::changes::{TreeDiff, list_files};

/// The changes that were made to a workspace for one command.
pub(super) struct ProtectedFileSwap {
    root: PathBuf,
    /// Holds the twin's files. It is beside the workspace, so that they can be renamed.
    stash: TempDir,
    /// Relative paths, in the order in which they were moved to `stash`, where each is named by its index.
    stashed_paths: Vec<PathBuf>,
    restored_paths: Vec<PathBuf>,
    /// Changed files that a protected file loads and that `protect` does not list. They are not restored.
    pub unlisted_paths: Vec<String>,
}

impl ProtectedFileSwap {
    /// Restores the protected files that differ from `fork_tree`, and removes those that the twin added.
    pub async fn swap_in_originals(
        scope: &EffectContext,
        workspace: &Workspace,
        fork_tree: &str,
        score: &Score,
        task: &str,
    ) -> Result<Self, Interruption> {
        workspace.prepare_for_write().await?;
        let JobConfig { spec, dir, .. } = scope.get_config();
        let store = &scope.get_resources().store;
        let root = workspace.root.clone();
        let stash = TempDir::with_prefix_in("protect-", &workspace.run_directory).map_err(to_restore_interruption)?;
        let originals = stash.path().join("originals");

        let current_tree = store.take_snapshot(&root, &spec.hidden).await.map_err(to_restore_interruption)?.tree;
        let diff = TreeDiff::new(store, fork_tree, &current_tree).await.map_err(to_restore_interruption)?;
        let unlisted_paths = diff.find_score_files(score, task).await?.unlisted_paths;
        let protected = score.compile_protected_paths();
        let mut changed_paths = diff.paths;
        changed_paths.retain(|path| protected.contains_path(path));
        store.extract_files(fork_tree, &changed_paths, &originals).await.map_err(to_restore_interruption)?;
        // What `[workspace] copy` supplies is in no snapshot if it is ignored.
        for path in find_protected_files(&dir.get_copied_files_directory(), &protected) {
            if originals.join(&path).symlink_metadata().is_err() {
                copy_relative_path(&dir.get_copied_files_directory(), &path, &originals)
                    .await
                    .map_err(to_restore_interruption)?;
            }
        }
        let fork_paths = list_files(store, fork_tree).await.map_err(to_restore_interruption)?;
        let changed_paths: HashSet<PathBuf> = changed_paths.into_iter().map(PathBuf::from).collect();
        let setup_end =
            spec.twins.workspace.setup.as_ref().and_then(|_| get_modified_time(&workspace.get_ready_marker_path()));

        let mut protection =
            Self { root, stash, stashed_paths: Vec::new(), restored_paths: Vec::new(), unlisted_paths };
        let swap_files = move || {
            for path in find_protected_files(&protection.root, &protected) {
                let is_from_setup =
                    || setup_end.is_some() && get_modified_time(&protection.root.join(&path)) <= setup_end;
                if changed_paths.contains(&path) || !(fork_paths.contains(&path) || is_from_setup()) {
                    protection.stash_path(&path)?;
                }
            }
            for path in find_protected_files(&originals, &protected) {
                protection.restore_file(&originals, path)?;
            }
            io::Result::Ok(protection)
        };
        tokio::task::spawn_blocking(swap_files).await.map_err(to_restore_interruption)?.map_err(to_restore_interruption)
    }

    /// Puts the twin's files back.
    pub async fn restore_twin_files(self) -> Result<(), Interruption> {
        tokio::task::spawn_blocking(|| self.restore_stashed_files())
            .await
            .map_err(to_restore_interruption)?
            .map_err(to_restore_interruption)
    }

    fn restore_stashed_files(self) -> io::Result<()> {
        let mut original_metadata = HashMap::new();
        for path in &self.restored_paths {
            let target = self.root.join(path);
            original_metadata.extend(target.symlink_metadata().ok().map(|metadata| (path, metadata)));
            remove_path(&target)?;
        }
        for (index, path) in self.stashed_paths.iter().enumerate().rev() {
            let target = self.root.join(path);
            remove_path(&target)?;
            move_file(&self.stash.path().join(index.to_string()), &target)?;
            // Updates the modification time, so that a build tool does not treat output built from the protected
            // version as up to date.
            if let Some(replaced) = original_metadata.get(path) {
                update_modified_time(&target, replaced).ok();
            }
        }
        Ok(())
    }

    fn stash_path(&mut self, path: &Path) -> io::Result<()> {
        fs::rename(self.root.join(path), self.stash.path().join(self.stashed_paths.len().to_string()))?;
        self.stashed_paths.push(path.into());
        Ok(())
    }

    fn restore_file(&mut self, originals: &Path, path: PathBuf) -> io::Result<()> {
        // A symlink in place of a parent directory could point outside the workspace.
        let mut prefix = PathBuf::new();
        for component in path.components() {
            prefix.push(component);
            if self.root.join(&prefix).symlink_metadata().is_ok_and(|found| !found.is_dir() || prefix == path) {
                self.stash_path(&prefix)?;
            }
        }
        move_file(&originals.join(&path), &self.root.join(&path))?;
        if let Some(index) = self.stashed_paths.iter().position(|stashed| *stashed == path) {
            let replaced = self.stash.path().join(index.to_string()).symlink_metadata()?;
            update_modified_time(&self.root.join(&path), &replaced)?;
        }
        self.restored_paths.push(path);
        Ok(())
    }
}

/// The protected files and links under `root`, ignored ones included, as relative paths.
fn find_protected_files(root: &Path, protected: &ProtectedPaths) -> Vec<PathBuf> {
    let mut builder = ignore::WalkBuilder::new(root);
    builder.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
    let files = builder.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    let paths = files.filter_map(|entry| entry.path().strip_prefix(root).ok().map(PathBuf::from));
    paths.filter(|path| protected.contains_path(path)).collect()
}

fn get_modified_time(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|metadata| metadata.modified()).ok()
}

fn move_file(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    fs::rename(source, target)
}

fn remove_path(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn to_restore_interruption(cause: impl std::fmt::Display) -> Interruption {
    Interruption::Paused(format!("cannot restore the files that `protect` names: {cause}"))
}
