//! Finds the files of a git repository that decide which programs git runs, and the project's own settings file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::hidden::WorkspaceView;

/// It holds the `[sandbox]` table, so an agent that could write it could lift the sandbox for the next run.
pub const SETTINGS_FILE: &str = "forkcast.toml";

/// Removed from the environment: if inherited, as from a git hook, they would point a command's git at a repository
/// other than its working directory's.
pub const GIT_LOCATION_VARIABLES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// The directories of one repository, all free of symbolic links.
#[derive(Clone, Debug)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// `.git`, or the directory that a `.git` file names in a linked worktree or a submodule.
    pub git_directory: PathBuf,
    /// Holds `config` and `hooks`. It differs from `git_directory` in a linked worktree.
    pub common_directory: PathBuf,
}

impl Repository {
    /// The repository whose work tree is exactly `work_tree`.
    pub fn open_directory(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_directory = match read_regular_file(&dot_git) {
            Some(pointer) => work_tree.join(pointer.strip_prefix("gitdir:")?.trim()),
            None => dot_git,
        };
        let git_directory = git_directory.canonicalize().ok()?;
        let common_directory = match read_regular_file(&git_directory.join("commondir")) {
            Some(pointer) => git_directory.join(pointer.trim()).canonicalize().ok()?,
            None => git_directory.clone(),
        };
        let is_valid = git_directory.join("HEAD").exists() && common_directory.join("HEAD").exists();
        is_valid.then(|| Self { work_tree: work_tree.to_owned(), git_directory, common_directory })
    }

    /// The paths that an agent must not write, with symbolic links resolved. Some may not exist.
    pub fn list_protected_paths(&self) -> Vec<PathBuf> {
        let hooks = self.common_directory.join("hooks");
        let mut paths = list_control_files(&self.common_directory);
        paths.extend(list_control_files(&self.git_directory));
        paths.extend(Some(self.work_tree.join(".git")).filter(|pointer| pointer.is_file()));
        paths.extend(
            hooks.read_dir().into_iter().flatten().flatten().map(|hook| hook.path()).filter(|hook| hook.is_symlink()),
        );
        if let Some(directory) = self.read_config_path("hooksPath").filter(|directory| directory.exists()) {
            // Husky's hooks only run the scripts in the directory above them.
            paths.extend(directory.parent().filter(|_| directory.ends_with(".husky/_")).map(Path::to_owned));
            paths.push(directory);
        }
        // `include.path` often names a file in the work tree, relative to `config`.
        let included_paths = self.list_config_paths("path", &self.common_directory);
        paths.extend(included_paths.into_iter().filter(|path| path.is_file()));
        for path in &mut paths {
            if let Ok(target) = path.canonicalize() {
                *path = target;
            }
        }
        paths.retain(|path| !self.work_tree.starts_with(path));
        paths
    }

    /// The text of the repository's own `config`.
    pub fn read_config(&self) -> Option<String> {
        read_regular_file(&self.common_directory.join("config"))
    }

    /// Whether this is a linked worktree that its repository has registered. An agent can write a `.git` file that
    /// names any repository, but not the entry that points back.
    #[cfg(target_os = "linux")]
    pub fn is_linked_worktree(&self) -> bool {
        let back_pointer = read_regular_file(&self.git_directory.join("gitdir"));
        let back_pointer = back_pointer.and_then(|path| self.git_directory.join(path.trim()).canonicalize().ok());
        self.git_directory.starts_with(self.common_directory.join("worktrees"))
            && back_pointer == Some(self.work_tree.join(".git"))
    }

    /// The path that the repository's own `config` assigns to `key`, in any section.
    pub fn read_config_path(&self, key: &str) -> Option<PathBuf> {
        self.list_config_paths(key, &self.work_tree).pop()
    }

    /// Every path that `config` assigns to `key`, in any section. A relative one starts at `base`.
    fn list_config_paths(&self, key: &str, base: &Path) -> Vec<PathBuf> {
        let config = self.read_config().unwrap_or_default();
        let mut paths = Vec::new();
        for (name, value) in config.lines().filter_map(|line| line.split_once('=')) {
            if name.trim().eq_ignore_ascii_case(key) {
                let value = value.trim().trim_matches('"');
                paths.extend(match value.strip_prefix("~/") {
                    Some(relative) => std::env::home_dir().map(|home| home.join(relative)),
                    None => Some(base.join(value)),
                });
            }
        }
        paths
    }
}

/// The entries of `git_directory` that hold programs or settings, or redirect git to other ones.
pub fn list_control_files(git_directory: &Path) -> Vec<PathBuf> {
    ["hooks", "config", "config.worktree", "commondir"].map(|name| git_directory.join(name)).into()
}

/// Whether the file tools must refuse to write `path`, which lies inside the workspace of `view`.
///
/// They refuse all of `.git`, since no edit of it by hand is needed.
pub fn is_write_protected(view: &WorkspaceView, path: &Path) -> bool {
    let relative = path.strip_prefix(&view.root).unwrap_or(path);
    if relative.as_os_str().eq_ignore_ascii_case(SETTINGS_FILE)
        || relative.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    {
        return true;
    }
    path.ancestors()
        .filter_map(Repository::open_directory)
        .flat_map(|repository| repository.list_protected_paths())
        .any(|protected| path.starts_with(protected))
}

/// `None` for a directory, and for a named pipe, which would block.
fn read_regular_file(path: &Path) -> Option<String> {
    let bytes = path.is_file().then(|| fs::read(path).ok())??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
