//! The errors of a snapshot store.

use std::{
    io,
    path::{Path, PathBuf},
};

use forkcast_core::{ErrorCode, ExcludedPath};

/// Why an operation of a snapshot store failed.
#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    /// Nothing was changed. Holds the paths, sorted.
    #[error("your own changes conflict with the changes to {}; move or revert them and try again", .0.join(", "))]
    Conflict(Vec<String>),
    /// Nothing was changed. The snapshot excluded `paths`.
    #[error(
        "the twin's snapshot lacks {}, and {} cannot supply the contents. Nothing was changed; copy the twin's files by hand",
        .paths.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        .twin_directory.display()
    )]
    Unsaved { paths: Vec<ExcludedPath>, twin_directory: PathBuf },
    /// The workspace has too many entries or bytes.
    #[error(
        "{} is too large to snapshot (over {limit}); choose a project's directory with --cwd, or list large directories in .gitignore",
        .workspace.display()
    )]
    TooLarge { workspace: PathBuf, limit: String },
    /// Nothing was changed. Holds the relative path.
    #[error("`{}` cannot be restored: snapshots omit it, and it was unreadable or over the size limit", .0.display())]
    NotSaved(PathBuf),
    /// The `git` program is not on the `PATH`.
    #[error("workspace snapshots need git; install it and put it on the PATH ({0})")]
    NoGit(io::Error),
    /// A git command failed, or the store holds invalid data. Holds the cause.
    #[error("the snapshot store failed: {0}")]
    Git(String),
    /// An operation on `path` failed.
    #[error("cannot use {}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl ErrorCode for WorkspaceError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::Conflict(_) => "workspace_conflict",
            Self::Unsaved { .. } | Self::NotSaved(_) => "files_not_saved",
            Self::TooLarge { .. } => "workspace_too_large",
            Self::NoGit(_) => "git_not_found",
            Self::Git(_) => "snapshot_store_failed",
            Self::Io { .. } => "io_error",
        }
    }
}

pub type Result<T> = std::result::Result<T, WorkspaceError>;

/// Returns a function that adds `path` to an I/O error.
pub fn wrap_io_error(path: &Path) -> impl FnOnce(io::Error) -> WorkspaceError {
    move |cause| WorkspaceError::Io { path: path.to_owned(), cause }
}
