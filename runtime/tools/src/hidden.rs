//! Decides which paths are hidden from agents and snapshots, and walks the visible ones.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;

const JOBS_DIRECTORY: &str = ".forkcast";
const ENV_PREFIX: &str = ".env";
/// The last word of the name of an environment file that holds no real values, as in `.env.local.example`.
const TEMPLATE_SUFFIXES: [&str; 7] = ["example", "examples", "sample", "template", "tmpl", "tpl", "dist"];
/// The maximum number of files and directories that a walk of a workspace visits.
pub const MAX_WORKSPACE_ENTRIES: usize = 200_000;

/// A workspace and the paths hidden from it, all free of symbolic links.
#[derive(Clone)]
pub(crate) struct WorkspaceView {
    pub root: PathBuf,
    pub hidden: Vec<PathBuf>,
}

impl WorkspaceView {
    pub fn new(workspace: &Path, hidden: &[PathBuf]) -> std::io::Result<Self> {
        let root = workspace.canonicalize()?;
        let canonicalize = |path: &PathBuf| {
            path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
        };
        let home_paths = list_hidden_home_paths(&root);
        let hidden = hidden.iter().filter_map(canonicalize).chain(home_paths).filter(|path| *path != root).collect();
        Ok(Self { root, hidden })
    }

    /// Whether `path` or one of its ancestors inside the workspace is hidden. Ancestors above the workspace do not
    /// count: a twin's workspace lies in a job directory, which is hidden.
    pub fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().take_while(|path| *path != self.root).any(|path| self.is_hidden_entry(path))
    }

    /// Whether `path` itself is hidden, regardless of its ancestors.
    pub fn is_hidden_entry(&self, path: &Path) -> bool {
        is_private(path) || self.hidden.iter().any(|hidden| hidden.as_os_str() == path.as_os_str())
    }

    /// Returns the root of the repository that contains the workspace. For a twin's copy, the search stops at its job
    /// directory.
    pub fn find_repository_root(&self) -> Option<&Path> {
        let mut directories = self.root.ancestors().take_while(|directory| !self.is_hidden_entry(directory));
        directories.find(|directory| directory.join(".git").exists())
    }

    /// Walks the paths under `start` that git would not ignore, including nested repositories. Calls `on_hidden` for
    /// each hidden path that it skips.
    pub fn walk_visible_paths(&self, start: &Path, on_hidden: impl Fn(&Path) + Send + Sync + 'static) -> ignore::Walk {
        let in_repository = self.find_repository_root().is_some();
        let view = self.clone();
        WalkBuilder::new(start)
            .hidden(false)
            .ignore(false)
            .git_global(false)
            .require_git(in_repository)
            .parents(in_repository || start != self.root)
            .filter_entry(move |entry| {
                let is_hidden = view.is_hidden_entry(entry.path());
                if is_hidden {
                    on_hidden(entry.path());
                }
                !is_hidden && !entry.file_name().eq_ignore_ascii_case(".git")
            })
            .build()
    }
}

/// The home directory if it lies inside the workspace `root`, or its dotfiles if it is that workspace.
fn list_hidden_home_paths(root: &Path) -> Vec<PathBuf> {
    match std::env::home_dir().and_then(|home| home.canonicalize().ok()) {
        Some(home) if home == root => list_dotfiles(root),
        Some(home) if home.starts_with(root) => vec![home],
        _ => Vec::new(),
    }
}

/// The entries of `directory` whose names start with a dot, except those that belong to a repository's work tree.
pub(crate) fn list_dotfiles(directory: &Path) -> Vec<PathBuf> {
    const REPOSITORY_NAMES: [&str; 5] = [".git", ".gitignore", ".gitattributes", ".gitmodules", ".github"];
    let names = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    names
        .filter(|name| name.as_encoded_bytes().starts_with(b".") && !REPOSITORY_NAMES.iter().any(|kept| name == kept))
        .map(|name| directory.join(name))
        .collect()
}

/// Whether a file with this name is hidden wherever it is: `.forkcast`, and `.env*` except templates.
///
/// It does not touch the file system, so it also applies to the file names in a stored tree.
pub(crate) fn is_private_name(name: &OsStr) -> bool {
    let prefix = name.as_encoded_bytes().get(..ENV_PREFIX.len());
    if !prefix.is_some_and(|prefix| prefix.eq_ignore_ascii_case(ENV_PREFIX.as_bytes())) {
        return name.eq_ignore_ascii_case(JOBS_DIRECTORY);
    }
    let name = name.to_string_lossy();
    let suffix = name.rsplit(['.', '-', '_']).next().unwrap_or_default();
    !TEMPLATE_SUFFIXES.iter().any(|template| suffix.eq_ignore_ascii_case(template))
}

/// Whether `path` is hidden because of its name. A Python environment such as `.env/` or `.env311/` is not.
pub(crate) fn is_private(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        is_private_name(name)
            && !(name.eq_ignore_ascii_case(ENV_PREFIX) && path.is_dir())
            && !is_python_environment(path)
    })
}

/// Whether `path` is the root of a virtual environment or a conda environment.
pub(crate) fn is_python_environment(path: &Path) -> bool {
    path.join("pyvenv.cfg").is_file() || path.join("conda-meta").is_dir()
}

/// Removes from `copy` the files that are hidden in `original`. If `original` is itself a hidden file, it was requested
/// explicitly and is kept.
pub fn remove_hidden_files(copy: &Path, original: &Path, hidden: &[PathBuf]) -> std::io::Result<()> {
    let view = WorkspaceView::new(original, hidden)?;
    let files = WalkBuilder::new(copy).standard_filters(false).build().flatten().filter(|entry| entry.depth() > 0);
    for file in files.map(ignore::DirEntry::into_path).filter(|path| path.is_file()) {
        if view.is_hidden(&view.root.join(file.strip_prefix(copy).expect("the walk yields only paths under `copy`"))) {
            std::fs::remove_file(file)?;
        }
    }
    Ok(())
}
