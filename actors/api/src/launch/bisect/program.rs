//! The steps of a recorded program: its model calls.

use forkcast_config::TwinsFile;
use forkcast_core::Message;
use forkcast_journal::{BisectSource, Fork, Probe, RunId, SourceStep, StepName, StoredJob};

use super::{describe_source_run, push_replay};
use crate::launch::{Brief, LaunchError, NewJob};

/// Creates a job whose forks are the exact replays of `runs`, which belong to one twin of `source`.
pub(super) fn create_job(
    source: &StoredJob,
    runs: &[RunId],
    twins: TwinsFile,
    brief: &Brief,
) -> Result<NewJob, LaunchError> {
    let mut replays = Vec::new();
    let mut latest_job = None;
    for &run in runs {
        let mut job = NewJob::fork_program(source, run, 1, twins.clone(), brief)?;
        let mut bisect_source = describe_source_run(source, run, brief)?;
        let mut replay = build_replay(job.forks.remove(0), &mut bisect_source);
        replay.case = source.state.forks[source.spec.get_coordinates(run).fork].case.clone();
        if !bisect_source.steps.is_empty() {
            push_replay(&mut replays, replay, bisect_source);
            latest_job = Some(job);
        }
    }
    let mut job = latest_job
        .ok_or_else(|| LaunchError::NothingToFork(format!("job {} made no model call to bisect", source.spec.id)))?;
    job.forks = replays;
    Ok(job)
}

/// Returns the fork that replays every call of the recording in `fork`, and adds those calls to `bisect_source`.
fn build_replay(fork: Fork, bisect_source: &mut BisectSource) -> Fork {
    let mut earlier_calls = Vec::new();
    for call in fork.program.iter().flat_map(|prefix| &prefix.source.calls).filter(|call| call.is_numbered()) {
        bisect_source.steps.push(SourceStep {
            name: StepName::Number(bisect_source.steps.len() + 1),
            group: call.tools.first().cloned(),
            call_count: earlier_calls.len(),
            node_start: None,
        });
        if let Some(Message::Assistant(reply)) = call.messages.last() {
            earlier_calls.extend_from_slice(&reply.tool_calls);
        }
    }
    Fork {
        source_end: None,
        lineage: None,
        probe: Some(Probe { earlier_calls, ..Probe::default() }.into()),
        ..fork.to_program_call_fork(bisect_source.steps.len() + 1)
    }
}
