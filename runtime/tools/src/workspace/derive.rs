//! Trees made from other trees, for a fork.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use forkcast_core::normalize_path;

use super::{
    error::Result,
    git::{SnapshotRepository, TreeListing, is_private_file},
    merge::iter_differing_paths,
};

const LINK_MODE: &str = "120000";

pub fn relativize_tree_links(repository: &SnapshotRepository, tree: &str, workspace: &Path) -> Result<String> {
    let mut files = repository.list_files(tree)?;
    let mut changed = false;
    for (path, entry) in files.iter_mut().filter(|(_, entry)| entry.mode == LINK_MODE) {
        let link_target = PathBuf::from(OsStr::from_bytes(
            &repository.build_git_command().run_process(&["cat-file", "blob", &entry.id], &[])?,
        ));
        let directory = path.parent().unwrap_or(path);
        let stays_inside =
            link_target.is_relative() && !normalize_path(&directory.join(&link_target)).starts_with("..");
        let target = normalize_path(&workspace.join(directory).join(&link_target));
        if let Ok(workspace_relative) = target.strip_prefix(workspace)
            && !stays_inside
        {
            let parent_components = directory.components().map(|_| Component::ParentDir);
            let relative: PathBuf = [Component::CurDir]
                .into_iter()
                .chain(parent_components)
                .chain(workspace_relative.components())
                .collect();
            entry.id = repository
                .build_git_command()
                .run_for_object_id(&["hash-object", "-w", "--stdin"], relative.as_os_str().as_bytes())?;
            changed = true;
        }
    }
    if changed { write_tree(repository, &files) } else { Ok(tree.into()) }
}

pub fn revert_edits(repository: &SnapshotRepository, tree: &str, base: &str, edits: &[[String; 2]]) -> Result<String> {
    let (mut files, base) = (repository.list_files(tree)?, repository.list_files(base)?);
    for [before, after] in edits {
        for path in iter_differing_paths(&repository.list_files(before)?, &repository.list_files(after)?) {
            match base.get(path) {
                Some(entry) => files.insert(path.clone(), entry.clone()),
                None => files.remove(path),
            };
        }
    }
    write_tree(repository, &files)
}

/// Returns `tree` without the files that [`SnapshotRepository::list_files`] excludes.
pub fn remove_private_files(repository: &SnapshotRepository, tree: &str) -> Result<String> {
    let mut files = repository.list_all_files(tree)?;
    let file_count = files.len();
    files.retain(|path, _| !is_private_file(path));
    if files.len() < file_count { write_tree(repository, &files) } else { Ok(tree.into()) }
}

pub fn write_tree(repository: &SnapshotRepository, files: &TreeListing) -> Result<String> {
    let scratch = repository.create_temp_directory()?;
    let git = || repository.build_work_tree_command(scratch.path(), &scratch.path().join("index"));
    git().add_to_index(files.iter())?;
    git().run_for_object_id(&["write-tree"], &[])
}
