//! Jobs that continue from a point in another job's run.

use std::str::FromStr;

use forkcast_config::{TwinsFile, suggest_name};
use forkcast_core::ExcludedPath;
use forkcast_graph::Graph;
use forkcast_journal::{
    Event, Fork, JobKind, Record, RunId, SavedWorkspace, StoredJob, WorkspaceLineage, list_workspace_paths,
};
use forkcast_services::Options;
use forkcast_tools::SnapshotStore;

use super::{
    Brief, LaunchError, NewJob, apply_current_endpoints, build_single_twin_file,
    files::{SourceFiles, describe_excluded_paths},
    fork_twins::{check_node_overrides, find_reachable_nodes, inherit_settings},
};

/// `NODE` or `NODE@VISIT`, with visits counted from 1.
#[derive(Clone, Debug)]
pub struct ForkPoint {
    pub node: String,
    pub visit: Option<usize>,
}

impl FromStr for ForkPoint {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbered = text.rsplit_once('@').and_then(|(node, visit)| Some((node, Some(visit.parse().ok()?))));
        let (node, visit) = numbered.unwrap_or((text, None));
        Ok(Self { node: node.into(), visit })
    }
}

impl NewJob {
    /// Creates a job whose twins start just before `at` in `run` of `source`, and end after the node `until`.
    pub fn fork(
        source: &StoredJob,
        run: RunId,
        (at, until): (&ForkPoint, Option<&str>),
        twins: TwinsFile,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        if source.spec.program.is_some() {
            return Self::fork_program_at(source, run, (at, until), twins, brief);
        }
        if let Some(twin) = twins.twins.iter().find(|twin| twin.pipeline.is_some()) {
            return Err(LaunchError::InvalidTwins(format!(
                "twin `{}` sets `pipeline`, but a fork goes on in its source's. Use `nodes`, or an experiment",
                twin.name
            )));
        }
        if source.spec.dry_run && !brief.dry_run {
            return Err(LaunchError::InvalidJobState(
                "that job was a dry run, so it has no real history to fork. Run the pipeline first".into(),
            ));
        }
        let mut job = Self::from_source(source, run, JobKind::Fork, twins, brief, options)?;
        job.check_twins()?;
        let graph = &job.pipelines[0].graph;
        [Some(&*at.node), until].into_iter().flatten().try_for_each(|node| require_node(graph, node))?;

        if let Some(until) = until.filter(|until| !find_reachable_nodes(graph, &at.node, None).contains(*until)) {
            return Err(LaunchError::InvalidForkPoint(format!(
                "no edge leads from `{}` to `{until}`, so --until would never stop the twins",
                at.node
            )));
        }

        let records = source.read_records(Some(run))?;
        let (fork_index, root_key) = find_fork_record(&records, at)?;
        let first_node = match &records[fork_index].event {
            Event::StepStarted { node } => &**node,
            _ => &*at.node,
        };
        let reachable_nodes = find_reachable_nodes(graph, first_node, until);
        for twin in &mut job.spec.twins.twins {
            check_node_overrides(twin, graph, &reachable_nodes)?;
            inherit_settings(twin, source.spec.get_twin(run), graph);
        }
        let mut fork = read_source_fork(source, run, brief)?;
        append_steps(&mut fork, &records[..fork_index]);
        (fork.id, fork.case) = (root_key.into(), root_key.into());
        if first_node != at.node {
            job.spec.notes.push(format!(
                "`{}` runs in a parallel branch, so the fork moved back to the fan-out `{first_node}`",
                at.node
            ));
        }

        let before = find_snapshot_before(&records, fork_index);
        let left_out = before.map(|saved| &saved.left_out[..]).unwrap_or_default();
        let source_files = link_source_files(&mut fork, source, run, left_out)?;
        if let Some(saved) = find_fork_files(&records, fork_index, &fork)? {
            fork.workspace = saved.tree.clone();
            job.spec.notes.extend(describe_excluded_paths(&saved.left_out));
        }
        let snapshots: Vec<&SavedWorkspace> = records[fork_index..].iter().filter_map(get_saved_workspace).collect();
        let trees = snapshots.iter().map(|saved| saved.tree.as_deref());
        let pairs = [fork.workspace.as_deref()]
            .into_iter()
            .chain(trees)
            .zip(&snapshots)
            .filter(|(_, saved)| saved.untouched_by_run);
        let user_edits =
            pairs.filter_map(|(before, saved)| Some([before?.into(), saved.tree.as_deref()?.into()])).collect();
        job.source_files = Some(SourceFiles { user_edits, ..source_files });
        job.spec.until = until.map(Into::into);
        job.spec.name = format!("{} at {root_key}", source.spec.name);
        job.forks.push(fork);
        Ok(job)
    }

    /// Creates a plain run in the user's workspace that continues where the twin of `run` stopped, with that twin's
    /// settings.
    pub fn new_continuation(
        source: &StoredJob,
        run: RunId,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        let mut job = Self::from_source(
            source,
            run,
            JobKind::Run,
            build_single_twin_file(source.spec.get_twin(run).clone()),
            brief,
            options,
        )?;
        let mut fork = Fork { workspace: None, source_end: None, lineage: None, probe: None, ..source.read_fork(run)? };
        append_steps(&mut fork, &source.read_records(Some(run))?);
        job.spec.name = source.spec.name.clone();
        job.forks.push(fork);
        Ok(job)
    }

    /// Creates a job with the pipeline, settings and workspace of `source`. The new job does not depend on `source`
    /// afterwards.
    fn from_source(
        source: &StoredJob,
        run: RunId,
        kind: JobKind,
        twins: TwinsFile,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        let stored = &source.spec;
        let pipeline = stored.get_pipeline_path(stored.get_twin(run)).filter(|_| stored.kind.runs_pipelines());
        let pipeline =
            pipeline.ok_or_else(|| LaunchError::InvalidJobState(format!("job {} ran no pipeline", stored.id)))?;
        let mut job = Self::inherit_from_source(source, run, kind, twins, brief)?;
        job.spec.pipeline = Some(pipeline.clone());
        job.store_pipelines(None, options)?;
        Ok(job)
    }

    /// Creates a job with the settings, models and workspace of `source`.
    pub(super) fn inherit_from_source(
        source: &StoredJob,
        run: RunId,
        kind: JobKind,
        twins: TwinsFile,
        brief: &Brief,
    ) -> Result<Self, LaunchError> {
        let stored = &source.spec;
        let cwd = brief.cwd.clone().or_else(|| stored.cwd.is_dir().then(|| stored.cwd.clone()));
        let mut job = Self::new(kind, twins, &Brief { cwd, files: stored.files.clone(), ..brief.clone() })?;
        let current_settings = std::mem::replace(&mut job.spec.settings, stored.settings.clone());
        job.spec.settings.defaults = stored.settings.defaults.with_fallback(&current_settings.defaults);
        apply_current_endpoints(&mut job.spec.settings, current_settings);
        // A model forced on the source would make every twin identical, so here it is only the default for twins that
        // set none.
        for twin in &mut job.spec.twins.twins {
            twin.settings.model = twin.settings.model.take().or_else(|| stored.models.forced.clone());
        }
        let default = job.spec.models.default.take().or_else(|| stored.models.forced.clone());
        job.spec.models.default = default.or_else(|| stored.models.default.clone());
        job.spec.mode = brief.mode.or(stored.get_twin(run).mode).or(stored.mode);
        job.spec.hidden.extend(stored.hidden.iter().cloned());
        job.spec.source = Some(stored.id.clone());
        Ok(job)
    }
}

/// Returns the fork that `run` started from, with the parameters of its twin and of `brief`.
pub(super) fn read_source_fork(source: &StoredJob, run: RunId, brief: &Brief) -> Result<Fork, LaunchError> {
    let mut fork = Fork { probe: None, ..source.read_fork(run)? };
    fork.params.extend(source.spec.get_twin(run).params.clone().into_iter().chain(brief.params.clone()));
    Ok(fork)
}

/// Adds to `fork` the files as `run` left them, which `adopt` needs. `left_out` is from the fork point's snapshot.
pub(super) fn link_source_files(
    fork: &mut Fork,
    source: &StoredJob,
    run: RunId,
    left_out: &[ExcludedPath],
) -> Result<SourceFiles, LaunchError> {
    let mut twin_directories = Vec::new();
    if source.spec.kind == JobKind::Run {
        fork.source_end = source.read_last_tree(run)?;
    } else if let Some(base_tree) = fork.workspace.clone() {
        let lineage =
            fork.lineage.get_or_insert_with(|| WorkspaceLineage { base_tree, ..WorkspaceLineage::default() }.into());
        lineage.end_trees.extend(source.read_last_tree(run)?);
        lineage.left_out.extend_from_slice(left_out);
        twin_directories = list_workspace_paths(source, run);
    }
    Ok(SourceFiles { store: SnapshotStore::new(source.dir.get_store_path()), user_edits: Vec::new(), twin_directories })
}

/// Returns the latest snapshot before the step that begins at `records[index]`. The user's edits are included up to
/// that step's first file access.
fn find_snapshot_before(records: &[Record], index: usize) -> Option<&SavedWorkspace> {
    let (earlier, later) = records.split_at(index);
    let mut in_step =
        later.iter().take_while(|record| record.key != later[0].key || !matches!(record.event, Event::StepFinished(_)));
    let snapshot_in_step = in_step.find_map(get_saved_workspace).filter(|saved| saved.untouched_by_run);
    snapshot_in_step.or_else(|| earlier.iter().rev().find_map(get_saved_workspace))
}

/// Returns the snapshot that a fork at `records[index]` starts from, or `None` if that is the one of `source_fork`.
pub(super) fn find_fork_files<'a>(
    records: &'a [Record],
    index: usize,
    source_fork: &Fork,
) -> Result<Option<&'a SavedWorkspace>, LaunchError> {
    // The run changed no files before its first snapshot, so that snapshot also represents any earlier time.
    let find_first_snapshot =
        || records[index..].iter().find_map(get_saved_workspace).filter(|_| source_fork.workspace.is_none());
    match find_snapshot_before(records, index).or_else(find_first_snapshot) {
        Some(SavedWorkspace { tree: None, left_out, .. }) => Err(LaunchError::InvalidForkPoint(format!(
            "the files at that point were not saved: {}",
            ExcludedPath::format_list(left_out, "; ")
        ))),
        saved => Ok(saved),
    }
}

/// Whether `key` belongs to a child pipeline, whose nodes `--at` does not count.
pub(super) fn is_in_child(key: &str) -> bool {
    key.split('/').any(|part| part == "child")
}

fn require_node(graph: &Graph, node: &str) -> Result<(), LaunchError> {
    let ids = || graph.nodes.iter().map(|node| &*node.id).collect::<Vec<_>>();
    graph.find_node(node).map(drop).ok_or_else(|| {
        LaunchError::InvalidForkPoint(format!("the pipeline has no node `{node}`: {}", suggest_name(node, &ids())))
    })
}

/// Returns the index of the record that began the outermost step of the visit `at`, and that step's key.
fn find_fork_record<'a>(records: &'a [Record], at: &ForkPoint) -> Result<(usize, &'a str), LaunchError> {
    let started =
        records.iter().filter(|record| matches!(&record.event, Event::StepStarted { node } if **node == *at.node));
    let mut seen = std::collections::HashSet::new();
    let visits: Vec<&str> =
        started.map(|record| &*record.key).filter(|key| !is_in_child(key) && seen.insert(*key)).collect();
    let (node, count) = (&at.node, visits.len());
    let key = match at.visit {
        _ if count == 0 => {
            return Err(LaunchError::InvalidForkPoint(format!(
                "`{node}` never ran in that run. `forkcast show` lists the nodes that did"
            )));
        }
        None if count > 1 => {
            return Err(LaunchError::InvalidForkPoint(format!(
                "`{node}` ran {count} times. Say which, from {node}@1 to {node}@{count}"
            )));
        }
        visit => visits.get(visit.unwrap_or(1).wrapping_sub(1)).ok_or_else(|| {
            LaunchError::InvalidForkPoint(format!("`{node}` has the visits {node}@1 to {node}@{count}"))
        })?,
    };
    let root_key = key.split('/').next().unwrap_or(key);
    Ok((records.iter().position(|record| *record.key == *root_key).unwrap_or_default(), root_key))
}

fn append_steps(fork: &mut Fork, records: &[Record]) {
    fork.steps.extend(records.iter().filter(|record| !record.key.contains('/')).filter_map(
        |record| match &record.event {
            Event::StepFinished(step) => Some(*step.clone()),
            _ => None,
        },
    ));
}

fn get_saved_workspace(record: &Record) -> Option<&SavedWorkspace> {
    match &record.event {
        Event::WorkspaceSaved(saved) => Some(saved),
        _ => None,
    }
}
