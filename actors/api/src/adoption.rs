//! Applies a twin's file changes to the user's workspace.

use std::{fs, path::PathBuf};

use forkcast_config::{ProtectedPaths, Score};
use forkcast_core::ErrorCode;
use forkcast_journal::{
    Event, JobKind, JournalError, RunId, RunSelector, RunStatus, StoredJob, get_workspace_path, list_workspace_paths,
    replace_file,
};
use forkcast_tools::{AdoptionPlan, AdoptionRequest, ParentTwinSnapshot, SnapshotStore, workspace};

/// A file in the job's directory that lists, one per line, the trees that an adoption may have applied to the user's
/// files.
const ADOPTED_FILE: &str = "adopted.tree";

/// Why nothing was adopted.
#[derive(Debug, thiserror::Error)]
pub enum AdoptError {
    #[error("{0}. Nothing was changed")]
    Conflict(workspace::WorkspaceError),
    #[error(transparent)]
    Workspace(workspace::WorkspaceError),
    #[error("{0}")]
    Impossible(String),
    /// The twin's best run is adopted only by the run's own name.
    #[error("{reason}. Nothing was changed. To adopt it anyway, name the run: --twin {run_argument}")]
    NeedsRunName { reason: String, run_argument: String },
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl ErrorCode for AdoptError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::Conflict(error) | Self::Workspace(error) => error.error_code(),
            Self::Impossible(_) => "invalid_job_state",
            Self::NeedsRunName { .. } => "run_name_required",
            Self::Journal(error) => error.error_code(),
        }
    }
}

impl From<workspace::WorkspaceError> for AdoptError {
    fn from(error: workspace::WorkspaceError) -> Self {
        match error {
            workspace::WorkspaceError::Conflict(_) => Self::Conflict(error),
            error => Self::Workspace(error),
        }
    }
}

/// The finished run called `name`, or the best run of the twin called `name`. A twin's best run is refused if it
/// failed with the worst score, or if it changed the files that a score's command runs.
pub fn select_run_to_adopt(job: &StoredJob, name: &str) -> Result<RunId, AdoptError> {
    let run = job.find_run(name)?;
    let Some(end) = job.read_run_end(run)? else {
        return Err(AdoptError::Impossible(format!("no run of `{name}` has finished in job {}", job.spec.id)));
    };
    if matches!(job.resolve_name(name)?, RunSelector::Run(_)) {
        return Ok(run);
    }
    let recorded = job.read_run_scores(run)?.unwrap_or_default();
    let has_worst_score = job.spec.twins.scores.first().is_none_or(|score| {
        let sign = score.better.to_sign();
        recorded.scores.get(&score.name).is_none_or(|value| value * sign <= score.get_worst_value() * sign)
    });
    let reason = match recorded.changed_score_files.first_key_value() {
        Some((score, paths)) => {
            format!("the best run of `{name}` changed {}, which the command of score `{score}` runs", paths.join(", "))
        }
        None if end.status == RunStatus::Fail && has_worst_score => format!("the best run of `{name}` failed"),
        None => return Ok(run),
    };
    Err(AdoptError::NeedsRunName { reason, run_argument: job.format_run_argument(run) })
}

/// What an adoption changes in the user's files.
#[derive(Default, serde::Serialize)]
pub struct AdoptionReport {
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// The twin's changes that are not applied, each as `path (reason)`.
    pub skipped: Vec<String>,
    /// The directory with the files that were replaced or removed. It is outside the job.
    pub backup: Option<PathBuf>,
}

impl AdoptionReport {
    /// Returns what [`adopt_run`] would change, without modifying the user's files.
    pub async fn build_preview(job: &StoredJob, run: RunId) -> Result<Self, AdoptError> {
        Ok(plan_adoption(job, run).await?.as_ref().map(Self::from_plan).unwrap_or_default())
    }

    fn from_plan(plan: &AdoptionPlan) -> Self {
        let to_string = |path: &PathBuf| path.display().to_string();
        Self {
            changed: plan.iter_changed_paths().map(to_string).collect(),
            removed: plan.iter_removed_paths().map(to_string).collect(),
            skipped: plan.skipped.iter().map(|(path, reason)| format!("{} ({reason})", path.display())).collect(),
            backup: None,
        }
    }
}

/// Applies the file changes of `run` to the user's workspace, atomically.
pub async fn adopt_run(job: &StoredJob, run: RunId) -> Result<AdoptionReport, AdoptError> {
    let Some(plan) = plan_adoption(job, run).await? else { return Ok(AdoptionReport::default()) };
    let adopted = AdoptionReport::from_plan(&plan);
    let record_path = job.dir.path().join(ADOPTED_FILE);
    let tree = plan.tree.clone();
    // If the process is killed, the files may end up as they were or as the twin's, so both count until it is done.
    let earlier_trees = list_replaceable_trees(job, run)?.join("\n");
    replace_file(&record_path, format!("{earlier_trees}\n{tree}").as_bytes())?;
    let applied = SnapshotStore::new(job.dir.get_store_path()).apply_adoption(plan).await;
    replace_file(&record_path, if applied.is_ok() { &tree } else { &earlier_trees }.as_bytes())?;
    Ok(AdoptionReport { backup: applied?, ..adopted })
}

/// `None` if the run had no files.
async fn plan_adoption(job: &StoredJob, run: RunId) -> Result<Option<AdoptionPlan>, AdoptError> {
    let spec = &job.spec;
    if spec.bisect.is_some() {
        return Err(AdoptError::Impossible(format!(
            "job {} is a bisect, whose probes cannot be adopted. Fork its source at the step, and adopt from that job",
            spec.id
        )));
    }
    if !matches!(spec.kind, JobKind::Fork | JobKind::Experiment) || spec.replay.is_some() {
        return Err(AdoptError::Impossible(format!("job {} has no twins with files of their own", spec.id)));
    }
    let fork = job.read_fork(run)?;
    let Some((fork_tree, twin_tree)) = fork.workspace.zip(job.read_last_tree(run)?) else { return Ok(None) };
    let left_out = job.read_records(Some(run))?.into_iter().rev().find_map(|record| match record.event {
        Event::WorkspaceSaved(saved) if saved.tree.as_ref() == Some(&twin_tree) => Some(saved.left_out),
        _ => None,
    });
    let protected: Vec<ProtectedPaths> = spec.twins.scores.iter().map(Score::compile_protected_paths).collect();
    let store = SnapshotStore::new(job.dir.get_store_path());
    let request = AdoptionRequest {
        base_tree: fork.lineage.as_ref().map_or(&fork_tree, |lineage| &lineage.base_tree).to_string(),
        forked_twin: fork
            .lineage
            .map(|lineage| ParentTwinSnapshot { tree: fork_tree.to_string(), left_out: lineage.left_out }),
        // A link to the twin's copy would break when the job is deleted.
        twin_tree: store.relativize_links(&twin_tree, &list_workspace_paths(job, run)).await?,
        left_out: left_out.unwrap_or_default(),
        twin_directory: get_workspace_path(&job.dir, spec, run),
        supplied_directory: job.dir.get_copied_files_directory(),
        replaceable_trees: list_replaceable_trees(job, run)?,
        user_directory: spec.cwd.clone(),
        hidden: spec.hidden.clone(),
        is_protected: Some(Box::new(move |path| protected.iter().any(|paths| paths.contains_path(path)))),
    };
    Ok(Some(store.plan_adoption(request).await?))
}

/// The trees of the last adoption, or before any the last ones of the runs that the fork derives from.
fn list_replaceable_trees(job: &StoredJob, run: RunId) -> Result<Vec<String>, JournalError> {
    let recorded = fs::read_to_string(job.dir.path().join(ADOPTED_FILE)).unwrap_or_default();
    let mut trees: Vec<String> = recorded.split_whitespace().map(Into::into).collect();
    if trees.is_empty() {
        let fork = job.read_fork(run)?;
        let twin_trees = fork.lineage.into_iter().flat_map(|lineage| lineage.end_trees);
        trees.extend(fork.source_end.into_iter().chain(twin_trees).map(|tree| tree.to_string()));
    }
    Ok(trees)
}
