use std::{
    io,
    path::{Path, PathBuf},
};

use forkcast_core::ErrorCode;

/// An error from reading, writing or finding a job.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(
        "cannot write {path}: the disk is full, or a limit on file size was reached. Free some space; everything recorded so far is kept"
    )]
    DiskFull { path: PathBuf },
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "{path} is damaged at {location}: {cause}. Restore only that line from a copy: later lines may record paid calls that the copy lacks"
    )]
    Damaged { path: PathBuf, location: String, cause: String },
    #[error("{path} has format {found}, and this forkcast reads up to {}. Upgrade forkcast", crate::FORMAT_VERSION)]
    UnsupportedFormat { path: PathBuf, found: u32 },
    #[error("another process is running the job in {0}. Wait for it, or stop it with `forkcast cancel`")]
    Busy(PathBuf),
    #[error("{0} already holds a job. Continue it with `forkcast resume`, or choose another --logs-root")]
    JobExists(PathBuf),
    #[error("{0} exists, and the job would overwrite it. Choose another --logs-root")]
    PathConflict(PathBuf),
    #[error("{0}")]
    NotFound(String),
    /// A name has several meanings. The message says how to choose one.
    #[error("{0}")]
    Ambiguous(String),
}

impl ErrorCode for JournalError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::DiskFull { .. } => "disk_full",
            Self::Io { .. } => "io_error",
            Self::Damaged { .. } => "journal_damaged",
            Self::UnsupportedFormat { .. } => "unsupported_journal_format",
            Self::Busy(_) => "job_busy",
            Self::JobExists(_) => "job_exists",
            Self::PathConflict(_) => "path_conflict",
            Self::NotFound(_) => "not_found",
            Self::Ambiguous(_) => "ambiguous_name",
        }
    }
}

impl JournalError {
    /// Returns a `map_err` closure that converts an I/O error on `path`.
    pub fn map_io_error(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                Self::DiskFull { path: path.into() }
            }
            _ => Self::Io { path: path.into(), cause },
        }
    }
}
