//! Saves and restores snapshots of a top-level run's state.

use forkcast_journal::{Event, RunId, RunSnapshot, Step};
use forkcast_pipeline::RunState;
use forkcast_services::{EffectContext, Interruption, ReadExtent};

/// A shorter run is restored from its steps alone.
const MIN_STEPS_BETWEEN_SNAPSHOTS: u64 = 128;
/// A large state is saved less often, so that snapshots cost at most this many bytes for each step.
const MAX_SNAPSHOT_BYTES_PER_STEP: u64 = 512;

pub(super) struct SnapshotTracker {
    run: RunId,
    initial_digest: u64,
    /// The run's initial state, while its current state lacks what a snapshot omits.
    initial_state: Option<RunState>,
    step_count: u64,
    latency_ms: u64,
    next_snapshot_step_count: u64,
}

impl SnapshotTracker {
    /// Returns `None` unless `scope` is the root context of a run in the job's own process.
    pub fn new(scope: &EffectContext, initial_state: &RunState) -> Option<Self> {
        let spec = &scope.get_config().spec;
        let is_local = spec.broker.is_none() && spec.workers.is_none();
        let run = scope.get_run_id().filter(|_| is_local && scope.prefix().is_empty())?;
        let recorded = scope.get_effect_log();
        let earlier_step_count = recorded.run_snapshot.as_ref().map_or(0, |snapshot| snapshot.step_count);
        Some(Self {
            run,
            initial_digest: initial_state.compute_initial_digest(),
            initial_state: None,
            step_count: earlier_step_count + recorded.steps.get("").map_or(0, Vec::len) as u64,
            latency_ms: recorded.sum_step_latency_ms(),
            next_snapshot_step_count: earlier_step_count + MIN_STEPS_BETWEEN_SNAPSHOTS,
        })
    }

    /// Advances `run_state`, the initial state, to `snapshot` plus `later_steps`. If the snapshot does not match the
    /// initial state, applies all recorded steps instead.
    pub async fn restore_state(
        &mut self,
        run_state: &mut RunState,
        snapshot: &RunSnapshot,
        later_steps: &[Step],
        scope: &EffectContext,
    ) -> Result<(), Interruption> {
        let Some(restored) = RunState::decode_snapshot(&snapshot.state_json, self.initial_digest) else {
            self.next_snapshot_step_count = 0;
            return self.apply_all_steps(run_state, scope).await;
        };
        self.initial_state = Some(std::mem::replace(run_state, restored));
        for step in later_steps {
            run_state.apply_step(step.clone());
        }
        Ok(())
    }

    /// Counts a step that was appended to the journal and applied to `run_state`, and saves a snapshot if one is due.
    pub fn record_step(&mut self, latency_ms: u64, run_state: &RunState, scope: &EffectContext) {
        self.step_count += 1;
        self.latency_ms += latency_ms;
        if self.step_count < self.next_snapshot_step_count {
            return;
        }
        let state_json = run_state.encode_snapshot(self.initial_digest);
        let interval = MIN_STEPS_BETWEEN_SNAPSHOTS.max(state_json.len() as u64 / MAX_SNAPSHOT_BYTES_PER_STEP);
        self.next_snapshot_step_count = self.step_count + interval;
        let snapshot =
            RunSnapshot { step_count: self.step_count, latency_ms: self.latency_ms, state_json: state_json.into() };
        scope.get_services().journal.save_run_snapshot(self.run, snapshot);
    }

    /// If `run_state` came from a snapshot, rebuilds it from the journal, because a run's result lists all its stages
    /// and rounds.
    pub async fn complete_state(
        &mut self,
        run_state: &mut RunState,
        scope: &EffectContext,
    ) -> Result<(), Interruption> {
        let Some(initial_state) = self.initial_state.take() else { return Ok(()) };
        *run_state = initial_state;
        self.apply_all_steps(run_state, scope).await
    }

    async fn apply_all_steps(&self, run_state: &mut RunState, scope: &EffectContext) -> Result<(), Interruption> {
        for record in scope.get_services().journal.read_run_log(Some(self.run), ReadExtent::AllSteps).await?.records {
            if let Event::StepFinished(step) = record.event
                && !record.key.contains('/')
            {
                run_state.apply_step(*step);
            }
        }
        Ok(())
    }
}
