//! Makes a twin's copy: the files of a tree, in a repository that shares nothing with any other.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    error::{Result, wrap_io_error},
    git::{self, GitCommand, SnapshotRepository},
    snapshot::compute_cache_name,
};

const AUTHOR_NAME: &str = "forkcast";
const AUTHOR_EMAIL: &str = "forkcast@localhost";

pub fn checkout_tree(repository: &SnapshotRepository, tree: &str, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination).map_err(wrap_io_error(destination))?;
    let destination = destination.canonicalize().map_err(wrap_io_error(destination))?;
    if destination.read_dir().map_err(wrap_io_error(&destination))?.next().is_some() {
        return Err(wrap_io_error(&destination)(io::ErrorKind::DirectoryNotEmpty.into()));
    }
    let template = get_or_create_template(repository, git::validate_object_id(tree)?)?;
    build_directory_atomically(&destination, |partial| {
        // Copy instead of using hard links or alternates, so that the twin cannot modify the store.
        copy_directory(&template, &partial.join(".git")).map_err(wrap_io_error(partial))?;
        GitCommand::new(partial)
            .with_env("GIT_DIR", ".git")
            .run_process(&["read-tree", "--reset", "-u", "HEAD"], &[])
            .map(drop)
    })?;
    // Seed the index cache, so that the twin's first snapshot need not read every file.
    let index = repository.get_cache_path(&compute_cache_name(&destination));
    fs::copy(destination.join(".git/index"), &index).map(drop).map_err(wrap_io_error(&index))
}

/// Returns the `.git` directory that all copies of `tree` start with. It is built once and cached.
fn get_or_create_template(repository: &SnapshotRepository, tree: &str) -> Result<PathBuf> {
    let template = repository.get_cache_path(tree);
    let _lock = repository.acquire_lock(tree)?;
    if template.exists() {
        return Ok(template);
    }
    let tree = super::derive::remove_private_files(repository, tree)?;
    let signature = format!("{AUTHOR_NAME} <{AUTHOR_EMAIL}> 946684800 +0000");
    let commit = format!("tree {tree}\nauthor {signature}\ncommitter {signature}\n\nStart from the forked workspace\n");
    let commit = repository
        .build_git_command()
        .run_for_object_id(&["hash-object", "-t", "commit", "-w", "--stdin"], commit.as_bytes())?;
    let config = format!(
        "[core]\n\tautocrlf = false\n\thooksPath = .git/hooks\n\tprotectNTFS = false\n\
         [user]\n\tname = {AUTHOR_NAME}\n\temail = {AUTHOR_EMAIL}\n[commit]\n\tgpgSign = false\n[tag]\n\tgpgSign = false\n[gc]\n\tauto = 0\n"
    );
    build_directory_atomically(&template, |partial| {
        git::init_repository(partial, &config).map_err(wrap_io_error(partial))?;
        fs::write(partial.join("refs/heads/main"), format!("{commit}\n")).map_err(wrap_io_error(partial))?;
        GitCommand::from_git_directory(partial).import_pack(&repository.create_pack(&commit, None)?)
    })?;
    Ok(template)
}

/// Builds in a temporary directory and renames it to `destination`, so that a crash leaves `destination` complete or unchanged.
fn build_directory_atomically(destination: &Path, build: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let partial = destination.with_added_extension("forkcast-partial");
    if partial.exists() {
        fs::remove_dir_all(&partial).map_err(wrap_io_error(&partial))?;
    }
    build(&partial)?;
    fs::rename(&partial, destination).map_err(wrap_io_error(destination))
}

fn copy_directory(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_directory(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// The environment for commands in a twin's copy: git looks for no repository above it, even if its own is removed.
pub fn build_git_ceiling_env(destination: &Path) -> Vec<(String, String)> {
    let destination = std::path::absolute(destination).unwrap_or_else(|_| destination.to_owned());
    // List every ancestor, since git ignores a ceiling that is the working directory itself.
    let ceilings: Vec<_> = destination.ancestors().skip(1).map(Path::to_string_lossy).collect();
    vec![("GIT_CEILING_DIRECTORIES".to_owned(), ceilings.join(":"))]
}
