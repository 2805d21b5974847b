//! The files that a run works on: the user's own, or a twin's private copy. Nothing happens until they are used.
//!
//! - `copy`: making a twin's copy. `environment`: the variables that keep its commands in that copy.
//! - `checkpoint`: undoing an interrupted command. `omitted`: the files that snapshots leave out.
//! - `script`: running an author's command among the files. `reset`: replacing a copy with a new one.
//! - `program`: the files that a recorded program starts from.

mod checkpoint;
mod copy;
mod environment;
mod exit_probe;
mod omitted;
mod program;
mod reset;
mod script;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use checkpoint::CheckpointState;
pub use copy::{CopyError, copy_relative_path};
pub use exit_probe::ExitStack;
use forkcast_core::{ExcludedPath, Text};
use forkcast_journal::{
    Event, Fork, JobKind, JournalError, RecordedLocation, RunId, SavedWorkspace, create_private_directory,
    get_run_directory, get_workspace_path,
};
use forkcast_tools::{McpClient, Toolbox, workspace, workspace::WorkspaceSnapshot};
pub use omitted::{BaselineCache, snapshot_copy};
use parking_lot::Mutex;
pub use program::ProgramDirectory;
pub use script::{CommandOutput, ShellScript};
use tokio::sync::OnceCell;

use crate::{
    effects::EffectContext,
    handles::{MirrorTarget, WorkspaceMirror},
    interruption::Interruption,
    models::ProgramLocation,
};

/// The user is assumed not to edit files between two steps that are less than this far apart.
const MIN_USER_EDIT_INTERVAL: Duration = Duration::from_millis(200);

/// Whether two snapshots record the same files, including the omitted ones.
pub fn has_same_files(first: &SavedWorkspace, second: &SavedWorkspace) -> bool {
    first.tree == second.tree && first.omitted_files == second.omitted_files
}

/// The directory in which one run reads and writes files, with its snapshots and tools.
pub struct Workspace {
    scope: EffectContext,
    run: RunId,
    pub root: PathBuf,
    pub run_directory: PathBuf,
    is_copy: bool,
    initialization: OnceCell<()>,
    is_dirty: AtomicBool,
    /// The latest snapshot; for a copy, at first the fork's.
    latest_snapshot: Mutex<Option<SavedWorkspace>>,
    last_snapshot_at: Mutex<Option<Instant>>,
    /// Held while the user's edits are snapshotted, so that no branch changes files in the meantime.
    user_edits_lock: tokio::sync::Mutex<()>,
    fork_tree: Option<Text>,
    checkpoint_state: tokio::sync::Mutex<CheckpointState>,
    baseline: BaselineCache,
    /// Set on a worker.
    mirror: Option<Arc<dyn WorkspaceMirror>>,
    toolbox: OnceLock<Toolbox>,
    mcp: OnceCell<McpClient>,
}

impl Workspace {
    /// `scope` must be the run's root effect context.
    pub fn new(scope: &EffectContext, run: RunId, fork: &Fork) -> Self {
        let (config, recorded) = (scope.get_config(), scope.get_effect_log());
        let to_snapshot = |tree| SavedWorkspace { tree: Some(tree), ..SavedWorkspace::default() };
        let saved = recorded.workspace.clone().or(fork.workspace.clone().map(to_snapshot));
        let root = get_workspace_path(&config.dir, &config.spec, run);

        let target = MirrorTarget {
            run,
            root: root.clone(),
            fork_tree: fork.workspace.clone(),
            recorded: saved.clone().unwrap_or_default(),
        };
        let mirror = scope.get_resources().host.create_mirror(scope.get_services(), target);
        Self {
            root,
            mirror,
            fork_tree: fork.workspace.clone(),
            run_directory: get_run_directory(&config.dir, &config.spec, run),
            is_copy: config.spec.kind != JobKind::Run,
            initialization: OnceCell::new(),
            // An effect that a crash interrupted may have changed files.
            is_dirty: recorded
                .effects
                .values()
                .any(|effect| {
                    effect.start_count > 0
                        || effect.intent.as_ref().is_some_and(|intent| config.get_model(&intent.model).is_program())
                })
                .into(),
            latest_snapshot: Mutex::new(saved),
            last_snapshot_at: Mutex::default(),
            user_edits_lock: Default::default(),
            checkpoint_state: Default::default(),
            baseline: BaselineCache::default(),
            toolbox: OnceLock::new(),
            mcp: OnceCell::new(),
            scope: scope.clone(),
            run,
        }
    }

    /// The tree of the latest snapshot.
    pub fn get_latest_tree(&self) -> Option<Text> {
        self.get_latest_snapshot().and_then(|saved| saved.tree)
    }

    /// Call it before any use. Creates a twin's copy, or snapshots the user's files for later forks.
    pub async fn ensure_initialized(&self) -> Result<(), Interruption> {
        self.initialization.get_or_try_init(|| Box::pin(self.initialize_files())).await.copied()
    }

    async fn initialize_files(&self) -> Result<(), Interruption> {
        self.scope.require_consent()?;
        let artifacts = self.get_artifacts_directory();
        create_private_directory(&artifacts).map_err(JournalError::map_io_error(&artifacts))?;
        match self.get_latest_snapshot() {
            _ if self.is_copy => {
                self.create_copy().await?;
                if let Some(mirror) = &self.mirror {
                    self.scope.set_mirror(mirror.clone());
                }
                Ok(())
            }
            None => self.take_snapshot(true).await,
            Some(_) => Ok(()),
        }
    }

    /// Like `ensure_initialized`, for a use that may change files.
    pub async fn prepare_for_write(&self) -> Result<(), Interruption> {
        self.ensure_initialized().await?;
        if self.last_snapshot_at.lock().is_none_or(|snapshot_at| snapshot_at.elapsed() > MIN_USER_EDIT_INTERVAL) {
            self.snapshot_user_edits().await?;
        }
        self.mark_dirty();
        Ok(())
    }

    /// Snapshots changes that the user made while the run changed nothing, so that `adopt` can distinguish them from
    /// the run's.
    pub async fn snapshot_user_edits(&self) -> Result<(), Interruption> {
        let _guard = self.user_edits_lock.lock().await;
        let can_attribute_edits =
            !self.is_copy && self.get_latest_tree().is_some() && !self.is_dirty.load(Ordering::Relaxed);
        if can_attribute_edits { Box::pin(self.take_snapshot(true)).await } else { Ok(()) }
    }

    /// Whether each snapshot is uploaded to a store on another machine.
    pub fn is_mirrored(&self) -> bool {
        self.mirror.is_some()
    }

    /// Records that the files may differ from the latest snapshot.
    pub fn mark_dirty(&self) {
        self.is_dirty.store(true, Ordering::Relaxed);
    }

    /// Takes a snapshot if the files are in use and may have changed since the last one.
    pub async fn snapshot_if_dirty(&self) -> Result<(), Interruption> {
        if !self.is_dirty.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let in_use =
            if self.is_copy { self.get_ready_marker_path().exists() } else { self.get_latest_snapshot().is_some() };
        if in_use { Box::pin(self.take_snapshot(false)).await } else { Ok(()) }
    }

    /// On a worker, copies `tree` and the fork point's tree from the job's store.
    pub async fn fetch_tree(&self, tree: &str) -> Result<(), Interruption> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        for tree in self.fork_tree.as_deref().into_iter().chain([tree]) {
            mirror.download_tree(tree).await?;
        }
        Ok(())
    }

    /// Restores the files to the snapshot `tree`.
    pub async fn restore_tree(&self, tree: &str) -> Result<(), Interruption> {
        self.prepare_for_write().await?;
        self.fetch_tree(tree).await?;
        let config = self.scope.get_config();
        self.scope
            .get_resources()
            .store
            .restore_tree(&self.root, tree, &config.spec.hidden)
            .await
            .map_err(|error| Interruption::Paused(error.to_string()))
    }

    /// Undoes a revision. A copy is restored to `tree`. The user's own files are restored only to the latest snapshot,
    /// which has their edits up to the revision's first change. Later edits cannot be distinguished from the
    /// revision's, so every replaced file is backed up.
    pub async fn undo_revision(&self, tree: &str) -> Result<(), Interruption> {
        if self.is_copy {
            return self.restore_tree(tree).await;
        }
        let Some(before) = self.get_latest_tree().filter(|_| self.is_dirty.load(Ordering::Relaxed)) else {
            return Ok(());
        };
        let spec = &self.scope.get_config().spec;
        let store = &self.scope.get_resources().store;
        let restored = store.restore_with_backup(&self.root, &before, &spec.hidden).await;
        for backup in restored.map_err(|error| Interruption::Paused(error.to_string()))? {
            tracing::warn!(
                "an unfinished revision was undone. The files that this replaced are in {}",
                backup.display()
            );
        }
        Ok(())
    }

    /// Whether an agent's file tools could read this file.
    pub fn is_agent_readable(&self, path: &Path) -> bool {
        Toolbox::can_read(&self.root, &self.scope.get_config().spec.hidden, path)
    }

    /// The directory that `$FORKCAST_ARTIFACTS` names.
    pub fn get_artifacts_directory(&self) -> PathBuf {
        self.run_directory.join("artifacts")
    }

    /// Returns the working directory and variables for a process that runs in the relative path `workdir`.
    pub fn build_process_context(&self, workdir: &Path) -> ProgramLocation {
        let mut env = self.build_env_overrides();
        env.push(("FORKCAST_ARTIFACTS".into(), self.get_artifacts_directory().to_string_lossy().into()));
        ProgramLocation { cwd: self.root.join(workdir), env }
    }

    /// Returns the built-in tools, confined to the relative path `workdir`.
    pub fn get_toolbox(&self, workdir: &Path) -> Toolbox {
        let config = self.scope.get_config();
        let build = |root: PathBuf| {
            Toolbox::new(
                root,
                config.spec.hidden.clone(),
                config.spec.settings.sandbox.clone(),
                self.scope.get_resources().secrets.clone(),
            )
            .with_env(self.build_env_overrides())
        };
        if workdir.as_os_str().is_empty() {
            self.toolbox.get_or_init(|| build(self.root.clone())).clone()
        } else {
            build(self.root.join(workdir))
        }
    }

    /// Returns the run's MCP client, which connects on first use.
    pub async fn get_mcp_client(&self) -> Result<&McpClient, Interruption> {
        self.ensure_initialized().await?;
        let config = self.scope.get_config();
        let connect = || {
            Box::pin(McpClient::connect_servers(
                &config.spec.settings.mcp,
                &self.root,
                &self.scope.get_resources().secrets,
            ))
        };
        self.mcp.get_or_try_init(connect).await.map_err(|error| Interruption::Paused(error.to_string()))
    }

    /// `text` with the workspace's own path made relative, so that twins' prompts do not differ by it.
    pub fn relativize_paths(&self, text: &str) -> Text {
        let config = self.scope.get_config();
        // A replay reads output that was recorded in another job's workspace.
        let mut roots = Vec::new();
        if let Some(job) = self.scope.get_resources().replayed.as_ref().map(|replayed| &replayed.job) {
            let RecordedLocation { cwd, dir } = &job.recorded_location;
            roots.push(if self.is_copy { get_workspace_path(dir, &config.spec, self.run) } else { cwd.clone() });
            roots.push(if self.is_copy {
                get_workspace_path(&job.dir, &config.spec, self.run)
            } else {
                job.spec.cwd.clone()
            });
        } else {
            roots.push(self.root.clone());
        }
        roots.dedup();
        let mut text = text.to_owned();
        for root in roots.iter().map(|root| root.to_string_lossy()) {
            // Jobs of prompt version 1 replaced every occurrence, and their requests must not change on replay.
            text = match config.spec.wording {
                ..2 => text.replace(&*root, "."),
                _ => workspace::replace_path(&text, &root, "."),
            };
        }
        text.into()
    }

    /// Takes a snapshot. If that fails, a plain run continues, and a later fork reports why it cannot restore the
    /// files.
    async fn take_snapshot(&self, untouched_by_run: bool) -> Result<(), Interruption> {
        if let Some(mirror) = &self.mirror {
            let saved = mirror.upload_workspace().await?;
            *self.latest_snapshot.lock() = Some(saved);
            return Ok(());
        }
        let config = self.scope.get_config();
        let store = &self.scope.get_resources().store;
        let to_saved = |snapshot: WorkspaceSnapshot, omitted_files: Option<String>| SavedWorkspace {
            tree: Some(snapshot.tree.into()),
            left_out: snapshot.left_out,
            omitted_files: omitted_files.map(Text::from),
            untouched_by_run,
        };
        let saved = if self.is_copy {
            let copy = snapshot_copy(store, self.describe_copy(), &self.baseline).await?;
            to_saved(copy.snapshot, copy.omitted_files)
        } else {
            match store.take_snapshot(&self.root, &config.spec.hidden).await {
                Ok(snapshot) => to_saved(snapshot, None),
                Err(error) => SavedWorkspace {
                    left_out: vec![ExcludedPath::from_failure(error.to_string())],
                    untouched_by_run,
                    ..SavedWorkspace::default()
                },
            }
        };
        *self.last_snapshot_at.lock() = Some(Instant::now());
        // `adopt` and `bisect` need to know what a snapshot left out, such as a new file that is too large.
        let differs = |before: SavedWorkspace| !has_same_files(&before, &saved) || before.left_out != saved.left_out;
        if self.get_latest_snapshot().is_none_or(differs) {
            self.scope.record_event("", Event::WorkspaceSaved(saved.clone()));
            *self.latest_snapshot.lock() = Some(saved);
        }
        Ok(())
    }

    /// The latest snapshot.
    pub fn get_latest_snapshot(&self) -> Option<SavedWorkspace> {
        self.latest_snapshot.lock().clone()
    }

    fn build_env_overrides(&self) -> Vec<(String, String)> {
        if self.is_copy {
            environment::build_overrides(&self.scope.get_config().spec.cwd, &self.root)
        } else {
            Vec::new()
        }
    }
}
