//! Rescores a finished comparison without repeating its runs.

use std::collections::BTreeSet;

use forkcast_analysis::list_paths;
use forkcast_config::{Score, ScoreKind, Settings, TwinConfig, TwinsFile};
use forkcast_core::Text;
use forkcast_engine::find_edited_checker_files;
use forkcast_journal::{Event, JobDir, JobKind, JobSpec, JournalWriter, Record, SavedWorkspace, StoredJob};
use forkcast_services::{Interruption, Options};
use forkcast_tools::SnapshotStore;

use super::{
    Brief, LaunchError, apply_current_endpoints, experiment::check_expected_diagrams, files, preflight,
    prepared::PreparedJob,
};

/// Checks the twins of a `file` whose scores are to replace those of the job with `spec`. Rescoring executes no run, so
/// a new twin is an error. Returns a warning for each twin whose settings differ from the job's.
pub fn check_rescored_twins(spec: &JobSpec, file: &TwinsFile) -> Result<Vec<String>, LaunchError> {
    let advice = format!("repeat the job's command with `--reuse {}`, which pays only for new runs", spec.id);
    let mut warnings = Vec::new();
    for twin in &file.twins {
        let name = &twin.name;
        let Some(stored) = spec.twins.find_twin(name) else {
            return Err(LaunchError::InvalidTwins(format!(
                "job {} has no runs of the twin `{name}`, and `report --twins` only rescores. To run it, {advice}. To \
                 rescore, remove `[twins.{name}]`; a file with only `[scores]` is enough",
                spec.id
            )));
        };
        // A stored twin has an absolute pipeline path, and may have inherited settings that the file leaves unset.
        let mut merged =
            TwinConfig { control: stored.control.clone(), pipeline: stored.pipeline.clone(), ..twin.clone() };
        merged.settings = twin.settings.with_fallback(&stored.settings);
        merged.system = merged.system.or(stored.system.clone());
        merged.run_budget = twin.run_budget.with_fallback(stored.run_budget);
        for (id, node) in &stored.nodes {
            merged.nodes.entry(id.clone()).or_insert_with(|| node.clone());
        }
        if merged != *stored {
            warnings.push(format!(
                "the job ran twin `{name}` with other settings than the file's. To apply them, {advice}"
            ));
        }
    }
    Ok(warnings)
}

/// Returns an error if the user has changed a file that a command of `scores` depends on. A command runs in the files
/// that each run ended with, so it would report the verdict of the old checker.
async fn check_checker_files(job: &StoredJob, scores: &[Score]) -> Result<(), LaunchError> {
    const MAX_LISTED_PATHS: usize = 5;
    let spec = &job.spec;
    let mut command_scores =
        Vec::from_iter(scores.iter().filter(|score| matches!(score.kind, ScoreKind::Command { .. })));
    let is_rescorable = !matches!(spec.kind, JobKind::Run | JobKind::Watch) && spec.bisect.is_none() && !spec.dry_run;
    if command_scores.is_empty() || !is_rescorable || !spec.cwd.is_dir() {
        return Ok(());
    }
    let Some(fork_entry) = job.state.forks.first() else { return Ok(()) };
    let fork = job.reader.read_fork(fork_entry.offset)?;
    let mut stored_trees = Vec::from_iter(fork.workspace);
    if stored_trees.is_empty() {
        // A new command gets the current files, so only a measured one can be outdated.
        command_scores.retain(|score| spec.twins.scores.iter().any(|measured| measured.kind == score.kind));
        stored_trees.extend(find_rescoring_tree(job)?);
    }
    if stored_trees.is_empty() {
        return Ok(());
    }
    // A file that the source run changed is not the user's edit, so an edit must differ from each of these trees.
    stored_trees.extend(fork.source_end);
    stored_trees.extend(fork.lineage.map(|lineage| lineage.base_tree));

    let store = SnapshotStore::new(job.dir.get_store_path());
    let mut hidden = spec.hidden.clone();
    hidden.push(job.dir.path().into());
    let snapshot = store.take_snapshot(&spec.cwd, &hidden).await?;
    let current_tree = store.relativize_workspace_links(&snapshot.tree, &spec.cwd).await?;
    let task = Vec::from_iter(spec.files.values().map(|text| &**text)).join("\n");
    for score in command_scores {
        let mut edited_paths: Option<BTreeSet<String>> = None;
        for tree in &stored_trees {
            let mut paths = match find_edited_checker_files(&store, tree, &current_tree, score, &task).await {
                Ok(paths) => paths,
                Err(Interruption::Paused(cause)) => return Err(LaunchError::InvalidJobState(cause)),
                Err(other) => return Err(LaunchError::InvalidJobState(format!("cannot compare files: {other:?}"))),
            };
            paths.retain(|path| edited_paths.as_ref().is_none_or(|earlier| earlier.contains(path)));
            edited_paths = Some(paths);
        }
        if let Some(paths) = edited_paths.filter(|paths| !paths.is_empty()) {
            return Err(LaunchError::InvalidJobState(format!(
                "the command of the score `{name}` depends on {paths}, which changed after job {id} stored its files, \
                 and rescoring would use the stored version. To use the current one, repeat the job's command with \
                 `--reuse {id}`; for a fork, first repeat its source run",
                name = score.name,
                paths = list_paths(paths.iter(), MAX_LISTED_PATHS),
                id = spec.id
            )));
        }
    }
    Ok(())
}

/// Returns the snapshot that an earlier rescoring gave to a job that used no files.
fn find_rescoring_tree(job: &StoredJob) -> Result<Option<Text>, LaunchError> {
    let Some(entry) = job.state.runs.values().next() else { return Ok(None) };
    for record in job.reader.read_records(&entry.lines)?.iter().rev() {
        if let Event::WorkspaceSaved(saved) = &record.event {
            return Ok(saved.tree.clone());
        }
    }
    Ok(None)
}

/// Replaces the job's scores with `scores`, and returns whether any remain to be measured. If so, a resume measures
/// them, and pays only for requests that have no recorded result.
pub async fn change_scores(
    dir: &JobDir,
    scores: Vec<Score>,
    brief: &Brief,
    options: &Options,
) -> Result<bool, LaunchError> {
    let _lock = dir.acquire_lock()?;
    let stored = StoredJob::open_job(dir.clone())?;
    Box::pin(check_checker_files(&stored, &scores)).await?;
    let StoredJob { mut spec, state, reader, .. } = stored;
    let id = &spec.id;
    // An earlier rescoring, or a score that cannot be read, may have paused the job.
    let mut can_rescore = state.scores_changed.is_some() || state.stop.is_some_and(|stop| !stop.status.is_resumable());
    for offset in state.runs.values().filter_map(|entry| entry.scored) {
        can_rescore = can_rescore || !reader.read_run_scores(offset)?.unreadable_scores.is_empty();
    }
    let rejection = match spec.kind {
        JobKind::Run => Some(format!("job {id} is a single run, with no twins to score. Fork it first")),
        JobKind::Watch => Some(format!("job {id} watches a stream, so its scores are fixed. Start a new one")),
        _ if spec.bisect.is_some() && spec.twins.scores != scores => {
            Some(format!("job {id} is a bisect, whose first score chose its probes. Run `forkcast bisect` again"))
        }
        _ if scores.is_empty() => Some("the twins file has no scores. Add a table like `[scores.NAME]`".into()),
        _ if spec.dry_run => Some(format!("job {id} was a dry run, so it has no work to score")),
        _ if brief.models.clone().with_fallback(spec.models.clone()) != spec.models => {
            Some("--model cannot change a finished job's models. Give a judge its `model` in the twins file".into())
        }
        _ if spec.twins.scores == scores => {
            return Ok(state.scores_changed.is_some() && state.runs.values().any(|run| run.scored.is_none()));
        }
        _ if !can_rescore => Some(format!("job {id} has not finished. Run `forkcast resume {id}` first")),
        _ => None,
    };
    if let Some(rejection) = rejection {
        return Err(LaunchError::InvalidJobState(rejection));
    }

    let mut forks = state.forks.iter().map(|fork| reader.read_fork(fork.offset)).collect::<Result<Vec<_>, _>>()?;
    check_expected_diagrams(&scores, &forks)?;
    apply_current_endpoints(&mut spec.settings, Settings::load_project(&brief.project)?);
    (spec.twins.scores, spec.budget) = (scores.clone(), state.budget.with_caps(brief.caps));
    spec.hidden.push(dir.path().into());
    let mut job = PreparedJob::new(spec, dir.clone(), options.clone(), Vec::new())?;
    super::redaction::check_score_secrets(&job.resources.secrets, &scores)?;
    let requirements = preflight::check_job(&job, &forks).await?;

    let mut writer = JournalWriter::open_journal(dir)?;
    // The job used no files and so stored no snapshot. A command score gets a snapshot of the user's current files.
    if requirements.uses_files && forks.iter().all(|fork| fork.workspace.is_none()) {
        files::store_initial_files(&mut job.config, &job.resources.store, &mut forks, None).await?;
        for &run in state.runs.keys() {
            let tree = forks[job.config.spec.get_coordinates(run).fork].workspace.clone();
            let saved = Event::WorkspaceSaved(SavedWorkspace { tree, ..SavedWorkspace::default() });
            writer.append_record(&Record::new(Some(run), Default::default(), saved))?;
        }
    }
    writer.append_record(&Record::from_job_event(Event::ScoresChanged(scores)))?;
    writer.flush_records()?;
    Ok(true)
}
