//! The checker files that the user edited after a job stored its copy of them.

use std::collections::BTreeSet;

use forkcast_config::Score;
use forkcast_services::Interruption;
use forkcast_tools::SnapshotStore;

use super::{
    changes::{TreeDiff, to_interruption},
    test_files::is_generated,
};

/// Returns the paths that differ between `stored_tree` and `current_tree`, and that the command of `score` depends on
/// in either tree. `task` is what the runs were asked to do.
pub async fn find_edited_checker_files(
    store: &SnapshotStore,
    stored_tree: &str,
    current_tree: &str,
    score: &Score,
    task: &str,
) -> Result<BTreeSet<String>, Interruption> {
    let mut paths = BTreeSet::new();
    // Dependencies are resolved in a diff's first tree, so only the reverse diff finds a new checker.
    for (before, after) in [(stored_tree, current_tree), (current_tree, stored_tree)] {
        let diff = TreeDiff::new(store, before, after).await.map_err(to_interruption)?;
        let score_files = diff.find_score_files(score, task).await?;
        paths.extend(score_files.executed_paths);
        let protected = score.compile_protected_paths();
        paths.extend(diff.paths.into_iter().filter(|path| protected.contains_path(path) && !is_generated(path)));
    }
    Ok(paths)
}
