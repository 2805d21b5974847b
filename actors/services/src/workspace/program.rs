//! The files that each execution of a recorded program starts from. It repeats its tools' effects, so it needs the files
//! as its first execution found them.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use forkcast_config::ScoreKind;
use forkcast_core::ExcludedPath;
use forkcast_journal::{
    JournalError, PROGRAM_HEARTBEAT_FILE, PROGRAM_ORIGINALS_DIRECTORY, ProgramSpec, RunId, StoredJob,
};
use forkcast_tools::{
    Sandbox, SnapshotStore, WorkspaceError,
    workspace::{
        IgnoredBaseline, IgnoredOriginals, IgnoredPathLinks, IgnoredPathSource, StalePathDetector, is_changed_after,
    },
};
use tempfile::TempDir;

use super::{Workspace, environment};
use crate::interruption::Interruption;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);
/// A program outlives the last heartbeat of a killed forkcast by less than this.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_LISTED_PATHS: usize = 5;

/// The directory of one execution of a program.
pub struct ProgramDirectory {
    pub root: PathBuf,
    /// Set if `root` is a copy.
    pub sandbox: Option<Sandbox>,
    /// Set if `root` is a twin's copy. `sandbox` reports to its access log.
    pub stale_path_detector: Option<Arc<StalePathDetector>>,
    /// The variables that keep the program in `root`.
    pub env: Vec<(String, String)>,
    /// Set if `root` is the user's own directory. Its modification time is the last time at which the program ran.
    /// After an interruption, it lists the files that the program had removed.
    heartbeat: Option<File>,
    links: IgnoredPathLinks,
    _originals: Option<IgnoredOriginals>,
    _scratch: Option<TempDir>,
}

impl ProgramDirectory {
    /// Records that the program is running, so that a resume can tell its changes from the user's. It never returns.
    pub async fn send_heartbeats<T>(&self) -> T {
        let Some(heartbeat) = &self.heartbeat else { return std::future::pending().await };
        loop {
            // After a missed heartbeat, a resume keeps a change of the program, and reports the divergence.
            heartbeat.set_modified(SystemTime::now() + HEARTBEAT_TIMEOUT).ok();
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}

impl Drop for ProgramDirectory {
    fn drop(&mut self) {
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.set_modified(SystemTime::now()).ok();
        }
    }
}

fn create_directories(root: &Path, relative_paths: &[PathBuf]) -> Result<(), JournalError> {
    for path in relative_paths.iter().map(|path| root.join(path)) {
        fs::create_dir_all(&path).map_err(JournalError::map_io_error(&path))?;
    }
    Ok(())
}

/// Names the first few of `paths`.
fn format_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let mut names = Vec::from_iter(paths.into_iter().take(MAX_LISTED_PATHS + 1).map(|path| path.display().to_string()));
    if let Some(last) = names.get_mut(MAX_LISTED_PATHS) {
        *last = "and more".into();
    }
    names.join(", ")
}

impl Workspace {
    /// Returns a directory with the initial files of `program`: a twin's copy, made anew if it has been used; a temporary
    /// copy for a replay; or the user's directory, without the changes of an interrupted execution.
    pub async fn prepare_program_directory(&self, program: &ProgramSpec) -> Result<ProgramDirectory, Interruption> {
        if self.is_copy {
            self.require_sandbox()?;
            self.reset_copy().await?;
            let originals_directory = match self.is_mirrored() {
                false => Some(self.scope.get_config().dir.path().join(PROGRAM_ORIGINALS_DIRECTORY)),
                true => program.originals_directory.clone(),
            };
            let is_source_local = self.scope.get_resources().host.shares_job_file_system();
            return self.open_copy(self.root.clone(), None, originals_directory.filter(|_| is_source_local), program);
        }
        self.ensure_initialized().await?;
        if let Some(replayed) = &self.scope.get_resources().replayed {
            self.require_sandbox()?;
            let artifacts = self.get_artifacts_directory();
            let scratch =
                TempDir::with_prefix_in("replay-", &artifacts).map_err(JournalError::map_io_error(&artifacts))?;
            let root = scratch.path().join("workspace");
            self.checkout_replay_files(&replayed.job, &root).await?;
            let originals_directory = replayed.job.dir.path().join(PROGRAM_ORIGINALS_DIRECTORY);
            return self.open_copy(root, Some(scratch), Some(originals_directory), program);
        }
        let heartbeat_path = self.run_directory.join(PROGRAM_HEARTBEAT_FILE);
        if let Ok(ended_at) = heartbeat_path.metadata().and_then(|metadata| metadata.modified()) {
            let removed_paths = fs::read(&heartbeat_path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let mut directories = program.empty_directories.clone();
            directories.retain(|directory| self.root.join(directory).is_dir());
            self.undo_program_changes(ended_at, removed_paths).await.map_err(Interruption::new_paused)?;
            // Undoing removes a directory with its last file.
            create_directories(&self.root, &directories)?;
            // This execution, the next resume and every twin start from the files with the user's later edits.
            Box::pin(self.take_snapshot(true)).await?;
        }
        let originals_directory = self.run_directory.join(PROGRAM_ORIGINALS_DIRECTORY);
        let hidden = &self.scope.get_config().spec.hidden;
        let secrets = &self.scope.get_resources().secrets;
        let originals =
            IgnoredOriginals::save_files(&self.root, &program.ignored_paths, hidden, secrets, &originals_directory)
                .map_err(JournalError::map_io_error(&originals_directory))?;
        if !originals.earlier_changes.is_empty() {
            tracing::warn!(
                "the program starts again, and these ignored files keep the changes of its earlier execution: {}",
                format_paths(&originals.earlier_changes)
            );
        }
        self.mark_dirty();
        Ok(ProgramDirectory {
            root: self.root.clone(),
            sandbox: None,
            stale_path_detector: None,
            env: self.build_process_context(Path::new("")).env,
            heartbeat: Some(File::create(&heartbeat_path).map_err(JournalError::map_io_error(&heartbeat_path))?),
            links: IgnoredPathLinks::default(),
            _originals: Some(originals),
            _scratch: None,
        })
    }

    /// Call it once the program has stopped, with the `directory` in which it ran. `is_finished` is false if it will be
    /// executed again.
    pub async fn release_program_directory(
        &self,
        mut directory: ProgramDirectory,
        is_finished: bool,
    ) -> Result<(), Interruption> {
        let spec = &self.scope.get_config().spec;
        let has_score_command = spec.twins.scores.iter().any(|score| matches!(score.kind, ScoreKind::Command { .. }));
        if let Some(detector) = directory.stale_path_detector.as_ref().filter(|_| is_finished && has_score_command) {
            let copied = directory.links.replace_with_copies(&spec.hidden, |path| detector.is_changed_by_program(path));
            copied.map_err(JournalError::map_io_error(&directory.root))?;
        }
        if let Some(mut heartbeat) = directory.heartbeat.as_ref().filter(|_| !is_finished)
            && let Some(initial_tree) = self.get_latest_tree()
        {
            let store = &self.scope.get_resources().store;
            // Without this list, a resume decides by the times of the directories.
            if let Ok(current) = store.take_snapshot(&self.root, &spec.hidden).await
                && let Ok(removed_paths) = store.list_removed_paths(&initial_tree, &current.tree).await
                && let Ok(encoded) = serde_json::to_vec(&removed_paths)
            {
                heartbeat.write_all(&encoded).ok();
            }
        }
        Ok(())
    }

    /// Supplies the ignored paths to `root`, which is a twin's copy or else is in the `scratch` directory of a replay.
    /// `originals_directory` is `None` on another machine.
    fn open_copy(
        &self,
        root: PathBuf,
        scratch: Option<TempDir>,
        originals_directory: Option<PathBuf>,
        program: &ProgramSpec,
    ) -> Result<ProgramDirectory, Interruption> {
        let config = self.scope.get_config();
        let spec = &config.spec;
        create_directories(&root, &program.empty_directories)?;
        let (links, detector) = match &originals_directory {
            None => (IgnoredPathLinks::default(), StalePathDetector::from_missing_paths(&root, &program.ignored_paths)),
            Some(originals_directory) => {
                let baseline = IgnoredBaseline::read_file(originals_directory).map_err(|error| {
                    Interruption::Paused(format!(
                        "cannot read the initial state of the ignored files from {}: {error}. Restore that directory, \
                         or record again",
                        originals_directory.display()
                    ))
                })?;
                let source = IgnoredPathSource {
                    workspace: &spec.cwd,
                    baseline: &baseline,
                    originals_directory,
                    extras_directory: &config.dir.get_copied_files_directory(),
                    keeps_user_changes: scratch.is_some(),
                    hidden: &spec.hidden,
                    secrets: &self.scope.get_resources().secrets,
                };
                let links =
                    IgnoredPathLinks::create_links(&source, &root, &program.ignored_paths).map_err(|error| {
                        Interruption::Paused(format!("cannot link the ignored paths into {}: {error}", root.display()))
                    })?;
                let detector = StalePathDetector::from_baseline(&spec.cwd, baseline, &root, &links.link_directories);
                (links, detector)
            }
        };
        let mut settings = spec.settings.sandbox.clone();
        settings.readable.extend(links.targets.iter().cloned());
        let mut env = environment::build_overrides(&spec.cwd, &root);
        env.push(("PWD".into(), root.to_string_lossy().into()));
        let mut sandbox = Sandbox::new(spec.hidden.clone(), settings).with_project(&spec.cwd);
        // A replay has no score, and fails at any request that differs.
        let stale_path_detector = scratch.is_none().then(|| Arc::new(detector));
        if let Some(detector) = &stale_path_detector {
            sandbox = sandbox.with_access_log(detector.access_log.clone());
        }
        Ok(ProgramDirectory {
            root,
            sandbox: Some(sandbox),
            stale_path_detector,
            env,
            heartbeat: None,
            links,
            _originals: None,
            _scratch: scratch,
        })
    }

    /// Writes the user's current files to `destination`, with those that `source` changed as it first found them.
    async fn checkout_replay_files(&self, source: &StoredJob, destination: &Path) -> Result<(), Interruption> {
        let saved = self.get_latest_snapshot().unwrap_or_default();
        let cause = ExcludedPath::format_list(&saved.left_out, "; ");
        let mut tree = saved.tree.ok_or_else(|| Interruption::Diverged(format!("cannot copy the files: {cause}")))?;
        let source_trees = source.read_initial_tree(RunId(0))?.zip(source.read_last_tree(RunId(0))?);
        let store = &self.scope.get_resources().store;
        let checkout = async {
            if let Some((first, last)) = source_trees {
                let source_store = SnapshotStore::new(source.dir.get_store_path());
                store.import_tree(&source_store, &first).await?;
                store.import_tree(&source_store, &last).await?;
                tree = store.revert_edits(&tree, &first, vec![[first.to_string(), last.to_string()]]).await?.into();
            }
            let tree = store.relativize_workspace_links(&tree, &self.root).await?;
            store.checkout_tree(&tree, destination).await
        };
        checkout.await.map_err(Interruption::new_paused)
    }

    /// Restores the user's files that changed while the program ran, which was until `ended_at`, and keeps a backup.
    /// `removed_paths` are those that were missing when it stopped, unless forkcast was killed.
    async fn undo_program_changes(
        &self,
        ended_at: SystemTime,
        removed_paths: Option<HashSet<PathBuf>>,
    ) -> Result<(), WorkspaceError> {
        let Some(initial_tree) = self.get_latest_tree() else { return Ok(()) };
        let store = &self.scope.get_resources().store;
        let mut kept_paths = self.scope.get_config().spec.hidden.clone();
        let current = store.take_snapshot(&self.root, &kept_paths).await?;
        let is_changed_later = |path: &Path| {
            path.symlink_metadata().is_ok_and(|metadata| {
                is_changed_after(&metadata, ended_at) || metadata.modified().is_ok_and(|time| time > ended_at)
            })
        };
        let mut doubtful_paths = Vec::new();
        for relative_path in store.list_changed_paths(&initial_tree, &current.tree).await? {
            let relative_path = PathBuf::from(relative_path);
            let path = self.root.join(&relative_path);
            let missing_path = path.ancestors().take_while(|path| path.symlink_metadata().is_err()).last();
            let is_kept = match (missing_path, &removed_paths) {
                (None, _) => is_changed_later(&path) || path.ends_with("forkcast.toml"),
                (Some(_), Some(removed_paths)) => !removed_paths.contains(&relative_path),
                (Some(missing_path), None) => missing_path.parent().is_some_and(is_changed_later),
            };
            if is_kept {
                kept_paths.push(missing_path.unwrap_or(&path).to_owned());
                doubtful_paths.extend((missing_path.is_some() && removed_paths.is_none()).then_some(relative_path));
            }
        }
        if !doubtful_paths.is_empty() {
            tracing::warn!(
                "these files stay deleted, since you may have deleted them after the program stopped: {}",
                format_paths(&doubtful_paths)
            );
        }
        for backup in store.restore_with_backup(&self.root, &initial_tree, &kept_paths).await? {
            tracing::warn!(
                "the program starts again, so its changes to your files were undone. The replaced files are in {}",
                backup.display()
            );
        }
        Ok(())
    }
}
