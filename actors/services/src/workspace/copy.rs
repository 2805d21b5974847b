//! A twin's private copy of the files.

use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use forkcast_core::ErrorCode;
use forkcast_journal::{JobDir, JournalError};
use forkcast_tools::WorkspaceError;

use super::{Workspace, script::ShellScript};
use crate::interruption::Interruption;

/// Copying cannot be cancelled, so a restarted twin waits on one of these locks for the copy that was started before
/// the crash.
static COPY_LOCKS: [tokio::sync::Mutex<()>; 64] = [const { tokio::sync::Mutex::const_new(()) }; 64];

/// In a run's directory: the result of [`Workspace::copy_project`].
const PROJECT_COPY_DIRECTORY: &str = "project.copy";

/// In a run's directory, beside its copy.
pub(super) const READY_MARKER: &str = "workspace.ready";

/// Why files could not be copied.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// A directory could not be created or listed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A snapshot could not be checked out.
    #[error(transparent)]
    Checkout(#[from] WorkspaceError),
    /// `cp` did not start.
    #[error("cannot run cp: {0}")]
    StartProgram(io::Error),
    /// `cp` exited with an error.
    #[error("{stderr}")]
    ProgramFailed { stderr: String },
}

impl ErrorCode for CopyError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::Checkout(error) => error.error_code(),
            Self::Io(_) | Self::StartProgram(_) | Self::ProgramFailed { .. } => "io_error",
        }
    }
}

impl Workspace {
    pub(super) async fn create_copy(&self) -> Result<(), Interruption> {
        if self.get_ready_marker_path().exists() {
            return Ok(());
        }
        let config = self.scope.get_config();
        let (extras, latest_tree) = (&config.spec.twins.workspace, self.get_latest_tree());
        if let Some(mirror) = &self.mirror {
            mirror.download_workspace(latest_tree.as_ref()).await?;
        }
        let (store, tree, root) = (self.scope.get_resources().store.clone(), self.fork_tree.clone(), self.root.clone());
        let copied = (!extras.copy.is_empty()).then(|| config.dir.get_copied_files_directory());
        let guard = COPY_LOCKS[self.run.0 as usize % COPY_LOCKS.len()].lock().await;
        let copy_task = tokio::spawn(async move {
            let _guard = guard;
            fs::remove_dir_all(&root).ok();
            match tree {
                Some(tree) => store.checkout_tree(&tree, &root).await?,
                None => fs::create_dir_all(&root)?,
            }
            match copied {
                Some(extras) => copy_relative_path(&extras, Path::new("."), &root).await,
                None => Ok(()),
            }
        });
        copy_task.await.map_err(|error| self.build_copy_error(error))?.map_err(|error| self.build_copy_error(error))?;
        if let Some(command) = &extras.setup {
            let output = self.execute_script(ShellScript { text: command.to_string(), ..ShellScript::default() }).await;
            if !output.is_success() {
                return Err(self.build_copy_error(format!("in `[workspace] setup`, {}", output.describe_failure())));
            }
        }
        let baseline = self
            .scope
            .get_resources()
            .store
            .create_baseline(self.describe_copy())
            .await
            .map_err(|error| self.build_copy_error(error))?;
        let encoded_baseline = serde_json::to_vec(&baseline).expect("a baseline is plain data");
        let created_at = baseline.created_at;
        // A twin that moved to another worker gets its earlier changes, applied over the same initial tree.
        if let Some(latest_tree) = latest_tree.filter(|latest_tree| Some(latest_tree) != self.fork_tree.as_ref()) {
            self.scope
                .get_resources()
                .store
                .restore_tree(&self.root, &latest_tree, &config.spec.hidden)
                .await
                .map_err(|error| self.build_copy_error(error))?;
        }
        if let Some(tree) = self.get_latest_snapshot().and_then(|saved| saved.omitted_files) {
            self.restore_omitted_files(Some(baseline.into()), Some(&tree)).await?;
        }
        let marker = self.get_ready_marker_path();
        Ok(write_ready_marker(&marker, &encoded_baseline, created_at)
            .map_err(JournalError::map_io_error(&self.run_directory))?)
    }

    fn build_copy_error(&self, cause: impl Display) -> Interruption {
        Interruption::Paused(format!("cannot prepare {}: {cause}", self.root.display()))
    }

    /// Returns the run's own copy of all of `source`, ignored files included, which it makes on the first call. It is
    /// for the live tools of a version 1 job, which were written to run in `source` and have no `[workspace]` to supply them.
    pub async fn copy_project(&self, source: &Path) -> Result<PathBuf, Interruption> {
        let destination = self.run_directory.join(PROJECT_COPY_DIRECTORY);
        let _guard = COPY_LOCKS[self.run.0 as usize % COPY_LOCKS.len()].lock().await;
        if !destination.exists() {
            let partial = destination.with_extension("partial");
            fs::remove_dir_all(&partial).ok();
            let copied = copy_without_jobs(source, &partial, &self.run_directory).await;
            copied.map_err(|cause| {
                Interruption::Paused(format!("cannot copy {} for a live tool: {cause}", source.display()))
            })?;
            fs::rename(&partial, &destination).map_err(JournalError::map_io_error(&destination))?;
        }
        Ok(destination)
    }

    /// Deletes the run's copies. Its snapshots remain.
    pub fn discard_copy(&self) {
        fs::remove_dir_all(self.run_directory.join(PROJECT_COPY_DIRECTORY)).ok();
        if self.initialization.initialized() && fs::remove_file(self.get_ready_marker_path()).is_ok() {
            fs::remove_dir_all(&self.root).ok();
        }
    }

    /// The file that is written once the copy is complete. It holds the copy's baseline, and its modification time is
    /// the end of `[workspace] setup`.
    pub fn get_ready_marker_path(&self) -> PathBuf {
        self.run_directory.join(READY_MARKER)
    }
}

/// Copies the contents of `source`, apart from `.forkcast`, jobs, and `run_directory`, which contains `destination`.
async fn copy_without_jobs(source: &Path, destination: &Path, run_directory: &Path) -> Result<(), CopyError> {
    fs::create_dir_all(destination)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name() == ".forkcast" || path == run_directory || JobDir::from_path(path.clone()).contains_job() {
            continue;
        }
        if run_directory.starts_with(&path) {
            Box::pin(copy_without_jobs(&path, &destination.join(entry.file_name()), run_directory)).await?;
        } else {
            run_cp("-RPp", &path, destination).await?;
        }
    }
    Ok(())
}

/// Copies `from/relative` to `to/relative`. Symbolic links are followed, so that no copy points back to the user's
/// files.
pub async fn copy_relative_path(from: &Path, relative: &Path, to: &Path) -> Result<(), CopyError> {
    let parent = to.join(relative.parent().unwrap_or(relative));
    fs::create_dir_all(&parent)?;
    run_cp("-RLp", &from.join(relative), &parent).await
}

async fn run_cp(flags: &str, source: &Path, directory: &Path) -> Result<(), CopyError> {
    let output = tokio::process::Command::new("cp").arg(flags).arg(source).arg(directory).output().await;
    let output = output.map_err(CopyError::StartProgram)?;
    if output.status.success() {
        return Ok(());
    }
    Err(CopyError::ProgramFailed { stderr: String::from_utf8_lossy(&output.stderr).trim().into() })
}

/// Unlike `write_atomically`, it sets the modification time before the file appears at `path`.
fn write_ready_marker(path: &Path, baseline: &[u8], modified_at: SystemTime) -> io::Result<()> {
    let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fs::write(&partial, baseline)?;
    partial.as_file().set_modified(modified_at)?;
    partial.persist(path)?;
    Ok(())
}
