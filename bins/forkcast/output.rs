//! Checks the file that an output flag names, so that no command overwrites its inputs or a job's own files.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use forkcast_config::{MAX_TEXT_BYTES, read_text};
use forkcast_core::ErrorCode;
use forkcast_journal::{JobDir, StoredJob, canonicalize_existing_prefix};

use crate::error::{CommandError, Result};

/// Extensions of pipeline and settings files, which output flags must not overwrite.
const INPUT_EXTENSIONS: [&str; 3] = ["dot", "gv", "toml"];
/// A shorter file could equal a stored value by chance.
const MIN_COMPARED_BYTES: usize = 16;

/// Why a path cannot be an output file.
#[derive(Debug, thiserror::Error)]
enum OutputPathError {
    #[error("cannot write {0}: it is a directory")]
    IsDirectory(PathBuf),
    #[error("cannot write {0}: its directory does not exist")]
    MissingDirectory(PathBuf),
    #[error("{0} is the job's own journal. Choose another file")]
    IsJournal(PathBuf),
    #[error("{path} is reserved for the job in {job_directory}. Choose another file")]
    Reserved { path: PathBuf, job_directory: PathBuf },
    #[error("{0} is an input, and would be overwritten. Choose another file")]
    IsInput(PathBuf),
}

impl ErrorCode for OutputPathError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::IsDirectory(_) | Self::MissingDirectory(_) => "io_error",
            Self::IsJournal(_) | Self::Reserved { .. } | Self::IsInput(_) => "path_conflict",
        }
    }
}

/// Checks that `path` may be written by a command that reads `inputs` and, if it is given, `job`.
pub fn check_output(path: &Path, inputs: &[PathBuf], job: Option<&StoredJob>) -> Result<()> {
    let absolute = std::path::absolute(path).map_err(CommandError::map_write_error(path))?;
    let real_path = canonicalize_existing_prefix(&absolute);
    // Allow special files such as /dev/stdout.
    if absolute.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        return Ok(());
    }
    if real_path.is_dir() {
        return Err(OutputPathError::IsDirectory(path.into()).into());
    }
    if !real_path.parent().is_some_and(Path::is_dir) {
        return Err(OutputPathError::MissingDirectory(path.into()).into());
    }
    if job.is_some_and(|job| is_same_file(&real_path, &job.dir.get_journal_path())) {
        return Err(OutputPathError::IsJournal(path.into()).into());
    }
    for dir in
        real_path.ancestors().skip(1).map(|directory| JobDir::from_path(directory.into())).filter(JobDir::contains_job)
    {
        if dir.owns_path(&real_path)? {
            return Err(OutputPathError::Reserved { path: path.into(), job_directory: dir.path().into() }.into());
        }
    }
    if real_path.exists() && (is_input(&real_path, inputs) || job.is_some_and(|job| is_job_input(&real_path, job))) {
        return Err(OutputPathError::IsInput(path.into()).into());
    }
    Ok(())
}

/// Validates `path` with `check_output`, then creates or truncates it.
pub fn create_output(job: &StoredJob, path: &Path) -> Result<File> {
    check_output(path, &[], Some(job))?;
    Ok(File::create(path).map_err(CommandError::map_write_error(path))?)
}

fn is_input(path: &Path, inputs: &[PathBuf]) -> bool {
    path.extension().is_some_and(|extension| INPUT_EXTENSIONS.iter().any(|known| extension == *known))
        || path.ends_with(".env")
        || inputs.iter().any(|input| is_same_file(path, input))
}

fn is_job_input(path: &Path, job: &StoredJob) -> bool {
    let spec = &job.spec;
    let stream = spec.source.iter().map(PathBuf::from).filter(|source| source.is_absolute());
    let recorded = spec.inputs.iter().chain(&spec.hidden).chain(spec.files.keys()).cloned();
    let is_in_input_directory = spec.inputs.iter().any(|input| path.starts_with(input));
    forkcast_report::is_named_after_file(spec, path)
        || is_in_input_directory
        || is_input(path, &recorded.chain(stream).collect::<Vec<_>>())
        || is_stored_text(path, job)
}

/// Whether the job stores the file's text, as it does that of a prompt, a document or a `--param` read from a file.
fn is_stored_text(path: &Path, job: &StoredJob) -> bool {
    let Ok(text) = read_text(path, MAX_TEXT_BYTES) else { return false };
    let first_fork = job.state.forks.first().and_then(|fork| job.reader.read_fork(fork.offset).ok());
    let stored = serde_json::to_string(&(&job.spec.twins, &job.spec.settings, first_fork.map(|fork| fork.params)));
    let escaped = serde_json::Value::from(text.trim()).to_string();
    escaped.len() >= MIN_COMPARED_BYTES && stored.is_ok_and(|stored| stored.contains(&escaped[1..escaped.len() - 1]))
}

/// Symbolic and hard links count as the same file.
fn is_same_file(first: &Path, second: &Path) -> bool {
    let get_identity = |path| fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino())).ok();
    get_identity(first).is_some_and(|identity| Some(identity) == get_identity(second))
}
