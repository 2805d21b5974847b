//! The steps of a pipeline run: its visits to nodes that do work, outside branches and child pipelines.

use std::collections::{HashMap, HashSet};

use forkcast_config::{ScoreKind, TwinsFile};
use forkcast_core::{ExcludedPath, ExclusionReason, Message};
use forkcast_engine::collect_messages;
use forkcast_graph::{Graph, NodeKind};
use forkcast_journal::{BisectSource, Event, Fork, NodeStart, Probe, Record, RunId, SourceStep, StepName, StoredJob};
use forkcast_services::Options;

use super::{describe_source_run, push_replay};
use crate::launch::{
    Brief, ForkPoint, LaunchError, NewJob,
    fork::{find_fork_files, is_in_child, read_source_fork},
};

/// Tools rebuild these when they are missing.
const CACHE_DIRECTORIES: [&str; 4] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// Creates a job whose forks are the exact replays of `runs`, which belong to one twin of `source`.
pub(super) fn create_job(
    source: &StoredJob,
    runs: &[RunId],
    twins: TwinsFile,
    brief: &Brief,
    options: &Options,
) -> Result<NewJob, LaunchError> {
    let first_node = source.read_records(Some(runs[0]))?.into_iter().find_map(|record| match record.event {
        Event::StepStarted { node } => Some(node),
        _ => None,
    });
    let build_no_step_error = || LaunchError::NothingToFork(format!("job {} ran no node to bisect", source.spec.id));
    // A fork at the start checks the twin against the pipeline, and gives it the source's settings.
    let start = ForkPoint { node: first_node.ok_or_else(build_no_step_error)?.to_string(), visit: Some(1) };
    let mut job = NewJob::fork(source, runs[0], (&start, None), twins, brief, options)?;
    job.forks.clear();
    for &run in runs {
        let (fork, bisect_source) = read_replay(source, run, &job, brief)?;
        if !bisect_source.steps.is_empty() {
            push_replay(&mut job.forks, fork, bisect_source);
        }
    }
    if job.forks.is_empty() {
        return Err(build_no_step_error());
    }
    Ok(job)
}

/// Returns the fork that follows the last step of `run`, and the steps.
fn read_replay(
    source: &StoredJob,
    run: RunId,
    job: &NewJob,
    brief: &Brief,
) -> Result<(Fork, BisectSource), LaunchError> {
    let graph = &job.pipelines[0].graph;
    let records = source.read_records(Some(run))?;
    let mut fork = Fork { source_end: None, lineage: None, ..read_source_fork(source, run, brief)? };
    let get_tree = |index: usize, fork: &Fork| -> Result<_, LaunchError> {
        Ok(find_fork_files(&records, index, fork)?.map_or(fork.workspace.clone(), |saved| saved.tree.clone()))
    };
    let mut bisect_source = describe_source_run(source, run, brief)?;
    // The index in `records` at which each step begins, and then that of the run's end.
    let mut boundaries = Vec::new();
    let mut calls = Vec::new();
    let mut started_keys = HashSet::new();
    let mut visit_counts = HashMap::<&str, usize>::new();
    for (index, record) in records.iter().enumerate() {
        calls.extend_from_slice(record.get_tool_calls());
        let is_top_level = !record.key.contains('/');
        match &record.event {
            Event::StepStarted { node } if !is_in_child(&record.key) && started_keys.insert(&record.key) => {
                let visit = visit_counts.entry(&**node).or_default();
                *visit += 1;
                if is_top_level && can_affect_rerun(graph, node) {
                    let workspace = get_tree(index, &fork)?;
                    boundaries.push(index);
                    bisect_source.steps.push(SourceStep {
                        name: StepName::Visit(format!("{node}@{visit}")),
                        group: Some(node.clone()),
                        call_count: calls.len(),
                        node_start: Some(NodeStart { step_count: fork.steps.len(), workspace, ..NodeStart::default() }),
                    });
                }
            }
            Event::StepFinished(step) if is_top_level => fork.steps.push(*step.clone()),
            _ => {}
        }
    }
    let mut starts = bisect_source.steps.iter().filter_map(|step| step.node_start.as_ref());
    let initial_workspace = starts.clone().next().and_then(|start| start.workspace.clone());
    fork.steps.truncate(starts.next_back().map_or(0, |start| start.step_count + 1));
    let end_index = records.iter().position(|record| matches!(record.event, Event::RunFinished(_)));
    let end_index = end_index.unwrap_or(records.len());
    boundaries.push(end_index);
    let mut earlier_messages = Vec::new();
    let starts = bisect_source.steps.iter_mut().filter_map(|step| step.node_start.as_mut());
    for (start, &[first_index, next_index]) in starts.zip(boundaries.array_windows()) {
        start.message_count = earlier_messages.len();
        earlier_messages.extend(list_scored_messages(&records[first_index..next_index], &job.spec.twins));
        let get_left_out = |index: usize| -> Result<&[ExcludedPath], LaunchError> {
            Ok(find_fork_files(&records, index, &fork)?.map_or(&[][..], |saved| &saved.left_out[..]))
        };
        start.unsaved_paths =
            list_unsaved_paths(get_left_out(first_index)?, get_left_out(next_index)?, &job.spec.twins);
        // A probe's snapshot does not distinguish the paths that `setup` created from those that its step created.
        if job.spec.twins.workspace.setup.is_none() {
            start.earlier_unsaved_paths = list_unsaved_paths(&[], get_left_out(first_index)?, &job.spec.twins);
        }
    }
    // A score's command can change the files after the run's end.
    let end_tree = source.read_last_tree(run)?;
    fork.workspace = get_tree(end_index, &fork).map(|tree| end_tree.or(tree))?;
    fork.probe = Some(Probe { earlier_calls: calls, earlier_messages, initial_workspace, ..Probe::default() }.into());
    Ok((fork, bisect_source))
}

/// Returns the messages in `records`, if a score of `twins` can read them.
fn list_scored_messages(records: &[Record], twins: &TwinsFile) -> Vec<Message> {
    let has_command_score = twins.scores.iter().any(|score| matches!(score.kind, ScoreKind::Command { .. }));
    if has_command_score { collect_messages(records.to_vec()) } else { Vec::new() }
}

/// Returns the paths that the snapshot after a step leaves out and the one before it does not, except for caches and
/// the paths that `[workspace] copy` supplies.
fn list_unsaved_paths(
    left_out_before: &[ExcludedPath],
    left_out_after: &[ExcludedPath],
    twins: &TwinsFile,
) -> Vec<String> {
    let earlier_entries = HashSet::<&ExcludedPath>::from_iter(left_out_before);
    let new_entries = left_out_after.iter().filter(|entry| !earlier_entries.contains(entry));
    let mut paths = Vec::new();
    for ExcludedPath { path, reason } in new_entries {
        let is_cache = path.file_name().is_some_and(|name| CACHE_DIRECTORIES.iter().any(|cache| name == *cache));
        let is_copied = twins.workspace.copy.iter().any(|copied| path.starts_with(copied));
        if *reason != ExclusionReason::Hidden && !is_cache && !is_copied {
            paths.push(path.to_string_lossy().into_owned());
        }
    }
    paths
}

/// Whether a rerun from `node` can differ from a rerun from the node that follows it.
fn can_affect_rerun(graph: &Graph, node: &str) -> bool {
    graph.find_node(node).is_some_and(|id| match graph[id].kind {
        NodeKind::Start | NodeKind::Exit | NodeKind::Conditional | NodeKind::Wait { .. } => false,
        NodeKind::FanIn => graph[id].calls_model(),
        _ => true,
    })
}
