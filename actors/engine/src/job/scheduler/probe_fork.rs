//! Builds the fork of a probe from the exact replay of its source run.

use forkcast_journal::{Fork, JobSpec, Probe, ProbePosition};

use crate::fork_engine::build_probe_fork;

/// Returns the fork that reruns `replay` from `position.step`. `number` counts the source's earlier probes, and makes
/// the fork's id unique. Returns `None` if `replay` is not the first exact replay of a source with that step.
pub(super) fn create_probe_fork(
    spec: &JobSpec,
    replay: &Fork,
    position: ProbePosition,
    number: usize,
    later_steps: &[usize],
) -> Option<Fork> {
    let replay_probe = replay.probe.as_ref()?;
    let source = replay_probe.source.as_ref()?;
    let step = source.steps.get(position.step);
    let mut fork = replay.clone();
    if let Some(step) = step {
        if let Some(start) = &step.node_start {
            fork.steps.truncate(start.step_count);
            // A job that uses no files stores no tree.
            fork.workspace = replay.workspace.as_ref().and(start.workspace.clone()).or(fork.workspace);
        } else if let Some(prefix) = &replay.conversation {
            fork.conversation = build_probe_fork(&prefix.source, position.step + 1, &spec.twins)?.conversation;
        } else {
            fork = fork.to_program_call_fork(position.step + 1);
        }
    }
    let call_count = step.map_or(replay_probe.earlier_calls.len(), |step| step.call_count);
    let node_start = step.and_then(|step| step.node_start.as_ref());
    let message_count = node_start.map_or(replay_probe.earlier_messages.len(), |start| start.message_count);
    let probe = Probe {
        position,
        later_steps: later_steps.to_vec(),
        earlier_calls: replay_probe.earlier_calls[..call_count].to_vec(),
        earlier_messages: replay_probe.earlier_messages[..message_count].to_vec(),
        initial_workspace: replay_probe.initial_workspace.clone(),
        source: None,
    };
    Some(Fork {
        id: source.format_fork_id(position.step, number),
        case: replay.case.clone(),
        probe: Some(probe.into()),
        ..fork
    })
}
